//! One turn, as a line of text or of JSON.

use std::time::Duration;

use serde_json::{Value, json};

use crate::model::{
    AgentTurn, Event, ForkKind, Output, Pause, PauseKind, ToolCall, Turn, Usage, text, value_text,
};

/// `turn`, `type`, `node` and `time`, then the event's own fields.
pub(crate) fn turn_json(turn: &Turn) -> Value {
    let mut line =
        json!({"turn": turn.number, "type": null, "node": null, "time": turn.time.to_string()});
    if let (Value::Object(line), Ok(Value::Object(fields))) =
        (&mut line, serde_json::to_value(&turn.event))
    {
        line.extend(fields);
        line.extend(turn.event.step().map(|step| ("node".to_owned(), json!(step.name()))));
    }
    line
}

pub(crate) fn usage_text(usage: &Usage) -> String {
    let about = if usage.estimated { "about " } else { "" };
    let cached = match usage.cache_read_tokens {
        0 => String::new(),
        tokens => format!(" ({tokens} cached)"),
    };
    let cost = usage.cost_usd.map_or("cost unknown".to_owned(), text::dollars);
    format!("{about}{} tokens in{cached}, {} out, {cost}", usage.input_tokens, usage.output_tokens)
}

/// The tool, and the argument that says most about the call.
pub(crate) fn call_text(call: &ToolCall) -> String {
    let telling = ["command", "pattern", "path", "file_path", "query"]
        .iter()
        .find_map(|it| call.arguments.get(it));
    let detail = match telling {
        Some(value) => value_text(value),
        None if call.arguments == json!({}) => "".into(),
        None => value_text(&call.arguments),
    };
    text::one_line(&format!("{} {detail}", call.name), 100)
}

fn turn_text(turn: &AgentTurn, what: &str, calls: &[&ToolCall]) -> String {
    let mut line = format!("{}: {what} {}", turn.step, turn.model);
    if turn.token_usage.tokens() > 0 {
        line += &format!(", {}", usage_text(&turn.token_usage));
    }
    let names = calls.iter().take(3).map(|call| call_text(call));
    let more = (calls.len() > 3).then(|| format!("{} more", calls.len() - 3));
    if !calls.is_empty() {
        line += &format!("; calls {}", names.chain(more).collect::<Vec<_>>().join(", "));
    }
    line
}

fn with_files(line: String, files: &[String]) -> String {
    if files.is_empty() {
        line
    } else {
        format!("{line}; wrote {}", text::one_line(&files.join(", "), 200))
    }
}

