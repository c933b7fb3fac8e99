//! Gives a pipeline all that its steps need: keys, tools, backends and handlers.

use std::path::PathBuf;
use std::sync::Arc;

use futures_util::future::join_all;

use super::backends::{Chooser, kind_of};
use super::worksite::{Whereabouts, discard};
use super::{Engine, Observer};
use crate::backend::Script;
use crate::config::{BadInput, Config, Keys, Resolver};
use crate::handler::{Codergen, Custom, Registry, Repositories, Staging};
use crate::human::Interviewer;
use crate::lang::tool_of_server;
use crate::machine::Editors;
use crate::mirror;
use crate::model::{BackendKind, NodeKind, Pipeline, Redactor, RunId, ScopeId, Settings};
use crate::process::Supervisor;
use crate::temporal::Line;
use crate::tools::{Launcher, McpClient};
use crate::workspace::Workspace;

pub(super) struct Wiring {
    pub pipeline: Arc<Pipeline>,
    pub redactor: Redactor,
    /// For the user to read before the first step.
    pub notices: Vec<String>,
    /// The program's own.
    pub observers: Vec<Arc<dyn Observer>>,
    pub crew: Crew,
}

/// Who does the steps.
pub(super) enum Crew {
    Here(Box<Outfit>),
    Workers(Box<Line>),
}

pub(super) struct Outfit {
    pub editors: Editors,
    pub staging: Staging,
    pub registry: Registry,
    pub repos: Repositories,
    pub launcher: Arc<Launcher>,
    pub servers: Servers,
    pub home: PathBuf,
    pub interviewer: Option<Arc<dyn Interviewer>>,
    pub cxdb: Option<mirror::Target>,
}

impl Crew {
    /// None if its files are not on this machine.
    pub fn workspace(&self) -> Option<&Workspace> {
        match self {
            Crew::Here(outfit) => outfit.repos.workspace.as_deref(),
            Crew::Workers(_) => None,
        }
    }
}

/// The MCP servers that a run uses. If they are never closed, the watchdog ends them.
pub(super) struct Servers(Vec<Arc<McpClient>>);

impl Servers {
    pub async fn close(&self) {
        join_all(self.0.iter().map(|server| server.close())).await;
    }
}

impl Engine {
    /// A worker has `.env` files of its own.
    pub(super) fn keys(&self, config: &Config, settings: &Settings) -> Result<Keys, BadInput> {
        let mut keys =
            Keys::load(config, self.post.as_ref().map_or(&settings.env_files, |it| &it.env_files))?;
        let services = self.services()?;
        keys.guard(&self.extensions.secrets);
        keys.guard(&services.secrets());
        services
            .temporal
            .iter()
            .flat_map(|it| &it.api_key_env)
            .for_each(|name| keys.withhold(name));
        Ok(keys)
    }

