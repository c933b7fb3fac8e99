//! All output goes through `Terminal`, which removes secrets and untrusted escape codes.

use std::borrow::Cow;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::sync::{Arc, OnceLock};

use console::Style;
use serde::Serialize;

use crate::config::Keys;
use crate::model::{Redactor, RunStatus, Status};

#[derive(Clone)]
pub(super) struct Terminal {
    pub json: bool,
    pub redactor: Redactor,
    /// The first error in writing to stdout. A broken pipe does not count.
    stdout_error: Arc<OnceLock<io::Error>>,
}

impl Terminal {
    pub fn new(json: bool) -> Self {
        Self { json, redactor: Keys::well_known().redactor(), stdout_error: Arc::default() }
    }

    pub fn stdout_error(&self) -> Option<&io::Error> {
        self.stdout_error.get()
    }

    fn record_write(&self, written: io::Result<()>) -> bool {
        let Err(error) = written else { return true };
        if error.kind() != io::ErrorKind::BrokenPipe {
            let _ = self.stdout_error.set(error);
        }
        false
    }

    /// Removes secrets and escape codes from text that came from a user, a model or a command.
    pub fn safe(&self, text: &str) -> String {
        if is_plain(text) {
            return self.redactor.text(text).into_owned();
        }
        let text = console::strip_ansi_codes(text);
        self.redactor
            .text(&text.replace(|c: char| c.is_control() && c != '\n' && c != '\t', ""))
            .into_owned()
    }

    /// Writes to stderr. Pass any untrusted text through [`Self::safe`] first.
    pub fn say(&self, lines: &str) {
        let _ = io::stderr().write_all(format!("{lines}\n").as_bytes());
    }

    /// Writes to stdout. Pass any untrusted text through [`Self::safe`] first. Returns false if the
    /// write failed, which callers may ignore: a closed pipe must not stop a run.
    pub fn print(&self, lines: &str) -> bool {
        self.record_write(io::stdout().write_all(format!("{lines}\n").as_bytes()))
    }

    /// Prints a run's result: made safe for a terminal, and unchanged for a pipe.
    pub fn print_result(&self, result: &str) {
        let result: Cow<str> =
            if io::stdout().is_terminal() { self.safe(result).into() } else { result.into() };
        self.print(result.strip_suffix('\n').unwrap_or(&result));
    }

    /// Prints one line of JSON. The value must be redacted already, as all that is in a log is.
    pub fn print_json(&self, value: &impl Serialize) -> bool {
        let mut out = BufWriter::with_capacity(64 * 1024, io::stdout().lock());
        let written = serde_json::to_writer(&mut out, value).map_err(io::Error::from);
        self.record_write(written.and_then(|()| out.write_all(b"\n")).and_then(|()| out.flush()))
    }
}

/// True for printable ASCII. This is a fast path: nearly all text is plain, and a table may have
/// 100,000 cells.
fn is_plain(text: &str) -> bool {
    text.bytes().all(|byte| (b' '..=b'~').contains(&byte))
}

fn width_of(text: &str) -> usize {
    if is_plain(text) { text.len() } else { console::measure_text_width(text) }
}

/// The mark and colour of a step's outcome.
pub(super) fn outcome_style(status: &Status) -> (&'static str, Style) {
    match status {
        Status::Success => ("✓", Style::new().green()),
        Status::Fail => ("✗", Style::new().red()),
        _ => ("•", Style::new().yellow()),
    }
}

pub(super) fn run_style(status: RunStatus) -> Style {
    match status {
        RunStatus::Succeeded => Style::new().green(),
        RunStatus::Failed => Style::new().red(),
        RunStatus::Running => Style::new().cyan(),
        _ => Style::new().yellow(),
    }
}

/// Rows in aligned columns, under a dim heading. Columns that are empty throughout are left out.
pub(super) fn table(heading: &[&str], rows: &[Vec<String>]) -> String {
    let width = |column: usize| {
        let widest = rows.iter().map(|row| width_of(&row[column])).max().unwrap_or(0);
        if widest == 0 { 0 } else { widest.max(heading[column].len()) + 2 }
    };
    let widths: Vec<_> = (0..heading.len()).map(width).collect();
    let heading = heading.iter().map(|title| console::style(title).dim().to_string()).collect();
    let mut text = String::new();
    for row in [&heading].into_iter().chain(rows) {
        let start = text.len();
        for (cell, width) in row.iter().zip(&widths).filter(|(_, width)| **width > 0) {
            text += cell;
            text.extend(std::iter::repeat_n(' ', width.saturating_sub(width_of(cell))));
        }
        text.truncate(start + text[start..].trim_end().len());
        text.push('\n');
    }
    text.pop();
    text
}
