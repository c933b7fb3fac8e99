//! Turns reach CXDB as a run goes on, whatever becomes of either.

use rustix::process::Signal;
use serde_json::json;

use super::{
    BEHIND, GATE, TWO_STEPS, agent, compare, export, exported, first, is_whole, is_whole_or_warned,
    log, mirrored,
};
use crate::support::cxdb::{Cxdb, Fault, Health, Turn, tagged};
use crate::support::together::commands;
use crate::support::{Project, Ran, Running, wait_until};

/// `b` waits for the file `go`.
const HELD: &str = r#"b [script="touch held; bash await go"]; start -> a -> b -> c -> exit"#;

fn hold(project: &Project, arguments: &str) -> Running {
    let running = project.spawn(arguments);
    wait_until("the held step", || project.path("held").exists());
    running
}

#[track_caller]
fn catches_up_alone(project: &Project, cxdb: &Cxdb) {
    wait_until("the mirror", || {
        let (ours, theirs) = compare(project, cxdb);
        ours == theirs
    });
}

fn let_go(project: &Project, running: Running) -> Ran {
    project.write("go", "");
    running.finish()
}

#[test]
fn turns_arrive_in_order_while_the_run_goes_on() {
    let cxdb = Cxdb::start();
    let project = mirrored(commands(HELD), &cxdb);
    let running = hold(&project, "run p.dot --json");
    catches_up_alone(&project, &cxdb);
    let ran = let_go(&project, running);
    is_whole_or_warned(&project, &cxdb, ran.succeeds());

    let [turns] = &cxdb.contexts()[..] else { panic!("a run has one context") };
    for (turn, number) in turns.iter().zip(1..) {
        assert_eq!(turn.key, format!("{}:{number}", ran.id()));
    }
    let metadata = tagged(&turns[0].payload, 30).unwrap().to_string();
    let id = ran.id();
    assert_eq!(metadata, format!(r#"{{1: "orchestra", 2: "p {id}", 3: ["orchestra-run-{id}"]}}"#));
}

#[test]
fn a_run_ends_well_and_warns_when_cxdb_is_down_silent_or_slow() {
    for health in [Health::Down, Health::Silent, Health::Slow] {
        let cxdb = Cxdb::start();
        cxdb.is(health);
        // Unless the slow one is given up on, it gets every turn, and there is no warning.
        let steps: String = (0..40).map(|step| format!("s{step} -> ")).collect();
        let project = Project::with(&format!("node [shape=diamond]; start -> {steps}exit"));
        let project = mirrored(project, &cxdb);
        let ran = project.run();
        ran.succeeds().says(BEHIND).says(&format!("orchestra export {} --cxdb", ran.id()));
        assert_eq!(ran.stderr.matches(BEHIND).count(), 1);
        cxdb.is(Health::Healthy);
        exported(&project, &cxdb);
    }
}

#[test]
fn a_run_goes_on_while_an_append_is_unanswered() {
    let cxdb = Cxdb::start();
    cxdb.at_turn(2, Fault::Held);
    let project = mirrored(commands(HELD), &cxdb);
    let running = hold(&project, "run p.dot --json");
    wait_until("the append", || cxdb.is_holding());
    let_go(&project, running).succeeds().walks("start a b c exit").says(BEHIND);

    // When it lands at last, it takes the context back to its own turn, and makes no duplicate.
    let length = exported(&project, &cxdb).len();
    cxdb.release();
    wait_until("the late append", || cxdb.stored() > length);
    exported(&project, &cxdb);
}

#[test]
fn a_port_that_refuses_connections_is_named() {
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let (closed, cxdb) = (socket.local_addr().unwrap().to_string(), Cxdb::start());
    for (key, address) in [("binary", closed.clone()), ("url", format!("http://{closed}"))] {
        let mut section = cxdb.section();
        section[key] = address.into();
        let project = commands(TWO_STEPS).configured(json!({"cxdb": section}));
        project.run().succeeds().says(BEHIND);
        project.orchestra("export last --cxdb").exits(1).says(&closed).says("refused");
    }
}

#[test]
fn the_mirror_recovers_by_itself_while_the_run_goes_on() {
    for fault in [Fault::LostRequest, Fault::LostReply, Fault::Refused] {
        let cxdb = Cxdb::start();
        cxdb.at_turn(3, fault);
        let project = mirrored(commands(HELD), &cxdb);
        let running = hold(&project, "run p.dot --json");
        catches_up_alone(&project, &cxdb);
        assert_eq!(cxdb.stored(), log(&project).len(), "{fault:?}");
        is_whole_or_warned(&project, &cxdb, let_go(&project, running).succeeds());
    }
}

#[test]
fn a_cxdb_that_comes_up_late_or_loses_its_data_gets_the_whole_run() {
    let cxdb = Cxdb::start();
    cxdb.is(Health::Down);
    let project = mirrored(commands(HELD), &cxdb);
    let running = hold(&project, "run p.dot --json");
    wait_until("the first try", || cxdb.connections() > 0);
    cxdb.is(Health::Healthy);
    catches_up_alone(&project, &cxdb);
    cxdb.restart();
    is_whole_or_warned(&project, &cxdb, let_go(&project, running).succeeds());

    cxdb.restart();
    assert_eq!(export(&project).exits(0).json["appended"], log(&project).len());
    is_whole(&project, &cxdb);
}

#[test]
fn a_resumed_run_goes_on_in_its_context() {
    let cxdb = Cxdb::start();
    let project = mirrored(commands(GATE), &cxdb);
    is_whole_or_warned(&project, &cxdb, project.run().exits(3));
    let resumed = project.orchestra("resume last --json --answer ask=Yes");
    is_whole_or_warned(&project, &cxdb, resumed.succeeds());
    assert_eq!(cxdb.contexts().len(), 1);
}

#[test]
fn a_killed_run_goes_on_in_its_context() {
    let cxdb = Cxdb::start();
    let project = mirrored(commands(HELD), &cxdb);
    let running = hold(&project, "run p.dot --json");
    catches_up_alone(&project, &cxdb);
    running.end_with(Signal::KILL);
    project.write("go", "");
    is_whole_or_warned(&project, &cxdb, project.resume().succeeds());
    assert_eq!(cxdb.contexts().len(), 1);
}

#[test]
fn cancelling_a_paused_run_is_mirrored_or_else_warns() {
    for health in [Health::Healthy, Health::Down] {
        let cxdb = Cxdb::start();
        let project = mirrored(commands(GATE), &cxdb);
        project.run().exits(3);
        cxdb.is(health);
        let cancelled = project.orchestra("cancel last");
        cxdb.is(Health::Healthy);
        is_whole_or_warned(&project, &cxdb, cancelled.exits(0));
        assert_eq!(is_whole(&project, &cxdb).pop().unwrap().data["status"], "cancelled");
    }
}

#[test]
fn a_fork_has_a_context_of_its_own_with_the_turns_that_it_shares() {
    let cxdb = Cxdb::start();
    let project = agent(&cxdb, "true");
    project.run().succeeds();
    let before = exported(&project, &cxdb).len();
    let forked = project.orchestra("fork last --json --at a:1");
    is_whole_or_warned(&project, &cxdb, forked.succeeds());
    let [original, fork] = &cxdb.contexts()[..] else { panic!("two runs have two contexts") };
    assert_eq!(original.len(), before);
    assert_eq!(first(fork, "run_forked", None).data["run_id"], forked.id());
    let shared = |turns: &[Turn]| turns.iter().find(|it| it.kind == "AgentTurn").cloned().unwrap();
    assert_eq!(shared(original).payload, shared(fork).payload);
}
