//! All of a finished run that a kill must not change.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::workload::{Place, Workload};
use crate::support::Ran;

/// The turns that stand for finished work, each of which the log must hold once.
const ENDS: [&str; 6] = ["step_ended", "agent_turn", "asked", "answered", "joined", "merged"];

pub fn of(workload: &Workload, ran: &Ran, log: &[Value]) -> BTreeMap<String, Value> {
    let mut result = BTreeMap::new();
    for field in ["status", "path", "usage", "result"] {
        result.insert(field.to_owned(), ran.json[field].clone());
    }

    let (project, sha) = (&workload.project, regex::Regex::new("[0-9a-f]{40}").unwrap());
    let home = project.home().canonicalize().unwrap();
    for (key, value) in ran.json["context"].as_object().unwrap() {
        let text = value.to_string().replace(ran.id(), "RUN");
        let text = text.replace(home.to_str().unwrap(), "HOME");
        result.insert(format!("context {key}"), sha.replace_all(&text, "SHA").into());
    }

    for kind in ENDS {
        let name = |turn: &Value| {
            json!(["within", "node", "item", "visit", "attempt", "turn_number"].map(|it| &turn[it]))
        };
        let turns = log.iter().filter(|turn| turn["type"] == kind);
        let mut names: Vec<_> = turns.map(|turn| name(turn).to_string()).collect();
        names.sort();
        result.insert(format!("{kind} turns"), names.into());
    }

    let mut begun = workload.begun();
    begun.sort();
    begun.dedup();
    result.insert("work".to_owned(), begun.into());

    let folder = if workload.place == Place::Here { project.path("") } else { ran.worktree() };
    let scripts = [
        "ls -A; grep . [0-9]*",
        "git status --porcelain",
        "git log --format=%s --name-status",
        "git fsck --no-dangling",
    ];
    for script in scripts {
        let output = project.sh(&format!("cd '{}'; {script}", folder.display()));
        result.insert(script.to_owned(), output.into());
    }

    // A kill just after the run's end may leave an item's worktree for this to take.
    project.orchestra("cleanup").exits(0);
    let left = project.sh("git worktree list | wc -l; git branch | wc -l");
    result.insert("worktrees and branches".to_owned(), left.into());
    result
}

#[track_caller]
pub fn compare(found: &BTreeMap<String, Value>, undisturbed: &BTreeMap<String, Value>) {
    for part in found.keys().chain(undisturbed.keys()) {
        assert_eq!(found.get(part), undisturbed.get(part), "{part} is not the undisturbed run's");
    }
}
