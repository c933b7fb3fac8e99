//! The `history` attribute: saves a step's conversation as JSON that is the same for every provider.

use serde_json::{Value, json};

use crate::env::Step;
use crate::machine::Turns;
use crate::model::{Fault, Message};

/// Does nothing if the node has no `history`.
pub(super) fn write(step: &Step<'_>, turns: &Turns) -> Result<(), Fault> {
    let Some(path_template) = &step.node.history else { return Ok(()) };
    let mut messages = Vec::new();
    for turn in turns {
        messages.extend(turn.messages.iter().map(message_json));
        // A CLI agent makes its own tool calls, which appear in no message.
        if turn.requested_calls().is_empty()
            && !turn.tool_calls.is_empty()
            && let Some(reply) = messages.last_mut()
        {
            let calls = turn.tool_calls.iter().map(|made| {
                json!({
                    "tool": made.call.name,
                    "arguments": made.call.arguments,
                    "output": made.result.output,
                })
            });
            reply["calls"] = calls.collect();
        }
    }
    let text = format!("{:#}\n", json!(messages));
    step.env().files().write_history(step, path_template, &text)
}

fn message_json(message: &Message) -> Value {
    let mut entry = json!({"role": message.role, "content": message.content});
    if !message.tool_calls.is_empty() {
        entry["calls"] = message
            .tool_calls
            .iter()
            .map(|call| json!({"tool": call.name, "arguments": call.arguments}))
            .collect();
    }
    if message.is_error {
        entry["is_error"] = true.into();
    }
    entry
}
