//! A run that only waits holds no worker.

use super::fleet::{API, Fleet, done, eventually};
use crate::support::provider::Answer;

const GATED: &str = r#"node [shape=parallelogram]
    before [script="echo early > kept; mark before"]; gate [shape=hexagon, question="Go?"]
    after [script="cat kept built"]
    graph [workspace.setup="echo built > built; echo ready >> built"]
    start -> before -> gate; gate -> after [label=Go]; gate -> exit [label=Stop]; after -> exit"#;

#[test]
#[ignore = "needs a cluster"]
fn a_gate_is_answered_after_every_worker_has_restarted() {
    let fleet = Fleet::new(GATED, done).with_three_workers();
    fleet.desk.write(".gitignore", "built\n");
    fleet.desk.commit_all("Ignore what setup makes");
    let paused = fleet.desk.orchestra("run p.dot --remote --json");
    assert_eq!(paused.exits(3).json["pause"]["kind"], "answer");
    for name in ["w1", "w2", "w3"] {
        fleet.kill(name);
    }
    let fleet = fleet.with_three_workers();

    let ran = fleet.ask(&format!("answer {} Go --json", paused.id()));
    ran.succeeds()
        .walks("start before gate after exit")
        .holds("tool.output", "early\nbuilt\nready");
    assert_eq!(fleet.marks("before").len(), 1);
    fleet.all_workflows_end();
}

#[test]
#[ignore = "needs a cluster"]
fn one_place_serves_another_run_during_a_wait_and_a_gate() {
    let fleet = Fleet::new(
        r#"pick [shape=diamond]; gate [shape=hexagon]
        long [shape=insulator, duration="1h"]; short [shape=insulator, duration="7s"]
        start -> pick; pick -> exit; long -> exit; short -> exit; gate -> exit
        pick -> long [condition="way=long"]; pick -> short [condition="way=short"]
        pick -> gate [condition="way=gate"]"#,
        done,
    );
    fleet.hire("w1", "--max-runs 1");
    let [long, gate, short] =
        ["long", "gate", "short"].map(|it| fleet.submit(&format!("way={it}")));
    fleet.waits(&long, "it waits until");
    fleet.stops(&gate, "paused");
    fleet.stops(&fleet.submit("way=none"), "succeeded");
    fleet.show(&long).has_status("running");

    assert!(fleet.stops(&short, "succeeded").json["elapsed_ms"].as_u64() >= Some(7000));
    fleet.ask(&format!("answer {gate} yes --json")).succeeds();
    fleet.ask(&format!("cancel {long}")).exits(0);
    fleet.all_workflows_end();
}

#[test]
#[ignore = "needs a cluster"]
fn a_gate_times_out_with_nobody_watching() {
    let fleet = Fleet::new(
        r#"gate [shape=hexagon, timeout="3s", human.default_choice=late]
        late [shape=parallelogram, script="mark late"]
        start -> gate; gate -> exit [label=Now]; gate -> late [label=Late]; late -> exit"#,
        done,
    );
    fleet.hire("w1", "");
    let run = fleet.submit("");
    eventually("the run's end", || fleet.show(&run).json["status"] == "succeeded");
    assert_eq!(fleet.marks("late").len(), 1);
}

#[test]
#[ignore = "needs a cluster"]
fn a_long_backoff_does_not_renew_a_requests_retries() {
    let fleet = Fleet::new("a [prompt=Go, max_retries=0]; start -> a -> exit", {
        let mut count = 0;
        move |_| {
            count += 1;
            match count {
                ..=2 => Answer::error(529, "overloaded_error", "Busy").header("retry-after: 7"),
                _ => API.says("Asked too often."),
            }
        }
    });
    fleet.hire("w1", "");
    fleet.stops(&fleet.submit(""), "failed");
    assert_eq!(fleet.provider.requests().len(), 2);
}
