//! The nodes that only steer the walk.

use std::time::Duration;

use async_trait::async_trait;

use super::{Step, StepHandler};
use crate::backend::Trouble;
use crate::machine::limits::Work;
use crate::model::{Outcome, Output, StepResult};

/// The start, and a fan-out, whose branches the machine starts.
pub(super) struct Start;

#[async_trait]
impl StepHandler for Start {
    async fn run(&self, _: &Step<'_>) -> Result<StepResult, Trouble> {
        Ok(Outcome::success().into())
    }
}

/// Passes on the outcome of the step or the branches before it, for its own edges to route.
pub(super) struct Conditional;

#[async_trait]
impl StepHandler for Conditional {
    async fn run(&self, step: &Step<'_>) -> Result<StepResult, Trouble> {
        Ok(Outcome { chosen_edge: None, ..step.pending.position.outcome.clone() }.into())
    }
}

pub(super) struct Exit;

#[async_trait]
impl StepHandler for Exit {
    async fn run(&self, step: &Step<'_>) -> Result<StepResult, Trouble> {
        let report =
            step.node.body.as_deref().map(|report| step.render("report", report)).transpose()?;
        if step.pending.ends_the_run_well {
            step.conclude().await?;
        }
        Ok(StepResult::new(Outcome::success(), report.map(Output::Report)))
    }
}

pub(super) struct Wait;

#[async_trait]
impl StepHandler for Wait {
    /// From when the step first started, so that a restart does not begin the wait again.
    async fn run(&self, step: &Step<'_>) -> Result<StepResult, Trouble> {
        let end = step.pending.since.plus(if step.site.simulate {
            Duration::ZERO
        } else {
            step.node.duration
        });
        let clock = &step.site.staging.clock;
        while let Some(left) = Some(end.since(clock.now())).filter(|left| !left.is_zero()) {
            let budget = step
                .site
                .link
                .permit(Work::Step)
                .await?
                .time_ms
                .map(|ms| Duration::from_millis(ms + 1));
            step.sleep_until(clock.now().plus(budget.map_or(left, |budget| budget.min(left))))
                .await?;
            if budget.is_none_or(|budget| budget >= left) {
                break;
            }
        }
        Ok(Outcome::success().into())
    }
}
