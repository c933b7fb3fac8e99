//! The loop that owns a run: decide, commit, and only then act.
//!
//! The store commits on another thread, so steps keep running while the driver waits for it. Their
//! messages stay in the channel until the commit is done. The state therefore never changes between
//! a commit and the actions that follow from it.

use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use imbl::Vector;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::MissedTickBehavior;
use tokio_util::sync::CancellationToken;

use crate::agent::{DriverHandle, StepMessage, Suspend};
use crate::env::{Clock, Sleepers};
use crate::export::Mirror;
use crate::git::Workspace;
use crate::machine::limits::{self, Work};
use crate::machine::{Input, Machine, Moment, State};
use crate::model::{
    AddressedAnswer, Budget, Event, EventRecord, Pause, RunStatus, ScopeId, Steering, StepId,
    StepResult, Stop, Timestamp,
};
use crate::runtime::dispatch::Dispatcher;
use crate::runtime::interviews::Interviews;
use crate::runtime::journal::Journal;
use crate::runtime::remote::WorkerPolicy;
use crate::runtime::stop_tokens::StopTokens;
use crate::runtime::{artifacts, child_runs};
use crate::store::{RunFolder, Signal, StoreError};
use crate::timer;

/// How often the driver checks deadlines and signals, and lets observers redraw.
const TICK_INTERVAL: Duration = Duration::from_millis(100);
/// A question times out this many ticks late, so that an answer that has arrived is read first.
const ANSWER_GRACE_TICKS: u32 = 3;

/// Follows a run's progress, for example to draw it in a terminal.
pub(crate) trait Observer: Send + Sync {
    /// Called with the records that have just become durable, and the state after them.
    fn recorded(&self, records: &[EventRecord], state: &State);
    /// Called with a step's output as it arrives.
    fn streamed(&self, _: &StepId, _: &[u8]) {}
    fn tick(&self, _: &State) {}
    /// Called last, however the run stopped.
    fn stopped(&self) {}
}

pub(super) struct Driver {
    pub journal: Journal,
    pub machine: Machine,
    pub dispatcher: Arc<Dispatcher>,
    pub clock: Arc<dyn Clock>,
    pub folder: RunFolder,
    pub workspace: Option<Arc<Workspace>>,
    pub observers: Vec<Arc<dyn Observer>>,
    pub interviews: Interviews,
    pub mirror: Option<Mirror>,
    /// The sending side of `messages`, which interviewers answer through.
    pub handle: DriverHandle,
    pub messages: mpsc::UnboundedReceiver<StepMessage>,
    pub steering: watch::Sender<Vector<Steering>>,
    pub tokens: StopTokens,
    /// Set when a worker drives the run.
    pub worker: Option<Box<dyn WorkerPolicy>>,
    /// How the run will stop, once no step is running.
    pub stopping: Option<Stop>,
    pub tracking: Tracking,
}

/// What the driver knows beyond the log. None of it is needed after a crash.
#[derive(Default)]
pub(super) struct Tracking {
    running: HashMap<StepId, CancellationToken>,
    /// Requests from steps that wait for the next commit before they act.
    permit_requests: Vec<PermitRequest>,
    /// Scopes whose worktrees can be removed, once none of their steps is running.
    ended_scopes: Vec<ScopeId>,
    /// The only scopes that may have a step to start.
    dirty_scopes: BTreeSet<ScopeId>,
    /// Steps that are still running although their scopes have ended.
    orphaned_steps: HashSet<StepId>,
    next_signal_poll: Option<Instant>,
    last_awake: Option<Timestamp>,
    /// Consecutive ticks at which a question was past its deadline.
    overdue_ticks: u32,
}

struct PermitRequest {
    work: Work,
    reply: oneshot::Sender<Result<Budget, Pause>>,
}

impl Driver {
    /// Drives the run until it stops. `interrupt` stops it early, with the status that it returns.
    pub async fn run(
        &mut self,
        first_input: Input,
        interrupt: impl Future<Output = RunStatus>,
    ) -> Result<(), StoreError> {
        let (sender, interrupts) = mpsc::unbounded_channel();
        let tokens = self.tokens.clone();
        // This runs beside the loop, so that Ctrl-C stops commands while the loop waits for the store.
        let cancel_on_interrupt = async move {
            let status = interrupt.await;
            if !tokens.cancel.is_cancelled() {
                tokens.cancel_steps(status);
                let _ = sender.send(status);
            }
            std::future::pending().await
        };
        tokio::select! {
            biased;
            never = cancel_on_interrupt => never,
            result = self.run_loop(first_input, interrupts) => result,
        }
    }

