//! The vocabulary that every other module shares. Pure data.

mod appearance;
mod condition;
mod context;
mod conversation;
mod diagnostic;
mod event;
mod ids;
mod message;
mod outcome;
mod pipeline;
mod question;
mod scope;
mod secrets;
mod settings;
mod setup;
mod stop;
pub(crate) mod text;
mod usage;
mod workspace;

pub(crate) use appearance::{Appearance, Cluster, NodeLook};
pub(crate) use condition::{Comparison, Condition, Operand};
pub(crate) use context::{Context, Values, is_engine_key, value_text};
pub(crate) use conversation::{
    AgentState, AgentTurn, CallRecord, FailedRequest, Finish, Session, Steering, ToolEnded,
    distinct,
};
pub(crate) use diagnostic::{Diagnostic, Finding, Severity, SourceFile, Span};
pub(crate) use event::{EdgeRef, Event, RouteReason, StepEnded, StepStarted, Turn};
pub(crate) use ids::{NodeId, RunId, ScopeId, StepId, Timestamp};
pub use message::ToolSpec;
pub(crate) use message::{Message, Native, Role, ToolCall, ToolResult};
pub(crate) use outcome::{
    CommandOutput, Fault, FaultKind, Outcome, Output, Status, StepResult, THERE_ALREADY,
};
pub(crate) use pipeline::{
    AgentParts, Backoff, Child, DeclaredInput, Edge, Fidelity, ForEach, Gate, GateMode, Hooks,
    Node, NodeKind, Pipeline, Proposal, RetryRules, WorkspaceRules,
};
pub(crate) use question::Addressed;
pub use question::{Answer, Choice, Question, QuestionKind};
pub(crate) use scope::{ErrorPolicy, Fork, ForkKind, GroupRules, JoinPolicy, Member};
pub(crate) use secrets::{REDACTED, Redactor, SHORTEST_SECRET, StreamRedactor};
pub(crate) use settings::{BackendKind, Budget, ModelChoice, Settings};
pub(crate) use setup::{Origin, Placement, Setup};
pub(crate) use stop::{Failure, Pause, PauseKind, RunStatus, Stop};
pub(crate) use usage::Usage;
pub(crate) use workspace::{Edits, Layout, Merged, Relay, Repo, Saved, Snapshot, TreeRecord};
