//! Reads a CLI agent's output as it arrives.

use tokio_util::sync::CancellationToken;

use super::adapter::CliAdapter;
use super::ending::StopReason;
use super::report::AgentReport;
use crate::model::{Fault, FaultKind};

/// The limit on one event, on a streamed reply, and on all the output of a program with no adapter.
const MAX_OUTPUT_BYTES: usize = 64 * 1024 * 1024;

pub(super) struct OutputReader {
    /// `None` for a program with no adapter, whose whole output is its reply.
    pub adapter: Option<&'static dyn CliAdapter>,
    pub report: AgentReport,
    /// The current line, or all the output of a program with no adapter.
    pub buffer: Vec<u8>,
    pub stop: Option<StopReason>,
    pub cancel: CancellationToken,
}

impl OutputReader {
    pub fn read(&mut self, bytes: &[u8]) {
        let Some(adapter) = self.adapter else {
            self.report.live_text += &String::from_utf8_lossy(bytes);
            return self.append(bytes);
        };
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            self.append(piece);
            if piece.ends_with(b"\n") {
                // A line that is not JSON is a warning for people, and is skipped.
                if let Ok(event) = serde_json::from_str(&String::from_utf8_lossy(&self.buffer)) {
                    adapter.read_event(&event, &mut self.report);
                }
                self.buffer.clear();
            }
        }
    }

    fn append(&mut self, bytes: &[u8]) {
        if self.report.text.len().max(self.buffer.len() + bytes.len()) <= MAX_OUTPUT_BYTES {
            return self.buffer.extend(bytes);
        }
        let message = format!("the agent printed more than {} MiB", MAX_OUTPUT_BYTES >> 20);
        self.stop_agent(StopReason::Failed(Fault::error(FaultKind::TokenLimit, message)));
    }

    /// Stops the program. The first reason that is given is kept.
    pub fn stop_agent(&mut self, stop: StopReason) {
        self.stop.get_or_insert(stop);
        self.cancel.cancel();
    }
}
