//! The runs that the server drives, each on a thread of its own, and those that wait for a place.
//!
//! A run in the queue is paused in its own log, and holds nothing. So the queue outlives the
//! server, and `cancel` and `resume` work on it from anywhere.

use std::collections::{HashMap, HashSet, VecDeque};
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use axum::http::StatusCode;
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::task::TaskTracker;

use super::{Refusal, Server};
use crate::engine::{Engine, Error, Finished, Observer, Options, Run, on_its_own_thread};
use crate::handler::now;
use crate::machine::State;
use crate::model::{Pause, PauseKind, RunId, RunStatus, Timestamp, Turn};
use crate::view::Summary;

/// Opening a run may clone a repository or start MCP servers.
const OPENED_AT_ONCE: usize = 4;

pub(super) struct Runner {
    /// What marks a run as this server's own.
    name: String,
    /// New runs go to workers.
    pub is_remote: bool,
    book: Mutex<Book>,
    openings: Arc<Semaphore>,
    threads: TaskTracker,
    runtime: Handle,
}

#[derive(Default)]
struct Book {
    free_places: usize,
    queue: VecDeque<RunId>,
    /// Those of the queue, and those on their way into it or out of it.
    queued: HashSet<RunId>,
    /// Why a run could not be taken from the queue.
    hindrances: HashMap<RunId, String>,
}

pub(super) struct Opened {
    pub run: RunId,
    pub warnings: Vec<String>,
}

/// Given back however its thread ends.
struct Place(Arc<Server>);

impl Drop for Place {
    fn drop(&mut self) {
        self.0.runner.book().free_places += 1;
        self.0.fill_places();
    }
}

/// Calls once, when the run's first turns are durable.
struct OnRecord<F>(Mutex<Option<F>>);

impl<F: FnOnce() + Send> Observer for OnRecord<F> {
    fn recorded(&self, _: &[Turn], _: &State) {
        self.0.lock().ok().and_then(|mut it| it.take()).into_iter().for_each(|call| call());
    }
}

impl Runner {
    pub fn new(name: String, places: usize, is_remote: bool) -> Self {
        let book = Book { free_places: places, ..Book::default() };
        let openings = Arc::new(Semaphore::new(OPENED_AT_ONCE));
        Self {
            name,
            is_remote,
            book: book.into(),
            openings,
            threads: TaskTracker::new(),
            runtime: Handle::current(),
        }
    }

    fn book(&self) -> MutexGuard<'_, Book> {
        self.book.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn options(&self) -> Options {
        Options { server: Some(self.name.clone()), ..Options::default() }
    }

    pub fn has_queued(&self, run: &RunId) -> bool {
        self.book().queued.contains(run)
    }

    pub fn hindrance(&self, run: &RunId) -> Option<String> {
        self.book().hindrances.get(run).cloned()
    }

    pub async fn drain(&self) {
        self.threads.close();
        self.threads.wait().await;
    }
}

impl Server {
    /// Queues its own runs that an earlier server left, oldest first.
    pub(super) fn recover(self: &Arc<Self>) -> Result<(), Error> {
        let Some(history) = self.engine.history_if_any()? else { return Ok(()) };
        let runs =
            history.runs(true)?.into_iter().rev().filter_map(|it| Some((it.id, it.summary?)));
        for (run, summary) in runs.filter(|(_, it)| it.server.as_ref() == Some(&self.runner.name)) {
            if summary.status == RunStatus::Interrupted || summary.is_paused_for(PauseKind::Queue) {
                (self.say)(&format!("run {run} is picked up again"));
                self.enqueue(run);
            } else if summary.is_paused_for(PauseKind::Answer) {
                let deadline =
                    history.fold(&run, |_| {}).ok().and_then(|(state, _)| state.answer_deadline());
                deadline.into_iter().for_each(|it| self.wake_at(it, run.clone()));
            }
        }
        Ok(())
    }

