//! Which edge a failed step takes, errors that end a loop, and conditions on cut output.

use serde_json::{Value, json};

use crate::support::{Project, Ran};

/// `test` prints BROKEN and exits with 8. The alphabet prefers `deploy` to `handled`.
fn after_failed_tests(statements: &str) -> Ran {
    let diamond = if statements.contains("sort") { "sort [shape=diamond]" } else { "" };
    Project::with(&format!(
        r#"{diamond}
           node [shape=parallelogram, script=true]
           inputs="env=prod"; test [script="echo BROKEN 9 passed; exit 8", set.tried=yes]; deploy; handled
           start -> test; {{deploy handled}} -> exit; {statements}"#
    ))
    .run()
}

fn edges(to_deploy: &str, to_handled: &str) -> String {
    format!(
        r#"test -> deploy [condition="{to_deploy}"]; test -> handled [condition="{to_handled}"]"#
    )
}

#[test]
fn a_condition_that_was_not_written_for_a_failure_is_not_taken_after_one() {
    for condition in [
        "env=prod",
        "env=prod || outcome=success",
        "outcome!=skipped",
        "outcome!=error",
        "failure_kind!=timeout",
        "tool.output!=FAIL",
        "tool.exit_code!=1",
        "nodes.start.outcome=success",
        "env!=dev && tried=yes",
    ] {
        let ran = after_failed_tests(&edges(condition, "env=dev"));
        ran.fails_at("test", "exit_code").walks("start test");
    }
}

#[test]
fn a_condition_on_the_failure_or_on_the_steps_own_keys_is_taken() {
    for condition in [
        "outcome=error",
        "outcome=failure",
        "!(outcome=success)",
        "nodes.test.outcome!=success",
        "failure_reason contains 8",
        "failure_kind=exit_code",
        "nodes.test.failure_kind=exit_code",
        "tool.exit_code!=0",
        "tools.test.exit_code>0",
        "tool.output contains BROKEN",
        "tried=yes",
        "nodes.start.visits<3",
        "env=prod && outcome=fail",
    ] {
        after_failed_tests(&edges("env=prod", condition)).walks("start test handled exit");
    }
}

#[test]
fn a_test_for_failure_behind_a_diamond_beats_a_test_of_the_output() {
    let behind = |condition: &str| {
        after_failed_tests(&format!(
            r#"test -> deploy [condition="tool.output contains passed"]
               test -> sort; sort -> handled [condition="{condition}"]"#
        ))
    };
    behind("outcome=fail").walks("start test sort handled exit");
    behind("outcome=success").walks("start test deploy exit");
}

