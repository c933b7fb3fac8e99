//! Encodes records as CXDB's registered types. A released tag keeps its meaning, so add fields at
//! the end, under a new version and a new bundle.

use std::collections::HashMap;

use serde_json::{Map, Value, json};

use crate::model::{Event, EventRecord, RunId, ScopeId};
use crate::report::{describe, record_json};
use crate::store;

pub(super) const BUNDLE: &str = "dev.orchestra.v1";
pub(super) const VERSION: u32 = 1;
/// The tag under which CXDB reads a context's client, title and labels from its first turn.
const METADATA_TAG: u32 = 30;

#[derive(Clone, Copy)]
enum Field {
    Plain(&'static str),
    One(&'static CxdbType),
    Many(&'static CxdbType),
}

/// A type's name and fields. A field's tag is its position, counted from 1.
struct CxdbType(&'static str, &'static [(&'static str, Field)]);

const TEXT: Field = Field::Plain("string");
const NUMBER: Field = Field::Plain("u32");
const FLAG: Field = Field::Plain("bool");
const TIME: Field = Field::Plain("unix_ms");
const LIST: Field = Field::Plain("array");
const ANY: Field = Field::Plain("any");

#[rustfmt::skip]
const USAGE: CxdbType = CxdbType("TokenUsage", &[
    ("input_tokens", NUMBER), ("output_tokens", NUMBER), ("cache_read_tokens", NUMBER),
    ("cache_write_tokens", NUMBER), ("cost_usd", Field::Plain("f64")), ("estimated", FLAG),
]);
#[rustfmt::skip]
const CALL: CxdbType = CxdbType("ToolCall", &[
    ("id", TEXT), ("name", TEXT), ("arguments", ANY), ("output", TEXT), ("is_error", FLAG),
    ("files_written", LIST),
]);
#[rustfmt::skip]
const MESSAGE: CxdbType = CxdbType("Message", &[
    ("role", TEXT), ("content", TEXT), ("tool_calls", Field::Many(&CALL)), ("tool_call_id", TEXT),
    ("is_error", FLAG),
]);
#[rustfmt::skip]
const AGENT_TURN: CxdbType = CxdbType("AgentTurn", &[
    ("turn_number", NUMBER), ("node_id", TEXT), ("model", TEXT), ("provider", TEXT),
    ("messages", Field::Many(&MESSAGE)), ("tool_calls", Field::Many(&CALL)), ("files_written", LIST),
    ("token_usage", Field::One(&USAGE)), ("agent_state", ANY), ("git_sha", TEXT),
    ("scope", NUMBER), ("visit", NUMBER), ("attempt", NUMBER), ("item", TEXT),
]);
#[rustfmt::skip]
const LIFECYCLE: CxdbType = CxdbType("PipelineLifecycle", &[
    ("turn", NUMBER), ("event", TEXT), ("time", TIME), ("summary", TEXT), ("details", ANY),
    ("run_id", TEXT), ("pipeline", TEXT), ("status", TEXT),
]);
#[rustfmt::skip]
const EXECUTION: CxdbType = CxdbType("NodeExecution", &[
    ("turn", NUMBER), ("event", TEXT), ("time", TIME), ("summary", TEXT), ("details", ANY),
    ("node_id", TEXT), ("scope", NUMBER), ("visit", NUMBER), ("attempt", NUMBER), ("outcome", TEXT),
]);
#[rustfmt::skip]
const CHECKPOINT: CxdbType = CxdbType("Checkpoint", &[
    ("turn", NUMBER), ("event", TEXT), ("time", TIME), ("summary", TEXT), ("details", ANY),
    ("node_id", TEXT), ("next_node_id", TEXT), ("git_sha", TEXT),
]);

impl CxdbType {
    fn id(&self) -> String {
        format!("dev.orchestra.{}", self.0)
    }

    fn pack(&self, fields: &Value) -> Vec<(rmpv::Value, rmpv::Value)> {
        let tagged = (1u32..).zip(self.1).filter(|(_, (name, _))| !fields[*name].is_null());
        let packed = tagged.map(|(tag, (name, field))| {
            let value = match (field, &fields[*name]) {
                (Field::One(cxdb_type), value) => cxdb_type.pack(value).into(),
                (Field::Many(cxdb_type), Value::Array(items)) => {
                    items.iter().map(|it| rmpv::Value::from(cxdb_type.pack(it))).collect()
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

/// The registry bundle that describes the types. CXDB accepts a repeated bundle only if its bytes
/// are the same.
pub(super) fn bundle() -> String {
    let types =
        [LIFECYCLE, EXECUTION, CHECKPOINT, AGENT_TURN, MESSAGE, CALL, USAGE].map(|cxdb_type| {
            let fields = (1u32..).zip(cxdb_type.1).map(|(tag, (name, field))| {
                let mut described = match field {
                    Field::Plain("array") => json!({"type": "array", "items": "string"}),
                    Field::Plain(kind) => json!({"type": kind}),
                    Field::One(cxdb_type) => json!({"type": "ref", "ref": cxdb_type.id()}),
                    Field::Many(cxdb_type) => {
                        json!({"type": "array", "items": {"type": "ref", "ref": cxdb_type.id()}})
                    }
                };
                (described["name"], described["optional"]) = (json!(name), json!(true));
                (tag.to_string(), described)
            });
            (
                cxdb_type.id(),
                json!({"versions": {VERSION.to_string(): {"fields": Map::from_iter(fields)}}}),
            )
        });
    json!({"registry_version": 1, "bundle_id": BUNDLE, "types": Map::from_iter(types)}).to_string()
}

pub(super) fn label(run: &RunId) -> String {
    format!("orchestra-run-{run}")
}

/// Encodes one run's records. It must observe every record in order, to know each scope's latest
/// snapshot.
#[derive(Default)]
pub(super) struct TurnEncoder {
    pipeline: String,
    parents: HashMap<ScopeId, ScopeId>,
    commits: HashMap<ScopeId, String>,
}

impl TurnEncoder {
    pub fn observe(&mut self, record: &EventRecord) {
        match &record.event {
            Event::RunStarted(setup) => self.pipeline.clone_from(&setup.pipeline),

            Event::ScopeOpened { scope, parent, .. } => _ = self.parents.insert(*scope, *parent),
            Event::Snapshot { tree, repos, .. } => {
                if let Some(first) = repos.values().next() {
                    self.commits.insert(*tree, first.commit.clone());
                }
            }
            _ => {}
        }
    }

    /// Returns the id of the record's CXDB type, and its payload.
    pub fn encode(&self, run: &RunId, record: &EventRecord) -> (String, Vec<u8>) {
        use Event::*;
        let (cxdb_type, scope) = match &record.event {
            RunStarted(_)
            | RunForked(_)
            | RunStopped(_)
            | RunResumed { .. }
            | Steered(_)
            | ClaimedByWorker(_) => (LIFECYCLE, None),
            AgentTurn(it) => (AGENT_TURN, Some(it.step.scope)),
            Routed { scope, .. } | GoalGateUnmet { scope, .. } => (CHECKPOINT, Some(*scope)),
            Snapshot { tree, .. } | SnapshotFailed { tree, .. } | Rescued { tree, .. } => {
                (CHECKPOINT, Some(*tree))
            }
            Merged(it) => (CHECKPOINT, Some(it.scope)),
            _ => (EXECUTION, None),
        };
        let mut fields = record_json(record);
        let has_own_field = |(name, _): &(&String, &Value)| {
            let ours = if *name == "to" { "next_node_id" } else { name.as_str() };
            ["type", "node"].contains(&ours) || cxdb_type.1.iter().any(|it| it.0 == ours)
        };
        let details = fields.as_object().into_iter().flatten().filter(|it| !has_own_field(it));
        fields["details"] = details.map(|(name, it)| (name.clone(), it.clone())).collect();
        for (cxdb_name, ours) in [("event", "type"), ("node_id", "node"), ("next_node_id", "to")] {
            fields[cxdb_name] = fields[ours].take();
        }
        let mut trees = std::iter::successors(scope, |it| self.parents.get(it).copied());
        fields["git_sha"] = json!(trees.find_map(|tree| self.commits.get(&tree)));
        (fields["time"], fields["summary"]) = (record.time.0.into(), describe(record).into());
        (fields["run_id"], fields["pipeline"]) = (json!(run), json!(self.pipeline));
        let mut packed = cxdb_type.pack(&fields);
        if record.seq == 1 {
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
        (cxdb_type.id(), payload)
    }
}
