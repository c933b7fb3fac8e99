//! Every command, from a machine that is neither the submitter nor a worker.

use serde_json::{Value, json};

use super::fleet::{API, Fleet, done, eventually};
use super::servers;
use crate::support::provider::{Answer, KEY, Request};
use crate::support::server::text;

const WRITER: &str = r#"write [prompt="Write about herons."]
    check [shape=parallelogram, script="cat notes"]; start -> write -> check -> exit"#;

fn writer(request: &Request) -> Answer {
    match request.results().len() {
        0 => API.runs("hold write; echo herons > notes"),
        1 if request.holds("Add storks.") => API.runs("echo storks >> notes"),
        _ => API.says("Done."),
    }
}

#[test]
#[ignore = "needs a cluster"]
fn a_run_is_steered_followed_shown_forked_compared_and_removed() {
    let fleet = Fleet::new(WRITER, writer).with_three_workers();
    let run = fleet.submit("");
    let worker = fleet.reaches("write", 1);
    let following = fleet.afar.spawn(&format!("log --follow {run}"));
    fleet.ask("status --all").prints(&format!("it is on {worker}"));
    fleet.ask(&format!("steer {run} 'Add storks.'")).exits(0);
    fleet.allow("write");
    following.finish().exits(0).prints("claimed by").prints("succeeded");

    let ran = fleet.show(&run);
    assert_eq!(fleet.delivered(ran.succeeds(), "notes"), "herons\nstorks");
    fleet.ask(&format!("show {run} write")).prints("Write about herons.");
    fleet.ask(&format!("graph {run}")).exits(0).prints("<svg");
    fleet.ask(&format!("replay {run} --check")).exits(0);
    assert_eq!(fleet.provider.requests().len(), 3);

    let fork = fleet.ask(&format!("fork {run} --at write --json"));
    assert_eq!(fleet.delivered(fork.succeeds(), "notes"), "herons");
    fleet.ask(&format!("diff {run} {}", fork.id())).exits(0).prints("-storks");
    let late = fleet.ask(&format!("fork {run} --at check --json"));
    late.succeeds().holds("tool.output", "herons\nstorks");

    let refs_of = |run: &str| fleet.remote(&format!("for-each-ref refs/orchestra/{run}"));
    assert_ne!(refs_of(&run), "");
    fleet.ask(&format!("cleanup {run} --older-than 0s")).exits(0).prints("removed");
    assert_eq!(
        (refs_of(&run), fleet.delivered(&ran, "notes")),
        ("".into(), "herons\nstorks".into())
    );
    fleet.show(&run).exits(2).says("there is no run");
    fleet.remote("gc -q --prune=now");
    ["w1", "w2", "w3"].iter().for_each(|it| fleet.kill(it));
    fleet.hire("new", "");
    let again = fleet.ask(&format!("fork {} --at check --json", late.id()));
    again.succeeds().holds("tool.output", "herons\nstorks");
}

#[test]
#[ignore = "needs a cluster"]
fn a_run_is_cancelled_and_resumed_wherever_it_is() {
    let fleet = Fleet::new(WRITER, writer);
    let queued = fleet.submit("");
    fleet.waits(&queued, "it waits for a worker");
    fleet.ask(&format!("cancel {queued}")).exits(0);
    let fleet = fleet.with_three_workers();
    fleet.all_workflows_end();
    assert_eq!(fleet.provider.requests().len(), 0);

    let resuming = fleet.afar.spawn(&format!("resume {queued} --json"));
    fleet.reaches("write", 1);
    fleet.ask(&format!("cancel {queued}")).exits(0);
    resuming.finish().exits(130).has_status("cancelled");

    // These meet a worker in the act of taking the run up.
    for _ in 0..8 {
        let told = "orchestra steer $run Hello && orchestra cancel $run";
        fleet.desk.sh(&format!(
            "run=$(orchestra run p.dot --remote --detach --json | cut -d'\"' -f4) && {told} && \
            test $(orchestra log $run --json | grep -c '\"type\":\"steered\"') = 1"
        ));
    }
    fleet.all_workflows_end();
    fleet.allow("write");
    fleet.ask(&format!("resume {queued} --json")).succeeds();
}

