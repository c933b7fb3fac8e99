//! Where one step's tools, hooks and CLI agent work.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::{Failure, Folder};
use crate::config::{Environment, files};
use crate::lang::MAX_SOURCE_BYTES;
use crate::model::text;
use crate::process::{Capture, Confinement, Ending, Job, Program, Sandbox, Supervisor, Variables};
use crate::store::StageFolder;
use crate::workspace::{SharedTree, writable_for_git};

type LiveOutput = Arc<dyn Fn(&[u8]) + Send + Sync>;

/// How a run starts its children.
pub(crate) struct Launcher {
    /// For the author's own commands, whose background processes may outlive the run.
    pub supervisor: Arc<Supervisor>,
    pub environment: Environment,
    /// For whatever a model directs, all of which ends when the run stops.
    pub of_agents: Arc<Supervisor>,
    pub guarded: Environment,
    pub sandbox: Option<Sandbox>,
}

#[derive(Clone)]
pub(crate) struct Workbench {
    pub folder: Folder,
    pub stage: StageFolder,
    pub launcher: Arc<Launcher>,
    pub variables: Variables,
    pub live: LiveOutput,
    /// None in the user's own folder.
    pub tree: Option<SharedTree>,
    /// The run and the tree, for a CLI agent's session.
    pub owner: String,
    /// The folders of the configured repositories, by name.
    pub repos: Vec<(String, PathBuf)>,
}

pub(super) struct Script<'a> {
    /// Of its files in the stage folder.
    pub label: &'a str,
    pub code: &'a str,
    /// A model has chosen what it does, so it gets no secrets, and runs in the sandbox.
    pub is_directed: bool,
    pub variables: Variables,
    pub stdin: Option<&'a str>,
    pub timeout: Duration,
}

impl Workbench {
    pub fn status_file(&self) -> Option<String> {
        let path = self.stage.path.join(StageFolder::STATUS);
        // Reading a pipe could wait for ever.
        Some(path.is_file().then(|| files::read(&path, MAX_SOURCE_BYTES))?.ok()?.text)
    }

    /// A capture whose output also goes to a file of the stage folder, and to `listener`.
    pub fn capture(&self, name: &str, listener: impl Fn(&[u8]) + Send + Sync + 'static) -> Capture {
        Capture::new(self.stage.path.join(name), self.folder.redactor.stream(), Box::new(listener))
    }

    /// Returns what it printed, to both streams in order. An exit other than 0 is a failure.
    pub(super) async fn run(&self, script: Script<'_>) -> Result<String, Failure> {
        let names = ["sh", "in", "log", "err"].map(|ending| format!("{}.{ending}", script.label));
        let ran = self.execute(&script, &names).await;
        for name in &names {
            let _ = std::fs::remove_file(self.stage.path.join(name));
        }
        let (ending, output) = ran.map_err(|error| format!("Cannot run the command: {error}."))?;
        let output =
            output.replace(&format!("{}: ", self.stage.path.join(&names[0]).display()), "");
        let confined_in =
            self.tree.as_ref().filter(|_| script.is_directed && self.launcher.sandbox.is_some());
        if let Some(tree) = confined_in {
            tree.lock().await.clear_up_after_git();
        }
        let how = match ending {
            // Git says this on every commit, of markers that have now been cleared for it.
            Ending::Exited(0) if confined_in.is_some() => {
                let lines = output
                    .lines()
                    .filter(|it| !it.ends_with("/packed-refs.lock': Permission denied"));
                return Ok(lines.collect::<Vec<_>>().join("\n"));
            }
            Ending::Exited(0) => return Ok(output),
            Ending::Cancelled => return Err(Failure::Stopped),
            Ending::Exited(code) => format!("[exit code {code}]"),
            Ending::TimedOut => {
                format!("[stopped: still running after {}]", text::duration(script.timeout))
            }
        };
        Err(format!("{output}\n{how}").trim_start().into())
    }

    /// For a repository's own tools. A node's `cwd` still holds.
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
        script: &Script<'_>,
        [code, input, log, errors]: &[String; 4],
    ) -> io::Result<(Ending, String)> {
        // An earlier command may have removed the folder.
        self.stage.prepare(&[]).map_err(io::Error::other)?;
        let write = |name, text| self.stage.write(name, text).map_err(io::Error::other);
        // On the first line, so that the shell's line numbers are the command's.
        let merged = format!("exec 2>&1; {}\n", script.code);
        let (file, stdin) =
            (write(code, &merged)?, script.stdin.map(|it| write(input, it)).transpose()?);
        let capture = |name| {
            let live = self.live.clone();
            self.capture(name, move |bytes| live(bytes))
        };
        let (mut stdout, mut stderr) = (capture(log), capture(errors));
        let Launcher { environment, guarded, .. } = &*self.launcher;
        let (environment, confinement) = match script.is_directed {
            true => (guarded, self.confinement().await),
            false => (environment, None),
        };
        let job = Job {
            confinement,
            variables: [self.variables.clone(), script.variables.clone()].concat(),
            stdin: stdin.as_deref(),
            timeout: script.timeout,
            ..Job::new(Program::Script(&file), &self.folder.cwd, environment)
        };
        let ending =
            self.launcher.of_agents.run(job, [&mut stdout, &mut stderr], &self.folder.cancel);
        let ending = ending.await?;
        // A mistake of syntax on the first line comes before the streams are merged.
        Ok((ending, stdout.into_text(None) + &stderr.into_text(None)))
    }
}
