//! The `agent` backend's loop, on each protocol.

use serde_json::{Value, json};

use crate::support::calls::SIGNATURE;
use crate::support::provider::{APIS, Answer, Api, KEY, Provider};
use crate::support::{Project, files_under, gave, repository, wait_until};

fn agent(attributes: &str, provider: &Provider, api: Api) -> Project {
    Project::agent(attributes).configured(provider.config(api))
}

#[test]
fn calls_are_run_and_answered_and_each_turn_is_recorded_as_a_delta() {
    for api in APIS {
        let write = |path| ("write-file", json!({"path": path, "content": "żółć\n"}));
        let provider = Provider::answering([
            api.calls(&[write("b.txt"), write("new/a.txt"), write("./b.txt")]),
            api.calls(&[("read-file", json!({"path": "b.txt"})), ("list-files", json!(""))]),
            api.says("Done."),
        ]);
        let project = agent("", &provider, api);
        let ran = project.run();
        ran.succeeds().holds("last_response", "Done.");
        assert_eq!(project.read("new/a.txt"), "żółć\n");
        assert_eq!(ran.json["usage"]["input_tokens"], 3000);

        let requests = provider.paired_requests();
        let built_in = [
            "read-file",
            "write-file",
            "edit-file",
            "search-code",
            "list-files",
            "shell",
            "git-diff",
        ];
        assert_eq!(requests[0].tools(), built_in);
        assert_eq!(requests[2].results()[3], "1\tżółć");
        assert!(requests[2].results()[4].contains("new/a.txt"));

        let turns = project.turns("agent_turn");
        let roles = |turn: &Value| {
            turn["messages"]
                .as_array()
                .unwrap()
                .iter()
                .map(|it| it["role"].clone())
                .collect::<Value>()
        };
        assert_eq!(
            roles(&turns[0]),
            json!(["system", "user", "assistant", "tool", "tool", "tool"])
        );
        assert_eq!(roles(&turns[1]), json!(["assistant", "tool", "tool"]));
        assert_eq!(turns[0]["files_written"], json!(["b.txt", "new/a.txt"]));
        assert_eq!((&turns[1]["files_written"], &turns[2]["turn_number"]), (&json!([]), &json!(3)));
        let story = project.orchestra("show last a");
        story.prints("turn 2: reply from mid, 1000 tokens in (400 cached), 50 out, $0.0114");
        story.prints("3 turns, 3000 tokens in").prints("── files written\nb.txt\nnew/a.txt");
    }
}

#[test]
fn thinking_goes_back_with_its_signature_and_empty_fields() {
    for api in APIS {
        let provider =
            Provider::answering([api.calls(&[("list-files", json!(""))]), api.says("Done.")]);
        agent("llm_model=\"anthropic/claude-x\"", &provider, api).run().succeeds();
        let body = &provider.paired_requests()[1].body;
        match api {
            Api::Anthropic => {
                let blocks = &body["messages"][1]["content"];
                assert_eq!(
                    blocks[0],
                    json!({"type": "thinking", "thinking": "", "signature": SIGNATURE})
                );
                assert_eq!(blocks[1]["input"], json!({}));
            }
            Api::Responses => assert_eq!(
                body["input"][1],
                json!({"type": "reasoning", "summary": [], "encrypted_content": SIGNATURE})
            ),
            Api::Chat => assert_eq!(
                body["messages"][2]["reasoning_details"],
                json!([{"type": "reasoning.encrypted", "data": SIGNATURE}])
            ),
        }
    }
}

#[test]
fn a_chat_server_may_send_whole_calls_with_no_ids_and_signatures_of_its_own() {
    let call = |path| json!({"index": 0, "function": {"name": "write-file", "arguments": {"path": path, "content": ""}}});
    let (mut signed, mut events) = (call("a"), Api::Chat.events("", false));
    signed["extra_content"] = json!({"google": {"thought_signature": SIGNATURE}});
    events[1]["choices"][0]["delta"] =
        json!({"reasoning_content": "Hm", "tool_calls": [signed, call("b")]});
    let provider = Provider::answering([Answer::stream(events), Api::Chat.says("Done.")]);
    let project = agent("", &provider, Api::Chat);
    project.run().succeeds();
    assert_eq!(project.turns("agent_turn")[0]["files_written"], json!(["a", "b"]));
    let reply = &provider.paired_requests()[1].body["messages"][2];
    assert_eq!(reply["tool_calls"][0]["extra_content"]["google"]["thought_signature"], SIGNATURE);
    assert!(
        reply["reasoning_content"] == "Hm"
            && reply["tool_calls"][0]["id"] != reply["tool_calls"][1]["id"]
    );
}

