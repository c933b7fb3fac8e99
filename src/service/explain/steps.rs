//! Each LLM step's settings, what chose them, and the most that one attempt can use.

use serde::Serialize;

use crate::config::{BadInput, Config, Resolver};
use crate::lang::bounds::Weight;
use crate::llm::dearest_call;
use crate::model::{BackendKind, Fidelity, Node, NodeId, NodeType, Pipeline, Settings};
use crate::prompt::{Contract, SCHEMA_CORRECTIONS, ends_in_a_verdict};
use crate::runtime::backends::{DEFAULT_MAX_TURNS, backend_kind};

/// The settings of one LLM step.
#[derive(Serialize)]
pub(crate) struct ExplainedNode {
    pub node: NodeId,
    /// The child pipeline's file. `None` for a node of the top-level pipeline.
    pub file: Option<String>,
    #[serde(flatten, serialize_with = "by_name")]
    pub settings: Vec<Setting>,
    #[serde(skip)]
    pub(super) attempt: Weight,
}

#[derive(Serialize)]
pub(crate) struct Setting {
    #[serde(skip)]
    pub name: &'static str,
    pub value: String,
    /// What chose the value, such as a stylesheet rule or the command line.
    pub rule: String,
}

fn by_name<S: serde::Serializer>(settings: &[Setting], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(settings.iter().map(|it| (it.name, it)))
}

pub(super) struct Explainer<'a> {
    pub settings: &'a Settings,
    pub config: &'a Config,
    pub resolver: Resolver<'a>,
    /// The provider that a step gets if nothing names one, and why.
    pub default_provider: (Option<String>, &'static str),
}

impl Explainer<'_> {
    pub fn node(
        &self,
        pipeline: &Pipeline,
        file: &str,
        node: &Node,
    ) -> Result<ExplainedNode, BadInput> {
        let (given, kind) = (&self.settings.model, backend_kind(node, self.settings, self.config));
        let (choice, mut settings) = (given.or(&node.model), Vec::new());
        let mut add_setting =
            |name, value: String, attribute: &str, is_given: bool, otherwise: &str| {
                let rule =
                    node.rules.iter().find(|it| it.0 == attribute).map_or(otherwise, |it| &it.1);
                settings.push(Setting {
                    name,
                    value,
                    rule: if is_given { "the command line" } else { rule }.to_owned(),
                });
            };
        let config_or = |is_set: bool, otherwise| if is_set { "orchestra.yaml" } else { otherwise };
        let backend = match &choice.custom {
            Some(name) if kind == BackendKind::Custom => name.clone(),
            _ => kind.to_string(),
        };
        let default_rule =
            if node.node_type() == NodeType::Commit { "`type=commit`" } else { "the default" };
        add_setting(
            "backend",
            backend,
            "backend",
            given.backend.is_some(),
            config_or(self.config.backend.is_some(), default_rule),
        );
        let tier = choice.model.as_deref().unwrap_or("worker");
        let with_tier = |model: &str| {
            if model == tier { model.to_owned() } else { format!("{model} ({tier})") }
        };
        let turns = choice.max_turns.unwrap_or(DEFAULT_MAX_TURNS);
        let unbounded =
            |why: &str| Weight::calls(f64::INFINITY, 1.0).because(format!("`{}` {why}", node.id));
        let attempt = match kind {
            BackendKind::Simulation => Weight::default(),
            BackendKind::Custom => unbounded("is on a backend that makes its own calls"),
            BackendKind::Cli => {
                let (name, agent) = self.resolver.cli_agent(&choice)?;
                add_setting(
                    "cli_agent",
                    name.to_owned(),
                    "cli_agent",
                    false,
                    "its model's maker, or the default",
                );
                if let Some(model) =
                    self.resolver.cli_model(agent, crate::agent::model_provider(agent), &choice)?
                {
                    add_setting(
                        "model",
                        with_tier(&model),
                        "llm_model",
                        given.model.is_some(),
                        "the default",
                    );
                }
                unbounded("is on a CLI agent, which makes its own calls")
            }
            BackendKind::Agent | BackendKind::Direct => {
                let (first, fallbacks) = self.resolver.endpoints(
                    &choice,
                    self.default_provider.0.as_deref(),
                    &mut Vec::new(),
                )?;
                let implicit_rule = if self.resolver.implied_by(tier).is_some() {
                    "the model's name"
                } else {
                    self.default_provider.1
                };
                add_setting(
                    "provider",
                    first.provider.clone(),
                    "llm_provider",
                    given.provider.is_some(),
                    config_or(self.config.providers.default.is_some(), implicit_rule),
                );
                add_setting(
                    "model",
                    with_tier(&first.model),
                    "llm_model",
                    given.model.is_some(),
                    "the default",
                );
                let calls =
                    max_calls(pipeline, node, (kind == BackendKind::Agent).then_some(turns));
                let costs = [&first]
                    .into_iter()
                    .chain(&fallbacks)
                    .map(|it| dearest_call(it).ok_or(&it.model));
                let weight = match costs.collect::<Result<Vec<_>, _>>() {
                    Ok(costs) => Weight::calls(calls, costs.into_iter().fold(0.0, f64::max)),
                    Err(model) => Weight::calls(calls, f64::INFINITY)
                        .because(format!("`{model}` has no price")),
                };
                if node.is_chat() {
                    unbounded("is a chat, which lasts for as long as the person does")
                } else {
                    weight
                }
            }
        };
        if let Some(effort) = &choice.effort {
            add_setting("reasoning_effort", effort.clone(), "reasoning_effort", false, "");
        }
        if let Some(limit) = choice.max_tokens {
            add_setting("max_tokens", limit.to_string(), "max_tokens", false, "");
        }
        if matches!(kind, BackendKind::Agent | BackendKind::Cli) {
            let tools = node
                .agent
                .tools
                .as_ref()
                .map(|it| if it.is_empty() { "none".to_owned() } else { it.join(", ") });
            add_setting(
                "tools",
                tools.unwrap_or_else(|| "all".to_owned()),
                "agent.tools",
                false,
                "the default",
            );
            add_setting("max_turns", turns.to_string(), "max_turns", false, "the default");
        }
        Ok(ExplainedNode {
            node: node.id.clone(),
            file: (!file.is_empty()).then(|| file.to_owned()),
            settings,
            attempt,
        })
    }
}

/// The most model calls in one attempt: the prompt, each follow-up request for a verdict or for
/// JSON, and each compaction.
fn max_calls(pipeline: &Pipeline, node: &Node, max_turns: Option<u32>) -> f64 {
    let follow_ups = f64::from(match node.output_schema {
        Some(_) => SCHEMA_CORRECTIONS,
        None => {
            let has_tools = max_turns.is_some() && node.agent.allows_any_tool();
            (Contract::asked_of(pipeline, node).is_routed || ends_in_a_verdict(node, has_tools))
                .into()
        }
    });
    let mut edges = pipeline.nodes.iter().flat_map(|it| &it.edges);
    let has_a_thread = node.fidelity == Fidelity::Full
        || edges.any(|it| it.fidelity == Some(Fidelity::Full) && it.to == node.id);
    match max_turns {
        // Each turn can be followed by one compaction. A conversation inherited from a thread or an
        // earlier attempt can need one more, before the first turn.
        Some(turns) => {
            2.0 * (f64::from(turns) + follow_ups)
                + f64::from(u8::from(has_a_thread || node.retry.retries > 0))
        }
        // A call that continues a conversation can take four requests: a compaction and the call,
        // and then both again.
        None => 4.0 * follow_ups + if has_a_thread { 4.0 } else { 1.0 },
    }
}
