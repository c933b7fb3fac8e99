//! Where one step's tools, hooks and CLI agent run.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::{CallFailure, Folder};
use crate::config::{ChildVariables, files};
use crate::git::{SharedTree, writable_for_git};
use crate::lang::MAX_SOURCE_BYTES;
use crate::model::text;
use crate::process::{Capture, Confinement, Ending, Job, Program, Sandbox, Supervisor, Variables};
use crate::store::StageFolder;

type LiveOutput = Arc<dyn Fn(&[u8]) + Send + Sync>;

/// Starts the child processes of a run.
pub(crate) struct Launcher {
    /// Runs the pipeline author's commands, whose background processes may outlive the run.
    pub supervisor: Arc<Supervisor>,
    /// The variables of the author's commands and hooks.
    pub environment: ChildVariables,
    /// Runs the processes of agents, which all end when the run stops.
    pub agent_supervisor: Arc<Supervisor>,
    /// The variables of commands that a model writes, which include no secrets.
    pub agent_environment: ChildVariables,
    pub sandbox: Option<Sandbox>,
}

/// The folders, processes and variables that one step's tools use.
#[derive(Clone)]
pub(crate) struct ToolRuntime {
    pub folder: Folder,
    pub stage: StageFolder,
    pub launcher: Arc<Launcher>,
    pub variables: Variables,
    pub live: LiveOutput,
    /// The step's worktrees. `None` for a run in the user's own folder.
    pub tree: Option<SharedTree>,
    /// Identifies the run and the tree that a CLI agent's session belongs to.
    pub owner: String,
    /// The folders of the configured repositories, by name.
    pub repos: Vec<(String, PathBuf)>,
}

pub(super) struct ToolCommand<'a> {
    /// The base name of the command's files in the stage folder.
    pub label: &'a str,
    pub code: &'a str,
    /// A command that a model chose gets no secrets, and runs in the sandbox.
    pub is_from_model: bool,
    pub variables: Variables,
    pub stdin: Option<&'a str>,
    pub timeout: Duration,
}

impl ToolRuntime {
    /// The text of the attempt's status file, if it has written one.
    pub fn status_file(&self) -> Option<String> {
        let path = self.stage.written_status_files().into_iter().next()?;
        // Reading a pipe could block forever.
        Some(path.is_file().then(|| files::read(&path, MAX_SOURCE_BYTES))?.ok()?.text)
    }

    /// A capture whose output also goes to a file of the stage folder, and to `listener`.
    pub fn capture(&self, name: &str, listener: impl Fn(&[u8]) + Send + Sync + 'static) -> Capture {
        Capture::new(self.stage.path.join(name), self.folder.redactor.stream(), Box::new(listener))
    }

    /// Runs the command, and returns its stdout and stderr interleaved. A non-zero exit is a failure.
    pub(super) async fn run(&self, command: ToolCommand<'_>) -> Result<String, CallFailure> {
        let names = ["sh", "in", "log", "err"].map(|ending| format!("{}.{ending}", command.label));
        let ran = self.execute(&command, &names).await;
        for name in &names {
            let _ = std::fs::remove_file(self.stage.path.join(name));
        }
        let (ending, output) = ran.map_err(|error| format!("Cannot run the command: {error}."))?;
        let output =
            output.replace(&format!("{}: ", self.stage.path.join(&names[0]).display()), "");
        let sandboxed_tree = if command.is_from_model && self.launcher.sandbox.is_some() {
            self.tree.as_ref()
        } else {
            None
        };
        if let Some(tree) = sandboxed_tree {
            tree.lock().await.remove_stale_markers();
        }
        let how = match ending {
            // In the sandbox, git prints this on every commit, about markers that were just removed.
            Ending::Exited(0) if sandboxed_tree.is_some() => {
                let lines = output
                    .lines()
                    .filter(|it| !it.ends_with("/packed-refs.lock': Permission denied"));
                return Ok(lines.collect::<Vec<_>>().join("\n"));
            }
            Ending::Exited(0) => return Ok(output),
            Ending::Cancelled => return Err(CallFailure::Cancelled),
            Ending::Exited(code) => format!("[exit code {code}]"),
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

    async fn confinement(&self) -> Option<Confinement> {
        let (sandbox, run_folder) = (self.launcher.sandbox.as_ref()?, self.stage.path.parent()?);
        let mut own = match &self.tree {
            Some(tree) => tree.lock().await.writable_for_git(),
            None => writable_for_git(&self.folder.cwd),
        };
        own.extend([self.folder.cwd.clone(), run_folder.to_owned()]);
        Some(sandbox.confinement(own, run_folder.join(".tmp")))
    }

    async fn execute(
        &self,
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
        let Launcher { environment, agent_environment, .. } = &*self.launcher;
        let (environment, confinement) = match command.is_from_model {
            true => (agent_environment, self.confinement().await),
            false => (environment, None),
        };
        let job = Job {
            confinement,
            variables: [self.variables.clone(), command.variables.clone()].concat(),
            stdin: stdin.as_deref(),
            timeout: command.timeout,
            ..Job::new(Program::Script(&file), &self.folder.cwd, environment)
        };
        let ending = self.launcher.agent_supervisor.run(
            job,
            [&mut stdout, &mut stderr],
            &self.folder.cancel,
        );
        let ending = ending.await?;
        // A syntax error on the first line comes before the streams are merged.
        Ok((ending, stdout.into_text(None) + &stderr.into_text(None)))
    }
}
