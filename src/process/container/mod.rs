//! The sandbox of `sandbox.image`: a Podman or Docker container for each tree. A container starts
//! with its tree's first job, so that a server outlives the step that starts it.

mod engine;
mod exec;
mod lifetime;
mod mounts;
mod output;
mod refusal;
mod variables;

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use async_trait::async_trait;
use futures_util::future::join_all;
use tokio_util::sync::CancellationToken;

use engine::ContainerEngine;
use exec::{Exec, Features};
use lifetime::{Container, ContainerSpec};
pub(crate) use lifetime::{has_containers, remove_containers};
pub(crate) use mounts::SharedPaths;
use mounts::{Mounts, normalized};

use super::{Access, Capture, Ending, FileMount, Job, Sandbox, Supervisor, open_files};
use crate::config::BadInput;
use crate::model::RunId;

/// What the containers of one run have in common.
pub(crate) struct ContainerSettings {
    pub run: RunId,
    /// `ORCHESTRA_HOME`, with its links resolved.
    pub home: PathBuf,
    pub shared: SharedPaths,
    /// What git must read in one of the run's worktrees.
    pub repository_paths: Vec<PathBuf>,
    /// The text that replaces the user's global git configuration.
    pub git_config: String,
    /// The variables in `pass_env`.
    pub passed: Vec<String>,
    pub has_network: bool,
}

pub(crate) struct ContainerSandbox {
    settings: ContainerSettings,
    engine: ContainerEngine,
    features: Features,
    containers: Mutex<Vec<TreeContainer>>,
}

struct TreeContainer {
    tree: PathBuf,
    /// A mount keeps to its folder, even after another has been made at the same path.
    tree_inode: Option<u64>,
    /// Mounts and the network are fixed at the start, so other rights need another container.
    rights: Rights,
    container: Arc<Container>,
}

#[derive(PartialEq, Eq)]
struct Rights {
    is_read_only: bool,
    has_network: bool,
    /// The job's own paths that the tree's usual container lacks.
    writable: Vec<PathBuf>,
    readable: Vec<PathBuf>,
    file_mounts: Vec<FileMount>,
}

#[async_trait]
impl Sandbox for ContainerSandbox {
    async fn run(
        &self,
        supervisor: &Supervisor,
        job: Job<'_>,
        access: &Access,
        output: [&mut Capture; 2],
        cancel: &CancellationToken,
    ) -> io::Result<Ending> {
        let prepare = async {
            let files = open_files::reserve(open_files::FILES_PER_COMMAND).await;
            self.remove_where(|it| inode(&it.tree) != it.tree_inode).await;
            let has_network = self.settings.has_network || access.has_network;
            let container = self.container_for(access, has_network && !supervisor.is_offline)?;
            let started = container.wait_until_started().await;
            io::Result::Ok((files, container, started))
        };
        let Some(prepared) = cancel.run_until_cancelled(prepare).await else {
            return Ok(Ending::Cancelled);
        };
        let (_files, container, started) = prepared?;
        let variables = self.variables(&job, &container.mounts);
        let (features, log_quota) = (self.features, &supervisor.log_quota);
        let exec = Exec { container: &container, features, job: &job, variables, log_quota };
        let ending = match started {
            Ok(()) => exec.run(output, cancel).await,
            Err(error) => Err(error),
        };
        // If the container has died, the next job gets a new one.
        if !matches!(ending, Ok(Ending::Exited(_))) && !container.is_running().await {
            self.remove_where(|it| Arc::ptr_eq(&it.container, &container)).await;
        }
        ending
    }

    fn explain(&self, output: &str, _cwd: &Path, access: &Access) -> Option<String> {
        let containers = self.containers();
        let found = containers.iter().find(|it| it.tree == access.tree)?;
        refusal::explain(output, &found.container.mounts, found.rights.has_network)
    }

    fn has_bash(&self) -> Option<bool> {
        Some(self.features.has_bash)
    }

