//! The state of one run of a CLI agent, built up from its events.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use crate::model::{CallRecord, ToolCall, ToolResult, Usage, text};
use crate::report::call_text;

/// The most that is recorded of each tool result. The agent's full output is in the run's folder.
const MAX_RESULT_BYTES: usize = 8000;

#[derive(Default)]
pub(super) struct AgentReport {
    pub session: Option<String>,
    /// The latest text that could be the agent's final reply.
    pub text: String,
    pub calls: Vec<CallRecord>,
    /// The number of batches of tool calls, to enforce `max_turns` for an agent that cannot.
    pub turns: u32,
    /// The usage of this run of the program only.
    pub usage: Usage,
    /// The usage of the whole session, if the agent reports running totals.
    pub totals: Option<Usage>,
    /// The session's totals before this run of the program.
    pub totals_before: Usage,
    /// The event that ended the run, if one has arrived.
    pub end: Option<FinalEvent>,
    pub denials: Vec<PermissionDenial>,
    /// Text for the live view that has not been shown yet.
    pub live_text: String,
    /// The ids of the messages whose usage has been counted.
    pub counted: HashSet<String>,
    /// Calls that have no result yet, by call id.
    pending_calls: HashMap<String, PendingCall>,
}

struct PendingCall {
    /// The call's index in `calls`.
    index: usize,
    /// The files that the call writes if it succeeds.
    writes: Vec<String>,
}

/// How the agent says that its run ended.
pub(super) enum FinalEvent {
    Done,
    Error { status: Option<u16>, message: String },
    TurnLimit,
    CostLimit,
}

/// A tool call that the agent's own permission rules denied.
pub(super) struct PermissionDenial {
    pub what: String,
    pub is_write: bool,
}

pub(super) fn string(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

pub(super) fn number(value: &Value) -> u64 {
    value.as_u64().unwrap_or(0)
}

impl AgentReport {
    pub fn resuming(totals_before: Usage) -> Self {
        Self { totals_before, ..Self::default() }
    }

    /// Estimates the usage of an agent that reported none, from the size of its input in bytes.
    /// Assumes one request for each tool call, with all earlier text read from the cache.
    pub fn estimate(&self, input_bytes: usize) -> Usage {
        let tokens = |bytes: usize| bytes.div_ceil(text::BYTES_PER_TOKEN) as u64;
        let (mut context, output_tokens) = (tokens(input_bytes), tokens(self.text.len()));
        let mut usage = Usage {
            input_tokens: context,
            output_tokens,
            cost_usd: None,
            estimated: true,
            ..Usage::default()
        };
        for CallRecord { call, result } in &self.calls {
            let written = tokens(call.arguments.to_string().len());
            usage.cache_read_tokens += context;
            context += written + tokens(result.output.len());
            usage.input_tokens += context;
            usage.output_tokens += written;
        }
        usage
    }

    pub fn finished_calls(&self) -> usize {
        self.calls.len() - self.pending_calls.len()
    }

    pub fn record_text(&mut self, text: &str) {
        text.clone_into(&mut self.text);
        self.live_text.extend([text, "\n"]);
    }

    /// Records a tool call, and the files that it writes if it succeeds. A call that is announced
    /// twice is recorded once.
    pub fn record_call(&mut self, call: ToolCall, writes: Vec<String>) {
        if self.pending_calls.contains_key(&call.id) {
            return;
        }
        self.turns += u32::from(self.pending_calls.is_empty());
        self.live_text += &format!("\n→ {}\n", call_text(&call));
        self.pending_calls.insert(call.id.clone(), PendingCall { index: self.calls.len(), writes });
        self.calls.push(CallRecord { call, result: ToolResult::error("[it gave no result]") });
    }

    /// Records a tool result, and returns the call that it answers.
    pub fn record_result(&mut self, id: &str, output: &str, is_error: bool) -> Option<&ToolCall> {
        let PendingCall { index, writes } = self.pending_calls.remove(id)?;
        let (record, output) =
            (self.calls.get_mut(index)?, text::head_and_tail(output, MAX_RESULT_BYTES));
        let files_written = if is_error { Vec::new() } else { writes };
        record.result = ToolResult { output: output.into(), is_error, files_written };
        Some(&record.call)
    }
}
