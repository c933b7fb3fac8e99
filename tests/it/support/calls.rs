//! Tool calls on the wire: replies that make them, and a reader for requests that answer them.

use serde_json::{Value, json};

use super::provider::{Answer, Api, Provider, Request, unique};

/// The signature of the thinking in every reply that has tool calls.
pub const SIGNATURE: &str = "signed+/=";

impl Api {
    /// The events of a reply that thinks and then makes these calls. Arguments that are a string
    /// are sent unchanged, so they can be invalid JSON.
    pub fn call_events(self, calls: &[(&str, Value)], cut_at_limit: bool) -> Vec<Value> {
        let mut events = self.events("", cut_at_limit);
        let calls = calls.iter().enumerate().map(|(at, (name, arguments))| {
            let text = arguments.as_str().map_or(arguments.to_string(), str::to_owned);
            let (first, second) = text.split_at(text.floor_char_boundary(text.len() / 2));
            (at, unique("call"), *name, [first.to_owned(), second.to_owned()])
        });
        match self {
            Self::Anthropic => {
                let start = |at, block| json!({"type": "content_block_start", "index": at, "content_block": block});
                let delta =
                    |at, delta| json!({"type": "content_block_delta", "index": at, "delta": delta});
                let stop = |at| json!({"type": "content_block_stop", "index": at});
                let mut blocks = vec![
                    start(0, json!({"type": "thinking", "thinking": ""})),
                    delta(0, json!({"type": "signature_delta", "signature": SIGNATURE})),
                    stop(0),
                ];
                for (at, id, name, halves) in calls {
                    blocks.push(start(
                        at + 1,
                        json!({"type": "tool_use", "id": id, "name": name, "input": {}}),
                    ));
                    blocks.extend(halves.map(|it| {
                        delta(at + 1, json!({"type": "input_json_delta", "partial_json": it}))
                    }));
                    blocks.push(stop(at + 1));
                }
                if !cut_at_limit {
                    events[5]["delta"]["stop_reason"] = "tool_use".into();
                }
                events.splice(1..5, blocks);
            }
            Self::Responses => {
                let thinking =
                    json!({"type": "reasoning", "summary": [], "encrypted_content": SIGNATURE});
                let calls = calls.map(|(_, id, name, halves)| {
                    json!({"type": "function_call", "call_id": id, "name": name, "arguments": halves.concat()})
                });
                events[3]["response"]["output"] = [thinking].into_iter().chain(calls).collect();
            }
            Self::Chat => {
                let chunk = |delta| json!({"choices": [{"index": 0, "delta": delta}]});
                let thinking = json!({"type": "reasoning.encrypted", "data": SIGNATURE});
                let mut chunks = vec![chunk(json!({"reasoning_details": [thinking]}))];
                for (at, id, name, [first, second]) in calls {
                    chunks.push(chunk(json!({"tool_calls": [{"index": at, "id": id, "function": {"name": name, "arguments": first}}]})));
                    chunks.push(chunk(
                        json!({"tool_calls": [{"index": at, "function": {"arguments": second}}]}),
                    ));
                }
                if !cut_at_limit {
                    events[3]["choices"][0]["finish_reason"] = "tool_calls".into();
                }
                events.splice(1..3, chunks);
            }
        }
        events
    }

    pub fn calls(self, calls: &[(&str, Value)]) -> Answer {
        Answer::stream(self.call_events(calls, false))
    }

    pub fn runs(self, command: &str) -> Answer {
        self.calls(&[("shell", json!({"command": command}))])
    }
}

impl Request {
    pub fn holds(&self, words: &str) -> bool {
        self.count(words) > 0
    }

    pub fn count(&self, words: &str) -> usize {
        let escaped = json!(words).to_string();
        self.body.to_string().matches(&escaped[1..escaped.len() - 1]).count()
    }

    pub fn tools(&self) -> Vec<&str> {
        let tools = self.body["tools"].as_array().into_iter().flatten();
        tools
            .map(|tool| tool["name"].as_str().or(tool["function"]["name"].as_str()).unwrap())
            .collect()
    }

    /// The request's tool results, in order. Panics unless each call has exactly one result,
    /// directly after the reply that made it.
    #[track_caller]
    pub fn results(&self) -> Vec<String> {
        let messages = self.body["messages"].as_array().or(self.body["input"].as_array()).unwrap();
        let parts = messages.iter().flat_map(|message| {
            let blocks = message["content"].as_array().filter(|_| message["type"].is_null());
            let calls = message["tool_calls"].as_array().into_iter().flatten();
            blocks.map_or(vec![message], |blocks| blocks.iter().collect()).into_iter().chain(calls)
        });
        let (mut waiting, mut results, mut is_answering) = (Vec::new(), Vec::new(), false);
        for part in parts {
            let id = ["tool_use_id", "tool_call_id", "call_id", "id"]
                .iter()
                .find_map(|it| part[it].as_str());
            match part["type"].as_str().or(part["role"].as_str()).unwrap() {
                "tool_use" | "function" | "function_call" if !is_answering => {
                    waiting.push(id.unwrap())
                }
                "tool_result" | "tool" | "function_call_output" => {
                    assert_eq!(waiting.first().copied(), id, "a stray result in {:#}", self.body);
                    waiting.remove(0);
                    is_answering = !waiting.is_empty();
                    results.push(
                        part["content"].as_str().or(part["output"].as_str()).unwrap().to_owned(),
                    );
                }
                _ => assert!(waiting.is_empty(), "a call has no result in {:#}", self.body),
            }
        }
        assert!(waiting.is_empty(), "a call has no result in {:#}", self.body);
        results
    }
}

impl Provider {
    /// Returns the requests, after asserting that each pairs every call with one result.
    #[track_caller]
    pub fn paired_requests(&self) -> Vec<Request> {
        self.requests().into_iter().inspect(|request| drop(request.results())).collect()
    }
}
