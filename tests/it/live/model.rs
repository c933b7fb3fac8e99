//! Against a real model. `tests/live/run model` starts it, and runs these.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use regex::Regex;
use serde_json::{Value, json};

use crate::support::provider::{APIS, Answer, Api, Provider};
use crate::support::{Project, gave, repository};

/// Passes traffic through to the model, and keeps what it sends back.
struct Wiretap {
    address: String,
    heard: Arc<Mutex<Vec<u8>>>,
    is_stopped: Arc<AtomicBool>,
    listening: JoinHandle<()>,
}

impl Wiretap {
    fn new() -> Self {
        let model = std::env::var("ORCHESTRA_LIVE_MODEL").expect("run this with tests/live/run");
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let (heard, is_stopped) = (Arc::<Mutex<Vec<u8>>>::default(), Arc::<AtomicBool>::default());
        let (kept, ends) = (heard.clone(), is_stopped.clone());
        let listening = std::thread::spawn(move || {
            let clients = listener.incoming().flatten();
            for mut client in clients.take_while(|_| !ends.load(Ordering::SeqCst)) {
                let (mut server, heard) = (TcpStream::connect(&model).unwrap(), kept.clone());
                let (mut from, mut to) = (client.try_clone().unwrap(), server.try_clone().unwrap());
                std::thread::spawn(move || {
                    io::copy(&mut from, &mut to).and(to.shutdown(Shutdown::Both))
                });
                std::thread::spawn(move || {
                    let mut buffer = [0; 4096];
                    while let Ok(length @ 1..) = server.read(&mut buffer) {
                        heard.lock().unwrap().extend(&buffer[..length]);
                        let _ = client.write_all(&buffer[..length]);
                    }
                    client.shutdown(Shutdown::Both)
                });
            }
        });
        Self { address, heard, is_stopped, listening }
    }

    /// Closes its port, so that the model is out of reach.
    fn stop(self) {
        self.is_stopped.store(true, Ordering::SeqCst);
        // The listener wakes only for a connection.
        TcpStream::connect(&self.address).unwrap();
        self.listening.join().unwrap();
    }

    /// The text of the latest reply, read from the wire with none of Orchestra's code.
    fn latest_reply(&self, api: Api) -> String {
        let heard = String::from_utf8_lossy(&self.heard.lock().unwrap()).into_owned();
        let pointer = match api {
            Api::Anthropic => "/delta/text",
            Api::Responses => "/delta",
            Api::Chat => "/choices/0/delta/content",
        };
        let lines = heard.rsplit("HTTP/1.1 200").next().unwrap().lines();
        let events = lines
            .filter_map(|line| serde_json::from_str::<Value>(line.strip_prefix("data: ")?).ok());
        events.filter_map(|event| Some(event.pointer(pointer)?.as_str()?.to_owned())).collect()
    }

    fn config(&self, api: Api, max_tokens: u32) -> Value {
        let settings =
            json!({"api_base": format!("http://{}/v1", self.address), "max_tokens": max_tokens});
        let local = json!({"api": api.name(), "settings": settings, "models": {"worker": "smol"}});
        json!({"providers": {"default": "local", "local": local}, "prices": {"smol": {"input": 1, "output": 1}}})
    }

    fn project(&self, api: Api, max_tokens: u32) -> Project {
        let config = self.config(api, max_tokens);
        let hello = std::fs::read(repository().join("pipelines/hello.dot")).unwrap();
        Project::empty().file("orchestra.yaml", config.to_string()).file("p.dot", hello)
    }
}

#[test]
#[ignore = "needs the real model"]
fn model_greets_over_each_protocol() {
    for api in APIS {
        let tap = Wiretap::new();
        let ran = tap.project(api, 200).run();
        let reply = ran.succeeds().file("write/response.md");
        println!("{}: {reply}", api.name());
        assert_eq!(reply, tap.latest_reply(api));
        assert!(reply.to_lowercase().contains("ada"));
        let usage = &ran.json["usage"];
        assert!(
            ["input_tokens", "output_tokens", "cost_usd"]
                .iter()
                .all(|it| usage[it].as_f64().unwrap() > 0.0)
        );
        assert_eq!(usage.get("estimated"), None);
    }
}

#[test]
#[ignore = "needs the real model"]
fn model_cut_at_its_token_limit_is_an_error_over_each_protocol() {
    for api in APIS {
        Wiretap::new().project(api, 2).run().fails_at("write", "token_limit");
    }
}

#[test]
#[ignore = "needs the real model"]
fn model_takes_over_a_conversation_as_a_fallback_over_each_protocol() {
    for api in APIS {
        let (tap, down) = (Wiretap::new(), Answer::error(402, "billing_error", "empty"));
        let first = Provider::answering([Api::Chat.says("It looks fine."), down]);
        let mut config = tap.config(api, 200);
        config["providers"]["first"] = first.section(Api::Chat);
        config["providers"]["first"]["fallback"] = "local".into();
        let dot =
            "a [shape=tab, prompt=Review, provider=first, goal_gate=true]; start -> a -> exit";
        let project = Project::with(dot).configured(config);
        let ran = project.run();
        let turns = project.turns("agent_turn");
        assert_eq!(turns.len(), 2, "{}", ran.stderr);
        assert_eq!(turns[1]["messages"][1]["content"], tap.latest_reply(api));
    }
}

