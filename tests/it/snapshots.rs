//! What a snapshot holds, when one is taken, and what `resume` does with it.

use std::fs;

use rustix::process::Signal;
use serde_json::json;

use crate::support::fake_cli::Cli;
use crate::support::provider::{Api, Provider};
use crate::support::{Project, Ran, wait_until};

/// Waits on its first run, and passes on any other. The sandbox lets it write there.
const HANG: &str = "[ -e ~/.cache/pid ] || { echo $$ > ~/.cache/pid; exec sleep 60; }";

fn in_a_worktree(statements: &str) -> Project {
    let project = Project::with(&format!("workspace=worktree; {statements}"));
    project.file("f", "old\n").file("hang", HANG).file("../.cache/keep", "")
}

/// Two commands, `a` and `b`.
fn steps(a: &str, b: &str) -> Project {
    let nodes = r#"node [shape=parallelogram]; a [script="bash -e ~/a"]; b [script="bash -e ~/b"]"#;
    in_a_worktree(&format!("{nodes}; start -> a -> b -> exit")).file("../a", a).file("../b", b)
}

fn crash(project: &Project, arguments: &str) {
    let running = project.spawn(arguments);
    project.process_in("../.cache/pid");
    running.end_with(Signal::KILL);
}

/// `f`, in each snapshot that the log names.
fn versions(project: &Project) -> Vec<String> {
    let turns = project.turns("snapshot");
    let commits = turns.iter().map(|it| it["repos"]["my-project"]["commit"].as_str().unwrap());
    commits.map(|commit| project.in_run_repository(&format!("show {commit}:f"))).collect()
}

fn rescue_ref(ran: &Ran) -> &str {
    ran.stderr.split_whitespace().find(|it| it.contains("/rescue/")).expect(&ran.stderr)
}

#[test]
fn each_change_gets_a_snapshot_whoever_made_it() {
    let project = in_a_worktree(
        r#"a [prompt=Go]; idle [shape=parallelogram, script="cat f; touch f"]
        b [shape=parallelogram, script="echo command > f; false"]; start -> a -> idle -> b -> exit"#,
    );
    let turns = [
        json!({"tool": "write-file", "path": "f", "content": "tool"}),
        json!({"tool": "read-file", "path": "f"}),
        json!({"tool": "shell", "command": "echo shell > f"}),
    ];
    let turns = turns.map(|call| json!({"calls": [call]}));
    let project = project.in_git();
    project
        .run_scripted(json!({"a": {"turns": turns, "reply": "Done."}}))
        .fails_at("b", "exit_code");
    assert_eq!(versions(&project), ["old", "tool", "shell", "command"]);
}

#[test]
fn a_cli_agents_edits_get_a_snapshot() {
    let project = in_a_worktree("a [prompt=Go]; start -> a -> exit");
    let script = format!("echo agent > f\n{}", Cli::Claude.answers("Done.", 1));
    let project = project.faking(Cli::Claude, &[script]).in_git();
    assert_eq!(project.committed(project.run().succeeds(), "f"), "agent");
    assert_eq!(versions(&project)[..2], ["old", "agent"]);
    assert_eq!(project.read("f"), "old\n");
}

#[test]
fn a_snapshot_moves_neither_head_nor_the_index_and_holds_no_engine_files() {
    let project = steps("echo 1 > f; git add f; echo 2 > f; touch new", "git status --porcelain");
    let project = project.in_git();
    let ran = project.run();
    ran.succeeds().holds("tool.output", "MM f\n?? new");
    assert_eq!(project.sh(&format!("git rev-list --count main..{}", ran.branch())), "1");
    assert_eq!(
        project.sh("git log --all --format= --name-only | sort -u | xargs"),
        "f hang new p.dot"
    );
    assert_eq!(project.sh("git branch | wc -l; git tag"), "2");
}

