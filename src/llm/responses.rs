//! OpenAI's Responses protocol, used without state on the server.

use serde_json::{Value, json};

use super::{Draft, Protocol, Request};
use crate::model::Finish;

pub(super) struct Responses;

impl Protocol for Responses {
    fn path(&self, _: &str) -> &'static str {
        "/responses"
    }

    fn body(&self, request: &Request) -> Value {
        let endpoint = request.endpoint;
        let input = request.dialogue().flat_map(|message| {
            let plain = || {
                vec![json!({"type": "message", "role": message.role, "content": message.content})]
            };
            request.native(message).map_or_else(plain, <[Value]>::to_vec)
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
            body["prompt_cache_key"] = request.cache_key.into();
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

fn end(response: &Value, finish: Finish, draft: &mut Draft) {
    if let Some(output) = response["output"].as_array().filter(|output| !output.is_empty()) {
        draft.items.clone_from(output);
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
