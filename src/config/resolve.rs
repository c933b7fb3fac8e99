//! Resolves a node's model and provider to the endpoints to call.

use std::time::Duration;

use super::schema::{Provider, Tiers};
use super::{Api, BadInput, CliAgent, Config, Keys, Price};
use crate::model::{ModelChoice, text};

const DEFAULT_RETRIES: u32 = 4;
/// The default is long, because a model may send nothing while it thinks.
const DEFAULT_IDLE_TIMEOUT: Duration = Duration::from_secs(300);
const DEFAULT_CONTEXT_WINDOW: u32 = 128_000;
/// The order in which providers are checked for a key, before any provider that the user has
/// defined.
const HOSTED_PROVIDERS: [&str; 4] = ["anthropic", "openai", "openrouter", "gemini"];

/// One model at one provider. Not `Debug`, because it holds a key.
#[derive(Clone)]
pub(crate) struct Endpoint {
    pub provider: String,
    pub api: Api,
    pub api_base: String,
    pub key: Option<String>,
    pub key_variable: Option<String>,
    pub model: String,
    pub effort: Option<String>,
    pub max_tokens: Option<u32>,
    /// The size of the context window, in tokens.
    pub context_window: u32,
    pub retries: u32,
    pub idle_timeout: Duration,
    pub cache: bool,
    pub price: Option<Price>,
}

impl Endpoint {
    pub fn is_at(&self, host: &str) -> bool {
        reqwest::Url::parse(&self.api_base).is_ok_and(|url| url.host_str() == Some(host))
    }

    /// OpenRouter has its own variant of the protocol, and reports each call's cost.
    pub fn is_openrouter(&self) -> bool {
        self.provider == "openrouter" || self.is_at("openrouter.ai")
    }
}

pub(crate) struct Resolver<'a> {
    pub config: &'a Config,
    pub keys: &'a Keys,
}

impl<'a> Resolver<'a> {
    /// The first provider whose key is set.
    pub fn keyed_provider(&self) -> Option<String> {
        let names = HOSTED_PROVIDERS
            .into_iter()
            .chain(self.config.providers.named.keys().map(String::as_str));
        let has_key = |name: &&str| self.provider(name).is_ok_and(|it| self.key_of(it).is_some());
        names.into_iter().find(has_key).map(str::to_owned)
    }

    /// Returns the endpoint to call, and its fallbacks in order. An unusable fallback is left out,
    /// with a warning.
    pub fn endpoints(
        &self,
        choice: &ModelChoice,
        keyed_provider: Option<&str>,
        warnings: &mut Vec<String>,
    ) -> Result<(Endpoint, Vec<Endpoint>), BadInput> {
        let model = choice.model.as_deref().unwrap_or("worker");
        let named = choice.provider.as_deref().or(self.config.providers.default.as_deref());
        let name = named.or_else(|| self.implied_by(model)).or(keyed_provider);
        let name = name
            .ok_or_else(|| self.no_model_error("it needs a model, and no provider key is set"))?;
        let mut provider = self.provider(name)?;
        let (first, mut fallbacks) = (self.endpoint(name, model, choice)?, Vec::new());

        let tier = tier_of(&provider.models, model);
        let mut tried = vec![name];
        while let Some(next) = provider.fallback.as_deref().filter(|next| !tried.contains(next)) {
            tried.push(next);
            provider = self.provider(next)?;
            match self.endpoint(next, tier, choice) {
                Ok(endpoint) => fallbacks.push(endpoint),
                Err(BadInput::Plain { message, .. }) => {
                    warnings.push(format!("`{name}` cannot fall back: {message}"));
                }
                Err(other) => return Err(other),
            }
        }
        Ok((first, fallbacks))
    }

    /// The CLI agent that the node names, or else the one from the model's vendor, or else Claude
    /// Code.
    pub fn cli_agent(&self, choice: &ModelChoice) -> Result<(&'a str, &'a CliAgent), BadInput> {
        let implied = || self.implied_by(choice.model.as_deref()?);
        let name = match (&choice.cli_agent, choice.provider.as_deref().or_else(implied)) {
            (Some(name), _) => name,
            (None, Some("openai")) => "codex",
            (None, Some("gemini")) => "gemini",
            (None, _) => "claude",
        };
        let found = self.config.cli_agents.get_key_value(name);
        let found = found.map(|(name, agent)| (name.as_str(), agent));
        found.ok_or_else(|| BadInput::bare(format!("there is no CLI agent `{name}`")))
    }

    /// The model name to pass to a CLI agent, if it takes one. No key is needed, because the agent
    /// has its own account.
    pub fn cli_model(
        &self,
        agent: &CliAgent,
        adapter_provider: Option<&str>,
        choice: &ModelChoice,
    ) -> Result<Option<String>, BadInput> {
        if !agent.takes_model() {
            return Ok(None);
        }
        let named = choice.provider.as_deref().or(self.config.providers.default.as_deref());
        let provider = adapter_provider.or(named);
        let models = provider.and_then(|name| Some(&self.provider(name).ok()?.models));
        let model = choice.model.as_deref().unwrap_or("worker");
        match exact_name(models.unwrap_or(&Tiers::default()), model) {
            Some(name) => Ok(Some(name.to_owned())),
            None => Err(BadInput::new(
                format!("nothing says which model `{model}` is, for this CLI agent"),
                "give `llm_model` a model's own name, or name a provider",
            )),
        }
    }

