//! The CXDB mirror, against a stand-in. A run gives CXDB only a moment for its last turns, so a test
//! either looks while the run is held, or exports before it looks.

use std::collections::BTreeSet;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::cxdb::{Cxdb, Mishap, Mood, Turn, tagged};
use crate::support::provider::{Answer, Api, KEY, Provider};
use crate::support::together::commands;
use crate::support::{Project, Ran, Running, wait_until};

const BEHIND: &str = "warning: the mirror is behind";
const TWO_STEPS: &str = "start -> a -> b -> exit";
/// `b` waits for the file `go`.
const HELD: &str = r#"b [script="touch held; bash await go"]; start -> a -> b -> c -> exit"#;
const GATE: &str =
    r#"ask [shape=hexagon, label="Go on?"]; start -> a -> ask; ask -> b [label=Yes]; b -> exit"#;

fn mirrored(project: Project, cxdb: &Cxdb) -> Project {
    project.configured(json!({"cxdb": cxdb.section()}))
}

/// A run that has ended, and that the configured CXDB has never heard of.
fn unmirrored(cxdb: &Cxdb) -> (Project, Ran) {
    let project = commands(TWO_STEPS);
    let ran = project.run();
    ran.succeeds();
    (mirrored(project, cxdb), ran)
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

fn hold(project: &Project, arguments: &str) -> Running {
    let running = project.spawn(arguments);
    wait_until("the held step", || project.path("held").exists());
    running
}

#[track_caller]
fn catches_up_alone(project: &Project, cxdb: &Cxdb) {
    wait_until("the mirror", || {
        let (ours, theirs) = compare(project, cxdb);
        ours == theirs
    });
}

fn let_go(project: &Project, running: Running) -> Ran {
    project.write("go", "");
    running.finish()
}

#[track_caller]
fn first<'a>(turns: &'a [Turn], event: &str, node: Option<&str>) -> &'a Turn {
    let is_it = |it: &&Turn| it.data["event"] == event && it.data["node_id"].as_str() == node;
    turns.iter().find(is_it).unwrap_or_else(|| panic!("no {event} of {node:?} in {turns:#?}"))
}

