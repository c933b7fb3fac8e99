//! The `tool` node, which runs a shell command.

use std::time::Duration;

use async_trait::async_trait;

use crate::agent::{StepError, Suspend};
use crate::env::{COMMAND_FILE, COMMAND_STAGE_FILES, CommandRequest, Step, StepHandler};
use crate::lang::shell;
use crate::model::{CommandOutput, Fault, FaultKind, Outcome, Output, Status, StepResult, text};
use crate::process::Ending;
use crate::prompt::{Contract, Structured, read_json_output};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);
/// The exit code of `timeout(1)`.
const TIMEOUT_EXIT_CODE: i32 = 124;
/// A shell's exit codes for a program that is not executable, and for one that is not found.
const CANNOT_RUN_EXIT_CODES: [i32; 2] = [126, 127];
const MAX_RECORDED_COMMAND_BYTES: usize = 64 * 1024;

pub(super) struct CommandHandler;

#[async_trait]
impl StepHandler for CommandHandler {
    async fn run(&self, step: &Step<'_>) -> Result<StepResult, StepError> {
        let env = step.env();
        env.files().reset_stage(step, &COMMAND_STAGE_FILES)?;
        let PreparedCommand { code, recorded } = render(step)?;
        let command = CommandRequest {
            code: &code,
            timeout: time_limit(step),
            fail_on_sigpipe: step.node.fails_on_sigpipe(),
        };
        let finished = env.run_command(step, &command).await?;
        let output = CommandOutput {
            command: recorded,
            stdout: finished.stdout,
            stderr: finished.stderr,
            refusal: finished.refusal,
            ..CommandOutput::default()
        };
        match finished.ending {
            Ending::Cancelled => Err(Suspend::Cancelled.into()),
            Ending::Exited(exit_code) => Ok(result_of(step, CommandOutput { exit_code, ..output })),
            Ending::TimedOut => Ok(timeout_result(step, output)),
        }
    }
}

pub(crate) struct PreparedCommand {
    code: shell::ShellScript,
    /// The command as the log shows it.
    pub recorded: String,
}

pub(crate) fn render(step: &Step) -> Result<PreparedCommand, Fault> {
    let rendered = step.templates().command(step.node.body().unwrap_or_default());
    let rendered = rendered.map_err(|fault| fault.within("tool_command"))?;
    let recorded = text::head_and_tail(rendered.display.trim(), MAX_RECORDED_COMMAND_BYTES);
    Ok(PreparedCommand { recorded: recorded.into_owned(), code: rendered.script })
}

pub(crate) fn time_limit(step: &Step) -> Duration {
    step.node.timeout.unwrap_or(DEFAULT_TIMEOUT)
}

/// The result of a command that was stopped at its time limit.
pub(crate) fn timeout_result(step: &Step, output: CommandOutput) -> StepResult {
    let message =
        format!("the command was still running after {}", text::duration(time_limit(step)));
    let output = Output::Command(CommandOutput { exit_code: TIMEOUT_EXIT_CODE, ..output });
    StepResult::new(Fault::failure(FaultKind::Timeout, message).into(), Some(output))
}

/// The result of a command that has exited.
pub(crate) fn result_of(step: &Step, output: CommandOutput) -> StepResult {
    let Structured { outcome, data } =
        evaluate(step, &output).unwrap_or_else(|fault| Outcome::from(fault).into());
    StepResult { data, ..StepResult::new(outcome, Some(Output::Command(output))) }
}

/// Returns the outcome, and the JSON that matches the node's `output_schema`. Only a command that
/// did not pass may lack that JSON.
fn evaluate(step: &Step, output: &CommandOutput) -> Result<Structured, Fault> {
    let reported = step.reported_outcome()?;
    let has_reported = reported.is_some();
    let outcome = outcome_of_exit(step, output, reported);
    let Some(schema) = step.schema()? else { return Ok(outcome.into()) };
    let contract = Contract::of(step.pipeline, step.node);
    match read_json_output(&output.stdout, &schema, &contract, step.pipeline) {
        Ok(Structured { data, .. }) if outcome.is_fail() || (has_reported && data.is_some()) => {
            Ok(Structured { outcome, data })
        }
        Ok(structured) => Ok(structured),
        Err(_) if !outcome.status.passes() => Ok(outcome.into()),
        Err(mistake) => Err(Fault::error(
            FaultKind::OutputSchema,
            format!("in the command's output, {mistake}"),
        )),
    }
}

/// The status file decides the outcome, except that it cannot turn a non-zero exit into a success.
fn outcome_of_exit(step: &Step, output: &CommandOutput, reported: Option<Outcome>) -> Outcome {
    let ignores_exit_code = reported.is_none() && step.node.auto_status && !step.node.goal_gate;
    let outcome = reported.unwrap_or_default();
    if output.exit_code == 0 || ignores_exit_code || outcome.status == Status::Retry {
        return outcome;
    }
    let explanations = [
        outcome.notes.as_deref().unwrap_or_default(),
        text::last_line(&output.stderr),
        output.last_line(),
    ];
    let detail = match explanations.iter().find(|line| !line.is_empty()) {
        Some(line) => {
            // The shell begins its own messages with the path of the command's file.
            let file = step.env().files().stage_path(step).join(COMMAND_FILE);
            let line = line.replace(&format!("{}: ", file.display()), "");
            format!(": {}", text::one_line(&line, 200))
        }
        None => String::new(),
    };
    let cause = match output.exit_code {
        shell::SIGPIPE_STATUS => " (SIGPIPE: a filter such as `head` cut it short; use `tail`)",
        _ => "",
    };
    let refusal = output.refusal.as_ref().map(|it| format!(" ({it})")).unwrap_or_default();
    let message = format!("the command exited with {}{cause}{detail}{refusal}", output.exit_code);
    let permanent_cause =
        CANNOT_RUN_EXIT_CODES.contains(&output.exit_code).then_some(FaultKind::ExitCode);
    outcome.failing(Fault { permanent_cause, ..Fault::failure(FaultKind::ExitCode, message) })
}
