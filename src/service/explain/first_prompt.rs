//! Composes the prompt that a step would get, without starting a run.

use std::sync::Arc;

use super::ExplainRequest;
use crate::config::BadInput;
use crate::lang::inputs;
use crate::machine::{Input, Machine, Moment, State};
use crate::model::{NodeType, ScopeId, Setup, Timestamp, text};
use crate::prompt::{self, Contract};
use crate::runtime::load::{LoadedPipeline, runnable};
use crate::runtime::open::{check_arguments, checked_inputs};
use crate::service::{Error, Service};

pub(crate) struct FirstPrompt {
    pub system: String,
    pub prompt: String,
}

impl Service {
    /// The prompts of the node `name` on its first visit. Values that earlier steps would set are
    /// shown as placeholders.
    pub fn first_prompt(&self, request: ExplainRequest, name: &str) -> Result<FirstPrompt, Error> {
        let target = &request.pipeline;
        let options = &self.runtime_options(request.options)?;
        let LoadedPipeline { source, compiled, .. } =
            self.engine.compile(target, options.config.as_deref())?;
        let mut pipeline = runnable(compiled)?.0;
        check_arguments(&pipeline, options)?;
        let given = checked_inputs(&pipeline, &options.inputs, true)?;
        let mut context = inputs::initial_context(&pipeline, &given, true)
            .map_err(|it| BadInput::bare(it.message))?;
        let steps = || {
            pipeline
                .all_nodes()
                .filter(|(_, node)| node.asks_a_model() && node.node_type() != NodeType::Commit)
        };
        let wanted = pipeline.named(name);
        let found = steps().find(|(_, node)| wanted.iter().any(|it| std::ptr::eq(*it, *node)));
        let Some((file, start)) = found.map(|(file, node)| (file.to_owned(), node.id.clone()))
        else {
            let fix = text::did_you_mean(name, steps().map(|(_, node)| node.id.as_str()));
            return Err(BadInput::Plain {
                message: format!("--prompt: the pipeline has no LLM step `{name}`"),
                fix,
            }
            .into());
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
            in_place: None,
            start,
            context,
            settings,
        };
        let (machine, now) =
            (Machine::new(pipeline.clone(), Default::default()), Timestamp::default());
        let mut state = State::new(now, Arc::new(setup));
        (_, state) = machine.decide(&state, Input::Advance, Moment { now, random: 0.0 });
        let step = machine.pending(&state, &[ScopeId::ROOT].into(), |_| true).pop();
        let (step, node) = step
            .as_ref()
            .zip(pipeline.node(state.setup.start.as_str()))
            .ok_or_else(|| BadInput::bare("the step cannot start"))?;
        let [system, prompt] =
            prompt::compose(node, step, &Contract::asked_of(&pipeline, node), true)
                .map_err(|fault| BadInput::bare(fault.message))?;
        Ok(FirstPrompt { system, prompt })
    }
}
