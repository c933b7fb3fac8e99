//! Decides, from a CLI agent's exit code and final event, how its run ended.

use std::io::ErrorKind;

use super::adapter::Invocation;
use super::launch::Launch;
use super::report::{AgentReport, FinalEvent};
use super::{adapter_of, failure};
use crate::agent::Suspend;

use crate::model::{Fault, FaultKind, Pause, PauseKind, text};

/// Why a run of the agent did not end with a plain answer.
pub(super) enum StopReason {
    Suspended(Suspend),
    Failed(Fault),
    /// The agent could not find the session that it was asked to resume.
    SessionLost,
    /// The agent answered, but this call to write a file was denied.
    WriteDenied(String),
}

pub(super) fn over_budget(kind: PauseKind) -> StopReason {
    let message = "a CLI agent has used what was left of the budget".to_owned();
    StopReason::Suspended(Suspend::Paused(Pause { kind, message }))
}

impl Launch<'_> {
    pub fn start_error(&self, error: &std::io::Error) -> Fault {
        let (name, command) =
            (&self.cli.name, self.cli.agent.command.as_deref().unwrap_or_default());
        match error.kind() {
            ErrorKind::NotFound | ErrorKind::PermissionDenied => {
                let fix = format!("install it, or set `cli_agents.{name}.command`");
                Fault::error(
                    FaultKind::MissingAgent,
                    format!("cannot run `{command}`: {error}; {fix}"),
                )
            }
            ErrorKind::FileTooLarge => {
                Fault::error(FaultKind::OutputLimit, format!("`{command}` was stopped: {error}"))
            }
            _ => Fault::error(FaultKind::System, format!("cannot run `{command}`: {error}")),
        }
    }

    pub fn turn_limit(&self) -> StopReason {
        let (name, turns) = (&self.cli.name, text::count(self.cli.max_turns as usize, "turn"));
        StopReason::Failed(Fault::error(
            FaultKind::TurnLimit,
            format!("{name} had not finished after {turns}, its max_turns"),
        ))
    }

    /// Returns `None` if the agent answered, which needs both exit code 0 and a successful final
    /// event.
    pub fn classify_exit(
        &self,
        code: i32,
        report: &AgentReport,
        stderr: &str,
        invocation: &Invocation,
    ) -> Option<StopReason> {
        let (name, adapter) = (self.cli.name.as_str(), adapter_of(&self.cli.agent));
        let exit_http_status = adapter.and_then(|adapter| adapter.http_status_from_exit_code(code));
        let error_line = stderr
            .lines()
            .find(|line| line.starts_with("Error"))
            .unwrap_or(text::last_line(stderr));
        let describe_exit = || {
            format!(
                "it exited with {code}{}{error_line}",
                if error_line.is_empty() { "" } else { ": " }
            )
        };
        match &report.end {
            Some(FinalEvent::TurnLimit) => Some(self.turn_limit()),
            Some(FinalEvent::CostLimit) if invocation.max_cost.is_some() => {
                Some(over_budget(PauseKind::Cost))
            }
            Some(FinalEvent::CostLimit) => {
                Some(failure::classify_error(name, None, "it reached its own budget"))
            }
            Some(FinalEvent::Error { status, message }) => {
                Some(failure::classify_error(name, status.or(exit_http_status), message))
            }
            Some(FinalEvent::Done) if code == 0 => failure::limit_in_answer(name, &report.text)
                .or_else(|| {
                    let refused = report
                        .denials
                        .iter()
                        .find(|denial| denial.is_write && invocation.may_write());
                    refused.map(|denial| StopReason::WriteDenied(denial.what.clone()))
                }),
            // A program may print a banner before its usage limit notice, so the last line is
            // checked first.
            None if adapter.is_none() && code == 0 => [&report.text, stderr]
                .into_iter()
                .find_map(|printed| failure::limit_in_answer(name, text::last_line(printed)))
                .or_else(|| failure::limit_in_answer(name, &report.text)),
            None if adapter.is_none() => {
                let notice = failure::limit_in_error(name, error_line)
                    .or_else(|| failure::limit_in_error(name, text::last_line(&report.text)));
                let message = format!("{name} failed: {}", text::one_line(&describe_exit(), 400));
                notice.or(Some(StopReason::Failed(Fault::error(FaultKind::ExitCode, message))))
            }
            None if code == 0 => Some(failure::classify_error(
                name,
                None,
                &format!("it gave no result, and {}", describe_exit()),
            )),
            Some(FinalEvent::Done) | None => {
                Some(failure::classify_error(name, exit_http_status, &describe_exit()))
            }
        }
    }
}
