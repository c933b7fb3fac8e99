//! All that is printed goes through here, so that no secret and no model's escape code gets out.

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
    /// Why stdout could not be written, unless its reader merely left.
    lost: Arc<OnceLock<io::Error>>,
}

impl Terminal {
    pub fn new(json: bool) -> Self {
        Self { json, redactor: Keys::well_known().redactor(), lost: Arc::default() }
    }

    pub fn lost_output(&self) -> Option<&io::Error> {
        self.lost.get()
    }

    fn check(&self, written: io::Result<()>) -> bool {
        let Err(error) = written else { return true };
        if error.kind() != io::ErrorKind::BrokenPipe {
            let _ = self.lost.set(error);
        }
        false
    }

    /// Text from a user, a model or a command, made safe to show.
    pub fn safe(&self, text: &str) -> String {
        if is_plain(text) {
            return self.redactor.text(text).into_owned();
        }
        let text = console::strip_ansi_codes(text);
        self.redactor
            .text(&text.replace(|c: char| c.is_control() && c != '\n' && c != '\t', ""))
            .into_owned()
    }

    /// To stderr. Any text in it from elsewhere must have been made [`Self::safe`].
    pub fn say(&self, lines: &str) {
        let _ = io::stderr().write_all(format!("{lines}\n").as_bytes());
    }

    /// To stdout, likewise. False once nobody is reading, which is no reason to stop a run.
    pub fn print(&self, lines: &str) -> bool {
        self.check(io::stdout().write_all(format!("{lines}\n").as_bytes()))
    }

    /// A pipe gets the result exactly.
    pub fn print_result(&self, result: &str) {
        let result: Cow<str> =
            if io::stdout().is_terminal() { self.safe(result).into() } else { result.into() };
        self.print(result.strip_suffix('\n').unwrap_or(&result));
    }

    /// One line. The value must come from the log, which holds no secret.
    pub fn print_json(&self, value: &impl Serialize) -> bool {
        let mut out = BufWriter::with_capacity(64 * 1024, io::stdout().lock());
        let written = serde_json::to_writer(&mut out, value).map_err(io::Error::from);
        self.check(written.and_then(|()| out.write_all(b"\n")).and_then(|()| out.flush()))
    }
}

/// Nearly all text is, and a table may have 100,000 cells.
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
