//! A typo stops a run before it starts, and an honest pipeline that only resembles one does not.

use orchestra::{Context, Error, Handler, Node, Orchestra, Outcome, async_trait};

use crate::support::Project;
use crate::validation::found;

/// An LLM step `a`, then a command `t`.
fn project(statements: &str) -> Project {
    Project::with(&format!(
        "a [prompt=Go]; t [shape=parallelogram, script=make]; start -> a -> t -> exit\n{statements}"
    ))
}

/// With `right` for `???` there is no finding. With `wrong` there is one error, whose fix has `hint`.
#[track_caller]
fn refuses(rule: &str, statements: &str, [wrong, right]: [&str; 2], hint: &str) {
    assert_eq!(found(&project(&statements.replace("???", right))), "", "{right}");
    let project = project(&statements.replace("???", wrong));
    assert_eq!(found(&project), format!("error {rule}"), "{wrong}");
    let ran = project.run();
    let help = ran.exits(2).stderr.lines().find(|line| line.contains("= help"));
    assert!(help.is_some_and(|help| help.contains(hint)), "{wrong}: {}", ran.stderr);
    assert!(project.has_no_home(), "{wrong}: the run started");
}

#[track_caller]
fn corrects(rule: &str, statements: &str, wrong: &str, right: &str) {
    refuses(rule, statements, [wrong, right], &format!("did you mean `{right}`?"));
}

#[track_caller]
fn finds(cases: &[(&str, &str)]) {
    for (statements, expected) in cases {
        assert_eq!(found(&project(statements)), *expected, "{statements}");
    }
}

#[test]
fn a_misspelt_shape_or_type_is_an_error() {
    corrects("type_known", "a [shape=???]", "hexagone", "hexagon");
    corrects("type_known", "a [shape=???]", "dimond", "diamond");
    corrects("type_known", "a [type=???]", "wait.humna", "wait.human");
    corrects("type_known", "a [type=???]", "human", "wait.human");
    corrects("type_known", "a [???]", "type=hexagon", "shape=hexagon");
    finds(&[
        ("a [shape=octagon]", "warning type_known"),
        ("a [shape=square]", "warning type_known"),
        ("a [type=review]", "warning type_known"),
    ]);
}

