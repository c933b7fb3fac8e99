//! The [`Sandbox`] trait, which every way of confining a process implements.

use std::io;
use std::path::{Path, PathBuf};

use async_trait::async_trait;
use tokio_util::sync::CancellationToken;

use super::{Capture, Ending, FileMount, Job, Supervisor};

/// How an explanation of a refusal names the way out of the sandbox.
pub(crate) const NODE_OPT_OUT: &str = "`sandbox=off` on the node";

/// What one confined process may touch, besides caches, temporary folders and the paths in the
/// `sandbox` settings.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Access {
    /// The root of the step's tree: the folder with its worktrees, or the user's own checkout.
    pub tree: PathBuf,
    /// The part of the tree that the process works in.
    pub work: PathBuf,
    /// The paths that git must write to commit in the tree.
    pub git: Vec<PathBuf>,
    /// The process may only read `work` and `git`.
    pub is_read_only: bool,
    /// The run's folder, which holds scripts and status files. It is always writable.
    pub run_folder: PathBuf,
    /// More paths to write and read, even if they are hidden from other processes.
    pub writable: Vec<PathBuf>,
    /// More paths to read, even if they are hidden from other processes.
    pub readable: Vec<PathBuf>,
    /// Files that the process sees in place of others.
    pub file_mounts: Vec<FileMount>,
    /// The process has the network in spite of `sandbox.network: false`.
    pub has_network: bool,
}

/// Confines the processes of one run.
#[async_trait]
pub(crate) trait Sandbox: Send + Sync {
    /// Like [`Supervisor::run`], but the job can touch only what `access` allows.
    async fn run(
        &self,
        supervisor: &Supervisor,
        job: Job<'_>,
        access: &Access,
        output: [&mut Capture; 2],
        cancel: &CancellationToken,
    ) -> io::Result<Ending>;

    /// Reads the output of a process that failed in `cwd`. If the sandbox refused something, names
    /// it and the setting that would allow it.
    fn explain(&self, _output: &str, _cwd: &Path, _access: &Access) -> Option<String> {
        None
    }

    /// Whether bash runs scripts, if they do not run on the host's system.
    fn has_bash(&self) -> Option<bool> {
        None
    }

    /// Frees what the sandbox holds, once the supervisors have ended the run's processes.
    async fn stop(&self, _keep_background: bool) {}
}
