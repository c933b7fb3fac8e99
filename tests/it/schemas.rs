//! `output_schema`.

use serde_json::{Value, json};

use crate::support::Project;
use crate::support::provider::{APIS, Answer, Api, Provider};

fn score() -> Value {
    json!({"type": "object", "required": ["score"], "properties": {"score": {"type": "integer", "maximum": 10}}})
}

fn scoring(attributes: &str) -> Project {
    Project::agent(&format!("output_schema=\"@s.json\", {attributes}"))
        .file("s.json", score().to_string())
}

#[test]
fn the_json_is_found_bare_fenced_or_amid_prose() {
    for reply in [
        r#" {"score": 7} "#,
        "Here:\n```json\n{\"score\": 7}\n```\nA perfect one would be {\"score\": 10}.",
        r#"Not {"score": 1}, and not {x}. It is {"score": 7}, as [1] and {} show."#,
    ] {
        scoring("")
            .run_scripted(json!({"a": reply}))
            .succeeds()
            .holds("nodes.a.output", json!({"score": 7}))
            .holds("nodes.a.response", reply);
    }
    for reply in [
        "Seven.",
        r#"{"score": 11}"#,
        r#"{"inner": {"score": 7}}"#,
        r#"[{"score": 7}, oops, {"score": 7}]"#,
        r#"At first {"score": 7}, but really {"score": "8"}, I think."#,
        "For example {\"score\": 7}. Mine:\n```json\n{\"score\": 8,}\n```",
    ] {
        let project = scoring("auto_status=true");
        project.run_scripted(json!({"a": reply})).fails_at("a", "output_schema");
        assert_eq!(project.turns("agent_turn").len(), 3, "{reply}");
    }
}

#[test]
fn valid_json_is_a_verdict_and_conditions_and_templates_read_it() {
    let dot = r#"a [prompt=Go, output_schema="{\"type\": \"object\"}", goal_gate=true]; exit [report="{{ nodes.a.output.n + 1 }}"]
        other [shape=Msquare]; start -> a; a -> exit [condition="outcome=success && nodes.a.output.n > 1"]; a -> other [condition="outcome=later"]"#;
    let run = |reply: &str| Project::with(dot).run_scripted(json!({"a": reply}));
    assert_eq!(run(r#"{"n": 2}"#).succeeds().json["result"], "3");
    run(r#"{"n": 2, "outcome": "later"}"#).walks("start a other");
    run(r#"{"n": 2, "outcome": "fail"}"#)
        .fails_at("a", "reported")
        .holds("nodes.a.output", json!({"n": 2, "outcome": "fail"}));
    run(r#"{"n": 2, "outcome": "maybe"}"#)
        .fails_at("a", "output_schema")
        .says("\"maybe\" is not an outcome");
}

#[test]
fn a_closing_fail_is_a_failure_and_stray_json_is_no_answer() {
    for reply in [
        r#"{"outcome": "fail", "notes": "Stuck."}"#,
        "{\"score\": 7}\nI guessed.\n{\"outcome\": \"fail\", \"notes\": \"Stuck.\"}",
    ] {
        let project = scoring("");
        project.run_scripted(json!({"a": reply})).fails_at("a", "reported").says("Stuck.");
        assert_eq!(project.turns("agent_turn").len(), 1);
    }
    let list =
        || scoring("").file("s.json", json!({"type": "array", "items": score()}).to_string());
    let findings = |score| json!({"a": format!("`items = []` is shared.\n```json\n[{{\"score\": {score}}}]\n```\nSee [1] or [].")});
    list().run_scripted(findings("1")).succeeds().holds("nodes.a.output", json!([{"score": 1}]));
    list().run_scripted(findings("null")).fails_at("a", "output_schema");
}

#[test]
fn a_status_file_can_fail_a_step_but_cannot_stand_for_its_json() {
    let reporting = |outcome: &str| {
        let command = format!(r#"echo '{{"outcome": "{outcome}"}}' > "$ORCHESTRA_STATUS_FILE""#);
        scoring("").run_scripted(
            json!({"a": {"calls": [{"tool": "shell", "command": command}], "reply": "No JSON."}}),
        )
    };
    reporting("fail").fails_at("a", "reported");
    reporting("success").fails_at("a", "output_schema");
}

#[test]
fn a_commands_output_is_held_to_it_too() {
    let run = |command: &str| {
        scoring("shape=parallelogram, prompt=\"\", script=\"@c.sh\"").file("c.sh", command).run()
    };
    run(r#"echo checking; echo '{"score": 3}'"#)
        .succeeds()
        .holds("nodes.a.output", json!({"score": 3}));
    run(r#"echo '{"score": "3"}'"#).fails_at("a", "output_schema").says("at /score");
    run(r#"echo '{"score": 3}'; false"#)
        .fails_at("a", "exit_code")
        .holds("nodes.a.output", json!({"score": 3}));
    run("echo broken; false").fails_at("a", "exit_code");
}

#[test]
fn the_provider_is_asked_for_structured_output_and_the_reply_is_still_checked() {
    let closed = json!({"type": "object", "required": ["score"], "properties": {"score": {"type": "integer"}}, "additionalProperties": false});
    for (api, backend) in APIS.into_iter().flat_map(|api| [(api, "direct"), (api, "agent")]) {
        let provider =
            Provider::answering([api.says(r#"{"score": 11}"#), api.says(r#"{"score": 9}"#)]);
        let ran = scoring(&format!("backend={backend}")).configured(provider.config(api)).run();
        assert_eq!(ran.succeeds().file("a/response.md"), r#"{"score": 9}"#);
        let pointer = match api {
            Api::Anthropic => "/output_config/format/schema",
            Api::Responses => "/text/format/schema",
            Api::Chat => "/response_format/json_schema/schema",
        };
        let [first, second] = &provider.requests()[..] else { panic!("expected two requests") };
        // On most chat servers the schema would keep the model from its tools.
        let sent = second.body.pointer(pointer).unwrap();
        let at_first = Some(sent).filter(|_| (api, backend) != (Api::Chat, "agent"));
        assert_eq!(first.body.pointer(pointer), at_first);
        // Two fields are added, so that the model can say that it failed.
        assert_eq!(sent["properties"].as_object().unwrap().keys().next().unwrap(), "score");
        let mut own_part = sent.clone();
        for added in ["outcome", "notes"] {
            own_part["properties"].as_object_mut().unwrap().remove(added).unwrap();
        }
        own_part["required"].as_array_mut().unwrap().retain(|name| name == "score");
        assert_eq!(own_part, closed);
        assert!(
            first.holds(&score().to_string())
                && second.holds("11 is greater than the maximum of 10")
        );
    }
}

#[test]
fn a_provider_that_refuses_the_schema_is_asked_without_it() {
    let api = Api::Responses;
    let provider = Provider::answering([
        Answer::error(400, "invalid_request_error", "Unknown: text.format"),
        api.says(r#"{"score": 1}"#),
    ]);
    scoring("").configured(provider.config(api)).run().succeeds();
    assert!(provider.requests()[1].body["text"].is_null());
}

#[test]
fn a_schema_that_is_not_one_fails_validation() {
    for (schema, why) in [
        ("{type: object}", "is not JSON"),
        (r#"{"type": "objet"}"#, "not a JSON Schema"),
        (r#"{"$ref": "other.json"}"#, "not a JSON Schema"),
    ] {
        scoring("").file("s.json", schema).orchestra("validate p.dot").exits(2).says(why);
    }
}
