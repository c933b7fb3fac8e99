//! The attributes of LLM steps.

use std::sync::Arc;

use serde_json::Value;

use super::{PipelineBuilder, name_in};
use crate::lang::graph::Attributes;
use crate::lang::{NONE, schema, stylesheet, values};
use crate::model::{AgentParts, BackendKind, Fidelity, Finding, Hooks, ModelChoice, NodeType};

impl PipelineBuilder<'_> {
    pub(super) fn rules(
        &self,
        own: &Attributes,
        node_type: NodeType,
    ) -> Vec<(&'static str, Arc<str>)> {
        let rules = stylesheet::PROPERTIES.into_iter().chain(["agent.tools"]).filter_map(|name| {
            let rule = match own.get(name) {
                Some(attribute) => attribute.rule.clone().unwrap_or_else(|| "the node".into()),
                None if node_type == NodeType::Commit
                    && ["llm_model", "agent.tools"].contains(&name) =>
                {
                    "`type=commit`".into()
                }
                None if name != "agent.tools" && self.graph.attributes.has(name) => {
                    "the graph".into()
                }
                None => return None,
            };
            Some((name, rule))
        });
        rules.collect()
    }

    pub(super) fn agent(&self, own: &Attributes) -> AgentParts {
        let layers = ["agent.role", "agent.persona", "agent.personality"].map(|it| own.text(it));
        let hook = |name| own.text(name).or(self.graph.attributes.text(name)).map(str::to_owned);
        let tools = own.text("agent.tools").map(values::names);
        AgentParts {
            layers: layers.into_iter().flatten().map(str::to_owned).collect(),
            task: own.text("agent.task").map(str::to_owned),
            tools: tools.map(|all| all.filter(|name| *name != NONE).map(Into::into).collect()),
            hooks: Hooks { pre: hook("tool_hooks.pre"), post: hook("tool_hooks.post") },
        }
    }

    pub(super) fn schema(&mut self, own: &Attributes) -> Option<Value> {
        // A value that still starts with `@` names a file that was already reported as missing.
        let attribute = own.get("output_schema").filter(|it| !it.value.trim().starts_with('@'))?;
        let parse = || {
            let parsed = schema::parse(&attribute.value).inspect_err(|why| {
                let message = format!("`output_schema` {why}");
                let finding = Finding::error("attribute_value", attribute.value_span, message);
                self.found.push(finding.fix("write a JSON Schema here, or name a file as `@FILE`"));
            });
            parsed.ok()
        };
        self.schemas.entry(attribute.value_span).or_insert_with(parse).clone()
    }

    pub(super) fn model(&mut self, own: &Attributes) -> ModelChoice {
        let custom = name_in(own, "backend").filter(|name| self.catalog.backends.contains(name));
        ModelChoice {
            model: name_in(own, "llm_model"),
            provider: own.text("llm_provider").map(values::provider),
            effort: self.read(own, "reasoning_effort", values::effort),
            backend: if custom.is_some() {
                Some(BackendKind::Custom)
            } else {
                self.read(own, "backend", values::backend)
            },
            custom,
            max_tokens: self.read(own, "max_tokens", values::positive),
            max_turns: self.read(own, "max_turns", values::positive),
            cli_agent: name_in(own, "cli_agent"),
        }
    }

    /// An unknown mode is only a warning, as the Attractor specification requires.
    pub(super) fn fidelity(&mut self, own: &Attributes, name: &str) -> Option<Fidelity> {
        let attribute = own.get(name)?;
        let parsed = values::fidelity(&attribute.value).inspect_err(|expected| {
            let message = format!("`{}` is not a fidelity mode, and is ignored", attribute.value);
            let finding = Finding::warning("fidelity_valid", attribute.value_span, message);
            self.found.push(finding.fix(format!("use {expected}")));
        });
        parsed.ok()
    }
}
