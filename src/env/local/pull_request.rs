//! Pushes one repository, and opens its pull request on its forge.

use super::Repositories;
use super::git::push;
use super::staging::Staged;
use crate::agent::{StepError, Suspend};
use crate::env::{OpenedPullRequest, PullRequestDraft, Step};
use crate::forge::PullRequestContent;
use crate::git::{CommitOptions, HookRunner};
use crate::model::{Fault, FaultKind};

/// Returns `None` if the git branch has no commit to propose.
pub(super) async fn open(
    step: &Step<'_>,
    repos: &Repositories,
    Staged { checkout, has_changes }: &Staged<'_>,
    draft: &PullRequestDraft,
    hooks: &dyn HookRunner,
) -> Result<Option<OpenedPullRequest>, StepError> {
    let (cancel, redactor) = (hooks.cancel(), &step.driver().redactor);
    // Nothing is committed in the user's own checkout, which may hold work of theirs.
    if checkout.name().is_some() && *has_changes {
        checkout
            .commit(&draft.title, CommitOptions { hooks: Some(hooks), signs: true, redactor })
            .await?;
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
    let is_ahead = remote.is_ahead_of(&base).await?;
    let was_pushed = remote.was_pushed().await?;
    if is_ahead {
        push(step, &remote, hooks).await?;
    } else if !was_pushed {
        return Ok(None);
    }
    let request = PullRequestContent {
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
