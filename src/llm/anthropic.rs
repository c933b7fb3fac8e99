//! Anthropic's Messages protocol.

use serde_json::{Value, json};

use super::calls::{DraftCall, arguments_of};
use super::{Draft, Protocol, Request, append, structured};
use crate::model::{Finish, Message, Role, ToolSpec};

/// The protocol demands a limit.
const DEFAULT_MAX_TOKENS: u32 = 16_000;
const SMALLEST_THINKING_BUDGET: u32 = 1024;

pub(super) struct Messages;

impl Protocol for Messages {
    fn path(&self, api_base: &str) -> &'static str {
        if api_base.ends_with("/v1") { "/messages" } else { "/v1/messages" }
    }

    fn headers(&self, key: Option<&str>) -> Vec<(&'static str, String)> {
        let key = key.map(|key| ("x-api-key", key.to_owned()));
        key.into_iter().chain([("anthropic-version", "2023-06-01".to_owned())]).collect()
    }

    fn body(&self, request: &Request) -> Value {
        let endpoint = request.endpoint;
        let mut messages = messages(request);
        let mark = |blocks: &mut Value| {
            let last = blocks.as_array_mut().and_then(|blocks| blocks.last_mut());
            if let Some(block) = last.filter(|_| endpoint.cache) {
                block["cache_control"] = json!({"type": "ephemeral"});
            }
        };
        // The earlier mark finds the last request's cache, however many blocks a turn has added.
        for message in messages.iter_mut().rev().filter(|it| it["role"] == "user").take(2) {
            mark(&mut message["content"]);
        }
        let max_tokens = endpoint.max_tokens.unwrap_or(DEFAULT_MAX_TOKENS);
        let mut body = json!({
            "model": endpoint.model,
            "max_tokens": max_tokens,
            "stream": true,
            "messages": messages,
        });
        if let Some(system) = request.system() {
            body["system"] = json!([{"type": "text", "text": system}]);
            mark(&mut body["system"]);
        }
        if !request.question.tools.is_empty() {
            let tools = request.question.tools.iter().map(|tool| {
                json!({
                    "name": tool.name,
                    "description": tool.description,
                    "input_schema": tool.parameters,
                })
            });
            body["tools"] = tools.collect();
        }
        match endpoint.effort.as_deref() {
            None | Some("none") => {}
            Some(effort) if predates_adaptive_thinking(&endpoint.model) => {
                let budget = thinking_budget(effort).min(max_tokens / 2);
                if budget >= SMALLEST_THINKING_BUDGET {
                    body["thinking"] = json!({"type": "enabled", "budget_tokens": budget});
                }
            }
            Some(effort) => {
                body["thinking"] = json!({"type": "adaptive"});
                body["output_config"] =
                    json!({"effort": if effort == "minimal" { "low" } else { effort }});
            }
        }
        if let Some(schema) = request.question.schema.and_then(|it| structured::closed(it, false)) {
            body["output_config"]["format"] = json!({"type": "json_schema", "schema": schema});
        }
        body
    }

    fn absorb<'a>(&self, event: &'a Value, draft: &mut Draft) -> Result<(), &'a Value> {
        let delta = &event["delta"];
        match event["type"].as_str().unwrap_or_default() {
            "message_start" => {
                count(&event["message"]["usage"], draft);
                // It is a first guess, and would pass for the count of a stream that is cut short.
                draft.counts.output = None;
            }
            "content_block_start" => {
                let block = &event["content_block"];
                draft.text.push_str(block["text"].as_str().unwrap_or_default());
                if block["type"] == "tool_use" {
                    let index = event["index"].as_u64();
                    draft.calls.push(DraftCall::new(index, &block["id"], &block["name"]));
                }
                draft.items.push(block.clone());
            }
            "content_block_delta" => {
                draft.text.push_str(delta["text"].as_str().unwrap_or_default());
                draft.think(&delta["thinking"]);
                let index = event["index"].as_u64();
                if let Some(call) = draft.calls.iter_mut().rfind(|call| call.index == index) {
                    call.add(&delta["partial_json"]);
                }
                let at = index.and_then(|at| usize::try_from(at).ok());
                if let Some(block) = at.and_then(|at| draft.items.get_mut(at)) {
                    for field in ["text", "thinking", "signature"] {
                        append(block, field, &delta[field]);
                    }
                }
            }
            "message_delta" => {
                count(&event["usage"], draft);
                draft.awaits_results |= delta["stop_reason"] == "tool_use";
                draft.finish = delta["stop_reason"].as_str().map(finish).or(draft.finish);
            }
            "message_stop" => {
                draft.is_whole = true;
                complete_blocks(draft);
            }
            "error" => return Err(event),
            _ => {}
        }
        Ok(())
    }
}

