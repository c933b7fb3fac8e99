//! Finds everything in a reply that looks like a verdict, and tells the model's own statements from
//! the ones that it quotes.

use std::ops::Range;

use serde_json::Value;

use super::json_scan::broken_length;
use super::markdown::{is_a_fence, key_and_value};
use super::reported::{Fields, field};

/// How far before and after a statement its surroundings are read. The limit keeps the scan linear.
const SURROUNDINGS_BYTES: usize = 400;

pub(super) struct ScannedReply<'a> {
    pub text: &'a str,
    /// The text with its JSON replaced by spaces, so that offsets stay the same.
    pub prose: String,
    /// The statements, in the order of the text.
    pub statements: Vec<VerdictStatement>,
}

/// A part of a reply that looks like a verdict.
pub(super) struct VerdictStatement {
    pub span: Range<usize>,
    pub form: StatementForm,
    pub attribution: Attribution,
}

pub(super) enum StatementForm {
    /// A JSON object with an outcome or a label.
    Object(Fields),
    /// Such an object that does not parse.
    BrokenObject,
    /// The value of an `outcome: ...` line.
    Line(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Attribution {
    /// The model's own statement.
    Own,
    /// On lines of its own, but presented as someone else's: "The log says:", or a block quote.
    Quoted,
    InSentence,
}

impl<'a> ScannedReply<'a> {
    pub fn new(text: &'a str) -> Self {
        let (mut prose, mut found) = (String::with_capacity(text.len()), Vec::new());
        for (span, form) in json_values(text) {
            prose.push_str(&text[prose.len()..span.start]);
            prose.extend(text[span.clone()].bytes().map(|it| if it == b'\n' { '\n' } else { ' ' }));
            found.extend(form.map(|form| (span, form)));
        }
        prose.push_str(&text[prose.len()..]);

        let mut start = 0;
        for line in prose.split_inclusive('\n') {
            if let Some((key, value)) = key_and_value(line)
                && key.eq_ignore_ascii_case("outcome")
            {
                let indent = line.len() - line.trim_start_matches([' ', '\t', '>']).len();
                let end = line.trim_end().len();
                found.push((start + indent..start + end, StatementForm::Line(value.to_owned())));
            }
            start += line.len();
        }
        found.sort_by_key(|(span, _)| span.start);
        let statements = found
            .into_iter()
            .map(|(span, form)| VerdictStatement {
                attribution: attribution(text, &span),
                span,
                form,
            })
            .collect();
        Self { text, prose, statements }
    }

    /// Whether nothing but punctuation and the end of a code block follows the statement.
    pub fn ends_with(&self, statement: &VerdictStatement) -> bool {
        self.text[statement.span.end..].chars().all(|c| c.is_whitespace() || "`~*.".contains(c))
    }
}

/// The span of each outermost JSON object or list of objects, with its form if it looks like a
/// verdict.
fn json_values(text: &str) -> Vec<(Range<usize>, Option<StatementForm>)> {
    let (mut start, mut found) = (0, Vec::new());
    while let Some(skipped) = text[start..].find(['{', '[']) {
        start += skipped;
        let rest = &text[start..];
        let is_a_list = rest.starts_with('[');
        if is_a_list && !rest[1..].trim_start().starts_with('{') {
            start += 1;
            continue;
        }
        let mut stream = serde_json::Deserializer::from_str(rest).into_iter::<Value>();
        let (length, form) = match stream.next() {
            Some(Ok(Value::Object(fields))) => {
                let is_a_verdict =
                    field(&fields, "outcome").or(field(&fields, "preferred_label")).is_some();
                (stream.byte_offset(), is_a_verdict.then_some(StatementForm::Object(fields)))
            }
            Some(Ok(_)) => (stream.byte_offset(), None),
            Some(Err(error)) if !is_a_list => {
                let length = broken_length(rest, &error);
                let broken = &rest[..length];
                let is_a_verdict = broken.contains("outcome") || broken.contains("preferred_");
                (length, is_a_verdict.then_some(StatementForm::BrokenObject))
            }
            // The objects of a broken list are read one by one.
            _ => {
                start += 1;
                continue;
            }
        };
        found.push((start..start + length, form));
        start += length;
    }
    found
}

fn attribution(text: &str, span: &Range<usize>) -> Attribution {
    let from = text.ceil_char_boundary(span.start.saturating_sub(SURROUNDINGS_BYTES));
    let to = text.floor_char_boundary(span.end + SURROUNDINGS_BYTES);
    let (before, after) = (&text[from..span.start], &text[span.end..to]);
    let (lines_before, line_start) = before.rsplit_once('\n').unwrap_or(("", before));
    let (line_end, lines_after) = after.split_once('\n').unwrap_or((after, ""));

    let is_markup = |c: char| c.is_whitespace() || "`*_#-".contains(c);
    if line_start.trim_start().starts_with('>') {
        return Attribution::Quoted;
    }
    let line_start = if is_a_fence(line_start) { "" } else { line_start.trim_matches(is_markup) };
    let line_end = line_end.trim_matches(|c: char| is_markup(c) || c == '.');
    let starts_a_sentence = line_start.is_empty()
        || line_start.ends_with(['.', '!', '?', '}'])
        || (line_start.ends_with(':') && announces_a_verdict(line_start));
    let ends_a_sentence = line_end.is_empty() || line_end.starts_with(char::is_uppercase);
    if !starts_a_sentence || !ends_a_sentence {
        return Attribution::InSentence;
    }

    let is_prose = |line: &&str| !line.trim().is_empty() && !is_a_fence(line);
    let is_introduced = line_start.is_empty()
        && introduction(lines_before).is_some_and(|line| !announces_a_verdict(line));
    let next = [line_end].into_iter().chain(lines_after.lines()).find(is_prose);
    // Taking a quoted failure for the model's own is the safe mistake.
    let is_pasted = is_in_pasted_output(lines_before, lines_after)
        && !text[span.clone()].to_lowercase().contains("fail");
    if is_introduced || is_pasted || next.is_some_and(retracts_statement) {
        Attribution::Quoted
    } else {
        Attribution::Own
    }
}

/// Whether the statement between these lines is in a code block that shows a file or a log. A block
/// that holds the model's own verdict is announced as one, or ends the reply.
fn is_in_pasted_output(lines_before: &str, lines_after: &str) -> bool {
    let before: Vec<_> = lines_before.lines().filter(|line| !line.trim().is_empty()).collect();
    let mut after = lines_after.lines().skip_while(|line| !is_a_fence(line));
    let is_in_a_block =
        before.iter().filter(|line| is_a_fence(line)).count() % 2 == 1 && after.next().is_some();
    let Some(fence) = before.iter().rposition(|line| is_a_fence(line)) else { return false };
    if !is_in_a_block {
        return false;
    }
    let lead_in = before[..fence].last().map_or("", |line| line.trim());
    let is_a_title =
        lead_in.starts_with('#') || lead_in.trim_end_matches(['*', '_']).ends_with(':');
    if before[fence].contains("diff") {
        true
    } else if is_a_title {
        !announces_a_verdict(lead_in)
    } else {
        after.any(|line| !line.trim().is_empty())
    }
}

/// The line that ends with a colon and leads up to what follows these lines, or to the code block
/// that they leave open.
fn introduction(lines: &str) -> Option<&str> {
    let lines: Vec<_> = lines.lines().filter(|line| !line.trim().is_empty()).collect();
    let is_in_a_block = lines.iter().filter(|line| is_a_fence(line)).count() % 2 == 1;
    let last_fence = lines.iter().rposition(|line| is_a_fence(line));
    let outside = match last_fence {
        Some(fence) if is_in_a_block => &lines[..fence],
        _ => &lines[..],
    };
    let line = outside.last()?.trim_end_matches(|c: char| c.is_whitespace() || "*_".contains(c));
    line.ends_with(':').then_some(line)
}

/// Whether a sentence that ends with a colon says that the model's own verdict comes next.
fn announces_a_verdict(text: &str) -> bool {
    const WORDS: [&str; 9] = [
        "verdict",
        "outcome",
        "answer",
        "decision",
        "conclusion",
        "final",
        "my",
        "mean",
        "correction",
    ];
    const HEADINGS: [&str; 5] = ["result", "status", "json", "summary", "done"];
    let sentence = text.rsplit(". ").next().unwrap_or(text).to_lowercase();
    let words: Vec<_> =
        sentence.split(|c: char| !c.is_alphanumeric()).filter(|it| !it.is_empty()).collect();
    words.iter().any(|word| WORDS.contains(word))
        || matches!(words[..], [only] if HEADINGS.contains(&only))
}

/// Whether the text after a statement objects to it.
fn retracts_statement(text: &str) -> bool {
    let first = text.split(|c: char| !c.is_alphabetic()).find(|word| !word.is_empty());
    first.is_some_and(|word| {
        ["but", "however", "yet", "although", "though", "which", "would", "if", "unless"]
            .contains(&word)
            || ["But", "However", "Yet", "Actually", "Wait"].contains(&word)
    })
}
