//! An agent's conversation outlasts a crash, a pause and an outage, and its record grows linearly.

use rustix::process::Signal;
use serde_json::json;

use crate::support::calls::SIGNATURE;
use crate::support::provider::{APIS, Answer, Api, Provider};
use crate::support::{Project, gave, wait_until};

fn shell(command: &str) -> (&'static str, serde_json::Value) {
    ("shell", json!({"command": command}))
}

#[test]
fn a_kill_in_mid_turn_repeats_no_reply_and_no_finished_call() {
    for (api, signal) in
        APIS.into_iter().map(|api| (api, Signal::KILL)).chain([(Api::Chat, Signal::INT)])
    {
        let hang =
            "echo third >> log; [ -e ~/.cache/pid ] || { echo $$ > ~/.cache/pid; sleep 60; }";
        let provider = Provider::answering([
            api.runs("echo first >> log"),
            api.calls(&[shell("echo second >> log"), shell(hang), shell("echo fourth >> log")]),
            api.says("Done."),
        ]);
        let project = Project::agent("").configured(provider.config(api)).file("AGENTS.md", "OLD");
        let running = project.spawn("run p.dot");
        let command = project.process_in("../.cache/pid");
        running.end_with(signal);
        project.orchestra("show last a").prints("echo fourth").prints("(no result yet)");
        assert_eq!(project.orchestra("show last --json").json["usage"]["input_tokens"], 2000);

        project.write("AGENTS.md", "NEW");
        if signal == Signal::KILL {
            project.resume().exits(3).says("may be half done");
        }
        let resumed = project.orchestra("resume last --keep-edits --json");
        assert_eq!(resumed.succeeds().json["usage"]["input_tokens"], 3000);
        assert!(!command.is_alive());
        assert_eq!(project.read("log"), "first\nsecond\nthird\nthird\nfourth\n");
        let requests = provider.paired_requests();
        let [_, _, last] = &requests[..] else { panic!("{} requests", requests.len()) };
        let is_marked: Vec<_> =
            last.results().iter().map(|it| it.contains("may have begun before")).collect();
        assert_eq!(is_marked, [false, false, true, false]);
        assert!(last.count(SIGNATURE) == 2 && last.holds("OLD") && !last.holds("NEW"));
    }
}

#[test]
fn a_kill_in_mid_request_sends_the_same_request_again_and_keeps_the_status_file() {
    for api in APIS {
        let report = r#"echo ran >> log; echo '{"outcome": "fail", "notes": "Stuck."}' > "$ORCHESTRA_STATUS_FILE""#;
        let provider = Provider::answering([
            api.runs(report),
            Answer::nothing().then_silence(),
            api.says_only("Done."),
        ]);
        let project = Project::agent("").configured(provider.config(api));
        let running = project.spawn("run p.dot");
        wait_until("the second request", || provider.requests().len() == 2);
        running.end_with(Signal::KILL);
        project.resume().fails_at("a", "reported");
        let requests = provider.paired_requests();
        assert!(
            requests.len() == 3
                && requests[1].body == requests[2].body
                && project.read("log") == "ran\n"
        );
    }
}

#[test]
fn a_budget_pauses_between_turns_and_raising_it_goes_on_from_there() {
    let api = Api::Anthropic;
    let provider = Provider::responding(move |n, _| {
        if n < 4 { api.runs(&format!("echo {n} >> log")) } else { api.says("Done.") }
    });
    let project = Project::agent("").configured(provider.config(api));
    // Each reply costs $0.0114.
    project.orchestra("run p.dot --max-cost 0.02").exits(3).says("--max-cost 0.05");
    project.resume().exits(3);
    assert_eq!((provider.requests().len(), project.read("log").as_str()), (2, "0\n1\n"));
    project.orchestra("resume last --json --max-cost 1").succeeds();
    assert_eq!(
        (provider.paired_requests().len(), project.read("log").as_str()),
        (5, "0\n1\n2\n3\n")
    );
}

#[test]
fn an_outage_costs_no_finished_turn_whether_it_is_retried_or_resumed() {
    let (api, down) =
        (Api::Responses, Answer::error(503, "overloaded", "down").header("retry-after-ms: 1"));
    for attributes in ["max_retries=1", ""] {
        let provider = Provider::answering([
            api.runs("echo ran >> log"),
            down.clone(),
            down.clone(),
            api.says("Done."),
        ]);
        let project = Project::agent(attributes).configured(provider.config(api));
        if project.run().code != Some(0) {
            assert_eq!(attributes, "");
            project.resume().succeeds();
        }
        let requests = provider.paired_requests();
        assert!(
            requests.len() == 4
                && requests[3].body == requests[1].body
                && project.read("log") == "ran\n"
        );
    }
}

