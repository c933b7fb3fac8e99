//! Reads the verdict from a model's reply and its status file. An unclear verdict is never taken
//! for a success.

use super::Contract;
use super::markdown::{bare, key_and_value, word_and_reason};
use super::reported::{self, Fields, field};
use super::stated_failure::{admits_failure, has_a_failure_line, outside_code_blocks};
use super::statements::{Attribution, ScannedReply, StatementForm, VerdictStatement};
use crate::lang::{aliases, label};
use crate::model::{Outcome, Pipeline, Status, Values, is_engine_key, text};

/// The result of reading a verdict.
pub(crate) enum Reading {
    Given(Outcome),
    /// A success that picks none of the labelled edges, so alphabetical order would choose one.
    Undecided(Outcome),
    /// The model must be asked again. `auto_status` does not excuse this.
    Unclear(Doubt),
    Absent,
}

/// Why a verdict is unclear.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Doubt {
    /// An unknown outcome, broken JSON, or a label that no edge has.
    Unreadable,
    Disagreement,
    DisagreementWithStatusFile,
    /// The reply speaks of failure, but not in a verdict.
    StatedFailure,
    /// An outcome that none of the step's edges names.
    NotOffered(Status),
}

/// A statement that could be read.
#[derive(Clone)]
pub(super) struct StatedVerdict {
    pub outcome: Outcome,
    /// False for a label alone, which implies success but does not contradict a stated outcome.
    pub names_outcome: bool,
}

pub(crate) fn read_verdict(
    reply: &str,
    status_file: Option<Outcome>,
    contract: &Contract,
    pipeline: &Pipeline,
) -> Reading {
    let reply = ScannedReply::new(reply);
    let reading = match status_file {
        None if !contract.requires_verdict => {
            return Reading::Given(trailing_object(&reply, pipeline).unwrap_or_default());
        }
        None => match stated_in(&reply, contract, pipeline) {
            Ok(Some(verdict)) => check_label(verdict, contract),
            Ok(None) => Reading::Absent,
            Err(doubt) => Reading::Unclear(doubt),
        },
        Some(file) => with_status_file(stated_in(&reply, contract, pipeline), file)
            .map_or_else(Reading::Unclear, Reading::Given),
    };
    match reading {
        Reading::Given(outcome) if !contract.accepts(&outcome.status, pipeline) => {
            Reading::Unclear(Doubt::NotOffered(outcome.status))
        }
        reading => reading,
    }
}

/// The verdict of a step that need not give one: a JSON object at the very end.
pub(super) fn trailing_object(reply: &ScannedReply, pipeline: &Pipeline) -> Option<Outcome> {
    let last = reply.statements.iter().rfind(|it| !matches!(it.form, StatementForm::Line(_)))?;
    if !reply.ends_with(last) {
        return None;
    }
    match interpret(last, pipeline) {
        Some(verdict) => Some(verdict.outcome),
        None => broken_fail(reply, last, pipeline),
    }
}

/// Reconciles the reply with the status file. The reply is written last, so its `fail` wins.
pub(super) fn with_status_file(
    reply: Result<Option<StatedVerdict>, Doubt>,
    file: Outcome,
) -> Result<Outcome, Doubt> {
    let StatedVerdict { outcome: mut stated, names_outcome } = match reply {
        Ok(Some(verdict)) => verdict,
        Ok(None) => return Ok(file),
        Err(_) if file.is_fail() => return Ok(file),
        Err(doubt) => return Err(doubt),
    };
    if stated.is_fail() && !file.is_fail() {
        return Ok(stated);
    }
    let labels_differ = match (&stated.preferred_label, &file.preferred_label) {
        (Some(stated), Some(written)) => !file.is_fail() && !label::same(stated, written),
        _ => false,
    };
    if labels_differ || (names_outcome && stated.status != file.status) {
        return Err(Doubt::DisagreementWithStatusFile);
    }
    stated.context_updates.extend(file.context_updates.clone());
    Ok(Outcome {
        preferred_label: file.preferred_label.clone().or(stated.preferred_label),
        context_updates: stated.context_updates,
        ..file
    })
}

