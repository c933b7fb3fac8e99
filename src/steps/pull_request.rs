//! The `pull_request` node.

use async_trait::async_trait;

use crate::agent::StepError;
use crate::env::{OpenedPullRequest, PullRequestDraft, Step, StepHandler};
use crate::model::{Fault, Outcome, Output, Status, StepResult, Values};

pub(super) struct PullRequestHandler;

#[async_trait]
impl StepHandler for PullRequestHandler {
    async fn run(&self, step: &Step<'_>) -> Result<StepResult, StepError> {
        let cancel = step.cancel.child_token();
        let open = async {
            let draft = render_draft(step)?;
            step.env().git().open_pull_requests(step, &draft, &cancel).await
        };
        let opened = step.with_timeout(&cancel, open).await?;
        Ok(result_of(step, &opened))
    }
}

/// The title and the body default to the run's goal.
fn render_draft(step: &Step<'_>) -> Result<PullRequestDraft, Fault> {
    let render = |attribute: &str, source: Option<&str>| {
        let text = step.render_optional(attribute, source)?;
        let text = text.map(|text| step.driver().redactor.text(&text).into_owned());
        Ok::<_, Fault>(text.map(|text| text.trim().to_owned()).filter(|text| !text.is_empty()))
    };
    let spec = step.node.pull_request();
    let goal = step.pending.scope_data.context.text("goal").trim().to_owned();
    let title = render("title", spec.and_then(|spec| spec.title.as_deref()))?
        .or_else(|| goal.lines().next().map(str::to_owned))
        .unwrap_or_else(|| format!("Changes from run {}", step.driver().run));
    Ok(PullRequestDraft {
        title,
        body: render("body", step.node.body())?.unwrap_or(goal),
        base: render("base", spec.and_then(|spec| spec.base.as_deref()))?,
        is_draft: spec.is_some_and(|spec| spec.is_draft),
    })
}

/// The result of a step that has opened these pull requests. With none, the step is skipped.
pub(crate) fn result_of(step: &Step<'_>, opened: &[OpenedPullRequest]) -> StepResult {
    let Some(first) = opened.first() else {
        let reason = "the branch holds no commit that its base lacks";
        step.warn(format!("no pull request was opened: {reason}"));
        let notes = Some(reason.to_owned());
        return Outcome { status: Status::Skipped, notes, ..Outcome::default() }.into();
    };
    let urls: Vec<_> = opened.iter().map(|request| request.url.clone()).collect();
    let context_updates = Values::from([
        ("pr.url".to_owned(), first.url.clone().into()),
        ("pr.number".to_owned(), first.number.clone()),
        ("pr.urls".to_owned(), urls.clone().into()),
    ]);
    let outcome = Outcome { context_updates, notes: Some(urls.join(", ")), ..Outcome::success() };
    StepResult::new(outcome, Some(Output::Report(urls.join("\n"))))
}
