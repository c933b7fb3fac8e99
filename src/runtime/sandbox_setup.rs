//! Chooses a run's sandbox, and refuses a run that needs one on a system that has none.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::config::{BadInput, Config, Keys, SandboxMode, SandboxSection, files};
use crate::env::Repositories;
use crate::git::{Git, GitWithoutLogin};
use crate::model::{Repo, RunId, Setup};
use crate::process::{
    ContainerSandbox, ContainerSettings, HostSandbox, RunFolders, Sandbox, SharedPaths, Supervisor,
};
use crate::runtime::Engine;
use crate::tools::Launcher;

/// How much a run depends on a sandbox.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum SandboxNeed {
    /// The run has no agent.
    None,
    /// The run's agents only read, so it can do without a sandbox.
    Optional,
    /// The run may execute code that an agent wrote.
    Required,
}

/// Finds the logins in the git settings of the run's folders.
pub(super) async fn git_without_login(
    config: &Config,
    setup: &Setup,
    repositories: &Repositories,
    need: SandboxNeed,
) -> GitWithoutLogin {
    if need == SandboxNeed::None || config.sandbox.mode == Some(SandboxMode::Off) {
        return GitWithoutLogin::default();
    }
    let mut folders: Vec<&Path> = repos(repositories).map(|repo| repo.checkout.as_path()).collect();
    if folders.is_empty() {
        folders.push(&setup.workdir);
    }
    GitWithoutLogin::read(&repositories.git, &folders, config).await
}

/// Returns `None` if the run's processes are not sandboxed.
pub(super) fn sandbox(
    engine: &Engine,
    config: &Config,
    setup: &Setup,
    repositories: &Repositories,
    need: SandboxNeed,
    without_login: &GitWithoutLogin,
    notices: &mut Vec<String>,
) -> Result<Option<Arc<dyn Sandbox>>, BadInput> {
    if !is_sandboxed(config, need, notices)? {
        return Ok(None);
    }
    let mut folders = users_folders(without_login);
    folders.repositories.extend(repos(repositories).map(|repo| repo.git_dir.clone()));
    // Steps in a worktree use a copy of these settings that has no login.
    if without_login.has_inline_login && setup.workspace.is_some() {
        let git_dirs = repos(repositories).filter_map(|repo| repo.user_git_dir.as_ref());
        folders.credential_files.extend(git_dirs.map(|git_dir| git_dir.join("config")));
    }
    // A test's own repository and store are disposable. Protecting them would keep its commands
    // from creating files in the temporary folder that holds them.
    if engine.environments.restrictions().confines_commands {
        folders.protected.extend(current_project());
    } else {
        folders.orchestra_homes.push(engine.home.clone());
        folders.protected.push(files::project(&setup.workdir).to_owned());
        for repo in repos(repositories) {
            folders.protected.push(repo.checkout.clone());
            folders.protected.extend(repo.user_repository().map(Path::to_owned));
        }
    }
    Ok(Some(Arc::new(HostSandbox::new(&config.sandbox, folders))))
}

/// Fails if this system cannot confine the commands of a pipeline test.
pub(crate) fn check_for_tests(config: &Config) -> Result<(), BadInput> {
    if config.sandbox.active_image().is_some() {
        return Ok(());
    }
    is_sandboxed(config, SandboxNeed::Required, &mut Vec::new()).map(drop)
}

/// The launcher for a test case's own `setup` and `expect.commands`. `home` is an empty
/// folder that they cannot see.
pub(crate) async fn launcher_for_test(config: &Config, home: &Path) -> Result<Launcher, BadInput> {
    let run = RunId("test".to_owned());
    let mut keys = Keys::load(config, &[])?;
    keys.set_child_variables(Git::unset_location_variables());
    let git = Git::new(&run, keys.child_environment());
    let without_login = GitWithoutLogin::read(&git, &[home], config).await;
    let mut sandbox = None::<Arc<dyn Sandbox>>;
    if let Some(image) = config.sandbox.active_image() {
        let SandboxSection { writable, readable, sockets, network, .. } = config.sandbox.clone();
        let writable = [writable, sockets].concat();
        let settings = ContainerSettings {
            run: run.clone(),
            home: files::resolve_links(home),
            shared: SharedPaths { writable, readable, private: Vec::new() },
            repository_paths: Vec::new(),
            git_config: String::new(),
            passed: config.pass_env.clone(),
            has_network: network != Some(false),
        };
        sandbox = Some(Arc::new(ContainerSandbox::open(image, settings).await?));
    } else if is_sandboxed(config, SandboxNeed::Required, &mut Vec::new())? {
        let mut folders = users_folders(&without_login);
        folders.protected.extend(current_project());
        sandbox = Some(Arc::new(HostSandbox::new(&config.sandbox, folders)));
    }
    let supervisors = [(); 2].map(|()| Arc::new(Supervisor::new(&run)));
    Ok(Launcher::new(supervisors, &keys, sandbox, without_login, true))
}

fn is_sandboxed(
    config: &Config,
    need: SandboxNeed,
    notices: &mut Vec<String>,
) -> Result<bool, BadInput> {
    let need = match config.sandbox.mode.unwrap_or_default() {
        SandboxMode::Auto => need,
        SandboxMode::Required => SandboxNeed::Required,
        SandboxMode::Off => SandboxNeed::None,
    };
    if need == SandboxNeed::None {
        return Ok(false);
    }
    match HostSandbox::check_support(&config.sandbox) {
        Ok(()) => Ok(true),
        Err(lack) if need == SandboxNeed::Required => {
            Err(BadInput::new(format!("the run needs a sandbox, and {}", lack.what), lack.fix))
        }
        Err(lack) => {
            notices.push(format!("{}, so agents' read-only commands are not confined", lack.what));
            Ok(false)
        }
    }
}

/// The folders that every sandbox guards. The user's usual home has keys even if this run uses
/// another.
fn users_folders(without_login: &GitWithoutLogin) -> RunFolders {
    let named = std::env::current_dir().ok().and_then(|cwd| files::home(&cwd).ok());
    let usual = std::env::home_dir().map(|home| home.join(".orchestra"));
    RunFolders {
        protected: Vec::new(),
        orchestra_homes: named.into_iter().chain(usual).collect(),
        repositories: Vec::new(),
        credential_files: without_login.credential_files.clone(),
    }
}

fn current_project() -> Option<PathBuf> {
    Some(files::project(&std::env::current_dir().ok()?).to_owned())
}

fn repos(repositories: &Repositories) -> impl Iterator<Item = &Repo> {
    repositories.workspace.iter().flat_map(|workspace| &workspace.layout.repos)
}
