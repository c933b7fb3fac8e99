//! A push publishes the user's own unpushed commits only if the user allows it.

use serde_json::{Value, json};

use crate::support::Project;
use crate::support::forge::{Forge, Kind, TOKEN};

const COMMAND: &str = r#"work [type=tool, script="touch new"]"#;
const AGENT: &str = "work [prompt=Go]";
const PULL_REQUEST: &str = "pr [type=pull_request, title=Work]; start -> work -> pr -> exit";
const SCRIPTED: &str = "run p.dot --json --script script.yaml";

/// The project has one commit, `Private`, that its remote lacks.
fn ahead(statements: &[&str], config: Value) -> (Project, Forge) {
    let work = json!({"calls": [{"tool": "shell", "command": "touch new"}], "reply": "Done."});
    let project = Project::with(&statements.join("; "))
        .file("script.yaml", json!({"nodes": {"work": work}}).to_string());
    let (project, forge) = Forge::hosting(project, Kind::Github, config);
    project.commit_all("Private");
    (project.env("GITHUB_TOKEN", TOKEN), forge)
}

fn published(project: &Project) -> String {
    project.sh("git -C ../remote.git log --all --topo-order --format=%s").replace('\n', " ")
}

#[test]
fn a_run_that_would_pay_for_a_model_is_refused_before_it_starts() {
    let (project, _forge) = ahead(&["workspace=worktree", AGENT, PULL_REQUEST], json!({}));
    project.orchestra(SCRIPTED).exits(2).says("Private").says("--allow-unpushed").says("--base");
    assert_eq!(project.sh("git branch --format='%(refname:short)'"), "main");
    assert_eq!(published(&project), "Start");

    project.orchestra(&format!("{SCRIPTED} --base origin/main")).succeeds();
    assert_eq!(published(&project), "Work Start");
    project.orchestra(&format!("{SCRIPTED} --allow-unpushed")).succeeds();
    assert!(published(&project).contains("Private"));
}

#[test]
fn the_push_itself_stops_until_the_user_allows_it_or_pushes() {
    for way_out in
        ["orchestra resume last --allow-unpushed", "git push -q origin main; orchestra resume last"]
    {
        let (project, forge) = ahead(&["workspace=worktree", COMMAND, PULL_REQUEST], json!({}));
        project.run().fails_at("pr", "push").says("Private").says("--allow-unpushed");
        project.resume().fails_at("pr", "push");
        assert_eq!((&*published(&project), forge.pulls().len()), ("Start", 0));
        project.sh(way_out);
        assert_eq!((&*published(&project), forge.pulls().len()), ("Work Private Start", 1));
    }
}

#[test]
fn a_push_policy_does_not_publish_them_either() {
    let work = r#"work [type=tool, script="touch new; git add new; git commit -qm Work"]"#;
    for policy in ["on_completion", "on_checkpoint"] {
        let config = json!({"workspace": {"repos": {"app": {"path": ".", "push": policy}}}});
        let (project, _forge) = ahead(&[work, "start -> work -> exit"], config);
        project.run().fails_at("exit", "push");
        assert_eq!(published(&project), "Start", "{policy}");
    }
}

#[test]
fn a_pull_request_from_the_users_own_branch_asks_too() {
    let edges = "save [type=commit, message=Work]; pr [type=pull_request]; start -> work -> save -> pr -> exit";
    let (project, _forge) = ahead(&[COMMAND, edges], json!({}));
    project.sh("git switch -qc topic");
    project.run().fails_at("pr", "push").says("Private");
    project.orchestra("resume last --json --allow-unpushed").succeeds();
    assert_eq!(published(&project), "Work Private Start");
}

#[test]
fn commits_that_a_remote_has_are_not_unpushed() {
    let on_another_branch = "git push -q origin main:shared";
    let with_no_tracking =
        "git push -q ../remote.git main; git update-ref -d refs/remotes/origin/main";
    for push in [on_another_branch, with_no_tracking] {
        let (project, forge) = ahead(&["workspace=worktree", AGENT, PULL_REQUEST], json!({}));
        project.sh(push);
        project.orchestra(SCRIPTED).succeeds();
        assert_eq!(forge.pulls().len(), 1, "{push}");
    }
}

#[test]
fn a_step_cannot_publish_them_by_merging_the_users_branch() {
    let work = r#"work [type=tool, script="git merge -q wip; touch new"]"#;
    let (project, _forge) = ahead(&["workspace=worktree", work, PULL_REQUEST], json!({}));
    project.sh("git branch wip; git reset -q --hard origin/main");
    project.run().fails_at("pr", "push").says("Private");
    assert_eq!(published(&project), "Start");
}

const WAIT: &str = r#"wait [type=tool, script="test -e ready"]"#;
const USER_COMMITS: &str =
    "touch ready; git add ready; git -c user.name=U -c user.email=u@h commit -qm Diary";

#[test]
fn a_commit_that_the_user_makes_in_the_current_folder_during_the_run_is_not_published() {
    let rest = "save [type=commit, message=Work]; pr [type=pull_request]
        start -> work -> save -> wait -> pr -> exit";
    for work in [COMMAND, AGENT] {
        let (project, _forge) = ahead(&[work, WAIT, rest], json!({}));
        project.sh("git reset -q origin/main; git switch -qc topic");
        let arguments = if work == AGENT { SCRIPTED } else { "run p.dot --json" };
        project.orchestra(arguments).fails_at("wait", "exit_code");
        project.sh(USER_COMMITS);
        project.resume().fails_at("pr", "push").says("Diary)");
        assert_eq!(published(&project), "Start");
        project.orchestra("resume last --json --allow-unpushed").succeeds();
        assert_eq!(published(&project), "Diary Work Start");
    }
}

#[test]
fn a_step_cannot_publish_a_later_commit_by_merging_the_users_branch() {
    let work = r#"work [type=tool, script="git merge -q main; test -e ready"]"#;
    let (project, _forge) = ahead(&["workspace=worktree", work, PULL_REQUEST], json!({}));
    project.sh("git push -q origin main");
    project.run().fails_at("work", "exit_code");
    project.sh(&format!("export GIT_COMMITTER_DATE='@4000000000 +0000'; {USER_COMMITS}"));
    project.resume().fails_at("pr", "push").says("Diary");
}

#[cfg(target_os = "linux")]
#[test]
fn on_a_terminal_it_asks_before_the_run_starts() {
    let (project, _forge) = ahead(&["workspace=worktree", AGENT, PULL_REQUEST], json!({}));
    for (answer, code, commits) in [("\r", 2, "Start"), ("y\r", 0, "Work Private Start")] {
        let terminal = crate::support::pty::Pty::start(&project, "xterm", SCRIPTED);
        terminal.wait_for_prompt("Let the run publish them?");
        terminal.types(answer);
        terminal.finish().exits(code);
        assert_eq!(published(&project), commits);
    }
}
