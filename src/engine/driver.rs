//! The loop that owns a run: decide, commit, and only then act.

use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use imbl::Vector;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::MissedTickBehavior;
use tokio_util::sync::CancellationToken;

use super::dispatch::Workers;
use super::interviews::Interviews;
use super::journal::Journal;
use super::shift::Shift;
use super::{copies, delegates};
use crate::backend::{Halt, Note};
use crate::machine::limits::{self, Work};
use crate::machine::{Input, Machine, Moment, State};
use crate::mirror::Mirror;
use crate::model::{
    Addressed, Budget, Event, Pause, RunStatus, ScopeId, Steering, StepId, StepResult, Stop, Turn,
};
use crate::store::{Letter, StoreError};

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

pub(super) struct Driver {
    pub journal: Journal,
    pub machine: Machine,
    pub workers: Arc<Workers>,
    pub observers: Vec<Arc<dyn Observer>>,
    pub interviews: Interviews,
    pub mirror: Option<Mirror>,
    pub notes: mpsc::UnboundedReceiver<Note>,
    pub steering: watch::Sender<Vector<Steering>>,
    /// Set on a worker.
    pub shift: Option<Shift>,
    pub now: UnderWay,
}

#[derive(Default)]
pub(super) struct UnderWay {
    /// Of all the steps at once.
    pub cancel: CancellationToken,
    pub running: HashMap<StepId, CancellationToken>,
    /// How the run will stop, once no step is running.
    pub stopping: Option<Stop>,
    /// Steps that wait for the next commit before they act.
    asking: Vec<(Work, oneshot::Sender<Result<Budget, Pause>>)>,
    /// Scopes whose trees can go, once none of their steps is running.
    ended: Vec<ScopeId>,
    /// The only scopes that may have a step to start.
    stirred: BTreeSet<ScopeId>,
    /// Running steps whose scopes have ended without them.
    losers: HashSet<StepId>,
    letters_due: Option<Instant>,
}

impl Driver {
    pub async fn run(
        &mut self,
        first: Input,
        interrupt: impl Future<Output = RunStatus>,
    ) -> Result<(), StoreError> {
        let mut interrupt = std::pin::pin!(interrupt);
        let mut ticks = tokio::time::interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        self.decide(first)?;
        loop {
            if self.now.running.is_empty()
                && self.journal.state.stop.is_none()
                && let Some(stop) = self.now.stopping.take()
            {
                self.decide(Input::Stop(stop))?;
            }
            self.commit()?;
            self.act()?;
            let clock = self.workers.site.staging.clock.clone();
            // A cancellation, or a note that is waiting, may end a step, or start one.
            if !clock.is_real()
                && self.notes.is_empty()
                && !self.now.running.values().any(CancellationToken::is_cancelled)
            {
                let deadline = self
                    .machine
                    .next_deadline(&self.journal.state, clock.now())
                    .filter(|_| self.now.stopping.is_none());
                if clock.advance(self.now.running.len(), deadline) {
                    self.decide(Input::Advance)?;
                    continue;
                }
            }
            if self.now.running.is_empty() && self.journal.state.stop.is_some() {
                return Ok(());
            } else if let Some(pause) = self.end_of_shift()? {
                self.wind_down(Stop::paused(pause));
                continue;
            } else if self.now.running.is_empty()
                && self.shift.is_none()
                && let Some(pause) = self.interviews.pause(&self.journal.state, clock.now())
            {
                self.wind_down(Stop::paused(pause));
                continue;
            }
            tokio::select! {
                biased;
                status = &mut interrupt, if !self.now.cancel.is_cancelled() => self.interrupt(status),
                _ = ticks.tick() => self.tick()?,
                Some(note) = self.notes.recv() => self.hear(note)?,
                () = clock.dozed.notified(), if !clock.is_real() => {}
            }
        }
    }

    fn decide(&mut self, input: Input) -> Result<(), StoreError> {
        let moment = Moment { now: self.workers.site.staging.clock.now(), draw: fastrand::f64() };
        self.journal.decide(&self.machine, input, moment)
    }

