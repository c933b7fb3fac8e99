//! Tests of the real binary, as a user meets it. One test binary, because each costs a link.

mod agent_loop;
mod agent_recovery;
mod backends;
mod cli_agents;
mod commands;
mod compaction;
mod configuration;
mod docs;
mod durability;
mod file_tools;
mod layering;
mod layers;
mod live;
mod mcp;
mod models;
mod processes;
mod provider_faults;
mod routing;
mod schemas;
mod shell_tools;
mod support;
mod templates;
mod threads;
mod validation;
mod verdicts;
