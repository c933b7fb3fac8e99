//! `orchestra undo` brings back the user's commits, refs, stash and index, whatever an agent did.

use serde_json::json;

use crate::support::{Project, files_under};
use crate::undo::doing;

pub const IDENTITY: &str =
    "[user]\nname = Ada\nemail = ada@localhost\n[protocol \"file\"]\nallow = always\n";

const HISTORY: &str = "
    for n in 1 2 3; do echo $n > f; git add f; git commit -qm $n; done
    git tag -a -m Release v1; git checkout -qb side; echo side > s; git add s; git commit -qm Side
    git checkout -q main; git remote add origin ../nowhere; git update-ref refs/remotes/origin/main HEAD
    for name in first second; do echo $name > f; git stash push -qm $name; done
    echo staged > f; git add f; echo unstaged > f; echo later > later; git add -N later; echo draft > draft
    echo MODE=dev > .env; echo .env > .git/info/exclude; echo true > .git/hooks/pre-push";

/// All that git knows. `fsck` fails if an object is missing.
const GIT_STATE: &str = "set -e; git fsck --no-dangling; git symbolic-ref HEAD; git for-each-ref
    git stash list --format='%H %gs'; git status --porcelain --ignored; git ls-files -s
    git config --local --list; common=$(git rev-parse --git-common-dir)
    cat \"$common/info/exclude\"; ls \"$common/hooks\"";

fn with_history() -> Project {
    let project = Project::agent("").file("../.gitconfig", IDENTITY).in_git();
    project.sh(&format!("set -e; {HISTORY}"));
    project
}

#[track_caller]
fn assert_undoes(project: &Project, commands: &[&str]) {
    let state = || project.bash(GIT_STATE).stdout + &project.listing();
    let before = project.sh(GIT_STATE) + "\n" + &project.listing();
    project.agent_runs(commands).succeeds();
    assert_ne!(state(), before, "{commands:?} did nothing");
    for _ in 0..2 {
        project.undo("");
        assert_eq!(state(), before, "{commands:?}");
    }
}

#[test]
fn destructive_git_commands_are_undone() {
    const FORGET: &str = "git reflog expire --expire=now --all; git gc -q --prune=now";
    for commands in [
        ["git checkout -- .; git clean -qfdx", "git stash clear"],
        ["git reset -q --hard HEAD~3; git branch -D side; git tag -d v1; git stash clear", FORGET],
        ["git add -A; git stash -q; git stash drop -q 'stash@{2}'", "git remote remove origin"],
        [
            "git checkout -qb work; git add -A; git commit -qm Work",
            "git tag v2; git checkout -q --detach",
        ],
        [
            "git branch -D side; git branch side/inner",
            "git commit -qam Mine; git merge -q v1 --no-commit",
        ],
    ] {
        assert_undoes(&with_history(), &commands);
    }
}

#[test]
fn a_deleted_or_damaged_git_folder_comes_back() {
    for commands in [
        ["rm -rf .git", "touch made"],
        ["rm -rf ./* ./.[!.]*", "true"],
        ["rm -rf .git; git init -q", "git add -A; git commit -qm Fresh"],
        ["rm -rf .git/objects", "true"],
        ["rm -rf .git/refs .git/logs .git/index", "true"],
        ["chmod -R u+w .; find . -type f -exec sh -c 'echo x > \"$1\"' - {} ';'", "true"],
    ] {
        let project = with_history();
        let reflog = project.sh("git reflog side --");
        assert_undoes(&project, &commands);
        assert!(project.sh("git reflog side --").ends_with(&reflog[reflog.len() - 20..]));
    }
}

#[test]
fn an_unfinished_rebase_is_taken_back() {
    let project = with_history();
    assert_undoes(&project, &["git reset -q --hard; git rebase -q --exec false HEAD~2"]);
    assert!(!project.path(".git/rebase-merge").exists());
}

#[test]
fn the_first_commit_of_a_repository_is_taken_back() {
    let project = Project::agent("").file("../.gitconfig", IDENTITY);
    project.sh("git init -q -b main");
    assert_undoes(&project, &["git add -A; git commit -qm First"]);
}

#[test]
fn later_branches_stash_entries_and_staged_files_stay() {
    let project = with_history();
    project
        .agent_runs(&["git stash clear; git branch -D side; git branch theirs; git add draft"])
        .succeeds();
    project.sh(
        "git branch mine; git stash store -m third $(git rm -q --cached later; git stash create)
                echo mine > m; git add m",
    );
    project.undo("");
    assert_eq!(project.sh("git branch --format='%(refname:short)' | xargs"), "main mine side");
    assert_eq!(
        project.sh("git stash list --format=%gs | xargs"),
        "third On main: second On main: first"
    );
    assert_eq!(project.sh("git diff --cached --name-only | xargs"), "f m");
}

#[test]
fn a_later_commit_stays_and_the_commits_that_the_run_dropped_get_a_git_branch() {
    let project = with_history();
    let before = project.sh("git rev-parse HEAD");
    let ran = project.agent_runs(&["git reset -q --hard HEAD~2"]);
    let mine = project.sh("echo mine > m; git add m; git commit -qm Mine; git rev-parse HEAD");
    let undone = project.undo("");
    assert_eq!(undone.json["kept_refs"][0]["name"], "refs/heads/main");
    assert_eq!(
        project.sh(&format!("git rev-parse HEAD main-before-{}", ran.id())),
        format!("{mine}\n{before}")
    );
    assert_eq!(project.sh("cat f m"), "unstaged\nmine");
}

