//! Writes a recorded run as a test. Every step is stubbed, so it needs none of the run's files.

use std::path::{Path, PathBuf};

use serde_json::{Map, Value, json};

use crate::config::{BadInput, built_in_pipeline};
use crate::machine::State;
use crate::model::{Answer, Fault, FaultKind, NodeType, Outcome, RunId, ScopeId, value_text};
use crate::report::{Recording, StepRecord, Summary};
use crate::testing::replayed::{is_derived_fault, outcome_before_retries, recorded_answers};

/// A step's duration is saved only if it is at least this long; less is noise.
const MIN_SAVED_DURATION_MS: u64 = 20;

/// The text of a test to be written at `file`, for the pipeline at `edited` or else the run's own.
/// The test expects each node's latest prompt, except for the nodes in `unchecked`.
pub(crate) fn regression_test(
    run: &RunId,
    state: &State,
    recording: &Recording,
    [file, edited]: [Option<&Path>; 2],
    unchecked: &[String],
    unread_inputs: &[String],
) -> Result<String, BadInput> {
    let (summary, settings) = (Summary::of(state), &state.settings);
    if !summary.status.is_finished() || settings.simulate {
        let how = match summary.mode() {
            Some(mode) if settings.simulate => mode.to_owned(),
            _ => summary.status.to_string(),
        };
        return Err(BadInput::new(
            format!("the run is {how}, so it has no end to test"),
            "save a run that has succeeded or failed",
        ));
    }
    if recording.resumptions.iter().any(|it| it.from.is_some())
        || !settings.raised_visits.is_empty()
    {
        return Err(BadInput::new(
            "the run was resumed with --from or a higher limit, which a test cannot be",
            "save a run that went through by itself",
        ));
    }
    let mut nodes = Map::new();
    let mut answers = Vec::new();
    let mut prompts = Map::new();
    let mut merges = recording.merges.iter().collect::<Vec<_>>();
    let steps = recording
        .timeline
        .steps
        .iter()
        .enumerate()
        .filter(|(index, _)| !recording.undone.contains(index));
    for (_, record) in steps {
        if record.handler == NodeType::Codergen {
            answers.extend(
                record
                    .answers
                    .iter()
                    .flatten()
                    .map(|it| format!("{}={}", record.step.name(), answer_text(it))),
            );
        }
        let name = record.step.name().to_string();
        if record.handler == NodeType::Codergen
            && !unchecked.contains(&name)
            && let Some(texts) = record.prompts()
        {
            prompts.insert(name, json!({"equals": texts.join("\n\n").trim_start()}));
        }
        let merge = merges
            .iter()
            .position(|it| record.handler == NodeType::Parallel && it.node == record.step.node);
        let conflicts = merge.map(|index| json!({"conflicts": merges.remove(index).conflicts}));
        let node_had_conflicts = || {
            recording
                .merges
                .iter()
                .any(|it| it.node == record.step.node && !it.conflicts.is_empty())
        };
        let step_entry = match conflicts {
            Some(conflicts) if node_had_conflicts() => Some(conflicts),
            _ => entry(record),
        };
        if let Some(mut entry) = step_entry {
            // Which of several steps ends first may decide what happens.
            let is_a_race = record.step.scope != ScopeId::ROOT
                && record.handler != NodeType::Human
                && record.fault().is_none_or(|it| it.kind != FaultKind::Timeout);
            if let Some(ms) =
                record.elapsed_ms.filter(|&ms| is_a_race && ms >= MIN_SAVED_DURATION_MS)
            {
                entry["takes"] = format!("{ms}ms").into();
            }
            let name = record.step.name_with_item().unwrap_or(record.step.name()).to_string();
            if let Value::Array(entries) = nodes.entry(name).or_insert(json!([])) {
                entries.push(entry);
            }
        }
    }
    let inputs = state
        .scope_data()
        .context
        .under("inputs.")
        .map(|(key, value)| (key["inputs.".len()..].to_owned(), value.clone()))
        .filter(|(name, _)| !unread_inputs.contains(name));
    let mut options = json!({
        "check_files": false,
        "workspace": if state.setup.workspace.is_some() { "worktree" } else { "here" },
    });
    if let Some(limit) = settings.max_visits {
        options["max_visits"] = limit.into();
    }
    if settings.continue_on_failure {
        options["on_failure"] = "continue".into();
    }
    let mut expect = json!({
        "status": summary.status,
        "exit_code": summary.exit_code,
        "path": state.path().collect::<Vec<_>>(),
    });
    // A result that names this run or its worktree would differ in any other.
    let result = state.result().map(value_text).filter(|it| !it.is_empty() && !it.contains(&run.0));
    if let Some(result) = result {
        expect["stdout"] = json!({"equals": result});
    }
    if !prompts.is_empty() {
        expect["prompts"] = prompts.into();
    }
    let mut case = json!({
        "name": format!("it goes as run {run} did"),
        "inputs": Value::from_iter(inputs),
        "options": options,
        "nodes": nodes,
        "answers": answers,
        "expect": expect,
    });
    if let Some(fields) = case.as_object_mut() {
        fields.retain(|_, value| *value != json!([]) && *value != json!({}));
    }
    let test = json!({
        "pipeline": pipeline_from(file.unwrap_or(Path::new("")), edited, state)?,
        "cases": [case],
    });
    serde_saphyr::to_string(&test)
        .map_err(|error| BadInput::bare(format!("cannot write the test: {error}")))
}

