//! Finds the JSON that an `output_schema` asks for, bare, fenced or amid prose.

use serde_json::Value;

use super::objects::broken_length;
use super::reported::field;
use super::{Contract, verdict};
use crate::lang::Schema;
use crate::model::{Outcome, Pipeline, text};

pub(crate) struct Structured {
    pub data: Value,
    /// Success, unless the JSON has an `outcome`.
    pub outcome: Outcome,
}

/// The error is the mistake, in words that a model can act on.
pub(crate) fn read_structured(
    reply: &str,
    schema: &Schema,
    contract: &Contract,
    pipeline: &Pipeline,
) -> Result<Structured, String> {
    let data = matching(reply, schema)?;
    let Some(fields) = data.as_object() else {
        return Ok(Structured { data, outcome: Outcome::success() });
    };
    let mut outcome = verdict::from_object(fields, pipeline).ok_or_else(|| {
        let said = field(fields, "outcome").map(|word| text::one_line(&word.to_string(), 60));
        format!(
            "{} is not an outcome: use {}",
            said.unwrap_or("its verdict".into()),
            contract.outcomes()
        )
    })?;
    if let Some(said) = &outcome.preferred_label {
        match contract.offered(said) {
            Some(label) => outcome.preferred_label = Some(label.to_owned()),
            None if contract.must_choose && !outcome.is_fail() => {
                return Err(format!("{said:?} is not a label: use {}", contract.labels()));
            }
            None => {}
        }
    }
    Ok(Structured { data, outcome })
}

/// The last that matches; one in a fence before one in prose.
fn matching(reply: &str, schema: &Schema) -> Result<Value, String> {
    let alone = |text: &str| serde_json::from_str(text).ok().map(|value| (text.len(), Ok(value)));
    let blocks = reply.split("```").skip(1).step_by(2);
    let fenced = blocks.filter_map(|it| alone(it.trim_start_matches(char::is_alphabetic)));
    let candidates: Vec<Candidate> = match alone(reply) {
        Some(whole) => vec![whole],
        None => in_prose(reply).into_iter().chain(fenced).collect(),
    };
    let mut longest: Option<(usize, String)> = None;
    for (length, candidate) in candidates.into_iter().rev() {
        let mistake = match candidate.map(|value| (schema.mistakes(&value), value)) {
            Ok((mistakes, value)) if mistakes.is_empty() => return Ok(value),
            Ok((mistakes, _)) => {
                format!("the JSON does not match the schema: {}", mistakes.join("; "))
            }
            Err(error) => format!("the JSON does not parse: {error}"),
        };
        if longest.as_ref().is_none_or(|(longest, _)| length > *longest) {
            longest = Some((length, mistake));
        }
    }
    Err(longest.map_or("there is no JSON".to_owned(), |(_, mistake)| mistake))
}

/// Its length, and what it parsed to.
type Candidate = (usize, Result<Value, serde_json::Error>);

/// Objects and lists, but none that stands inside another, whole or broken.
fn in_prose(reply: &str) -> Vec<Candidate> {
    let (mut rest, mut found) = (reply, Vec::new());
    while let Some(start) = rest.find(['{', '[']) {
        rest = &rest[start..];
        let mut stream = serde_json::Deserializer::from_str(rest).into_iter::<Value>();
        let Some(parsed) = stream.next() else { break };
        let length =
            parsed.as_ref().map_or_else(|it| broken_length(rest, it), |_| stream.byte_offset());
        found.extend((parsed.is_ok() || rest[..length].contains('"')).then_some((length, parsed)));
        rest = &rest[length..];
    }
    found
}
