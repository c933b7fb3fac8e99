//! A worker: resumes runs from the shared store as Temporal assigns them.
//!
//! An activity needs nothing that an earlier one left on this machine, so any worker can take any run.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock, PoisonError, Weak};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use tokio_util::sync::CancellationToken;

use crate::cluster::temporal::{ActivityHandler, ActivityOutput};
use crate::cluster::worker_activity::WorkerActivity;
use crate::cluster::{connect_as, worker_files};
use crate::config::{BadInput, Risk};
use crate::machine::State;
use crate::machine::limits::{self, Work};
use crate::model::{Event, EventRecord, Pause, PauseKind, RunId, RunStatus, Stop};
use crate::report::Summary;
use crate::runtime::journal::Journal;
use crate::runtime::open::{self, MAX_CONSECUTIVE_CRASHES, is_ready_to_resume, lock_run};
use crate::runtime::remote::{self, WorkerContext, WorkerOptions};
use crate::runtime::workspace_setup::canonical_home;
use crate::runtime::{Engine, Error, Observer, Options, child_runs, now, on_its_own_thread};
use crate::store::StoreError;

/// How long to wait for another worker's lock before stealing the lease. Temporal has already taken
/// the run from that worker, which may be frozen.
const WORKER_LOCK_TIMEOUT: Duration = Duration::from_secs(2);
/// How long to wait for the lock of `answer`, `resume` or `cancel`. They hold a run while they
/// reach Temporal or cancel its child runs.
const COMMAND_LOCK_TIMEOUT: Duration = Duration::from_secs(30);
/// A run that cannot be opened pauses only after this many attempts, because another worker may
/// have the key or the access that this one lacks.
const MAX_ATTEMPTS_TO_OPEN: u32 = 4;

struct Worker {
    engine: Engine,
    options: WorkerOptions,
    /// The folder that holds the runs' worktrees. The worker empties it when it starts.
    folder: PathBuf,
    /// One mutex for each run, because a worker that was frozen may be given a run that it still has.
    run_mutexes: Mutex<HashMap<RunId, Weak<tokio::sync::Mutex<()>>>>,
}

struct NoObserver;

impl Observer for NoObserver {
    fn recorded(&self, _: &[EventRecord], _: &State) {}
}

/// Runs a worker until it has drained. `on_ready` is given the name of the task queue.
pub(super) async fn run(
    engine: &Engine,
    options: WorkerOptions,
    on_ready: impl FnOnce(&str),
) -> Result<(), Error> {
    let loaded = engine.configure(options.config.as_deref(), None)?;
    if options.config.is_none() {
        // Each run brings its own configuration, so only the servers and the keys are the project's.
        engine.services()?;
        engine.require_trust(&loaded, |setting| setting.risk == Risk::SuppliesKeys).await?;
    }
    let mut engine = engine.with_services_of(&loaded.config)?;
    let client = connect_as(&engine, &options.name).await?;
    let folder = canonical_home(&engine)?.join("worker/worktrees");
    let _folder_lock = worker_files::claim_folder(&folder)?;
    engine.worker_context = Some(Arc::new(WorkerContext { env_files: loaded.env_files }));
    engine.extensions.interviewer = None;
    on_ready(&remote::temporal_settings(&engine)?.task_queue);

    let (max_runs, draining) = (options.max_runs, options.draining.clone());
    let worker = Arc::new(Worker { engine, options, folder, run_mutexes: Mutex::default() });
    client.poll(Arc::new(worker), max_runs, draining.cancelled()).await.map_err(|why| {
        let message = format!("Temporal has refused the worker: {why}");
        BadInput::new(message, "check `temporal` in orchestra.yaml").into()
    })
}

#[async_trait]
impl ActivityHandler for Arc<Worker> {
    async fn handle(
        &self,
        run: RunId,
        attempt: u32,
        lost: CancellationToken,
    ) -> Result<ActivityOutput, String> {
        // The id becomes part of a path, so refuse anything that could leave the folder.
        if run.0.is_empty() || !run.0.chars().all(|c| c.is_ascii_alphanumeric()) {
            return Ok(ActivityOutput { is_over: true, ..ActivityOutput::default() });
        }
        let run_guard = self.mutex_of(&run).lock_owned().await;
        let (sender, result) = tokio::sync::oneshot::channel();
        let worker = self.clone();
        let started = on_its_own_thread(async move || {
            let output = worker.run_activity(&run, attempt, lost).await;
            let output = output.map_err(|error| error.to_string());
            if let Err(why) = &output {
                worker.log(&format!("run {run} is released: {why}"));
            }
            drop(run_guard);
            let _ = sender.send(output);
        });
        started.map_err(|why| why.to_string())?;
        result.await.map_err(|_| "the run's thread has died".to_owned())?
    }
}

