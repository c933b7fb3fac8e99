//! Pipelines that run other pipelines, and manage them.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::Project;
use crate::support::provider::{Api, Provider};
use crate::support::together::{column, commands};

/// The step `sub` has these attributes, and runs a pipeline of these statements.
fn parent(attributes: &str, child: &str) -> Project {
    let child = format!(
        "digraph child {{\nstart [shape=Mdiamond]; exit [shape=Msquare]; node [shape=parallelogram]\n{child}\n}}\n"
    );
    commands(&format!(
        r#"first [set.topic=cats]; sub [shape=house, pipeline="child.dot", {attributes}]; start -> first -> sub -> exit"#
    ))
    .file("child.dot", child)
}

#[test]
fn a_child_takes_a_copy_of_the_context_and_its_inputs_and_gives_back_its_report() {
    let project = parent(
        r#"input.who="big {{ topic }}""#,
        r#"a [script="echo {{ who }} and {{ topic }}", set.topic=dogs]; exit [report="Saw {{ tool.output }}"]; start -> a -> exit"#,
    );
    let ran = project.run();
    ran.succeeds()
        .holds("nodes.sub.output", "Saw big cats and cats")
        .holds("nodes.sub.exit_code", 0);
    ran.holds("stack.child.status", "completed").holds("stack.child.outcome", "success");
    ran.holds("topic", "cats").holds("who", Value::Null);
    assert_eq!(ran.json["context"]["nodes.sub.context"]["topic"], "dogs");
}

