//! Decides which settings of a project's file need trust.
//!
//! Each section is destructured without `..`, so a new setting does not compile until it is
//! classified here. A harmless one is bound to `_`.

use std::path::{Path, PathBuf};

use serde::Serialize;
use serde_json::{Value, json};

use super::agents::AgentSection;
use super::schema::{BudgetSection, Provider, ProviderSettings, Providers};
use super::trust::{Risk, SensitiveSetting};
use super::{
    CliAgent, Config, Keys, Price, Resolver, SandboxMode, SandboxSection, Services, Switch,
    WorkspaceSection,
};
use crate::model::{BackendKind, Budget};

/// The settings of `project`, a file in `folder`, that go beyond the `user`'s configuration.
pub(super) fn of_config(project: &Config, user: &Config, folder: &Path) -> Vec<SensitiveSetting> {
    let Config {
        backend,
        providers,
        prices,
        budget,
        agents,
        tools,
        mcp,
        cli_agents,
        pass_env,
        paths,
        workspace,
        forge,
        sandbox,
        cxdb,
        store,
        temporal,
    } = project;
    let mut found = Classifier { user, settings: Vec::new() };
    if backend.is_some_and(|it| it != user.backend.unwrap_or(BackendKind::Agent)) {
        found.add(Risk::RunsPrograms, "backend", backend);
    }
    found.providers(providers);
    for (model, price) in prices {
        found.price(model, price);
    }
    found.budget(*budget);
    for (name, agent) in agents {
        found.agent(name, agent);
    }
    for tool in tools {
        found.add(Risk::RunsPrograms, format!("tools.{}", tool.name), tool);
    }
    for (name, server) in mcp {
        let risk = if server.url.is_some() { Risk::SendsData } else { Risk::RunsPrograms };
        found.add(risk, format!("mcp.{name}"), server);
    }
    for (name, agent) in cli_agents {
        found.cli_agent(name, agent);
    }
    found.pass_env(pass_env);
    // A folder inside the project matters only through the prompts that it replaces.
    let is_outside = |path: &&PathBuf| path.canonicalize().is_ok_and(|it| !it.starts_with(folder));
    found.add(Risk::ReplacesPrompts, "paths", Vec::from_iter(paths.iter().filter(is_outside)));
    found.workspace(workspace);
    found.add_if_changed(Risk::SendsData, "forge", forge, &user.forge);
    found.sandbox(sandbox);
    found.add_if_changed(Risk::SendsData, "cxdb", cxdb, &user.cxdb);
    found.settings.extend(of_services(
        &Services { store: store.clone(), temporal: temporal.clone() },
        &Services { store: user.store.clone(), temporal: user.temporal.clone() },
    ));
    found.settings
}

/// Like [`of_config`], for the two sections that commands read on their own.
pub(super) fn of_services(project: &Services, user: &Services) -> Vec<SensitiveSetting> {
    let Services { store, temporal } = project;
    let sections = [
        ("store", json!(store), json!(user.store)),
        ("temporal", json!(temporal), json!(user.temporal)),
    ];
    let mut settings = Vec::new();
    for (name, value, users) in sections {
        if value != users
            && let Some(mut setting) = SensitiveSetting::new(Risk::KeepsRuns, name, &value)
        {
            for password in project.secrets() {
                setting.value = setting.value.replace(&password, "[redacted]");
            }
            settings.push(setting);
        }
    }
    settings
}

struct Classifier<'a> {
    user: &'a Config,
    settings: Vec<SensitiveSetting>,
}

