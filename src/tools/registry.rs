//! Every tool that a run has, and the ones that a node's allowlist picks.

use std::sync::{Arc, LazyLock};

use super::{Entry, McpClient, Tool, Toolbox, commands, edit, files, mcp, search};
use crate::config::{BadInput, Config};
use crate::lang::tool_of_server;
use crate::model::{AgentParts, ToolSpec, text};

#[derive(Clone)]
pub(crate) struct Registry {
    /// Each with its MCP server, if it is from one. In a fixed order, so that prompt caches hold.
    entries: Vec<(Arc<Entry>, Option<String>)>,
    /// MCP servers that were not started, whose tools an allowlist may still name.
    pub absent_servers: Vec<String>,
}

fn built_in() -> impl Iterator<Item = Entry> {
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

impl Registry {
    pub fn new(of_the_program: &[Arc<dyn Tool>]) -> Result<Self, BadInput> {
        let mut registry = Self { entries: Vec::new(), absent_servers: Vec::new() };

        let added = of_the_program.iter().map(|tool| Entry::new(tool.spec(), tool.clone()));
        built_in().chain(added).try_for_each(|entry| registry.add(entry, None))?;
        Ok(registry)
    }

    /// With those of `tools`, and each repository's.
    pub fn configured(&self, config: &Config) -> Result<Self, BadInput> {
        let mut registry = self.clone();
        config.tools.iter().try_for_each(|tool| registry.add(commands::configured(tool), None))?;
        for repo in config.workspace.repos.keys() {
            let own = config.workspace.tools_of(repo).map(|tool| commands::configured(&tool));
            built_in().chain(own).try_for_each(|entry| registry.add(entry.within(repo), None))?;
        }
        Ok(registry)
    }

    /// Starts them all at once, and asks each for its tools.
    pub async fn add_servers(&mut self, clients: &[Arc<McpClient>]) -> Result<(), BadInput> {
        let listings = futures_util::future::join_all(clients.iter().map(mcp::entries)).await;
        for (client, entries) in clients.iter().zip(listings) {
            entries?
                .into_iter()
                .try_for_each(|entry| self.add(entry, Some(client.name.clone())))?;
        }
        Ok(())
    }

    fn add(&mut self, entry: Entry, server: Option<String>) -> Result<(), BadInput> {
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

    pub fn toolbox(&self, agent: &AgentParts) -> Result<Toolbox, BadInput> {
        let picks = |wanted: &str, (entry, server): &(Arc<Entry>, Option<String>)| {
            entry.spec.name == wanted
                || server.as_ref().is_some_and(|it| tool_of_server(wanted, it) == Some("*"))
        };
        let is_absent =
            |name: &str| self.absent_servers.iter().any(|it| tool_of_server(name, it).is_some());
        let mut wanted = agent.tools.iter().flatten().filter(|name| !is_absent(name));
        if let Some(name) = wanted.find(|name| !self.entries.iter().any(|it| picks(name, it))) {
            let fix = text::did_you_mean(name, self.names()).unwrap_or_else(|| {
                format!("the tools are {}", self.names().collect::<Vec<_>>().join(", "))
            });
            return Err(BadInput::new(format!("there is no tool `{name}`"), fix));
        }
        let allowed = self.entries.iter().filter(|entry| {
            agent.tools.as_ref().is_none_or(|names| names.iter().any(|name| picks(name, entry)))
        });
        Ok(Toolbox::new(allowed.map(|(entry, _)| entry.clone()).collect(), agent))
    }
}
