//! The CXDB mirror, against a stand-in. A run gives CXDB only a moment for its last turns, so a test
//! either looks while the run is held, or exports before it looks.

mod delivery;
mod exports;
mod payloads;
mod settings;

use serde_json::{Value, json};

use crate::support::cxdb::{Cxdb, Turn};
use crate::support::provider::{Api, Provider};
use crate::support::{Project, Ran};

const BEHIND: &str = "warning: the mirror is behind";
const TWO_STEPS: &str = "start -> a -> b -> exit";
const GATE: &str =
    r#"ask [shape=hexagon, label="Go on?"]; start -> a -> ask; ask -> b [label=Yes]; b -> exit"#;

fn mirrored(project: Project, cxdb: &Cxdb) -> Project {
    project.configured(json!({"cxdb": cxdb.section()}))
}

/// The agent writes a file, runs the command, and answers.
fn agent(cxdb: &Cxdb, command: &str) -> Project {
    let api = Api::Anthropic;
    let write = api.calls(&[("write-file", json!({"path": "poem.txt", "content": "Rosés"}))]);
    let mut config = Provider::answering([write, api.runs(command), api.says("Done.")]).config(api);
    (config["cxdb"], config["pass_env"]) = (cxdb.section(), json!(["DEPLOY_TOKEN"]));
    Project::with("workspace=worktree; a [prompt=THE_TASK]; start -> a -> exit")
        .configured(config)
        .in_git()
}

fn export(project: &Project) -> Ran {
    project.orchestra("export last --cxdb --json")
}

fn log(project: &Project) -> Vec<Value> {
    let log = project.orchestra("log last --json");
    log.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The number and the type of each turn: in the latest run, and in the latest context.
fn compare(project: &Project, cxdb: &Cxdb) -> (Vec<Value>, Vec<Value>) {
    let ours = log(project).iter().map(|it| json!([it["turn"], it["type"]])).collect();
    let turns = cxdb.contexts().pop().unwrap_or_default();
    let theirs = turns.iter().zip(1..).map(|(turn, place)| match turn.kind.as_str() {
        "AgentTurn" => json!([place, "agent_turn"]),
        _ => json!([turn.data["turn"], turn.data["event"]]),
    });
    (ours, theirs.collect())
}

#[track_caller]
fn is_whole(project: &Project, cxdb: &Cxdb) -> Vec<Turn> {
    let (ours, theirs) = compare(project, cxdb);
    assert_eq!(theirs, ours);
    cxdb.contexts().pop().unwrap()
}

#[track_caller]
fn exported(project: &Project, cxdb: &Cxdb) -> Vec<Turn> {
    if !cxdb.is_holding() {
        cxdb.settle();
    }
    export(project).exits(0);
    is_whole(project, cxdb)
}

/// A run that does not warn has mirrored all. One that does is exported first.
#[track_caller]
fn is_whole_or_warned(project: &Project, cxdb: &Cxdb, ran: &Ran) {
    if ran.stderr.contains(BEHIND) {
        cxdb.settle();
        export(project).exits(0);
    }
    is_whole(project, cxdb);
}

#[track_caller]
fn first<'a>(turns: &'a [Turn], event: &str, node: Option<&str>) -> &'a Turn {
    let is_it = |it: &&Turn| it.data["event"] == event && it.data["node_id"].as_str() == node;
    turns.iter().find(is_it).unwrap_or_else(|| panic!("no {event} of {node:?} in {turns:#?}"))
}
