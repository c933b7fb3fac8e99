//! The loop that owns a run: decide, commit, and only then act.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use imbl::Vector;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::MissedTickBehavior;
use tokio_util::sync::CancellationToken;

use super::dispatch::Workers;
use super::journal::Journal;
use super::wiring::Wiring;
use super::{Error, copies, now};
use crate::backend::{Halt, Link, Note};
use crate::handler::Site;
use crate::machine::limits::{self, Work};
use crate::machine::{Input, Machine, Moment, State};
use crate::model::{
    Budget, Event, Pause, Redactor, RunId, RunStatus, Steering, StepId, StepResult, Stop, Turn,
};
use crate::store::{Letter, RunFolder, StoreError};

/// How often letters are collected, and the observer may redraw.
const TICK: Duration = Duration::from_millis(100);

pub(crate) trait Observer: Send + Sync {
    /// Turns that have just become durable, and the state after them.
    fn recorded(&self, turns: &[Turn], state: &State);
    /// A step's output, as it arrives.
    fn streamed(&self, _: &StepId, _: &[u8]) {}
    fn tick(&self, _: &State) {}
    /// The last call, however the run stopped.
    fn stopped(&self) {}
}

/// A run that this process holds, ready to drive.
pub(crate) struct Run {
    journal: Journal,
    wiring: Wiring,
    first: Input,
}

pub(crate) struct Finished {
    pub run: RunId,
    pub state: State,
    pub folder: PathBuf,
}

struct Driver {
    journal: Journal,
    machine: Machine,
    workers: Arc<Workers>,
    observer: Arc<dyn Observer>,
    notes: mpsc::UnboundedReceiver<Note>,
    running: HashSet<StepId>,
    /// Steps that wait for the next commit before they act.
    asking: Vec<(Work, oneshot::Sender<Result<Budget, Pause>>)>,
    steering: watch::Sender<Vector<Steering>>,
    /// How the run will stop, once no step is running.
    stopping: Option<Stop>,
}

impl Run {
    pub(super) fn new(journal: Journal, wiring: Wiring, first: Input) -> Self {
        Self { journal, wiring, first }
    }

    pub fn id(&self) -> &RunId {
        &self.journal.run
    }

    pub fn notices(&self) -> &[String] {
        &self.wiring.notices
    }

    pub fn redactor(&self) -> &Redactor {
        &self.wiring.redactor
    }

    /// Goes on until the run stops. `interrupt` stops it early, with the status that it gives.
    pub async fn drive(
        self,
        observer: Arc<dyn Observer>,
        interrupt: impl Future<Output = RunStatus>,
    ) -> Result<Finished, Error> {
        let Self {
            journal,
            wiring: Wiring { pipeline, registry, launcher, servers, redactor, home, .. },
            first,
        } = self;
        let (sender, notes) = mpsc::unbounded_channel();
        let (steering, steered) = watch::channel(Vector::new());
        let (listener, supervisor) = (observer.clone(), launcher.supervisor.clone());
        let site = Site {
            pipeline: pipeline.clone(),
            workdir: journal.state.setup.workdir.clone(),
            home: home.canonicalize().unwrap_or(home),
            launcher,
            folder: RunFolder::new(journal.folder(), redactor.clone()),
            simulate: journal.state.settings.simulate,
            link: Link {
                run: journal.run.clone(),
                redactor,
                live: Arc::new(move |step, bytes| listener.streamed(step, bytes)),
                steering: steered,
                notes: sender,
            },
            cancel: CancellationToken::new(),
        };
        let (machine, workers) = (Machine::new(pipeline), Arc::new(Workers { site, registry }));
        let (running, asking, stopping) = Default::default();
        let mut driver = Driver {
            journal,
            machine,
            workers,
            observer,
            notes,
            running,
            asking,
            steering,
            stopping,
        };
        let result = driver.run(first, interrupt).await;
        driver.observer.stopped();
        servers.close().await;
        // Without a release, the watchdog kills whatever this cannot.
        let of_agents = &driver.workers.site.launcher.of_agents;
        if of_agents.end_all().await.is_ok() {
            of_agents.release();
        }

        let status =
            driver.journal.state.stop.as_ref().map(|stop| stop.status).filter(|_| result.is_ok());
        if matches!(status, None | Some(RunStatus::Cancelled | RunStatus::Interrupted)) {
            driver.workers.site.cancel.cancel();
            let _ = supervisor.end_all().await;
        } else {
            supervisor.release();
        }
        let journal = driver.journal;
        match result {
            Ok(()) => {
                Ok(Finished { folder: journal.folder(), run: journal.run, state: journal.state })
            }
            Err(error) if journal.is_recorded() => Err(Error::Unrecorded(journal.run, error)),
            Err(error) => Err(error.into()),
        }
    }
}