/// The verdict in the reply alone, if it has one.
pub(super) fn stated_in(
    reply: &ScannedReply,
    contract: &Contract,
    pipeline: &Pipeline,
) -> Result<Option<StatedVerdict>, Doubt> {
    let reader = VerdictReader { reply, contract, pipeline };
    let is_label_only = |it: &&VerdictStatement| match &it.form {
        StatementForm::Object(fields) => field(fields, "outcome").is_none(),
        _ => false,
    };
    let (label_objects, statements): (Vec<_>, Vec<_>) =
        reply.statements.iter().partition(is_label_only);
    let own_label = label_objects.iter().rfind(|it| it.attribution == Attribution::Own);
    let labelled = match own_label.map(|it| interpret(it, pipeline)) {
        Some(verdict) => Some(verdict.ok_or(Doubt::Unreadable)?),
        None => label_in_lines(&reply.prose, contract).map(|label| StatedVerdict {
            outcome: Outcome { preferred_label: Some(label), ..Outcome::success() },
            names_outcome: false,
        }),
    };
    let stated = match statements.iter().rposition(|it| it.attribution == Attribution::Own) {
        Some(at) => Some(reader.final_verdict(&statements, at)?),
        None => reader.without_a_verdict(&statements)?,
    };
    let (mut stated, labelled) = match (stated, labelled) {
        (Some(stated), Some(labelled)) => (stated, labelled.outcome),
        (stated, labelled) => return Ok(stated.or(labelled)),
    };
    let outcome = &mut stated.outcome;
    match (&outcome.preferred_label, labelled.preferred_label) {
        (None, label) => outcome.preferred_label = label,
        (Some(one), Some(other)) if !outcome.is_fail() && !label::same(bare(one), bare(&other)) => {
            return Err(Doubt::Disagreement);
        }
        _ => {}
    }
    for (key, value) in labelled.context_updates {
        outcome.context_updates.entry(key).or_insert(value);
    }
    Ok(Some(stated))
}

/// Whether the text outside the reply's JSON and code blocks says that the work failed.
pub(super) fn states_failure_in_prose(
    reply: &ScannedReply,
    contract: &Contract,
    pipeline: &Pipeline,
) -> bool {
    has_a_failure_line(&outside_code_blocks(&reply.prose), contract, pipeline)
        || admits_failure(&reply.prose)
}

struct VerdictReader<'a> {
    reply: &'a ScannedReply<'a>,
    contract: &'a Contract,
    pipeline: &'a Pipeline,
}

impl VerdictReader<'_> {
    /// The model's own last statement, at index `at`, checked against all the others.
    fn final_verdict(
        &self,
        statements: &[&VerdictStatement],
        at: usize,
    ) -> Result<StatedVerdict, Doubt> {
        let (last, is_routed) = (statements[at], self.contract.is_routed);
        let Some(verdict) = interpret(last, self.pipeline) else {
            // If edges route a `fail`, ask again, because its label and notes matter.
            return match broken_fail(self.reply, last, self.pipeline) {
                Some(outcome) if !is_routed => Ok(StatedVerdict { outcome, names_outcome: true }),
                _ if self.has_a_failure_line(self.reply.text) => Err(Doubt::StatedFailure),
                _ => Err(Doubt::Unreadable),
            };
        };
        if verdict.outcome.is_fail() {
            return Ok(verdict);
        }
        for (index, other) in statements.iter().enumerate() {
            let is_mere_mention = !is_routed && other.attribution == Attribution::InSentence;
            let is_a_correction = index > at && self.reply.ends_with(other);
            if is_mere_mention && !is_a_correction {
                continue;
            }
            if self.contradicts(other, &verdict.outcome) {
                return Err(Doubt::Disagreement);
            }
        }
        // If no edge reads the outcome, the text before the verdict may be a report about failures.
        let prose = &self.reply.prose[if is_routed { 0 } else { last.span.end }..];
        let states_failure = self.has_a_failure_line(&outside_code_blocks(prose))
            || admits_failure(&self.reply.prose);
        if verdict.outcome.status == Status::Success && states_failure {
            return Err(Doubt::StatedFailure);
        }
        Ok(verdict)
    }

    /// Reads a reply whose statements are all quotations. A quoted success is not a verdict.
    fn without_a_verdict(
        &self,
        statements: &[&VerdictStatement],
    ) -> Result<Option<StatedVerdict>, Doubt> {
        let is_routed = self.contract.is_routed;
        if is_routed && let Some(last) = statements.last() {
            let verdict = interpret(last, self.pipeline).ok_or(Doubt::Unreadable)?;
            if verdict.outcome.is_fail() {
                return Ok(Some(verdict));
            }
        }
        for statement in statements {
            let ends_the_reply = self.reply.text[statement.span.end..].trim().is_empty();
            let counts =
                is_routed || statement.attribution == Attribution::Quoted || ends_the_reply;
            if counts && self.contradicts(statement, &Outcome::success()) {
                return Err(Doubt::StatedFailure);
            }
        }
        // An object such as `{"status": "fail"}` is not a statement, so search the raw text for it.
        let text = if statements.is_empty() { self.reply.text } else { &self.reply.prose };
        if self.has_a_failure_line(text) { Err(Doubt::StatedFailure) } else { Ok(None) }
    }

    /// Whether the statement disagrees with the outcome. An unreadable statement is taken for prose
    /// or code, unless it says `fail`.
    fn contradicts(&self, statement: &VerdictStatement, outcome: &Outcome) -> bool {
        let Some(StatedVerdict { outcome: other, .. }) = interpret(statement, self.pipeline) else {
            return broken_fail(self.reply, statement, self.pipeline).is_some();
        };
        let labels = other.preferred_label.as_ref().zip(outcome.preferred_label.as_ref());
        other.status != outcome.status || labels.is_some_and(|(a, b)| !label::same(a, b))
    }

    fn has_a_failure_line(&self, text: &str) -> bool {
        has_a_failure_line(text, self.contract, self.pipeline)
    }
}

