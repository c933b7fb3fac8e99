//! The node that runs a child pipeline. The handler starts the child's scope, and runs a second
//! time to return the child's result.

use async_trait::async_trait;

use super::fan_out;
use crate::agent::StepError;
use crate::env::{Step, StepHandler};
use crate::lang::bounds::MAX_CHILD_DEPTH;
use crate::lang::inputs;
use crate::model::{FanOutKind, Fault, FaultKind, Member, StepResult, Values};

pub(super) struct ChildHandler;

#[async_trait]
impl StepHandler for ChildHandler {
    async fn run(&self, step: &Step<'_>) -> Result<StepResult, StepError> {
        let pending = step.pending;
        if let Some(result) = &pending.joined {
            return Ok(result.clone());
        }
        let Some(child) = step.node.child() else {
            return Err(Fault::error(FaultKind::Child, "it names no pipeline").into());
        };
        if pending.location.children.len() >= MAX_CHILD_DEPTH {
            let message = format!("child pipelines may be at most {MAX_CHILD_DEPTH} deep");
            return Err(Fault::error(FaultKind::Child, message).into());
        }
        let mut given = Values::new();
        for (name, source) in &child.inputs {
            let value = step.templates().value(source);
            given.insert(name.clone(), value.map_err(|it| it.within(&format!("input.{name}")))?);
        }
        let pipeline = step.run_context.pipeline.part(&child.pipeline);
        let placeholders = step.env().uses_placeholders();
        let context =
            inputs::child_context(pipeline, &pending.scope_data.context, given, placeholders)
                .map_err(|fault| fault.within("the child's goal"))?;
        let guidance = if child.steers { step.node.body() } else { None };
        let kind = FanOutKind::Child {
            pipeline: child.pipeline.clone(),
            guidance: step.render_optional("prompt", guidance)?,
            folder: step.render_optional("stack.child_workdir", child.folder.as_deref())?,
        };
        let member = Member {
            id: child.pipeline.clone(),
            entry: pipeline.start.clone(),
            edge: None,
            context,
            after: Vec::new(),
        };
        Err(fan_out(step, kind, vec![member]))
    }
}