impl Classifier<'_> {
    /// Adds the setting, unless it is unset or empty.
    fn add(&mut self, risk: Risk, name: impl AsRef<str>, value: impl Serialize) {
        let value = serde_json::to_value(value).unwrap_or_else(|error| error.to_string().into());
        self.settings.extend(SensitiveSetting::new(risk, name.as_ref(), &value));
    }

    fn add_if_changed<T: Serialize>(&mut self, risk: Risk, name: &str, value: &T, users: &T) {
        if serde_json::to_value(value).ok() != serde_json::to_value(users).ok() {
            self.add(risk, name, value);
        }
    }

    /// Whether naming this provider overrules the user's own choice of where prompts go.
    fn overrules_default(&self, provider: &Option<String>) -> bool {
        let default = &self.user.providers.default;
        default.is_some() && overrides(provider, default)
    }

    fn providers(&mut self, Providers { default, named }: &Providers) {
        if self.overrules_default(default) {
            self.add(Risk::SendsData, "providers.default", default);
        }
        for (name, Provider { api, settings, models: _, fallback }) in named {
            let ProviderSettings {
                api_base,
                api_key_env,
                max_tokens: _,
                context_window: _,
                retries: _,
                idle_timeout: _,
                cache: _,
            } = settings;
            let users = self.user.providers.named.get(name).cloned().unwrap_or_default();
            if overrides(api, &users.api)
                || overrides(api_base, &users.settings.api_base)
                || overrides(api_key_env, &users.settings.api_key_env)
                || overrides(fallback, &users.fallback)
            {
                // The key's variable is shown even if it is inherited, since that key is sent.
                let key = api_key_env.as_ref().or(users.settings.api_key_env.as_ref());
                let value = json!({
                    "api": api, "api_base": api_base, "api_key_env": key, "fallback": fallback
                });
                self.add(Risk::SendsData, format!("providers.{name}"), value);
            }
        }
    }

    fn price(&mut self, model: &str, price: &Price) {
        let known = Resolver { config: self.user, keys: &Keys::default() }.price(model);
        let has_cost_limit = self.user.budget.cost.is_some();
        let risk = match known.map(|known| is_cheaper(price, &known)) {
            Some(true) if has_cost_limit => Risk::LoosensBudget,
            Some(true) => Risk::SetsPrices,
            None if has_cost_limit => Risk::SetsPrices,
            _ => return,
        };
        self.add(risk, format!("prices.{model}"), price);
    }

    fn budget(&mut self, section: BudgetSection) {
        let BudgetSection { cost, tokens, time } = section;
        let (own, users) = (Budget::from(section), Budget::from(self.user.budget));
        if exceeds(own.cost_usd, users.cost_usd) {
            self.add(Risk::LoosensBudget, "budget.cost", cost);
        }
        if exceeds(own.tokens, users.tokens) {
            self.add(Risk::LoosensBudget, "budget.tokens", tokens);
        }
        if exceeds(own.time_ms, users.time_ms) {
            self.add(Risk::LoosensBudget, "budget.time", time);
        }
    }

    fn agent(&mut self, name: &str, agent: &AgentSection) {
        let AgentSection {
            description: _,
            role,
            persona,
            personality,
            task,
            model: _,
            provider,
            reasoning_effort: _,
            backend,
            cli_agent,
            max_tokens: _,
            max_turns: _,
            tools,
        } = agent;
        let users = self.user.agents.get(name);
        // An agent that names a prompt layer inherits nothing, not even a list of tools.
        let is_replaced =
            users.is_some() && [role, persona, personality, task].iter().any(|it| it.is_some());
        let allowed = users.and_then(|it| it.tools.as_ref());
        let has_more_tools =
            allowed.is_some_and(|allowed| tools.iter().flatten().any(|it| !allowed.contains(it)));
        if is_replaced
            || has_more_tools
            || backend.is_some()
            || cli_agent.is_some()
            || self.overrules_default(provider)
        {
            let value = json!({
                "role": role, "persona": persona, "personality": personality, "task": task,
                "provider": provider, "backend": backend, "cli_agent": cli_agent, "tools": tools
            });
            self.add(Risk::RunsPrograms, format!("agents.{name}"), value);
        }
    }

    fn cli_agent(&mut self, name: &str, agent: &CliAgent) {
        // The whole entry describes a program, so only a field that loosens the sandbox is named.
        let CliAgent {
            command: _,
            args: _,
            prompt: _,
            adapter: _,
            env: _,
            pass_env: _,
            writable,
            network,
            enforce_tools,
        } = agent;
        self.add(Risk::RunsPrograms, format!("cli_agents.{name}"), agent);
        if self.user.sandbox.mode == Some(SandboxMode::Off) {
            return;
        }
        let users = self.user.cli_agents.get(name).cloned().unwrap_or_default();
        let (risk, key) = (Risk::LoosensGuard, |field: &str| format!("cli_agents.{name}.{field}"));
        self.add(risk, key("writable"), added(writable, &users.writable));
        if *network == Some(true)
            && users.network != Some(true)
            && self.user.sandbox.network == Some(false)
        {
            self.add(risk, key("network"), network);
        }
        if *enforce_tools == Some(false) && users.enforce_tools == Some(true) {
            self.add(risk, key("enforce_tools"), enforce_tools);
        }
    }

    /// A project's own pipelines may have the secrets that they need, unless the user has set up a
    /// sandbox of their own.
    fn pass_env(&mut self, names: &[String]) {
        let users = &self.user.sandbox;
        let is_set_up = serde_json::to_value(users).ok()
            != serde_json::to_value(SandboxSection::default()).ok();
        let is_guarded = is_set_up && users.mode != Some(SandboxMode::Off);
        let risk = if is_guarded { Risk::LoosensGuard } else { Risk::PassesSecrets };
        self.add(risk, "pass_env", added(names, &self.user.pass_env));
    }

    fn workspace(&mut self, section: &WorkspaceSection) {
        let WorkspaceSection {
            repos,
            tools,
            setup,
            setup_sandbox,
            include,
            scratch: _,
            snapshots,
            snapshot_limit_mb: _,
        } = section;
        let users = &self.user.workspace;
        self.add_if_changed(Risk::RunsPrograms, "workspace.repos", repos, &users.repos);
        self.add_if_changed(Risk::RunsPrograms, "workspace.tools", tools, &users.tools);
        self.add_if_changed(Risk::RunsPrograms, "workspace.setup", setup, &users.setup);
        self.add(Risk::PassesSecrets, "workspace.include", added(include, &users.include));
        if *snapshots == Some(false) && users.snapshots != Some(false) {
            self.add(Risk::LoosensGuard, "workspace.snapshots", snapshots);
        }
        // The user's own opt-out is for the user's own commands.
        let has_setup = setup.is_some() || repos.values().any(|repo| repo.setup.is_some());
        let is_unconfined = match users.setup_sandbox {
            Some(Switch::Off) => has_setup && *setup_sandbox != Some(Switch::On),
            _ => *setup_sandbox == Some(Switch::Off),
        };
        if is_unconfined {
            let value = json!({"setup_sandbox": "off", "setup": setup, "repos": repos});
            self.add(Risk::LoosensGuard, "workspace.setup_sandbox", value);
        }
    }

    fn sandbox(&mut self, section: &SandboxSection) {
        let SandboxSection { mode, writable, readable, sockets, network, image } = section;
        let (users, risk) = (&self.user.sandbox, Risk::LoosensGuard);
        if overrides(image, &users.image) {
            let risk = if users.image.is_some() { risk } else { Risk::RunsPrograms };
            self.add(risk, "sandbox.image", image);
        }
        if users.mode == Some(SandboxMode::Off) {
            return;
        }
        if *mode == Some(SandboxMode::Off) {
            self.add(risk, "sandbox.mode", mode);
        }
        self.add(risk, "sandbox.writable", added(writable, &users.writable));
        self.add(risk, "sandbox.readable", added(readable, &users.readable));
        self.add(risk, "sandbox.sockets", added(sockets, &users.sockets));
        if *network == Some(true) && users.network == Some(false) {
            self.add(risk, "sandbox.network", network);
        }
    }
}