pub(crate) fn describe(turn: &Turn) -> String {
    match &turn.event {
        Event::RunStarted(setup) => {
            format!("{} started in {}", setup.pipeline, setup.workdir.display())
        }
        Event::RunForked(origin) => {
            format!("forked from run {} at turn {}", origin.from, origin.at)
        }
        Event::Snapshot { repos, .. } => {
            let commits = repos
                .iter()
                .map(|(name, it)| format!("{name} {}", it.commit.get(..8).unwrap_or_default()));
            format!("snapshot of {}", commits.collect::<Vec<_>>().join(", "))
        }
        Event::SnapshotFailed { reason, .. } => {
            format!("warning: no snapshot could be taken: {reason}")
        }
        Event::Rescued { refs, .. } => format!(
            "the files are back at the last snapshot; what the crash left is saved as {}",
            refs.join(", ")
        ),
        Event::Merged(merged) => {
            let names: Vec<_> = merged.edits.iter().map(|it| it.name.as_str()).collect();
            let what = if names.is_empty() {
                "no new edits to merge".to_owned()
            } else {
                format!("merged the edits of {}", text::one_line(&names.join(", "), 200))
            };
            let fault =
                merged.fault.as_ref().map(|fault| format!(" ({fault})")).unwrap_or_default();
            format!("{}: {what}{fault}", merged.node)
        }
        Event::StepStarted(started) => format!("{}: started", started.step),
        Event::TurnBegun { step, so_far } => match &so_far.agent_state.session {
            Some(session) => {
                format!("{step}: {} is at work, in session {}", session.agent, session.id)
            }
            None => turn_text(
                so_far,
                "reply from",
                &so_far.requested_calls().iter().collect::<Vec<_>>(),
            ),
        },
        Event::ToolEnded(ended) if ended.result.is_error => {
            let why = text::one_line(&ended.result.output, usize::MAX);
            let why = match why.ceil_char_boundary(why.len().saturating_sub(80)) {
                ..=100 => why,
                tail => format!("{} {}", text::one_line(&why, 80), &why[tail..]),
            };
            format!("{}: {} failed: {why}", ended.step, ended.tool)
        }
        Event::ToolEnded(ended) => {
            with_files(format!("{}: {} done", ended.step, ended.tool), &ended.result.files_written)
        }
        Event::AgentTurn(turn) if turn.agent_state.compacted => {
            turn_text(turn, "context compacted by", &[])
        }
        Event::AgentTurn(turn) if turn.requested_calls().is_empty() => {
            let calls: Vec<_> = turn.tool_calls.iter().map(|it| &it.call).collect();
            let what = if turn.is_final() { "reply from" } else { "unfinished work by" };
            with_files(turn_text(turn, what, &calls), &turn.files_written)
        }
        Event::AgentTurn(turn) => format!("{}: turn {} ended", turn.step, turn.turn_number),
        Event::Spent { step, token_usage } => format!("{step}: used {}", usage_text(token_usage)),
        Event::Checked { step } => format!("{step}: what it creates is not there yet"),
        Event::Asked { step, question } => {
            format!("{step}: asks {}", text::one_line(&question.text, 200))
        }
        Event::Answered { step, answer: None, .. } => format!("{step}: nobody answered in time"),
        Event::Answered { step, answer: Some(it), .. } => {
            format!(
                "{step}: answered {}",
                text::one_line(&format!("{} {}", it.choice, it.text), 200)
            )
        }
        Event::Forked(fork) => match &fork.kind {
            ForkKind::Branches { join } => match fork.members.len() {
                1 => format!("{}: starts one branch, which ends at {join}", fork.node),
                ways => format!("{}: forks {ways} ways, to meet at {join}", fork.node),
            },
            ForkKind::Items { .. } => {
                format!("{}: {}", fork.node, text::count(fork.members.len(), "item"))
            }
            ForkKind::Child { pipeline, .. } => format!("{}: runs {pipeline}", fork.node),
        },
        Event::ScopeOpened { scope, node, name, .. } => {
            format!("{node}: {name} begins, as scope {scope}")
        }
        Event::ScopeEnded { node, name, stop, .. } => format!("{node}: {name} {}", stop.status),
        Event::ScopeResumed { scope, node, .. } => format!("{node}: scope {scope} resumed"),
        Event::Joined { node, outcome, .. } => {
            format!("{node}: the branches come to {}", outcome.status)
        }
        Event::Warned { step, message } => format!("{step}: warning: {message}"),
        Event::Steered(steering) => format!("steered: {}", text::one_line(&steering.text, 200)),
        Event::RequestFailed(request) => {
            let next = match (request.retry_in_ms, &request.fallback) {
                (Some(ms), _) => {
                    format!("; trying again in {}", text::duration(Duration::from_millis(ms)))
                }
                (None, Some(provider)) => format!("; falling back to {provider}"),
                (None, None) => String::new(),
            };
            format!("{}: {}{next}", request.step, request.reason)
        }
        Event::StepEnded(ended) => {
            let fault = ended.outcome.fault.as_ref().filter(|_| ended.passed_from.is_none());
            let notes = ended
                .outcome
                .notes
                .as_ref()
                .filter(|_| matches!(ended.output, Some(Output::Report(_))));
            let why = fault
                .map(ToString::to_string)
                .or(notes.map(|it| text::one_line(it, 200)))
                .map(|it| format!(" ({it})"))
                .unwrap_or_default();
            let retry = ended
                .retry_at
                .map(|at| format!("; retrying in {}", text::duration(at.since(turn.time))));
            format!("{}: {}{why}{}", ended.step, ended.outcome.status, retry.unwrap_or_default())
        }
        Event::Routed { node, to, reason, restart_keeping, .. } => {
            let restart = if restart_keeping.is_some() { ", restarting the loop" } else { "" };
            format!("{node} -> {to} ({}{restart})", reason.to_string().replace('_', " "))
        }
        Event::TurnedBack { node, gate, to, .. } => {
            format!("{node}: the goal gate {gate} is unmet; going back to {to}")
        }
        Event::TakenUp(placement) => format!("taken up by {}", placement.worker),
        Event::Delegated { node, name, run, .. } => {
            format!("{node}: {name} is handed out, as run {run}")
        }
        Event::Returned { run, worker, .. } => format!(
            "run {run} is back{}",
            worker.as_ref().map(|it| format!(" from {it}")).unwrap_or_default()
        ),
        Event::RunStopped(stop) => match (&stop.failure, &stop.pause) {
            (Some(failure), _) => format!("run failed at {}: {}", failure.node, failure.fault),
            (_, Some(pause))
                if matches!(pause.kind, PauseKind::Timer | PauseKind::Items)
                    || *pause == Pause::for_a_worker() =>
            {
                pause.message.clone()
            }
            (_, Some(pause)) => format!("run paused: {}", pause.message),
            _ => format!("run {}", stop.status),
        },
        Event::RunResumed { repeat: Some(node), .. } => format!("run resumed, repeating {node}"),
        Event::RunResumed { from: Some(node), .. } => format!("run resumed from {node}"),
        Event::RunResumed { .. } => "run resumed".to_owned(),
    }
}
