//! `orchestra test`: what a case's script reaches, and what it starts from.

use serde_json::{Value, json};

use crate::support::together::commands;
use crate::support::{Project, Ran, repository};

/// Runs `p.test.yaml`, which has these cases for `p.dot`.
fn test(project: &Project, cases: &str) -> Ran {
    project.write("p.test.yaml", format!("pipeline: p.dot\ncases:\n{cases}"));
    project.orchestra("test --json")
}

#[track_caller]
fn passes(project: &Project, cases: &str) {
    let ran = test(project, cases);
    assert_eq!(ran.code, Some(0), "{:#}\n{}", ran.json["cases"], ran.stderr);
}

#[track_caller]
fn error_of(ran: &Ran, case: usize) -> &str {
    ran.exits(1).json["cases"][case]["error"].as_str().expect(&ran.stdout)
}

fn child(statements: &str) -> String {
    format!("digraph child {{ start [shape=Mdiamond]; exit [shape=Msquare]; {statements} }}")
}

#[test]
fn every_shipped_pipeline_has_tests_that_take_all_its_edges() {
    let (project, folder) = (Project::empty(), repository().join("pipelines"));
    let names = folder.read_dir().unwrap().map(|it| it.unwrap().file_name().into_string().unwrap());
    let names: Vec<_> = names.collect();
    for name in names.iter().filter_map(|it| it.strip_suffix(".dot")) {
        let is_its_test = |it: &String| it.starts_with(name) && it.ends_with(".test.yaml");
        assert!(names.iter().any(is_its_test), "{name}.dot has no test");
    }
    let mut command = project.program("orchestra");
    let ran = project.keep(command.args(["test", "--all-edges"]).arg(&folder)).finish();
    assert_eq!(ran.code, Some(0), "{}{}", ran.stderr, ran.stdout);
    // A test of that name could be for some other pipeline.
    for name in names.iter().filter(|it| it.ends_with(".dot")) {
        ran.prints(&format!("{name}: every edge was taken"));
    }
}

#[test]
fn one_case_scripts_models_a_command_and_a_gate() {
    let project = Project::with(
        r#"plan [prompt=Plan]; fix [prompt="Fix it", max_visits=3]; review [prompt=Review, max_retries=1]
        check [shape=parallelogram, script="[ $(sh add.sh) = 3 ] || { echo expected 3; exit 1; }"]
        approve [shape=hexagon]; deploy [shape=parallelogram, script="exit 7"]
        start -> plan -> fix -> check; check -> fix [condition="outcome=fail"]
        check -> review [condition="outcome=success"]; review -> approve; deploy -> exit
        approve -> deploy [label="[A] Approve"]; approve -> exit [label="[R] Reject"]"#,
    );
    passes(
        &project,
        r#"
  - name: a failing check sends the agent back
    inputs: {goal: Fix add}
    files: {add.sh: "echo 0"}
    nodes:
      plan: Change the constant.
      fix:
        - reply: Nothing to do.
        - calls: [{tool: write-file, path: add.sh, content: "echo 3"}]
          reply: Fixed.
      deploy: [{exit: 0, output: ok}]
      approve: [{answer: A}]
      review: [{error: rate_limit}, {reply: '{"outcome": "success"}'}]
    expect:
      status: succeeded
      visits: {fix: 2}
      context: {tool.exit_code: 0}
      files: {add.sh: "echo 3"}
      prompts: {fix: expected 3}"#,
    );
}

#[test]
fn a_missing_reply_is_an_error_even_if_the_pipeline_routes_round_it() {
    let project = Project::with(
        r#"a [prompt=Go]; mend [shape=parallelogram, script=true]
        start -> a -> exit; a -> mend [condition="outcome=fail"]; mend -> exit"#,
    );
    let ran = test(&project, "- {name: unscripted, expect: {status: succeeded}}");
    assert!(error_of(&ran, 0).contains("`a`"), "{}", ran.stdout);
    passes(&Project::agent(""), "- {name: on purpose, expect: {failure: 'a: script'}}");
}

