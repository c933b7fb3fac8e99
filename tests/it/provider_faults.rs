//! What becomes of a run when its provider misbehaves, on each of the three protocols.

use std::time::Duration;

use serde_json::{Value, json};

use crate::support::provider::{APIS, Answer, Api, KEY, Provider, with_verdict};
use crate::support::{Project, files_under};

fn asking(api: Api, answers: impl Into<Vec<Answer>>) -> (Provider, Project) {
    let provider = Provider::answering(answers);
    let project = Project::asking(provider.config(api));
    (provider, project)
}

fn at_once(answer: Answer) -> Answer {
    answer.header("retry-after-ms: 1")
}

#[test]
fn a_401_fails_at_once_and_names_the_variable() {
    for api in APIS {
        let (provider, project) =
            asking(api, [Answer::error(401, "authentication_error", "bad key")]);
        project
            .run()
            .fails_at("ask", "auth")
            .says("TEST_KEY")
            .holds("failure_class", "deterministic");
        assert_eq!(provider.requests().len(), 1);
    }
}

#[test]
fn a_429_waits_as_long_as_it_is_told() {
    let headers = [
        ("retry-after: 1", 1000),
        ("retry-after-ms: 30", 30),
        ("retry-after: Sun, 06 Nov 1994 08:49:37 GMT", 0),
    ];
    for (api, (header, millis)) in APIS.into_iter().zip(headers) {
        let limited = Answer::error(429, "rate_limit_error", "slow down").header(header);
        let (provider, project) = asking(api, [limited, api.says("Fine.")]);
        project.run().succeeds().holds("last_response", "Fine.").says("trying again");
        let requests = provider.requests();
        assert_eq!(project.turns("request_failed")[0]["retry_in_ms"], millis);
        assert!(requests[1].at - requests[0].at >= Duration::from_millis(millis));
        assert_eq!(requests[0].body, requests[1].body);
    }
}

#[test]
fn a_wait_of_hours_is_not_sat_out() {
    let (provider, project) =
        asking(Api::Chat, [Answer::error(429, "rate_limit", "later").header("retry-after: 7200")]);
    project.run().fails_at("ask", "rate_limit").says("2h00m");
    assert_eq!(provider.requests().len(), 1);
}

#[test]
fn passing_trouble_is_retried_until_the_retries_run_out() {
    for (api, status) in APIS.into_iter().cycle().zip([529, 500, 503, 408, 409]) {
        let trouble = at_once(Answer::error(status, "api_error", "oops"));
        let (provider, project) =
            asking(api, [trouble.clone(), trouble.clone(), trouble, api.says("Fine.")]);
        let kind = if status == 408 { "timeout" } else { "model_error" };
        project.run().fails_at("ask", kind).holds("failure_class", "transient_infra");
        assert_eq!(provider.requests().len(), 2);
        project.resume().succeeds().walks("start ask exit");
        assert_eq!(provider.requests().len(), 4);
    }
}

#[test]
fn a_request_that_is_at_fault_is_not_retried() {
    let cases = [
        (Answer::error(404, "not_found_error", "no such model"), "bad_request", "deterministic"),
        (
            Answer::error(400, "invalid_request_error", "prompt is too long"),
            "context_limit",
            "budget_exhausted",
        ),
        (
            Answer::json(400, json!([{"error": {"code": 400, "message": "API key not valid."}}])),
            "auth",
            "deterministic",
        ),
        (
            Answer::json(307, json!({})).header("location: /elsewhere"),
            "bad_request",
            "deterministic",
        ),
        (Answer::json(200, json!({"hello": "world"})), "bad_request", "deterministic"),
    ];
    for (answer, kind, class) in cases {
        let (provider, project) = asking(Api::Chat, [answer]);
        project.run().fails_at("ask", kind).holds("failure_class", class);
        assert_eq!(provider.requests().len(), 1);
    }
}