impl Worker {
    fn log(&self, line: &str) {
        (self.options.log)(line);
    }

    fn mutex_of(&self, run: &RunId) -> Arc<tokio::sync::Mutex<()>> {
        let mut mutexes = self.run_mutexes.lock().unwrap_or_else(PoisonError::into_inner);
        mutexes.retain(|_, mutex| mutex.strong_count() > 0);
        let mutex = mutexes.get(run).and_then(Weak::upgrade).unwrap_or_default();
        mutexes.insert(run.clone(), Arc::downgrade(&mutex));
        mutex
    }

    /// Locks the run, drives it if it has work to do, and says what its workflow should wait for.
    async fn run_activity(
        &self,
        run: &RunId,
        attempt: u32,
        lost: CancellationToken,
    ) -> Result<ActivityOutput, Error> {
        let locked = match self.open_journal(run, &lost) {
            // Do not retry a damaged log: it is the same for every worker.
            Err(Error::Store(error @ StoreError::Damaged(_))) => {
                self.log(&format!("run {run} is given up: {error}"));
                None
            }
            locked => locked?,
        };
        let Some(mut journal) = locked else {
            return Ok(ActivityOutput { is_over: true, ..ActivityOutput::default() });
        };
        // A retry reports every child run again, because the crash may have kept them from Temporal.
        let reported =
            if attempt == 1 { journal.state.remote_items.clone() } else { Default::default() };
        catch_up(&mut journal).await?;
        let wakes_at = Arc::new(OnceLock::new());
        let state = if is_ready_to_resume(&journal.state) {
            let activity = WorkerActivity::new(self.options.draining.clone(), wakes_at.clone());
            match self.drive(journal, activity, lost).await {
                Err(error @ (Error::BadInput(_) | Error::Store(StoreError::File { .. })))
                    if attempt >= MAX_ATTEMPTS_TO_OPEN =>
                {
                    self.pause_unopenable(run, &error).await?
                }
                driven => driven?,
            }
        } else {
            journal.release().1
        };
        self.log(&status_line(run, &state));

        let wakes_at = match state.stop.as_ref().and_then(Stop::pause_kind) {
            Some(PauseKind::Timer | PauseKind::Items) => wakes_at.get().copied(),
            Some(PauseKind::Answer) => state.answer_deadline(),
            _ => is_ready_to_resume(&state).then(now),
        };
        let parent = if state.is_left_to_workers() {
            None
        } else {
            state.item_of().cloned().zip(state.settings.remote.clone())
        };
        let new_children =
            state.remote_items.iter().filter(|(scope, child)| reported.get(*scope) != Some(child));
        Ok(ActivityOutput {
            is_over: state.has_ended() || parent.is_some(),
            wake_in_ms: wakes_at.map(|time| time.since(now()).as_millis() as u64),
            items: new_children.map(|(_, child)| child.clone()).collect(),
            parent,
        })
    }

    /// Locks the run and reads its log. Returns `None` if it is deleted, or is not for workers.
    fn open_journal(
        &self,
        run: &RunId,
        lost: &CancellationToken,
    ) -> Result<Option<Journal>, Error> {
        let (history, began) = (self.engine.history()?, Instant::now());
        let lock = loop {
            let Some(Summary { status, remote: Some(remote), .. }) = history.store.summary(run)?
            else {
                return Ok(None);
            };
            let is_on_a_worker = status == RunStatus::Running && remote.waits.is_none();
            let timeout = if is_on_a_worker { WORKER_LOCK_TIMEOUT } else { COMMAND_LOCK_TIMEOUT };
            // If this worker was frozen and has lost the activity, it must not steal the lease.
            if lost.is_cancelled() {
                break None;
            } else if let Some(lock) = history.store.try_lock(run)? {
                break Some(lock);
            } else if began.elapsed() >= timeout {
                break history.store.steal_lease(run)?;
            }
        };
        let lock = lock.ok_or_else(|| Error::Locked(run.clone()))?;
        Ok(Some(Journal::reopen(history, lock, run.clone())?))
    }

    async fn pause_unopenable(&self, run: &RunId, error: &Error) -> Result<State, Error> {
        let history = self.engine.history()?;
        let lock = lock_run(&history.store, run)?;
        let mut journal = Journal::reopen(history, lock, run.clone())?;
        let message = format!("{} cannot continue it: {error}", self.options.name);
        record_pause(&mut journal, Pause { kind: PauseKind::Worker, message }).await?;
        Ok(journal.release().1)
    }

