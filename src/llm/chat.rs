//! Chat completions: OpenRouter, Gemini, Ollama and most local servers.

use serde_json::{Value, json};

use super::{Draft, Protocol, Request, append};
use crate::model::Finish;

pub(super) struct Chat;

impl Protocol for Chat {
    fn path(&self, _: &str) -> &'static str {
        "/chat/completions"
    }

    fn body(&self, request: &Request) -> Value {
        let endpoint = request.endpoint;
        let messages = request.messages.iter().map(|message| {
            let mut wire = json!({"role": message.role, "content": message.content});
            if let Some(details) = request.native(message) {
                wire["reasoning_details"] = details.into();
            }
            wire
        });
        let mut body = json!({
            "model": endpoint.model,
            "stream": true,
            "stream_options": {"include_usage": true},
            "messages": messages.collect::<Vec<_>>(),
        });
        if let Some(max_tokens) = endpoint.max_tokens {
            // OpenAI refuses the older name, which is the only one that all the others know.
            let name = if endpoint.is_at("api.openai.com") {
                "max_completion_tokens"
            } else {
                "max_tokens"
            };
            body[name] = max_tokens.into();
        }
        match &endpoint.effort {
            Some(effort) if endpoint.is_openrouter() => {
                body["reasoning"] = json!({"effort": effort})
            }
            Some(effort) => body["reasoning_effort"] = effort.as_str().into(),
            None => {}
        }
        // Other makers' models cache without being asked.
        if endpoint.cache && endpoint.is_openrouter() && endpoint.model.contains("anthropic/") {
            body["cache_control"] = json!({"type": "ephemeral"});
        }
        body
    }

    fn absorb<'a>(&self, event: &'a Value, draft: &mut Draft) -> Result<(), &'a Value> {
        let choice = &event["choices"][0];
        let delta = &choice["delta"];
        if event["usage"].is_object() {
            draft.counts.read_openai(&event["usage"], "prompt_tokens", "completion_tokens");
        }
        if !choice["error"].is_null() || choice["finish_reason"] == "error" {
            return Err(choice);
        }
        draft.text.push_str(delta["content"].as_str().unwrap_or_default());
        let thinking = [
            &delta["reasoning"],
            &delta["reasoning_content"],
            &delta["reasoning_details"][0]["text"],
        ];
        thinking
            .into_iter()
            .find(|text| text.is_string())
            .into_iter()
            .for_each(|text| draft.think(text));
        for detail in delta["reasoning_details"].as_array().into_iter().flatten() {
            add_reasoning(detail, &mut draft.items);
        }
        if delta["refusal"].as_str().is_some_and(|refusal| !refusal.is_empty()) {
            draft.finish = Some(Finish::Refusal);
        }
        let reason = choice["finish_reason"].as_str().filter(|reason| !reason.is_empty());
        draft.finish = draft.finish.or(reason.map(finish));
        Ok(())
    }
}

fn finish(reason: &str) -> Finish {
    match reason.to_ascii_lowercase().as_str() {
        "stop" | "eos" | "eos_token" | "end_turn" | "stop_sequence" => Finish::Complete,
        "length" | "max_tokens" => Finish::TokenLimit,
        "model_length" => Finish::ContextLimit,
        other if other.starts_with("content_filter") => Finish::Refusal,
        _ => Finish::Unfinished,
    }
}

/// Readable reasoning arrives in fragments, and its signature holds only for the whole.
fn add_reasoning(detail: &Value, items: &mut Vec<Value>) {
    let continues = |last: &&mut Value| {
        last["type"] == detail["type"]
            && last["index"] == detail["index"]
            && detail["data"].is_null()
    };
    match items.last_mut().filter(continues) {
        Some(last) => ["text", "summary", "signature"]
            .iter()
            .for_each(|field| append(last, field, &detail[field])),
        None => items.push(detail.clone()),
    }
}