#[test]
fn a_failure_that_only_mentions_a_script_does_not_excuse_a_missing_reply() {
    let project = Project::with(
        r#"a [prompt=Go]; run_script [shape=parallelogram, script=false]
        start -> a -> run_script -> exit; a -> run_script [condition="outcome=fail"]"#,
    );
    let ran = test(&project, "- {name: unscripted, expect: {failure: run_script}}");
    assert!(error_of(&ran, 0).contains("`a`"), "{}", ran.stdout);
}

#[test]
fn scripts_reach_branches_items_and_children() {
    let project = Project::with(
        r#"inputs=names; fan [shape=component]; join [shape=tripleoctagon]; left [prompt=L]; right [prompt=R]
        each [prompt="Greet {{ item.id }}", for_each=names, max_parallel=3]
        one [pipeline="child.dot"]; two [pipeline="child.dot"]
        exit [report="{{ nodes.left.response }} {{ nodes.right.response }} {{ nodes.each.results | map(attribute='output') | join(',') }} {{ nodes.one.output }} {{ nodes.two.output }}"]
        start -> fan -> {left right} -> join -> each -> one -> two -> exit"#,
    );
    passes(
        &project.file("child.dot", child("inner [prompt=Inside]; start -> inner -> exit")),
        r#"
- name: each has its own reply
  inputs: {names: '[{"id": "ada"}, {"id": "bob"}, {"id": "cy"}]'}
  nodes: {left: port, right: starboard, each: hello, "each[bob]": hi, inner: any, two/inner: second}
  expect:
    stdout: {equals: "port starboard hello,hi,hello any second"}
    visits: {inner: 2, two/inner: 1}
    prompts: {one/inner: Inside, right: R}"#,
    );
}

#[test]
fn an_entry_for_an_item_that_never_ran_does_not_pass_unnoticed() {
    let project = Project::with("inputs=names; a [prompt=Go, for_each=names]; start -> a -> exit");
    let cases = r#"- {name: it, inputs: {names: '["ada", "bob"]'}, nodes: {a: Hi, "a[bbo]": Ho}}"#;
    assert!(error_of(&test(&project, cases), 0).contains("a[bbo]"));
}

#[test]
fn an_agent_takes_several_turns_and_its_tools_really_run() {
    passes(
        &Project::agent(""),
        r#"
- name: three turns
  files: {count: "1"}
  nodes:
    a:
      turns:
        - calls: [{tool: edit-file, path: count, old_text: "1", new_text: "2"}]
        - calls: [{tool: shell, command: "mv count moved"}]
      reply: Done.
  expect: {files: {moved: {equals: "2"}}, absent: [count], stdout: Done.}"#,
    );
}

#[test]
fn a_case_starts_afresh_unless_it_comes_after_another() {
    for workspace in ["here", "worktree"] {
        let project = Project::of_commands(&format!(
            r#"workspace={workspace}; a [script="printf x >> marks; rm -f gone"]; start -> a -> exit"#
        ));
        passes(
            &project,
            "
- {name: first, files: {gone: soon}, expect: {files: {marks: {equals: x}}}}
- {name: second, after: first, expect: {files: {marks: {equals: xx}}, absent: [gone]}}
- {name: third, after: second, files: {new: n}, expect: {files: {marks: {equals: xxx}, new: n}}}
- {name: sibling, after: first, expect: {files: {marks: {equals: xx}}}}
- {name: alone, expect: {files: {marks: {equals: x}}}}",
        );
    }
}

#[test]
fn a_case_that_comes_after_a_failed_one_fails_too() {
    let project = Project::of_commands("a; start -> a -> exit");
    let ran = test(&project, "- {name: one, expect: {status: failed}}\n- {name: two, after: one}");
    assert_eq!(error_of(&ran, 1), "it comes after `one`, which failed");
}

#[test]
fn a_worktree_pipeline_merges_its_branches_in_the_cases_own_repository() {
    let project = Project::with(
        "workspace=worktree; fan [shape=component]; join [shape=tripleoctagon]; a [prompt=A]; b [prompt=B]
        start -> fan -> {a b} -> join -> exit",
    );
    passes(
        &project,
        "
- name: both edits arrive
  nodes:
    a: {calls: [{tool: write-file, path: a.txt, content: from a}]}
    b: {calls: [{tool: write-file, path: b.txt, content: from b}]}
  expect:
    files: {a.txt: from a, b.txt: from b}
    commands: {git branch --show-current: orchestra/}",
    );
}

