//! Starts every process of a step, either with the user's rights or confined.

use std::collections::BTreeSet;
use std::io;
use std::path::Path;
use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use crate::config::{ChildVariables, Keys};
use crate::git::{Caller, GitGuards, GitWithoutLogin, SharedTree, Tree, writable_for_git};
use crate::process::{Access, Capture, Ending, Job, NODE_OPT_OUT, Sandbox, Supervisor};

/// What the [`Runner`]s of one run share.
pub(crate) struct Launcher {
    /// Runs the pipeline author's commands, whose background processes may outlive the run.
    supervisor: Arc<Supervisor>,
    /// Runs the processes of agents, which all end when the run stops.
    agent_supervisor: Arc<Supervisor>,
    /// The variables of a process that has the user's rights.
    full_environment: ChildVariables,
    /// The variables of a confined process, which include no secrets.
    filtered_environment: ChildVariables,
    sandbox: Option<Arc<dyn Sandbox>>,
    without_login: GitWithoutLogin,
    /// The author's commands and hooks are confined too, because they may run an agent's code.
    confines_authors: bool,
    pub guards: GitGuards,
}

/// Who chose what a process runs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Origin {
    /// A command step, a `setup` or a git hook.
    Author,
    /// A tool hook. The author wrote it, but its processes end with the agents'.
    Hook,
    /// A command that a model chose, or a CLI agent.
    Agent,
}

/// Runs jobs for one step, in its tree and with its rights.
#[derive(Clone)]
pub(crate) struct Runner {
    pub access: Access,
    launcher: Arc<Launcher>,
    origin: Origin,
    git_paths: GitPaths,
    has_opted_out: bool,
}

/// Where a [`Runner`] finds the paths that git writes.
#[derive(Clone)]
enum GitPaths {
    OfTree(SharedTree),
    OfFolder,
    InAccess,
}

impl Launcher {
    pub fn new(
        [supervisor, agent_supervisor]: [Arc<Supervisor>; 2],
        keys: &Keys,
        sandbox: Option<Arc<dyn Sandbox>>,
        without_login: GitWithoutLogin,
        confines_authors: bool,
    ) -> Self {
        Self {
            supervisor,
            agent_supervisor,
            full_environment: keys.child_environment(),
            filtered_environment: keys.agent_environment(&[], &Default::default()),
            sandbox,
            without_login,
            confines_authors,
            guards: GitGuards::default(),
        }
    }

    /// A runner for the author's commands. `tree` is `None` if the run takes no snapshots.
    pub fn runner(self: &Arc<Self>, access: Access, tree: Option<SharedTree>) -> Runner {
        Runner {
            access,
            launcher: self.clone(),
            origin: Origin::Author,
            git_paths: tree.map_or(GitPaths::OfFolder, GitPaths::OfTree),
            has_opted_out: false,
        }
    }

    /// Ends the processes of agents, and also those of the author unless `keep_background` is true.
    pub async fn stop(&self, keep_background: bool) {
        // Without a release, the watchdog kills whatever could not be ended here.
        if self.agent_supervisor.end_all().await.is_ok() {
            self.agent_supervisor.release();
        }
        if keep_background || self.supervisor.end_all().await.is_ok() {
            self.supervisor.release();
        }
        if let Some(sandbox) = &self.sandbox {
            sandbox.stop(keep_background).await;
        }
        self.guards.stop().await;
    }
}

impl Runner {
    pub fn with_origin(self, origin: Origin) -> Self {
        Self { origin, ..self }
    }

    /// Gives jobs the user's rights and the full environment.
    pub fn without_sandbox(self) -> Self {
        Self { has_opted_out: true, ..self }
    }

    /// For a caller that holds the tree's lock, which [`Self::run`] would otherwise wait for.
    pub fn with_locked_tree(mut self, tree: &Tree) -> Self {
        self.access.git = tree.writable_for_git();
        Self { git_paths: GitPaths::InAccess, ..self }
    }

    /// Whether jobs get the filtered environment, and the sandbox if the run has one.
    pub fn is_confined(&self) -> bool {
        !self.has_opted_out && (self.origin == Origin::Agent || self.launcher.confines_authors)
    }

    pub fn is_sandboxed(&self) -> bool {
        self.sandbox().is_some()
    }

    fn sandbox(&self) -> Option<&dyn Sandbox> {
        self.launcher.sandbox.as_deref().filter(|_| self.is_confined())
    }

