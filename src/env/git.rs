//! What a step can ask of git and of forges.

use std::sync::Arc;

use async_trait::async_trait;
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::Step;
use crate::agent::StepError;
use crate::git::{CommitHooks, Workspace};
use crate::model::{Fault, FaultKind, text};

/// The git operations of an [`Environment`](super::Environment). Each acts on every repository in
/// the step's working folder.
#[async_trait]
pub(crate) trait StepGit: Send + Sync {
    /// The run's worktrees, for the runtime to restore and remove. `None` for a run that takes
    /// no snapshots.
    fn workspace(&self) -> Option<&Arc<Workspace>>;

    /// Stages the run's changes, and returns a diff for each repository that has any.
    async fn staged_diffs(&self, step: &Step<'_>) -> Result<Vec<String>, StepError>;

    /// Stages and commits the run's changes.
    async fn commit(
        &self,
        step: &Step<'_>,
        message: &str,
        hooks: CommitHooks<'_>,
    ) -> Result<Vec<RepoCommit>, StepError>;

    /// Pushes each repository that has new commits, and finds or opens its pull request.
    async fn open_pull_requests(
        &self,
        step: &Step<'_>,
        draft: &PullRequestDraft,
        cancel: &CancellationToken,
    ) -> Result<Vec<OpenedPullRequest>, StepError>;

    /// Commits what a successful run has left uncommitted, and pushes where that is configured.
    async fn finish_run(&self, step: &Step<'_>) -> Result<(), StepError>;
}

/// The head of one repository after [`StepGit::commit`].
pub(crate) struct RepoCommit {
    /// Empty for the user's own checkout.
    pub repo: String,
    /// `None` if the repository has no commit yet.
    pub sha: Option<String>,
    /// False if there was nothing to commit.
    pub is_new: bool,
}

impl RepoCommit {
    /// The message of a commit for which neither the pipeline nor a model has given one.
    pub const DEFAULT_MESSAGE: &str = "Commit what the run left";
}

/// The content of a pull request that is to be opened.
pub(crate) struct PullRequestDraft {
    pub title: String,
    pub body: String,
    /// `None` for the remote's default base branch.
    pub base: Option<String>,
    /// Whether the forge is to mark the pull request as a draft.
    pub is_draft: bool,
}

pub(crate) struct OpenedPullRequest {
    pub url: String,
    pub number: Value,
}

/// The files that a merge has left in conflict.
#[derive(Default)]
pub(crate) struct MergeConflicts {
    pub files: Vec<String>,
    /// The failure that the join reports.
    pub fault: Option<Fault>,
}

impl MergeConflicts {
    /// `remark` is appended to the failure's message.
    pub fn new(files: Vec<String>, remark: &str) -> Self {
        if files.is_empty() {
            return Self::default();
        }
        let message = format!("the branches' edits conflict in {}{remark}", file_list(&files));
        Self { files, fault: Some(Fault::failure(FaultKind::MergeConflict, message)) }
    }
}

pub(super) fn file_list(files: &[String]) -> String {
    text::one_line(&files.join(", "), 400)
}
