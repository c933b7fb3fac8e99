//! `tool_hooks.pre` and `tool_hooks.post`.

use serde_json::json;

use super::commands::DEFAULT_TIMEOUT;
use super::tool_runtime::ToolCommand;
use super::{CallFailure, Origin, ToolRuntime};
use crate::model::{ToolCall, ToolResult};

/// Runs a hook with the call as JSON on its stdin. Only the `post` hook has a `result`.
pub(super) async fn run(
    code: &str,
    call: &ToolCall,
    result: Option<&ToolResult>,
    runtime: &ToolRuntime,
    label: &str,
) -> Result<(), CallFailure> {
    let mut payload = json!({"tool": call.name, "call_id": call.id, "arguments": call.arguments});
    if let Some(ToolResult { output, is_error, files_written }) = result {
        (payload["output"], payload["is_error"]) = (json!(output), json!(is_error));
        payload["files_written"] = json!(files_written);
    }
    let command = ToolCommand {
        label,
        code,
        origin: Origin::Hook,
        variables: vec![("ORCHESTRA_TOOL_NAME", call.name.as_str().into())],
        stdin: Some(&format!("{payload}\n")),
        timeout: DEFAULT_TIMEOUT,
    };
    runtime.run(command).await.map(drop)
}
