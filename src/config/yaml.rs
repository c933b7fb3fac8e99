//! Parses YAML, with errors that point at their line.

use serde::de::DeserializeOwned;
use serde_saphyr::budget::BudgetBreach;
use serde_saphyr::{Error, MessageFormatter, UserMessageFormatter};

use super::BadInput;
use crate::model::{Finding, SourceFile, Span, text};

const MAX_DEPTH: usize = 64;
const MAX_VALUES: usize = 250_000;

/// Parses a file. An empty file, or one with only comments, gives the default value.
pub(crate) fn parse<T: DeserializeOwned + Default>(
    source: &SourceFile,
    rule: &'static str,
) -> Result<T, BadInput> {
    // The ratio of aliases to anchors is not limited: a script may reuse one reply a hundred times,
    // and the other limits already stop an alias bomb.
    let budget = serde_saphyr::budget! {
        max_depth: MAX_DEPTH,
        max_nodes: MAX_VALUES,
        max_aliases: MAX_VALUES,
        max_anchors: MAX_VALUES,
        max_merge_keys: MAX_VALUES,
        enforce_alias_anchor_ratio: false,
    };
    let options =
        serde_saphyr::options! { with_snippet: false, strict_booleans: true, budget: budget };
    match serde_saphyr::from_str_with_options::<Option<T>>(&source.text, options) {
        Ok(value) => Ok(value.unwrap_or_default()),
        Err(error) => Err(to_bad_input(source, rule, &error)),
    }
}

fn to_bad_input(source: &SourceFile, rule: &'static str, error: &Error) -> BadInput {
    let number = |number: u64| usize::try_from(number).unwrap_or(1);
    let (line, column) =
        error.location().map_or((1, 1), |at| (number(at.line()), number(at.column())));

    let finding = match error.without_snippet() {
        Error::SerdeUnknownField { field, expected, .. } => {
            let fix = if field == "api_key" {
                "keep the key in the environment or in .env, and name its variable with \
                 `api_key_env`"
                    .to_owned()
            } else if expected.contains(&"settings")
                && ["api_base", "api_key_env", "max_tokens", "context_window", "retries"]
                    .contains(&field.as_str())
            {
                "put it under `settings`".to_owned()
            } else if field.contains('\u{A0}')
                && let Some(hint) = paste_hint(&source.text, line)
            {
                hint
            } else {
                text::did_you_mean(field, expected.iter().copied())
                    .unwrap_or_else(|| format!("the keys here are {}", expected.join(", ")))
            };
            let span = source.span_at(line, column, field.len());
            Finding::error(rule, span, format!("unknown key `{field}`")).fix(fix)
        }
        other => {
            let span = source.span_at(line, column, 1);
            if let Error::Budget { breach, .. } = other.original_error() {
                let finding = Finding::error("limit", span, describe_limit(breach))
                    .fix("make it smaller; an alias counts as all that it stands for");
                return located(source, finding);
            }
            let message = text::one_line(&describe(other.original_error()), 300);
            Finding { fix: paste_hint(&source.text, line), ..Finding::error(rule, span, message) }
        }
    };
    located(source, finding)
}

fn located(source: &SourceFile, finding: Finding) -> BadInput {
    let mut diagnostics = source.locate(vec![finding]);
    // The rest of such a line may be a secret that the redactor does not know yet, so it is cut
    // off.
    for diagnostic in &mut diagnostics {
        if diagnostic.excerpt.contains("api_key") || diagnostic.message.contains("`pass_env`") {
            diagnostic.excerpt.truncate(diagnostic.marked.end);
        }
    }
    BadInput::Diagnostics(diagnostics)
}

fn describe_limit(breach: &BudgetBreach) -> String {
    match breach {
        BudgetBreach::Depth { .. } => format!("the file nests more than {MAX_DEPTH} levels deep"),
        BudgetBreach::Nodes { .. } => "the file holds more than 250,000 keys and values".to_owned(),
        _ => "the file is too large once its aliases are written out".to_owned(),
    }
}

/// A hint about a tab, a no-break space or a Markdown fence, on the error's line or the next. These
/// come from pasting, and are hard to see.
fn paste_hint(text: &str, from_line: usize) -> Option<String> {
    text.lines().zip(1..).skip(from_line.saturating_sub(1)).take(2).find_map(|(line, number)| {
        let indent = &line[..line.len() - line.trim_start().len()];
        if line.starts_with("```") {
            Some(format!("line {number} is a Markdown fence; remove it"))
        } else if indent.contains('\u{A0}') || line.contains(":\u{A0}") || line.contains("-\u{A0}")
        {
            Some(format!("line {number} has a no-break space; type a plain one in its place"))
        } else {
            indent
                .contains('\t')
                .then(|| format!("line {number} is indented with a tab; use spaces"))
        }
    })
}

/// The error's message, without its position. The library names Rust types and parser events, so
/// those errors get wording that a user knows.
fn describe(error: &Error) -> String {
    match error {
        Error::Unexpected { expected: "mapping start", .. } => {
            "expected `key: value` entries here".to_owned()
        }
        Error::Unexpected { expected: "sequence start", .. } => {
            "expected a list here, such as [a, b]".to_owned()
        }
        Error::InvalidScalar { ty: "u8", .. } => "expected a whole number from 0 to 255".to_owned(),
        Error::InvalidScalar { ty: "u32" | "u64", .. } => {
            "expected a whole number, 0 or more".to_owned()
        }
        // The message may quote the file, whose control characters must not reach a terminal.
        other => UserMessageFormatter.format_message(other).replace(char::is_control, " "),
    }
}

/// Places a finding from after parsing at the first whole-word occurrence of `word`.
pub(crate) fn blame(source: &SourceFile, word: &str, finding: Finding) -> Option<BadInput> {
    blame_after(source, 0, word, finding)
}

/// Like [`blame`], but prefers an occurrence at or after the byte offset `from`.
pub(crate) fn blame_after(
    source: &SourceFile,
    from: usize,
    word: &str,
    finding: Finding,
) -> Option<BadInput> {
    let in_word = |c: char| c.is_alphanumeric() || "_-".contains(c);
    let places = source.text.match_indices(word).filter(|(at, _)| {
        let (before, after) = (&source.text[..*at], &source.text[at + word.len()..]);
        let line = before.rsplit('\n').next().unwrap_or_default();
        !before.ends_with(in_word)
            && !after.starts_with(in_word)
            && !line.trim_start().starts_with('#')
    });
    let (start, _) = places.min_by_key(|(at, _)| (*at < from, *at))?;
    let span = Span { start, end: start + word.len() };
    Some(BadInput::Diagnostics(source.locate(vec![Finding { span, ..finding }])))
}
