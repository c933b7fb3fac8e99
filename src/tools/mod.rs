//! The tools that an agent may call: built-in, from `orchestra.yaml`, from MCP servers, and from a
//! program that uses the library.

mod commands;
mod edit;
mod files;
mod folder;
mod hooks;
mod library;
mod masked_copy;
mod masks;
mod mcp;
mod mcp_arguments;
mod registry;
mod runner;
mod search;
mod tool_runtime;
mod toolbox;
mod tracker;

use std::sync::Arc;

use async_trait::async_trait;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

pub(crate) use folder::Folder;
pub use library::{Tool, ToolContext, ToolError};
pub(crate) use masked_copy::MaskedCopy;
pub(crate) use masks::Originals;
pub(crate) use mcp::McpClient;
pub(crate) use registry::{ToolRegistry, built_in_spec};
pub(crate) use runner::{Launcher, Origin, Runner};
pub(crate) use tool_runtime::ToolRuntime;
pub(crate) use toolbox::Toolbox;
pub(crate) use tracker::WriteTracker;

use crate::model::ToolSpec;

/// Why a tool call has no normal output.
enum CallFailure {
    /// An error for the model to read.
    Message(String),
    /// The step is stopping, and the call did not finish.
    Cancelled,
}

impl<T: Into<String>> From<T> for CallFailure {
    fn from(message: T) -> Self {
        Self::Message(message.into())
    }
}

#[async_trait]
trait ToolRunner: Send + Sync {
    /// Runs one call, and returns soon after `runtime` is cancelled. `label` is unique to the call,
    /// and names its files.
    async fn run(
        &self,
        arguments: Value,
        runtime: &ToolRuntime,
        label: &str,
    ) -> Result<String, CallFailure>;
}

/// A tool of any kind.
struct ToolEntry {
    spec: ToolSpec,
    runner: Arc<dyn ToolRunner>,
    /// The repository that a `REPO__NAME` tool works in.
    repo: Option<String>,
    /// The tool writes only the file in its `path` argument, so no write tracker is needed.
    writes_its_path: bool,
}

impl ToolEntry {
    fn new(spec: ToolSpec, runner: impl ToolRunner + 'static) -> Self {
        Self { spec, runner: Arc::new(runner), repo: None, writes_its_path: false }
    }

    /// The `REPO__NAME` variant of this tool.
    fn within(&self, repo: &str) -> Self {
        let name = format!("{repo}__{}", self.spec.name);
        let description = format!("In the repository `{repo}`. {}", self.spec.description);
        let spec = ToolSpec { name, description, ..self.spec.clone() };
        Self { spec, runner: self.runner.clone(), repo: Some(repo.to_owned()), ..*self }
    }
}

/// Builds a tool's JSON schema.
///
/// Each property is a name, a JSON type and a description. The first `required` of them must be given.
fn parameters(properties: &[(&str, &str, &str)], required: usize) -> Value {
    let schemas = properties.iter().map(|(name, kind, description)| {
        ((*name).to_owned(), json!({"type": kind, "description": description}))
    });
    let required: Vec<_> = properties.iter().take(required).map(|(name, ..)| name).collect();
    json!({"type": "object", "properties": Value::from_iter(schemas), "required": required})
}

fn arguments<T: DeserializeOwned>(arguments: Value) -> Result<T, CallFailure> {
    serde_json::from_value(arguments).map_err(|error| format!("Bad arguments: {error}.").into())
}