    async fn run_loop(
        &mut self,
        first_input: Input,
        mut interrupts: mpsc::UnboundedReceiver<RunStatus>,
    ) -> Result<(), StoreError> {
        let clock = self.clock.clone();
        let mut ticks = tokio::time::interval(TICK_INTERVAL);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        self.decide(first_input).await?;
        loop {
            if self.is_idle()
                && self.journal.state.stop.is_none()
                && let Some(stop) = self.stopping.take()
            {
                self.decide(Input::Stop(stop)).await?;
            }
            self.commit().await?;
            let shared_usage = self.shared_usage().await?;
            // An interrupt that came during the commit must keep new steps from starting.
            if let Ok(status) = interrupts.try_recv() {
                self.interrupt(status);
            }
            self.act(shared_usage.as_ref());

            if self.advance_virtual_clock() {
                self.decide(Input::Advance).await?;
                continue;
            }
            if self.is_idle() && self.journal.state.stop.is_some() {
                return Ok(());
            }
            if let Some(pause) = self.pause_if_only_waiting()? {
                self.wind_down(Stop::paused(pause));
                continue;
            }
            tokio::select! {
                biased;
                Some(status) = interrupts.recv() => self.interrupt(status),
                _ = ticks.tick() => self.tick().await?,
                Some(message) = self.messages.recv() => self.receive(message).await?,
                () = clock.step_slept(), if !clock.is_real() => {}
            }
        }
    }

    fn is_idle(&self) -> bool {
        self.tracking.running.is_empty()
    }

    async fn decide(&mut self, input: Input) -> Result<(), StoreError> {
        let moment = Moment { now: self.clock.now(), random: fastrand::f64() };
        self.record_suspension(moment.now)?;
        self.journal.decide(&self.machine, input, moment).await
    }

    async fn record(&mut self, event: Event) -> Result<(), StoreError> {
        self.decide(Input::Event(Box::new(event))).await
    }

    /// Keeps time in which the run could not progress from counting towards a child's timeout.
    ///
    /// Every tick calls this, so a long gap between two calls means that the process was suspended
    /// or that the store was blocked.
    fn record_suspension(&mut self, now: Timestamp) -> Result<(), StoreError> {
        let gap = now.since(self.tracking.last_awake.replace(now).unwrap_or(now));
        if gap > timer::MAX_GAP
            && self.clock.is_real()
            && self.machine.child_deadline(&self.journal.state, now).is_some()
        {
            let duration_ms = u64::try_from((gap - TICK_INTERVAL).as_millis()).unwrap_or(u64::MAX);
            self.journal.add(now, Event::ProcessSuspended { duration_ms })?;
        }
        Ok(())
    }

    /// Commits the journal, and passes the new records to everything that follows the log.
    async fn commit(&mut self) -> Result<(), StoreError> {
        let records = self.journal.commit().await?;
        let Some(last) = records.last() else { return Ok(()) };
        child_runs::create(&mut self.journal, &records).await?;

        let mut may_orphan_steps = false;
        for record in &records {
            self.journal.state.mark_dirty_after(&record.event, &mut self.tracking.dirty_scopes);
            match &record.event {
                Event::ScopeEnded { scope, stop, .. } => {
                    self.tracking.ended_scopes.push(*scope);
                    may_orphan_steps |= stop.status == RunStatus::Cancelled;
                }
                Event::RunStopped(_) => may_orphan_steps = true,
                // A worker fetches a child run's files only when it next takes the run.
                Event::Returned { .. } if self.worker.is_some() => {
                    self.wind_down(Stop::paused(Pause::for_a_worker()));
                }
                _ => {}
            }
        }
        if may_orphan_steps {
            self.cancel_orphaned_steps();
        }
        if let Some(mirror) = &self.mirror {
            mirror.advance_to(last.seq);
        }
        for observer in &self.observers {
            observer.recorded(&records, &self.journal.state);
        }
        artifacts::write(&self.folder, &self.journal.run, &records, &self.journal.state)
    }

