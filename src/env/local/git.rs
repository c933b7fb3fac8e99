//! Commits in the repositories of this machine.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::{Mutex, MutexGuard, OwnedMutexGuard};
use tokio_util::sync::CancellationToken;

use super::merge::check_conflicts_resolved;
use super::staging::Staged;
use super::{LocalEnvironment, pull_request};
use crate::agent::StepError;
use crate::config::{RepoSection, WorkspaceSection};
use crate::env::{
    OpenedPullRequest, PullRequestDraft, RepoCommit, RunContext, Step, StepFiles, StepGit,
};
use crate::forge::Forges;
use crate::git::{
    self, Checkout, CommitHooks, CommitOptions, Git, HookRunner, PushTarget, Tree, Workspace,
};
use crate::model::{Edits, Fault, FaultKind, ScopeId};

/// The git repositories and forges of a run.
pub(crate) struct Repositories {
    /// `None` for a run that takes no snapshots.
    pub workspace: Option<Arc<Workspace>>,
    pub git: Git,
    pub forges: Forges,
    pub settings: WorkspaceSection,
    /// The commit that `on_checkpoint` last tried to push, by repository.
    pub(super) last_pushed: Mutex<HashMap<String, String>>,
    /// Held by the step that is using git in the user's own checkout.
    user_checkout_lock: Mutex<()>,
    /// How many steps are working while their changes are recorded.
    pub(super) working_steps: Mutex<usize>,
}

impl Repositories {
    pub fn new(
        workspace: Option<Arc<Workspace>>,
        git: Git,
        forges: Forges,
        settings: WorkspaceSection,
    ) -> Self {
        Self {
            workspace,
            git,
            forges,
            settings,
            last_pushed: Mutex::default(),
            user_checkout_lock: Mutex::default(),
            working_steps: Mutex::default(),
        }
    }

    /// The run's worktrees. `None` for a run in the user's own folder.
    pub fn worktrees(&self) -> Option<&Arc<Workspace>> {
        self.workspace.as_ref().filter(|it| !it.layout.is_in_place)
    }

    /// The checkout's entry under `workspace.repos`.
    pub(super) fn section(&self, checkout: &Checkout) -> Option<&RepoSection> {
        self.settings.repos.get(checkout.name()?)
    }

    fn pushes_at_end(&self, checkout: &Checkout) -> bool {
        checkout.syncs_snapshots()
            || self.section(checkout).is_some_and(|it| it.is_pushed_at_the_end())
    }
}

/// One step's exclusive use of git.
pub(super) enum GitLock<'a> {
    Worktree { tree: OwnedMutexGuard<Tree>, cwd: PathBuf },
    UserCheckout { checkout: Checkout<'a>, _guard: MutexGuard<'a, ()> },
}

impl GitLock<'_> {
    /// `None` in the user's own checkout.
    pub fn tree(&self) -> Option<&Tree> {
        match self {
            Self::Worktree { tree, .. } => Some(tree),
            Self::UserCheckout { .. } => None,
        }
    }

    pub fn checkouts(&self) -> Vec<Checkout<'_>> {
        match self {
            Self::Worktree { tree, cwd } => tree.checkouts(cwd),
            Self::UserCheckout { checkout, .. } => vec![checkout.clone()],
        }
    }
}

