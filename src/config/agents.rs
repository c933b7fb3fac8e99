//! The sections of `orchestra.yaml` that describe agents, their tools, and CLI agents.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use super::scalars::{
    Seconds, address, backend, checked, duration, or_default, positive, variable,
};
use crate::lang::{NONE, values};
use crate::model::{BackendKind, ToolSpec, value_text};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct AgentSection {
    pub(super) description: Option<String>,
    pub(super) role: Option<String>,
    pub(super) persona: Option<String>,
    pub(super) personality: Option<String>,
    pub(super) task: Option<String>,
    #[serde(alias = "llm_model")]
    pub(super) model: Option<String>,
    #[serde(alias = "llm_provider")]
    pub(super) provider: Option<String>,
    #[serde(deserialize_with = "effort")]
    pub(super) reasoning_effort: Option<String>,
    #[serde(deserialize_with = "backend")]
    pub(super) backend: Option<BackendKind>,
    pub(super) cli_agent: Option<String>,
    #[serde(deserialize_with = "positive")]
    pub(super) max_tokens: Option<u32>,
    #[serde(deserialize_with = "positive")]
    pub(super) max_turns: Option<u32>,
    pub(super) tools: Option<Vec<String>>,
}

impl AgentSection {
    /// The node attributes that this agent sets.
    pub(super) fn attributes(&self) -> Vec<(&'static str, String)> {
        let list = |tools: &Vec<String>| match tools.as_slice() {
            [] => NONE.to_owned(),
            names => names.join(", "),
        };
        let all = [
            ("agent.role", self.role.clone()),
            ("agent.persona", self.persona.clone()),
            ("agent.personality", self.personality.clone()),
            ("agent.task", self.task.clone()),
            ("agent.tools", self.tools.as_ref().map(list)),
            ("llm_model", self.model.clone()),
            ("llm_provider", self.provider.clone()),
            ("reasoning_effort", self.reasoning_effort.clone()),
            ("backend", self.backend.map(|it| it.to_string())),
            ("cli_agent", self.cli_agent.clone()),
            ("max_tokens", self.max_tokens.map(|it| it.to_string())),
            ("max_turns", self.max_turns.map(|it| it.to_string())),
        ];
        all.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
    }

    /// Merges two definitions, with `self` overriding. An agent that names a prompt layer is a new
    /// agent, and inherits nothing.
    pub(super) fn overriding(self, base: Self) -> Self {
        if [&self.role, &self.persona, &self.personality, &self.task].iter().any(|it| it.is_some())
        {
            return self;
        }
        Self {
            model: self.model.or(base.model),
            provider: self.provider.or(base.provider),
            reasoning_effort: self.reasoning_effort.or(base.reasoning_effort),
            backend: self.backend.or(base.backend),
            cli_agent: self.cli_agent.or(base.cli_agent),
            max_tokens: self.max_tokens.or(base.max_tokens),
            max_turns: self.max_turns.or(base.max_turns),
            tools: self.tools.or(base.tools),
            ..base
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct CommandTool {
    #[serde(deserialize_with = "tool_name")]
    pub name: String,
    #[serde(deserialize_with = "command")]
    pub command: String,
    pub description: Option<String>,
    #[serde(default, deserialize_with = "duration")]
    pub timeout: Option<Seconds>,
    #[serde(default)]
    pub read_only: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct McpServer {
    pub command: Option<String>,
    #[serde(deserialize_with = "or_default")]
    pub args: Vec<String>,
    #[serde(deserialize_with = "plain_variables")]
    pub env: BTreeMap<String, String>,
    #[serde(deserialize_with = "or_default")]
    pub pass_env: Vec<String>,
    #[serde(deserialize_with = "address")]
    pub url: Option<String>,
    #[serde(deserialize_with = "variable")]
    pub token_env: Option<String>,
    #[serde(deserialize_with = "duration")]
    pub timeout: Option<Seconds>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct CliAgent {
    pub command: Option<String>,
    pub args: Option<Vec<String>>,
    pub prompt: Option<PromptRoute>,
    /// How to parse the program's output. With no adapter, the whole output is the reply.
    pub adapter: Option<Adapter>,
    #[serde(deserialize_with = "plain_variables")]
    pub env: BTreeMap<String, String>,
    #[serde(deserialize_with = "or_default")]
    pub pass_env: Vec<String>,
    /// Paths that only this program may write in the sandbox, such as its state folder.
    #[serde(deserialize_with = "or_default", skip_serializing_if = "Vec::is_empty")]
    pub writable: Vec<PathBuf>,
    /// If true, the program has the network in spite of `sandbox.network: false`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub network: Option<bool>,
    /// If false, an allowlist of tools that the program cannot enforce is only a warning.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub enforce_tools: Option<bool>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum PromptRoute {
    #[default]
    Stdin,
    Argument,
    File,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Adapter {
    Claude,
    Codex,
    Gemini,
}

impl CliAgent {
    /// The placeholder in `args` for the step's model.
    pub const MODEL: &str = "{model}";

    pub fn takes_model(&self) -> bool {
        self.adapter.is_some() || self.args.iter().flatten().any(|it| it.contains(Self::MODEL))
    }

    pub(super) fn overriding(self, base: Self) -> Self {
        Self {
            command: self.command.or(base.command),
            args: self.args.or(base.args),
            prompt: self.prompt.or(base.prompt),
            adapter: self.adapter.or(base.adapter),
            env: base.env.into_iter().chain(self.env).collect(),
            pass_env: [self.pass_env, base.pass_env].concat(),
            writable: [self.writable, base.writable].concat(),
            network: self.network.or(base.network),
            enforce_tools: self.enforce_tools.or(base.enforce_tools),
        }
    }
}

fn effort<'de, D: Deserializer<'de>>(d: D) -> Result<Option<String>, D::Error> {
    checked(d, values::effort)
}

fn tool_name<'de, D: Deserializer<'de>>(d: D) -> Result<String, D::Error> {
    let name = Some(String::deserialize(d)?).filter(|it| ToolSpec::is_name(it) && it != NONE);
    name.ok_or_else(|| {
        D::Error::custom("expected a name of at most 64 letters, digits, `_` and `-`")
    })
}

/// Rejects an empty command, which would be a check that cannot fail.
pub(super) fn command<'de, D: Deserializer<'de>>(d: D) -> Result<String, D::Error> {
    let command = Some(String::deserialize(d)?).filter(|command| !command.trim().is_empty());
    command.ok_or_else(|| D::Error::custom("expected a command"))
}

/// Reads variables whose values may be written as numbers or booleans.
fn plain_variables<'de, D: Deserializer<'de>>(d: D) -> Result<BTreeMap<String, String>, D::Error> {
    let variables: BTreeMap<String, Value> = or_default(d)?;
    Ok(variables.into_iter().map(|(name, it)| (name, value_text(&it).into())).collect())
}
