//! The user's git hooks run for Orchestra's commits and pushes, with the rights of a step.

use serde_json::{Value, json};

use crate::support::forge::{Forge, Kind, TOKEN};
use crate::support::{Project, Ran};

const LAST_COMMIT: &str = "start -> edit -> exit";
const COMMIT_NODE: &str = "save [type=commit, message=Save]; start -> edit -> save -> exit";
const FIXER: &str = "grep -q untidy new.txt || exit 0; echo neat > new.txt; exit 1";

fn pipeline(statements: &str) -> Project {
    let edit = r#"edit [type=tool, script="echo untidy > new.txt"]"#;
    Project::with(&format!("workspace=worktree; {edit}; {statements}"))
        .file(".gitignore", "*.log\n")
}

fn hook(project: &Project, path: &str, script: &str) {
    project.write(path, format!("#!/bin/sh\n{script}\n"));
    project.sh(&format!("chmod +x {path}"));
}

fn shell(command: &str) -> Value {
    json!({"calls": [{"tool": "shell", "command": command}], "reply": "Done."})
}

fn in_worktree(ran: &Ran, file: &str) -> String {
    std::fs::read_to_string(ran.worktree().join(file)).unwrap_or_default()
}

fn subjects(project: &Project, ran: &Ran) -> String {
    project.sh(&format!("git log --format=%s main..{}", ran.branch()))
}

#[test]
fn the_last_commit_runs_each_hook_once_with_gits_arguments() {
    let project = pipeline(LAST_COMMIT).in_git();
    for name in ["pre-commit", "prepare-commit-msg", "commit-msg", "post-commit"] {
        let script = r#"echo "${0##*/}" ${1##*/} $2 "$GIT_AUTHOR_NAME" $(git diff --cached --name-only) >> hooks.log"#;
        hook(&project, &format!(".git/hooks/{name}"), script);
    }
    let expected = "pre-commit Orchestra new.txt
prepare-commit-msg COMMIT_EDITMSG message Orchestra new.txt
commit-msg COMMIT_EDITMSG Orchestra new.txt
post-commit Orchestra\n";
    assert_eq!(in_worktree(project.run().succeeds(), "hooks.log"), expected);
}

#[test]
fn a_rejected_last_commit_fails_the_run_and_loses_nothing() {
    for (name, log) in [("pre-commit", "ran\n"), ("commit-msg", "ran\nran\n")] {
        let project = pipeline(LAST_COMMIT).in_git();
        hook(
            &project,
            &format!(".git/hooks/{name}"),
            "echo ran >> hooks.log; echo not like this; exit 1",
        );
        let ran = project.run();
        ran.fails_at("exit", "commit").says(name).says("not like this");
        project.orchestra("cleanup").exits(0);
        assert_eq!(
            [in_worktree(&ran, "hooks.log"), in_worktree(&ran, "new.txt")],
            [log, "untidy\n"]
        );
        project.sh(&format!("rm .git/hooks/{name}"));
        assert_eq!(project.committed(project.resume().succeeds(), "new.txt"), "untidy");
    }
}

