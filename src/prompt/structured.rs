//! Finds the JSON that an `output_schema` asks for, bare, fenced or amid prose.

use serde_json::Value;

use super::objects::broken_length;
use super::reported::field;
use super::{Contract, Reading, read_verdict, verdict};
use crate::lang::Schema;
use crate::model::{Outcome, Pipeline, text};

pub(crate) struct Structured {
    /// Only work that did not pass may be without it.
    pub data: Option<Value>,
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
    let data = matching(reply, schema);
    // As on any step, a reply that ends by saying that it failed has failed.
    if let Reading::Given(outcome) = read_verdict(reply, &Contract::default(), pipeline)
        && !outcome.status.passes()
    {
        return Ok(Structured { data: data.ok(), outcome });
    }
    let data = data?;
    let Some(fields) = data.as_object() else {
        return Ok(Structured { data: Some(data), outcome: Outcome::success() });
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
    Ok(Structured { data: Some(data), outcome })
}

struct Candidate<'a> {
    text: &'a str,
    parsed: Result<Value, serde_json::Error>,
    /// On lines of its own, as in a fence, or at the very end.
    stands_alone: bool,
}

impl Candidate<'_> {
    /// Whether it was meant as the answer, so that nothing earlier may stand in for it.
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

/// The last that matches; one that stands alone before one amid prose.
fn matching(reply: &str, schema: &Schema) -> Result<Value, String> {
    let whole = |text| {
        let value = serde_json::from_str::<Value>(text).ok()?;
        Some(Candidate { text, parsed: Ok(value), stands_alone: true })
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
    for candidate in candidates.into_iter().rev() {
        let mistake = match candidate.parsed.as_ref().map(|value| (value, schema.mistakes(value))) {
            Ok((value, mistakes)) if mistakes.is_empty() => return Ok(value.clone()),
            Ok((_, mistakes)) => {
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

/// Objects and lists, but none that stands inside another, whole or broken.
fn in_prose(reply: &str) -> Vec<Candidate<'_>> {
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
        found.extend((parsed.is_ok() || text.contains('"')).then_some(Candidate {
            text,
            parsed,
            stands_alone,
        }));
        rest = after;
    }
    found
}