#[test]
fn the_narrower_test_for_failure_wins_unless_a_weight_says_otherwise() {
    for (loser, winner) in [
        ("outcome=fail", "tool.exit_code=8"),
        ("outcome=fail", "failure_class=deterministic"),
        ("outcome=fail", "outcome=fail && env=prod"),
        ("tool.exit_code!=0", "tool.exit_code=8"),
        ("tool.output contains passed", "outcome=fail"),
        ("nodes.test.visits<3", "outcome!=success"),
    ] {
        after_failed_tests(&edges(loser, winner)).walks("start test handled exit");
        let heavy = edges(&format!(r#"{loser}", weight="1"#), winner);
        after_failed_tests(&heavy).walks("start test deploy exit");
    }
    let passing = edges("outcome=success", "outcome=success && env=prod") + "; test [script=true]";
    after_failed_tests(&passing).walks("start test handled exit");
}

#[test]
fn failure_kind_names_the_latest_failure_until_another_step_ends() {
    after_failed_tests(&edges("outcome=success", "failure_kind=timeout"))
        .fails_at("test", "exit_code")
        .holds("failure_kind", "exit_code");
    after_failed_tests(&edges("outcome=fail", "failure_kind=exit_code"))
        .succeeds()
        .walks("start test handled exit")
        .holds("failure_kind", Value::Null)
        .holds("nodes.test.failure_kind", "exit_code");
}

#[test]
fn an_exit_code_of_0_never_plans_for_a_failure() {
    let child = "digraph { start [shape=Mdiamond]; no [shape=Msquare, exit_code=1]; start -> no }";
    for (check, kind) in [
        (r#"check [shape=house, script="", pipeline="child.dot"]"#, "child"),
        ("check [must_write=report]", "missing_output"),
    ] {
        let dot = format!(
            r#"build; {check}; start -> build -> check; check -> exit [condition="tool.exit_code=0"]
               exit [exit_code=0]"#
        );
        Project::of_commands(&dot).file("child.dot", child).run().fails_at("check", kind);
    }
}

#[test]
fn a_failed_join_routes_on_what_its_branches_set() {
    let with = |condition: &str| {
        Project::of_commands(&format!(
            r#"good; bad [script=false]; handled; node [script=""]; fan [shape=component]; join [shape=tripleoctagon]
               start -> fan -> {{good bad}} -> join; join -> handled [condition="{condition}"]; handled -> exit"#
        ))
        .run()
    };
    for condition in ["parallel.fail_count!=0", "nodes.bad.outcome=fail", "tools.bad.exit_code=1"] {
        with(condition).succeeds();
    }
    for condition in ["nodes.good.outcome=success", "tools.good.exit_code=0"] {
        with(condition).fails_at("join", "branch");
    }
}

#[test]
fn any_condition_may_sort_a_failure_that_was_planned_for() {
    let sort = r#"sort [shape=diamond, script=""]; sort -> deploy [condition="env=dev"]; sort -> handled [condition="env=prod"]"#;
    let planned = format!(r#"test -> sort [condition="outcome=fail"]; {sort}"#);
    after_failed_tests(&planned).walks("start test sort handled exit");
    after_failed_tests(&format!("test -> sort; {sort}")).fails_at("test", "exit_code");
    let optional = edges("env=dev", "env=prod") + "; test [on_failure=continue]";
    after_failed_tests(&optional).walks("start test handled exit");
}

#[test]
fn a_skip_does_not_take_the_edge_that_rules_it_out() {
    let project =
        Project::of_commands(r#"a; start -> a; a -> exit [condition="outcome!=skipped"]"#);
    project
        .run_scripted(json!({"a": {"status": {"outcome": "skipped"}}}))
        .fails_at("a", "no_route");
}

fn rewrites(review: &str, entries: Value) -> (Ran, usize) {
    let child = "digraph { start [shape=Mdiamond]; exit [shape=Msquare]; judge [prompt=Go]; start -> judge -> exit }";
    let ran = Project::with(&format!(
        r#"write [prompt=Write]; review [{review}, max_visits=4]; start -> write -> review
           review -> exit [condition="outcome=success"]; review -> write [condition="outcome=fail"]"#
    ))
    .file("child.dot", child)
    .run_scripted(json!({"write": "Done.", if review.contains("child") { "judge" } else { "review" }: entries}));
    let count = ran.json["path"].as_array().unwrap().iter().filter(|it| *it == "write").count();
    (ran, count)
}

#[test]
fn an_error_that_another_round_cannot_fix_is_followed_only_once() {
    let missing = json!({"exit": 127, "stderr": "pytest: command not found"});
    for (review, entry, kind) in [
        ("prompt=Go", json!({"error": "auth"}), "auth"),
        ("prompt=Go", json!({"error": "bad_request"}), "bad_request"),
        ("prompt=Go", json!("Hm."), "no_verdict"),
        ("prompt=\"{{ nodes.write.nothing }}\"", json!("Hm."), "template"),
        ("shape=parallelogram, script=pytest", missing, "exit_code"),
        ("pipeline=\"child.dot\"", json!({"error": "auth"}), "child"),
    ] {
        let (ran, count) = rewrites(review, entry);
        ran.fails_at("review", kind).says("the same error");
        assert_eq!(count, 2, "{kind}");
    }
}

#[test]
fn other_failures_and_errors_still_loop() {
    for entry in
        [json!("outcome: fail"), json!({"error": "turn_limit"}), json!({"error": "network"})]
    {
        rewrites("prompt=Go", entry).0.fails_at("review", "loop_limit");
    }
    let auth = json!({"error": "auth"});
    rewrites("prompt=Go", json!([auth, "outcome: fail", auth, "outcome: success"])).0.succeeds();
    let missing = |program| json!({"exit": 127, "stderr": format!("{program}: not found")});
    let progress = json!([missing("make"), missing("cc"), {"exit": 0}]);
    rewrites("shape=parallelogram, script=make", progress).0.succeeds();
    Project::of_commands(
        r#"lint [script="no-such-linter", on_failure=continue]; b; start -> lint -> b -> exit
           b -> lint [weight=1, max_visits=3]"#,
    )
    .run()
    .succeeds();
}

#[test]
fn a_route_that_depends_on_cut_output_stops_the_run() {
    let scan = |command: &str, condition: &str| {
        Project::of_commands(&format!(
            r#"scan [script="{command}"]; alarm; start -> scan -> exit; alarm -> exit
               scan -> alarm [condition="{condition}"]"#
        ))
        .run()
    };
    let hidden = "seq 200000; echo CRITICAL; seq 200000";
    for condition in ["tool.output contains CRITICAL", "!(nodes.scan.output matches CRIT)"] {
        scan(hidden, condition).fails_at("scan", "output_limit").walks("start scan");
    }
    scan("seq 400000; echo CRITICAL", "tool.output contains CRITICAL")
        .walks("start scan alarm exit");
    scan(hidden, "outcome=fail && tool.output contains CRITICAL").walks("start scan exit");
    scan("echo '[... 5 bytes cut ...]'", "tool.output contains CRITICAL").walks("start scan exit");
}
