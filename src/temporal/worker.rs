//! Polls a task queue, and gives each activity to the engine as a shift.

use std::sync::Arc;

use temporalio_macros::activities;
use temporalio_sdk::activities::{ActivityContext, ActivityError};
use temporalio_sdk::runtime::worker_tuner::{FixedSizeSlotSupplier, TunerHolder};
use temporalio_sdk::{Runtime, Worker, WorkerOptions};
use tokio_util::sync::CancellationToken;

use super::workflow::RunWorkflow;
use super::{Line, Next, Shifts};
use crate::llm::root_cause;
use crate::model::RunId;

const WORKFLOW_TASKS_AT_ONCE: usize = 32;

// Temporal's macros need `pub`, here and for what passes through it.
pub struct Activities {
    shifts: Arc<dyn Shifts>,
    line: Line,
}

#[activities]
impl Activities {
    #[activity(name = "OrchestraShift")]
    pub async fn shift(
        self: Arc<Self>,
        ctx: ActivityContext,
        run: RunId,
    ) -> Result<Next, ActivityError> {
        Ok(self.heartbeating(&ctx, run).await.map_err(std::io::Error::other)?)
    }
}

impl Activities {
    async fn heartbeating(&self, ctx: &ActivityContext, run: RunId) -> Result<Next, String> {
        let lost = CancellationToken::new();
        let mut work = self.shifts.work(run, ctx.info().attempt, lost.clone());
        let mut beats = tokio::time::interval(
            ctx.info().heartbeat_timeout.unwrap_or(self.line.settings.heartbeat_timeout()) / 10,
        );
        let next = loop {
            tokio::select! {
                next = &mut work => break next?,
                _ = beats.tick() => drop(ctx.record_heartbeat(()).await),
                () = ctx.cancelled(), if !lost.is_cancelled() => lost.cancel(),
            }
        };
        if let Some((parent, task_queue)) = &next.parent {
            self.line.wake(parent, task_queue).await?;
        }
        Ok(next)
    }
}

impl Line {
    /// After `stop` it takes no more, and returns once its shifts have ended.
    pub async fn work(
        self,
        shifts: Arc<dyn Shifts>,
        at_once: usize,
        stop: impl Future,
    ) -> Result<(), String> {
        let slots = FixedSizeSlotSupplier::new;
        let tuner = TunerHolder::builder()
            .workflow_task_slot_supplier(slots(WORKFLOW_TASKS_AT_ONCE))
            .activity_task_slot_supplier(slots(at_once))
            .local_activity_task_slot_supplier(slots(1))
            .nexus_task_slot_supplier(slots(1));
        let options = WorkerOptions::new(&self.settings.task_queue)
            .tuner(tuner.build())
            // So that a signal does not wait long for a worker that has died.
            .sticky_queue_schedule_to_start_timeout(std::time::Duration::from_secs(2))
            .max_heartbeat_throttle_interval(self.settings.heartbeat_timeout() / 4)
            .register_activities(Activities { shifts, line: self.clone() })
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
