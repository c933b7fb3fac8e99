//! Gives a pipeline all that its steps need: keys, tools, backends and handlers.

use std::borrow::Cow;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures_util::future::join_all;

use crate::config::{BadInput, Config, Discovery, Keys, Resolver, files};
use crate::env::{Environment, LocalEnvironment};
use crate::export;
use crate::git::{Git, GitGuards, Workspace};
use crate::human::Interviewer;
use crate::lang::tool_of_server;
use crate::machine::Editors;
use crate::model::{BackendKind, Pipeline, Redactor, RunId, ScopeId, Settings, SourceFile};
use crate::process::Supervisor;
use crate::runtime::backends::{BackendSelector, backend_kind};
use crate::runtime::container_setup::ContainerSetup;
use crate::runtime::in_place;
use crate::runtime::preflight::{isolation_warning, preflight};
use crate::runtime::remote::{self, Scheduler};
use crate::runtime::sandbox_setup::{self, SandboxNeed};
use crate::runtime::secrets;
use crate::runtime::workspace_setup::{self, RunLocation, discard};
use crate::runtime::{Engine, Observer};
use crate::steps::CustomHandler;
use crate::tools::{Launcher, McpClient};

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

/// The MCP servers that a run uses. If they are never closed, the watchdog ends them.
pub(crate) struct McpServers(Vec<Arc<McpClient>>);