    /// A container cannot outlive its run, so background processes end with it.
    async fn stop(&self, _keep_background: bool) {
        self.remove_where(|_| true).await;
    }
}

impl ContainerSandbox {
    /// Tries the image once, so that a broken engine or image stops the run before it starts.
    pub async fn open(image: &str, mut settings: ContainerSettings) -> Result<Self, BadInput> {
        let engine = ContainerEngine::with_image(image).await?;
        let SharedPaths { writable, readable, private } = &mut settings.shared;
        for path in writable.iter_mut().chain(readable).chain(private) {
            *path = normalized(path);
        }
        let (features, containers) = Default::default();
        let mut sandbox = Self { settings, engine, features, containers };
        let probe = async {
            let container = sandbox.start(Mounts::default(), sandbox.settings.has_network)?;
            let features = Features::of(&container).await;
            container.remove().await.and(features)
        };
        sandbox.features = probe.await.map_err(|error| {
            let name = sandbox.engine.name;
            BadInput::new(
                format!("{name} cannot run `{image}`, the `sandbox.image`: {error}"),
                format!("make `{name} run --rm --entrypoint sh {image} -c :` succeed"),
            )
        })?;
        Ok(sandbox)
    }

    /// Like [`Self::open`], for no run. Returns the name of the engine.
    pub async fn check(image: &str, has_network: bool) -> Result<&'static str, BadInput> {
        let home = tempfile::tempdir().map_err(|error| {
            BadInput::bare(format!("cannot create a temporary folder: {error}"))
        })?;
        let settings = ContainerSettings {
            run: RunId("check".to_owned()),
            home: home.path().to_owned(),
            shared: SharedPaths::default(),
            repository_paths: Vec::new(),
            git_config: String::new(),
            passed: Vec::new(),
            has_network,
        };
        Ok(Self::open(image, settings).await?.engine.name)
    }

    fn container_for(&self, access: &Access, has_network: bool) -> io::Result<Arc<Container>> {
        let (mut writable, mut readable) = (access.writable.clone(), access.readable.clone());
        if !(writable.is_empty() && readable.is_empty()) {
            let plain = Access { writable: Vec::new(), readable: Vec::new(), ..access.clone() };
            let usual = Mounts::of(&self.settings, &plain);
            writable.retain(|path| path.exists() && !usual.allows_writing(path));
            readable.retain(|path| path.exists() && !usual.shows(path));
        }
        let (is_read_only, file_mounts) = (access.is_read_only, access.file_mounts.clone());
        let rights = Rights { is_read_only, has_network, writable, readable, file_mounts };
        let mut containers = self.containers();
        if let Some(found) =
            containers.iter().find(|it| it.tree == access.tree && it.rights == rights)
        {
            return Ok(found.container.clone());
        }
        let container = Arc::new(self.start(Mounts::of(&self.settings, access), has_network)?);
        let (tree, tree_inode) = (access.tree.clone(), inode(&access.tree));
        containers.push(TreeContainer { tree, tree_inode, rights, container: container.clone() });
        Ok(container)
    }

    fn start(&self, mounts: Mounts, has_network: bool) -> io::Result<Container> {
        let ContainerSettings { run, home, git_config, .. } = &self.settings;
        let engine = &self.engine;
        Container::start(ContainerSpec { engine, run, home, mounts, has_network, git_config })
    }

    /// A container that cannot be removed keeps its folder, so `resume` and `cleanup` try again.
    async fn remove_where(&self, is_unwanted: impl Fn(&TreeContainer) -> bool) {
        let removed: Vec<_> = self.containers().extract_if(.., |it| is_unwanted(it)).collect();
        join_all(removed.iter().map(|it| it.container.remove())).await;
    }

    fn containers(&self) -> MutexGuard<'_, Vec<TreeContainer>> {
        self.containers.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn inode(path: &Path) -> Option<u64> {
    path.metadata().ok().map(|it| it.ino())
}
