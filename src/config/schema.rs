//! The schema of `orchestra.yaml`, and how one file overrides another.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use serde::de::{Error, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

use super::agents::{AgentSection, CliAgent, CommandTool, McpServer};
use super::scalars::{
    Dollars, Seconds, address, backend, duration, or_default, positive, variable,
};
use super::services::{Cxdb, StoreSection};
use super::{ForgeSection, SandboxSection, TemporalSection, WorkspaceSection};
use crate::lang::{Catalog, values};
use crate::model::{BackendKind, Budget};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Config {
    #[serde(deserialize_with = "backend")]
    pub backend: Option<BackendKind>,
    #[serde(deserialize_with = "or_default")]
    pub providers: Providers,
    #[serde(deserialize_with = "or_default")]
    pub prices: BTreeMap<String, Price>,
    #[serde(deserialize_with = "or_default")]
    pub budget: BudgetSection,
    #[serde(deserialize_with = "or_default")]
    pub agents: BTreeMap<String, AgentSection>,
    #[serde(deserialize_with = "or_default")]
    pub tools: Vec<CommandTool>,
    #[serde(deserialize_with = "or_default")]
    pub mcp: BTreeMap<String, McpServer>,
    #[serde(deserialize_with = "or_default")]
    pub cli_agents: BTreeMap<String, CliAgent>,
    #[serde(deserialize_with = "or_default")]
    pub pass_env: Vec<String>,
    #[serde(deserialize_with = "or_default")]
    pub paths: Vec<PathBuf>,
    #[serde(deserialize_with = "or_default")]
    pub workspace: WorkspaceSection,
    #[serde(deserialize_with = "or_default")]
    pub forge: ForgeSection,
    #[serde(deserialize_with = "or_default")]
    pub sandbox: SandboxSection,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cxdb: Option<Cxdb>,
    #[serde(skip_serializing)]
    pub store: Option<StoreSection>,
    #[serde(skip_serializing)]
    pub temporal: Option<TemporalSection>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub(crate) struct Providers {
    pub default: Option<String>,
    #[serde(flatten)]
    pub named: BTreeMap<String, Provider>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Provider {
    pub api: Option<Api>,
    #[serde(deserialize_with = "or_default")]
    pub settings: ProviderSettings,
    #[serde(deserialize_with = "or_default")]
    pub models: Tiers,
    pub fallback: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Api {
    OpenaiChat,
    OpenaiResponses,
    Anthropic,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ProviderSettings {
    #[serde(deserialize_with = "address")]
    pub api_base: Option<String>,
    #[serde(deserialize_with = "variable")]
    pub api_key_env: Option<String>,
    #[serde(deserialize_with = "positive")]
    pub max_tokens: Option<u32>,
    #[serde(deserialize_with = "positive")]
    pub context_window: Option<u32>,
    pub retries: Option<u32>,
    #[serde(deserialize_with = "duration")]
    pub idle_timeout: Option<Seconds>,
    pub cache: Option<bool>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Tiers {
    pub smart: Option<String>,
    pub worker: Option<String>,
    pub cheap: Option<String>,
}

/// USD per million tokens.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Price {
    pub input: Dollars,
    pub output: Dollars,
    pub cache_read: Option<Dollars>,
    pub cache_write: Option<Dollars>,
    pub long: Option<LongPrice>,
}

/// The price of a whole request whose input is over `above` tokens.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct LongPrice {
    pub above: u64,
    pub input: Dollars,
    pub output: Dollars,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct BudgetSection {
    pub(super) cost: Option<Dollars>,
    pub(super) tokens: Option<u64>,
    #[serde(deserialize_with = "duration")]
    pub(super) time: Option<Seconds>,
}

impl From<BudgetSection> for Budget {
    fn from(section: BudgetSection) -> Self {
        Self::new(section.cost.map(|cost| cost.0), section.tokens, section.time.map(Duration::from))
    }
}

impl Config {
    /// Adds the configured providers, agents and MCP servers to the catalog of built-in names.
    pub fn catalog(&self, built_in: Catalog) -> Catalog {
        Catalog {
            providers: self.providers.named.keys().cloned().collect(),
            agents: self.agents.iter().map(|(name, it)| (name.clone(), it.attributes())).collect(),

            mcp_servers: self.mcp.keys().cloned().collect(),
            cli_agents: self.cli_agents.keys().cloned().collect(),
            ..built_in
        }
    }

    /// Merges two configurations, with `self` overriding `base`.
    pub fn overriding(self, mut base: Self) -> Self {
        base.tools.retain(|tool| self.tools.iter().all(|it| it.name != tool.name));
        Self {
            backend: self.backend.or(base.backend),
            providers: Providers {
                default: self.providers.default.or(base.providers.default),
                named: merged(self.providers.named, base.providers.named, Provider::overriding),
            },
            agents: merged(self.agents, base.agents, AgentSection::overriding),
            tools: [base.tools, self.tools].concat(),
            mcp: base.mcp.into_iter().chain(self.mcp).collect(),
            cli_agents: merged(self.cli_agents, base.cli_agents, CliAgent::overriding),
            prices: base.prices.into_iter().chain(self.prices).collect(),
            budget: BudgetSection {
                cost: self.budget.cost.or(base.budget.cost),
                tokens: self.budget.tokens.or(base.budget.tokens),
                time: self.budget.time.or(base.budget.time),
            },
            pass_env: [self.pass_env, base.pass_env].concat(),
            paths: [self.paths, base.paths].concat(),
            workspace: self.workspace.overriding(base.workspace),
            forge: self.forge.overriding(base.forge),
            sandbox: self.sandbox.overriding(base.sandbox),
            cxdb: self.cxdb.or(base.cxdb),
            store: self.store.or(base.store),
            temporal: self.temporal.or(base.temporal),
        }
    }
}

fn merged<T: Default>(
    mut over: BTreeMap<String, T>,
    base: BTreeMap<String, T>,
    merge: fn(T, T) -> T,
) -> BTreeMap<String, T> {
    for (name, base_value) in base {
        let above = over.remove(&name).unwrap_or_default();
        over.insert(name, merge(above, base_value));
    }
    over
}

impl Provider {
    fn overriding(self, base: Self) -> Self {
        let (over, base_value) = (self.settings, base.settings);
        Self {
            api: self.api.or(base.api),
            fallback: self.fallback.or(base.fallback),
            settings: ProviderSettings {
                api_base: over.api_base.or(base_value.api_base),
                api_key_env: over.api_key_env.or(base_value.api_key_env),
                max_tokens: over.max_tokens.or(base_value.max_tokens),
                context_window: over.context_window.or(base_value.context_window),
                retries: over.retries.or(base_value.retries),
                idle_timeout: over.idle_timeout.or(base_value.idle_timeout),
                cache: over.cache.or(base_value.cache),
            },
            models: Tiers {
                smart: self.models.smart.or(base.models.smart),
                worker: self.models.worker.or(base.models.worker),
                cheap: self.models.cheap.or(base.models.cheap),
            },
        }
    }
}

/// Implemented by hand, because `#[serde(flatten)]` would lose the positions of errors.
impl<'de> Deserialize<'de> for Providers {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct ProvidersVisitor;
        impl<'de> Visitor<'de> for ProvidersVisitor {
            type Value = Providers;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("`default`, and a section for each provider")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Providers, A::Error> {
                let mut providers = Providers::default();
                while let Some(name) = map.next_key::<String>()? {
                    if name == "default" {
                        let default = map.next_value::<Option<String>>()?;
                        providers.default = default.as_deref().map(values::provider);
                    } else if strsim::osa_distance(&name, "default") == 1 {
                        return Err(A::Error::custom(format!(
                            "unknown key `{name}`; did you mean `default`?"
                        )));
                    } else {
                        let mut provider =
                            map.next_value::<Option<Provider>>()?.unwrap_or_default();
                        provider.fallback = provider.fallback.as_deref().map(values::provider);
                        providers.named.insert(values::provider(&name), provider);
                    }
                }
                Ok(providers)
            }
        }
        deserializer.deserialize_map(ProvidersVisitor)
    }
}
