//! A running step's line to the driver, which alone writes the log.

use std::sync::Arc;

use imbl::Vector;
use tokio::sync::{mpsc, oneshot, watch};

use crate::machine::limits::Work;
use crate::model::{Budget, Event, Fault, Pause, Redactor, RunId, Steering, StepId, StepResult};
use crate::store::StoreError;
use crate::workspace::SharedTree;

/// Why a step stops without an outcome. It stays pending, and `resume` takes it up.
#[derive(Debug)]
pub(crate) enum Halt {
    Paused(Pause),
    Cancelled,
    /// It has asked a question or started other walks, and is run again when they are done.
    Waiting,
    Disk(StoreError),
}

#[derive(Debug)]
pub(crate) enum Trouble {
    /// The step ends as a `fail`.
    Fault(Fault),
    Halt(Halt),
}

impl From<Fault> for Trouble {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

impl From<Halt> for Trouble {
    fn from(halt: Halt) -> Self {
        Self::Halt(halt)
    }
}

impl From<StoreError> for Trouble {
    fn from(error: StoreError) -> Self {
        Self::Halt(Halt::Disk(error))
    }
}

pub(crate) enum Note {
    Record(Box<Event>),
    /// Answered once all that was recorded before it is durable.
    Ask(Work, oneshot::Sender<Result<Budget, Pause>>),
    /// The interviewer has no answer for this step.
    Unanswered(StepId),
    Done(StepId, Result<Box<StepResult>, Halt>),
}

/// Hears a step's output as it arrives. It is not part of the record.
type LiveText = Arc<dyn Fn(&StepId, &[u8]) + Send + Sync>;

#[derive(Clone)]
pub(crate) struct Link {
    pub run: RunId,
    pub redactor: Redactor,
    pub live: LiveText,
    /// The messages from `steer` that the log shows as not yet delivered.
    pub steering: watch::Receiver<Vector<Steering>>,
    pub notes: mpsc::UnboundedSender<Note>,
}

impl Link {
    /// Does not wait, so that a step's last turn and its end share one sync.
    pub fn record(&self, event: Event) {
        // If the driver is gone, the next `permit` says so.
        let _ = self.notes.send(Note::Record(Box::new(event)));
    }

    /// Saves the tree, if it has changed. Record what changed it before next waiting, so that the two
    /// share a commit.
    pub async fn snapshot(&self, tree: Option<&SharedTree>, step: &StepId) {
        let Some(tree) = tree else { return };
        let mut tree = tree.lock().await;
        let mut event = tree.snapshot().await;
        if let Some(Event::Snapshot { by, .. }) = &mut event {
            *by = Some(step.clone());
        }
        for message in tree.newly_unsaved() {
            self.record(Event::Warned { step: step.clone(), message });
        }
        event.into_iter().for_each(|event| self.record(event));
    }

    /// Call before acting. Waits until the record is durable, and returns what is left of the budget.
    pub async fn permit(&self, work: Work) -> Result<Budget, Halt> {
        let (answer, answered) = oneshot::channel();
        let _ = self.notes.send(Note::Ask(work, answer));
        answered.await.map_err(|_| Halt::Cancelled)?.map_err(Halt::Paused)
    }
}
