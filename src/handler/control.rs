//! The nodes that only steer the walk.

use async_trait::async_trait;

use super::{Handler, Step};
use crate::backend::Trouble;
use crate::model::{Outcome, Output, StepResult};

pub(super) struct Start;

#[async_trait]
impl Handler for Start {
    async fn run(&self, _: &Step<'_>) -> Result<StepResult, Trouble> {
        Ok(Outcome::success().into())
    }
}

/// Passes on the outcome of the step before it, for its own edges to route.
pub(super) struct Conditional;

#[async_trait]
impl Handler for Conditional {
    async fn run(&self, step: &Step<'_>) -> Result<StepResult, Trouble> {
        Ok(step.pending.position.outcome.clone().into())
    }
}

pub(super) struct Exit;

#[async_trait]
impl Handler for Exit {
    async fn run(&self, step: &Step<'_>) -> Result<StepResult, Trouble> {
        let report =
            step.node.body.as_deref().map(|report| step.render("report", report)).transpose()?;
        Ok(StepResult::new(Outcome::success(), report.map(Output::Report)))
    }
}
