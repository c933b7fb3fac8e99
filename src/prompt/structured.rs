//! Finds the JSON that an `output_schema` asks for: alone, in a code block, or within prose.

use serde_json::Value;

use super::json_scan::broken_length;
use super::reported::field;
use super::statements::ScannedReply;
use super::verdict::{self, StatedVerdict};
use super::{Contract, Doubt};
use crate::lang::Schema;
use crate::model::{Outcome, Pipeline, text};

pub(crate) struct Structured {
    /// `None` only for a step that did not pass.
    pub data: Option<Value>,
    /// Success, unless the JSON has an `outcome`.
    pub outcome: Outcome,
}

impl From<Outcome> for Structured {
    fn from(outcome: Outcome) -> Self {
        Self { data: None, outcome }
    }
}

/// Reads a command's output. The error says what is wrong with it.
pub(crate) fn read_json_output(
    output: &str,
    schema: &Schema,
    contract: &Contract,
    pipeline: &Pipeline,
) -> Result<Structured, String> {
    let data = matching(output, schema, |value| value.clone());
    if let Some(outcome) = verdict::trailing_object(&ScannedReply::new(output), pipeline)
        && !outcome.status.passes()
    {
        return Ok(Structured { data: data.ok().map(|it| it.data), outcome });
    }
    let MatchedJson { written, data } = data?;
    Ok(Structured { outcome: verdict_of(&written, contract, pipeline)?.outcome, data: Some(data) })
}

/// Reads a model's reply, with its status file if it wrote one. The error is the mistake, in words
/// that the model can act on.
pub(crate) fn read_json_reply(
    reply: &str,
    status_file: Option<Outcome>,
    schema: &Schema,
    contract: &Contract,
    pipeline: &Pipeline,
) -> Result<Structured, String> {
    let found = matching(reply, schema, |value| without_added_verdict(value, schema.json));
    let scanned = ScannedReply::new(reply);
    let stated = verdict::stated_in(&scanned, &Contract::default(), pipeline);
    let gave_up = match &stated {
        Ok(Some(verdict)) => Some(verdict.outcome.clone()),
        _ => verdict::trailing_object(&scanned, pipeline),
    };
    let result = match (gave_up.filter(|it| !it.status.passes()), status_file, found) {
        (Some(outcome), _, found) => {
            // A model that is forced to follow the schema must invent the other fields to say
            // `fail`, so those are not kept.
            let is_real = |it: &MatchedJson| it.written == it.data;
            Structured { data: found.ok().filter(is_real).map(|it| it.data), outcome }
        }
        (None, Some(file), Err(_)) if !file.status.passes() => file.into(),
        (None, _, Err(mistake)) => return Err(mistake),
        (None, file, Ok(MatchedJson { written, data })) => {
            let verdict = verdict_of(&written, contract, pipeline)?;
            let is_in_doubt = stated.err() == Some(Doubt::Disagreement)
                || verdict::states_failure_in_prose(&scanned, contract, pipeline);
            if is_in_doubt && !verdict.outcome.is_fail() {
                return Err("the text around the JSON says that the work failed".to_owned());
            }
            let outcome = match file {
                Some(file) => verdict::with_status_file(Ok(Some(verdict)), file)
                    .map_err(|_| "its verdict and the status file disagree")?,
                None => verdict.outcome,
            };
            Structured { data: Some(data), outcome }
        }
    };
    let status = &result.outcome.status;
    if contract.accepts(status, pipeline) || lists_outcome(schema.json, status.as_str()) {
        Ok(result)
    } else {
        Err(format!("\"{status}\" is not an outcome of this step: use {}", contract.outcomes()))
    }
}

/// The output that later steps see for a reply whose JSON matched. A reply that is only JSON loses
/// the verdict fields that the provider's schema made the model add.
pub(crate) fn json_output(reply: &str, data: &Value) -> String {
    match serde_json::from_str::<Value>(reply) {
        Ok(written) if written != *data => data.to_string(),
        _ => reply.to_owned(),
    }
}

fn lists_outcome(schema: &Value, word: &str) -> bool {
    schema["properties"]["outcome"]["enum"].as_array().is_some_and(|it| it.contains(&word.into()))
}

/// Removes `outcome` and `notes`, unless the schema names them. A model may add them to any object,
/// so that it can always say that it failed.
fn without_added_verdict(written: &Value, schema: &Value) -> Value {
    let is_named = |name: &str| {
        schema["properties"].get(name).is_some()
            || schema["required"].as_array().is_some_and(|it| it.contains(&name.into()))
    };
    let mut data = written.clone();
    if let Some(fields) = data.as_object_mut()
        && schema.get("properties").is_some()
    {
        let is_closed = schema["additionalProperties"] == false;
        let has_a_verdict = !is_named("outcome") && fields.shift_remove("outcome").is_some();
        if !is_named("notes") && (has_a_verdict || is_closed) {
            fields.shift_remove("notes");
        }
    }
    data
}

