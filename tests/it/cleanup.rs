//! Freeing the disk without losing work.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::together::commands;
use crate::support::{Project, Ran, wait_until};

const AS_USER: &str = "git -c user.name=User -c user.email=user@localhost";
const OLD: &str = "cleanup --older-than 1ms";

/// The step `a` runs this script, and `b` then fails for as long as there is a `~/broken`.
fn doing(script: &str) -> Project {
    commands(&format!(
        r#"workspace=worktree; a [script="{script}"]; b [script="test ! -e ~/broken"]; start -> a -> b -> exit"#
    ))
    .in_git()
}

fn failing_after(script: &str) -> (Project, Ran) {
    let project = doing(script).file("../broken", "");
    let ran = project.run();
    ran.exits(1);
    (project, ran)
}

/// Which of its parts a run still has.
fn left_of(project: &Project, ran: &Ran) -> String {
    let has_ref = |name: String| !project.sh(&format!("git for-each-ref {name}")).is_empty();
    let is_listed = project.sh("git worktree list").contains(&format!("worktrees/{}", ran.id()));
    let parts = [
        ("worktree", ran.worktree().exists() || is_listed),
        ("branch", has_ref(format!("refs/heads/{}", ran.branch()))),
        ("snapshots", project.home().join("git").join(ran.id()).exists()),
        ("log", ran.folder().exists() || project.orchestra("status").stdout.contains(ran.id())),
    ];
    parts.iter().filter(|it| it.1).map(|it| it.0).collect::<Vec<_>>().join(" ")
}

#[test]
fn a_finished_run_loses_its_worktree_and_nothing_else() {
    let project = doing("echo work > f");
    project.orchestra("cleanup").exits(0).says("there is nothing to remove");
    let (first, second) = (project.run(), project.run());
    project.sh("git worktree add -q ../mine && rm -r ../mine");
    let cleaned = project.orchestra(&format!("cleanup {}", first.id()));
    cleaned.exits(0).prints(&format!("{}  removed its worktree", first.id()));
    assert_eq!(left_of(&project, &first), "branch snapshots log");
    assert!(second.worktree().exists() && project.sh("git worktree list").contains("mine"));
    assert_eq!(project.committed(&first, "f"), "work");

    let entry = json!({"run": second.id(), "removed": "worktree", "kept_for": null, "error": null});
    assert_eq!(
        project.orchestra("cleanup --json").json,
        json!({"dry_run": false, "runs": [entry]})
    );
    assert_eq!(project.orchestra("cleanup --json").json["runs"], json!([]));
    project.orchestra("cleanup nosuchrun").exits(2);
}

#[test]
fn another_projects_runs_go_only_with_all() {
    let project = doing("true");
    let ran = project.run();
    project.sh("git init -q ../other; cd ../other; orchestra cleanup --older-than 1ms --force");
    assert_eq!(left_of(&project, &ran), "worktree branch snapshots log");
    project.sh("cd ../other; orchestra cleanup --all");
    assert_eq!(left_of(&project, &ran), "branch snapshots log");
}

#[test]
fn a_live_run_is_left_even_by_force_and_a_killed_one_is_left_to_resume() {
    let project = doing("touch ~/busy; bash await ~/go");
    let running = project.spawn("run p.dot");
    wait_until("the step", || project.path("../busy").exists());
    let ran = project.orchestra("show last --json");
    project.orchestra(&format!("{OLD} --force")).exits(0);
    assert_eq!(left_of(&project, &ran), "worktree branch snapshots log");
    running.end_with(Signal::KILL);
    project.orchestra(OLD).exits(0).prints("kept: it is interrupted, not finished");
    project.write("../go", "");
    assert_eq!(left_of(&project, &ran), "worktree branch snapshots log");
    project.resume().succeeds();
}

fn paused() -> (Project, Ran) {
    let project =
        commands("workspace=worktree; ask [shape=hexagon]; start -> ask -> exit").in_git();
    let ran = project.run();
    ran.has_status("paused");
    (project, ran)
}

