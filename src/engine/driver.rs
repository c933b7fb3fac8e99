//! The loop that owns a run: decide, commit, and only then act.

use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use imbl::Vector;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::MissedTickBehavior;
use tokio_util::sync::CancellationToken;

use super::dispatch::Workers;
use super::interviews::Interviews;
use super::journal::Journal;
use super::wiring::Wiring;
use super::{Error, copies};
use crate::backend::{Halt, Link, Note};
use crate::handler::Site;
use crate::machine::limits::{self, Work};
use crate::machine::{Input, Machine, Moment, State};
use crate::mirror::Mirror;
use crate::model::{
    Addressed, Budget, Event, Pause, Redactor, RunId, RunStatus, ScopeId, Steering, StepId,
    StepResult, Stop, Turn,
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
    deferral: Option<Pause>,
}

pub(crate) struct Finished {
    pub run: RunId,
    pub state: State,
    pub folder: PathBuf,
    /// By repository, how its files differ from the base.
    pub diffstats: Vec<(String, String)>,
    /// Why CXDB lacks some of its turns.
    pub unmirrored: Option<String>,
}

struct Driver {
    journal: Journal,
    machine: Machine,
    workers: Arc<Workers>,
    observers: Vec<Arc<dyn Observer>>,
    interviews: Interviews,
    mirror: Option<Mirror>,
    /// Of all the steps at once.
    cancel: CancellationToken,
    notes: mpsc::UnboundedReceiver<Note>,
    running: HashMap<StepId, CancellationToken>,
    /// Steps that wait for the next commit before they act.
    asking: Vec<(Work, oneshot::Sender<Result<Budget, Pause>>)>,
    steering: watch::Sender<Vector<Steering>>,
    /// How the run will stop, once no step is running.
    stopping: Option<Stop>,
    /// Scopes whose trees can go, once none of their steps is running.
    ended: Vec<ScopeId>,
    /// The only scopes that may have a step to start.
    stirred: BTreeSet<ScopeId>,
    /// Running steps whose scopes have ended without them.
    losers: HashSet<StepId>,
}

impl Run {
    pub(super) fn new(journal: Journal, wiring: Wiring, first: Input) -> Self {
        Self { journal, wiring, first, deferral: None }
    }

    /// Driven, it records what it was told and then pauses, before any step has acted.
    pub fn deferred(self, pause: Pause) -> Self {
        Self { deferral: Some(pause), ..self }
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
            wiring:
                Wiring {
                    pipeline,
                    editors,
                    staging,
                    repos,
                    registry,
                    launcher,
                    servers,
                    redactor,
                    home,
                    extensions,
                    cxdb,
                    ..
                },
            first,
            deferral,
        } = self;
        let (sender, notes) = mpsc::unbounded_channel();
        let (steering, steered) = watch::channel(Vector::new());
        let (listener, supervisor) = (observer.clone(), launcher.supervisor.clone());
        let site = Site {
            pipeline: pipeline.clone(),
            workdir: journal.state.setup.workdir.clone(),
            home: home.canonicalize().unwrap_or(home),
            launcher,
            repos,
            staging,
            folder: RunFolder::new(journal.folder(), redactor.clone()),
            simulate: journal.state.settings.simulate,
            link: Link {
                run: journal.run.clone(),
                redactor,
                live: Arc::new(move |step, bytes| listener.streamed(step, bytes)),
                steering: steered,
                notes: sender,
            },
            winding_down: CancellationToken::new(),
        };
        let (machine, workers) =
            (Machine::new(pipeline, editors), Arc::new(Workers { site, registry }));
        let (running, asking, ended, stirred, losers) = Default::default();
        let mirror = cxdb
            .map(|target| Mirror::start(target, journal.store().reopener(), journal.run.clone()));
        let mut driver = Driver {
            journal,
            machine,
            workers,
            observers: [observer].into_iter().chain(extensions.observers).collect(),
            interviews: Interviews::new(extensions.interviewer),
            cancel: CancellationToken::new(),
            notes,
            running,
            asking,
            steering,
            stopping: deferral.map(Stop::paused),
            mirror,
            ended,
            stirred,
            losers,
        };
        let result = driver.run(first, interrupt).await;
        driver.interviews.end();
        // Lets a question that was being asked give the terminal back.
        tokio::task::yield_now().await;
        driver.observers.iter().for_each(|observer| observer.stopped());
        servers.close().await;
        // Without a release, the watchdog kills whatever this cannot.
        let of_agents = &driver.workers.site.launcher.of_agents;
        if of_agents.end_all().await.is_ok() {
            of_agents.release();
        }