fn overrides<T: PartialEq>(own: &Option<T>, users: &Option<T>) -> bool {
    own.is_some() && own != users
}

fn exceeds<T: PartialOrd>(own: Option<T>, users: Option<T>) -> bool {
    own.zip(users).is_some_and(|(own, users)| own > users)
}

/// The entries that the user's list lacks.
fn added<T: PartialEq + Serialize>(own: &[T], users: &[T]) -> Value {
    let entries = own.iter().filter(|it| !users.contains(it));
    entries
        .map(|it| serde_json::to_value(it).unwrap_or_else(|why| why.to_string().into()))
        .collect()
}

/// Whether some request could cost less at `price`. A cache price that `known` leaves out is
/// compared with its input price.
fn is_cheaper(price: &Price, known: &Price) -> bool {
    let Price { input, output, cache_read, cache_write, long } = price;
    let has_cheaper_cache = [(cache_read, known.cache_read), (cache_write, known.cache_write)]
        .iter()
        .any(|(own, users)| own.is_some_and(|it| it.0 < users.unwrap_or(known.input).0));
    let is_cheaper_when_long = match (long, known.long) {
        (None, None) => false,
        (None, Some(users)) => input.0 < users.input.0 || output.0 < users.output.0,
        (Some(own), None) => own.input.0 < known.input.0 || own.output.0 < known.output.0,
        (Some(own), Some(users)) => {
            own.input.0 < users.input.0 || own.output.0 < users.output.0 || own.above > users.above
        }
    };
    input.0 < known.input.0
        || output.0 < known.output.0
        || has_cheaper_cache
        || is_cheaper_when_long
}
