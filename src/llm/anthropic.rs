//! Anthropic's Messages protocol.

use serde_json::{Value, json};

use super::{Draft, Protocol, Request, append};
use crate::model::Finish;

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
        let text_block = |text: &str, ends_a_prefix: bool| {
            let mut block = json!({"type": "text", "text": text});
            if ends_a_prefix && endpoint.cache {
                block["cache_control"] = json!({"type": "ephemeral"});
            }
            block
        };
        let count = request.dialogue().count();
        let messages = request.dialogue().enumerate().map(|(at, message)| {
            let plain = || vec![text_block(&message.content, at + 1 == count)];
            let content = request.native(message).map_or_else(plain, <[Value]>::to_vec);
            json!({"role": message.role, "content": content})
        });
        let max_tokens = endpoint.max_tokens.unwrap_or(DEFAULT_MAX_TOKENS);
        let mut body = json!({
            "model": endpoint.model,
            "max_tokens": max_tokens,
            "stream": true,
            "messages": messages.collect::<Vec<_>>(),
        });
        if let Some(system) = request.system() {
            body["system"] = json!([text_block(system, true)]);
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
                draft.text.push_str(event["content_block"]["text"].as_str().unwrap_or_default());
                draft.items.push(event["content_block"].clone());
            }
            "content_block_delta" => {
                draft.text.push_str(delta["text"].as_str().unwrap_or_default());
                draft.think(&delta["thinking"]);
                let at = event["index"].as_u64().and_then(|at| usize::try_from(at).ok());
                if let Some(block) = at.and_then(|at| draft.items.get_mut(at)) {
                    for field in ["text", "thinking", "signature"] {
                        append(block, field, &delta[field]);
                    }
                }
            }
            "message_delta" => {
                count(&event["usage"], draft);
                draft.finish = delta["stop_reason"].as_str().map(finish).or(draft.finish);
            }
            "message_stop" => {
                draft.is_whole = true;
                if draft.items.iter().all(|block| block["type"] == "text") {
                    draft.items.clear();
                }
            }
            "error" => return Err(event),
            _ => {}
        }
        Ok(())
    }
}

fn finish(stop_reason: &str) -> Finish {
    match stop_reason {
        "end_turn" | "stop_sequence" => Finish::Complete,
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
