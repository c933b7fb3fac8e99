//! What a run of a pipeline would use, and the most that it could.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use serde::Serialize;

use super::backends::{DEFAULT_MAX_TURNS, kind_of};
use super::load::{Found, runnable};
use super::{Engine, Error, Options};
use crate::config::{BadInput, Config, Keys, Resolver};
use crate::lang::bounds::{Bounds, Weight, ways_round_gates};
use crate::lang::inputs;
use crate::llm::dearest_call;
use crate::machine::{Input, Machine, Moment, State, limits};
use crate::model::{
    BackendKind, Budget, Fidelity, Node, NodeId, Pipeline, Settings, Setup, Timestamp, text,
};
use crate::prompt::{self, Contract, SCHEMA_CORRECTIONS};

pub(crate) struct Explanation {
    pub pipeline: String,
    pub nodes: Vec<Explained>,
    pub worst_case: Weight,
    pub budget: Budget,
    /// The costs of this project's earlier runs of it on real models, in order.
    pub costs: Vec<f64>,
    /// Each goal gate that can be gone round, and a path that does.
    pub avoidable_gates: Vec<(NodeId, Vec<NodeId>)>,
}

/// An LLM step.
#[derive(Serialize)]
pub(crate) struct Explained {
    pub node: NodeId,
    /// Of a child pipeline.
    pub file: Option<String>,
    #[serde(flatten, serialize_with = "by_name")]
    pub settings: Vec<Setting>,
    #[serde(skip)]
    attempt: Weight,
}

#[derive(Serialize)]
pub(crate) struct Setting {
    #[serde(skip)]
    pub name: &'static str,
    pub value: String,
    pub rule: String,
}

fn by_name<S: serde::Serializer>(settings: &[Setting], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(settings.iter().map(|it| (it.name, it)))
}

struct Explainer<'a> {
    settings: &'a Settings,
    config: &'a Config,
    resolver: Resolver<'a>,
    /// The provider that a step gets if nothing names one, and why.
    keyed: (Option<String>, &'static str),
}

impl Engine {
    pub fn explain(&self, target: &Path, options: &Options) -> Result<Explanation, Error> {
        let Found { source, compiled, loaded, .. } =
            self.compile(target, options.config.as_deref())?;
        let (pipeline, config) = (runnable(compiled)?.0, &loaded.config);
        let settings = Settings {
            model: options.model.clone(),
            max_visits: options.max_visits,
            ..Settings::default()
        };
        let (keys, assumed) = (Keys::load(config, &loaded.env_files)?, Keys::assumed(config));
        let resolver = Resolver { config, keys: &assumed };
        let keyed = match (Resolver { config, keys: &keys }).keyed_provider() {
            None => (resolver.keyed_provider(), "assumed, as no key is set"),
            found => (found, "the first whose key is set"),
        };
        let explainer = Explainer { settings: &settings, config, resolver, keyed };
        let steps = pipeline.all_nodes().filter(|(_, node)| node.asks_a_model());
        let nodes = steps
            .map(|(file, node)| explainer.node(pipeline.part(file), file, node))
            .collect::<Result<Vec<_>, _>>()?;
        let attempts: HashMap<_, _> = nodes
            .iter()
            .map(|it| ((it.file.as_deref().unwrap_or_default(), it.node.as_str()), &it.attempt))
            .collect();
        let appraise = |file: &str, node: &Node| {
            attempts.get(&(file, node.id.as_str())).map(|it| Weight::clone(it)).unwrap_or_default()
        };
        let worst_case = Bounds::of(&pipeline, &appraise, &|part, node| {
            limits::visits(part, node, &node.id, &settings)
        });

        let parts = [&pipeline].into_iter().chain(pipeline.children.values());
        let gates = parts
            .flat_map(ways_round_gates)
            .map(|(gate, path)| (gate.clone(), path.into_iter().cloned().collect()));
        let name =
            pipeline.name_or_that_of(&target.file_stem().unwrap_or_default().to_string_lossy());
        let (costs, budget) =
            (self.costs_of(&name, source.file_name())?, options.budget.or(config.budget.into()));
        Ok(Explanation {
            pipeline: name,
            worst_case,
            budget,
            costs,
            avoidable_gates: gates.collect(),
            nodes,
        })
    }