#[test]
fn the_last_commit_suits_a_hook_that_wants_conventional_messages() {
    let project = pipeline(LAST_COMMIT).in_git();
    hook(&project, ".git/hooks/commit-msg", r#"grep -qE '^(feat|fix|chore): [a-z]' "$1""#);
    assert_eq!(subjects(&project, project.run().succeeds()), "chore: commit what the run left");
}

#[test]
fn what_a_hook_fixes_is_committed_whether_it_fails_or_passes() {
    for script in [FIXER, "echo neat > new.txt"] {
        for statements in [LAST_COMMIT, COMMIT_NODE] {
            let project = pipeline(statements).in_git();
            hook(&project, ".git/hooks/pre-commit", script);
            let ran = project.run();
            assert_eq!(project.committed(ran.succeeds(), "new.txt"), "neat");
            assert_eq!(subjects(&project, &ran).lines().count(), 1);
        }
        let project = pipeline(COMMIT_NODE).in_git();
        hook(&project, ".git/hooks/pre-commit", script);
        project.orchestra("run p.dot --json --workspace here").succeeds();
        assert_eq!(project.sh("git show HEAD:new.txt; git status --porcelain"), "neat");
    }
}

#[test]
fn a_hook_that_keeps_changing_files_gets_two_tries() {
    let project = pipeline(COMMIT_NODE).in_git();
    hook(&project, ".git/hooks/pre-commit", "echo again >> new.txt; exit 1");
    let ran = project.run();
    assert_eq!(in_worktree(ran.fails_at("save", "commit"), "new.txt"), "untidy\nagain\nagain\n");
}

#[test]
fn a_hook_that_undoes_the_whole_change_leaves_nothing_to_commit() {
    let project = pipeline(COMMIT_NODE).file("new.txt", "neat\n").in_git();
    hook(&project, ".git/hooks/pre-commit", FIXER);
    assert_eq!(subjects(&project, project.run().succeeds()), "");
}

#[test]
fn hooks_in_an_ignored_folder_run_for_an_agents_commits_and_for_orchestras() {
    let project = Project::with("workspace=worktree; a [prompt=Go]; start -> a -> exit")
        .file(".hooks/commit-msg", "echo Checked >> \"$1\"\n")
        .in_git();
    project.write(".hooks/_/.gitignore", "*");
    hook(&project, ".hooks/_/commit-msg", r#"exec sh "${0%/*}/../commit-msg" "$@""#);
    project.sh("git config core.hooksPath .hooks/_");
    let work = "touch one; git add one; git commit -qm Own; git clean -qfdx; touch two";
    let ran = project.run_scripted(json!({"a": shell(work)}));
    assert_eq!(subjects(&project, ran.succeeds()), "Commit what the run left Checked\nOwn Checked");
    assert_eq!(project.sh(&format!("git diff --name-only main {}", ran.branch())), "one\ntwo");
}

#[test]
fn a_hook_needs_no_first_line_but_must_be_executable() {
    let project = pipeline(COMMIT_NODE).in_git().file(".git/hooks/pre-commit", "exit 1\n");
    project.run().succeeds();
    project.sh("chmod +x .git/hooks/pre-commit");
    project.run().fails_at("save", "commit");
}

/// An agent works, and then a pull request commits and pushes.
fn proposing(attributes: &str) -> (Project, Forge) {
    let project = Project::with(&format!(
        "workspace=worktree; a [prompt=Go]; pr [type=pull_request, title=Work, {attributes}]
        start -> a -> pr -> exit"
    ));
    let project = project.file(".gitignore", "*.log\n");
    let (project, forge) = Forge::hosting(project, Kind::Github, json!({}));
    (project.env("GITHUB_TOKEN", TOKEN).env("DEPLOY_TOKEN", "made-up-4f9a61c2d8"), forge)
}

#[test]
fn after_an_agent_hooks_get_no_secrets_unless_the_node_opts_out() {
    let names = ["pre-commit", "prepare-commit-msg", "commit-msg", "post-commit", "pre-push"];
    for (attributes, seen) in [("", ""), ("sandbox=off", "yes")] {
        let (project, _forge) = proposing(attributes);
        for name in names {
            let script = r#"echo "${0##*/}:${DEPLOY_TOKEN:+yes}" >> hooks.log"#;
            hook(&project, &format!(".git/hooks/{name}"), script);
        }
        let ran = project.run_scripted(json!({"a": shell("touch new")}));
        let expected = names.map(|name| format!("{name}:{seen}\n")).concat();
        assert_eq!(in_worktree(ran.succeeds(), "hooks.log"), expected);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_hook_that_the_sandbox_stops_is_told_the_way_out() {
    let (project, _forge) = proposing("");
    project.write("../ledger/accounts", "precious");
    hook(&project, ".git/hooks/pre-commit", "echo wiped > ~/ledger/accounts");
    let ran = project.run_scripted(json!({"a": shell("touch new")}));
    ran.fails_at("pr", "commit").says("ledger").says("sandbox.writable");
    assert_eq!(project.read("../ledger/accounts"), "precious");
}

#[test]
fn the_pre_push_hook_gets_the_refs_and_can_stop_the_push() {
    let (project, forge) = proposing("");
    hook(&project, ".git/hooks/pre-push", "{ echo $1; cat; } > push.log; echo tests fail; exit 1");
    let ran = project.run_scripted(json!({"a": shell("touch new")}));
    ran.fails_at("pr", "push").says("tests fail");
    let name = format!("refs/heads/{}", ran.branch());
    let tip = project.sh(&format!("git rev-parse {name}"));
    let expected = format!("origin\n{name} {tip} {name} {}\n", "0".repeat(40));
    assert_eq!(in_worktree(&ran, "push.log"), expected);
    assert_eq!(project.sh("git -C ../remote.git branch --format='%(refname:short)'"), "main");
    assert!(forge.pulls().is_empty());
}
