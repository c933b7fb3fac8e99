//! A run's position, as `checkpoint.json` and the HTTP API give it.

use schemars::JsonSchema;
use serde::Serialize;

use crate::machine::State;
use crate::model::{Context, NodeId, RunStatus, Values};

const RETRY_COUNT_PREFIX: &str = "internal.retry_count.";

/// The checkpoint of the Attractor specification, plus the run's status.
#[derive(Serialize, JsonSchema)]
pub(crate) struct Checkpoint {
    /// The time of the run's latest turn.
    #[schemars(extend("format" = "date-time"))]
    timestamp: String,
    status: RunStatus,
    current_node: Option<NodeId>,
    completed_nodes: Vec<NodeId>,
    /// The number of retries, by node.
    node_retries: Values,
    #[schemars(with = "Values")]
    context: Context,
    /// Always empty. The specification requires the field.
    logs: Vec<String>,
}

impl Checkpoint {
    pub fn new(state: &State, status: RunStatus) -> Self {
        let context = &state.scope_data().context;
        let completed_nodes: Vec<_> = state.path().cloned().collect();
        let node_retries = context
            .under(RETRY_COUNT_PREFIX)
            .map(|(key, count)| (key[RETRY_COUNT_PREFIX.len()..].to_owned(), count.clone()))
            .collect();
        Self {
            timestamp: state.latest_time().to_string(),
            status,
            current_node: completed_nodes.last().cloned(),
            completed_nodes,
            node_retries,
            context: context.clone(),
            logs: Vec::new(),
        }
    }
}
