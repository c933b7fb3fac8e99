//! `creates` and `must_write`: the paths that a step is required to produce.

mod creates;
mod digest;
mod must_write;

use std::path::PathBuf;

use self::creates::Creates;
use self::must_write::MustWrite;
use super::LocalEnvironment;
use crate::agent::{StepError, Suspend};
use crate::env::{Step, StepFiles, StepHandler};
use crate::lang::values;
use crate::model::{Fault, FaultKind, NodeType, Outcome, StepResult};

#[derive(Clone)]
struct RequiredPath {
    /// The path as the pipeline wrote it.
    name: String,
    absolute: PathBuf,
}

/// The paths in the list `source`, or none if the node does not have the attribute.
fn required_paths(
    env: &LocalEnvironment,
    step: &Step,
    attribute: &str,
    source: Option<&str>,
) -> Result<Vec<RequiredPath>, Fault> {
    let Some(source) = source else { return Ok(Vec::new()) };
    let list = step.render(attribute, source)?;
    let cwd = env.cwd(step)?;
    let paths: Vec<_> = values::list(&list)
        .map(|name| RequiredPath {
            name: name.to_owned(),
            absolute: cwd.join(name).components().collect(),
        })
        .collect();
    // An empty list would always be satisfied, and would always skip the step.
    if paths.is_empty() {
        return Err(Fault::error(FaultKind::Template, format!("`{attribute}` names no path")));
    }
    Ok(paths)
}

/// Runs `work` on another thread, so that reading a large folder does not block other steps.
async fn in_background<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Fault> {
    tokio::task::spawn_blocking(work).await.map_err(|error| {
        Fault::error(FaultKind::System, format!("cannot check the required outputs: {error}"))
    })
}

/// Runs the handler, unless `creates` skips it, and fails the step if a required path is missing.
pub(super) async fn run_and_check(
    env: &LocalEnvironment,
    step: &Step<'_>,
    handler: &dyn StepHandler,
) -> Result<StepResult, StepError> {
    let (node, pending) = (step.node, step.pending);
    if env.ignores_files
        || pending.handler == NodeType::Items
        || !pending.handler.does_work()
        || (node.creates.is_none() && node.must_write.is_none())
    {
        return handler.run(step).await;
    }
    let created = required_paths(env, step, "creates", node.creates.as_deref())?;
    let written = required_paths(env, step, "must_write", node.must_write.as_deref())?;
    let required = [&created[..], &written[..]].concat();

    let creates = Creates::new(env, step, created);
    if creates.should_skip(step).await? {
        return Ok(Outcome::already_created().into());
    }
    let must_write = MustWrite::begin(env, step, written).await?;
    // The baselines must be durable before the step can change the files.
    step.driver().wait_until_durable().await?;
    creates.begin().await?;

    let mut result = handler.run(step).await;
    if !matches!(result, Err(StepError::Suspend(_))) {
        // Check after a failure too, because what this attempt wrote counts for the next.
        let unwritten = must_write.check(step).await?;
        // A promised file must come through the join, even if git ignores it.
        if let Some(tree) = env.tree(step).filter(|_| !pending.location.trees.is_empty()) {
            let mut tree = tree.lock().await;
            required.iter().for_each(|path| tree.keep(&path.absolute));
        }
        if let Ok(StepResult { outcome, .. }) = &mut result
            && outcome.status.passes()
            && let Some(fault) = missing(&required)
                .or(unwritten.map(|message| Fault::failure(FaultKind::MissingOutput, message)))
        {
            *outcome = Outcome { chosen_edge: None, preferred_label: None, ..outcome.clone() }
                .failing(fault);
        }
    }
    let updated = match &result {
        // The step is waiting for a child pipeline or for a person.
        Err(StepError::Suspend(Suspend::Waiting)) => Ok(()),
        Ok(result) if result.outcome.status.passes() => creates.pass().await,
        _ => creates.fail().await,
    };
    // Do not lose the result over a marker. A stale marker only makes a later run repeat the step.
    if let Err(error) = updated {
        tracing::warn!(?error, "cannot update the markers of `creates`");
    }
    result
}

fn missing(paths: &[RequiredPath]) -> Option<Fault> {
    let missing = paths.iter().filter(|path| !path.absolute.exists());
    let missing_paths: Vec<_> = missing.map(|path| path.name.clone()).collect();
    if missing_paths.is_empty() {
        return None;
    }
    let message = format!("it did not make {}", missing_paths.join(", "));
    Some(Fault { missing_paths, ..Fault::failure(FaultKind::MissingOutput, message) })
}
