//! `orchestra worker`.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use clap::builder::NonEmptyStringValueParser;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::Terminal;
use super::options::expecting;
use super::run::interruption;
use crate::engine::{Engine, Error, Staffing};
use crate::lang::values;
use crate::model::text;

#[derive(Args)]
pub(super) struct WorkerArgs {
    /// Drive at most this many runs at once
    #[arg(long, value_name = "N", default_value_t = 8, value_parser = clap::value_parser!(u16).range(1..))]
    max_runs: u16,
    /// What logs call this worker; by default its host's name and its process id
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    name: Option<String>,
    /// After SIGTERM or Ctrl-C, how long the calls and commands under way may take to finish
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = expecting(values::duration))]
    drain: Duration,
    /// Use this file in place of the nearest orchestra.yaml
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

pub(super) async fn worker(
    engine: &Engine,
    args: WorkerArgs,
    terminal: &Terminal,
) -> Result<u8, Error> {
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let name = args.name.unwrap_or_else(|| format!("{host}:{}", std::process::id()));
    let (draining, stopping, voice) =
        (CancellationToken::new(), CancellationToken::new(), terminal.clone());
    let staffing = Staffing {
        name: name.clone(),
        config: args.config,
        most_runs: args.max_runs.into(),
        draining: draining.clone(),
        stopping: stopping.clone(),
        say: Box::new(move |line| voice.say(&voice.safe(line))),
    };
    let first = interruption()?;
    let signals = async {
        first.await;
        let second = interruption()?;
        terminal.say(&format!(
            "draining: the work under way has {}; a second signal ends it now",
            text::duration(args.drain)
        ));
        draining.cancel();
        let _ = tokio::time::timeout(args.drain, second).await;
        stopping.cancel();
        // Its runs have been recorded as stopped by then, even if Temporal cannot be told.
        tokio::time::sleep(Duration::from_secs(30)).await;
        Ok(())
    };
    let announce = |task_queue: &str| {
        match terminal.json {
            true => terminal.print_json(&json!({"worker": name, "task_queue": task_queue})),
            false => terminal.print(
                &terminal
                    .safe(&format!("worker {name} takes runs from the task queue {task_queue}")),
            ),
        };
    };
    tokio::select! {
        worked = engine.work(staffing, announce) => worked.map(|()| 0),
        stopped = signals => stopped.map(|()| 0),
    }
}
