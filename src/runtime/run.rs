//! A run that is ready to drive: sets up its driver, and cleans up after it.

use std::path::PathBuf;
use std::sync::Arc;

use imbl::Vector;
use tokio::sync::{mpsc, watch};
use tracing::Instrument;

use crate::agent::DriverHandle;
use crate::config::BadInput;
use crate::env::RunContext;
use crate::export::Mirror;
use crate::machine::{Input, Machine, State};
use crate::model::{Pause, Redactor, RunId, RunStatus, ScopeId, Stop};
use crate::runtime::Error;
use crate::runtime::dispatch::Dispatcher;
use crate::runtime::driver::{Driver, Observer, Tracking};
use crate::runtime::interviews::Interviews;
use crate::runtime::journal::Journal;
use crate::runtime::mcp_servers::McpServers;
use crate::runtime::remote::{Submission, WorkerPolicy};
use crate::runtime::stop_tokens::StopTokens;
use crate::runtime::wiring::{ExecutionTarget, LocalResources, PreparedRun};
use crate::runtime::workspace_setup::discard;
use crate::store::{RunFolder, StoreError};

/// A run that this process has locked and prepared. Only `builder::build_run` makes one.
pub(crate) struct Run {
    journal: Journal,
    prepared: PreparedRun,
    first_input: Input,
    deferral: Option<Pause>,
    worker: Option<Box<dyn WorkerPolicy>>,
    is_detached: bool,
}

pub(crate) struct Finished {
    pub run: RunId,
    pub state: State,
    pub folder: PathBuf,
    /// Each repository's name, and how its files differ from the base.
    pub diffstats: Vec<(String, String)>,
    /// Why CXDB lacks some of the run's records, if it does.
    pub export_error: Option<String>,
}

impl Finished {
    pub fn new(run: RunId, state: State, folder: PathBuf) -> Self {
        Self { run, state, folder, diffstats: Vec::new(), export_error: None }
    }
}

impl Run {
    pub(super) fn new(journal: Journal, prepared: PreparedRun, first_input: Input) -> Self {
        Self { journal, prepared, first_input, deferral: None, worker: None, is_detached: false }
    }

    /// Makes [`Self::drive`] record the first input and then pause, before any step acts.
    pub fn deferred(self, pause: Pause) -> Self {
        Self { deferral: Some(pause), ..self }
    }

    /// Makes [`Self::drive`] return as soon as a remote run has been submitted to the workers.
    pub fn detached(self) -> Self {
        Self { is_detached: true, ..self }
    }

    #[cfg(feature = "cluster")]
    pub fn on_worker(self, policy: Box<dyn WorkerPolicy>) -> Self {
        Self { worker: Some(policy), ..self }
    }

    pub fn is_for_workers(&self) -> bool {
        matches!(self.prepared.target, ExecutionTarget::Workers(_))
    }

    pub fn id(&self) -> &RunId {
        &self.journal.run
    }

    /// Warnings for the user to read before the first step.
    pub fn notices(&self) -> &[String] {
        &self.prepared.notices
    }

    pub fn redactor(&self) -> &Redactor {
        &self.prepared.redactor
    }

    /// Drives the run until it stops. `interrupt` stops it early, with the status that it returns.
    /// For a run on workers, `interrupt` stops only the following of its log.
    pub async fn drive(
        self,
        observer: Arc<dyn Observer>,
        interrupt: impl Future<Output = RunStatus>,
    ) -> Result<Finished, Error> {
        let span = tracing::debug_span!("run", id = %self.id());
        // The future is boxed because it is large, and callers would hold copies on their stacks.
        Box::pin(self.execute(observer, interrupt)).instrument(span).await
    }