impl Driver {
    async fn run(
        &mut self,
        first: Input,
        interrupt: impl Future<Output = RunStatus>,
    ) -> Result<(), StoreError> {
        let mut interrupt = std::pin::pin!(interrupt);
        let mut ticks = tokio::time::interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        self.decide(first)?;
        loop {
            if self.running.is_empty()
                && self.journal.state.stop.is_none()
                && let Some(stop) = self.stopping.take()
            {
                self.decide(Input::Stop(stop))?;
            }
            self.commit()?;
            if self.journal.state.stop.is_some() {
                return Ok(());
            }
            self.act();
            tokio::select! {
                biased;
                status = &mut interrupt, if !self.workers.site.cancel.is_cancelled() => self.interrupt(status),
                _ = ticks.tick() => self.tick()?,
                Some(note) = self.notes.recv() => self.hear(note)?,
            }
        }
    }

    fn decide(&mut self, input: Input) -> Result<(), StoreError> {
        let moment = Moment { now: now(), draw: fastrand::f64() };
        let events = self.machine.decide(&self.journal.state, input, moment);
        events.into_iter().try_for_each(|event| self.journal.add(moment.now, event))
    }

    fn commit(&mut self) -> Result<(), StoreError> {
        let turns = self.journal.commit()?;
        if !turns.is_empty() {
            self.observer.recorded(&turns, &self.journal.state);
        }
        copies::write(&self.workers.site.folder, &self.journal.run, &turns, &self.journal.state)
    }

    fn act(&mut self) {
        self.steering.send_replace(self.journal.state.steering.clone());
        // Dropping a question tells its step that the run is stopping.
        for (work, answer) in self.asking.drain(..).filter(|_| self.stopping.is_none()) {
            let _ = answer.send(limits::check(&self.journal.state, work, now()));
        }
        if self.stopping.is_none() {
            for pending in self.machine.pending(&self.journal.state) {
                if self.running.insert(pending.id.clone()) {
                    self.workers.dispatch(pending);
                }
            }
        }
    }

    /// Takes this note and all that have arrived with it, so that they share one sync.
    fn hear(&mut self, note: Note) -> Result<(), StoreError> {
        let mut next = Some(note);
        while let Some(note) = next {
            match note {
                Note::Record(event) => self.decide(Input::Fact(event))?,
                Note::Ask(work, answer) => self.asking.push((work, answer)),
                Note::Done(step, result) => self.end(step, result)?,
            }
            next = self.notes.try_recv().ok();
        }
        Ok(())
    }

    fn end(
        &mut self,
        step: StepId,
        result: Result<Box<StepResult>, Halt>,
    ) -> Result<(), StoreError> {
        self.running.remove(&step);
        match result {
            Ok(result) => return self.decide(Input::Ended(step, result)),
            Err(Halt::Paused(pause)) => _ = self.stopping.get_or_insert(Stop::paused(pause)),
            Err(Halt::Cancelled) => self.interrupt(RunStatus::Cancelled),
            // A reply that was paid for may be waiting, and the store may still have room for it.
            Err(Halt::Disk(error)) => return self.journal.commit().and(Err(error)),
        }
        Ok(())
    }

    fn interrupt(&mut self, status: RunStatus) {
        self.stopping.get_or_insert(Stop::new(status));
        self.workers.site.cancel.cancel();
    }

    fn tick(&mut self) -> Result<(), StoreError> {
        self.observer.tick(&self.journal.state);
        for letter in self.journal.letters()? {
            match letter {
                Letter::Cancel => self.interrupt(RunStatus::Cancelled),
                Letter::Steer(steering) => {
                    self.decide(Input::Fact(Box::new(Event::Steered(steering))))?
                }
            }
        }
        Ok(())
    }
}