#[test]
fn a_paused_run_goes_only_by_age_and_force_together() {
    let (project, ran) = paused();
    project.orchestra("cleanup --force").exits(0);
    project.orchestra(OLD).exits(0).prints("kept: it is paused, not finished");
    assert_eq!(left_of(&project, &ran), "worktree branch snapshots log");
    project.orchestra(&format!("{OLD} --force")).exits(0).prints("removed the run");
    assert_eq!(left_of(&project, &ran), "");
}

#[test]
fn whoever_names_a_run_is_told_why_it_stays() {
    let (project, ran) = paused();
    project.orchestra(&format!("cleanup {}", ran.id())).prints("it is paused");
}

#[test]
fn a_dry_run_says_what_would_go_and_changes_nothing() {
    let project = doing("echo work > f");
    let ran = project.run();
    project.commit_all("Go on");
    let everything = "find . ../home -type f ! -name 'store.db-*' -exec cksum {} + | sort";
    let before = project.sh(everything);
    project.orchestra("cleanup --dry-run").exits(0).prints("would remove its worktree");
    project.orchestra(&format!("{OLD} --dry-run")).prints("kept: the unmerged branch");
    let forced = project.orchestra(&format!("{OLD} --dry-run --force --json")).json;
    let entry = json!({"run": ran.id(), "removed": "run", "kept_for": null, "error": null});
    assert_eq!(forced, json!({"dry_run": true, "runs": [entry]}));
    assert_eq!(project.sh(everything), before);
}

#[test]
fn only_runs_of_that_age_are_removed_with_or_without_a_worktree() {
    let project = doing("true");
    let (ran, here) = (project.run(), project.orchestra("run p.dot --json --workspace here"));
    project.orchestra("cleanup --older-than 1d").exits(0);
    assert_eq!(left_of(&project, &ran), "branch snapshots log");
    assert!(here.folder().exists());
    project.orchestra("cleanup --older-than soon").exits(2);
    project.orchestra(OLD).exits(0);
    assert_eq!(left_of(&project, &ran), "");
    assert_eq!(project.orchestra("status --json").json, json!([]));
    assert!(!here.folder().exists() && project.path("p.dot").exists());
}

#[test]
fn uncommitted_work_is_kept_without_force() {
    let (project, failed) = failing_after("echo work > f");
    project.sh("rm ~/broken");
    let edited = project.run();
    std::fs::write(edited.worktree().join("mine"), "").unwrap();
    let cleaned = project.orchestra(OLD);
    for ran in [&failed, &edited] {
        cleaned.exits(0).prints(&format!("kept: uncommitted work in {}", ran.worktree().display()));
        assert_eq!(left_of(&project, ran), "worktree branch snapshots log");
    }
    cleaned.says("--force");
    project.orchestra("cleanup --force").exits(0);
    assert_eq!(left_of(&project, &edited), "branch snapshots log");
    project.orchestra(OLD).prints("kept: uncommitted work in its snapshots");
    assert_eq!(left_of(&project, &failed), "branch snapshots log");
}

#[test]
fn the_edits_of_a_branch_that_was_never_joined_are_kept() {
    let project = commands(
        r#"workspace=worktree; fan [shape=component, isolate=true]; join [shape=tripleoctagon]
        x [script="touch x; false"]; y [script=false]; start -> fan -> {x y} -> join -> exit"#,
    );
    let project = project.in_git();
    let ran = project.run();
    project.orchestra(OLD).prints("kept: a branch's edits that no join has merged");
    project.orchestra(&format!("{OLD} --force")).exits(0);
    assert_eq!(left_of(&project, &ran) + &project.sh("ls ../home/worktrees"), "");
}

#[test]
fn an_unmerged_branch_is_kept_without_force_even_if_a_fork_has_its_commits() {
    let project = doing("touch f; git add f; git commit -qm Work");
    let (ran, fork) = (project.run(), project.orchestra("fork last --at b --json"));
    project.orchestra(OLD).exits(0).prints(&format!("kept: the unmerged branch {}", ran.branch()));
    assert_eq!([&ran, &fork].map(|it| left_of(&project, it)), ["branch snapshots log"; 2]);
    project.orchestra(&format!("{OLD} --force")).exits(0);
    assert_eq!([&ran, &fork].map(|it| left_of(&project, it)), [""; 2]);
}

