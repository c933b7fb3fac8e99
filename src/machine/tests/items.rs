//! The items of a `for_each` node.

use super::{TestRun, member};
use crate::model::{FanOutKind, Member, NodeType};

const ONE_AT_A_TIME: FanOutKind = FanOutKind::Items { in_turn: true };

/// A run whose `for_each` node `each` is pending.
fn for_each(attributes: &str) -> TestRun {
    TestRun::started(&format!(
        "inputs=list; each [prompt=Go, for_each=list {attributes}]; start -> each -> exit"
    ))
}

fn x_and_y() -> Vec<Member> {
    vec![member("x", "each"), member("y", "each")]
}

#[test]
fn items_run_one_at_a_time_and_then_their_node_ends() {
    let mut run = for_each("");
    assert_eq!(run.step("each").handler, NodeType::Items);
    assert_eq!(
        run.fan_out("each", ONE_AT_A_TIME, x_and_y()),
        ["fan out each: x y", "open x", "start each [x]"]
    );
    assert_eq!(run.pending_names(), ["each[x]"]);
    assert_eq!(
        run.succeed("each[x]"),
        ["end each [x]: success", "close x: succeeded", "open y", "start each [y]"]
    );
    assert_eq!(run.succeed("each[y]"), ["end each [y]: success", "close y: succeeded"]);
    assert_eq!(
        run.end_with_members_outcome("each"),
        ["end each: success", "route each -> exit (plain)", "start exit"]
    );
    assert_eq!(run.context("nodes.each.results.1.id"), "y");
}

#[test]
fn an_item_waits_for_the_items_that_it_depends_on() {
    let mut run = for_each(", max_parallel=2");
    let members = vec![Member { after: vec![1], ..member("x", "each") }, member("y", "each")];
    let events = run.fan_out("each", FanOutKind::Items { in_turn: false }, members);
    assert_eq!(events[1..], ["open y", "start each [y]"]);
    assert_eq!(run.succeed("each[y]")[2..], ["open x", "start each [x]"]);
}

#[test]
fn a_failed_item_keeps_later_items_from_starting() {
    let mut run = for_each("");
    run.fan_out("each", ONE_AT_A_TIME, x_and_y());
    assert_eq!(run.fail("each[x]"), ["end each [x]: fail", "close x: failed"]);
    assert_eq!(
        run.end_with_members_outcome("each"),
        ["end each: fail", "run failed at each: item"]
    );
}

#[test]
fn error_policy_continue_runs_the_items_after_a_failed_one() {
    let mut run = for_each(", error_policy=continue");
    run.fan_out("each", ONE_AT_A_TIME, x_and_y());
    assert_eq!(run.fail("each[x]")[2..], ["open y", "start each [y]"]);
    run.succeed("each[y]");
    assert_eq!(run.end_with_members_outcome("each")[0], "end each: partial_success");
    let failed: Vec<_> = run.state.failed_members().map(|item| item.id.as_str()).collect();
    assert_eq!(failed, ["x"]);
}
