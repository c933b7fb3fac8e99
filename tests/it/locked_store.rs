//! A store that another writer has locked delays the log, and nothing else.

use std::time::Duration;

use rusqlite::Connection;
use rustix::process::Signal;

use crate::support::{Project, Running, wait_until};

const UNTIL_LOCKED: &str = "until [ -e locked ]; do sleep 0.02; done";

/// Two parallel branches. `quick` ends once the store is locked, so that a commit has to wait, and
/// `work` runs `command` after that.
fn beside_a_waiting_commit(command: &str) -> Project {
    Project::with(&format!(
        r#"fan [shape=component]; join [shape=tripleoctagon]
           node [shape=parallelogram]
           quick [script="echo $$ > quick; {UNTIL_LOCKED}"]
           work [script="echo $$ > work; until [ -e go ]; do sleep 0.02; done; {command}"]
           start -> fan -> {{quick work}} -> join -> exit"#
    ))
}

/// Starts the run, and locks the store once all of `steps` are running. The first step then ends.
fn start_and_lock(project: &Project, steps: &[&str]) -> (Running, Connection) {
    let run = project.spawn("run p.dot --json");
    let processes: Vec<_> = steps.iter().map(|step| project.process_in(step)).collect();
    let lock = project.block_store_writes().unwrap();
    project.write("locked", "");
    wait_until("the first step's end", || !processes[0].is_alive());
    // Lets the commit begin. If this is too short, a test proves less but still passes.
    std::thread::sleep(Duration::from_millis(500));
    (run, lock)
}

#[test]
fn a_command_finishes_while_the_store_is_locked() {
    // The output is more than a pipe holds, so the command ends only if it is being read.
    let project = beside_a_waiting_commit("seq 200000; touch finished");
    let (run, lock) = start_and_lock(&project, &["quick", "work"]);
    project.write("go", "");
    wait_until("the command's end", || project.path("finished").exists());
    drop(lock);
    run.finish().succeeds().holds("tools.work.last_line", "200000");
}

#[test]
fn ctrl_c_stops_commands_while_the_store_is_locked() {
    let project = beside_a_waiting_commit("true");
    let (run, lock) = start_and_lock(&project, &["quick", "work"]);
    let work = project.process_in("work");
    run.process().signal(Signal::INT);
    wait_until("the command to be stopped", || !work.is_alive());
    drop(lock);
    run.finish().exits(130).has_status("cancelled");

    project.write("go", "");
    project.resume().succeeds();
}

fn build_then_deploy() -> Project {
    Project::of_commands(&format!(
        r#"build [script="echo $$ > build; {UNTIL_LOCKED}"]
           deploy [script="echo once >> deployed"]
           start -> build -> deploy -> exit"#
    ))
}

#[test]
fn no_step_starts_before_the_last_one_is_committed() {
    let project = build_then_deploy();
    let (run, lock) = start_and_lock(&project, &["build"]);
    assert_eq!(project.read("deployed"), "");
    drop(lock);
    run.finish().succeeds();
    assert_eq!(project.read("deployed"), "once\n");
}

#[test]
fn ctrl_c_during_a_commit_keeps_the_next_step_from_starting() {
    let project = build_then_deploy();
    let (run, lock) = start_and_lock(&project, &["build"]);
    run.process().signal(Signal::INT);
    std::thread::sleep(Duration::from_secs(1));
    drop(lock);
    run.finish().exits(130);
    assert_eq!(project.read("deployed"), "");

    project.resume().succeeds();
    assert_eq!(project.read("deployed"), "once\n");
}
