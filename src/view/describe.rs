//! One turn, as a line of text or of JSON.

use std::time::Duration;

use serde_json::{Value, json};

use crate::model::{Event, Turn, Usage, text};

/// `turn`, `type`, `node` and `time`, then the event's own fields.
pub(crate) fn turn_json(turn: &Turn) -> Value {
    let mut line =
        json!({"turn": turn.number, "type": null, "node": null, "time": turn.time.to_string()});
    if let (Value::Object(line), Ok(Value::Object(fields))) =
        (&mut line, serde_json::to_value(&turn.event))
    {
        line.extend(fields);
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

pub(crate) fn describe(turn: &Turn) -> String {
    match &turn.event {
        Event::RunStarted(setup) => {
            format!("{} started in {}", setup.pipeline, setup.workdir.display())
        }
        Event::StepStarted(started) => format!("{}: started", started.step),
        Event::AgentTurn(call) => {
            let usage = (call.token_usage.tokens() > 0)
                .then(|| format!(", {}", usage_text(&call.token_usage)));
            format!("{}: reply from {}{}", call.step, call.model, usage.unwrap_or_default())
        }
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
            let why = fault.map(|fault| format!(" ({fault})")).unwrap_or_default();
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
        Event::RunStopped(stop) => match (&stop.failure, &stop.pause) {
            (Some(failure), _) => format!("run failed at {}: {}", failure.node, failure.fault),
            (_, Some(pause)) => format!("run paused: {}", pause.message),
            _ => format!("run {}", stop.status),
        },
        Event::RunResumed { repeat: Some(node), .. } => format!("run resumed, repeating {node}"),
        Event::RunResumed { from: Some(node), .. } => format!("run resumed from {node}"),
        Event::RunResumed { .. } => "run resumed".to_owned(),
    }
}
