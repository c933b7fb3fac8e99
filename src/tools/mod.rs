//! The tools that an agent may call: built-in, from `orchestra.yaml`, from MCP servers, and from a
//! program that uses the library.

mod commands;
mod edit;
mod files;
mod folder;
mod hooks;
mod library;
mod mcp;
mod registry;
mod search;
mod toolbox;
mod tracker;
mod workbench;

use std::sync::Arc;

use async_trait::async_trait;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

pub(crate) use folder::Folder;
pub use library::{Tool, ToolContext, ToolError};
pub(crate) use mcp::McpClient;
pub(crate) use registry::{Registry, built_in_spec};
pub(crate) use toolbox::Toolbox;
pub(crate) use tracker::Snapshot;
pub(crate) use workbench::{Launcher, Workbench};

use crate::model::ToolSpec;

/// Why a call has no output to show for itself.
enum Failure {
    /// For the model to read.
    Told(String),
    /// The step is stopping, and the call did not finish.
    Stopped,
}

impl<T: Into<String>> From<T> for Failure {
    fn from(message: T) -> Self {
        Self::Told(message.into())
    }
}

#[async_trait]
trait Runner: Send + Sync {
    /// Returns soon after the workbench is cancelled. `label` is the call's alone, to name files by.
    async fn run(
        &self,
        arguments: Value,
        bench: &Workbench,
        label: &str,
    ) -> Result<String, Failure>;
}

/// A tool of any kind.
struct Entry {
    spec: ToolSpec,
    runner: Arc<dyn Runner>,
    /// The repository that it works in, for a `REPO__NAME`.
    repo: Option<String>,
    /// It writes the file that its `path` argument names and no other, so no search is needed.
    writes_its_path: bool,
}

impl Entry {
    fn new(spec: ToolSpec, runner: impl Runner + 'static) -> Self {
        Self { spec, runner: Arc::new(runner), repo: None, writes_its_path: false }
    }

    fn within(&self, repo: &str) -> Self {
        let name = format!("{repo}__{}", self.spec.name);
        let description = format!("In the repository `{repo}`. {}", self.spec.description);
        let spec = ToolSpec { name, description, ..self.spec.clone() };
        Self { spec, runner: self.runner.clone(), repo: Some(repo.to_owned()), ..*self }
    }
}

/// Each property is a name, a JSON type and a description. The first `required` of them must be given.
fn parameters(properties: &[(&str, &str, &str)], required: usize) -> Value {
    let schemas = properties.iter().map(|(name, kind, description)| {
        ((*name).to_owned(), json!({"type": kind, "description": description}))
    });
    let required: Vec<_> = properties.iter().take(required).map(|(name, ..)| name).collect();
    json!({"type": "object", "properties": Value::from_iter(schemas), "required": required})
}

fn arguments<T: DeserializeOwned>(arguments: Value) -> Result<T, Failure> {
    serde_json::from_value(arguments).map_err(|error| format!("Bad arguments: {error}.").into())
}
