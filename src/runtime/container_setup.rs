//! Collects what a run's containers need from the host.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::agent::AgentLogin;
use crate::config::files::resolve_links;
use crate::config::{BadInput, Config, Resolver};
use crate::env::Repositories;
use crate::model::{BackendKind, Pipeline, Repo, RunId, Settings};
use crate::process::{ContainerSandbox, ContainerSettings, Sandbox, SharedPaths};
use crate::runtime::Engine;
use crate::runtime::backends::backend_kind;

pub(super) struct ContainerSetup<'a> {
    pub engine: &'a Engine,
    pub run: &'a RunId,
    pub pipeline: &'a Pipeline,
    pub settings: &'a Settings,
    pub resolver: Resolver<'a>,
    pub repos: &'a Repositories,
    /// The folder in which the user started the run.
    pub workdir: &'a Path,
}

impl ContainerSetup<'_> {
    pub async fn sandbox(&self, image: &str) -> Result<Arc<dyn Sandbox>, BadInput> {
        let (config, home) = (self.resolver.config, resolve_links(&self.engine.home));
        let repos = self.repos.workspace.iter().flat_map(|workspace| &workspace.layout.repos);
        let repository_paths = repos.flat_map(|repo| repository_paths(repo, &home)).collect();
        let settings = ContainerSettings {
            run: self.run.clone(),
            home,
            shared: self.shared_paths(config)?,
            repository_paths,
            git_config: self.repos.git.identity_config(self.workdir).await,
            passed: config.pass_env.clone(),
            has_network: config.sandbox.network != Some(false)
                && !self.engine.environments.restrictions().no_network,
        };
        Ok(Arc::new(ContainerSandbox::open(image, settings).await?))
    }

    fn shared_paths(&self, config: &Config) -> Result<SharedPaths, BadInput> {
        let sandbox = &config.sandbox;
        for folder in &sandbox.writable {
            // If this fails, the path is a file, or the command could not have created it either.
            let _ = std::fs::create_dir_all(folder);
        }
        let mut shared = SharedPaths {
            writable: [&sandbox.writable[..], &sandbox.sockets].concat(),
            readable: sandbox.readable.clone(),
            private: Vec::new(),
        };
        for (_, node) in self.pipeline.all_nodes() {
            let is_cli = backend_kind(node, self.settings, config) == BackendKind::Cli;
            if node.asks_a_model() && is_cli && !node.is_unconfined {
                let (_, agent) = self.resolver.cli_agent(&self.settings.model.or(&node.model))?;
                AgentLogin::of(agent, self.resolver.keys).share_with_containers(&mut shared);
            }
        }
        Ok(shared)
    }
}

/// The run's repository, and those parts of the user's that it refers to.
fn repository_paths(repo: &Repo, home: &Path) -> Vec<PathBuf> {
    let mut paths = vec![repo.git_dir.clone()];
    let Some(user_git_dir) = &repo.user_git_dir else { return paths };
    paths.push(user_git_dir.join("modules"));
    let hooks = user_git_dir.join("hooks");
    let mut names = hooks.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    if names.any(|name| name.extension().is_none_or(|extension| extension != "sample")) {
        paths.push(hooks);
    }
    // Objects cannot be linked across file systems, so the run may borrow them there.
    let device = |path: &Path| path.metadata().ok().map(|it| it.dev());
    if device(user_git_dir) != device(home) {
        paths.push(user_git_dir.join("objects"));
    }
    paths
}
