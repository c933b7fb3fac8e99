//! Computes patches between a run's snapshots.

use std::path::Path;

use tokio::sync::OnceCell;

use super::Service;
use crate::config::env_file;
use crate::git::Git;
use crate::machine::State;
use crate::model::{Redactor, RunId, ScopeId, Snapshot};
use crate::runtime::secrets::redactor_for;
use crate::runtime::workspace_setup::git_for;

pub(crate) struct FileChanges<'a> {
    git: Git,
    home: &'a Path,
    state: &'a State,
    redactor: OnceCell<Redactor>,
}

impl<'a> FileChanges<'a> {
    pub fn of(service: &'a Service, run: &RunId, state: &'a State) -> Self {
        Self {
            git: git_for(run, state),
            home: &service.engine.home,
            state,
            redactor: OnceCell::new(),
        }
    }

    /// The patch between two snapshots. Empty if the run took none, or git has lost them.
    pub async fn between(&self, [before, after]: [&Snapshot; 2]) -> String {
        self.patch([before, after]).await.unwrap_or_default()
    }

    /// The patch between two snapshots, or the reason why there is none.
    pub async fn patch(&self, ends: [&Snapshot; 2]) -> Result<String, String> {
        let layout = self
            .state
            .setup
            .layout()
            .ok_or("the run took no snapshots, so its files were not recorded")?;
        let patch = self.git.patch(layout, None, self.home, ends).await;
        Ok(self.redacted(&patch.map_err(|error| error.to_string())?).await)
    }

    /// The patch from this run's final files to another's, in the repositories that both have.
    pub async fn to_the_end_of(&self, other: &State) -> Option<String> {
        let [ours, theirs] =
            [self.state, other].map(|it| Some(&it.trees.get(&ScopeId::ROOT)?.latest));
        let (layout, others) = (self.state.setup.layout()?, other.setup.layout());
        let patch = self.git.patch(layout, others.map(|it| &**it), self.home, [ours?, theirs?]);
        Some(self.redacted(&patch.await.ok()?).await)
    }

    /// Snapshots hold the files as they were, with their secrets.
    async fn redacted(&self, patch: &str) -> String {
        let redactor = self.redactor.get_or_init(|| redactor_for(&self.git, self.state)).await;
        redactor.text(&env_file::mask_patch(patch)).into_owned()
    }
}