fn answer_text(answer: &Answer) -> String {
    [&answer.choice, &answer.text]
        .into_iter()
        .filter(|it| !it.is_empty())
        .cloned()
        .collect::<Vec<_>>()
        .join(":")
}

/// The pipeline's name or relative path, as a test at `file` refers to it.
fn pipeline_from(file: &Path, edited: Option<&Path>, state: &State) -> Result<String, BadInput> {
    let name = &state.setup.source.name;
    let built_in = name.strip_prefix("built-in ").and_then(|it| it.strip_suffix(".dot"));
    if let Some(name) = built_in.filter(|it| edited.is_none() && built_in_pipeline(it).is_some()) {
        return Ok(name.to_owned());
    }
    let pipeline = edited.map_or(state.setup.workdir.join(name), Path::to_owned);
    let real = pipeline.canonicalize().map_err(|_| {
        BadInput::new(
            format!("the run's pipeline {} is gone", pipeline.display()),
            "name it with --pipeline",
        )
    })?;
    let folder = Path::new(".").join(file.parent().unwrap_or(file));
    let folder = folder
        .canonicalize()
        .map_err(|error| BadInput::bare(format!("cannot use {}: {error}", folder.display())))?;
    let shared = real.iter().zip(&folder).take_while(|(a, b)| a == b).count();
    let up = folder.iter().skip(shared).map(|_| Path::new("..").as_os_str());
    Ok(up.chain(real.iter().skip(shared)).collect::<PathBuf>().display().to_string())
}

/// The script entry that reproduces a recorded step, if it needs one.
fn entry(record: &StepRecord) -> Option<Value> {
    use NodeType::{Codergen, Commit, Custom, Human, PullRequest};
    if record.was_skipped() {
        return Some(json!({"skipped": true}));
    } else if !record.handler.needs_replay_record() {
        return None;
    } else if record.end.is_none() {
        // This parallel branch lost a race, and must be cancelled again.
        return Some(json!({"takes": "1d", "error": "timeout"}));
    }
    let outcome = outcome_before_retries(record);
    let is_stubbed_whole = matches!(record.handler, Commit | PullRequest | Custom);
    if let Some(fault) = record.fault().filter(|it| !is_derived_fault(it.kind, record.handler)) {
        return Some(fault_entry(fault));
    }
    let mut entry = match (record.command(), record.handler) {
        (Some(it), _) => json!({"exit": it.exit_code, "output": it.stdout, "stderr": it.stderr}),
        (None, Human) => match recorded_answers(record).into_iter().flatten().next() {
            Some(answer) => json!({"answer": answer.choice, "text": answer.text}),
            None => json!({"error": "timeout"}),
        },
        (None, Codergen) => {
            // The last reply of each round. The calls between them would need the run's files.
            let rounds = record.turns.chunk_by(|a, b| a.agent_state.round == b.agent_state.round);
            let replies = rounds.filter_map(|turns| turns.last().filter(|it| it.is_final()));
            match replies.map(|it| json!({"reply": it.reply()})).collect::<Vec<_>>().as_slice() {
                [] => json!({}),
                [only] => only.clone(),
                several => json!({"turns": several}),
            }
        }
        _ => {
            let text = record.output.as_ref().map(|it| it.text().to_owned());
            json!({"output": record.data.as_ref().map(Value::to_string).or(text)})
        }
    };
    entry.as_object_mut()?.retain(|name, value| {
        name == "reply" || name == "answer" || !(value.is_null() || value == "")
    });
    if outcome.is_given || is_stubbed_whole {
        entry["status"] = status_file(&outcome);
    }
    if entry == json!({}) { record.fault().map(fault_entry) } else { Some(entry) }
}

fn fault_entry(fault: &Fault) -> Value {
    let field = if fault.is_error { "error" } else { "failure" };
    let mut entry = json!({field: fault.kind, "message": fault.message});
    if !fault.missing_paths.is_empty() {
        entry["missing_paths"] = json!(fault.missing_paths);
    }
    entry
}

fn status_file(outcome: &Outcome) -> Value {
    let mut fields = json!(outcome);
    let kept = ["outcome", "preferred_label", "suggested_next_ids", "context_updates", "notes"];
    if let Some(fields) = fields.as_object_mut() {
        fields.retain(|name, _| kept.contains(&name.as_str()));
    }
    fields
}