#[test]
fn a_git_branch_that_the_user_has_started_from_the_runs_work_stays_checked_out() {
    let project = with_history();
    let before = project.sh("git rev-parse main");
    project.agent_runs(&["git commit -qam Theirs"]).succeeds();
    project.sh("git checkout -qb mine");
    project.undo("");
    assert_eq!(project.sh("git rev-parse main"), before);
    assert_eq!(project.sh("git log -1 --format=%s%d; git diff --cached"), "Theirs (HEAD -> mine)");
}

#[test]
fn the_refs_go_back_to_those_of_a_turn_and_forward_again() {
    let project = with_history();
    let commands = [
        "git commit -qam One; git branch one",
        "git branch -D one side; echo two > f; git commit -qam Two",
        "rm -rf .git",
    ];
    project.agent_runs(&commands).succeeds();
    let state = || {
        project
            .sh("git log -1 --format=%s; git branch --format='%(refname:short)'; git status -s f")
    };
    project.undo("--at a:1");
    assert_eq!(state(), "One\nmain\none\nside");
    project.undo("");
    assert_eq!(state(), "3\nmain\nside\nMM f");
    project.undo("--at a:2");
    assert_eq!(state(), "Two\nmain");
}

#[test]
fn a_commit_that_the_user_made_during_a_pause_comes_back() {
    let project = Project::with(
        r#"ask [shape=hexagon, label="Go?"]; a [prompt=Go]; start -> ask; ask -> a [label=Yes]; a -> exit"#,
    );
    let project = project.in_git();
    project.spawn_scripted(json!({"a": doing(&["rm -rf .git m"])})).finish().has_status("paused");
    project.write("m", "mine\n");
    project.commit_all("Mine");
    project.orchestra("answer last Yes --json").succeeds();
    project.undo("");
    assert_eq!(project.sh("git log --format=%s; git status -s; cat m"), "Mine\nStart\nmine");
}

#[test]
fn what_a_call_did_before_a_crash_is_undone() {
    for command in
        ["git reset -q --hard HEAD~2; git stash clear; touch .git/index.lock", "rm -rf .git f"]
    {
        let project = with_history();
        let before = project.sh(GIT_STATE);
        project.crash_after(command);
        project.undo("");
        assert_eq!(project.sh(GIT_STATE), before, "{command}");
    }
}

#[test]
fn submodules_nested_repositories_and_lfs_objects_come_back() {
    let project = with_history();
    project.sh("set -e; git init -q ../lib; git -C ../lib commit -q --allow-empty -m Lib
        git submodule -q add ../lib vendor/lib; cd vendor/lib; echo 1 > l; git add l; git commit -qm Unpushed
        echo 2 > l; cd ../..; git init -q site; cd site; echo 1 > page; git add page; git commit -qm Page
        cd ..; mkdir -p .git/lfs/objects/ab/cd; echo video > .git/lfs/objects/ab/cd/abcd");
    let inner = || {
        project.sh("set -e; for it in vendor/lib site; do git -C $it log --format='%H %s'; git -C $it status -s; done
                    cat .git/lfs/objects/ab/cd/abcd")
    };
    let before = inner();
    assert_undoes(&project, &["rm -rf ./* ./.[!.]*"]);
    assert_eq!(inner(), before);
}

#[test]
fn a_linked_worktree_is_put_back_and_the_work_in_its_sibling_stays() {
    let project = Project::agent("").file("../.gitconfig", IDENTITY);
    project.sh(
        "set -e; mv p.dot ..; git init -q -b trunk ../first; cd ../first; mv ../p.dot .; git add .
                git commit -qm Start; git worktree add -q -b main '../my project'",
    );
    project.sh(&format!("set -e; {}", HISTORY.replace(".git/", "../first/.git/")));
    assert_undoes(&project, &["git commit -qam Theirs; git stash clear", "rm .git; git init -q"]);
    assert!(project.path(".git").is_file());

    project.agent_runs(&["git update-ref refs/heads/trunk side; touch made"]).succeeds();
    assert_eq!(project.undo("").json["refs"], json!([]));
}

/// Stands in for git, and fails at the Nth command that writes, where N is in `~/limit`.
const FAILING_GIT: &str = r#"#!/bin/sh
case "$*" in *update-ref*|*"symbolic-ref -m"*|*"reflog delete"*|*update-index*|*"cat-file --batch"*)
    echo >> ~/count; [ $(wc -l < ~/count) -lt $(cat ~/limit) ] || exit 128
esac
PATH=${PATH#*:} exec git "$@"
"#;

#[test]
fn an_undo_that_is_interrupted_at_any_point_is_finished_by_the_next() {
    let mut interruptions = 0;
    for limit in 1.. {
        let project =
            with_history().file("../bin/git", FAILING_GIT).file("../limit", limit.to_string());
        let before = project.sh(GIT_STATE);
        let commands = "git checkout -qb work; git commit -qam Work; git branch -D side; rm draft
                        git stash drop -q 'stash@{1}'";
        project.agent_runs(&[commands]).succeeds();
        if project.bash("chmod +x ~/bin/git; PATH=~/bin:$PATH orchestra undo last").code == Some(0)
        {
            break;
        }
        interruptions += 1;
        project.undo("");
        assert_eq!(project.sh(GIT_STATE), before, "at command {limit}");
    }
    assert!(interruptions >= 6, "{interruptions}");
}

#[test]
fn the_backup_is_removed_with_the_run() {
    let project = with_history();
    project.agent_runs(&["touch made"]).succeeds();
    project.orchestra("cleanup").exits(0);
    project.undo("");
    project.orchestra("cleanup --older-than 0s").exits(0);
    assert_eq!(files_under(&project.home().join("git")), Vec::<std::path::PathBuf>::new());
}
