//! The runs that the server drives, each on a thread of its own, and the queue of those that wait
//! for a free slot.
//!
//! A queued run is recorded as paused, and holds no lock. So the queue survives a restart of the
//! server, and `cancel` and `resume` work on a queued run from any process.

use std::collections::{HashMap, HashSet, VecDeque};
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use axum::http::StatusCode;
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::task::TaskTracker;

use super::{ApiError, Server};
use crate::model::{EventRecord, Pause, PauseKind, RunId, RunStatus, Timestamp};
use crate::report::Summary;
use crate::service::{
    Error, Finished, ListedRun, Observer, Run, RuntimeError, Service, State, now, on_its_own_thread,
};

/// Limits how many runs are opened at once, because each may clone a repository or start MCP servers.
const MAX_CONCURRENT_OPENS: usize = 4;

/// Limits how many runs the server drives at once, and queues the others.
pub(super) struct RunQueue {
    /// The name that marks a run as owned by this server.
    name: String,
    /// New runs go to workers.
    pub is_remote: bool,
    queue_state: Mutex<QueueState>,
    open_permits: Arc<Semaphore>,
    threads: TaskTracker,
    runtime: Handle,
}

#[derive(Default)]
struct QueueState {
    free_slots: usize,
    queue: VecDeque<RunId>,
    /// The runs in `queue`, and those that are about to enter it or have just left it.
    queued: HashSet<RunId>,
    /// Why a queued run could not be resumed.
    resume_errors: HashMap<RunId, String>,
}

pub(super) struct Opened {
    pub run: RunId,
    pub warnings: Vec<String>,
}

/// The right to drive one run. Dropping it frees the slot, even if the run's thread panics.
struct RunSlot(Arc<Server>);

impl Drop for RunSlot {
    fn drop(&mut self) {
        self.0.scheduler.queue_state().free_slots += 1;
        self.0.fill_slots();
    }
}

/// Calls its function once, when the run's first events are committed.
struct OnFirstCommit<F>(Mutex<Option<F>>);

impl<F: FnOnce() + Send> Observer for OnFirstCommit<F> {
    fn recorded(&self, _: &[EventRecord], _: &State) {
        let callback = self.0.lock().ok().and_then(|mut callback| callback.take());
        if let Some(callback) = callback {
            callback();
        }
    }
}

impl RunQueue {
    pub fn new(name: String, slots: usize, is_remote: bool) -> Self {
        let queue_state = QueueState { free_slots: slots, ..QueueState::default() };
        let open_permits = Arc::new(Semaphore::new(MAX_CONCURRENT_OPENS));
        Self {
            name,
            is_remote,
            queue_state: queue_state.into(),
            open_permits,
            threads: TaskTracker::new(),
            runtime: Handle::current(),
        }
    }

    fn queue_state(&self) -> MutexGuard<'_, QueueState> {
        self.queue_state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn has_queued(&self, run: &RunId) -> bool {
        self.queue_state().queued.contains(run)
    }

    pub fn resume_error(&self, run: &RunId) -> Option<String> {
        self.queue_state().resume_errors.get(run).cloned()
    }

    pub async fn drain(&self) {
        self.threads.close();
        self.threads.wait().await;
    }
}

impl Server {
    /// Queues the unfinished runs of an earlier server for this project, oldest first.
    pub(super) fn recover(self: &Arc<Self>) -> Result<(), Error> {
        for ListedRun { id: run, summary, .. } in self.service.list_runs(true)?.into_iter().rev() {
            let Some(summary) = summary else { continue };
            if summary.server.as_ref() != Some(&self.scheduler.name) {
                continue;
            }
            if summary.status == RunStatus::Interrupted || summary.is_paused_for(PauseKind::Queue) {
                (self.say)(&format!("run {run} is picked up again"));
                self.enqueue(run);
            } else if summary.is_paused_for(PauseKind::Answer)
                && let Ok(loaded) = self.service.load_run(&run.0, |_| {})
                && let Some(deadline) = loaded.state.answer_deadline()
            {
                self.wake_at(deadline, run);
            }
        }
        Ok(())
    }

