//! A crash in the middle of parallel work loses no edit, and applies none twice.

use std::fs;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::json;

use crate::support::provider::{Api, Provider};
use crate::support::together::commands;
use crate::support::{Project, Ran, wait_until};

/// Edits `log`, and then waits on its first run only. The sandbox lets it write to `~/.cache`.
const SLOW: &str =
    "echo slow >> log; [ -e ~/.cache/pid ] || { echo $$ > ~/.cache/pid; exec sleep 60; }";
const QUICK: &str = "bash await ~/.cache/pid; echo quick > done";
const FAN: &str = "fan [shape=component]; join [shape=tripleoctagon]
    start -> fan -> {slow quick} -> join -> exit";

fn repository(statements: &str) -> Project {
    let project = commands(&format!("workspace=worktree; {statements}"));
    project.file("slow", SLOW).file("quick", QUICK).file("../.cache/keep", "").in_git()
}

fn shared_tree() -> Project {
    repository(&format!(r#"slow [script="bash slow"]; quick [script="bash quick"]; {FAN}"#))
}

/// Ends the run once `slow` has made its edit, and this many branches or items have ended.
fn crash(project: &Project, arguments: &str, ended: usize, signal: Signal) -> Ran {
    let running = project.spawn(arguments);
    project.process_in("../.cache/pid");
    wait_until("the other steps", || project.turns("scope_ended").len() == ended);
    running.end_with(signal);
    project.orchestra("show last --json")
}

#[test]
fn no_command_starts_in_a_new_tree_before_its_first_snapshot_is_durable() {
    let branches = r#"fan [shape=component, isolate=true, max_parallel=1]; join [shape=tripleoctagon]
        a [script="bash edit a"]; b [script="bash edit b"]; start -> fan -> {a b} -> join -> exit"#;
    let items = r#"each [for_each=list, isolate=true, script="bash edit {{ item }}"]
        start -> each -> exit"#;
    for (statements, inputs) in [(branches, ""), (items, r#"list=["a","b"]"#)] {
        let project =
            commands(&format!(r#"workspace=worktree; workspace.setup="bash setup"; {statements}"#))
                .file("setup", "mkdir ~/first-tree && exit; touch ~/ready; bash await ~/go")
                .file("edit", "echo $1 >> $1; touch ~/began")
                .in_git();
        let running = project.spawn(&format!("run p.dot {inputs}"));
        wait_until("the second tree", || project.path("../ready").exists());
        let busy = project.block_store_writes().unwrap();
        project.write("../go", "");
        wait_until("its snapshot", || {
            project.in_run_repository("for-each-ref refs/worktree/snapshots | wc -l") == "2"
        });
        // Time for a command that does not wait to make its edit.
        std::thread::sleep(Duration::from_millis(500));
        running.end_with(Signal::KILL);
        drop(busy);
        assert!(!project.path("../began").exists());
        let ran = project.resume();
        let files = ["a", "b"].map(|file| project.committed(ran.succeeds(), file));
        assert_eq!(files, ["a", "b"]);
    }
}

#[test]
fn a_command_that_runs_out_of_disk_is_undone_before_it_runs_again() {
    let project = repository(
        r#"a [script="echo once >> log; [ -e ~/mended ] || head -c 3000000 /dev/zero"]
        start -> a -> exit"#,
    );
    project.bash("trap '' XFSZ; ulimit -f 2000; orchestra run p.dot").exits(1).says("resume");
    project.write("../mended", "");
    assert_eq!(project.committed(project.resume().succeeds(), "log"), "once");
}

#[test]
fn resume_stops_until_a_person_has_dealt_with_a_half_done_edit_in_a_shared_tree() {
    for signal in [Signal::KILL, Signal::TERM] {
        let project = shared_tree();
        let log = crash(&project, "run p.dot", 1, signal).worktree().join("log");
        for command in ["resume last", "resume last", "resume last --from fan"] {
            let ran = project.orchestra(command);
            ran.exits(2).says("`slow`").says(": done, log").says("--keep-edits");
            assert_eq!(fs::read_to_string(&log).unwrap(), "slow\n");
        }
        fs::remove_file(log).unwrap();
        let ran = project.orchestra("resume last --json --keep-edits");
        let files = ["log", "done"].map(|file| project.committed(ran.succeeds(), file));
        assert_eq!(files, ["slow", "quick"]);
    }
}

#[test]
fn the_same_holds_for_items_and_for_a_merge_into_the_shared_tree() {
    let items = r#"each [for_each=list, max_parallel=2, script="bash {{ item }}"]
        start -> each -> exit"#;
    let merge = r#"slow [script="bash slow"]; x [script="bash quick"]; y
        fan [shape=component, isolate=false]; inner [shape=component, isolate=true]
        met [shape=tripleoctagon]; join [shape=tripleoctagon]
        start -> fan -> {slow inner}; inner -> {x y} -> met; {slow met} -> join -> exit"#;
    for (statements, inputs, ended) in [(items, r#"list=["slow","quick"]"#, 1), (merge, "", 3)] {
        let project = repository(statements);
        crash(&project, &format!("run p.dot {inputs}"), ended, Signal::KILL);
        project.resume().exits(2).says(": done, log");
    }
}

#[test]
fn the_same_holds_for_an_agents_tool_call() {
    let provider = Provider::answering([Api::Chat.runs("bash slow")]);
    let project = repository(&format!(
        r#"slow [shape=box, script="", prompt=Go]; quick [script="bash quick"]
        {FAN}; fan [isolate=false]"#
    ));
    let project = project.configured(provider.config(Api::Chat));
    crash(&project, "run p.dot", 1, Signal::KILL);
    project.resume().exits(2).says("`slow`").says(": done, log");
}

#[test]
fn the_same_holds_after_a_failed_snapshot() {
    let project = repository(
        r#"break [script="echo junk > \"$(git rev-parse --git-path index)\""]
        slow [script="bash slow"]; start -> break -> slow -> exit"#,
    );
    crash(&project, "run p.dot", 0, Signal::KILL);
    assert_eq!(project.turns("snapshot_failed").len(), 1);
    project.resume().exits(2).says("`slow`").says("--keep-edits");
}

#[test]
fn an_edit_that_no_snapshot_holds_is_undone_without_a_question() {
    // `quick` changes a file before `slow` starts, and ends before `slow` edits.
    let project = repository(
        r#"fan [shape=component]; join [shape=tripleoctagon]; first [script="touch early"]; quick
        slow [script="bash await ~/go; bash slow"]; start -> first -> fan -> {slow quick} -> join -> exit"#,
    );
    let running = project.spawn("run p.dot");
    wait_until("quick's end", || project.turns("scope_ended").len() == 1);
    project.write("../go", "");
    project.process_in("../.cache/pid");
    running.end_with(Signal::KILL);
    let ran = project.resume();
    assert_eq!(project.committed(ran.succeeds().says("/rescue/"), "log"), "slow");
}

#[test]
fn a_later_crash_is_undone_to_the_files_that_the_person_kept() {
    let project = shared_tree();
    let log = crash(&project, "run p.dot", 1, Signal::KILL).worktree().join("log");
    fs::write(log, "mine\n").unwrap();
    fs::remove_file(project.path("../.cache/pid")).unwrap();
    crash(&project, "resume last --keep-edits", 1, Signal::KILL);
    assert_eq!(project.committed(project.resume().succeeds(), "log"), "mine\nslow");
}

#[test]
fn a_fork_from_beside_a_running_command_says_so_and_an_earlier_one_is_clean() {
    let project = shared_tree();
    let crashed = crash(&project, "run p.dot", 1, Signal::KILL);
    let at = &project.turns("scope_ended")[0]["turn"];
    project.orchestra(&format!("fork last --at {at}")).says("`slow` was running at that turn");
    let ran = project.orchestra(&format!("fork {} --json --at fan", crashed.id()));
    assert_eq!(project.committed(ran.succeeds(), "log"), "slow");
}

#[test]
fn the_server_takes_keep_edits_too() {
    let project = shared_tree();
    crash(&project, "run p.dot", 1, Signal::KILL);
    let server = project.serve("");
    server.post("/pipelines/last/resume", json!({})).refuses(400, "`slow`");
    server.post("/pipelines/last/resume", json!({"keep_edits": true})).is(200);
}
