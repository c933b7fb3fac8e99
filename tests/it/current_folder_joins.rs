//! Parallel agents in the user's own folder, and ignored files at a join in every workspace mode.

use serde_json::{Value, json};

use crate::support::{Project, Ran, wait_until};

const MENU: &str = "drink\n1\n2\n3\n4\n5\nfood\n";
const FAN: &str = r#"fan [shape=component]; join [shape=tripleoctagon]; a [prompt=Go]; b [prompt=Go]
    start -> fan -> {a b} -> join"#;

fn two_agents(more: &str) -> Project {
    let project = Project::with(&format!("{FAN}; {more}"));
    project.file("menu", MENU).file("../.cache/keep", "")
}

fn runs(command: &str) -> Value {
    json!({"calls": [{"tool": "shell", "command": command}], "reply": "Done."})
}

fn writes(path: &str, content: &str) -> Value {
    json!({"calls": [{"tool": "write-file", "path": path, "content": content}], "reply": "Done."})
}

/// Replaces a word in `menu`.
fn replaces(old: &str, new: &str) -> String {
    format!("sed s/{old}/{new}/ menu > new && mv new menu")
}

fn script(project: &Project, a: Value, b: Value) -> &'static str {
    project.write("../s.yaml", json!({"nodes": {"a": a, "b": b}}).to_string());
    "run p.dot --json --script ../s.yaml"
}

fn run(project: &Project, a: Value, b: Value) -> Ran {
    project.orchestra(script(project, a, b))
}

#[test]
fn each_agent_has_its_own_tree_and_the_join_merges_them() {
    for prepare in ["true", "git init -q"] {
        let project = two_agents("join -> exit");
        project.sh(prepare);
        let edit = |name, old, new| runs(&format!("pwd > {name}; {}", replaces(old, new)));
        run(&project, edit("a", "drink", "tea"), edit("b", "food", "cake")).succeeds();
        assert_eq!(project.read("menu"), "tea\n1\n2\n3\n4\n5\ncake\n");
        assert_ne!(project.read("a"), project.read("b"));
        assert_eq!(project.sh("ls $ORCHESTRA_HOME/worktrees"), "");
    }
}

#[test]
fn the_join_keeps_line_endings_permissions_and_the_users_index() {
    let project = two_agents("join -> exit").file(".gitattributes", "* text=auto").in_git();
    project.write("menu", MENU.replace('\n', "\r\n"));
    project.sh("chmod 600 menu; echo staged > f; git add f; echo unstaged > f");
    let edit = |old, new| json!({"calls": [{"tool": "edit-file", "path": "menu", "old_text": old, "new_text": new}], "reply": "Done."});
    let mut b = edit("food", "cake");
    b["calls"]
        .as_array_mut()
        .unwrap()
        .push(json!({"tool": "shell", "command": "umask 77; touch key"}));
    run(&project, edit("drink", "tea"), b).succeeds();
    assert_eq!(project.read("menu"), "tea\r\n1\r\n2\r\n3\r\n4\r\n5\r\ncake\r\n");
    assert_eq!(project.sh("ls -l key menu | cut -c1-10"), "-rw-------\n-rw-------");
    assert_eq!(project.sh("git show :f; cat f"), "staged\nunstaged");
}

#[test]
fn the_join_keeps_what_the_user_did_meanwhile() {
    let project = two_agents("join -> exit");
    let wait = "touch ~/.cache/began; until [ -e ~/.cache/go ]; do sleep 0.05; done";
    let a = runs(&format!("{wait}; {}", replaces("drink", "tea")));
    let running = project.spawn(script(&project, a, runs("touch b")));
    wait_until("the agent", || project.path("../.cache/began").exists());
    project.sh(&format!("{}; echo mine > diary; touch ~/.cache/go", replaces("food", "soup")));
    running.finish().succeeds();
    assert_eq!(project.read("menu"), "tea\n1\n2\n3\n4\n5\nsoup\n");
    assert_eq!(project.read("diary"), "mine\n");
}

#[test]
fn an_isolated_agent_has_the_users_ignored_files_and_a_working_git() {
    let project = two_agents("join -> exit").file(".gitignore", ".env\nnode_modules/\n.venv/\n");
    let project = project.in_git().file(".env", "A=1\n").file("node_modules/p/main.js", "module\n");
    let project = project.file(".venv/pyvenv.cfg", "venv\n").file("draft", "");
    let look = "seen=$(cat .env node_modules/p/main.js .venv/pyvenv.cfg; git status -s; git log --format=%s)";
    run(&project, runs(&format!("{look}; echo \"$seen\" > seen")), runs("git clean -qfdX"))
        .succeeds();
    assert_eq!(project.read("seen"), "A=1\nmodule\nvenv\n?? draft\nStart\n");
    assert_eq!(project.sh("cat .env node_modules/p/main.js"), "A=1\nmodule");
}