    fn cancel_orphaned_steps(&mut self) {
        for (step, cancel) in &self.tracking.running {
            if !self.journal.state.is_active(step) {
                cancel.cancel();
                self.tracking.orphaned_steps.insert(step.clone());
            }
        }
    }

    /// The state with other workers' usage added, if a model call must be checked against it.
    async fn shared_usage(&mut self) -> Result<Option<State>, StoreError> {
        if self.tracking.permit_requests.iter().any(|request| request.work == Work::ModelCall) {
            return child_runs::with_shared_usage(&mut self.journal).await;
        }
        Ok(None)
    }

    /// Does what the committed state calls for: asks questions, grants permits and starts steps.
    fn act(&mut self, shared_usage: Option<&State>) {
        let state = &self.journal.state;
        self.steering.send_replace(state.steering.clone());
        self.interviews.follow(state, &self.handle);

        for PermitRequest { work, reply } in self.tracking.permit_requests.drain(..) {
            // Dropping the reply tells the step that the run is stopping. Tool calls are still
            // permitted, so that an agent turn that has been paid for can finish.
            if self.stopping.is_none() || work == Work::ToolCall {
                let budget_state = shared_usage.unwrap_or(state);
                let _ = reply.send(limits::check(budget_state, work, self.clock.now()));
            }
        }
        // The step after a join must not start while a cancelled branch still has processes.
        if self.stopping.is_none() && self.tracking.orphaned_steps.is_empty() {
            self.dispatch_pending();
        }
    }

    fn dispatch_pending(&mut self) {
        let (state, tracking) = (&self.journal.state, &mut self.tracking);
        let mut scopes = std::mem::take(&mut tracking.dirty_scopes);
        scopes.retain(|&scope| self.machine.remote_item_of(state, scope).is_none());
        for scope in tracking.ended_scopes.drain(..) {
            if let Some(workspace) = &self.workspace
                && !state.is_tree_in_use(scope)
            {
                workspace.retire(scope);
            }
        }
        for merge in self.machine.merges(state, &scopes) {
            if let Entry::Vacant(entry) = tracking.running.entry(merge.id.clone()) {
                entry.insert(self.tokens.cancel.child_token());
                self.dispatcher.merge(merge);
            }
        }
        let steps =
            self.machine.pending(state, &scopes, |step| !tracking.running.contains_key(step));
        for step in steps {
            let cancel = self.tokens.cancel.child_token();
            tracking.running.insert(step.id.clone(), cancel.clone());
            self.dispatcher.dispatch(step, cancel);
        }
    }

    /// Lets the clock of a test or a replay skip ahead. Returns true if it skipped to one of the
    /// machine's deadlines, which the machine must then be given the chance to act on.
    fn advance_virtual_clock(&self) -> bool {
        let running = &self.tracking.running;
        // An unread message or a cancellation may end a step or start one, so time must wait.
        if self.clock.is_real()
            || !self.messages.is_empty()
            || running.values().any(CancellationToken::is_cancelled)
        {
            return false;
        }
        let deadline = match self.stopping {
            None => self.machine.next_deadline(&self.journal.state, self.clock.now()),
            Some(_) => None,
        };
        self.clock.advance(running.len(), deadline)
    }

    /// Returns a pause if this process should release the run rather than wait with it.
    fn pause_if_only_waiting(&mut self) -> Result<Option<Pause>, StoreError> {
        let is_stopping = self.stopping.is_some() || self.journal.state.stop.is_some();
        match &self.worker {
            Some(worker) if !is_stopping => {
                let Sleepers { first_deadline: next_wake, count: asleep } = self.clock.sleepers();
                let are_all_asleep = asleep >= self.tracking.running.len();
                worker.should_release(&mut self.journal, &self.machine, are_all_asleep, next_wake)
            }
            None if self.is_idle() => {
                Ok(self.interviews.pause(&self.journal.state, self.clock.now()))
            }
            _ => Ok(None),
        }
    }

