//! Branches and items in worktrees of their own, and the merge of their edits.

use std::fs;

use rustix::process::Signal;
use serde_json::json;

use crate::support::together::{column, commands};
use crate::support::{Project, Ran, wait_until};

const CONFLICTS: &str = "parallel.merge_conflicts";
const CLASH: [&str; 2] = ["echo a > f", "echo b > f"];

fn repository(statements: &str) -> Project {
    commands(&format!("workspace=worktree; {statements}")).file("f", "1\n2\n3\n4\n5\n").in_git()
}

/// Two isolated commands, `a` and `b`. `more` comes last, so it may add to any node.
fn two([a, b]: [&str; 2], more: &str) -> Project {
    repository(&format!(
        "fan [shape=component, isolate=true]; join [shape=tripleoctagon]
        a [script={a:?}]; b [script={b:?}]; start -> fan -> {{a b}} -> join -> exit; {more}"
    ))
}

fn resolving(script: &str) -> String {
    format!(r#"fix [script={script:?}]; join -> fix [condition="outcome=fail"]; fix -> exit"#)
}

/// The files in which the run's branch differs from its base.
fn changed(project: &Project, ran: &Ran) -> String {
    project.sh(&format!("git diff --name-only --no-renames main {} | xargs", ran.branch()))
}

#[test]
fn two_agents_edits_are_merged_and_a_reader_gets_no_worktree() {
    let project = Project::with(
        r#"workspace=worktree; workspace.setup="printf x >> ~/trees"; workspace.setup_sandbox=off
        fan [shape=component]; join [shape=tripleoctagon]
        node [prompt=Go]; a; b; reader [tools="read-file"]; start -> fan -> {a b reader} -> join -> exit"#,
    );
    let project = project.file("f", "1\n2\n3\n4\n5\n").in_git();
    let edit = |old, new| json!({"calls": [{"tool": "edit-file", "path": "f", "old_text": old, "new_text": new}], "reply": "Done."});
    let ran =
        project.run_scripted(json!({"a": edit("1", "a"), "b": edit("5", "b"), "reader": "Fine."}));
    assert_eq!(project.committed(ran.succeeds().holds(CONFLICTS, json!([])), "f"), "a\n2\n3\n4\nb");
    assert_eq!(project.read("../trees"), "xxx");
    assert_eq!(project.sh("ls ~/home/worktrees | wc -l"), "1");
}

#[test]
fn a_branch_fails_if_it_ends_away_from_its_commits() {
    let commit = "echo a > a; git add a; git commit -qm A; git checkout -q HEAD~";
    let ran = two([commit, "touch b"], "").run();
    ran.exits(1).says("unsaved_work").says("away from its commits that change a");

    let project = two([&format!("{commit}; git checkout -q -"), "touch b"], "");
    assert_eq!(changed(&project, project.run().succeeds()), "a b");
}

#[test]
fn a_branch_sees_earlier_work_and_not_its_siblings() {
    let project = repository(
        r#"first [script="touch early"]; fan [shape=component, max_parallel=1]; join [shape=tripleoctagon]
        a [script="rm early; touch a", isolate=true]; b [script="test -e early && test ! -e a && touch b", isolate=true]
        start -> first -> fan -> {a b} -> join -> exit"#,
    );
    assert_eq!(changed(&project, project.run().succeeds()), "a b");
}

#[test]
fn branches_that_are_not_isolated_share_the_runs_worktree() {
    let project = two(["touch a; bash await b", "touch b; bash await a"], "fan [isolate=false]");
    assert_eq!(changed(&project, project.run().succeeds()), "a b");
}

#[test]
fn in_a_branch_the_workspaces_path_is_its_own() {
    let project = two(["test . -ef {{ workspace.path }}", "true"], "");
    project.run().succeeds();
}

#[test]
fn a_conflict_is_routed_to_a_node_that_resolves_it() {
    let project = two(
        ["echo a > f; touch a", "echo b > f; touch b"],
        &resolving("grep -x '[ab]' f > g; mv g f"),
    );
    let ran = project.run();
    ran.succeeds().walks("start fan a b join fix exit").holds(CONFLICTS, json!(["f"]));
    assert_eq!([project.committed(&ran, "f"), changed(&project, &ran)], ["a\nb", "a b f"]);
}

#[test]
fn markers_that_are_left_never_end_in_success() {
    for script in ["true", "git commit -qam Resolved"] {
        two(CLASH, &resolving(script)).run().fails_at("exit", "merge_conflict");
    }
    two(CLASH, "on_failure=continue").run().exits(1).says("merge_conflict");
}

#[test]
fn markers_are_found_in_a_file_that_has_been_renamed() {
    two(CLASH, &resolving("mv f g")).run().fails_at("exit", "merge_conflict");
}

#[test]
fn markers_are_found_whatever_their_size() {
    let project =
        two(CLASH, &resolving("true")).file(".gitattributes", "f conflict-marker-size=32");
    project.commit_all("Attributes");
    project.run().fails_at("exit", "merge_conflict");
}

#[test]
fn a_person_resolves_a_conflict_and_resumes() {
    let project = two(["echo a > f; printf x >> ~/ran", "echo b > f"], "");
    project.run().fails_at("join", "merge_conflict");
    let ran = project.resume();
    fs::write(ran.fails_at("join", "merge_conflict").worktree().join("f"), "both").unwrap();
    assert_eq!(project.committed(project.resume().succeeds(), "f"), "both");
    assert_eq!(project.read("../ran"), "x");
}

#[test]
fn only_the_best_branch_is_merged_by_score_or_by_a_models_pick() {
    let edits = ["echo a > f; touch a", "echo b > f; touch b"];
    let project = two(edits, "join [merge=best]; a [set.score=1]; b [set.score=2]");
    assert_eq!(changed(&project, project.run().succeeds()), "b f");
    let project = two(edits, r#"join [merge=best, prompt="Pick one."]"#);
    let ran = project.run_scripted(json!({"join": "best: b"}));
    assert_eq!([changed(&project, ran.succeeds()), project.committed(&ran, "f")], ["b f", "b"]);
}

#[test]
fn a_failed_branch_is_merged_only_once_it_has_passed() {
    let scripts = ["echo a >> a", "touch b; test -e ~/go"];
    let project = two(scripts, "fan [error_policy=continue]");
    assert_eq!(changed(&project, project.run().exits(0)), "a");
    let project = two(scripts, "");
    assert!(!project.run().fails_at("join", "branch").worktree().join("b").exists());
    project.write("../go", "");
    let ran = project.resume();
    assert_eq!([changed(&project, ran.succeeds()), project.committed(&ran, "a")], ["a b", "a"]);
}

#[test]
fn a_failed_branch_can_be_fixed_in_a_worktree_that_the_summary_names() {
    let project = two(["true", "test -e mended"], "");
    let ran = project.orchestra("run p.dot");
    for tree in ran.exits(1).stderr.lines().filter_map(|it| it.strip_prefix("  tree ")) {
        project.write(&format!("{}/mended", tree.split_whitespace().next().unwrap()), "");
    }
    project.resume().succeeds();
}

#[test]
fn commits_made_in_branches_reach_the_runs_branch() {
    let project = two(
        [
            "touch a; git add a; git commit -qm A; touch rest",
            "touch b; git add b; git commit -qm B",
        ],
        "",
    );
    let ran = project.run();
    assert_eq!(changed(&project, ran.succeeds()), "a b rest");
    let subjects = format!("git log --no-merges --format=%s main..{} | sort", ran.branch());
    assert_eq!(project.sh(&subjects), "A\nB\nCommit what the run left");
}

#[test]
fn a_parallel_item_starts_with_the_edits_of_those_it_depends_on() {
    let project = repository(
        r#"each [for_each=list, max_parallel=3, isolate=true, script="echo *.done; touch {{ item.id }}.done"]
        start -> each -> exit"#,
    );
    let list = json!([{"id": "c", "depends_on": "b"}, {"id": "b", "depends_on": "a"}, {"id": "a"}, {"id": "d"}]);
    let ran = project.orchestra(&format!("run p.dot --json list={list}"));
    assert_eq!(changed(&project, ran.succeeds()), "a.done b.done c.done d.done");
    assert_eq!(
        column(&ran, "nodes.each.results", "output"),
        ["a.done b.done", "a.done", "*.done", "*.done"]
    );
}

#[test]
fn an_item_whose_dependencies_conflict_runs_once_a_person_has_resolved_them() {
    let project = repository(
        r#"each [for_each=list, max_parallel=2, isolate=true, script="echo {{ item.id }} >> f"]; start -> each -> exit"#,
    );
    let list = json!([{"id": "a"}, {"id": "b"}, {"id": "c", "depends_on": ["a", "b"]}]);
    let ran = project.orchestra(&format!("run p.dot --json list={list}"));
    fs::write(ran.exits(1).says("conflict in f").worktree().join("f"), "both\n").unwrap();
    assert_eq!(project.committed(project.resume().succeeds(), "f"), "both\nc");
}

#[test]
fn a_nested_fan_out_merges_into_its_branch_first() {
    let project = repository(
        r#"x [script="touch x"]; y [script="touch y"]; b [script="touch b"]; both [script="test -e x -a -e y -a ! -e b"]
        node [shape=component, isolate=true]; fan; inner; node [shape=tripleoctagon]; met; join
        start -> fan -> {inner b}; inner -> {x y} -> met -> both; {both b} -> join -> exit"#,
    );
    assert_eq!(changed(&project, project.run().succeeds()), "b x y");
}

#[test]
fn a_crash_in_a_fan_out_repeats_only_the_unfinished_branch() {
    let project =
        two(["echo a >> a; printf x >> ~/ran", "echo b >> b; cp hang ~; cd; bash hang"], "");
    let running = project.spawn("run p.dot");
    project.process_in("../pid");
    wait_until("a's end", || !project.turns("scope_ended").is_empty());
    running.end_with(Signal::KILL);
    let ran = project.resume();
    ran.succeeds().says("/rescue/");
    assert_eq!([project.committed(&ran, "a"), project.committed(&ran, "b")], ["a", "b"]);
    assert_eq!(project.read("../ran"), "x");
}

#[test]
fn a_branch_that_halts_the_run_brings_its_edits() {
    let stop = r#"stop [shape=Msquare, halt=true]; a -> stop [condition="outcome=success"]"#;
    let project = two(["bash await ~/begun; touch a", "touch half ~/begun; sleep 60"], stop);
    assert_eq!(changed(&project, project.run().succeeds()), "a");
}

#[test]
fn a_child_works_in_its_folder_of_the_worktree() {
    let project = repository(
        r#"sub [shape=house, pipeline="child.dot", stack.child_workdir=part]; start -> sub -> exit"#,
    );
    project.write(
        "child.dot",
        Project::of_commands(r#"a [script="cp seed made"]; start -> a -> exit"#).read("p.dot"),
    );
    project.write("part/seed", "x");
    project.commit_all("Child");
    assert_eq!(changed(&project, project.run().succeeds()), "part/made");
}
