//! An outcome that a step reports as JSON, in a reply or in its status file.

use serde_json::{Map, Value};

use crate::lang::aliases;
use crate::model::{Fault, FaultKind, Outcome, Pipeline, Status, is_engine_key, text, value_text};

pub(super) type Fields = Map<String, Value>;

/// A standard outcome, or one that this pipeline's conditions know.
pub(super) fn status(word: &str, pipeline: &Pipeline) -> Option<Status> {
    match aliases::status(word) {
        Status::Custom(word) if pipeline.custom_outcomes.contains(&word) => {
            Some(Status::Custom(word))
        }
        Status::Custom(word) => match word.as_str() {
            "partial success" | "partial-success" => Some(Status::PartialSuccess),
            _ => None,
        },
        standard => Some(standard),
    }
}

/// The value of the field with this name or an alias of it, unless it is null or empty.
pub(super) fn field<'a>(fields: &'a Fields, name: &str) -> Option<&'a Value> {
    let mut named = fields.iter().filter(|(key, _)| aliases::context_key(key) == name);
    named
        .find(|(_, value)| {
            !value.is_null() && *value != "" && !value.as_array().is_some_and(Vec::is_empty)
        })
        .map(|(_, value)| value)
}

pub(super) fn with_status(status: Status, why: Option<&str>) -> Outcome {
    let why = why.map_or("the step's verdict is fail".to_owned(), |why| text::one_line(why, 500));
    let fault = (status == Status::Fail).then(|| Fault::failure(FaultKind::Reported, why));
    Outcome { status, fault, ..Outcome::default() }
}

/// Reads a JSON verdict whose outcome is `word`. With no word, the step succeeded.
pub(super) fn outcome(
    fields: &Fields,
    word: Option<&Value>,
    pipeline: &Pipeline,
) -> Result<Outcome, String> {
    let status = match word {
        None => Status::Success,
        Some(word) => (word.as_str().and_then(|word| status(word, pipeline))).ok_or_else(|| {
            format!("{} is not an outcome of this pipeline", text::one_line(&word.to_string(), 60))
        })?,
    };
    let text_of = |name| field(fields, name).map(|value| value_text(value).into_owned());
    let notes = text_of("notes");
    let suggested_next_ids = match field(fields, "suggested_next_ids") {
        None => Vec::new(),
        Some(Value::String(id)) => vec![id.clone()],
        Some(list) => serde_json::from_value(list.clone())
            .map_err(|_| "suggested_next_ids is not a list of ids")?,
    };
    let updates = field(fields, "context_updates")
        .map(|updates| updates.as_object().ok_or("context_updates is not an object"));
    let updates = updates.transpose()?.into_iter().flatten();
    let updates = updates.map(|(key, value)| (aliases::context_key(key), value.clone()));
    Ok(Outcome {
        preferred_label: text_of("preferred_label"),
        suggested_next_ids,
        context_updates: updates.filter(|(key, _)| !is_engine_key(key)).collect(),
        notes: notes.clone(),
        ..with_status(status, text_of("failure_reason").or(notes).as_deref())
    })
}

pub(crate) fn read_status_file(text: &str, pipeline: &Pipeline) -> Result<Outcome, String> {
    let fields: Fields =
        serde_json::from_str(text).map_err(|error| format!("it is not a JSON object: {error}"))?;
    let mut words = ["outcome", "status"].into_iter().filter_map(|name| field(&fields, name));
    // If `outcome` and `status` disagree, a `fail` wins.
    let is_fail =
        |word: &&Value| word.as_str().is_some_and(|it| aliases::status(it) == Status::Fail);
    let word = words.clone().find(is_fail).or(words.next());
    let says_more = ["preferred_label", "suggested_next_ids", "context_updates"]
        .iter()
        .any(|it| field(&fields, it).is_some());
    if word.is_none() && !says_more {
        return Err("it has no `outcome`".to_owned());
    }
    outcome(&fields, word, pipeline)
}
