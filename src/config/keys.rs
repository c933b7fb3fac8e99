//! API keys and other secrets, from the environment or else from a `.env`. They are kept only in
//! memory.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use super::{BadInput, Config, env_file};
use crate::model::Redactor;

/// The HTTP server's token. A step with this token could start runs outside its sandbox.
pub(crate) const SERVER_TOKEN: &str = "ORCHESTRA_TOKEN";

pub(crate) const STORE_PASSWORD: &str = "ORCHESTRA_STORE_PASSWORD";

/// Secrets that child processes never inherit, even if the configuration names other variables for
/// these providers.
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

/// The environment variables that a child process starts with.
pub(crate) type ChildVariables = BTreeMap<OsString, OsString>;

pub(super) fn looks_secret(variable: &str) -> bool {
    let variable = format!("_{}", variable.to_ascii_uppercase());
    ["_API_KEY", "_TOKEN", "_SECRET", "PASSWORD", "_SECRET_KEY", "_ACCESS_KEY", "_PRIVATE_KEY"]
        .iter()
        .any(|ending| variable.ends_with(ending))
}

#[derive(Default)]
pub(crate) struct Keys {
    /// Every secret that is set, by variable name.
    values: BTreeMap<String, String>,
    /// Values that are only redacted, such as overridden ones in a `.env`, which a tool could still
    /// read.
    redact_only: Vec<String>,
    /// The variables in `pass_env`, which every child inherits.
    passed: BTreeSet<String>,
    /// The variables that hold forge tokens. Command steps, such as `gh`, still inherit them.
    tokens: BTreeSet<String>,
    /// Variables to set for every child, or to unset if the value is `None`.
    overlay: Vec<(String, Option<OsString>)>,
    /// Git settings that only the processes with the user's rights get.
    git_credentials: Vec<(String, String)>,
}

impl Keys {
    pub fn load(config: &Config, env_files: &[PathBuf]) -> Result<Self, BadInput> {
        let providers = config.providers.named.values();
        let provider_variables =
            providers.filter_map(|provider| provider.settings.api_key_env.as_deref());
        let server_variables =
            config.mcp.values().flat_map(|it| it.pass_env.iter().chain(&it.token_env));
        let agent_variables = config.cli_agents.values().flat_map(|agent| &agent.pass_env);
        let passed = config
            .pass_env
            .iter()
            .chain(server_variables)
            .chain(agent_variables)
            .map(String::as_str);
        let mut names: BTreeSet<_> = provider_variables.chain(passed).chain(WELL_KNOWN).collect();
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
            keys.add(name, &std::env::var(name).unwrap_or_default());
        }
        for path in env_files.iter().filter(|path| path.is_file()) {
            for (name, value) in env_file::read(path, &names)? {
                keys.add(&name, &value);
            }
        }
        Ok(keys)
    }

    /// The well-known secrets in the environment, for use before the configuration has been read.
    pub fn well_known() -> Self {
        Self::load(&Config::default(), &[]).unwrap_or_default()
    }

    /// Placeholder keys for every provider, so that `explain` can say which models a run would use.
    pub fn assumed(config: &Config) -> Self {
        let names =
            config.providers.named.values().filter_map(|it| it.settings.api_key_env.clone());
        Self { values: names.map(|name| (name, "assumed".to_owned())).collect(), ..Self::default() }
    }

    /// Adds a secret. The first value for a name wins, and later ones are only redacted.
    fn add(&mut self, name: &str, value: &str) {
        match value.trim() {
            "" => {}
            value if self.values.contains_key(name) => self.redact_only.push(value.to_owned()),
            value => _ = self.values.insert(name.to_owned(), value.to_owned()),
        }
    }

    /// Treats a variable as a secret, although the run's recorded configuration does not name it.
    pub fn withhold(&mut self, name: &str) {
        self.add(name, &std::env::var(name).unwrap_or_default());
    }

    /// Adds values to redact that do not come from a variable.
    pub fn redact_also(&mut self, secrets: &[String]) {
        self.redact_only.extend_from_slice(secrets);
    }

    pub fn get(&self, variable: &str) -> Option<&str> {
        self.values.get(variable).map(String::as_str)
    }

    pub fn redactor(&self) -> Redactor {
        Redactor::new(self.values.values().chain(&self.redact_only).cloned())
    }

    /// The environment for command steps: Orchestra's own, without the secrets or any copy of them
    /// under another name, but with the variables of `pass_env`.
    pub fn child_environment(&self) -> ChildVariables {
        let mut environment = self.common_environment();
        let count = environment.get(OsStr::new("GIT_CONFIG_COUNT"));
        let count = count.and_then(|it| it.to_str()?.parse::<u16>().ok()).unwrap_or(0);
        for (at, (key, value)) in (usize::from(count)..).zip(&self.git_credentials) {
            environment.insert(format!("GIT_CONFIG_KEY_{at}").into(), key.into());
            environment.insert(format!("GIT_CONFIG_VALUE_{at}").into(), value.into());
            environment.insert("GIT_CONFIG_COUNT".into(), (at + 1).to_string().into());
        }
        environment
    }

    pub fn set_git_credentials(&mut self, settings: Vec<(String, String)>) {
        self.git_credentials = settings;
    }

    fn common_environment(&self) -> ChildVariables {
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

    pub fn set_child_variables(&mut self, variables: Vec<(String, Option<OsString>)>) {
        self.overlay.extend(variables);
    }

    /// The environment for an agent's processes. It is [`Self::child_environment`] without any
    /// variable that is named like a secret, plus the `granted` secrets and the `plain` variables.
    pub fn agent_environment(
        &self,
        granted: &[String],
        plain: &BTreeMap<String, String>,
    ) -> ChildVariables {
        let mut environment = self.common_environment();
        environment.retain(|name, _| {
            let name = name.to_string_lossy();
            !(looks_secret(&name) || self.tokens.contains(&*name)) || self.passed.contains(&*name)
        });
        let granted = granted.iter().filter_map(|name| Some((name, self.values.get(name)?)));
        environment.extend(granted.chain(plain).map(|(name, value)| (name.into(), value.into())));
        environment
    }
}