#[test]
fn the_commits_of_isolated_agents_reach_the_users_branch() {
    let project = two_agents("join -> exit").in_git();
    project.sh("git config user.name User; git config user.email user@localhost");
    project.sh("touch staged draft; git add staged");
    let commits =
        |name| runs(&format!("touch {name}; git add {name}; git commit -qm {name} {name}"));
    run(&project, commits("a"), commits("b")).succeeds();
    assert_eq!(project.sh("git log --no-merges --format=%s main | sort | xargs"), "Start a b");
    assert_eq!(project.sh("git status -s; git branch"), "A  staged\n?? draft\n* main");
}

#[test]
fn a_conflict_fails_the_run_until_it_is_resolved() {
    let project = two_agents(
        r#"idle [shape=parallelogram, script=true]; join -> idle [condition="outcome=fail"]; idle -> exit; join -> exit"#,
    );
    let ran = run(&project, writes("menu", "tea\n"), writes("menu", "cake\n"));
    ran.fails_at("exit", "merge_conflict");
    assert!(["tea", "cake", "<<<<<<<"].iter().all(|it| project.read("menu").contains(it)));
    project.write("menu", "both\n");
    project.resume().succeeds();
    assert_eq!(project.read("menu"), "both\n");
}

#[test]
fn a_conflict_with_no_markers_is_resolved_by_touch() {
    let project = two_agents("join -> exit").in_git();
    let ran = run(&project, runs(r"printf 'a\0' > menu"), runs(r"printf 'b\0' > menu"));
    ran.fails_at("join", "merge_conflict").says("`touch`");
    let (_, hint) = ran.stderr.split_once("to list the others: ").unwrap();
    assert!(project.sh(hint.split_once(')').unwrap().0).contains("/b-"));
    assert_eq!(project.sh("git ls-files --unmerged"), "");
    project.resume().fails_at("join", "merge_conflict");
    project.sh("touch menu");
    project.resume().succeeds();
    assert_eq!(project.read("menu"), "a\0");
}

#[test]
fn ignored_notes_come_through_the_join_in_every_mode() {
    for mode in ["here", "worktree"] {
        let project = two_agents(&format!(
            r#"workspace={mode}; read [shape=parallelogram, script="cat .ai/a .ai/b"]; join -> read -> exit"#
        ));
        let project = project.file(".gitignore", ".ai/\n").in_git();
        let ran = run(&project, writes(".ai/a", "one\n"), writes(".ai/b", "two\n"));
        ran.succeeds().holds("tool.output", "one\ntwo");
        assert_eq!(project.sh("git log --all --format= --name-only -- .ai"), "");
        project.orchestra("fork last --at read --json").succeeds().holds("tool.output", "one\ntwo");
    }
}

#[test]
fn two_versions_of_one_ignored_note_conflict_and_neither_is_lost() {
    for mode in ["here", "worktree"] {
        let project = two_agents(&format!(
            r#"workspace={mode}; fix [shape=parallelogram, script="grep '^[a-z]' .ai/n | sort -o .ai/n; cat .ai/n"]
            join -> fix [condition="failure_kind=merge_conflict"]; fix -> exit; join -> exit"#
        ));
        let project = project.file(".gitignore", ".ai/\n").in_git();
        let ran = run(&project, writes(".ai/n", "one\n"), writes(".ai/n", "two\n"));
        ran.succeeds().holds("tool.output", "one\ntwo");
    }
}

#[test]
fn ignored_output_of_commands_comes_through_and_never_conflicts() {
    let project = two_agents("join -> exit").file(".gitignore", "*.log\n");
    run(&project, runs("echo a | tee a.log > both.log"), runs("echo b | tee b.log > both.log"))
        .succeeds();
    assert_eq!(project.sh("cat a.log b.log both.log"), "a\nb\na");
}

#[test]
fn an_item_starts_with_the_files_and_notes_of_the_items_that_it_depends_on() {
    let project = Project::agent("for_each=l, max_parallel=0").file(".gitignore", ".ai/\n");
    let first = json!({"calls": [
        {"tool": "write-file", "path": ".ai/n", "content": "note\n"},
        {"tool": "write-file", "path": "f", "content": "file\n"},
    ], "reply": "Done."});
    let nodes = json!({"a[x]": first, "a[y]": runs("cat .ai/n f > seen")});
    project.write("../s.yaml", json!({"nodes": nodes}).to_string());
    let list = json!([{"id": "x"}, {"id": "y", "depends_on": ["x"]}]);
    project.orchestra(&format!("run p.dot l={list} --json --script ../s.yaml")).succeeds();
    assert_eq!([project.read("seen"), project.read(".ai/n")], ["note\nfile\n", "note\n"]);
}

#[test]
fn large_ignored_output_comes_through_the_join() {
    let project = two_agents("join -> exit").file(".gitignore", "*.bin\nsite/\n");
    let many = runs("mkdir site; touch site/{1..1001}");
    run(&project, runs("head -c 11000000 /dev/zero > big.bin"), many).succeeds();
    assert_eq!(project.sh("echo $(wc -c < big.bin) $(ls site | wc -l)"), "11000000 1001");
}

