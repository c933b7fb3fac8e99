//! Further attempts at one visit.

use super::TestRun;
use crate::model::{FaultKind, Outcome, Status};

const ONE_RETRY: &str = "a [prompt=Go, max_retries=1]; start -> a -> exit";

fn asks_for_a_retry() -> Outcome {
    Outcome { status: Status::Retry, ..Outcome::default() }
}

#[test]
fn a_transient_error_is_retried_after_a_backoff() {
    let mut run = TestRun::started(ONE_RETRY);
    let events = run.error("a", FaultKind::Network);
    assert_eq!(events, ["end a: fail, will retry", "start a (attempt 2)"]);
    assert!(run.step("a").not_before.is_some_and(|time| time > run.now));

    assert_eq!(run.succeed("a")[1], "route a -> exit (plain)");
    assert_eq!(run.path(), "start a");
}

#[test]
fn the_last_attempts_error_fails_the_run() {
    let mut run = TestRun::started(ONE_RETRY);
    run.error("a", FaultKind::Network);
    let events = run.error("a", FaultKind::Network);
    assert_eq!(events, ["end a (attempt 2): fail", "run failed at a: network"]);
}

#[test]
fn a_permanent_error_is_not_retried() {
    let events = TestRun::started(ONE_RETRY).error("a", FaultKind::Auth);
    assert_eq!(events, ["end a: fail", "run failed at a: auth"]);
}

#[test]
fn asking_for_a_retry_with_none_left_is_a_failure() {
    let mut run = TestRun::started(ONE_RETRY);
    let events = run.end("a", asks_for_a_retry());
    assert_eq!(events, ["end a: retry, will retry", "start a (attempt 2)"]);
    let events = run.end("a", asks_for_a_retry());
    assert_eq!(events, ["end a (attempt 2): fail", "run failed at a: retries_exhausted"]);
}

#[test]
fn allow_partial_turns_the_last_retry_into_a_partial_success() {
    let mut run =
        TestRun::started("a [prompt=Go, max_retries=1, allow_partial=true]; start -> a -> exit");
    run.end("a", asks_for_a_retry());
    assert_eq!(
        run.end("a", asks_for_a_retry()),
        ["end a (attempt 2): partial_success", "route a -> exit (plain)", "start exit"]
    );
}

#[test]
fn an_edge_for_a_retry_is_taken_in_place_of_another_attempt() {
    let dot = r#"a [prompt=Go, max_retries=1]; help [prompt=Go]; start -> a -> exit
        a -> help [condition="outcome=retry"]; help -> a"#;
    let events = TestRun::started(dot).end("a", asks_for_a_retry());
    assert_eq!(events, ["end a: retry", "route a -> help (condition)", "start help"]);
}
