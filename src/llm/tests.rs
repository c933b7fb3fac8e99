//! Fuzzes the stream reader of each protocol, and checks Responses requests against OpenAI's types.

use std::time::Duration;

use async_openai::types::responses::CreateResponse;
use futures_util::{FutureExt, stream};
use serde_json::json;

use super::*;

use crate::fuzz::{JSON, Target};
use crate::model::{Native, Role, ToolCall, ToolSpec};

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

/// Summarizes a reply without its call ids, which may be random.
fn summary(reply: &ModelReply) -> String {
    let calls =
        reply.message.tool_calls.iter().map(|call| format!(" {}{}", call.name, call.arguments));
    format!("{:?} {}{}", reply.finish, reply.message.content, calls.collect::<String>())
}

/// A stream that contains none of `last_events` must never be read as a complete reply.
fn fuzz(api: Api, events: &str, last_events: &[&str]) {
    let endpoint = endpoint(api);
    let tools = &[ToolSpec {
        name: "ls".into(),
        description: String::new(),
        parameters: Value::Null,
        is_read_only: true,
    }];
    let content =
        CompletionRequest { system: "", dialogue: &[], tools, schema: None, cache_key: "" };
    let request = PreparedRequest::new(&endpoint, content);
    let read = |bytes: &[u8], size: usize| {
        let chunks = stream::iter(bytes.chunks(size).map(|chunk| Ok(chunk.to_vec().into())));
        let mut partial = PartialReply::default();
        transport::receive(&request, chunks, &mut partial, &mut |_| {}).now_or_never().unwrap().ok()
    };

    let whole: String = events.lines().map(|event| format!("data: {event}\n\n")).collect();
    let expected = r#"Complete Zoë ls{"a":1}"#;
    assert_eq!(summary(&read(whole.as_bytes(), 1).unwrap()), expected);
    for cut in 0..whole.len() {
        let reply = read(&whole.as_bytes()[..cut], usize::MAX);
        assert!(reply.is_none_or(|reply| summary(&reply) == expected), "cut at byte {cut}");
    }

    Target { seeds: &[&whole], tokens: &[TOKENS, JSON], rounds: 1000 }.run(|bytes| {
        let reply = read(bytes, usize::MAX);
        assert_eq!(
            reply.as_ref().map(summary),
            read(bytes, 1 + bytes.len() % 61).as_ref().map(summary)
        );
        let Some(ModelReply { message, finish, usage }) = reply else { return false };
        assert!(last_events.iter().any(|last| String::from_utf8_lossy(bytes).contains(last)));
        assert!(finish == Finish::Complete || message.tool_calls.is_empty());
        assert!(usage.cache_read_tokens <= usage.input_tokens);
        assert!(usage.cost_usd.is_none_or(|cost| cost.is_finite() && cost >= 0.0));
        // Any reply that was accepted must be usable in the next request.
        protocol(api).body(&PreparedRequest::new(
            &endpoint,
            CompletionRequest { dialogue: &[&message], ..content },
        ));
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

fn responses_body(dialogue: &[&Message], tools: &[ToolSpec], schema: Option<&Value>) -> Value {
    let endpoint = Endpoint { effort: Some("high".into()), ..endpoint(Api::OpenaiResponses) };
    let content =
        CompletionRequest { system: "Be brief.", dialogue, tools, schema, cache_key: "run" };
    protocol(endpoint.api).body(&PreparedRequest::new(&endpoint, content))
}

/// `CreateResponse` ignores unknown fields, so only a round trip shows a misspelled one.
#[track_caller]
fn assert_matches_openai_types(body: &Value) {
    let typed: CreateResponse = serde_json::from_value(body.clone()).unwrap();
    assert_eq!(&serde_json::to_value(typed).unwrap(), body);
}

/// An assistant's message that the test endpoint's model wrote as these items.
fn reply_with_items(items: Vec<Value>) -> Message {
    let mut reply = Message::new(Role::Assistant, "Done.");
    reply.native =
        Some(Native { provider: "test".into(), model: "m".into(), prefix: String::new(), items });
    reply
}

#[test]
fn a_plain_responses_request_matches_openai_types() {
    let body = responses_body(&[&Message::new(Role::User, "Hello")], &[], None);
    assert_eq!(body["input"][0]["content"], "Hello");
    assert_matches_openai_types(&body);
}

#[test]
fn a_responses_request_with_tools_and_results_matches_openai_types() {
    let tool = ToolSpec {
        name: "ls".into(),
        description: "Lists files.".into(),
        parameters: json!({"type": "object", "properties": {"path": {"type": "string"}}}),
        is_read_only: true,
    };
    let mut call = Message::new(Role::Assistant, "Let me look.");
    call.tool_calls =
        vec![ToolCall { id: "c".into(), name: "ls".into(), arguments: json!({"path": "."}) }];
    let mut result = Message::new(Role::Tool, "a.txt");
    result.tool_call_id = Some("c".into());

    let body = responses_body(&[&call, &result], &[tool], None);
    assert_eq!(body["input"][1]["type"], "function_call");
    assert_eq!(body["input"][2]["type"], "function_call_output");
    assert_matches_openai_types(&body);
}

#[test]
fn a_responses_request_with_reasoning_matches_openai_types() {
    let text = json!({"type": "output_text", "text": "Done.", "annotations": [], "logprobs": []});
    let reply = reply_with_items(vec![
        json!({"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "signed"}),
        json!({"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": [text]}),
    ]);

    let body = responses_body(&[&reply, &Message::new(Role::User, "Continue")], &[], None);
    assert_eq!(body["input"][0]["encrypted_content"], "signed");
    assert_matches_openai_types(&body);
}

#[test]
fn a_responses_request_with_a_schema_matches_openai_types() {
    for (required, is_strict) in [(json!(["n"]), true), (json!([]), false)] {
        let schema = json!({"type": "object", "properties": {"n": {"type": "number"}}, "required": required});
        let body = responses_body(&[&Message::new(Role::User, "Count")], &[], Some(&schema));
        assert_eq!(body["text"]["format"]["strict"], is_strict);
        assert_matches_openai_types(&body);
    }
}

#[test]
fn a_responses_request_keeps_fields_that_openai_types_would_drop() {
    let item = json!({"type": "reasoning", "id": "rs_1", "summary": [], "signature": "signed"});
    let body = responses_body(&[&reply_with_items(vec![item.clone()])], &[], None);
    assert_eq!(body["input"][0], item);

    let typed: CreateResponse = serde_json::from_value(body).unwrap();
    assert!(serde_json::to_value(typed).unwrap()["input"][0]["signature"].is_null());
}
