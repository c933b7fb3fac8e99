//! The `orchestra` command.

mod args;
mod builtin;
mod cleanup;
mod console;
mod controls;
mod diff;
mod doctor;
mod errors;
mod explain;
mod graph;
mod init;
mod input;
mod inspect;
mod live;
mod options;
mod progress;
mod replay;
mod run;
mod screen;
mod serve;
mod show;
mod summary;
mod terminal;
mod test;
mod transcript;
mod trust;
mod undo;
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
use crate::model::Answer;
use crate::service::{
    AnswerRequest, CleanupRequest, DoctorRequest, Error, ExplainRequest, Extensions, ForkRequest,
    InitRequest, PipelineSource, ReplayRequest, ResumeRequest, Service, StartRequest, SteerRequest,
    UndoRequest,
};

/// Runs the command line of this process, and returns its exit code.
pub(crate) fn main(mut extensions: Extensions) -> ExitCode {
    extensions.interviewer.get_or_insert_with(|| Arc::new(ConsoleInterviewer::default()));
    let cli = Cli::parse();
    if let Ok(filter) = tracing_subscriber::EnvFilter::try_from_default_env() {
        let _ = tracing_subscriber::fmt()
            .with_env_filter(filter)
            .with_span_events(tracing_subscriber::fmt::format::FmtSpan::CLOSE)
            .with_writer(std::io::stderr)
            .try_init();
    }
    let mut terminal = Terminal::new(cli.json);
    let result = match tokio::runtime::Builder::new_current_thread().enable_all().build() {
        Ok(runtime) => {
            let result =
                runtime.block_on(execute_with_trust(cli.command, extensions, &mut terminal));
            // Do not wait for blocking tasks: an unfinished request of `serve` may be waiting for
            // a timer that no longer runs.
            runtime.shutdown_background();
            result
        }
        Err(error) => Err(BadInput::bare(format!("cannot start: {error}")).into()),
    };
    let code = result.unwrap_or_else(|error| errors::report(&error, &terminal));
    let Some(error) = terminal.stdout_error() else { return code.into() };
    terminal.say(&format!("error: cannot write to stdout: {error}"));
    code.max(1).into()
}

/// Executes the command. If it needs trust that the user then gives, executes it again: nothing has
/// run when trust is missing.
async fn execute_with_trust(
    mut command: Command,
    extensions: Extensions,
    terminal: &mut Terminal,
) -> Result<u8, Error> {
    let service = Service::from_environment(extensions)?;
    service.after_a_crash_run("after-crash");
    loop {
        let result = execute(command, service.clone(), terminal).await;
        let Err(error) = &result else { return result };
        if !trust::ask_after(error, &service, terminal).await? {
            return result;
        }
        command = Cli::parse().command;
    }
}

/// Builds the service request for a command, and passes it to the module that prints the response.
async fn execute(command: Command, service: Service, terminal: &mut Terminal) -> Result<u8, Error> {
    match command {
        Command::Run { pipeline: None, .. } => builtin::list(&service, terminal),
        Command::Run { pipeline: Some(path), simulate, remote, detach, workspace, options } => {
            let request = StartRequest {
                pipeline: PipelineSource::Path(path),
                simulate,
                remote,
                workspace: workspace.into(),
                options: options.into(),
            };
            run::start(&service, request, detach, terminal).await
        }
        Command::Resume { run, from, keep_edits, options } => {
            let request =
                ResumeRequest { run, from, keep_edits, answer: None, options: options.into() };
            run::resume(&service, request, terminal).await
        }
        Command::Fork { run, at, pipeline, message, workspace, options } => {
            let (workspace, options) = (workspace.into(), options.into());
            let request = ForkRequest { run, at, pipeline, message, workspace, options };
            run::fork(&service, request, terminal).await
        }
        Command::AfterCrash => {
            service.revert_after_crashes().await;
            Ok(0)
        }
        Command::Undo { run, at, force } => {
            undo::undo(&service, &UndoRequest { run, at, force }, terminal).await
        }
        Command::Cleanup { runs, older_than, all, dry_run, force } => {
            let request = CleanupRequest { runs, older_than, all_projects: all, dry_run, force };
            cleanup::cleanup(&service, &request, terminal).await
        }
        Command::Test(args) => test::test(&service, args, terminal),
        Command::Replay { run, pipeline, save, check } => {
            replay::replay(&service, &ReplayRequest { run, pipeline, save }, check, terminal).await
        }
        Command::Diff { a, b, full } => diff::diff(&service, [&a, &b], full, terminal).await,
        Command::Explain { pipeline, prompt, options } => {
            let request = ExplainRequest { pipeline, options: options.into() };
            match prompt {
                Some(node) => explain::prompt(&service, request, &node, terminal),
                None => explain::explain(&service, request, terminal),
            }
        }
        Command::Graph(args) => graph::graph(&service, args, terminal),
        Command::Serve(args) => serve::serve(service, args, terminal).await,
        Command::Worker(args) => worker::worker(&service, args, terminal).await,
        Command::Export { run, config, cxdb: _ } => {
            controls::export(&service, &run, config.as_deref(), terminal).await
        }
        Command::Init { folder, from } => {
            init::init(&service, &InitRequest { folder, from }, terminal)
        }
        Command::Doctor { offline, config } => {
            doctor::doctor(&service, &DoctorRequest { config, offline }, terminal).await
        }
        Command::Trust(args) => trust::trust(&service, args, terminal).await,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "orchestra", &mut script);
            terminal.print(String::from_utf8_lossy(&script).trim_end());
            Ok(0)
        }
        Command::Validate { files, strict, config } => {
            Ok(validate::validate(&service, &files, config.as_deref(), strict, terminal))
        }
        Command::Status { all } => inspect::status(&service, all, terminal),
        Command::Show { run, node, full } => {
            show::show(&service, &run, node.as_deref(), full, terminal)
        }
        Command::Log { run, follow } => inspect::log(&service, &run, follow, terminal),
        Command::Attach { run } => inspect::log(&service, &run, true, terminal),
        Command::Answer { run, choice, text, question } => {
            let answer =
                Answer::new(choice.unwrap_or_default()).with_text(text.unwrap_or_default());
            run::answer(&service, AnswerRequest { run, question, answer }, terminal).await
        }
        Command::Steer { run, text } => {
            controls::steer(&service, SteerRequest { run, text }, terminal).await
        }
        Command::Cancel { run } => controls::cancel(&service, &run, terminal).await,
    }
}
