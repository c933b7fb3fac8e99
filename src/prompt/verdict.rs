//! Finds the verdict in a model's reply. Where the reply is unclear there is none, never a success.

use super::Contract;
use super::reported::{self, Fields, field};
use crate::lang::{aliases, label};
use crate::model::{Outcome, Pipeline, Status, Values, is_engine_key, text};

/// `None` if the step needs a verdict and the reply holds none.
pub(crate) fn read_verdict(
    reply: &str,
    contract: &Contract,
    pipeline: &Pipeline,
) -> Option<Outcome> {
    let object = last_verdict_object(reply);
    let from_json = |fields: &Fields| {
        let mut outcome = reported::outcome(fields, field(fields, "outcome"), pipeline).ok()?;
        let loose = fields.iter().map(|(key, value)| (aliases::context_key(key), value));
        for (key, value) in loose.filter(|(key, _)| is_settable(key, pipeline)) {
            outcome.context_updates.entry(key).or_insert_with(|| value.clone());
        }
        Some(outcome)
    };
    Some(match (contract.needs_verdict, object) {
        (true, Some((fields, _))) => from_json(&fields).filter(|outcome| {
            field(&fields, "outcome").is_some()
                || is_offered(outcome.preferred_label.as_deref(), contract)
        })?,
        (true, None) => from_lines(reply, contract, pipeline)?,
        (false, Some((fields, end)))
            if reply[end..].chars().all(|c| c.is_whitespace() || "`~*.".contains(c)) =>
        {
            // A `fail` counts even if the fields beside it are malformed.
            let word = field(&fields, "outcome")
                .and_then(|word| reported::status(word.as_str()?, pipeline));
            from_json(&fields)
                .unwrap_or_else(|| reported::with_status(word.unwrap_or_default(), None))
        }
        (false, _) => Outcome::success(),
    })
}

fn is_offered(label: Option<&str>, contract: &Contract) -> bool {
    label.is_some_and(|label| {
        contract.takes_any_label || contract.labels.iter().any(|it| label::same(it, label))
    })
}

fn is_settable(key: &str, pipeline: &Pipeline) -> bool {
    pipeline.condition_keys.contains(key) && !is_engine_key(key)
}

/// The last object that has an outcome or a label, and where it ends. Objects inside another do not
/// count. A later one that is broken hides those before it, which may be only examples.
fn last_verdict_object(reply: &str) -> Option<(Fields, usize)> {
    let (mut at, mut last) = (0, None);
    while let Some(start) = reply[at..].find('{').map(|offset| at + offset) {
        let rest = &reply[start..];
        let mut stream = serde_json::Deserializer::from_str(rest).into_iter::<Fields>();
        let length = match stream.next() {
            Some(Ok(fields)) => {
                if field(&fields, "outcome").or(field(&fields, "preferred_label")).is_some() {
                    last = Some((fields, start + stream.byte_offset()));
                }
                stream.byte_offset()
            }
            Some(Err(error)) => {
                let length = broken_length(rest, &error);
                last = last.filter(|_| !rest[..length].contains("outcome"));
                length
            }
            None => break,
        };
        at = start + length;
    }
    last
}

/// How much of `text` is an object that did not parse: up to its closing brace if it began like
/// one, and at least up to the mistake.
fn broken_length(text: &str, error: &serde_json::Error) -> usize {
    /// Keeps the search linear in a reply that is full of unclosed braces.
    const REACH: usize = 16 * 1024;
    let lines = text.split_inclusive('\n').take(error.line().saturating_sub(1));
    let mistake = lines.map(str::len).sum::<usize>() + error.column().saturating_sub(1);
    let inside = text[1..].trim_start();
    let mut depth = 0;
    let closes = |byte| {
        depth += i32::from(byte == b'{') - i32::from(byte == b'}');
        depth == 0
    };
    let began_like_one = inside.starts_with(['"', '\'']) || inside.starts_with("outcome");
    let closer = began_like_one.then(|| text.bytes().take(REACH).position(closes)).flatten();
    text.floor_char_boundary(mistake).max(closer.unwrap_or(0) + 1)
}

/// Without Markdown's bullets, emphasis and quotes.
fn bare(text: &str) -> &str {
    let text = text.trim_start_matches(|c: char| c.is_whitespace() || "*_`#>\"'{".contains(c));
    let text =
        text.strip_prefix("- ").map_or(text, |rest| rest.trim_start_matches(['*', '_', '`', ' ']));
    text.trim_end_matches(|c: char| c.is_whitespace() || "*_`\"'.,}".contains(c))
}

/// `key: value` or `key=value`, in the order of the lines.
fn pairs(reply: &str) -> impl DoubleEndedIterator<Item = (String, &str)> {
    reply.lines().filter_map(|line| {
        let (key, value) = line.split_once([':', '='])?;
        let key = key
            .trim_start()
            .trim_start_matches(|c: char| c.is_ascii_digit())
            .trim_start_matches(". ");
        Some((aliases::context_key(bare(key)), bare(value)))
    })
}

fn from_lines(reply: &str, contract: &Contract, pipeline: &Pipeline) -> Option<Outcome> {
    let last = |name: &str| {
        pairs(reply).rfind(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value)
    };
    let labels =
        [last("preferred_label"), Some(bare(text::last_line(reply)))].into_iter().flatten();
    let mut labels =
        labels.filter_map(|said| contract.labels.iter().find(|it| label::same(bare(it), said)));
    let preferred_label = labels.next().cloned();
    let outcome = match last("outcome") {
        Some(said) => {
            // A reason may follow the word, but not a doubt: `success or fail` is no verdict.
            let cut = [" - ", " — ", " – ", " (", ", ", ". ", "; ", ": "]
                .iter()
                .filter_map(|it| said.find(it))
                .min();
            let (word, why) = said.split_at(cut.unwrap_or(said.len()));
            let why = Some(why.trim_start_matches(|c: char| !c.is_alphanumeric()))
                .filter(|why| !why.is_empty());
            let is_sure = !why.is_some_and(|why| why.starts_with("or "));
            reported::with_status(reported::status(bare(word), pipeline).filter(|_| is_sure)?, why)
        }
        None => reported::with_status(preferred_label.as_ref().map(|_| Status::Success)?, None),
    };
    Some(Outcome { preferred_label, ..outcome })
}

/// A `key: value` line sets a key that a condition of the pipeline reads.
pub(crate) fn keys_in_lines(reply: &str, pipeline: &Pipeline) -> Values {
    let settings =
        pairs(reply).filter(|(_, value)| !value.is_empty()).filter_map(|(said, value)| {
            let key = [said.clone(), said.to_lowercase()]
                .into_iter()
                .find(|key| is_settable(key, pipeline))?;
            Some((key, value.into()))
        });
    settings.collect()
}
