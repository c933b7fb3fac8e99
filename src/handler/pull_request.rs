//! The `pull_request` node.

use async_trait::async_trait;
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::{Step, StepHandler};
use crate::backend::{Act, Halt, Trouble};
use crate::model::{Fault, FaultKind, Outcome, Output, Status, StepResult, Values};
use crate::workspace::{Ceremony, Request};

pub(super) struct PullRequest;

#[async_trait]
impl StepHandler for PullRequest {
    async fn run(&self, step: &Step<'_>) -> Result<StepResult, Trouble> {
        let cancel = step.cancel.child_token();
        let opened = match step.scripted()? {
            _ if step.site.simulate => vec![("<url>".to_owned(), 0.into())],
            Some(Act::Command { exit: 0, output, .. }) => vec![(output.clone(), 1.into())],
            Some(_) => return Err(Fault::error(FaultKind::Forge, "the script says so").into()),
            None if step.site.staging.is_a_rehearsal() => {
                let message = "a test reaches no forge; give this node `output: URL`, or `error: \
                    no_remote`, under `nodes`";
                return Err(Fault::error(FaultKind::Script, message).into());
            }
            None => step.within_its_time(&cancel, open(step, &cancel)).await?,
        };
        let Some((url, number)) = opened.first().cloned() else {
            let notes = Some("the branch holds no commit that its base lacks".to_owned());
            step.warn(format!(
                "no pull request was opened: {}",
                notes.as_deref().unwrap_or_default()
            ));
            return Ok(Outcome { status: Status::Skipped, notes, ..Outcome::default() }.into());
        };
        let urls: Vec<_> = opened.into_iter().map(|(url, _)| url).collect();
        let keys =
            [("pr.url", url.into()), ("pr.number", number), ("pr.urls", urls.clone().into())];
        let context_updates = Values::from(keys.map(|(key, value)| (key.to_owned(), value)));
        let outcome =
            Outcome { context_updates, notes: Some(urls.join(", ")), ..Outcome::success() };
        Ok(StepResult::new(outcome, Some(Output::Report(urls.join("\n")))))
    }
}

/// The address and the number of each repository's.
async fn open(
    step: &Step<'_>,
    cancel: &CancellationToken,
) -> Result<Vec<(String, Value)>, Trouble> {
    let (node, repos) = (step.node, &step.site.repos);
    let render = |name, source: &Option<String>| {
        let text = source.as_deref().map(|it| step.render(name, it)).transpose()?;
        Ok::<_, Fault>(text.map(|it| it.trim().to_owned()).filter(|it| !it.is_empty()))
    };
    let goal = step.pending.position.context.text("goal").trim().to_owned();
    let title =
        render("title", &node.proposal.title)?.or_else(|| goal.lines().next().map(str::to_owned));
    let title = title.unwrap_or_else(|| format!("Changes from run {}", step.site.link.run));
    let (body, base) =
        (render("body", &node.body)?.unwrap_or(goal), render("base", &node.proposal.base)?);

    let (hold, mut opened) = (step.hold().await?, Vec::new());
    for checkout in hold.checkouts() {
        // The user's own checkout may hold work of theirs.
        if checkout.name().is_some() && step.stage(&checkout).await? {
            checkout.commit(&title, Ceremony::Usual(cancel)).await?;
        } else if checkout.has_changes().await? {
            step.warn("uncommitted changes are not in the pull request".to_owned());
        }
        if checkout.new_tip().await?.is_none() {
            continue;
        }
        let remote = checkout.remote(repos.section(&checkout), &repos.forges, cancel).await?;
        let forge = repos.forges.of(&remote.address)?;
        let base = match &base {
            Some(base) => base.clone(),
            None => remote.usual_base().await?,
        };
        if base == remote.branch {
            let message = format!(
                "the checkout is on {base}, which is the pull request's base; use \
                 `workspace=worktree`, or another branch"
            );
            return Err(Fault::error(FaultKind::Forge, message).into());
        }
        let ([is_ahead, has_the_users], was_pushed) =
            (remote.ahead_of(&base).await?, remote.was_pushed().await?);
        if is_ahead {
            remote.push().await?;
        } else if !was_pushed {
            continue;
        }
        if is_ahead && has_the_users {
            step.warn(format!(
                "the pull request also holds the commits that the run started from, which are not \
                 pushed to {base}"
            ));
        }
        let request = Request {
            head: &remote.branch,
            base: &base,
            title: &title,
            body: &body,
            is_draft: node.proposal.is_draft,
            pushed: was_pushed.then_some(&remote.head),
        };
        let found = cancel
            .run_until_cancelled(forge.find(&request, is_ahead))
            .await
            .ok_or(Halt::Cancelled)??;
        opened.extend(found.map(|it| (it.url, it.number)));
    }
    Ok(opened)
}
