//! Runs a pipeline author's shell commands on this machine.

use std::io::ErrorKind;
use std::path::Path;

use super::{LocalEnvironment, stage_folder};
use crate::agent::StepError;
use crate::config::files;
use crate::env::files::{COMMAND_FILE, STDERR_FILE, STDOUT_FILE, VALUES_FILE};
use crate::env::{CommandRequest, FinishedCommand, Step};
use crate::lang::{aliases, shell};
use crate::model::{Fault, FaultKind, ScopeId};
use crate::process::{Access, Capture, Ending, Job, Program, Variables};
use crate::store::{StageFolder, StoreError};
use crate::tools::Runner;

impl LocalEnvironment {
    /// Starts the processes of a step.
    pub(super) fn runner(&self, step: &Step<'_>) -> Runner {
        let (tree, run) = (step.pending.location.tree(), step.run_context);
        let runner = self.runner_in(tree, &run.workdir, &run.folder.path);
        if step.node.is_unconfined { runner.without_sandbox() } else { runner }
    }

    /// Starts processes in a tree. `workdir` is the folder that the user started the run in.
    pub(super) fn runner_in(&self, tree: ScopeId, workdir: &Path, run_folder: &Path) -> Runner {
        let workspace = self.repos.workspace.as_ref();
        let root = match workspace {
            Some(workspace) => workspace.layout.path(tree),
            None => files::project(workdir).to_owned(),
        };
        let access = Access {
            tree: root.clone(),
            work: root,
            run_folder: run_folder.to_owned(),
            ..Access::default()
        };
        self.launcher.runner(access, workspace.map(|it| it.tree(tree)))
    }

    /// Runs the command in `cwd`, and keeps its code and its output in `folder`.
    pub(super) async fn execute(
        &self,
        step: &Step<'_>,
        runner: &Runner,
        command: &CommandRequest<'_>,
        cwd: &Path,
        folder: &StageFolder,
    ) -> Result<FinishedCommand, StepError> {
        let shell::ShellScript { definitions, body } = with_checked_pipes(runner, command, folder);
        let prelude = match definitions.as_str() {
            "" => String::new(),
            // The prelude shares the first line, so that the shell's line numbers are the author's.
            _ => format!(
                ". {} || exit; ",
                shell::quote(&folder.write(VALUES_FILE, &definitions)?.to_string_lossy())
            ),
        };
        let file = folder.write(COMMAND_FILE, &format!("{prelude}{body}\n"))?;
        let job = Job {
            variables: step_variables(step, &stage_folder(step)),
            timeout: command.timeout,
            ..Job::new(Program::Script(&file), cwd, runner.environment())
        };
        let mut stdout = capture(step, folder, STDOUT_FILE);
        let mut stderr = capture(step, folder, STDERR_FILE);
        let ending = runner.run(job, [&mut stdout, &mut stderr], step.cancel).await;
        let ending = ending.map_err(|source| match source.kind() {
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded | ErrorKind::FileTooLarge => {
                StepError::from(StoreError::File { path: folder.path.clone(), source })
            }
            _ => {
                Fault::error(FaultKind::System, format!("cannot run the command: {source}")).into()
            }
        })?;
        let stdout = captured_text(step, folder, stdout, STDOUT_FILE);
        let stderr = captured_text(step, folder, stderr, STDERR_FILE);
        let refusal = match ending {
            Ending::Exited(1..) => runner
                .explain(&format!("{stdout}\n{stderr}"), cwd)
                .or_else(|| runner.explain_variables(&command.code.body)),
            _ => None,
        };
        Ok(FinishedCommand { ending, stdout, stderr, refusal })
    }
}

/// Rewrites the command so that a filter such as `tail` hides no failure.
fn with_checked_pipes(
    runner: &Runner,
    command: &CommandRequest<'_>,
    folder: &StageFolder,
) -> shell::ShellScript {
    let statuses = if runner.has_bash() {
        shell::StageStatuses::Variable
    } else {
        shell::StageStatuses::Files(format!("{}/.pipe-status-", folder.path.display()))
    };
    let rules = shell::PipeRules { statuses, fail_on_sigpipe: command.fail_on_sigpipe };
    command.code.with_checked_pipes(&rules)
}

/// The environment variables that every child process of the step gets.
pub(super) fn step_variables(step: &Step<'_>, stage: &StageFolder) -> Variables {
    let mut variables = vec![
        ("ORCHESTRA_STATUS_FILE", stage.status_path().into_os_string()),
        ("ORCHESTRA_STAGE_DIR", stage.path.clone().into()),
        ("ORCHESTRA_RUN_DIR", step.run_context.folder.path.clone().into()),
        ("ORCHESTRA_RUN_ID", step.driver().run.0.clone().into()),
        ("ORCHESTRA_NODE_ID", step.node.id.as_str().replace('\0', "").into()),
    ];
    for (own_name, alias) in aliases::VARIABLES {
        if let Some((_, value)) = variables.iter().find(|(name, _)| *name == own_name) {
            variables.push((alias, value.clone()));
        }
    }
    variables
}

fn capture(step: &Step<'_>, folder: &StageFolder, name: &str) -> Capture {
    let live = step.driver().live.clone();
    let step_id = step.pending.id.clone();
    Capture::new(
        folder.path.join(name),
        step.driver().redactor.stream(),
        Box::new(move |bytes| live(&step_id, bytes)),
    )
}

/// The text to store. The store holds only part of a long output, so the file with all of it gets
/// a second name that no later visit replaces.
fn captured_text(step: &Step<'_>, folder: &StageFolder, capture: Capture, name: &str) -> String {
    let id = &step.pending.id;
    let permanent_name = format!("{}.{}.{name}", id.visit, id.attempt);
    let is_linked = capture.is_cut() && {
        let _ = std::fs::remove_file(folder.path.join(&permanent_name));
        std::fs::hard_link(folder.path.join(name), folder.path.join(&permanent_name)).is_ok()
    };
    let file = if is_linked { &permanent_name } else { name };
    capture.into_text(Some(&format!("{}/{file}", folder.name)))
}
