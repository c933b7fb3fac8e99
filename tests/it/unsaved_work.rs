//! A run does not succeed while its git branch lacks a file that it wrote, and that file is kept.

use serde_json::{Value, json};

use crate::support::fake_cli::{Cli, printing};
use crate::support::{Project, Ran};

const ONE_AGENT: &str = "a [prompt=Go]; start -> a -> exit";
const IGNORED: &str = "lib/\n*.log\n.ai/*\n!.ai/README\n.env\n";

fn in_a_worktree(statements: &str) -> Project {
    Project::with(&format!("workspace=worktree; {statements}")).file(".gitignore", IGNORED).in_git()
}

fn write(path: &str) -> Value {
    json!({"tool": "write-file", "path": path, "content": "work\n"})
}

fn shell(command: &str) -> Value {
    json!({"tool": "shell", "command": command})
}

fn run(project: &Project, calls: &[Value]) -> Ran {
    project.run_scripted(json!({"a": {"calls": calls, "reply": "Done."}}))
}

fn files_on_branch(project: &Project, ran: &Ran) -> String {
    project.sh(&format!("git diff --name-only main {}", ran.branch())).replace('\n', " ")
}

#[test]
fn an_ignored_file_fails_the_first_node_that_commits() {
    let commit = "a [prompt=Go]; b [type=commit, message=Save]; start -> a -> b -> exit";
    let pull_request = "a [prompt=Go]; b [type=pull_request]; start -> a -> b -> exit";
    for (statements, node) in [(ONE_AGENT, "exit"), (commit, "b"), (pull_request, "b")] {
        let project = in_a_worktree(statements);
        let ran = run(&project, &[write("src/lib/tax.sh"), write("src/main.sh")]);
        ran.fails_at(node, "unsaved_work").says("src/lib/tax.sh (ignored by git");
        ran.says("git add -f").says("workspace.scratch");
    }
}

#[test]
fn resume_checks_again_and_each_way_out_works() {
    let ways = [
        ("git add -f lib/tax", "lib/tax"),
        ("rm lib/tax", ""),
        (": > .gitignore", ".gitignore lib/tax"),
    ];
    for (way_out, files) in ways {
        let project = in_a_worktree(ONE_AGENT);
        let ran = run(&project, &[write("lib/tax")]);
        project.resume().fails_at("exit", "unsaved_work");
        project.sh(&format!("cd '{}' && {way_out}", ran.worktree().display()));
        assert_eq!(files_on_branch(&project, project.resume().succeeds()), files);
    }
}

#[test]
fn cleanup_keeps_the_only_copy_unless_it_is_forced() {
    let project = in_a_worktree(ONE_AGENT);
    let file = run(&project, &[write("lib/tax")]).worktree().join("lib/tax");
    for arguments in ["cleanup", "cleanup --older-than 0s"] {
        project.orchestra(arguments).exits(0).prints("unsaved work").prints("lib/tax");
        assert!(file.exists());
    }
    project.orchestra("cleanup --force").exits(0);
    assert!(!file.exists());
    project.orchestra("cleanup --older-than 0s").exits(0).prints("unsaved work in its snapshots");
}

#[test]
fn notes_build_output_and_deleted_files_are_not_unsaved_work() {
    let project = in_a_worktree(ONE_AGENT);
    let calls = [
        write(".ai/notes/plan.md"),
        write("lib/.cache/state"),
        write("try.log"),
        shell("rm try.log; echo built > lib/out; mkdir dist; touch dist/app"),
        shell("echo dist >> .gitignore"),
    ];
    let ran = run(&project, &calls);
    assert_eq!(files_on_branch(&project, ran.succeeds()), ".gitignore");
    project.orchestra("cleanup").exits(0);
    assert!(!ran.worktree().exists());
}

#[test]
fn a_dot_folder_that_git_does_not_ignore_exempts_nothing() {
    let project = in_a_worktree(ONE_AGENT);
    run(&project, &[write(".github/lib/check.sh")]).fails_at("exit", "unsaved_work");
}

#[test]
fn scratch_comes_from_the_graph_and_from_the_configuration() {
    let project = in_a_worktree(&format!(
        r#"inputs="notes=docs"; workspace.scratch="*.log, ./{{{{ notes }}}}/lib/"; {ONE_AGENT}"#
    ));
    let calls = [write("deep/run.log"), write("docs/lib/a"), write("lib/b")];
    let refused = run(&project, &calls);
    refused.fails_at("exit", "unsaved_work").says("would lack lib/b (");
    project.write("../wider.yaml", "workspace: {scratch: [lib]}");
    project.orchestra("resume last --json --config ../wider.yaml").succeeds();
    project.orchestra("cleanup").exits(0);
    assert!(!refused.worktree().exists());
}