    /// If the run `is_new` and is refused, no worktree or branch of it is left.
    pub(super) async fn wire(
        &self,
        run: &RunId,
        pipeline: Pipeline,
        settings: &mut Settings,
        whereabouts: Whereabouts<'_>,
        is_new: bool,
    ) -> Result<Wiring, BadInput> {
        let (config, setup) = (config_of(settings)?, whereabouts.setup);
        let mut keys = self.keys(&config, settings)?;
        let redactor = keys.redactor();
        refuse_secret_commands(&pipeline, &redactor)?;
        let observers = self.extensions.observers.clone();
        if settings.remote.is_some() && self.post.is_none() {
            // Its keys, programs and files are the workers'.
            settings.script.iter().try_for_each(|it| {
                Script::parse(it, &pipeline).map(drop).map_err(|bad| bad.masked(&redactor))
            })?;
            let crew = Crew::Workers(Box::new(self.line().await?));
            return Ok(Wiring {
                pipeline: Arc::new(pipeline),
                redactor,
                notices: Vec::new(),
                observers,
                crew,
            });
        }
        let repos = self.repositories(run, whereabouts, &config, &mut keys).await?;
        let mut notices = match is_new && !settings.simulate && !self.staging.is_a_rehearsal() {
            true => self.foresee(&pipeline, setup, &repos).await?,
            false => Vec::new(),
        };
        let resolver = Resolver { config: &config, keys: &keys };
        settings.budget = settings.budget.or(config.budget.into());
        settings.keyed_provider =
            settings.keyed_provider.take().or_else(|| resolver.keyed_provider());
        let mut staging = self.staging.clone();
        if let (None, Some(source)) = (&staging.script, &settings.script) {
            staging.script = Some(Arc::new(
                Script::parse(source, &pipeline).map_err(|bad| bad.masked(&redactor))?,
            ));
        }
        let has_agents = pipeline.all_nodes().any(|(_, node)| {
            node.asks_a_model() && kind_of(node, settings, &config) == BackendKind::Agent
        });
        let sandbox = match settings.simulate || staging.tape.is_some() {
            true => None,
            false => self.sandbox(&config, setup, has_agents, &mut notices)?,
        };

        let [supervisor, of_agents] = [(); 2]
            .map(|()| Supervisor::new(run))
            .map(|it| Arc::new(if staging.is_offline { it.offline() } else { it }));
        let workdir = setup.folder_of_steps();
        let is_called = |name: &str| {
            staging
                .script
                .iter()
                .flat_map(|it| it.tools())
                .any(|it| tool_of_server(it, name).is_some())
        };
        let (wanted, absent): (Vec<_>, Vec<_>) = config.mcp.iter().partition(|(name, server)| {
            let is_reachable =
                !staging.is_a_rehearsal() || (server.url.is_none() && is_called(name));
            is_reachable && is_wanted(name, &pipeline, settings, &config)
        });
        let wanted = wanted.into_iter();
        let clients =
            wanted.map(|server| McpClient::new(server, &keys, workdir.clone(), of_agents.clone()));
        let servers =
            Servers(clients.map(|client| client.map(Arc::new)).collect::<Result<_, _>>()?);
        let chosen = async {
            let mut tools = self.tools.configured(&config)?;
            tools.absent_servers = absent.into_iter().map(|(name, _)| name.clone()).collect();
            // The servers run in the worktree, which is otherwise made by the first step.
            if let Some(workspace) = repos.workspace.as_ref().filter(|_| !servers.0.is_empty()) {
                notices.extend(workspace.tree(ScopeId::ROOT).lock().await.make(None, &[]).await?);
            }
            tools.add_servers(&servers.0).await?;
            let (staging, client, notices) = (&staging, Arc::default(), &mut notices);
            Chooser {
                settings,
                resolver,
                staging,
                tools: &tools,
                custom: &self.extensions.backends,
                client,
                notices,
            }
            .choose_all(&pipeline)
        };
        let (backends, editors) = match chosen.await {
            Ok(chosen) => chosen,
            Err(bad) => {
                servers.close().await;
                discard(repos.workspace.as_deref().filter(|_| is_new)).await;
                return Err(bad.masked(&redactor));
            }
        };
        notices.sort();
        notices.dedup();
        let (environment, guarded) =
            (keys.child_environment(), keys.guarded_environment(&[], &Default::default()));
        let outfit = Outfit {
            cxdb: mirror::Target::of(&config)
                .filter(|_| !settings.simulate && !staging.is_a_rehearsal()),
            editors,
            staging,
            registry: Registry::new(
                Codergen { backends },
                Custom(self.extensions.handlers.clone()),
            ),
            launcher: Arc::new(Launcher { supervisor, environment, of_agents, guarded, sandbox }),
            repos,
            servers,
            home: self.home.clone(),
            interviewer: self.extensions.interviewer.clone(),
        };
        Ok(Wiring {
            pipeline: Arc::new(pipeline),
            redactor,
            notices,
            observers,
            crew: Crew::Here(Box::new(outfit)),
        })
    }
}

/// Whether some agent may call a tool of this MCP server.
fn is_wanted(server: &str, pipeline: &Pipeline, settings: &Settings, config: &Config) -> bool {
    let steps = pipeline.all_nodes().map(|(_, node)| node).filter(|node| node.asks_a_model());
    let mut agents = steps.filter(|node| kind_of(node, settings, config) == BackendKind::Agent);
    let names_it =
        |tools: &Vec<String>| tools.iter().any(|it| tool_of_server(it, server).is_some());
    agents.any(|node| node.agent.tools.as_ref().is_none_or(names_it))
}

pub(super) fn secrets_in<'a>(
    redactor: &Redactor,
    texts: impl IntoIterator<Item = &'a String>,
) -> Option<String> {
    let is_altered = texts.into_iter().any(|text| redactor.text(text) != *text);
    is_altered.then(|| {
        "the pipeline or an input holds the value of a key, which steps will see as [redacted]"
            .to_owned()
    })
}

/// Run with its key redacted, a command would do something that its author never wrote.
fn refuse_secret_commands(pipeline: &Pipeline, redactor: &Redactor) -> Result<(), BadInput> {
    let mut tools =
        pipeline.all_nodes().map(|(_, node)| node).filter(|node| node.kind == NodeKind::Tool);
    match tools.find(|node| secrets_in(redactor, &node.body).is_some()) {
        None => Ok(()),
        Some(node) => Err(BadInput::new(
            format!("the command of `{}` holds the value of a key, which is never stored", node.id),
            "name its variable in `pass_env` and write $NAME; if the key is a placeholder, pick another word",
        )),
    }
}

pub(super) fn config_of(settings: &Settings) -> Result<Config, BadInput> {
    serde::Deserialize::deserialize(&settings.config).map_err(|error| {
        BadInput::bare(format!("the run's recorded configuration is unreadable: {error}"))
    })
}
