//! A filter such as `tail` does not hide the failure of a command.

use serde_json::json;

use crate::support::{Project, repository};

const FAILING_TESTS: &str = "echo FAILED test_total; exit 3";

fn command(script: &str, attributes: &str) -> Project {
    Project::of_commands(&format!(r#"a [script="{script}", {attributes}]; start -> a -> exit"#))
        .file("test.sh", FAILING_TESTS)
}

#[test]
fn a_step_fails_with_the_status_and_the_output_of_the_failed_stage() {
    let ran = command("sh test.sh | tail -50", "").run();
    ran.fails_at("a", "exit_code")
        .holds("tool.exit_code", 3)
        .holds("tool.output", "FAILED test_total");
    command("sh test.sh | grep -q FAILED && echo found", "")
        .run()
        .succeeds()
        .holds("tool.output", "found");
}

#[test]
fn a_saved_status_is_the_failed_stages_and_a_wrapped_search_may_find_nothing() {
    command("sh test.sh | tail; rc=$?; echo done; exit $rc", "").run().holds("tool.exit_code", 3);
    command("find . -name test.sh -exec grep zz {} + | head", "").run().succeeds();
}

#[test]
fn the_same_holds_where_there_is_no_bash() {
    let project = command("sh test.sh | tail -50", "");
    let script = "mkdir bin && ln -s $(type -P sh cat rm tail orchestra) bin && \
                  PATH=$PWD/bin orchestra run p.dot --json";
    project.bash(script).fails_at("a", "exit_code").holds("tool.exit_code", 3);
}

#[test]
fn a_check_that_is_cut_short_does_not_meet_a_goal_gate() {
    command("yes | head -1", "").run().succeeds();
    command("yes | head -1", "goal_gate=true").run().exits(1).says("SIGPIPE");
    command("yes | head -1", "fail_on_sigpipe=true").run().fails_at("a", "exit_code");
    command("yes | head -1", "goal_gate=true, fail_on_sigpipe=false").run().succeeds();
}

#[test]
fn a_goal_gate_that_cannot_fail_gets_a_warning() {
    let validate = |script: &str, attributes: &str| {
        command(script, &format!("retry_target=a, {attributes}"))
            .orchestra("validate --strict p.dot")
    };
    validate("sh test.sh; echo done", "goal_gate=true").exits(2).says("goal_gate_cannot_fail");
    validate("sh test.sh && echo done", "goal_gate=true").exits(0);
    validate("sh test.sh; echo done", "").exits(0);
    validate("judge > $ORCHESTRA_STATUS_FILE; echo done", "goal_gate=true").exits(0);
}

#[test]
fn fix_tests_does_not_take_a_piped_failure_for_a_pass() {
    for (tests, status) in [("sh test.sh 2>&1 | tail -50", 3), ("yes | head -1", 141)] {
        let script = json!({"nodes": {"plan": {"error": "auth"}}});
        let project =
            Project::empty().file("test.sh", FAILING_TESTS).file("s.yaml", script.to_string());
        let ran = project.bash(&format!(
            "git init -q && git add . && git -c user.name=a -c user.email=a@b commit -qm first && \
             orchestra run fix-tests 'tests={tests}' --script s.yaml --json"
        ));
        ran.fails_at("plan", "auth").holds("tool.exit_code", status);
    }
}

#[test]
fn the_scripts_of_the_built_in_workflows_see_a_piped_failure() {
    let piped = "sh test.sh | tail";
    for name in ["audited/test.sh", "common/install.sh"] {
        let checks = format!("{{{{ {{'manifest': '', 'test': '{piped}'}} }}}}");
        let project = Project::of_commands(&format!(
            r#"before [set.checks="{checks}", set.install="{piped}"]
               a [script="@script.sh"]; start -> before -> a -> exit"#
        ));
        project
            .write("script.sh", std::fs::read(repository().join("pipelines").join(name)).unwrap());
        project
            .file("test.sh", FAILING_TESTS)
            .run()
            .fails_at("a", "exit_code")
            .holds("tool.exit_code", 3);
    }
}
