//! The attributes of LLM steps.

use std::sync::Arc;

use serde_json::Value;

use super::{Builder, name_in};
use crate::lang::graph::Attributes;
use crate::lang::{NONE, schema, stylesheet, values};
use crate::model::{AgentParts, BackendKind, Fidelity, Finding, Hooks, ModelChoice, NodeKind};

impl Builder<'_> {
    pub(super) fn rules(&self, own: &Attributes, kind: NodeKind) -> Vec<(&'static str, Arc<str>)> {
        let rules = stylesheet::PROPERTIES.into_iter().chain(["agent.tools"]).filter_map(|name| {
            let rule = match own.get(name) {
                Some(attribute) => attribute.rule.clone().unwrap_or_else(|| "the node".into()),
                None if kind == NodeKind::Commit
                    && ["llm_model", "agent.tools"].contains(&name) =>
                {
                    "`type=commit`".into()
                }
                None => self
                    .graph
                    .attributes
                    .get(name)
                    .filter(|_| name != "agent.tools")
                    .map(|_| "the graph".into())?,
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
        // One that still names a file has been reported as missing.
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
            backend: custom
                .as_ref()
                .map(|_| BackendKind::Custom)
                .or_else(|| self.read(own, "backend", values::backend)),
            custom,
            max_tokens: self.read(own, "max_tokens", values::positive),
            max_turns: self.read(own, "max_turns", values::positive),
            cli_agent: name_in(own, "cli_agent"),
        }
    }

    /// The specification makes an unknown mode a warning.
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
