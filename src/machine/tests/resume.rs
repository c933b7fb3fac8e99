//! Cancellation, `resume`, and rebuilding the state from the log.

use super::TestRun;
use super::parallel::two_branches;
use crate::machine::{Input, Moment, Resumption, State};
use crate::model::{Event, RunStatus, Stop, Timestamp};

const TWO_STEPS: &str = "a [prompt=Go]; b [prompt=Go]; start -> a -> b -> exit";

fn resume() -> Input {
    Input::Resume(Box::default())
}

#[test]
fn a_cancelled_run_resumes_with_the_same_attempts() {
    let mut run = two_branches("");
    run.succeed("fan");
    let attempt = run.step("a").id;
    assert_eq!(run.send(Input::Stop(Stop::new(RunStatus::Cancelled))), ["run cancelled"]);
    assert!(run.pending().is_empty());
    assert!(run.send(Input::Advance).is_empty());

    assert_eq!(run.send(resume()), ["resume"]);
    assert_eq!(run.pending_names(), ["a", "b"]);
    assert_eq!(run.step("a").id, attempt);
}

#[test]
fn resuming_a_run_that_never_stopped_records_the_crash() {
    let mut run = TestRun::started(TWO_STEPS);
    assert_eq!(run.send(resume()), ["run interrupted", "resume"]);
    assert_eq!(run.state.consecutive_crashes, 1);
    run.succeed("a");
    assert_eq!(run.state.consecutive_crashes, 0);
}

#[test]
fn resuming_a_failed_run_undoes_and_repeats_the_failed_visit() {
    let mut run = TestRun::started(TWO_STEPS);
    run.succeed("a");
    run.fail("b");
    assert_eq!(run.send(resume()), ["resume, repeating b", "start b (attempt 2)"]);
    assert_eq!(run.path(), "start a");
    assert_eq!(run.context("failure_kind"), "");
}

#[test]
fn resuming_from_a_node_makes_a_new_visit() {
    let mut run = TestRun::started(TWO_STEPS);
    run.succeed("a");
    run.fail("b");
    let from_a = Resumption { from: Some("a".into()), ..Resumption::default() };
    assert_eq!(run.send(Input::Resume(Box::new(from_a))), ["resume from a", "start a (visit 2)"]);
    assert_eq!(run.path(), "start a b");
}

/// A run that has failed at its join, because of the branch `a`.
fn failed_join() -> TestRun {
    let mut run = two_branches("");
    run.succeed("fan");
    run.fail("a");
    run.succeed("b");
    run.end_with_members_outcome("join");
    run
}

#[test]
fn resuming_a_failed_join_repeats_only_the_failed_branch() {
    let mut run = failed_join();
    assert_eq!(
        run.send(resume()),
        ["resume, repeating join", "reopen, repeating a", "start a (attempt 2)"]
    );
    assert_eq!(run.succeed("a")[3], "joined at join: success");
}

#[test]
fn applying_the_whole_log_gives_the_same_state() {
    let mut run = failed_join();
    run.send(resume());
    run.succeed("a");
    run.end_with_members_outcome("join");
    run.succeed("exit");

    let mut rebuilt = State::new(Timestamp(0), run.state.setup.clone());
    rebuilt.apply_all(&run.log);
    assert!(rebuilt.has_succeeded());
    assert!(rebuilt.path().eq(run.state.path()));
    assert_eq!(rebuilt.scope_data().context, run.state.scope_data().context);
}

#[test]
fn a_log_that_is_cut_anywhere_continues_with_the_same_events() {
    let run = failed_join();
    for cut in 0..run.log.len() {
        let (kept, lost) = run.log.split_at(cut);
        let mut state = State::new(Timestamp(0), run.state.setup.clone());
        state.apply_all(kept);
        let moment = Moment { now: run.now, random: 0.5 };
        let (events, _) = run.machine.decide(&state, Input::Advance, moment);

        // The end of a step is an input, so the machine cannot derive it.
        let lost = lost.iter().map(|record| record.event.clone());
        let expected: Vec<_> =
            lost.take_while(|event| !matches!(event, Event::StepEnded(_))).collect();
        assert_eq!(events, expected, "after {cut} events");
    }
}
