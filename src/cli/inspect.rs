//! `orchestra status` and `log`.

use std::time::Duration;

use super::Terminal;
use super::terminal::{run_style, table};
use crate::model::{RunStatus, Usage, text};
use crate::report::{Report, describe, record_json};
use crate::service::{Error, ListedRun, Service, failed_in_words};

pub(super) fn status(service: &Service, all: bool, terminal: &Terminal) -> Result<u8, Error> {
    let runs = service.list_runs(all)?;
    let (runs, damaged): (Vec<_>, Vec<_>) = runs.into_iter().partition(|run| run.summary.is_some());
    for run in damaged {
        terminal.say(&format!("warning: run {} is damaged, and is left out", run.id));
    }
    if terminal.json {
        let reports = runs.iter().filter_map(|ListedRun { id, summary, folder }| {
            Some(Report::new(id, summary.as_ref()?, folder, None))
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

fn row(run: &ListedRun, terminal: &Terminal) -> Option<Vec<String>> {
    let summary = run.summary.as_ref()?;
    let failure = summary.failure.as_ref().map(|it| format!("{}: {}", it.node, it.reason));
    let location = match &summary.remote {
        Some(remote) if summary.status == RunStatus::Running => remote.worker_status(),
        _ => None,
    };
    let note = failure
        .or_else(|| Some(summary.pause.as_ref()?.message.clone()))
        .or(location)
        .or(failed_in_words(summary.failed_items, summary.failed_branches))
        .or(summary.forked_from.as_ref().map(|it| format!("fork of {}", it.run)))
        .or(summary.mode().map(str::to_owned));
    let mut row = vec![
        run.id.to_string(),
        run_style(summary.status).apply_to(summary.status).to_string(),
        terminal.safe(&text::one_line(&summary.pipeline, 30)),
        local_time(&summary.started, "%Y-%m-%d %H:%M"),
        text::duration(Duration::from_millis(summary.elapsed_ms)),
    ];
    row.extend(usage_cells(&summary.usage));
    row.push(terminal.safe(&text::one_line(&note.unwrap_or_default(), 50)));
    Some(row)
}

/// The table cells for tokens and cost. Both are empty if no model was called.
pub(super) fn usage_cells(usage: &Usage) -> [String; 2] {
    match usage.tokens() {
        0 => Default::default(),
        tokens => [tokens.to_string(), usage.cost_usd.map_or("unknown".to_owned(), text::dollars)],
    }
}

fn local_time(time: &str, format: &str) -> String {
    let zoned = time
        .parse::<jiff::Timestamp>()
        .map(|time| time.to_zoned_datetime(jiff::tz::TimeZone::system()));
    zoned.map_or_else(|_| time.to_owned(), |time| time.strftime(format).to_string())
}

pub(super) fn log(
    service: &Service,
    name: &str,
    follow: bool,
    terminal: &Terminal,
) -> Result<u8, Error> {
    service.read_log(name, follow, |record| {
        if terminal.json {
            return terminal.print_json(&record_json(record));
        }
        let (time, line) =
            (local_time(&record.time.to_string(), "%H:%M:%S"), describe(record).replace('\n', " "));
        terminal.print(&format!(
            "{:>4}  {}  {}",
            record.seq,
            console::style(time).dim(),
            terminal.safe(&line)
        ))
    })?;
    Ok(0)
}
