//! One handler for each type of node. A handler does the step's work; the machine judges it.

mod codergen;
mod control;
mod step;
mod tool;

use std::collections::HashMap;

use async_trait::async_trait;

pub(crate) use codergen::Codergen;
pub(crate) use step::{Site, Step};
pub(crate) use tool::Tool;

use crate::backend::Trouble;
use crate::model::{Fault, FaultKind, NodeKind, StepResult};

#[async_trait]
pub(crate) trait Handler: Send + Sync {
    async fn run(&self, step: &Step<'_>) -> Result<StepResult, Trouble>;
}

pub(crate) struct Registry(HashMap<NodeKind, Box<dyn Handler>>);

impl Registry {
    pub fn new(tool: Tool, codergen: Codergen) -> Self {
        let mut registry = Self(HashMap::new());
        registry.register(NodeKind::Start, control::Start);
        registry.register(NodeKind::Exit, control::Exit);
        registry.register(NodeKind::Conditional, control::Conditional);
        registry.register(NodeKind::Tool, tool);
        registry.register(NodeKind::Codergen, codergen);
        registry
    }

    fn register(&mut self, kind: NodeKind, handler: impl Handler + 'static) {
        self.0.insert(kind, Box::new(handler));
    }

    pub async fn run(&self, step: &Step<'_>) -> Result<StepResult, Trouble> {
        match self.0.get(&step.node.kind) {
            Some(handler) => handler.run(step).await,
            None => {
                Err(Fault::error(FaultKind::System, "no handler runs this type of node").into())
            }
        }
    }
}