    async fn execute(
        self,
        observer: Arc<dyn Observer>,
        interrupt: impl Future<Output = RunStatus>,
    ) -> Result<Finished, Error> {
        let Self { journal, prepared, first_input, deferral, worker, is_detached } = self;
        let PreparedRun { pipeline, redactor, mut observers, target, .. } = prepared;
        observers.insert(0, observer.clone());
        let LocalResources { editors, env, custom_handler, servers, home, interviewer, cxdb } =
            match target {
                ExecutionTarget::Local(resources) => *resources,
                ExecutionTarget::Workers(scheduler) => {
                    let machine = Machine::new(pipeline, Default::default());
                    let submission = Submission { journal, machine, scheduler, observers };
                    return submission.send(first_input, (!is_detached).then_some(interrupt)).await;
                }
            };
        let (sender, messages) = mpsc::unbounded_channel();
        let (steering, steering_receiver) = watch::channel(Vector::new());
        let tokens = StopTokens::default();
        let folder = RunFolder::new(journal.folder(), redactor.clone());
        let handle = DriverHandle {
            run: journal.run.clone(),
            redactor,
            live: Arc::new(move |step, bytes| observer.streamed(step, bytes)),
            steering: steering_receiver,
            messages: sender,
        };
        let (clock, workspace) = (env.clock().clone(), env.git().workspace().cloned());
        let run_context = RunContext {
            pipeline: pipeline.clone(),
            workdir: journal.state.setup.workdir.clone(),
            home: home.canonicalize().unwrap_or(home),
            env,
            folder: folder.clone(),
            driver: handle.clone(),
            winding_down: tokens.winding_down.clone(),
            process_exiting: tokens.process_exiting.clone(),
        };
        folder.mark_running()?;
        let mirror = match cxdb {
            // A child run's records are mirrored once they are in its parent's log.
            Some(target) if journal.state.item_of().is_none() => {
                Some(Mirror::start(target, journal.store().reopener(), journal.run.clone()))
            }
            _ => None,
        };
        let mut driver = Driver {
            journal,
            machine: Machine::new(pipeline, editors),
            dispatcher: Arc::new(Dispatcher { run_context, custom_handler }),
            clock,
            folder,
            workspace,
            observers,
            interviews: Interviews::new(interviewer),
            mirror,
            handle,
            messages,
            steering,
            tokens,
            worker,
            stopping: deferral.map(Stop::paused),
            tracking: Tracking::default(),
        };
        let result = driver.run(first_input, interrupt).await;
        clean_up(driver, servers, result).await
    }
}

/// Ends the run's processes, tidies its worktrees and releases its lock.
async fn clean_up(
    mut driver: Driver,
    servers: McpServers,
    result: Result<(), StoreError>,
) -> Result<Finished, Error> {
    driver.interviews.end();
    // Yield, so that an interviewer that was asking a question can give the terminal back.
    tokio::task::yield_now().await;
    let Driver {
        journal, dispatcher, folder, workspace, observers, mirror, worker, tokens, ..
    } = driver;
    for observer in &observers {
        observer.stopped();
    }
    servers.close().await;
    let RunContext { env, pipeline, .. } = &dispatcher.run_context;
    let status = match (&result, &journal.state.stop) {
        (Ok(()), Some(stop)) => Some(stop.status),
        _ => None,
    };
    let was_cut_short =
        matches!(status, None | Some(RunStatus::Cancelled | RunStatus::Interrupted));
    let keep_background = !was_cut_short && worker.is_none();
    if !keep_background {
        tokens.cancel.cancel();
    }
    env.stop_processes(keep_background).await;
    // `creates` treats a file that is newer than this marker as the user's own.
    if status.is_some() && pipeline.all_nodes().any(|(_, node)| node.creates.is_some()) {
        folder.mark_stopped();
    }

    let is_recorded = journal.is_recorded();
    let mut diffstats = Vec::new();
    if !is_recorded {
        // A fork has its worktree already, and `cleanup` cannot find a run that was never stored.
        discard(workspace.as_deref()).await;
    } else if worker.is_none()
        && let Some(workspace) = &workspace
    {
        if status == Some(RunStatus::Succeeded) {
            for &tree in journal.state.trees.keys() {
                workspace.retire(tree);
            }
            workspace.sweep().await;
        }
        if let Err(error) = workspace.close_repositories().await {
            tracing::warn!(%error, "the run's git branch is not up to date");
        }
        diffstats = workspace.tree(ScopeId::ROOT).lock().await.diffstat().await.unwrap_or_default();
    }
    // Release the lock first, so that no other process has to wait for the mirror.
    let folder = journal.folder();
    let (run, state) = journal.release();
    let export_error = match mirror {
        Some(mirror) => mirror.finish().await,
        None => None,
    };
    match result {
        Ok(()) => Ok(Finished { folder, run, state, diffstats, export_error }),
        Err(error) if is_recorded => Err(Error::CommitFailed(run, error)),
        Err(StoreError::Fenced) if state.origin.is_some() => Err(BadInput::bare(
            "the run to fork from was removed by `cleanup` while the fork was starting",
        )
        .into()),
        Err(error) => Err(error.into()),
    }
}

/// Runs `job` on a new thread with its own Tokio runtime.
///
/// The driver needs its steps on the same thread as itself: that is why events that a step records
/// with no `await` between them share a commit. Opening a run also blocks on the store.
pub(crate) fn on_its_own_thread(job: impl AsyncFnOnce() + Send + 'static) -> std::io::Result<()> {
    let thread = std::thread::Builder::new().name("run".to_owned()).stack_size(8 << 20);
    let body = move || match tokio::runtime::Builder::new_current_thread().enable_all().build() {
        Ok(runtime) => runtime.block_on(job()),
        Err(error) => tracing::error!(%error, "cannot drive a run"),
    };
    thread.spawn(body).map(drop)
}
