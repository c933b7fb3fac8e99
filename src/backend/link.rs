//! A running step's line to the driver, which alone writes the log.

use std::sync::Arc;

use tokio::sync::{mpsc, oneshot};

use crate::machine::Input;
use crate::machine::limits::Work;
use crate::model::{Fault, Pause, Redactor, RunId, StepId, StepResult};
use crate::store::StoreError;

/// Why a step stops without an outcome. It stays pending, and `resume` takes it up.
#[derive(Debug)]
pub(crate) enum Halt {
    Paused(Pause),
    Cancelled,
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
    Record(Box<Input>),
    /// Answered once all that was recorded before it is durable.
    Ask(Work, oneshot::Sender<Result<(), Pause>>),
    Done(StepId, Result<Box<StepResult>, Halt>),
}

/// Hears a step's output as it arrives. It is not part of the record.
pub(crate) type LiveText = Arc<dyn Fn(&StepId, &[u8]) + Send + Sync>;

#[derive(Clone)]
pub(crate) struct Link {
    pub run: RunId,
    pub redactor: Redactor,
    pub live: LiveText,
    pub notes: mpsc::UnboundedSender<Note>,
}

impl Link {
    /// Does not wait, so that a step's last turn and its end share one sync.
    pub fn record(&self, input: Input) {
        // If the driver is gone, the next `permit` says so.
        let _ = self.notes.send(Note::Record(Box::new(input)));
    }

    /// Call before acting. Waits until the record is durable, and checks the budget against it.
    pub async fn permit(&self, work: Work) -> Result<(), Halt> {
        let (answer, answered) = oneshot::channel();
        let _ = self.notes.send(Note::Ask(work, answer));
        answered.await.map_err(|_| Halt::Cancelled)?.map_err(Halt::Paused)
    }
}