#[test]
fn a_bad_call_goes_back_as_an_error_and_the_allowlist_holds() {
    for api in APIS {
        let calls = [
            ("shell", json!({"command": "touch ran"})),
            ("no-such-tool", json!({})),
            ("read-file", json!("{\"path\": ")),
            ("read-file", json!({"file": "p.dot"})),
            ("read-file", json!({"path": "missing"})),
        ];
        let provider = Provider::answering([api.calls(&calls), api.says("Done.")]);
        let project = agent("tools=\"read-file\"", &provider, api);
        project.run().succeeds();
        let requests = provider.paired_requests();
        assert!(requests[0].tools() == ["read-file"] && !project.path("ran").exists());
        let expected = [
            "not allowed here",
            "Your tools are: read-file",
            "not a JSON object",
            "unknown field `file`",
            "No such file",
        ];
        for (at, words) in expected.into_iter().enumerate() {
            gave(&project.turns("agent_turn")[0]["tool_calls"][at], true, words);
            assert!(requests[1].results()[at].contains(words));
        }
    }
}

#[test]
fn no_call_is_run_from_a_reply_that_was_cut_off_or_from_a_step_with_no_tools() {
    for api in APIS {
        let touch = [("shell", json!({"command": "touch ran"}))];
        let mut broken = api.call_events(&touch, false);
        broken.truncate(broken.len() - if api == Api::Chat { 3 } else { 1 });
        let cases = [
            ("", Answer::stream(api.call_events(&touch, true)), "token_limit"),
            ("", Answer::stream(broken), "network"),
            ("shape=tab", api.calls(&touch), "model_error"),
        ];
        for (attributes, answer, kind) in cases {
            let project = agent(attributes, &Provider::answering([answer]), api);
            project.run().fails_at("a", kind);
            assert!(!project.path("ran").exists());
        }
    }
}

#[test]
fn calls_that_only_read_run_together_and_the_others_in_order() {
    // Each waits for the other, so they end only if they run at once.
    let meet = "touch {mine}; until [ -e {theirs} ]; do sleep 0.01; done; echo met >> order";
    let tools = json!([{"name": "meet", "command": meet, "read_only": true, "timeout": "30s"}]);
    let project = Project::agent("").configured(json!({"tools": tools}));
    let calls = project.calling(json!([
        {"tool": "shell", "command": "sleep 0.2; echo first >> order"},
        {"tool": "meet", "mine": "a", "theirs": "b"},
        {"tool": "meet", "mine": "b", "theirs": "a"},
        {"tool": "shell", "command": "cat order"},
    ]));
    assert_eq!(calls[3]["output"], "first\nmet\nmet");
}

#[test]
fn the_turn_limit_is_an_error_and_resuming_goes_on_with_the_conversation() {
    let api = Api::Chat;
    let provider = Provider::responding(move |n, _| match n {
        ..104 => api.calls(&[("list-files", json!({"pattern": format!("{n}")}))]),
        _ => api.says("Done."),
    });
    let project = agent("", &provider, api);
    project
        .run()
        .fails_at("a", "turn_limit")
        .holds("failure_class", "budget_exhausted")
        .says("from its last turn");
    assert_eq!(provider.requests().len(), 100);
    project.resume().succeeds();
    assert_eq!(provider.paired_requests()[104].results().len(), 104);

    let provider = Provider::answering([api.runs("true")]);
    agent("max_agent_turns=2", &provider, api).run().fails_at("a", "turn_limit");
    assert_eq!(provider.requests().len(), 2);
}

#[test]
fn a_repeating_pattern_is_warned_about_and_then_stopped() {
    let api = Api::Anthropic;
    // The turns in the pattern, what it runs, and the requests before the warning and the stop.
    for (length, command, warned, stopped) in
        [(1, "true", 3, 6), (2, "true", 6, 12), (1, "echo >> n; wc -l n", 10, 20)]
    {
        let provider =
            Provider::responding(move |n, _| api.runs(&format!("{command} # {}", n % length)));
        agent("", &provider, api)
            .run()
            .fails_at("a", "tool_loop")
            .says("repeated the same calls (shell)");
        let requests = provider.paired_requests();
        assert_eq!(requests.iter().position(|it| it.holds("will be stopped")), Some(warned));
        assert_eq!(requests.len(), stopped);
    }
}

#[test]
fn the_system_prompt_has_the_projects_instructions_from_its_root_down() {
    let provider = Provider::answering([Api::Chat.says("Done.")]);
    let project = agent("cwd=\"app/lib\", system_prompt=OWN", &provider, Api::Chat)
        .file("AGENTS.md", "\u{feff}OF THE ROOT\r\n")
        .file("app/lib/AGENTS.md", "OF THE LIBRARY")
        .file("other/AGENTS.md", "OF ANOTHER")
        .file("../private", "PRIVATE");
    std::os::unix::fs::symlink("../../private", project.path("app/AGENTS.md")).unwrap();
    project.run().succeeds().says("app/AGENTS.md is left out");
    let system = provider.requests()[0].body["messages"][0]["content"].as_str().unwrap().to_owned();
    let places = ["You are a software engineer", "OF THE ROOT", "OF THE LIBRARY", "OWN"]
        .map(|it| system.find(it).unwrap());
    assert!(
        places.is_sorted() && !system.contains("ANOTHER") && !system.contains("PRIVATE"),
        "{system}"
    );
}