impl McpServers {
    pub async fn close(&self) {
        join_all(self.0.iter().map(|server| server.close())).await;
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
    let (config, setup) = (config_of(settings)?, location.setup);
    let mut keys = load_keys(engine, &config, settings)?;
    secrets::complete(&mut keys, engine, run, &pipeline, &config, location, settings).await;
    let redactor = keys.redactor();
    secrets::refuse_secret_commands(&pipeline, &config, &redactor)?;
    let observers = engine.extensions.observers.clone();
    if settings.remote.is_some() && engine.worker_context.is_none() {
        // Only the script can be checked here: the keys, programs and files are the workers'.
        engine.environments.builder(settings, &pipeline).map_err(|bad| bad.masked(&redactor))?;
        let target = ExecutionTarget::Workers(remote::connect(engine).await?);
        return Ok(PreparedRun {
            pipeline: Arc::new(pipeline),
            redactor,
            notices: Vec::new(),
            observers,
            target,
        });
    }
    let restrictions = engine.environments.restrictions();
    let mut repos =
        workspace_setup::repositories(engine, run, location, &config, &mut keys).await?;
    secrets::guard_commits(&repos.git, &redactor, settings, location);
    let uses_services = !settings.simulate && !restrictions.no_services;
    super::branch_settings::record_scratch(&pipeline, setup, &repos, settings);
    if is_new && uses_services {
        super::branch_settings::check_unpushed_start(&pipeline, setup, &repos, settings).await?;
    }
    let mut notices = match is_new && uses_services {
        true => preflight(engine, &pipeline, setup, &repos).await?,
        false => Vec::new(),
    };
    let resolver = Resolver { config: &config, keys: &keys };
    settings.budget = settings.budget.or(config.budget.into());
    settings.keyed_provider = settings.keyed_provider.take().or_else(|| resolver.keyed_provider());
    let builder =
        engine.environments.builder(settings, &pipeline).map_err(|bad| bad.masked(&redactor))?;
    let has_agents = pipeline.all_nodes().any(|(_, node)| {
        node.asks_a_model()
            && matches!(
                backend_kind(node, settings, &config),
                BackendKind::Agent | BackendKind::Cli
            )
    });

    let [supervisor, agent_supervisor] = [(); 2]
        .map(|()| Supervisor::new(run))
        .map(|it| Arc::new(if restrictions.no_network { it.offline() } else { it }));
    // A test or a replay starts only the local MCP servers whose tools its script calls.
    let mock_tools = builder.mock_tool_names();
    let is_called =
        |server: &str| mock_tools.iter().any(|tool| tool_of_server(tool, server).is_some());
    let (wanted, absent): (Vec<_>, Vec<_>) = config.mcp.iter().partition(|(name, server)| {
        let is_reachable = !restrictions.no_services || (server.url.is_none() && is_called(name));
        is_reachable && is_server_used(name, &pipeline, settings, &config)
    });
    let wanted = wanted.into_iter();
    let clients =
        wanted.map(|server| McpClient::new(server, &keys, setup, agent_supervisor.clone()));
    let servers = McpServers(clients.map(|client| client.map(Arc::new)).collect::<Result<_, _>>()?);
    let selected = async {
        let mut tools = engine.tools.configured(&config)?;
        tools.absent_servers = absent.into_iter().map(|(name, _)| name.clone()).collect();
        // The servers run in the worktree, which is otherwise made by the first step.
        if !servers.0.is_empty()
            && let Some(workspace) = &repos.workspace
        {
            notices.extend(workspace.tree(ScopeId::ROOT).lock().await.make(None, &[]).await?);
        }
        tools.add_servers(&servers.0).await?;
        let client = Arc::default();
        let (backends, editors) = BackendSelector {
            settings,
            resolver,
            environment: &*builder,
            tools: &tools,
            custom: &engine.extensions.backends,
            client,
            notices: &mut notices,
        }
        .choose_all(&pipeline)?;
        let has_writing_agent = !editors.is_empty();
        let mut setup = Cow::Borrowed(setup);
        if !settings.simulate && !restrictions.no_workspace && settings.remote.is_none() {
            if is_new && has_writing_agent {
                let layout =
                    in_place::plan(engine, run, &setup, &config, &repos, &mut notices).await?;
                setup.to_mut().in_place = layout;
            } else if has_writing_agent {
                notices.extend(in_place::missing_snapshots_warning(&setup, &config));
            }
            in_place::open(run, RunLocation { setup: &setup, state: location.state }, &mut repos)?;
        }
        let setup = &*setup;
        if is_new && uses_services && setup.layout().is_none() {
            notices.extend(isolation_warning(&pipeline));
        }
        // An image is for untrusted code, which a pipeline may run without any agent.
        let image = config.sandbox.active_image();
        let confines_authors =
            has_writing_agent || restrictions.confines_commands || image.is_some();
        let need = match (confines_authors, has_agents) {
            (true, _) => SandboxNeed::Required,
            (false, true) => SandboxNeed::Optional,
            (false, false) => SandboxNeed::None,
        };
        let without_login = sandbox_setup::git_without_login(&config, setup, &repos, need).await;
        let sandbox = match image {
            _ if settings.simulate || restrictions.no_workspace => None,
            Some(image) => {
                let (resolver, workdir) =
                    (Resolver { config: &config, keys: &keys }, &setup.workdir);
                let (pipeline, repos) = (&pipeline, &repos);
                let containers =
                    ContainerSetup { engine, run, pipeline, settings, resolver, repos, workdir };
                Some(containers.sandbox(image).await?)
            }
            None => sandbox_setup::sandbox(
                engine,
                &config,
                setup,
                &repos,
                need,
                &without_login,
                &mut notices,
            )?,
        };
        if let Some(workspace) = &repos.workspace {
            keys.set_git_credentials(Git::credential_settings(&workspace.layout));
            notices.extend(workspace.open_repositories(!confines_authors).await?);
        }
        let supervisors = [supervisor, agent_supervisor];
        let mut launcher =
            Launcher::new(supervisors, &keys, sandbox, without_login, confines_authors);
        if (confines_authors || has_agents) && !settings.simulate && !restrictions.no_workspace {
            let layout = repos.workspace.as_ref().map(|it| &*it.layout);
            let folder = super::backups::private_folder(engine, run);
            launcher.guards = GitGuards::new(&repos.git, &folder, layout, &setup.workdir);
        }
        Ok::<_, BadInput>((backends, editors, launcher))
    };
    let (backends, editors, launcher) = match selected.await {
        Ok(selected) => selected,
        Err(bad) => {
            servers.close().await;
            if is_new {
                discard(repos.workspace.as_deref()).await;
            }
            return Err(bad.masked(&redactor));
        }
    };
    notices.sort();
    notices.dedup();
    let resources = LocalResources {
        cxdb: if uses_services { export::CxdbTarget::of(&config) } else { None },
        editors,
        env: builder.build(LocalEnvironment {
            clock: engine.environments.clock(),
            launcher: Arc::new(launcher),
            repos,
            backends,
            ignores_files: restrictions.ignores_files,
        }),
        custom_handler: CustomHandler(engine.extensions.handlers.clone()),
        servers,
        home: engine.home.clone(),
        interviewer: engine.extensions.interviewer.clone(),
    };
    Ok(PreparedRun {
        pipeline: Arc::new(pipeline),
        redactor,
        notices,
        observers,
        target: ExecutionTarget::Local(Box::new(resources)),
    })
}

/// Whether some agent may call a tool of this MCP server.
fn is_server_used(server: &str, pipeline: &Pipeline, settings: &Settings, config: &Config) -> bool {
    let steps = pipeline.all_nodes().map(|(_, node)| node).filter(|node| node.asks_a_model());
    let mut agents =
        steps.filter(|node| backend_kind(node, settings, config) == BackendKind::Agent);
    let names_server =
        |tools: &Vec<String>| tools.iter().any(|it| tool_of_server(it, server).is_some());
    agents.any(|node| node.agent.tools.as_ref().is_none_or(names_server))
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
