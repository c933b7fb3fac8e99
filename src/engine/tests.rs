//! Cuts generated runs short, resumes them, and expects the run that was never cut.

use std::path::Path;
use std::sync::{Arc, Mutex};

use proptest::prelude::*;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};
use serde_json::{Value, json};

use super::{Engine, Observer, Options, Run};
use crate::machine::State;
use crate::model::{Event, RunStatus, Turn};
use crate::store::Head;
use crate::view::Summary;

const CASES: u32 = 64;
const SEED: [u8; 32] = *b"cut, resume, and expect the same";

/// `NEXT`, here and below, stands for a node that the generator picks.
const NODE_ATTRIBUTES: [&str; 14] = [
    "",
    "",
    "max_retries=2",
    "max_retries=1, allow_partial=true",
    "goal_gate=true, retry_target=NEXT",
    "goal_gate=true, on_failure=continue",
    "on_failure=continue",
    "retry_target=NEXT",
    "auto_status=true",
    "fidelity=full",
    "fidelity=full, thread_id=t, max_retries=1",
    "max_turns=2, on_failure=continue",
    r#"set.n="{{ n | default(0) + 1 }}""#,
    r#"set.seen="{{ last_response | default('') }}/{{ tool.output | default('') }}""#,
];

const EDGE_ATTRIBUTES: [&str; 9] = [
    r#"condition="outcome=fail""#,
    r#"condition="outcome!=success""#,
    r#"condition="outcome=success", max_visits=2"#,
    r#"condition="outcome=retry""#,
    r#"condition="n < 2""#,
    r#"condition="mood=odd", loop_restart=true"#,
    r#"condition="outcome=fail", loop_restart=true"#,
    "label=Again",
    "weight=1, max_visits=2",
];

fn replies() -> Vec<Value> {
    let texts = [
        "outcome: success",
        "outcome: success",
        "mood: odd\noutcome: success",
        "No verdict here.",
        r#"{"outcome": "fail"}"#,
        r#"{"outcome": "retry"}"#,
        r#"{"preferred_label": "Again", "context_updates": {"list": [1, 2]}}"#,
    ];
    let errors = ["rate_limit", "auth"].map(|kind| json!({"error": kind}));
    // They give the same results whatever the folder holds, since all the cuts share one.
    let calls = json!([
        {"tool": "write-file", "path": "f", "content": "x"},
        {"tool": "read-file", "path": "f"},
        {"tool": "no-such-tool"},
    ]);
    let agents = [
        json!({"calls": calls, "reply": "outcome: success"}),
        json!({"turns": [{"calls": calls}, {"reply": "Hm."}, {"calls": calls}], "reply": "outcome: fail"}),
    ];
    texts.into_iter().map(Value::from).chain(errors).chain(agents).collect()
}

#[derive(Debug)]
struct Case {
    dot: String,
    script: String,
}

fn cases() -> impl Strategy<Value = Case> {
    use prop::collection::vec;
    use prop::sample::select;
    let edges = vec((select(&EDGE_ATTRIBUTES[..]), 0..100_usize), 0..3);
    let entries = (vec(select(replies()), 1..4), vec(select(&[0, 0, 1][..]), 1..4));
    let node = (0..5_u8, select(&NODE_ATTRIBUTES[..]), 0..100_usize, edges, entries);
    vec(node, 2..7).prop_map(|nodes| {
        let name = |at: usize| if at < nodes.len() { format!("n{at}") } else { "exit".to_owned() };
        let mut dot = "digraph { goal=g; max_node_visits=3; default_max_retries=1\n\
                       start [shape=Mdiamond]; exit [shape=Msquare]; start -> n0\n"
            .to_owned();
        let mut script = json!({"nodes": {}});
        for (at, (kind, attributes, target, edges, (replies, codes))) in nodes.iter().enumerate() {
            let id = name(at);
            let shape = match kind {
                0 => "shape=diamond",
                1 | 2 => {
                    let stubs = codes
                        .iter()
                        .enumerate()
                        .map(|(n, code)| json!({"exit": code, "output": format!("{id}.{n}")}));
                    script["nodes"][&id] = stubs.collect();
                    "shape=parallelogram, tool_command=stubbed"
                }
                _ => {
                    script["nodes"][&id] = json!(replies);
                    r#"prompt="Visit {{ internal.node_visit_count }}""#
                }
            };
            let attributes = attributes.replace("NEXT", &name(target % nodes.len()));
            dot += &format!("{id} [{shape}, {attributes}]; {id} -> {} [label=On]\n", name(at + 1));
            for (attributes, target) in edges {
                dot += &format!("{id} -> {} [{attributes}]\n", name(target % (nodes.len() + 1)));
            }
        }
        Case { dot: dot + "}", script: script.to_string() }
    })
}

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

/// Every model call with its prompt, every tool call, and every step that ended.
fn work<'a>(turns: impl IntoIterator<Item = &'a Turn>) -> Vec<Value> {
    let done = turns.into_iter().filter_map(|turn| match &turn.event {
        Event::AgentTurn(call) => Some(json!(call)),
        Event::ToolEnded(ended) => Some(json!([ended.step, ended.call])),
        Event::StepEnded(ended) => Some(json!([ended.step, ended.outcome])),
        _ => None,
    });
    // Calls that only read may end in either order.
    let (mut results, others): (Vec<_>, Vec<_>) = done.partition(|it| it[1].is_u64());
    results.sort_by_key(Value::to_string);
    [others, results].concat()
}

/// Cuts after every turn, which takes in every commit. Returns the turns of the whole run.
async fn check(case: &Case, folder: &Path) -> Vec<Turn> {
    let (pipeline, script) = (folder.join("p.dot"), folder.join("script.yaml"));
    std::fs::write(&pipeline, &case.dot).unwrap();
    std::fs::write(&script, &case.script).unwrap();
    let engine = Engine {
        home: folder.join("home"),
        cwd: folder.to_owned(),
        tools: crate::tools::Registry::new(&[]).unwrap(),
        extensions: Default::default(),
    };
    let options = Options { script: Some(script.display().to_string()), ..Options::default() };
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
        assert_eq!(work(turns[..cut].iter().chain(&rest)), work(&turns), "cut after turn {cut}");
        let (stored, _) = history.fold(&id, |_| {}).unwrap();
        assert_eq!(result(&stored), result(&whole), "read back after a cut at turn {cut}");
    }
    turns
}

#[test]
fn a_run_cut_anywhere_resumes_to_the_same_end_and_repeats_no_work() {
    let config = Config { cases: CASES, failure_persistence: None, ..Config::default() };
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
}
