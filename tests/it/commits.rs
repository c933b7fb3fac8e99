//! The `commit` node, and the commit of what a run leaves.

use rustix::process::Signal;
use serde_json::json;

use crate::support::provider::{Answer, Api, Provider};
use crate::support::{Project, Ran, wait_until};

const PLAIN: &str = "save [message=Save]; start -> edit -> save -> exit";
const HERE: &str = "run p.dot --json --workspace here";

fn pipeline(statements: &str) -> Project {
    Project::with(&format!(
        r#"workspace=worktree; goal="Add a greeting"; save [type=commit]; node [shape=parallelogram]
        edit [script="echo hello > new.txt"]; {statements}"#
    ))
}

fn hook(project: &Project, name: &str, script: &str) {
    project.write(&format!(".git/hooks/{name}"), format!("#!/usr/bin/env bash\n{script}\n"));
    project.sh(&format!("chmod +x .git/hooks/{name}"));
}

/// Of the commits that the run has made, the newest first.
fn log(project: &Project, ran: &Ran, format: &str) -> String {
    project.sh(&format!("git log --format='{format}' main..{}", ran.branch()))
}

#[test]
fn a_message_is_a_template_whose_text_stays_text() {
    let text = "--amend $(touch made) `id` \"é\" {{ goal }}\n\n# Not a comment";
    let project = pipeline(
        r#"edit [script="cat text; rm text; echo hello > new.txt"]; save [message="{{ tools.edit.output }}"]
        use [script="echo {{ nodes.save.output.sha }}"]; start -> edit -> save -> use -> exit"#,
    );
    let project = project.file("text", text).in_git();
    let ran = project.run();
    assert_eq!(log(&project, ran.succeeds(), "%B"), text);
    ran.holds("tools.use.output", log(&project, &ran, "%H"));
    assert_eq!(
        project.sh(&format!("git diff --name-status main {}", ran.branch())),
        "A\tnew.txt\nD\ttext"
    );
    assert_eq!(project.sh("git status --porcelain; git log --format=%s"), "Start");
}

#[test]
fn with_no_message_the_cheap_model_writes_one_from_the_change() {
    let provider = Provider::answering([Api::Chat.says("```text\nGreet people\n\nBecause.\n```")]);
    let project = pipeline("again [type=commit]; start -> edit -> save -> again -> exit");
    let project = project.configured(provider.config(Api::Chat)).in_git();
    let ran = project.run();
    assert_eq!(log(&project, ran.succeeds(), "%B"), "Greet people\n\nBecause.");
    // The second node had nothing to commit.
    let [request] = provider.requests().try_into().unwrap();
    assert_eq!(request.body["model"], "small");
    assert!(
        request.tools().is_empty() && request.holds("+hello") && request.holds("Add a greeting")
    );
}

#[test]
fn a_model_that_fails_to_write_the_message_loses_no_work() {
    let refusal = Answer::error(401, "authentication_error", "bad key");
    let provider = Provider::answering([refusal, Api::Chat.says("Greet people")]);
    let project = pipeline("start -> edit -> save -> exit");
    let project = project.configured(provider.config(Api::Chat)).in_git();
    project.run().fails_at("save", "auth");
    let ran = project.resume();
    assert_eq!(log(&project, ran.succeeds(), "%s"), "Greet people");
}

#[test]
fn nothing_to_commit_is_a_success_whose_sha_is_the_head() {
    let project = pipeline(
        r#"save [message=Save]; edit [script="echo {{ nodes.save.output.sha }} {{ nodes.save.output.committed }}"]
        start -> save -> edit -> exit"#,
    )
    .in_git();
    let head = project.sh("git rev-parse HEAD");
    let ran = project.run();
    ran.succeeds().holds("tools.edit.output", format!("{head} false"));
    assert_eq!(project.sh("git log --branches --format=%s"), "Start");
}

