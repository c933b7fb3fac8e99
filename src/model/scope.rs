//! Fan-outs. A node starts one scope for each parallel branch, item or child pipeline, and waits
//! for them.

use serde::{Deserialize, Serialize};

use super::{NodeId, ScopeId, Values};

/// The scopes that one node starts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct FanOut {
    pub scope: ScopeId,
    pub node: NodeId,
    #[serde(flatten)]
    pub kind: FanOutKind,
    /// Parallel branches are in file order, and items are in list order.
    pub members: Vec<Member>,
    /// The indexes of the members that get their own worktrees.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub isolated: Vec<usize>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub(crate) enum FanOutKind {
    Branches {
        join: NodeId,
    },
    Items {
        /// The items run one at a time, so that each sees the results of the earlier ones.
        in_turn: bool,
    },
    Child {
        pipeline: String,
        /// The message that the manager node sends to the child's agent.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        guidance: Option<String>,
        /// The child's working folder, relative to its parent's.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        folder: Option<String>,
    },
}

/// One parallel branch, item or child pipeline. Members are identified by their index in
/// [`FanOut::members`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Member {
    pub id: String,
    pub entry: NodeId,
    /// The index of the edge that starts a parallel branch.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub edge: Option<usize>,
    /// The keys to set on top of a copy of the parent's context.
    #[serde(default, skip_serializing_if = "Values::is_empty")]
    pub context: Values,
    /// The indexes of the members that must pass before this one starts.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub after: Vec<usize>,
}

/// The attributes of a fan-out, a join or a `for_each` that control its members.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct GroupRules {
    pub max_parallel: Option<u32>,
    pub join_policy: Option<JoinPolicy>,
    pub k: Option<u32>,
    pub quorum_percent: Option<f64>,
    pub error_policy: Option<ErrorPolicy>,
    pub merges_only_best: Option<bool>,
}

impl GroupRules {
    /// How many of the parallel branches must pass. `None` if the join waits for all of them.
    pub fn required_passes(&self, branches: usize) -> Option<usize> {
        let share =
            self.quorum_percent.map(|percent| (branches as f64 * percent / 100.0).ceil() as usize);
        match self.join_policy? {
            JoinPolicy::WaitAll => None,
            JoinPolicy::FirstSuccess => Some(1),
            JoinPolicy::KOfN => Some(self.k.unwrap_or(1) as usize),
            JoinPolicy::Quorum => Some(share.unwrap_or(branches / 2 + 1).max(1)),
        }
    }

    pub fn or(self, other: Self) -> Self {
        Self {
            max_parallel: self.max_parallel.or(other.max_parallel),
            join_policy: self.join_policy.or(other.join_policy),
            k: self.k.or(other.k),
            quorum_percent: self.quorum_percent.or(other.quorum_percent),
            error_policy: self.error_policy.or(other.error_policy),
            merges_only_best: self.merges_only_best.or(other.merges_only_best),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum JoinPolicy {
    WaitAll,
    FirstSuccess,
    KOfN,
    Quorum,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ErrorPolicy {
    Continue,
    Ignore,
    FailFast,
}
