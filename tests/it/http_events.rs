//! `serve`: a run's turns as server-sent events.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::server::each;
use crate::support::together::commands;
use crate::support::{Project, wait_until};

/// `b` waits for the file `go`.
fn held() -> Project {
    commands(r#"a; b [script="bash await go"]; c; start -> a -> b -> c -> exit"#)
}

/// The events must be the latest run's log: every turn, once and in order.
#[track_caller]
fn is_whole(project: &Project, events: &[Value]) {
    let log = project.orchestra("log last --json").stdout;
    let log: Vec<Value> = log.lines().map(|it| serde_json::from_str(it).unwrap()).collect();
    assert_eq!(each(&events.into(), "turn"), Vec::from_iter(1..=log.len()));
    for (event, turn) in events.iter().zip(&log) {
        assert!(turn.as_object().unwrap().iter().all(|(key, it)| event[key] == *it), "{event}");
    }
    assert_eq!(events.last().unwrap()["type"], "run_stopped");
}

fn last_id(events: &[Value]) -> String {
    events.last().map(|it| it["turn"].to_string()).unwrap_or_default()
}

#[test]
fn a_stream_that_is_cut_goes_on_from_its_last_event() {
    let project = held();
    let server = project.serve("");
    let run = server.start(json!({}));
    let path = format!("{run}/events");
    let mut events = server.follow(&path, &[]).until("step_started", "b");
    let live = server.follow(&path, &[("last-event-id", &last_id(&events))]);
    project.write("go", "");
    events.extend(live);
    is_whole(&project, &events);
    events.iter().for_each(|it| server.check(&json!({"$ref": "#/components/schemas/Turn"}), it));
}

#[test]
fn a_stream_is_whole_however_often_it_is_cut_while_the_run_goes_on() {
    let chain: String = (0..120).map(|it| format!("n{it} -> ")).collect();
    let project = commands(&format!("start -> {chain} exit"));
    let server = project.serve("");
    let path = format!("{}/events", server.start(json!({})));
    let mut events = Vec::new();
    for size in (1..8).cycle() {
        let (before, last) = (events.len(), last_id(&events));
        events.extend(server.follow(&path, &[("last-event-id", &last)]).take(size));
        if events.len() < before + size {
            break;
        }
        assert!(events.len() < 10_000, "the stream repeats itself");
    }
    is_whole(&project, &events);
    // More than the server reads at once.
    assert!(events.len() > 200);
    assert_eq!(Vec::from_iter(server.follow(&path, &[])), events);
}

#[test]
fn a_stream_is_whole_across_a_restart_of_the_server() {
    let project = held();
    let server = project.serve("");
    let path = format!("{}/events", server.start(json!({})));
    let mut events = server.follow(&path, &[]).until("step_started", "b");
    server.end_with(Signal::KILL);
    let server = project.serve("");
    let live = server.follow(&path, &[("last-event-id", &last_id(&events))]);
    project.write("go", "");
    events.extend(live);
    is_whole(&project, &events);
    server.stops("/pipelines/last", "succeeded");
}

#[test]
fn a_stream_follows_a_command_line_run_through_its_pause() {
    let project = commands("ask [shape=hexagon]; start -> ask -> exit");
    project.run().exits(3);
    let server = project.serve("");
    let mut stream = server.follow("/pipelines/last/events", &[]);
    let mut events = stream.until("asked", "ask");
    events.extend(stream.next());
    assert_eq!(events.last().unwrap()["type"], "run_stopped");
    project.orchestra("answer last yes --json").succeeds();
    events.extend(stream);
    is_whole(&project, &events);
}

#[test]
fn the_header_outranks_after_and_must_be_a_number() {
    let project = held().file("go", "");
    project.run().succeeds();
    let server = project.serve("");
    let first = |query: &str, last| {
        server.follow(&format!("/pipelines/last/events?{query}"), &[("last-event-id", last)]).next()
    };
    assert_eq!(first("after=2", "").unwrap()["turn"], 3);
    assert_eq!(first("after=2", "4").unwrap()["turn"], 5);
    assert_eq!(first("", "18446744073709551615"), None);
    let brief = first("brief=true", "").unwrap();
    let fields = Vec::from_iter(brief.as_object().unwrap().keys());
    assert_eq!(fields, ["turn", "type", "node", "time", "text", "step"]);
    let path = "/pipelines/last/events";
    server.send("GET", path, &[("last-event-id", "-1")], "").refuses(400, "Last-Event-ID");
}

#[test]
fn a_reader_that_never_reads_holds_up_no_run_no_other_reader_and_no_shutdown() {
    let chain: String = (0..24).map(|it| format!("n{it} -> ")).collect();
    let project = commands(&format!(
        r#"hold [script="bash await go"]; node [script="cat large"]; start -> hold -> {chain} exit"#
    ));
    let project = project.file("large", format!("{}\n", "x".repeat(999)).repeat(900));
    let server = project.serve("");
    let run = server.start(json!({}));
    let [late, _never] = [(); 2].map(|()| server.follow(&format!("{run}/events"), &[]));
    project.write("go", "");
    wait_until("the run", || server.get("/pipelines")[0]["status"] == "succeeded");

    let events = Vec::from_iter(late);
    is_whole(&project, &events);
    let bytes: usize = events.iter().map(|it| it.to_string().len()).sum();
    assert!(bytes > 16 << 20, "{bytes} bytes might fit in the sockets' buffers");
    server.end_with(Signal::TERM).exits(0);
}
