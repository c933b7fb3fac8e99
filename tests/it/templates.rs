//! Inputs, `set.*`, `cwd`, and what precedes a prompt.

use serde_json::json;

use crate::support::Project;

#[test]
fn inputs_and_graph_attributes_reach_templates_and_the_goal() {
    let project = Project::of_commands(
        r#"inputs="pr, base=main, see the docs"; goal="Review $pr on {{ base }}"; team=core
           a [script="echo $goal / {{ inputs.pr }} / {{ team }} / $team / {{ graph.goal }}"]; start -> a -> exit"#,
    );
    project
        .orchestra("run p.dot pr=7 --json")
        .holds("tool.output", "Review 7 on main / 7 / core / core / Review 7 on main");
    project
        .orchestra("run p.dot --json pr=7 goal=$pr team=web")
        .holds("tool.output", "$pr / 7 / web / web / $pr");
    project
        .orchestra("run p.dot pr=7 bsae=dev")
        .exits(2)
        .says("does not use the input `bsae`")
        .says("did you mean `base`?");
}

#[test]
fn a_default_may_be_quoted_and_an_attribute_may_share_a_name_with_graphvizs() {
    let project = Project::with(
        r#"inputs="a='x, y' , b=it's\nc="; target=prod; exit [report="{{ [a, b, c, target] }}"]; start -> exit"#,
    );
    assert_eq!(project.orchestra("run p.dot").stdout.trim(), r#"["x, y","it's","","prod"]"#);
}

#[test]
fn a_missing_input_stops_the_run_only_if_nothing_stands_in_for_it() {
    let with = |statements: &str| {
        Project::of_commands(&format!("inputs=ticket; a; start -> a -> exit; {statements}"))
    };
    let needs = [
        r#"a [script="echo {{ inputs['ticket'] }}"]"#,
        r#"a [script="echo $ticket"]"#,
        r#"a [set.x="{{ input.ticket }}"]"#,
        r#"a -> exit [condition="ticket > 1"]"#,
    ];
    for statements in needs {
        let project = with(statements);
        project.run().exits(2).says("ticket=VALUE");
        assert!(project.has_no_home());
    }
    let spares = [
        "",
        "echo {{ ticket | default(1) }}",
        "echo {% if ticket %}{{ ticket }}{% endif %}",
        "ticket=1; echo $ticket",
        "echo {{ ticket or 1 }}",
        "{% for ticket in [1] %}echo {{ ticket }}{% endfor %}",
    ];
    for script in spares {
        with(&format!(r#"a [script="true; {script}"]"#)).run().succeeds();
    }
    let project = with(r#"goal="$goal""#);
    project.run().exits(2).says("goal=VALUE");
    project.orchestra("run p.dot --json goal=ship").holds("goal", "ship");
}

#[test]
fn a_hostile_value_reaches_a_command_as_text() {
    let value = "a b'c\"d $(touch ran) `touch ran`; * {{ goal }} $goal\nEOF\n";
    let project = Project::with(r#"ask [prompt=Go]; a [shape=parallelogram, script="@a.sh"]; start -> ask -> a -> exit"#)
        .file("a.sh", "printf %s {{ last_response }} > bare\ncat > here <<'EOF'\n{{ last_response }}\nEOF\nno-such-program");
    project
        .run_scripted(json!({"ask": value}))
        .fails_at("a", "exit_code")
        .says("line 5: no-such-program");
    assert_eq!(
        (project.read("bare"), project.read("here")),
        (value.to_owned(), format!("{value}\n"))
    );
    assert!(!project.path("ran").exists());
}

#[test]
fn assignments_all_read_the_context_from_before_any_of_them() {
    let project = Project::of_commands(
        r#"a [script="echo 41", set.x="{{ tool.output | int + 1 }}", set.y=text]
           swap [shape=diamond, script="", set.x="{{ y }}", set.y="{{ x }}", set.both="{{ [x, y] }}"]
           start -> a -> swap -> exit"#,
    );
    project.run().holds("x", "text").holds("y", 42).holds("both", json!([42, "text"]));
    Project::of_commands(r#"a [set.x="{{ typo }}"]; start -> a -> exit"#)
        .run()
        .fails_at("a", "template")
        .says("in set.x, `typo`");
    let project = Project::with(
        r#"a [shape=diamond, max_visits=0, set.x="{{ [x | default(1)] }}"]; start -> a; a -> a [condition="outcome=success"]; a -> exit [condition=never]"#,
    );
    project.orchestra("run p.dot").exits(1).says("nested too deeply");
    project.orchestra("show last").exits(0);
}

#[test]
fn a_step_runs_in_its_cwd_which_stays_inside_the_workspace() {
    let project =
        Project::of_commands(r#"a [script="touch here", cwd="{{ dir }}"]; start -> a -> exit"#)
            .file("sub/keep", "");
    std::os::unix::fs::symlink("..", project.path("link")).unwrap();
    project.orchestra("run p.dot dir=sub").exits(0);
    assert!(project.path("sub/here").exists());
    for outside in ["..", "link", "sub/../.."] {
        project
            .orchestra(&format!("run p.dot dir={outside}"))
            .exits(1)
            .says("outside the workspace");
    }
    assert!(!project.path("../here").exists());
}

#[test]
fn fidelity_decides_how_much_precedes_a_prompt() {
    let project = Project::with(
        r#"goal="Ship it"; t [shape=parallelogram, script="seq 100000; echo warned >&2"]
           node [prompt="Do it."]; plan; compact; low [fidelity="summary:low"]; bare [fidelity=compact]
           start -> plan -> t -> compact -> low; low -> bare [fidelity=truncate]; bare -> exit"#,
    );
    let ran =
        project.run_scripted(json!({"plan": "The plan.", "compact": "c", "low": "l", "bare": "b"}));
    let compact = ran.file("compact/prompt.md");
    let parts = [
        "## Goal\n\nShip it",
        "- plan: success\n- t: success",
        "The plan.",
        "1\n2\n3",
        "bytes cut",
        "100000",
        "warned",
        "Do it.",
    ];
    let places = parts.map(|part| compact.find(part).unwrap_or_else(|| panic!("no {part:?}")));
    assert!(places.is_sorted() && (15_000..33_000).contains(&compact.len()), "{places:?}");
    assert!(ran.file("low/prompt.md").len() < 2600);
    assert_eq!(ran.file("bare/prompt.md"), "## Goal\n\nShip it\n\n## Your task\n\nDo it.");
}
