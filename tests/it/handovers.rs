//! Commands whose run changes hands, or is removed, while they are under way.

use rustix::process::Signal;

use crate::support::{Project, Running, wait_until};

/// Sends a request to a run whose process then dies without reading it. Another process resumes the
/// run before the sender notices. Returns the project, the sender and the new holder.
fn request_during_a_handover(arguments: &str) -> (Project, Running, Running) {
    let project = Project::of_commands(
        r#"a [script="echo $$ > pid; until [ -e go ]; do sleep 0.02; done"]; start -> a -> exit"#,
    );
    let first = project.spawn("run p.dot");
    project.process_in("pid");
    first.process().signal(Signal::STOP);

    let sender = project.spawn(arguments);
    wait_until("the request", || {
        // With the store blocked, the sender is not stopped in the middle of a write.
        let store = project.block_store_writes().unwrap();
        let is_sent = store.prepare("SELECT 1 FROM letters").unwrap().exists([]).unwrap();
        if is_sent {
            sender.process().signal(Signal::STOP);
        }
        is_sent
    });
    first.end_with(Signal::KILL);
    let second = project.spawn("resume last --json");
    wait_until("the resume", || !project.turns("run_resumed").is_empty());
    sender.process().signal(Signal::CONT);
    (project, sender, second)
}

#[test]
fn a_cancel_reaches_the_runs_next_holder() {
    let (_project, cancel, holder) = request_during_a_handover("cancel last");
    cancel.finish().exits(0);
    holder.finish().exits(130).has_status("cancelled");
}

#[test]
fn a_steering_message_reaches_the_runs_next_holder() {
    let (project, steer, _holder) = request_during_a_handover("steer last Hurry");
    steer.finish().exits(0);
    assert_eq!(project.turns("steered").len(), 1);
}

#[test]
fn a_steering_message_that_was_sent_twice_is_recorded_once() {
    let project =
        Project::of_commands(r#"a [script="echo $$ > pid; sleep 60"]; start -> a -> exit"#);
    let holder = project.spawn("run p.dot");
    project.process_in("pid");
    holder.process().signal(Signal::STOP);
    let steer = project.spawn("steer last Hurry");
    wait_until("a second request", || {
        let store = project.block_store_writes().unwrap();
        store.prepare("SELECT 1 FROM letters LIMIT 1 OFFSET 1").unwrap().exists([]).unwrap()
    });
    holder.process().signal(Signal::CONT);
    steer.finish().exits(0);
    assert_eq!(project.turns("steered").len(), 1);
}

#[test]
fn a_fork_whose_origin_is_removed_meanwhile_does_not_attach_to_another_run() {
    // Holds the fork up after it has read its origin.
    let git = r#"#!/usr/bin/env bash
        if [[ " $* " = *" update-ref "* ]]; then
            touch ~/waits; until [ -e ~/go ] || [ $SECONDS -gt 30 ]; do sleep 0.02; done
        fi
        PATH=${PATH#*:} exec git "$@""#;
    let project = Project::of_commands("workspace=worktree; a; b; start -> a -> b -> exit");
    let project = project.file("../bin/git", git).in_git();
    project.run().succeeds();
    let script = "chmod +x ~/bin/git; PATH=~/bin:$PATH exec orchestra fork last --at b";
    let fork = project.keep(project.program("bash").args(["-c", script]));
    wait_until("the fork", || project.path("../waits").exists());
    project.orchestra("cleanup --older-than 1ms --force").exits(0);
    let other = project.run();
    project.write("../go", "");

    fork.finish().exits(2).says("removed by `cleanup`");
    let runs = project.orchestra("status --json").json;
    assert_eq!((runs.as_array().unwrap().len(), runs[0]["run"].as_str()), (1, Some(other.id())));
    assert_eq!(project.sh("ls $ORCHESTRA_HOME/worktrees | wc -l; git branch | wc -l"), "1\n2");
}
