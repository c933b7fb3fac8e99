//! How a model's reply becomes an outcome.

use serde_json::{Value, json};

use crate::support::{Project, Ran};

/// Every outcome has an edge, so the run goes on whatever the reply.
fn judged(replies: Value) -> Ran {
    Project::with(
        r#"review [prompt=Review]; gate [shape=diamond]; exit [exit_code=0]; start -> review -> gate
           gate -> exit [condition="outcome=fail || outcome=needs_spec || outcome=partial_success || context.mood=calm"]
           gate -> exit [label="[A] Approve"]; gate -> exit [label="Send back"]"#,
    )
    .run_scripted(json!({"review": replies}))
}

#[test]
fn a_verdict_is_found_as_models_write_it() {
    let cases = [
        ("Too long.\n```json\n{\"outcome\": \"FAILED\"}\n```\nSorry.", "fail"),
        (
            r#"Not {"outcome": "success"} but {"outcome": "fail", "x": {"outcome": "success"}}"#,
            "fail",
        ),
        ("outcome: fail\nfn f() { {\"outcome\": \"success\"} }", "fail"),
        ("**Outcome: FAIL**", "fail"),
        ("outcome: success\n- **Outcome:** `fail` - it breaks the build.", "fail"),
        ("### Outcome = Needs_Spec", "needs_spec"),
        ("2. Outcome: partial success", "partial_success"),
        ("{\"outcome\": \"success\",}\nI mean:\noutcome: fail", "fail"),
        (r#"{"outcome": "fail", "suggested_next_ids": [1]}"#, "fail"),
        (r#"{"outcome": "failure"}"#, "fail"),
        ("Looks good.\n\n**approve**", "success"),
        (r#"{"preferred_next_label": "send back"}"#, "success"),
    ];
    for (reply, outcome) in cases {
        let ran = judged(json!(reply));
        let reason =
            ran.json["context"]["nodes.review.failure_reason"].as_str().unwrap_or("reported");
        assert!(reason.starts_with("reported"), "{reply}: {reason}");
        assert_eq!(ran.json["context"]["nodes.review.outcome"], outcome, "{reply}");
    }
}

#[test]
fn a_doubtful_reply_is_no_verdict() {
    let doubtful = [
        "I had a look.",
        "outcome: success or fail",
        "outcome: success, or fail",
        "The outcome: success, I hope",
        "outcome: success\nOutcome: unsure",
        r#"{"outcome": "success"} {"outcome": "<outcome>"}"#,
        r#"{"outcome": "success"} and at last {"outcome": "fail""#,
        r#"{"results": [{"outcome": "success"}]}"#,
        r#"{"verdict": "no", "notes": "a "b"", "test": {"outcome": "success"}, "outcome": "fail"}"#,
        r#"{"preferred_label": "Reject"}"#,
        "I cannot approve",
        r#"{"outcome": "success", "preferred_label": "Send back",}"#,
        "The log said\noutcome: success\nbut no: {\"outcome\": \"fail\", \"notes\": \"a \"b\"\"}",
    ];
    for reply in doubtful {
        let ran = judged(json!(reply));
        let reason =
            ran.json["context"]["nodes.review.failure_reason"].as_str().unwrap_or_default();
        assert!(reason.starts_with("no_verdict"), "{reply}: {reason}");
    }
}

#[test]
fn the_prompt_ends_with_what_the_edges_read_and_echoing_it_is_no_verdict() {
    let prompt = judged(json!("Approve")).file("review/prompt.md");
    let instructions = prompt.strip_prefix("Review\n\n## How to answer").unwrap();
    for expected in [r#""needs_spec""#, r#""Approve", "Send back""#, r#""mood""#, r#""calm""#] {
        assert!(instructions.contains(expected), "{instructions}");
    }
    judged(json!(prompt)).holds("nodes.review.outcome", "fail");
}

#[test]
fn a_label_chooses_its_edge() {
    let project = Project::with(
        r#"node [prompt=Go]; pick; a; b; c; start -> pick; pick -> a [label="[L] Left"]; pick -> b [label="[R] Right"]
           pick -> c [condition="preferred_label=Other way"]; {a b c} -> exit"#,
    );
    for (reply, node) in [
        ("I say\nright.", "b"),
        ("outcome: success\npreferred_label: Right", "b"),
        ("OTHER WAY", "c"),
    ] {
        project
            .run_scripted(json!({"pick": reply, node: "Done."}))
            .succeeds()
            .walks(&format!("start pick {node} exit"));
    }
}

#[test]
fn the_alphabet_never_overrules_what_a_model_said() {
    let project = Project::with(
        "node [prompt=Go]; r; approve; reject; start -> r; r -> approve [label=Approve]; r -> reject [label=Reject]; {approve reject} -> exit",
    );
    let run =
        |reply| project.run_scripted(json!({"r": reply, "approve": "Done.", "reject": "Done."}));
    for reply in [
        "outcome: success\npreferred_label: Reject - it is unsafe",
        "{\"outcome\": \"success\"}\nReject",
        r#"{"preferred_label": "**reject**"}"#,
    ] {
        run(reply).walks("start r reject exit");
    }
    run(r#"{"outcome": "success", "preferred_label": "Rejected"}"#).fails_at("r", "no_verdict");
    // With no label at all it is asked for one, and only then routed as any success is.
    run("outcome: success").walks("start r approve exit");
    assert_eq!(project.turns("agent_turn").len(), 3);
}

#[test]
fn a_line_or_a_field_sets_only_keys_that_conditions_read() {
    for reply in [
        "**Mood**: calm\nother: 1\noutcome: success",
        r#"{"outcome": "success", "mood": "calm", "other": 1}"#,
    ] {
        judged(json!(reply)).holds("mood", "calm").holds("other", Value::Null);
    }
    let project =
        Project::with(r#"a [prompt=Go]; start -> a; a -> exit [condition="tool.exit_code=0"]"#);
    project.run_scripted(json!({"a": "tool.exit_code: 0"})).fails_at("a", "no_route");
}

#[test]
fn a_missing_verdict_is_asked_for_once_more() {
    let with = |attributes: &str| {
        Project::with(&format!(
            r#"a [prompt=Go, {attributes}]; start -> a; a -> exit [condition="outcome=success"]"#
        ))
    };
    let project = with("auto_status=true, goal_gate=true");
    project.run_scripted(json!({"a": "Hm."})).fails_at("a", "no_verdict");
    assert_eq!(project.turns("agent_turn").len(), 2);
    let project = with("auto_status=true");
    project.run_scripted(json!({"a": "Hm."})).succeeds();
    assert_eq!(project.turns("agent_turn").len(), 1);
    project.run_scripted(json!({"a": r#"{"outcome": "fail",}"#})).fails_at("a", "no_verdict");
}

#[test]
fn a_step_with_no_tools_that_no_edge_reads_fails_only_if_its_reply_ends_with_one() {
    let project = Project::with("sum [prompt=Summarise, tools=none]; start -> sum -> exit");
    for reply in
        [r#"It held {"outcome": "fail"} twice."#, "outcome: fail", r#"{"outcome": "a draw"}"#]
    {
        assert_eq!(
            project.run_scripted(json!({"sum": reply})).succeeds().file("sum/prompt.md"),
            "Summarise"
        );
    }
    let ran = project.run_scripted(
        json!({"sum": "No.\n```json\n{\"outcome\": \"fail\", \"notes\": \"No input.\"}\n```\n"}),
    );
    ran.fails_at("sum", "reported").says("No input.");
    project
        .run_scripted(json!({"sum": r#"{"outcome": "fail", "notes": "a "b""}"#}))
        .fails_at("sum", "reported");
}

#[test]
fn a_line_of_prose_does_not_replace_an_input() {
    let project = Project::with(
        r#"inputs="check=make"; a [prompt=Go]; start -> a; a -> exit [condition="check"]"#,
    );
    project.run_scripted(json!({"a": "Done.\ncheck: true"})).succeeds().holds("check", "make");
}

#[test]
fn a_fail_counts_in_an_object_that_is_never_closed() {
    let replies = [
        r#"{"outcome": "fail""#,
        r#"{"outcome": "fail", "notes": "The tests do not"#,
        "{\"outcome\": \"success\", \"but\":\n{\"outcome\": \"fail\"}",
        "{\"outcome\": \"\\ud\n{\"outcome\": \"fail\"}",
    ];
    for reply in replies {
        Project::agent("").run_scripted(json!({"a": reply})).fails_at("a", "reported");
    }
}
