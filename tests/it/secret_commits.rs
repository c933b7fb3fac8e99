//! No run succeeds or pushes with a secret in a new commit.

use serde_json::json;

use crate::secrets::{PEM_LINES, SECRET, pem};
use crate::support::forge::{Forge, Kind, TOKEN};
use crate::support::{Project, Ran};

const WORKTREE: &str = "workspace=worktree;";

/// A project whose step `a` runs `script`, with `save MESSAGE` to commit everything.
fn running(statements: &str, script: &str) -> Project {
    let save = r#"g() { git -c user.name=Step -c user.email=step@localhost "$@"; }
        save() { git add -A && g commit -q --allow-empty -m "$1"; }"#;
    Project::of_commands(&format!(r#"a [script=". ~/a.sh"]; {statements}"#))
        .file("../a.sh", format!("set -e\n{save}\n{script}\n"))
        .env("SHOP_TOKEN", SECRET)
}

fn committing(workspace: &str, script: &str) -> Project {
    running(&format!("{workspace} start -> a -> exit"), script)
}

#[track_caller]
fn names_the_leak(ran: &Ran, node: &str, place: &str) {
    ran.fails_at(node, "secret").says(&format!("holds the value of SHOP_TOKEN in {place}"));
    assert!(!ran.stdout.contains(SECRET) && !ran.stderr.contains(SECRET));
}

fn objects_in(project: &Project, repository: &str) -> String {
    project.sh(&format!("git -C ~/{repository} cat-file --batch-all-objects --batch"))
}

#[test]
fn a_secret_anywhere_in_a_new_commit_fails_the_run() {
    let pointer = r#"h=$(printf 'a%.0s' {1..64}); d=$(git rev-parse --git-common-dir)/lfs/objects/aa/aa
        mkdir -p "$d"; echo $SHOP_TOKEN > "$d/$h"
        printf 'version https://git-lfs.github.com/spec/v1\noid sha256:%s\nsize 19\n' $h > large; save Add"#;
    let cases = [
        ("(head -c 3000000 /dev/urandom; echo $SHOP_TOKEN) > core; save Add", "core"),
        ("echo $SHOP_TOKEN | sed 's/./&_/g' | tr _ '\\0' > wide; save Add", "wide"),
        ("echo $SHOP_TOKEN > gone; save Add; rm gone; save Remove", "gone"),
        ("ln -s $SHOP_TOKEN link; save Add", "link"),
        ("touch $SHOP_TOKEN; save Add", "[redacted]"),
        ("save \"Use $SHOP_TOKEN\"", "its message"),
        (
            "git checkout -qb side; save Side; git checkout -q -; g merge -q --no-ff --no-commit side
            echo $SHOP_TOKEN > merged; save Merge",
            "merged",
        ),
        (pointer, "large"),
    ];
    for workspace in [WORKTREE, ""] {
        for (script, place) in cases {
            names_the_leak(&committing(workspace, script).in_git().run(), "exit", place);
        }
    }
}

#[test]
fn a_commit_on_another_git_branch_or_in_a_new_repository_counts_in_the_current_folder() {
    let add = "echo $SHOP_TOKEN > login; save Add";
    let aside = committing("", &format!("git checkout -qb side; {add}; git checkout -q main"));
    names_the_leak(&aside.in_git().run(), "exit", "login");
    names_the_leak(&committing("", &format!("git init -q; {add}")).run(), "exit", "login");
}

#[test]
fn a_commit_of_a_parallel_agent_counts_even_if_its_branch_ends_the_run() {
    let commit = format!(
        "echo {SECRET} > login; git add login
        git -c user.name=Step -c user.email=step@localhost commit -qm Add"
    );
    for target in ["join", "stop"] {
        let project = Project::with(&format!(
            "fan [shape=component]; join [shape=tripleoctagon]; stop [shape=Msquare, halt=true]
            a [prompt=Go]; b [prompt=Go]; start -> fan -> {{a b}}; b -> join -> exit
            a -> {target} [condition=\"outcome=success\"]; a -> join; a -> stop [condition=never]"
        ));
        let project = project.file("../a.sh", &commit).env("SHOP_TOKEN", SECRET).in_git();
        let reply = r#"{"outcome": "success"}"#;
        let a = json!({"calls": [{"tool": "shell", "command": "sh ~/a.sh"}], "reply": reply});
        let ran = project.run_scripted(json!({"a": a, "b": "Done."}));
        ran.exits(1).says("holds the value of SHOP_TOKEN in login");
    }
}

#[test]
fn resume_checks_again_and_the_suggested_fix_works() {
    for workspace in [WORKTREE, ""] {
        let project =
            committing(workspace, "echo $SHOP_TOKEN > login; touch work; save Add").in_git();
        let ran = project.run();
        names_the_leak(&project.resume(), "exit", "login");
        let unset = project.bash("env -u SHOP_TOKEN orchestra resume last --json");
        names_the_leak(&unset, "exit", "login");
        let folder = if workspace.is_empty() { project.path("") } else { ran.worktree() };
        let mut quoted = ran.json["failure"]["reason"].as_str().unwrap().split('`');
        let fix = quoted.find(|text| text.starts_with("git ")).unwrap();
        project.sh(&format!("cd '{}' && {fix} && echo none > login", folder.display()));
        project.resume().succeeds();
        assert!(!project.sh("git log -p --branches").contains(SECRET));
        assert!(folder.join("work").exists());
    }
}

#[test]
fn what_the_user_had_committed_before_the_run_does_not_fail_it() {
    for workspace in [WORKTREE, ""] {
        let script = "echo more >> keys; git mv keys moved; save Edit; g merge -q --no-edit side";
        let key = "sk-made-up-9a41c7";
        let project = committing(workspace, script).env("OPENAI_API_KEY", key);
        let project = project.file("keys", format!("{key}\n")).file("old", SECRET).in_git();
        project.sh("git rm -q old");
        project.commit_all("Remove");
        project.sh("git checkout -qb side && echo $SHOP_TOKEN > aside");
        project.commit_all("Aside");
        project.sh("git checkout -q main");
        project.run().succeeds();
    }
}

#[test]
fn another_copy_of_a_providers_key_fails_the_run_although_the_base_has_it() {
    let project =
        committing(WORKTREE, "(echo key:; cat keys) > copy; save Add").file("keys", SECRET);
    let ran = project.env("OPENAI_API_KEY", SECRET).in_git().run();
    ran.fails_at("exit", "secret").says("OPENAI_API_KEY in copy");
}

#[test]
fn a_placeholder_or_a_tracked_value_blocks_no_commit() {
    let line = "DB_PASSWORD=postgres APP_PASSWORD=shop-local-pw db://a:made-up-fixture@b";
    let project = committing(WORKTREE, &format!("echo {line} > one; save Add; echo {line} > two"))
        .file("compose.yaml", "password: shop-local-pw\n")
        .in_git()
        .file(".env", "DB_PASSWORD=postgres\nAPP_PASSWORD=shop-local-pw\n");
    let ran = project.run();
    assert_eq!(["one", "two"].map(|file| project.committed(ran.succeeds(), file)), [line; 2]);
}

#[test]
fn orchestras_own_commit_leaves_out_a_large_file_with_a_line_of_a_key() {
    let project =
        committing(WORKTREE, "touch work; (head -c 2000000 /dev/zero; cat ~/line) > core");
    let project = project.file("../line", PEM_LINES[0]).env("TLS_KEY", &pem()).in_git();
    let ran = project.run();
    ran.says("core holds a key");
    assert_eq!(project.sh(&format!("git diff --name-only main {}", ran.branch())), "work");
}

#[test]
fn an_included_file_may_hold_a_tracked_value_but_no_secret() {
    let project = committing(r#"workspace=worktree; workspace.include="notes";"#, "true");
    let project = project.file("notes", "shop-local-pw\n").in_git();
    project.write("api/.env", "A_PASSWORD=shop-local-pw\nB_PASSWORD=made-up-real-7\n");
    project.write("notes", "shop-local-pw\nmore\n");
    project.run().succeeds();
    project.write("notes", "x".repeat(2_000_000) + "made-up-real-7");
    project.run().exits(2).says("notes holds a key");
}

#[test]
fn no_push_sends_a_secret() {
    let script = "echo $SHOP_TOKEN > login; save Try; echo tidy > login; save Tidy";
    let project =
        running("workspace=worktree; pr [type=pull_request]; start -> a -> pr -> exit", script);
    let (project, forge) = Forge::hosting(project, Kind::Github, json!({}));
    let project = project.env("GITHUB_TOKEN", TOKEN);
    names_the_leak(&project.run(), "pr", "login");
    assert!(!objects_in(&project, "remote.git").contains(SECRET) && forge.pulls().is_empty());

    for push in ["on_checkpoint", "on_completion"] {
        let repos = json!({"app": {"path": ".", "push": push}});
        let project =
            committing("", script).configured(json!({"workspace": {"repos": repos}})).in_git();
        project.sh("git clone -q --bare . ~/remote.git && git remote add origin ~/remote.git");
        names_the_leak(&project.run(), "exit", "login");
        assert!(!objects_in(&project, "remote.git").contains(SECRET));
    }
}