    /// Opens a run, and returns once that is durable. It then goes on by itself, or waits in the queue.
    pub(super) async fn launch(
        self: &Arc<Self>,
        open: impl AsyncFnOnce(&Engine) -> Result<Run, Refusal> + Send + 'static,
    ) -> Result<Opened, Refusal> {
        let turn = self.runner.openings.clone().acquire_owned().await.map_err(Refusal::internal)?;
        if self.stopping.is_cancelled() {
            return Err(Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "the server is stopping"));
        }
        let (sender, mut replies) = tokio::sync::mpsc::unbounded_channel();
        self.on_a_thread(async move |server| {
            let reply = sender.clone();
            if let Err(refusal) =
                server.open_and_drive(open, turn, move |it| _ = reply.send(Ok(it))).await
            {
                let _ = sender.send(Err(refusal));
            }
        })
        .map_err(Refusal::internal)?;
        replies
            .recv()
            .await
            .unwrap_or_else(|| Err(Refusal::internal("the run could not be started")))
    }

    async fn open_and_drive(
        self: &Arc<Self>,
        open: impl AsyncFnOnce(&Engine) -> Result<Run, Refusal>,
        turn: OwnedSemaphorePermit,
        reply: impl FnOnce(Opened) + Send + 'static,
    ) -> Result<(), Refusal> {
        let run = open(&self.engine).await?;
        let (id, warnings) =
            (run.id().clone(), run.notices().iter().map(|it| run.redactor().text(it).into_owned()));
        let opened = Opened { run: id.clone(), warnings: warnings.collect() };
        if run.is_for_workers() {
            return Ok(self.drive(run.detached(), || {}).await.map(|()| reply(opened))?);
        } else if let Some(_place) = self.take_place(&id) {
            drop(turn);
            return Ok(self.drive(run, move || reply(opened)).await?);
        }
        let message = "it waits for a place among the runs of `orchestra serve`".to_owned();
        let deferred =
            self.drive(run.deferred(Pause { kind: PauseKind::Queue, message }), || {}).await;
        self.enqueue(id);
        Ok(deferred.map(|()| reply(opened))?)
    }

    /// With none to be had, the run counts as queued from now on.
    fn take_place(self: &Arc<Self>, run: &RunId) -> Option<Place> {
        let mut book = self.runner.book();
        if book.free_places == 0 {
            book.queued.insert(run.clone());
            return None;
        }
        book.free_places -= 1;
        Some(Place(self.clone()))
    }

    fn enqueue(self: &Arc<Self>, run: RunId) {
        let mut book = self.runner.book();
        book.queued.insert(run.clone());
        if !book.queue.contains(&run) {
            book.queue.push_back(run);
        }
        drop(book);
        self.fill_places();
    }

    fn fill_places(self: &Arc<Self>) {
        while let Some(run) = self.next_in_line() {
            let (place, id) = (Place(self.clone()), run.clone());
            let started = self.on_a_thread(async move |server| {
                let _place = place;
                server.pick_up(&id).await;
            });
            if let Err(error) = started {
                self.leave_queue(&run);
                (self.say)(&format!("run {run} cannot go on: {error}"));
            }
        }
    }

    /// It has been given a place.
    fn next_in_line(&self) -> Option<RunId> {
        let mut book = self.runner.book();
        if book.free_places == 0 || self.stopping.is_cancelled() {
            return None;
        }
        let run = book.queue.pop_front()?;
        book.free_places -= 1;
        Some(run)
    }

    fn leave_queue(&self, run: &RunId) {
        let mut book = self.runner.book();
        if !book.queue.contains(run) {
            book.queued.remove(run);
        }
    }

    async fn pick_up(self: &Arc<Self>, id: &RunId) {
        let mut picked = self.engine.pick_up(id, &self.runner.name).await;
        // `steer` or `cancel` holds a run for a moment. Whoever drives it has changed its status.
        while matches!(picked, Err(Error::Held(_)))
            && !self.stopping.is_cancelled()
            && self.still_waits(id)
        {
            tokio::time::sleep(Duration::from_millis(200)).await;
            picked = self.engine.pick_up(id, &self.runner.name).await;
        }
        match picked {
            Ok(Some(run)) => _ = self.drive(run, || {}).await,
            Ok(None) | Err(Error::Held(_)) => {}
            Err(error) => {
                (self.say)(&format!("run {id} cannot go on: {error}"));
                self.runner
                    .book()
                    .hindrances
                    .insert(id.clone(), format!("it cannot go on: {error}"));
            }
        }
        self.leave_queue(id);
    }

    fn still_waits(&self, run: &RunId) -> bool {
        let entries =
            self.engine.history().ok().and_then(|it| it.store.runs_starting_with(&run.0).ok());
        let summary = entries.into_iter().flatten().find_map(|it| it.summary);
        summary.is_some_and(|it| matches!(it.status, RunStatus::Paused | RunStatus::Interrupted))
    }

    async fn drive(
        self: &Arc<Self>,
        run: Run,
        on_record: impl FnOnce() + Send + 'static,
    ) -> Result<(), Error> {
        let id = run.id().clone();
        self.runner.book().hindrances.remove(&id);
        let interrupt = async {
            self.stopping.cancelled().await;
            RunStatus::Interrupted
        };
        let finished = run.drive(Arc::new(OnRecord(Mutex::new(Some(on_record)))), interrupt).await;
        let Finished { state, unmirrored, .. } =
            finished.inspect_err(|error| (self.say)(&error.to_string()))?;
        let summary = Summary::of(&state);
        let why = summary.pause.as_ref().map(|it| format!(": {}", it.message)).unwrap_or_default();
        (self.say)(&format!("run {id} of {} {}{why}", summary.pipeline, summary.status));
        unmirrored
            .into_iter()
            .for_each(|why| (self.say)(&format!("run {id} is not mirrored whole: {why}")));
        let deadline = state.answer_deadline().filter(|_| summary.is_paused_for(PauseKind::Answer));
        deadline.into_iter().for_each(|it| self.wake_at(it, id.clone()));
        Ok(())
    }

    /// A run at a gate holds no place, so something must come back for the gate's timeout.
    fn wake_at(self: &Arc<Self>, deadline: Timestamp, run: RunId) {
        let server = self.clone();
        self.runner.runtime.spawn(async move {
            // In short sleeps, because a sleep does not count the time that the machine is suspended.
            while now() < deadline {
                tokio::time::sleep(deadline.since(now()).min(Duration::from_secs(30))).await;
            }
            server.enqueue(run);
        });
    }

    fn on_a_thread(
        self: &Arc<Self>,
        job: impl AsyncFnOnce(&Arc<Self>) + Send + 'static,
    ) -> io::Result<()> {
        let (server, tracked) = (self.clone(), self.runner.threads.token());
        on_its_own_thread(async move || {
            let _tracked = tracked;
            job(&server).await
        })
    }
}
