//! Snapshots of the user's own folder: what they hold, and what forks and `resume` do with them.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{Project, Ran};

/// Waits on its first run, and passes on any other. The sandbox lets it write there.
const HANG: &str = "[ -e ~/.cache/pid ] || { echo $$ > ~/.cache/pid; exec sleep 60; }";
const COMMIT: &str = "git -c user.name=User -c user.email=user@localhost commit -q";

/// An agent, `a`, and then a command, `b`.
fn agent_then(command: &str) -> Project {
    let nodes = r#"a [prompt=Go]; b [shape=parallelogram, script="bash -e ~/b"]"#;
    let project = Project::with(&format!("{nodes}; start -> a -> b -> exit"));
    project.file("../b", command).file("../.cache/keep", "")
}

/// Writes a script, outside the project, in which `a` runs one command in each turn.
fn script(project: &Project, commands: &[&str]) -> &'static str {
    let turn = |command| json!({"calls": [{"tool": "shell", "command": command}]});
    let turns: Vec<Value> = commands.iter().map(turn).collect();
    project.write(
        "../s.yaml",
        json!({"nodes": {"a": {"turns": turns, "reply": "Done."}}}).to_string(),
    );
    "run p.dot --json --script ../s.yaml"
}

fn run(project: &Project, commands: &[&str]) -> Ran {
    project.orchestra(script(project, commands))
}

/// Forks the latest run before its agent, which now does nothing.
fn fork_at_start(project: &Project) -> Ran {
    project.write("../idle.yaml", "nodes: {a: Done.}");
    project.orchestra("fork last --at a --json --script ../idle.yaml")
}

fn in_fork(project: &Project, fork: &Ran, command: &str) -> String {
    project.sh(&format!("cd '{}' && {command}", fork.succeeds().worktree().display()))
}

/// The files in one of the commits of the latest snapshot.
fn listed(project: &Project, field: &str) -> String {
    let snapshot = project.turns("snapshot").pop().unwrap();
    let commit = snapshot["repos"]["my-project"][field].as_str().unwrap();
    project
        .in_run_repository(&format!("ls-tree -r --name-only {commit} | grep -v metadata | xargs"))
}

fn crash(project: &Project, arguments: &str) {
    let running = project.spawn(arguments);
    project.process_in("../.cache/pid");
    running.end_with(Signal::KILL);
}

#[test]
fn a_fork_gets_the_files_of_its_turn_in_a_tree_of_its_own() {
    for prepare in ["true", "git init -q", &format!("git init -q; git add .; {COMMIT} -m Start")] {
        let project = agent_then("cat f");
        project.sh(prepare);
        let first = run(&project, &["echo good > f", "echo bad > f"]);
        assert_eq!(first.succeeds().json["workspace"], Value::Null);
        script(&project, &["true"]);
        let fork = project.orchestra("fork last --at a:1 --json --script ../s.yaml");
        fork.succeeds().holds("tool.output", "good");
        fork.says(&format!("working in {}", fork.worktree().display()));
        assert_eq!(project.read("f"), "bad\n");
    }
}

#[test]
fn a_fork_from_the_very_start_has_the_uncommitted_files() {
    let project = agent_then("true").in_git().file("draft", "mine");
    run(&project, &["rm draft"]).succeeds();
    project.write("../idle.yaml", "nodes: {a: Done.}");
    let fork = project.orchestra("fork last --at 1 --json --script ../idle.yaml");
    assert_eq!(in_fork(&project, &fork, "cat draft"), "mine");
}

