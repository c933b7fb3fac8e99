//! How the runtime gets an [`Environment`] for a run without knowing which implementations exist.

use std::sync::Arc;

use super::{Clock, Environment, LocalEnvironment};
use crate::agent::{Backend, Model};
use crate::config::BadInput;
use crate::model::{Pipeline, Settings, SourceFile};

/// Chooses the environment of each run. The runtime is given one by its caller.
pub(crate) trait EnvironmentFactory: Send + Sync {
    /// The clock for one run.
    fn clock(&self) -> Arc<dyn Clock>;

    fn restrictions(&self) -> Restrictions;

    /// What a new run records as its script, if the factory supplies the script itself.
    fn recorded_script(&self) -> Option<SourceFile>;

    /// Fails if the run's script does not fit its pipeline.
    fn builder(
        &self,
        settings: &Settings,
        pipeline: &Pipeline,
    ) -> Result<Box<dyn EnvironmentBuilder>, BadInput>;
}

/// Builds the environment of one run. The runtime consults it while choosing backends and tools.
pub(crate) trait EnvironmentBuilder: Send + Sync {
    /// The model that answers in place of every provider, if there is one.
    fn mock_model(&self) -> Option<Arc<dyn Model>>;

    /// The names of the tools that the mock model calls.
    fn mock_tool_names(&self) -> Vec<&str>;

    /// Whether the mock model calls any tool at this node.
    fn has_mock_calls(&self, node: &str) -> bool;

    /// The backend that is named `simulation`.
    fn simulation_backend(&self) -> Arc<dyn Backend>;

    /// The backend to use for a step whose configured backend is `configured`.
    fn wrap_backend(&self, configured: Arc<dyn Backend>) -> Arc<dyn Backend>;

    /// Returns `local`, or an environment that wraps or replaces it.
    fn build(&self, local: LocalEnvironment) -> Arc<dyn Environment>;
}

/// What a run may not touch. An ordinary run has no restrictions.
#[derive(Clone, Copy, Default)]
pub(crate) struct Restrictions {
    /// The run reaches no shared store, CXDB, Temporal server, git remote or remote MCP server.
    pub no_services: bool,
    /// The run starts no command, so it needs neither worktrees nor a sandbox.
    pub no_workspace: bool,
    /// No command may use TCP.
    pub no_network: bool,
    /// Commands are confined even if no agent can write.
    pub confines_commands: bool,
    /// As in [`LocalEnvironment::ignores_files`].
    pub ignores_files: bool,
}
