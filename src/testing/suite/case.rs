//! Runs one test case, and then the cases that come `after` it.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use super::coverage::TakenEdges;
use super::expect::CaseRun;
use super::file::{Case, Suite};
use super::scratch::Scratch;
use super::{SuiteOptions, Verdict};
use crate::env::Restrictions;
use crate::machine::State;
use crate::model::{EventRecord, FaultKind, RunStatus, distinct, text};
use crate::report::{Summary, Timeline};
use crate::runtime::{Engine, Observer};
use crate::testing::test_run::start_test;
use crate::timer;

struct CaseObserver(Mutex<(Timeline, TakenEdges)>);

impl Observer for CaseObserver {
    fn recorded(&self, records: &[EventRecord], _: &State) {
        let (timeline, taken) = &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        for record in records {
            timeline.add(record);
            taken.add(&record.event);
        }
    }
}

/// `earlier` is the repository left by the case that this one comes `after`; `None` if that case
/// failed.
pub(super) fn run_with_followers(
    engine: &Engine,
    suite: &Suite,
    index: usize,
    earlier: Option<&Scratch>,
    suite_options: &SuiteOptions,
    on_result: &mut dyn FnMut(usize, Verdict),
) {
    let case = &suite.cases[index];
    let began = Instant::now();
    let mut verdict =
        Verdict { file: suite.source.name.clone(), name: case.name.clone(), ..Verdict::default() };
    let ran =
        match (tokio::runtime::Builder::new_current_thread().enable_all().build(), &case.after) {
            (_, Some(after)) if earlier.is_none() => {
                Err(format!("it comes after `{after}`, which failed"))
            }
            (Ok(runtime), _) => {
                runtime.block_on(run(engine, suite, case, earlier, suite_options, &mut verdict))
            }
            (Err(error), _) => Err(format!("cannot start: {error}")),
        };
    let left = match ran {
        Ok(scratch) if verdict.mismatches.is_empty() => Some(scratch),
        Ok(_) => None,
        Err(why) => {
            verdict.error = Some(why);
            None
        }
    };
    on_result(index, Verdict { passed: left.is_some(), elapsed: began.elapsed(), ..verdict });
    for next in suite.followers(Some(index)).filter(|&next| {
        !suite_options.stop.is_cancelled() && suite.is_needed(next, suite_options.wanted)
    }) {
        run_with_followers(engine, suite, next, left.as_ref(), suite_options, on_result);
    }
}

async fn run(
    engine: &Engine,
    suite: &Suite,
    case: &Case,
    earlier: Option<&Scratch>,
    suite_options: &SuiteOptions<'_>,
    verdict: &mut Verdict,
) -> Result<Scratch, String> {
    let scratch = Scratch::new(suite, earlier, &case.files).await?;
    if let Some(setup) = &case.setup {
        scratch
            .confined_shell(setup, &scratch.folder)
            .await
            .map_err(|why| format!("its setup failed: {why}"))?;
    }
    let (options, timeout) = case
        .run_options()
        .and_then(|it| Ok((it, case.timeout()?)))
        .map_err(|mistake| mistake.message)?;
    let restrictions = Restrictions {
        no_network: case.options.network != Some(true),
        ignores_files: case.options.check_files == Some(false),
        ..Restrictions::default()
    };
    let run = match start_test(
        engine,
        &suite.target,
        [&scratch.home, &scratch.folder],
        case.nodes.clone(),
        restrictions,
        &options,
    )
    .await
    {
        Ok(run) => run,
        Err(error) => return case.expect.check_refusal(&error.to_string()).map(|()| scratch),
    };
    let observer = Arc::new(CaseObserver(Mutex::new((Timeline::whole(), TakenEdges::default()))));
    let deadline = async {
        let _ = timer::timeout(timeout, suite_options.stop.cancelled()).await;
        RunStatus::Cancelled
    };
    let finished =
        run.drive(observer.clone(), deadline).await.map_err(|error| error.to_string())?;
    let (timeline, taken) =
        std::mem::take(&mut *observer.0.lock().unwrap_or_else(PoisonError::into_inner));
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
    check_script(case, state, &timeline)?;
    verdict.mismatches = case
        .expect
        .compare(&CaseRun { finished: &finished, timeline: &timeline, scratch: &scratch })
        .await;
    scratch.merge_worktree(state).await.map(|()| scratch)
}

/// Fails a case that needed a reply which its script lacks, or that has an entry for an item which
/// never ran.
fn check_script(case: &Case, state: &State, timeline: &Timeline) -> Result<(), String> {
    let expected_failure = if case.expect.names_a_failure() { state.failure() } else { None };
    let mut faults = timeline.steps.iter().filter_map(|step| step.fault());
    if let Some(fault) = faults.find(|it| {
        it.kind == FaultKind::Script
            && expected_failure.is_none_or(|expected_failure| expected_failure.fault != **it)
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
