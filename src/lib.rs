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

// Steps.
mod prompt;

mod tools;

mod backend;

mod handler;

// The driver, and its front.
mod engine;

mod cli;

use std::process::ExitCode;
use std::sync::Arc;

/// For implementing [`Tool`].
pub use async_trait::async_trait;
pub use model::ToolSpec;
/// Arguments and schemas are its values.
pub use serde_json;
pub use tools::{Tool, ToolContext, ToolError};

/// Orchestra's command line, with whatever a program adds to it.
#[derive(Default)]
#[must_use]
pub struct Orchestra {
    tools: Vec<Arc<dyn Tool>>,
}

impl Orchestra {
    /// With only what is built in.
    pub fn new() -> Self {
        Self::default()
    }

    /// Offers a tool to every agent whose allowlist has it, or that has no allowlist.
    pub fn tool(mut self, tool: impl Tool + 'static) -> Self {
        self.tools.push(Arc::new(tool));
        self
    }

    /// Runs the command line of this process, and returns its exit code. It starts a Tokio runtime,
    /// so it must not be called inside one.
    pub fn main(self) -> ExitCode {
        cli::main(&self.tools)
    }
}

/// The same as `Orchestra::new().main()`.
pub fn main() -> ExitCode {
    Orchestra::new().main()
}
