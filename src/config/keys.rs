//! API keys and other secrets, from the environment or else from a `.env`. They are kept only in
//! memory.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::sync::OnceLock;

use super::env_file::{self, EnvFile};
use super::{BadInput, Config, other_secrets};
use crate::model::{
    MIN_SECRET_BYTES, Redactor, Secrecy, Secret, is_path, is_placeholder, is_secret_variable,
};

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

#[derive(Default)]
pub(crate) struct Keys {
    /// The value of each variable that the configuration names, secret or not.
    values: BTreeMap<String, String>,
    /// The variables of providers, forges and Orchestra itself, whose values are always secrets.
    key_names: BTreeSet<String>,
    /// The variables that any `pass_env` names.
    granted_names: BTreeSet<String>,
    /// Every value to redact, including overridden ones in a `.env`, which a tool could still read.
    secrets: Vec<Secret>,
    /// The variables in `pass_env`, which every child inherits.
    passed: BTreeSet<String>,
    /// The variables that hold forge tokens. Command steps, such as `gh`, still inherit them.
    tokens: BTreeSet<String>,
    /// Variables to set for every child, or to unset if the value is `None`.
    overlay: Vec<(String, Option<OsString>)>,
    /// Git settings that only the processes with the user's rights get.
    git_credentials: OnceLock<Vec<(String, String)>>,
}

impl Keys {
    pub fn load(config: &Config, env_files: &[PathBuf]) -> Result<Self, BadInput> {
        let providers = config.providers.named.values();
        let provider_variables =
            providers.filter_map(|provider| provider.settings.api_key_env.as_deref());
        let server_tokens = config.mcp.values().filter_map(|it| it.token_env.as_deref());
        let mut names: BTreeSet<_> =
            provider_variables.chain(server_tokens).chain(WELL_KNOWN).collect();
        let forge_variables = config.forge.token_variables();
        let key_names = names.iter().chain(&forge_variables).map(|it| (*it).to_owned()).collect();
        let server_variables = config.mcp.values().flat_map(|server| &server.pass_env);
        let agent_variables = config.cli_agents.values().flat_map(|agent| &agent.pass_env);
        let granted = config.pass_env.iter().chain(server_variables).chain(agent_variables);
        names.extend(granted.clone().map(String::as_str));
        let tokens = forge_variables.into_iter().filter(|name| names.insert(name));
        let mut keys = Self {
            key_names,
            granted_names: granted.cloned().collect(),
            passed: config.pass_env.iter().cloned().collect(),
            tokens: tokens.map(str::to_owned).collect(),
            ..Self::default()
        };
        for (name, value) in std::env::vars_os() {
            match (&*name.to_string_lossy(), value.to_str()) {
                (name, Some(value)) if names.contains(name) => keys.add(name, value),
                (name, _) => keys.add_to_redact(name, &value.to_string_lossy()),
            }
        }
        for path in env_files.iter().filter(|path| path.is_file()) {
            let file = EnvFile::read(path)?;
            for (name, value) in file.wanted_values(&names)? {
                keys.add(name, value);
            }
            keys.add_file_to_redact(&file);
        }
        let cwd = std::env::current_dir().unwrap_or_default();
        keys.mark_placeholders(|value| cwd.to_string_lossy().contains(value));
        Ok(keys)
    }

    /// Adds the secrets of every `.env*` file in these folders, and those that are readable around
    /// them. No such file supplies a key, so none can stop a run.
    pub fn add_project_files(&mut self, folders: &[PathBuf]) {
        let folders: BTreeSet<_> = folders.iter().collect();
        self.secrets.extend(std::env::home_dir().iter().flat_map(|it| other_secrets::in_home(it)));
        self.secrets.extend(folders.iter().flat_map(|folder| other_secrets::beside(folder)));
        for path in folders.into_iter().flat_map(|folder| env_file::find(folder)) {
            if env_file::is_template(&path) {
                self.secrets.extend(env_file::secrets_in(&path));
            } else if let Ok(file) = EnvFile::read(&path) {
                self.add_file_to_redact(&file);
            }
        }
    }

