//! `must_write` needs a write since the node's first visit.

use rustix::process::Signal;
use serde_json::json;

use crate::support::Project;
use crate::support::provider::{Api, Provider};

/// `old` and `folder/old` are there before the run.
fn with_old_files(statements: &str) -> Project {
    Project::of_commands(statements).file("old", "same\n").file("folder/old", "same\n")
}

fn one_step(attributes: &str, script: &str) -> Project {
    with_old_files(&format!(r#"a [{attributes}, script="{script}"]; start -> a -> exit"#))
}

#[test]
fn missing_paths_tells_a_missing_path_from_an_unchanged_one_in_a_saved_test_too() {
    for (paths, next) in [("old, new", "absent"), ("old", "unchanged")] {
        let project = Project::of_commands(&format!(
            r#"a [must_write="{paths}"]; absent [script="echo {{{{ missing_paths | join }}}}"]; unchanged
            start -> a -> exit; {{absent unchanged}} -> exit
            a -> absent [condition="failure_kind=missing_output && missing_paths"]
            a -> unchanged [condition="failure_kind=missing_output && !missing_paths"]"#
        ));
        project.write("old", "");
        let ran = project.run();
        ran.succeeds().walks(&format!("start a {next} exit"));
        ran.holds("tool.output", if next == "absent" { "new" } else { "" });
        ran.holds("missing_paths", serde_json::Value::Null);
        project.orchestra("replay last --save p.test.yaml").exits(0);
        project.orchestra("test").exits(0);
    }
}

#[test]
fn old_files_alone_fail_the_step_and_its_resume_and_its_replay() {
    let project =
        one_step(r#"must_write="old, folder", max_retries=1"#, "touch folder/x; rm folder/x");
    project.run().fails_at("a", "missing_output").says("did not write old or folder");
    project.resume().fails_at("a", "missing_output");
    project.orchestra("replay last").exits(1).says("are those of the record");
}

#[test]
fn any_write_to_one_of_the_paths_is_enough() {
    let scripts =
        ["echo same > old", "echo x >> folder/old", "mkdir folder/new", "cp -p old x; cp -p x old"];
    for script in scripts {
        one_step(r#"must_write="old, folder""#, script).run().succeeds();
    }
}

#[test]
fn a_file_from_an_earlier_step_does_not_count() {
    with_old_files(r#"a [script="touch f"]; b [must_write=f]; start -> a -> b -> exit"#)
        .run()
        .fails_at("b", "missing_output");
}

#[test]
fn a_write_counts_for_later_attempts_visits_and_resumes() {
    let once = "test -e tried || { touch tried old; false; }";
    one_step("must_write=old, max_retries=1", once).run().succeeds();

    let project = one_step("must_write=old", once);
    project.run().fails_at("a", "exit_code");
    project.resume().succeeds();

    let looping = format!(
        r#"a [must_write=old, script="{once}"]; start -> a -> exit; a -> a [condition="outcome=fail"]"#
    );
    with_old_files(&looping).run().succeeds().walks("start a a exit");
}

#[test]
fn each_item_and_each_new_path_of_a_loop_needs_its_own_write() {
    let items = r#"list [shape=diamond, set.names="{{ ['x', 'y'] }}"]; start -> list -> a -> exit
        a [for_each=names, max_parallel=1, must_write=old, script="test -e x || touch x old"]"#;
    with_old_files(items).run().exits(1).says("did not write old");

    let rounds = r#"a [must_write="{{ 'old' if nodes.a.visits == 1 else 'folder' }}", script="touch old"]
        start -> a -> exit; a -> a [condition="outcome=success && nodes.a.visits=1"]"#;
    with_old_files(rounds).run().fails_at("a", "missing_output").says("did not write folder");
}

#[test]
fn a_child_is_held_to_what_its_steps_write() {
    for (script, code) in [("touch old", 0), ("true", 1)] {
        let child = format!(
            r#"digraph {{ w [shape=parallelogram, script="{script}"]; start -> w -> exit }}"#
        );
        with_old_files(r#"c [shape=house, pipeline="c.dot", must_write=old]; start -> c -> exit"#)
            .file("c.dot", child)
            .run()
            .exits(code);
    }
}

#[test]
fn a_write_before_a_crash_counts_unless_recovery_undid_it() {
    for (workspace, code) in [("here", 0), ("worktree", 1)] {
        let project = with_old_files(&format!(
            r#"workspace={workspace}; start -> a -> exit
            a [must_write=old, script="test -e ~/pid || {{ echo new > old; echo $$ > ~/pid; sleep 600; }}"]"#
        ))
        .in_git();
        let running = project.spawn("run p.dot");
        project.process_in("../pid");
        running.end_with(Signal::KILL);
        assert_eq!(project.resume().exits(code).stderr.contains("did not write old"), code == 1);
    }
}

#[test]
fn a_forks_new_worktree_is_no_write_and_hides_none() {
    for (command, code) in [("echo new > old", 0), ("true", 1)] {
        let provider = Provider::responding(move |_, request| match request.results().len() {
            0 => Api::Chat.runs(command),
            _ => Api::Chat.says("Done.\noutcome: success"),
        });
        let project = with_old_files(
            r#"workspace=worktree; a [shape=box, prompt=Go, must_write="old, folder"]; start -> a -> exit"#,
        );
        let project = project.configured(provider.config(Api::Chat)).in_git();
        project.run().exits(code);
        project.orchestra("fork last --at a:1 --json").exits(code);
    }
}

#[test]
fn a_rewrite_with_the_same_text_still_counts_in_a_fork() {
    let project = with_old_files(
        r#"workspace=worktree; a [must_write=old, script="test -e ~/tried || { touch ~/tried old; false; }"]
        b; start -> a -> exit; a -> b [condition="outcome=fail"]; b -> a"#,
    )
    .in_git();
    project.run().succeeds();
    let ran = project.orchestra("fork last --at b --json");
    assert_eq!(ran.succeeds().json["path"], json!(["start", "a", "b", "a", "exit"]));
}
