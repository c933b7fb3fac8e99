//! Checks that this machine has what a run needs, and changes nothing.

mod providers;

use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use serde::Serialize;

use providers::providers;

use super::{Error, Service};
use crate::config::{BadInput, Config, Keys, Resolver, Risk, SandboxMode};
use crate::git::Git;
use crate::model::{BackendKind, ModelChoice, RunId, text};
use crate::process::{ContainerSandbox, HostSandbox, find_program};
use crate::store::{Store, StoreError};

pub(crate) struct DoctorRequest {
    /// Replaces the nearest `orchestra.yaml`.
    pub config: Option<PathBuf>,
    /// Skips the checks that use the network.
    pub offline: bool,
}

#[derive(Serialize)]
pub(crate) struct Check {
    pub name: String,
    pub status: Health,
    pub message: String,
    pub fix: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Health {
    Ok,
    /// Something is missing that only some pipelines need.
    Warning,
    Problem,
}

impl Check {
    fn ok(name: &str, message: impl Into<String>) -> Self {
        Self { name: name.to_owned(), status: Health::Ok, message: message.into(), fix: None }
    }

    fn problem(name: &str, message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { status: Health::Problem, fix: Some(fix.into()), ..Self::ok(name, message) }
    }

    fn from_bad_input(name: &str, bad: BadInput) -> Self {
        let (message, fix) = match bad {
            BadInput::Plain { message, fix } => (message, fix),
            BadInput::Untrusted(request) => (request.message(), Some(request.fix())),
            BadInput::Diagnostics(all) => all
                .into_iter()
                .next()
                .map(|it| (format!("{}:{}: {}", it.file, it.line, it.message), it.fix))
                .unwrap_or_default(),
        };
        Self::problem(name, message, fix.unwrap_or_else(|| "correct it".to_owned()))
    }

    /// Downgrades a problem to a warning, unless the thing checked is needed.
    fn required_if(self, is_needed: bool) -> Self {
        if is_needed || self.status == Health::Ok {
            self
        } else {
            Self { status: Health::Warning, ..self }
        }
    }
}

impl Service {
    pub async fn doctor(&self, request: &DoctorRequest) -> Result<Vec<Check>, Error> {
        let is_offline = request.offline;
        let mut checks = Vec::new();
        let loaded = self.engine.configure(request.config.as_deref(), None);
        if let (Ok(loaded), None) = (&loaded, &request.config) {
            let unused = [Risk::ReplacesPrompts, Risk::SetsPrices, Risk::LoosensBudget];
            self.engine.require_trust(loaded, |it| !unused.contains(&it.risk)).await?;
        }
        let loaded = loaded.and_then(|loaded| {
            self.engine.tools.configured(&loaded.config)?;
            Ok((Keys::load(&loaded.config, &loaded.env_files)?, loaded))
        });
        let (keys, config) = match loaded {
            Ok((keys, loaded)) => {
                let found = loaded.folder.map(|it| format!("the project's is in {}", it.display()));
                checks.push(Check::ok(
                    "configuration",
                    found.unwrap_or_else(|| "the project has none of its own".to_owned()),
                ));
                checks.extend(providers(&loaded.config, &keys, is_offline).await);
                (keys, loaded.config)
            }
            Err(bad) => {
                checks.push(Check::from_bad_input("configuration", bad));
                (Keys::well_known(), Config::default())
            }
        };
        checks.push(
            match Git::new(&RunId("doctor".to_owned()), keys.child_environment())
                .check_version()
                .await
            {
                Ok(version) => Check::ok("git", version),
                Err(error) => Check::from_bad_input("git", error.into()),
            },
        );
        checks.extend(programs(&config, &keys));
        let engine = self.engine.with_services_of(&config).unwrap_or_else(|_| self.engine.clone());
        let (is_shared, has_workers) = engine
            .services()
            .map_or((false, false), |it| (it.store_url().is_some(), it.temporal.is_some()));
        checks.push(match config.sandbox.active_image() {
            Some(image) => container(image, &config).await,
            None => sandbox(&config),
        });
        if !is_shared {
            checks.push(self.local_store());
        } else if !is_offline {
            checks.push(match engine.open_store() {
                Ok(_) => Check::ok("store", "PostgreSQL answers"),
                Err(error) => Check::problem(
                    "store",
                    error.to_string(),
                    "check `store.url` in orchestra.yaml",
                ),
            });
        }
        if has_workers && !is_offline {
            checks.push(crate::runtime::remote::connect(&engine).await.map_or_else(
                |bad| Check::from_bad_input("temporal", bad),
                |_| Check::ok("temporal", "it answers"),
            ));
        }
        let redactor = keys.redactor();
        for check in &mut checks {
            check.message = redactor.text(&check.message).into_owned();
        }
        Ok(checks)
    }