#[test]
fn many_trees_can_take_the_same_snapshot_at_once() {
    let project = Project::agent("for_each=l, max_parallel=0");
    let agent = runs("touch same; sleep 0.2; mktemp made.XXXXXX");
    project.write("../s.yaml", json!({"nodes": {"a": agent}}).to_string());
    let list = json!(vec![0; 12]);
    project.orchestra(&format!("run p.dot l={list} --json --script ../s.yaml")).succeeds();
    assert!(project.turns("snapshot_failed").is_empty());
    assert_eq!(project.sh("ls made.* | wc -l"), "12");
}

#[test]
fn copied_dependencies_run_the_code_of_their_own_tree() {
    // A sparse file makes the second environment too large to copy.
    for size in ["1", "2000000000"] {
        let project = two_agents("join -> exit").file(".gitignore", ".venv\nnode_modules\n");
        project.sh(&format!(
            r#"here=$(pwd -P); packages=.venv/lib/python3/site-packages
            mkdir -p .venv/bin $packages/big node_modules/@shop src; touch .venv/pyvenv.cfg
            echo old > src/code; printf '%s\n' "$here/src" "$here-2" "/x$here" > $packages/shop.pth
            printf '#!/bin/sh\ncat %s/src/code\n' "$here" > .venv/bin/shop; chmod +x .venv/bin/shop
            ln -s "$here/src" node_modules/absolute; ln -s ../../src node_modules/@shop/relative
            for big in $packages/big node_modules; do dd of=$big/data bs=1 seek={size} count=0; done"#
        ));
        let paths = ".venv/lib/python3/site-packages/shop.pth";
        let look = format!(
            r#"echo new > src/code; tail -2 {paths} > others; .venv/bin/shop > seen
            cat "$(head -1 {paths})/code" node_modules/{{absolute,@shop/relative}}/code >> seen"#
        );
        run(&project, runs(&look), runs("true")).succeeds();
        assert_eq!(project.read("seen"), "new\n".repeat(4));
        assert_eq!(project.sh("cat others"), project.sh(&format!("tail -2 {paths}")));
    }
}

#[test]
fn what_an_isolated_agent_puts_aside_in_git_reaches_the_users_repository() {
    let project = two_agents("join -> exit").in_git().file("draft", "mine\n");
    project.sh("git config user.name User; git config user.email user@localhost; git branch old");
    let aside = "git checkout -qb idea; touch b; git add b; git commit -qm Idea; git tag v1
        git checkout -q --detach HEAD~; git branch -D old";
    run(&project, runs("git stash -u"), runs(aside)).succeeds();
    assert_eq!(project.sh("git show stash^3:draft; git log -1 --format=%s v1"), "mine\nIdea");
    assert_eq!(project.sh("git branch"), "idea\n* main\n  old");
    project.undo("");
    assert_eq!(project.sh("cat draft; git stash list; git tag; git branch"), "mine\n* main\n  old");
}

#[test]
fn an_isolated_agents_commit_in_a_submodule_reaches_the_users() {
    let project = two_agents("join -> exit").in_git();
    project.sh("git config --global user.name User; git config --global user.email user@localhost
        git init -q ../lib; touch ../lib/old; git -C ../lib add .; git -C ../lib commit -qm First
        git -c protocol.file.allow=always submodule -q add ../lib; git commit -qm Lib");
    let a = runs("cd lib; touch f; git add f; git commit -qm Second; cd ..; git commit -qam Newer");
    run(&project, a, runs("true")).succeeds();
    assert_eq!(project.sh("git status -s; git -C lib log --format=%s"), "Second\nFirst");
    project.undo("");
    assert_eq!(project.sh("git status -s; git -C lib log --format=%s"), "First");
}

#[test]
fn two_commands_edits_to_an_env_file_are_merged() {
    let project = two_agents("join -> exit").file(".env", "A=1\nB=1\nC=1\n");
    let sets = |name| runs(&format!("sed s/{name}=1/{name}=2/ .env > new; mv new .env"));
    run(&project, sets("A"), sets("C")).succeeds();
    assert_eq!(project.read(".env"), "A=2\nB=1\nC=2\n");
}

#[test]
fn undo_keeps_what_the_user_committed_while_isolated_agents_worked() {
    let project = two_agents("join -> exit").in_git();
    project.sh("git config user.name User; git config user.email user@localhost");
    let wait = "touch ~/.cache/began; until [ -e ~/.cache/go ]; do sleep 0.05; done";
    let a = runs(&format!("{wait}; touch a; git add a; git commit -qm Agent"));
    let running = project.spawn(script(&project, a, runs("true")));
    wait_until("the agent", || project.path("../.cache/began").exists());
    project.sh("git checkout -qb mine; git commit -q --allow-empty -m Mine; touch ~/.cache/go");
    running.finish().succeeds();
    project.undo("");
    assert_eq!(project.sh("git branch --show-current; git log --format=%s"), "mine\nMine\nStart");
}
