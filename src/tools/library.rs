//! Tools that a program adds through the library.

use std::panic::AssertUnwindSafe;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::FutureExt;
use serde_json::Value;

use super::{CallFailure, Folder, ToolRunner, ToolRuntime};
use crate::model::ToolSpec;

/// A tool's error. The message goes back to the model, which may then try something else.
pub type ToolError = Box<dyn std::error::Error + Send + Sync>;

/// A tool for agents to call. Add one with [`Orchestra::tool`](crate::Orchestra::tool).
#[async_trait]
pub trait Tool: Send + Sync {
    /// The tool's name, description and arguments.
    fn spec(&self) -> ToolSpec;

    /// Returns what the model is told. `arguments` is an object that the model wrote, and that
    /// nothing has checked.
    ///
    /// The future runs on Orchestra's own Tokio runtime, so it must not block for long. It is dropped
    /// if the step times out or is cancelled, and a call that did not finish is made again on resuming.
    async fn call(&self, arguments: Value, context: &ToolContext) -> Result<String, ToolError>;
}

/// Where a [`Tool`] is called.
pub struct ToolContext(Folder);

impl ToolContext {
    /// The step's working folder: the workspace, or the node's `cwd`.
    pub fn cwd(&self) -> &Path {
        &self.0.cwd
    }

    /// Where a path that the model gave leads, or an error if that is outside [`Self::cwd`].
    pub fn resolve(&self, path: &str) -> Result<PathBuf, ToolError> {
        Ok(self.0.resolve(path)?)
    }
}

#[async_trait]
impl ToolRunner for Arc<dyn Tool> {
    async fn run(
        &self,
        arguments: Value,
        runtime: &ToolRuntime,
        _: &str,
    ) -> Result<String, CallFailure> {
        let context = ToolContext(runtime.folder.clone());
        let call = AssertUnwindSafe(self.call(arguments, &context)).catch_unwind();
        let ended =
            runtime.folder.cancel.run_until_cancelled(call).await.ok_or(CallFailure::Cancelled)?;
        ended.map_err(|_| "The tool crashed.")?.map_err(|error| error.to_string().into())
    }
}
