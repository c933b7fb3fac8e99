//! Orchestra runs AI workflows written as Graphviz DOT files.
//!
//! A run is an append-only log. A pure state machine decides what happens next, and handlers do it.
//! Each module below uses only those above it; `docs/architecture.md` says what each is for.

// Pure: no async, files, environment, clock or randomness.
mod model;

mod lang;

mod machine;

mod report;

// The outside world.
mod timer;

mod config;

mod store;

mod process;

mod llm;

mod export;

mod git;

mod forge;

// Steps.
mod prompt;

mod tools;

mod agent;

mod human;

mod env;

mod steps;

// The runtime, the service over it, and the front ends.
mod runtime;

mod testing;

#[cfg(feature = "cluster")]
mod cluster;

mod service;

mod server;

mod cli;

mod api;

#[cfg(test)]
mod fuzz;

pub use agent::{CodergenBackend, Context, Error, Node, OnTurn, Outcome, Prompt, Reply, Turn};
pub use api::{Event, Orchestra, RunOptions, RunReport};
/// For implementing this crate's traits.
pub use async_trait::async_trait;
pub use cli::ConsoleInterviewer;
pub use human::{
    AutoApproveInterviewer, CallbackInterviewer, Interviewer, QueueInterviewer,
    RecordingInterviewer,
};
pub use lang::{Graph, Problem};
pub use model::{Answer, Choice, Question, QuestionKind, ToolSpec};
/// Tool arguments, schemas and context values are `serde_json` values.
pub use serde_json;
pub use steps::Handler;
/// Cancels a run, through [`RunOptions::cancellation`].
pub use tokio_util::sync::CancellationToken;
pub use tools::{Tool, ToolContext, ToolError};

/// The same as `Orchestra::new().main()`.
pub fn main() -> std::process::ExitCode {
    Orchestra::new().main()
}