#[test]
fn a_retry_of_a_verdict_starts_a_new_conversation() {
    let api = Api::Chat;
    let provider = Provider::answering([
        api.runs("true"),
        api.says(r#"{"outcome": "fail"}"#),
        api.says("Done."),
    ]);
    Project::agent("max_retries=1").configured(provider.config(api)).run().succeeds();
    assert_eq!(provider.requests()[2].body, provider.requests()[0].body);
}

#[test]
fn a_timeout_ends_the_running_tool_and_still_gives_each_call_a_result() {
    let api = Api::Anthropic;
    let calls =
        [shell("touch made"), shell("echo $$ > ~/.cache/pid; sleep 60"), shell("touch never")];
    let provider = Provider::answering([api.calls(&calls), api.says("Done.")]);
    let project = Project::agent("timeout=\"5s\"").configured(provider.config(api));
    project.run().fails_at("a", "timeout").says("the call `shell echo $$");
    assert!(!project.process_in("../.cache/pid").is_alive());
    let turn = &project.turns("agent_turn")[0];
    assert_eq!(turn["files_written"], json!(["made"]));
    gave(&turn["tool_calls"][1], true, "stopped before");
    project.resume().succeeds();
    assert!(provider.paired_requests()[1].results().len() == 3 && !project.path("never").exists());
}

#[test]
fn a_fallback_takes_over_in_mid_conversation_and_keeps_the_step() {
    for (first_api, second_api) in
        [(Api::Anthropic, Api::Responses), (Api::Responses, Api::Chat), (Api::Chat, Api::Anthropic)]
    {
        let first = Provider::answering([
            first_api.runs("echo one"),
            Answer::error(402, "billing_error", "empty"),
        ]);
        let second = Provider::answering([second_api.runs("echo two"), second_api.says("Done.")]);
        let mut config = first.config(first_api);
        config["providers"]["test"]["fallback"] = "other".into();
        config["providers"]["other"] = second.section(second_api);
        Project::agent("").configured(config).run().succeeds();
        let requests = second.paired_requests();
        assert_eq!(
            (first.requests().len(), requests[1].results()),
            (2, vec!["one".to_owned(), "two".to_owned()])
        );
        assert_eq!([requests[0].count(SIGNATURE), requests[1].count(SIGNATURE)], [0, 1]);
    }
}

#[test]
fn the_store_grows_linearly_over_500_turns() {
    let size_after = |count: usize| {
        let mut random = fastrand::Rng::with_seed(1);
        let mut turn = |_| {
            let content: String =
                std::iter::repeat_with(|| random.alphanumeric()).take(2000).collect();
            json!({"calls": [{"tool": "write-file", "path": "f", "content": content}, {"tool": "read-file", "path": "f"}]})
        };
        let turns: Vec<_> = (1..count).map(&mut turn).collect();
        let project = Project::agent("max_turns=500");
        // A thousand snapshots would only make the test slow.
        project.write("../home/orchestra.yaml", "workspace: {snapshots: false}");
        project.run_scripted(json!({"a": {"turns": turns, "reply": "Done."}})).succeeds();
        assert_eq!(project.turns("agent_turn").len(), count);
        std::fs::metadata(project.home().join("store.db")).unwrap().len()
    };
    let [fifth, most, all] = [100, 400, 500].map(size_after);
    // With the conversation stored at every turn, the last hundred would take nine times the first.
    assert!(all - most < fifth * 11 / 10, "{fifth} {most} {all}");
    // Each turn has 2 KB in the script, 2 KB in a call and 2 KB in a result.
    assert!(all < 500 * 6000 * 2, "{all}");
}

#[test]
fn a_refused_request_keeps_the_conversation_unless_the_agent_had_given_up() {
    let (api, typo) = (Api::Chat, Answer::error(404, "not_found", "no such model"));
    let reports = |outcome: &str| {
        api.runs(&format!(r#"echo '{{"outcome": "{outcome}"}}' > "$ORCHESTRA_STATUS_FILE""#))
    };
    let provider = Provider::answering([reports("success"), typo.clone(), api.says("Done.")]);
    let project = Project::agent("").configured(provider.config(api));
    project.run().fails_at("a", "bad_request");
    project.resume().succeeds();
    assert_eq!(provider.paired_requests()[2].results().len(), 1);

    let provider = Provider::answering([reports("fail"), typo]);
    Project::agent("").configured(provider.config(api)).run().fails_at("a", "reported");
}
