//! What a step would be asked, with no run.

use std::path::Path;
use std::sync::Arc;

use crate::config::BadInput;
use crate::engine::load::{Found, runnable};
use crate::engine::open::checked_inputs;
use crate::engine::{Engine, Options};
use crate::lang::inputs;
use crate::machine::{Input, Machine, Moment, State};
use crate::model::{NodeKind, ScopeId, Setup, Timestamp, text};
use crate::prompt::{self, Contract};

impl Engine {
    /// A node's system prompt and prompt as at its first visit, with placeholders for what steps set.
    pub fn prompt_of(
        &self,
        target: &Path,
        name: &str,
        options: &Options,
    ) -> Result<[String; 2], BadInput> {
        let Found { source, compiled, .. } = self.compile(target, options.config.as_deref())?;
        let mut pipeline = runnable(compiled)?.0;
        let given = checked_inputs(&pipeline, &options.inputs, true)?;
        let mut context = inputs::initial_context(&pipeline, &given, true)
            .map_err(|it| BadInput::bare(it.message))?;
        let steps = || {
            pipeline
                .all_nodes()
                .filter(|(_, node)| node.asks_a_model() && node.kind != NodeKind::Commit)
        };
        let wanted = pipeline.named(name);
        let found = steps().find(|(_, node)| wanted.iter().any(|it| std::ptr::eq(*it, *node)));
        let Some((file, start)) = found.map(|(file, node)| (file.to_owned(), node.id.clone()))
        else {
            let fix = text::did_you_mean(name, steps().map(|(_, node)| node.id.as_str()));
            return Err(BadInput::Plain {
                message: format!("--prompt: the pipeline has no LLM step `{name}`"),
                fix,
            });
        };
        if let Some(child) = pipeline.children.remove(&file) {
            context.extend(
                inputs::child_context(&child, &(&context).into(), Default::default(), true)
                    .unwrap_or_default(),
            );
            pipeline = child;
        }
        let (pipeline, (files, custom_types, workdir, workspace, settings)) =
            (Arc::new(pipeline), Default::default());
        let setup = Setup {
            pipeline: String::new(),
            source,
            files,
            custom_types,
            workdir,
            workspace,
            start,
            context,
            settings,
        };
        let (machine, now) =
            (Machine::new(pipeline.clone(), Default::default()), Timestamp::default());
        let mut state = State::new(now, Arc::new(setup));
        (_, state) = machine.decide(&state, Input::Advance, Moment { now, draw: 0.0 });
        let step = machine.pending(&state, &[ScopeId::ROOT].into(), |_| true).pop();
        let (step, node) = step
            .as_ref()
            .zip(pipeline.node(state.setup.start.as_str()))
            .ok_or_else(|| BadInput::bare("the step cannot start"))?;
        prompt::compose(node, step, &Contract::asked_of(&pipeline, node), true)
            .map_err(|fault| BadInput::bare(fault.message))
    }
}