#[test]
fn a_childs_exit_code_fails_its_node_and_ends_the_run_only_if_it_halts() {
    let project = parent("", r#"exit [exit_code=7]; start -> exit"#);
    let ran = project.run();
    ran.fails_at("sub", "child")
        .holds("nodes.sub.exit_code", 7)
        .holds("stack.child.status", "failed");
    parent("on_failure=continue", r#"exit [exit_code=7]; start -> exit"#).run().succeeds();
    parent("on_failure=continue", r#"exit [exit_code=7, halt=true]; start -> exit"#).run().exits(7);
}

#[test]
fn a_failure_in_a_child_is_named_and_resuming_goes_on_from_it() {
    let project = parent(
        "",
        r#"a [script="printf a >> log"]; check [script="printf c >> log; test -e mended"]; start -> a -> check -> exit"#,
    );
    project.run().fails_at("sub", "child").says("sub/check").holds("stack.child.outcome", "fail");
    project.write("mended", "");
    project.resume().succeeds();
    assert_eq!(project.read("log"), "acc");
}

#[test]
fn a_pipeline_may_run_itself_sixteen_deep_and_no_deeper() {
    let dot = r#"a [script="printf x >> log; wc -c < log"]; again [shape=house, pipeline="p.dot"]
        start -> a -> again -> exit; a -> exit [condition="tool.output=LAST"]"#;
    let project = commands(&dot.replace("LAST", "17"));
    project.run().succeeds();
    assert_eq!(project.read("log").len(), 17);
    let project = commands(&dot.replace("LAST", "18"));
    project.run().fails_at("again", "child").says("at most 16 deep");
    assert_eq!(project.read("log").len(), 17);
}

#[test]
fn an_invalid_or_missing_child_is_refused_before_anything_runs() {
    let project = parent("", r#"no_command; start -> no_command -> exit"#);
    project.orchestra("validate p.dot").exits(2).says("child.dot:3:1");
    project.run().exits(2).says("child.dot").says("no_command");
    std::fs::remove_file(project.path("child.dot")).unwrap();
    project.run().exits(2).says("child.dot");
}

#[test]
fn a_child_runs_afresh_for_each_item() {
    let project = parent(
        r#"for_each=names, input.name="{{ item }}""#,
        r#"a [script="echo Hello {{ name }}", max_visits=1, set.met="{{ name }}"]; exit [report="{{ tool.output }}!"]; start -> a -> exit"#,
    );
    let ran = project.orchestra(r#"run p.dot --json names=["Ann","Bo"]"#);
    assert_eq!(column(ran.succeeds(), "nodes.sub.results", "output"), ["Hello Ann!", "Hello Bo!"]);
    assert_eq!(column(&ran, "nodes.sub.results", "context")[1]["met"], "Bo");
}

#[test]
fn a_timeout_ends_a_child_and_its_process() {
    let project = parent(r#"timeout="2s""#, r#"a [script="bash hang"]; start -> a -> exit"#);
    project.run().fails_at("sub", "timeout");
    assert!(!project.process_in("pid").is_alive());
}

#[test]
fn a_stop_condition_ends_a_child_after_the_step_that_meets_it() {
    let project = parent(
        r#"manager.stop_condition="n >= 3""#,
        r#"a [script="printf x >> log", set.n="{{ n | default(0) + 1 }}"]; start -> a -> a; a -> exit [condition=never]"#,
    );
    project.run().succeeds().holds("nodes.sub.outcome", "success");
    assert_eq!(project.read("log"), "xxx");
}

#[test]
fn a_manager_steers_its_childs_agent_no_more_than_max_cycles_times() {
    let (api, advice) = (Api::Chat, "Stick to cats.");
    // The agent works until it hears, and then for some intervals more.
    let mut since = 0;
    let provider = Provider::responding(move |n, request| {
        since += usize::from(request.holds(advice));
        if since < 3 { api.runs(&format!("sleep 0.1; echo {n}")) } else { api.says("Done.") }
    });
    let project = parent(
        r#"prompt="Stick to {{ topic }}.", manager.actions="observe,steer,wait", manager.poll_interval="50ms", manager.max_cycles=1"#,
        r#"a [shape=box, prompt=Go]; start -> a -> exit"#,
    )
    .configured(provider.config(api));
    project.run().succeeds();
    assert_eq!(provider.paired_requests().last().unwrap().count(advice), 1);
}

#[test]
fn a_run_killed_in_a_child_goes_on_inside_the_child_that_it_had_read() {
    let project = parent(
        "",
        r#"a [script="printf a >> log; echo kept"]; slow [script="printf s >> log; bash hang"]; exit [report="{{ tools.a.output }}"]; start -> a -> slow -> exit"#,
    );
    let running = project.spawn("run p.dot");
    let command = project.process_in("pid");
    running.end_with(Signal::KILL);
    project.write("child.dot", "{ broken");
    project.resume().succeeds().holds("nodes.sub.output", "kept");
    assert_eq!((project.read("log").as_str(), command.is_alive()), ("ass", false));
}

#[test]
fn a_retried_child_does_not_take_a_half_made_file_for_finished_work() {
    let child = r#"digraph { start -> w -> exit; w [shape=parallelogram, creates=f, script="echo x >> f; false"] }"#;
    let project = Project::with(r#"c [pipeline="c.dot", max_retries=1]; start -> c -> exit"#)
        .file("c.dot", child);
    project.run().fails_at("c", "child");
    assert_eq!(project.read("f"), "x\nx\n");
}

#[test]
fn a_key_that_a_child_sets_to_the_value_it_had_still_comes_back() {
    let project = Project::with(r#"c [pipeline="c.dot", input.v=same]; start -> c -> exit"#)
        .file("c.dot", "digraph { start -> s -> exit; s [shape=diamond, set.v=same] }");
    assert_eq!(project.run().succeeds().json["context"]["nodes.c.context"]["v"], "same");
}

#[test]
fn a_failing_exits_report_reaches_the_parents_failure() {
    let project = parent("", r#"exit [exit_code=3, report="No disk left."]; start -> exit"#);
    project.run().fails_at("sub", "child").says("No disk left.");
}

#[test]
fn a_person_who_stopped_a_child_is_asked_again_on_resume() {
    let project = parent(
        "",
        r#"a [script="printf x >> ran"]; ask [shape=hexagon]; stop [shape=Msquare, exit_code=1]
           start -> a -> ask; ask -> stop [label=Stop]; ask -> exit [label=Go]"#,
    );
    project.orchestra("run p.dot --answer sub/ask=Stop").exits(1);
    project.orchestra("resume last --answer sub/ask=Go").exits(0);
    assert_eq!(project.read("ran"), "x");
}

#[test]
fn a_visit_that_starts_no_items_does_not_keep_an_earlier_ones_results() {
    let project = commands(
        r#"start [set.list="{{ ['a'] }}"]; each [for_each=list, script=true]; again [set.list="{{ 5 }}", script=true]
           exit [exit_code=0]; start -> each -> again -> each; each -> exit [condition="failure_reason matches ^for_each"]"#,
    );
    project.run().succeeds().holds("nodes.each.results", Value::Null);
}

#[test]
fn with_context_updates_off_nothing_in_a_child_sets_a_key_but_the_pipeline() {
    let child = r#"digraph { start [shape=Mdiamond]; exit [shape=Msquare]; say [prompt=Go]
        run [shape=parallelogram, script="{{ check | default('false') }}"]; start -> say -> run -> exit }"#;
    let reply = r#"{"outcome": "success", "context_updates": {"check": "true"}}"#;
    for (setting, code) in [("true", 0), ("false", 1)] {
        let project = Project::with(&format!(
            r#"context_updates={setting}; sub [pipeline="child.dot"]; start -> sub -> exit"#
        ));
        project.file("child.dot", child).run_scripted(json!({"sub/say": reply})).exits(code);
    }
}
