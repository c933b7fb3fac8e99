//! What the end of a CLI agent's program means.

use std::io::ErrorKind;

use super::dialect::Order;
use super::failure;
use super::launch::Launch;
use super::report::{End, Report};
use crate::backend::Halt;
use crate::config::Adapter;
use crate::model::{Fault, FaultKind, Pause, PauseKind, text};

/// Why a run of the agent is not simply its answer.
pub(super) enum Stop {
    Halted(Halt),
    Failed(Fault),
    SessionLost,
    /// It answered, but was refused this.
    WriteRefused(String),
}

pub(super) fn over_budget(kind: PauseKind) -> Stop {
    let message = "a CLI agent has used what was left of the budget".to_owned();
    Stop::Halted(Halt::Paused(Pause { kind, message }))
}

impl Launch<'_> {
    pub fn cannot_start(&self, error: &std::io::Error) -> Fault {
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
            _ => Fault::error(FaultKind::System, format!("cannot run `{command}`: {error}")),
        }
    }

    pub fn turn_limit(&self) -> Stop {
        let (name, turns) = (&self.cli.name, text::count(self.cli.max_turns as usize, "turn"));
        Stop::Failed(Fault::error(
            FaultKind::TurnLimit,
            format!("{name} had not finished after {turns}, its max_turns"),
        ))
    }

    /// Only a good exit and a good last event together are an answer.
    pub fn judge(&self, code: i32, report: &Report, stderr: &str, order: &Order) -> Option<Stop> {
        let (name, adapter) = (self.cli.name.as_str(), self.cli.agent.adapter);
        // Gemini CLI exits with the API's status, of which a process keeps the low byte.
        let by_exit = u16::try_from(code + 256).ok().filter(|it| (400..600).contains(it));
        let by_exit = by_exit.filter(|_| adapter == Some(Adapter::Gemini));
        let complaint = stderr
            .lines()
            .find(|line| line.starts_with("Error"))
            .unwrap_or(text::last_line(stderr));
        let exited = || {
            format!(
                "it exited with {code}{}{complaint}",
                if complaint.is_empty() { "" } else { ": " }
            )
        };
        match &report.end {
            Some(End::TurnLimit) => Some(self.turn_limit()),
            Some(End::CostLimit) if order.max_cost.is_some() => Some(over_budget(PauseKind::Cost)),
            Some(End::CostLimit) => {
                Some(failure::of_error(name, None, "it reached its own budget"))
            }
            Some(End::Error { status, message }) => {
                Some(failure::of_error(name, status.or(by_exit), message))
            }
            Some(End::Done) if code == 0 => failure::in_answer(name, &report.text).or_else(|| {
                let refused = report.refusals.iter().find(|it| it.is_write && order.may_write());
                refused.map(|refusal| Stop::WriteRefused(refusal.what.clone()))
            }),
            // A program may print a banner before its notice.
            None if adapter.is_none() && code == 0 => [&report.text, stderr]
                .into_iter()
                .find_map(|printed| failure::in_answer(name, text::last_line(printed)))
                .or_else(|| failure::in_answer(name, &report.text)),
            None if adapter.is_none() => {
                let notices = [complaint, text::last_line(&report.text)]
                    .map(|it| failure::in_error(name, it));
                let message = format!("{name} failed: {}", text::one_line(&exited(), 400));
                notices
                    .into_iter()
                    .flatten()
                    .next()
                    .or(Some(Stop::Failed(Fault::error(FaultKind::ExitCode, message))))
            }
            None if code == 0 => {
                Some(failure::of_error(name, None, &format!("it gave no result, and {}", exited())))
            }
            Some(End::Done) | None => Some(failure::of_error(name, by_exit, &exited())),
        }
    }
}