#[test]
fn commits_on_a_detached_head_are_unmerged_work_too() {
    let (project, ran) =
        failing_after("git checkout --detach; touch f; git add f; git commit -m Work");
    let commit = project.sh(&format!("git -C '{}' rev-parse HEAD", ran.worktree().display()));
    project.orchestra(OLD).exits(0);
    assert_ne!(project.in_run_repository(&format!("for-each-ref --contains {commit}")), "");
}

#[test]
fn a_merged_squashed_or_rebased_branch_goes() {
    for how in ["merge --no-edit", "merge --squash", "cherry-pick"] {
        let project = doing("echo work > f");
        let ran = project.run();
        project.write("before", "");
        project.commit_all("Before");
        project.sh(&format!("{AS_USER} {how} {}", ran.branch()));
        project.write("after", "");
        project.commit_all("After");
        project.orchestra(OLD).exits(0).prints("removed the run");
        assert_eq!((left_of(&project, &ran), project.read("f")), ("".into(), "work\n".into()));
    }
}

#[test]
fn a_branch_that_the_user_has_checked_out_stays_even_by_force() {
    let project = doing("echo work > f");
    let ran = project.run();
    project.sh(&format!("orchestra cleanup && git checkout -q {}", ran.branch()));
    let cleaned = project.orchestra(&format!("{OLD} --force --json"));
    assert_ne!(cleaned.exits(1).json["runs"][0]["error"], Value::Null);
    assert_eq!(left_of(&project, &ran), "branch snapshots log");
    assert_eq!(project.sh("git status --porcelain"), "");
}

#[test]
fn a_run_is_resumed_and_forked_after_its_worktree_has_gone() {
    let (project, ran) = failing_after("echo work >> f");
    project.sh("orchestra cleanup --force && git gc -q --prune=now && rm ~/broken");
    assert!(!ran.worktree().exists());
    let resumed = project.resume();
    resumed.succeeds().says("has been made again from its last snapshot");
    assert_eq!(project.committed(&resumed, "f"), "work");
    project.orchestra("cleanup").exits(0);
    let fork = project.orchestra("fork last --at b --json");
    assert_eq!(project.committed(fork.succeeds(), "f"), "work");
}

#[test]
fn a_fork_outlives_its_parent_with_all_the_history_that_they_share() {
    let project = commands(
        r#"workspace=worktree; a [script="echo 1 > f; git add f; git commit -qm One; echo 2 > f; git add f; echo 3 > f; seq 3000"]
        b [script="git show HEAD:f :f; cat f; git reset -q --hard HEAD~; echo 4 > g"]; c [script="test ! -e ~/broken"]
        start -> a -> b -> c -> exit"#,
    );
    let project = project.in_git().file("../broken", "");
    let (parent, fork) = (project.run(), project.orchestra("fork last --at c --json"));
    let seen = || project.sh(&format!("orchestra log {0} --json; orchestra show {0} a", fork.id()));
    let before = seen();
    project.orchestra(&format!("{OLD} --force {}", parent.id())).exits(0);
    project.orchestra("cleanup --force").exits(0);
    project.sh("git reflog expire --expire=now --all && git gc -q --prune=now && rm ~/broken");
    assert!(!parent.folder().exists() && seen() == before && before.contains("2999"));

    let resumed = project.orchestra(&format!("resume {} --json", fork.id()));
    assert_eq!(project.committed(resumed.succeeds(), "g"), "4");
    let earlier = project.orchestra(&format!("fork {} --at b --json", fork.id()));
    earlier.succeeds().holds("tools.b.output", "1\n2\n3");
}

#[test]
fn read_only_folders_go_with_the_worktree_and_the_run() {
    let project = doing(
        "for d in deps $ORCHESTRA_RUN_DIR/cache; do mkdir -p $d/a/b; touch $d/a/b/f; chmod 0 $d/a/b; chmod 500 $d/a $d; done",
    );
    project.write(".git/info/exclude", "deps\n");
    let ran = project.run();
    ran.succeeds();
    // Permissions do not stop root, unless it gives up the capabilities that override them.
    let limited =
        "$([ $UID = 0 ] && command -v setpriv > /dev/null && echo setpriv --bounding-set=-all)";
    project.sh(&format!("{limited} orchestra cleanup"));
    assert_eq!(left_of(&project, &ran), "branch snapshots log");
    project.sh(&format!("{limited} orchestra {OLD}"));
    assert_eq!(left_of(&project, &ran), "");
}