#[test]
fn steer_reaches_the_agent_between_turns_once() {
    let api = Api::Responses;
    let wait = "echo $$ > ~/.cache/waiting; until [ -e ../go ]; do sleep 0.01; done";
    let provider = Provider::answering([api.runs(wait), api.runs("true"), api.says("Done.")]);
    let project = agent("", &provider, api);
    let running = project.spawn("run p.dot --json");
    project.process_in("../.cache/waiting");
    project.bash(&format!("orchestra steer last 'Use tabs. {KEY}'")).exits(0).prints("next turn");
    project.write("../go", "");
    running.finish().succeeds().says("steered: Use tabs.");
    let counts: Vec<_> =
        provider.paired_requests().iter().map(|it| it.count("Use tabs. [redacted]")).collect();
    assert_eq!(counts, [0, 1, 1]);
    project.orchestra("show last a").prints("── steered\nUse tabs.");
    project.orchestra("steer last More").exits(2).says("already succeeded");
    let holds_key = |path| String::from_utf8_lossy(&std::fs::read(path).unwrap()).contains(KEY);
    assert!(!files_under(&project.home()).into_iter().any(holds_key));
}

#[test]
fn steer_during_the_last_reply_is_not_lost_and_a_stopped_run_keeps_it() {
    let (api, (open, gate)) = (Api::Chat, std::sync::mpsc::channel());
    let (asked, is_asked) = std::sync::mpsc::channel();
    let provider = Provider::responding(move |n, _| match n {
        0 => {
            asked.send(()).unwrap();
            gate.recv().unwrap();
            api.says("First.")
        }
        1 => Answer::error(402, "billing_error", "empty"),
        _ => api.says("Second."),
    });
    let project = agent("", &provider, api);
    let running = project.spawn("run p.dot --json");
    wait_until("the request", || is_asked.try_recv().is_ok());
    project.orchestra("steer last ONE").exits(0);
    open.send(()).unwrap();
    running.finish().exits(3).says("no agent has read 1 message");
    project.orchestra("steer last TWO").exits(0).prints("has stopped");
    project.resume().succeeds().holds("last_response", "Second.");
    assert!(["First.", "ONE", "TWO"].iter().all(|it| provider.requests()[2].count(it) == 1));
}

#[test]
fn fix_tests_fixes_a_broken_project_and_show_tells_the_story() {
    let project = Project::empty();
    for name in ["stats.sh", "test.sh"] {
        project
            .write(name, std::fs::read(repository().join("examples/broken").join(name)).unwrap());
    }
    project.orchestra("validate --strict fix-tests").exits(0);
    project.bash("bash test.sh").exits(1);
    let run = |tests| {
        project.bash(&format!(
            "orchestra run fix-tests tests='{tests}' --script fix-tests.script.yaml --json"
        ))
    };
    run("bash test.sh").succeeds().walks("start before plan fix test fix test review done");
    project.bash("bash test.sh").exits(0);
    let story = project.orchestra("show last fix");
    story.prints(
        "── turn 2: reply from script\n→ edit-file path=\"stats.sh\" old_text=\"total - number\"",
    );
    story
        .prints("← Changed 1 place in stats.sh.\n  ✎ stats.sh")
        .prints("fix (visit 2): success")
        .prints("more lines");
    assert!(!project.orchestra("show last fix --full").stdout.contains("more lines"));

    run("bash test.sh").succeeds().walks("start before passing");
    run("no-such-program").exits(1).walks("start before cannot_run");
}

#[test]
fn fix_tests_sends_the_agent_back_for_a_finding_and_not_for_an_outage() {
    let fix =
        json!({"calls": [{"tool": "write-file", "path": "ok", "content": ""}], "reply": "Made."});
    let review = json!([r#"{"outcome": "fail", "notes": "Too clever."}"#, {"error": "network"}]);
    let project = Project::empty().file(
        "s.yaml",
        json!({"nodes": {"plan": "Make it.", "fix": fix, "review": review}}).to_string(),
    );
    let ran = project.bash("orchestra run fix-tests tests='test -e ok' --script s.yaml --json");
    ran.fails_at("review", "network").walks("start before plan fix test review fix test review");
    assert!(ran.file("fix/prompt.md").contains("Too clever."));
}