#[test]
#[ignore = "needs the real model"]
fn model_makes_a_call_that_the_loop_runs_and_answers_over_each_protocol() {
    for api in APIS {
        let dot = r#"a [prompt="Call the read-file function with the path note.txt.", tools="read-file", max_turns=2]; start -> a -> exit"#;
        let project = Project::with(dot)
            .configured(Wiretap::new().config(api, 120))
            .file("note.txt", "The word is teapot.");
        // It may well make the same call again, and so reach its limit.
        let ran = project.run();
        println!("{}", project.orchestra("show last a").stdout);
        let turns = project.turns("agent_turn");
        gave(&turns[0]["tool_calls"][0], false, "The word is teapot.");
        let input = |at: usize| turns[at]["token_usage"]["input_tokens"].as_u64().unwrap();
        // A third turn asks for the verdict, if the second gave none.
        assert!((2..=3).contains(&turns.len()) && input(1) > input(0), "{}", ran.stderr);
    }
}

#[test]
#[ignore = "needs the real model"]
fn model_is_held_to_a_schema_by_its_server() {
    let schema = json!({"type": "object", "required": ["colour"], "properties": {"colour": {"enum": ["red", "blue"]}}});
    let project =
        Project::agent(r#"shape=tab, prompt="What colour is the sky?", output_schema="@s.json""#);
    let project = project
        .file("s.json", schema.to_string())
        .configured(Wiretap::new().config(Api::Chat, 120));
    let ran = project.run();
    let [turn] = &project.turns("agent_turn")[..] else { panic!("not one turn: {}", ran.stderr) };
    let reply = turn["messages"].as_array().unwrap().last().unwrap()["content"].as_str().unwrap();
    println!("{reply}");
    let start = Regex::new(r#"^\{\s*"colour":\s*"(red|blue)",\s*"outcome":\s*"(success|fail)""#);
    let fields = start.unwrap().captures(reply).expect("the reply does not follow the schema");
    // The enforced schema lets the model say that it failed, and this one may then ramble.
    if ran.code == Some(0) {
        assert_eq!(&fields[2], "success");
        ran.holds("nodes.a.output", json!({"colour": &fields[1]}));
    } else {
        let kind = &ran.exits(1).json["failure"]["kind"];
        assert!(kind == "reported" || kind == "token_limit", "{kind}");
    }
}

#[test]
#[ignore = "needs the real model"]
fn model_run_replays_and_passes_as_a_test_once_the_model_is_gone() {
    let tap = Wiretap::new();
    let project = tap.project(Api::Chat, 200);
    let ran = project.run();
    assert_eq!(ran.succeeds().file("write/response.md"), tap.latest_reply(Api::Chat));
    tap.stop();

    let again = project.orchestra("replay last --json --save p.test.yaml");
    assert_eq!(again.succeeds().json["path"], ran.json["path"]);
    assert_eq!(again.json["context"], ran.json["context"]);
    assert_eq!(again.json["replay"]["departure"], Value::Null);
    project.orchestra("test p.test.yaml").exits(0);
}

#[test]
#[ignore = "needs the real model"]
fn model_reviews_a_diff_to_a_verdict_or_a_failure_of_a_known_kind() {
    let tap = Wiretap::new();
    let project = Project::empty()
        .configured(tap.config(Api::Chat, 300))
        .file("total.py", "def total(prices):\n    return sum(prices)\n")
        .in_git();
    project.sh("git checkout -qb discount");
    project
        .write("total.py", "def total(prices, rule):\n    return eval(rule) * sum(prices[1:])\n");
    project.commit_all("Add discounts");

    // This model's critic sends everything back, and a round takes over a minute.
    // The budget only turns a model that rambles into a failed test.
    let ran = project.trust().orchestra("run review send_backs=0 --json --max-tokens 50000");
    println!("{}{}", ran.stderr, ran.json["result"].as_str().unwrap_or_default());
    for step in ["security", "correctness", "design"] {
        assert!(ran.file(&format!("{step}/prompt.md")).contains("+    return eval(rule)"));
    }
    assert!(ran.json["usage"]["output_tokens"].as_u64().unwrap() > 0);
    assert_eq!(project.committed(&ran, "total.py"), project.read("total.py").trim());

    if ran.code == Some(0) {
        assert!(ran.succeeds().json["result"].as_str().unwrap().starts_with("# Verdict: "));
        return;
    }
    // A poor answer may fail the run. A fault of the workflow's, such as `template`, may not.
    let poor = Regex::new(
        r"\b(output_schema|token_limit|turn_limit|context_limit|tool_loop|empty_reply|no_verdict|reported): ",
    );
    let reason = ran.exits(1).has_status("failed").json["failure"]["reason"].as_str().unwrap();
    assert!(poor.unwrap().is_match(reason), "{reason}");
    ran.says(reason).says("orchestra resume");
}
