//! A run's own worktree and branch, and the user's checkout beside them.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::support::{Project, files_under};

const GIT: &str = "git -c user.name=User -c user.email=user@localhost";

/// One command, `work`, in a worktree of a repository that holds `f`.
fn working(script: &str, graph: &str) -> Project {
    let dot = format!("workspace=worktree; {graph}\nwork [script={script:?}]");
    Project::of_commands(&format!("{dot}; start -> work -> exit")).file("f", "old\n").in_git()
}

/// All that the user would notice a change in.
fn checkout(project: &Project) -> Vec<(String, u32, Vec<u8>)> {
    let theirs = ["objects", "refs/heads/orchestra"];
    let mut files = files_under(&project.path(""));
    files.retain(|it| theirs.iter().all(|name| !it.to_string_lossy().contains(name)));
    files.sort();
    let read = |it| (fs::metadata(it).unwrap().permissions().mode(), fs::read(it).unwrap());
    files.iter().map(|it| (it.display().to_string(), read(it).0, read(it).1)).collect()
}

#[test]
fn a_dirty_checkout_is_the_same_afterwards_whatever_git_is_told_to_use() {
    let script = "echo new > f; git add -A; git commit -qm Mine; git reset -q --hard; git clean -qfdx; echo more > g";
    let all = [("GIT_DIR", ".git"), ("GIT_INDEX_FILE", ".git/index"), ("GIT_WORK_TREE", "")];
    for variables in [&all[..0], &all[..1], &all[1..2], &all[2..], &all] {
        let mut project = working(script, "");
        project.sh(&format!("echo stashed > f; {GIT} stash -q"));
        project.sh("echo staged > f; git add f; echo edited > f; echo untracked > u");
        let before = checkout(&project);
        for (name, path) in variables {
            let path = project.path(path);
            project = project.env(name, path.to_str().unwrap());
        }
        let ran = project.run();
        ran.succeeds();
        assert!(checkout(&project) == before, "{variables:?}");
        assert_eq!([project.committed(&ran, "f"), project.committed(&ran, "g")], ["new", "more"]);
    }
}

#[test]
fn uncommitted_work_is_named_at_the_start_and_not_seen() {
    let project = working("cat f; ls u || true", "");
    assert!(!project.run().succeeds().stderr.contains("uncommitted"));
    let project = project.file("f", "edited").file("u", "");
    let ran = project.run();
    ran.succeeds().holds("tool.output", "old").says("the run will not see (f, u)");
}

#[test]
fn the_summary_has_the_branch_a_diffstat_and_a_merge_that_works() {
    let project = working("echo new > f", "");
    let ran = project.orchestra("run p.dot");
    ran.exits(0).says("branch  orchestra/p/").says("f | 2 +-").says("1 file changed");
    project.sh(ran.stderr.lines().find_map(|it| it.strip_prefix("  merge ")).unwrap());
    assert_eq!(project.read("f"), "new\n");
    assert_eq!(project.sh("git log -1 --format=%an"), "Orchestra");
}

#[test]
fn a_run_that_changes_nothing_offers_no_merge() {
    let ran = working("true", "").orchestra("run p.dot");
    assert!(!ran.exits(0).says("with no changes").stderr.contains("git merge"));
}

#[test]
fn the_context_names_the_worktree_its_branch_and_its_base() {
    let project = working("pwd -P; git branch --show-current", "");
    let ran = project.run();
    let (path, branch) =
        (ran.worktree().display().to_string(), format!("orchestra/p/{}", ran.id()));
    ran.succeeds().holds("tool.output", format!("{path}\n{branch}"));
    ran.holds("workspace.path", path).holds("workspace.branch", branch);
    ran.holds("workspace.base", project.sh("git rev-parse HEAD"));
}

#[test]
fn a_run_starts_from_the_base_that_it_is_given() {
    let project = working("cat f", "").file("f", "later");
    project.commit_all("Later");
    let ran = project.orchestra("run p.dot --json --base HEAD~");
    ran.succeeds().holds("tool.output", "old");
    ran.holds("workspace.base", project.sh("git rev-parse HEAD~"));
    project.orchestra("run p.dot --base nowhere").exits(2).says("has no commit `nowhere`");
    project.orchestra("run p.dot --base main --workspace here").exits(2).says("--base");
}

#[test]
fn a_run_begun_in_a_subfolder_works_in_that_subfolder() {
    let project = working("cat ../f > made", "");
    let ran = project.bash("mkdir -p 'new é' && cd 'new é' && orchestra run ../p.dot --json");
    assert_eq!(project.committed(ran.succeeds(), "new é/made"), "old");
}

