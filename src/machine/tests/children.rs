//! Child pipelines.

use std::time::Duration;

use super::{CHILD_FILE, TestRun, member};
use crate::model::FanOutKind;

/// A run in which the node `sub` has started its child, whose step `work` is pending.
fn in_a_child(attributes: &str) -> TestRun {
    let mut run = TestRun::started(&format!(
        r#"sub [shape=house, pipeline="child.dot" {attributes}]; start -> sub -> exit"#
    ));
    let kind = FanOutKind::Child { pipeline: CHILD_FILE.to_owned(), guidance: None, folder: None };
    assert_eq!(
        run.fan_out("sub", kind, vec![member(CHILD_FILE, "start")]),
        ["fan out sub: child.dot", "open child.dot", "start sub/start"]
    );
    run.succeed("sub/start");
    run
}

#[test]
fn a_childs_exit_ends_its_scope_and_not_the_run() {
    let mut run = in_a_child("");
    assert_eq!(run.pending_names(), ["sub/work"]);
    run.succeed("sub/work");
    assert_eq!(run.succeed("sub/exit"), ["end sub/exit: success", "close child.dot: succeeded"]);
    assert_eq!(
        run.end_with_members_outcome("sub"),
        ["end sub: success", "route sub -> exit (plain)", "start exit"]
    );
    assert_eq!(run.path(), "start sub/start sub/work sub/exit sub");
}

#[test]
fn a_failure_in_a_child_fails_the_node_that_runs_it() {
    let mut run = in_a_child("");
    assert_eq!(run.fail("sub/work"), ["end sub/work: fail", "close child.dot: failed"]);
    assert_eq!(run.end_with_members_outcome("sub"), ["end sub: fail", "run failed at sub: child"]);
    assert_eq!(run.context("nodes.sub.exit_code"), "1");
}

#[test]
fn a_child_is_cancelled_at_its_timeout() {
    let mut run = in_a_child(r#", timeout="10s""#);
    assert!(run.machine.next_deadline(&run.state, run.now).is_some());
    assert!(run.wait(Duration::from_secs(9)).is_empty());
    assert_eq!(run.wait(Duration::from_secs(1)), ["close child.dot: cancelled"]);
    assert_eq!(
        run.end_with_members_outcome("sub"),
        ["end sub: fail", "run failed at sub: timeout"]
    );
}