    /// Opens a run, and returns once its first events are committed. The run then continues on its
    /// own thread, or waits in the queue.
    pub(super) async fn launch(
        self: &Arc<Self>,
        open: impl AsyncFnOnce(&Service) -> Result<Run, ApiError> + Send + 'static,
    ) -> Result<Opened, ApiError> {
        let permit = self
            .scheduler
            .open_permits
            .clone()
            .acquire_owned()
            .await
            .map_err(ApiError::internal)?;
        if self.stopping.is_cancelled() {
            return Err(ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "the server is stopping"));
        }
        let (sender, mut replies) = tokio::sync::mpsc::unbounded_channel();
        self.spawn_thread(async move |server| {
            let reply = sender.clone();
            if let Err(error) =
                server.open_and_drive(open, permit, move |it| _ = reply.send(Ok(it))).await
            {
                let _ = sender.send(Err(error));
            }
        })
        .map_err(ApiError::internal)?;
        replies
            .recv()
            .await
            .unwrap_or_else(|| Err(ApiError::internal("the run could not be started")))
    }

    async fn open_and_drive(
        self: &Arc<Self>,
        open: impl AsyncFnOnce(&Service) -> Result<Run, ApiError>,
        permit: OwnedSemaphorePermit,
        reply: impl FnOnce(Opened) + Send + 'static,
    ) -> Result<(), ApiError> {
        let run = open(&self.service).await?;
        let (id, warnings) =
            (run.id().clone(), run.notices().iter().map(|it| run.redactor().text(it).into_owned()));
        let opened = Opened { run: id.clone(), warnings: warnings.collect() };
        if run.is_for_workers() {
            return Ok(self.drive(run.detached(), || {}).await.map(|()| reply(opened))?);
        } else if let Some(_slot) = self.take_slot(&id) {
            drop(permit);
            return Ok(self.drive(run, move || reply(opened)).await?);
        }
        let message = "it waits for a place among the runs of `orchestra serve`".to_owned();
        let deferred =
            self.drive(run.deferred(Pause { kind: PauseKind::Queue, message }), || {}).await;
        self.enqueue(id);
        Ok(deferred.map(|()| reply(opened))?)
    }

    /// If no slot is free, marks the run as queued and returns `None`.
    fn take_slot(self: &Arc<Self>, run: &RunId) -> Option<RunSlot> {
        let mut queue_state = self.scheduler.queue_state();
        if queue_state.free_slots == 0 {
            queue_state.queued.insert(run.clone());
            return None;
        }
        queue_state.free_slots -= 1;
        Some(RunSlot(self.clone()))
    }

    fn enqueue(self: &Arc<Self>, run: RunId) {
        let mut queue_state = self.scheduler.queue_state();
        queue_state.queued.insert(run.clone());
        if !queue_state.queue.contains(&run) {
            queue_state.queue.push_back(run);
        }
        drop(queue_state);
        self.fill_slots();
    }

    fn fill_slots(self: &Arc<Self>) {
        while let Some(run) = self.dequeue() {
            let (slot, id) = (RunSlot(self.clone()), run.clone());
            let started = self.spawn_thread(async move |server| {
                let _slot = slot;
                server.resume_queued(&id).await;
            });
            if let Err(error) = started {
                self.leave_queue(&run);
                (self.say)(&format!("run {run} cannot continue: {error}"));
            }
        }
    }

    /// Takes the first run from the queue, and reserves a slot for it.
    fn dequeue(&self) -> Option<RunId> {
        let mut queue_state = self.scheduler.queue_state();
        if queue_state.free_slots == 0 || self.stopping.is_cancelled() {
            return None;
        }
        let run = queue_state.queue.pop_front()?;
        queue_state.free_slots -= 1;
        Some(run)
    }

    fn leave_queue(&self, run: &RunId) {
        let mut queue_state = self.scheduler.queue_state();
        if !queue_state.queue.contains(run) {
            queue_state.queued.remove(run);
        }
    }

    async fn resume_queued(self: &Arc<Self>, id: &RunId) {
        let mut resumed = self.service.resume_queued(id).await;
        // Retry, because `steer` and `cancel` lock a run briefly. A process that locks the run to
        // drive it changes its status, which ends the loop.
        while matches!(resumed, Err(Error::Runtime(RuntimeError::Locked(_))))
            && !self.stopping.is_cancelled()
            && self.still_waits(id)
        {
            tokio::time::sleep(Duration::from_millis(200)).await;
            resumed = self.service.resume_queued(id).await;
        }
        match resumed {
            Ok(Some(run)) => _ = self.drive(run, || {}).await,
            Ok(None) | Err(Error::Runtime(RuntimeError::Locked(_))) => {}
            Err(error) => {
                (self.say)(&format!("run {id} cannot continue: {error}"));
                self.scheduler
                    .queue_state()
                    .resume_errors
                    .insert(id.clone(), format!("it cannot continue: {error}"));
            }
        }
        self.leave_queue(id);
    }

    fn still_waits(&self, run: &RunId) -> bool {
        let summary = self.service.summary(run).ok().flatten();
        summary.is_some_and(|it| matches!(it.status, RunStatus::Paused | RunStatus::Interrupted))
    }

    async fn drive(
        self: &Arc<Self>,
        run: Run,
        on_first_commit: impl FnOnce() + Send + 'static,
    ) -> Result<(), Error> {
        let id = run.id().clone();
        self.scheduler.queue_state().resume_errors.remove(&id);
        let interrupt = async {
            self.stopping.cancelled().await;
            RunStatus::Interrupted
        };
        let finished =
            run.drive(Arc::new(OnFirstCommit(Mutex::new(Some(on_first_commit)))), interrupt).await;
        let Finished { state, export_error, .. } =
            finished.inspect_err(|error| (self.say)(&error.to_string()))?;
        let summary = Summary::of(&state);
        let why = summary.pause.as_ref().map(|it| format!(": {}", it.message)).unwrap_or_default();
        (self.say)(&format!("run {id} of {} {}{why}", summary.pipeline, summary.status));
        if let Some(why) = export_error {
            (self.say)(&format!("run {id} is not mirrored whole: {why}"));
        }
        if summary.is_paused_for(PauseKind::Answer)
            && let Some(deadline) = state.answer_deadline()
        {
            self.wake_at(deadline, id);
        }
        Ok(())
    }

    /// Queues the run again when its gate times out. A run that waits at a gate has no thread.
    fn wake_at(self: &Arc<Self>, deadline: Timestamp, run: RunId) {
        let server = self.clone();
        self.scheduler.runtime.spawn(async move {
            // Sleep in short steps, because a sleep does not count time while the machine is suspended.
            while now() < deadline {
                tokio::time::sleep(deadline.since(now()).min(Duration::from_secs(30))).await;
            }
            server.enqueue(run);
        });
    }

    fn spawn_thread(
        self: &Arc<Self>,
        job: impl AsyncFnOnce(&Arc<Self>) + Send + 'static,
    ) -> io::Result<()> {
        let (server, tracked) = (self.clone(), self.scheduler.threads.token());
        on_its_own_thread(async move || {
            let _tracked = tracked;
            job(&server).await
        })
    }
}
