//! `fidelity=full`: which conversation a step goes on with, and what it is sent.

use serde_json::json;

use crate::support::Project;
use crate::support::calls::SIGNATURE;
use crate::support::fake_cli::Cli;
use crate::support::provider::{APIS, Answer, Api, Provider};

/// The earlier prompts, of `A`, `B` and `C`, that the step `c` is sent again.
fn remembered(statements: &str) -> String {
    let provider = Provider::answering([Api::Chat.says("Fine.")]);
    let dot = format!("a [prompt=\"<A>\"]; b [prompt=\"<B>\"]; c [prompt=On]; {statements}");
    Project::with(&dot).configured(provider.config(Api::Chat)).run().succeeds();
    let last = provider.requests().pop().unwrap();
    ["A", "B"].into_iter().filter(|it| last.holds(&format!("<{it}>"))).collect()
}

#[test]
fn the_thread_is_the_nodes_then_the_edges_then_the_graphs_then_the_subgraphs_then_the_latest() {
    const CHAIN: &str = "start -> a -> b -> c -> exit";
    let two = "default_fidelity=full; a [thread_id=x]; b [thread_id=y]; start -> a -> b; c -> exit";
    let cases = [
        (CHAIN.to_owned(), ""),
        (format!("c [fidelity=full]; {CHAIN}"), "B"),
        (format!("default_fidelity=full; {CHAIN}"), "AB"),
        (format!("{two}; b -> c [thread_id=y]; c [thread_id=x]"), "A"),
        (format!("{two}; b -> c [thread_id=x]; default_thread=y"), "A"),
        (format!("{two}; b -> c; default_thread=x; subgraph {{ label=y; c }}"), "A"),
        (format!("{two}; b -> c; subgraph {{ label=x; c }}"), "A"),
        (format!("{two}; b -> c [fidelity=compact]; c [thread_id=x]"), ""),
        (format!("{two}; b -> c [loop_restart=true]; c [thread_id=x]"), ""),
    ];
    for (statements, expected) in cases {
        assert_eq!(remembered(&statements), expected, "{statements}");
    }
}

#[test]
fn a_thread_outlasts_a_resume_and_hears_of_the_steps_since_it_spoke() {
    for api in APIS {
        let empty = Answer::error(402, "billing_error", "empty");
        let provider = Provider::answering([
            api.runs("echo RESULT"),
            api.says("One."),
            empty,
            api.says("Two."),
        ]);
        let dot = r#"goal=THE_GOAL; default_fidelity=full; a [prompt=First]; b [prompt=Second]
            t [shape=parallelogram, script="echo CHECKED"]; start -> a -> t -> b -> exit"#;
        let project = Project::with(dot).configured(provider.config(api));
        project.run().exits(3);
        let ran = project.resume();
        let expected = "## Steps so far\n\n- t: success\n\n## Output of t\n\nCHECKED\n\n## Your task\n\nSecond";
        assert_eq!(ran.succeeds().file("b/prompt.md"), expected);
        let last = provider.paired_requests().pop().unwrap();
        assert!(
            last.results() == ["RESULT"]
                && ["THE_GOAL", "One.", SIGNATURE].iter().all(|it| last.count(it) == 1)
        );
        assert_eq!(project.turns("agent_turn")[2]["messages"].as_array().unwrap().len(), 3);
    }
}

#[test]
fn signed_thinking_is_dropped_when_the_thread_moves_to_another_prompt_tools_or_model() {
    let api = Api::Anthropic;
    for change in ["system_prompt=Other", "tools=shell", "llm_model=smart", "shape=tab"] {
        let provider = Provider::answering([
            api.runs("echo RESULT"),
            api.says("One."),
            api.runs("true"),
            api.says("Two."),
        ]);
        let dot = format!(
            "default_fidelity=full; a [prompt=First]; b [prompt=Second, {change}]; start -> a -> b -> exit"
        );
        Project::with(&dot).configured(provider.config(api)).run();
        let requests = provider.paired_requests();
        assert!(requests[2].holds("RESULT") && !requests[2].holds(SIGNATURE), "{change}");
        match change {
            // A request with no tools may hold no call.
            "shape=tab" => assert!(!requests[2].holds("tool_use")),
            _ => assert_eq!(requests[3].count(SIGNATURE), 1, "{change}"),
        }
    }
}

#[test]
fn a_thread_passes_between_the_loop_and_a_cli_agent() {
    let (api, cli) = (Api::Chat, Cli::Codex);
    let provider =
        Provider::answering([api.runs("echo RESULT"), api.says("One."), api.says("Three.")]);
    let dot = "default_fidelity=full; node [backend=agent]; a [prompt=First]; b [prompt=Middle, backend=cli]
               c [prompt=Third]; start -> a -> b -> c -> exit";
    let mut config = provider.config(api);
    config["cli_agents"] = json!({"codex": {"command": "../fake/agent"}});
    let project = Project::with(dot).faking(cli, &[cli.answers("Two.", 1)]).configured(config);
    project.run().succeeds();
    assert!(
        ["First", "RESULT", "One.", "Middle"].iter().all(|it| project.inputs()[0].contains(it))
    );
    assert!(
        ["First", "Middle", "Two."].iter().all(|it| provider.paired_requests()[2].count(it) == 1)
    );
}
