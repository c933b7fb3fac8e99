//! Looks at all that a run needs of this machine, and changes none of it.

mod providers;

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use serde::Serialize;

use providers::providers;

use super::Engine;
use crate::config::{BadInput, Config, Keys, Resolver, SandboxMode};
use crate::model::{BackendKind, ModelChoice, RunId, text};
use crate::process::{Sandbox, find_program};
use crate::store::{Store, StoreError};
use crate::workspace::Git;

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
    /// Only some pipelines need it.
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

    fn refused(name: &str, bad: BadInput) -> Self {
        let (message, fix) = match bad {
            BadInput::Plain { message, fix } => (message, fix),
            BadInput::Diagnostics(all) => all
                .into_iter()
                .next()
                .map(|it| (format!("{}:{}: {}", it.file, it.line, it.message), it.fix))
                .unwrap_or_default(),
        };
        Self::problem(name, message, fix.unwrap_or_else(|| "correct it".to_owned()))
    }

    fn only_a_warning_unless(self, is_needed: bool) -> Self {
        if is_needed || self.status == Health::Ok {
            self
        } else {
            Self { status: Health::Warning, ..self }
        }
    }
}

impl Engine {
    pub async fn doctor(&self, file: Option<&Path>, is_offline: bool) -> Vec<Check> {
        let mut checks = Vec::new();
        let loaded = self.configure(file, None).and_then(|loaded| {
            self.tools.configured(&loaded.config)?;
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
                checks.push(Check::refused("configuration", bad));
                (Keys::well_known(), Config::default())
            }
        };
        checks.push(
            match Git::new(&RunId("doctor".to_owned()), keys.child_environment())
                .check_version()
                .await
            {
                Ok(version) => Check::ok("git", version),
                Err(error) => Check::refused("git", error.into()),
            },
        );
        checks.extend(programs(&config, &keys));
        let engine = self.served_by(&config).unwrap_or_else(|_| self.clone());
        let (is_shared, has_workers) = engine
            .services()
            .map_or((false, false), |it| (it.store_url().is_some(), it.temporal.is_some()));
        checks.push(sandbox(&config));
        checks.extend(match is_shared {
            true => (!is_offline).then(|| match engine.open_store() {
                Ok(_) => Check::ok("store", "PostgreSQL answers"),
                Err(error) => Check::problem(
                    "store",
                    error.to_string(),
                    "check `store.url` in orchestra.yaml",
                ),
            }),
            false => Some(self.store()),
        });
        if has_workers && !is_offline {
            checks.push(engine.line().await.map_or_else(
                |bad| Check::refused("temporal", bad),
                |_| Check::ok("temporal", "it answers"),
            ));
        }
        let redactor = keys.redactor();
        checks
            .iter_mut()
            .for_each(|check| check.message = redactor.text(&check.message).into_owned());
        checks
    }

    fn store(&self) -> Check {
        let (name, home) = ("store", self.home.display());
        let nearest = self.home.ancestors().find(|it| it.exists());
        if !nearest.is_some_and(|it| {
            it.is_dir() && rustix::fs::access(it, rustix::fs::Access::WRITE_OK).is_ok()
        }) {
            return Check::problem(
                name,
                format!("{home} cannot be written"),
                "point ORCHESTRA_HOME at a folder of your own",
            );
        }
        let history = Store::open_existing(&self.home, None);
        let looked = history
            .and_then(|it| it.map(|it| Ok((it.damage()?, it.runs(None, None)?))).transpose());
        let aside =
            format!("move {home}/store.db aside; each run's folder keeps copies of its work");
        match looked {
            Ok(None) => Check::ok(name, format!("{home} has no runs yet")),
            Err(error @ StoreError::Newer(_)) => {
                Check::problem(name, error.to_string(), "upgrade Orchestra")
            }
            Err(error) => Check::problem(name, error.to_string(), aside),
            Ok(Some((Some(damage), _))) => Check::problem(
                name,
                format!("it is damaged: {}", text::one_line(&damage, 200)),
                aside,
            ),
            Ok(Some(_))
                if self.home.metadata().is_ok_and(|it| it.permissions().mode() & 0o077 != 0) =>
            {
                Check::problem(
                    name,
                    format!("other users can enter {home}, which holds prompts and code"),
                    format!("chmod 700 {home}"),
                )
                .only_a_warning_unless(false)
            }
            Ok(Some((None, runs))) => {
                Check::ok(name, format!("{home} holds {}", text::count(runs.len(), "run")))
            }
        }
    }
}

/// The shell, CLI agents, MCP servers and the forge's token.
fn programs(config: &Config, keys: &Keys) -> Vec<Check> {
    let sought = |name: String, command: &str, fix: &str| match find_program(command) {
        Some(path) => Check::ok(&name, path.display().to_string()),
        None => Check::problem(&name, format!("`{command}` is not installed"), fix),
    };
    let mut checks = vec![
        sought("shell".to_owned(), "bash", "install bash, or keep to what sh has")
            .only_a_warning_unless(false),
    ];
    let default = Resolver { config, keys }.cli_agent(&ModelChoice::default()).ok().map(|it| it.0);
    for (name, agent) in &config.cli_agents {
        let check = sought(
            format!("CLI agent {name}"),
            agent.command.as_deref().unwrap_or_default(),
            "install it, if a step is to run on it",
        );
        checks.push(check.only_a_warning_unless(
            config.backend == Some(BackendKind::Cli) && default == Some(name),
        ));
    }
    let servers = config.mcp.iter().filter_map(|(name, it)| Some((name, it.command.as_deref()?)));
    checks.extend(servers.map(|(name, command)| {
        sought(format!("MCP server {name}"), command, "install it, or correct its `command`")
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

fn sandbox(config: &Config) -> Check {
    let mode = config.sandbox.mode.unwrap_or_default();
    match Sandbox::lack(&config.sandbox) {
        _ if mode == SandboxMode::Off => Check::ok("sandbox", "it is turned off"),
        None => Check::ok("sandbox", "Landlock confines an agent's shell"),
        Some(lack) => Check::problem(
            "sandbox",
            lack,
            "run on a newer Linux, or in a container of your own with `sandbox: {mode: off}`",
        )
        .only_a_warning_unless(mode == SandboxMode::Required),
    }
}
