//! Temporal, which decides which worker has a run, and when. Only ids pass through it.
//!
//! A run is a workflow. Each of its activities is a *shift*: one worker drives the run from the
//! shared log, until it ends or only waits.

#[cfg(not(feature = "cluster"))]
mod absent;
#[cfg(feature = "cluster")]
mod line;
#[cfg(feature = "cluster")]
mod worker;
#[cfg(feature = "cluster")]
mod workflow;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

#[cfg(not(feature = "cluster"))]
pub(crate) use absent::Line;
#[cfg(feature = "cluster")]
pub(crate) use line::Line;

use crate::model::RunId;

#[cfg(not(feature = "cluster"))]
pub(crate) const HOW_TO_GET_IT: &str =
    "install it with the feature `cluster`: cargo install --locked --path . --features cluster";

/// What a workflow is to do after a shift. Temporal keeps it, so add fields only with defaults.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Next {
    pub is_over: bool,
    /// With none, it waits for a signal alone.
    pub wake_in_ms: Option<u64>,
    /// Runs that are to be its child workflows.
    pub items: Vec<RunId>,
    /// The run that this one has an item to hand back to, and its task queue.
    pub parent: Option<(RunId, String)>,
}

#[async_trait]
#[cfg_attr(not(feature = "cluster"), expect(dead_code))]
pub(crate) trait Shifts: Send + Sync {
    /// After an error Temporal tries again, perhaps on another worker. `attempt` counts from 1.
    async fn work(&self, run: RunId, attempt: u32, lost: CancellationToken)
    -> Result<Next, String>;
}
