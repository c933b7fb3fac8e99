//! A script file: what the models answer, and which commands are stubbed.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;

use serde::de::value::MapAccessDeserializer;
use serde::de::{self, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};

use crate::config::{BadInput, Discovery, files, yaml};
use crate::lang::gate;
use crate::machine::PendingStep;
use crate::model::{Answer, FaultKind, Finding, Node, NodeKind, Pipeline, SourceFile, Span, text};

const RULE: &str = "script";
const MAX_BYTES: u64 = 64 * 1024 * 1024;

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Script {
    #[serde(default)]
    nodes: BTreeMap<String, Entries>,
}

pub(crate) enum Entry {
    /// What the model says at each turn. The last makes no calls, and repeats.
    Turns(Vec<Turn>),
    Error(FaultKind),
    OutOfCredit,
    Answer(Answer),
    Command {
        exit: u8,
        output: String,
    },
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Turn {
    pub reply: String,
    pub calls: Vec<Call>,
}

#[derive(Deserialize)]
pub(crate) struct Call {
    pub tool: String,
    #[serde(flatten)]
    pub arguments: Map<String, Value>,
}

/// Why the entry is not one for this node, and the fix.
fn misfit(entry: &Entry, node: &Node) -> Option<(String, &'static str)> {
    let (what, fix) = match (entry, node.kind) {
        (Entry::Command { .. }, NodeKind::Tool) => return None,
        (Entry::Answer(answer), NodeKind::Human) => {
            return gate::question(node, |_| true)
                .read(answer)
                .err()
                .map(|why| (why, "name one choice"));
        }
        (Entry::Turns(_) | Entry::Error(_) | Entry::OutOfCredit, _) if node.asks_a_model() => {
            return None;
        }
        _ if node.asks_a_model() => ("an LLM step", "give it `reply` or `error`"),
        (_, NodeKind::Tool) => ("a command", "give it `exit` and `output`"),
        (_, NodeKind::Human) => ("a gate", "give it `answer`"),
        _ => ("neither an LLM step nor a command", "remove it"),
    };
    Some((format!("`{}` is {what}", node.id), fix))
}

impl Script {
    /// A path from the current folder, or else a name that is sought as an `@file` is.
    pub fn find(name: &str, discovery: &Discovery) -> Result<SourceFile, BadInput> {
        if Path::new(name).exists() {
            return files::read(Path::new(name), MAX_BYTES);
        }
        let missing = || {
            BadInput::new(
                format!("there is no script `{name}`"),
                "name a YAML file with a `nodes` key",
            )
        };
        discovery.find(name, MAX_BYTES)?.ok_or_else(missing)
    }

    pub fn parse(source: &SourceFile, pipeline: &Pipeline) -> Result<Self, BadInput> {
        let script: Self = yaml::parse(source, RULE)?;
        for (id, Entries(entries)) in &script.nodes {
            let nodes = pipeline.named(id);
            let complaints =
                nodes.iter().map(|node| entries.iter().find_map(|entry| misfit(entry, node)));
            let (message, fix) = match complaints.min_by_key(Option::is_some) {
                Some(None) => continue,
                Some(Some((message, fix))) => (message, Some(fix.to_owned())),
                None => (
                    format!("the pipeline has no node `{id}`"),
                    text::did_you_mean(id, pipeline.ids()),
                ),
            };
            let finding =
                Finding { fix: fix.clone(), ..Finding::error(RULE, Span::default(), &message) };
            return Err(
                yaml::blame(source, id, finding).unwrap_or(BadInput::Plain { message, fix })
            );
        }
        Ok(script)
    }

    pub fn has_calls_for(&self, node: &str) -> bool {
        let mut entries = self.nodes.get(node).into_iter().flat_map(|Entries(entries)| entries);
        entries.any(
            |it| matches!(it, Entry::Turns(turns) if turns.iter().any(|it| !it.calls.is_empty())),
        )
    }

    /// Each attempt takes the next entry, and the last repeats.
    pub fn entry(&self, step: &PendingStep) -> Option<&Entry> {
        let Entries(entries) =
            self.nodes.get(step.id.name().as_str()).or(self.nodes.get(step.id.node.as_str()))?;
        entries.get(step.earlier_attempts).or(entries.last())
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenEntry {
    turns: Option<Vec<Turn>>,
    calls: Option<Vec<Call>>,
    reply: Option<String>,
    error: Option<String>,
    answer: Option<String>,
    text: Option<String>,
    exit: Option<u8>,
    output: Option<String>,
}

impl TryFrom<WrittenEntry> for Entry {
    type Error = String;

    fn try_from(written: WrittenEntry) -> Result<Self, String> {
        let WrittenEntry { turns, calls, reply, error, answer, text, exit, output } = written;
        if let Some(choice) = answer {
            return Ok(Self::Answer(Answer::new(choice).with_text(text.unwrap_or_default())));
        }
        let mut turns = turns.unwrap_or_default();
        turns.extend(
            calls.filter(|it| !it.is_empty()).map(|calls| Turn { calls, ..Turn::default() }),
        );
        let needs_an_end = turns.last().is_some_and(|turn| !turn.calls.is_empty());
        let reply = reply.or(needs_an_end.then(|| "[The script gives no reply.]".to_owned()));
        turns.extend(reply.map(|reply| Turn { reply, ..Turn::default() }));
        match (Some(turns).filter(|turns| !turns.is_empty()), error, exit.is_some() || output.is_some()) {
            (Some(turns), None, false) => Ok(Self::Turns(turns)),
            (None, Some(kind), false) if kind == "out_of_credit" => Ok(Self::OutOfCredit),
            (None, Some(kind), false) => serde_json::from_value(kind.as_str().into()).map(Self::Error).map_err(|_| {
                format!("`{kind}` is not a kind of error; use one such as rate_limit, auth, network or out_of_credit")
            }),
            (None, None, true) => Ok(Self::Command { exit: exit.unwrap_or(0), output: output.unwrap_or_default() }),
            _ => Err("an entry has `reply` (with any `calls` or `turns`), or `error`, or `exit` and `output`, or `answer`".to_owned()),
        }
    }
}

/// A reply, an entry, or a list of either. Written out because an untagged enum would hide which
/// part is wrong, and where.
struct Entries(Vec<Entry>);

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
        Ok(Entries(vec![Entry::Turns(vec![Turn { reply: reply.to_owned(), ..Turn::default() }])]))
    }

    fn visit_u64<E: de::Error>(self, reply: u64) -> Result<Entries, E> {
        self.visit_str(&reply.to_string())
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Entries, A::Error> {
        let written = WrittenEntry::deserialize(MapAccessDeserializer::new(map))?;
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
