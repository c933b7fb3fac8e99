//! `serve`: the runs that wait for a place, and those that a server left behind.

use std::time::Duration;

use jiff::Timestamp;
use rustix::process::Signal;
use serde_json::json;

use crate::support::server::{Server, each, text};
use crate::support::together::commands;
use crate::support::{Project, wait_until};

/// A run logs its input `n` in `a` and in `c`. Between them, it waits for the file `goN`.
fn held() -> Project {
    commands(
        r#"a [script="echo a{{ n }} >> log"]; c [script="echo c{{ n }} >> log"]
        b [script="echo $$ > pid{{ n }}; bash await go{{ n }}"]; start -> a -> b -> c -> exit"#,
    )
}

fn start(server: &Server, n: u32) -> String {
    server.start(json!({"inputs": {"n": n}}))
}

fn release(project: &Project, runs: &[u32]) {
    runs.iter().for_each(|n| project.write(&format!("go{n}"), ""));
}

fn log(project: &Project) -> String {
    project.read("log").trim().replace('\n', " ")
}

#[track_caller]
fn is_queued(server: &Server, run: &str) -> bool {
    let object = server.get(run);
    assert_eq!(object["status"], "running", "{object:#}");
    object["queued"] == true
}

#[test]
fn runs_over_the_limit_wait_and_then_go_in_order() {
    let project = held();
    let server = project.serve("--max-runs 2");
    let first = [1, 2].map(|n| (start(&server, n), project.process_in(&format!("pid{n}"))).0);
    release(&project, &[3, 4]);
    let later = [3, 4].map(|n| start(&server, n));
    assert_eq!(
        each(&server.get("/pipelines?status=running"), "queued"),
        [true, true, false, false]
    );
    let stream = server.follow(&format!("{}/events", later[1]), &[]);

    release(&project, &[1]);
    assert_eq!(stream.last().unwrap()["status"], "succeeded");
    assert!(!is_queued(&server, &first[1]));
    release(&project, &[2]);
    first.iter().chain(&later).for_each(|run| _ = server.stops(run, "succeeded"));
    assert_eq!(log(&project), "a1 a2 c1 a3 c3 a4 c4 c2");
}

#[test]
fn every_route_gives_a_queued_run_the_same_status() {
    let project = held();
    let server = project.serve("--max-runs 1");
    let [_, run] = [1, 2].map(|n| start(&server, n));
    assert!(is_queued(&server, &run));
    assert_eq!(server.get(&format!("{run}/timeline"))["run"]["status"], "running");
    assert_eq!(server.get(&format!("{run}/checkpoint"))["status"], "running");
    server.end_with(Signal::TERM);
}

#[test]
fn a_queued_run_can_be_cancelled_from_anywhere_and_resumed() {
    let project = held();
    let server = project.serve("--max-runs 1");
    let runs = [1, 2, 3].map(|n| start(&server, n));
    assert!(is_queued(&server, &runs[1]) && is_queued(&server, &runs[2]));
    let cancelled = server.post(&format!("{}/cancel", runs[1]), json!({})).is(200).json;
    assert!(cancelled["status"] == "cancelled" && cancelled["queued"] == false, "{cancelled}");
    project.orchestra("cancel last").exits(0);

    let last = start(&server, 4);
    release(&project, &[1, 2, 3, 4]);
    server.stops(&last, "succeeded");
    assert_eq!(log(&project), "a1 c1 a4 c4");
    server.stops(&runs[2], "cancelled");
    server.post(&format!("{}/resume", runs[1]), json!({})).is(200);
    server.stops(&runs[1], "succeeded");
    assert_eq!(log(&project), "a1 c1 a4 c4 a2 c2");
}

#[test]
fn a_run_at_a_gate_holds_no_place_and_its_answer_waits_for_one() {
    let project = commands(
        r#"ask [shape=hexagon]; b [script="bash await go; echo {{ n }} >> log"]
        start -> ask -> b -> exit"#,
    );
    let server = project.serve("--max-runs 1");
    let first = start(&server, 1);
    let question = server.stops(&first, "paused")["questions"][0]["id"].clone();
    let second = server.start(json!({"inputs": {"n": 2}, "auto_approve": true}));
    server.follow(&format!("{second}/events"), &[]).until("step_started", "b");
    let answer = format!("{first}/questions/{}/answer", question.as_str().unwrap());
    server.post(&answer, json!({"choice": "yes"})).is(200);
    assert!(is_queued(&server, &first));
    assert_eq!(server.get(&format!("{first}/questions")), json!([]));
    project.write("go", "");
    server.stops(&first, "succeeded");
    assert_eq!(log(&project), "2 1");
}

