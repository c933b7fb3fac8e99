//! The Chat Completions protocol: OpenRouter, Gemini, Ollama and most local servers.

use serde_json::{Value, json};

use super::calls::{PartialCall, arguments_of};
use super::{CompletionRequest, PartialReply, PreparedRequest, Protocol, append, structured};
use crate::model::{Finish, Message};

/// The type of the saved item that holds `reasoning_content`, which DeepSeek and others need back
/// with tool calls. Saved items of neither this type nor the next are OpenRouter's
/// `reasoning_details`.
const REASONING: &str = "reasoning_content";
/// The type of the saved item that holds a tool call's `extra_content`, where Gemini signs the call.
const EXTRA: &str = "extra_content";

pub(super) struct ChatCompletions;

impl Protocol for ChatCompletions {
    fn path(&self, _: &str) -> &'static str {
        "/chat/completions"
    }

    /// Most servers apply the schema to every reply, so that the model can never call a tool.
    fn allows_tools_with_schema(&self) -> bool {
        false
    }

    /// Some servers send no ids, or the same ids in every reply.
    fn has_unique_call_ids(&self) -> bool {
        false
    }

    fn usage_marks_end(&self) -> bool {
        true
    }

    fn body(&self, request: &PreparedRequest) -> Value {
        let endpoint = request.endpoint;
        let system = request.system().map(|system| json!({"role": "system", "content": system}));
        // Through any provider, Claude's signed reasoning is valid only after an unchanged prefix.
        let is_claude = endpoint.model.contains("claude");
        let messages = request.messages.iter().map(|prepared| {
            message(
                &prepared.message,
                if is_claude && !prepared.has_same_prefix { &[] } else { prepared.native },
            )
        });
        let messages = system.into_iter().chain(messages);
        let mut body = json!({
            "model": endpoint.model,
            "stream": true,
            "stream_options": {"include_usage": true},
            "messages": messages.collect::<Vec<_>>(),
        });
        if let Some(max_tokens) = endpoint.max_tokens {
            // OpenAI rejects `max_tokens`, which is the only name that all other servers accept.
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
        // Only Anthropic's models need to be asked to cache the prompt.
        if endpoint.cache && endpoint.is_openrouter() && endpoint.model.contains("anthropic/") {
            body["cache_control"] = json!({"type": "ephemeral"});
        }
        let CompletionRequest { tools, schema, .. } = request.content;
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
        // With a schema, servers other than OpenAI's never let the model call a tool.
        let can_send_schema = tools.is_empty() || endpoint.is_at("api.openai.com");
        if can_send_schema && let Some(format) = schema.and_then(structured::for_openai) {
            body["response_format"] = json!({"type": "json_schema", "json_schema": format});
        }
        body
    }

    fn read_event<'a>(
        &self,
        event: &'a Value,
        partial: &mut PartialReply,
    ) -> Result<(), &'a Value> {
        let choice = &event["choices"][0];
        let delta = &choice["delta"];
        if event["usage"].is_object() {
            partial.counts.read_openai(&event["usage"], "prompt_tokens", "completion_tokens");
        }
        if !choice["error"].is_null() || choice["finish_reason"] == "error" {
            return Err(choice);
        }
        partial.text.push_str(delta["content"].as_str().unwrap_or_default());
        let thinking = [
            &delta["reasoning"],
            &delta["reasoning_content"],
            &delta["reasoning_details"][0]["text"],
        ];
        if let Some(text) = thinking.into_iter().find(|text| text.is_string()) {
            partial.count_thinking(text);
        }
        for detail in delta["reasoning_details"].as_array().into_iter().flatten() {
            add_reasoning(detail, &mut partial.items);
        }
        if let Some(text) = delta[REASONING].as_str().filter(|text| !text.is_empty()) {
            add_reasoning(&json!({"type": REASONING, "text": text}), &mut partial.items);
        }
        for fragment in delta["tool_calls"].as_array().into_iter().flatten() {
            add_call(fragment, partial);
        }
        partial.stopped_for_tools |= choice["finish_reason"] == "tool_calls";
        if delta["refusal"].as_str().is_some_and(|refusal| !refusal.is_empty()) {
            partial.finish = Some(Finish::Refusal);
        }
        let reason = choice["finish_reason"].as_str().filter(|reason| !reason.is_empty());
        partial.finish = partial.finish.or(reason.map(finish));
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
    let calls = message.tool_calls.iter().enumerate().map(|(position, call)| {
        let function = json!({"name": call.name, "arguments": arguments_of(call).to_string()});
        let mut call = json!({"id": call.id, "type": "function", "function": function});
        if let Some(extra) = of_type(EXTRA).find(|extra| extra["call"] == position) {
            call[EXTRA] = extra["data"].clone();
        }
        call
    });
    wire["tool_calls"] = calls.collect();
    for reasoning in of_type(REASONING) {
        append(&mut wire, REASONING, &reasoning["text"]);
    }
    wire
}

/// Adds a streamed fragment to the tool call with the same `index`. Some servers send no index, or
/// 0 for every call. Then a new id, or a name after complete arguments, starts a new call.
fn add_call(fragment: &Value, partial: &mut PartialReply) {
    let (index, function) = (fragment["index"].as_u64(), &fragment["function"]);
    let new = PartialCall::new(index, &fragment["id"], &function["name"]);
    let continues = |call: &PartialCall| match (new.id.as_str(), new.name.as_str()) {
        ("", "") => true,
        ("", _) => call.arguments.is_empty() || !call.finished().arguments.is_object(),
        (id, _) => call.id == id || call.id.is_empty(),
    };
    let earlier = partial.calls.iter().rposition(|call| call.index == index);
    let position = earlier
        .filter(|&position| continues(&partial.calls[position]))
        .unwrap_or(partial.calls.len());
    if position == partial.calls.len() {
        partial.calls.push(new);
    } else if partial.calls[position].name.is_empty() {
        partial.calls[position].name = new.name;
    }
    partial.calls[position].add(&function["arguments"]);
    if !fragment[EXTRA].is_null() {
        partial.items.push(json!({"type": EXTRA, "call": position, "data": fragment[EXTRA]}));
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

/// Joins fragments of readable reasoning, because a signature is valid only for the whole text.
fn add_reasoning(detail: &Value, items: &mut Vec<Value>) {
    let continues = |last: &&mut Value| {
        last["type"] == detail["type"]
            && last["index"] == detail["index"]
            && detail["data"].is_null()
    };
    match items.last_mut().filter(continues) {
        Some(last) => {
            for field in ["text", "summary", "signature"] {
                append(last, field, &detail[field]);
            }
        }
        None => items.push(detail.clone()),
    }
}
