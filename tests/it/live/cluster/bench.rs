//! How throughput grows with workers, and what a step writes. `tests/live/run cluster-bench` runs these.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use serde_json::Value;

use super::fleet::{API, Fleet, eventually};
use super::servers;
use crate::support::provider::{Answer, Request};

const PLACES: usize = 8;
const ROUNDS: usize = 3;
const STEPS: usize = 3;
const CALL: Duration = Duration::from_secs(5);

fn chain(steps: usize) -> String {
    let names: String = (0..steps).map(|it| format!("s{it} -> ")).collect();
    format!("default_fidelity=truncate; node [prompt=Go]; start -> {names}exit")
}

/// 2 KB that no other reply shares, so that the store keeps each.
fn reply(_: &Request) -> Answer {
    let letter = |at: usize| if at % 7 == 6 { ' ' } else { fastrand::lowercase() };
    API.says(&String::from_iter((0..2048).map(letter)))
}

fn load() -> String {
    let all = std::fs::read_to_string("/proc/loadavg").unwrap_or_default();
    all.split(' ').next().unwrap_or_default().to_owned()
}

/// Steps a second, from the first request to the last run's end.
fn throughput(workers: usize) -> f64 {
    let gap = CALL / API.events("", false).len() as u32;
    let fleet = Fleet::alone(&chain(STEPS), move |it| reply(it).with_gaps_of(gap));
    let runs = workers * PLACES * ROUNDS;
    // All are queued first, or it would measure how fast runs are submitted.
    fleet.desk.sh(&format!(
        "seq {runs} | xargs -P 4 -I N orchestra run p.dot --remote --detach --workspace here"
    ));
    (0..workers).for_each(|it| fleet.hire(&format!("w{it}"), &format!("--max-runs {PLACES}")));
    let ended = |it| fleet.log_of(&format!("w{it}")).matches(" succeeded").count();
    eventually("the last run", || (0..workers).map(ended).sum::<usize>() == runs);
    let requests = fleet.provider.requests();
    assert_eq!(requests.len(), runs * STEPS);
    requests.len() as f64 / requests[0].at.elapsed().as_secs_f64()
}

#[test]
#[ignore = "a benchmark"]
fn throughput_grows_with_workers() {
    println!("\n| Workers | Runs | Steps a second | Of linear | Load |\n|---|---|---|---|---|");
    let mut of_one = None;
    let shares = [1, 2, 4].map(|workers| {
        let rate = throughput(workers);
        let share = 100.0 * rate / workers as f64 / *of_one.get_or_insert(rate);
        let runs = workers * PLACES * ROUNDS;
        println!("| {workers} | {runs} | {rate:.2} | {share:.0}% | {} |", load());
        share
    });
    assert!(shares.iter().all(|&it| it >= 80.0), "under 80% of linear");
}

const STATEMENTS: &str = "SELECT coalesce(sum(calls), 0) FROM pg_stat_statements WHERE query LIKE '%orchestra.%'
    AND query NOT LIKE '%count(*)%' AND dbid = (SELECT oid FROM pg_database WHERE datname = current_database())";

const COUNTERS: [(&str, &str); 5] = [
    ("Transactions that write", "SELECT pg_snapshot_xmax(pg_current_snapshot())"),
    ("Statements", STATEMENTS),
    (
        "New rows",
        "SELECT (SELECT count(*) FROM orchestra.turns) + (SELECT count(*) FROM orchestra.blobs)
        + (SELECT count(*) FROM orchestra.blob_uses) + (SELECT count(*) FROM orchestra.runs)",
    ),
    ("WAL bytes", "SELECT pg_current_wal_insert_lsn() - '0/0'"),
    ("Bytes of tables and indexes", "SELECT pg_database_size(current_database())"),
];

