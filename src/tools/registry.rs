//! Every tool that a run has, and the ones that a node's allowlist picks.

use std::sync::{Arc, LazyLock};

use super::{McpClient, Tool, ToolEntry, Toolbox, commands, edit, files, mcp, search};
use crate::config::{BadInput, Config};
use crate::lang::tool_of_server;
use crate::model::{AgentParts, ToolSpec, text};

#[derive(Clone)]
pub(crate) struct ToolRegistry {
    /// Each tool, with its MCP server if it has one. The order is fixed, to keep prompt caches valid.
    entries: Vec<(Arc<ToolEntry>, Option<String>)>,
    /// MCP servers that were not started, whose tools an allowlist may still name.
    pub absent_servers: Vec<String>,
}

fn built_in() -> impl Iterator<Item = ToolEntry> {
    let all = [
        files::read_file,
        files::write_file,
        edit::edit_file,
        search::search_code,
        search::list_files,
        commands::shell,
        commands::git_diff,
    ];
    all.into_iter().map(|entry| entry())
}

pub(crate) fn built_in_spec(name: &str) -> Option<&'static ToolSpec> {
    static SPECS: LazyLock<Vec<ToolSpec>> =
        LazyLock::new(|| built_in().map(|it| it.spec).collect());
    SPECS.iter().find(|spec| spec.name == name)
}

impl ToolRegistry {
    pub fn new(library_tools: &[Arc<dyn Tool>]) -> Result<Self, BadInput> {
        let mut registry = Self { entries: Vec::new(), absent_servers: Vec::new() };

        let added = library_tools.iter().map(|tool| ToolEntry::new(tool.spec(), tool.clone()));
        for entry in built_in().chain(added) {
            registry.add(entry, None)?;
        }
        Ok(registry)
    }

    /// A copy that also has the configuration's `tools`, and each repository's tools.
    pub fn configured(&self, config: &Config) -> Result<Self, BadInput> {
        let mut registry = self.clone();
        for tool in &config.tools {
            registry.add(commands::configured(tool), None)?;
        }
        for repo in config.workspace.repos.keys() {
            let own = config.workspace.tools_of(repo).map(|tool| commands::configured(&tool));
            for entry in built_in().chain(own) {
                registry.add(entry.within(repo), None)?;
            }
        }
        Ok(registry)
    }

    /// Starts the MCP servers concurrently, and adds their tools.
    pub async fn add_servers(&mut self, clients: &[Arc<McpClient>]) -> Result<(), BadInput> {
        let listings = futures_util::future::join_all(clients.iter().map(mcp::entries)).await;
        for (client, entries) in clients.iter().zip(listings) {
            for entry in entries? {
                self.add(entry, Some(client.name.clone()))?;
            }
        }
        Ok(())
    }

    fn add(&mut self, entry: ToolEntry, server: Option<String>) -> Result<(), BadInput> {
        let name = &entry.spec.name;
        if !ToolSpec::is_name(name) {
            let fix = "use at most 64 letters, digits, `_` and `-`";
            return Err(BadInput::new(format!("`{name}` cannot be the name of a tool"), fix));
        } else if self.names().any(|taken| taken == name) {
            return Err(BadInput::new(
                format!("two tools are named `{name}`"),
                "rename the one under `tools` in orchestra.yaml, or its MCP server",
            ));
        }
        self.entries.push((Arc::new(entry), server));
        Ok(())
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.entries.iter().map(|(entry, _)| entry.spec.name.as_str())
    }

    /// The tools that the node's allowlist selects.
    pub fn toolbox(&self, agent: &AgentParts) -> Result<Toolbox, BadInput> {
        let selects = |wanted: &str, (entry, server): &(Arc<ToolEntry>, Option<String>)| {
            entry.spec.name == wanted
                || server.as_ref().is_some_and(|it| tool_of_server(wanted, it) == Some("*"))
        };
        let is_absent =
            |name: &str| self.absent_servers.iter().any(|it| tool_of_server(name, it).is_some());
        let mut wanted = agent.tools.iter().flatten().filter(|name| !is_absent(name));
        if let Some(name) = wanted.find(|name| !self.entries.iter().any(|it| selects(name, it))) {
            let fix = text::did_you_mean(name, self.names()).unwrap_or_else(|| {
                format!("the tools are {}", self.names().collect::<Vec<_>>().join(", "))
            });
            return Err(BadInput::new(format!("there is no tool `{name}`"), fix));
        }
        let allowed = self.entries.iter().filter(|entry| {
            agent.tools.as_ref().is_none_or(|names| names.iter().any(|name| selects(name, entry)))
        });
        Ok(Toolbox::new(allowed.map(|(entry, _)| entry.clone()).collect(), agent))
    }
}
