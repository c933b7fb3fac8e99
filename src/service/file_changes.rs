//! Computes patches between a run's snapshots.

use std::path::Path;

use super::Service;
use crate::git::Git;
use crate::machine::State;
use crate::model::{RunId, ScopeId, Snapshot};
use crate::runtime::workspace_setup::git_for;

pub(crate) struct FileChanges<'a> {
    git: Git,
    home: &'a Path,
    state: &'a State,
}

impl<'a> FileChanges<'a> {
    pub fn of(service: &'a Service, run: &RunId, state: &'a State) -> Self {
        Self { git: git_for(run, state), home: &service.engine.home, state }
    }

    /// The patch between two snapshots. Empty if the run has no worktree, or git has lost them.
    pub async fn between(&self, [before, after]: [&Snapshot; 2]) -> String {
        self.patch([before, after]).await.unwrap_or_default()
    }

    /// The patch between two snapshots, or the reason why there is none.
    pub async fn patch(&self, ends: [&Snapshot; 2]) -> Result<String, String> {
        let layout = self
            .state
            .setup
            .workspace
            .as_ref()
            .ok_or("the run has no worktree, so its files were not recorded")?;
        self.git.patch(layout, None, self.home, ends).await.map_err(|error| error.to_string())
    }

    /// The patch from this run's final files to another's, in the repositories that both have.
    pub async fn to_the_end_of(&self, other: &State) -> Option<String> {
        let [ours, theirs] =
            [self.state, other].map(|it| Some(&it.trees.get(&ScopeId::ROOT)?.latest));
        self.git
            .patch(
                self.state.setup.workspace.as_ref()?,
                other.setup.layout().map(|it| &**it),
                self.home,
                [ours?, theirs?],
            )
            .await
            .ok()
    }
}
