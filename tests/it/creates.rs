//! `creates` does not skip on what an unfinished attempt left, even in an earlier run.

use rustix::process::Signal;

use crate::support::{Project, wait_until};

/// Until `online` exists, the step makes half of `data` and then does `otherwise`.
fn fetch(otherwise: &str) -> String {
    format!("echo half > data; test -e online || {{ {otherwise}; }}; echo whole > data")
}

fn fetching(otherwise: &str) -> Project {
    let script = fetch(otherwise);
    Project::of_commands(&format!(r#"a [creates=data, script="{script}"]; start -> a -> exit"#))
}

fn fetching_in_a_child(otherwise: &str) -> Project {
    let script = fetch(otherwise);
    let child =
        format!(r#"digraph {{ w [shape=parallelogram, script="{script}"]; start -> w -> exit }}"#);
    Project::with(r#"a [pipeline="c.dot", creates=data]; start -> a -> exit"#).file("c.dot", child)
}

const HANG: &str = "echo $$ > pid; exec sleep 600";

fn interrupt(project: &Project, arguments: &str, signal: Signal) {
    let running = project.spawn(arguments);
    let command = project.process_in("pid");
    running.end_with(signal);
    wait_until("the command to end", || !command.is_alive());
    project.sh("rm pid");
}

#[track_caller]
fn runs_again_and_then_skips(project: &Project) {
    project.write("online", "");
    project.run().succeeds().says("may have left data");
    assert_eq!(project.read("data"), "whole\n");
    project.run().succeeds().holds("nodes.a.skipped", true);
}

#[test]
fn a_saved_test_skips_the_step_too_and_no_note_can_claim_that() {
    let project = Project::of_commands(
        r#"a [creates=made, script=false]; skipped; start -> a -> exit
        a -> skipped [condition="nodes.a.skipped"]; skipped -> exit"#,
    );
    project.write("made", "");
    project.run().succeeds().walks("start a skipped exit");
    project.orchestra("replay last --save p.test.yaml").exits(0);
    assert!(project.read("p.test.yaml").contains("skipped: true"));
    project.orchestra("test").exits(0);

    let status =
        serde_json::json!({"outcome": "success", "notes": "what it creates was there already"});
    let claimed = Project::agent("").run_scripted(serde_json::json!({"a": {"status": status}}));
    claimed.succeeds().holds("nodes.a.skipped", serde_json::Value::Null);
}

#[test]
fn what_a_failed_run_left_is_made_again() {
    for project in [fetching("exit 1"), fetching_in_a_child("exit 1")] {
        project.run().exits(1);
        project.run().exits(1);
        runs_again_and_then_skips(&project);
    }
}

#[test]
fn what_a_cancelled_or_crashed_run_left_is_made_again() {
    for signal in [Signal::INT, Signal::TERM, Signal::KILL] {
        for project in [fetching(HANG), fetching_in_a_child(HANG)] {
            interrupt(&project, "run p.dot", signal);
            runs_again_and_then_skips(&project);
        }
    }
}

#[test]
fn what_a_resumed_child_left_at_a_crash_is_made_again() {
    let project = fetching_in_a_child(HANG);
    interrupt(&project, "run p.dot", Signal::INT);
    interrupt(&project, "resume last", Signal::KILL);
    runs_again_and_then_skips(&project);
}

#[test]
fn a_file_that_the_user_supplies_after_a_failure_or_a_cancellation_is_kept() {
    let failed = fetching("exit 1");
    failed.run().exits(1);
    let cancelled = [fetching(HANG), fetching_in_a_child(HANG)];
    cancelled.iter().for_each(|project| interrupt(project, "run p.dot", Signal::INT));
    for project in cancelled.iter().chain([&failed]) {
        // A file's times come from a clock that moves in steps.
        project.sh("sleep 0.05; echo mine > data; touch online");
        project.run().succeeds().holds("nodes.a.skipped", true);
        assert_eq!(project.read("data"), "mine\n");
    }
}

#[test]
fn a_file_that_a_failed_attempt_did_not_touch_still_counts() {
    let project = Project::of_commands(r#"a [creates="f, g", script=false]; start -> a -> exit"#)
        .file("f", "mine");
    project.run().exits(1);
    project.write("g", "mine");
    project.run().succeeds().holds("nodes.a.skipped", true);
}

#[test]
fn a_half_made_directory_is_not_finished_by_a_stray_file() {
    let project =
        Project::of_commands(r#"a [creates="d/", script="mkdir -p d; false"]; start -> a -> exit"#);
    project.run().exits(1);
    project.write("d/.stray", "");
    project.run().fails_at("a", "exit_code");
}

#[test]
fn another_node_does_not_skip_on_it_either() {
    for workspace in ["here", "worktree"] {
        let project = Project::of_commands(&format!(
            r#"workspace={workspace}; a [creates=data, script="echo half > data; false"]
            b [creates="./data", script="echo whole | tee data"]
            start -> a -> exit; a -> b [condition="outcome=fail"]; b -> exit"#
        ));
        project.in_git().run().succeeds().holds("nodes.b.output", "whole");
    }
}
