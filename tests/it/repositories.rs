//! `workspace.repos`: several repositories, their tools, and when they are pushed.

use serde_json::{Value, json};

use crate::support::{Project, Ran, gave};

/// Beside the project are the bare `app.git` and `lib.git`, and a clone of each. Their `f` is their name.
fn beside_two(project: Project) -> Project {
    project.sh(r#"cd ..; for name in app lib; do
        git init -q -b main $name; echo $name > $name/f; git -C $name add f
        git -C $name -c user.name=User -c user.email=user@localhost commit -qm Start
        git clone -q --bare $name $name.git; git -C $name remote add origin ~/$name.git
    done"#);
    project
}

fn with_both(project: Project, mut workspace: Value) -> Project {
    for name in ["app", "lib"] {
        workspace["repos"][name]["path"] = format!("../{name}").into();
    }
    beside_two(project).configured(json!({"workspace": workspace}))
}

fn command(script: &str) -> Project {
    Project::of_commands(&format!("a [script={script:?}]; start -> a -> exit"))
}

fn pushing(project: Project, policy: &str) -> Project {
    with_both(project, json!({"repos": {"app": {"push": policy}}}))
}

/// `f` on the run's branch in a repository beside the project, or nothing.
fn file_in(project: &Project, repo: &str, ran: &Ran) -> String {
    project.bash(&format!("git -C ~/{repo} show {}:f", ran.branch())).stdout.trim().to_owned()
}

#[test]
fn each_repository_gets_a_branch_and_a_merge_that_works() {
    let project =
        with_both(command("cat app/f lib/f > both; cp both app/f; mv both lib/f"), json!({}));
    let ran = project.orchestra("run p.dot");
    ran.exits(0).says(" in app").says(" in lib");
    assert_eq!([project.read("../app/f"), project.read("../lib/f")], ["app\n", "lib\n"]);
    for merge in ran.stderr.lines().filter_map(|it| it.strip_prefix("  merge ")) {
        project.sh(merge);
    }
    assert_eq!([project.read("../app/f"), project.read("../lib/f")], ["app\nlib\n"; 2]);
}

#[test]
fn an_absent_repository_is_cloned_from_its_remote() {
    let project = beside_two(command("cat f"));
    let config =
        |remote| json!({"workspace": {"repos": {"lib": {"path": "deps/lib", "remote": remote}}}});
    let project = project.configured(config(Value::Null));
    project.run().exits(2).says("there is no repository `lib`");
    project.write("orchestra.yaml", config(json!(project.path("../typo.git"))).to_string());
    project.run().exits(2).says("check the `remote` of `lib`");
    assert_eq!(project.sh("ls -A deps"), "");
    project.write("orchestra.yaml", config(json!(project.path("../lib.git"))).to_string());
    project.run().succeeds().says("has been cloned").holds("tool.output", "lib");
    assert!(!project.run().succeeds().stderr.contains("cloned"));
}

#[test]
fn a_repositorys_tools_and_setup_work_inside_it() {
    let workspace = json!({
        "repos": {"lib": {"setup": "cp f copy"}},
        "tools": {"lib": {"run-tests": {"command": "echo tested $(cat copy)", "description": "Test"}}},
    });
    let project = with_both(Project::agent("label=A"), workspace);
    let calls = project.calling(json!([
        {"tool": "app__write-file", "path": "f", "content": "new"},
        {"tool": "lib__read-file", "path": "f"},
        {"tool": "app__shell", "command": "cat f"},
        {"tool": "read-file", "path": "app/f"},
        {"tool": "lib__run-tests"},
        {"tool": "app__git-diff"},
        {"tool": "git-diff"},
        {"tool": "app__run-tests"},
    ]));
    for (call, words) in calls[1..].iter().zip(["lib", "new", "new", "tested lib", "+new", "+new"])
    {
        gave(call, false, words);
    }
    gave(&calls[7], true, "app__run-tests");
    assert_eq!(project.read("../app/f"), "app\n");
}

#[test]
fn a_file_left_outside_every_repository_is_not_dropped_in_silence() {
    let project = with_both(command("echo work > report.md"), json!({}));
    project.run().succeeds().says("report.md");
}

#[test]
fn a_branchs_file_outside_every_repository_is_not_dropped_in_silence() {
    let project = Project::of_commands(
        r#"fan [shape=component, isolate=true]; a [script="echo work > report.md"]; b [script="echo new > lib/f"]
        join [shape=tripleoctagon]; start -> fan -> {a b} -> join -> exit"#,
    );
    let project = with_both(project, json!({}));
    let ran = project.run();
    assert_eq!(file_in(&project, "lib", ran.succeeds()), "new");
    assert!(ran.worktree().join("report.md").exists() || ran.stderr.contains("report.md"));
}

#[test]
fn only_a_repository_that_asks_is_pushed_and_only_its_branch() {
    for (policy, pushed) in [("on_completion", "new"), ("on_checkpoint", "new"), ("never", "")] {
        let project = pushing(command("echo new | tee app/f lib/f"), policy);
        let ran = project.run();
        assert_eq!(file_in(&project, "app.git", ran.succeeds()), pushed);
        assert_eq!(file_in(&project, "lib.git", &ran), "");
        assert_eq!(
            project
                .sh("git -C ~/app.git show main:f; git -C ~/app.git for-each-ref refs/orchestra"),
            "app"
        );
    }
}

#[test]
fn a_run_that_fails_has_pushed_only_its_checkpoints() {
    for (policy, pushed) in [("on_completion", ""), ("on_checkpoint", "new")] {
        let project = Project::of_commands(
            r#"a [script="cd app; echo new > f; git commit -qam New"]; b [script=false]; start -> a -> b -> exit"#,
        );
        let project = pushing(project, policy);
        assert_eq!(file_in(&project, "app.git", project.run().fails_at("b", "exit_code")), pushed);
    }
}

#[test]
fn a_push_with_no_remote_is_refused_before_any_work() {
    let project = pushing(command("touch ~/ran"), "on_completion");
    project.sh("git -C ~/app remote remove origin");
    project.run().exits(2).says("no remote to push to").says("git remote add origin").says("app");
    assert_eq!(project.sh("test ! -e ~/ran && git -C ~/app branch"), "* main");
}

#[test]
fn a_remote_named_by_a_relative_path_is_pushed_to() {
    let project = pushing(command("echo new > app/f"), "on_completion");
    project.sh("cd ~/app; git remote set-url origin ../app.git; git push -q origin main");
    assert_eq!(file_in(&project, "app.git", project.run().succeeds()), "new");
}

#[test]
fn a_rejected_push_keeps_the_work_and_is_made_on_resume() {
    let project = pushing(command("echo new > app/f; printf x >> ~/ran"), "on_completion");
    project.write("../app.git/hooks/pre-receive", "#!/bin/sh\necho closed today; exit 1\n");
    project.sh("chmod +x ~/app.git/hooks/pre-receive");
    let ran = project.run();
    ran.fails_at("exit", "push").says("closed today").says("the work is safe");
    assert_eq!(file_in(&project, "app", &ran), "new");
    project.sh("rm ~/app.git/hooks/pre-receive");
    assert_eq!(file_in(&project, "app.git", project.resume().succeeds()), "new");
    assert_eq!(project.read("../ran"), "x");
}

#[test]
fn a_push_never_replaces_someone_elses_commit() {
    let theirs = "cd app; git commit -q --allow-empty -m Theirs; git push -q origin HEAD; git reset -q HEAD~; echo new > f";
    let project = pushing(command(theirs), "on_completion");
    let ran = project.run();
    ran.fails_at("exit", "push").says("commits that are not this run's");
    assert_eq!(file_in(&project, "app.git", &ran), "app");
    project.sh(&format!(
        "git -C {:?} -c user.name=User -c user.email=user@localhost pull -q --rebase origin {}",
        ran.worktree().join("app"),
        ran.branch()
    ));
    assert_eq!(file_in(&project, "app.git", project.resume().succeeds()), "new");
}

#[test]
fn a_simulation_clones_and_pushes_nothing() {
    let project = beside_two(command("true"));
    let lib = json!({"path": "lib", "remote": project.path("../lib.git"), "push": "on_completion"});
    let project = project.configured(json!({"workspace": {"repos": {"lib": lib}}}));
    project.orchestra("run p.dot --json --simulate").succeeds();
    assert!(!project.path("lib").exists());
}