#[test]
fn included_files_are_copied_in_and_ignored_ones_stay_out_of_git() {
    let project =
        working("cat f local.ini notes/*", r#"workspace.include="f, local.ini, notes, typo""#);
    project.write(".gitignore", "local.ini");
    project.commit_all("Ignore");
    let project = project.file("f", "1").file("local.ini", "2").file("notes/a b", "3");
    let ran = project.run();
    ran.succeeds().holds("tool.output", "123").says("finds no file for `typo`");
    assert!(!ran.stderr.contains("will not see"));
    assert_eq!(project.sh("git log --all --oneline -- local.ini"), "");
}

#[test]
fn the_merge_that_is_offered_works_after_a_file_was_included() {
    let project = working("cp plan.md f", r#"workspace.include="plan.md""#).file("plan.md", "new");
    let ran = project.orchestra("run p.dot");
    project.sh(ran.exits(0).stderr.lines().find_map(|it| it.strip_prefix("  merge ")).unwrap());
    assert_eq!([project.read("f"), project.read("plan.md")], ["new", "new"]);
}

#[test]
fn setup_runs_once_in_each_worktree() {
    let project = Project::of_commands(
        r#"workspace=worktree; workspace.setup="pwd >> ~/set-up; touch built"
        node [script="test -e built"]; fan [shape=component, isolate=true]; a; b; last [script="test -e ~/go"]
        start -> fan -> {a b} -> last -> exit"#,
    );
    let project = project.file(".gitignore", "built").in_git();
    project.run().fails_at("last", "exit_code");
    project.write("../go", "");
    project.resume().succeeds();
    assert_eq!(
        [project.sh("wc -l < ~/set-up"), project.sh("sort -u ~/set-up | wc -l")],
        ["3", "3"]
    );
}

#[test]
fn a_failed_setup_stops_the_run_and_is_tried_again_on_resume() {
    let setup = r#"workspace.setup="test -e ~/go || { echo no network >&2; exit 7; }""#;
    let project = working("printf x >> ~/worked", setup);
    project.run().fails_at("start", "setup").says("exited with 7: no network");
    project.write("../go", "");
    project.resume().succeeds();
    assert_eq!(project.read("../worked"), "x");
}

#[test]
fn a_folder_with_no_commit_to_start_from_is_refused() {
    let project = Project::of_commands("workspace=worktree; a; start -> a -> exit");
    project.run().exits(2).says("is not in a git repository").says("git init");
    project.sh("git init -q");
    project.run().exits(2).says("has no commits yet");
    project.orchestra("run p.dot --json --workspace here").succeeds();
}

#[test]
fn an_old_git_is_refused_with_the_version_to_install() {
    let project = working("true", "").file("../bin/git", "#!/bin/sh\necho git version 2.25.1\n");
    let ran = project.bash("chmod +x ~/bin/git; PATH=~/bin:$PATH orchestra run p.dot");
    ran.exits(2).says("2.25.1 is too old").says("install git 2.38");
}

#[test]
fn a_branch_named_orchestra_is_explained() {
    let project = working("true", "");
    project.sh("git branch orchestra");
    project.run().exits(2).says("your branch `orchestra`").says("branch_prefix");
    let repos = json!({"app": {"path": ".", "branch_prefix": "bot/"}});
    let ran = project.configured(json!({"workspace": {"repos": repos}})).run();
    assert!(ran.succeeds().branch().starts_with("bot/p/"));
}

#[test]
fn a_deleted_worktree_is_made_again_with_its_work() {
    for deletion in [
        "rm -rf TREE",
        "git -C TREE worktree remove --force .",
        "rm -rf TREE && git branch -D BRANCH",
        "rm -rf ~/home/git/*/*.git/worktrees/*",
    ] {
        let project = Project::of_commands(
            r#"workspace=worktree; a [script="echo 1 > f; git add f; git commit -qm Mine; echo 2 > g"]
            b [script="test -e ~/go"]; start -> a -> b -> exit"#,
        )
        .in_git();
        let ran = project.run();
        let tree = ran.fails_at("b", "exit_code").worktree().display().to_string();
        project.sh(&deletion.replace("TREE", &tree).replace("BRANCH", ran.branch()));
        project.write("../go", "");
        project.resume().succeeds().says("made again");
        assert_eq!([project.committed(&ran, "f"), project.committed(&ran, "g")], ["1", "2"]);
    }
}

#[test]
fn a_step_that_moves_to_another_branch_loses_nothing() {
    let project = working("git checkout -q mine; echo new > f", "");
    project.sh("git branch mine");
    assert_eq!(project.committed(project.run().succeeds(), "f"), "new");
    assert_eq!(project.sh("git show mine:f"), "old");
}

#[test]
fn a_sparse_checkout_does_not_hide_the_runs_work() {
    let project =
        working("mkdir -p far; echo new > far/made", "").file("near/a", "").file("far/b", "");
    project.commit_all("Folders");
    project.sh("git sparse-checkout set near");
    assert_eq!(project.committed(project.run().succeeds(), "far/made"), "new");
}

#[test]
fn a_simulation_and_a_run_in_place_leave_git_alone() {
    let project = working("echo {{ workspace.branch }}", "");
    let before = project.sh("find .git | sort");
    project.orchestra("run p.dot --json --simulate").succeeds();
    project.write("p.dot", project.read("p.dot").replace("{{ workspace.branch }}", ""));
    assert!(
        project.orchestra("run p.dot --json --workspace here").succeeds().json["workspace"]
            .is_null()
    );
    assert_eq!(project.sh("find .git | sort"), before);
    assert!(!project.home().join("worktrees").exists());
}