        let status =
            driver.journal.state.stop.as_ref().map(|stop| stop.status).filter(|_| result.is_ok());
        if matches!(status, None | Some(RunStatus::Cancelled | RunStatus::Interrupted)) {
            driver.cancel.cancel();
            let _ = supervisor.end_all().await;
        } else {
            supervisor.release();
        }
        let (journal, mut diffstats) = (driver.journal, Vec::new());
        if let Some(workspace) = &driver.workers.site.repos.workspace {
            if status == Some(RunStatus::Succeeded) {
                journal.state.trees.keys().for_each(|&tree| workspace.retire(tree));
                workspace.sweep().await;
            }
            diffstats =
                workspace.tree(ScopeId::ROOT).lock().await.diffstat().await.unwrap_or_default();
        }
        let Driver { mirror, .. } = driver;
        let is_recorded = journal.is_recorded();
        // The lock goes first, so that nobody waits for the mirror.
        let (folder, (run, state)) = (journal.folder(), journal.release());
        let unmirrored = match mirror {
            Some(mirror) => mirror.finish().await,
            None => None,
        };
        match result {
            Ok(()) => Ok(Finished { folder, run, state, diffstats, unmirrored }),
            Err(error) if is_recorded => Err(Error::Unrecorded(run, error)),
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
            self.act();
            let clock = self.workers.site.staging.clock.clone();
            // A cancellation, or a note that is waiting, may end a step, or start one.
            if !clock.is_real()
                && self.notes.is_empty()
                && !self.running.values().any(CancellationToken::is_cancelled)
            {
                let deadline = self
                    .machine
                    .next_deadline(&self.journal.state, clock.now())
                    .filter(|_| self.stopping.is_none());
                if clock.advance(self.running.len(), deadline) {
                    self.decide(Input::Advance)?;
                    continue;
                }
            }
            if self.running.is_empty() && self.journal.state.stop.is_some() {
                return Ok(());
            } else if self.running.is_empty()
                && let Some(pause) = self.interviews.pause(&self.journal.state, clock.now())
            {
                self.wind_down(Stop::paused(pause));
                continue;
            }
            tokio::select! {
                biased;
                status = &mut interrupt, if !self.cancel.is_cancelled() => self.interrupt(status),
                _ = ticks.tick() => self.tick()?,
                Some(note) = self.notes.recv() => self.hear(note)?,
                () = clock.dozed.notified(), if !clock.is_real() => {}
            }
        }
    }

    fn decide(&mut self, input: Input) -> Result<(), StoreError> {
        let moment = Moment { now: self.workers.site.staging.clock.now(), draw: fastrand::f64() };
        let decision = self.machine.decide(&self.journal.state, input, moment);
        self.journal.adopt(moment.now, decision)
    }

    fn commit(&mut self) -> Result<(), StoreError> {
        let turns = self.journal.commit()?;
        self.ended.extend(turns.iter().filter_map(|turn| match &turn.event {
            Event::ScopeEnded { scope, .. } => Some(*scope),
            _ => None,
        }));
        let state = &self.journal.state;
        turns.iter().for_each(|turn| state.stirred_by(&turn.event, &mut self.stirred));
        let cuts_short = |turn: &Turn| match &turn.event {
            Event::ScopeEnded { stop, .. } => stop.status == RunStatus::Cancelled,
            other => matches!(other, Event::RunStopped(_)),
        };
        if turns.iter().any(cuts_short) {
            for (step, cancel) in self.running.iter().filter(|(step, _)| !state.is_active(step)) {
                cancel.cancel();
                self.losers.insert(step.clone());
            }
        }
        if let Some(last) = turns.last() {
            self.mirror.iter().for_each(|mirror| mirror.wants(last.number));
            self.observers
                .iter()
                .for_each(|observer| observer.recorded(&turns, &self.journal.state));
        }
        copies::write(&self.workers.site.folder, &self.journal.run, &turns, &self.journal.state)
    }

    fn act(&mut self) {
        let state = &self.journal.state;
        self.steering.send_replace(state.steering.clone());
        self.interviews.follow(state, &self.workers.site.link);

        // Dropping a question tells its step that the run is stopping. A paid turn may still finish.
        for (work, answer) in self.asking.drain(..) {
            if self.stopping.is_none() || work == Work::ToolCall {
                let _ =
                    answer.send(limits::check(state, work, self.workers.site.staging.clock.now()));
            }
        }
        // What follows a join must not meet a cancelled branch's processes.
        if self.stopping.is_none() && self.losers.is_empty() {
            let stirred = std::mem::take(&mut self.stirred);
            let workspace = self.workers.site.repos.workspace.as_ref();
            for scope in self.ended.drain(..).filter(|&scope| !state.has_use_for(scope)) {
                workspace.into_iter().for_each(|workspace| workspace.retire(scope));
            }
            for merge in self.machine.merges(state, &stirred) {
                if let Entry::Vacant(place) = self.running.entry(merge.id.clone()) {
                    place.insert(self.cancel.child_token());
                    self.workers.merge(merge);
                }
            }
            for pending in
                self.machine.pending(state, &stirred, |step| !self.running.contains_key(step))
            {
                let cancel = self.cancel.child_token();
                self.running.insert(pending.id.clone(), cancel.clone());
                self.workers.dispatch(pending, cancel);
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
                Note::Unanswered(step) => self.interviews.give_up(&step),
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
        self.losers.remove(&step);
        self.journal.state.stir(step.scope, &mut self.stirred);
        let was_cancelled = self.running.remove(&step).is_some_and(|cancel| cancel.is_cancelled());
        match result {
            Ok(result) => return self.decide(Input::Ended(step, result)),
            Err(Halt::Waiting) => {}
            Err(Halt::Paused(_) | Halt::Cancelled) if was_cancelled || self.stopping.is_some() => {}
            Err(Halt::Paused(pause)) => self.wind_down(Stop::paused(pause)),
            Err(Halt::Cancelled) => self.interrupt(RunStatus::Cancelled),
            // A reply that was paid for may be waiting, and the store may still have room for it.
            Err(Halt::Disk(error)) => return self.journal.commit().and(Err(error)),
        }
        Ok(())
    }

    /// Starts nothing more, and lets what is under way finish.
    fn wind_down(&mut self, stop: Stop) {
        self.stopping.get_or_insert(stop);
        self.workers.site.winding_down.cancel();
    }

    fn interrupt(&mut self, status: RunStatus) {
        self.stopping.take_if(|stop| stop.status == RunStatus::Paused);
        self.wind_down(Stop::new(status));
        self.cancel.cancel();
    }

    fn tick(&mut self) -> Result<(), StoreError> {
        self.observers.iter().for_each(|observer| observer.tick(&self.journal.state));
        for letter in self.journal.letters()? {
            match letter {
                Letter::Cancel => self.interrupt(RunStatus::Cancelled),
                Letter::Answer(it) if self.journal.state.round_of(&it.step) != Some(it.round) => {}
                Letter::Answer(Addressed { step, answer, .. }) => {
                    self.decide(Input::Fact(Box::new(Event::Answered {
                        step,
                        answer: Some(answer),
                        given: None,
                    })))?
                }
                Letter::Steer(steering) => {
                    self.decide(Input::Fact(Box::new(Event::Steered(steering))))?
                }
            }
        }
        self.decide(Input::Advance)
    }
}