#[test]
fn an_ignored_env_file_is_neither_committed_nor_a_failure_nor_lost() {
    let project = in_a_worktree(ONE_AGENT);
    let ran = run(&project, &[write(".env")]);
    assert_eq!(files_on_branch(&project, ran.succeeds().says("git ignores .env")), "");
    project.orchestra("cleanup").exits(0).prints(".env");
    assert!(ran.worktree().join(".env").exists());
    project.write(".env", "work\n");
    project.orchestra("cleanup").exits(0);
    assert!(!ran.worktree().exists());
}

#[test]
fn a_promised_file_or_folder_must_reach_the_branch() {
    let make = "mkdir -p lib src; touch lib/a out.log src/a src/a.log";
    let pipeline = |promise| {
        in_a_worktree(&format!(r#"a [type=tool, script="{make}", {promise}]; start -> a -> exit"#))
    };
    for (promise, named) in [("creates=lib", "lib ("), (r#"must_write="out.log""#, "out.log (")] {
        pipeline(promise).run().fails_at("exit", "unsaved_work").says(named);
    }
    pipeline("creates=src").run().succeeds();
}

#[test]
fn an_ignored_file_from_a_parallel_branch_is_not_lost_at_the_join() {
    let fan = "fan [shape=component]; join [shape=tripleoctagon]; b [prompt=Go]; start -> fan -> {a b} -> join -> exit";
    let by_a_command = shell("mkdir lib; echo work > lib/tax");
    for (promise, call) in [("", write("lib/tax")), ("creates=lib", by_a_command)] {
        let project = in_a_worktree(&format!("a [prompt=Go, {promise}]; {fan}"));
        let ran =
            project.run_scripted(json!({"a": {"calls": [call], "reply": "Done."}, "b": "Done."}));
        ran.fails_at("exit", "unsaved_work");
        assert!(ran.worktree().join("lib/tax").exists(), "{promise}");
    }
}

#[test]
fn a_fork_fails_over_the_same_file() {
    let project =
        in_a_worktree("a [prompt=Go]; b [type=tool, script=true]; start -> a -> b -> exit");
    run(&project, &[write("lib/tax")]).fails_at("exit", "unsaved_work");
    project.orchestra("fork last --at b --json").fails_at("exit", "unsaved_work");
}

#[test]
fn a_written_file_that_is_left_out_for_a_secret_is_unsaved() {
    let project = in_a_worktree(ONE_AGENT).env("SHOP_TOKEN", "made-up-7c31e09b5a");
    let call = json!({"tool": "write-file", "path": "login", "content": "made-up-7c31e09b5a"});
    run(&project, &[call])
        .fails_at("exit", "unsaved_work")
        .says("login (left out for holding a secret");
}

#[test]
fn in_the_current_folder_only_a_commit_needs_the_file() {
    let plain = Project::with(ONE_AGENT).file(".gitignore", IGNORED).in_git();
    run(&plain, &[write("lib/tax")]).succeeds();

    let project =
        Project::with("a [prompt=Go]; b [type=commit, message=Save]; start -> a -> b -> exit");
    let project = project.file(".gitignore", IGNORED).in_git();
    run(&project, &[write("lib/tax"), write(".env")])
        .fails_at("b", "unsaved_work")
        .says("lack lib/tax (");
    project.sh("git add -f lib/tax");
    project.resume().succeeds();
    assert_eq!(project.sh("git show --name-only --format= HEAD"), "lib/tax");
}

#[test]
fn a_new_repository_is_taken_in_as_plain_files() {
    let commit = "git -C site add .; git -C site commit -qm New";
    let ways = [
        "true".to_owned(),
        commit.to_owned(),
        format!("{commit}; git add site"),
        format!("{commit}; git add site; git commit -qm Link"),
    ];
    for way in ways {
        let project =
            in_a_worktree("a [prompt=Go]; b [type=tool, script=true]; start -> a -> b -> exit");
        let inner = "git init -q site/inner; touch site/inner/file";
        let ran =
            run(&project, &[shell(&format!("git init -q site; touch site/index; {way}; {inner}"))]);
        assert_eq!(
            files_on_branch(&project, ran.succeeds()),
            "site/index site/inner/file",
            "{way}"
        );
        let fork = project.orchestra("fork last --at b --json");
        assert_eq!(
            files_on_branch(&project, fork.succeeds()),
            "site/index site/inner/file",
            "{way}"
        );
        project.orchestra("cleanup").exits(0);
        assert!(!ran.worktree().exists(), "{way}");
    }
}

#[test]
fn a_new_repository_comes_through_a_join() {
    let project = in_a_worktree(
        r#"node [type=tool, isolate=true]; fan [type=parallel]; join [type="parallel.fan_in"]; b [script="touch b"]
        a [script="git init -q empty; git init -q site; touch site/index; git -C site add .; git -C site commit -qm New; git add site; git commit -qm Link"]
        start -> fan -> {a b} -> join -> exit"#,
    );
    assert_eq!(files_on_branch(&project, project.run().succeeds()), "b site/index");
}

#[test]
fn an_edit_is_committed_although_git_ignores_file_times() {
    let project = in_a_worktree(
        r#"node [type=tool]; a [script="echo one >> notes"]; b [script="git add notes; echo two >> notes"]
        save [type=commit, message=Save]; start -> a -> save -> b -> exit"#,
    );
    project.write("notes", "old\n");
    project.commit_all("Notes");
    project.sh("git config core.ignoreStat true");
    let ran = project.run();
    assert_eq!(project.committed(ran.succeeds(), "notes"), "old\none\ntwo");
    assert_eq!(project.sh(&format!("git show {}~:notes", ran.branch())), "old\none");
}

#[test]
fn an_edit_that_a_cli_agent_reports_counts_as_written() {
    let call =
        json!({"type": "tool_use", "id": "t1", "name": "Write", "input": {"file_path": "lib/tax"}});
    let result = json!({"type": "tool_result", "tool_use_id": "t1", "content": "written"});
    let events = printing(&[
        json!({"type": "assistant", "message": {"id": "m1", "content": [call]}}),
        json!({"type": "user", "message": {"content": [result]}}),
    ]);
    let cli = Cli::Claude;
    let script = format!(
        "{}mkdir lib; touch lib/tax lib/cache\n{events}{}",
        cli.begins(),
        cli.answers("Done.", 1)
    );
    let project =
        Project::with(&format!("workspace=worktree; {ONE_AGENT}")).file(".gitignore", IGNORED);
    project
        .faking(cli, &[script])
        .in_git()
        .run()
        .fails_at("exit", "unsaved_work")
        .says("lack lib/tax (");
}

#[test]
fn a_written_file_in_a_stash_or_on_another_branch_is_unsaved() {
    let on_branch = "git switch -qc idea && git add . && git commit -qm Idea && git switch -q -";
    let under_another = "git stash -qu && touch junk && git stash -qu";
    for (command, way_out) in
        [(under_another, "git stash pop -q 'stash@{1}'"), (on_branch, "git merge -q idea")]
    {
        let project = in_a_worktree(ONE_AGENT);
        let ran = run(&project, &[write("src/tax"), shell(command)]);
        ran.fails_at("exit", "unsaved_work").says("src/tax (in a stash or on another git branch");
        project.sh(&format!("cd '{}' && {way_out}", ran.worktree().display()));
        assert_eq!(files_on_branch(&project, project.resume().succeeds()), "src/tax");
    }
}

#[test]
fn a_stashed_attempt_at_a_file_that_was_written_again_is_not_unsaved() {
    let project = in_a_worktree(ONE_AGENT);
    let ran = run(&project, &[write("tax"), shell("git stash -qu && echo better > tax")]);
    assert_eq!(files_on_branch(&project, ran.succeeds()), "tax");
}

const TWO_COMMITS: &str = "for f in one two; do echo $f > $f; git add $f; git commit -qm $f; done";

#[test]
fn the_branch_does_not_follow_a_head_that_has_left_its_commits() {
    let endings = [
        ("git checkout -q main", "away from the commits", "git switch -q -"),
        ("git checkout -q HEAD~", "that change two", "git switch -q -"),
        ("git rebase -q --exec false main", "unfinished", "git rebase --abort"),
    ];
    for (command, words, way_out) in endings {
        let project = in_a_worktree(ONE_AGENT);
        let ran = run(&project, &[shell(TWO_COMMITS), shell(command)]);
        ran.fails_at("exit", "unsaved_work").says(words);
        assert_eq!(files_on_branch(&project, &ran), "one two");
        project.sh(&format!("cd '{}' && {way_out}", ran.worktree().display()));
        assert_eq!(files_on_branch(&project, project.resume().succeeds()), "one two");
    }
}

#[test]
fn the_branch_follows_a_head_that_has_rewritten_its_commits() {
    let project = in_a_worktree(ONE_AGENT);
    let amend = "git switch -qc tidy && echo 2 > two && git commit -qa --amend -m Tidy";
    let ran = run(&project, &[shell(TWO_COMMITS), shell(amend)]);
    assert_eq!(project.committed(ran.succeeds(), "two"), "2");
}

#[test]
fn edits_after_a_step_has_deleted_its_git_folder_stop_the_run() {
    let project = in_a_worktree(ONE_AGENT);
    let ran = run(&project, &[shell(r#"rm -rf "$(git rev-parse --git-dir)"; echo late > late"#)]);
    ran.fails_at("exit", "workspace").says("lacks the newest edits");
    project.sh(&format!("cp ~/home/worktrees/*.kept-*/late '{}'", ran.worktree().display()));
    assert_eq!(files_on_branch(&project, project.resume().succeeds()), "late");
}
