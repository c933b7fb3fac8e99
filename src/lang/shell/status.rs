//! Tells whether a script's exit status is always 0, as in `pytest; echo done`.

use super::syntax::{self, Separator, ShellCommand, ShellPipeline};

/// Whether the script always exits with 0. Returns `false` when in doubt.
pub(crate) fn cannot_fail(code: &str) -> bool {
    let Some(script) = syntax::parse(code) else { return false };
    let mut analysis = StatusAnalysis { has_errexit: false, can_exit_early: false };
    !analysis.list_can_fail(&script) && !analysis.can_exit_early
}

struct StatusAnalysis {
    has_errexit: bool,
    /// The script can end with a failure before its last statement.
    can_exit_early: bool,
}

impl StatusAnalysis {
    fn list_can_fail(&mut self, list: &[ShellPipeline]) -> bool {
        let (mut can_fail, mut before) = (false, Separator::Sequence);
        for pipeline in list {
            self.can_exit_early |= self.has_errexit && can_fail && before == Separator::Sequence;
            let own = self.pipeline_can_fail(pipeline);
            can_fail = match (before, pipeline.separator) {
                (_, Separator::Background) => false,
                (Separator::And, _) => can_fail || own,
                (Separator::Or, _) => can_fail && own,
                _ => own,
            };
            before = pipeline.separator;
        }
        can_fail
    }

    fn pipeline_can_fail(&mut self, pipeline: &ShellPipeline) -> bool {
        let mut last_can_fail = false;
        for stage in &pipeline.stages {
            last_can_fail = self.command_can_fail(stage);
        }
        last_can_fail || pipeline.is_negated
    }

    fn command_can_fail(&mut self, command: &ShellCommand) -> bool {
        let mut can_fail = false;
        for body in &command.bodies {
            can_fail |= self.list_can_fail(body);
        }
        match command.argv() {
            [] if command.words.is_empty() => can_fail && command.function.is_none(),
            ["true" | ":" | "echo" | "printf", ..] | ["exit", "0"] => false,
            ["set", ..] => {
                self.has_errexit = command.errexit().unwrap_or(self.has_errexit);
                false
            }
            ["exit" | "exec" | "eval" | "source" | "." | "trap", ..] => {
                self.can_exit_early = true;
                true
            }
            _ => true,
        }
    }
}
