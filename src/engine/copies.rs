//! Writes the run folder's JSON files from turns that are already durable.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{Value, json};

use crate::machine::State;
use crate::model::{Context, Event, NodeId, Outcome, RunId, RunStatus, Turn};
use crate::store::{RunFolder, StageFolder, StoreError};

/// The Attractor specification's form, and the run's status.
#[derive(Serialize)]
struct Checkpoint<'a> {
    timestamp: String,
    status: RunStatus,
    current_node: Option<&'a NodeId>,
    completed_nodes: Vec<&'a NodeId>,
    node_retries: BTreeMap<&'a str, &'a Value>,
    context: &'a Context,
    logs: [(); 0],
}

pub(super) fn write(
    folder: &RunFolder,
    run: &RunId,
    turns: &[Turn],
    state: &State,
) -> Result<(), StoreError> {
    for (at, turn) in turns.iter().enumerate() {
        match &turn.event {
            Event::RunStarted(_) | Event::RunResumed { .. } => {
                folder.write_json("manifest.json", &manifest(run, state))?
            }
            Event::StepEnded(ended) => {
                let stage = folder.stage(&ended.step.folder(ended.apart));
                stage.replace(StageFolder::STATUS, &format!("{:#}\n", status(&ended.outcome)))?;
            }
            // A stop with turns after it is a crash that `resume` has just found.
            Event::RunStopped(stop) if at + 1 == turns.len() => {
                folder.write_json("checkpoint.json", &checkpoint(state, stop.status))?;
            }
            _ => {}
        }
    }
    Ok(())
}

pub(super) fn checkpoint(state: &State, status: RunStatus) -> impl Serialize {
    const RETRIES: &str = "internal.retry_count.";
    let context = &state.position().context;
    Checkpoint {
        timestamp: state.latest_time().to_string(),
        status,
        current_node: state.path().next_back(),
        completed_nodes: state.path().collect(),
        node_retries: context
            .under(RETRIES)
            .map(|(key, count)| (&key[RETRIES.len()..], count))
            .collect(),
        context,
        logs: [],
    }
}

fn manifest(run: &RunId, state: &State) -> Value {
    json!({
        "run": run,
        "name": state.setup.pipeline,
        "goal": state.setup.context.get("goal"),
        "start_time": state.started.to_string(),
        "file": state.setup.source.name,
        "workdir": state.setup.workdir.display().to_string(),
    })
}

fn status(outcome: &Outcome) -> Value {
    let mut status = json!({
        "outcome": outcome.status,
        "preferred_label": outcome.preferred_label.as_deref().unwrap_or_default(),
        "suggested_next_ids": outcome.suggested_next_ids,
        "context_updates": outcome.context_updates,
        "notes": outcome.notes.as_deref().unwrap_or_default(),
    });
    if let Some(fault) = &outcome.fault {
        status["failure_reason"] = fault.to_string().into();
        status["failure_class"] = json!(fault.class());
    }
    status
}
