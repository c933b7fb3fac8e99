//! Merge conflicts that leave no markers.

use std::fs;

use rustix::process::Signal;
use serde_json::json;

use crate::support::together::commands;
use crate::support::{Project, Ran};

const BINARY: [&str; 2] = [r"printf 'a\0' > f", r"printf 'b\0' > f"];
const KINDS: [[&str; 2]; 4] =
    [BINARY, ["rm f", "echo b >> f"], ["echo a >> f", "rm f"], ["ln -sf a f", "ln -sf b f"]];

/// Two isolated commands that change `f`. `rest` says what follows their join.
fn clash([a, b]: [&str; 2], rest: &str) -> Project {
    commands(&format!(
        r#"workspace=worktree; fan [shape=component, isolate=true]; join [shape=tripleoctagon]
        a [script="bash a"]; b [script="bash b"]; start -> fan -> {{a b}} -> join; {rest}"#
    ))
    .file("a", a)
    .file("b", b)
    .file("f", "old\n")
    .in_git()
}

fn fixed_by(script: &str) -> String {
    format!(
        r#"fix [script={script:?}]; join -> exit; join -> fix [condition="outcome=fail"]; fix -> exit"#
    )
}

fn in_worktree(project: &Project, ran: &Ran, script: &str) -> String {
    project.sh(&format!("cd '{}' && {script}", ran.worktree().display()))
}

#[test]
fn a_conflict_stays_until_the_file_is_changed_removed_or_staged() {
    let fixes = ["git add f", "git add f", "rm f", "rm f; echo mine > f"];
    for (edits, fix) in KINDS.into_iter().zip(fixes) {
        let project = clash(edits, "join -> exit");
        let ran = project.run();
        ran.fails_at("join", "merge_conflict").says("git add");
        assert_eq!(in_worktree(&project, &ran, "git diff --name-only --diff-filter=U"), "f");
        project
            .resume()
            .fails_at("join", "merge_conflict")
            .holds("parallel.merge_conflicts", ["f"]);

        let wanted = in_worktree(&project, &ran, &format!("{fix}; cat f; true"));
        let ran = project.resume();
        assert_eq!(project.sh(&format!("git show {}:f; true", ran.succeeds().branch())), wanted);
    }
}

#[test]
fn each_file_needs_its_own_resolution() {
    let edits = [r"printf 'a\0' | tee f > 'é *'", r"printf 'b\0' | tee f > 'é *'"];
    let project = clash(edits, "join -> exit");
    in_worktree(&project, &project.run(), "git add f");
    let ran = project.resume();
    ran.fails_at("join", "merge_conflict").holds("parallel.merge_conflicts", json!(["é *"]));
    in_worktree(
        &project,
        &ran,
        "git checkout $(git for-each-ref --format='%(refname)' 'refs/orchestra/*/into-*/b-*') -- é*",
    );
    let ran = project.resume();
    assert_eq!(["f", "é *"].map(|file| project.committed(ran.succeeds(), file)), ["a\0", "b\0"]);
}

#[test]
fn a_step_must_resolve_it_before_an_exit_or_a_commit() {
    for script in ["true", "touch f", "git reset -q"] {
        clash(BINARY, &fixed_by(script)).run().fails_at("exit", "merge_conflict");
    }
    let commit = r#"save [shape=box, type=commit, message=Save]
        join -> save [condition="outcome=fail"]; save -> exit"#;
    clash(BINARY, commit).run().fails_at("save", "merge_conflict");
    for (script, kept) in [("git add f", "a\0"), ("echo both > f", "both")] {
        let project = clash(BINARY, &fixed_by(script));
        assert_eq!(project.committed(project.run().succeeds(), "f"), kept);
    }
}

#[test]
fn it_outlives_the_worktree_and_follows_a_fork() {
    let project = clash(BINARY, "join -> exit");
    let first = project.run();
    fs::remove_dir_all(first.worktree()).unwrap();
    project.resume().fails_at("join", "merge_conflict");
    project.orchestra("fork last --json --at join").fails_at("join", "merge_conflict");
    in_worktree(&project, project.resume().fails_at("join", "merge_conflict"), "git add f");
    project.resume().succeeds();
}

#[test]
fn a_crash_undoes_a_half_done_resolution() {
    let project =
        clash(BINARY, &fixed_by("[ -e ~/pid ] || { git add f; cp hang ~; cd; bash hang; }"));
    let running = project.spawn("run p.dot");
    project.process_in("../pid");
    running.end_with(Signal::KILL);
    project.resume().fails_at("exit", "merge_conflict");
}

#[test]
fn a_branch_can_resolve_its_parents_conflict_or_leave_it() {
    for (script, code) in [("git add f", 0), ("echo both > f", 0), ("true", 1)] {
        let rest = format!(
            r#"again [shape=component, isolate=true]; met [shape=tripleoctagon]; c [script={script:?}]; d
            join -> again [condition="outcome=fail"]; again -> {{c d}} -> met -> exit"#
        );
        let ran = clash(BINARY, &rest).run();
        if code == 0 {
            ran.succeeds()
        } else {
            ran.fails_at("met", "merge_conflict")
        };
    }
}

#[test]
fn a_conflict_inside_a_branch_reaches_the_outer_join() {
    let project = commands(
        r#"workspace=worktree; a [script="bash a"]; b [script="bash b"]; other; ignore
        node [shape=component, isolate=true]; fan; inner; node [shape=tripleoctagon]; met; join
        start -> fan -> {inner other}; inner -> {a b} -> met -> ignore
        met -> ignore [condition="outcome=fail"]; {ignore other} -> join -> exit"#,
    );
    let project = project.file("a", BINARY[0]).file("b", BINARY[1]).in_git();
    project.run().fails_at("join", "merge_conflict").holds("parallel.merge_conflicts", ["f"]);
}