#[test]
fn a_snapshot_has_exact_bytes_permissions_and_odd_names() {
    let project = agent_then("true").file(".gitignore", ".env\n").file("loud", "quiet\n");
    let project = project.file(".gitattributes", "* text=auto\nloud filter=upper\n").in_git();
    project.sh(
        r#"git config filter.upper.clean 'tr a-z A-Z'; git config core.autocrlf true
        printf 'one\r\ntwo\n' > mixed; printf 'lf\n' > $'-odd "\xff\nname'; ln -s mixed link
        echo A=1 > .env; chmod 600 .env; mkdir -p -m 700 private; touch private/x; mkdir -p empty/inner
        touch tool; chmod 750 tool; mkfifo pipe"#,
    );
    let describe = "cksum mixed loud ./-odd* .env; readlink link; ls -ld .env private tool empty/inner | cut -c1-10";
    let before = project.sh(describe);
    run(&project, &["rm -rf ./* .env"]).succeeds();
    assert_eq!(in_fork(&project, &fork_at_start(&project), describe), before);
}

#[test]
fn snapshots_write_nothing_in_the_folder_or_its_repository() {
    let project = agent_then("true").in_git().file("draft", "mine");
    let describe = "find . -type f ! -name made -exec cksum {} + | sort";
    let before = project.sh(describe);
    run(&project, &["echo x > made"]).succeeds();
    assert_eq!(listed(&project, "commit"), "draft made p.dot");
    assert_eq!(project.sh(describe), before);
}

#[test]
fn snapshots_and_forks_outlive_the_users_repository() {
    let project = agent_then("true").file("kept", "committed").in_git();
    project.sh("git gc -q");
    run(&project, &["rm -rf .git kept", "touch later"]).succeeds();
    assert_eq!(listed(&project, "commit"), "later p.dot");
    assert_eq!(in_fork(&project, &fork_at_start(&project), "cat kept"), "committed");
}

#[test]
fn uncommitted_work_in_submodules_and_nested_repositories_is_saved() {
    let project = agent_then("true").file("../lib/code", "old").in_git();
    project.sh(&format!(
        "(cd ../lib; git init -q; git add .; {COMMIT} -m Lib)
        git -c protocol.file.allow=always submodule -q add ../lib lib; {COMMIT} -m Add
        echo edited > lib/code; git init -q nested; echo draft > nested/page"
    ));
    run(&project, &["rm -rf lib/code nested"]).succeeds();
    let fork = fork_at_start(&project);
    let read = format!("cd '{}'; cat lib/code nested/page", fork.worktree().display());
    assert_eq!(project.sh(&read), "edited\ndraft");
}

