//! `for_each`: one node, run for each element of a list.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::branches::{column, commands, peak};
use crate::support::Project;

const RESULTS: &str = "nodes.each.results";

/// The step `each` has these attributes, and runs for each element of `list`.
fn over(list: Value, attributes: &str) -> Project {
    commands(&format!(
        r#"list [script="cat list.json"]; each [for_each="tools.list.output", {attributes}]; start -> list -> each -> exit"#
    ))
    .file("list.json", list.to_string())
}

#[test]
fn items_run_in_order_and_know_their_place() {
    let project = over(
        json!(["c", "a b", "$x"]),
        r#"script="echo {{ item_index }}:{{ item }} | tee -a log""#,
    );
    let ran = project.run();
    ran.succeeds().holds("item", Value::Null);
    assert_eq!(project.read("log"), "0:c\n1:a b\n2:$x\n");
    assert_eq!(column(&ran, RESULTS, "output"), ["0:c", "1:a b", "2:$x"]);
    assert_eq!(column(&ran, RESULTS, "id"), ["0", "1", "2"]);
}

#[test]
fn an_item_sees_the_earlier_results_but_not_the_earlier_contexts() {
    let project = over(
        json!(["a", "b", "c"]),
        r#"script="cp status \"$ORCHESTRA_STATUS_FILE\"; echo {{ item }}{{ n | default('') }}{% for it in nodes.each.results %}{{ it.output }}{% endfor %}", max_visits=1"#,
    );
    project.write("status", r#"{"outcome": "success", "context_updates": {"n": 1}}"#);
    let ran = project.run();
    ran.succeeds().holds("n", Value::Null);
    assert_eq!(column(&ran, RESULTS, "output"), ["a", "ba", "caba"]);
    assert!(column(&ran, RESULTS, "context").iter().all(|it| it["n"] == 1), "{}", ran.stdout);
}

#[test]
fn items_run_in_dependency_order_and_are_reported_in_list_order() {
    let list = json!([{"id": "c", "depends_on": ["a", "b"]}, {"id": "b", "depends_on": ["a"]}, {"id": "a"}]);
    for limit in ["max_parallel=1", "max_parallel=3"] {
        let project =
            over(list.clone(), &[r#"script="printf {{ item.id }} >> log""#, limit].join(", "));
        assert_eq!(column(project.run().succeeds(), RESULTS, "id"), ["c", "b", "a"]);
        assert_eq!(project.read("log"), "abc");
    }
}

#[test]
fn a_list_that_cannot_be_run_is_an_error_before_any_item_starts() {
    for (list, words) in [
        (
            json!([{"id": "a", "depends_on": ["b"]}, {"id": "b", "depends_on": ["a"]}, {"id": "c"}]),
            "cycle among a, b",
        ),
        (json!([{"id": "a"}, {"id": "b", "depends_on": ["z"]}]), "`b` depends on `z`"),
        (json!([{"id": "a"}, {"id": "a"}]), "two items have the id `a`"),
        (json!([1, 2, 3, 4]), "`max_items` is 3"),
        (json!({"a": 1}), "is not a list"),
    ] {
        let project = over(list, r#"script="touch ran", max_items=3"#);
        project.run().fails_at("each", "for_each").says(words);
        assert!(!project.path("ran").exists(), "{words}");
    }
}

#[test]
fn an_empty_list_succeeds() {
    over(json!([]), "script=false").run().succeeds().holds(RESULTS, json!([]));
}

#[test]
fn items_run_at_once_up_to_max_parallel() {
    let project = over(
        json!([1, 0, 3, 2]),
        r#"script="printf + >> log; touch {{ item_index }}; bash await {{ item }}; printf %s - >> log; echo {{ item }}", max_parallel=2"#,
    );
    assert_eq!(column(project.run().succeeds(), RESULTS, "output"), ["1", "0", "3", "2"]);
    assert_eq!(peak(&project.read("log")), 2);
}

#[test]
fn the_first_failed_item_fails_the_node_and_resuming_goes_on_from_it() {
    let project = over(
        json!(["a", "b", "c"]),
        r#"script="printf {{ item }} >> log; [ {{ item }} != b -o -e mended ]""#,
    );
    project.run().fails_at("each", "item");
    assert_eq!(project.read("log"), "ab");
    project.write("mended", "");
    project.resume().succeeds();
    assert_eq!(project.read("log"), "abbc");
}

#[test]
fn under_error_policy_continue_every_item_runs() {
    let project = over(json!([0, 7, 0]), r#"script="exit {{ item }}", error_policy=continue"#);
    let ran = project.run();
    ran.succeeds().holds("nodes.each.outcome", "partial_success");
    assert_eq!(column(&ran, RESULTS, "outcome"), ["success", "fail", "success"]);
    assert_eq!(column(&ran, RESULTS, "exit_code"), [0, 7, 0]);
}

#[test]
fn a_run_killed_in_a_list_repeats_no_finished_item() {
    let project = over(
        json!(["a", "b", "c"]),
        r#"script="printf {{ item }} | tee -a log; [ {{ item }} != b ] || bash hang""#,
    );
    let running = project.spawn("run p.dot");
    let command = project.process_in("pid");
    running.end_with(Signal::KILL);
    assert_eq!(column(project.resume().succeeds(), RESULTS, "output"), ["a", "b", "c"]);
    assert_eq!((project.read("log").as_str(), command.is_alive()), ("abbc", false));
}
