//! What `orchestra.yaml` may hold, and how one file is laid over another.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use serde::de::{Error, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

use crate::lang::values::{self, Parsed};
use crate::model::{BackendKind, Budget, value_text};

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
    pub pass_env: Vec<String>,
    #[serde(deserialize_with = "or_default")]
    pub paths: Vec<PathBuf>,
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
    cost: Option<Dollars>,
    tokens: Option<u64>,
    #[serde(deserialize_with = "duration")]
    time: Option<Seconds>,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub(crate) struct Dollars(pub f64);

impl<'de> Deserialize<'de> for Dollars {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let amount = checked(deserializer, values::dollars)?;
        amount.map(Self).ok_or_else(|| D::Error::custom("expected an amount"))
    }
}

#[derive(Clone, Copy, Debug, Serialize)]
pub(crate) struct Seconds(f64);

impl From<Seconds> for Duration {
    fn from(seconds: Seconds) -> Self {
        Self::try_from_secs_f64(seconds.0).unwrap_or_default()
    }
}

impl From<BudgetSection> for Budget {
    fn from(section: BudgetSection) -> Self {
        Self::new(section.cost.map(|cost| cost.0), section.tokens, section.time.map(Duration::from))
    }
}

impl Config {
    pub fn laid_over(mut self, under: Self) -> Self {
        for (name, provider) in under.providers.named {
            let over = self.providers.named.remove(&name).unwrap_or_default();
            self.providers.named.insert(name, over.laid_over(provider));
        }
        self.providers.default = self.providers.default.or(under.providers.default);
        Self {
            backend: self.backend.or(under.backend),
            prices: under.prices.into_iter().chain(self.prices).collect(),
            budget: BudgetSection {
                cost: self.budget.cost.or(under.budget.cost),
                tokens: self.budget.tokens.or(under.budget.tokens),
                time: self.budget.time.or(under.budget.time),
            },
            pass_env: [self.pass_env, under.pass_env].concat(),
            paths: [self.paths, under.paths].concat(),
            ..self
        }
    }
}

impl Provider {
    fn laid_over(self, under: Self) -> Self {
        let (over, below) = (self.settings, under.settings);
        Self {
            api: self.api.or(under.api),
            fallback: self.fallback.or(under.fallback),
            settings: ProviderSettings {
                api_base: over.api_base.or(below.api_base),
                api_key_env: over.api_key_env.or(below.api_key_env),
                max_tokens: over.max_tokens.or(below.max_tokens),
                retries: over.retries.or(below.retries),
                idle_timeout: over.idle_timeout.or(below.idle_timeout),
                cache: over.cache.or(below.cache),
            },
            models: Tiers {
                smart: self.models.smart.or(under.models.smart),
                worker: self.models.worker.or(under.models.worker),
                cheap: self.models.cheap.or(under.models.cheap),
            },
        }
    }
}

/// Written out because `#[serde(flatten)]` would lose the positions of errors.
impl<'de> Deserialize<'de> for Providers {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Entries;
        impl<'de> Visitor<'de> for Entries {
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
        deserializer.deserialize_map(Entries)
    }
}

/// A key with nothing after it, as when its entries are commented out.
fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    d: D,
) -> Result<T, D::Error> {
    Option::deserialize(d).map(Option::unwrap_or_default)
}

/// Reads a scalar as the pipeline language would.
fn checked<'de, D: Deserializer<'de>, T>(
    d: D,
    parse: fn(&str) -> Parsed<T>,
) -> Result<Option<T>, D::Error> {
    let value = Option::<serde_json::Value>::deserialize(d)?;
    let parsed = value.map(|value| parse(&value_text(&value))).transpose();
    parsed.map_err(|expected| D::Error::custom(format!("expected {expected}")))
}

fn backend<'de, D: Deserializer<'de>>(d: D) -> Result<Option<BackendKind>, D::Error> {
    checked(d, values::backend)
}

fn positive<'de, D: Deserializer<'de>>(d: D) -> Result<Option<u32>, D::Error> {
    checked(d, values::positive)
}

fn duration<'de, D: Deserializer<'de>>(d: D) -> Result<Option<Seconds>, D::Error> {
    checked(d, |text| values::duration(text).map(|duration| Seconds(duration.as_secs_f64())))
}

fn address<'de, D: Deserializer<'de>>(d: D) -> Result<Option<String>, D::Error> {
    checked(d, |text| match reqwest::Url::parse(text) {
        Ok(url) if url.password().is_some() => {
            Err("an address with no password in it; use `api_key_env`")
        }
        Ok(url) if ["http", "https"].contains(&url.scheme()) => Ok(text.trim().to_owned()),
        _ => Err("an address that starts with http:// or https://"),
    })
}

fn variable<'de, D: Deserializer<'de>>(d: D) -> Result<Option<String>, D::Error> {
    checked(d, |text| {
        let is_name =
            !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        is_name
            .then(|| text.to_owned())
            .ok_or("the name of an environment variable, not the key itself")
    })
}