#[test]
fn a_run_with_a_damaged_log_goes_by_force_and_leaves_its_branch_and_other_runs() {
    for damage in [
        "DELETE FROM turns WHERE number = 3",
        "DELETE FROM turns WHERE number = 1; UPDATE runs SET summary = '{'",
    ] {
        let project = doing("echo work > f");
        let damaged = project.run();
        project.in_store(damage);
        let healthy = project.run();
        project.orchestra(OLD).exits(0).prints("kept: its log is damaged");
        project.orchestra("cleanup --force --older-than 1d").exits(0);
        project.orchestra("cleanup --force --dry-run").exits(0).prints("would remove the run");
        assert_eq!(left_of(&project, &damaged), "worktree branch snapshots log");
        project.orchestra("cleanup --force").exits(0).prints("removed the run");
        assert_eq!(left_of(&project, &damaged), "branch");
        assert_eq!(left_of(&project, &healthy), "branch snapshots log");
    }
}

#[test]
fn a_damaged_run_that_has_only_its_log_needs_no_force() {
    let project = commands("start -> a -> exit");
    let ran = project.run();
    project.in_store("DELETE FROM turns WHERE number = 2");
    project.orchestra(&format!("cleanup {}", ran.id())).exits(0).prints("removed the run");
    assert!(!ran.folder().exists());
    assert_eq!(project.orchestra("status --json").json, json!([]));
}

#[test]
fn a_run_whose_repositories_are_damaged_goes_by_force() {
    for damage in ["rm -rf .git", "rm -rf ~/home/git/*", "rm -rf ~/home/git/*/*.git/{base,steps}"] {
        let project = doing("echo work > f");
        let ran = project.run();
        project.sh(damage);
        project.orchestra(OLD);
        assert!(ran.folder().exists(), "{damage}");
        project.orchestra(&format!("{OLD} --force")).exits(0).prints("removed the run");
        let left = [ran.worktree(), ran.folder(), project.home().join("git").join(ran.id())];
        assert!(left.iter().all(|it| !it.exists()), "{damage}");
    }
}

#[test]
fn a_stash_in_the_worktree_keeps_the_run() {
    let project = doing("true");
    let ran = project.run();
    project.sh(&format!("cd '{}'; touch idea; {AS_USER} stash -qu", ran.worktree().display()));
    project.orchestra(OLD).exits(0).prints("kept: a stash in");
    assert_eq!(project.in_run_repository("ls-tree --name-only stash^3"), "idea");
}

#[test]
fn a_run_that_holds_the_only_copy_of_the_users_repository_is_kept() {
    let project = Project::agent("").in_git();
    project.calling(json!([{"tool": "shell", "command": "rm -rf .git"}]));
    project.orchestra(&format!("{OLD} --all")).exits(0).prints("kept: the only copy of");
    assert_eq!(project.in_run_repository("log --format=%s main"), "Start");
    project.orchestra(&format!("{OLD} --all --force")).exits(0).prints("removed the run");
    assert_eq!(project.sh("ls ~/home/git"), "");
}

#[test]
fn the_repository_of_a_run_that_never_began_goes_once_it_cannot_be_starting() {
    let project = doing("true");
    let ran = project.run();
    project
        .sh("orchestra cleanup; cd ~/home/git; mkdir old; touch -t 202001010000 *; mkdir starting");
    project.sh("rm -r ~/home/runs/*; orchestra cleanup");
    assert_eq!(project.sh("ls ~/home/git"), format!("{}\nstarting", ran.id()));
}

#[test]
fn the_credentials_that_a_crash_left_go_although_the_run_stays() {
    let project = doing("kill -9 $(cat ~/pid)");
    project.sh("git config http.extraHeader 'Authorization: made-up'");
    project.sh("sh -c 'echo $$ > ~/pid; exec orchestra run p.dot' || true");
    assert_eq!(project.sh("find ~/home/git -name '*.credentials' -perm 600 | grep -c ."), "1");
    project.orchestra("cleanup").exits(0);
    assert_eq!(project.sh("find ~/home/git -name '*.credentials'"), "");
    assert_eq!(project.sh("ls ~/home/worktrees | grep -c ."), "1");
}
