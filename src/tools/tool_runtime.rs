//! Where one step's tools, hooks and CLI agent run.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::{CallFailure, Folder, Origin, Runner};
use crate::config::files;
use crate::git::SharedTree;
use crate::lang::MAX_SOURCE_BYTES;
use crate::model::text;
use crate::process::{Capture, Ending, Job, Program, Variables};
use crate::store::StageFolder;

type LiveOutput = Arc<dyn Fn(&[u8]) + Send + Sync>;

/// The folders, processes and variables that one step's tools use.
#[derive(Clone)]
pub(crate) struct ToolRuntime {
    pub folder: Folder,
    pub stage: StageFolder,
    /// Use [`Self::runner`] to start a process.
    pub step_runner: Runner,
    pub variables: Variables,
    pub live: LiveOutput,
    /// The step's worktrees. `None` for a run that takes no snapshots.
    pub tree: Option<SharedTree>,
    /// Cancelled once no step will use the tree again.
    pub tree_retired: CancellationToken,
    /// Identifies the run and the tree that a CLI agent's session belongs to.
    pub owner: String,
    /// The folders of the configured repositories, by name.
    pub repos: Vec<(String, PathBuf)>,
}

pub(super) struct ToolCommand<'a> {
    /// The base name of the command's files in the stage folder.
    pub label: &'a str,
    pub code: &'a str,
    pub origin: Origin,
    pub variables: Variables,
    pub stdin: Option<&'a str>,
    pub timeout: Duration,
}

impl ToolRuntime {
    /// Starts the step's processes. An agent's may write only in its `cwd`.
    pub fn runner(&self, origin: Origin) -> Runner {
        let mut runner = self.step_runner.clone().with_origin(origin);
        if origin == Origin::Agent {
            runner.access.work = self.folder.cwd.clone();
        }
        runner
    }

    /// The text of the attempt's status file, if it has written one.
    pub fn status_file(&self) -> Option<String> {
        let path = self.stage.written_status_files().into_iter().next()?;
        // Reading a pipe could block forever.
        Some(path.is_file().then(|| files::read(&path, MAX_SOURCE_BYTES))?.ok()?.text)
    }

    /// Has snapshots keep a file that a file tool wrote, even if git ignores it.
    pub async fn keep(&self, file: &std::path::Path) {
        if let Some(tree) = &self.tree
            && let Ok(file) = self.folder.cwd.join(file).canonicalize()
        {
            tree.lock().await.keep(&file);
        }
    }

    /// A capture whose output also goes to a file of the stage folder, and to `listener`.
    pub fn capture(&self, name: &str, listener: impl Fn(&[u8]) + Send + Sync + 'static) -> Capture {
        Capture::new(self.stage.path.join(name), self.folder.redactor.stream(), Box::new(listener))
    }

    /// Runs the command, and returns its stdout and stderr interleaved. A non-zero exit is a failure.
    pub(super) async fn run(&self, command: ToolCommand<'_>) -> Result<String, CallFailure> {
        let names = ["sh", "in", "log", "err"].map(|ending| format!("{}.{ending}", command.label));
        let runner = self.runner(command.origin);
        let ran = self.execute(&runner, &command, &names).await;
        for name in &names {
            let _ = std::fs::remove_file(self.stage.path.join(name));
        }
        let (ending, output) = ran.map_err(|error| format!("Cannot run the command: {error}."))?;
        let output =
            output.replace(&format!("{}: ", self.stage.path.join(&names[0]).display()), "");
        let how = match ending {
            // In the sandbox, git prints this on every commit, about markers that were just removed.
            Ending::Exited(0) if runner.is_sandboxed() => {
                let lines = output
                    .lines()
                    .filter(|it| !it.ends_with("/packed-refs.lock': Permission denied"));
                return Ok(lines.collect::<Vec<_>>().join("\n"));
            }
            Ending::Exited(0) => return Ok(output),
            Ending::Cancelled => return Err(CallFailure::Cancelled),
            Ending::Exited(code) => match runner.explain(&output, &self.folder.cwd) {
                Some(refusal) => format!("[{refusal}]\n[exit code {code}]"),
                None => format!("[exit code {code}]"),
            },
            Ending::TimedOut => {
                format!("[stopped: still running after {}]", text::duration(command.timeout))
            }
        };
        Err(format!("{output}\n{how}").trim_start().into())
    }

    /// The runtime for one repository's own tools, which still keep within the node's `cwd`.
    pub(super) fn within(&self, repo: &str) -> Result<Self, String> {
        let Folder { cwd, workspace, .. } = &self.folder;
        let path =
            self.repos.iter().find(|it| it.0 == repo).and_then(|it| it.1.canonicalize().ok());
        let cwd = match path.ok_or_else(|| format!("The repository `{repo}` is not here."))? {
            path if cwd != workspace && cwd.starts_with(&path) => cwd.clone(),
            path if cwd == workspace || path.starts_with(cwd) => path,
            _ => return Err(format!("The repository `{repo}` is outside the working folder.")),
        };
        Ok(Self { folder: Folder { cwd, ..self.folder.clone() }, ..self.clone() })
    }

    async fn execute(
        &self,
        runner: &Runner,
        command: &ToolCommand<'_>,
        [code, input, log, errors]: &[String; 4],
    ) -> io::Result<(Ending, String)> {
        // An earlier command may have removed the folder.
        self.stage.prepare(&[]).map_err(io::Error::other)?;
        let write = |name, text| self.stage.write(name, text).map_err(io::Error::other);
        // The redirection shares the first line, so that the shell's line numbers are the command's.
        let merged = format!("exec 2>&1; {}\n", command.code);
        let (file, stdin) =
            (write(code, &merged)?, command.stdin.map(|it| write(input, it)).transpose()?);
        let capture = |name| {
            let live = self.live.clone();
            self.capture(name, move |bytes| live(bytes))
        };
        let (mut stdout, mut stderr) = (capture(log), capture(errors));
        let job = Job {
            variables: [self.variables.clone(), command.variables.clone()].concat(),
            stdin: stdin.as_deref(),
            timeout: command.timeout,
            ..Job::new(Program::Script(&file), &self.folder.cwd, runner.environment())
        };
        let ending = runner.run(job, [&mut stdout, &mut stderr], &self.folder.cancel).await?;
        // A syntax error on the first line comes before the streams are merged.
        Ok((ending, stdout.into_text(None) + &stderr.into_text(None)))
    }
}
