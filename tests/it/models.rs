//! Which model a node gets, what is sent to it, and what it costs.

use serde_json::{Value, json};

use crate::support::Project;
use crate::support::provider::{APIS, Answer, Api, KEY, Provider, with_verdict};

fn sent(provider: &Provider, field: &str) -> Vec<Value> {
    provider.requests().iter().map(|request| request.body[field].clone()).collect()
}

#[test]
fn a_reply_is_recorded_with_its_tokens_and_cost() {
    for api in APIS {
        let provider = Provider::answering([api.says("Żółć, mostly.")]);
        let project = Project::asking(provider.config(api));
        let ran = project.run();
        ran.succeeds()
            .holds("nodes.ask.response", "Żółć, mostly.")
            .holds("nodes.ask.cost_usd", 0.0114);
        // 600 fresh at $10, 400 cached at $1 and 50 out at $100, a million.
        let usage = json!({"input_tokens": 1000, "output_tokens": 50, "cache_read_tokens": 400, "cache_write_tokens": 0, "cost_usd": 0.0114});
        assert_eq!(ran.json["usage"], usage);
        assert_eq!(ran.file("ask/prompt.md"), "Please say something about the weather today.");
        assert_eq!(ran.file("ask/response.md"), "Żółć, mostly.");

        let turn = &project.turns("agent_turn")[0];
        let expected = json!({"node": "ask", "turn_number": 1, "model": "mid", "provider": "test", "tool_calls": [], "files_written": [], "token_usage": usage});
        expected
            .as_object()
            .unwrap()
            .iter()
            .for_each(|(name, value)| assert_eq!(&turn[name], value));
        assert_eq!(
            turn["messages"].as_array().unwrap().last().unwrap()["content"],
            with_verdict("Żółć, mostly.")
        );
    }
}

#[test]
fn each_protocol_is_spoken_as_its_makers_describe() {
    let cached =
        |text| json!([{"type": "text", "text": text, "cache_control": {"type": "ephemeral"}}]);
    for api in APIS {
        let provider = Provider::answering([api.says("Fine.")]);
        let dot = "backend=direct; a [prompt=Go, system_prompt=Rules, reasoning_effort=High, max_tokens=900]; b [prompt=On]; start -> a -> b -> exit";
        let ran = Project::with(dot).configured(provider.config(api)).run();
        let (path, body) = match api {
            Api::Anthropic => (
                "/v1/messages",
                json!({
                    "model": "mid", "stream": true, "max_tokens": 900, "system": cached("Rules"),
                    "messages": [{"role": "user", "content": cached("Go")}],
                    "thinking": {"type": "adaptive"}, "output_config": {"effort": "high"},
                }),
            ),
            Api::Responses => (
                "/v1/responses",
                json!({
                    "model": "mid", "stream": true, "max_output_tokens": 900, "instructions": "Rules",
                    "input": [{"type": "message", "role": "user", "content": "Go"}],
                    "reasoning": {"effort": "high"}, "store": false,
                    "include": ["reasoning.encrypted_content"], "prompt_cache_key": ran.id(),
                }),
            ),
            Api::Chat => (
                "/v1/chat/completions",
                json!({
                    "model": "mid", "stream": true, "max_tokens": 900, "reasoning_effort": "high",
                    "messages": [{"role": "system", "content": "Rules"}, {"role": "user", "content": "Go"}],
                    "stream_options": {"include_usage": true},
                }),
            ),
        };
        let [first, second] = &provider.requests()[..] else { panic!("expected two requests") };
        assert_eq!((first.path.as_str(), &first.body), (path, &body));
        match api {
            Api::Anthropic => assert_eq!(first.headers["x-api-key"], KEY),
            _ => assert_eq!(first.headers["authorization"], format!("Bearer {KEY}")),
        }
        let second = second.body.to_string();
        assert!(!second.contains("effort") && !second.contains("thinking"), "{second}");
    }
}

#[test]
fn reasoning_goes_back_untouched_when_the_verdict_is_asked_for_again() {
    for api in APIS {
        let mut events = api.events("Hm.", false);
        let (pointer, expected) = match api {
            Api::Anthropic => {
                let block = json!({"type": "content_block_start", "index": 1, "content_block": {"type": "thinking", "thinking": ""}});
                let signature = json!({"type": "content_block_delta", "index": 1, "delta": {"type": "signature_delta", "signature": "sig"}});
                events.splice(5..5, [block, signature]);
                (
                    "/messages/1/content/1",
                    json!({"type": "thinking", "thinking": "", "signature": "sig"}),
                )
            }
            Api::Responses => {
                let item = json!({"type": "reasoning", "summary": [], "encrypted_content": "sig"});
                events[3]["response"]["output"].as_array_mut().unwrap().insert(0, item.clone());
                ("/input/1", item)
            }
            Api::Chat => {
                events[1]["choices"][0]["delta"]["reasoning_details"] =
                    json!([{"type": "reasoning.text", "index": 0, "text": "a"}]);
                events[2]["choices"][0]["delta"]["reasoning_details"] = json!([{"type": "reasoning.text", "index": 0, "text": "b", "signature": "sig"}]);
                (
                    "/messages/1/reasoning_details",
                    json!([{"type": "reasoning.text", "index": 0, "text": "ab", "signature": "sig"}]),
                )
            }
        };
        let provider = Provider::answering([Answer::stream(events), api.says("outcome: success")]);
        let project =
            Project::with("ask [shape=tab, prompt=Go, goal_gate=true]; start -> ask -> exit")
                .configured(provider.config(api));
        project.run().succeeds().holds("last_response", "Hm.");
        assert_eq!(provider.requests()[1].body.pointer(pointer), Some(&expected));
        assert_eq!(project.turns("agent_turn")[1]["messages"].as_array().unwrap().len(), 2);
    }
}

