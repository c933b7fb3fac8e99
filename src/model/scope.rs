//! Branches, items and child pipelines: walks that another walk starts, and waits for.

use serde::{Deserialize, Serialize};

use super::{NodeId, ScopeId, Values};

/// All the walks that a node is to start.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Fork {
    pub scope: ScopeId,
    pub node: NodeId,
    #[serde(flatten)]
    pub kind: ForkKind,
    /// In file order, or the list's.
    pub members: Vec<Member>,
    /// The places of those that get a tree of their own.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub isolated: Vec<usize>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub(crate) enum ForkKind {
    Branches {
        join: NodeId,
    },
    Items {
        /// One at a time, so that each sees the results before it.
        in_turn: bool,
    },
    Child {
        pipeline: String,
        /// What the manager says to the child's agent.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        guidance: Option<String>,
        /// The folder that it runs in, from its parent's.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        folder: Option<String>,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Member {
    pub id: String,
    pub entry: NodeId,
    /// The edge that starts a branch.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub edge: Option<usize>,
    /// Laid over a copy of the parent's.
    #[serde(default, skip_serializing_if = "Values::is_empty")]
    pub context: Values,
    /// The places of the members that must pass first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub after: Vec<usize>,
}

/// What a fan-out, a join or a `for_each` says of its walks.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct GroupRules {
    pub max_parallel: Option<u32>,
    pub join_policy: Option<JoinPolicy>,
    pub k: Option<u32>,
    pub quorum_percent: Option<f64>,
    pub error_policy: Option<ErrorPolicy>,
    pub merges_the_best: Option<bool>,
}

impl GroupRules {
    /// How many of so many branches must pass, unless all are waited for.
    pub fn needed_of(&self, branches: usize) -> Option<usize> {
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
            merges_the_best: self.merges_the_best.or(other.merges_the_best),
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
