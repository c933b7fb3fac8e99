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

/// Temporal requires a timeout, so this one is very long. Runs have their own time limits, and
/// heartbeats detect a dead worker.
const ACTIVITY_TIMEOUT: Duration = Duration::from_secs(365 * 86_400);

#[derive(Clone, Serialize, Deserialize)]
pub struct WorkflowInput {
    pub run: RunId,
    pub heartbeat_timeout: Duration,
}

#[workflow]
#[derive(Default)]
pub struct RunWorkflow {
    /// True if a signal has arrived since the latest activity started.
    is_woken: bool,
}

#[workflow_methods]
impl RunWorkflow {
    #[run(name = "OrchestraRun")]
    pub async fn run(ctx: &mut WorkflowContext<Self>, input: WorkflowInput) -> WorkflowResult<()> {
        loop {
            ctx.state_mut(|it| it.is_woken = false);
            let activity = ActivityOptions::with_start_to_close_timeout(ACTIVITY_TIMEOUT)
                .heartbeat_timeout(input.heartbeat_timeout)
                .retry_policy(
                    RetryPolicy::builder().maximum_interval(Duration::from_secs(15)).build(),
                )
                // With eager execution, the worker that caches the workflow would get every activity.
                .do_not_eagerly_execute(true);
            let output = ctx
                .execute_activity(Activities::drive_run, input.run.clone(), activity.build())
                .await?;
            // A child signals its parent when it stops, so its result is not awaited. Temporal
            // refuses to start a child twice, and that error is ignored.
            join_all(output.items.into_iter().map(|run| {
                let child = ChildWorkflowOptions::builder()
                    .workflow_id(run.0.clone())
                    .parent_close_policy(ParentClosePolicy::Abandon);
                ctx.start_child_workflow(
                    Self::run,
                    WorkflowInput { run, ..input.clone() },
                    child.build(),
                )
            }))
            .await;
            match output.wake_in_ms {
                _ if ctx.state(|it| it.is_woken) => {}
                _ if output.is_over => return Ok(()),
                Some(0) => {}
                Some(ms) => select! {
                    _ = ctx.timer(Duration::from_millis(ms)) => {}
                    woken = ctx.wait_condition(|it: &Self| it.is_woken) => woken?,
                },
                None => ctx.wait_condition(|it| it.is_woken).await?,
            }
            if ctx.continue_as_new_suggested() {
                ctx.continue_as_new(input.clone(), Default::default())?;
            }
        }
    }

    #[signal]
    pub fn wake(&mut self, _: &mut SyncWorkflowContext<Self>) {
        self.is_woken = true;
    }
}
