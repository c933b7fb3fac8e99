//! Builds runs and drives them.
//!
//! [`Engine`] is the entry point. `open` and `fork` check the input, `builder` makes a [`Run`] of
//! it, and the `driver` loops: the machine decides, the `journal` commits, and `dispatch` runs steps.

pub(crate) mod answers;
pub(crate) mod artifacts;
pub(crate) mod backends;
pub(crate) mod backups;
mod branch_settings;
pub(crate) mod builder;
pub(crate) mod child_runs;
mod container_setup;
mod dispatch;
mod driver;
mod engine;
mod error;
pub(crate) mod fork;
mod half_done;
mod history;
mod in_place;
pub(crate) mod interviews;
pub(crate) mod journal;
pub(crate) mod load;
mod local_setup;
mod mcp_servers;
pub(crate) mod open;
mod options;
mod preflight;
pub(crate) mod remote;
mod run;
pub(crate) mod sandbox_setup;
pub(crate) mod secrets;
mod stop_tokens;
#[cfg(test)]
pub(crate) mod tests;
mod trust;
pub(crate) mod undo;
pub(crate) mod wiring;
pub(crate) mod workspace_setup;

pub(crate) use driver::Observer;
pub(crate) use engine::{Engine, Extensions};
pub(crate) use error::Error;
pub(crate) use fork::ForkOptions;
pub(crate) use history::History;
pub(crate) use load::LoadedPipeline;
pub(crate) use options::Options;
pub(crate) use run::{Finished, Run, on_its_own_thread};

pub(crate) use crate::env::now;
