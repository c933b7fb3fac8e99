//! How a step ended.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Values, text};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub(crate) enum Status {
    #[default]
    Success,
    PartialSuccess,
    Fail,
    Retry,
    Skipped,
    /// A non-standard outcome that one of the pipeline's conditions tests for.
    Custom(String),
}

impl Status {
    /// Whether the step passed. A `retry` that was routed to another node has not passed.
    pub fn passes(&self) -> bool {
        !matches!(self, Self::Fail | Self::Skipped | Self::Retry)
    }

    pub fn as_str(&self) -> &str {
        match self {
            Self::Success => "success",
            Self::PartialSuccess => "partial_success",
            Self::Fail => "fail",
            Self::Retry => "retry",
            Self::Skipped => "skipped",
            Self::Custom(word) => word,
        }
    }
}

impl From<String> for Status {
    fn from(word: String) -> Self {
        match word.as_str() {
            "success" => Self::Success,
            "partial_success" => Self::PartialSuccess,
            "fail" => Self::Fail,
            "retry" => Self::Retry,
            "skipped" => Self::Skipped,
            _ => Self::Custom(word),
        }
    }
}

impl From<Status> for String {
    fn from(status: Status) -> Self {
        status.as_str().to_owned()
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// The word before the colon in `failure_reason`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum FaultKind {
    ExitCode,
    Timeout,
    Reported,
    RetriesExhausted,
    Auth,
    RateLimit,
    Network,
    ModelError,
    BadRequest,
    EmptyReply,
    TokenLimit,
    ContextLimit,
    TurnLimit,
    ToolLoop,
    Refusal,
    OutputSchema,
    OutputLimit,
    MissingAgent,
    AgentError,
    PermissionDenied,
    NoVerdict,
    Rejected,
    MissingOutput,
    Branch,
    Item,
    Child,
    ForEach,
    Workspace,
    Setup,
    MergeConflict,
    Commit,
    UnsavedWork,
    Secret,
    NoRemote,
    Push,
    Forge,
    Handler,
    Template,
    StatusFile,
    Script,
    System,
    LoopLimit,
    NoRoute,
    DeadEnd,
    GoalGate,
    Exit,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum FailureClass {
    TransientInfra,
    BudgetExhausted,
    Deterministic,
}

impl fmt::Display for FaultKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for FailureClass {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// The reason for a `fail` outcome.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Fault {
    pub kind: FaultKind,
    pub message: String,
    /// True for an error, where the step reached no verdict. False for a failure, where the verdict
    /// is that the work is bad. Errors can take fewer routes.
    pub is_error: bool,
    /// Set when retrying cannot help although `kind` does not show it: a missing program behind an
    /// `exit_code`, or a permanent error inside a parallel branch, item or child pipeline.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub permanent_cause: Option<FaultKind>,
    /// For `missing_output`: the required paths that do not exist. Empty if they are only unchanged.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub missing_paths: Vec<String>,
}

impl Fault {
    pub fn failure(kind: FaultKind, message: impl Into<String>) -> Self {
        let (message, missing_paths) = (message.into(), Vec::new());
        Self { kind, message, is_error: false, permanent_cause: None, missing_paths }
    }

    pub fn error(kind: FaultKind, message: impl Into<String>) -> Self {
        Self { is_error: true, ..Self::failure(kind, message) }
    }

    /// Prefixes the message with the attribute that caused the fault.
    pub fn within(self, attribute: &str) -> Self {
        Self { message: format!("in {attribute}, {}", self.message), ..self }
    }

    pub fn class(&self) -> FailureClass {
        use FaultKind::*;
        match self.kind {
            Timeout | RateLimit | Network | ModelError | EmptyReply if self.is_error => {
                FailureClass::TransientInfra
            }
            ContextLimit | TurnLimit => FailureClass::BudgetExhausted,
            _ => FailureClass::Deterministic,
        }
    }

    /// The kind of the fault, if another iteration of a loop cannot fix it.
    pub fn permanent_kind(&self) -> Option<FaultKind> {
        use FaultKind::{Branch, Child, ForEach, Item, Push, Rejected, ToolLoop, TurnLimit};
        // These kinds depend on the output of earlier steps, which another iteration can change.
        let may_change = [ToolLoop, TurnLimit, ForEach, Push, Branch, Item, Child, Rejected];
        let is_permanent = self.kind == FaultKind::LoopLimit
            || (self.is_error && !self.is_transient() && !may_change.contains(&self.kind));
        self.permanent_cause.or(is_permanent.then_some(self.kind))
    }

    pub fn is_transient(&self) -> bool {
        self.class() == FailureClass::TransientInfra
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.kind, self.message)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Outcome {
    #[serde(rename = "outcome")]
    pub status: Status,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub preferred_label: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub suggested_next_ids: Vec<String>,
    #[serde(default, skip_serializing_if = "Values::is_empty")]
    pub context_updates: Values,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub notes: Option<String>,
    /// The index of the edge that a person chose.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub chosen_edge: Option<usize>,
    /// The outcome came from a status file or a backend, rather than from a reply or an exit code.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_given: bool,
    /// The step did not run, because the paths in its `creates` already existed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_already_created: bool,
    /// Present exactly when the status is `fail`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fault: Option<Fault>,
}

/// The notes of a step that `creates` has skipped.
const SKIPPED_BY_CREATES_NOTE: &str = "what it creates was there already";

impl Outcome {
    pub fn success() -> Self {
        Self::default()
    }

    /// Turns this into a `fail`, keeping the label, ids, updates and notes.
    pub fn failing(self, fault: Fault) -> Self {
        Self { status: Status::Fail, fault: Some(fault), ..self }
    }

    pub fn is_fail(&self) -> bool {
        self.status == Status::Fail
    }

    /// Whether `creates` skipped the step that ended with this and that output.
    pub fn was_skipped(&self, output: Option<&Output>) -> bool {
        self.is_already_created && output.is_none()
    }

    /// The outcome of a step that `creates` has skipped.
    pub fn already_created() -> Self {
        Self {
            notes: Some(SKIPPED_BY_CREATES_NOTE.into()),
            is_already_created: true,
            ..Self::success()
        }
    }

    /// Reads the outcome of a stored event. Older logs mark a step that `creates` skipped only by
    /// its notes.
    pub fn from_stored<'de, D: serde::Deserializer<'de>>(stored: D) -> Result<Self, D::Error> {
        let mut outcome = Self::deserialize(stored)?;
        outcome.is_already_created |=
            !outcome.is_given && outcome.notes.as_deref() == Some(SKIPPED_BY_CREATES_NOTE);
        Ok(outcome)
    }

    pub fn is_rejection(&self) -> bool {
        self.fault.as_ref().is_some_and(|fault| fault.kind == FaultKind::Rejected)
    }

    pub fn is_error(&self) -> bool {
        self.fault.as_ref().is_some_and(|fault| fault.is_error)
    }
}

impl From<Fault> for Outcome {
    fn from(fault: Fault) -> Self {
        Self::default().failing(fault)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct CommandOutput {
    /// The command with its values inserted, for display only.
    pub command: String,
    pub stdout: String,
    pub stderr: String,
    pub exit_code: i32,
    /// What the sandbox refused, and the setting that would allow it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub refusal: Option<String>,
}

impl CommandOutput {
    pub fn last_line(&self) -> &str {
        text::last_line(&self.stdout)
    }
}

/// What a step produced besides its outcome.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Output {
    Reply(String),
    Command(CommandOutput),
    Report(String),
}

impl Output {
    pub fn text(&self) -> &str {
        match self {
            Self::Reply(text) | Self::Report(text) => text,
            Self::Command(command) => &command.stdout,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct StepResult {
    pub outcome: Outcome,
    pub output: Option<Output>,
    /// `data` and `carries_over` become the fields of the same names in `StepEnded`.
    pub data: Option<Value>,
    pub carries_over: bool,
}

impl StepResult {
    pub fn new(outcome: Outcome, output: Option<Output>) -> Self {
        Self { outcome, output, data: None, carries_over: false }
    }
}

impl From<Outcome> for StepResult {
    fn from(outcome: Outcome) -> Self {
        Self::new(outcome, None)
    }
}
