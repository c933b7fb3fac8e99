//! Orchestra runs AI workflows written as Graphviz DOT files.
//!
//! A run is an append-only log. A pure state machine decides what happens next, and handlers do it.
//! Each module below uses only those above it; `docs/architecture.md` says what each is for.

// Pure: no async, files, environment, clock or randomness.
mod model;

mod lang;

mod machine;

mod view;

// The outside world.
mod config;

mod store;

mod process;

mod llm;

mod mirror;

mod temporal;

mod workspace;

// Steps.
mod prompt;

mod tools;

mod backend;

mod human;

mod handler;

// The driver, and its fronts.
mod engine;

mod suite;

mod server;

mod cli;

mod builder;

#[cfg(test)]
mod fuzz;

/// For implementing this crate's traits.
pub use async_trait::async_trait;
pub use backend::{CodergenBackend, Context, Error, Node, OnTurn, Outcome, Prompt, Reply, Turn};
pub use builder::{Event, Orchestra, RunReport};
pub use cli::ConsoleInterviewer;
pub use handler::Handler;
pub use human::{
    AutoApproveInterviewer, CallbackInterviewer, Interviewer, QueueInterviewer,
    RecordingInterviewer,
};
pub use lang::{Graph, Problem};
pub use model::{Answer, Choice, Question, QuestionKind, ToolSpec};
/// Arguments, schemas and context values are its values.
pub use serde_json;
pub use tools::{Tool, ToolContext, ToolError};

/// The same as `Orchestra::new().main()`.
pub fn main() -> std::process::ExitCode {
    Orchestra::new().main()
}
