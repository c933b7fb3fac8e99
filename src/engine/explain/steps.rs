//! Each LLM step's settings, what chose them, and the most that one attempt can use.

use serde::Serialize;

use crate::config::{BadInput, Config, Resolver};
use crate::engine::backends::{DEFAULT_MAX_TURNS, kind_of};
use crate::lang::bounds::Weight;
use crate::llm::dearest_call;
use crate::model::{BackendKind, Fidelity, Node, NodeId, NodeKind, Pipeline, Settings};
use crate::prompt::{Contract, SCHEMA_CORRECTIONS};

/// An LLM step.
#[derive(Serialize)]
pub(crate) struct Explained {
    pub node: NodeId,
    /// Of a child pipeline.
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
    pub keyed: (Option<String>, &'static str),
}

impl Explainer<'_> {
    pub fn node(
        &self,
        pipeline: &Pipeline,
        file: &str,
        node: &Node,
    ) -> Result<Explained, BadInput> {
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
        let usual = if node.kind == NodeKind::Commit { "`type=commit`" } else { "the default" };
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
