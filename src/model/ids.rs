//! Identifiers for runs, nodes, scopes and steps, and the timestamp type.

use std::borrow::Borrow;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A node's id: any text. Escape it before it becomes a path or markup.
#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
pub(crate) struct NodeId(Arc<str>);

impl NodeId {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The node's full name. `prefix` names the parent nodes of a child pipeline, as in `parent/`.
    pub fn within(&self, prefix: &str) -> Self {
        if prefix.is_empty() { self.clone() } else { Self(format!("{prefix}{self}").into()) }
    }
}

impl From<&str> for NodeId {
    fn from(id: &str) -> Self {
        Self(id.into())
    }
}

impl Borrow<str> for NodeId {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// A run's id. It is random rather than ordered by time, so that a short prefix identifies one run.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct RunId(pub String);

impl RunId {
    /// The project name under which the child runs of this run's distributed items are stored.
    pub fn project_of_items(&self) -> String {
        format!("items of {self}")
    }
}

impl fmt::Display for RunId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// Identifies a scope: one path of execution through a graph, with its own context and visit
/// counts.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
)]
pub(crate) struct ScopeId(u64);

impl ScopeId {
    /// The scope of the run itself.
    pub const ROOT: Self = Self(0);

    pub fn nth(count: usize) -> Self {
        Self(count as u64)
    }

    /// An id for a scope nested in this one. It cannot collide with an id that another worker
    /// assigns.
    pub fn nth_inside(self, count: usize) -> Self {
        Self(self.0.saturating_mul(1_000_000_000).saturating_add(count as u64))
    }
}

impl fmt::Display for ScopeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// One attempt at one visit of a node. Both counts start at 1.
#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
pub(crate) struct StepId {
    pub scope: ScopeId,
    pub node: NodeId,
    pub visit: u32,
    pub attempt: u32,
    /// The prefix `parent/` for a node of a child pipeline, and otherwise empty.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub within: String,
    /// The ids of the `for_each` items that enclose the step.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub item: Option<String>,
}

impl StepId {
    /// A lower bound for range queries: it sorts before every step of the scope.
    pub fn first_of(scope: ScopeId) -> Self {
        Self { scope, node: "".into(), visit: 0, attempt: 0, within: String::new(), item: None }
    }

    pub fn name(&self) -> NodeId {
        self.node.within(&self.within)
    }

    /// The name `node[item]`, which a script uses for the steps of one item.
    pub fn name_with_item(&self) -> Option<NodeId> {
        self.item.as_ref().map(|item| format!("{}[{item}]", self.name()).as_str().into())
    }

    /// The name that the step's folder inside the run's folder is based on.
    pub fn folder(&self, has_own_stage: bool) -> NodeId {
        if has_own_stage {
            format!("{}-{}", self.name(), self.scope).as_str().into()
        } else {
            self.name()
        }
    }
}

impl fmt::Display for StepId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let item = self.item.as_ref().map(|item| format!(" [{item}]")).unwrap_or_default();
        let node = format!("{}{item}", self.name());
        match (self.visit, self.attempt) {
            (1, 1) => write!(f, "{node}"),
            (visit, 1) => write!(f, "{node} (visit {visit})"),
            (1, attempt) => write!(f, "{node} (attempt {attempt})"),
            (visit, attempt) => write!(f, "{node} (visit {visit}, attempt {attempt})"),
        }
    }
}

/// Milliseconds since the Unix epoch.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub(crate) struct Timestamp(pub i64);

impl Timestamp {
    pub fn plus(self, duration: Duration) -> Self {
        let millis = i64::try_from(duration.as_millis()).unwrap_or(i64::MAX);
        Self(self.0.saturating_add(millis))
    }

    /// The time since `earlier`, or zero if the clock went backwards.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(u64::try_from(self.0.saturating_sub(earlier.0)).unwrap_or(0))
    }
}

/// Formats the time as RFC 3339, in UTC.
impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match jiff::Timestamp::from_millisecond(self.0) {
            Ok(time) => write!(f, "{time:.3}"),
            Err(_) => write!(f, "{}", self.0),
        }
    }
}