#[test]
fn each_property_resolves_alone_from_the_strongest_source() {
    let provider = Provider::answering([Api::Chat.says("Fine.")]);
    let project = Project::with(
        r#"llm_model=of_graph; max_tokens=7
        model_stylesheet="
            /* Order does not matter across ranks. */
            #by_id, #own { model: of_id }
            .red, .loop-a { llm_model: early; reasoning_effort: low }
            .blue { llm_model: 'of_class'; }
            tab { llm_model: of_shape } // a comment
            * { reasoning_effort: medium }"
        node [prompt=Go]
        own [model=cheap]; by_id [class=blue]; by_class [class="blue,red", shape=tab]; by_shape [shape=tab]; plain
        subgraph { label="Loop A"; grouped }
        start -> own -> by_id -> by_class -> by_shape -> plain -> grouped -> exit"#,
    )
    .configured(provider.config(Api::Chat));
    project.run().succeeds();
    assert_eq!(
        sent(&provider, "model"),
        ["small", "of_id", "of_class", "of_shape", "of_graph", "early"]
    );
    assert_eq!(
        sent(&provider, "reasoning_effort"),
        ["medium", "medium", "low", "medium", "medium", "low"]
    );
    assert_eq!(sent(&provider, "max_tokens"), [7; 6]);

    project.orchestra("run p.dot --model smart").exits(0);
    assert_eq!(sent(&provider, "model")[6..], ["big"; 6]);
}

#[test]
fn changing_the_default_provider_moves_every_node() {
    let (one, two) = (
        Provider::answering([Api::Chat.says("1")]),
        Provider::answering([Api::Anthropic.says("2")]),
    );
    let mut config = one.config(Api::Chat);
    config["providers"]["other"] = json!({"api": "anthropic", "settings": {"api_base": two.address}, "models": {"worker": "w", "smart": "s"}});
    let project = Project::with(
        "node [prompt=Go]; a [model=smart]; b; c [model=cheap]; start -> a -> b -> c -> exit",
    )
    .configured(config.clone());
    project.run().succeeds();
    config["providers"]["default"] = "other".into();
    project.write("orchestra.yaml", config.to_string());
    project.run().succeeds();

    assert_eq!(sent(&one, "model"), ["big", "mid", "small"]);
    assert_eq!(sent(&two, "model"), ["s", "w", "w"]);
    let request = &two.requests()[0];
    assert!(request.path == "/v1/messages" && !request.headers.contains_key("x-api-key"));
}

/// Every built-in provider, pointed at one loopback server.
fn built_in_at(provider: &Provider, statements: &str) -> Project {
    let section = json!({"settings": {"api_base": provider.address}});
    let providers = ["anthropic", "openai", "openrouter", "gemini", "ollama"]
        .map(|name| (name, section.clone()));
    Project::with(statements)
        .file("orchestra.yaml", json!({"providers": Value::from_iter(providers)}).to_string())
}

#[test]
fn a_built_in_provider_needs_only_its_key() {
    let cases = [
        ("ANTHROPIC_API_KEY", Api::Anthropic, "claude-sonnet-5-6", json!(0.00178)),
        ("OPENAI_API_KEY", Api::Responses, "gpt-6.2-sol", json!(0.00174)),
        ("OPENROUTER_API_KEY", Api::Chat, "openai/gpt-6.2-sol", json!(0.00174)),
        ("GEMINI_API_KEY", Api::Chat, "gemini-3.8-flash", json!(0.0006675)),
    ];
    for (variable, api, model, cost) in cases {
        let provider = Provider::answering([api.says("Fine.")]);
        let ran =
            built_in_at(&provider, "a [prompt=Go]; start -> a -> exit").env(variable, KEY).run();
        assert_eq!(ran.succeeds().json["usage"]["cost_usd"], cost);
        assert_eq!(sent(&provider, "model"), [model]);
    }
    let provider = Provider::answering([Api::Chat.says("Fine.")]);
    built_in_at(&provider, "a [prompt=Go]; start -> a -> exit")
        .orchestra("run p.dot --provider ollama --json")
        .succeeds();
}