/// With the default heartbeat, and one worker.
fn measured(statements: &str, respond: fn(&Request) -> Answer) -> Fleet {
    let mut fleet = Fleet::alone(statements, respond);
    fleet.services["temporal"].as_object_mut().unwrap().remove("heartbeat_timeout");
    fleet.desk.write("../home/orchestra.yaml", fleet.services.to_string());
    servers::sql(&fleet.name, "CREATE EXTENSION pg_stat_statements");
    fleet.hire("w", "--max-runs 50");
    fleet
}

/// Each counter, and then Temporal's events, for one run.
fn writes(statements: &str, respond: fn(&Request) -> Answer) -> Vec<f64> {
    let fleet = measured(statements, respond);
    let read = || COUNTERS.map(|it| fleet.count(it.1) as f64);
    let (before, run) = (read(), fleet.submit("--workspace here"));
    fleet.hears("w", "succeeded");
    let mut grown: Vec<_> = read().iter().zip(before).map(|(after, it)| after - it).collect();
    fleet.all_workflows_end();
    grown.push(servers::history(&run).len() as f64);
    grown
}

#[test]
#[ignore = "a benchmark"]
fn what_a_step_writes() {
    let with_a_tool = |request: &Request| match request.results().len() {
        0 => API.runs("head -c 1500 /dev/urandom | base64"),
        _ => reply(request),
    };
    let empty = writes(&chain(0), reply);
    let [plain, tooled] = [writes(&chain(200), reply), writes(&chain(200), with_a_tool)];
    println!(
        "\n| | A run with no steps | A step of one model call | A further turn, with a tool call |"
    );
    println!("|---|---|---|---|");
    for (at, name) in COUNTERS.map(|it| it.0).iter().chain(&["Temporal's events"]).enumerate() {
        let [step, turn] = [plain[at] - empty[at], tooled[at] - plain[at]].map(|it| it / 200.0);
        println!("| {name} | {} | {step:.1} | {turn:.1} |", empty[at]);
    }
}

#[test]
#[ignore = "a benchmark"]
fn what_a_waiting_run_costs() {
    const RUNS: usize = 20;
    let fleet =
        measured("ask [prompt=Go]; gate [shape=hexagon]; start -> gate -> ask -> exit", |_| {
            Answer::stream(API.beginning()).then_silence()
        });
    let connections = || {
        fleet.count("SELECT count(*) FROM pg_stat_activity WHERE application_name = 'orchestra' AND datname = current_database()")
    };
    let watch = |what: &str, run: &str, seconds: u64| {
        let (began, before) =
            (Instant::now(), [STATEMENTS, COUNTERS[0].1].map(|it| fleet.count(it)));
        let mut beats = BTreeSet::new();
        while began.elapsed().as_secs() < seconds {
            let shown = servers::temporal(&["workflow", "describe", "-w", run, "-o", "json"]);
            let shown: Value = serde_json::from_str(&shown).unwrap();
            beats.extend(
                shown["pendingActivities"][0]["lastHeartbeatTime"].as_str().map(str::to_owned),
            );
            std::thread::sleep(Duration::from_secs(1));
        }
        let time = began.elapsed().as_secs_f64();
        let rate = (fleet.count(STATEMENTS) - before[0]) as f64 / time / RUNS as f64;
        println!(
            "{RUNS} runs {what}, for {time:.0} s: {} connections, {rate:.2} statements a second each, {} transactions that write on the whole server; \
            one has {} heartbeats, and {} events",
            connections(),
            fleet.count(COUNTERS[0].1) - before[1],
            beats.len().saturating_sub(1),
            servers::history(run).len(),
        );
    };
    println!();
    let gated = [(); RUNS].map(|()| fleet.submit("--workspace here"));
    eventually("every gate", || fleet.log_of("w").matches(" paused").count() == RUNS);
    watch("at a gate", &gated[0], 5);
    let held = [(); RUNS].map(|()| fleet.submit("--workspace here --auto-approve"));
    eventually("every request", || fleet.provider.requests().len() == RUNS);
    watch("in a model call", &held[0], 30);
}
