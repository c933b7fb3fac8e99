//! Reads a CLI agent's output as it arrives.

use tokio_util::sync::CancellationToken;

use super::dialect::Dialect;
use super::ending::Stop;
use super::report::Report;
use crate::model::{Fault, FaultKind};

/// Of one event, of a reply that comes in pieces, or of all that a program with no adapter prints.
const LONGEST_OUTPUT: usize = 64 * 1024 * 1024;

pub(super) struct Listener {
    pub dialect: Option<&'static dyn Dialect>,
    pub report: Report,
    pub unread: Vec<u8>,
    pub stop: Option<Stop>,
    pub cancel: CancellationToken,
}

impl Listener {
    pub fn hear(&mut self, bytes: &[u8]) {
        let Some(dialect) = self.dialect else {
            self.report.shown += &String::from_utf8_lossy(bytes);
            return self.keep(bytes);
        };
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            self.keep(piece);
            if piece.ends_with(b"\n") {
                // A line that is not an event is a warning, meant for people.
                if let Ok(event) = serde_json::from_str(&String::from_utf8_lossy(&self.unread)) {
                    dialect.absorb(&event, &mut self.report);
                }
                self.unread.clear();
            }
        }
    }

    fn keep(&mut self, bytes: &[u8]) {
        if self.report.text.len().max(self.unread.len() + bytes.len()) <= LONGEST_OUTPUT {
            return self.unread.extend(bytes);
        }
        let message = format!("the agent printed more than {} MiB", LONGEST_OUTPUT >> 20);
        self.end(Stop::Failed(Fault::error(FaultKind::TokenLimit, message)));
    }

    pub fn end(&mut self, stop: Stop) {
        self.stop.get_or_insert(stop);
        self.cancel.cancel();
    }
}