    /// The variables to give to [`Job::new`].
    pub fn environment(&self) -> &ChildVariables {
        match self.is_confined() {
            true => &self.launcher.filtered_environment,
            false => &self.launcher.full_environment,
        }
    }

    /// Whether bash runs the jobs' scripts.
    pub fn has_bash(&self) -> bool {
        let in_sandbox = self.sandbox().and_then(|sandbox| sandbox.has_bash());
        in_sandbox.unwrap_or_else(|| self.launcher.supervisor.has_bash())
    }

    /// Runs the job. Returns when it exits, even if a background process still holds its output
    /// open.
    pub async fn run(
        &self,
        job: Job<'_>,
        output: [&mut Capture; 2],
        cancel: &CancellationToken,
    ) -> io::Result<Ending> {
        self.guarded(self.run_unguarded(job, output, cancel)).await?
    }

    /// Runs `call`, and then reverts its changes to git's hooks and configuration. An agent's are
    /// reverted even where it has no sandbox.
    pub(super) async fn guarded<T>(&self, call: impl Future<Output = T>) -> io::Result<T> {
        let caller = match self.origin {
            Origin::Agent => Caller::Agent,
            Origin::Author | Origin::Hook if self.is_confined() => Caller::Author,
            Origin::Author | Origin::Hook => Caller::Unconfined,
        };
        let Launcher { guards, supervisor, agent_supervisor, confines_authors, .. } =
            &*self.launcher;
        let has_background = || {
            agent_supervisor.has_background() || (*confines_authors && supervisor.has_background())
        };
        // The future is boxed because it is large, and each caller would hold a copy.
        guards.around(&self.access.tree, caller, has_background, Box::pin(call)).await
    }

    /// Takes the messages about what the guard on git's hooks and configuration has reverted.
    pub fn take_reverted(&self) -> Vec<String> {
        self.launcher.guards.take_messages()
    }

    async fn run_unguarded(
        &self,
        job: Job<'_>,
        output: [&mut Capture; 2],
        cancel: &CancellationToken,
    ) -> io::Result<Ending> {
        let supervisor = match self.origin {
            Origin::Author => &self.launcher.supervisor,
            Origin::Hook | Origin::Agent => &self.launcher.agent_supervisor,
        };
        let Some(sandbox) = self.sandbox() else {
            return supervisor.run(job, output, cancel).await;
        };
        let mut access = self.access.clone();
        match &self.git_paths {
            GitPaths::OfTree(tree) => access.git = tree.lock().await.writable_for_git(),
            GitPaths::OfFolder => access.git = writable_for_git(job.cwd),
            GitPaths::InAccess => {}
        }
        let environment = &self.launcher.without_login.apply(job.environment);
        let job = Job { environment, ends_with_run: self.origin != Origin::Author, ..job };
        let ending = sandbox.run(supervisor, job, &access, output, cancel).await;
        // Waiting for the lock could deadlock with a caller that takes snapshots while the job runs.
        if let GitPaths::OfTree(tree) = &self.git_paths
            && let Ok(tree) = tree.try_lock()
        {
            tree.remove_stale_markers();
        }
        ending
    }

    /// Removes any container. The next job gets a new one.
    pub async fn stop_sandbox(&self) {
        if let Some(sandbox) = self.sandbox() {
            sandbox.stop(true).await;
        }
    }

    /// Reads the output of a job that failed in `cwd`. If the sandbox refused something, names it
    /// and the setting that would allow it.
    pub fn explain(&self, output: &str, cwd: &Path) -> Option<String> {
        let refusal = self.sandbox().and_then(|sandbox| {
            GitWithoutLogin::explain(output).or_else(|| sandbox.explain(output, cwd, &self.access))
        });
        refusal.or_else(|| self.explain_variables(output))
    }

    /// Names the variables that `text` mentions and that jobs do not get.
    pub fn explain_variables(&self, text: &str) -> Option<String> {
        let words: BTreeSet<_> =
            text.split(|it: char| !it.is_alphanumeric() && it != '_').collect();
        let names = self.launcher.full_environment.keys();
        let withheld = names.filter(|name| !self.environment().contains_key(*name));
        let mentioned: Vec<_> =
            withheld.filter_map(|name| name.to_str()).filter(|name| words.contains(name)).collect();
        (!mentioned.is_empty()).then(|| {
            format!(
                "the sandbox withholds ${}: name it in `pass_env`, or set {NODE_OPT_OUT}",
                mentioned.join(" and $")
            )
        })
    }
}
