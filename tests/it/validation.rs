//! Diagnostics.

use serde_json::json;

use crate::support::Project;

/// Each diagnostic as `severity rule`.
pub fn found(project: &Project) -> String {
    let ran = project.orchestra("validate --json p.dot");
    let all = ran.json["files"][0]["diagnostics"].as_array().unwrap().iter();
    let all: Vec<_> = all
        .map(|it| format!("{} {}", it["severity"].as_str().unwrap(), it["rule"].as_str().unwrap()))
        .collect();
    ran.exits(if all.iter().any(|it| it.starts_with("error")) { 2 } else { 0 });
    all.join(", ")
}

#[test]
fn each_rule_fires_alone() {
    let cases = [
        ("", ""),
        ("again [shape=Mdiamond]; again -> a", "error start_node"),
        ("lost [prompt=x]; lost -> exit", "error reachability"),
        ("spare [prompt=x]; spare -> exit; a [retry_target=spare]", ""),
        ("a -> exti [label=x]", "error edge_target_exists"),
        ("a -> start [label=x]", "error start_no_incoming"),
        ("exit -> a", "error exit_no_outgoing"),
        (r#"a -> exit [condition="x &&"]"#, "error condition_syntax"),
        (r#"model_stylesheet="* { model smart }""#, "error stylesheet_syntax"),
        (r#"model_stylesheet="* { max_tokens: many }""#, "error attribute_value"),
        ("a [goal_gate=maybe]", "error attribute_value"),
        ("exit [exit_code=200]", "error attribute_value"),
        (r#"a [handler=exec, prompt=""]"#, "error tool_command"),
        (r#"a [prompt="@gone.md"]"#, "error missing_file"),
        (r#"a [prompt="@sam, have a look."]"#, ""),
        ("a [shape=star]", "warning type_known"),
        ("a [type=magic]", "warning type_known"),
        ("a [fidelity=most]", "warning fidelity_valid"),
        ("retry_target=nowhere", "warning retry_target_exists"),
        ("a [goal_gate=TRUE]", "warning goal_gate_has_retry"),
        (r#"a [prompt=""]"#, "warning prompt_on_llm_nodes"),
        (r#"a [prompt="", label=Test, tool_command=make]"#, "error ignored_attribute"),
        ("a -> b [label=x]; b -> exit", "warning implicit_node"),
        ("b [prompt=x]; a -> b [label=x]", "warning dead_end"),
        ("b [prompt=x]; a -> b -> exit", "warning ambiguous_edges"),
        (r#"a [prompt="$task in $HOME for $5"]"#, "warning undefined_variable"),
        ("a [tiemout=5]", "error unknown_attribute"),
        ("owner=me", "warning unknown_attribute"),
        (r#"owner=me; rankdir=LR; a [prompt="Ask $owner", color=red]"#, ""),
        ("a [provider=acme]", "warning unknown_provider"),
        (r#"a -> exit [condition="outcome=sucess"]"#, "warning doubtful_condition"),
        (r#"a -> exit [condition="n < $max"]"#, "warning doubtful_condition"),
        (r#"a -> exit [condition="outcome=success|retry"]"#, "warning doubtful_condition"),
        (r#"a -> exit [condition="Outcome=success"]"#, "error unknown_key"),
        (r#"a [prompt="{{ goal | nofilter }}"]"#, "error template_syntax"),
        (r#"a [prompt="{{ nodes.nope.response }}"]"#, "warning template_name"),
        (r#"inputs=product; a [prompt="{{ prodcut }}"]"#, "warning template_name"),
        (r#"a [prompt="", label="{{ open"]"#, "warning template_syntax"),
        (
            r#"inputs=x; a [type=tool, prompt="", script="rm out/${x%.txt}"]"#,
            "warning undefined_variable",
        ),
        (
            r#"inputs=x; a [type=tool, prompt="", script="x=$x; rm out/$x"]"#,
            "warning undefined_variable",
        ),
        (r#"inputs=x; a [type=tool, prompt="", script="x={{ x }}; rm out/${x%.txt}"]"#, ""),
        (r#"a [prompt="@@bob, see main.rs"]"#, ""),
        (
            r#"a [class=review]; model_stylesheet=".reveiw, .spare { model: x }""#,
            "error stylesheet_selector, warning stylesheet_selector",
        ),
        ("a [set.outcome=success]", "error attribute_value"),
        ("exit [halt=maybe]", "error attribute_value"),
        ("workspace=worktre", "error attribute_value"),
        ("a [exit_code=3]", "error ignored_attribute"),
        (r#"a [prompt="{{ open"]"#, "warning template_syntax"),
        (r#"a [type=tool, prompt="", script="node -e 'f({{ x }})'"]"#, "error value_in_code"),
        (
            r#"model_stylesheet="* { modle: x } #b { model: y }""#,
            "error stylesheet_property, warning stylesheet_selector",
        ),
    ];
    for (statements, expected) in cases {
        assert_eq!(
            found(&Project::with(&format!("a [prompt=Go]; start -> a -> exit\n{statements}"))),
            expected,
            "{statements}"
        );
    }
}

#[test]
fn names_stand_in_for_shapes_that_are_missing() {
    let found_in = |dot: &str| found(&Project::empty().file("p.dot", dot));
    assert_eq!(found_in("digraph { START -> End }"), "");
    assert_eq!(found_in("digraph { done [shape=doublecircle]; start -> done }"), "");
    assert_eq!(
        found_in("digraph { end [shape=parallelogram, script=false]; start -> end }"),
        "error ignored_attribute"
    );
    assert_eq!(found_in("digraph { }"), "error start_node, error terminal_node");
}

#[test]
fn everything_is_reported_at_once_with_its_line_and_a_fix() {
    let project = Project::with(
        "größe [prompt=Go, timeout=soon]\nstart -> größe -> exit\ngröße -> grösse [label=x]",
    );
    let expected = "\
error[attribute_value]: `timeout` cannot be `soon`
 --> p.dot:3:27
  |
3 | größe [prompt=Go, timeout=soon]
  |                           ^^^^
  |
  = help: use a duration above zero, such as 250ms, 30s, 15m, 2h or 1d

error[edge_target_exists]: `grösse` is named only in edges, and has no way out
 --> p.dot:5:10
  |
5 | größe -> grösse [label=x]
  |          ^^^^^^
  |
  = help: did you mean `größe`?

";
    assert_eq!(
        project.orchestra("compile p.dot").exits(2).prints("p.dot: 2 errors").stderr,
        expected
    );
    assert_eq!(project.run().exits(2).stderr, expected);
    let report = &project.orchestra("validate --json p.dot").json["files"][0];
    let first = &report["diagnostics"][0];
    assert_eq!(
        json!([report["file"], report["nodes"], report["edges"], first["line"], first["column"]]),
        json!(["p.dot", 4, 3, 3, 27])
    );
    assert!(project.has_no_home());
}

#[test]
fn every_file_is_checked_and_strict_fails_on_a_warning() {
    let project = Project::with("a; start -> a -> exit")
        .file("big.dot", vec![b' '; (16 << 20) + 1])
        .file("latin.dot", b"digraph {\n caf\xe9 }");
    project
        .orchestra("validate p.dot")
        .exits(0)
        .prints("p.dot: valid, 3 nodes, 2 edges, 1 warning");
    project.orchestra("validate p.dot --strict").exits(2);
    let ran = project.orchestra("validate gone.dot big.dot latin.dot p.dot");
    ran.exits(2)
        .says("no pipeline file `gone.dot`")
        .says("larger than 16 MiB")
        .says("latin.dot:2:5")
        .prints("p.dot: valid");
}
