//! Submodules are filled in every worktree, and no edit in one is lost.

use serde_json::json;

use crate::support::{Project, Ran};

const FAN: &str =
    r#"fan [type=parallel]; join [type="parallel.fan_in"]; a [isolate=true]; b [isolate=true]"#;
const IDENTITY: &str =
    "git config --global user.name User; git config --global user.email user@localhost
    git config --global protocol.file.allow always";

/// A project with the submodule `rates`, which has the submodule `zones`.
fn with_submodules(statements: &str) -> Project {
    let project =
        Project::with(&format!("workspace=worktree; node [type=tool]; {statements}")).in_git();
    project.sh(&format!(
        "set -e; {IDENTITY}
        git init -q -b main ~/zones; (cd ~/zones; echo north > list; git add .; git commit -qm Zones)
        git init -q -b main ~/rates; (cd ~/rates; seq 6 > tax; git submodule add -q ../zones; git add .; git commit -qm Rates)
        git submodule add -q ~/rates; git submodule update -q --init --recursive; git commit -qm Submodule"
    ));
    project
}

fn one_step(script: &str) -> Project {
    with_submodules(&format!(r#"a [script="{script}"]; start -> a -> exit"#))
}

fn in_worktree(project: &Project, ran: &Ran, script: &str) -> String {
    project.sh(&format!("cd '{}' && {script}", ran.worktree().display())).replace('\n', " ")
}

#[test]
fn they_are_filled_from_the_users_copies_which_stay_untouched() {
    let project =
        one_step("head -qn1 rates/tax rates/zones/list > seen; git status --porcelain >> seen");
    project.sh("rm -rf ~/rates ~/zones; echo mine > rates/tax");
    let modules = || project.sh("find .git/modules rates -type f -exec cksum {} + | sort");
    let before = modules();
    let ran = project.run();
    assert_eq!(project.committed(ran.succeeds(), "seen"), "1\nnorth\n?? seen");
    assert_eq!(project.sh(&format!("git diff --name-only main {}", ran.branch())), "seen");
    project.orchestra("cleanup").exits(0);
    assert!(!ran.worktree().exists());
    assert_eq!(modules(), before);
}

#[test]
fn one_that_the_user_has_emptied_or_never_cloned_is_filled_too() {
    let deinit = "git submodule deinit -q -f rates";
    for users in
        [format!("{deinit}; rm -rf ~/rates ~/zones"), format!("{deinit}; rm -rf .git/modules")]
    {
        let project = one_step("cat rates/zones/list");
        project.sh(&users);
        project.run().succeeds().holds("tool.output", "north");
    }
}

#[test]
fn one_that_cannot_be_had_stays_empty_and_what_is_written_there_is_kept() {
    let unreachable = "git submodule deinit -q -f rates; rm -rf .git/modules ~/rates";
    let project = one_step("touch new");
    project.sh(unreachable);
    let ran = project.run();
    ran.succeeds().says("the submodule rates is empty");
    assert_eq!(project.sh(&format!("git diff --name-only main {}", ran.branch())), "new");

    let project = one_step("touch rates/new");
    project.sh(unreachable);
    project.run().fails_at("exit", "unsaved_work").says("rates/new");
}

#[test]
fn an_edit_or_a_commit_fails_the_run_and_outlives_cleanup() {
    let cases = [
        ("echo 20 > rates/tax", "rates/tax (in a submodule"),
        ("touch rates/zones/new", "rates/zones/new (in a submodule"),
        ("rm rates/.git rates/tax", "rates/tax (in a submodule"),
        (
            "git -C rates commit -q --allow-empty -m More; git commit -qam Bump",
            "rates (a submodule's commit",
        ),
    ];
    for (script, named) in cases {
        let project = one_step(script);
        let ran = project.run();
        ran.fails_at("exit", "unsaved_work").says(named);
        project.orchestra("cleanup --older-than 0s").exits(0).prints("unsaved work");
        assert!(ran.worktree().exists(), "{script}");
    }
}

#[test]
fn once_the_commit_is_pushed_the_branch_points_to_it() {
    let project = one_step("echo 20 > rates/tax");
    let ran = project.run();
    in_worktree(
        &project,
        &ran,
        "cd rates; git commit -qam Twenty; git push -q origin HEAD:refs/heads/new",
    );
    project.resume().succeeds();
    project.sh(&format!("git merge -q {}; git submodule update -q", ran.branch()));
    assert_eq!(project.read("rates/tax"), "20\n");
}

#[test]
fn a_newer_version_is_committed_whether_a_step_checks_it_out_or_merges_it() {
    for script in [
        "git -C rates fetch -q; git -C rates checkout -q origin/main",
        "git merge -q newer; touch new",
    ] {
        let project = one_step(script);
        project.sh(
            "git -C ~/rates commit -q --allow-empty -m Newer; git switch -qc newer
            git update-index --cacheinfo 160000,$(git -C ~/rates rev-parse HEAD),rates; git commit -qm Bump; git switch -q main",
        );
        let ran = project.run();
        let version = project.sh(&format!("git rev-parse {}:rates", ran.succeeds().branch()));
        assert_eq!(version, project.sh("git -C ~/rates rev-parse HEAD"), "{script}");
    }
}

#[test]
fn a_join_merges_the_edits_and_commits_of_parallel_branches() {
    let project = with_submodules(&format!(
        r#"{FAN}; a [script="sed -i s/1/one/ rates/tax; git -C rates commit -qam One"]
        b [script="sed -i s/6/six/ rates/tax; echo south > rates/zones/list"]; start -> fan -> {{a b}} -> join -> exit"#
    ));
    let ran = project.run();
    ran.fails_at("exit", "unsaved_work");
    let found =
        in_worktree(&project, &ran, "cat rates/tax rates/zones/list; git -C rates log --format=%s");
    assert_eq!(found, "one 2 3 4 5 six south One Rates");
}

#[test]
fn edits_to_the_same_line_conflict_at_the_join() {
    let project = with_submodules(&format!(
        r#"{FAN}; a [script="echo tea > rates/tax"]; b [script="echo cake > rates/tax"]
        start -> fan -> {{a b}} -> join -> exit"#
    ));
    let ran = project.run();
    ran.fails_at("join", "merge_conflict").says("rates/tax");
    assert_eq!(in_worktree(&project, &ran, "grep '^[a-z]' rates/tax"), "tea cake");
}

#[test]
fn a_submodule_that_a_parallel_branch_removes_is_gone_after_the_join() {
    let project = with_submodules(&format!(
        r#"{FAN}; a [script="git rm -q rates"]; b [script="touch new"]; start -> fan -> {{a b}} -> join -> exit"#
    ));
    let ran = project.run();
    let changes = project.sh(&format!("git diff --name-status main {}", ran.succeeds().branch()));
    assert_eq!(changes, "M\t.gitmodules\nA\tnew\nD\trates");
}

#[test]
fn a_fork_and_a_rebuilt_worktree_have_the_edits_of_their_turn() {
    let project = with_submodules(
        r#"a [script="echo 20 > rates/tax; git -C rates commit -qam Twenty; echo south > rates/zones/list"]
        b [script="echo more >> rates/tax"]; start -> a -> b -> exit"#,
    );
    let (first, show) =
        (project.run(), "cat rates/tax rates/zones/list; git -C rates log -1 --format=%s");
    std::fs::remove_dir_all(first.worktree()).unwrap();
    for ran in [project.resume(), project.orchestra("fork last --at b --json")] {
        ran.fails_at("exit", "unsaved_work");
        assert_eq!(in_worktree(&project, &ran, show), "20 more south Twenty");
    }
}

#[test]
fn a_submodule_that_a_step_adds_stays_a_submodule() {
    let project = one_step("git submodule add -q ~/zones extra");
    let ran = project.run();
    let entry = project.sh(&format!("git ls-tree {} extra", ran.succeeds().branch()));
    assert!(entry.starts_with("160000"), "{entry}");
}

#[test]
fn what_setup_builds_in_one_or_scratch_lists_is_not_unsaved_work() {
    for (attribute, script) in [
        (r#"workspace.setup="touch rates/out""#, "true"),
        ("workspace.scratch=out", "touch rates/out"),
    ] {
        with_submodules(&format!(r#"{attribute}; a [script="{script}"]; start -> a -> exit"#))
            .run()
            .succeeds();
    }
}

#[test]
fn a_commit_in_the_current_folder_fails_over_the_runs_edit_and_not_the_users() {
    let project = with_submodules(
        "workspace=here; a [type=codergen, prompt=Go]; save [type=commit, message=Save]; start -> a -> save -> exit",
    );
    project.sh("echo mine > rates/draft");
    let run = |command: &str| {
        project.run_scripted(
            json!({"a": {"calls": [{"tool": "shell", "command": command}], "reply": "Done."}}),
        )
    };
    run("touch new").succeeds();
    run("echo 20 > rates/tax").fails_at("save", "unsaved_work").says("lack rates/tax (");
    project.sh("git -C rates commit -qam Twenty");
    project.resume().succeeds();
    assert_eq!(project.sh("git show --name-only --format= HEAD"), "rates");
}

#[test]
fn a_commit_that_a_parallel_agent_makes_in_the_current_folder_outlives_the_run() {
    let project = with_submodules(
        r#"workspace=here; a [type=codergen, prompt=Go]; b [type=codergen, prompt=Go]; fan [type=parallel]; join [type="parallel.fan_in"]
        start -> fan -> {a b} -> join -> exit"#,
    );
    let call =
        json!({"tool": "shell", "command": "echo 20 > rates/tax; git -C rates commit -qam Twenty"});
    project
        .run_scripted(json!({"a": {"calls": [call], "reply": "Done."}, "b": "Done."}))
        .succeeds();
    assert_eq!(project.read("rates/tax"), "20\n");
    project.orchestra("cleanup").exits(0);
    assert_eq!(project.sh("git -C rates status -s; git -C rates log -1 --format=%s"), "Twenty");
}