/// `None` if the statement is not a valid verdict for this pipeline.
pub(super) fn interpret(
    statement: &VerdictStatement,
    pipeline: &Pipeline,
) -> Option<StatedVerdict> {
    match &statement.form {
        StatementForm::Object(fields) => from_object(fields, pipeline),
        StatementForm::BrokenObject => None,
        StatementForm::Line(value) => {
            let (word, reason) = word_and_reason(value);
            let mut outcome = reported::with_status(reported::status(word, pipeline)?, reason);
            if !outcome.is_fail() {
                outcome.notes = reason.map(str::to_owned);
            }
            Some(StatedVerdict { outcome, names_outcome: true })
        }
    }
}

pub(super) fn from_object(fields: &Fields, pipeline: &Pipeline) -> Option<StatedVerdict> {
    let word = field(fields, "outcome");
    let Ok(mut outcome) = reported::outcome(fields, word, pipeline) else {
        // A `fail` counts even if the fields beside it are malformed.
        return Some(StatedVerdict {
            outcome: failing(word?.as_str()?, pipeline)?,
            names_outcome: true,
        });
    };
    let loose = fields.iter().map(|(key, value)| (aliases::context_key(key), value));
    for (key, value) in loose.filter(|(key, _)| is_settable(key, pipeline)) {
        outcome.context_updates.entry(key).or_insert_with(|| value.clone());
    }
    Some(StatedVerdict { outcome, names_outcome: word.is_some() })
}

fn failing(word: &str, pipeline: &Pipeline) -> Option<Outcome> {
    (reported::status(word, pipeline)? == Status::Fail)
        .then(|| reported::with_status(Status::Fail, None))
}

/// A `fail` anywhere in an object that does not parse, which may have swallowed the one after it.
fn broken_fail(
    reply: &ScannedReply,
    statement: &VerdictStatement,
    pipeline: &Pipeline,
) -> Option<Outcome> {
    let StatementForm::BrokenObject = statement.form else { return None };
    let words = reply.text[statement.span.clone()]
        .split(|c: char| !c.is_alphanumeric() && c != '_')
        .filter(|word| !word.is_empty());
    let mut outcomes = words.clone().zip(words.skip(1)).filter(|(name, _)| *name == "outcome");
    outcomes.find_map(|(_, word)| failing(word, pipeline))
}

fn check_label(
    StatedVerdict { outcome, names_outcome }: StatedVerdict,
    contract: &Contract,
) -> Reading {
    let is_offered = |label: &String| contract.takes_any_label || contract.offered(label).is_some();
    let needs_a_label = contract.must_choose
        && outcome.status == Status::Success
        && outcome.suggested_next_ids.is_empty();
    match &outcome.preferred_label {
        Some(label) if !is_offered(label) && (needs_a_label || !names_outcome) => {
            Reading::Unclear(Doubt::Unreadable)
        }
        None if needs_a_label => Reading::Undecided(outcome),
        label => {
            let spelt =
                label.as_deref().map(|said| contract.offered(said).unwrap_or(said).to_owned());
            Reading::Given(Outcome { preferred_label: spelt, ..outcome })
        }
    }
}

/// The label in a `preferred_label` line, or else a last line that is exactly a label.
fn label_in_lines(prose: &str, contract: &Contract) -> Option<String> {
    let mut lines = prose.lines().filter_map(key_and_value);
    let label = match lines.rfind(|(key, _)| key.eq_ignore_ascii_case("preferred_label")) {
        Some((_, said)) if !said.is_empty() => contract
            .offered(said)
            .or_else(|| contract.offered(word_and_reason(said).0))
            .or(Some(said)),
        _ => contract.offered(bare(text::last_line(prose))),
    };
    label.map(str::to_owned)
}

/// Whether a reply may set this key. Inputs are excluded: one may be a command to run, which a
/// stray line of prose must not replace.
fn is_settable(key: &str, pipeline: &Pipeline) -> bool {
    pipeline.condition_keys.contains(key)
        && !is_engine_key(key)
        && pipeline.inputs.iter().all(|input| input.name != key)
}

/// The values of the reply's `key: value` lines, for keys that the pipeline's conditions read.
pub(crate) fn keys_in_lines(reply: &str, pipeline: &Pipeline) -> Values {
    let pairs = reply.lines().filter_map(key_and_value).filter(|(_, value)| !value.is_empty());
    let settings = pairs.filter_map(|(said, value)| {
        let spellings = [said.clone(), said.to_lowercase()];
        let key = spellings.into_iter().find(|key| is_settable(key, pipeline))?;
        Some((key, value.into()))
    });
    settings.collect()
}
