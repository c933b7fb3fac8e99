//! `orchestra show`.

use serde_json::json;

use super::inspect::usage_cells;
use super::terminal::{outcome_style, run_style, table};
use super::{Terminal, summary, transcript};
use crate::config::BadInput;
use crate::model::{NodeId, RunStatus, text};
use crate::report::{Report, StepRecord, Timeline};
use crate::service::{Error, LoadedRun, Service};

pub(super) fn show(
    service: &Service,
    name: &str,
    node: Option<&str>,
    full: bool,
    terminal: &Terminal,
) -> Result<u8, Error> {
    let mut timeline = Timeline::focused_on(node.map(NodeId::from));
    let LoadedRun { id: run, state, summary, folder } =
        service.load_run(name, |record| _ = timeline.add(record))?;
    let unfinished = if summary.status == RunStatus::Running { "running" } else { "unfinished" };
    let Some(node) = node else {
        if terminal.json {
            terminal.print_json(&Report::new(&run, &summary, &folder, Some(&state)));
            return Ok(0);
        }
        let headline =
            run_style(summary.status).bold().apply_to(terminal.safe(&summary::headline(&summary)));
        let details = terminal.safe(&summary::details(&run, &summary, &state, &folder, &[]));
        let rows: Vec<_> =
            timeline.steps.iter().map(|step| row(step, unfinished, terminal)).collect();
        let steps = table(
            &["STEP", "OUTCOME", "TIME", "MODEL", "TURNS", "TOKENS", "COST", "REASON"],
            &rows,
        );
        terminal.print(&format!("{headline}\n{details}\n\n{steps}"));
        return Ok(0);
    };
    let attempts: Vec<_> =
        timeline.steps.iter().filter(|record| record.step.name().as_str() == node).collect();
    if attempts.is_empty() {
        let ran: Vec<_> = timeline.steps.iter().map(|record| record.step.name()).collect();
        let fix = text::did_you_mean(node, ran.iter().map(NodeId::as_str))
            .unwrap_or_else(|| format!("`orchestra show {run}` lists those that did"));
        return Err(BadInput::new(format!("no step `{node}` ran in run {run}"), fix).into());
    }
    if terminal.json {
        terminal.print_json(&json!({"run": run, "node": node, "attempts": attempts}));
    } else {
        let transcripts: Vec<_> = attempts
            .iter()
            .map(|attempt| {
                transcript::render(
                    attempt,
                    outcome_cell(attempt, unfinished, terminal),
                    full,
                    terminal,
                )
            })
            .collect();
        terminal.print(&transcripts.join("\n\n"));
    }
    Ok(0)
}

fn outcome_cell(record: &StepRecord, unfinished: &str, terminal: &Terminal) -> String {
    let is_cancelled = record.is_cancelled;
    record.outcome.as_ref().map_or(
        if is_cancelled { "cancelled" } else { unfinished }.to_owned(),
        |outcome| {
            outcome_style(&outcome.status)
                .1
                .apply_to(terminal.safe(outcome.status.as_str()))
                .to_string()
        },
    )
}

fn row(record: &StepRecord, unfinished: &str, terminal: &Terminal) -> Vec<String> {
    let mut row = vec![
        terminal.safe(&text::one_line(&record.step.to_string(), 60)),
        outcome_cell(record, unfinished, terminal),
        record.elapsed().map(text::duration).unwrap_or_default(),
        terminal.safe(record.model.as_deref().unwrap_or_default()),
        if record.turn_count > 1 { record.turn_count.to_string() } else { String::new() },
    ];
    row.extend(usage_cells(&record.usage));
    row.push(
        record
            .fault()
            .map(|fault| terminal.safe(&text::one_line(&fault.to_string(), 70)))
            .unwrap_or_default(),
    );
    row
}