    fn commit(&mut self) -> Result<(), StoreError> {
        let turns = self.journal.commit()?;
        delegates::create(&self.journal, &turns)?;
        self.now.ended.extend(turns.iter().filter_map(|turn| match &turn.event {
            Event::ScopeEnded { scope, .. } => Some(*scope),
            _ => None,
        }));
        // Only a new shift fetches the files of an item that has been called back.
        if self.shift.is_some() && turns.iter().any(|it| matches!(it.event, Event::Returned { .. }))
        {
            self.wind_down(Stop::paused(Pause::for_a_worker()));
        }
        let state = &self.journal.state;
        turns.iter().for_each(|turn| state.stirred_by(&turn.event, &mut self.now.stirred));
        let cuts_short = |turn: &Turn| match &turn.event {
            Event::ScopeEnded { stop, .. } => stop.status == RunStatus::Cancelled,
            other => matches!(other, Event::RunStopped(_)),
        };
        if turns.iter().any(cuts_short) {
            for (step, cancel) in self.now.running.iter().filter(|(step, _)| !state.is_active(step))
            {
                cancel.cancel();
                self.now.losers.insert(step.clone());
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

    fn act(&mut self) -> Result<(), StoreError> {
        let wants_a_model = self.now.asking.iter().any(|(work, _)| *work == Work::ModelCall);
        let shared = if wants_a_model { self.journal.with_all_usage()? } else { None };
        let state = &self.journal.state;
        self.steering.send_replace(state.steering.clone());
        self.interviews.follow(state, &self.workers.site.link);

        // Dropping a question tells its step that the run is stopping. A paid turn may still finish.
        for (work, answer) in self.now.asking.drain(..) {
            if self.now.stopping.is_none() || work == Work::ToolCall {
                let _ = answer.send(limits::check(
                    shared.as_ref().unwrap_or(state),
                    work,
                    self.workers.site.staging.clock.now(),
                ));
            }
        }
        // What follows a join must not meet a cancelled branch's processes.
        if self.now.stopping.is_none() && self.now.losers.is_empty() {
            let mut stirred = std::mem::take(&mut self.now.stirred);
            stirred.retain(|&scope| self.machine.handed_out(state, scope).is_none());
            let workspace = self.workers.site.repos.workspace.as_ref();
            for scope in self.now.ended.drain(..).filter(|&scope| !state.has_use_for(scope)) {
                workspace.into_iter().for_each(|workspace| workspace.retire(scope));
            }
            for merge in self.machine.merges(state, &stirred) {
                if let Entry::Vacant(place) = self.now.running.entry(merge.id.clone()) {
                    place.insert(self.now.cancel.child_token());
                    self.workers.merge(merge);
                }
            }
            for pending in
                self.machine.pending(state, &stirred, |step| !self.now.running.contains_key(step))
            {
                let cancel = self.now.cancel.child_token();
                self.now.running.insert(pending.id.clone(), cancel.clone());
                self.workers.dispatch(pending, cancel);
            }
        }
        Ok(())
    }

    /// Takes this note and all that have arrived with it, so that they share one sync.
    fn hear(&mut self, note: Note) -> Result<(), StoreError> {
        let mut next = Some(note);
        while let Some(note) = next {
            match note {
                Note::Done(step, Ok(_)) if self.shift.as_ref().is_some_and(|it| it.is_stranded) => {
                    self.end(step, Err(Halt::Cancelled))?
                }
                Note::Record(event) => {
                    if let Some(event) = self.recordable(event) {
                        self.decide(Input::Fact(event))?
                    }
                }
                Note::Ask(work, answer) => self.now.asking.push((work, answer)),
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
        self.now.losers.remove(&step);
        self.journal.state.stir(step.scope, &mut self.now.stirred);
        let was_cancelled =
            self.now.running.remove(&step).is_some_and(|cancel| cancel.is_cancelled());
        match result {
            Ok(result) => return self.decide(Input::Ended(step, result)),
            Err(Halt::Waiting) => {}
            Err(Halt::Paused(_) | Halt::Cancelled)
                if was_cancelled || self.now.stopping.is_some() => {}
            Err(Halt::Paused(pause)) => self.wind_down(Stop::paused(pause)),
            Err(Halt::Cancelled) => self.interrupt(RunStatus::Cancelled),
            // A reply that was paid for may be waiting, and the store may still have room for it.
            Err(Halt::Disk(error)) => return self.journal.commit().and(Err(error)),
        }
        Ok(())
    }

    /// Starts nothing more, and lets what is under way finish.
    pub fn wind_down(&mut self, stop: Stop) {
        self.now.stopping.get_or_insert(stop);
        self.workers.site.winding_down.cancel();
    }

    fn interrupt(&mut self, status: RunStatus) {
        self.now.stopping.take_if(|stop| stop.status == RunStatus::Paused);
        self.wind_down(Stop::new(status));
        if self.now.stopping.as_ref().is_some_and(|stop| stop.status == RunStatus::Interrupted) {
            self.workers.site.dying.cancel();
        }
        self.now.cancel.cancel();
    }

    fn tick(&mut self) -> Result<(), StoreError> {
        self.observers.iter().for_each(|observer| observer.tick(&self.journal.state));
        let is_due = self.now.letters_due.is_none_or(|due| due <= Instant::now());
        let letters = if is_due { self.journal.letters()? } else { Vec::new() };
        if is_due {
            self.now.letters_due = Some(Instant::now() + self.journal.store().poll_interval());
        }
        for letter in letters {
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