impl LocalEnvironment {
    /// Locks the repositories of the step's working folder, and makes them ready for a commit.
    pub(super) async fn lock_git(&self, step: &Step<'_>) -> Result<GitLock<'_>, StepError> {
        let cwd = self.cwd(step)?;
        if let Some(workspace) = &self.repos.workspace
            && !workspace.layout.is_user_folder(step.pending.location.tree())
        {
            return lock_tree(step, workspace, step.pending.location.tree(), cwd).await;
        }
        if let Some(tree) = self.tree(step) {
            check_conflicts_resolved(step, &mut *tree.lock().await).await?;
        }
        let guard = self.repos.user_checkout_lock.lock().await;
        let home = &step.run_context.home;
        let checkout = Checkout::here(&self.repos.git, &step.driver().run, &cwd, home).await?;
        Ok(GitLock::UserCheckout { checkout, _guard: guard })
    }

    /// An exit that ends the run from inside a parallel branch has had no join, so this merges the
    /// edits of that branch into the run's own tree.
    async fn merge_into_root(&self, step: &Step<'_>) -> Result<(), StepError> {
        let pending = step.pending;
        let trees = &pending.location.trees;
        for (index, &tree) in trees.iter().enumerate() {
            let parent = trees.get(index + 1).copied().unwrap_or(ScopeId::ROOT);
            let edits = [Edits { name: step.node.id.to_string(), tree }];
            let conflicts = self
                .merge_edits(step.driver(), &pending.id, &edits, parent, pending.has_had_conflicts)
                .await?;
            if let Some(fault) = conflicts.fault {
                return Err(fault.into());
            }
        }
        if !trees.is_empty() {
            step.warn(
                "only this branch's edits are kept; the others' are in their snapshots".to_owned(),
            );
        }
        Ok(())
    }

    async fn commit_and_push_root(
        &self,
        step: &Step<'_>,
        workspace: &Workspace,
        cancel: &CancellationToken,
    ) -> Result<(), StepError> {
        let repos = &self.repos;
        let lock =
            lock_tree(step, workspace, ScopeId::ROOT, workspace.layout.folder.clone()).await?;
        let hooks = self.hooks(step, ScopeId::ROOT, lock.tree(), cancel);
        for Staged { checkout, has_changes } in self.stage_all(step, &lock, ScopeId::ROOT).await? {
            if has_changes {
                // Signing may need a person, so only a commit that leaves this machine is signed.
                let (signs, redactor) = (repos.pushes_at_end(&checkout), &step.driver().redactor);
                let options = CommitOptions { hooks: Some(&hooks), signs, redactor };
                checkout.commit_the_rest(RepoCommit::DEFAULT_MESSAGE, options).await?;
            }
        }
        for checkout in lock.checkouts() {
            checkout.refuse_secrets().await?;
        }
        for checkout in lock.checkouts() {
            if repos.pushes_at_end(&checkout) && checkout.new_tip().await?.is_some() {
                let section = repos.section(&checkout);
                push(step, &checkout.remote(section, &repos.forges, cancel).await?, &hooks).await?;
            }
        }
        Ok(())
    }
}

async fn lock_tree<'a>(
    step: &Step<'_>,
    workspace: &Workspace,
    id: ScopeId,
    cwd: PathBuf,
) -> Result<GitLock<'a>, StepError> {
    let mut tree = workspace.tree(id).lock_owned().await;
    check_conflicts_resolved(step, &mut tree).await?;
    for checkout in tree.checkouts(&cwd) {
        if let Some(warning) = checkout.return_to_run_branch().await? {
            step.warn(warning);
        }
    }
    for notice in tree.take_users_commits(false).await? {
        step.warn(notice);
    }
    Ok(GitLock::Worktree { tree, cwd })
}

/// Pushes a git branch, unless that would publish the user's own unpushed commits.
pub(super) async fn push(
    step: &Step<'_>,
    target: &PushTarget<'_>,
    hooks: &dyn HookRunner,
) -> Result<(), git::Error> {
    let settings = &step.pending.settings;
    if !settings.allow_unpushed {
        target.refuse_unpushed(settings.start_head.as_deref(), step.pending.own_work.since).await?;
    }
    target.push(hooks).await
}

/// Stages every file that holds no key. Returns whether there is anything to commit, and the files
/// that were left out.
pub(super) async fn stage_changes(
    step: &Step<'_>,
    checkout: &Checkout<'_>,
) -> Result<(bool, Vec<String>), StepError> {
    let (has_changes, files_with_keys) = checkout.stage(&step.driver().redactor).await?;
    for file in &files_with_keys {
        step.warn(format!(
            "{file} holds a key, and is left out of the commit; take the key out, or have git \
             ignore the file"
        ));
    }
    Ok((has_changes, files_with_keys))
}