    /// Handles this message and all that are queued behind it, so that they share one commit.
    async fn receive(&mut self, first: StepMessage) -> Result<(), StoreError> {
        let mut next = Some(first);
        while let Some(message) = next {
            match message {
                StepMessage::Record(event) => {
                    if let Some(event) = self.filter_event(event) {
                        self.decide(Input::Event(event)).await?;
                    }
                }
                StepMessage::RequestPermit(work, reply) => {
                    self.tracking.permit_requests.push(PermitRequest { work, reply });
                }
                StepMessage::Unanswered(step) => self.interviews.give_up(&step),
                StepMessage::Done(step, Ok(_))
                    if self.worker.as_ref().is_some_and(|worker| !worker.can_save_work()) =>
                {
                    self.end_step(step, Err(Suspend::Cancelled)).await?;
                }
                StepMessage::Done(step, result) => self.end_step(step, result).await?,
            }
            next = self.messages.try_recv().ok();
        }
        Ok(())
    }

    fn filter_event(&mut self, event: Box<Event>) -> Option<Box<Event>> {
        let Some(worker) = &mut self.worker else { return Some(event) };
        match worker.filter_event(event) {
            Ok(event) => event,
            Err(pause) => {
                self.stopping.take_if(|stop| stop.pause.is_some());
                self.wind_down(Stop::paused(pause));
                self.tokens.cancel.cancel();
                None
            }
        }
    }

    async fn end_step(
        &mut self,
        step: StepId,
        result: Result<Box<StepResult>, Suspend>,
    ) -> Result<(), StoreError> {
        self.tracking.orphaned_steps.remove(&step);
        self.journal.state.mark_dirty(step.scope, &mut self.tracking.dirty_scopes);
        let was_cancelled =
            self.tracking.running.remove(&step).is_some_and(|cancel| cancel.is_cancelled());
        match result {
            Ok(result) => return self.decide(Input::Ended(step, result)).await,
            Err(Suspend::Waiting) => {}
            Err(Suspend::Paused(_) | Suspend::Cancelled)
                if was_cancelled || self.stopping.is_some() => {}
            Err(Suspend::Paused(pause)) => self.wind_down(Stop::paused(pause)),
            Err(Suspend::Cancelled) => self.interrupt(RunStatus::Cancelled),
            // A paid reply may be uncommitted, and the store may still have room for it.
            Err(Suspend::Disk(error)) => return self.journal.commit().await.and(Err(error)),
        }
        Ok(())
    }

    /// Starts no more steps, and lets the running ones finish. The first reason to stop is kept.
    fn wind_down(&mut self, stop: Stop) {
        self.stopping.get_or_insert(stop);
        self.tokens.winding_down.cancel();
    }

    /// Cancels the running steps. An interrupt overrides a pause, but not an earlier interrupt.
    fn interrupt(&mut self, status: RunStatus) {
        self.stopping.take_if(|stop| stop.status == RunStatus::Paused);
        let stop = self.stopping.get_or_insert(Stop::new(status));
        self.tokens.cancel_steps(stop.status);
    }

    async fn tick(&mut self) -> Result<(), StoreError> {
        for observer in &self.observers {
            observer.tick(&self.journal.state);
        }
        let (now, deadline) = (self.clock.now(), self.journal.state.answer_deadline());
        let is_overdue = self.clock.is_real() && deadline.is_some_and(|deadline| deadline <= now);
        self.tracking.overdue_ticks = if is_overdue { self.tracking.overdue_ticks + 1 } else { 0 };

        if is_overdue || self.tracking.next_signal_poll.is_none_or(|due| due <= Instant::now()) {
            let signals = self.journal.drain_signals().await?;
            let interval = self.journal.store().poll_interval();
            self.tracking.next_signal_poll = Some(Instant::now() + interval);
            for signal in signals {
                self.handle_signal(signal).await?;
            }
        }
        if is_overdue && self.tracking.overdue_ticks <= ANSWER_GRACE_TICKS {
            return self.record_suspension(self.clock.now());
        }
        self.tracking.overdue_ticks = 0;
        self.decide(Input::Advance).await
    }

    /// Senders repeat a signal until they see its effect, so stale and repeated ones are ignored.
    async fn handle_signal(&mut self, signal: Signal) -> Result<(), StoreError> {
        match signal {
            Signal::Cancel => self.interrupt(RunStatus::Cancelled),
            Signal::Answer(AddressedAnswer { step, round, answer }) => {
                if self.journal.state.round_of(&step) == Some(round) {
                    self.record(Event::Answered { step, answer: Some(answer), given: None })
                        .await?;
                }
            }
            Signal::Steer(steering) => {
                if !self.journal.state.steering_ids.contains(&steering.id) {
                    self.record(Event::Steered(steering)).await?;
                }
            }
        }
        Ok(())
    }
}
