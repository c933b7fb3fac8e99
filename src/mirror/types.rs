//! Turns as CXDB's registered types. Released tags keep their meaning: add fields at the end, under
//! a new version and a new bundle.

use std::collections::HashMap;

use serde_json::{Map, Value, json};

use crate::model::{Event, RunId, ScopeId, Turn};
use crate::store;
use crate::view::{describe, turn_json};

pub(super) const BUNDLE: &str = "dev.orchestra.v1";
pub(super) const VERSION: u32 = 1;
/// Where CXDB looks, in a context's first turn, for its client, title and labels.
const METADATA_TAG: u32 = 30;

#[derive(Clone, Copy)]
enum Field {
    Plain(&'static str),
    One(&'static Type),
    Many(&'static Type),
}

/// A field's tag is its place, from 1.
struct Type(&'static str, &'static [(&'static str, Field)]);

const TEXT: Field = Field::Plain("string");
const NUMBER: Field = Field::Plain("u32");
const FLAG: Field = Field::Plain("bool");
const TIME: Field = Field::Plain("unix_ms");
const LIST: Field = Field::Plain("array");
const ANY: Field = Field::Plain("any");

#[rustfmt::skip]
const USAGE: Type = Type("TokenUsage", &[
    ("input_tokens", NUMBER), ("output_tokens", NUMBER), ("cache_read_tokens", NUMBER),
    ("cache_write_tokens", NUMBER), ("cost_usd", Field::Plain("f64")), ("estimated", FLAG),
]);
#[rustfmt::skip]
const CALL: Type = Type("ToolCall", &[
    ("id", TEXT), ("name", TEXT), ("arguments", ANY), ("output", TEXT), ("is_error", FLAG),
    ("files_written", LIST),
]);
#[rustfmt::skip]
const MESSAGE: Type = Type("Message", &[
    ("role", TEXT), ("content", TEXT), ("tool_calls", Field::Many(&CALL)), ("tool_call_id", TEXT),
    ("is_error", FLAG),
]);
#[rustfmt::skip]
const AGENT_TURN: Type = Type("AgentTurn", &[
    ("turn_number", NUMBER), ("node_id", TEXT), ("model", TEXT), ("provider", TEXT),
    ("messages", Field::Many(&MESSAGE)), ("tool_calls", Field::Many(&CALL)), ("files_written", LIST),
    ("token_usage", Field::One(&USAGE)), ("agent_state", ANY), ("git_sha", TEXT),
    ("scope", NUMBER), ("visit", NUMBER), ("attempt", NUMBER), ("item", TEXT),
]);
#[rustfmt::skip]
const LIFECYCLE: Type = Type("PipelineLifecycle", &[
    ("turn", NUMBER), ("event", TEXT), ("time", TIME), ("summary", TEXT), ("details", ANY),
    ("run_id", TEXT), ("pipeline", TEXT), ("status", TEXT),
]);
#[rustfmt::skip]
const EXECUTION: Type = Type("NodeExecution", &[
    ("turn", NUMBER), ("event", TEXT), ("time", TIME), ("summary", TEXT), ("details", ANY),
    ("node_id", TEXT), ("scope", NUMBER), ("visit", NUMBER), ("attempt", NUMBER), ("outcome", TEXT),
]);
#[rustfmt::skip]
const CHECKPOINT: Type = Type("Checkpoint", &[
    ("turn", NUMBER), ("event", TEXT), ("time", TIME), ("summary", TEXT), ("details", ANY),
    ("node_id", TEXT), ("next_node_id", TEXT), ("git_sha", TEXT),
]);

impl Type {
    fn id(&self) -> String {
        format!("dev.orchestra.{}", self.0)
    }

    fn pack(&self, fields: &Value) -> Vec<(rmpv::Value, rmpv::Value)> {
        let tagged = (1u32..).zip(self.1).filter(|(_, (name, _))| !fields[*name].is_null());
        let packed = tagged.map(|(tag, (name, field))| {
            let value = match (field, &fields[*name]) {
                (Field::One(of), value) => of.pack(value).into(),
                (Field::Many(of), Value::Array(items)) => {
                    items.iter().map(|it| rmpv::Value::from(of.pack(it))).collect()
                }
                (_, value) => pack(value),
            };
            (tag.into(), value)
        });
        packed.collect()
    }
}

fn pack(value: &Value) -> rmpv::Value {
    store::pack(value, &mut Into::into)
}

/// CXDB takes a bundle again only if its bytes are the same.
pub(super) fn bundle() -> String {
    let types = [LIFECYCLE, EXECUTION, CHECKPOINT, AGENT_TURN, MESSAGE, CALL, USAGE].map(|of| {
        let fields = (1u32..).zip(of.1).map(|(tag, (name, field))| {
            let mut described = match field {
                Field::Plain("array") => json!({"type": "array", "items": "string"}),
                Field::Plain(kind) => json!({"type": kind}),
                Field::One(of) => json!({"type": "ref", "ref": of.id()}),
                Field::Many(of) => {
                    json!({"type": "array", "items": {"type": "ref", "ref": of.id()}})
                }
            };
            (described["name"], described["optional"]) = (json!(name), json!(true));
            (tag.to_string(), described)
        });
        (of.id(), json!({"versions": {VERSION.to_string(): {"fields": Map::from_iter(fields)}}}))
    });
    json!({"registry_version": 1, "bundle_id": BUNDLE, "types": Map::from_iter(types)}).to_string()
}

pub(super) fn label(run: &RunId) -> String {
    format!("orchestra-run-{run}")
}

/// It must see every turn, in order, to know the snapshot that each stands on.
#[derive(Default)]
pub(super) struct Encoder {
    pipeline: String,
    parents: HashMap<ScopeId, ScopeId>,
    commits: HashMap<ScopeId, String>,
}

impl Encoder {
    pub fn see(&mut self, turn: &Turn) {
        match &turn.event {
            Event::RunStarted(setup) => self.pipeline.clone_from(&setup.pipeline),

            Event::ScopeOpened { scope, parent, .. } => _ = self.parents.insert(*scope, *parent),
            Event::Snapshot { tree, repos, .. } => {
                self.commits.extend(repos.values().next().map(|it| (*tree, it.commit.clone())))
            }
            _ => {}
        }
    }

    /// The id of the turn's type, and its payload.
    pub fn encode(&self, run: &RunId, turn: &Turn) -> (String, Vec<u8>) {
        use Event::*;
        let (of, scope) = match &turn.event {
            RunStarted(_)
            | RunForked(_)
            | RunStopped(_)
            | RunResumed { .. }
            | Steered(_)
            | TakenUp(_) => (LIFECYCLE, None),
            AgentTurn(it) => (AGENT_TURN, Some(it.step.scope)),
            Routed { scope, .. } | TurnedBack { scope, .. } => (CHECKPOINT, Some(*scope)),
            Snapshot { tree, .. } | SnapshotFailed { tree, .. } | Rescued { tree, .. } => {
                (CHECKPOINT, Some(*tree))
            }
            Merged(it) => (CHECKPOINT, Some(it.scope)),
            _ => (EXECUTION, None),
        };
        let mut fields = turn_json(turn);
        let named = |(name, _): &(&String, &Value)| {
            let ours = if *name == "to" { "next_node_id" } else { name.as_str() };
            ["type", "node"].contains(&ours) || of.1.iter().any(|it| it.0 == ours)
        };
        let details = fields.as_object().into_iter().flatten().filter(|it| !named(it));
        fields["details"] = details.map(|(name, it)| (name.clone(), it.clone())).collect();
        for (theirs, ours) in [("event", "type"), ("node_id", "node"), ("next_node_id", "to")] {
            fields[theirs] = fields[ours].take();
        }
        let mut trees = std::iter::successors(scope, |it| self.parents.get(it).copied());
        fields["git_sha"] = json!(trees.find_map(|tree| self.commits.get(&tree)));
        (fields["time"], fields["summary"]) = (turn.time.0.into(), describe(turn).into());
        (fields["run_id"], fields["pipeline"]) = (json!(run), json!(self.pipeline));
        let mut packed = of.pack(&fields);
        if turn.number == 1 {
            let metadata = [
                json!("orchestra"),
                json!(format!("{} {run}", self.pipeline)),
                json!([label(run)]),
            ];
            let metadata = (1u32..).zip(&metadata).map(|(tag, it)| (tag.into(), pack(it)));
            packed.push((METADATA_TAG.into(), rmpv::Value::Map(metadata.collect())));
        }
        let mut payload = Vec::new();
        // Writing to a vector cannot fail.
        let _ = rmpv::encode::write_value(&mut payload, &packed.into());
        (of.id(), payload)
    }
}
