//! The data types that every other module shares. Nothing here does I/O.

mod appearance;
mod condition;
mod context;
mod conversation;
mod diagnostic;
mod event;
mod ids;
mod message;
mod node;
mod outcome;
mod pipeline;
mod question;
mod reasoning;
mod scope;
mod secrets;
mod settings;
mod setup;
mod stop;
pub(crate) mod text;
mod usage;
mod workspace;

pub(crate) use appearance::{Appearance, NodeAppearance, SubgraphCluster};
pub(crate) use condition::{Condition, Operand, Operator};
pub(crate) use context::{Context, Values, is_engine_key, value_text};
pub(crate) use conversation::{
    AgentState, AgentTurn, CallRecord, FailedRequest, Finish, Session, Steering, ToolEnded,
    distinct,
};
pub(crate) use diagnostic::{Diagnostic, Finding, Severity, SourceFile, Span};
pub(crate) use event::{EdgeRef, Event, EventRecord, RouteReason, StepEnded, StepStarted};
pub(crate) use ids::{NodeId, RunId, ScopeId, StepId, Timestamp};
pub use message::ToolSpec;
pub(crate) use message::{Message, Native, Role, ToolCall, ToolResult};
pub(crate) use node::{
    AgentParts, ChildSpec, ForEach, GateMode, GateSpec, Hooks, Node, NodeKind, NodeType,
    PullRequestSpec, TemplateSource,
};
pub(crate) use outcome::{CommandOutput, Fault, FaultKind, Outcome, Output, Status, StepResult};
pub(crate) use pipeline::{
    Backoff, DeclaredInput, Edge, Fidelity, Pipeline, RetryRules, WorkspaceRules,
};
pub(crate) use question::AddressedAnswer;
pub use question::{Answer, Choice, Question, QuestionKind};
pub(crate) use reasoning::without_reasoning;
pub(crate) use scope::{ErrorPolicy, FanOut, FanOutKind, GroupRules, JoinPolicy, Member};
pub(crate) use secrets::{
    MIN_SECRET_BYTES, REDACTED, Redactor, Secrecy, Secret, SecretCounts, SecretSearch,
    StreamRedactor, has_mask, is_path, is_placeholder, is_secret_variable, is_simple_setting,
    looks_random, merged, restore_values, with_masks,
};
pub(crate) use settings::{BackendKind, Budget, ModelChoice, Settings, StartCommits};
pub(crate) use setup::{ForkOrigin, Setup, WorkerPlacement};
pub(crate) use stop::{Failure, Pause, PauseKind, RunStatus, Stop};
pub(crate) use usage::Usage;
pub(crate) use workspace::{
    Baseline, Edits, FileVersion, Merged, Repo, RepoSnapshot, Snapshot, SnapshotRemote,
    SubmoduleEdits, SubmoduleSnapshots, TreeRecord, UnmarkedConflicts, WorkPeriod, WorkspaceLayout,
};
