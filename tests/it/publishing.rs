//! What goes from a run's repository to the user's, and what comes back.

use rustix::process::Signal;
use serde_json::json;

use crate::support::{Project, Ran};

const COMMIT_ONE: &str = "echo 1 > one; git add one; git commit -qm One";
/// Finds the run's git branch, and starts a script that acts as the user, in their checkout.
const AS_USER: &str = "branch=$(git branch --show-current); cd ~/my*;";

/// Two commands, `a` and `b`, in a worktree.
fn steps(a: &str, b: &str) -> Project {
    let project = Project::of_commands(
        r#"workspace=worktree; a [script="bash -e ~/a"]; b [script="bash -e ~/b"]
        start -> a -> b -> exit"#,
    );
    let identity = "[user]\nname = User\nemail = user@localhost\n";
    project
        .file("../.gitconfig", identity)
        .file("../a", a)
        .file("../b", b)
        .file("f", "old\n")
        .in_git()
}

/// A run that has failed after `a`, and that succeeds when it is resumed.
fn stopped_after(a: &str) -> (Project, Ran) {
    let project = steps(a, "test -e ~/go; ls > seen");
    let ran = project.run();
    ran.fails_at("b", "exit_code");
    project.write("../go", "");
    (project, ran)
}

fn subjects(project: &Project, ran: &Ran) -> Vec<String> {
    let log = project.sh(&format!("git log --no-merges --format=%s main..{} | sort", ran.branch()));
    log.lines().filter(|it| !it.starts_with("Commit what")).map(str::to_owned).collect()
}

/// Commits a file to the run's git branch in the user's checkout, and returns to `main`.
fn user_commits(file: &str) -> String {
    format!(
        "git switch -q $branch; echo mine > {file}; git add {file}; git commit -qm Mine; git switch -q main"
    )
}

#[test]
fn the_branch_is_in_the_users_repository_after_each_step_and_after_a_failure() {
    let look = format!(
        "{AS_USER} git show $branch:one > ~/seen; cd - ; git commit -qm Two --allow-empty; false"
    );
    let project = steps(COMMIT_ONE, &look);
    let ran = project.run();
    ran.fails_at("b", "exit_code");
    assert_eq!(project.read("../seen"), "1\n");
    assert_eq!(subjects(&project, &ran), ["One", "Two"]);
}

#[test]
fn the_branch_is_current_after_an_interruption_and_after_a_crash_and_resume() {
    let hang =
        "git commit -qm Two --allow-empty; [ -e ~/pid ] || { echo $$ > ~/pid; exec sleep 60; }";
    for signal in [Signal::INT, Signal::TERM, Signal::KILL] {
        let project = steps(COMMIT_ONE, hang);
        let running = project.spawn("run p.dot");
        project.process_in("../pid");
        running.end_with(signal);
        let latest = project.sh("git log -1 --format=%s --glob=refs/heads/orchestra");
        assert_eq!(latest, if signal == Signal::KILL { "One" } else { "Two" });
        let ran = project.resume();
        // Only Ctrl-C keeps what the interrupted command has done.
        let count = if signal == Signal::INT { 3 } else { 2 };
        assert_eq!(subjects(&project, ran.succeeds()), ["One", "Two", "Two"][..count]);
    }
}

#[test]
fn a_step_may_rewrite_what_the_run_has_published() {
    let project = steps(COMMIT_ONE, "git commit -q --amend -m Better");
    assert_eq!(subjects(&project, project.run().succeeds()), ["Better"]);
}

#[test]
fn resume_continues_with_the_users_commit_and_the_runs_uncommitted_work() {
    for removal in ["true", "orchestra cleanup --force"] {
        let (project, ran) = stopped_after(&format!("{COMMIT_ONE}; echo 2 > two"));
        project.sh(&format!("branch={}; {removal}; {}", ran.branch(), user_commits("fix")));
        project.resume().succeeds();
        assert_eq!(project.committed(&ran, "seen"), "f\nfix\none\np.dot\nseen\ntwo");
        assert_eq!(subjects(&project, &ran), ["Mine", "One"]);
    }
}

