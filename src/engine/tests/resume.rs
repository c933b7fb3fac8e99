//! Cuts generated runs short, resumes them, and expects the run that was never cut.

use std::path::Path;
use std::sync::Mutex;

use serde_json::{Value, json};

use super::{Case, drive, engine_for, for_generated_cases, run};
use crate::engine::Options;
use crate::machine::State;
use crate::model::{Event, ForkKind, RunStatus, ScopeId, Turn};
use crate::store::Head;
use crate::view::Summary;

fn result(state: &State) -> Value {
    let (summary, path) = (Summary::of(state), state.path().collect::<Vec<_>>());
    json!({"path": path, "context": state.position().context, "status": summary.status, "failure": summary.failure})
}

/// Every model call with its prompt, every tool call, every answer, and every step that ended.
fn work<'a>(turns: impl IntoIterator<Item = &'a Turn>) -> Vec<String> {
    let done = turns.into_iter().filter_map(|turn| {
        let what = match &turn.event {
            Event::AgentTurn(call) => json!([call.turn_number, call.messages, call.tool_calls]),
            Event::ToolEnded(ended) => json!(ended.call),
            Event::Answered { answer, .. } => json!(answer),
            Event::StepEnded(ended) => json!(ended.outcome),
            _ => return None,
        };
        let step = turn.event.step()?;
        Some(json!([step.name(), step.item, step.visit, step.attempt, what]).to_string())
    });
    // Work that goes on at once may end in any order, which also decides the numbers of its scopes.
    let mut done: Vec<_> = done.collect();
    done.sort();
    done
}

/// Cuts after every turn, which takes in every commit. Returns the turns of the whole run.
async fn check(case: &Case, folder: &Path) -> Vec<Turn> {
    let engine = engine_for(case, folder);
    let (whole, turns) = run(&engine).await;

    let history = engine.history().unwrap();
    for cut in 1..turns.len() {
        let id = crate::model::RunId(format!("cut{cut}."));
        history
            .store
            .append(&id, "", Head::default(), &turns[..cut], &Summary::of(&whole))
            .unwrap();
        let run = engine.resume(&id.0, None, &Options::default()).await.unwrap().unwrap();
        let (resumed, rest) = drive(run).await;
        assert_eq!(result(&resumed), result(&whole), "cut after turn {cut}");
        let (again, once) = (work(turns[..cut].iter().chain(&rest)), work(&turns));
        again
            .iter()
            .zip(&once)
            .for_each(|(again, once)| assert_eq!(again, once, "cut after turn {cut}"));
        assert_eq!(again.len(), once.len(), "cut after turn {cut}");
        let (stored, _) = history.fold(&id, |_| {}).unwrap();
        assert_eq!(result(&stored), result(&whole), "read back after a cut at turn {cut}");
    }
    turns
}

#[test]
fn a_run_cut_anywhere_resumes_to_the_same_end_and_repeats_no_work() {
    let seen = Mutex::new(Vec::new());
    for_generated_cases(96, b"cut, resume, and expect the same", async |case, folder| {
        let turns = check(case, folder).await;
        seen.lock().unwrap().extend(turns);
    });

    // The generator is worth something only while it reaches all of these.
    let seen = seen.into_inner().unwrap();
    let reaches = |is: fn(&Event) -> bool| seen.iter().any(|turn| is(&turn.event));
    assert!(reaches(
        |it| matches!(it, Event::RunStopped(stop) if stop.status == RunStatus::Succeeded)
    ));
    assert!(reaches(
        |it| matches!(it, Event::RunStopped(stop) if stop.status == RunStatus::Failed)
    ));
    assert!(reaches(|it| matches!(it, Event::StepEnded(ended) if ended.retry_at.is_some())));
    assert!(reaches(|it| matches!(it, Event::AgentTurn(call) if call.turn_number == 2)));
    assert!(reaches(|it| matches!(it, Event::Routed { restart_keeping: Some(_), .. })));
    assert!(reaches(|it| matches!(it, Event::ToolEnded(_))));
    assert!(reaches(
        |it| matches!(it, Event::StepStarted(it) if it.thread.is_some() && it.step.visit > 1)
    ));
    assert!(reaches(|it| matches!(it, Event::TurnedBack { .. })));
    assert!(reaches(|it| matches!(it, Event::Answered { .. })));
    assert!(reaches(|it| matches!(it, Event::Joined { outcome, .. } if outcome.is_fail())));
    assert!(reaches(|it| matches!(it, Event::Joined { outcome, .. } if !outcome.is_fail())));
    let forks = seen
        .iter()
        .filter_map(|turn| if let Event::Forked(fork) = &turn.event { Some(fork) } else { None });
    let nested: Vec<_> =
        forks.filter(|fork| fork.scope != ScopeId::ROOT).map(|fork| &fork.kind).collect();
    assert!(nested.iter().any(|it| matches!(it, ForkKind::Branches { .. })));
    assert!(nested.iter().any(|it| matches!(it, ForkKind::Items { .. })));
    assert!(nested.iter().any(|it| matches!(it, ForkKind::Child { .. })));
}
