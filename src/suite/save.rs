//! Writes a recorded run as a test. Every step is stubbed, so it needs none of the run's files.

use std::path::{Path, PathBuf};

use serde_json::{Map, Value, json};

use crate::config::{BadInput, built_in_pipeline};
use crate::handler::{answers_of, before_retries, is_derived};
use crate::machine::State;
use crate::model::{
    Answer, Fault, FaultKind, NodeKind, Outcome, RunId, ScopeId, THERE_ALREADY, value_text,
};
use crate::view::{Recording, StepRecord, Summary};

/// Less than this is noise.
const SHORTEST_TIME_MS: u64 = 20;

/// The text of the test that is to be at `file`, for the pipeline at `edited` or else the run's own.
/// It expects each node's latest prompt, but for those that are `unchecked`.
pub(crate) fn regression_test(
    run: &RunId,
    state: &State,
    recording: &Recording,
    [file, edited]: [Option<&Path>; 2],
    unchecked: &[String],
) -> Result<String, BadInput> {
    let (summary, settings) = (Summary::of(state), &state.settings);
    if !summary.status.has_a_result() || settings.simulate {
        let how = summary
            .mode()
            .filter(|_| settings.simulate)
            .map_or(summary.status.to_string(), str::to_owned);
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
    let (mut nodes, mut answers, mut prompts) = (Map::new(), Vec::new(), Map::new());
    let mut merges = recording.merges.iter().collect::<Vec<_>>();
    let steps = recording
        .timeline
        .steps
        .iter()
        .enumerate()
        .filter(|(at, _)| !recording.undone.contains(at));
    for (_, take) in steps {
        if take.handler == NodeKind::Codergen {
            answers.extend(
                take.answers
                    .iter()
                    .flatten()
                    .map(|it| format!("{}={}", take.step.name(), said(it))),
            );
        }
        let name = take.step.name().to_string();
        if let Some(texts) = take
            .prompts()
            .filter(|_| take.handler == NodeKind::Codergen && !unchecked.contains(&name))
        {
            prompts.insert(name, json!({"equals": texts.join("\n\n").trim_start()}));
        }
        let merge = merges
            .iter()
            .position(|it| take.handler == NodeKind::Parallel && it.node == take.step.node);
        let conflicts = merge.map(|at| json!({"conflicts": merges.remove(at).conflicts}));
        let has_any = || {
            recording.merges.iter().any(|it| it.node == take.step.node && !it.conflicts.is_empty())
        };
        if let Some(mut entry) = conflicts.filter(|_| has_any()).or_else(|| entry(take)) {
            // Which of several steps ends first may decide what happens.
            let is_a_race = take.step.scope != ScopeId::ROOT
                && take.handler != NodeKind::Human
                && take.fault().is_none_or(|it| it.kind != FaultKind::Timeout);
            if let Some(ms) = take.elapsed_ms.filter(|&ms| is_a_race && ms >= SHORTEST_TIME_MS) {
                entry["takes"] = format!("{ms}ms").into();
            }
            let name = take.step.name_with_item().unwrap_or(take.step.name()).to_string();
            nodes
                .entry(name)
                .or_insert(json!([]))
                .as_array_mut()
                .into_iter()
                .for_each(|all| all.push(entry.clone()));
        }
    }
    let inputs = state
        .position()
        .context
        .under("inputs.")
        .map(|(key, value)| (key["inputs.".len()..].to_owned(), value.clone()));
    let mut options = json!({
        "check_files": false,
        "workspace": if state.setup.workspace.is_some() { "worktree" } else { "here" },
    });
    settings.max_visits.into_iter().for_each(|most| options["max_visits"] = most.into());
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
    result.into_iter().for_each(|it| expect["stdout"] = json!({"equals": it}));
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
    case.as_object_mut()
        .into_iter()
        .for_each(|it| it.retain(|_, value| *value != json!([]) && *value != json!({})));
    let test = json!({
        "pipeline": pipeline_from(file.unwrap_or(Path::new("")), edited, state)?,
        "cases": [case],
    });
    serde_saphyr::to_string(&test)
        .map_err(|error| BadInput::bare(format!("cannot write the test: {error}")))
}

fn said(answer: &Answer) -> String {
    [&answer.choice, &answer.text]
        .into_iter()
        .filter(|it| !it.is_empty())
        .cloned()
        .collect::<Vec<_>>()
        .join(":")
}

/// The pipeline, as a test at `file` names it.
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

fn entry(take: &StepRecord) -> Option<Value> {
    use NodeKind::{Codergen, Commit, Custom, Human, PullRequest};
    if take.was_skipped() {
        return Some(json!({"status": {"outcome": "success", "notes": THERE_ALREADY}}));
    } else if !take.handler.needs_the_world() {
        return None;
    } else if take.end.is_none() {
        // A branch that lost, and is to be cancelled again.
        return Some(json!({"takes": "1d", "error": "timeout"}));
    }
    let outcome = before_retries(take);
    let is_stubbed_whole = matches!(take.handler, Commit | PullRequest | Custom);
    if let Some(fault) = take.fault().filter(|it| !is_derived(it.kind, take.handler)) {
        return Some(of_a_fault(fault));
    }
    let mut entry = match (take.command(), take.handler) {
        (Some(it), _) => json!({"exit": it.exit_code, "output": it.stdout, "stderr": it.stderr}),
        (None, Human) => match answers_of(take).into_iter().flatten().next() {
            Some(answer) => json!({"answer": answer.choice, "text": answer.text}),
            None => json!({"error": "timeout"}),
        },
        (None, Codergen) => {
            // The last reply of each round. The calls between them would need the run's files.
            let rounds = take.turns.chunk_by(|a, b| a.agent_state.round == b.agent_state.round);
            let replies = rounds.filter_map(|turns| turns.last().filter(|it| it.is_final()));
            match replies.map(|it| json!({"reply": it.reply()})).collect::<Vec<_>>().as_slice() {
                [] => json!({}),
                [only] => only.clone(),
                several => json!({"turns": several}),
            }
        }
        _ => {
            let text = take.output.as_ref().map(|it| it.text().to_owned());
            json!({"output": take.data.as_ref().map(Value::to_string).or(text)})
        }
    };
    entry.as_object_mut()?.retain(|name, value| {
        name == "reply" || name == "answer" || !(value.is_null() || value == "")
    });
    if outcome.is_given || is_stubbed_whole {
        entry["status"] = status_file(&outcome);
    }
    if entry == json!({}) { take.fault().map(of_a_fault) } else { Some(entry) }
}

fn of_a_fault(fault: &Fault) -> Value {
    json!({if fault.is_error { "error" } else { "failure" }: fault.kind, "message": fault.message})
}

fn status_file(outcome: &Outcome) -> Value {
    let mut fields = json!(outcome);
    let kept = ["outcome", "preferred_label", "suggested_next_ids", "context_updates", "notes"];
    fields
        .as_object_mut()
        .into_iter()
        .for_each(|it| it.retain(|name, _| kept.contains(&name.as_str())));
    fields
}
