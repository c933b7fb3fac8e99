//! Writes the run folder's JSON files from records that are already durable.

use serde_json::{Value, json};

use crate::machine::State;
use crate::model::{Event, EventRecord, Outcome, RunId};
use crate::report::Checkpoint;
use crate::store::{RunFolder, StageFolder, StoreError};

pub(crate) fn write(
    folder: &RunFolder,
    run: &RunId,
    records: &[EventRecord],
    state: &State,
) -> Result<(), StoreError> {
    for (index, record) in records.iter().enumerate() {
        match &record.event {
            Event::RunStarted(_) | Event::RunResumed { .. } => {
                folder.write_json("manifest.json", &manifest(run, state))?
            }
            // Skip the file if another step is running in that folder, which would read it as its own.
            Event::StepEnded(ended)
                if !ended.has_own_stage && state.is_folder_in_use(&ended.step) => {}
            Event::StepEnded(ended) => {
                let stage = folder.stage(&ended.step.folder(ended.has_own_stage));
                stage.replace(StageFolder::STATUS, &format!("{:#}\n", status(&ended.outcome)))?;
            }
            // Only a final stop gets a checkpoint. An earlier one is a crash that `resume` has found.
            Event::RunStopped(stop) if index + 1 == records.len() => {
                folder.write_json("checkpoint.json", &Checkpoint::new(state, stop.status))?;
            }
            _ => {}
        }
    }
    Ok(())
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
