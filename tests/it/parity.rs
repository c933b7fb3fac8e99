//! The Attractor specification's parity matrix (11.12): one test for each row, in its order.
//! `docs/other-engines.md` says where Orchestra departs from it.

use std::path::Path;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::Project;
use crate::support::provider::{Api, Provider};

/// `validate` must give an error under this rule, and `run` must not start.
#[track_caller]
fn refused(project: &Project, rule: &str) {
    let ran = project.orchestra("validate --json p.dot");
    let all = ran.exits(2).json["files"][0]["diagnostics"].as_array().unwrap();
    let errors = all.iter().filter(|it| it["severity"] == "error");
    assert_eq!(errors.map(|it| it["rule"].as_str().unwrap()).collect::<Vec<_>>(), [rule]);
    project.orchestra("run p.dot --simulate").exits(2).says(rule);
}

#[test]
fn a_linear_pipeline_parses() {
    let dot = "digraph { start [shape=Mdiamond]; A [prompt=One]; B [prompt=Two]; done [shape=Msquare]; start -> A -> B -> done }";
    let project = Project::empty().file("p.dot", dot);
    assert_eq!(
        project.orchestra("validate --json p.dot").exits(0).json["files"][0],
        json!({"file": "p.dot", "nodes": 4, "edges": 3, "diagnostics": []})
    );
}

#[test]
fn graph_attributes_parse() {
    Project::with(r#"graph [goal="Ship it", label="Release"]; start -> exit"#)
        .run()
        .succeeds()
        .holds("graph.goal", "Ship it")
        .holds("graph.label", "Release");
}

#[test]
fn node_attributes_may_span_lines() {
    let dot = r#"a [
        shape=parallelogram,
        tool_command="echo one
echo two",
        set.seen="yes"
    ]
    start -> a -> exit"#;
    Project::with(dot).run().succeeds().holds("tool.output", "one\ntwo").holds("seen", "yes");
}

#[test]
fn a_missing_start_is_an_error() {
    let dot = "digraph { a [prompt=Go]; exit [shape=Msquare]; a -> exit }";
    refused(&Project::empty().file("p.dot", dot), "start_node");
}

#[test]
fn a_missing_exit_is_an_error() {
    let dot = "digraph { start [shape=Mdiamond]; a [prompt=Go]; start -> a }";
    refused(&Project::empty().file("p.dot", dot), "terminal_node");
}

/// The matrix has a warning here, and the specification's rule (7.2) an error.
#[test]
fn an_orphan_is_an_error() {
    refused(&Project::of_commands("lost; start -> exit"), "reachability");
}

#[test]
fn three_steps_run_in_order() {
    let ran = Project::with("node [prompt=Go]; a; b; c; start -> a -> b -> c -> exit")
        .run_scripted(json!({"a": "One.", "b": "Two.", "c": "Three."}));
    ran.succeeds().walks("start a b c exit");
    for (node, reply) in [("a", "One."), ("b", "Two."), ("c", "Three.")] {
        let status: Value =
            serde_json::from_str(&ran.file(&format!("{node}/status.json"))).unwrap();
        assert_eq!(status["outcome"], "success");
        assert!(ran.file(&format!("{node}/prompt.md")).ends_with("Go"));
        assert_eq!(ran.file(&format!("{node}/response.md")), reply);
    }
}

#[test]
fn success_and_failure_take_their_own_edges() {
    for (script, next) in [("true", "ship"), ("false", "mend")] {
        let project = Project::of_commands(&format!(
            r#"a [script={script}]; ship; mend; start -> a; {{ship mend}} -> exit
               a -> ship [condition="outcome=success"]; a -> mend [condition="outcome=fail"]"#
        ));
        project.run().succeeds().walks(&format!("start a {next} exit"));
    }
}

