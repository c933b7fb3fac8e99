//! `orchestra status` and `log`.

use std::time::Duration;

use super::Terminal;
use super::terminal::{run_style, table};
use crate::engine::{Engine, Error, History};
use crate::model::{RunStatus, Usage, text};
use crate::store::RunEntry;
use crate::view::{RemoteSummary, Report, describe, turn_json};

pub(super) fn status(engine: &Engine, all: bool, terminal: &Terminal) -> Result<u8, Error> {
    let history = engine.history_if_any()?;
    let runs = history.as_ref().map(|history| history.runs(all)).transpose()?.unwrap_or_default();
    let (runs, damaged): (Vec<_>, Vec<_>) = runs.into_iter().partition(|run| run.summary.is_some());
    for run in damaged {
        terminal.say(&format!("warning: run {} is damaged, and is left out", run.id));
    }
    if terminal.json {
        let reports = runs.iter().filter_map(|RunEntry { id, summary, .. }| {
            Some(Report::new(id, summary.as_ref()?, &history.as_ref()?.store.folder_of(id), None))
        });
        terminal.print_json(&reports.collect::<Vec<_>>());
    } else if runs.is_empty() {
        terminal.say(if all {
            "there are no runs yet"
        } else {
            "this project has no runs; --all lists every project's"
        });
    } else {
        let rows: Vec<_> = runs.iter().filter_map(|run| row(run, terminal)).collect();
        terminal.print(&table(
            &["RUN", "STATUS", "PIPELINE", "STARTED", "TIME", "TOKENS", "COST", "NOTE"],
            &rows,
        ));
    }
    Ok(0)
}

fn row(run: &RunEntry, terminal: &Terminal) -> Option<Vec<String>> {
    let summary = run.summary.as_ref()?;
    let failure = summary.failure.as_ref().map(|it| format!("{}: {}", it.node, it.reason));
    let note = failure
        .or_else(|| Some(summary.pause.as_ref()?.message.clone()))
        .or(summary
            .remote
            .as_ref()
            .filter(|_| summary.status == RunStatus::Running)
            .and_then(RemoteSummary::whereabouts))
        .or(summary.forked_from.as_ref().map(|it| format!("fork of {}", it.run)))
        .or(summary.mode().map(str::to_owned));
    let mut row = vec![
        run.id.to_string(),
        run_style(summary.status).apply_to(summary.status).to_string(),
        terminal.safe(&text::one_line(&summary.pipeline, 30)),
        local(&summary.started, "%Y-%m-%d %H:%M"),
        text::duration(Duration::from_millis(summary.elapsed_ms)),
    ];
    row.extend(usage_cells(&summary.usage));
    row.push(terminal.safe(&text::one_line(&note.unwrap_or_default(), 50)));
    Some(row)
}

/// Tokens and cost; both empty if no model was called.
pub(super) fn usage_cells(usage: &Usage) -> [String; 2] {
    match usage.tokens() {
        0 => Default::default(),
        tokens => [tokens.to_string(), usage.cost_usd.map_or("unknown".to_owned(), text::dollars)],
    }
}

fn local(time: &str, format: &str) -> String {
    let zoned = time
        .parse::<jiff::Timestamp>()
        .map(|time| time.to_zoned_datetime(jiff::tz::TimeZone::system()));
    zoned.map_or_else(|_| time.to_owned(), |time| time.strftime(format).to_string())
}

pub(super) fn log(
    history: &History,
    name: &str,
    follow: bool,
    terminal: &Terminal,
) -> Result<u8, Error> {
    history.log(&history.find(name)?, follow, |turn| {
        if terminal.json {
            return terminal.print_json(&turn_json(turn));
        }
        let (time, line) =
            (local(&turn.time.to_string(), "%H:%M:%S"), describe(turn).replace('\n', " "));
        terminal.print(&format!(
            "{:>4}  {}  {}",
            turn.number,
            console::style(time).dim(),
            terminal.safe(&line)
        ))
    })?;
    Ok(0)
}