    fn provider(&self, name: &str) -> Result<&'a Provider, BadInput> {
        let named = &self.config.providers.named;
        named.get(name).ok_or_else(|| {
            let fix =
                text::did_you_mean(name, named.keys().map(String::as_str)).unwrap_or_else(|| {
                    "describe it under `providers` in orchestra.yaml, or pass --provider and \
                     --model"
                        .to_owned()
                });
            BadInput::new(format!("the provider `{name}` is unknown"), fix)
        })
    }

    fn key_of(&self, provider: &Provider) -> Option<&'a str> {
        self.keys.get(provider.settings.api_key_env.as_deref()?)
    }

    /// The provider that a model's name implies.
    pub fn implied_by(&self, model: &str) -> Option<&'a str> {
        let mut providers = self.config.providers.named.iter();
        let listing = providers.find(|(_, it)| tiers(&it.models).any(|(_, name)| name == model));
        let is_o_series =
            model.strip_prefix('o').is_some_and(|rest| rest.starts_with(char::is_numeric));
        let by_family = match model.split('-').next() {
            _ if model.starts_with("ft:") => Some("openai"),
            _ if model.contains('/') => Some("openrouter"),
            _ if model.contains(':') => Some("ollama"),
            Some("claude") => Some("anthropic"),
            Some("gemini") => Some("gemini"),
            Some("gpt" | "chatgpt" | "codex") => Some("openai"),
            _ => is_o_series.then_some("openai"),
        };
        listing.map(|(name, _)| name.as_str()).or(by_family)
    }

    fn endpoint(
        &self,
        name: &str,
        model: &str,
        choice: &ModelChoice,
    ) -> Result<Endpoint, BadInput> {
        let provider = self.provider(name)?;
        let (settings, models) = (&provider.settings, &provider.models);
        let key = self.key_of(provider);
        if let Some(variable) = &settings.api_key_env {
            match key {
                None => {
                    return Err(self
                        .no_model_error(&format!("`{name}` needs {variable}, which is not set")));
                }
                Some(key) if !key.bytes().all(|byte| byte.is_ascii_graphic()) => {
                    let message =
                        format!("{variable} holds a space or a character that no key has");
                    return Err(BadInput::new(message, "copy the key again"));
                }
                Some(_) => {}
            }
        }
        let Some(model) = exact_name(models, model) else {
            let fix =
                format!("pass --model, or set `providers.{name}.models.worker` in orchestra.yaml");
            return Err(BadInput::new(format!("`{name}` has no `worker` model"), fix));
        };
        let (Some(api), Some(api_base)) = (provider.api, settings.api_base.clone()) else {
            return Err(BadInput::bare(format!("`{name}` needs `api` and `settings.api_base`")));
        };
        Ok(Endpoint {
            provider: name.to_owned(),
            api,
            api_base,
            key: key.map(str::to_owned),
            key_variable: settings.api_key_env.clone(),
            model: model.to_owned(),
            effort: choice.effort.clone(),
            max_tokens: choice.max_tokens.or(settings.max_tokens),
            context_window: settings.context_window.unwrap_or(DEFAULT_CONTEXT_WINDOW),
            retries: settings.retries.unwrap_or(DEFAULT_RETRIES),
            idle_timeout: settings.idle_timeout.map_or(DEFAULT_IDLE_TIMEOUT, Duration::from),
            cache: settings.cache.unwrap_or(true),
            price: self.price(model),
        })
    }

    /// A model's price. A dated version (`claude-haiku-4-5-20251001`) or a reseller's name
    /// (`openai/gpt-5.5`) costs the same as the base model.
    pub fn price(&self, model: &str) -> Option<Price> {
        let is_date =
            |text: &str| text.len() == 8 && text.bytes().all(|byte| byte.is_ascii_digit());
        let undated =
            model.rsplit_once('-').filter(|(_, date)| is_date(date)).map(|(name, _)| name);
        let resold = model
            .split_once('/')
            .filter(|(maker, _)| ["openai", "anthropic", "google"].contains(maker));
        let names = [Some(model), undated, resold.map(|(_, name)| name)];
        names.into_iter().find_map(|name| self.config.prices.get(name?)).copied()
    }

    fn no_model_error(&self, message: &str) -> BadInput {
        let variables = HOSTED_PROVIDERS.iter().filter_map(|name| {
            self.config.providers.named.get(*name)?.settings.api_key_env.as_deref()
        });
        let ways = [
            "the ways to get a model:".to_owned(),
            format!(
                "set one of {}, in the environment or in .env",
                variables.collect::<Vec<_>>().join(", ")
            ),
            "--provider NAME --model NAME runs every step on a model that you have, such as \
             ollama's"
                .to_owned(),
            "`providers` in orchestra.yaml describes any other endpoint".to_owned(),
            "--script FILE gives scripted replies, and --simulate runs nothing at all".to_owned(),
        ];
        BadInput::new(message, ways.join("\n  - "))
    }
}

/// Resolves a tier to a model name. A missing tier uses the `worker` model, so that any pipeline
/// can run on a provider with one model.
fn exact_name<'a>(models: &'a Tiers, model: &'a str) -> Option<&'a str> {
    match model {
        "smart" => models.smart.as_deref().or(models.worker.as_deref()),
        "cheap" => models.cheap.as_deref().or(models.worker.as_deref()),
        "worker" => models.worker.as_deref(),
        exact => Some(exact),
    }
}

fn tiers(models: &Tiers) -> impl Iterator<Item = (&'static str, &str)> {
    let all = [("worker", &models.worker), ("smart", &models.smart), ("cheap", &models.cheap)];
    all.into_iter().filter_map(|(tier, name)| Some((tier, name.as_deref()?)))
}

/// The tier to ask a fallback provider for. A model that is in no tier counts as `worker`.
fn tier_of<'a>(models: &Tiers, model: &'a str) -> &'a str {
    match model {
        "smart" | "worker" | "cheap" => model,
        _ => tiers(models).find(|(_, name)| *name == model).map_or("worker", |(tier, _)| tier),
    }
}
