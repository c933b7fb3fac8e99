//! Goal gates and visit limits.

use super::TestRun;
use crate::model::Settings;

/// The goal gate `a`, whose failure leads through `report` to the exit.
fn goal_gate(attributes: &str) -> TestRun {
    TestRun::started(&format!(
        r#"a [prompt=Go, goal_gate=true {attributes}]; report [prompt=Go]; start -> a -> exit
           a -> report [condition="outcome=fail"]; report -> exit"#
    ))
}

#[test]
fn an_unmet_goal_gate_sends_the_run_back_to_its_retry_target() {
    let mut run = goal_gate(", retry_target=a");
    run.fail("a");
    assert_eq!(
        run.succeed("report"),
        [
            "end report: success",
            "route report -> exit (plain)",
            "goal gate a unmet, back to a",
            "start a (visit 2)",
        ]
    );
    run.succeed("a");
    assert_eq!(run.succeed("exit")[1], "run succeeded");
}

#[test]
fn an_unmet_goal_gate_with_no_retry_target_fails_the_run() {
    let mut run = goal_gate("");
    run.fail("a");
    assert_eq!(run.succeed("report")[2], "run failed at a: goal_gate");
}

const AT_MOST_TWICE: &str = r#"a [prompt=Go, max_visits=2]; start -> a -> exit
    a -> a [condition="outcome=fail"]"#;

#[test]
fn a_node_at_its_visit_limit_fails_the_run() {
    let mut run = TestRun::started(AT_MOST_TWICE);
    assert_eq!(run.fail("a")[2], "start a (visit 2)");
    assert_eq!(
        run.fail("a"),
        ["end a (visit 2): fail", "route a -> a (condition)", "run failed at a: loop_limit"]
    );
}

#[test]
fn the_runs_visit_limit_lowers_a_nodes_own() {
    let settings = Settings { max_visits: Some(1), ..Settings::default() };
    let mut run = TestRun::started_with(AT_MOST_TWICE, settings);
    assert_eq!(run.fail("a")[2], "run failed at a: loop_limit");
}

#[test]
fn an_edge_at_its_visit_limit_gives_way_to_the_next() {
    let dot = r#"a [prompt=Go]; give_up [prompt=Go]; start -> a -> exit; give_up -> exit
        a -> a [condition="outcome=fail", max_visits=2, weight=1]
        a -> give_up [condition="outcome=fail"]"#;
    let mut run = TestRun::started(dot);
    assert_eq!(run.fail("a")[1], "route a -> a (condition)");
    assert_eq!(run.fail("a")[1], "route a -> give_up (condition)");
}
