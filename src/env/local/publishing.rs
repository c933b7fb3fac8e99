//! Brings what a step has done in the run's repository to the user's.

use super::LocalEnvironment;
use crate::env::Step;
use crate::git::{self, EarlierRefs};
use crate::model::ScopeId;

impl LocalEnvironment {
    /// The refs before a step whose tags and git branches are the user's. Those of an agent, and of
    /// any command that may run an agent's code, stay in the run's repository.
    pub(super) fn refs_before(&self, step: &Step<'_>) -> Option<EarlierRefs> {
        let workspace = self.repos.workspace.as_ref()?;
        let acts_for_user = step.pending.handler.does_work()
            && !step.node.asks_a_model()
            && !self.runner(step).is_confined()
            && !workspace.layout.is_user_folder(step.pending.location.tree());
        acts_for_user.then(|| workspace.current_refs())
    }

    pub(super) async fn publish_refs(
        &self,
        step: &Step<'_>,
        earlier: Option<EarlierRefs>,
    ) -> Result<(), git::Error> {
        let Some((workspace, earlier)) = self.repos.workspace.as_ref().zip(earlier) else {
            return Ok(());
        };
        // An agent may be working in parallel, and must not move or delete the user's refs this way.
        let only_new = step.node.is_unconfined && step.pending.id.scope != ScopeId::ROOT;
        workspace.publish_refs(&earlier, only_new).await
    }

    /// Fails if a step in an isolated tree has left commits where its join will not find them.
    pub(super) async fn check_isolated_commits(&self, step: &Step<'_>) -> Result<(), git::Error> {
        let is_isolated = step.pending.location.tree() != ScopeId::ROOT;
        match self.tree(step) {
            Some(tree) if is_isolated && step.pending.handler.does_work() => {
                tree.lock().await.refuse_abandoned_commits().await
            }
            _ => Ok(()),
        }
    }

    /// Publishes the run's git branch, if the step has moved it. Returns warnings.
    pub(super) async fn publish_branch(&self, step: &Step<'_>) -> Result<Vec<String>, git::Error> {
        let Some(workspace) = self.repos.worktrees() else { return Ok(Vec::new()) };
        if step.pending.location.tree() != ScopeId::ROOT {
            return Ok(Vec::new());
        }
        let mut tree = workspace.tree(ScopeId::ROOT).lock_owned().await;
        let published = tree.publish().await;
        // The user may have committed too. Their files can come in only while no other step runs.
        if published.is_ok() || step.pending.id.scope != ScopeId::ROOT {
            return published;
        }
        for notice in tree.take_users_commits(false).await? {
            step.warn(notice);
        }
        tree.publish().await
    }
}
