//! Gives a pipeline all that its steps need: keys, tools, backends and handlers.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::config::{BadInput, Config, Discovery, Keys, files};
use crate::env::Environment;
use crate::export;
use crate::git::Workspace;
use crate::human::Interviewer;
use crate::machine::Editors;
use crate::model::{Pipeline, Redactor, RunId, Settings, SourceFile};
use crate::runtime::local_setup::LocalSetup;
use crate::runtime::mcp_servers::McpServers;
use crate::runtime::remote::{self, Scheduler};
use crate::runtime::secrets;
use crate::runtime::workspace_setup::{self, RunLocation};
use crate::runtime::{Engine, Observer};
use crate::steps::CustomHandler;

/// Everything that a run needs before its first step.
pub(crate) struct PreparedRun {
    pub pipeline: Arc<Pipeline>,
    pub redactor: Redactor,
    /// Warnings for the user to read before the first step.
    pub notices: Vec<String>,
    /// The observers that a program has added through the library.
    pub observers: Vec<Arc<dyn Observer>>,
    pub target: ExecutionTarget,
}

/// Where the run's steps execute.
pub(crate) enum ExecutionTarget {
    Local(Box<LocalResources>),
    Workers(Box<dyn Scheduler>),
}

/// What this process needs to execute a run's steps itself.
pub(crate) struct LocalResources {
    pub editors: Editors,
    pub env: Arc<dyn Environment>,
    pub custom_handler: CustomHandler,
    pub servers: McpServers,
    pub home: PathBuf,
    pub interviewer: Option<Arc<dyn Interviewer>>,
    pub cxdb: Option<export::CxdbTarget>,
}

impl ExecutionTarget {
    /// The run's worktrees, if it has any on this machine.
    pub fn workspace(&self) -> Option<&Workspace> {
        match self {
            ExecutionTarget::Local(resources) => {
                resources.env.git().workspace().map(|workspace| &**workspace)
            }
            ExecutionTarget::Workers(_) => None,
        }
    }
}

/// Loads the run's keys. A worker reads its own `.env` files instead of the run's.
pub(crate) fn load_keys(
    engine: &Engine,
    config: &Config,
    settings: &Settings,
) -> Result<Keys, BadInput> {
    let mut keys = Keys::load(
        config,
        engine.worker_context.as_ref().map_or(&settings.env_files, |it| &it.env_files),
    )?;
    let services = engine.services()?;
    keys.redact_also(&engine.extensions.secrets);
    keys.redact_also(&services.secrets());
    for name in services.temporal.iter().flat_map(|temporal| &temporal.api_key_env) {
        keys.withhold(name);
    }
    Ok(keys)
}

/// Builds the run's environment, tools and backends. If a new run is refused, none of its
/// worktrees or git branches is left behind.
pub(crate) async fn prepare_run(
    engine: &Engine,
    run: &RunId,
    pipeline: Pipeline,
    settings: &mut Settings,
    location: RunLocation<'_>,
    is_new: bool,
) -> Result<PreparedRun, BadInput> {
    let config = config_of(settings)?;
    let mut keys = load_keys(engine, &config, settings)?;
    secrets::complete(&mut keys, engine, run, &pipeline, &config, location, settings).await;
    let redactor = keys.redactor();
    secrets::refuse_secret_commands(&pipeline, &config, &redactor)?;
    let mut notices = Vec::new();
    let target = if settings.remote.is_some() && engine.worker_context.is_none() {
        // Only the script can be checked here: the keys, programs and files are the workers'.
        engine.environments.builder(settings, &pipeline).map_err(|bad| bad.masked(&redactor))?;
        ExecutionTarget::Workers(remote::connect(engine).await?)
    } else {
        let repos =
            workspace_setup::repositories(engine, run, location, &config, &mut keys).await?;
        secrets::guard_commits(&repos.git, &redactor, settings, location);
        let local_setup = LocalSetup {
            engine,
            run,
            pipeline: &pipeline,
            config: &config,
            location,
            is_new,
            settings,
            keys,
            repos,
            notices: &mut notices,
        };
        let resources = local_setup.prepare().await.map_err(|bad| bad.masked(&redactor))?;
        ExecutionTarget::Local(Box::new(resources))
    };
    notices.sort();
    notices.dedup();
    let observers = engine.extensions.observers.clone();
    Ok(PreparedRun { pipeline: Arc::new(pipeline), redactor, notices, observers, target })
}

/// A warning, if any of the texts holds the value of a key.
pub(crate) fn secrets_in<'a>(
    redactor: &Redactor,
    texts: impl IntoIterator<Item = &'a String>,
) -> Option<String> {
    let is_altered = texts.into_iter().any(|text| redactor.text(text) != *text);
    is_altered.then(|| {
        "the pipeline or an input holds the value of a key, which steps will see as [redacted]"
            .to_owned()
    })
}

/// The configuration that the run has recorded.
pub(crate) fn config_of(settings: &Settings) -> Result<Config, BadInput> {
    serde::Deserialize::deserialize(&settings.config).map_err(|error| {
        BadInput::bare(format!("the run's recorded configuration is unreadable: {error}"))
    })
}

/// Reads the file of `--script`: a path from the current folder, or else a name that is searched for
/// as an `@file` is.
pub(crate) fn find_script(name: &str, discovery: &Discovery) -> Result<SourceFile, BadInput> {
    const MAX_SCRIPT_BYTES: u64 = 64 * 1024 * 1024;
    if Path::new(name).exists() {
        return files::read(Path::new(name), MAX_SCRIPT_BYTES);
    }
    discovery.find(name, MAX_SCRIPT_BYTES)?.ok_or_else(|| {
        BadInput::new(format!("there is no script `{name}`"), "name a YAML file with a `nodes` key")
    })
}
