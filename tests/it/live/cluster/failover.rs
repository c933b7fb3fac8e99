//! Workers share the runs, and take one another's place.

use std::collections::BTreeSet;

use rustix::process::Signal;
use serde_json::json;

use super::fleet::{API, Fleet, done, eventually};
use crate::support::provider::{Answer, Request};

const AGENT: &str = "a [prompt=Go]; start -> a -> exit";

/// Writes `one`; then, in one turn, writes `two` and holds; then reads both.
fn three_turns(request: &Request) -> Answer {
    let shell = |command: &str| ("shell", json!({"command": command}));
    match request.results().len() {
        0 => API.runs("mark one; echo first >> one"),
        1 => API.calls(&[shell("mark two; echo second >> two"), shell("hold middle")]),
        3 => API.runs("cat one two"),
        _ => API.says("Done."),
    }
}

#[track_caller]
fn ends_with_nothing_repeated(fleet: &Fleet, run: &str) {
    let ran = fleet.stops(run, "succeeded");
    let requests = fleet.provider.paired_requests();
    assert_eq!(Vec::from_iter(requests.iter().map(|it| it.results().len())), [0, 1, 3, 4]);
    assert!(requests[3].results()[3].contains("first\nsecond"), "{:?}", requests[3].results());
    assert_eq!([fleet.delivered(&ran, "one"), fleet.delivered(&ran, "two")], ["first", "second"]);
    assert_eq!((fleet.marks("one").len(), fleet.turns(run, "agent_turn").len()), (1, 4));
    assert_eq!(ran.json["usage"]["output_tokens"], 200);
}

#[test]
#[ignore = "needs a cluster"]
fn two_hundred_runs_finish_spread_over_the_workers() {
    let fleet = Fleet::alone(
        r#"ask [prompt="Run {{ n }}.", backend=direct]; note [shape=parallelogram, script="mark ran"]
        start -> ask -> note -> exit"#,
        done,
    )
    .with_three_workers();
    fleet
        .desk
        .sh("seq 200 | xargs -P 4 -I N orchestra run p.dot --remote --detach --workspace here n=N");
    fleet.reaches("ran", 200);
    fleet.all_workflows_end();

    let runs = fleet.ask("status --all --json").json;
    let runs = runs.as_array().unwrap();
    assert_eq!(runs.iter().filter(|it| it["status"] == "succeeded").count(), 200);
    let requests = fleet.provider.requests();
    let asked: BTreeSet<_> = requests.iter().map(|it| it.body["messages"].to_string()).collect();
    assert_eq!((requests.len(), asked.len(), fleet.marks("ran").len()), (200, 200, 200));
    let shares =
        ["w1", "w2", "w3"].map(|name| fleet.marks("ran").iter().filter(|it| *it == name).count());
    assert!(shares.iter().all(|&it| it >= 20), "{shares:?}");
}

