//! An agent's output: its reply, without the verdict that it was asked to end with.

use super::markdown::{is_a_fence, word_and_reason};
use super::reported::{Fields, field};
use super::statements::{Attribution, ScannedReply, StatementForm};
use super::verdict::interpret;
use crate::lang::aliases;
use crate::model::{Pipeline, value_text};

const VERDICT_FIELDS: [&str; 6] = [
    "outcome",
    "preferred_label",
    "suggested_next_ids",
    "context_updates",
    "notes",
    "failure_reason",
];

/// Removes the verdict from a reply. A reply that is only a verdict becomes its notes. A JSON
/// object that also holds other data is part of the answer, and stays.
pub(crate) fn without_verdict(reply: &str, pipeline: &Pipeline) -> String {
    let scanned = ScannedReply::new(reply);
    let last = scanned.statements.iter().rfind(|it| it.attribution == Attribution::Own);
    let Some(last) = last.filter(|it| interpret(it, pipeline).is_some()) else {
        return reply.to_owned();
    };
    let notes = match &last.form {
        StatementForm::Object(fields) if is_only_a_verdict(fields) => {
            field(fields, "notes").map(|notes| value_text(notes).into_owned())
        }
        StatementForm::Line(value) => word_and_reason(value).1.map(str::to_owned),
        _ => return reply.to_owned(),
    };
    let (before, after) = without_markup(&reply[..last.span.start], &reply[last.span.end..]);
    match (before.trim_end(), after.trim()) {
        ("", "") => notes.unwrap_or_default(),
        (only, "") | ("", only) => only.to_owned(),
        (before, after) => format!("{before}\n\n{after}"),
    }
}

fn is_only_a_verdict(fields: &Fields) -> bool {
    fields.keys().all(|key| VERDICT_FIELDS.contains(&aliases::context_key(key).as_str()))
}

/// The text before and after a verdict, without the code block or the emphasis that held only it.
fn without_markup<'a>(before: &'a str, after: &'a str) -> (&'a str, &'a str) {
    let (earlier, last_line) = before.trim_end().rsplit_once('\n').unwrap_or(("", before));
    let (next_line, later) = after.trim_start().split_once('\n').unwrap_or((after, ""));
    if is_a_fence(last_line) && is_a_fence(next_line) {
        return (earlier, later);
    }
    (before.trim_end_matches(['`', '*']), after.trim_start_matches(['`', '*', '.']))
}
