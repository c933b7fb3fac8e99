//! Chooses the MCP servers that a run starts.

use std::sync::Arc;

use futures_util::future::join_all;

use crate::config::BadInput;
use crate::lang::tool_of_server;
use crate::model::BackendKind;
use crate::process::Supervisor;
use crate::runtime::backends::backend_kind;
use crate::runtime::local_setup::LocalSetup;
use crate::tools::McpClient;

/// The MCP servers that a run uses. If they are never closed, the watchdog ends them.
#[derive(Default)]
pub(crate) struct McpServers {
    pub(super) clients: Vec<Arc<McpClient>>,
    /// The names of the configured servers that the run does not start.
    pub(super) absent: Vec<String>,
}

impl McpServers {
    pub async fn close(&self) {
        join_all(self.clients.iter().map(|client| client.close())).await;
    }
}

impl LocalSetup<'_> {
    /// Starts nothing yet. A test or a replay gets only the local servers that offer one of the
    /// `mock_tools`, which its script calls.
    pub(super) fn mcp_servers(
        &self,
        mock_tools: &[&str],
        supervisor: &Arc<Supervisor>,
    ) -> Result<McpServers, BadInput> {
        let mut servers = McpServers::default();
        for (name, server) in &self.config.mcp {
            let is_called = mock_tools.iter().any(|tool| tool_of_server(tool, name).is_some());
            let is_reachable =
                !self.restrictions().no_services || (server.url.is_none() && is_called);
            if is_reachable && self.may_call_server(name) {
                let setup = self.location.setup;
                let client = McpClient::new((name, server), &self.keys, setup, supervisor.clone())?;
                servers.clients.push(Arc::new(client));
            } else {
                servers.absent.push(name.clone());
            }
        }
        Ok(servers)
    }

    /// Whether some agent may call a tool of this server.
    fn may_call_server(&self, server: &str) -> bool {
        let names_server =
            |tools: &Vec<String>| tools.iter().any(|it| tool_of_server(it, server).is_some());
        self.pipeline.all_nodes().any(|(_, node)| {
            node.asks_a_model()
                && backend_kind(node, self.settings, self.config) == BackendKind::Agent
                && node.agent.tools.as_ref().is_none_or(names_server)
        })
    }
}
