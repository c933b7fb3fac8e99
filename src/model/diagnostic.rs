//! Errors and warnings about a file that a user wrote.

use std::ops::Range;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Redactor;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct SourceFile {
    pub name: String,
    pub text: String,
}

/// Byte offsets into a source.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Span {
    pub start: usize,
    pub end: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Severity {
    Error,
    Warning,
}

/// A problem with its byte span. [`SourceFile::locate`] turns it into a [`Diagnostic`] with a line
/// and column.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Finding {
    pub span: Span,
    pub severity: Severity,
    pub rule: &'static str,
    pub message: String,
    pub fix: Option<String>,
}

impl Finding {
    pub fn error(rule: &'static str, span: Span, message: impl Into<String>) -> Self {
        Self { span, severity: Severity::Error, rule, message: message.into(), fix: None }
    }

    pub fn warning(rule: &'static str, span: Span, message: impl Into<String>) -> Self {
        Self { severity: Severity::Warning, ..Self::error(rule, span, message) }
    }

    pub fn fix(self, fix: impl Into<String>) -> Self {
        Self { fix: Some(fix.into()), ..self }
    }
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub(crate) struct Diagnostic {
    pub rule: &'static str,
    pub severity: Severity,
    pub message: String,
    pub file: String,
    pub line: usize,
    pub column: usize,
    pub fix: Option<String>,
    /// The source line, or the part of a long one that matters.
    #[serde(skip)]
    pub excerpt: String,
    /// The bytes of the excerpt to point at.
    #[serde(skip)]
    pub marked: Range<usize>,
}

impl Diagnostic {
    /// Hides secrets. The excerpt keeps its length, so that `marked` stays valid.
    pub fn mask(&mut self, redactor: &Redactor) {
        self.message = redactor.text(&self.message).into_owned();
        self.excerpt = redactor.masked(&self.excerpt);
    }
}

impl SourceFile {
    pub fn file_name(&self) -> &str {
        self.name.rsplit('/').next().unwrap_or_default().trim_start_matches("built-in ")
    }

    /// Gives each finding its line and column, in file order and without repeats.
    pub fn locate(&self, mut findings: Vec<Finding>) -> Vec<Diagnostic> {
        findings.sort();
        findings.dedup();
        let text = self.text.as_str();
        let (mut line, mut column, mut scanned) = (1, 1, 0);
        let located = findings.into_iter().map(|finding| {
            let start = text.floor_char_boundary(finding.span.start);
            for c in text[scanned..start].chars() {
                (line, column) = if c == '\n' { (line + 1, 1) } else { (line, column + 1) };
            }
            scanned = start;
            let (excerpt, marked) = excerpt(text, start, finding.span.end);
            let Finding { rule, severity, message, fix, .. } = finding;
            let file = self.name.clone();
            Diagnostic { rule, severity, message, file, line, column, fix, excerpt, marked }
        });
        located.collect()
    }

    /// The span at a line and column, both counted from 1.
    pub fn span_at(&self, line: usize, column: usize, length: usize) -> Span {
        let lines = self.text.split_inclusive('\n').take(line.saturating_sub(1));
        let line_start: usize = lines.map(str::len).sum();
        let before = self.text[line_start..].chars().take(column.saturating_sub(1));
        let start = line_start + before.map(char::len_utf8).sum::<usize>();
        Span { start, end: start + length }
    }
}

fn excerpt(text: &str, start: usize, end: usize) -> (String, Range<usize>) {
    const CONTEXT_BYTES: usize = 400;
    let from = text.floor_char_boundary(start.saturating_sub(CONTEXT_BYTES));
    let to = text.floor_char_boundary(start + CONTEXT_BYTES);
    let from = text[from..start].rfind('\n').map_or(from, |newline| from + newline + 1);
    let to = text[start..to].find('\n').map_or(to, |newline| start + newline);
    let end = text.floor_char_boundary(end.clamp(start, to));
    (text[from..to].to_owned(), start - from..end - from)
}
