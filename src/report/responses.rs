//! The JSON forms of steps, scopes, questions, log records and costs.
//!
//! The doc comments here are published in `/openapi.json`, so they use the API's word for a log
//! record: a turn.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Serialize;
use serde_json::{Map, Value};

use crate::model::{
    AgentTurn, Answer, NodeId, NodeType, QuestionKind, RunStatus, ScopeId, Usage, Values,
};

/// One attempt at one visit of a node.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Step")]
pub(crate) struct StepResponse {
    /// The number of the step's first turn.
    pub id: u64,
    /// A node of a child pipeline is named `parent/child`.
    pub node: NodeId,
    /// The ids of the `for_each` items that the step is in.
    pub item: Option<String>,
    /// The run's own scope is 0.
    pub scope: ScopeId,
    pub visit: u32,
    pub attempt: u32,
    #[serde(rename = "type")]
    pub node_type: NodeType,
    pub state: StepProgress,
    /// `success`, `partial_success`, `fail`, `retry`, `skipped`, or a custom outcome.
    pub outcome: Option<String>,
    /// Why the step failed.
    pub reason: Option<String>,
    #[schemars(extend("format" = "date-time"))]
    pub started: String,
    #[schemars(extend("format" = "date-time"))]
    pub ended: Option<String>,
    pub elapsed_ms: Option<u64>,
    pub usage: Usage,
    pub model: Option<String>,
    pub agent_turns: usize,
    pub has_diff: bool,
    /// The number of the step's latest turn.
    pub last_turn: u64,
}

/// How far a step has got. An `unfinished` step has not ended, and nothing is running it.
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum StepProgress {
    Running,
    Waiting,
    Ended,
    Cancelled,
    Unfinished,
}

/// A step, with its prompt and its output.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "StepDetail")]
pub(crate) struct StepDetailResponse {
    #[serde(flatten)]
    pub step: StepResponse,
    pub system_prompt: Option<String>,
    pub prompt: Option<String>,
    /// A model's reply, a command's stdout or a report.
    pub output: Option<String>,
    pub command: Option<StepCommand>,
    /// The JSON that matched the node's `output_schema`.
    pub data: Option<Value>,
    pub notes: Option<String>,
    pub context_updates: Values,
    /// The question that a human gate asked.
    pub question: Option<String>,
    /// The text that was shown with the question.
    pub shown: Option<String>,
    /// An entry is null if nobody answered in time.
    pub answers: Vec<Option<Answer>>,
    /// The step's warnings, then the reasons of model requests that failed.
    pub warnings: Vec<String>,
    /// The `turn_begun` turn of a reply whose tool calls are still running.
    pub open_turn: Option<u64>,
}

/// The command that a step ran. Its stdout is the step's `output`.
#[derive(Serialize, JsonSchema)]
pub(crate) struct StepCommand {
    pub command: String,
    pub stderr: String,
    pub exit_code: i32,
}

/// A parallel branch, an item or a child pipeline.
#[derive(Clone, Serialize, JsonSchema)]
#[schemars(rename = "Scope")]
pub(crate) struct ScopeResponse {
    pub id: ScopeId,
    pub parent: ScopeId,
    /// The node that started the scope.
    pub node: NodeId,
    pub name: String,
    /// The turn that opened the scope.
    #[serde(rename = "turn")]
    pub opened_seq: u64,
    /// Null until the scope ends.
    pub status: Option<RunStatus>,
}

/// A question that waits for an answer.
#[derive(Serialize, JsonSchema)]
pub(crate) struct OpenQuestion {
    pub id: String,
    pub node: String,
    pub text: String,
    pub choices: Vec<OpenChoice>,
    /// A `text` or `chat` question also accepts free text.
    pub kind: QuestionKind,
    /// What the question is about: the previous step's output, or in a chat the model's reply.
    pub shown: String,
    /// The turn that asked the question.
    pub turn: u64,
    #[schemars(extend("format" = "date-time"))]
    pub deadline: Option<String>,
}

/// One of the choices of an open question.
#[derive(Serialize, JsonSchema)]
pub(crate) struct OpenChoice {
    pub key: String,
    pub label: String,
    /// The node that the choice leads to, if the choice is an edge.
    pub target: Option<String>,
}

/// A turn as `orchestra log --json` prints it, plus `text` and `step`.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Turn")]
pub(crate) struct EventResponse {
    #[serde(rename = "turn")]
    pub seq: u64,
    #[serde(rename = "type")]
    pub event_type: String,
    pub node: Option<String>,
    #[schemars(extend("format" = "date-time"))]
    pub time: String,
    #[serde(flatten)]
    pub fields: EventFields,
    /// The line that `orchestra log` prints. In a `steered` turn, the message.
    pub text: String,
    /// The id of the step that the turn belongs to.
    pub step: Option<u64>,
}

/// The fields that depend on an event's type. Empty in a brief response.
#[derive(Default, Serialize)]
#[serde(transparent)]
pub(crate) struct EventFields(pub Map<String, Value>);

/// Only the fields of agent turns are described, which are those that the web page reads.
impl JsonSchema for EventFields {
    fn schema_name() -> Cow<'static, str> {
        "EventFields".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let agent_turn = generator.subschema_for::<AgentTurn>();
        json_schema!({
            "type": "object",
            "properties": {"so_far": agent_turn},
            "dependentSchemas": {"turn_number": agent_turn},
        })
    }
}

/// What a run has used. Each list has the most expensive entry first.
#[derive(Serialize, JsonSchema)]
pub(crate) struct Costs {
    pub total: Usage,
    pub nodes: Vec<NodeCost>,
    pub models: Vec<ModelCost>,
}

#[derive(Serialize, JsonSchema)]
pub(crate) struct NodeCost {
    pub node: NodeId,
    #[serde(flatten)]
    pub totals: CallTotals,
}

#[derive(Serialize, JsonSchema)]
pub(crate) struct ModelCost {
    pub model: String,
    #[serde(flatten)]
    pub totals: CallTotals,
}

/// A number of model calls, and their combined usage.
#[derive(Clone, Copy, Default, Serialize, JsonSchema)]
pub(crate) struct CallTotals {
    pub calls: u64,
    pub usage: Usage,
}