#[test]
fn snapshots_run_no_hooks_and_need_no_key_or_identity() {
    // The run fails before its last commit, which does run the hooks.
    let project = steps("echo 1 > f", "echo 2 > f; false").in_git();
    project.sh(
        r#"git config commit.gpgSign true; git config gpg.program false; git config user.useConfigOnly true
        mkdir -p .git/hooks; cd .git/hooks
        for hook in {pre,post}-commit commit-msg post-checkout post-index-change reference-transaction; do
            printf '#!/bin/sh\necho $0 >> ~/hooks; exit 1' > $hook; chmod +x $hook
        done"#,
    );
    project.run().fails_at("b", "exit_code");
    assert_eq!(versions(&project), ["old", "1", "2"]);
    assert_eq!(project.read("../hooks"), "");
}

#[test]
fn every_kind_of_file_survives_a_crash() {
    let make = r#"mkdir -p 'a dir/été' empty/deep; echo é > 'a dir/été/naïve "file"'; echo x > ./-rf
        printf '\0\377\r\n' > binary; echo x > $'two\nlines'; rm f; mkdir f; echo x > f/inside; rm gone
        echo x > run; chmod +x run; ln -s run link; ln -s nowhere dangling; git add run
        bash ~/list > ~/before"#;
    let spoil = r#"[ -e ~/.cache/pid ] || { cp hang ~; rm -r ./*; touch f gone stray; git add -A; git commit -qm Half; bash ~/hang; }
        bash ~/list > ~/after"#;
    let list = "ls -AFR; find . -type f -exec cksum {} + | sort; readlink link dangling; git status -sb; git rev-parse HEAD";
    let project = steps(make, spoil).file("gone", "x").file("../list", list).in_git();
    crash(&project, "run p.dot");
    project.resume().succeeds();
    assert!(project.read("../before").contains("naïve"));
    assert_eq!(project.read("../after"), project.read("../before"));
}

#[test]
fn a_crash_leaves_a_named_rescue_ref_and_the_step_starts_clean() {
    let project = steps("echo a >> f; printf x >> ~/ran", "echo b >> f; bash hang").in_git();
    crash(&project, "run p.dot");
    let ran = project.resume();
    assert_eq!(project.committed(ran.succeeds(), "f"), "old\na\nb");
    let show = format!("git -C '{}' show {}:f", ran.worktree().display(), rescue_ref(&ran));
    assert_eq!(project.sh(&show), "old\na\nb");
    assert_eq!(project.read("../ran"), "x");
}