#[test]
fn a_models_name_implies_its_provider_before_any_key_does() {
    let provider = Provider::answering([Api::Responses.says("1"), Api::Chat.says("2")]);
    let dot = "node [prompt=Go]; a [model=gpt-5.2]; b [model=x, provider=google]; start -> a -> b -> exit";
    let project =
        built_in_at(&provider, dot).env("ANTHROPIC_API_KEY", KEY).env("GEMINI_API_KEY", KEY);
    project.run().exits(2).says("step `a`").says("OPENAI_API_KEY");
    let project = project.env("OPENAI_API_KEY", KEY);
    project.run().succeeds();
    let providers: Vec<_> =
        project.turns("agent_turn").iter().map(|turn| turn["provider"].clone()).collect();
    assert_eq!(providers, ["openai", "gemini"]);
}

#[test]
fn openrouter_has_its_own_dialect_and_reports_its_own_cost() {
    let mut events = Api::Chat.events(&with_verdict("Fine."), false);
    events[4]["usage"]["cost"] = 0.25.into();
    let provider = Provider::answering([Answer::stream(events)]);
    let dot =
        "a [prompt=Go, model=anthropic/claude-fable-5.2, reasoning_effort=low]; start -> a -> exit";
    let ran = built_in_at(&provider, dot)
        .env("OPENROUTER_API_KEY", KEY)
        .orchestra("run p.dot --json --max-cost 1");
    assert_eq!(ran.succeeds().json["usage"]["cost_usd"], 0.25);
    assert_eq!(sent(&provider, "reasoning"), [json!({"effort": "low"})]);
    assert_eq!(sent(&provider, "cache_control"), [json!({"type": "ephemeral"})]);
}

#[test]
fn a_cost_limit_outlasts_a_call_whose_cost_is_unknown() {
    let mut priced = Api::Chat.events(&with_verdict("Fine."), false);
    priced[4]["usage"]["cost"] = 0.25.into();
    let answers = [
        Answer::stream(Api::Chat.beginning()),
        Answer::stream(priced),
        Api::Chat.says("No cost given."),
    ];
    let provider = Provider::answering(answers);
    let project = built_in_at(&provider, "node [prompt=Go]; a; b; c; start -> a -> b -> c -> exit")
        .env("OPENROUTER_API_KEY", KEY);
    project
        .orchestra("run p.dot --json --model v/x --max-cost 5")
        .exits(3)
        .walks("start a b")
        .says("unknown cost");
    project.resume().succeeds();
}

#[test]
fn cache_writes_and_long_requests_cost_more() {
    let mut events = Api::Anthropic.events(&with_verdict("Fine."), false);
    events[0]["message"]["usage"]["cache_creation_input_tokens"] = 2000.into();
    let provider = Provider::answering([Answer::stream(events)]);
    let mut config = provider.config(Api::Anthropic);
    assert_eq!(Project::asking(config.clone()).run().json["usage"]["cost_usd"], 0.0364);
    config["prices"]["mid"]["long"] = json!({"above": 2999, "input": 20, "output": 200});
    assert_eq!(Project::asking(config).run().json["usage"]["cost_usd"], 0.0728);
}

#[test]
fn an_unknown_price_is_unknown_and_cannot_be_budgeted() {
    let provider = Provider::answering([Api::Chat.says("Fine.")]);
    let project = Project::asking(provider.config(Api::Chat));
    project.orchestra("run p.dot --model cheap --max-cost 5").exits(2).says("`small` has no price");
    assert!(provider.requests().is_empty());
    let ran = project.orchestra("run p.dot --model cheap --json");
    assert_eq!(ran.succeeds().says("cost unknown").json["usage"]["cost_usd"], Value::Null);
}

#[test]
fn a_budget_pauses_the_run_until_it_is_raised() {
    for (limit, higher) in
        [("--max-cost 0.02", "--max-cost 0.05"), ("--max-tokens 2000", "--max-tokens 4200")]
    {
        let provider = Provider::answering([Api::Chat.says("Fine.")]);
        let project = Project::with("node [prompt=Go]; a; b; c; start -> a -> b -> c -> exit")
            .configured(provider.config(Api::Chat));
        project
            .orchestra(&format!("run p.dot --json {limit}"))
            .exits(3)
            .walks("start a b")
            .says(higher);
        project.resume().exits(3);
        assert_eq!(provider.requests().len(), 2);
        project
            .orchestra(&format!("resume last --json {higher}"))
            .succeeds()
            .walks("start a b c exit");
    }
    let project = Project::of_commands(r#"a [script="sleep 1.1"]; b; start -> a -> b -> exit"#)
        .file("orchestra.yaml", "budget: {time: 1s}");
    assert_eq!(project.run().exits(3).json["pause"]["kind"], "time");
    project.orchestra("resume last --json --max-time 1h").succeeds().walks("start a b exit");
}

#[test]
fn the_simulation_backend_is_chosen_per_node_and_commands_still_run() {
    let project = Project::with(
        r#"a [prompt=Go, backend=simulation, goal_gate=true]; t [shape=parallelogram, script="echo real"]; start -> a -> t -> exit"#,
    );
    project.run().succeeds().holds("tool.output", "real").says("simulation backend");
    project.orchestra("run p.dot --backend direct").exits(2).says("no provider key");
}