    fn costs_of(&self, pipeline: &str, file: &str) -> Result<Vec<f64>, Error> {
        let runs = self.history_if_any()?.map(|it| it.runs(false)).transpose()?.unwrap_or_default();
        let whole = runs.into_iter().filter_map(|run| run.summary).filter(|it| {
            it.status.has_a_result()
                && (&*it.pipeline, &*it.file) == (pipeline, file)
                && it.mode().is_none()
                && it.usage.tokens() > 0
        });
        let mut costs: Vec<_> = whole.filter_map(|it| it.usage.cost_usd).collect();
        costs.sort_by(f64::total_cmp);
        Ok(costs)
    }

    /// A node's system prompt and prompt as at its first visit, with placeholders for what steps set.
    pub fn prompt_of(
        &self,
        target: &Path,
        name: &str,
        options: &Options,
    ) -> Result<[String; 2], BadInput> {
        let Found { source, compiled, .. } = self.compile(target, options.config.as_deref())?;
        let mut pipeline = runnable(compiled)?.0;
        let given = super::open::checked_inputs(&pipeline, &options.inputs, true)?;
        let mut context = inputs::initial_context(&pipeline, &given, true)
            .map_err(|it| BadInput::bare(it.message))?;
        let steps = || {
            pipeline.all_nodes().filter(|(_, node)| {
                node.asks_a_model() && node.kind != crate::model::NodeKind::Commit
            })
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
        let step = machine.pending(&state, &[crate::model::ScopeId::ROOT].into(), |_| true).pop();
        let (step, node) = step
            .as_ref()
            .zip(pipeline.node(state.setup.start.as_str()))
            .ok_or_else(|| BadInput::bare("the step cannot start"))?;
        prompt::compose(node, step, &Contract::asked_of(&pipeline, node), true)
            .map_err(|fault| BadInput::bare(fault.message))
    }
}

impl Explainer<'_> {
    fn node(&self, pipeline: &Pipeline, file: &str, node: &Node) -> Result<Explained, BadInput> {
        let (given, kind) = (&self.settings.model, kind_of(node, self.settings, self.config));
        let (choice, mut settings) = (given.or(&node.model), Vec::new());
        let mut show = |name, value: String, attribute: &str, is_given: bool, otherwise: &str| {
            let rule = node.rules.iter().find(|it| it.0 == attribute).map_or(otherwise, |it| &it.1);
            settings.push(Setting {
                name,
                value,
                rule: if is_given { "the command line" } else { rule }.to_owned(),
            });
        };
        let of_the_file =
            |is_set: bool, otherwise| if is_set { "orchestra.yaml" } else { otherwise };
        let backend = choice
            .custom
            .clone()
            .filter(|_| kind == BackendKind::Custom)
            .unwrap_or(kind.to_string());
        let usual = if node.kind == crate::model::NodeKind::Commit {
            "`type=commit`"
        } else {
            "the default"
        };
        show(
            "backend",
            backend,
            "backend",
            given.backend.is_some(),
            of_the_file(self.config.backend.is_some(), usual),
        );
        let tier = choice.model.as_deref().unwrap_or("worker");
        let with_its_tier = |model: &str| {
            if model == tier { model.to_owned() } else { format!("{model} ({tier})") }
        };
        let turns = choice.max_turns.unwrap_or(DEFAULT_MAX_TURNS);
        let endless =
            |why: &str| Weight::calls(f64::INFINITY, 1.0).because(format!("`{}` {why}", node.id));
        let attempt = match kind {
            BackendKind::Simulation => Weight::default(),
            BackendKind::Custom => endless("is on a backend that makes its own calls"),
            BackendKind::Cli => {
                let (name, agent) = self.resolver.cli_agent(&choice)?;
                show(
                    "cli_agent",
                    name.to_owned(),
                    "cli_agent",
                    false,
                    "its model's maker, or the default",
                );
                if let Some(model) = self.resolver.cli_model(agent, &choice)? {
                    show(
                        "model",
                        with_its_tier(&model),
                        "llm_model",
                        given.model.is_some(),
                        "the default",
                    );
                }
                endless("is on a CLI agent, which makes its own calls")
            }
            BackendKind::Agent | BackendKind::Direct => {
                let (first, fallbacks) =
                    self.resolver.endpoints(&choice, self.keyed.0.as_deref(), &mut Vec::new())?;
                let unnamed = if self.resolver.implied_by(tier).is_some() {
                    "the model's name"
                } else {
                    self.keyed.1
                };
                show(
                    "provider",
                    first.provider.clone(),
                    "llm_provider",
                    given.provider.is_some(),
                    of_the_file(self.config.providers.default.is_some(), unnamed),
                );
                show(
                    "model",
                    with_its_tier(&first.model),
                    "llm_model",
                    given.model.is_some(),
                    "the default",
                );
                let calls =
                    most_calls(pipeline, node, (kind == BackendKind::Agent).then_some(turns));
                let costs = [&first]
                    .into_iter()
                    .chain(&fallbacks)
                    .map(|it| dearest_call(it).ok_or(&it.model));
                let weight = match costs.collect::<Result<Vec<_>, _>>() {
                    Ok(costs) => Weight::calls(calls, costs.into_iter().fold(0.0, f64::max)),
                    Err(model) => Weight::calls(calls, f64::INFINITY)
                        .because(format!("`{model}` has no price")),
                };
                if node.is_chat {
                    endless("is a chat, which goes on for as long as the person does")
                } else {
                    weight
                }
            }
        };
        choice.effort.iter().for_each(|effort| {
            show("reasoning_effort", effort.clone(), "reasoning_effort", false, "")
        });
        choice
            .max_tokens
            .iter()
            .for_each(|most| show("max_tokens", most.to_string(), "max_tokens", false, ""));
        if matches!(kind, BackendKind::Agent | BackendKind::Cli) {
            let tools = node
                .agent
                .tools
                .as_ref()
                .map(|it| if it.is_empty() { "none".to_owned() } else { it.join(", ") });
            show(
                "tools",
                tools.unwrap_or_else(|| "all".to_owned()),
                "agent.tools",
                false,
                "the default",
            );
            show("max_turns", turns.to_string(), "max_turns", false, "the default");
        }
        Ok(Explained {
            node: node.id.clone(),
            file: (!file.is_empty()).then(|| file.to_owned()),
            settings,
            attempt,
        })
    }
}

/// In one attempt: the prompt, each request for a verdict or for JSON, and each compaction.
fn most_calls(pipeline: &Pipeline, node: &Node, max_turns: Option<u32>) -> f64 {
    let again = f64::from(match node.output_schema {
        Some(_) => SCHEMA_CORRECTIONS,
        None => Contract::asked_of(pipeline, node).needs_verdict.into(),
    });
    let mut edges = pipeline.nodes.iter().flat_map(|it| &it.edges);
    let has_a_thread = node.fidelity == Fidelity::Full
        || edges.any(|it| it.fidelity == Some(Fidelity::Full) && it.to == node.id);
    match max_turns {
        // A compaction needs a turn since the last one, and a thread or an earlier attempt may give the first.
        Some(turns) => {
            2.0 * (f64::from(turns) + again)
                + f64::from(u8::from(has_a_thread || node.retry.retries > 0))
        }
        // With a conversation behind it, a call may need a compaction first, and another with a second try.
        None => 4.0 * again + if has_a_thread { 4.0 } else { 1.0 },
    }
}
