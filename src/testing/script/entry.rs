//! A script's entry for one attempt, and how it is read from YAML.

use std::fmt;
use std::time::Duration;

use serde::de::value::MapAccessDeserializer;
use serde::de::{self, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};

use crate::lang::values;
use crate::model::{Answer, Fault, value_text};

#[derive(Clone)]
pub(crate) struct ScriptEntry {
    pub stub: Stub,
    /// What the step writes to its status file.
    pub status: Option<Value>,
    /// How long the attempt takes.
    pub takes: Option<Duration>,
}

/// What happens in place of the real work.
#[derive(Clone)]
pub(crate) enum Stub {
    /// What the model says at each turn. The last turn makes no calls, and repeats.
    Turns(Vec<ScriptedTurn>),
    Fault(Fault),
    OutOfCredit,
    /// The step is skipped, as if the paths in its `creates` existed.
    Skipped,
    /// For a fan-out: the files that its merge leaves in conflict.
    Conflicts(Vec<String>),
    Answer(Answer),
    Command {
        exit: u8,
        output: String,
        stderr: String,
    },
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ScriptedTurn {
    pub reply: String,
    pub calls: Vec<Call>,
}

#[derive(Clone, Deserialize)]
pub(crate) struct Call {
    pub tool: String,
    #[serde(flatten)]
    pub arguments: Map<String, Value>,
}

/// An entry as the YAML spells it.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RawEntry {
    turns: Option<Vec<ScriptedTurn>>,
    calls: Option<Vec<Call>>,
    reply: Option<ReplyText>,
    error: Option<String>,
    failure: Option<String>,
    message: Option<String>,
    missing_paths: Option<Vec<String>>,
    skipped: Option<bool>,
    answer: Option<String>,
    text: Option<String>,
    exit: Option<u8>,
    output: Option<String>,
    stderr: Option<String>,
    status: Option<Map<String, Value>>,
    takes: Option<Value>,
    conflicts: Option<Vec<String>>,
}

impl RawEntry {
    fn fault(&self) -> Result<Option<Stub>, String> {
        let Some(word) = self.error.as_ref().or(self.failure.as_ref()) else { return Ok(None) };
        if word == "out_of_credit" {
            return Ok(Some(Stub::OutOfCredit));
        }
        let kind = serde_json::from_value(word.as_str().into()).map_err(|_| {
            format!(
                "`{word}` is not a kind of error; use one such as rate_limit, auth, network or \
                 out_of_credit"
            )
        })?;
        let message = self.message.clone().unwrap_or_else(|| "the script says so".to_owned());
        let is_error = self.error.is_some();
        let missing_paths = self.missing_paths.clone().unwrap_or_default();
        Ok(Some(Stub::Fault(Fault { is_error, missing_paths, ..Fault::failure(kind, message) })))
    }
}

impl TryFrom<RawEntry> for ScriptEntry {
    type Error = String;

    fn try_from(raw: RawEntry) -> Result<Self, String> {
        let skipped = (raw.skipped == Some(true)).then_some(Stub::Skipped);
        let fault = raw.fault()?.or(raw.conflicts.clone().map(Stub::Conflicts)).or(skipped);
        let RawEntry {
            turns, calls, reply, answer, text, exit, output, stderr, status, takes, ..
        } = raw;
        let takes = takes.map(|it| values::interval(&value_text(&it))).transpose();
        let takes = takes.map_err(|expected| format!("`takes` must be {expected}"))?;
        let mut turns = turns.unwrap_or_default();
        turns.extend(
            calls
                .filter(|it| !it.is_empty())
                .map(|calls| ScriptedTurn { calls, ..ScriptedTurn::default() }),
        );
        let needs_final_reply = turns.last().is_some_and(|turn| !turn.calls.is_empty());
        let reply = reply
            .map(|it| it.0)
            .or(needs_final_reply.then(|| "[The script gives no reply.]".to_owned()));
        turns.extend(reply.map(|reply| ScriptedTurn { reply, ..ScriptedTurn::default() }));
        let is_command = exit.is_some() || output.is_some() || stderr.is_some();
        let [output, stderr, text] = [output, stderr, text].map(Option::unwrap_or_default);
        let stub = match (turns.is_empty(), fault, answer, is_command) {
            (false, None, None, false) => Stub::Turns(turns),
            (true, Some(fault), None, false) => fault,
            (true, None, Some(choice), false) => Stub::Answer(Answer::new(choice).with_text(text)),
            (true, None, None, _) if is_command || status.is_some() => {
                Stub::Command { exit: exit.unwrap_or(0), output, stderr }
            }
            _ => {
                return Err("an entry has `reply` (with any `calls` or `turns`), or `error`, or \
                    `exit` and `output`, or `answer`"
                    .to_owned());
            }
        };
        Ok(Self { stub, status: status.map(Value::from), takes })
    }
}

/// The text of a YAML value. A fraction is refused, because parsing has turned `1.10` into `1.1`.
pub(crate) fn as_written(value: &Value) -> Result<String, String> {
    if value.is_f64() {
        Err(format!("put {value} in quotes, as the text that it is meant to be"))
    } else {
        Ok(value_text(value).into_owned())
    }
}

/// Text, or a map that stands for its JSON.
struct ReplyText(String);

impl<'de> Deserialize<'de> for ReplyText {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        as_written(&Value::deserialize(deserializer)?).map(Self).map_err(de::Error::custom)
    }
}

/// A reply, an entry, or a list of either. Deserialized by hand, because an untagged enum would hide which
/// part is wrong, and where.
#[derive(Clone)]
pub(super) struct NodeEntries(pub Vec<ScriptEntry>);

impl<'de> Deserialize<'de> for NodeEntries {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(EntriesVisitor)
    }
}

struct EntriesVisitor;

impl<'de> Visitor<'de> for EntriesVisitor {
    type Value = NodeEntries;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a reply (quote one that is not plain text), or a list of entries")
    }

    fn visit_str<E: de::Error>(self, reply: &str) -> Result<NodeEntries, E> {
        let stub =
            Stub::Turns(vec![ScriptedTurn { reply: reply.to_owned(), ..ScriptedTurn::default() }]);
        Ok(NodeEntries(vec![ScriptEntry { stub, status: None, takes: None }]))
    }

    fn visit_u64<E: de::Error>(self, reply: u64) -> Result<NodeEntries, E> {
        self.visit_str(&reply.to_string())
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<NodeEntries, A::Error> {
        let raw = RawEntry::deserialize(MapAccessDeserializer::new(map))?;
        Ok(NodeEntries(vec![raw.try_into().map_err(de::Error::custom)?]))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<NodeEntries, A::Error> {
        let mut entries = Vec::new();
        while let Some(NodeEntries(more)) = list.next_element()? {
            entries.extend(more);
        }
        if entries.is_empty() {
            Err(de::Error::custom("the list has no entries"))
        } else {
            Ok(NodeEntries(entries))
        }
    }
}