#[test]
#[ignore = "needs a cluster"]
fn serve_submits_to_workers_and_shows_their_runs() {
    let gated = WRITER.replace("check -> exit", "check -> gate -> exit; gate [shape=hexagon]");
    let fleet = Fleet::new(&gated, writer).with_three_workers();
    let (front, page) = (fleet.desk.serve("--remote"), fleet.afar.serve(""));
    let run = front.start(json!({}));
    let mut events = page.follow(&format!("{run}/events"), &[]);
    let worker = fleet.reaches("write", 1);
    assert_eq!(page.get(&run)["remote"]["worker"], worker);
    page.post(&format!("{run}/steer"), json!({"text": "Add storks."})).is(200);
    fleet.allow("write");
    events.until("asked", "gate");
    page.stops(&run, "paused");

    for route in ["timeline", "turns", "costs", "context", "checkpoint", "graph"] {
        page.get(&format!("{run}/{route}"));
    }
    assert!(page.get("/pipelines").to_string().contains(&run["/pipelines/".len()..]));
    assert!(page.get(&format!("{run}/diff")).to_string().contains("+storks"));
    let question = text(&page.get(&run)["questions"][0]["id"]);
    page.post(&format!("{run}/questions/{question}/answer"), json!({"choice": "yes"})).is(200);
    assert_eq!(events.last().unwrap()["status"], "succeeded");

    let turn = &fleet.turns(&run["/pipelines/".len()..], "step_ended")[1]["turn"];
    let fork = page.post(&format!("{run}/fork"), json!({"at": turn})).is(201).run();
    eventually("the fork's gate", || page.get(&fork)["status"] == "paused");
    page.post(&format!("{fork}/cancel"), json!({})).is(200);
    fleet.all_workflows_end();
}

#[test]
#[ignore = "needs a cluster"]
fn temporal_holds_only_ids_and_nothing_holds_a_secret() {
    let fleet = Fleet::new(
        r#"ask [prompt="Herons, {{ topic }}", backend=direct]
        leak [shape=parallelogram, script="env | grep -e TEST_KEY -e PASSWORD; cat \"$SHARED/secrets\""]
        start -> ask -> leak -> exit"#,
        done,
    )
    .with_three_workers();
    let password = servers::fact("password");
    fleet.shared.write("secrets", format!("{KEY} {password}"));
    let in_the_url = fleet.services.to_string().replace("tester@", &format!("tester:{password}@"));
    fleet.desk.write("../home/orchestra.yaml", in_the_url);
    let ran = fleet.desk.orchestra("run p.dot --remote --json topic=marshes");
    ran.succeeds().holds("tool.output", "[redacted] [redacted]");
    assert_eq!(fleet.provider.requests()[0].headers["x-api-key"], KEY);

    // Long strings are compressed in the store, so the log stands for them.
    let rows = "SELECT encode(payload, 'escape') FROM orchestra.turns UNION ALL SELECT summary FROM orchestra.runs";
    let log = fleet.ask(&format!("log {} --json", ran.id())).stdout;
    let said = fleet.shared.sh("cat *.log");
    let all = [servers::sql(&fleet.name, rows), log, said, ran.stdout.clone(), ran.stderr.clone()];
    assert!(all[0].contains("marshes") && all[1].contains("marshes"));
    assert!(all.iter().all(|it| !it.contains(KEY) && !it.contains(&password)));

    fleet.all_workflows_end();
    let mut payloads = Vec::new();
    payloads_in(&servers::history(ran.id()).into(), &mut payloads);
    let decoded = payloads.iter().map(|it| fleet.shared.sh(&format!("echo {it} | base64 -d")));
    let expected = [
        json!({"run": ran.id(), "heartbeat_timeout": {"secs": 5, "nanos": 0}}),
        json!(ran.id()),
        json!({"is_over": true, "wake_in_ms": null, "items": [], "parent": null}),
    ];
    let decoded: Vec<Value> = decoded.map(|it| serde_json::from_str(&it).unwrap()).collect();
    assert_eq!(Vec::from_iter(decoded.into_iter().filter(|it| !it.is_null())), expected);
}

fn payloads_in(value: &Value, found: &mut Vec<String>) {
    found.extend(value["data"].as_str().map(str::to_owned));
    let fields = value.as_object().into_iter().flat_map(|it| it.values());
    fields.chain(value.as_array().into_iter().flatten()).for_each(|it| payloads_in(it, found));
}