#[test]
fn a_crash_while_git_makes_the_first_refs_leaves_no_lock_in_the_way() {
    // Dies with the engine, holding the lock of the first ref whose name starts with `$REF`.
    let git = r#"#!/usr/bin/env bash
        for word; do
            if [[ $before = update-ref && $word = $REF* ]]; then
                mkdir -p "$GIT_DIR/${word%/*}"; touch "$GIT_DIR/$word.lock"; kill -9 $PPID $$
            fi
            before=$word
        done
        PATH=${PATH#*:} exec git "$@""#;
    for name in ["refs/heads/", "refs/worktree/"] {
        let project = steps("echo a >> f", "true").file("../bin/git", git).in_git();
        let script = format!("chmod +x ~/bin/git; REF={name} PATH=~/bin:$PATH orchestra run p.dot");
        project.bash(&format!("{script}; exit $?")).exits(137);
        assert_eq!(project.committed(project.resume().succeeds(), "f"), "old\na");
    }
}

#[test]
fn snapshots_outlive_a_garbage_collection() {
    let project = steps("echo a > f; git add f; echo b > f", "test -e ~/go; git show :f").in_git();
    fs::remove_dir_all(project.run().fails_at("b", "exit_code").worktree()).unwrap();
    project.sh("git worktree prune; git reflog expire --expire=now --all; git gc -q --prune=now; touch ~/go");
    assert_eq!(project.committed(project.resume().succeeds().holds("tool.output", "a"), "f"), "b");
}

#[test]
fn a_persons_edit_after_a_failure_is_kept_even_through_a_later_crash() {
    let project = steps("echo a > f", "grep mended f; echo b >> f; bash hang").in_git();
    let ran = project.run();
    fs::write(ran.fails_at("b", "exit_code").worktree().join("f"), "mended\n").unwrap();
    crash(&project, "resume last");
    assert_eq!(project.committed(project.resume().succeeds(), "f"), "mended\nb");
}

#[test]
fn a_persons_edit_during_a_pause_is_kept() {
    let project =
        in_a_worktree("ask [shape=hexagon]; start -> ask; ask -> exit [label=Yes]").in_git();
    let ran = project.run();
    fs::write(ran.has_status("paused").worktree().join("f"), "mine").unwrap();
    let ran = project.orchestra("resume last --json --auto-approve");
    assert_eq!(project.committed(ran.succeeds(), "f"), "mine");
    assert!(!ran.stderr.contains("rescue"));
}

#[test]
fn a_crash_in_an_agents_step_neither_repeats_nor_undoes_a_finished_call() {
    let api = Api::Anthropic;
    let shell = |command: &str| ("shell", json!({"command": command}));
    let provider = Provider::answering([
        api.runs("echo 1 >> f; printf x >> ~/.cache/ran"),
        api.calls(&[shell("echo 2 >> f"), shell("bash hang")]),
        api.says("Done."),
    ]);
    let project = in_a_worktree("a [prompt=Go]; start -> a -> exit");
    let project = project.configured(provider.config(api)).in_git();
    crash(&project, "run p.dot");
    let file = project.committed(project.resume().succeeds(), "f");
    assert_eq!(project.read("../.cache/ran"), "x");
    // The files must be as the conversation says.
    let results = provider.requests().last().unwrap().results();
    assert_eq!(file, if results.len() == 1 { "old\n1" } else { "old\n1\n2" }, "{results:?}");
}

#[test]
fn a_cli_agent_that_goes_on_after_a_crash_finds_its_edits() {
    let cli = Cli::Claude;
    let first = format!("{}echo agent > f\n{}sleep 60", cli.begins(), cli.uses_a_tool("t1"));
    let project = in_a_worktree("a [prompt=Go]; start -> a -> exit");
    let project = project.faking(cli, &[first, cli.answers("Done.", 1)]).in_git();
    let running = project.spawn("run p.dot");
    wait_until("a snapshot of its edit", || project.turns("snapshot").len() == 2);
    running.end_with(Signal::KILL);
    assert_eq!(project.committed(project.resume().succeeds(), "f"), "agent");
    assert!(project.arguments(1).contains("--resume"));
}

#[test]
fn a_command_that_sigterm_cut_short_runs_again_without_its_edits() {
    let script = "echo once >> lines; test -e ~/go || { echo $$ > ~/pid; sleep 600; }; cat lines";
    let project =
        Project::of_commands(&format!("a [script=\"{script}\"]; start -> a -> exit")).in_git();
    let running = project.spawn("run p.dot --json --workspace worktree");
    project.process_in("../pid");
    running.end_with(rustix::process::Signal::TERM).has_status("interrupted");
    project.write("../go", "");
    project.resume().succeeds().holds("tool.output", "once");
    assert_eq!(project.turns("rescued").len(), 1);
}

#[test]
fn a_file_that_git_cannot_add_does_not_stop_the_others_from_being_saved() {
    let make = "mkdir .GIT; touch .GIT/x; echo 'odd working-tree-encoding=UTF-16' > .gitattributes
        echo no-bom > odd; echo new > f";
    let project = steps(make, "cat f odd; rm -rf .GIT odd f").in_git();
    project.run().succeeds().says(".GIT/x is refused by git");
    assert!(project.turns("snapshot_failed").is_empty());
    project.orchestra("fork last --at b --json").succeeds().holds("tool.output", "new\nno-bom");
}

#[test]
fn an_edit_is_saved_although_git_is_told_to_overlook_it() {
    for hide in [
        "git config core.ignoreStat true; touch f; git add f",
        "git update-index --assume-unchanged f",
        "git update-index --skip-worktree f",
    ] {
        let project = steps(&format!("{hide}; echo edited > f"), "false").in_git();
        project.run().fails_at("b", "exit_code");
        assert_eq!(versions(&project), ["old", "edited"], "{hide}");
    }
}
