//! The library's async entry: its options, its budget and cancellation.

use std::time::Duration;

use orchestra::{Answer, CancellationToken, Orchestra, RunOptions, RunReport};
use serde_json::json;

use crate::support::{Project, wait_until};

const GATE: &str = r#"ask [shape=hexagon, label="Which?"]; left [shape=diamond]
    right [shape=diamond]; start -> ask; ask -> left [label=Left]; ask -> right [label=Right]
    {left right} -> exit"#;

fn orchestra(project: &Project) -> Orchestra {
    Orchestra::new().home(project.home())
}

/// The tests' current folder is this repository, so no run may make a worktree of it.
fn options() -> RunOptions {
    RunOptions::new().workspace("here")
}

async fn run(project: &Project, options: RunOptions) -> RunReport {
    orchestra(project).run_async(project.path("p.dot"), options).await.unwrap()
}

/// A pipeline whose command writes its process id to `pid`, then sleeps unless `done` exists.
fn sleeper() -> Project {
    let project = Project::empty();
    let script = format!(
        "cd '{}'; echo $$ > pid; test -e done || exec sleep 60",
        project.path("").display()
    );
    project.file(
        "p.dot",
        format!(
            r#"digraph p {{ start [shape=Mdiamond]; exit [shape=Msquare]
            a [shape=parallelogram, script="{script}"]; start -> a -> exit }}"#
        ),
    )
}

async fn command_has_started(project: &Project) {
    let started = async {
        while !project.read("pid").ends_with('\n') {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(30), started).await.unwrap();
}

#[tokio::test]
async fn a_run_takes_inputs_and_answers_in_a_spawned_task() {
    let project = Project::with(GATE);
    let options = options().input("goal", "Choose").answer("ask", Answer::new("Right"));
    // `spawn` compiles only if the future is `Send`, which a multi-thread runtime needs.
    let report = tokio::spawn(async move { run(&project, options).await }).await.unwrap();
    assert_eq!(report.json()["path"], json!(["start", "ask", "right", "exit"]));
    assert_eq!(report.json()["context"]["goal"], "Choose");
}

#[tokio::test]
async fn a_paused_run_is_resumed_with_new_options() {
    let project = Project::with(GATE);
    let paused = run(&project, options()).await;
    assert_eq!(paused.json()["status"], "paused");
    let answered = RunOptions::new().answer("ask", Answer::new("Left"));
    let resumed = orchestra(&project).resume_async(paused.id(), answered).await.unwrap();
    assert_eq!(resumed.json()["path"], json!(["start", "ask", "left", "exit"]));
    let again = orchestra(&project).resume_async(paused.id(), RunOptions::new()).await.unwrap();
    assert!(again.succeeded());
}

#[tokio::test]
async fn a_simulation_runs_no_command() {
    let project = sleeper();
    assert!(run(&project, options().simulate(true)).await.succeeded());
    assert_eq!(project.read("pid"), "");
}

#[tokio::test]
async fn a_scripted_run_pauses_at_its_budget() {
    let project = Project::with(
        r#"nap [shape=parallelogram, script="sleep 0.3"]; a [prompt=Go, backend=direct]
        start -> nap -> a -> exit"#,
    )
    .file("script.yaml", "nodes: {a: [{reply: Done.}]}");
    let scripted = options().script(project.path("script.yaml"));
    let paused = run(&project, scripted.max_time(Duration::from_millis(100))).await;
    assert_eq!(paused.json()["pause"]["kind"], "time");
    let more_time = RunOptions::new().max_time(Duration::from_secs(3600));
    let resumed = orchestra(&project).resume_async(paused.id(), more_time).await.unwrap();
    assert_eq!(resumed.json()["context"]["nodes.a.response"], "Done.");
}

#[tokio::test]
async fn invalid_options_are_refused_before_anything_runs() {
    let project = Project::with(GATE);
    let cases = [
        (options().max_cost(-1.0), "`max_cost`: expected dollars"),
        (options().max_cost(f64::NAN), "`max_cost`: expected dollars"),
        (options().backend("oracle"), "`backend`: expected"),
        (options().workspace("there"), "`workspace`: expected worktree or here"),
        (options().input("a b", "c"), "`a b` cannot be an input's name"),
        (options().from_node("ask"), "only for a resumed run"),
    ];
    for (options, expected) in cases {
        let error =
            orchestra(&project).run_async(project.path("p.dot"), options).await.unwrap_err();
        assert!(error.to_string().contains(expected), "{error}");
    }
    let simulated = RunOptions::new().simulate(true);
    let error = orchestra(&project).resume_async("last", simulated).await.unwrap_err();
    assert!(error.to_string().contains("only for a new run"), "{error}");
    assert!(project.has_no_home());
}

#[tokio::test]
async fn cancellation_ends_the_command_and_the_run_can_be_resumed() {
    let (project, token) = (sleeper(), CancellationToken::new());
    let cancel = async {
        command_has_started(&project).await;
        token.cancel();
    };
    let (report, ()) = tokio::join!(run(&project, options().cancellation(token.clone())), cancel);
    assert_eq!(report.json()["status"], "cancelled");
    assert!(!project.process_in("pid").is_alive());

    project.write("done", "");
    let resumed = orchestra(&project).resume_async(report.id(), RunOptions::new()).await.unwrap();
    assert!(resumed.succeeded());
}

#[tokio::test]
async fn dropping_the_future_cancels_the_run_but_not_the_callers_token() {
    let (project, token) = (sleeper(), CancellationToken::new());
    tokio::select! {
        report = run(&project, options().cancellation(token.clone())) => panic!("{report:?}"),
        () = command_has_started(&project) => {}
    }
    let command = project.process_in("pid");
    wait_until("the command's end", || !command.is_alive());
    wait_until("the run's end", || {
        project.orchestra("status --all --json").stdout.contains(r#""status":"cancelled""#)
    });
    assert!(!token.is_cancelled());
}
