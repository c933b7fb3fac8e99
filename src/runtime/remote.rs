//! Submits runs to workers, through the traits that `cluster` implements.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::LocalBoxFuture;
use tokio_util::sync::CancellationToken;

use crate::config::{BadInput, TemporalSection};
use crate::machine::{Input, Machine, Moment, State};
use crate::model::{Event, EventRecord, Pause, RunId, RunStatus, Timestamp};
use crate::runtime::journal::Journal;
use crate::runtime::{Engine, Error, Finished, Observer, now};
use crate::store::{Head, StoreError, StoreWriter};

/// The hint for a user whose build lacks the feature `cluster`.
pub(crate) const INSTALL_CLUSTER_HINT: &str =
    "install it with the feature `cluster`: cargo install --locked --path . --features cluster";

/// How often a submitter reads the log of a run that workers drive.
const FOLLOW_INTERVAL: Duration = Duration::from_millis(200);

/// What the feature `cluster` adds to an engine.
#[async_trait]
pub(crate) trait ClusterBackend: Send + Sync {
    /// Connects to the scheduler that the engine's configuration names.
    async fn connect(&self, engine: &Engine) -> Result<Box<dyn Scheduler>, BadInput>;

    /// Runs a worker until it has drained. `on_ready` is given the name of the task queue.
    fn run_worker<'a>(
        &self,
        engine: &'a Engine,
        options: WorkerOptions,
        on_ready: Box<dyn FnOnce(&str) + 'a>,
    ) -> LocalBoxFuture<'a, Result<(), Error>>;
}

/// A connection to the service that assigns runs to workers.
#[async_trait]
pub(crate) trait Scheduler: Send + Sync {
    /// Asks that some worker look at the run. Repeating the request is harmless.
    async fn wake(&self, run: &RunId, task_queue: &str) -> Result<(), String>;
}

/// The decisions that a worker makes for the driver of one of its runs.
pub(crate) trait WorkerPolicy: Send + Sync {
    /// Returns a pause if the worker should release the run. It may add events to the journal.
    ///
    /// `next_wake` is when the first sleeping step wakes.
    fn should_release(
        &self,
        journal: &mut Journal,
        machine: &Machine,
        are_all_steps_asleep: bool,
        next_wake: Option<Timestamp>,
    ) -> Result<Option<Pause>, StoreError>;

    /// Returns the event to record in place of a step's event, or a pause to cancel every step with.
    fn filter_event(&mut self, event: Box<Event>) -> Result<Option<Box<Event>>, Pause>;

    /// Returns false once the run's files cannot be saved, so that no step may count as finished.
    fn can_save_work(&self) -> bool;
}

#[cfg_attr(not(feature = "cluster"), expect(dead_code))]
pub(crate) struct WorkerOptions {
    pub name: String,
    pub config: Option<PathBuf>,
    pub max_runs: usize,
    /// Once cancelled, the worker takes no new run, and releases each run when its calls finish.
    pub draining: CancellationToken,
    /// Once cancelled, the worker interrupts its runs at once.
    pub stopping: CancellationToken,
    /// Prints a line for the operator.
    pub log: Box<dyn Fn(&str) + Send + Sync>,
}

/// What a worker uses in place of the submitter's own settings.
pub(crate) struct WorkerContext {
    pub env_files: Vec<PathBuf>,
}

fn cluster_of(engine: &Engine) -> Result<&dyn ClusterBackend, BadInput> {
    let missing = || BadInput::new("this build of Orchestra has no workers", INSTALL_CLUSTER_HINT);
    engine.cluster.as_deref().ok_or_else(missing)
}

pub(crate) fn temporal_settings(engine: &Engine) -> Result<TemporalSection, BadInput> {
    Ok(engine.services()?.temporal.clone().unwrap_or_default())
}

pub(crate) async fn connect(engine: &Engine) -> Result<Box<dyn Scheduler>, BadInput> {
    cluster_of(engine)?.connect(engine).await
}

/// Checks that both the scheduler and the shared store can be reached.
pub(crate) async fn check_workers(engine: &Engine) -> Result<(), Error> {
    connect(engine).await?;
    engine.open_store().map(drop)
}

/// Runs a worker until it has drained. `on_ready` is given the name of the task queue.
pub(crate) async fn run_worker(
    engine: &Engine,
    options: WorkerOptions,
    on_ready: impl FnOnce(&str),
) -> Result<(), Error> {
    cluster_of(engine)?.run_worker(engine, options, Box::new(on_ready)).await
}

/// Wakes the workflow of a cancelled run, so that it ends. A failure only leaves it idle.
pub(crate) async fn tell_workers(engine: &Engine, run: &RunId, state: &State) {
    if let Some(task_queue) = &state.settings.remote
        && let Ok(scheduler) = connect(engine).await
    {
        let _ = scheduler.wake(run, task_queue).await;
    }
}

/// A run that was started, resumed or forked here, and that workers will drive.
pub(super) struct Submission {
    pub journal: Journal,
    pub machine: Machine,
    pub scheduler: Box<dyn Scheduler>,
    pub observers: Vec<Arc<dyn Observer>>,
}

impl Submission {
    /// Records the first input and wakes a worker. Given an `interrupt`, it then follows the log
    /// until the run stops or the interrupt comes.
    pub async fn send(
        self,
        first_input: Input,
        interrupt: Option<impl Future<Output = RunStatus>>,
    ) -> Result<Finished, Error> {
        let Self { mut journal, machine, scheduler, observers } = self;
        let resumption = match first_input {
            Input::Resume(resumption) => Some(resumption),
            _ => None,
        };
        let moment = Moment { now: now(), random: 0.0 };
        journal.decide(&machine, Input::HandOver(resumption), moment).await?;
        let records = journal.commit().await?;
        let (folder, writer, head) = (journal.folder(), journal.writer.clone(), journal.head);
        let (run, mut state) = journal.release();

        let task_queue = state.settings.remote.clone().unwrap_or_default();
        scheduler
            .wake(&run, &task_queue)
            .await
            .map_err(|why| Error::SubmitFailed(run.clone(), why))?;
        for observer in &observers {
            observer.recorded(&records, &state);
        }
        let followed = match interrupt {
            None => Ok(()),
            Some(interrupt) => tokio::select! {
                followed = follow(&writer, &run, head, &mut state, &observers) => followed,
                _ = interrupt => Ok(()),
            },
        };
        for observer in &observers {
            observer.stopped();
        }
        followed.map_err(|error| Error::FollowFailed(run.clone(), error))?;
        Ok(Finished::new(run, state, folder))
    }
}

/// Shows the observers each record after `head`, until workers have nothing more to do.
async fn follow(
    writer: &StoreWriter,
    run: &RunId,
    mut head: Head,
    state: &mut State,
    observers: &[Arc<dyn Observer>],
) -> Result<(), StoreError> {
    while state.is_left_to_workers() {
        tokio::time::sleep(FOLLOW_INTERVAL).await;
        let run = run.clone();
        let read = writer.call(move |store| {
            let mut records = Vec::<EventRecord>::new();
            let head = store.read(&run, head, |record| records.push(record))?;
            Ok((head, records))
        });
        let (new_head, records) = read.await?;
        head = new_head;
        state.apply_all(&records);
        for observer in observers {
            observer.recorded(&records, state);
            observer.tick(state);
        }
    }
    Ok(())
}