    fn local_store(&self) -> Check {
        let (name, home) = ("store", self.engine.home.display());
        let nearest_existing = self.engine.home.ancestors().find(|it| it.exists());
        if !nearest_existing.is_some_and(|it| {
            it.is_dir() && rustix::fs::access(it, rustix::fs::Access::WRITE_OK).is_ok()
        }) {
            return Check::problem(
                name,
                format!("{home} cannot be written"),
                "point ORCHESTRA_HOME at a folder of your own",
            );
        }
        let store = Store::open_existing(&self.engine.home, None);
        let inspected =
            store.and_then(|it| it.map(|it| Ok((it.damage()?, it.runs(None, None)?))).transpose());
        let move_aside =
            format!("move {home}/store.db aside; each run's folder keeps copies of its work");
        match inspected {
            Ok(None) => Check::ok(name, format!("{home} has no runs yet")),
            Err(error @ StoreError::Newer(_)) => {
                Check::problem(name, error.to_string(), "upgrade Orchestra")
            }
            Err(error) => Check::problem(name, error.to_string(), move_aside),
            Ok(Some((Some(damage), _))) => Check::problem(
                name,
                format!("it is damaged: {}", text::one_line(&damage, 200)),
                move_aside,
            ),
            Ok(Some(_))
                if self
                    .engine
                    .home
                    .metadata()
                    .is_ok_and(|it| it.permissions().mode() & 0o077 != 0) =>
            {
                Check::problem(
                    name,
                    format!("other users can enter {home}, which holds prompts and code"),
                    format!("chmod 700 {home}"),
                )
                .required_if(false)
            }
            Ok(Some((None, runs))) => {
                Check::ok(name, format!("{home} holds {}", text::count(runs.len(), "run")))
            }
        }
    }
}

/// Checks the shell, CLI agents, MCP servers and the forge's token.
fn programs(config: &Config, keys: &Keys) -> Vec<Check> {
    let check_installed = |name: String, command: &str, fix: &str| match find_program(command) {
        Some(path) => Check::ok(&name, path.display().to_string()),
        None => Check::problem(&name, format!("`{command}` is not installed"), fix),
    };
    let mut checks = vec![
        check_installed("shell".to_owned(), "bash", "install bash, or keep to what sh has")
            .required_if(false),
    ];
    let default = Resolver { config, keys }.cli_agent(&ModelChoice::default()).ok().map(|it| it.0);
    // In a container, the agents are the image's.
    for (name, agent) in
        config.cli_agents.iter().filter(|_| config.sandbox.active_image().is_none())
    {
        let check = check_installed(
            format!("CLI agent {name}"),
            agent.command.as_deref().unwrap_or_default(),
            "install it, if a step is to run on it",
        );
        checks.push(
            check.required_if(config.backend == Some(BackendKind::Cli) && default == Some(name)),
        );
    }
    let servers = config.mcp.iter().filter_map(|(name, it)| Some((name, it.command.as_deref()?)));
    checks.extend(servers.map(|(name, command)| {
        check_installed(
            format!("MCP server {name}"),
            command,
            "install it, or correct its `command`",
        )
    }));
    if let Some(kind) = config.forge.kind {
        let names = config.forge.variables_for(kind);
        checks.push(match names.iter().find(|name| keys.get(name).is_some()) {
            Some(name) => Check::ok("forge", format!("{name} is set")),
            None => Check::problem(
                "forge",
                "it has no token",
                format!("set {} in the environment, or in .env", names.join(" or ")),
            ),
        });
    }
    checks
}

async fn container(image: &str, config: &Config) -> Check {
    match ContainerSandbox::check(image, config.sandbox.network != Some(false)).await {
        Ok(engine) => Check::ok("sandbox", format!("{engine} runs commands in `{image}`")),
        Err(bad) => Check::from_bad_input("sandbox", bad),
    }
}

fn sandbox(config: &Config) -> Check {
    let mode = config.sandbox.mode.unwrap_or_default();
    match HostSandbox::check_support(&config.sandbox) {
        _ if mode == SandboxMode::Off => Check::ok("sandbox", "it is turned off"),
        Ok(()) => {
            let confines = "Landlock confines agents and the code that they write";
            match HostSandbox::limitation() {
                Some(gap) => Check::ok("sandbox", format!("{confines}, but cannot block {gap}")),
                None => Check::ok("sandbox", confines),
            }
        }
        Err(lack) => Check::problem("sandbox", lack.what, lack.fix)
            .required_if(mode == SandboxMode::Required),
    }
}
