//! [`Step`], which is all that a handler is given, and the [`RunContext`] that steps share.

use std::path::PathBuf;
use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use super::Environment;
use crate::agent::{DriverHandle, StepError, Suspend};
use crate::lang::Schema;
use crate::lang::template::Templates;
use crate::machine::PendingStep;
use crate::model::{Event, Fault, FaultKind, Node, Outcome, Pipeline, Timestamp, text};
use crate::prompt::read_status_file;
use crate::store::RunFolder;
use crate::timer;

/// What all the steps of a run share.
pub(crate) struct RunContext {
    pub pipeline: Arc<Pipeline>,
    pub env: Arc<dyn Environment>,
    /// The folder that the user started the run in.
    pub workdir: PathBuf,
    /// The canonical path of Orchestra's home folder.
    pub home: PathBuf,
    pub folder: RunFolder,
    pub driver: DriverHandle,
    /// Cancelled once the run is stopping or pausing, so that steps that only wait can stop.
    pub winding_down: CancellationToken,
    /// Cancelled if the run stops because its process is ending, which counts as a crash.
    pub process_exiting: CancellationToken,
}

/// One attempt at a node.
pub(crate) struct Step<'a> {
    pub run_context: &'a RunContext,
    /// The pipeline that holds the node, which may be a child of the run's own.
    pub pipeline: &'a Pipeline,
    pub cancel: &'a CancellationToken,
    pub node: &'a Node,
    pub pending: &'a PendingStep,
}

impl<'a> Step<'a> {
    pub fn env(&self) -> &'a dyn Environment {
        &*self.run_context.env
    }

    /// The channel for reporting events and asking permission to act.
    pub fn driver(&self) -> &'a DriverHandle {
        &self.run_context.driver
    }

    pub fn warn(&self, message: String) {
        self.driver().record(Event::Warned { step: self.pending.id.clone(), message });
    }

    /// Fails early if the step is cancelled or the run is stopping.
    pub async fn sleep_until(&self, time: Timestamp) -> Result<(), Suspend> {
        self.sleep_in_order(time, 0).await
    }

    /// Like [`Self::sleep_until`]. On a virtual clock, the lowest `order` wakes first.
    pub async fn sleep_in_order(&self, time: Timestamp, order: u64) -> Result<(), Suspend> {
        let sleep = self.env().clock().sleep_until(time, order);
        let sleep = self.run_context.winding_down.run_until_cancelled(sleep);
        self.cancel.run_until_cancelled(sleep).await.flatten().ok_or(Suspend::Cancelled)
    }

    /// Runs `work`, and cancels `cancel` at the node's timeout. The work is not dropped, so that it
    /// can end its processes and record its cost.
    pub async fn cancel_at_timeout<T>(
        &self,
        cancel: &CancellationToken,
        work: impl Future<Output = T>,
    ) -> T {
        let deadline = async {
            if let Some(timeout) = self.node.timeout {
                timer::expiry(timeout).await;
                cancel.cancel();
            }
            std::future::pending().await
        };
        tokio::select! {
            biased;
            done = work => done,
            never = deadline => never,
        }
    }

    /// Like [`Self::cancel_at_timeout`], but reports any error after the timeout as that timeout.
    pub async fn with_timeout<T>(
        &self,
        cancel: &CancellationToken,
        work: impl Future<Output = Result<T, StepError>>,
    ) -> Result<T, StepError> {
        match self.cancel_at_timeout(cancel, work).await {
            Err(_) if self.cancel.is_cancelled() => Err(Suspend::Cancelled.into()),
            Err(_) if cancel.is_cancelled() => Err(self.timeout_fault().into()),
            result => result,
        }
    }

    pub fn timeout_fault(&self) -> Fault {
        let limit = text::duration(self.node.timeout.unwrap_or_default());
        Fault::error(FaultKind::Timeout, format!("it was still running after {limit}"))
    }

    pub fn templates(&self) -> Templates<'_> {
        Templates::new(&self.pending.scope_data.context, self.env().uses_placeholders())
    }

    /// Renders the template `source`. An error names `attribute` as its place.
    pub fn render(&self, attribute: &str, source: &str) -> Result<String, Fault> {
        self.templates().text(source).map_err(|fault| fault.within(attribute))
    }

    /// Like [`Self::render`], for an attribute that the node may lack.
    pub fn render_optional(
        &self,
        attribute: &str,
        source: Option<&str>,
    ) -> Result<Option<String>, Fault> {
        source.map(|source| self.render(attribute, source)).transpose()
    }

    /// The node's compiled `output_schema`.
    pub fn schema(&self) -> Result<Option<Schema<'_>>, Fault> {
        let schema = self.node.output_schema.as_ref().map(Schema::new).transpose();
        schema.map_err(|why| Fault::error(FaultKind::OutputSchema, why))
    }

    /// The outcome that this attempt wrote to its status file, if it wrote one.
    pub fn reported_outcome(&self) -> Result<Option<Outcome>, Fault> {
        let unreadable = |why: &str| {
            Fault::error(FaultKind::StatusFile, format!("cannot read the status file: {why}"))
        };
        let mut reported = None;
        for text in self.env().files().read_status_files(self) {
            let text = text.ok_or_else(|| unreadable("it is not a text file of at most 16 MiB"))?;
            let text = self.driver().redactor.text(&text);
            let outcome = read_status_file(&text, self.pipeline).map_err(|why| unreadable(&why))?;
            let outcome = Outcome { is_given: true, ..outcome };
            if reported.as_ref().is_some_and(|other| *other != outcome) {
                return Err(unreadable(
                    "$ORCHESTRA_STATUS_FILE and $ORCHESTRA_STAGE_DIR/status.json differ; write \
                     only one",
                ));
            }
            reported = Some(outcome);
        }
        Ok(reported)
    }
}