#[test]
fn nobody_waits_for_a_wait_a_backoff_or_a_gates_timeout() {
    let project = Project::with(
        r#"nap [shape=insulator, duration="2d"]; flaky [prompt=Go, retry_policy=patient, max_retries=8]
        gate [shape=hexagon, timeout="3h", human.default_choice=late]; late [shape=diamond]
        start -> nap -> flaky -> gate; gate -> exit [label=Now]; gate -> late [label=Late]; late -> exit"#,
    );
    let flaky = Value::from_iter(vec![json!({"error": "rate_limit"}); 8]);
    passes(
        &project,
        &format!(
            "
- name: it takes days
  options: {{timeout: 30s}}
  nodes: {{flaky: [{flaky}, At last.]}}
  expect: {{path: [start, nap, flaky, gate, late, exit]}}"
        ),
    );
}

#[test]
fn a_childs_timeout_passes_on_the_virtual_clock() {
    let project =
        Project::with(r#"sub [pipeline="child.dot", timeout="1h"]; start -> sub -> exit"#);
    passes(
        &project
            .file("child.dot", child("work [prompt=Go, timeout=\"1d\"]; start -> work -> exit")),
        "
- {name: in time, options: {timeout: 30s}, nodes: {work: {takes: 59m, reply: Done.}}}
- name: too slow
  options: {timeout: 30s}
  nodes: {work: {takes: 61m, reply: Done.}}
  expect: {failure: 'sub: timeout'}",
    );
}

#[test]
fn a_step_that_takes_longer_than_its_own_timeout_times_out() {
    passes(
        &Project::agent("timeout=\"10m\""),
        "- {name: slow, nodes: {a: {takes: 1h, reply: Late.}}, expect: {failure: 'a: timeout'}}",
    );
}

#[test]
fn the_shorter_wait_wins_a_race() {
    let race = |statements: &str| {
        Project::with(&format!(
            "fan [shape=component, join_policy=first_success]; join [shape=tripleoctagon]
            {statements}; start -> fan -> {{a b}} -> join -> exit"
        ))
    };
    for (a, b, winner) in [("2d", "1d", "b"), ("1d", "2d", "a")] {
        let rest = format!(
            "options: {{timeout: 30s}}, expect: {{context: {{parallel.fan_in.best_id: {winner}}}}}"
        );
        let waits = format!(r#"node [shape=insulator]; a [duration="{a}"]; b [duration="{b}"]"#);
        passes(&race(&waits), &format!("- {{name: waits, {rest}}}"));
        let nodes = json!({"a": {"takes": a, "exit": 0}, "b": {"takes": b, "exit": 0}});
        passes(
            &race(r#"node [shape=parallelogram, script=false, timeout="3d"]; a; b"#),
            &format!("- {{name: stubs, nodes: {nodes}, {rest}}}"),
        );
    }
}

#[test]
fn the_clock_does_not_jump_past_a_command_that_is_really_running() {
    let project = Project::of_commands(
        r#"fan [shape=component, join_policy=first_success]; join [shape=tripleoctagon]
        nap [shape=insulator, duration="1h"]; work; start -> fan -> {nap work} -> join -> exit"#,
    );
    passes(&project, "- {name: race, expect: {context: {parallel.fan_in.best_id: work}}}");
}

#[test]
fn a_case_that_hangs_is_stopped() {
    let project = Project::of_commands(r#"a [script="sleep 60"]; start -> a -> exit"#);
    let ran = test(&project, "- {name: hangs, options: {timeout: 200ms}}");
    assert!(error_of(&ran, 0).contains("still running"), "{}", ran.stdout);
}

#[test]
fn cases_run_at_once() {
    let project = commands(
        r#"a [script="cd \"$MEET\"; touch {{ me }}; bash await a b c"]; inputs=me; start -> a -> exit"#,
    );
    let cases = ["a", "b", "c"].map(|it| json!({"name": it, "inputs": {"me": it}}));
    project.write("p.test.yaml", json!({"pipeline": "p.dot", "cases": cases}).to_string());
    project
        .bash("export MEET=~/.cache; mkdir $MEET; cp await $MEET; orchestra test --jobs 3")
        .exits(0)
        .prints("3 passed, 0 failed");
}
