//! Pushes one repository, and opens its pull request on its forge.

use tokio_util::sync::CancellationToken;

use super::Repositories;
use super::git::stage_changes;
use crate::agent::{StepError, Suspend};
use crate::env::{OpenedPullRequest, PullRequestDraft, Step};
use crate::forge::PullRequestSpec;
use crate::git::{Checkout, CommitHooks};
use crate::model::{Fault, FaultKind};

/// Returns `None` if the git branch has no commit to propose.
pub(super) async fn open(
    step: &Step<'_>,
    repos: &Repositories,
    checkout: &Checkout<'_>,
    draft: &PullRequestDraft,
    cancel: &CancellationToken,
) -> Result<Option<OpenedPullRequest>, StepError> {
    // Nothing is committed in the user's own checkout, which may hold work of theirs.
    if checkout.name().is_some() && stage_changes(step, checkout).await? {
        checkout.commit(&draft.title, CommitHooks::Usual(cancel)).await?;
    } else if checkout.has_changes().await? {
        step.warn("uncommitted changes are not in the pull request".to_owned());
    }
    if checkout.new_tip().await?.is_none() {
        return Ok(None);
    }
    let remote = checkout.remote(repos.section(checkout), &repos.forges, cancel).await?;
    let forge = repos.forges.of(&remote.address)?;
    let base = match &draft.base {
        Some(base) => base.clone(),
        None => remote.default_base().await?,
    };
    if base == remote.branch {
        let message = format!(
            "the checkout is on {base}, which is the pull request's base; use \
             `workspace=worktree`, or another branch"
        );
        return Err(Fault::error(FaultKind::Forge, message).into());
    }
    let [is_ahead, has_user_commits] = remote.ahead_of(&base).await?;
    let was_pushed = remote.was_pushed().await?;
    if is_ahead {
        remote.push().await?;
    } else if !was_pushed {
        return Ok(None);
    }
    if is_ahead && has_user_commits {
        step.warn(format!(
            "the pull request also holds the commits that the run started from, which are not \
             pushed to {base}"
        ));
    }
    let request = PullRequestSpec {
        head: &remote.branch,
        base: &base,
        title: &draft.title,
        body: &draft.body,
        is_draft: draft.is_draft,
        pushed: was_pushed.then_some(&remote.head),
    };
    let found = cancel.run_until_cancelled(forge.find(&request, is_ahead)).await;
    let found = found.ok_or(Suspend::Cancelled)??;
    Ok(found.map(|found| OpenedPullRequest { url: found.url, number: found.number }))
}
