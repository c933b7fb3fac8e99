//! Runs that go on without some of their items or parallel branches.

use serde_json::{Value, json};

use crate::support::{Project, Ran};

const LIST: &str = r#"list [shape=diamond, set.parts="{{ ['one', 'odd', 'three'] }}"]"#;
const EACH: &str =
    r#"shape=parallelogram, for_each=parts, script="test {{ item }} != odd || test -e fixed""#;

fn outcomes(ran: &Ran) -> Vec<Value> {
    let results = ran.json["context"]["nodes.each.results"].as_array().unwrap();
    results.iter().map(|item| item["outcome"].clone()).collect()
}

fn pipeline(statements: &str) -> String {
    format!("digraph {{ start [shape=Mdiamond]; exit [shape=Msquare]; {statements} }}")
}

#[test]
fn an_items_loop_limit_fails_only_that_item() {
    let looping = pipeline(
        r#"try [shape=parallelogram, max_visits=2, script="test {{ item }} != odd"]; start -> try
           try -> exit [condition="outcome=success"]; try -> try [condition="outcome=fail"]"#,
    );
    let excusing = pipeline(
        r#"inner [pipeline="looping.dot"]; exit [exit_code=0]; start -> inner -> exit
           inner -> exit [condition="outcome=fail"]"#,
    );
    for child in ["looping.dot", "excusing.dot"] {
        let with = |policy: &str| {
            Project::with(&format!(
                r#"{LIST}; each [pipeline="{child}", for_each=parts, {policy}]; start -> list -> each -> exit"#
            ))
            .file("looping.dot", &looping)
            .file("excusing.dot", &excusing)
            .run()
        };
        let ran = with("error_policy=continue");
        assert_eq!(outcomes(ran.succeeds()), ["success", "fail", "success"]);
        assert!(ran.json["failed"][0]["reason"].as_str().unwrap().contains("loop_limit"));
        with("").exits(1).says("loop_limit");
    }
}

#[test]
fn a_success_tells_of_its_failed_items() {
    for policy in ["continue", "ignore"] {
        let project = Project::with(&format!(
            "{LIST}; each [{EACH}, error_policy={policy}]; start -> list -> each -> exit"
        ));
        let ran = project.run();
        ran.succeeds().says("succeeded, but 1 item failed").says("each [1]: exit_code");
        assert_eq!(
            (&ran.json["failed_items"], &ran.json["failed_branches"]),
            (&json!(1), &json!(0))
        );
        let failed = &ran.json["failed"][0];
        assert_eq!([&failed["kind"], &failed["node"], &failed["id"]], ["item", "each", "1"]);
        project.orchestra("status").prints("1 item failed");
    }
}

#[test]
fn an_item_that_passes_in_a_later_visit_is_no_longer_reported() {
    let ran = Project::with(&format!(
        r#"{LIST}; each [{EACH}, error_policy=continue, goal_gate=true, retry_target=fix]
           fix [shape=parallelogram, script="touch fixed"]; start -> list -> each -> exit; fix -> each"#
    ))
    .run();
    assert_eq!(ran.succeeds().json["failed"], json!([]));
    ran.holds("nodes.each.visits", 2);
}

#[test]
fn failed_items_leave_a_goal_gate_unmet() {
    let batch = |attributes: &str| {
        format!("{LIST}; each [{EACH}, {attributes}]; start -> list -> each -> exit")
    };
    for policy in ["continue", "ignore"] {
        let ran = Project::with(&batch(&format!("error_policy={policy}, goal_gate=true"))).run();
        ran.fails_at("each", "goal_gate").says("1 item failed");
    }
    let with = |attributes: &str| {
        Project::with(&format!(r#"sub [pipeline="child.dot", {attributes}]; start -> sub -> exit"#))
            .file("child.dot", pipeline(&batch("error_policy=continue")))
            .run()
    };
    with("goal_gate=true").fails_at("sub", "goal_gate");
    assert_eq!(with("").succeeds().json["failed"][0]["node"], "sub/each");
}

#[test]
fn failed_branches_leave_a_goal_gate_unmet_unless_the_join_has_its_quorum() {
    let with = |statements: &str| {
        Project::with(&format!(
            r#"fan [shape=component, max_parallel=1]; join [shape=tripleoctagon]; node [shape=parallelogram]
               bad [script=false]; good [script=true]; after [script=true]
               start -> fan -> {{bad good}} -> join -> after -> exit; {statements}"#
        ))
        .run()
    };
    for gate in ["fan", "join"] {
        with(&format!("fan [error_policy=continue]; {gate} [goal_gate=true]"))
            .fails_at(gate, "goal_gate");
        with(&format!("fan [join_policy=first_success]; {gate} [goal_gate=true]")).succeeds();
    }
    let ran = with("fan [error_policy=continue]; after [goal_gate=true]");
    ran.succeeds().says("succeeded, but 1 parallel branch failed");
}

#[test]
fn a_stop_condition_does_not_turn_a_failed_step_into_a_success() {
    let with = |script: &str| {
        Project::with(
            r#"sub [pipeline="child.dot", manager.stop_condition="nodes.a.visits >= 1"]; start -> sub -> exit"#,
        )
        .file("child.dot", pipeline(&format!("a [shape=parallelogram, script={script}]; start -> a -> exit")))
        .run()
    };
    with("true").succeeds();
    with("false").fails_at("sub", "child");
}

#[test]
fn an_index_never_doubles_as_another_items_id() {
    Project::with(
        r#"list [shape=diamond, set.parts="{{ [{'id': 1}, {'name': 'b'}] }}"]
           each [shape=parallelogram, script=true, for_each=parts]; start -> list -> each -> exit"#,
    )
    .run()
    .fails_at("each", "for_each")
    .says("two items have the id `1`");
}
