//! Runs the user's git hooks as processes of a step.

use std::path::Path;

use async_trait::async_trait;
use tokio_util::sync::CancellationToken;

use super::LocalEnvironment;
use crate::env::Step;
use crate::git::{Error, Git, HookCall, HookRunner, Tree};
use crate::model::{Redactor, ScopeId, text};
use crate::process::{Capture, Ending, Job, Program};
use crate::tools::Runner;

const MAX_OUTPUT_BYTES: usize = 2000;
/// Starts the hook as git does: a script with no `#!` line is run by the shell.
const LAUNCHER: &str = r#"exec "$0" "$@" 2>&1"#;

pub(super) struct StepHooks<'a> {
    runner: Runner,
    redactor: &'a Redactor,
    cancel: &'a CancellationToken,
}

impl LocalEnvironment {
    /// Runs hooks in the tree `id`. `tree` is that tree, if the caller holds its lock.
    pub(super) fn hooks<'a>(
        &self,
        step: &Step<'a>,
        id: ScopeId,
        tree: Option<&Tree>,
        cancel: &'a CancellationToken,
    ) -> StepHooks<'a> {
        let run = step.run_context;
        let mut runner = self.runner_in(id, &run.workdir, &run.folder.path);
        if let Some(tree) = tree {
            runner = runner.with_locked_tree(tree);
        }
        if step.node.is_unconfined {
            runner = runner.without_sandbox();
        }
        StepHooks { runner, redactor: &run.driver.redactor, cancel }
    }
}

#[async_trait]
impl HookRunner for StepHooks<'_> {
    async fn run(&self, call: HookCall<'_>) -> Result<Option<String>, Error> {
        let name = call.program.file_name().unwrap_or_default().to_string_lossy();
        let cannot_run = |error| Error::new(format!("cannot run the {name} hook: {error}"));
        let mut runner = self.runner.clone();
        runner.access.readable.extend(call.program.parent().map(Path::to_owned));
        let input =
            tempfile::NamedTempFile::new_in(&runner.access.run_folder).map_err(cannot_run)?;
        std::fs::write(input.path(), call.input).map_err(cannot_run)?;
        let mut environment = runner.environment().clone();
        for (variable, _) in Git::unset_location_variables() {
            environment.remove(std::ffi::OsStr::new(&variable));
        }
        let launch = ["-c", LAUNCHER, &call.program.to_string_lossy()].map(str::to_owned);
        let arguments = [&launch[..], call.arguments].concat();
        let job = Job {
            variables: call.variables,
            stdin: Some(input.path()),
            timeout: Git::COMMAND_TIMEOUT,
            ..Job::new(Program::Command("/bin/sh", &arguments), call.cwd, &environment)
        };
        let [mut stdout, mut stderr] = [(); 2].map(|()| Capture::unrecorded(Box::new(|_| {})));
        let ending = runner.run(job, [&mut stdout, &mut stderr], self.cancel).await;
        let code = match ending.map_err(cannot_run)? {
            Ending::Exited(0) => return Ok(None),
            Ending::Exited(code) => code,
            Ending::TimedOut | Ending::Cancelled => {
                return Err(Error::new(format!(
                    "the {name} hook was stopped before it had finished"
                )));
            }
        };
        let output = stdout.into_text(None) + &stderr.into_text(None);
        let output = self.redactor.text(&output);
        let lines: Vec<_> = output.lines().map(str::trim).filter(|it| !it.is_empty()).collect();
        let mut parts = vec![format!("the {name} hook exited with {code}")];
        if !lines.is_empty() {
            parts[0] += &format!(": {}", text::head_and_tail(&lines.join("; "), MAX_OUTPUT_BYTES));
        }
        parts.extend(runner.explain(&output, call.cwd));
        Ok(Some(parts.join("; ")))
    }

    fn cancel(&self) -> &CancellationToken {
        self.cancel
    }
}