#[test]
fn a_server_that_was_ended_picks_up_its_own_runs_and_repeats_no_finished_step() {
    for signal in [Signal::KILL, Signal::TERM, Signal::INT] {
        let project = held();
        let foreign = project.spawn("run p.dot n=0");
        project.process_in("pid0");
        foreign.end_with(Signal::KILL);
        let server = project.serve("--max-runs 1");
        let runs = [1, 2, 3, 4].map(|n| start(&server, n));
        let step = project.process_in("pid1");
        server.post(&format!("{}/cancel", runs[2]), json!({})).is(200);
        assert_eq!(server.end_with(signal).code, (signal != Signal::KILL).then_some(0));

        let server = project.serve("--max-runs 1");
        wait_until("the old step to end", || !step.is_alive());
        assert!(is_queued(&server, &runs[1]));
        release(&project, &[0, 1, 2, 3, 4]);
        server.stops(&runs[3], "succeeded");
        assert_eq!(log(&project), "a0 a1 c1 a2 c2 a4 c4", "{signal:?}");
        assert_eq!(server.get(&runs[0])["path"], json!(["start", "a", "b", "c", "exit"]));
        assert_eq!(
            each(&server.get("/pipelines"), "status"),
            ["succeeded", "cancelled", "succeeded", "succeeded", "interrupted"]
        );
    }
}

#[test]
fn a_run_that_the_command_line_has_taken_over_is_no_longer_the_servers() {
    let project = held();
    let server = project.serve("");
    let run = start(&server, 1);
    project.process_in("pid1");
    server.end_with(Signal::TERM);
    project.write("pid1", "");
    let resumed = project.spawn("resume last");
    project.process_in("pid1");
    resumed.end_with(Signal::TERM);
    assert_eq!(project.serve("").get(&run)["status"], "interrupted");
}

#[test]
fn a_run_that_keeps_killing_its_server_is_left_for_a_person() {
    let project = held();
    let mut server = project.serve("");
    let run = start(&server, 1);
    for _ in 0..5 {
        project.process_in("pid1");
        project.write("pid1", "");
        server.end_with(Signal::KILL);
        server = project.serve("");
    }
    wait_until("the refusal", || server.get(&run).to_string().contains("5 servers in a row"));
    release(&project, &[1]);
    server.post(&format!("{run}/resume"), json!({})).is(200);
    server.stops(&run, "succeeded");
}

#[test]
fn a_file_beside_another_store_runs_in_the_servers() {
    let project = held()
        .file("sub/p.dot", "digraph { start -> exit }")
        .file("sub/orchestra.yaml", "store: {url: \"postgres:///none?host=/nowhere\"}");
    let server = project.serve("");
    let run = server.post("/pipelines", json!({"pipeline": "sub/p.dot"})).is(201).run();
    server.stops(&run, "succeeded");
}

fn gate_of(timeout: &str) -> Project {
    commands(&format!(
        r#"ask [shape=hexagon, timeout={timeout}, default_choice=b]; a; b
        wait [script="bash await go"]; start -> wait -> ask -> {{a b}} -> exit"#
    ))
}

#[test]
fn time_in_the_queue_is_not_taken_from_a_gates_timeout() {
    let project = gate_of("1h");
    let server = project.serve("--max-runs 1");
    let run = server.start(json!({}));
    server.post(&format!("{run}/cancel"), json!({})).is(200);
    server.start(json!({}));
    server.post(&format!("{run}/resume"), json!({"from": "ask"})).is(200);
    assert!(is_queued(&server, &run));
    std::thread::sleep(Duration::from_millis(20));
    let let_in = Timestamp::now() - Duration::from_millis(1);
    project.write("go", "");
    server.stops(&run, "paused");
    let deadline = text(&server.get(&format!("{run}/questions"))[0]["deadline"]);
    assert!(deadline.parse::<Timestamp>().unwrap() >= let_in + Duration::from_secs(3600));
}

#[test]
fn a_gates_timeout_comes_with_nobody_asking_and_after_a_restart() {
    // A run does not pause for a timeout of a minute or less.
    let projects = [gate_of("65s"), gate_of("65s")].map(|it| it.file("go", ""));
    let [steady, restarted] = projects.each_ref().map(|project| {
        let server = project.serve("");
        let run = server.start(json!({}));
        server.stops(&run, "paused");
        (server, run)
    });
    restarted.0.end_with(Signal::KILL);
    let restarted = (projects[1].serve(""), restarted.1);
    std::thread::sleep(Duration::from_secs(60));
    for (server, run) in [steady, restarted] {
        wait_until("the timeout", || server.get(&run)["status"] == "succeeded");
        assert_eq!(server.get(&run)["path"], json!(["start", "wait", "ask", "b", "exit"]));
    }
}
