//! Prepares a run that executes on this machine: its backends, snapshots and sandbox.

use std::sync::Arc;

use crate::agent::{EnvFilePolicy, SecretFiles};
use crate::config::{BadInput, Config, Keys, Resolver};
use crate::env::{
    BackendsByNode, EnvironmentBuilder, LocalEnvironment, Repositories, Restrictions,
};
use crate::export::CxdbTarget;
use crate::git::{Git, GitGuards, GitWithoutLogin};
use crate::machine::Editors;
use crate::model::{BackendKind, Pipeline, RunId, ScopeId, Settings};
use crate::process::{Sandbox, Supervisor};
use crate::runtime::backends::{BackendSelector, backend_kind};
use crate::runtime::container_setup::ContainerSetup;
use crate::runtime::mcp_servers::McpServers;
use crate::runtime::preflight::{isolation_warning, preflight};
use crate::runtime::sandbox_setup::{self, SandboxNeed};
use crate::runtime::wiring::LocalResources;
use crate::runtime::workspace_setup::{RunLocation, discard};
use crate::runtime::{Engine, backups, branch_settings, in_place, secrets};
use crate::steps::CustomHandler;
use crate::tools::Launcher;

pub(super) struct LocalSetup<'a> {
    pub engine: &'a Engine,
    pub run: &'a RunId,
    pub pipeline: &'a Pipeline,
    pub config: &'a Config,
    pub location: RunLocation<'a>,
    pub is_new: bool,
    pub settings: &'a mut Settings,
    pub keys: Keys,
    pub repos: Repositories,
    pub notices: &'a mut Vec<String>,
}