#[test]
fn a_misspelt_attribute_is_an_error() {
    let rule = "unknown_attribute";
    corrects(rule, r#"a -> exit [???="outcome=fail", label=No]"#, "conditon", "condition");
    corrects(rule, "???=worktree", "workspce", "workspace");
    corrects(rule, "retry_target=a; t [???=true]", "goalGate", "goal_gate");
    corrects(rule, "t [???=2]", "max_retry", "max_retries");
    corrects(rule, "a [???=shell]", "tool", "tools");
    corrects(rule, "a [???=hexagon]", "shpae", "shape");
    corrects(rule, "a [???=1]", "sett.n", "set.n");
    refuses(rule, "???", ["a [workspce=worktree]", ""], "`workspace`, it belongs on the graph");
    refuses("ignored_attribute", "subgraph { ??? }", ["workspce=worktree", ""], "`workspace`");
    corrects("ignored_attribute", "subgraph { ???=Review; a }", "lable", "label");
}

#[test]
fn other_attributes_are_at_most_warnings() {
    finds(&[
        ("a [agent_tool=claude]", "warning unknown_attribute"),
        ("a [agent_mode=interactive]", "warning unknown_attribute"),
        ("a [description=Plans]", "warning unknown_attribute"),
        (r#"a [condition="outcome=success"]"#, "warning unknown_attribute"),
        ("title=Release", "warning unknown_attribute"),
        ("start [prompt=Begin]", "warning ignored_attribute"),
        ("exit [prompt=Done]", "warning ignored_attribute"),
        ("exit [goal_gate=false]", ""),
        ("a [labelloc=t, fontcolor=red]", ""),
        (r#"workspaces="x, y"; timeout=5; a [prompt="{{ workspaces }} $timeout"]"#, ""),
        ("node [llm_model=smart, tools=none]; b [shape=diamond]; a -> b [label=x]; b -> t", ""),
        (r#"model_stylesheet="* { llm_model: smart }""#, ""),
    ]);
}

#[test]
fn a_known_attribute_where_it_has_no_effect_is_an_error() {
    let rule = "ignored_attribute";
    refuses(rule, "???", ["tools=shell", "a [tools=shell]"], "belongs on a node");
    refuses(rule, "???", ["max_cost=5", ""], "--max-cost");
    refuses(rule, "???=2", ["max_retries", "default_max_retries"], "default_max_retries");
    refuses(rule, "???", ["a [workspace=worktree]", "workspace=worktree"], "the graph");
    refuses(rule, "??? [timeout=5s, label=Stop]", ["a -> exit", "a"], "a node");
    refuses(rule, "??? [llm_model=smart]", ["t", "a"], "an LLM step");
    refuses(rule, "t [max_items=3???]", ["", ", for_each=files"], "for_each");
    refuses(rule, "subgraph { ??? }", ["timeout=5s", "node [timeout=5s]"], "node [timeout=");
    // Reading a command's output is no use of an attribute named `tools`.
    finds(&[(r#"tools=none; a [prompt="{{ tools.t.output }}"]"#, "error ignored_attribute")]);
}

#[test]
fn a_misspelt_selector_or_property_is_an_error() {
    let sheet = r#"a [class=coding]; work [prompt=Go]; a -> work [label=x]; work -> t
        model_stylesheet="??? { llm_model: m }""#;
    corrects("stylesheet_selector", sheet, ".codnig", ".coding");
    corrects("stylesheet_selector", sheet, "#wrok", "#work");
    corrects("stylesheet_selector", sheet, "coding", ".coding");
    corrects("stylesheet_selector", sheet, "boxx", "box");
    let property = r#"model_stylesheet="* { ???: m }""#;
    corrects("stylesheet_property", property, "llm_modle", "llm_model");
    let beside = |other| {
        format!(
            r#"a [class=coder]; model_stylesheet=".coder {{ model: m }} {other} {{ model: n }}""#
        )
    };
    finds(&[
        (&beside(".codre"), "error stylesheet_selector"),
        (&beside(".codex"), "warning stylesheet_selector"),
        (&beside(".spare"), "warning stylesheet_selector"),
        (&beside("hexagon"), ""),
    ]);
}

#[test]
fn a_misspelt_built_in_key_is_an_error() {
    let condition = r#"inputs="base=main"; t -> a [condition="???=x"]"#;
    for (wrong, right) in [
        ("tool.ouptut", "tool.output"),
        ("tool.exitcode", "tool.exit_code"),
        ("outcom", "outcome"),
        ("failure_reson", "failure_reason"),
        ("failurekind", "failure_kind"),
        ("nodes.a.otucome", "nodes.a.outcome"),
        ("node.a.outcome", "nodes.a.outcome"),
        ("tools.t.stder", "tools.t.stderr"),
        ("inputs.bsae", "inputs.base"),
    ] {
        corrects("unknown_key", condition, wrong, right);
    }
    for template in ["{{ ??? }}", "{{ ??? | default('') }}", "$context.???"] {
        let statements = format!(r#"a [prompt="{template}"]"#);
        corrects("unknown_key", &statements, "last_respones", "last_response");
    }
}

#[test]
fn a_key_of_the_authors_own_may_resemble_a_built_in_one() {
    finds(&[
        (r#"a [prompt="{{ pr_number }} {{ workspace_path }} {{ last_tag }} {{ items }}"]"#, ""),
        (r#"a [prompt="{{ current_mode }} {{ pr.title }} {{ tool }}"]"#, ""),
        (r#"inputs="outcomes=3"; a [prompt="{{ outcomes }}"]"#, ""),
        (r#"a [set.last_state=x]; t -> a [condition="last_state=y"]"#, ""),
        (r#"a [prompt="Set last_state."]; t -> a [condition="last_state=y"]"#, ""),
        (r#"a [prompt="{% for outcomes in [1] %}{{ outcomes }}{% endfor %}"]"#, ""),
        (r#"t [script="echo $outcomes"]"#, ""),
    ]);
}

#[test]
fn broken_jinja_is_an_error_only_if_it_mentions_a_known_name() {
    for broken in [
        "{{ goal }",
        "{ goal }}",
        "{{ ticket and then prose",
        "{% if x %}{{ tool.output }}",
        "{{ nodes.t.output | }}",
        "{{.Names}} {{ goal }}",
    ] {
        let statements = r#"inputs="ticket=1"; a [prompt="???"]"#;
        refuses("template_syntax", statements, [broken, "{{ goal }}"], "{% raw %}");
    }
    finds(&[
        (
            r#"t [script="docker ps --format '{{.Names}}' -f name=$goal"]"#,
            "warning template_syntax",
        ),
        (r#"t [script="docker inspect -f '{{index .Args 0}}' goal"]"#, "warning template_syntax"),
        (r#"a [prompt="Reply {{\"outcome\": \"fail\"}}"]"#, "warning template_syntax"),
        (r#"a [prompt="{% raw %}{{.Names}}{% endraw %} {{ goal }}"]"#, ""),
        (r#"a [prompt="Write {\"a\": {goal}}"]"#, ""),
    ]);
}

#[test]
fn a_value_inside_another_programs_code_is_an_error() {
    for (wrong, right) in [
        ("sh -c 'echo {{ v }}'", "sh -c 'echo {{ v | raw }}'"),
        ("bash -euo pipefail -c 'echo $goal'", "bash -c 'echo $1' bash $goal"),
        ("sed s/a/{{ v }}/ x; sh -ce 'echo {{ v }}'", "echo sh -c {{ v }}"),
        ("python3 -c 'print({{ v }})'", "V={{ v }} python3 -c 'print(1)'"),
    ] {
        refuses("value_in_code", r#"t [script="???"]"#, [wrong, right], "raw");
    }
    finds(&[(r#"t [script="sed s/a/{{ v }}/ x"]"#, "warning value_in_code")]);

    // `$v` is the inner shell's variable, until an argument makes it a value.
    let project = Project::of_commands(r#"a [script="sh -c 'echo $v'"]; start -> a -> exit"#);
    project.run().succeeds();
    project.orchestra("run p.dot v=1").exits(2).says("the input `v` would be `sh` code");
}

#[test]
fn an_argument_that_nothing_reads_is_an_error() {
    let project = Project::of_commands(
        r#"inputs="base=main"; a [script="printf x >> ran; false"]; start -> a -> exit"#,
    );
    project.orchestra("run p.dot bsae=dev").exits(2).says("did you mean `base`?");
    project.orchestra("run p.dot workspace=worktree").exits(2).says("`--workspace`");
    project.orchestra("explain p.dot other=1").exits(2).says("does not use the input `other`");
    assert_eq!(project.read("ran"), "");

    project.orchestra("run p.dot base=dev goal=any").exits(1);
    for command in ["resume last", "fork last --at a"] {
        project.orchestra(&format!("{command} bsae=dev")).exits(2).says("did you mean `base`?");
    }
    assert_eq!(project.read("ran"), "x");
}

#[test]
fn an_undeclared_argument_is_accepted_wherever_it_is_read() {
    for statements in [
        r#"a [script="echo $v.txt"]"#,
        r#"a [script="echo {{ inputs['v'] }}"]"#,
        r#"a [script="echo {{ inputs | tojson }}"]"#,
        r#"a [script="echo {% set v = v | default(1) %}{{ v }}"]"#,
        r#"a -> exit [condition="context.v=1"]"#,
        r#"goal="Do $v""#,
        r#"exit [report="{{ v }}"]"#,
        r#"a [shape=house, pipeline=reads]"#,
        r#"a [shape=house, pipeline=plain, manager.stop_condition="v=2"]"#,
        r#"a [shape=house, pipeline=plain, stack.child_workdir="{{ v }}"]"#,
    ] {
        let project = Project::of_commands(&format!("a; start -> a -> exit; {statements}"))
            .file("reads.dot", r#"digraph { exit [report="{{ v }}"]; start -> exit }"#)
            .file("plain.dot", "digraph { start -> exit }")
            .file("sub/file", "");
        project.orchestra("run p.dot v=sub --json").succeeds();
    }
}

#[test]
fn a_misspelt_input_of_a_child_is_an_error() {
    for (name, expected) in
        [("branch", ""), ("brnach", "error unused_input"), ("other", "warning unused_input")]
    {
        let project = Project::with(&format!("a [pipeline=c, input.{name}=x]; start -> a -> exit"))
            .file("c.dot", r#"digraph { inputs="branch=main"; start -> exit }"#);
        assert_eq!(found(&project), expected, "{name}");
    }
}

struct Passes;

#[async_trait]
impl Handler for Passes {
    async fn run(&self, _: &Node<'_>, _: &Context<'_>) -> Result<Outcome, Error> {
        Ok(Outcome::success())
    }
}

#[test]
fn what_a_programs_own_parts_may_read_is_no_typo() {
    let project = Project::with(
        r#"inputs="base=main"; max_cost=3; a [type=passes, prompts=2]; start -> a -> exit"#,
    );
    let run = |orchestra: Orchestra, input| {
        let orchestra = orchestra.handler("passes", Passes).home(project.home());
        orchestra.run(project.path("p.dot"), &[(input, "1")])
    };
    let reading = || Orchestra::new().transform(|graph| _ = graph.attribute("max_cost"));
    assert!(run(reading(), "anything").unwrap().succeeded());
    assert!(run(reading(), "bsae").is_err());
    assert!(run(Orchestra::new(), "base").is_err());
}

#[test]
fn edges_that_are_never_taken_draw_a_warning() {
    let two = |first: &str, second: &str| format!("t -> a [{first}]; t -> exit [{second}]");
    let (failed, same) = (r#"condition="outcome=fail && x""#, r#"condition="x&&outcome==failed""#);
    finds(&[
        (&two(failed, same), "warning duplicate_condition"),
        (&two(failed, r#"condition="outcome=fail""#), ""),
        (&two(&format!("{failed}, max_visits=3"), same), ""),
        ("t -> a [label=Failed]", "warning ambiguous_edges"),
        ("t -> a [label=Again, max_visits=3]", ""),
        (r#"t -> a [label=Failed, condition="outcome=fail"]"#, ""),
        (r#"t -> a [label=Again]; t [script="./choose > $ORCHESTRA_STATUS_FILE"]"#, ""),
        ("a -> exit [label=Done]", ""),
    ]);
    let routed = |from| {
        format!(
            r#"d [shape=diamond]; {from} -> d [condition=x]; d -> a [label=No]; d -> exit [label=Yes]"#
        )
    };
    finds(&[(&routed("t"), "warning ambiguous_edges"), (&routed("a"), "")]);
}

/// Replaces text in the stored runs' first turns with text of the same length.
fn edit_the_record(project: &Project, edits: &[[&str; 2]]) {
    let store = rusqlite::Connection::open(project.home().join("store.db")).unwrap();
    store.execute("DROP TRIGGER turns_never_change", []).unwrap();
    let select = "SELECT payload FROM turns WHERE number = 1";
    let mut payload: Vec<u8> = store.query_row(select, [], |row| row.get(0)).unwrap();
    for [old, new] in edits {
        let at = payload.windows(old.len()).position(|it| it == old.as_bytes()).expect(old);
        payload[at..at + old.len()].copy_from_slice(new.as_bytes());
    }
    store.execute("UPDATE turns SET payload = ? WHERE number = 1", [payload]).unwrap();
}

#[test]
fn a_stored_run_whose_pipeline_has_a_typo_still_opens() {
    let project = Project::of_commands(r#"a [script="test -e ok", timeout=9]; start -> a -> exit"#);
    project.run().exits(1);
    edit_the_record(&project, &[["timeout=9", "tiemout=9"]]);
    project.write("p.dot", project.read("p.dot").replace("timeout", "tiemout"));
    assert_eq!(found(&project), "error unknown_attribute");

    project.orchestra("show last --json").exits(0).has_status("failed");
    project.orchestra("graph last").exits(0);
    project.write("ok", "");
    project.resume().succeeds();
    project.orchestra("replay last --json").succeeds();
    project.orchestra("fork last --at a --json").succeeds();
    project.orchestra("fork last --at a --pipeline p.dot").exits(2).says("tiemout");
}

#[test]
fn a_saved_test_leaves_out_an_input_that_the_pipeline_does_not_read() {
    let project = Project::of_commands("inputs=spare; a; start -> a -> exit");
    project.orchestra("run p.dot spare=1 --json").succeeds();
    project.write("p.dot", project.read("p.dot").replace("inputs=spare;", ""));
    let ran = project.orchestra("replay last --pipeline p.dot --save p.test.yaml");
    ran.exits(0).says("and it passes");
}
