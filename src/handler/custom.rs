//! Types of node that a program adds through the library.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use super::{Step, StepHandler};
use crate::backend::{Context, Error, Halt, Node, Outcome, Trouble};
use crate::model::{self, Fault, FaultKind, Output, StepResult};

/// What runs the nodes whose `type` names it.
#[async_trait]
pub trait Handler: Send + Sync {
    /// The future runs on Orchestra's own Tokio runtime, so it must not block for long. It is dropped
    /// if the step times out or is cancelled, and runs again after a crash. A panic fails the step.
    async fn run(&self, node: &Node<'_>, context: &Context<'_>) -> Result<Outcome, Error>;
}

pub(crate) struct Custom(pub BTreeMap<String, Arc<dyn Handler>>);

#[async_trait]
impl StepHandler for Custom {
    async fn run(&self, step: &Step<'_>) -> Result<StepResult, Trouble> {
        let node = Node(step.node);
        let handler = self.0.get(node.attribute("type").unwrap_or_default().trim());
        let Some(handler) = handler.filter(|_| !step.site.simulate) else {
            return Ok(model::Outcome::success().into());
        };
        let (cwd, limit) = (step.cwd()?, step.node.timeout.unwrap_or(Duration::MAX));
        let context = Context { values: &step.pending.position.context, cwd: &cwd };
        let work = tokio::time::timeout(limit, handler.run(&node, &context));
        let ended = step.cancel.run_until_cancelled(work).await.ok_or(Halt::Cancelled)?;
        let ended = ended.map_err(|_| step.overran())?;
        let Outcome { outcome, output } =
            ended.map_err(|it| Fault::error(FaultKind::Handler, it.to_string()))?;
        Ok(StepResult::new(outcome, output.map(Output::Report)))
    }
}
