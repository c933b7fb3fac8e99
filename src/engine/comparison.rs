//! Reads what the steps of two runs did to their files, from the snapshots.

use std::path::Path;

use super::Engine;
use super::cleanup::git_for;
use crate::machine::State;
use crate::model::{RunId, ScopeId, Snapshot};
use crate::workspace::Git;

pub(crate) struct FileChanges<'a> {
    git: Git,
    home: &'a Path,
    state: &'a State,
}

impl<'a> FileChanges<'a> {
    pub fn of(engine: &'a Engine, run: &RunId, state: &'a State) -> Self {
        Self { git: git_for(run, state), home: &engine.home, state }
    }

    /// As a patch. Empty for a run with no worktree, and where the objects are gone.
    pub async fn between(&self, [before, after]: [&Snapshot; 2]) -> String {
        self.patch([before, after]).await.unwrap_or_default()
    }

    /// Or else why there is none.
    pub async fn patch(&self, ends: [&Snapshot; 2]) -> Result<String, String> {
        let layout = self
            .state
            .setup
            .workspace
            .as_ref()
            .ok_or("the run has no worktree, so its files were not recorded")?;
        self.git.patch(layout, self.home, ends).await.map_err(|error| error.to_string())
    }

    /// From this run's last files to another's, in the repositories that the two share.
    pub async fn to_the_end_of(&self, other: &State) -> Option<String> {
        let [ours, theirs] =
            [self.state, other].map(|it| Some(&it.trees.get(&ScopeId::ROOT)?.latest));
        self.git.patch(self.state.setup.workspace.as_ref()?, self.home, [ours?, theirs?]).await.ok()
    }
}
