//! Edges, retries, goal gates, loop limits and exits.

use serde_json::{Value, json};

use crate::support::Project;

/// A command that writes `status` to its status file, and exits with `code`.
fn reporting(statements: &str, status: Value, code: u8) -> Project {
    Project::of_commands(&format!(r#"a [script="@a.sh"]; start -> a; {statements}"#)).file(
        "a.sh",
        format!("printf x >> tries; echo '{status}' > \"$ORCHESTRA_STATUS_FILE\"; exit {code}"),
    )
}

#[test]
fn a_condition_beats_a_label_which_beats_an_id_which_beats_a_weight() {
    let edges = r#"w; x; y; z; a -> w [condition="go=w"]; a -> x [label="X) Ex"]; a -> y; a -> z [weight=0.5]; {w x y z} -> exit"#;
    let mut status = json!({"outcome": "success", "context_updates": {"go": "w"}, "preferred_next_label": " ex", "suggested_next_ids": ["no", "y"]});
    for (path, used) in [
        ("w", "context_updates"),
        ("x", "preferred_next_label"),
        ("y", "suggested_next_ids"),
        ("z", ""),
    ] {
        reporting(edges, status.clone(), 0).run().succeeds().walks(&format!("start a {path} exit"));
        status.as_object_mut().unwrap().remove(used);
    }
}

#[test]
fn a_partial_success_or_a_skip_falls_back_on_the_success_edge() {
    for outcome in ["PARTIALLY_SUCCEEDED", "skipped"] {
        reporting(r#"a -> exit [condition="outcome=success"]"#, json!({"status": outcome}), 0)
            .run()
            .succeeds();
    }
}

#[test]
fn a_failure_stops_the_run_and_says_how_to_go_on() {
    let project = Project::of_commands(
        r#"a [script="echo out; echo why >&2; exit 3"]; b [script="touch ran"]; start -> a -> b -> exit"#,
    );
    let ran = project.run();
    ran.fails_at("a", "exit_code")
        .walks("start a")
        .holds("tool.exit_code", 3)
        .holds("tools.a.stderr", "why");
    ran.says("failed at a: exit_code: the command exited with 3: why")
        .says("a -> NODE [condition=\"outcome=fail\"]");
    ran.says(&format!("orchestra resume {}", ran.id()));
    assert!(!project.path("ran").exists());
}

#[test]
fn a_failure_and_an_error_go_on_only_where_the_author_planned() {
    // The edges beside `a -> b`, the attributes of that edge, and whether a failure and an error reach `b`.
    let cases = [
        ("", "", false, false),
        ("", r#"condition="outcome=failed""#, true, true),
        ("", r#"condition="outcome!=success""#, true, true),
        ("", r#"condition="failure_class=deterministic""#, true, true),
        ("", r#"condition="last_stage=a""#, true, false),
        ("", r#"condition="tool.output!=FAIL""#, false, false),
        ("", r#"condition="!missing""#, false, false),
        (r#"a -> exit [condition="outcome=success"]"#, "", true, false),
        (r#"a -> exit [condition="dry_run"]"#, "", false, false),
        ("on_failure=continue", "", true, false),
        ("on_failure=continue; a [on_failure=stop]", "", false, false),
        ("a [fallback_retry_target=b]", "", true, true),
        ("retry_target=b", "", false, false),
        ("retry_target=b; a [goal_gate=true]", "", true, true),
    ];
    for (beside, edge, failure, error) in cases {
        for (script, reaches) in [("false", failure), ("{{ undefined }}", error)] {
            let dot = format!(
                r#"max_node_visits=1; a [script="{script}"]; b; start -> a; a -> b [{edge}]; b -> exit; {beside}"#
            );
            let ran = Project::of_commands(&dot).run();
            assert_eq!(ran.json["path"][2] == "b", reaches, "{dot}\n{}", ran.stderr);
        }
    }
}

#[test]
fn a_failed_step_may_choose_a_plain_edge() {
    let project = reporting(
        "b; a -> b [label=Mend]; a -> exit [label=Done]; b -> exit",
        json!({"outcome": "fail", "preferred_label": "mend"}),
        0,
    );
    project.run().succeeds().walks("start a b exit").holds("failure_reason", Value::Null);
}

#[test]
fn diamonds_route_the_step_before_them_and_wash_nothing_away() {
    let diamonds = r#"node [shape=diamond, script=""]; g; h; start -> a -> g -> h"#;
    let with = |a: &str, rest: &str| {
        Project::of_commands(&format!("a [script=false, {a}]; b; {diamonds}; b -> exit; {rest}"))
    };
    with("", "h -> exit [label=Success]; h -> b [label=FAIL]")
        .run()
        .succeeds()
        .walks("start a g h b exit");
    with("", "h -> b")
        .run()
        .fails_at("a", "exit_code")
        .walks("start a g h")
        .holds("nodes.h.outcome", "fail");
    with("on_failure=continue", "h -> b").run().succeeds();
    with("retry_target=b", r#"h -> exit [condition="outcome=success"]"#)
        .run()
        .succeeds()
        .walks("start a g h b exit");
}

#[test]
fn a_failure_that_reaches_an_exit_fails_the_run_unless_it_was_accepted() {
    let with = |more: &str| {
        Project::of_commands(&format!(
            r#"a [script=false]; start -> a; a -> exit [condition="outcome=fail"]; {more}"#
        ))
    };
    with("").run().fails_at("a", "exit_code").walks("start a exit").says("exit_code=0");
    with("exit [exit_code=0]").run().succeeds();
    with("").orchestra("run p.dot --json --on-failure continue").succeeds();
    let ran =
        with(r#"exit [exit_code=10, report="Stuck: {{ tool.exit_code }}"]"#).orchestra("run p.dot");
    assert_eq!(ran.exits(10).stdout, "Stuck: 1\n");
}

#[test]
fn only_an_exit_ends_a_run_well() {
    Project::of_commands(r#"a; start -> a; a -> exit [condition="ready"]"#)
        .run()
        .fails_at("a", "no_route");
    Project::of_commands(r#"a; start -> a; start -> exit [condition="ready"]"#)
        .run()
        .fails_at("a", "dead_end");
    Project::with(r#"exit [report="{{ nothing }}"]; start -> exit"#)
        .run()
        .fails_at("exit", "template");
}

#[test]
fn retries_depend_on_who_asks_and_what_went_wrong() {
    let cases = [
        ("a [max_retries=2]", "fail", "xxx", "reported"),
        ("a [retry_policy=linear]", "fail", "xxx", "reported"),
        ("default_max_retries=2", "fail", "x", "reported"),
        ("default_max_retry=2", "retry", "xxx", "retries_exhausted"),
        ("default_max_retries=2; a [max_retries=0]", "retry", "x", "retries_exhausted"),
        ("a [max_retries=2]", "nonsense", "x", "status_file"),
    ];
    for (rules, outcome, tries, kind) in cases {
        let project = reporting(&format!("a -> exit; {rules}"), json!({"outcome": outcome}), 0);
        project
            .run()
            .fails_at("a", kind)
            .walks("start a")
            .holds("internal.retry_count.a", tries.len() - 1);
        assert_eq!(project.read("tries"), tries, "{rules}");
    }
    let project = reporting(
        "a -> exit; a [max_retries=1, allow_partial=true]",
        json!({"outcome": "retry"}),
        0,
    );
    project.run().succeeds().holds("nodes.a.outcome", "partial_success");
    reporting("a -> exit; a [allow_partial=true]", json!({"outcome": "retry"}), 7)
        .run()
        .fails_at("a", "retries_exhausted");
}

#[test]
fn a_backoff_grows_and_is_waited_out() {
    let project = Project::with("default_max_retries=2; a [prompt=Go]; start -> a -> exit");
    let transient = json!({"error": "rate_limit"});
    project
        .run_scripted(json!({"a": [transient, transient, "Done."]}))
        .succeeds()
        .walks("start a exit");
    let time = |turn: &Value| {
        turn["time"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_millisecond()
    };
    let ends = project.turns("step_ended");
    for (attempt, range) in [(1, 100..=300), (2, 200..=600)] {
        let retry_at = ends[attempt]["retry_at"].as_i64().unwrap();
        assert!(
            range.contains(&(retry_at - time(&ends[attempt])))
                && time(&ends[attempt + 1]) >= retry_at
        );
    }
    project.run_scripted(json!({"a": [{"error": "auth"}, "Done."]})).fails_at("a", "auth");
}

#[test]
fn what_the_edges_provide_for_is_routed_rather_than_retried() {
    let with = |edges: &str| {
        Project::with(&format!(
            r#"a [prompt=Go, max_retries=1]; b [prompt=Mend]; g [shape=diamond, set.n="{{{{ 1 }}}}"]; start -> a -> g; b -> exit; {edges}"#
        ))
    };
    let script =
        |first: &str| json!({"a": [format!("outcome: {first}"), "outcome: success"], "b": "Done."});
    let planned =
        r#"g -> exit [condition="outcome=success"]; g -> b [condition="outcome!=success && n=1"]"#;
    with(planned).run_scripted(script("fail")).walks("start a g b exit");
    with(planned).run_scripted(script("retry")).walks("start a g b exit");
    let unplanned = with(r#"g -> b [condition="outcome!=fail"]"#);
    for first in ["fail", "retry"] {
        unplanned.run_scripted(script(first)).succeeds().holds("nodes.a.outcome", "success");
    }
}

#[test]
fn an_unmet_goal_gate_turns_the_run_back_or_fails_it() {
    let with = |more: &str| {
        Project::of_commands(&format!(
            r#"work [script="printf x >> n"]; gate [script="test $(wc -c < n) -ge 2", goal_gate=true, on_failure=continue]; report
               start -> work -> gate -> report -> exit; {more}"#
        ))
    };
    with("gate [retry_target=gone, fallback_retry_target=work]")
        .run()
        .succeeds()
        .walks("start work gate report work gate report exit");
    with("")
        .run()
        .fails_at("gate", "goal_gate")
        .walks("start work gate report")
        .says("the steps after it too");
    with("gate [auto_status=true]; exit [exit_code=0]").run().fails_at("gate", "goal_gate");
    with("retry_target=exit; max_node_visits=0").run().fails_at("gate", "goal_gate");
    with("retry_target=report; exit [max_visits=2]")
        .run()
        .fails_at("exit", "loop_limit")
        .walks("start work gate report report report");
    reporting("a -> exit; a [goal_gate=true]", json!({"outcome": "skipped"}), 0)
        .run()
        .fails_at("a", "goal_gate");
}

#[test]
fn every_loop_ends() {
    let with = |more: &str| {
        Project::with(&format!(
            r#"spin [shape=diamond]; start -> spin -> spin; spin -> exit [condition="nodes.spin.visits > 40"]; {more}"#
        ))
    };
    for (more, visits) in
        [("", 25), ("max_node_visits=3", 3), ("max_node_visits=3; spin [max_visits=5]", 5)]
    {
        with(more).run().fails_at("spin", "loop_limit").holds("nodes.spin.visits", visits);
    }
    with("max_node_visits=0").run().succeeds();
    let project = with("");
    project
        .orchestra("run p.dot --json --max-visits 2")
        .fails_at("spin", "loop_limit")
        .says("--max-visits 4");
    project
        .orchestra("resume last --json --max-visits 50")
        .succeeds()
        .holds("nodes.spin.visits", 41);
}

#[test]
fn the_command_line_lifts_a_nodes_own_limit_only_to_resume_past_it() {
    let project = Project::of_commands(
        r#"a [max_visits=1]; b; start -> b; b -> b [weight=1, max_visits=3]; b -> a; a -> b [condition="nodes.a.visits=1"]; a -> exit"#,
    );
    project
        .orchestra("run p.dot --json --max-visits 10")
        .fails_at("a", "loop_limit")
        .says("--max-visits 2");
    project
        .orchestra("resume last --json --max-visits 2")
        .succeeds()
        .walks("start b b b a b a exit");
}

#[test]
fn an_edge_that_is_used_up_gives_way() {
    Project::of_commands("a; start -> a; a -> a [weight=1, max_visits=3]; a -> exit")
        .run()
        .walks("start a a a exit");
}

#[test]
fn a_restart_clears_the_context_but_not_the_counts() {
    let project = Project::of_commands(
        r#"loop_restart_persist_keys="context.kept"
           a [script="echo {{ kept | default('-') }} {{ lost | default('-') }} {{ who }} >> seen", set.kept=k, set.lost=l, set.who=changed, max_visits=2]
           start -> a; a -> a [loop_restart=true]; a -> exit [condition=never]"#,
    );
    project
        .orchestra("run p.dot --json who=me")
        .fails_at("a", "loop_limit")
        .holds("internal.loop_restart_count", 2);
    assert_eq!(project.read("seen"), "- - me\nk - me\n");
}

#[test]
fn a_status_file_is_heard_but_cannot_hide_an_exit_code_or_forge_a_result() {
    let forged =
        json!({"outcome": "success", "context_updates": {"score": 7, "nodes.start.outcome": "x"}});
    let ran = reporting("a -> exit; a [auto_status=true]", forged, 1).run();
    ran.fails_at("a", "exit_code").holds("score", 7).holds("nodes.start.outcome", "success");
    Project::of_commands("a [script=false, auto_status=true]; start -> a -> exit").run().succeeds();
    for script in [
        "echo nonsense > $KILROY_STAGE_STATUS_PATH",
        "mkfifo $ATTRACTOR_STAGE_DIR/status.json",
        "mkdir $ORCHESTRA_STATUS_FILE",
    ] {
        let ran =
            Project::of_commands(&format!(r#"a [script="{script}"]; start -> a -> exit"#)).run();
        assert!(
            ran.fails_at("a", "status_file")
                .file("a/status.json")
                .contains("\"outcome\": \"fail\"")
        );
    }
}

#[test]
fn an_earlier_attempts_status_file_never_counts() {
    let project = Project::of_commands(r#"a [script="@a.sh", max_retries=1]; start -> a -> exit"#)
        .file("a.sh", r#"test -e again && exit; touch again; echo '{"outcome": "fail"}' > "$ORCHESTRA_STATUS_FILE""#);
    project.run().succeeds();
}

#[test]
fn a_simulation_runs_nothing_and_takes_the_best_way_out() {
    let project = Project::with(
        r#"inputs=topic; write [prompt="On $topic, after {{ nodes.earlier.response }}", set.n="{{ n + 1 }}"]
           node [shape=parallelogram, script="touch ran"]; test; polish; give_up [shape=Msquare, exit_code=1]
           start -> write -> test -> write
           test -> give_up [condition="stuck"]; test -> exit [condition="outcome=fail"]
           test -> polish [condition="tool.last_line=PASS"]; polish -> exit"#,
    );
    let ran = project.orchestra("run p.dot --json --simulate");
    ran.succeeds().walks("start write test write test polish exit").says("succeeded (simulated)");
    assert!(ran.file("write/prompt.md").contains("On <topic>, after <nodes.earlier.response>"));
    assert!(!project.path("ran").exists());
}

#[test]
fn a_failure_names_the_edge_whose_visits_are_used_up() {
    let edges = r#"start -> a -> exit; a -> a [condition="outcome=fail", max_visits=2]"#;
    let ran = Project::of_commands(&format!("a [script=false]; {edges}")).run();
    ran.exits(1).says("`a -> a` has reached its max_visits of 2");
}