#[test]
fn an_empty_account_pauses_the_run_rather_than_taking_a_failure_edge() {
    let spend_limit = json!({"error": {"type": "rate_limit_error", "message": "No.", "details": {"error_code": "enforced_spend_limit_reached"}}});
    let cases = [
        (Api::Anthropic, Answer::error(402, "billing_error", "Pay up.")),
        (
            Api::Anthropic,
            Answer::error(400, "invalid_request_error", "You have reached your spend limit."),
        ),
        (Api::Anthropic, Answer::json(429, spend_limit)),
        (Api::Responses, Answer::error(429, "insufficient_quota", "You exceeded your quota.")),
        (
            Api::Responses,
            Answer::stream(vec![
                json!({"type": "error", "code": "insufficient_quota", "message": "No."}),
            ]),
        ),
        (Api::Chat, Answer::json(402, json!({"error": {"code": 402, "message": "No."}}))),
    ];
    for (api, empty) in cases {
        let provider = Provider::answering([api.says("One."), empty, api.says("Two.")]);
        let project = Project::with(r#"node [prompt=Go, auto_status=true]; a; b; start -> a -> b -> exit; b -> a [condition="outcome=fail"]"#)
            .configured(provider.config(api));
        let paused = project.run();
        paused.exits(3).has_status("paused").walks("start a").says("out of credit");
        paused.says(&format!("orchestra resume {}", paused.id()));
        assert_eq!(provider.requests().len(), 2);

        // With no verdict, `b` is excused by auto_status.
        project.resume().succeeds().walks("start a b exit").holds("last_response", "Two.");
        assert_eq!(provider.requests().len(), 3);
    }
}

#[test]
fn a_402_that_says_when_to_come_back_is_retried() {
    let busy = Answer::json(
        402,
        json!({"error": {"code": 402, "message": "Insufficient credits while requests are in flight."}}),
    );
    asking(Api::Chat, [at_once(busy), Api::Chat.says("Fine.")]).1.run().succeeds();
}

#[test]
fn an_error_under_a_200_is_never_a_reply() {
    let cases = [
        (
            Api::Anthropic,
            json!({"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}),
        ),
        (
            Api::Responses,
            json!({"type": "response.failed", "response": {"error": {"code": "server_error", "message": "Overloaded"}}}),
        ),
        (
            Api::Chat,
            json!({"error": {"code": 502, "message": "Overloaded"}, "choices": [{"delta": {}, "finish_reason": "error"}]}),
        ),
    ];
    for (api, error) in cases {
        let events = [api.beginning(), vec![error, json!("[DONE]")]].concat();
        let (provider, project) = asking(api, [Answer::stream(events)]);
        project
            .run()
            .fails_at("ask", "model_error")
            .says("Overloaded")
            .holds("last_response", Value::Null);
        assert_eq!(provider.requests().len(), 2);
    }
    let not_streamed = Answer::json(200, json!({"error": {"code": 401, "message": "No."}}));
    asking(Api::Chat, [not_streamed]).1.run().fails_at("ask", "auth");
}

#[test]
fn a_stream_cut_short_is_asked_for_again_and_still_counted() {
    for api in APIS {
        let cut = Answer::stream(api.beginning());
        let (_, project) = asking(api, [cut.clone(), api.says("Whole.")]);
        let ran = project.run();
        assert_eq!(ran.succeeds().file("ask/response.md"), "Whole.");
        assert!(ran.json["usage"]["output_tokens"].as_u64().unwrap() > 50);
        assert_eq!(ran.json["usage"]["estimated"], true);

        asking(api, [cut]).1.run().fails_at("ask", "network");
    }
}

#[test]
fn thinking_that_breaks_off_is_counted_too() {
    let thought = "x".repeat(4000);
    let cases = [
        (Api::Chat, json!({"choices": [{"delta": {"reasoning": thought}}]})),
        (
            Api::Responses,
            json!({"type": "response.reasoning_summary_text.delta", "delta": thought}),
        ),
    ];
    for (api, event) in cases {
        let ran = asking(api, [Answer::stream(vec![event])])
            .1
            .orchestra("run p.dot --json --max-tokens 500");
        assert_eq!(ran.exits(3).json["usage"]["output_tokens"], 1000);
    }
}

#[test]
fn a_chat_stream_with_two_of_its_three_endings_is_not_paid_for_twice() {
    for missing in 3..6 {
        let mut events = Api::Chat.events(&with_verdict("Whole."), false);
        events.remove(missing);
        asking(Api::Chat, [Answer::stream(events)]).1.run().succeeds();
    }
}

#[test]
fn a_stream_that_lacks_only_its_end_or_one_event_is_broken_too() {
    let without_stop = Api::Anthropic.events("Whole?", false).split_last().unwrap().1.to_vec();
    let without_reason = [Api::Chat.beginning(), vec![json!("[DONE]")]].concat();
    let mut garbled = Api::Chat.events("Whole?", false);
    garbled[1] = json!("{\"choices\": [");
    for (api, events) in
        [(Api::Anthropic, without_stop), (Api::Chat, without_reason), (Api::Chat, garbled)]
    {
        asking(api, [Answer::stream(events)]).1.run().fails_at("ask", "network");
    }
    asking(Api::Chat, [Answer::nothing()]).1.run().fails_at("ask", "network");
}

fn impatient(provider: &Provider, api: Api, idle_timeout: &str) -> Project {
    let mut config = provider.config(api);
    config["providers"]["test"]["settings"]["idle_timeout"] = idle_timeout.into();
    Project::asking(config)
}

#[test]
fn a_silent_stream_times_out() {
    for api in APIS {
        let provider = Provider::answering([
            Answer::nothing().then_silence(),
            Answer::stream(api.beginning()).then_silence(),
        ]);
        impatient(&provider, api, "300ms")
            .run()
            .fails_at("ask", "timeout")
            .says("silent")
            .holds("failure_class", "transient_infra");
        assert_eq!(provider.requests().len(), 2);
    }
}

#[test]
fn a_long_stream_that_keeps_alive_does_not() {
    let events =
        [vec![json!(": thinking"); 40], Api::Chat.events(&with_verdict("Late."), false)].concat();
    let provider =
        Provider::answering([Answer::stream(events).with_gaps_of(Duration::from_millis(60))]);
    impatient(&provider, Api::Chat, "2s").run().succeeds().holds("last_response", "Late.");
}

#[test]
fn a_nodes_timeout_ends_its_request_which_still_counts_against_the_budget() {
    let api = Api::Anthropic;
    let provider = Provider::answering([Answer::stream(api.beginning()).then_silence()]);
    let project = Project::with("ask [prompt=Go, timeout=1s, max_retries=1]; start -> ask -> exit")
        .configured(provider.config(api));
    let paused = project.orchestra("run p.dot --json --max-tokens 1000");
    assert_eq!(paused.exits(3).json["usage"]["input_tokens"], 1000);
    project.orchestra("resume last --json --max-tokens 5000").fails_at("ask", "timeout");
}

#[test]
fn a_reply_cut_at_its_token_limit_is_an_error_whatever_it_says() {
    for api in APIS {
        let text = "All done.";
        let cut = Answer::stream(api.events(&with_verdict(text), true));
        let (provider, project) = asking(api, [cut]);
        let ran = project.run();
        assert_eq!(
            ran.fails_at("ask", "token_limit").says("max_tokens").file("ask/response.md"),
            text
        );
        assert_eq!(ran.json["usage"]["output_tokens"], 50);
        assert_eq!(provider.requests().len(), 1);
    }
}

#[test]
fn an_empty_reply_or_a_refusal_is_an_error() {
    for api in APIS {
        asking(api, [api.says(" \n")]).1.run().fails_at("ask", "empty_reply");
    }
    let refusal =
        json!(Api::Anthropic.events("No.", false)).to_string().replace("end_turn", "refusal");
    asking(Api::Anthropic, [Answer::stream(serde_json::from_str(&refusal).unwrap())])
        .1
        .run()
        .fails_at("ask", "refusal");
}

fn with_fallback(first: &Provider, second: &Provider) -> Project {
    let mut config = first.config(Api::Anthropic);
    config["providers"]["test"]["fallback"] = "spare".into();
    config["providers"]["spare"] = second.section(Api::Chat);
    config["providers"]["spare"]["models"]["smart"] = "spare-big".into();
    config["providers"]["spare"]["fallback"] = "test".into();
    Project::with("ask [prompt=Go, model=big]; start -> ask -> exit").configured(config)
}

#[test]
fn a_provider_that_is_down_or_empty_falls_back_to_the_same_tier() {
    for trouble in [
        at_once(Answer::error(503, "api_error", "down")),
        Answer::error(402, "billing_error", "empty"),
    ] {
        let (first, second) =
            (Provider::answering([trouble]), Provider::answering([Api::Chat.says("Spare.")]));
        let project = with_fallback(&first, &second);
        project.run().succeeds().holds("last_response", "Spare.").says("falling back to spare");
        assert_eq!(second.requests()[0].body["model"], "spare-big");
        assert_eq!(project.turns("agent_turn")[0]["provider"], "spare");
    }
}

#[test]
fn a_bad_key_does_not_fall_back_and_a_failed_fallback_keeps_the_pause() {
    let second = Provider::answering([at_once(Answer::error(500, "api_error", "down"))]);
    with_fallback(
        &Provider::answering([Answer::error(401, "authentication_error", "no")]),
        &second,
    )
    .run()
    .fails_at("ask", "auth");
    assert!(second.requests().is_empty());
    with_fallback(&Provider::answering([Answer::error(402, "billing_error", "no")]), &second)
        .run()
        .exits(3);
}

#[test]
fn an_error_that_quotes_the_request_is_cut_there() {
    let echo = "Cannot handle: say something about the weather today.";
    let ran = asking(Api::Chat, [Answer::error(400, "invalid_request_error", echo)]).1.run();
    ran.fails_at("ask", "bad_request").says("Cannot handle:");
    assert!(!ran.stderr.contains("weather") && !ran.stdout.contains("weather"), "{}", ran.stderr);
}

#[test]
fn a_planted_key_shows_up_in_no_file_and_no_output() {
    for api in APIS {
        // Long, so that it is stored as a blob; and the key straddles the two halves that are streamed.
        let reply = format!("{0} {KEY} {0}", "word ".repeat(300));
        let provider = Provider::answering([
            api.says(&reply),
            Answer::error(401, "authentication_error", &format!("Bad key {KEY}")),
        ]);
        let mut config = provider.config(api);
        config["pass_env"] = json!(["TEST_KEY"]);
        let project = Project::with(&format!(
            r#"tell [prompt="Mind {KEY} and {{{{ token }}}}"]
               leak [shape=parallelogram, script="@leak.sh"]
               ask [prompt="Again."]
               start -> tell -> leak -> ask -> exit"#
        ))
        .file("leak.sh", r#"echo "$TEST_KEY" | tee seen; env >&2; printf '{"outcome": "success", "notes": "%s"}' "$TEST_KEY" > "$ORCHESTRA_STATUS_FILE""#)
        .configured(config)
        .env("RUST_LOG", "trace");
        let ran = project.orchestra(&format!("run p.dot --json token={KEY}"));
        ran.fails_at("ask", "auth")
            .holds("tool.output", "[redacted]")
            .says("steps will see as [redacted]");
        assert_eq!(project.read("seen").trim(), KEY);
        assert!(provider.requests()[0].headers.values().any(|value| value.ends_with(KEY)));

        let others = [
            "resume last",
            "status",
            "show last --json",
            "show last tell",
            "show last leak",
            "log last --json",
        ];
        for output in others.map(|arguments| project.orchestra(arguments)).iter().chain([&ran]) {
            assert!(!output.stdout.contains(KEY) && !output.stderr.contains(KEY), "{output:?}");
        }
        let store = rusqlite::Connection::open(project.home().join("store.db")).unwrap();
        let mut blobs = store.prepare("SELECT data FROM blobs").unwrap();
        let blobs = blobs.query_map([], |row| row.get::<_, Vec<u8>>(0)).unwrap();
        let blobs: Vec<_> =
            blobs.map(|data| zstd::decode_all(&data.unwrap()[..]).unwrap()).collect();
        assert!(!blobs.is_empty());
        let files =
            files_under(&project.home()).into_iter().map(|path| std::fs::read(path).unwrap());
        for bytes in files.chain(blobs) {
            assert!(memchr::memmem::find(&bytes, KEY.as_bytes()).is_none());
        }
    }
}
