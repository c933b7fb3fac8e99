//! A node that runs another pipeline. The machine walks it; this starts it, and ends the step.

use std::sync::Arc;

use async_trait::async_trait;

use super::{Step, StepHandler};
use crate::backend::{Halt, Trouble};
use crate::lang::bounds::DEEPEST_CHILD;
use crate::lang::inputs;
use crate::model::{Event, Fault, FaultKind, Fork, ForkKind, Member, Outcome, StepResult, Values};

pub(super) struct Child;

impl Step<'_> {
    /// The step is run again once these walks have ended.
    pub(super) fn fork(&self, kind: ForkKind, members: Vec<Member>) -> Trouble {
        let (scope, node) = (self.pending.id.scope, self.node.id.clone());
        self.site.link.record(Event::Forked(Arc::new(Fork {
            scope,
            node,
            kind,
            members,
            isolated: Vec::new(),
        })));
        Halt::Waiting.into()
    }
}

#[async_trait]
impl StepHandler for Child {
    async fn run(&self, step: &Step<'_>) -> Result<StepResult, Trouble> {
        let (pending, simulate) = (step.pending, step.site.simulate);
        let child = match (&pending.joined, &step.node.child) {
            (Some(result), _) => return Ok(result.clone()),
            (None, Some(child)) => child,
            (None, None) => {
                return Err(Fault::error(FaultKind::Child, "it names no pipeline").into());
            }
        };
        // No condition could end a simulated recursion.
        if simulate && pending.place.children.iter().any(|file| **file == child.pipeline) {
            return Ok(Outcome::success().into());
        } else if pending.place.children.len() >= DEEPEST_CHILD {
            let message = format!("child pipelines may be at most {DEEPEST_CHILD} deep");
            return Err(Fault::error(FaultKind::Child, message).into());
        }
        let given = child.inputs.iter().map(|(name, source)| {
            let value =
                step.templates().value(source).map_err(|it| it.within(&format!("input.{name}")))?;
            Ok((name.clone(), value))
        });
        let (given, pipeline) =
            (given.collect::<Result<Values, Fault>>()?, step.site.pipeline.part(&child.pipeline));
        let context = inputs::child_context(pipeline, &pending.position.context, given, simulate);
        let context = context.map_err(|fault| fault.within("the child's goal"))?;
        let guidance =
            step.node.body.as_deref().filter(|_| child.steers).map(|it| step.render("prompt", it));
        let folder = child.folder.as_deref().map(|it| step.render("stack.child_workdir", it));
        let kind = ForkKind::Child {
            pipeline: child.pipeline.clone(),
            guidance: guidance.transpose()?,
            folder: folder.transpose()?,
        };
        let (id, entry) = (child.pipeline.clone(), pipeline.start.clone());
        Err(step.fork(kind, vec![Member { id, entry, edge: None, context, after: Vec::new() }]))
    }
}
