//! `orchestra worker`.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use clap::builder::NonEmptyStringValueParser;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::Terminal;
use super::options::attribute_value;
use super::run::shutdown_signal;
use crate::lang::values;
use crate::model::text;
use crate::service::{Error, Service, WorkerOptions};

#[derive(Args)]
pub(super) struct WorkerArgs {
    /// Drive at most this many runs at once
    #[arg(long, value_name = "N", default_value_t = 8, value_parser = clap::value_parser!(u16).range(1..))]
    max_runs: u16,
    /// What logs call this worker; by default its host's name and its process id
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    name: Option<String>,
    /// After SIGTERM or Ctrl-C, how long the calls and commands under way may take to finish
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = attribute_value(values::duration))]
    drain: Duration,
    /// Use this file in place of the nearest orchestra.yaml
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

pub(super) async fn worker(
    service: &Service,
    args: WorkerArgs,
    terminal: &Terminal,
) -> Result<u8, Error> {
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let name = args.name.unwrap_or_else(|| format!("{host}:{}", std::process::id()));
    let (draining, stopping, log) =
        (CancellationToken::new(), CancellationToken::new(), terminal.clone());
    let options = WorkerOptions {
        name: name.clone(),
        config: args.config,
        max_runs: args.max_runs.into(),
        draining: draining.clone(),
        stopping: stopping.clone(),
        log: Box::new(move |line| log.say(&log.safe(line))),
    };
    let first = shutdown_signal()?;
    let signals = async {
        first.await;
        let second = shutdown_signal()?;
        terminal.say(&format!(
            "draining: the work under way has {}; a second signal ends it now",
            text::duration(args.drain)
        ));
        draining.cancel();
        let _ = tokio::time::timeout(args.drain, second).await;
        stopping.cancel();
        // Exit after this wait even if Temporal cannot be reached. The worker's runs have been
        // recorded as stopped by then.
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
        result = service.run_worker(options, announce) => result.map(|()| 0),
        stopped = signals => stopped.map(|()| 0),
    }
}
