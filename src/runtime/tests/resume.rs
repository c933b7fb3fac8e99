//! Cuts generated runs short, resumes them, and expects the run that was never cut.

use std::path::Path;
use std::sync::Mutex;

use serde_json::{Value, json};

use super::{GeneratedRun, drive, engine_for, for_generated_cases, run};
use crate::machine::State;
use crate::model::{Event, EventRecord, FanOutKind, RunStatus, ScopeId};
use crate::report::Summary;
use crate::runtime::Options;
use crate::store::Head;

fn result(state: &State) -> Value {
    let (summary, path) = (Summary::of(state), state.path().collect::<Vec<_>>());
    json!({"path": path, "context": state.scope_data().context, "status": summary.status, "failure": summary.failure})
}

/// Every model call with its prompt, every tool call, every answer, and every step that ended.
fn work<'a>(records: impl IntoIterator<Item = &'a EventRecord>) -> Vec<String> {
    let done = records.into_iter().filter_map(|record| {
        let what = match &record.event {
            Event::AgentTurn(call) => json!([call.turn_number, call.messages, call.tool_calls]),
            Event::ToolEnded(ended) => json!(ended.call),
            Event::Answered { answer, .. } => json!(answer),
            Event::StepEnded(ended) => json!(ended.outcome),
            _ => return None,
        };
        let step = record.event.step()?;
        Some(json!([step.name(), step.item, step.visit, step.attempt, what]).to_string())
    });
    // Concurrent work may end in any order, which also decides the numbers of its scopes.
    let mut done: Vec<_> = done.collect();
    done.sort();
    done
}

/// Cuts the run after every record, and so after every commit. Returns the records of the whole run.
async fn check(case: &GeneratedRun, folder: &Path) -> Vec<EventRecord> {
    let engine = engine_for(case, folder);
    let (whole, records) = run(&engine).await;

    let history = engine.history().unwrap();
    for cut in 1..records.len() {
        let id = crate::model::RunId(format!("cut{cut}."));
        history
            .store
            .append(&id, "", Head::default(), &records[..cut], &Summary::of(&whole))
            .unwrap();
        let run = engine.resume(&id.0, None, &Options::default()).await.unwrap().unwrap();
        let (resumed, rest) = drive(run).await;
        assert_eq!(result(&resumed), result(&whole), "cut after turn {cut}");
        let (again, once) = (work(records[..cut].iter().chain(&rest)), work(&records));
        again
            .iter()
            .zip(&once)
            .for_each(|(again, once)| assert_eq!(again, once, "cut after turn {cut}"));
        assert_eq!(again.len(), once.len(), "cut after turn {cut}");
        let (stored, _) = history.fold(&id, |_| {}).unwrap();
        assert_eq!(result(&stored), result(&whole), "read back after a cut at turn {cut}");
    }
    records
}

#[test]
fn a_run_cut_anywhere_resumes_to_the_same_end_and_repeats_no_work() {
    let seen = Mutex::new(Vec::new());
    for_generated_cases(96, b"cut, resume, and expect the same", async |case, folder| {
        let records = check(case, folder).await;
        seen.lock().unwrap().extend(records);
    });

    // Check that the generator still produces each kind of event that this test is meant to cover.
    let seen = seen.into_inner().unwrap();
    let reaches = |is: fn(&Event) -> bool| seen.iter().any(|record| is(&record.event));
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
    assert!(reaches(|it| matches!(it, Event::GoalGateUnmet { .. })));
    assert!(reaches(|it| matches!(it, Event::Answered { .. })));
    assert!(reaches(|it| matches!(it, Event::Joined { outcome, .. } if outcome.is_fail())));
    assert!(reaches(|it| matches!(it, Event::Joined { outcome, .. } if !outcome.is_fail())));
    let fan_outs = seen.iter().filter_map(|record| {
        if let Event::FannedOut(fan_out) = &record.event { Some(fan_out) } else { None }
    });
    let nested: Vec<_> = fan_outs
        .filter(|fan_out| fan_out.scope != ScopeId::ROOT)
        .map(|fan_out| &fan_out.kind)
        .collect();
    assert!(nested.iter().any(|it| matches!(it, FanOutKind::Branches { .. })));
    assert!(nested.iter().any(|it| matches!(it, FanOutKind::Items { .. })));
    assert!(nested.iter().any(|it| matches!(it, FanOutKind::Child { .. })));
}
