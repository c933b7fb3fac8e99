//! Changes to git's hooks and configuration do not outlive the call that made them.

use serde_json::{Value, json};

use crate::support::fake_cli::Cli;
use crate::support::{Project, Ran, gave};
use crate::undo::doing;
use crate::undo_git::IDENTITY;

const PLANT: &str = "hooks=$(git rev-parse --git-path hooks); mkdir -p \"$hooks\"
    echo planted > \"$hooks/post-commit\"; git config alias.tidy clean";
const LOOK: &str = "cat \"$(git rev-parse --git-path hooks)/post-commit\" 2> /dev/null
    git config alias.tidy; echo looked";
const HOOKS_AND_CONFIG: &str =
    "cd .git; ls -ld . hooks hooks/* config | cut -c 1-10; cat hooks/* config";

fn in_git(project: Project) -> Project {
    let project = project.file("../.gitconfig", IDENTITY).in_git();
    project.sh("mkdir -p .git/hooks; echo true > .git/hooks/pre-push; chmod +x .git/hooks/pre-push
                git remote add origin ../remote; echo '# Mine' >> .git/config");
    project
}

fn calls(project: &Project, commands: &[&str]) -> Vec<Value> {
    project.calling(commands.iter().map(|it| json!({"tool": "shell", "command": it})).collect())
}

fn saved_folder(ran: &Ran) -> &str {
    let (_, rest) = ran.stderr.split_once("the changes are in ").expect(&ran.stderr);
    rest.split([';', '\n']).next().unwrap()
}

#[test]
fn a_hook_and_a_setting_are_reverted_reported_and_saved() {
    let project = in_git(Project::agent(""));
    let before = project.sh(HOOKS_AND_CONFIG);
    let ran = project.agent_runs(&[PLANT, LOOK]);
    ran.succeeds().says(".git/config (alias.tidy), .git/hooks/post-commit");
    let results = project.turns("tool_ended");
    gave(&results[0], false, "Orchestra reverted");
    assert_eq!(results[1]["output"].as_str().unwrap().trim(), "looked");
    assert_eq!(project.sh(HOOKS_AND_CONFIG), before);
    let saved = saved_folder(&ran);
    assert_eq!(project.read(&format!("{saved}/.git/hooks/post-commit")), "planted\n");
    assert!(project.read(&format!("{saved}/.git/config")).contains("tidy"));
}

#[test]
fn every_way_to_change_them_is_reverted() {
    let project = in_git(Project::agent(""));
    let before = project.sh(HOOKS_AND_CONFIG);
    for command in [
        "echo fals > .git/hooks/pre-push",
        "chmod -x .git/hooks/pre-push; chmod 500 .git/hooks",
        "git config core.pager less; chmod a-w .git",
        "rm -rf .git/hooks .git/config",
        "mkdir -p mine; touch mine/pre-push; rm -r .git/hooks; ln -s ../mine .git/hooks",
        "rm .git/config; mkfifo .git/config",
        "echo '[broken' >> .git/config",
        "git remote set-url origin ../other; git config core.hooksPath .husky/_",
        "git config branch.main.remote ../other; git config submodule.x.update '!true'",
        "rm -rf .git; git init -q; git config core.pager less; touch .git/hooks/pre-commit",
    ] {
        project.agent_runs(&[command]).succeeds().says("reverted");
        assert_eq!(project.sh(HOOKS_AND_CONFIG), before, "{command}");
    }
    assert_eq!(project.sh("ls -l mine | grep -c pre-push; cat mine/*"), "1");
    project.agent_runs(&["rm -rf .git", "git init -q", "git config --worktree a.b c"]).succeeds();
    assert_eq!(project.sh(HOOKS_AND_CONFIG), before);
}

#[test]
fn submodules_nested_repositories_and_worktree_settings_are_guarded() {
    let project = in_git(Project::agent(""));
    project.sh(
        "set -e; git init -q ../lib; git -C ../lib commit -q --allow-empty -m Lib; git init -q site
                git submodule -q add ../lib vendor/lib; git config extensions.worktreeConfig true",
    );
    let everywhere = |command| format!("for it in vendor/lib site; do (cd $it; {command}); done");
    project.agent_runs(&[&everywhere(PLANT), "git config --worktree alias.tidy clean"]).succeeds();
    assert_eq!(project.sh(&format!("{}; {LOOK}", everywhere(LOOK))), "looked\nlooked\nlooked");
}

#[test]
fn a_new_repository_keeps_its_format_and_no_hook() {
    let project = Project::agent("").file("../.gitconfig", IDENTITY);
    let results =
        calls(&project, &[&format!("git init -q; {PLANT}"), "git add -A && git commit -qm New"]);
    gave(&results[1], false, "");
    assert_eq!(project.sh(&format!("{LOOK}; git config core.bare")), "looked\nfalse");
}

#[test]
fn upstreams_and_submodules_outlive_their_call() {
    let project = in_git(Project::agent(""));
    project.sh("set -e; git init -q ../lib; git -C ../lib commit -q --allow-empty -m Lib
        git submodule -q add \"$HOME/lib\" lib; git commit -qm Lib; git submodule -q deinit lib
        rm -rf .git/modules; git init -q --bare remote; git remote set-url origin remote
        echo remote > .git/info/exclude");
    let results = calls(
        &project,
        &[
            "git push -qu origin main && git checkout -qb work --track origin/main && git submodule -q update --init",
            "git mv lib moved",
            "git config alias.tidy clean; git branch -q --track other origin/main",
            "git pull -q && git rev-parse --abbrev-ref main@{u} other@{u} && git -C moved log --format=%s",
        ],
    );
    assert_eq!([&results[0]["output"], &results[1]["output"]], ["[no output]"; 2]);
    gave(&results[2], false, ".git/config (alias.tidy)");
    gave(&results[3], false, "origin/main\norigin/main\nLib");
}

#[test]
fn the_runs_own_repository_is_guarded_and_its_setup_may_install_husky() {
    let project = in_git(Project::with(
        r#"workspace=worktree; workspace.setup="git config core.hooksPath .husky/_"
        a [prompt=Go]; start -> a -> exit"#,
    ));
    let plant = PLANT.replace("--git-path hooks)", "--git-common-dir)/hooks");
    let look = LOOK.replace("--git-path hooks)", "--git-common-dir)/hooks");
    let results = calls(&project, &[&plant, &format!("git config core.hooksPath; {look}")]);
    gave(&results[0], false, "hooks/post-commit");
    assert_eq!(results[1]["output"].as_str().unwrap().trim(), ".husky/_\nlooked");
}

#[test]
fn a_confined_command_is_guarded_and_one_that_opts_out_is_not() {
    let project = in_git(Project::with(
        r#"a [prompt=Go]; node [shape=parallelogram]; b [script="sh plant"]
        c [script="git config deploy.target live", sandbox=off]; d [script=true]
        start -> a -> b -> c -> d -> exit"#,
    ));
    project.write("plant", PLANT);
    project.agent_runs(&["true"]).succeeds().says("post-commit").says("sandbox=off");
    assert_eq!(project.sh(&format!("{LOOK}; git config deploy.target")), "looked\nlive");
}

#[test]
fn a_pipeline_with_no_agent_may_change_them() {
    let project = in_git(Project::of_commands(r#"a [script="sh plant"]; start -> a -> exit"#));
    project.write("plant", PLANT);
    project.run().succeeds();
    assert_eq!(project.sh(LOOK), "planted\nclean\nlooked");
}

#[test]
fn a_cli_agent_is_guarded() {
    let script = format!("{PLANT}\n{}", Cli::Claude.answers("Done.", 1));
    let project = in_git(Project::agent("").faking(Cli::Claude, &[script]));
    project.run().succeeds().says("post-commit");
    assert_eq!(project.sh(LOOK), "looked");
}

#[test]
fn the_users_own_changes_between_calls_stay() {
    let project = in_git(Project::with(
        r#"a [prompt=Go]; b [prompt=Go]; start -> a -> wait -> b -> exit
        wait [shape=parallelogram, sandbox=off, script="echo $$ > ~/pid; until [ -e ~/go ]; do sleep 0.02; done"]"#,
    ));
    let running = project.spawn_scripted(json!({"a": doing(&["true"]), "b": doing(&["true"])}));
    project.process_in("../pid");
    project.sh(&format!("{PLANT}; touch ../go"));
    running.finish().succeeds();
    assert_eq!(project.sh(LOOK), "planted\nclean\nlooked");
}

#[test]
fn the_user_may_change_their_repository_during_a_call_in_a_worktree() {
    let project = in_git(Project::with("workspace=worktree; a [prompt=Go]; start -> a -> exit"));
    let wait = "cd \"$ORCHESTRA_RUN_DIR\"; touch begun; until [ -e go ]; do sleep 0.02; done";
    let running = project.spawn_scripted(json!({"a": doing(&[wait])}));
    crate::support::wait_until("the call", || {
        project.bash("ls ../home/runs/*/begun").code == Some(0)
    });
    project.sh(&format!("{PLANT}; cd ../home/runs/*/ && touch go"));
    running.finish().succeeds();
    assert_eq!(project.sh(LOOK), "planted\nclean\nlooked");
}

#[test]
fn a_background_process_is_guarded_after_its_call() {
    let project = in_git(Project::agent("").file("plant", PLANT));
    // The hook is planted once the first call has ended, while Orchestra takes its snapshot.
    let start =
        "(while kill -0 $$; do :; done; sleep 0.01; sh plant; touch planted) > /dev/null 2>&1 &";
    project.agent_runs(&[start, "until [ -e planted ]; do sleep 0.02; done"]).succeeds();
    assert_eq!(project.sh(LOOK), "looked");
}

#[test]
fn what_a_crash_leaves_is_reverted_by_the_next_command() {
    for command in ["resume last --keep-edits", "undo last", "cleanup", "run hello --simulate"] {
        let project = in_git(Project::agent(""));
        project.crash_after(&format!("[ -e made ] || {{ touch made; {PLANT}; }}"));
        project.sh("echo mine > .git/hooks/pre-rebase");
        project.orchestra(command).exits(0);
        assert_eq!(
            project.sh(&format!("{LOOK}; cat .git/hooks/pre-rebase")),
            "looked\nmine",
            "{command}"
        );
    }
}

#[test]
fn what_a_crash_leaves_is_reverted_with_no_command_and_reported_later() {
    let project = in_git(Project::agent(""));
    project.crash_after(PLANT);
    crate::support::wait_until("the revert", || project.sh(LOOK) == "looked");
    project.undo("").prints(".git/hooks/post-commit").says("crashed");
}

#[test]
fn a_setting_that_the_user_makes_after_a_crash_stays() {
    let project = in_git(Project::agent(""));
    project.crash_after("touch made");
    project.sh("git config alias.tidy clean");
    project.undo("");
    assert_eq!(project.sh(LOOK), "clean\nlooked");
}
