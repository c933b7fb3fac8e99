//! A command step.

use std::io::ErrorKind;
use std::path::Path;
use std::time::Duration;

use async_trait::async_trait;
use serde_json::Value;

use super::{Step, StepHandler};
use crate::backend::{Act, Halt, Trouble};
use crate::lang::shell;
use crate::model::{CommandOutput, Fault, FaultKind, Outcome, Output, Status, StepResult, text};
use crate::process::{Capture, Ending, Job, Program};
use crate::prompt::{Contract, Structured, read_structured};
use crate::store::{StageFolder, StoreError};
use crate::tools::Launcher;

pub(super) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);
/// What `timeout(1)` exits with.
const TIMED_OUT: i32 = 124;
const LONGEST_RECORDED_COMMAND: usize = 64 * 1024;

const COMMAND: &str = "command.sh";
const VALUES: &str = "values.sh";
const STDOUT: &str = "stdout.log";
const STDERR: &str = "stderr.log";

pub(super) struct Tool;

#[async_trait]
impl StepHandler for Tool {
    async fn run(&self, step: &Step<'_>) -> Result<StepResult, Trouble> {
        step.stage.prepare(&[StageFolder::STATUS, COMMAND, VALUES, STDOUT, STDERR])?;
        let rendered = render(step);
        let command = rendered.as_ref().map(|it| it.1.clone()).unwrap_or_default();
        let mut output = CommandOutput { command, ..CommandOutput::default() };
        if step.site.simulate {
            let result = StepResult::new(Outcome::success(), Some(Output::Command(output)));
            return Ok(StepResult { data: step.simulated_data(), ..result });
        }
        let (script, timeout) = (rendered?.0, step.node.timeout.unwrap_or(DEFAULT_TIMEOUT));
        let ending = match step.scripted()? {
            Some(Act::Command { exit, output: stdout, stderr }) => {
                (output.stdout, output.stderr) =
                    (stdout.trim().to_owned(), stderr.trim().to_owned());
                Ending::Exited(i32::from(*exit))
            }
            _ => step.execute(&script, &step.cwd()?, &step.stage, timeout, &mut output).await?,
        };
        match ending {
            Ending::Cancelled => Err(Halt::Cancelled.into()),
            Ending::Exited(exit_code) => Ok(judged(step, CommandOutput { exit_code, ..output })),
            Ending::TimedOut => Ok(timed_out(timeout, output)),
        }
    }
}

pub(super) fn timed_out(limit: Duration, output: CommandOutput) -> StepResult {
    let message = format!("the command was still running after {}", text::duration(limit));
    let output = Output::Command(CommandOutput { exit_code: TIMED_OUT, ..output });
    StepResult::new(Fault::failure(FaultKind::Timeout, message).into(), Some(output))
}

/// The script to run, and the command as it is recorded.
pub(super) fn render(step: &Step) -> Result<(shell::Script, String), Fault> {
    let rendered = step.templates().command(step.node.body.as_deref().unwrap_or_default());
    let rendered = rendered.map_err(|fault| fault.within("tool_command"))?;
    Ok((
        rendered.script,
        text::head_and_tail(rendered.display.trim(), LONGEST_RECORDED_COMMAND).into_owned(),
    ))
}

pub(super) fn judged(step: &Step, output: CommandOutput) -> StepResult {
    let (outcome, data) = judge(step, &output).unwrap_or_else(|fault| (fault.into(), None));
    StepResult { data, ..StepResult::new(outcome, Some(Output::Command(output))) }
}

