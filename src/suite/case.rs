//! Runs one case.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use super::coverage::Taken;
use super::expect::Seen;
use super::file::{Case, Suite};
use super::scratch::Scratch;
use super::{Order, Verdict};
use crate::engine::{Engine, Observer};
use crate::handler::Staging;
use crate::machine::State;
use crate::model::{FaultKind, RunStatus, Turn, distinct, text};
use crate::view::{Summary, Timeline};

struct Watcher(Mutex<(Timeline, Taken)>);

impl Observer for Watcher {
    fn recorded(&self, turns: &[Turn], _: &State) {
        let (timeline, taken) = &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        for turn in turns {
            timeline.add(turn);
            taken.add(&turn.event);
        }
    }
}

/// `earlier` is what the case that this one comes after has left, unless that one failed.
pub(super) fn run_with_followers(
    engine: &Engine,
    suite: &Suite,
    at: usize,
    earlier: Option<&Scratch>,
    order: &Order,
    heard: &mut dyn FnMut(usize, Verdict),
) {
    let (case, began) = (&suite.cases[at], Instant::now());
    let (file, name, (passed, mismatches, error, path, failure, failed_calls, elapsed, edges)) =
        (suite.source.name.clone(), case.name.clone(), Default::default());
    let mut verdict = Verdict {
        file,
        name,
        passed,
        mismatches,
        error,
        path,
        failure,
        failed_calls,
        elapsed,
        edges,
    };
    let ran =
        match (tokio::runtime::Builder::new_current_thread().enable_all().build(), &case.after) {
            (_, Some(after)) if earlier.is_none() => {
                Err(format!("it comes after `{after}`, which failed"))
            }
            (Ok(runtime), _) => {
                runtime.block_on(run(engine, suite, case, earlier, order, &mut verdict))
            }
            (Err(error), _) => Err(format!("cannot start: {error}")),
        };
    let left =
        ran.map_err(|why| verdict.error = Some(why)).ok().filter(|_| verdict.mismatches.is_empty());
    heard(at, Verdict { passed: left.is_some(), elapsed: began.elapsed(), ..verdict });
    for next in suite
        .followers(Some(at))
        .filter(|&next| !order.stop.is_cancelled() && suite.leads_to(next, order.wanted))
    {
        run_with_followers(engine, suite, next, left.as_ref(), order, heard);
    }
}

async fn run(
    engine: &Engine,
    suite: &Suite,
    case: &Case,
    earlier: Option<&Scratch>,
    order: &Order<'_>,
    verdict: &mut Verdict,
) -> Result<Scratch, String> {
    let scratch = Scratch::new(&suite.repos, earlier, &case.files).await?;
    if let Some(setup) = &case.setup {
        scratch
            .shell(setup, &scratch.folder)
            .await
            .map_err(|why| format!("its setup failed: {why}"))?;
    }
    let (options, timeout) =
        case.options_of_the_run().and_then(|it| Ok((it, case.timeout()?))).map_err(|it| it.1)?;
    let staging = Staging {
        is_offline: case.options.network != Some(true),
        ignores_files: case.options.check_files == Some(false),
        ..Staging::default()
    };
    let run = match engine
        .rehearse(
            &suite.target,
            [&scratch.home, &scratch.folder],
            case.nodes.clone(),
            staging,
            &options,
        )
        .await
    {
        Ok(run) => run,
        Err(error) => return case.expect.excuse(&error.to_string()).map(|()| scratch),
    };
    let watcher = Arc::new(Watcher(Mutex::new((Timeline::whole(), Taken::default()))));
    let deadline = async {
        let _ = tokio::time::timeout(timeout, order.stop.cancelled()).await;
        RunStatus::Cancelled
    };
    let finished = run.drive(watcher.clone(), deadline).await.map_err(|error| error.to_string())?;
    let (timeline, taken) =
        std::mem::take(&mut *watcher.0.lock().unwrap_or_else(PoisonError::into_inner));
    let (state, summary) = (&finished.state, Summary::of(&finished.state));
    verdict.edges = taken;
    verdict.path = state.path().map(ToString::to_string).collect();
    let failure =
        summary.failure.as_ref().map(|it| format!("failed at {}: {}", it.node, it.reason));
    verdict.failure =
        failure.or(summary.pause.as_ref().map(|it| format!("paused: {}", it.message)));
    if summary.status == RunStatus::Cancelled {
        return Err(format!(
            "it was still running after {}; `options: {{timeout}}` allows more",
            text::duration(timeout)
        ));
    }
    let calls = timeline.steps.iter().flat_map(|step| {
        step.turns.iter().flat_map(|turn| &turn.tool_calls).map(move |call| (step, call))
    });
    let failed = calls.filter(|(_, it)| it.result.is_error);
    verdict.failed_calls = failed
        .map(|(step, it)| {
            format!("{}: {}: {}", step.step, it.call.name, text::one_line(&it.result.output, 200))
        })
        .collect();
    check_the_script(case, state, &timeline)?;
    verdict.mismatches = case
        .expect
        .compare(&Seen { finished: &finished, timeline: &timeline, scratch: &scratch })
        .await;
    scratch.take_in(state).await.map(|()| scratch)
}

/// A case must not pass on a reply that nobody wrote, or without an entry that it has.
fn check_the_script(case: &Case, state: &State, timeline: &Timeline) -> Result<(), String> {
    let culprit = state.failure().filter(|_| case.expect.names_a_failure());
    let mut faults = timeline.steps.iter().filter_map(|step| step.fault());
    if let Some(fault) = faults.find(|it| {
        it.kind == FaultKind::Script && culprit.is_none_or(|culprit| culprit.fault != **it)
    }) {
        return Err(fault.message.clone());
    }
    for (node, item) in case.own_items.iter() {
        let steps = timeline
            .steps
            .iter()
            .map(|it| &it.step)
            .filter(|it| it.node.as_str() == node || it.name().as_str() == node);
        let ids = distinct(steps.filter_map(|it| it.item.as_ref()));
        if !ids.is_empty() && !ids.iter().any(|id| id == item) {
            return Err(format!("no item fits `{node}[{item}]`; the ids were: {}", ids.join("; ")));
        }
    }
    Ok(())
}