/// Neighbours of one role become one message, as the results of one reply must.
fn messages(request: &Request) -> Vec<Value> {
    let mut messages: Vec<(&str, Vec<Value>)> = Vec::new();
    for line in &request.lines {
        let role = if line.message.role == Role::Assistant { "assistant" } else { "user" };
        let blocks = if line.is_in_place { line.native.to_vec() } else { blocks(&line.message) };
        match messages.last_mut().filter(|(last, _)| *last == role) {
            Some((_, earlier)) => earlier.extend(blocks),
            None => messages.push((role, blocks)),
        }
    }
    messages.into_iter().map(|(role, content)| json!({"role": role, "content": content})).collect()
}

fn blocks(message: &Message) -> Vec<Value> {
    // Another provider's id may hold characters that this one refuses.
    let id = |id: &str| id.replace(|c| !ToolSpec::is_name_character(c), "_");
    if let Some(call) = &message.tool_call_id {
        let (content, is_error) = (&message.content, message.is_error);
        return vec![json!({
            "type": "tool_result",
            "tool_use_id": id(call),
            "content": content,
            "is_error": is_error,
        })];
    }
    let text = Some(&message.content).filter(|text| !text.trim().is_empty());
    let calls = message.tool_calls.iter().map(|call| {
        json!({
            "type": "tool_use",
            "id": id(&call.id),
            "name": call.name,
            "input": arguments_of(call),
        })
    });
    text.map(|text| json!({"type": "text", "text": text})).into_iter().chain(calls).collect()
}

/// Leaves the blocks as they must go back, or none if the message alone can stand for them.
fn complete_blocks(draft: &mut Draft) {
    let uses = draft.items.iter_mut().filter(|block| block["type"] == "tool_use");
    for (block, call) in uses.zip(&mut draft.calls) {
        if call.arguments.is_empty() {
            call.add(&block["input"]);
        }
        block["input"] = arguments_of(&call.finished());
    }
    // The server may send a blank text block, and refuses to be sent one.
    draft.items.retain(|block| block["text"].as_str().is_none_or(|text| !text.trim().is_empty()));
    if draft.items.iter().all(|block| block["type"] == "text" || block["type"] == "tool_use") {
        draft.items.clear();
    }
}

fn finish(stop_reason: &str) -> Finish {
    match stop_reason {
        "end_turn" | "stop_sequence" | "tool_use" => Finish::Complete,
        "max_tokens" => Finish::TokenLimit,
        "model_context_window_exceeded" => Finish::ContextLimit,
        "refusal" => Finish::Refusal,
        _ => Finish::Unfinished,
    }
}

/// Counts are running totals, and `input_tokens` leaves the cached ones out.
fn count(usage: &Value, draft: &mut Draft) {
    let counts = &mut draft.counts;
    counts.fresh_input = usage["input_tokens"].as_u64().or(counts.fresh_input);
    counts.output = usage["output_tokens"].as_u64().or(counts.output);
    counts.cache_read = usage["cache_read_input_tokens"].as_u64().unwrap_or(counts.cache_read);
    counts.cache_write =
        usage["cache_creation_input_tokens"].as_u64().unwrap_or(counts.cache_write);
}

/// Claude 4.5 and earlier take a budget of tokens instead.
fn predates_adaptive_thinking(model: &str) -> bool {
    let short_parts = model.split(['-', '.']).filter(|part| part.len() <= 2);
    let mut version = short_parts.filter_map(|part| part.parse::<u8>().ok());
    model.starts_with("claude")
        && version.next().is_some_and(|major| (major, version.next().unwrap_or(0)) < (4, 6))
}

fn thinking_budget(effort: &str) -> u32 {
    match effort {
        "minimal" | "low" => 2048,
        "medium" => 8192,
        _ => 24_576,
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn older_models_are_told_from_current_ones() {
        for old in ["claude-haiku-4-5-20251001", "claude-3-7-sonnet", "claude-opus-4-20250514"] {
            assert!(super::predates_adaptive_thinking(old), "{old}");
        }
        for current in ["claude-sonnet-4.6", "claude-opus-5", "claude-haiku-5-5", "smol-2"] {
            assert!(!super::predates_adaptive_thinking(current), "{current}");
        }
    }
}