impl Step<'_> {
    /// Runs a command of the author's, with its files in `stage`.
    pub(super) async fn execute(
        &self,
        shell::Script { definitions, body }: &shell::Script,
        cwd: &Path,
        stage: &StageFolder,
        timeout: Duration,
        output: &mut CommandOutput,
    ) -> Result<Ending, Trouble> {
        let prelude = match definitions.as_str() {
            "" => String::new(),
            // On the first line, so that the shell's line numbers are the author's.
            _ => format!(
                ". {} || exit; ",
                shell::quote(&stage.write(VALUES, definitions)?.to_string_lossy())
            ),
        };
        let script = stage.write(COMMAND, &format!("{prelude}{body}\n"))?;
        let Launcher { supervisor, environment, .. } = &*self.site.launcher;
        let job = Job {
            variables: self.variables(),
            timeout,
            ..Job::new(Program::Script(&script), cwd, environment)
        };
        let (mut stdout, mut stderr) = (capture(self, stage, STDOUT), capture(self, stage, STDERR));
        let ending = supervisor.run(job, [&mut stdout, &mut stderr], self.cancel).await;
        let ending = ending.map_err(|source| match source.kind() {
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded | ErrorKind::FileTooLarge => {
                Trouble::from(StoreError::File { path: stage.path.clone(), source })
            }
            _ => {
                Fault::error(FaultKind::System, format!("cannot run the command: {source}")).into()
            }
        })?;
        (output.stdout, output.stderr) =
            (kept_text(self, stage, stdout, STDOUT), kept_text(self, stage, stderr, STDERR));
        Ok(ending)
    }
}

fn capture(step: &Step, stage: &StageFolder, name: &str) -> Capture {
    let (link, id) = (&step.site.link, step.pending.id.clone());
    let live = link.live.clone();
    Capture::new(
        stage.path.join(name),
        link.redactor.stream(),
        Box::new(move |bytes| live(&id, bytes)),
    )
}

/// The store holds only part of a long output, so its file gets a name that no later visit replaces.
fn kept_text(step: &Step, stage: &StageFolder, capture: Capture, name: &str) -> String {
    let id = &step.pending.id;
    let lasting = format!("{}.{}.{name}", id.visit, id.attempt);
    let is_linked = capture.is_cut() && {
        let _ = std::fs::remove_file(stage.path.join(&lasting));
        std::fs::hard_link(stage.path.join(name), stage.path.join(&lasting)).is_ok()
    };
    capture.into_text(Some(&format!("{}/{}", stage.name, if is_linked { &lasting } else { name })))
}

/// The outcome, and the JSON of an `output_schema`, which only a command that did not pass may lack.
fn judge(step: &Step, output: &CommandOutput) -> Result<(Outcome, Option<Value>), Fault> {
    let (reported, pipeline) = (step.reported()?, step.pipeline);
    let has_reported = reported.is_some();
    let outcome = by_exit(step, output, reported);
    let Some(schema) = step.schema()? else { return Ok((outcome, None)) };
    match read_structured(&output.stdout, &schema, &Contract::of(pipeline, step.node), pipeline) {
        Ok(Structured { data, .. }) if outcome.is_fail() || (has_reported && data.is_some()) => {
            Ok((outcome, data))
        }
        Ok(Structured { data, outcome }) => Ok((outcome, data)),
        Err(_) if !outcome.status.passes() => Ok((outcome, None)),
        Err(mistake) => Err(Fault::error(
            FaultKind::OutputSchema,
            format!("in the command's output, {mistake}"),
        )),
    }
}

/// The status file has the first word, but cannot make a success of a non-zero exit.
fn by_exit(step: &Step, output: &CommandOutput, reported: Option<Outcome>) -> Outcome {
    let is_excused = reported.is_none() && step.node.auto_status && !step.node.goal_gate;
    let outcome = reported.unwrap_or_default();
    if output.exit_code == 0 || is_excused || outcome.status == Status::Retry {
        return outcome;
    }
    let said = [
        outcome.notes.as_deref().unwrap_or_default(),
        text::last_line(&output.stderr),
        output.last_line(),
    ];
    let script = format!("{}: ", step.stage.path.join(COMMAND).display());
    let said = said.iter().find(|line| !line.is_empty()).map(|line| line.replace(&script, ""));
    let said = said.map(|line| format!(": {}", text::one_line(&line, 200))).unwrap_or_default();
    let message = format!("the command exited with {}{said}", output.exit_code);
    outcome.failing(Fault::failure(FaultKind::ExitCode, message))
}
