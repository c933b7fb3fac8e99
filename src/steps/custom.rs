//! Node types that a program adds through the library.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use crate::agent::{Context, Error, Node, Outcome, StepError, Suspend};
use crate::env::{Step, StepHandler};
use crate::model::{self, Fault, FaultKind, Output, StepResult};
use crate::timer;

/// Runs the nodes whose `type` is the name that the handler is registered under.
#[async_trait]
pub trait Handler: Send + Sync {
    /// The future runs on Orchestra's own Tokio runtime, so it must not block for long. It is dropped
    /// if the step times out or is cancelled, and runs again after a crash. A panic fails the step.
    async fn run(&self, node: &Node<'_>, context: &Context<'_>) -> Result<Outcome, Error>;
}

/// Runs a program's own [`Handler`], chosen by the node's `type`.
pub(crate) struct CustomHandler(pub BTreeMap<String, Arc<dyn Handler>>);

#[async_trait]
impl StepHandler for CustomHandler {
    async fn run(&self, step: &Step<'_>) -> Result<StepResult, StepError> {
        let node = Node(step.node);
        let Some(handler) = self.0.get(node.attribute("type").unwrap_or_default().trim()) else {
            return Ok(model::Outcome::success().into());
        };
        let cwd = step.env().files().cwd(step)?;
        let limit = step.node.timeout.unwrap_or(Duration::MAX);
        let context = Context { values: &step.pending.scope_data.context, cwd: &cwd };
        let work = timer::timeout(limit, handler.run(&node, &context));
        let ended = step.cancel.run_until_cancelled(work).await.ok_or(Suspend::Cancelled)?;
        let ended = ended.map_err(|_| step.timeout_fault())?;
        let Outcome { outcome, output } =
            ended.map_err(|error| Fault::error(FaultKind::Handler, error.to_string()))?;
        Ok(StepResult::new(outcome, output.map(Output::Report)))
    }
}
