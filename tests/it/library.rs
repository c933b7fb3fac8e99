//! What a program can add to Orchestra.

use std::path::Path;
use std::sync::{Arc, Mutex};

use orchestra::{
    Answer, AutoApproveInterviewer, CodergenBackend, Context, Error, Handler, Node, OnTurn,
    Orchestra, Outcome, Prompt, QueueInterviewer, RecordingInterviewer, Reply, RunReport,
    async_trait,
};
use serde_json::json;

use crate::support::{Project, Ran};

fn example(project: &Project, arguments: &str) -> Ran {
    let program = Path::new(env!("CARGO_BIN_EXE_orchestra")).with_file_name("examples/extensions");
    project.keep(project.program(program.to_str().unwrap()).args(arguments.split(' '))).finish()
}

fn run(orchestra: Orchestra, project: &Project) -> RunReport {
    orchestra.home(project.home()).run(project.path("p.dot"), &[]).unwrap()
}

#[test]
fn the_example_uses_every_extension_in_one_run() {
    let project = Project::with(
        r#"hello [type=shout]; back [backend=mirror, prompt="{{ nodes.hello.output }}"]
        ask [shape=hexagon, label="Mend the typo?"]; start -> hello -> back -> ask -> exit"#,
    );
    let ran = example(&project, "run p.dot --json");
    ran.succeeds().holds("letters", 5).holds("nodes.back.response", "OLLEH");
    ran.holds("nodes.back.cost_usd", 0.01).says("heard: ask has ended");
    assert!(!ran.stderr.contains("warning"), "{}", ran.stderr);
}

#[test]
fn a_handlers_fail_and_its_error_stop_the_run() {
    for (text, kind) in [("{{ '' }}", "reported"), ("{{ nothing }}", "handler")] {
        let project =
            Project::with(&format!(r#"a [type=shout, text="{text}"]; start -> a -> exit"#));
        example(&project, "run p.dot --json").fails_at("a", kind);
    }
}

#[test]
fn a_lint_rule_names_the_line_and_keeps_the_run_from_starting() {
    let project = Project::with("a [prompt=TODO]; start -> a -> exit");
    example(&project, "run p.dot").exits(2).says("error[no_placeholders]").says("p.dot:3");
}

#[test]
fn a_question_that_the_interviewer_leaves_pauses_the_run() {
    let project = Project::with(r#"ask [shape=hexagon, label="Deploy?"]; start -> ask -> exit"#);
    example(&project, "run p.dot --json").has_status("paused");
}

struct Panics;

#[async_trait]
impl Handler for Panics {
    async fn run(&self, _: &Node<'_>, _: &Context<'_>) -> Result<Outcome, Error> {
        panic!("out of cheese")
    }
}

#[test]
fn a_handler_that_panics_fails_its_step_and_the_run_routes_on() {
    let project = Project::with(
        r#"a [type=panics]; mend [shape=diamond]; start -> a -> exit
        a -> mend [condition="outcome=fail"]; mend -> done [condition="outcome=fail"]
        done [shape=Msquare, exit_code=0]"#,
    );
    let report = run(Orchestra::new().handler("panics", Panics), &project);
    assert_eq!(report.json()["path"], json!(["start", "a", "mend", "done"]));
    let reason = report.json()["context"]["nodes.a.failure_reason"].as_str().unwrap();
    assert!(reason.contains("out of cheese"), "{reason}");
}

struct Editor;

#[async_trait]
impl CodergenBackend for Editor {
    async fn run(
        &self,
        _: &Node<'_>,
        _: &Prompt,
        context: &Context<'_>,
        _: &mut OnTurn<'_, '_>,
    ) -> Result<Reply, Error> {
        std::fs::write(context.cwd().join("edited"), "yes")?;
        Ok(Reply::Text("outcome: success".into()))
    }
}

#[test]
fn a_crash_just_after_a_backends_reply_keeps_its_edits() {
    const NAME: &str = "library::a_crash_just_after_a_backends_reply_keeps_its_edits";
    const CRASHED: i32 = 9;
    // A run needs a process of its own to crash, so this test starts itself in the project.
    let orchestra = Orchestra::new().backend("editor", Editor);
    match std::env::var("TEST_COMMAND").as_deref() {
        Ok("run") => {
            let crashing = orchestra.on_event(|event| {
                if event.kind() == "agent_turn" {
                    std::process::exit(CRASHED);
                }
            });
            crashing.run("p.dot", &[]).unwrap();
        }
        Ok(_) => assert!(orchestra.resume("last").unwrap().succeeded()),
        Err(_) => {
            let pipeline = "workspace=worktree; a [backend=editor, prompt=Go]; start -> a -> exit";
            let project = Project::with(pipeline).in_git();
            for (command, code) in [("run", CRASHED), ("resume", 0)] {
                let mut test = project.program(std::env::current_exe().unwrap().to_str().unwrap());
                test.args(["--exact", NAME]).env("TEST_COMMAND", command);
                project.keep(&mut test).finish().exits(code);
            }
            assert_eq!(project.committed(&project.orchestra("show last --json"), "edited"), "yes");
        }
    }
}

const TWO_GATES: &str = r#"node [shape=hexagon]; first [label="Which?"]; second [label="Sure?"]
    other [shape=diamond]; start -> first; first -> second [label=Left]
    first -> other [label=Right]; {second other} -> exit"#;

#[test]
fn a_queue_answers_in_order_and_then_the_run_pauses_until_it_is_resumed() {
    let project = Project::with(TWO_GATES);
    let recorder = Arc::new(RecordingInterviewer::new(QueueInterviewer::new([Answer::new("l")])));
    let paused = run(Orchestra::new().interviewer(recorder.clone()), &project);
    assert_eq!(paused.json()["status"], "paused");
    let heard = recorder.recordings().into_iter().map(|(question, answer)| (question.text, answer));
    assert_eq!(
        heard.collect::<Vec<_>>(),
        [("Which?".to_owned(), Some(Answer::new("l"))), ("Sure?".to_owned(), None)]
    );

    let approving = Orchestra::new().home(project.home()).interviewer(AutoApproveInterviewer);
    let resumed = approving.resume(paused.id()).unwrap();
    assert!(resumed.succeeded());
    assert_eq!(resumed.json()["path"], json!(["start", "first", "second", "exit"]));
}

#[test]
fn an_interviewers_unmatched_answer_approves_nothing() {
    let queue = QueueInterviewer::new([Answer::new("sideways")]);
    let report = run(Orchestra::new().interviewer(queue), &Project::with(TWO_GATES));
    assert_eq!(report.json()["status"], "paused");
    assert_eq!(report.json()["path"], json!(["start"]));
}

#[test]
fn the_event_stream_is_the_log() {
    let (project, heard) = (Project::with(TWO_GATES), Arc::new(Mutex::new(Vec::new())));
    let ear = heard.clone();
    let listening =
        Orchestra::new().on_event(move |it| ear.lock().unwrap().push(it.json().clone()));
    let report = run(listening.interviewer(AutoApproveInterviewer), &project);
    assert!(report.succeeded());
    let log = project.orchestra(&format!("log {} --json", report.id())).stdout;
    let log = log.lines().map(|line| serde_json::from_str(line).unwrap());
    assert_eq!(*heard.lock().unwrap(), log.collect::<Vec<serde_json::Value>>());
}
