//! A server, a key or a remote that is missing gives a clear error, a retry or a pause.

use super::fleet::{Fleet, done, equip};
use super::servers;
use crate::support::Project;

const STEPS: &str = r#"first [prompt=First, backend=direct]; second [prompt=Second, backend=direct]
    work [shape=parallelogram, script="echo once >> lines; hold work; mark worked"]
    start -> first -> work -> second -> exit"#;

#[track_caller]
fn ends_with_nothing_lost(fleet: &Fleet, run: &str) {
    let ran = fleet.stops(run, "succeeded");
    ran.walks("start first work second exit");
    assert_eq!(
        (fleet.delivered(&ran, "lines"), fleet.provider.requests().len()),
        ("once".into(), 2)
    );
}

#[test]
#[ignore = "needs a cluster"]
fn postgres_crashes_in_a_run_and_nothing_is_lost() {
    let fleet = Fleet::alone(STEPS, done).with_three_workers();
    let run = fleet.submit("");
    fleet.reaches("work", 1);
    let outage = servers::crash("postgres");
    fleet.allow("work");
    fleet.reaches("worked", 1);
    for command in ["status", "run p.dot --remote", "worker"] {
        let refused = fleet.desk.orchestra(command);
        refused.exits(2).says("PostgreSQL at 127.0.0.1:").says("check that PostgreSQL is up");
    }
    // For longer than a heartbeat's timeout, the step's result is only in its worker.
    std::thread::sleep(std::time::Duration::from_secs(6));
    drop(outage);

    ends_with_nothing_lost(&fleet, &run);
    assert_eq!((fleet.marks("work").len(), fleet.holders(&run).len()), (1, 1));
}

#[test]
#[ignore = "needs a cluster"]
fn temporal_crashes_and_its_runs_go_on() {
    let fleet = Fleet::alone(STEPS, done).with_three_workers();
    let run = fleet.submit("");
    fleet.reaches("work", 1);
    let outage = servers::crash("temporal");
    for command in ["run p.dot --remote", "worker", "serve --remote --port 0"] {
        fleet.desk.orchestra(command).exits(2).says("cannot reach Temporal at 127.0.0.1:");
    }
    assert_eq!(fleet.count("SELECT count(*) FROM orchestra.runs"), 1);
    fleet.allow("work");
    ends_with_nothing_lost(&fleet, &run);
    drop(outage);

    fleet.stops(&fleet.submit(""), "succeeded");
    fleet.all_workflows_end();
    assert_eq!(fleet.provider.requests().len(), 4);
}

#[test]
#[ignore = "needs a cluster"]
fn a_wrong_certificate_name_password_or_namespace_is_refused() {
    let fleet = Fleet::new(STEPS, done);
    let with = |old: &str, new: &str| {
        let services = fleet.services.to_string().replace(old, new);
        equip(Project::with("start -> exit"), &serde_json::from_str(&services).unwrap())
    };
    with("/ca.pem", "/other-ca.pem").orchestra("status").exits(2).says("invalid peer certificate");
    with("@127.0.0.1", "@localhost").orchestra("status").exits(2).says("not valid for name");
    with("verify-full", "disable").orchestra("status").exits(2).says("no encryption");
    let guessed = with("tester@", "tester:not-the-password@").orchestra("status");
    assert!(!guessed.exits(2).says("password authentication failed").stderr.contains("not-the-"));

    let elsewhere = with(r#""task_queue""#, r#""namespace":"absent","task_queue""#);
    for command in ["worker", "run p.dot --remote"] {
        elsewhere.bash(&format!("timeout 60 orchestra {command}")).exits(2).says("absent");
    }
    assert_eq!(fleet.ask("status --all --json").json, serde_json::json!([]));
}

#[test]
#[ignore = "needs a cluster"]
fn a_run_pauses_if_no_worker_has_its_key() {
    let fleet = Fleet::new(STEPS, done);
    fleet.allow("work");
    fleet.hire_on(Project::empty(), "keyless", "");
    let paused = fleet.desk.orchestra("run p.dot --remote --json");
    paused.exits(3).says("keyless cannot continue").says("TEST_KEY");
    assert_eq!(paused.json["pause"]["kind"], "worker");

    fleet.kill("keyless");
    fleet.hire("w1", "");
    fleet.ask(&format!("resume {} --json", paused.id())).succeeds();
    ends_with_nothing_lost(&fleet, paused.id());
}

fn refuse_pushes(fleet: &Fleet) {
    fleet.shared.write("remote.git/hooks/pre-receive", "#!/bin/sh\necho closed today; exit 1\n");
    fleet.shared.sh("chmod +x remote.git/hooks/pre-receive");
}

#[test]
#[ignore = "needs a cluster"]
fn a_first_snapshot_that_is_refused_is_no_failure_of_a_step() {
    let fleet = Fleet::new(STEPS, done);
    let run = fleet.submit("");
    refuse_pushes(&fleet);
    fleet.hire("w1", "");
    fleet.stops(&run, "paused").prints("its files cannot be saved");
    fleet.shared.sh("rm remote.git/hooks/pre-receive");
    fleet.allow("work");
    fleet.ask(&format!("resume {run} --json")).succeeds();
    ends_with_nothing_lost(&fleet, &run);
}

#[test]
#[ignore = "needs a cluster"]
fn a_remote_that_refuses_pushes_pauses_the_run() {
    let fleet = Fleet::new(STEPS, done).with_three_workers();
    let run = fleet.submit("");
    fleet.reaches("work", 1);
    refuse_pushes(&fleet);
    fleet.desk.orchestra("run p.dot --remote").exits(2).says("closed today");
    fleet.allow("work");

    let paused = fleet.stops(&run, "paused");
    paused.walks("start first").prints("its files cannot be saved").prints("closed today");
    fleet.shared.sh("rm remote.git/hooks/pre-receive");
    fleet.ask(&format!("resume {run} --json")).succeeds();
    ends_with_nothing_lost(&fleet, &run);
}
