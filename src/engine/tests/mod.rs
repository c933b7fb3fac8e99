//! Cuts generated runs short, resumes them, and expects the run that was never cut.

mod generate;

use std::path::Path;
use std::sync::{Arc, Mutex};

use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};
use serde_json::{Value, json};

use self::generate::{Case, cases};
use super::{Engine, Observer, Options, Run};
use crate::machine::State;
use crate::model::{Event, ForkKind, RunStatus, ScopeId, Turn};
use crate::store::Head;
use crate::view::Summary;

const CASES: u32 = 96;
const SEED: [u8; 32] = *b"cut, resume, and expect the same";

#[derive(Default)]
struct Commits(Mutex<Vec<Turn>>);

impl Observer for Commits {
    fn recorded(&self, turns: &[Turn], _: &State) {
        self.0.lock().unwrap().extend_from_slice(turns);
    }
}

async fn drive(run: Run) -> (State, Vec<Turn>) {
    let commits = Arc::new(Commits::default());
    let finished = run.drive(commits.clone(), std::future::pending()).await.unwrap();
    (finished.state, std::mem::take(&mut commits.0.lock().unwrap()))
}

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
    let (pipeline, script) = (folder.join("p.dot"), folder.join("script.yaml"));
    case.files.iter().for_each(|(name, text)| std::fs::write(folder.join(name), text).unwrap());
    let engine = Engine {
        home: folder.join("home"),
        cwd: folder.to_owned(),
        tools: crate::tools::Registry::new(&[]).unwrap(),
        extensions: Default::default(),
        staging: Default::default(),
    };
    let options = Options {
        script: Some(script.display().to_string()),
        auto_approve: true,
        ..Options::default()
    };
    let (whole, turns) = drive(engine.start(&pipeline, &options).await.unwrap()).await;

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
    let config = Config {
        cases: CASES,
        failure_persistence: None,
        max_shrink_iters: 64,
        ..Config::default()
    };
    let mut runner =
        TestRunner::new_with_rng(config, TestRng::from_seed(RngAlgorithm::ChaCha, &SEED));
    let seen = Mutex::new(Vec::new());
    let outcome = runner.run(&cases(), |case| {
        // Paused, so that a backoff takes no time.
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .start_paused(true)
            .build()
            .unwrap();
        let folder = tempfile::tempdir().unwrap();
        let turns = runtime.block_on(check(&case, folder.path()));
        seen.lock().unwrap().extend(turns);
        Ok(())
    });
    outcome.unwrap();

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