#[test]
fn the_users_commit_outlasts_the_recovery_from_a_crash() {
    let project =
        steps(COMMIT_ONE, "echo 2 >> two; [ -e ~/pid ] || { echo $$ > ~/pid; exec sleep 60; }");
    let running = project.spawn("run p.dot");
    project.process_in("../pid");
    running.end_with(Signal::KILL);
    let branch = "branch=$(git branch --format='%(refname:short)' --list 'orchestra/*')";
    project.sh(&format!("{branch}; {}", user_commits("fix")));
    let ran = project.resume();
    assert_eq!(["fix", "two"].map(|it| project.committed(ran.succeeds(), it)), ["mine", "2"]);
}

#[test]
fn the_users_commit_is_kept_when_a_step_squashes_it() {
    let squash = "test -e ~/go; git reset -q --soft main; git commit -qm Squashed";
    let project = steps(COMMIT_ONE, squash);
    let ran = project.run();
    project.sh(&format!("touch ~/go; branch={}; {}", ran.branch(), user_commits("fix")));
    project.resume().succeeds().says("the originals are in refs/orchestra/");
    assert_eq!(subjects(&project, &ran), ["Squashed"]);
    assert_eq!(project.committed(&ran, "fix"), "mine");
    assert_eq!(project.sh("git for-each-ref --format='%(subject)' refs/orchestra"), "Mine");
}

#[test]
fn a_commit_that_the_user_makes_during_the_run_is_merged() {
    let project = steps(&format!("{COMMIT_ONE}; {AS_USER} {}", user_commits("fix")), "cat fix");
    let ran = project.run();
    ran.succeeds().holds("tool.output", "mine").says("continues with your commits");
    assert_eq!(subjects(&project, &ran), ["Mine", "One"]);
}

#[test]
fn a_conflicting_commit_of_the_users_fails_the_run_and_nothing_is_lost() {
    let project = steps(&format!("{COMMIT_ONE}; {AS_USER} {}", user_commits("one")), "true");
    let ran = project.run();
    ran.fails_at("exit", "workspace").says("git merge");
    assert_eq!(subjects(&project, &ran), ["Mine"]);
    project.orchestra("cleanup --older-than 1ms").exits(0).prints("kept: ");
    project.resume().exits(2).says("has a commit of yours");

    let theirs = project.sh(&format!("git rev-parse {}", ran.branch()));
    project.sh(&format!("git -C '{}' merge --no-edit -Xtheirs {theirs}", ran.worktree().display()));
    assert_eq!(subjects(&project, project.resume().succeeds()), ["Mine", "One"]);
}

#[test]
fn a_checkout_of_the_branch_moves_with_it_unless_the_users_edits_are_in_the_way() {
    let (project, ran) = stopped_after("echo new > f");
    project.sh(&format!("git switch -q {}; echo draft > f", ran.branch()));
    project.resume().fails_at("exit", "workspace").says("is checked out in");
    assert_eq!([project.read("f"), project.committed(&ran, "f")], ["draft\n", "old"]);

    project.sh("git checkout -q f; echo draft > notes");
    project.resume().succeeds();
    assert_eq!([project.read("f"), project.sh("git status --porcelain")], ["new\n", "?? notes"]);
}

#[test]
fn a_commit_in_a_stopped_runs_worktree_reaches_the_users_repository() {
    let (project, ran) = stopped_after("echo new > f");
    let git = format!("git -C '{}'", ran.worktree().display());
    project.sh(&format!("{git} commit -qam Draft; {git} commit -q --amend -m Mine"));
    assert_eq!(subjects(&project, &ran), ["Mine"]);

    // With no hook to publish them, `cleanup` does.
    project.sh(&format!(
        "{git} -c core.hooksPath=none commit -qm Later --allow-empty; {git} tag kept"
    ));
    project.orchestra("cleanup").exits(0).prints("removed its worktree");
    assert_eq!(subjects(&project, &ran), ["Later", "Mine"]);
    assert_eq!(project.sh("git log -1 --format=%s kept"), "Later");
}

