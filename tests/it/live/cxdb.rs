//! The mirror, against a CXDB server that is already running. Each test leaves a context in it.

use serde_json::{Value, json};

use crate::support::{Project, Ran};

const PIPELINE: &str = r#"
    workspace = worktree
    write [prompt="Write a poem."]
    ask   [shape=hexagon, label="Keep it?"]
    show  [shape=parallelogram, script="cat poem.txt"]
    start -> write -> ask; ask -> show [label=Yes]; show -> exit"#;

fn variable(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("set {name}: see docs/cxdb.md"))
}

fn config() -> Value {
    let [url, binary] = ["ORCHESTRA_LIVE_CXDB_URL", "ORCHESTRA_LIVE_CXDB_BINARY"].map(variable);
    json!({"cxdb": {"url": url, "binary": binary}})
}

fn get(path: &str) -> Value {
    let url = format!("{}/v1/{path}", variable("ORCHESTRA_LIVE_CXDB_URL").trim_end_matches('/'));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime
        .block_on(async {
            let client = reqwest::Client::builder().no_proxy().build().unwrap();
            client.get(url).send().await?.error_for_status()?.json().await
        })
        .unwrap()
}

/// The run's one context, typed by CXDB. It must have the log's turns, once each and in order.
#[track_caller]
fn read_back(project: &Project, ran: &Ran) -> Vec<Value> {
    let found = get(&format!("contexts/search?q=label = \"orchestra-run-{}\"", ran.id()));
    let [context] = &found["contexts"].as_array().unwrap()[..] else { panic!("{found:#}") };
    assert_eq!(context["title"], format!("p {}", ran.id()));
    assert_eq!(context["client_tag"], "orchestra");
    let id = context["context_id"].as_str().unwrap();
    let page = get(&format!("contexts/{id}/turns?view=typed&limit=10000&u64_format=number"));
    let turns = page["turns"].as_array().unwrap().clone();
    let log = project.orchestra(&format!("log {} --json", ran.id())).stdout;
    assert_eq!(turns.len(), log.lines().count());
    for (turn, line) in turns.iter().zip(log.lines()) {
        let (ours, data): (Value, _) = (serde_json::from_str(line).unwrap(), &turn["data"]);
        assert_eq!(turn["decoded_as"], turn["declared_type"]);
        if ours["type"] == "agent_turn" {
            for name in "turn_number model provider messages tool_calls files_written token_usage agent_state".split(' ') {
                assert_eq!(data[name], ours[name], "{name}");
            }
        } else {
            assert_eq!((&data["turn"], &data["event"]), (&ours["turn"], &ours["type"]));
            let [theirs, ours] = [data, &ours]
                .map(|it| it["time"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap());
            assert_eq!(theirs, ours);
        }
    }
    turns
}

fn of_type<'a>(turns: &'a [Value], name: &str) -> Vec<&'a Value> {
    let id = format!("dev.orchestra.{name}");
    turns.iter().filter(|it| it["decoded_as"]["type_id"] == id).map(|it| &it["data"]).collect()
}

#[test]
#[ignore = "needs a CXDB server: tests/live/run cxdb"]
fn a_run_its_resumption_and_its_fork_are_read_back_typed() {
    let project = Project::with(PIPELINE).configured(config()).in_git();
    let paused = project.run_scripted(json!({"write": {"reply": "Done.", "turns": [
        {"calls": [{"tool": "write-file", "path": "poem.txt", "content": "Rosés\n"}]},
        {"calls": [{"tool": "shell", "command": "echo Violets >> poem.txt; seq 1000"}]},
    ]}}));
    read_back(&project, paused.exits(3));
    let ran = project.orchestra("resume last --json --answer ask=Yes");
    let turns = read_back(&project, ran.succeeds());
    let poem = |turn: &Value| {
        project.sh(&format!("git show {}:poem.txt", turn["git_sha"].as_str().unwrap()))
    };

    let agent = of_type(&turns, "AgentTurn");
    assert_eq!((agent.len(), &agent[0]["node_id"]), (3, &json!("write")));
    assert_eq!(agent[0]["tool_calls"][0]["arguments"]["content"], "Rosés\n");
    assert_eq!(agent[0]["files_written"], json!(["poem.txt"]));
    assert_eq!([poem(agent[0]), poem(agent[1])], ["Rosés", "Rosés\nViolets"]);
    let lifecycle = of_type(&turns, "PipelineLifecycle");
    let statuses: Vec<_> = lifecycle.iter().filter_map(|it| it["status"].as_str()).collect();
    assert_eq!(statuses, ["paused", "succeeded"]);
    let steps = of_type(&turns, "NodeExecution");
    assert!(steps.iter().any(|it| it["node_id"] == "show" && it["outcome"] == "success"));
    let last = of_type(&turns, "Checkpoint").into_iter().rfind(|it| it["next_node_id"] == "exit");
    assert_eq!(poem(last.unwrap()), "Rosés\nViolets");

    assert_eq!(project.orchestra("export last --cxdb --json").exits(0).json["appended"], 0);
    let forked = project.orchestra("fork last --json --at write:1 --answer ask=Yes");
    read_back(&project, forked.succeeds());
    assert_eq!(read_back(&project, &ran), turns);
}

#[test]
#[ignore = "needs a CXDB server: tests/live/run cxdb"]
fn a_long_run_that_was_never_mirrored_is_exported_once() {
    let steps: String = (0..330).map(|step| format!("s{step} -> ")).collect();
    let project = Project::with(&format!("node [shape=diamond]; start -> {steps}exit"));
    let ran = project.run();
    let project = project.configured(config());
    let [first, second] = [(); 2].map(|()| project.orchestra("export last --cxdb --json"));
    let length = read_back(&project, ran.succeeds()).len();
    assert_eq!(first.exits(0).json["appended"], length);
    assert_eq!(second.exits(0).json["appended"], 0);
}
