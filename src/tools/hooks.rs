//! `tool_hooks.pre` and `tool_hooks.post`.

use serde_json::json;

use super::commands::DEFAULT_TIMEOUT;
use super::workbench::Script;
use super::{Failure, Workbench};
use crate::model::{ToolCall, ToolResult};

/// With a result, it is the hook that comes after the call.
pub(super) async fn run(
    code: &str,
    call: &ToolCall,
    result: Option<&ToolResult>,
    bench: &Workbench,
    label: &str,
) -> Result<(), Failure> {
    let mut facts = json!({"tool": call.name, "call_id": call.id, "arguments": call.arguments});
    if let Some(ToolResult { output, is_error, files_written }) = result {
        (facts["output"], facts["is_error"]) = (json!(output), json!(is_error));
        facts["files_written"] = json!(files_written);
    }
    let script = Script {
        label,
        code,
        is_directed: false,
        variables: vec![("ORCHESTRA_TOOL_NAME", call.name.as_str().into())],
        stdin: Some(&format!("{facts}\n")),
        timeout: DEFAULT_TIMEOUT,
    };
    bench.run(script).await.map(drop)
}