#[test]
fn a_commands_tags_and_branches_reach_the_user_and_its_remotes_work() {
    let release = "git fetch -q; git tag -a v2 -m Two; git branch -q keep; git branch -qD stale; git push -q origin v2 HEAD:next";
    let project =
        steps(&format!("{COMMIT_ONE}; {release}"), "git log --format=%s origin/main..; git tag");
    project.sh("git init -q --bare ../shop.git; git remote add origin ../shop.git; git push -q origin main; git tag v1; git branch stale");
    project.run().succeeds().holds("tool.output", "One\nv1\nv2");
    let subjects = "git log --no-walk --format=%s v2 keep origin/next; git branch --list stale";
    assert_eq!(project.sh(subjects), "One");
    assert_eq!(project.sh("git -C ../shop.git log -1 --format=%s v2"), "One");
}

#[test]
fn a_command_fails_if_it_moves_the_branch_that_the_user_has_checked_out() {
    let project = steps(&format!("{COMMIT_ONE}; git branch -f main"), "true");
    project.run().fails_at("a", "workspace").says("refs/heads/main");
    assert_eq!(project.sh("git log --format=%s; git status --porcelain"), "Start");
}

#[test]
fn an_agents_refs_stay_in_the_run_while_those_of_a_deploy_step_do_not() {
    let project = Project::with(
        r#"workspace=worktree; a [prompt=Go]; check [shape=parallelogram, script="git tag checked"]
        ship [shape=parallelogram, script="git tag shipped; git tag", sandbox=off]
        start -> a -> check -> ship -> exit"#,
    )
    .in_git();
    project.sh("git branch mine");
    let command =
        "git tag tried && git branch -D mine && touch x && git stash -qu && git stash pop";
    let calls = json!([{"tool": "shell", "command": command}]);
    let ran = project.run_scripted(json!({"a": {"calls": calls, "reply": "Done."}}));
    ran.succeeds().holds("tool.output", "checked\nshipped\ntried");
    assert_eq!(project.committed(&ran, "x"), "");
    project.orchestra("cleanup").exits(0);
    assert_eq!(project.sh("git tag; git branch --list mine"), "shipped\n  mine");
}

#[test]
fn work_that_an_agent_puts_aside_is_named_and_kept() {
    let branch = "git switch -qc idea && git commit -qm Idea && git switch -q -";
    for (command, name) in [("git stash -q", "a stash"), (branch, "the git branch idea")] {
        let project =
            Project::with("workspace=worktree; a [prompt=Go]; start -> a -> exit").in_git();
        let command = format!("git branch same && echo new > f && git add f && {command}");
        let calls = json!([{"tool": "shell", "command": command}]);
        let ran = project.run_scripted(json!({"a": {"calls": calls, "reply": "Done."}}));
        ran.succeeds().says(&format!("{name} has work that is not on"));
        assert!(!ran.stderr.contains("the git branch same"));
        project.orchestra("cleanup --older-than 1ms").exits(0).prints(&format!("kept: {name} in"));
    }
}

#[test]
fn the_runs_own_push_shows_in_the_users_remote_tracking_refs() {
    let project = Project::agent("").in_git();
    project.sh(
        "git init -q --bare ~/shop.git; git remote add origin ~/shop.git; git push -q origin main",
    );
    let settings = "workspace: {repos: {shop: {path: ../my project, push: on_completion}}}";
    project.write("../home/orchestra.yaml", settings);
    let calls = json!([{"tool": "shell", "command": "echo new > f"}]);
    let ran = project.run_scripted(json!({"a": {"calls": calls, "reply": "Done."}}));
    assert_eq!(project.sh(&format!("git show origin/{}:f", ran.succeeds().branch())), "new");
}

#[test]
fn a_resumed_run_sees_the_refs_and_remotes_that_the_user_has_added() {
    let project = steps("true", "git show later:f; git remote");
    project.run().fails_at("b", "exit_code");
    project
        .sh("echo later > f; git commit -qam Later; git tag later; git remote add origin /nowhere");
    project.resume().succeeds().holds("tool.output", "later\norigin");
}
