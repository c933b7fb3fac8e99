//! The attributes of workspaces, commits and pull requests.

use super::Builder;
use crate::lang::graph::Attributes;
use crate::lang::values;
use crate::model::{Proposal, WorkspaceRules};

impl Builder<'_> {
    pub(super) fn workspace(&mut self, own: &Attributes) -> WorkspaceRules {
        WorkspaceRules {
            wants_a_worktree: self.read(own, "workspace", values::workspace),
            include: own.text("workspace.include").map(str::to_owned),
            setup: own.text("workspace.setup").map(str::to_owned),
        }
    }

    pub(super) fn proposal(&mut self, own: &Attributes) -> Proposal {
        Proposal {
            title: own.text("title").map(str::to_owned),
            base: own.text("base").map(str::to_owned),
            is_draft: self.flag(own, "draft"),
        }
    }
}