impl LocalSetup<'_> {
    pub async fn prepare(mut self) -> Result<LocalResources, BadInput> {
        self.check_before_start().await?;
        self.settings.budget = self.settings.budget.or(self.config.budget.into());
        if self.settings.keyed_provider.is_none() {
            self.settings.keyed_provider = self.resolver().keyed_provider();
        }
        let builder = self.engine.environments.builder(self.settings, self.pipeline)?;
        let agent_supervisor = self.new_supervisor();
        let servers = self.mcp_servers(&builder.mock_tool_names(), &agent_supervisor)?;

        // Each of these stages can leave a process or a worktree behind when a later one fails.
        let stages = async {
            let (backends, editors) = self.choose_backends(&*builder, &servers).await?;
            let has_writing_agent = !editors.is_empty();
            self.open_snapshots(has_writing_agent).await?;
            let launcher = self.launcher(has_writing_agent, agent_supervisor).await?;
            Ok::<_, BadInput>((backends, editors, launcher))
        };
        let (backends, editors, launcher) = match stages.await {
            Ok(prepared) => prepared,
            Err(bad) => {
                servers.close().await;
                if self.is_new {
                    discard(self.repos.workspace.as_deref()).await;
                }
                return Err(bad);
            }
        };
        let cxdb = if self.uses_services() { CxdbTarget::of(self.config) } else { None };
        let Self { engine, repos, .. } = self;
        let env = builder.build(LocalEnvironment {
            clock: engine.environments.clock(),
            launcher: Arc::new(launcher),
            repos,
            backends,
            ignores_files: engine.environments.restrictions().ignores_files,
        });
        Ok(LocalResources {
            editors,
            env,
            custom_handler: CustomHandler(engine.extensions.handlers.clone()),
            servers,
            home: engine.home.clone(),
            interviewer: engine.extensions.interviewer.clone(),
            cxdb,
        })
    }

    pub fn restrictions(&self) -> Restrictions {
        self.engine.environments.restrictions()
    }

    fn uses_services(&self) -> bool {
        !self.settings.simulate && !self.restrictions().no_services
    }

    fn starts_processes(&self) -> bool {
        !self.settings.simulate && !self.restrictions().no_workspace
    }

    fn resolver(&self) -> Resolver<'_> {
        Resolver { config: self.config, keys: &self.keys }
    }

    fn new_supervisor(&self) -> Arc<Supervisor> {
        let supervisor = Supervisor::new(self.run);
        Arc::new(if self.restrictions().no_network { supervisor.offline() } else { supervisor })
    }

    /// Finds the problems that would otherwise stop a new run after it has spent money.
    async fn check_before_start(&mut self) -> Result<(), BadInput> {
        let (pipeline, setup, repos) = (self.pipeline, self.location.setup, &self.repos);
        branch_settings::record_scratch(pipeline, setup, repos, self.settings);
        if self.is_new && self.uses_services() {
            branch_settings::check_unpushed_start(pipeline, setup, repos, self.settings).await?;
            self.notices.extend(preflight(self.engine, pipeline, setup, repos).await?);
        }
        Ok(())
    }

    /// Starts the MCP servers to list their tools, and gives each LLM step its backend.
    async fn choose_backends(
        &mut self,
        builder: &dyn EnvironmentBuilder,
        servers: &McpServers,
    ) -> Result<(BackendsByNode, Editors), BadInput> {
        let mut tools = self.engine.tools.configured(self.config)?;
        tools.absent_servers.clone_from(&servers.absent);
        // The servers run in the worktree, which is otherwise made by the first step.
        if !servers.clients.is_empty()
            && let Some(workspace) = &self.repos.workspace
        {
            self.notices.extend(workspace.tree(ScopeId::ROOT).lock().await.make(None, &[]).await?);
        }
        tools.add_servers(&servers.clients).await?;
        let env_files = EnvFilePolicy {
            git: self.repos.git.clone(),
            checkouts: secrets::checkouts(self.location.setup),
            readable: self.config.sandbox.readable.clone(),
            is_in_container: self.config.sandbox.active_image().is_some(),
        };
        let secret_files = self.secret_files(&env_files).await;
        let mut selector = BackendSelector {
            settings: self.settings,
            resolver: Resolver { config: self.config, keys: &self.keys },
            environment: builder,
            tools: &tools,
            custom: &self.engine.extensions.backends,
            client: Arc::default(),
            env_files,
            secret_files,
            notices: self.notices,
        };
        selector.choose_all(self.pipeline)
    }

    /// The `.env*` files that CLI agents will find. A worktree does not exist yet, so its steps check.
    async fn secret_files(&self, policy: &EnvFilePolicy) -> SecretFiles {
        let has_cli_agent = self.pipeline.all_nodes().any(|(_, node)| {
            node.asks_a_model()
                && backend_kind(node, self.settings, self.config) == BackendKind::Cli
        });
        match policy.checkouts.first() {
            Some(folder) if has_cli_agent && self.location.setup.workspace.is_none() => {
                policy.search(folder, &self.keys.redactor()).await
            }
            _ => SecretFiles::default(),
        }
    }

    /// Gives snapshots to a run that works in the user's folder, if it needs them.
    async fn open_snapshots(&mut self, has_writing_agent: bool) -> Result<(), BadInput> {
        let Self { engine, run, config, location: RunLocation { setup, state }, .. } = *self;
        if self.starts_processes() && self.settings.remote.is_none() {
            let mut layout = setup.in_place.clone();
            if has_writing_agent && self.is_new {
                layout =
                    in_place::plan(engine, run, setup, config, &self.repos, self.notices).await?;
            } else if has_writing_agent {
                self.notices.extend(in_place::missing_snapshots_warning(setup, config));
            }
            if let Some(layout) = layout {
                in_place::open(run, layout, state, &mut self.repos)?;
            }
        }
        if self.is_new && self.uses_services() && self.repos.workspace.is_none() {
            self.notices.extend(isolation_warning(self.pipeline));
        }
        Ok(())
    }

    /// Builds what starts the steps' processes, with its sandbox and its guards on git.
    async fn launcher(
        &mut self,
        has_writing_agent: bool,
        agent_supervisor: Arc<Supervisor>,
    ) -> Result<Launcher, BadInput> {
        let setup = self.location.setup;
        // An image is for untrusted code, which a pipeline may run without any agent.
        let confines_authors = has_writing_agent
            || self.restrictions().confines_commands
            || self.config.sandbox.active_image().is_some();
        let need = if confines_authors {
            SandboxNeed::Required
        } else if self.has_agents() {
            SandboxNeed::Optional
        } else {
            SandboxNeed::None
        };
        let without_login =
            sandbox_setup::git_without_login(self.config, setup, &self.repos, need).await;
        let sandbox = self.sandbox(need, &without_login).await?;
        if let Some(workspace) = &self.repos.workspace {
            self.keys.set_git_credentials(Git::credential_settings(&workspace.layout));
            self.notices.extend(workspace.open_repositories(!confines_authors).await?);
        }
        let supervisors = [self.new_supervisor(), agent_supervisor];
        let mut launcher =
            Launcher::new(supervisors, &self.keys, sandbox, without_login, confines_authors);
        if need != SandboxNeed::None && self.starts_processes() {
            let layout = self.repos.workspace.as_ref().map(|it| &*it.layout);
            let folder = backups::private_folder(self.engine, self.run);
            launcher.guards = GitGuards::new(&self.repos.git, &folder, layout, &setup.workdir);
        }
        Ok(launcher)
    }

    async fn sandbox(
        &mut self,
        need: SandboxNeed,
        without_login: &GitWithoutLogin,
    ) -> Result<Option<Arc<dyn Sandbox>>, BadInput> {
        if !self.starts_processes() {
            return Ok(None);
        }
        let Self { engine, run, pipeline, config, location: RunLocation { setup, .. }, .. } = *self;
        let repos = &self.repos;
        let Some(image) = config.sandbox.active_image() else {
            let notices = &mut *self.notices;
            return sandbox_setup::sandbox(
                engine,
                config,
                setup,
                repos,
                need,
                without_login,
                notices,
            );
        };
        let (settings, resolver, workdir) = (&*self.settings, self.resolver(), &setup.workdir);
        let containers =
            ContainerSetup { engine, run, pipeline, settings, resolver, repos, workdir };
        Ok(Some(containers.sandbox(image).await?))
    }

    fn has_agents(&self) -> bool {
        self.pipeline.all_nodes().any(|(_, node)| {
            let kind = backend_kind(node, self.settings, self.config);
            node.asks_a_model() && matches!(kind, BackendKind::Agent | BackendKind::Cli)
        })
    }
}
