//! What a mirrored turn holds.

use std::collections::BTreeSet;

use serde_json::json;

use super::{agent, exported, first, mirrored};
use crate::support::Project;
use crate::support::cxdb::{Cxdb, Turn, tagged};
use crate::support::provider::KEY;
use crate::support::together::commands;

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
    assert_eq!(project.in_run_repository(&format!("show {sha}:poem.txt")), "Rosés");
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
        assert_eq!(project.in_run_repository(&format!("show {sha}:poem.txt")), poem);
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
        assert_eq!(project.in_run_repository(&format!("ls-tree --name-only {sha} a b")), node);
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
    project.orchestra(&format!("run p.dot --json goal={KEY}")).succeeds();
    let all: String = exported(&project, &cxdb).iter().map(|it| it.payload.to_string()).collect();
    assert!(all.contains("[redacted]") && !all.contains("planted"), "{all}");
}
