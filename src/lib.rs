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

mod backend;

mod handler;

// The driver, and its front.
mod engine;

mod cli;

pub use cli::main;