#[test]
#[ignore = "needs a cluster"]
fn a_status_file_moves_with_its_conversation() {
    let fleet = Fleet::new(AGENT, |request| match request.results().len() {
        0 => API.runs(r#"echo '{"outcome": "fail"}' > "$ORCHESTRA_STATUS_FILE""#),
        1 => API.runs("hold middle"),
        _ => API.says("Done."),
    })
    .with_three_workers();
    let run = fleet.submit("");
    fleet.kill(&fleet.reaches("middle", 1));
    fleet.allow("middle");
    fleet.stops(&run, "failed");
}

#[test]
#[ignore = "needs a cluster"]
fn a_worker_that_dies_once_it_has_pushed_the_branch_is_replaced() {
    let fleet = Fleet::new(
        r#"a [shape=parallelogram, script="mark a; date > a"]; start -> a -> exit"#,
        done,
    );
    let hook = "#!/bin/bash\n! grep -q refs/heads/ || { . \"$BASH_ENV\"; hold pushed; }\n";
    fleet.shared.write("remote.git/hooks/post-receive", hook);
    fleet.shared.sh("chmod +x remote.git/hooks/post-receive");
    let fleet = fleet.with_three_workers();
    let run = fleet.submit("");
    fleet.kill(&fleet.reaches("pushed", 1));
    fleet.allow("pushed");

    assert_ne!(fleet.delivered(&fleet.stops(&run, "succeeded"), "a"), "");
    assert_eq!((fleet.marks("a").len(), fleet.marks("pushed").len()), (1, 2));
}

#[test]
#[ignore = "needs a cluster"]
fn a_worker_killed_in_a_conversation_is_replaced_by_one_that_has_the_files() {
    let fleet = Fleet::new(AGENT, three_turns).with_three_workers();
    let run = fleet.submit("");
    let first = fleet.reaches("middle", 1);
    fleet.kill(&first);
    fleet.allow("middle");

    ends_with_nothing_repeated(&fleet, &run);
    assert!(matches!(&fleet.holders(&run)[..], [a, b] if *a == first && *b != first));
}

#[test]
#[ignore = "needs a cluster"]
fn a_worker_that_was_frozen_writes_nothing() {
    let fleet = Fleet::new(
        r#"work [shape=parallelogram, script="hold work; hold $WORKER; echo $WORKER > who"]
        ask [prompt=Go, backend=direct]; last [shape=parallelogram, script="hold last"]
        start -> work -> ask -> last -> exit"#,
        done,
    )
    .with_three_workers();
    let run = fleet.submit("");
    let frozen = fleet.reaches("work", 1);
    fleet.signal(&frozen, Signal::STOP);
    // Its command ends well, so it has a result to record when it wakes.
    ["work", &frozen].iter().for_each(|it| fleet.allow(it));
    let next = fleet.reaches("work", 2);
    fleet.allow(&next);
    fleet.reaches("last", 1);

    let record = || fleet.ask(&format!("log {run} --json")).stdout;
    let before = record();
    fleet.signal(&frozen, Signal::CONT);
    fleet.hears(&frozen, "another process has taken this run over");
    assert_eq!(record(), before);

    fleet.allow("last");
    assert_eq!(fleet.delivered(&fleet.stops(&run, "succeeded"), "who"), next);
    assert_eq!((fleet.provider.requests().len(), fleet.marks("last").len()), (1, 1));
    assert_eq!(fleet.holders(&run), [frozen, next]);
}

#[test]
#[ignore = "needs a cluster"]
fn sigterm_lets_the_call_finish_and_hands_the_run_on() {
    let fleet = Fleet::new(AGENT, three_turns).with_three_workers();
    let run = fleet.submit("");
    let first = fleet.reaches("middle", 1);
    fleet.signal(&first, Signal::TERM);
    fleet.hears(&first, "draining");
    fleet.allow("middle");
    fleet.gone(&first).exits(0);

    ends_with_nothing_repeated(&fleet, &run);
    assert_eq!((fleet.marks("two").len(), fleet.marks("middle").len()), (1, 1));
    assert_eq!(fleet.holders(&run).len(), 2);
}

#[test]
#[ignore = "needs a cluster"]
fn a_command_that_outlasts_the_drain_runs_again_without_its_half_done_edits() {
    let fleet = Fleet::new(
        r#"work [shape=parallelogram, script="echo once >> lines; hold work"]; start -> work -> exit"#,
        done,
    );
    fleet.hire("w1", "--drain 1s");
    let run = fleet.submit("");
    fleet.reaches("work", 1);
    fleet.signal("w1", Signal::TERM);
    fleet.gone("w1").exits(0);
    fleet.allow("work");
    fleet.hire("w2", "");
    assert_eq!(fleet.delivered(&fleet.stops(&run, "succeeded"), "lines"), "once");
}

#[test]
#[ignore = "needs a cluster"]
fn a_run_that_kills_every_worker_pauses() {
    let fleet = Fleet::new(
        r#"work [shape=parallelogram, script="hold work"]; start -> work -> exit"#,
        done,
    );
    let mut services = fleet.services.clone();
    services["temporal"]["heartbeat_timeout"] = "2s".into();
    fleet.desk.write("../home/orchestra.yaml", services.to_string());
    let run = fleet.submit("--workspace here");
    for death in 1..=5 {
        fleet.hire("w", "");
        fleet.reaches("work", death);
        fleet.kill("w");
    }
    fleet.hire("w", "");
    eventually("a pause", || fleet.show(&run).json["pause"]["kind"] == "worker");
    fleet.allow("work");
    fleet.ask(&format!("resume {run} --json")).succeeds();
}
