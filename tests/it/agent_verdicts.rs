//! Reasoning text, verdicts that disagree, and the verdict that every agent ends with.

use serde_json::{Value, json};

use crate::support::fake_cli::ADAPTED;
use crate::support::provider::{APIS, Api, Provider};
use crate::support::{Project, Ran};

const REVIEW: &str = r#"rejected [shape=Msquare, exit_code=7]; start -> a
    a -> exit [condition="outcome=success"]; a -> rejected [condition="outcome=fail"]"#;
const UNROUTED: &str = "start -> a -> exit";

/// Runs the step `a` on a model that gives these replies in turn, and counts its requests.
fn run(attributes: &str, edges: &str, replies: &[&str]) -> (Ran, usize) {
    let answers: Vec<_> = replies.iter().map(|reply| Api::Chat.says_only(reply)).collect();
    let provider = Provider::answering(answers);
    let project = Project::with(&format!("a [prompt=Go, {attributes}]; {edges}"));
    let ran = project.configured(provider.config(Api::Chat)).run();
    (ran, provider.requests().len())
}

fn writes_status(status: Value) -> Value {
    json!([{"tool": "shell", "command": format!("echo '{status}' > \"$ORCHESTRA_STATUS_FILE\"")}])
}

#[test]
fn reasoning_reaches_no_response_verdict_or_json() {
    for reply in ["<think>\nShort is best.\n</think>\n\nKettle", "Short is best.\n</think>\nKettle"]
    {
        run("shape=tab", UNROUTED, &[reply]).0.succeeds().holds("last_response", "Kettle");
    }
    let drafted = "<think>\n{\"outcome\": \"success\"}\n</think>\nIt does not build.";
    run("shape=tab", REVIEW, &[drafted, "outcome: fail"]).0.exits(7);
    let schema = r#"shape=tab, output_schema="{\"type\": \"object\", \"required\": [\"n\"]}""#;
    let (ran, _) = run(schema, UNROUTED, &["<think>\n{\"n\": 9}\n</think>\nPoor.", "{\"n\": 2}"]);
    ran.succeeds().holds("nodes.a.output", json!({"n": 2}));
}

#[test]
fn reasoning_reaches_no_commit_message() {
    let project = Project::with(
        r#"workspace=worktree; edit [shape=parallelogram, script="echo 2 > version"]
           save [type=commit]; start -> edit -> save -> exit"#,
    )
    .in_git();
    let ran = project.run_scripted(json!({"save": "<think>One file.</think>\nRaise the version"}));
    assert_eq!(ran.succeeds().json["context"]["nodes.save.output"]["message"], "Raise the version");
}

#[test]
fn a_final_fail_stands_and_any_other_disagreement_is_asked_about() {
    let quoting = "The report claims {\"outcome\": \"success\"}, but tests fail.\n\noutcome: fail";
    let (ran, requests) = run("goal_gate=true", REVIEW, &[quoting, "outcome: success"]);
    assert_eq!((ran.code, requests), (Some(7), 1));
    let wavering = "outcome: fail\n\nOr perhaps it will do.\n\noutcome: success";
    for (second, code) in [("outcome: fail", 7), ("outcome: success", 0)] {
        let (ran, requests) = run("", REVIEW, &[wavering, second]);
        assert_eq!((ran.code, requests), (Some(code), 2));
    }
    run("", UNROUTED, &[wavering]).0.fails_at("a", "no_verdict").says("verdicts that disagree");
}

#[test]
fn a_reply_and_its_status_file_must_agree() {
    let project = Project::agent("");
    let scripted = |file: &str, replies: &[&str]| {
        let calls = json!({"calls": writes_status(json!({"outcome": file}))});
        let replies = replies.iter().map(|reply| json!({"reply": reply}));
        let turns: Vec<_> = [calls].into_iter().chain(replies).collect();
        project.run_scripted(json!({"a": {"turns": turns}}))
    };
    scripted("success", &["Done.\noutcome: success"]).succeeds();
    scripted("success", &["Done."]).succeeds();
    scripted("success", &["I was wrong.\noutcome: fail"]).fails_at("a", "reported");
    scripted("fail", &["outcome: success", "outcome: success"]).fails_at("a", "reported");
    assert_eq!(project.turns("agent_turn").len(), 3);
    scripted("success", &["[STATUS: fail]", "Sorry."]).fails_at("a", "no_verdict");
    project.orchestra("replay last --check").exits(0);
}

