//! The commands that drive a run: `run`, `resume`, `fork` and `answer`.

use std::io::{IsTerminal, stderr, stdin};
use std::sync::Arc;
use std::time::Duration;

use console::style;
use tokio::signal::unix::{SignalKind, signal};

use super::live::LiveProgress;
use super::progress::PlainProgress;
use super::terminal::run_style;
use super::{Terminal, input, summary};
use crate::config::BadInput;
use crate::model::{RunId, RunStatus, value_text};
use crate::report::{Report, Summary};
use crate::service::{
    AnswerRequest, AnswerResponse, Error, Finished, ForkRequest, Observer, ResumeRequest,
    ResumeResponse, Run, RuntimeError, Service, StartRequest,
};

pub(super) async fn start(
    service: &Service,
    request: StartRequest,
    detach: bool,
    terminal: &mut Terminal,
) -> Result<u8, Error> {
    let mut confirmed = request.clone();
    confirmed.options.allow_unpushed = true;
    let mut run = with_slow_notice(service.start(request), terminal).await;
    if let Err(Error::Runtime(RuntimeError::BadInput(bad))) = &run
        && let Some(message) = bad.as_unpushed()
        && confirm(message, "Let the run publish them?", terminal).await
    {
        run = with_slow_notice(service.start(confirmed), terminal).await;
    }
    let run = run?;
    if detach {
        drive(run.detached(), terminal).await.map(|_| 0)
    } else {
        drive(run, terminal).await
    }
}

pub(super) async fn resume(
    service: &Service,
    request: ResumeRequest,
    terminal: &mut Terminal,
) -> Result<u8, Error> {
    let confirmed = ResumeRequest { keep_edits: true, ..request.clone() };
    let mut response = with_slow_notice(service.resume(request), terminal).await;
    if let Err(Error::Runtime(RuntimeError::HalfDone(run, message))) = &response
        && confirm(message, "Run it again on the files as they are now?", terminal).await
    {
        let request = ResumeRequest { run: run.to_string(), ..confirmed };
        response = with_slow_notice(service.resume(request), terminal).await;
    }
    match response? {
        ResumeResponse::Ready(run) => drive(*run, terminal).await,
        ResumeResponse::AlreadySucceeded(finished) => {
            terminal
                .say(&format!("run {} has already succeeded, so nothing was run", finished.run));
            Ok(conclude(&finished, terminal))
        }
    }
}

/// Shows the message and asks the question. False if there is no terminal to ask on.
async fn confirm(message: &str, question: &str, terminal: &Terminal) -> bool {
    if !stdin().is_terminal() || !stderr().is_terminal() || !input::is_in_foreground() {
        return false;
    }
    input::discard_pending().await;
    terminal.say(&terminal.safe(message));
    terminal.say(&format!("{question} [y/N]"));
    let answer = input::read_answer().await.unwrap_or_default();
    ["y", "yes"].contains(&answer.to_lowercase().as_str())
}

pub(super) async fn fork(
    service: &Service,
    request: ForkRequest,
    terminal: &mut Terminal,
) -> Result<u8, Error> {
    let run = with_slow_notice(service.fork(request), terminal).await?;
    drive(run, terminal).await
}

/// The process that owns the run continues it. If no process does, this one resumes the run.
pub(super) async fn answer(
    service: &Service,
    request: AnswerRequest,
    terminal: &mut Terminal,
) -> Result<u8, Error> {
    match service.answer(request).await? {
        AnswerResponse::NeedsResume(request) => resume(service, *request, terminal).await,
        AnswerResponse::Delivered(run) => {
            terminal.say(&format!("run {run} has the answer, and continues in its own process"));
            if terminal.json {
                terminal.print_json(&service.load_run(&run.0, |_| {})?.report());
            }
            Ok(0)
        }
    }
}

/// Tells the user if a run is slow to open, as when git clones or `npx` fetches an MCP server.
async fn with_slow_notice<T>(open: impl Future<Output = T>, terminal: &Terminal) -> T {
    let mut open = std::pin::pin!(open);
    if let Ok(opened) = tokio::time::timeout(Duration::from_secs(3), &mut open).await {
        return opened;
    }
    terminal.say("still preparing the run's repositories and MCP servers");
    open.await
}

async fn drive(run: Run, terminal: &mut Terminal) -> Result<u8, Error> {
    terminal.redactor = run.redactor().clone();
    for notice in run.notices() {
        terminal.say(&format!(
            "{} {}",
            style("warning:").for_stderr().yellow().bold(),
            terminal.safe(notice)
        ));
    }
    let observer: Arc<dyn Observer> = match LiveProgress::new(run.id(), terminal) {
        Some(live) => Arc::new(live),
        None => Arc::new(PlainProgress { run: run.id().clone(), terminal: terminal.clone() }),
    };
    let finished = run.drive(observer, shutdown_signal()?).await?;
    Ok(conclude(&finished, terminal))
}

/// Resolves at SIGINT or SIGTERM, with the status to record for the run.
///
/// SIGHUP is not handled, so that `nohup` works. If it kills the process, that is an ordinary crash.
pub(super) fn shutdown_signal() -> Result<impl Future<Output = RunStatus>, BadInput> {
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

/// Prints how the run ended, and returns the exit code.
fn conclude(finished: &Finished, terminal: &Terminal) -> u8 {
    let Finished { run, state, folder, diffstats, export_error } = finished;
    warn_if_export_failed(run, export_error.as_deref(), terminal);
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
        state.result().filter(|it| summary.status.is_finished() && *it != "")
    {
        terminal.print_result(&value_text(result));
    }
    // Only a run that continues on workers has no exit code: the user has stopped following it.
    summary.exit_code.unwrap_or(130)
}

pub(super) fn warn_if_export_failed(run: &RunId, export_error: Option<&str>, terminal: &Terminal) {
    if let Some(why) = export_error {
        terminal.say(&terminal.safe(&format!(
            "warning: the mirror is behind ({why}); catch it up with: orchestra export {run} --cxdb"
        )));
    }
}
