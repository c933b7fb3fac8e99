//! The `orchestra` command.

mod args;
mod cleanup;
mod console;
mod controls;
mod diff;
mod doctor;
mod errors;
mod explain;
mod graph;
mod init;
mod inspect;
mod live;
mod options;
mod progress;
mod replay;
mod run;
mod screen;
mod serve;
mod shipped;
mod show;
mod story;
mod summary;
mod terminal;
mod test;
mod validate;
mod worker;
mod workspace;

use std::process::ExitCode;
use std::sync::Arc;

use clap::{CommandFactory, Parser};

pub use self::console::ConsoleInterviewer;
use args::{Cli, Command};
use terminal::Terminal;

use crate::config::BadInput;
use crate::engine::{Cleanup, Departure, Engine, Error, Extensions, Options};
use crate::model::Answer;

/// Runs the command line of this process, and returns its exit code.
pub(crate) fn main(mut extensions: Extensions) -> ExitCode {
    extensions.interviewer.get_or_insert_with(|| Arc::new(ConsoleInterviewer::default()));
    let cli = Cli::parse();
    if let Ok(filter) = tracing_subscriber::EnvFilter::try_from_default_env() {
        let _ = tracing_subscriber::fmt()
            .with_env_filter(filter)
            .with_writer(std::io::stderr)
            .try_init();
    }
    let mut terminal = Terminal::new(cli.json);
    let result = match tokio::runtime::Builder::new_current_thread().enable_all().build() {
        Ok(runtime) => {
            let result = runtime.block_on(execute(cli.command, extensions, &mut terminal));
            // A request that `serve` was still working on may wait for timers that no longer run.
            runtime.shutdown_background();
            result
        }
        Err(error) => Err(BadInput::bare(format!("cannot start: {error}")).into()),
    };
    let code = result.unwrap_or_else(|error| errors::report(&error, &terminal));
    let Some(error) = terminal.lost_output() else { return code.into() };
    terminal.say(&format!("error: cannot write to stdout: {error}"));
    code.max(1).into()
}

async fn execute(
    command: Command,
    extensions: Extensions,
    terminal: &mut Terminal,
) -> Result<u8, Error> {
    let engine = Engine::from_environment(extensions)?;
    match command {
        Command::Run { pipeline: None, .. } => Ok(shipped::list(&engine, terminal)?),
        Command::Run { pipeline: Some(pipeline), simulate, remote, detach, place, options } => {
            let options = Options { simulate, remote, ..place.over(options) };
            let run = run::opening(engine.start(&pipeline, &options), terminal).await?;
            if detach {
                run::drive(run.detached(), terminal).await.map(|_| 0)
            } else {
                run::drive(run, terminal).await
            }
        }
        Command::Resume { run, from, options } => {
            match run::opening(engine.resume(&run, from.as_deref(), &options.into()), terminal)
                .await?
            {
                Some(run) => run::drive(run, terminal).await,
                None => run::already_done(&engine.history()?, &run, terminal),
            }
        }
        Command::Fork { run, at, pipeline, message, place, options } => {
            let (departure, options) = (Departure { at, pipeline, message }, place.over(options));
            let run = run::opening(engine.fork(&run, &departure, &options), terminal).await?;
            run::drive(run, terminal).await
        }
        Command::Cleanup { runs, older_than, all, dry_run, force } => {
            let order = Cleanup {
                runs,
                older_than,
                of_every_project: all,
                is_dry: dry_run,
                is_forced: force,
            };
            cleanup::cleanup(&engine, &order, terminal).await
        }
        Command::Test(args) => test::test(&engine, args, terminal),
        Command::Replay { run, pipeline, save, check } => {
            replay::replay(&engine, &run, pipeline.as_deref(), save.as_deref(), check, terminal)
                .await
        }
        Command::Diff { a, b, full } => diff::diff(&engine, [&a, &b], full, terminal).await,
        Command::Explain { pipeline, prompt, options } => match prompt {
            Some(node) => explain::prompt(&engine, &pipeline, &node, &options.into(), terminal),
            None => explain::explain(&engine, &pipeline, &options.into(), terminal),
        },
        Command::Graph(args) => graph::graph(&engine, args, terminal),
        Command::Serve(args) => serve::serve(engine, args, terminal).await,
        Command::Worker(args) => worker::worker(&engine, args, terminal).await,
        Command::Export { run, config, cxdb: _ } => {
            controls::export(&engine, &run, config.as_deref(), terminal).await
        }
        Command::Init { folder, from } => {
            Ok(init::init(&engine, &folder, from.as_deref(), terminal)?)
        }
        Command::Doctor { offline, config } => {
            Ok(doctor::doctor(&engine, config.as_deref(), offline, terminal).await)
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "orchestra", &mut script);
            terminal.print(String::from_utf8_lossy(&script).trim_end());
            Ok(0)
        }
        Command::Validate { files, strict, config } => {
            Ok(validate::validate(&engine, &files, config.as_deref(), strict, terminal))
        }
        Command::Status { all } => inspect::status(&engine, all, terminal),
        Command::Show { run, node, full } => {
            show::show(&engine.history()?, &run, node.as_deref(), full, terminal)
        }
        Command::Log { run, follow } => inspect::log(&engine.history()?, &run, follow, terminal),
        Command::Attach { run } => inspect::log(&engine.history()?, &run, true, terminal),
        Command::Answer { run, choice, text, question } => {
            let answer =
                Answer::new(choice.unwrap_or_default()).with_text(text.unwrap_or_default());
            run::answer(&engine, &run, question, answer, terminal).await
        }
        Command::Steer { run, text } => controls::steer(&engine, &run, &text, terminal).await,
        Command::Cancel { run } => controls::cancel(&engine, &run, terminal).await,
    }
}
