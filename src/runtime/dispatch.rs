//! Runs one pending step in a task of its own.

use std::any::Any;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::FutureExt;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use crate::agent::{StepError, StepMessage, Suspend};
use crate::env::{RunContext, Step};
use crate::machine::limits::Work;
use crate::machine::{PendingMerge, PendingStep};
use crate::model::{Fault, FaultKind, NodeType, Outcome, StepId, StepResult};
use crate::steps::{self, CustomHandler};

/// Starts the steps and merges that the driver finds pending.
pub(crate) struct Dispatcher {
    pub run_context: RunContext,
    pub custom_handler: CustomHandler,
}

impl Dispatcher {
    /// Starts a step. The driver is always told of its end, even if its handler panics.
    pub fn dispatch(self: &Arc<Self>, pending: PendingStep, cancel: CancellationToken) {
        let dispatcher = self.clone();
        // The span leaves out the item's id, which may come from a model's output.
        let StepId { node, scope, visit, attempt, .. } = &pending.id;
        let span = tracing::debug_span!("step", %node, %scope, visit, attempt);
        let task = async move {
            let result = AssertUnwindSafe(dispatcher.run(&pending, &cancel)).catch_unwind().await;
            let result = match result.unwrap_or_else(|panic| Err(panic_fault(&*panic).into())) {
                Ok(result) => Ok(result),
                Err(StepError::Fault(fault)) => Ok(Outcome::from(fault).into()),
                Err(StepError::Suspend(suspend)) => Err(suspend),
            };
            dispatcher.report_end(pending.id, result);
        };
        tokio::spawn(task.instrument(span));
    }

    /// Starts a merge. A merge is short, so it is never cancelled halfway.
    pub fn merge(self: &Arc<Self>, merge: PendingMerge) {
        let dispatcher = self.clone();
        tokio::spawn(async move {
            let id = merge.id.clone();
            let work = steps::run_merge(&dispatcher.run_context, merge);
            let suspend = match AssertUnwindSafe(work).catch_unwind().await {
                Ok(()) => Suspend::Waiting,
                Err(_) => Suspend::Cancelled,
            };
            dispatcher.report_end(id, Err(suspend));
        });
    }

    fn report_end(&self, step: StepId, result: Result<StepResult, Suspend>) {
        let message = StepMessage::Done(step, result.map(Box::new));
        let _ = self.run_context.driver.messages.send(message);
    }

    async fn run(
        &self,
        pending: &PendingStep,
        cancel: &CancellationToken,
    ) -> Result<StepResult, StepError> {
        let run_context = &self.run_context;
        let pipeline = run_context.pipeline.part(&pending.location.pipeline);
        let Some(node) = pipeline.node(pending.id.node.as_str()) else {
            return Err(Fault::error(FaultKind::System, "the pipeline has no such node").into());
        };
        let step = Step { run_context, pipeline, cancel, node, pending };
        step.env().wait_for_backoff(&step).await?;
        // Exit nodes skip the budget check, so that a finished run can end. Conditional nodes are
        // checked, because they can loop.
        if node.node_type() != NodeType::Exit {
            run_context.driver.permit(Work::Step).await?;
        }
        if cancel.is_cancelled() {
            return Err(Suspend::Cancelled.into());
        }
        steps::run_step(&step, &self.custom_handler).await
    }
}

fn panic_fault(panic: &(dyn Any + Send)) -> Fault {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    let why = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
    Fault::error(FaultKind::System, format!("the step's handler panicked: {why}"))
}