#[test]
fn the_author_is_the_user_or_else_orchestra() {
    let project = pipeline(
        r#"save [message=Save]; more [script="touch more"]; start -> edit -> save -> more -> exit"#,
    )
    .in_git();
    let authors = || log(&project, project.run().succeeds(), "%an <%ae> %cn");
    assert_eq!(authors(), ["Orchestra <orchestra@localhost> Orchestra"; 2].join("\n"));
    project.sh("git config --global user.name Zoë && git config user.email zoe@localhost");
    assert_eq!(authors(), ["Zoë <zoe@localhost> Zoë"; 2].join("\n"));
}

#[test]
fn the_hooks_of_the_user_run_once_in_the_worktree() {
    let project = pipeline(PLAIN).in_git();
    hook(&project, "pre-commit", "echo formatted >> new.txt && git add new.txt");
    hook(&project, "commit-msg", r#"printf '\nChecked: yes\n' >> "$1""#);
    let ran = project.run();
    assert_eq!(log(&project, ran.succeeds(), "%B"), "Save\n\nChecked: yes");
    assert_eq!(project.committed(&ran, "new.txt"), "hello\nformatted");
    assert_eq!(project.sh("git status --porcelain"), "");
}

#[test]
fn a_hook_that_refuses_is_a_failure_that_an_edge_can_route() {
    let refuse = "grep -q fixed new.txt || { echo new.txt is untidy; exit 1; }";
    let project = pipeline(PLAIN).in_git();
    hook(&project, "pre-commit", refuse);
    let ran = project.run();
    assert_eq!(log(&project, ran.fails_at("save", "commit").says("new.txt is untidy"), "%s"), "");

    let project = pipeline(&format!(
        r#"{PLAIN}; fix [script="echo fixed > new.txt"]; save -> fix [condition="outcome=fail"]; fix -> save"#
    ))
    .in_git();
    hook(&project, "pre-commit", refuse);
    let ran = project.run();
    ran.succeeds().walks("start edit save fix save exit");
    assert_eq!(
        (&*log(&project, &ran, "%s"), &*project.committed(&ran, "new.txt")),
        ("Save", "fixed")
    );
}

#[test]
fn a_kill_in_a_hook_and_a_resume_give_one_commit() {
    for workspace in ["worktree", "here"] {
        for name in ["pre-commit", "post-commit"] {
            let project = pipeline(PLAIN).in_git();
            hook(&project, name, "[ -e ~/pid ] || { echo $$ > ~/pid; exec sleep 60; }");
            let running = project.spawn(&format!("run p.dot --workspace {workspace}"));
            let hook = project.process_in("../pid");
            running.end_with(Signal::KILL);
            project.resume().succeeds();
            wait_until("the hook to end", || !hook.is_alive());
            assert_eq!(project.sh("git log --branches --topo-order --format=%s"), "Save\nStart");
            assert_eq!(project.sh("git status --porcelain"), "");
        }
    }
}

#[test]
fn a_hook_that_hangs_is_ended_by_the_timeout_of_the_node() {
    let project = pipeline(&format!("save [timeout=\"1s\"]; {PLAIN}")).in_git();
    hook(&project, "pre-commit", "exec sleep 60");
    project.run().fails_at("save", "timeout");
    project.sh("rm .git/hooks/pre-commit");
    assert_eq!(log(&project, project.resume().succeeds(), "%s"), "Save");
}

#[test]
fn what_is_left_is_committed_when_the_run_succeeds_and_not_before() {
    let project = pipeline(
        r#"save [message=Save]; check [script="test -e ~/ready"]; start -> save -> edit -> check -> exit"#,
    )
    .in_git();
    project.sh("git config commit.gpgSign true && git config gpg.program false");
    let ran = project.run();
    assert_eq!(log(&project, ran.has_status("failed"), "%s"), "");
    assert!(ran.worktree().join("new.txt").exists());
    project.write("../ready", "");
    assert_eq!(log(&project, project.resume().succeeds(), "%s"), "Commit what the run left");
    assert_eq!(project.committed(&ran, "new.txt"), "hello");
}

#[test]
fn with_no_worktree_the_commit_is_on_the_branch_of_the_user() {
    let project = pipeline(
        r#"save [message=Save]; more [script="touch more"]; start -> edit -> save -> more -> exit"#,
    );
    let home = project.path("state");
    let project = project.in_git().env("ORCHESTRA_HOME", home.to_str().unwrap());
    project.orchestra(HERE).succeeds();
    assert_eq!(project.sh("git show --name-only --format=%s main"), "Save\n\nnew.txt");
    assert_eq!(project.sh("git status --porcelain -- more"), "?? more");
}

#[test]
fn with_no_worktree_a_commit_takes_in_only_the_current_folder() {
    let project = pipeline(PLAIN).file("sub/kept", "").in_git();
    project.sh("echo mine > staged && git add staged");
    project.sh("cd sub && orchestra run ../p.dot --workspace here");
    assert_eq!(project.sh("git show --name-only --format= main"), "sub/new.txt");
    assert_eq!(project.sh("git status --porcelain"), "A  staged");
}

#[test]
fn a_commit_outside_a_repository_says_what_is_needed() {
    let project = pipeline(PLAIN);
    project.orchestra(HERE).has_status("failed").says("run the pipeline in a git repository");
    project.sh("git init -q -b main");
    project.resume().succeeds();
    assert_eq!(project.sh("git log --format=%s"), "Save");
}

#[test]
fn each_repository_that_has_changed_gets_one_commit() {
    let repos = json!({"api": {"path": "api"}, "docs": {"path": "docs"}, "web": {"path": "web"}});
    let project = pipeline(
        r#"edit [script="touch docs/new web/new"]; save [message=Save]; start -> edit -> save -> use -> exit
        use [script="echo {{ nodes.save.output.sha }} {{ nodes.save.output.repos.web }}"]"#,
    )
    .file("orchestra.yaml", json!({"workspace": {"repos": repos}}).to_string());
    project.sh("for it in api docs web; do git init -q -b main $it &&
        git -C $it -c user.name=User -c user.email=user@localhost commit -q --allow-empty -m $it; done");
    // The last refuses once, after another has been committed.
    project.write("web/.git/hooks/pre-commit", "#!/bin/sh\nrm \"$0\"; exit 1\n");
    project.sh("chmod +x web/.git/hooks/pre-commit");
    let refused = project.run();
    refused.fails_at("save", "commit");
    let ran = project.resume();
    let made =
        |repo, format| project.sh(&format!("git -C {repo} log --format={format} --branches ^main"));
    assert_eq!(["api", "docs", "web"].map(|repo| made(repo, "%s")), ["", "Save", "Save"]);
    ran.succeeds().holds("tools.use.output", format!("{0} {0}", made("web", "%H")));
    assert!(
        refused.json["failure"]["reason"].as_str().unwrap().contains("web"),
        "{}",
        refused.stderr
    );
}

#[test]
fn a_commit_with_hooks_off_is_not_held_up_by_one() {
    let project = pipeline(&format!("save [hooks=false]; {PLAIN}")).in_git();
    hook(&project, "pre-commit", "exit 1");
    assert_eq!(log(&project, project.run().succeeds(), "%s"), "Save");
}

#[test]
fn a_key_in_a_binary_file_is_left_out_too() {
    let key = "sk-ant-not-a-real-key-0123456789";
    let edit = r#"edit [script="echo hello > new.txt; { head -c 1 /dev/zero; echo sk-ant-not-a-real-key-01234'56789'; } > dump.bin"]"#;
    let project = pipeline(&format!("{edit}; {PLAIN}")).in_git();
    let project = project.env("ANTHROPIC_API_KEY", key);
    let ran = project.run();
    ran.succeeds().says("dump.bin holds a key");
    assert_eq!(project.sh(&format!("git diff --name-only main {}", ran.branch())), "new.txt");
}
