//! OpenAI's Responses protocol, used without state on the server.

use serde_json::{Value, json};

use super::calls::{DraftCall, arguments_of};
use super::{Draft, Protocol, Request, structured};
use crate::model::{Finish, Message};

pub(super) struct Responses;

impl Protocol for Responses {
    fn path(&self, _: &str) -> &'static str {
        "/responses"
    }

    fn body(&self, request: &Request) -> Value {
        let endpoint = request.endpoint;
        // Encrypted reasoning holds wherever it stands.
        let input = request.lines.iter().flat_map(|line| match line.native {
            [] => items(&line.message),
            native => native.to_vec(),
        });
        let mut body = json!({
            "model": endpoint.model,
            "stream": true,
            "store": false,
            "include": ["reasoning.encrypted_content"],
            "input": input.collect::<Vec<_>>(),
        });
        if let Some(system) = request.system() {
            body["instructions"] = system.into();
        }
        if let Some(effort) = &endpoint.effort {
            body["reasoning"] = json!({"effort": effort});
        }
        if let Some(max_tokens) = endpoint.max_tokens {
            body["max_output_tokens"] = max_tokens.into();
        }
        if endpoint.cache {
            body["prompt_cache_key"] = request.question.cache_key.into();
        }
        if !request.question.tools.is_empty() {
            // Strict, which is the default, would make every optional argument a required one.
            let tools = request.question.tools.iter().map(|tool| {
                let (name, description) = (&tool.name, &tool.description);
                json!({
                    "type": "function",
                    "name": name,
                    "description": description,
                    "parameters": tool.parameters,
                    "strict": false,
                })
            });
            body["tools"] = tools.collect();
        }
        if let Some(mut format) = request.question.schema.and_then(structured::for_openai) {
            format["type"] = "json_schema".into();
            body["text"] = json!({"format": format});
        }
        body
    }

    fn absorb<'a>(&self, event: &'a Value, draft: &mut Draft) -> Result<(), &'a Value> {
        let response = &event["response"];
        if response["usage"].is_object() {
            draft.counts.read_openai(&response["usage"], "input_tokens", "output_tokens");
        }
        match event["type"].as_str().unwrap_or_default() {
            "response.output_text.delta" => {
                draft.text.push_str(event["delta"].as_str().unwrap_or_default())
            }
            "response.output_item.added" => draft.think(&"".into()),
            // Counted like thinking, in case the stream breaks off. The items are what is read.
            "response.function_call_arguments.delta" => draft.think(&event["delta"]),
            kind if kind.starts_with("response.reasoning") => draft.think(&event["delta"]),
            "response.output_item.done" => draft.items.push(event["item"].clone()),
            "response.completed" => end(response, Finish::Complete, draft),
            "response.incomplete" => {
                let finish = match response["incomplete_details"]["reason"].as_str() {
                    Some("max_output_tokens") => Finish::TokenLimit,
                    Some("content_filter") => Finish::Refusal,
                    _ => Finish::Unfinished,
                };
                end(response, finish, draft);
            }
            "response.failed" => return Err(response),
            "error" => return Err(event),
            _ => {}
        }
        Ok(())
    }
}

fn items(message: &Message) -> Vec<Value> {
    let content = &message.content;
    if let Some(id) = &message.tool_call_id {
        return vec![json!({"type": "function_call_output", "call_id": id, "output": content})];
    }
    let said = json!({"type": "message", "role": message.role, "content": content});
    let calls = message.tool_calls.iter().map(|call| {
        let arguments = arguments_of(call).to_string();
        json!({
            "type": "function_call",
            "call_id": call.id,
            "name": call.name,
            "arguments": arguments,
        })
    });
    Some(said).filter(|_| !content.is_empty()).into_iter().chain(calls).collect()
}

fn end(response: &Value, finish: Finish, draft: &mut Draft) {
    if let Some(output) = response["output"].as_array().filter(|output| !output.is_empty()) {
        draft.items.clone_from(output);
    }
    draft.calls.clear();
    for item in draft.items.iter_mut().filter(|item| item["type"] == "function_call") {
        let mut call = DraftCall::new(None, &item["call_id"], &item["name"]);
        call.add(&item["arguments"]);
        if !call.finished().arguments.is_object() {
            item["arguments"] = "{}".into();
        }
        draft.calls.push(call);
    }
    let messages = || draft.items.iter().filter(|item| item["type"] == "message");
    let parts = |message: &Value| message["content"].as_array().cloned().unwrap_or_default();
    let refused = messages().flat_map(parts).any(|part| part["type"] == "refusal");
    // The items are the authority, and keep apart messages that the deltas ran together.
    let texts = messages().map(|message| {
        parts(message).iter().filter_map(|part| part["text"].as_str()).collect::<String>()
    });
    let text = texts.filter(|text| !text.is_empty()).collect::<Vec<_>>().join("\n\n");
    if !text.is_empty() {
        draft.text = text;
    }
    draft.finish = Some(if refused { Finish::Refusal } else { finish });
    draft.is_whole = true;
}
