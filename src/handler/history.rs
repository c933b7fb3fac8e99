//! `history`: a step's conversation as a file, with nothing in it that is a provider's own.

use std::fmt::Display;
use std::path::Component;

use serde_json::{Value, json};

use super::Step;
use crate::machine::Turns;
use crate::model::{Fault, FaultKind, Message};

fn plain(message: &Message) -> Value {
    let mut entry = json!({"role": message.role, "content": message.content});
    if !message.tool_calls.is_empty() {
        entry["calls"] = message
            .tool_calls
            .iter()
            .map(|it| json!({"tool": it.name, "arguments": it.arguments}))
            .collect();
    }
    if message.is_error {
        entry["is_error"] = true.into();
    }
    entry
}

impl Step<'_> {
    pub(super) fn write_history(&self, turns: &Turns) -> Result<(), Fault> {
        let is_real = !self.site.simulate && !self.site.staging.ignores_files;
        let Some(source) = self.node.history.as_deref().filter(|_| is_real) else { return Ok(()) };
        let name = self.render("history", source)?;
        let unusable = |why: &dyn Display| {
            Fault::error(FaultKind::System, format!("cannot write the history to {name}: {why}"))
        };
        let wanted = self.pipeline_folder().join(name.trim());
        let (Some(Component::Normal(file)), Some(folder)) =
            (wanted.components().next_back(), wanted.parent())
        else {
            return Err(unusable(&"it names no file"));
        };
        let folder = folder.canonicalize().map_err(|error| unusable(&error))?;
        if !folder.starts_with(self.workdir()) {
            return Err(unusable(&"it is outside the workspace"));
        }
        let mut messages = Vec::new();
        for turn in turns {
            messages.extend(turn.messages.iter().map(plain));
            // A CLI agent makes its own calls, which are in no message.
            let own = turn.tool_calls.iter().filter(|_| turn.requested_calls().is_empty());
            let own: Vec<_> = own
                .map(|it| {
                    json!({
                        "tool": it.call.name,
                        "arguments": it.call.arguments,
                        "output": it.result.output,
                    })
                })
                .collect();
            messages
                .last_mut()
                .filter(|_| !own.is_empty())
                .into_iter()
                .for_each(|reply| reply["calls"] = json!(own));
        }
        let text = format!("{:#}\n", json!(messages));
        // A link that the agent has left there must not be followed.
        let _ = std::fs::remove_file(folder.join(file));
        std::fs::write(folder.join(file), self.site.link.redactor.text(&text).as_bytes())
            .map_err(|error| unusable(&error))
    }
}
