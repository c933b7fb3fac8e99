//! Polls a task queue, and passes each activity to an [`ActivityHandler`].

use std::sync::Arc;

use temporalio_macros::activities;
use temporalio_sdk::activities::{ActivityContext, ActivityError};
use temporalio_sdk::runtime::worker_tuner::{FixedSizeSlotSupplier, TunerHolder};
use temporalio_sdk::{Runtime, Worker, WorkerOptions};
use tokio_util::sync::CancellationToken;

use super::workflow::RunWorkflow;
use super::{ActivityHandler, ActivityOutput, TemporalClient};
use crate::llm::root_cause;
use crate::model::RunId;
use crate::runtime::remote::Scheduler;

const MAX_CONCURRENT_WORKFLOW_TASKS: usize = 32;

// Temporal's macros need `pub` on this type, and on the types of its inputs and outputs.
pub struct Activities {
    handler: Arc<dyn ActivityHandler>,
    client: TemporalClient,
}

#[activities]
impl Activities {
    #[activity(name = "OrchestraShift")]
    pub async fn drive_run(
        self: Arc<Self>,
        ctx: ActivityContext,
        run: RunId,
    ) -> Result<ActivityOutput, ActivityError> {
        Ok(self.run_with_heartbeats(&ctx, run).await.map_err(std::io::Error::other)?)
    }
}

impl Activities {
    async fn run_with_heartbeats(
        &self,
        ctx: &ActivityContext,
        run: RunId,
    ) -> Result<ActivityOutput, String> {
        let lost = CancellationToken::new();
        let mut work = self.handler.handle(run, ctx.info().attempt, lost.clone());
        let mut heartbeats = tokio::time::interval(
            ctx.info().heartbeat_timeout.unwrap_or(self.client.settings.heartbeat_timeout()) / 10,
        );
        let output = loop {
            tokio::select! {
                output = &mut work => break output?,
                _ = heartbeats.tick() => drop(ctx.record_heartbeat(()).await),
                () = ctx.cancelled(), if !lost.is_cancelled() => lost.cancel(),
            }
        };
        if let Some((parent, task_queue)) = &output.parent {
            self.client.wake(parent, task_queue).await?;
        }
        Ok(output)
    }
}

impl TemporalClient {
    /// Polls the task queue. After `stop` it takes no new activity, and returns when the rest end.
    pub(in crate::cluster) async fn poll(
        self,
        handler: Arc<dyn ActivityHandler>,
        max_activities: usize,
        stop: impl Future,
    ) -> Result<(), String> {
        let slots = FixedSizeSlotSupplier::new;
        let tuner = TunerHolder::builder()
            .workflow_task_slot_supplier(slots(MAX_CONCURRENT_WORKFLOW_TASKS))
            .activity_task_slot_supplier(slots(max_activities))
            .local_activity_task_slot_supplier(slots(1))
            .nexus_task_slot_supplier(slots(1));
        let options = WorkerOptions::new(&self.settings.task_queue)
            .tuner(tuner.build())
            // Keep this short, so that a signal does not wait long for a worker that has died.
            .sticky_queue_schedule_to_start_timeout(std::time::Duration::from_secs(2))
            .max_heartbeat_throttle_interval(self.settings.heartbeat_timeout() / 4)
            .register_activities(Activities { handler, client: self.clone() })
            .register_workflow::<RunWorkflow>()
            .map_err(|why| root_cause(&why))?;
        let runtime =
            Runtime::from_current_tokio(Default::default()).map_err(|why| root_cause(&why))?;
        let mut worker =
            Worker::new(&runtime, self.client, options.build()).map_err(|why| root_cause(&why))?;
        let shut_down = worker.shutdown_handle();
        let stopping = async {
            stop.await;
            shut_down();
            std::future::pending().await
        };
        tokio::select! {
            ended = worker.run() => ended.map_err(|why| root_cause(&why)),
            never = stopping => never,
        }
    }
}
