//! `orchestra run` and `orchestra resume`.

use std::sync::Arc;
use std::time::Duration;

use console::style;
use tokio::signal::unix::{SignalKind, signal};

use super::live::Live;
use super::progress::Plain;
use super::terminal::run_style;
use super::{Terminal, summary};
use crate::config::BadInput;
use crate::engine::{Engine, Error, Finished, History, Observer, Options, Run, address};
use crate::model::{Answer, RunId, RunStatus, value_text};
use crate::view::{Report, Summary};

/// A run is slow to open when git clones or checks out, or when `npx` first fetches an MCP server.
pub(super) async fn opening<T>(open: impl Future<Output = T>, terminal: &Terminal) -> T {
    let mut open = std::pin::pin!(open);
    if let Ok(opened) = tokio::time::timeout(Duration::from_secs(3), &mut open).await {
        return opened;
    }
    terminal.say("still preparing the run's repositories and MCP servers");
    open.await
}

pub(super) async fn drive(run: Run, terminal: &mut Terminal) -> Result<u8, Error> {
    terminal.redactor = run.redactor().clone();
    for notice in run.notices() {
        terminal.say(&format!(
            "{} {}",
            style("warning:").for_stderr().yellow().bold(),
            terminal.safe(notice)
        ));
    }
    let observer: Arc<dyn Observer> = match Live::new(run.id(), terminal) {
        Some(live) => Arc::new(live),
        None => Arc::new(Plain { run: run.id().clone(), terminal: terminal.clone() }),
    };
    let finished = run.drive(observer, interruption()?).await?;
    Ok(conclude(&finished, terminal))
}

/// Resuming a run that has succeeded gives its result again, so that a script may always resume.
pub(super) fn already_done(
    history: &History,
    name: &str,
    terminal: &Terminal,
) -> Result<u8, Error> {
    let finished = history.finished(name)?;
    terminal.say(&format!("run {} has already succeeded, so nothing was run", finished.run));
    Ok(conclude(&finished, terminal))
}

/// The process that holds the run goes on with it; if none does, this one.
pub(super) async fn answer(
    engine: &Engine,
    name: &str,
    id: Option<String>,
    answer: Answer,
    terminal: &mut Terminal,
) -> Result<u8, Error> {
    let history = engine.history()?;
    let run = history.find(name)?;
    let answer = address(&history.fold(&run, |_| {})?.0, id.as_deref(), answer)?;
    if history.answer(&run, &answer).await? {
        let Finished { run, state, folder, .. } = history.finished(&run.0)?;
        terminal.say(&format!("run {run} has the answer, and goes on in its own process"));
        if terminal.json {
            terminal.print_json(&Report::new(
                &run,
                &history.summary(&run, &state),
                &folder,
                Some(&state),
            ));
        }
        return Ok(0);
    }
    let options = Options { answer: Some(answer), ..Options::default() };
    match opening(engine.resume(&run.0, None, &options), terminal).await? {
        Some(run) => drive(run, terminal).await,
        None => already_done(&history, name, terminal),
    }
}

/// SIGHUP is left alone, so that `nohup` works; if it kills us, that is a crash like any other.
pub(super) fn interruption() -> Result<impl Future<Output = RunStatus>, BadInput> {
    let listen = |kind| {
        signal(kind).map_err(|error| BadInput::bare(format!("cannot listen for signals: {error}")))
    };
    let (mut interrupt, mut terminate) =
        (listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => RunStatus::Cancelled,
            _ = terminate.recv() => RunStatus::Interrupted,
        }
    })
}

fn conclude(finished: &Finished, terminal: &Terminal) -> u8 {
    let Finished { run, state, folder, diffstats, unmirrored } = finished;
    warn_of_the_mirror(run, unmirrored.as_deref(), terminal);
    let summary = Summary::of(state);
    let headline = run_style(summary.status).for_stderr().bold();
    let lines = [
        headline.apply_to(terminal.safe(&summary::headline(&summary))).to_string(),
        terminal.safe(&summary::details(run, &summary, state, folder, diffstats)),
    ];
    terminal.say(&lines.join("\n"));

    if terminal.json {
        terminal.print_json(&Report::new(run, &summary, folder, Some(state)));
    } else if let Some(result) =
        state.result().filter(|it| summary.status.has_a_result() && *it != "")
    {
        terminal.print_result(&value_text(result));
    }
    // Only a run that goes on with its workers has none.
    summary.exit_code.unwrap_or(130)
}

pub(super) fn warn_of_the_mirror(run: &RunId, why_behind: Option<&str>, terminal: &Terminal) {
    if let Some(why) = why_behind {
        terminal.say(&terminal.safe(&format!(
            "warning: the mirror is behind ({why}); catch it up with: orchestra export {run} --cxdb"
        )));
    }
}