#[async_trait]
impl StepGit for LocalEnvironment {
    fn workspace(&self) -> Option<&Arc<Workspace>> {
        self.repos.workspace.as_ref()
    }

    async fn staged_diffs(&self, step: &Step<'_>) -> Result<Vec<String>, StepError> {
        let lock = self.lock_git(step).await?;
        let mut diffs = Vec::new();
        let id = step.pending.location.tree();
        for Staged { checkout, has_changes } in self.stage_all(step, &lock, id).await? {
            if has_changes {
                diffs.push(checkout.staged_text().await?);
            }
        }
        Ok(diffs)
    }

    async fn commit(
        &self,
        step: &Step<'_>,
        message: &str,
        hooks: CommitHooks<'_>,
    ) -> Result<Vec<RepoCommit>, StepError> {
        let lock = self.lock_git(step).await?;
        let mut commits = Vec::new();
        let id = step.pending.location.tree();
        let hooks = match hooks {
            CommitHooks::Usual(cancel) => Some(self.hooks(step, id, lock.tree(), cancel)),
            CommitHooks::None => None,
        };
        let options = CommitOptions {
            hooks: hooks.as_ref().map(|it| it as &dyn HookRunner),
            signs: hooks.is_some(),
            redactor: &step.driver().redactor,
        };
        for Staged { checkout, mut has_changes } in self.stage_all(step, &lock, id).await? {
            if has_changes && message.trim().is_empty() {
                let why = "the commit's message is empty";
                return Err(Fault::error(FaultKind::Template, why).into());
            } else if has_changes {
                has_changes = checkout.commit(message, options).await?;
            }
            let sha = checkout.head().await?;
            let repo = checkout.name().unwrap_or_default().to_owned();
            commits.push(RepoCommit { repo, sha, is_new: has_changes });
        }
        Ok(commits)
    }

    async fn open_pull_requests(
        &self,
        step: &Step<'_>,
        draft: &PullRequestDraft,
        cancel: &CancellationToken,
    ) -> Result<Vec<OpenedPullRequest>, StepError> {
        let lock = self.lock_git(step).await?;
        let mut opened = Vec::new();
        let id = step.pending.location.tree();
        let hooks = self.hooks(step, id, lock.tree(), cancel);
        for staged in self.stage_all(step, &lock, id).await? {
            opened.extend(pull_request::open(step, &self.repos, &staged, draft, &hooks).await?);
        }
        Ok(opened)
    }

    async fn finish_run(&self, step: &Step<'_>) -> Result<(), StepError> {
        if self.repos.workspace.is_some() {
            self.merge_into_root(step).await?;
        }
        if self.repos.worktrees().is_none() {
            let RunContext { workdir, home, driver, .. } = step.run_context;
            self.repos.git.refuse_secrets_here(&driver.run, workdir, home).await?;
        }
        let Some(workspace) = &self.repos.workspace else { return Ok(()) };
        if workspace.layout.is_in_place {
            let tree = workspace.tree(ScopeId::ROOT);
            return Ok(check_conflicts_resolved(step, &mut *tree.lock().await).await?);
        }
        let cancel = step.cancel.child_token();
        let work = self.commit_and_push_root(step, workspace, &cancel);
        let mut result = step.with_timeout(&cancel, work).await;
        if result.is_ok() {
            let tree = workspace.tree(ScopeId::ROOT).lock_owned().await;
            result = tree.publish_all().await.map(drop).map_err(StepError::from);
            for warning in tree.side_work_warnings().await {
                step.warn(warning);
            }
        }
        step.driver().snapshot(Some(&workspace.tree(ScopeId::ROOT)), &step.pending.id).await;
        result
    }
}

impl From<git::Error> for StepError {
    fn from(error: git::Error) -> Self {
        Self::Fault(error.into())
    }
}
