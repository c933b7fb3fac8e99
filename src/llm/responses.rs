//! OpenAI's Responses protocol, used with no state stored on the server.
//!
//! The request is plain JSON, because a reply's items must be sent back unchanged. The types of
//! `async-openai` drop unknown fields, and reject items that lack a field that only OpenAI always
//! sends. A test checks our requests against those types.

use serde_json::{Value, json};

use super::calls::{PartialCall, arguments_of};
use super::{PartialReply, PreparedRequest, Protocol, structured};
use crate::model::{Finish, Message};

pub(super) struct Responses;

impl Protocol for Responses {
    fn path(&self, _: &str) -> &'static str {
        "/responses"
    }

    /// llama.cpp reports such a reply as completed.
    fn may_hide_truncation(&self) -> bool {
        true
    }

    fn body(&self, request: &PreparedRequest) -> Value {
        let endpoint = request.endpoint;
        // Encrypted reasoning stays valid when earlier messages change, so it is always sent back.
        let input = request.messages.iter().flat_map(|prepared| match prepared.native {
            [] => items(&prepared.message),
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
            body["prompt_cache_key"] = request.content.cache_key.into();
        }
        if !request.content.tools.is_empty() {
            // Strict mode, which is the default, would make every optional argument required.
            let tools = request.content.tools.iter().map(|tool| {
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
        if let Some(mut format) = request.content.schema.and_then(structured::for_openai) {
            format["type"] = "json_schema".into();
            body["text"] = json!({"format": format});
        }
        body
    }

    fn read_event<'a>(
        &self,
        event: &'a Value,
        partial: &mut PartialReply,
    ) -> Result<(), &'a Value> {
        let response = &event["response"];
        if response["usage"].is_object() {
            partial.counts.read_openai(&response["usage"], "input_tokens", "output_tokens");
        }
        match event["type"].as_str().unwrap_or_default() {
            "response.output_text.delta" => {
                partial.text.push_str(event["delta"].as_str().unwrap_or_default())
            }
            "response.output_item.added" => partial.count_thinking(&"".into()),
            // The calls are read from the final items. Their deltas are only counted, to estimate
            // the usage if the stream breaks off.
            "response.function_call_arguments.delta" => partial.count_thinking(&event["delta"]),
            kind if kind.starts_with("response.reasoning") => {
                partial.count_thinking(&event["delta"])
            }
            "response.output_item.done" => partial.items.push(event["item"].clone()),
            "response.completed" => read_final_response(response, Finish::Complete, partial),
            "response.incomplete" => {
                let finish = match response["incomplete_details"]["reason"].as_str() {
                    Some("max_output_tokens") => Finish::TokenLimit,
                    Some("content_filter") => Finish::Refusal,
                    _ => Finish::Unfinished,
                };
                read_final_response(response, finish, partial);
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
    let text_item = json!({"type": "message", "role": message.role, "content": content});
    let calls = message.tool_calls.iter().map(|call| {
        let arguments = arguments_of(call).to_string();
        json!({
            "type": "function_call",
            "call_id": call.id,
            "name": call.name,
            "arguments": arguments,
        })
    });
    let mut items = if content.is_empty() { Vec::new() } else { vec![text_item] };
    items.extend(calls);
    items
}

fn read_final_response(response: &Value, finish: Finish, partial: &mut PartialReply) {
    if let Some(output) = response["output"].as_array().filter(|output| !output.is_empty()) {
        partial.items.clone_from(output);
    }
    partial.calls.clear();
    for item in partial.items.iter_mut().filter(|item| item["type"] == "function_call") {
        let mut call = PartialCall::new(None, &item["call_id"], &item["name"]);
        call.add(&item["arguments"]);
        if !call.finished().arguments.is_object() {
            item["arguments"] = "{}".into();
        }
        partial.calls.push(call);
    }
    let messages = || partial.items.iter().filter(|item| item["type"] == "message");
    let parts = |message: &Value| message["content"].as_array().cloned().unwrap_or_default();
    let refused = messages().flat_map(parts).any(|part| part["type"] == "refusal");
    // Prefer the items' text to the deltas, which run separate messages together.
    let texts = messages().map(|message| {
        parts(message).iter().filter_map(|part| part["text"].as_str()).collect::<String>()
    });
    let text = texts.filter(|text| !text.is_empty()).collect::<Vec<_>>().join("\n\n");
    if !text.is_empty() {
        partial.text = text;
    }
    partial.finish = Some(if refused { Finish::Refusal } else { finish });
    partial.is_complete = true;
}
