//! Reports unknown tools and CLI agents.

use super::LintTarget;
use crate::lang::agents::{NONE, tool_of_server};
use crate::lang::values;
use crate::model::{Finding, text};

/// Only a running MCP server can list its tools, so those are checked when a run starts.
pub(super) fn tools_are_known(target: &LintTarget, found: &mut Vec<Finding>) {
    let catalog = target.catalog;
    let known = || catalog.tools.iter().chain(&catalog.mcp_servers).map(String::as_str);
    for (written, _) in target.nodes().filter(|(_, node)| node.asks_a_model()) {
        let mut own = written.attributes.iter();
        if let Some((_, empty)) =
            own.find(|(name, it)| *name == "agent.tools" && it.value.trim().is_empty())
        {
            let finding = Finding::warning(
                "ignored_attribute",
                empty.value_span,
                "an empty list is no list, so every tool is allowed",
            );
            found.push(finding.fix(format!("for no tools, write `{NONE}`")));
        }
        let Some(list) = written.attributes.get("agent.tools") else { continue };
        for name in values::names(&list.value).filter(|name| *name != NONE) {
            let is_of_a_server = |server: &String| tool_of_server(name, server).is_some();
            if known().all(|known| known != name) && !catalog.mcp_servers.iter().any(is_of_a_server)
            {
                let fix = text::did_you_mean(name, known()).unwrap_or_else(|| {
                    format!("the tools are {}", known().collect::<Vec<_>>().join(", "))
                });
                let message = format!("there is no tool `{name}`");
                found.push(Finding::error("unknown_tool", list.value_span, message).fix(fix));
            }
        }
    }
}

pub(super) fn cli_agents_are_known(target: &LintTarget, found: &mut Vec<Finding>) {
    let known = || target.catalog.cli_agents.iter().map(String::as_str);
    let of_nodes = target.graph.nodes.iter().map(|node| &node.attributes);
    for named in of_nodes.chain([&target.graph.attributes]).filter_map(|own| own.get("cli_agent")) {
        let name = named.value.trim();
        if known().all(|known| known != name) {
            let fix = text::did_you_mean(name, known()).unwrap_or_else(|| {
                let known = known().collect::<Vec<_>>().join(", ");
                format!("describe it under `cli_agents` in orchestra.yaml, or use one of: {known}")
            });
            let message = format!("there is no CLI agent `{name}`");
            found.push(Finding::error("unknown_agent", named.value_span, message).fix(fix));
        }
    }
}
