//! What a CLI agent has said of its work so far.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use crate::model::{CallRecord, ToolCall, ToolResult, Usage, text};
use crate::view::call_text;

/// Of each result. The agent's whole stream is in the run's folder.
const KEPT_OF_A_RESULT: usize = 8000;

#[derive(Default)]
pub(super) struct Report {
    pub session: Option<String>,
    /// The latest that could be its final reply.
    pub text: String,
    pub calls: Vec<CallRecord>,
    /// Batches of calls, for an agent that has no limit on turns of its own.
    pub turns: u32,
    /// Of this run of the program alone.
    pub usage: Usage,
    /// Of the whole session, from an agent that reports running totals.
    pub totals: Option<Usage>,
    pub totals_before: Usage,
    /// Its last event.
    pub end: Option<End>,
    pub refusals: Vec<Refusal>,
    /// For the live view, and emptied as it is shown.
    pub shown: String,
    /// The ids of the messages whose usage has been counted.
    pub counted: HashSet<String>,
    /// Calls with no result yet: each one's place, and the files that it is to write.
    waiting: HashMap<String, (usize, Vec<String>)>,
}

pub(super) enum End {
    Done,
    Error { status: Option<u16>, message: String },
    TurnLimit,
    CostLimit,
}

pub(super) struct Refusal {
    pub what: String,
    pub is_write: bool,
}

pub(super) fn string(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

pub(super) fn number(value: &Value) -> u64 {
    value.as_u64().unwrap_or(0)
}

impl Report {
    pub fn resuming(totals_before: Usage) -> Self {
        Self { totals_before, ..Self::default() }
    }

    /// For an agent that gave no count: a request for each call, each sending all that went before,
    /// which it has cached.
    pub fn estimate(&self, sent: usize) -> Usage {
        let tokens = |bytes: usize| bytes.div_ceil(text::BYTES_PER_TOKEN) as u64;
        let (mut context, output_tokens) = (tokens(sent), tokens(self.text.len()));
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
        self.calls.len() - self.waiting.len()
    }

    pub fn say(&mut self, text: &str) {
        text.clone_into(&mut self.text);
        self.shown.extend([text, "\n"]);
    }

    /// A call that is announced twice is recorded once.
    pub fn call(&mut self, call: ToolCall, writes: Vec<String>) {
        if self.waiting.contains_key(&call.id) {
            return;
        }
        self.turns += u32::from(self.waiting.is_empty());
        self.shown += &format!("\n→ {}\n", call_text(&call));
        self.waiting.insert(call.id.clone(), (self.calls.len(), writes));
        self.calls.push(CallRecord { call, result: ToolResult::error("[it gave no result]") });
    }

    /// Returns the call that the result is of.
    pub fn result(&mut self, id: &str, output: &str, is_error: bool) -> Option<&ToolCall> {
        let (at, writes) = self.waiting.remove(id)?;
        let (record, output) =
            (self.calls.get_mut(at)?, text::head_and_tail(output, KEPT_OF_A_RESULT));
        let files_written = if is_error { Vec::new() } else { writes };
        record.result = ToolResult { output: output.into(), is_error, files_written };
        Some(&record.call)
    }
}
