//! A run's workflow. Temporal replays it from its history, so a change must give the same commands
//! in the same order, or else be behind `patched`.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use temporalio_common::RetryPolicy;
use temporalio_macros::{workflow, workflow_methods};
use temporalio_sdk::workflows::{join_all, select};
use temporalio_sdk::{
    ActivityOptions, ChildWorkflowOptions, ParentClosePolicy, SyncWorkflowContext, WorkflowContext,
    WorkflowResult,
};

use super::worker::Activities;
use crate::model::RunId;

/// Temporal wants a limit. A run has its own, and heartbeats tell a dead worker from a busy one.
const LONGEST_SHIFT: Duration = Duration::from_secs(365 * 86_400);

#[derive(Clone, Serialize, Deserialize)]
pub struct Order {
    pub run: RunId,
    pub heartbeat_timeout: Duration,
}

#[workflow]
#[derive(Default)]
pub struct RunWorkflow {
    /// A signal has come since the latest shift began.
    is_woken: bool,
}

#[workflow_methods]
impl RunWorkflow {
    #[run(name = "OrchestraRun")]
    pub async fn run(ctx: &mut WorkflowContext<Self>, order: Order) -> WorkflowResult<()> {
        loop {
            ctx.state_mut(|it| it.is_woken = false);
            let shift = ActivityOptions::with_start_to_close_timeout(LONGEST_SHIFT)
                .heartbeat_timeout(order.heartbeat_timeout)
                .retry_policy(
                    RetryPolicy::builder().maximum_interval(Duration::from_secs(15)).build(),
                )
                // Or the worker that has the workflow in memory would get every shift.
                .do_not_eagerly_execute(true);
            let next =
                ctx.execute_activity(Activities::shift, order.run.clone(), shift.build()).await?;
            // An item signals when it is back, so none is awaited. One that has started already is refused.
            join_all(next.items.into_iter().map(|run| {
                let child = ChildWorkflowOptions::builder()
                    .workflow_id(run.0.clone())
                    .parent_close_policy(ParentClosePolicy::Abandon);
                ctx.start_child_workflow(Self::run, Order { run, ..order.clone() }, child.build())
            }))
            .await;
            match next.wake_in_ms {
                _ if ctx.state(|it| it.is_woken) => {}
                _ if next.is_over => return Ok(()),
                Some(0) => {}
                Some(ms) => select! {
                    _ = ctx.timer(Duration::from_millis(ms)) => {}
                    woken = ctx.wait_condition(|it: &Self| it.is_woken) => woken?,
                },
                None => ctx.wait_condition(|it| it.is_woken).await?,
            }
            if ctx.continue_as_new_suggested() {
                ctx.continue_as_new(order.clone(), Default::default())?;
            }
        }
    }

    #[signal]
    pub fn wake(&mut self, _: &mut SyncWorkflowContext<Self>) {
        self.is_woken = true;
    }
}
