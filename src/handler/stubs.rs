//! What a script says of a step, where that is the same for every type of node.

use super::{Step, tool};
use crate::backend::{Act, Entry, Trouble};
use crate::lang::example;
use crate::model::{FaultKind, NodeKind, Output, StepResult};
use crate::store::StageFolder;

impl Step<'_> {
    /// In a simulation, a value of the shape that the step's schema asks for.
    pub(super) fn simulated_data(&self) -> Option<serde_json::Value> {
        let schema = self.node.output_schema.as_ref().filter(|_| self.site.simulate)?;
        Some(example(schema, "output"))
    }

    pub(super) fn entry(&self) -> Option<&Entry> {
        self.site.staging.script.as_ref()?.entry(self.pending)
    }

    /// What the script has this attempt do, with its status file written.
    pub(super) fn scripted(&self) -> Result<Option<&Act>, Trouble> {
        let Some(entry) = self.entry() else {
            return Ok(None);
        };
        if let (Some(status), Act::Command { .. }) = (&entry.status, &entry.act) {
            self.stage.replace(StageFolder::STATUS, &status.to_string())?;
        }
        Ok(Some(&entry.act))
    }

    /// Lets the entry's time pass, and gives the step's result if its handler is not to run.
    pub(super) async fn stubbed(&self) -> Result<Option<StepResult>, Trouble> {
        let (pending, kind) = (self.pending, self.pending.handler);
        let Some(entry) = self.entry().filter(|_| kind != NodeKind::Items) else { return Ok(None) };
        if let Some(duration) = entry.takes {
            let limit = self
                .node
                .timeout
                .or((kind == NodeKind::Tool).then_some(tool::DEFAULT_TIMEOUT))
                .filter(|limit| *limit < duration);
            self.sleep_until(pending.since.plus(limit.unwrap_or(duration))).await?;
            match (limit, kind) {
                (None, _) => {}
                (Some(limit), NodeKind::Tool) => {
                    return Ok(Some(tool::timed_out(limit, Default::default())));
                }
                (Some(_), NodeKind::Human) => {}
                (Some(_), _) => return Err(self.overran().into()),
            }
        }
        match &entry.act {
            // A model's error leaves its prompt behind, and a gate has a default for its timeout.
            Act::Fault(fault) if kind == NodeKind::Codergen && fault.is_error => Ok(None),
            Act::Fault(fault) if kind == NodeKind::Human && fault.kind == FaultKind::Timeout => {
                Ok(None)
            }
            Act::Fault(fault) if kind == NodeKind::Tool && fault.kind == FaultKind::Timeout => {
                let limit = self.node.timeout.unwrap_or(tool::DEFAULT_TIMEOUT);
                Ok(Some(tool::timed_out(limit, Default::default())))
            }
            Act::Fault(fault) => Err(fault.clone().into()),
            Act::Command { output, .. } if kind != NodeKind::Tool && entry.status.is_some() => {
                self.scripted()?;
                let data = serde_json::from_str(output).ok();
                let output = Some(Output::Report(output.clone())).filter(|_| !output.is_empty());
                Ok(Some(StepResult {
                    data,
                    ..StepResult::new(self.reported()?.unwrap_or_default(), output)
                }))
            }
            _ => Ok(None),
        }
    }
}