    async fn drive(
        &self,
        mut journal: Journal,
        activity: WorkerActivity,
        lost: CancellationToken,
    ) -> Result<State, Error> {
        let engine = self.engine.clone();
        let (id, folder) = (journal.run.clone(), self.folder.join(&journal.run.0));
        let is_child_run = journal.state.item_of().is_some();
        let workspace =
            worker_files::check_out(&engine, &self.options.name, &mut journal, &folder).await?;
        let interrupt = async {
            lost.run_until_cancelled(self.options.stopping.cancelled()).await;
            RunStatus::Interrupted
        };
        let driven = async {
            let run = open::resume(&engine, journal, None, &Options::default()).await?;
            let run = run.ok_or_else(|| Error::Locked(id.clone()))?;
            for notice in run.notices() {
                self.log(&format!("run {id}: {}", run.redactor().text(notice)));
            }
            let run = run.on_worker(Box::new(activity));
            Ok(run.drive(Arc::new(NoObserver), interrupt).await?.state)
        };
        let state = driven.await;
        if let Some(workspace) = workspace
            && let Err(error) = workspace.remove_from_worker(is_child_run).await
        {
            self.log(&format!("run {id} has left files: {error}"));
        }
        let _ = std::fs::remove_dir_all(folder);
        state
    }
}

fn status_line(run: &RunId, state: &State) -> String {
    let Summary { pipeline, status, pause, remote, .. } = Summary::of(state);
    let why = pause.map(|pause| pause.message).or(remote.and_then(|remote| remote.waits));
    let why = why.map(|why| format!(": {why}")).unwrap_or_default();
    match state.item_of() {
        // A child run that reaches its end has succeeded, whatever the item's own outcome.
        Some(parent) if status == RunStatus::Succeeded => {
            format!("run {run}, an item of run {parent}, ended")
        }
        Some(parent) => format!("run {run}, an item of run {parent}, {status}{why}"),
        None => format!("run {run} of {pipeline} {status}{why}"),
    }
}

/// Records what happened while no worker had the run, and pauses the run if it must not continue.
async fn catch_up(journal: &mut Journal) -> Result<(), StoreError> {
    if journal.state.stop.is_none() {
        journal.add(now(), Event::RunStopped(Stop::new(RunStatus::Interrupted)))?;
    }
    let child_pauses = copy_back_stopped_children(journal).await?;
    journal.commit().await?;
    if !is_ready_to_resume(&journal.state) {
        return Ok(());
    }
    let is_budget =
        |pause: &Pause| matches!(pause.kind, PauseKind::Cost | PauseKind::Tokens | PauseKind::Time);
    if child_pauses.iter().any(is_budget) {
        // Check again, because the budget may have been raised since that child run was created.
        let shared = child_runs::with_shared_usage(journal).await?;
        let state = shared.as_ref().unwrap_or(&journal.state);
        if let Err(pause) = limits::check(state, Work::ModelCall, now()) {
            return record_pause(journal, pause).await;
        }
    }
    let needs_a_person =
        |pause: &Pause| matches!(pause.kind, PauseKind::Account | PauseKind::Worker);
    if let Some(pause) = child_pauses.into_iter().find(needs_a_person) {
        return record_pause(journal, pause).await;
    }
    let crashes = journal.state.consecutive_crashes;
    if crashes >= MAX_CONSECUTIVE_CRASHES {
        let message = format!("{crashes} workers in a row have stopped on the same work");
        return record_pause(journal, Pause { kind: PauseKind::Worker, message }).await;
    }
    Ok(())
}

/// Copies in the records of each child run that has stopped. Returns the pauses among those stops.
async fn copy_back_stopped_children(journal: &mut Journal) -> Result<Vec<Pause>, StoreError> {
    if journal.state.remote_items.is_empty() {
        return Ok(Vec::new());
    }
    let project = journal.run.project_of_items();
    let children = journal.writer.call(move |store| store.runs(Some(&project), None)).await?;
    let summaries: HashMap<_, _> =
        children.into_iter().filter_map(|child| Some((child.id, child.summary?))).collect();
    let (mut pauses, mut stopped) = (Vec::new(), Vec::new());
    for (scope, child) in &journal.state.remote_items {
        let summary = summaries.get(child);
        if summary.is_none_or(|summary| summary.status != RunStatus::Running) {
            pauses.extend(summary.and_then(|summary| summary.pause.clone()));
            stopped.push(*scope);
        }
    }
    child_runs::copy_back(journal, &stopped).await?;
    Ok(pauses)
}

async fn record_pause(journal: &mut Journal, pause: Pause) -> Result<(), StoreError> {
    journal.add(now(), Event::RunStopped(Stop::paused(pause)))?;
    journal.commit().await.map(drop)
}
