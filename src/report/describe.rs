//! Formats one log record as a line of text or as JSON.

use std::time::Duration;

use serde_json::{Value, json};

use crate::model::{
    AgentTurn, Event, EventRecord, FanOutKind, Output, PauseKind, ToolCall, Usage, text, value_text,
};

/// The record as a JSON object: `turn`, `type`, `node` and `time`, then the event's own fields.
pub(crate) fn record_json(record: &EventRecord) -> Value {
    let mut line =
        json!({"turn": record.seq, "type": null, "node": null, "time": record.time.to_string()});
    if let (Value::Object(line), Ok(Value::Object(fields))) =
        (&mut line, serde_json::to_value(&record.event))
    {
        line.extend(fields);
        if let Some(step) = record.event.step() {
            line.insert("node".to_owned(), json!(step.name()));
        }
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

/// The tool's name, and the call's most informative argument.
pub(crate) fn call_text(call: &ToolCall) -> String {
    let main_argument = ["command", "pattern", "path", "file_path", "query"]
        .iter()
        .find_map(|name| call.arguments.get(name));
    let detail = match main_argument {
        Some(value) => value_text(value),
        None if call.arguments == json!({}) => "".into(),
        None => value_text(&call.arguments),
    };
    text::one_line(&format!("{} {detail}", call.name), 100)
}

fn agent_turn_text(turn: &AgentTurn, action: &str, calls: &[&ToolCall]) -> String {
    let mut line = format!("{}: {action} {}", turn.step, turn.model);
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

/// The line that `orchestra log` prints for a record.
pub(crate) fn describe(record: &EventRecord) -> String {
    match &record.event {
        Event::RunStarted(setup) => {
            format!("{} started in {}", setup.pipeline, setup.workdir.display())
        }
        Event::RunForked(origin) => {
            format!("forked from run {} at turn {}", origin.from, origin.at)
        }
        Event::Snapshot { repos, .. } => {
            let commits = repos
                .iter()
                .map(|(name, repo)| format!("{name} {}", repo.commit.get(..8).unwrap_or_default()));
            format!("snapshot of {}", commits.collect::<Vec<_>>().join(", "))
        }
        Event::SnapshotFailed { reason, .. } => {
            format!("warning: no snapshot could be taken: {reason}")
        }
        Event::Rescued { refs, .. } => format!(
            "the files are back at the last snapshot; git in the worktree has what the crash left as {}",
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
            None => agent_turn_text(
                so_far,
                "reply from",
                &so_far.requested_calls().iter().collect::<Vec<_>>(),
            ),
        },
        Event::ToolEnded(ended) if ended.result.is_error => {
            let why = text::one_line(&ended.result.output, usize::MAX);
            // A long error keeps its start and its end.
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
            agent_turn_text(turn, "context compacted by", &[])
        }
        Event::AgentTurn(turn) if turn.requested_calls().is_empty() => {
            let calls: Vec<_> = turn.tool_calls.iter().map(|it| &it.call).collect();
            let what = if turn.is_final() { "reply from" } else { "unfinished work by" };
            with_files(agent_turn_text(turn, what, &calls), &turn.files_written)
        }
        Event::AgentTurn(turn) => format!("{}: turn {} ended", turn.step, turn.turn_number),
        Event::Spent { step, token_usage } => format!("{step}: used {}", usage_text(token_usage)),
        Event::CreatesChecked { step, .. } => {
            format!("{step}: what it creates is missing or unfinished")
        }
        Event::BaselineRecorded { step, baseline } if baseline.is_written => {
            format!("{step}: {} has been written", baseline.path)
        }
        Event::BaselineRecorded { step, baseline } => format!("{step}: watches {}", baseline.path),
        Event::ProcessSuspended { duration_ms } => {
            let duration = Duration::from_millis(*duration_ms);
            format!("the process was suspended for {}", text::duration(duration))
        }
        Event::Asked { step, question } => {
            format!("{step}: asks {}", text::one_line(&question.text, 200))
        }
        Event::Answered { step, answer: None, .. } => format!("{step}: nobody answered in time"),
        Event::Answered { step, answer: Some(answer), .. } => {
            format!(
                "{step}: answered {}",
                text::one_line(&format!("{} {}", answer.choice, answer.text), 200)
            )
        }
        Event::FannedOut(fan_out) => match &fan_out.kind {
            FanOutKind::Branches { join } => match fan_out.members.len() {
                1 => format!("{}: starts one branch, which ends at {join}", fan_out.node),
                ways => format!("{}: forks {ways} ways, to meet at {join}", fan_out.node),
            },
            FanOutKind::Items { .. } => {
                format!("{}: {}", fan_out.node, text::count(fan_out.members.len(), "item"))
            }
            FanOutKind::Child { pipeline, .. } => format!("{}: runs {pipeline}", fan_out.node),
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
            let is_report = matches!(ended.output, Some(Output::Report(_)));
            let why = match (&ended.outcome.fault, &ended.outcome.notes) {
                (Some(fault), _) if ended.passed_from.is_none() => format!(" ({fault})"),
                (_, Some(notes)) if is_report => format!(" ({})", text::one_line(notes, 200)),
                _ => String::new(),
            };
            let retry = ended
                .retry_at
                .map(|at| format!("; retrying in {}", text::duration(at.since(record.time))));
            format!("{}: {}{why}{}", ended.step, ended.outcome.status, retry.unwrap_or_default())
        }
        Event::Routed { node, to, reason, restart_keeping, .. } => {
            let restart = if restart_keeping.is_some() { ", restarting the loop" } else { "" };
            format!("{node} -> {to} ({}{restart})", reason.to_string().replace('_', " "))
        }
        Event::GoalGateUnmet { node, gate, to, .. } => {
            format!("{node}: the goal gate {gate} is unmet; going back to {to}")
        }
        Event::ClaimedByWorker(placement) => format!("claimed by {}", placement.worker),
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
                if matches!(pause.kind, PauseKind::Timer | PauseKind::Items | PauseKind::Queue) =>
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