#[test]
fn turns_arrive_in_order_while_the_run_goes_on() {
    let cxdb = Cxdb::start();
    let project = mirrored(commands(HELD), &cxdb);
    let running = hold(&project, "run p.dot --json");
    catches_up_alone(&project, &cxdb);
    let ran = let_go(&project, running);
    is_whole_or_warned(&project, &cxdb, ran.succeeds());

    let [turns] = &cxdb.contexts()[..] else { panic!("a run has one context") };
    for (turn, number) in turns.iter().zip(1..) {
        assert_eq!(turn.key, format!("{}:{number}", ran.id()));
    }
    let metadata = tagged(&turns[0].payload, 30).unwrap().to_string();
    let id = ran.id();
    assert_eq!(metadata, format!(r#"{{1: "orchestra", 2: "p {id}", 3: ["orchestra-run-{id}"]}}"#));
}

#[test]
fn every_turn_has_one_of_four_types() {
    let cxdb = Cxdb::start();
    let project = agent(&cxdb, "true");
    let ran = project.run();
    let turns = exported(&project, &cxdb);
    let kinds: BTreeSet<_> = turns.iter().map(|it| it.kind.as_str()).collect();
    assert_eq!(kinds, ["AgentTurn", "Checkpoint", "NodeExecution", "PipelineLifecycle"].into());

    let has = |turn: &Turn, kind: &str, tags: &[(u64, rmpv::Value)]| {
        assert_eq!(turn.kind, kind);
        for (tag, value) in tags {
            assert_eq!(tagged(&turn.payload, *tag), Some(value), "{tag} of {}", turn.payload);
        }
        assert!(turn.data["time"].as_u64().unwrap() > 1_700_000_000_000);
        assert_ne!(turn.data["summary"].as_str().unwrap(), "");
    };
    let stopped = [(6, ran.succeeds().id().into()), (7, "p".into()), (8, "succeeded".into())];
    has(first(&turns, "run_stopped", None), "PipelineLifecycle", &stopped);
    let ended =
        [(6, "a".into()), (7, 0.into()), (8, 1.into()), (9, 1.into()), (10, "success".into())];
    has(first(&turns, "step_ended", Some("a")), "NodeExecution", &ended);
    let routed = first(&turns, "routed", Some("a"));
    has(routed, "Checkpoint", &[(6, "a".into()), (7, "exit".into())]);
    assert_eq!(routed.data["details"]["reason"], "plain");
    let sha = routed.data["git_sha"].as_str().unwrap();
    assert_eq!(project.sh(&format!("git show {sha}:poem.txt")), "Rosés");
}

#[test]
fn a_field_that_the_type_lacks_is_among_the_details() {
    let cxdb = Cxdb::start();
    let project = Project::of_commands(
        "fan [shape=component]; join [shape=tripleoctagon]; a; b; start -> fan -> {a b} -> join -> exit",
    );
    let project = mirrored(project, &cxdb);
    project.run().succeeds();
    assert_eq!(
        first(&exported(&project, &cxdb), "joined", Some("join")).data["details"]["to"],
        "join"
    );
}

#[test]
fn an_agent_turn_has_ten_numbered_fields() {
    let cxdb = Cxdb::start();
    let project = agent(&cxdb, "echo Violets > poem.txt; seq 1000");
    project.run().succeeds();
    let mut turns = exported(&project, &cxdb);
    assert!(turns.iter().any(|it| it.is_compressed) && !turns.iter().all(|it| it.is_compressed));
    turns.retain(|it| it.kind == "AgentTurn");
    assert_eq!(turns.len(), 3);

    let tags = turns[0].payload.as_map().unwrap().iter().map(|(tag, _)| tag.as_u64().unwrap());
    assert_eq!(tags.take(10).collect::<Vec<_>>(), Vec::from_iter(1..=10));
    let names = turns[0].data.as_object().unwrap().keys().take(10).cloned();
    assert_eq!(
        names.collect::<Vec<_>>().join(" "),
        "turn_number node_id model provider messages tool_calls files_written token_usage agent_state git_sha"
    );
    let field = |tag| tagged(&turns[0].payload, tag).unwrap().to_string();
    assert_eq!(
        [1, 2, 3, 4, 7].map(field),
        ["1", r#""a""#, r#""mid""#, r#""test""#, r#"["poem.txt"]"#]
    );

    let ours = project.turns("agent_turn");
    for ((turn, ours), poem) in turns.iter().zip(ours).zip(["Rosés", "Violets", "Violets"]) {
        for name in ["turn_number", "tool_calls", "files_written", "token_usage", "agent_state"] {
            assert_eq!(turn.data[name], ours[name], "{name}");
        }
        let mut messages = ours["messages"].clone();
        for message in messages.as_array_mut().unwrap() {
            message.as_object_mut().unwrap().remove("native");
        }
        assert_eq!(turn.data["messages"], messages);
        let sha = turn.data["git_sha"].as_str().unwrap();
        assert_eq!(project.sh(&format!("git show {sha}:poem.txt")), poem);
    }
}

#[test]
fn a_branchs_turns_carry_the_snapshots_of_its_own_tree() {
    let cxdb = Cxdb::start();
    let project = commands(
        r#"workspace=worktree; fan [shape=component, isolate=true]; join [shape=tripleoctagon]
        a [script="echo a > a"]; b [script="echo b > b"]
        start -> fan; fan -> a -> join; fan -> b -> join; join -> exit"#,
    );
    let project = mirrored(project, &cxdb).in_git();
    project.run().succeeds();
    let turns = exported(&project, &cxdb);
    for node in ["a", "b"] {
        let sha = first(&turns, "routed", Some(node)).data["git_sha"].as_str().unwrap();
        assert_eq!(project.sh(&format!("git ls-tree --name-only {sha} a b")), node);
    }
}

#[test]
fn the_agent_turns_of_items_can_be_told_apart() {
    let cxdb = Cxdb::start();
    let project = Project::with(
        r#"list [shape=parallelogram, script="echo [5, 6]"]
        a [prompt=Go, for_each="tools.list.output"]; start -> list -> a -> exit"#,
    );
    let project = mirrored(project, &cxdb);
    project.run_scripted(json!({"a": "Done."})).succeeds();
    let mut turns = exported(&project, &cxdb);
    turns.retain(|it| it.kind == "AgentTurn");
    assert_eq!(turns.len(), 2);
    for (turn, ours) in turns.iter().zip(project.turns("agent_turn")) {
        for name in ["scope", "visit", "attempt", "item"] {
            assert_eq!(turn.data[name], ours[name], "{name}");
        }
    }
}

#[test]
fn secrets_are_not_mirrored() {
    let cxdb = Cxdb::start();
    let project = agent(&cxdb, &format!("echo {KEY}; cat ~/token"));
    let project = project.env("DEPLOY_TOKEN", "planted-deploy-token");
    project.write("../token", "planted-deploy-token");
    project.orchestra(&format!("run p.dot --json note={KEY}")).succeeds();
    let all: String = exported(&project, &cxdb).iter().map(|it| it.payload.to_string()).collect();
    assert!(all.contains("[redacted]") && !all.contains("planted"), "{all}");
}

#[test]
fn a_run_ends_well_and_warns_when_cxdb_is_down_silent_or_slow() {
    for mood in [Mood::Down, Mood::Silent, Mood::Slow] {
        let cxdb = Cxdb::start();
        cxdb.is(mood);
        // Unless the slow one is given up on, it gets every turn, and there is no warning.
        let steps: String = (0..40).map(|step| format!("s{step} -> ")).collect();
        let project = Project::with(&format!("node [shape=diamond]; start -> {steps}exit"));
        let project = mirrored(project, &cxdb);
        let ran = project.run();
        ran.succeeds().says(BEHIND).says(&format!("orchestra export {} --cxdb", ran.id()));
        assert_eq!(ran.stderr.matches(BEHIND).count(), 1);
        cxdb.is(Mood::Well);
        exported(&project, &cxdb);
    }
}

#[test]
fn a_run_goes_on_while_an_append_is_unanswered() {
    let cxdb = Cxdb::start();
    cxdb.at_turn(2, Mishap::Held);
    let project = mirrored(commands(HELD), &cxdb);
    let running = hold(&project, "run p.dot --json");
    wait_until("the append", || cxdb.is_holding());
    let_go(&project, running).succeeds().walks("start a b c exit").says(BEHIND);

    // When it lands at last, it takes the context back to its own turn, and makes no duplicate.
    let length = exported(&project, &cxdb).len();
    cxdb.release();
    wait_until("the late append", || cxdb.stored() > length);
    exported(&project, &cxdb);
}

#[test]
fn a_port_that_refuses_connections_is_named() {
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let (closed, cxdb) = (socket.local_addr().unwrap().to_string(), Cxdb::start());
    for (key, address) in [("binary", closed.clone()), ("url", format!("http://{closed}"))] {
        let mut section = cxdb.section();
        section[key] = address.into();
        let project = commands(TWO_STEPS).configured(json!({"cxdb": section}));
        project.run().succeeds().says(BEHIND);
        project.orchestra("export last --cxdb").exits(1).says(&closed).says("refused");
    }
}

#[test]
fn the_mirror_recovers_by_itself_while_the_run_goes_on() {
    for mishap in [Mishap::LostRequest, Mishap::LostReply, Mishap::Refused] {
        let cxdb = Cxdb::start();
        cxdb.at_turn(3, mishap);
        let project = mirrored(commands(HELD), &cxdb);
        let running = hold(&project, "run p.dot --json");
        catches_up_alone(&project, &cxdb);
        assert_eq!(cxdb.stored(), log(&project).len(), "{mishap:?}");
        is_whole_or_warned(&project, &cxdb, let_go(&project, running).succeeds());
    }
}

#[test]
fn a_cxdb_that_comes_up_late_or_loses_its_data_gets_the_whole_run() {
    let cxdb = Cxdb::start();
    cxdb.is(Mood::Down);
    let project = mirrored(commands(HELD), &cxdb);
    let running = hold(&project, "run p.dot --json");
    wait_until("the first try", || cxdb.connections() > 0);
    cxdb.is(Mood::Well);
    catches_up_alone(&project, &cxdb);
    cxdb.restart();
    is_whole_or_warned(&project, &cxdb, let_go(&project, running).succeeds());

    cxdb.restart();
    assert_eq!(export(&project).exits(0).json["appended"], log(&project).len());
    is_whole(&project, &cxdb);
}

#[test]
fn a_second_export_appends_nothing() {
    let cxdb = Cxdb::start();
    let (project, ran) = unmirrored(&cxdb);
    let (id, length) = (ran.id(), log(&project).len());
    for appended in [length, 0] {
        let expected = json!({"run": id, "context": 1, "turns": length, "appended": appended});
        assert_eq!(export(&project).exits(0).json, expected);
        assert_eq!((is_whole(&project, &cxdb).len(), cxdb.stored()), (length, length));
    }
    let again = project.orchestra(&format!("export {id} --cxdb"));
    again.exits(0).prints(&format!("all {length} turns of run {id}; 0 were new"));
}

#[test]
fn an_export_that_breaks_off_goes_on_where_it_stopped() {
    for (mishap, words) in [
        (Mishap::LostRequest, "closed the connection"),
        (Mishap::LostReply, "closed the connection"),
        (Mishap::Refused, "it refused: the disk is full"),
    ] {
        for turn in [1, 4] {
            let cxdb = Cxdb::start();
            let (project, _) = unmirrored(&cxdb);
            cxdb.at_turn(turn, mishap);
            project.orchestra("export last --cxdb").exits(1).says(&cxdb.binary).says(words);
            assert_eq!(exported(&project, &cxdb).len(), cxdb.stored(), "{mishap:?} at {turn}");
            assert_eq!(cxdb.contexts().len(), 1);
        }
    }
}

#[test]
fn an_export_that_the_run_overtakes_leaves_the_context_whole() {
    let cxdb = Cxdb::start();
    let project = commands(GATE);
    project.run().exits(3);
    let project = mirrored(project, &cxdb);
    cxdb.at_turn(3, Mishap::Held);
    let overtaken = project.spawn("export last --cxdb --json");
    wait_until("the append", || cxdb.is_holding());
    project.orchestra("resume last --json --answer ask=Yes").succeeds();
    let length = exported(&project, &cxdb).len();
    cxdb.release();
    assert_eq!(overtaken.finish().exits(0).json["turns"], length);
    is_whole(&project, &cxdb);
}

#[test]
fn an_export_goes_to_the_cxdb_configured_now_or_else_to_the_runs_own() {
    let (own, other) = (Cxdb::start(), Cxdb::start());
    let project = mirrored(commands(TWO_STEPS), &own);
    project.run().succeeds();
    own.settle();
    own.restart();
    let project = mirrored(project, &other);
    exported(&project, &other);
    std::fs::remove_file(project.path("orchestra.yaml")).unwrap();
    exported(&project, &own);
}

#[test]
fn a_resumed_run_goes_on_in_its_context() {
    let cxdb = Cxdb::start();
    let project = mirrored(commands(GATE), &cxdb);
    is_whole_or_warned(&project, &cxdb, project.run().exits(3));
    let resumed = project.orchestra("resume last --json --answer ask=Yes");
    is_whole_or_warned(&project, &cxdb, resumed.succeeds());
    assert_eq!(cxdb.contexts().len(), 1);
}

#[test]
fn a_killed_run_goes_on_in_its_context() {
    let cxdb = Cxdb::start();
    let project = mirrored(commands(HELD), &cxdb);
    let running = hold(&project, "run p.dot --json");
    catches_up_alone(&project, &cxdb);
    running.end_with(Signal::KILL);
    project.write("go", "");
    is_whole_or_warned(&project, &cxdb, project.resume().succeeds());
    assert_eq!(cxdb.contexts().len(), 1);
}

#[test]
fn cancelling_a_paused_run_is_mirrored_or_else_warns() {
    for mood in [Mood::Well, Mood::Down] {
        let cxdb = Cxdb::start();
        let project = mirrored(commands(GATE), &cxdb);
        project.run().exits(3);
        cxdb.is(mood);
        let cancelled = project.orchestra("cancel last");
        cxdb.is(Mood::Well);
        is_whole_or_warned(&project, &cxdb, cancelled.exits(0));
        assert_eq!(is_whole(&project, &cxdb).pop().unwrap().data["status"], "cancelled");
    }
}

#[test]
fn a_fork_has_a_context_of_its_own_with_the_turns_that_it_shares() {
    let cxdb = Cxdb::start();
    let project = agent(&cxdb, "true");
    project.run().succeeds();
    let before = exported(&project, &cxdb).len();
    let forked = project.orchestra("fork last --json --at a:1");
    is_whole_or_warned(&project, &cxdb, forked.succeeds());
    let [original, fork] = &cxdb.contexts()[..] else { panic!("two runs have two contexts") };
    assert_eq!(original.len(), before);
    assert_eq!(first(fork, "run_forked", None).data["run_id"], forked.id());
    let shared = |turns: &[Turn]| turns.iter().find(|it| it.kind == "AgentTurn").cloned().unwrap();
    assert_eq!(shared(original).payload, shared(fork).payload);
}

#[test]
fn simulations_and_replays_are_not_mirrored_unless_exported() {
    let cxdb = Cxdb::start();
    let project = mirrored(Project::agent(""), &cxdb);
    let simulated = project.orchestra("run p.dot --json --simulate");
    assert!(!simulated.succeeds().stderr.contains(BEHIND));
    assert_eq!(cxdb.connections(), 0);
    exported(&project, &cxdb);

    let scripted = project.run_scripted(json!({"a": "Done."}));
    is_whole_or_warned(&project, &cxdb, scripted.succeeds());
    cxdb.is(Mood::Down);
    assert!(!project.orchestra("replay last").exits(0).stderr.contains(BEHIND));
}

#[test]
fn a_project_can_turn_off_the_users_mirror() {
    let cxdb = Cxdb::start();
    let project = commands(TWO_STEPS).configured(json!({"cxdb": {}}));
    project.write("../home/orchestra.yaml", json!({"cxdb": cxdb.section()}).to_string());
    project.run().succeeds();
    assert_eq!(cxdb.connections(), 0);
    std::fs::remove_file(project.path("orchestra.yaml")).unwrap();
    is_whole_or_warned(&project, &cxdb, project.run().succeeds());
}

#[test]
fn an_export_with_nowhere_to_go_says_what_to_add() {
    let project = commands(TWO_STEPS);
    project.run().succeeds();
    project
        .orchestra("export last --cxdb")
        .exits(2)
        .says("no CXDB is configured")
        .says("cxdb: {url");
    project.orchestra("export last").exits(2).says("--cxdb");
    project.orchestra("export nothing --cxdb").exits(2).says("nothing");
}

#[test]
fn a_bad_section_is_refused_before_the_run() {
    let cxdb = Cxdb::start();
    for (key, value, words) in [
        ("url", cxdb.binary.clone(), "starts with http://"),
        ("url", format!("http://me:hunter2@{}", cxdb.binary), "no password"),
        ("binary", cxdb.url.clone(), "HOST:PORT"),
        ("binary", "127.0.0.1".to_owned(), "HOST:PORT"),
        ("binary", "127.0.0.1:99999".to_owned(), "HOST:PORT"),
        ("uri", cxdb.url.clone(), "uri"),
    ] {
        let mut section = cxdb.section();
        section[key] = value.into();
        let project = commands(TWO_STEPS).configured(json!({"cxdb": section}));
        let ran = project.orchestra("run p.dot");
        ran.exits(2).says("orchestra.yaml").says(words);
        // The section has no such key to advise.
        assert!(!ran.stderr.contains("api_key_env"), "{}", ran.stderr);
    }
    assert_eq!(cxdb.connections(), 0);
}

#[test]
fn a_server_that_is_not_cxdb_is_reported() {
    let cxdb = Cxdb::start();
    let (project, _) = unmirrored(&cxdb);
    let other = Provider::answering([Answer::error(403, "forbidden", "Who are you?")]);
    for (url, words) in [(other.address, "Who are you?"), (format!("{}/api", cxdb.url), "404")] {
        let config = json!({"cxdb": {"url": url, "binary": cxdb.binary}});
        project.write("orchestra.yaml", config.to_string());
        project.orchestra("export last --cxdb").exits(1).says(&url).says(words).says("`cxdb`");
    }
    assert_eq!(cxdb.stored(), 0);
}
