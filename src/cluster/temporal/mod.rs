//! Temporal, which decides which worker has a run, and when. Only ids pass through it.
//!
//! A run is a workflow. In each of its activities, one worker drives the run from the shared log
//! until the run ends or only waits.

mod client;
mod worker;
mod workflow;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

pub(super) use client::TemporalClient;

use crate::model::RunId;

/// What the workflow does after an activity. Temporal stores it, so add fields only with defaults.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ActivityOutput {
    pub is_over: bool,
    /// The timer to set. Without one, the workflow waits only for a signal.
    pub wake_in_ms: Option<u64>,
    /// Child runs to start as child workflows.
    pub items: Vec<RunId>,
    /// The parent run to wake, and its task queue, when a child run has stopped.
    pub parent: Option<(RunId, String)>,
}

#[async_trait]
pub(super) trait ActivityHandler: Send + Sync {
    /// Drives the run once. After an error Temporal retries, perhaps on another worker.
    ///
    /// `attempt` counts from 1. `lost` is cancelled when Temporal takes the activity away.
    async fn handle(
        &self,
        run: RunId,
        attempt: u32,
        lost: CancellationToken,
    ) -> Result<ActivityOutput, String>;
}
