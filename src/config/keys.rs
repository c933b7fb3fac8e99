//! Provider keys: from the environment, else from a `.env`. They live only in memory.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use super::{BadInput, Config, env_file};
use crate::model::Redactor;

/// A step that had it could start runs outside its sandbox.
pub(crate) const SERVER_TOKEN: &str = "ORCHESTRA_TOKEN";

pub(crate) const STORE_PASSWORD: &str = "ORCHESTRA_STORE_PASSWORD";

/// Withheld from children even when the configuration names other variables for these providers.
const WELL_KNOWN: [&str; 8] = [
    SERVER_TOKEN,
    STORE_PASSWORD,
    "ANTHROPIC_API_KEY",
    "ANTHROPIC_AUTH_TOKEN",
    "OPENAI_API_KEY",
    "OPENROUTER_API_KEY",
    "GEMINI_API_KEY",
    "GOOGLE_API_KEY",
];

pub(crate) type Environment = BTreeMap<OsString, OsString>;

pub(super) fn looks_secret(variable: &str) -> bool {
    let variable = format!("_{}", variable.to_ascii_uppercase());
    ["_API_KEY", "_TOKEN", "_SECRET", "PASSWORD", "_SECRET_KEY", "_ACCESS_KEY", "_PRIVATE_KEY"]
        .iter()
        .any(|ending| variable.ends_with(ending))
}

#[derive(Default)]
pub(crate) struct Keys {
    /// Every secret that is set, by its variable.
    values: BTreeMap<String, String>,
    /// Values in a `.env` that lose to an earlier one, and that a tool can still come across.
    shadowed: Vec<String>,
    passed: BTreeSet<String>,
    /// The forges' tokens. The author's own commands, such as `gh`, still inherit them.
    tokens: BTreeSet<String>,
    /// Variables that every child gets, or that none does.
    overlay: Vec<(String, Option<OsString>)>,
}

impl Keys {
    pub fn load(config: &Config, env_files: &[PathBuf]) -> Result<Self, BadInput> {
        let providers = config.providers.named.values();
        let of_providers =
            providers.filter_map(|provider| provider.settings.api_key_env.as_deref());
        let of_servers = config.mcp.values().flat_map(|it| it.pass_env.iter().chain(&it.token_env));
        let of_agents = config.cli_agents.values().flat_map(|agent| &agent.pass_env);
        let passed = config.pass_env.iter().chain(of_servers).chain(of_agents).map(String::as_str);
        let mut names: BTreeSet<_> = of_providers.chain(passed).chain(WELL_KNOWN).collect();
        let tokens = config
            .forge
            .token_variables()
            .into_iter()
            .filter(|name| names.insert(name))
            .map(str::to_owned)
            .collect();
        let mut keys =
            Self { passed: config.pass_env.iter().cloned().collect(), tokens, ..Self::default() };
        for name in &names {
            keys.offer(name, &std::env::var(name).unwrap_or_default());
        }
        for path in env_files.iter().filter(|path| path.is_file()) {
            for (name, value) in env_file::read(path, &names)? {
                keys.offer(&name, &value);
            }
        }
        Ok(keys)
    }

    /// What can be known before any configuration has been read.
    pub fn well_known() -> Self {
        Self::load(&Config::default(), &[]).unwrap_or_default()
    }

    /// As if every provider had a key, for saying what a run would use.
    pub fn assumed(config: &Config) -> Self {
        let names =
            config.providers.named.values().filter_map(|it| it.settings.api_key_env.clone());
        Self { values: names.map(|name| (name, "assumed".to_owned())).collect(), ..Self::default() }
    }

    fn offer(&mut self, name: &str, value: &str) {
        match value.trim() {
            "" => {}
            value if self.values.contains_key(name) => self.shadowed.push(value.to_owned()),
            value => _ = self.values.insert(name.to_owned(), value.to_owned()),
        }
    }

    /// A variable that only this machine's configuration names.
    pub fn withhold(&mut self, name: &str) {
        self.offer(name, &std::env::var(name).unwrap_or_default());
    }

    /// Values to redact that are in no variable.
    pub fn guard(&mut self, secrets: &[String]) {
        self.shadowed.extend_from_slice(secrets);
    }

    pub fn get(&self, variable: &str) -> Option<&str> {
        self.values.get(variable).map(String::as_str)
    }

    pub fn redactor(&self) -> Redactor {
        Redactor::new(self.values.values().chain(&self.shadowed).cloned())
    }

    /// This process's environment without the keys, under any name, but with those of `pass_env`.
    pub fn child_environment(&self) -> Environment {
        let withheld = self
            .values
            .iter()
            .filter(|(name, _)| !self.passed.contains(*name) && !self.tokens.contains(*name));
        let copies = Redactor::new(withheld.map(|(_, value)| value.clone()));
        let mut environment: BTreeMap<_, _> = std::env::vars_os().collect();
        environment.retain(|name, value| {
            let (name, value) = (name.to_string_lossy(), value.to_string_lossy());
            (!self.values.contains_key(&*name) || self.tokens.contains(&*name))
                && !copies.is_secret(value.trim())
        });
        let passed = self.values.iter().filter(|(name, _)| self.passed.contains(*name));
        environment.extend(passed.map(|(name, value)| (name.into(), value.into())));
        for (name, value) in &self.overlay {
            match value {
                Some(value) => environment.insert(name.into(), value.clone()),
                None => environment.remove(OsStr::new(name)),
            };
        }
        environment
    }

    pub fn lay_over_children(&mut self, variables: Vec<(String, Option<OsString>)>) {
        self.overlay.extend(variables);
    }

    /// For what a model directs: the same, without anything named like a secret, and with the
    /// secrets and plain variables that one program is `granted`.
    pub fn guarded_environment(
        &self,
        granted: &[String],
        plain: &BTreeMap<String, String>,
    ) -> Environment {
        let mut environment = self.child_environment();
        environment.retain(|name, _| {
            let name = name.to_string_lossy();
            !(looks_secret(&name) || self.tokens.contains(&*name)) || self.passed.contains(&*name)
        });
        let granted = granted.iter().filter_map(|name| Some((name, self.values.get(name)?)));
        environment.extend(granted.chain(plain).map(|(name, value)| (name.into(), value.into())));
        environment
    }
}
