//! Chat completions: OpenRouter, Gemini, Ollama and most local servers.

use serde_json::{Value, json};

use super::calls::{DraftCall, arguments_of};
use super::{Draft, Protocol, Question, Request, append, structured};
use crate::model::{Finish, Message};

/// Beside OpenRouter's `reasoning_details`, a reply's own items are of these two types of ours.
/// DeepSeek and others want the first back with tool calls, and Gemini signs each call in the second.
const REASONING: &str = "reasoning_content";
const EXTRA: &str = "extra_content";

pub(super) struct Chat;

impl Protocol for Chat {
    fn path(&self, _: &str) -> &'static str {
        "/chat/completions"
    }

    fn body(&self, request: &Request) -> Value {
        let endpoint = request.endpoint;
        let system = request.system().map(|system| json!({"role": "system", "content": system}));
        // Claude's signatures hold only in place, at whichever reseller.
        let is_claude = endpoint.model.contains("claude");
        let lines = request.lines.iter().map(|line| {
            message(&line.message, if is_claude && !line.is_in_place { &[] } else { line.native })
        });
        let messages = system.into_iter().chain(lines);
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
        let Question { tools, schema, .. } = request.question;
        if !tools.is_empty() {
            let tools = tools.iter().map(|tool| {
                let (name, description) = (&tool.name, &tool.description);
                json!({
                    "type": "function",
                    "function": {
                        "name": name,
                        "description": description,
                        "parameters": tool.parameters,
                    },
                })
            });
            body["tools"] = tools.collect();
        }
        // Other servers hold every reply to the schema, so that the model can call no tool.
        let schema = schema.filter(|_| tools.is_empty() || endpoint.is_at("api.openai.com"));
        if let Some(format) = schema.and_then(structured::for_openai) {
            body["response_format"] = json!({"type": "json_schema", "json_schema": format});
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
        if let Some(text) = delta[REASONING].as_str().filter(|text| !text.is_empty()) {
            add_reasoning(&json!({"type": REASONING, "text": text}), &mut draft.items);
        }
        for piece in delta["tool_calls"].as_array().into_iter().flatten() {
            add_call(piece, draft);
        }
        draft.awaits_results |= choice["finish_reason"] == "tool_calls";
        if delta["refusal"].as_str().is_some_and(|refusal| !refusal.is_empty()) {
            draft.finish = Some(Finish::Refusal);
        }
        let reason = choice["finish_reason"].as_str().filter(|reason| !reason.is_empty());
        draft.finish = draft.finish.or(reason.map(finish));
        Ok(())
    }
}

fn message(message: &Message, native: &[Value]) -> Value {
    let mut wire = json!({"role": message.role, "content": message.content});
    let of_type = |kind: &'static str| native.iter().filter(move |item| item["type"] == kind);
    if let Some(id) = &message.tool_call_id {
        wire["tool_call_id"] = id.as_str().into();
    }
    let details = native.iter().filter(|item| item["type"] != REASONING && item["type"] != EXTRA);
    if details.clone().next().is_some() {
        wire["reasoning_details"] = details.cloned().collect();
    }
    if message.tool_calls.is_empty() {
        return wire;
    }
    let calls = message.tool_calls.iter().enumerate().map(|(at, call)| {
        let function = json!({"name": call.name, "arguments": arguments_of(call).to_string()});
        let mut call = json!({"id": call.id, "type": "function", "function": function});
        if let Some(extra) = of_type(EXTRA).find(|extra| extra["call"] == at) {
            call[EXTRA] = extra["data"].clone();
        }
        call
    });
    wire["tool_calls"] = calls.collect();
    of_type(REASONING).for_each(|reasoning| append(&mut wire, REASONING, &reasoning["text"]));
    wire
}

/// A piece goes on with the call of its `index`. Some servers send none, or 0 for every call, and
/// then a new id, or a name after whole arguments, starts another.
fn add_call(piece: &Value, draft: &mut Draft) {
    let (index, function) = (piece["index"].as_u64(), &piece["function"]);
    let new = DraftCall::new(index, &piece["id"], &function["name"]);
    let continues = |call: &DraftCall| match (new.id.as_str(), new.name.as_str()) {
        ("", "") => true,
        ("", _) => call.arguments.is_empty() || !call.finished().arguments.is_object(),
        (id, _) => call.id == id || call.id.is_empty(),
    };
    let earlier = draft.calls.iter().rposition(|call| call.index == index);
    let at = earlier.filter(|&at| continues(&draft.calls[at])).unwrap_or(draft.calls.len());
    if at == draft.calls.len() {
        draft.calls.push(new);
    } else if draft.calls[at].name.is_empty() {
        draft.calls[at].name = new.name;
    }
    draft.calls[at].add(&function["arguments"]);
    if !piece[EXTRA].is_null() {
        draft.items.push(json!({"type": EXTRA, "call": at, "data": piece[EXTRA]}));
    }
}

fn finish(reason: &str) -> Finish {
    match reason.to_ascii_lowercase().as_str() {
        "stop" | "tool_calls" | "eos" | "eos_token" | "end_turn" | "stop_sequence" => {
            Finish::Complete
        }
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