#[test]
fn small_ignored_files_are_kept_apart_and_large_ones_are_named() {
    let project = agent_then("true").file(".gitignore", "*.db\nmany/\nnotes/\nnode_modules/\n");
    let project = project.file("notes/todo", "x").file("node_modules/p/index.js", "x").in_git();
    project.sh("touch small.db .env.local; truncate -s 11M large.db; mkdir -p many/deep
        touch many/{1..1001} many/deep/.env");
    run(&project, &["true"]).succeeds().says("cannot take back edits to them: large.db, many\n");
    assert_eq!(listed(&project, "commit"), ".gitignore p.dot");
    assert_eq!(listed(&project, "ignored"), ".env.local many/deep/.env notes/todo small.db");
}

#[test]
fn an_edit_to_gitignore_hides_no_file_and_exposes_none() {
    let project = agent_then("true").file(".gitignore", "local\n").in_git();
    let project = project.file("draft", "one").file("local", "private");
    run(&project, &["echo draft > .gitignore", "echo two > draft"]).succeeds();
    assert_eq!(listed(&project, "commit"), ".gitignore draft p.dot");
    let snapshot = project.turns("snapshot").pop().unwrap();
    let commit = snapshot["repos"]["my-project"]["commit"].as_str().unwrap();
    assert_eq!(project.in_run_repository(&format!("show {commit}:draft")), "two");
}

#[test]
fn a_tracked_file_is_saved_whatever_git_is_told_to_overlook() {
    let project = agent_then("true").file("out/kept", "old").file("assumed", "old").in_git();
    project.sh("git config core.ignoreStat true; git update-index --assume-unchanged assumed
        echo out/ > .git/info/exclude; touch out/{1..1001}");
    run(&project, &["echo new | tee out/kept > assumed"]).succeeds();
    let fork = project.orchestra("fork last --at b --json");
    let read = format!("cd '{}'; cat out/kept assumed", fork.worktree().display());
    assert_eq!(project.sh(&read), "new\nnew");
}

#[test]
fn diff_shows_the_edits_and_no_env_file() {
    let project = agent_then("true");
    let first = run(&project, &["echo tea > menu; echo FLAVOUR=mint > .env"]);
    let second = run(&project, &["true", "echo cake > menu; cp menu .env"]);
    let diff = project.orchestra(&format!("diff {} {}", first.id(), second.id()));
    diff.prints("a/menu").prints("+cake");
    assert!(!diff.stdout.contains("a/.env"), "{}", diff.stdout);
}

#[test]
fn orchestras_home_is_left_out_if_it_is_inside_the_folder() {
    let project = agent_then("true");
    let home = project.path("state");
    let project = project.env("ORCHESTRA_HOME", home.to_str().unwrap());
    run(&project, &["touch made"]).succeeds();
    assert_eq!(listed(&project, "commit"), "made p.dot");
}

#[test]
fn a_run_in_a_subfolder_saves_the_whole_checkout() {
    let project = agent_then("cat ../draft; basename \"$PWD\"").file("sub/f", "").in_git();
    project.write("draft", "mine\n");
    script(&project, &["true"]);
    project.bash("cd sub && orchestra run ../p.dot --json --script ~/s.yaml").succeeds();
    project.write("draft", "later\n");
    fork_at_start(&project).succeeds().holds("tool.output", "mine\nsub");
}

#[test]
fn a_folder_that_is_too_large_is_refused_with_the_ways_out() {
    let project = agent_then("true");
    project.sh("truncate -s 3G film");
    run(&project, &["touch made"]).exits(2).says("too large for snapshots").says(".gitignore");
    assert!(!project.path("made").exists());
    project.write(".gitignore", "film");
    run(&project, &["true"]).succeeds();

    project.sh("truncate -s 2M clip");
    project.write("../home/orchestra.yaml", "workspace: {snapshot_limit_mb: 1}");
    run(&project, &["true"]).exits(2).says("over 1 MiB");
    project.write("../home/orchestra.yaml", "workspace: {snapshot_limit_mb: 1, snapshots: false}");
    run(&project, &["touch made"]).succeeds();
    assert!(project.turns("snapshot").is_empty() && project.path("made").exists());
}

#[test]
fn the_home_folder_is_refused() {
    let project = agent_then("true");
    script(&project, &["touch made"]);
    let ran = project.bash("cd && orchestra run 'my project/p.dot' --script s.yaml");
    ran.exits(2).says("start the run in a project's own folder");
    assert!(!project.path("../made").exists());
}

#[test]
fn an_old_git_is_refused_only_if_an_agent_can_write() {
    let project = agent_then("true").file("../bin/git", "#!/bin/sh\necho git version 2.30.0\n");
    project.sh("chmod +x ~/bin/git");
    let run = format!("PATH=~/bin:$PATH orchestra {}", script(&project, &["true"]));
    project.bash(&run).exits(2).says("install git 2.38").says("workspace.snapshots: false");
    project.sh("sed -i.old 's/prompt=Go/prompt=Go, tools=\"read-file\"/' p.dot");
    project.bash(&run).succeeds();
    assert!(project.turns("snapshot").is_empty());
}

#[test]
fn steps_that_change_nothing_run_no_git() {
    let git_calls = |count: usize| {
        let project = Project::with(
            r#"a [prompt=Go, for_each=l]; b [prompt=Go, for_each=l, max_parallel=0]
            c [shape=parallelogram, script=true, for_each=l]; start -> a -> b -> c -> exit"#,
        );
        let project = project.file("../s.yaml", "nodes: {a: Done., b: Done.}").in_git();
        project.sh(
            r#"mkdir ~/bin; printf '#!/bin/sh\necho >> ~/calls; exec %s "$@"' "$(command -v git)" > ~/bin/git
            chmod +x ~/bin/git"#,
        );
        let list = json!(vec![0; count]);
        let run = format!("PATH=~/bin:$PATH orchestra run p.dot l={list} --json --script ~/s.yaml");
        project.bash(&run).succeeds();
        project.read("../calls").len()
    };
    assert_eq!(git_calls(12), git_calls(2));
}

#[test]
fn what_the_user_changes_between_steps_is_saved_before_a_step_overwrites_it() {
    let project = Project::with(
        r#"ask [shape=hexagon, label="Go on?"]; a [prompt=Go]; start -> ask; ask -> a [label=Yes]; a -> exit"#,
    );
    run(&project, &["echo agent > f"]).exits(3);
    project.write("f", "user\n");
    project.orchestra("answer last Yes --json").succeeds();
    let turns = project.turns("snapshot");
    let commit = turns[1]["repos"]["my-project"]["commit"].as_str().unwrap();
    assert_eq!(project.in_run_repository(&format!("show {commit}:f")), "user");
    assert_eq!(project.read("f"), "agent\n");
}

#[test]
fn after_a_crash_resume_keeps_the_files_and_asks_before_it_repeats_a_step() {
    let project = agent_then(&format!("echo row >> table; {HANG}"));
    crash(&project, script(&project, &["touch made"]));
    project.write("diary", "mine");
    project.resume().exits(3).says("`b`").says("diary, table").says("--keep-edits");
    assert_eq!([project.read("table"), project.read("diary")], ["row\n", "mine"]);

    project.write("table", "");
    project.orchestra("resume last --keep-edits --json").succeeds();
    assert_eq!([project.read("table"), project.read("diary")], ["row\n", "mine"]);
    assert!(project.path("made").exists());
}

#[test]
fn resume_does_not_ask_if_the_interrupted_step_had_changed_nothing() {
    let project = agent_then(&format!("{HANG}; echo row >> table"));
    crash(&project, script(&project, &["touch made"]));
    project.resume().succeeds();
    assert_eq!(project.read("table"), "row\n");
}

#[cfg(target_os = "linux")]
#[test]
fn on_a_terminal_resume_asks() {
    let project = agent_then(&format!("echo row >> table; {HANG}"));
    crash(&project, script(&project, &["true"]));
    for (answer, code, table) in [("n\r", 3, "row\n"), ("y\r", 0, "row\nrow\n")] {
        let terminal = crate::support::pty::Pty::start(&project, "xterm", "resume last");
        terminal.wait_for_prompt("Run it again");
        terminal.types(answer);
        terminal.finish().exits(code);
        assert_eq!(project.read("table"), table);
    }
}

#[test]
fn cleanup_removes_the_snapshots_and_nothing_of_the_users() {
    let project = agent_then("false").in_git().file("draft", "mine");
    run(&project, &["touch made"]).exits(1);
    let describe = "find . -type f -exec cksum {} + | sort";
    let before = project.sh(describe);
    project.orchestra("cleanup").exits(0);
    assert_eq!(listed(&project, "commit"), "draft made p.dot");
    project.orchestra("cleanup --older-than 0s --force").exits(0);
    assert_eq!(project.sh("ls $ORCHESTRA_HOME/git"), "");
    assert_eq!(project.sh(describe), before);
}

#[test]
fn after_ctrl_c_resume_asks_only_if_the_command_had_changed_files() {
    for (command, code, table) in [("echo row >> table", 3, "head\nrow\n"), ("true", 0, "head\n")] {
        let project = agent_then(&format!("{command}; {HANG}")).file("table", "head\n");
        let running = project.spawn(script(&project, &["touch made"]));
        project.process_in("../.cache/pid");
        running.end_with(Signal::INT).has_status("cancelled");
        project.resume().exits(code);
        assert_eq!(project.read("table"), table);
    }
}

#[test]
fn a_forks_summary_lists_only_what_its_git_branch_holds() {
    let project = agent_then("true").in_git().file("draft", "mine\n");
    run(&project, &["touch made"]).succeeds();
    project.orchestra("fork last --at a").exits(0).says("made |").says("1 file changed");
}
