//! Finds the verdict in a model's reply. Where the reply is unclear there is none, never a success.

use super::Contract;
use super::objects::{self, Object};
use super::reported::{self, Fields, field};
use crate::lang::{aliases, label};
use crate::model::{Outcome, Pipeline, Status, Values, is_engine_key, text};

pub(crate) enum Reading {
    Given(Outcome),
    /// A success that leaves the choice between labelled edges to the alphabet.
    Undecided(Outcome),
    /// The model said something, and it cannot be read. Nothing excuses this.
    Unclear,
    Absent,
}

pub(crate) fn read_verdict(reply: &str, contract: &Contract, pipeline: &Pipeline) -> Reading {
    let object = objects::last_with_a_verdict(reply);
    if !contract.needs_verdict {
        let ends_reply =
            |it: &Object| it.after.chars().all(|c| c.is_whitespace() || "`~*.".contains(c));
        let outcome = object.filter(ends_reply).and_then(|object| match &object.fields {
            Some(fields) => from_object(fields, pipeline),
            None => says_fail(object.text, pipeline),
        });
        return Reading::Given(outcome.unwrap_or_default());
    }
    let (outcome, names_outcome) = match object {
        Some(Object { fields: Some(fields), after, .. }) => {
            let Some(mut outcome) = from_object(&fields, pipeline) else { return Reading::Unclear };
            outcome.preferred_label =
                outcome.preferred_label.or_else(|| label_in_lines(after, contract));
            (outcome, field(&fields, "outcome").is_some())
        }
        // What stands before a broken verdict may be only an example, or a quotation.
        Some(Object { after, .. }) => match from_lines(after, contract, pipeline) {
            Ok(found) => found,
            Err(_) => return Reading::Unclear,
        },
        None => match from_lines(reply, contract, pipeline) {
            Ok(found) => found,
            Err(reading) => return *reading,
        },
    };
    let is_offered = |label: &String| contract.takes_any_label || contract.offered(label).is_some();
    let is_open = contract.must_choose
        && outcome.status == Status::Success
        && outcome.suggested_next_ids.is_empty();
    match &outcome.preferred_label {
        Some(label) if !is_offered(label) && (is_open || !names_outcome) => Reading::Unclear,
        None if is_open => Reading::Undecided(outcome),
        label => {
            let spelt =
                label.as_deref().map(|said| contract.offered(said).unwrap_or(said).to_owned());
            Reading::Given(Outcome { preferred_label: spelt, ..outcome })
        }
    }
}

pub(super) fn from_object(fields: &Fields, pipeline: &Pipeline) -> Option<Outcome> {
    let word = field(fields, "outcome");
    let Ok(mut outcome) = reported::outcome(fields, word, pipeline) else {
        // A `fail` counts even if the fields beside it are malformed.
        return failing(word?.as_str()?, pipeline);
    };
    let loose = fields.iter().map(|(key, value)| (aliases::context_key(key), value));
    for (key, value) in loose.filter(|(key, _)| is_settable(key, pipeline)) {
        outcome.context_updates.entry(key).or_insert_with(|| value.clone());
    }
    Some(outcome)
}

fn failing(word: &str, pipeline: &Pipeline) -> Option<Outcome> {
    (reported::status(word, pipeline)? == Status::Fail)
        .then(|| reported::with_status(Status::Fail, None))
}

/// Of an object that does not parse, and so may have swallowed the one after it.
fn says_fail(text: &str, pipeline: &Pipeline) -> Option<Outcome> {
    let words =
        text.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty());
    let mut said = words.clone().zip(words.skip(1)).filter(|(name, _)| *name == "outcome");
    said.find_map(|(_, word)| failing(word, pipeline))
}

/// An input may be a command to run, which a stray line of prose must not replace.
fn is_settable(key: &str, pipeline: &Pipeline) -> bool {
    pipeline.condition_keys.contains(key)
        && !is_engine_key(key)
        && pipeline.inputs.iter().all(|input| input.name != key)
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

fn last_value<'a>(reply: &'a str, name: &str) -> Option<&'a str> {
    pairs(reply).rfind(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value)
}

/// A word, and any reason that follows it.
fn word_and_reason(said: &str) -> (&str, Option<&str>) {
    let breaks = [" - ", " — ", " – ", " (", ", ", ". ", "; ", ": "];
    let (word, why) =
        said.split_at(breaks.iter().filter_map(|it| said.find(it)).min().unwrap_or(said.len()));
    match why.trim_start_matches(|c: char| !c.is_alphanumeric()) {
        "" => (bare(word), None),
        // `success, or fail` is a doubt, not a reason.
        why if why.starts_with("or ") => (said, None),
        why => (bare(word), Some(why)),
    }
}

/// What a `preferred_label` line says, else a last line that is exactly a label.
fn label_in_lines(reply: &str, contract: &Contract) -> Option<String> {
    let label = match last_value(reply, "preferred_label").filter(|said| !said.is_empty()) {
        Some(said) => contract
            .offered(said)
            .or_else(|| contract.offered(word_and_reason(said).0))
            .or(Some(said)),
        None => contract.offered(bare(text::last_line(reply))),
    };
    label.map(str::to_owned)
}

/// The outcome, and whether a line named it.
fn from_lines(
    reply: &str,
    contract: &Contract,
    pipeline: &Pipeline,
) -> Result<(Outcome, bool), Box<Reading>> {
    let (said, preferred_label) = (last_value(reply, "outcome"), label_in_lines(reply, contract));
    let outcome = match said.map(word_and_reason) {
        Some((word, why)) => {
            reported::with_status(reported::status(word, pipeline).ok_or(Reading::Unclear)?, why)
        }
        None => preferred_label.as_ref().map(|_| Outcome::success()).ok_or(Reading::Absent)?,
    };
    Ok((Outcome { preferred_label, ..outcome }, said.is_some()))
}

impl Contract {
    /// The label, as the pipeline spells it.
    pub(super) fn offered(&self, said: &str) -> Option<&str> {
        self.labels.iter().map(String::as_str).find(|label| label::same(bare(label), bare(said)))
    }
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