/// The verdict that matching JSON gives: a success, unless it says otherwise.
fn verdict_of(
    json: &Value,
    contract: &Contract,
    pipeline: &Pipeline,
) -> Result<StatedVerdict, String> {
    let Some(fields) = json.as_object() else {
        return Ok(StatedVerdict { outcome: Outcome::success(), names_outcome: false });
    };
    let mut verdict = verdict::from_object(fields, pipeline).ok_or_else(|| {
        let said = field(fields, "outcome").map(|word| text::one_line(&word.to_string(), 60));
        format!(
            "{} is not an outcome: use {}",
            said.unwrap_or("its verdict".into()),
            contract.outcomes()
        )
    })?;
    let outcome = &mut verdict.outcome;
    if let Some(said) = &outcome.preferred_label {
        match contract.offered(said) {
            Some(label) => outcome.preferred_label = Some(label.to_owned()),
            None if contract.must_choose && !outcome.is_fail() => {
                return Err(format!("{said:?} is not a label: use {}", contract.labels()));
            }
            None => {}
        }
    }
    Ok(verdict)
}

struct MatchedJson {
    written: Value,
    /// The part of `written` that matches the schema.
    data: Value,
}

struct JsonCandidate<'a> {
    text: &'a str,
    parsed: Result<Value, serde_json::Error>,
    /// The JSON is on lines of its own, as in a code block, or at the very end.
    stands_alone: bool,
}

impl JsonCandidate<'_> {
    /// Whether this candidate was meant as the answer, so that no earlier one may replace it.
    fn is_an_attempt(&self, schema: &Value) -> bool {
        let properties =
            schema["properties"].as_object().into_iter().flat_map(|it| it.keys().map(|it| &**it));
        let required =
            schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
        let mut names = properties.chain(required);
        match &self.parsed {
            _ if self.text.starts_with('[') && schema["type"] == "array" => {
                self.stands_alone || self.text.contains('"')
            }
            Ok(value) => names.any(|name| value.get(name).is_some()),
            Err(_) => names.any(|name| self.text.contains(&format!("\"{name}\""))),
        }
    }
}

/// The last JSON value that matches the schema. A value that stands alone is preferred to one
/// within prose.
fn matching(
    reply: &str,
    schema: &Schema,
    data_in: impl Fn(&Value) -> Value,
) -> Result<MatchedJson, String> {
    let whole = |text| {
        let value = serde_json::from_str::<Value>(text).ok()?;
        Some(JsonCandidate { text, parsed: Ok(value), stands_alone: true })
    };
    let blocks = reply.split("```").skip(1).step_by(2);
    let fenced = blocks.map(|block| block.trim_start_matches(char::is_alphabetic).trim());
    let scalars = fenced.filter(|block| !block.starts_with(['{', '['])).filter_map(whole);
    let mut candidates = match whole(reply.trim()) {
        Some(only) => vec![only],
        None => scalars.chain(in_prose(reply)).collect(),
    };
    candidates.sort_by_key(|candidate| candidate.stands_alone);
    let mut longest = (0, "there is no JSON".to_owned());
    while let Some(candidate) = candidates.pop() {
        let mistake = match &candidate.parsed {
            Ok(written) => {
                let data = data_in(written);
                let mistakes = schema.mistakes(&data);
                // A verdict after the answer must not replace the answer.
                let is_only_a_verdict = data != *written && data == Value::Object(<_>::default());
                if is_only_a_verdict && !candidates.is_empty() {
                    continue;
                } else if mistakes.is_empty() {
                    return Ok(MatchedJson { written: written.clone(), data });
                }
                format!("the JSON does not match the schema: {}", mistakes.join("; "))
            }
            Err(error) => format!("the JSON does not parse: {error}"),
        };
        if candidate.is_an_attempt(schema.json) {
            return Err(mistake);
        }
        longest = longest.max((candidate.text.len(), mistake));
    }
    Err(longest.1)
}

/// The outermost objects and lists in the reply, whether or not they parse.
fn in_prose(reply: &str) -> Vec<JsonCandidate<'_>> {
    let (mut rest, mut found) = (reply, Vec::new());
    while let Some(start) = rest.find(['{', '[']) {
        let before = &reply[..reply.len() - rest.len() + start];
        rest = &rest[start..];
        let mut stream = serde_json::Deserializer::from_str(rest).into_iter::<Value>();
        let Some(parsed) = stream.next() else { break };
        let length =
            parsed.as_ref().map_or_else(|it| broken_length(rest, it), |_| stream.byte_offset());
        let (text, after) = rest.split_at(length);
        let (before, next) = (
            before.trim_end_matches([' ', '\t']),
            after.trim_start_matches([' ', '\t', '\r', '`']),
        );
        let has_own_lines = (before.is_empty() || before.ends_with('\n')) && next.starts_with('\n');
        let stands_alone = has_own_lines || next.trim_start().is_empty();
        if parsed.is_ok() || text.contains('"') {
            found.push(JsonCandidate { text, parsed, stands_alone });
        }
        rest = after;
    }
    found
}
