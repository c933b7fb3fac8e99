//! Fuzzes the readers of the three protocols' streams.

use std::time::Duration;

use futures_util::{FutureExt, stream};

use super::*;
use crate::config::Endpoint;
use crate::fuzz::{JSON, Target};
use crate::model::ToolSpec;

const TOKENS: &str = "data: ¦event: error\n¦: ping\n¦\n\n¦\r\n¦[DONE]¦\"error\"¦\"index\"¦\"type\"¦\
    \"text\"¦\"tool_use\"¦\"function_call\"¦\"refusal\"¦\"max_tokens\"¦\"length\"¦\"stop\"¦\
    \"response.incomplete\"¦\"response.failed\"¦\"usage\"¦\"cost\"";

const ANTHROPIC: &str = r#"{"type":"message_start","message":{"usage":{"input_tokens":6,"cache_read_input_tokens":4,"output_tokens":1}}}
{"type":"content_block_start","index":0,"content_block":{"type":"thinking","thinking":""}}
{"type":"content_block_delta","index":0,"delta":{"thinking":"Hm","signature":"s"}}
{"type":"content_block_start","index":1,"content_block":{"type":"text","text":""}}
{"type":"content_block_delta","index":1,"delta":{"text":"Zoë"}}
{"type":"content_block_start","index":2,"content_block":{"type":"tool_use","id":"c","name":"ls","input":{}}}
{"type":"content_block_delta","index":2,"delta":{"partial_json":"{\"a\":1}"}}
{"type":"message_delta","delta":{"stop_reason":"tool_use"},"usage":{"output_tokens":5}}
{"type":"message_stop"}"#;

const RESPONSES: &str = r#"{"type":"response.created","response":{"usage":null,"error":null}}
{"type":"response.reasoning_text.delta","delta":"Hm"}
{"type":"response.output_text.delta","delta":"Zoë"}
{"type":"response.output_item.done","item":{"type":"message","content":[{"type":"output_text","text":"Zoë"}]}}
{"type":"response.output_item.done","item":{"type":"function_call","call_id":"c","name":"ls","arguments":"{\"a\":1}"}}
{"type":"response.completed","response":{"output":[],"usage":{"input_tokens":10,"input_tokens_details":{"cached_tokens":4},"output_tokens":5}}}"#;

const CHAT: &str = r#"{"choices":[{"delta":{"reasoning_content":"Hm","reasoning_details":[{"type":"reasoning.text","index":0,"text":"Hm"}]}}]}
{"choices":[{"delta":{"content":"Zoë"},"finish_reason":null}]}
{"choices":[{"delta":{"tool_calls":[{"index":0,"id":"c","function":{"name":"ls","arguments":"{\"a\""},"extra_content":{"s":1}}]}}]}
{"choices":[{"delta":{"tool_calls":[{"index":0,"function":{"arguments":":1}"}}]}}]}
{"choices":[{"delta":{},"finish_reason":"tool_calls"}]}
{"choices":[],"usage":{"prompt_tokens":10,"prompt_tokens_details":{"cached_tokens":4},"completion_tokens":5,"cost":0.1}}
[DONE]"#;

fn endpoint(api: Api) -> Endpoint {
    Endpoint {
        provider: "test".into(),
        api,
        api_base: String::new(),
        key: None,
        key_variable: None,
        model: "m".into(),
        effort: None,
        max_tokens: Some(100),
        context_window: 1000,
        retries: 0,
        idle_timeout: Duration::ZERO,
        cache: true,
        price: None,
    }
}

/// Without the calls' ids, which may be drawn at random.
fn gist(reply: &Reply) -> String {
    let calls = reply.message.tool_calls.iter().map(|it| format!(" {}{}", it.name, it.arguments));
    format!("{:?} {}{}", reply.finish, reply.message.content, calls.collect::<String>())
}

/// A stream that has none of `last_events` cannot be whole.
fn fuzz(api: Api, events: &str, last_events: &[&str]) {
    let endpoint = endpoint(api);
    let tools = &[ToolSpec {
        name: "ls".into(),
        description: String::new(),
        parameters: Value::Null,
        is_read_only: true,
    }];
    let question = Question { system: "", dialogue: &[], tools, schema: None, cache_key: "" };
    let request = Request::new(&endpoint, question);
    let read = |bytes: &[u8], size: usize| {
        let chunks = stream::iter(bytes.chunks(size).map(|chunk| Ok(chunk.to_vec().into())));
        let mut draft = Draft::default();
        transport::receive(&request, chunks, &mut draft, &mut |_| {}).now_or_never().unwrap().ok()
    };

    let whole: String = events.lines().map(|event| format!("data: {event}\n\n")).collect();
    let expected = r#"Complete Zoë ls{"a":1}"#;
    assert_eq!(gist(&read(whole.as_bytes(), 1).unwrap()), expected);
    for cut in 0..whole.len() {
        let reply = read(&whole.as_bytes()[..cut], usize::MAX);
        assert!(reply.is_none_or(|reply| gist(&reply) == expected), "cut at byte {cut}");
    }

    Target { seeds: &[&whole], tokens: &[TOKENS, JSON], rounds: 1000 }.run(|bytes| {
        let reply = read(bytes, usize::MAX);
        assert_eq!(reply.as_ref().map(gist), read(bytes, 1 + bytes.len() % 61).as_ref().map(gist));
        let Some(Reply { message, finish, usage }) = reply else { return false };
        assert!(last_events.iter().any(|last| String::from_utf8_lossy(bytes).contains(last)));
        assert!(finish == Finish::Complete || message.tool_calls.is_empty());
        assert!(usage.cache_read_tokens <= usage.input_tokens);
        assert!(usage.cost_usd.is_none_or(|cost| cost.is_finite() && cost >= 0.0));
        // Whatever was taken goes back in the next request.
        protocol(api)
            .body(&Request::new(&endpoint, Question { dialogue: &[&message], ..question }));
        true
    });
}

#[test]
fn fuzz_anthropic_stream() {
    fuzz(Api::Anthropic, ANTHROPIC, &["message_stop", "[DONE]"]);
}

#[test]
fn fuzz_responses_stream() {
    fuzz(Api::OpenaiResponses, RESPONSES, &["response.completed", "response.incomplete"]);
}

#[test]
fn fuzz_chat_stream() {
    fuzz(Api::OpenaiChat, CHAT, &["usage", "[DONE]"]);
}