    /// Adds the passwords of the URLs in `text`.
    pub fn add_urls(&mut self, name: &str, text: &str) {
        self.secrets.extend(Secret::in_urls(name, text));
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

    /// Adds a variable that the configuration names. Its first value wins, and later ones are only
    /// redacted.
    fn add(&mut self, name: &str, value: &str) {
        let value = value.trim();
        if value.is_empty() {
            return;
        }
        self.values.entry(name.to_owned()).or_insert_with(|| value.to_owned());
        if self.key_names.contains(name) {
            self.secrets.extend(Secret::key(name, value));
        } else {
            self.add_to_redact(name, value);
        }
    }

    fn add_to_redact(&mut self, name: &str, value: &str) {
        if self.key_names.contains(name) && !is_placeholder(value) && !value.starts_with('$') {
            self.secrets.extend(Secret::key(name, value));
        } else {
            self.secrets.extend(Secret::in_variable(
                name,
                value,
                self.granted_names.contains(name),
            ));
        }
    }

    fn add_file_to_redact(&mut self, file: &EnvFile) {
        for (name, value) in file.all_values() {
            self.add_to_redact(name, &value);
        }
    }

    /// Treats a variable as a key, although the run's recorded configuration does not name it.
    pub fn withhold(&mut self, name: &str) {
        self.key_names.insert(name.to_owned());
        self.add(name, &std::env::var(name).unwrap_or_default());
    }

    /// Adds values to redact that do not come from a variable.
    pub fn redact_also(&mut self, secrets: &[String]) {
        self.secrets.extend(secrets.iter().flat_map(|value| Secret::key("a key", value)));
    }

    /// Whether there is any value to keep out of commits.
    pub fn has_secrets(&self) -> bool {
        self.secrets.iter().any(Secret::is_strict)
    }

    /// The secrets that would be placeholders if the project's tracked files held them.
    pub fn possible_placeholders(&self) -> Vec<&str> {
        let secrets = self.secrets.iter().filter(|it| it.secrecy == Secrecy::Secret);
        secrets.filter(|it| it.is_strict()).map(|it| it.value.as_str()).collect()
    }

    /// Makes placeholders of the values that `is_public` accepts. A key stays a secret.
    pub fn mark_placeholders(&mut self, is_public: impl Fn(&str) -> bool) {
        for secret in &mut self.secrets {
            if secret.secrecy == Secrecy::Secret && secret.is_strict() && is_public(&secret.value) {
                secret.secrecy = Secrecy::Placeholder;
            }
        }
    }

    pub fn get(&self, variable: &str) -> Option<&str> {
        self.values.get(variable).map(String::as_str)
    }

    pub fn redactor(&self) -> Redactor {
        Redactor::new(self.secrets.iter().cloned())
    }

    /// The environment for command steps: Orchestra's own, without the secrets or any copy of them
    /// under another name, but with the variables of `pass_env`.
    pub fn child_environment(&self) -> ChildVariables {
        let mut environment = self.common_environment();
        let count = environment.get(OsStr::new("GIT_CONFIG_COUNT"));
        let count = count.and_then(|it| it.to_str()?.parse::<u16>().ok()).unwrap_or(0);
        for (at, (key, value)) in
            (usize::from(count)..).zip(self.git_credentials.get().into_iter().flatten())
        {
            environment.insert(format!("GIT_CONFIG_KEY_{at}").into(), key.into());
            environment.insert(format!("GIT_CONFIG_VALUE_{at}").into(), value.into());
            environment.insert("GIT_CONFIG_COUNT".into(), (at + 1).to_string().into());
        }
        environment
    }

    /// A run in the user's folder learns of its repository only after the backends, which borrow the
    /// keys, have been chosen.
    pub fn set_git_credentials(&self, settings: Vec<(String, String)>) {
        let _ = self.git_credentials.set(settings);
    }

    fn common_environment(&self) -> ChildVariables {
        let withheld = self
            .values
            .iter()
            .filter(|(name, _)| !self.passed.contains(*name) && !self.tokens.contains(*name));
        let is_secret = |(name, value): &(&String, &String)| {
            value.len() >= MIN_SECRET_BYTES
                && self.secrets.iter().any(|it| it.name == **name && it.is_strict())
        };
        let copies: BTreeSet<_> = withheld.filter(is_secret).map(|(_, it)| it.as_str()).collect();
        let mut environment: BTreeMap<_, _> = std::env::vars_os().collect();
        environment.retain(|name, value| {
            let (name, value) = (name.to_string_lossy(), value.to_string_lossy());
            (!self.values.contains_key(&*name) || self.tokens.contains(&*name))
                && !copies.contains(value.trim())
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

    /// Whether a confined process may not have this variable.
    fn is_withheld(&self, name: &str, value: &str) -> bool {
        // Without its proxy, a process could download nothing.
        if self.passed.contains(name) || name.to_ascii_lowercase().ends_with("_proxy") {
            return false;
        }
        let holds = |secret: &Secret| {
            let is_own = secret.name == name && secret.secrecy != Secrecy::Placeholder;
            is_own || (secret.is_strict() && value.contains(&secret.value) && !is_path(value))
        };
        self.tokens.contains(name)
            || is_secret_variable(name, value)
            || self.secrets.iter().any(holds)
    }

    /// The environment for confined processes. It is [`Self::child_environment`] without any
    /// variable that holds a secret, plus the `granted` secrets and the `plain` variables.
    pub fn agent_environment(
        &self,
        granted: &[String],
        plain: &BTreeMap<String, String>,
    ) -> ChildVariables {
        let mut environment = self.common_environment();
        environment.retain(|name, value| {
            let (name, text) = (name.to_string_lossy(), value.to_string_lossy().into_owned());
            let is_withheld = self.is_withheld(&name, &text);
            // Git refuses to start if one of its numbered settings is missing.
            if is_withheld && name.starts_with("GIT_CONFIG_") {
                *value = self.redactor().text(&text).into_owned().into();
                return true;
            }
            !is_withheld
        });
        let granted = granted.iter().filter_map(|name| Some((name, self.values.get(name)?)));
        environment.extend(granted.chain(plain).map(|(name, value)| (name.into(), value.into())));
        environment
    }
}
