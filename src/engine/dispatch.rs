//! Runs one pending step in a task of its own.

use std::any::Any;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::FutureExt;
use tokio_util::sync::CancellationToken;

use crate::backend::{Halt, Note, Trouble};
use crate::handler::{Registry, Site, Step};
use crate::machine::limits::Work;
use crate::machine::{PendingMerge, PendingStep};
use crate::model::{Fault, FaultKind, NodeKind, Outcome, StepResult};

pub(super) struct Workers {
    pub site: Site,
    pub registry: Registry,
}

impl Workers {
    /// The driver always hears back, even from a handler that panics.
    pub fn dispatch(self: &Arc<Self>, pending: PendingStep, cancel: CancellationToken) {
        let workers = self.clone();
        tokio::spawn(async move {
            let result = AssertUnwindSafe(workers.run(&pending, &cancel)).catch_unwind().await;
            let panicked = |panic: Box<dyn Any + Send>| {
                let text = panic.downcast_ref::<String>().map(String::as_str);
                let why = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
                Err(Fault::error(FaultKind::System, format!("the step's handler panicked: {why}"))
                    .into())
            };
            let result = match result.unwrap_or_else(panicked) {
                Ok(result) => Ok(result),
                Err(Trouble::Fault(fault)) => Ok(Outcome::from(fault).into()),
                Err(Trouble::Halt(halt)) => Err(halt),
            };
            let _ = workers.site.link.notes.send(Note::Done(pending.id, result.map(Box::new)));
        });
    }

    /// A merge is short, and is never stopped half way.
    pub fn merge(self: &Arc<Self>, merge: PendingMerge) {
        let workers = self.clone();
        tokio::spawn(async move {
            let id = merge.id.clone();
            let ended = AssertUnwindSafe(workers.site.merge(merge)).catch_unwind().await;
            let halt = if ended.is_ok() { Halt::Waiting } else { Halt::Cancelled };
            let _ = workers.site.link.notes.send(Note::Done(id, Err(halt)));
        });
    }

    async fn run(
        &self,
        pending: &PendingStep,
        cancel: &CancellationToken,
    ) -> Result<StepResult, Trouble> {
        let (site, pipeline) = (&self.site, self.site.pipeline.part(&pending.place.pipeline));
        let node = pipeline.node(pending.id.node.as_str());
        let node =
            node.ok_or_else(|| Fault::error(FaultKind::System, "the pipeline has no such node"))?;
        let stage = site.folder.stage(&pending.id.folder(pending.apart));
        let step = Step { site, pipeline, cancel, node, pending, stage };
        // A replayed step ends when the recorded one did, whatever the backoff.
        if let Some(time) = pending.not_before.filter(|_| site.staging.tape.is_none()) {
            step.sleep_until(time).await?;
        }
        // An exit is free, so a run whose work is done may finish; a loop of diamonds is not.
        if node.kind != NodeKind::Exit {
            site.link.permit(Work::Step).await?;
        }
        if cancel.is_cancelled() {
            return Err(Halt::Cancelled.into());
        }
        self.registry.run(&step).await
    }
}
