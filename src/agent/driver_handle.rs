//! A running step's channel to the driver, which alone writes the log.

use std::sync::Arc;

use imbl::Vector;
use tokio::sync::{mpsc, oneshot, watch};

use crate::git::SharedTree;
use crate::machine::limits::Work;
use crate::model::{Budget, Event, Fault, Pause, Redactor, RunId, Steering, StepId, StepResult};
use crate::store::StoreError;

/// Why a step stops without an outcome. The step stays pending, and can be resumed.
#[derive(Debug)]
pub(crate) enum Suspend {
    Paused(Pause),
    Cancelled,
    /// The step has asked a question or started other scopes, and runs again when they are done.
    Waiting,
    Disk(StoreError),
}

#[derive(Debug)]
pub(crate) enum StepError {
    /// The step ends as a `fail`.
    Fault(Fault),
    Suspend(Suspend),
}

impl From<Fault> for StepError {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

impl From<Suspend> for StepError {
    fn from(suspend: Suspend) -> Self {
        Self::Suspend(suspend)
    }
}

impl From<StoreError> for StepError {
    fn from(error: StoreError) -> Self {
        Self::Suspend(Suspend::Disk(error))
    }
}

pub(crate) enum StepMessage {
    Record(Box<Event>),
    /// Asks permission to act. The driver answers once every earlier event is durable.
    RequestPermit(Work, oneshot::Sender<Result<Budget, Pause>>),
    /// The interviewer has no answer for this step.
    Unanswered(StepId),
    Done(StepId, Result<Box<StepResult>, Suspend>),
}

/// Receives a step's output as it arrives. This output is not stored in the log.
type LiveText = Arc<dyn Fn(&StepId, &[u8]) + Send + Sync>;

#[derive(Clone)]
pub(crate) struct DriverHandle {
    pub run: RunId,
    pub redactor: Redactor,
    pub live: LiveText,
    /// The messages from `steer` that the log shows as not yet delivered.
    pub steering: watch::Receiver<Vector<Steering>>,
    pub messages: mpsc::UnboundedSender<StepMessage>,
}

impl DriverHandle {
    /// Sends an event to the log without waiting, so that a step's last turn and its end share one
    /// commit.
    ///
    /// Before any work that relies on the event, call [`Self::permit`]. Before an event that marks work as
    /// done, call [`Self::snapshot`], or a crash could keep the event and undo the work.
    pub fn record(&self, event: Event) {
        // If the driver is gone, the next `permit` says so.
        let _ = self.messages.send(StepMessage::Record(Box::new(event)));
    }

    /// Saves the tree, if it has changed. Record the event that changed it before the next `await`,
    /// so that the two share a commit.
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
        if let Some(event) = event {
            self.record(event);
        }
    }

    /// Call before work that can change files, so that the user's own edits are saved first.
    pub async fn snapshot_user_edits(&self, tree: Option<&SharedTree>) {
        if let Some(tree) = tree
            && let Some(event) = tree.lock().await.snapshot_user_edits().await
        {
            self.record(event);
        }
    }

    /// Waits until every event that has been recorded is durable.
    pub async fn wait_until_durable(&self) -> Result<(), Suspend> {
        self.permit(Work::ToolCall).await.map(drop)
    }

    /// Call before acting. Waits until the log is durable, and returns what is left of the budget.
    pub async fn permit(&self, work: Work) -> Result<Budget, Suspend> {
        let (answer, answered) = oneshot::channel();
        let _ = self.messages.send(StepMessage::RequestPermit(work, answer));
        answered.await.map_err(|_| Suspend::Cancelled)?.map_err(Suspend::Paused)
    }
}
