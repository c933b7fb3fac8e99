//! Anthropic's Messages protocol.

use serde_json::{Value, json};

use super::calls::{PartialCall, arguments_of};
use super::{PartialReply, PreparedRequest, Protocol, append, probe, structured};
use crate::config::Endpoint;
use crate::model::{Finish, Message, Role, ToolSpec};

/// The protocol requires `max_tokens` in every request.
const DEFAULT_MAX_TOKENS: u32 = 16_000;
const MIN_THINKING_BUDGET_TOKENS: u32 = 1024;

pub(super) struct AnthropicMessages;

impl Protocol for AnthropicMessages {
    fn path(&self, base_path: &str) -> &'static str {
        if base_path.ends_with("/v1") { "/messages" } else { "/v1/messages" }
    }

    fn probe_path(&self, endpoint: &Endpoint, base_path: &str) -> &'static str {
        if base_path.ends_with("/v1") { probe::default_path(endpoint) } else { "/v1/models" }
    }

    fn headers(&self, key: Option<&str>) -> Vec<(&'static str, String)> {
        let key = key.map(|key| ("x-api-key", key.to_owned()));
        key.into_iter().chain([("anthropic-version", "2023-06-01".to_owned())]).collect()
    }

    fn body(&self, request: &PreparedRequest) -> Value {
        let endpoint = request.endpoint;
        let mut messages = messages(request);
        let mark_for_cache = |blocks: &mut Value| {
            let last = blocks.as_array_mut().and_then(|blocks| blocks.last_mut());
            if endpoint.cache
                && let Some(block) = last
            {
                block["cache_control"] = json!({"type": "ephemeral"});
            }
        };
        // Mark the last two user messages. The earlier breakpoint hits the previous request's
        // cache, however many blocks the latest turn added.
        for message in messages.iter_mut().rev().filter(|message| message["role"] == "user").take(2)
        {
            mark_for_cache(&mut message["content"]);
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
            mark_for_cache(&mut body["system"]);
        }
        if !request.content.tools.is_empty() {
            let tools = request.content.tools.iter().map(|tool| {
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
                if budget >= MIN_THINKING_BUDGET_TOKENS {
                    body["thinking"] = json!({"type": "enabled", "budget_tokens": budget});
                }
            }
            Some(effort) => {
                body["thinking"] = json!({"type": "adaptive"});
                body["output_config"] =
                    json!({"effort": if effort == "minimal" { "low" } else { effort }});
            }
        }
        if let Some(schema) = request.content.schema.and_then(structured::for_anthropic) {
            body["output_config"]["format"] = json!({"type": "json_schema", "schema": schema});
        }
        body
    }

    fn read_event<'a>(
        &self,
        event: &'a Value,
        partial: &mut PartialReply,
    ) -> Result<(), &'a Value> {
        let delta = &event["delta"];
        match event["type"].as_str().unwrap_or_default() {
            "message_start" => {
                read_usage(&event["message"]["usage"], partial);
                // The output count here is provisional. If the stream broke off, it would be
                // mistaken for the real count.
                partial.counts.output = None;
            }
            "content_block_start" => {
                let block = &event["content_block"];
                partial.text.push_str(block["text"].as_str().unwrap_or_default());
                if block["type"] == "tool_use" {
                    let index = event["index"].as_u64();
                    partial.calls.push(PartialCall::new(index, &block["id"], &block["name"]));
                }
                partial.items.push(block.clone());
            }
            "content_block_delta" => {
                partial.text.push_str(delta["text"].as_str().unwrap_or_default());
                partial.count_thinking(&delta["thinking"]);
                let index = event["index"].as_u64();
                if let Some(call) = partial.calls.iter_mut().rfind(|call| call.index == index) {
                    call.add(&delta["partial_json"]);
                }
                let position = index.and_then(|position| usize::try_from(position).ok());
                if let Some(block) = position.and_then(|position| partial.items.get_mut(position)) {
                    for field in ["text", "thinking", "signature"] {
                        append(block, field, &delta[field]);
                    }
                }
            }
            "message_delta" => {
                read_usage(&event["usage"], partial);
                partial.stopped_for_tools |= delta["stop_reason"] == "tool_use";
                partial.finish = delta["stop_reason"].as_str().map(finish).or(partial.finish);
            }
            "message_stop" => {
                partial.is_complete = true;
                complete_blocks(partial);
            }
            "error" => return Err(event),
            _ => {}
        }
        Ok(())
    }
}

/// Merges adjacent messages of the same role, because all the tool results for one reply must be in
/// one message.
fn messages(request: &PreparedRequest) -> Vec<Value> {
    let mut messages: Vec<(&str, Vec<Value>)> = Vec::new();
    for prepared in &request.messages {
        let role = if prepared.message.role == Role::Assistant { "assistant" } else { "user" };
        let blocks = if prepared.has_same_prefix {
            prepared.native.to_vec()
        } else {
            blocks(&prepared.message)
        };
        match messages.last_mut().filter(|(last, _)| *last == role) {
            Some((_, earlier)) => earlier.extend(blocks),
            None => messages.push((role, blocks)),
        }
    }
    messages.into_iter().map(|(role, content)| json!({"role": role, "content": content})).collect()
}

fn blocks(message: &Message) -> Vec<Value> {
    // A call id from another provider may contain characters that Anthropic rejects.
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

/// Prepares the content blocks to be sent back in later requests. Drops them if they hold only text
/// and tool calls, which can be rebuilt from the message.
fn complete_blocks(partial: &mut PartialReply) {
    let uses = partial.items.iter_mut().filter(|block| block["type"] == "tool_use");
    for (block, call) in uses.zip(&mut partial.calls) {
        if call.arguments.is_empty() {
            call.add(&block["input"]);
        }
        block["input"] = arguments_of(&call.finished());
    }
    // The server may send a blank text block, but rejects a request that contains one.
    partial.items.retain(|block| block["text"].as_str().is_none_or(|text| !text.trim().is_empty()));
    if partial.items.iter().all(|block| block["type"] == "text" || block["type"] == "tool_use") {
        partial.items.clear();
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

/// Reads token counts, which are running totals. `input_tokens` excludes cached tokens.
fn read_usage(usage: &Value, partial: &mut PartialReply) {
    let counts = &mut partial.counts;
    counts.uncached_input = usage["input_tokens"].as_u64().or(counts.uncached_input);
    counts.output = usage["output_tokens"].as_u64().or(counts.output);
    counts.cache_read = usage["cache_read_input_tokens"].as_u64().unwrap_or(counts.cache_read);
    counts.cache_write =
        usage["cache_creation_input_tokens"].as_u64().unwrap_or(counts.cache_write);
}

/// True for Claude 4.5 and earlier, which take a thinking budget in tokens and not an effort.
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