#[test]
fn an_agent_is_asked_for_a_verdict_once_and_fails_without_one() {
    for reply in [
        "I could not complete this task.",
        "Done, I think.",
        r#"The service now returns {"outcome": "success"}."#,
        "It is broken. The log says:\n```\n{\"outcome\": \"success\"}\n```",
        "I could not complete this task.\n\n{\"outcome\": \"success\"}",
    ] {
        let (ran, requests) = run("", UNROUTED, &[reply]);
        ran.fails_at("a", "no_verdict");
        assert_eq!(requests, 2, "{reply}");
    }
    let (ran, _) = run("", UNROUTED, &["Renamed it.", r#"{"outcome": "success"}"#]);
    ran.succeeds().holds("last_response", "Renamed it.");
}

#[test]
fn an_agent_that_says_it_failed_has_failed() {
    for ending in [
        "Outcome: fail",
        "{\"outcome\": \"fail\", \"notes\": \"No database.\"}\nTell me if I should try again.",
        r#"{"outcome": "fail"} Let me know."#,
    ] {
        let (ran, requests) = run("", UNROUTED, &[&format!("It is down.\n\n{ending}")]);
        ran.fails_at("a", "reported");
        assert_eq!(requests, 1, "{ending}");
    }
}

#[test]
fn reporting_problems_is_a_success_and_the_verdict_is_not_in_the_output() {
    let report = "Result: FAILED\nThe API answers {\"outcome\": \"fail\"} to every call.";
    let provider = Provider::answering([Api::Chat.says(&format!("{report}\n\noutcome: success"))]);
    let project = Project::agent("").configured(provider.config(Api::Chat));
    let ran = project.run();
    ran.succeeds().holds("nodes.a.output", report).holds("last_response", report);
    let requests = provider.requests();
    assert_eq!(requests.len(), 1);
    assert!(requests[0].body.to_string().contains("End your last reply with a verdict"));
    project.orchestra("replay last --check").exits(0);
}

#[test]
fn a_step_with_no_tools_and_a_script_need_no_verdict() {
    for attributes in ["shape=tab", "tools=none"] {
        let (ran, requests) = run(attributes, UNROUTED, &["Tea."]);
        assert_eq!((ran.code, requests), (Some(0), 1));
    }
    let project = Project::agent("");
    project.run_scripted(json!({"a": "Written."})).succeeds().holds("last_response", "Written.");
    let turns = json!([{"reply": "Written."}, {"reply": "outcome: fail"}]);
    project.run_scripted(json!({"a": {"turns": turns}})).fails_at("a", "reported");
}

#[test]
fn a_model_that_is_held_to_a_schema_can_still_say_that_it_failed() {
    let schema = json!({
        "type": "object", "properties": {"rows": {"type": "integer"}}, "required": ["rows"],
        "additionalProperties": false,
    });
    for api in APIS {
        let provider = Provider::answering([
            api.says(r#"{"outcome": "fail", "notes": "No database.", "rows": 0}"#),
            api.says(r#"{"outcome": "success", "notes": "", "rows": 3}"#),
        ]);
        let project = Project::agent(r#"shape=tab, output_schema="@rows.json""#)
            .file("rows.json", schema.to_string())
            .configured(provider.config(api));
        let ran = project.run();
        ran.fails_at("a", "reported").says("No database.");
        assert!(!ran.json["context"]["nodes.a.output"].is_object());
        assert!(provider.requests()[0].body.to_string().contains(r#""enum":["success","fail"]"#));
        let ran = project.run();
        ran.succeeds().holds("nodes.a.output", json!({"rows": 3}));
        ran.holds("last_response", r#"{"rows":3}"#);
    }
}

#[test]
fn json_beside_a_stated_failure_does_not_pass() {
    let project = Project::agent(r#"output_schema="{\"type\": \"object\"}""#);
    let run = |reply: &str| project.run_scripted(json!({"a": reply}));
    run("{\"rows\": 0}\n\noutcome: fail").fails_at("a", "reported");
    run("I could not complete the count.\n{\"rows\": 0}").fails_at("a", "output_schema");
    run("{\n  \"status\": \"failed\"\n}").succeeds();
}

#[test]
fn auto_status_excuses_silence_but_no_stated_failure() {
    let (ran, requests) = run("auto_status=true", REVIEW, &["It reads well."]);
    assert_eq!((ran.code, requests), (Some(0), 1));
    for ending in [
        "[STATUS: fail]",
        "It leaks. [STATUS: fail]",
        "**Status**: FAILED",
        "Final verdict - fail",
        "FAIL",
        "FAILED: the password is logged",
        "<status>failure</status>",
        r#"{"status": "fail"}"#,
        "I was unable to finish the review.",
    ] {
        let (ran, _) = run("auto_status=true", REVIEW, &[&format!("I had a look.\n\n{ending}")]);
        assert_eq!(ran.code, Some(7), "{ending}");
    }
}

#[test]
fn another_outcome_counts_only_where_an_edge_of_the_step_names_it() {
    let elsewhere = format!(r#"{REVIEW}; start -> exit [condition="outcome=unsure"]"#);
    for outcome in ["skipped", "partial_success", "unsure"] {
        let reply = format!("outcome: {outcome}");
        let (ran, requests) = run("", &elsewhere, &[&reply, "outcome: fail"]);
        assert_eq!((ran.code, requests), (Some(7), 2), "{outcome}");
        let named = format!(
            r#"{REVIEW}; other [shape=Msquare]; a -> other [condition="outcome={outcome}"]"#
        );
        run("", &named, &[&reply]).0.succeeds().walks("start a other");
    }
    run("", UNROUTED, &["outcome: skipped"]).0.fails_at("a", "no_verdict").says("no edge");
}

#[test]
fn neither_a_reply_nor_its_status_file_sets_an_input() {
    let project = Project::with(
        r#"inputs="check=false"; a [prompt=Go]; test [shape=parallelogram, script="{{ check }} {{ given }}"]
           start -> a -> test -> exit"#,
    );
    let updates = json!({"check": "true", "given": "x", "check.part": 1, "risk": "low"});
    let verdict = json!({"outcome": "success", "context_updates": updates});
    for entry in [json!(verdict.to_string()), json!({"calls": writes_status(verdict)})] {
        project.write("script.yaml", json!({"nodes": {"a": entry}}).to_string());
        let ran = project.orchestra("run p.dot --json --script script.yaml given=mine");
        ran.fails_at("test", "exit_code").says("may not set the input `check`");
        ran.holds("check", "false").holds("given", "mine").holds("check.part", Value::Null);
        ran.holds("risk", "low");
    }
}

#[test]
fn a_cli_agent_is_asked_for_a_verdict_and_fails_without_one() {
    for cli in ADAPTED {
        let run = |replies: [&str; 2]| {
            let runs =
                [(replies[0], 1), (replies[1], 2)].map(|(it, nth)| cli.answers_only(it, nth));
            let project = Project::agent("").faking(cli, &runs);
            (project.run(), project.inputs())
        };
        let (ran, inputs) = run(["Renamed it.\n\noutcome: success", ""]);
        ran.succeeds().holds("last_response", "Renamed it.");
        assert!(inputs.len() == 1 && inputs[0].contains("End your last reply with a verdict"));
        let (ran, inputs) = run(["I could not complete this task.", "Sorry."]);
        ran.fails_at("a", "no_verdict");
        assert_eq!(inputs.len(), 2);
    }
}
