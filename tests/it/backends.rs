//! What every backend must do, and how one is chosen. `live/agents.rs` runs the same contract
//! against the real CLI agents.

use serde_json::json;

use crate::support::Project;
use crate::support::fake_cli::Cli;
use crate::support::provider::{APIS, Answer, Api, Provider};

#[derive(Clone, Copy)]
pub enum Says {
    Text(&'static str),
    BadKey,
    NoCredit,
    /// Nothing, until it is stopped.
    Nothing,
}

/// A project on one backend, and a way to read all that the backend has been asked, a request each.
pub type Rig = (Project, Box<dyn Fn(&Project) -> Vec<String>>);

pub fn over_http(project: Project, provider: Provider) -> Rig {
    (project, Box::new(move |_| provider.requests().iter().map(|it| it.body.to_string()).collect()))
}

fn hosted(api: Api, backend: &str, project: Project, says: &[Says]) -> Rig {
    let answers = says.iter().map(|says| match says {
        Says::Text(text) => api.says(text),
        Says::BadKey => Answer::error(401, "authentication_error", "no"),
        Says::NoCredit => Answer::error(402, "billing_error", "empty"),
        Says::Nothing => Answer::nothing().then_silence(),
    });
    let provider = Provider::answering(answers.collect::<Vec<_>>());
    let mut config = provider.config(api);
    config["backend"] = backend.into();
    over_http(project.configured(config), provider)
}

fn faked(cli: Cli, project: Project, says: &[Says]) -> Rig {
    let runs = says.iter().zip(1..).map(|(says, nth)| match says {
        Says::Text(text) => cli.answers(text, nth),
        Says::BadKey => cli.fails(401, "no"),
        Says::NoCredit => cli.fails(429, "You’ve hit your usage limit."),
        Says::Nothing => cli.begins() + "sleep 60",
    });
    // The stand-in remembers nothing, so what it was sent before stands for a session that it resumes.
    let heard = |project: &Project| {
        let mut session = String::new();
        let heard = project.inputs().into_iter().enumerate().map(|(at, input)| {
            let arguments = project.arguments(at);
            session.truncate(if arguments.contains("resume s1") { session.len() } else { 0 });
            session += &(arguments + &input);
            session.clone()
        });
        heard.collect()
    };
    (project.faking(cli, &runs.collect::<Vec<_>>()), Box::new(heard))
}

/// `auth` is the kind of error that a refused key is, and `counts` says that usage is reported.
pub fn contract(rig: &dyn Fn(Project, &[Says]) -> Rig, auth: &str, counts: bool) {
    use Says::*;

    // The prompt and the system prompt arrive, and the reply is the step's response and one turn.
    let (project, heard) =
        rig(Project::agent("system_prompt=HOUSE_RULES, prompt=THE_TASK"), &[Text("Żółć.")]);
    let ran = project.run();
    assert_eq!(ran.succeeds().holds("nodes.a.response", "Żółć.").file("a/response.md"), "Żółć.");
    assert!(
        matches!(&heard(&project)[..], [only] if only.contains("HOUSE_RULES") && only.contains("THE_TASK"))
    );
    let turns = project.turns("agent_turn");
    assert!(turns.len() == 1 && turns[0]["token_usage"] == ran.json["usage"], "{turns:?}");

    // A missing verdict is asked for in the same conversation, and each reply is counted once.
    let gate = || Project::agent("goal_gate=true, prompt=THE_TASK");
    let (project, heard) = rig(gate(), &[Text("Hm."), Text("outcome: fail")]);
    let ran = project.run();
    ran.fails_at("a", "reported").holds("last_response", "Hm.");
    assert!(heard(&project)[1].contains("THE_TASK") && heard(&project)[1].contains("no verdict"));
    assert!(!counts || ran.json["usage"]["input_tokens"] == 2000, "{}", ran.json["usage"]);
    rig(gate(), &[Text("Hm."), Text("Well.")]).0.run().fails_at("a", "no_verdict");

    // A mistake against the schema is shown.
    let schema = r#"output_schema="{\"type\": \"object\", \"required\": [\"n\"]}""#;
    let (project, heard) = rig(Project::agent(schema), &[Text("{}"), Text(r#"So: {"n": 1}"#)]);
    project.run().succeeds().holds("nodes.a.output", json!({"n": 1}));
    assert!(heard(&project)[1].contains("is a required property"));

    // A thread goes on, under the next node's system prompt, and another step starts afresh.
    let dot =
        "node [fidelity=full, thread_id=t]; a [prompt=THE_FIRST]; b [prompt=THE_SECOND, fidelity=truncate]
               c [prompt=THE_THIRD, system_prompt=NEW_RULES]; start -> a -> b -> c -> exit";
    let (project, heard) = rig(Project::with(dot), &[Text("One."), Text("Two."), Text("Three.")]);
    project.run().succeeds().holds("last_response", "Three.");
    let heard = heard(&project);
    assert!(
        !heard[1].contains("THE_FIRST")
            && heard[2].contains("NEW_RULES")
            && heard[2].contains("Two.")
    );
    assert!(heard[2].contains("THE_FIRST") || project.arguments(2).contains("resume s1"));

    // An empty account pauses, and a refused key is an error; `resume` goes on from each.
    let (project, _) = rig(Project::agent(""), &[NoCredit, BadKey, Text("Done.")]);
    assert_eq!(project.run().exits(3).json["pause"]["kind"], "account");
    project.resume().fails_at("a", auth);
    project.resume().succeeds().walks("start a exit").holds("last_response", "Done.");

    // A timeout ends the attempt.
    rig(Project::agent("timeout=\"1s\""), &[Nothing]).0.run().fails_at("a", "timeout");

    // A budget is checked before the next call, and a paid step is not repeated.
    let two = Project::with("a [prompt=Go]; b [prompt=On]; start -> a -> b -> exit");
    let (project, heard) = rig(two, &[Text("One."), Text("Two.")]);
    project.orchestra("run p.dot --json --max-tokens 1").exits(3).walks("start a");
    project
        .orchestra("resume last --json --max-tokens 1000000")
        .succeeds()
        .holds("last_response", "Two.");
    assert_eq!(heard(&project).len(), 2);
}

#[test]
fn the_direct_backend_keeps_the_contract() {
    APIS.into_iter()
        .for_each(|api| contract(&|it, says| hosted(api, "direct", it, says), "auth", true));
}

#[test]
fn the_agent_backend_keeps_the_contract() {
    APIS.into_iter()
        .for_each(|api| contract(&|it, says| hosted(api, "agent", it, says), "auth", true));
}

#[test]
fn the_cli_backend_keeps_the_contract() {
    for cli in [Cli::Claude, Cli::Codex, Cli::Gemini] {
        contract(&|it, says| faked(cli, it, says), "auth", true);
    }
    contract(&|it, says| faked(Cli::Plain, it, says), "exit_code", false);
}

/// Scripts and simulation are sent nothing and cost nothing, so they keep the part that is left.
#[test]
fn every_backend_can_be_scripted_and_simulated() {
    for backend in ["direct", "agent", "cli"] {
        let project = Project::agent(&format!("backend={backend}, goal_gate=true"));
        let turns = json!([{"reply": "Hm."}, {"reply": "outcome: fail"}]);
        project.run_scripted(json!({"a": {"turns": turns}})).fails_at("a", "reported");
        let entries =
            json!([{"error": "out_of_credit"}, {"error": "auth"}, "Done.\noutcome: success"]);
        project.run_scripted(json!({"a": entries})).exits(3);
        project.resume().fails_at("a", "auth");
        assert_eq!(project.resume().succeeds().file("a/response.md").lines().next(), Some("Done."));
        project.orchestra("run p.dot --json --simulate").succeeds();
        assert_eq!(project.turns("agent_turn").len(), 1);
    }
    let calls = json!({"a": {"calls": [{"tool": "write-file", "path": "made", "content": ""}], "reply": "Done."}});
    Project::agent("backend=direct").run_scripted(calls.clone()).exits(2).says("has no tools");
    let project = Project::agent("backend=cli");
    assert!(project.run_scripted(calls).code == Some(0) && project.path("made").exists());
}

#[test]
fn the_backend_comes_from_the_first_source_that_names_one() {
    let sources = ["command line", "node", "stylesheet", "agent", "graph", "file"];
    // Each in turn says `direct` and all after it say `simulation`; with none, it is `agent`.
    for first in 0..=sources.len() {
        let said =
            |at: usize| (at >= first).then_some(if at == first { "direct" } else { "simulation" });
        let written = |at, form: &str| said(at).map(|it| form.replace('%', it)).unwrap_or_default();
        let provider = Provider::answering([Api::Chat.says("Fine.")]);
        let mut config = provider.config(Api::Chat);
        config["agents"] = json!({"mine": {"backend": said(3)}});
        config["backend"] = json!(said(5));
        let (graph, sheet) =
            (written(4, "backend=%"), written(2, "model_stylesheet=\"* {backend: %}\""));
        let node = written(1, "backend=%");
        let project = Project::with(&format!(
            "{graph}\n{sheet}\na [prompt=Go, agent=mine, {node}]; start -> a -> exit"
        ));
        let ran = project
            .configured(config)
            .orchestra(&format!("run p.dot --json {}", written(0, "--backend %")));
        ran.succeeds().holds("last_response", "Fine.");
        assert_eq!(
            provider.requests()[0].tools().is_empty(),
            first < sources.len(),
            "{:?}",
            sources.get(first)
        );
    }
}

#[test]
fn naming_a_cli_agent_chooses_the_cli_backend() {
    let answer = |dot: &str| {
        let project = Project::with("").faking(Cli::Plain, &["echo from the program".into()]);
        let project =
            project.file("p.dot", format!("digraph {{ {dot}; start -> a -> b -> exit }}"));
        let context = project.run().succeeds().json["context"].clone();
        ["a", "b"].map(|id| context[format!("nodes.{id}.response")] == "from the program")
    };
    assert_eq!(
        answer("model_stylesheet=\"* {backend: simulation}\"; a [cli_agent=mine]"),
        [true, false]
    );
    assert_eq!(answer("cli_agent=mine"), [true, true]);
    assert_eq!(answer("cli_agent=mine; backend=simulation; b [backend=cli]"), [false, true]);
    Project::agent("cli_agent=claud").run().exits(2).says("unknown_agent").says("`claude`?");
}
