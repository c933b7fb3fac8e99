//! `for_each`: one node, run for each element of a list.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::Project;
use crate::support::together::{column, commands, peak};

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

#[test]
fn the_node_takes_the_edge_that_all_its_items_chose_and_no_other() {
    let project = Project::of_commands(
        "ask [shape=hexagon, for_each=l]; deploy; stop; start -> ask; {deploy stop} -> exit
        ask -> deploy [label=Approve]; ask -> stop [label=Reject]",
    );
    let answering = |second: &str| {
        project.orchestra(&format!("run p.dot l=[1,2] --json --answer ask=r --answer ask={second}"))
    };
    answering("r").walks("start ask ask stop exit");
    answering("a").fails_at("ask", "no_route");
}

#[test]
fn a_goal_gate_whose_items_were_all_skipped_is_unmet() {
    let project = Project::of_commands(
        r#"a [for_each=l, goal_gate=true, script="cp skip $ORCHESTRA_STATUS_FILE"]; start -> a -> exit"#,
    );
    project.write("skip", r#"{"outcome": "skipped"}"#);
    project.orchestra("run p.dot l=[1,2] --json").fails_at("a", "goal_gate");
}

#[test]
fn the_items_outputs_are_the_result() {
    let project =
        Project::of_commands(r#"a [for_each=l, script="echo {{ item }}"]; start -> a -> exit"#);
    assert_eq!(project.orchestra("run p.dot l=[1,2]").stdout, "1\n2\n");
}

#[test]
fn items_that_edit_one_file_at_once_lose_no_edit() {
    let edit = json!({"tool": "edit-file", "path": "f", "old_text": "end", "new_text": "x end"});
    let project = Project::agent("for_each=l, max_parallel=0, isolate=false").file("f", "end");
    project
        .write("s.yaml", json!({"nodes": {"a": {"calls": [edit], "reply": "Done."}}}).to_string());
    project.orchestra("run p.dot l=[1,2,3,4,5,6,7,8] --json --script s.yaml").succeeds();
    assert_eq!(project.read("f"), "x ".repeat(8) + "end");
}

#[test]
fn a_custom_outcome_does_not_hide_a_failed_item() {
    let project = Project::with(
        r#"a [prompt=Go, for_each=l, error_policy=continue]; hold [shape=Msquare]; start -> a
        a -> exit [condition="outcome=approved"]; a -> hold [condition="outcome=partial_success"]"#,
    );
    for (second, end) in [("approved", "exit"), ("fail", "hold")] {
        project
            .write("s.yaml", format!("nodes: {{a: ['outcome: approved', 'outcome: {second}']}}"));
        project
            .orchestra("run p.dot l=[1,2] --json --script s.yaml")
            .walks(&format!("start a a {end}"));
    }
}

#[test]
fn a_childs_node_keeps_its_results_under_the_id_of_its_parents() {
    let child = r#"digraph { node [shape=parallelogram, script=true]; start [shape=Mdiamond]
        exit [shape=Msquare, report="{{ nodes.e.results | length }}"]; e [for_each=l]; b; j
        fan [shape=component]; start -> fan -> {e b} -> j -> exit }"#;
    let project = Project::with(r#"e [pipeline="c.dot", for_each=l]; start -> e -> exit"#);
    assert_eq!(project.file("c.dot", child).orchestra("run p.dot l=[1,2]").stdout, "2\n2\n");
}
