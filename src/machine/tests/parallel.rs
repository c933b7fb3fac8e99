//! Fan-outs, parallel branches and joins.

use super::TestRun;

/// A run whose fan-out `fan` is pending. Its branches `a` and `b` meet at `join`.
pub(super) fn two_branches(attributes: &str) -> TestRun {
    TestRun::started(&format!(
        "fan [shape=component {attributes}]; join [shape=tripleoctagon]; a [prompt=Go]; b [prompt=Go]
         start -> fan -> {{a b}} -> join -> exit"
    ))
}

#[test]
fn the_join_starts_once_every_branch_has_ended() {
    let mut run = two_branches("");
    assert_eq!(
        run.succeed("fan"),
        ["end fan: success", "fan out fan: a b", "open a", "open b", "start a", "start b"]
    );
    assert_eq!(run.pending_names(), ["a", "b"]);
    assert_eq!(
        run.succeed("b"),
        ["end b: success", "route b -> join (plain)", "close b: succeeded"]
    );
    assert_eq!(
        run.succeed("a")[2..],
        ["close a: succeeded", "joined at join: success", "start join"]
    );
    // The path lists branches in file order, whichever ended first.
    assert_eq!(run.path(), "start fan a b");
}

#[test]
fn max_parallel_holds_a_branch_back_until_another_ends() {
    let mut run = two_branches(", max_parallel=1");
    assert_eq!(run.succeed("fan")[2..], ["open a", "start a"]);
    assert_eq!(run.succeed("a")[2..], ["close a: succeeded", "open b", "start b"]);
}

#[test]
fn a_failed_branch_fails_the_join_after_the_others_have_ended() {
    let mut run = two_branches("");
    run.succeed("fan");
    assert_eq!(run.fail("a"), ["end a: fail", "close a: failed"]);
    assert_eq!(run.succeed("b")[3..], ["joined at join: fail", "start join"]);
    assert_eq!(run.context("parallel.fail_count"), "1");
    assert_eq!(run.context("failure_kind"), "branch");
    assert_eq!(run.context("nodes.a.failure_kind"), "reported");
    assert_eq!(
        run.end_with_members_outcome("join"),
        ["end join: fail", "run failed at join: branch"]
    );
}

#[test]
fn first_success_cancels_the_other_branches() {
    let mut run = two_branches(", join_policy=first_success");
    run.succeed("fan");
    assert_eq!(
        run.succeed("b")[2..],
        ["close b: succeeded", "close a: cancelled", "joined at join: success", "start join"]
    );
    assert_eq!(run.context("parallel.fan_in.best_id"), "b");
}

#[test]
fn fail_fast_cancels_the_other_branches() {
    let mut run = two_branches(", error_policy=fail_fast");
    run.succeed("fan");
    assert_eq!(
        run.fail("a")[1..],
        ["close a: failed", "close b: cancelled", "joined at join: fail", "start join"]
    );
}

#[test]
fn error_policy_continue_makes_one_failed_branch_a_partial_success() {
    let mut run = two_branches(", error_policy=continue");
    run.succeed("fan");
    run.fail("a");
    assert_eq!(run.succeed("b")[3], "joined at join: partial_success");
}
