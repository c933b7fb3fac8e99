//! The control-flow nodes: start, fan-out, conditional, fan-in, exit and wait.

use std::time::Duration;

use async_trait::async_trait;

use crate::agent::StepError;
use crate::env::{Step, StepHandler};
use crate::machine::limits::Work;
use crate::model::{Outcome, Output, StepResult};

/// Succeeds at once. Used for the start node, and for a fan-out, whose branches the machine starts.
pub(super) struct NoOpHandler;

#[async_trait]
impl StepHandler for NoOpHandler {
    async fn run(&self, _: &Step<'_>) -> Result<StepResult, StepError> {
        Ok(Outcome::success().into())
    }
}

/// Repeats the outcome of the previous step or parallel branches, for the node's edges to route on.
pub(super) struct ConditionalHandler;

#[async_trait]
impl StepHandler for ConditionalHandler {
    async fn run(&self, step: &Step<'_>) -> Result<StepResult, StepError> {
        Ok(Outcome { chosen_edge: None, ..step.pending.scope_data.outcome.clone() }.into())
    }
}

pub(super) struct ExitHandler;

#[async_trait]
impl StepHandler for ExitHandler {
    async fn run(&self, step: &Step<'_>) -> Result<StepResult, StepError> {
        let report = step.render_optional("report", step.node.body())?;
        if step.pending.is_successful_exit {
            step.env().git().finish_run(step).await?;
        }
        Ok(StepResult::new(Outcome::success(), report.map(Output::Report)))
    }
}

pub(super) struct WaitHandler;

#[async_trait]
impl StepHandler for WaitHandler {
    async fn run(&self, step: &Step<'_>) -> Result<StepResult, StepError> {
        // Count from when the step first started, so that a restart does not begin the wait again.
        let end = step.pending.since.plus(step.node.wait_duration());
        let clock = step.env().clock();
        loop {
            let remaining = end.since(clock.now());
            if remaining.is_zero() {
                break;
            }
            // If the time budget ends first, wake just after it, so that the next permit pauses the run.
            let budget = step.driver().permit(Work::Step).await?;
            let until_over_budget = budget.time_ms.map(|ms| Duration::from_millis(ms + 1));
            let sleep = until_over_budget.map_or(remaining, |limit| limit.min(remaining));
            step.sleep_until(clock.now().plus(sleep)).await?;
            if sleep == remaining {
                break;
            }
        }
        Ok(Outcome::success().into())
    }
}
