//! What a script says of one attempt.

use std::fmt;
use std::time::Duration;

use serde::de::value::MapAccessDeserializer;
use serde::de::{self, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};

use crate::lang::values;
use crate::model::{Answer, Fault, value_text};

#[derive(Clone)]
pub(crate) struct Entry {
    pub act: Act,
    /// What the step writes to its status file.
    pub status: Option<Value>,
    pub takes: Option<Duration>,
}

#[derive(Clone)]
pub(crate) enum Act {
    /// What the model says at each turn. The last makes no calls, and repeats.
    Turns(Vec<Turn>),
    Fault(Fault),
    OutOfCredit,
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
pub(crate) struct Turn {
    pub reply: String,
    pub calls: Vec<Call>,
}

#[derive(Clone, Deserialize)]
pub(crate) struct Call {
    pub tool: String,
    #[serde(flatten)]
    pub arguments: Map<String, Value>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    turns: Option<Vec<Turn>>,
    calls: Option<Vec<Call>>,
    reply: Option<Reply>,
    error: Option<String>,
    failure: Option<String>,
    message: Option<String>,
    answer: Option<String>,
    text: Option<String>,
    exit: Option<u8>,
    output: Option<String>,
    stderr: Option<String>,
    status: Option<Map<String, Value>>,
    takes: Option<Value>,
    conflicts: Option<Vec<String>>,
}

impl Written {
    fn fault(&self) -> Result<Option<Act>, String> {
        let Some(word) = self.error.as_ref().or(self.failure.as_ref()) else { return Ok(None) };
        if word == "out_of_credit" {
            return Ok(Some(Act::OutOfCredit));
        }
        let kind = serde_json::from_value(word.as_str().into()).map_err(|_| {
            format!(
                "`{word}` is not a kind of error; use one such as rate_limit, auth, network or \
                 out_of_credit"
            )
        })?;
        let message = self.message.clone().unwrap_or_else(|| "the script says so".to_owned());
        Ok(Some(Act::Fault(Fault { kind, message, is_error: self.error.is_some() })))
    }
}

impl TryFrom<Written> for Entry {
    type Error = String;

    fn try_from(written: Written) -> Result<Self, String> {
        let fault = written.fault()?.or(written.conflicts.clone().map(Act::Conflicts));
        let Written {
            turns, calls, reply, answer, text, exit, output, stderr, status, takes, ..
        } = written;
        let takes = takes.map(|it| values::interval(&value_text(&it))).transpose();
        let takes = takes.map_err(|expected| format!("`takes` must be {expected}"))?;
        let mut turns = turns.unwrap_or_default();
        turns.extend(
            calls.filter(|it| !it.is_empty()).map(|calls| Turn { calls, ..Turn::default() }),
        );
        let needs_an_end = turns.last().is_some_and(|turn| !turn.calls.is_empty());
        let reply = reply
            .map(|it| it.0)
            .or(needs_an_end.then(|| "[The script gives no reply.]".to_owned()));
        turns.extend(reply.map(|reply| Turn { reply, ..Turn::default() }));
        let is_a_command = exit.is_some() || output.is_some() || stderr.is_some();
        let [output, stderr, text] = [output, stderr, text].map(Option::unwrap_or_default);
        let act = match (turns.is_empty(), fault, answer, is_a_command) {
            (false, None, None, false) => Act::Turns(turns),
            (true, Some(fault), None, false) => fault,
            (true, None, Some(choice), false) => Act::Answer(Answer::new(choice).with_text(text)),
            (true, None, None, _) if is_a_command || status.is_some() => {
                Act::Command { exit: exit.unwrap_or(0), output, stderr }
            }
            _ => {
                return Err("an entry has `reply` (with any `calls` or `turns`), or `error`, or \
                    `exit` and `output`, or `answer`"
                    .to_owned());
            }
        };
        Ok(Self { act, status: status.map(Value::from), takes })
    }
}

/// YAML has made `1.1` of `1.10` by now, so a fraction cannot be taken for text.
pub(crate) fn as_written(value: &Value) -> Result<String, String> {
    if value.is_f64() {
        Err(format!("put {value} in quotes, as the text that it is meant to be"))
    } else {
        Ok(value_text(value).into_owned())
    }
}

/// Text, or a map that stands for its JSON.
struct Reply(String);

impl<'de> Deserialize<'de> for Reply {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        as_written(&Value::deserialize(deserializer)?).map(Self).map_err(de::Error::custom)
    }
}

/// A reply, an entry, or a list of either. Written out because an untagged enum would hide which
/// part is wrong, and where.
#[derive(Clone)]
pub(super) struct Entries(pub Vec<Entry>);

impl<'de> Deserialize<'de> for Entries {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(AnyForm)
    }
}

struct AnyForm;

impl<'de> Visitor<'de> for AnyForm {
    type Value = Entries;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a reply (quote one that is not plain text), or a list of entries")
    }

    fn visit_str<E: de::Error>(self, reply: &str) -> Result<Entries, E> {
        let act = Act::Turns(vec![Turn { reply: reply.to_owned(), ..Turn::default() }]);
        Ok(Entries(vec![Entry { act, status: None, takes: None }]))
    }

    fn visit_u64<E: de::Error>(self, reply: u64) -> Result<Entries, E> {
        self.visit_str(&reply.to_string())
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Entries, A::Error> {
        let written = Written::deserialize(MapAccessDeserializer::new(map))?;
        Ok(Entries(vec![written.try_into().map_err(de::Error::custom)?]))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Entries, A::Error> {
        let mut entries = Vec::new();
        while let Some(Entries(more)) = list.next_element()? {
            entries.extend(more);
        }
        if entries.is_empty() {
            Err(de::Error::custom("the list has no entries"))
        } else {
            Ok(Entries(entries))
        }
    }
}
