//! The start and the end of a run, and the edge that is taken after each step.

use super::TestRun;
use crate::machine::Input;
use crate::model::{FaultKind, Outcome, Settings, Values};

const ONE_STEP: &str = "a [prompt=Go]; start -> a -> exit";
const WITH_A_FIX: &str = r#"a [prompt=Go]; fix [prompt=Go]; start -> a -> exit
    a -> fix [condition="outcome=fail"]; fix -> a"#;

#[test]
fn a_run_goes_from_start_to_exit() {
    let mut run = TestRun::new(ONE_STEP, Settings::default());
    assert_eq!(run.send(Input::Advance), ["start start"]);
    assert_eq!(run.succeed("start"), ["end start: success", "route start -> a (plain)", "start a"]);
    assert_eq!(run.pending_names(), ["a"]);
    assert_eq!(run.succeed("a"), ["end a: success", "route a -> exit (plain)", "start exit"]);
    assert_eq!(run.succeed("exit"), ["end exit: success", "run succeeded"]);
    assert_eq!(run.path(), "start a exit");
    assert!(run.pending().is_empty());
}

#[test]
fn nothing_happens_while_a_step_runs() {
    assert!(TestRun::started(ONE_STEP).send(Input::Advance).is_empty());
}

#[test]
fn the_end_of_a_step_that_is_not_running_is_ignored() {
    let mut run = TestRun::started(ONE_STEP);
    let step = run.step("a").id;
    run.succeed("a");
    assert!(run.send(Input::Ended(step, Box::new(Outcome::success().into()))).is_empty());
}

#[test]
fn a_condition_that_holds_beats_a_plain_edge() {
    let dot = r#"a [prompt="Set size"]; big [prompt=Go]; start -> a -> exit
        a -> big [condition="size=big"]; big -> exit"#;
    for (size, route) in
        [("big", "route a -> big (condition)"), ("small", "route a -> exit (plain)")]
    {
        let context_updates = Values::from([("size".to_owned(), size.into())]);
        let events =
            TestRun::started(dot).end("a", Outcome { context_updates, ..Outcome::success() });
        assert_eq!(events[1], route);
    }
}

#[test]
fn a_preferred_label_beats_a_heavier_edge() {
    let dot = "a [prompt=Go]; b [prompt=Go]; start -> a
        a -> exit [label=Ship, weight=1]; a -> b [label=Polish]; b -> exit";
    assert_eq!(TestRun::started(dot).succeed("a")[1], "route a -> exit (plain)");

    let polish = Outcome { preferred_label: Some("polish".to_owned()), ..Outcome::success() };
    assert_eq!(TestRun::started(dot).end("a", polish)[1], "route a -> b (label)");
}

#[test]
fn a_success_that_fits_no_edge_fails_the_run() {
    let mut run =
        TestRun::started(r#"a [prompt="Set size"]; start -> a; a -> exit [condition="size=big"]"#);
    assert_eq!(run.succeed("a"), ["end a: success", "run failed at a: no_route"]);
}

#[test]
fn a_failure_does_not_take_a_plain_edge() {
    assert_eq!(TestRun::started(ONE_STEP).fail("a"), ["end a: fail", "run failed at a: reported"]);
}

#[test]
fn a_failure_takes_the_edge_that_tests_for_it() {
    let events = TestRun::started(WITH_A_FIX).fail("a");
    assert_eq!(events, ["end a: fail", "route a -> fix (condition)", "start fix"]);
}

#[test]
fn a_plain_edge_beside_a_test_for_success_takes_a_failure_but_not_an_error() {
    let dot = r#"a [prompt=Go]; fix [prompt=Go]; start -> a -> fix -> exit
        a -> exit [condition="outcome=success"]"#;
    assert_eq!(TestRun::started(dot).fail("a")[1], "route a -> fix (beside_success)");
    assert_eq!(TestRun::started(dot).error("a", FaultKind::Auth)[1], "run failed at a: auth");
}

#[test]
fn a_failure_with_no_edge_goes_to_the_retry_target() {
    let dot = "a [prompt=Go, retry_target=fix]; fix [prompt=Go]; start -> a -> exit; fix -> a";
    assert_eq!(TestRun::started(dot).fail("a")[1], "route a -> fix (retry_target)");
}

#[test]
fn on_failure_continue_takes_a_plain_edge() {
    let settings = Settings { continue_on_failure: true, ..Settings::default() };
    let mut run = TestRun::started_with(ONE_STEP, settings);
    assert_eq!(run.fail("a")[1], "route a -> exit (on_failure_continue)");
    assert_eq!(run.succeed("exit"), ["end exit: success", "run succeeded"]);
}

#[test]
fn a_failure_that_reaches_a_plain_exit_fails_the_run() {
    let dot = r#"a [prompt=Go]; start -> a -> exit; a -> exit [condition="outcome=fail"]"#;
    let mut run = TestRun::started(dot);
    run.fail("a");
    assert_eq!(run.succeed("exit"), ["end exit: fail", "run failed at a: reported"]);
}

#[test]
fn the_same_permanent_error_twice_ends_a_loop() {
    let mut run = TestRun::started(WITH_A_FIX);
    assert_eq!(run.error("a", FaultKind::Auth)[1], "route a -> fix (condition)");
    run.succeed("fix");
    assert_eq!(run.error("a", FaultKind::Auth), ["end a (visit 2): fail", "run failed at a: auth"]);
}

#[test]
fn failure_kind_is_set_by_a_failure_and_cleared_by_a_success() {
    let kinds = |run: &TestRun| [run.context("failure_kind"), run.context("nodes.a.failure_kind")];
    let mut run = TestRun::started(WITH_A_FIX);
    run.fail("a");
    assert_eq!(kinds(&run), ["reported", "reported"]);
    run.succeed("fix");
    assert_eq!(kinds(&run), ["", "reported"]);
    run.succeed("a");
    assert_eq!(kinds(&run), ["", ""]);
}

#[test]
fn a_test_of_failure_kind_beats_a_test_for_any_failure() {
    let dot = r#"a [prompt=Go]; any [prompt=Go]; stuck [prompt=Go]; start -> a -> exit
        a -> any [condition="outcome=fail"]; a -> stuck [condition="failure_kind=tool_loop"]
        {any stuck} -> exit"#;
    let events = TestRun::started(dot).error("a", FaultKind::ToolLoop);
    assert_eq!(events[1], "route a -> stuck (condition)");
    assert_eq!(TestRun::started(dot).fail("a")[1], "route a -> any (condition)");
}