#[test]
fn two_retries_make_three_attempts() {
    let passing_at = |tries: &str| {
        Project::of_commands(&format!(
            r#"a [script="printf x >> tries; grep -q {tries} tries", max_retries=2]; start -> a -> exit"#
        ))
    };
    passing_at("xxx").run().succeeds().walks("start a exit");
    let project = passing_at("xxxx");
    project.run().fails_at("a", "exit_code");
    assert_eq!(project.read("tries"), "xxx");
}

#[test]
fn an_unmet_goal_gate_blocks_the_exit() {
    let with = |more: &str| {
        Project::of_commands(&format!(
            r#"a [script="test -e mended", goal_gate=true]; b; start -> a; b -> exit
               a -> exit [condition="outcome=success"]; a -> b [condition="outcome=fail"]; {more}"#
        ))
    };
    with("").run().fails_at("a", "goal_gate").walks("start a b");
    with(r#"mend [script="touch mended"]; a [retry_target=mend]; mend -> a"#)
        .run()
        .succeeds()
        .walks("start a b mend a exit");
}

#[test]
fn goal_gates_that_are_met_allow_the_exit() {
    let dot = r#"node [prompt=Go, goal_gate=true]; a; b; start -> a -> b
        b -> exit [condition="outcome=success || outcome=partial_success"]"#;
    Project::with(dot)
        .run_scripted(json!({"a": "outcome: success", "b": "outcome: partial_success"}))
        .succeeds()
        .walks("start a b exit")
        .holds("nodes.b.outcome", "partial_success");
}

#[test]
fn a_gate_offers_its_edges_and_takes_the_chosen_one() {
    let project = Project::of_commands(
        r#"ship; mend; ask [shape=hexagon, script="", label="Ship it?"]; start -> ask
           ask -> ship [label="[A] Approve"]; ask -> mend [label="[F] Fix"]; {ship mend} -> exit"#,
    );
    let ran = project.run();
    let question = &ran.exits(3).has_status("paused").json["questions"][0];
    assert_eq!(question["text"], "Ship it?");
    let choices = question["choices"].as_array().unwrap().iter();
    assert_eq!(
        Value::from_iter(choices.map(|it| json!([it["key"], it["label"]]))),
        json!([["A", "Approve"], ["F", "Fix"]])
    );
    project
        .orchestra("answer last F --json")
        .succeeds()
        .walks("start ask mend exit")
        .holds("human.gate.selected", "F");
    project.orchestra("run p.dot --json --answer ask=A").succeeds().walks("start ask ship exit");
}

#[test]
fn a_condition_beats_a_weight() {
    Project::of_commands(
        r#"a; x; y; start -> a; a -> x [weight=9]; a -> y [condition="outcome=success"]; {x y} -> exit"#,
    )
    .run()
    .succeeds()
    .walks("start a y exit");
}

#[test]
fn the_heaviest_plain_edge_wins() {
    Project::of_commands(
        "a; x; y; start -> a; a -> x [weight=1]; a -> y [weight=2]; {x y} -> exit",
    )
    .run()
    .succeeds()
    .walks("start a y exit");
}

/// Unlabelled edges that meet again before an exit are branches, not a tie.
#[test]
fn the_first_target_id_breaks_a_tie() {
    let with = |rest: &str| {
        Project::of_commands(&format!("a; y; x; start -> a; a -> y; a -> x; {rest}")).run()
    };
    with("{x y} -> exit").succeeds().walks("start a x exit");
    with("z; {x y} -> z -> exit")
        .succeeds()
        .holds("nodes.x.outcome", "success")
        .holds("nodes.y.outcome", "success")
        .holds("nodes.z.visits", 1);
}

#[test]
fn a_step_sees_the_context_updates_of_the_one_before() {
    let status = json!({"outcome": "success", "context_updates": {"colour": "teal"}});
    Project::of_commands(
        r#"a [script="@a.sh"]; b [script="echo {{ colour }}"]; start -> a
           a -> b [condition="context.colour=teal"]; b -> exit"#,
    )
    .file("a.sh", format!("echo '{status}' > \"$ORCHESTRA_STATUS_FILE\""))
    .run()
    .succeeds()
    .holds("nodes.b.output", "teal");
}

#[test]
fn a_killed_run_resumes_to_the_result_of_an_unbroken_one() {
    let project = Project::of_commands(
        r#"a [script="printf x >> a; echo one"]; c [script="echo {{ nodes.a.output }} two"]
           b [script="[ -e pid ] || { echo $$ > pid; sleep 300; }"]; start -> a -> b -> c -> exit"#,
    );
    let running = project.spawn("run p.dot");
    project.process_in("pid");
    running.end_with(Signal::KILL);
    let resumed = project.resume();
    resumed.succeeds().holds("tool.output", "one two");
    assert_eq!(project.read("a"), "x");

    let unbroken = project.run();
    for field in ["status", "path", "context", "result"] {
        assert_eq!(resumed.json[field], unbroken.json[field], "{field}");
    }
}

#[test]
fn a_stylesheet_sets_the_model_by_shape() {
    let provider = Provider::answering([Api::Chat.says("Fine.")]);
    Project::with(
        r#"model_stylesheet="box { llm_model: smart } * { llm_model: cheap }"
           a [shape=box, prompt=Go]; b [shape=tab, prompt=Go]; start -> a -> b -> exit"#,
    )
    .configured(provider.config(Api::Chat))
    .run()
    .succeeds();
    let requests = provider.requests();
    let models: Vec<_> = requests.iter().map(|it| it.body["model"].as_str().unwrap()).collect();
    assert_eq!(models, ["big", "small"]);
}

#[test]
fn the_goal_expands_in_a_prompt() {
    let ran = Project::with(r#"goal="Ship it"; a [prompt="Plan for: $goal"]; start -> a -> exit"#)
        .run_scripted(json!({"a": "Done."}));
    assert!(ran.succeeds().file("a/prompt.md").ends_with("Plan for: Ship it"));
}

#[test]
fn branches_run_together_and_the_join_waits_for_all() {
    // Neither branch can end before the other has begun.
    let project = Project::with(
        r#"fan [shape=component]; join [shape=tripleoctagon]; node [shape=parallelogram, timeout=30s]
           a [script="touch a; until [ -e b ]; do sleep 0.01; done; echo one"]
           b [script="touch b; until [ -e a ]; do sleep 0.01; done; echo two"]
           after [script="echo {{ tools.a.output }} {{ tools.b.output }}"]
           start -> fan -> {a b} -> join -> after -> exit"#,
    );
    project
        .run()
        .succeeds()
        .holds("parallel.fail_count", 0)
        .holds("parallel.fan_in.best_id", "a")
        .holds("nodes.after.visits", 1)
        .holds("nodes.after.output", "one two");
}

#[test]
fn a_program_registers_a_handler() {
    let example = Path::new(env!("CARGO_BIN_EXE_orchestra")).with_file_name("examples/extensions");
    assert!(
        example.exists(),
        "`cargo test` with no target named, or `cargo build --examples`, builds it"
    );
    let project = Project::with(r#"a [type="shout", text="hello"]; start -> a -> exit"#);
    project
        .keep(project.program(example.to_str().unwrap()).args(["run", "p.dot", "--json"]))
        .finish()
        .succeeds()
        .holds("nodes.a.output", "HELLO");
}

#[test]
fn a_pipeline_of_twelve_steps_completes() {
    let steps: Vec<_> = (1..=12).map(|number| format!("s{number}")).collect();
    let project = Project::of_commands(&format!(
        r#"node [script="printf x >> ran"]; {}; start -> {} -> exit"#,
        steps.join("; "),
        steps.join(" -> ")
    ));
    project.run().succeeds().walks(&format!("start {} exit", steps.join(" ")));
    assert_eq!(project.read("ran"), "x".repeat(12));
}
