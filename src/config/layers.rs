//! Finds the configuration files, and merges them.

use std::path::{Path, PathBuf};

use super::{BadInput, Config, SensitiveSetting, Services, Trust, checks, files, sensitive, yaml};
use crate::lang::MAX_SOURCE_BYTES;
use crate::model::SourceFile;

pub(crate) const FILE_NAME: &str = "orchestra.yaml";
const BUILT_IN: &str = include_str!("../../orchestra.yaml");
pub(super) const RULE: &str = "config";

pub(crate) struct Loaded {
    pub config: Config,
    /// The folder of the project's `orchestra.yaml`.
    pub folder: Option<PathBuf>,
    /// Where a `.env` may be, nearest first.
    pub env_files: Vec<PathBuf>,
    /// `None` if the project has no file, or if its file is the user's own.
    pub project: Option<Box<ProjectFile>>,
}

/// A project's file, apart from the configuration that it overrides.
pub(crate) struct ProjectFile {
    pub path: PathBuf,
    pub(super) layer: Config,
    /// The user's file, over the built-in one.
    user: Config,
}

impl Loaded {
    /// The settings of the project's file that may need trust.
    pub fn sensitive_settings(&self) -> Vec<SensitiveSetting> {
        match (&self.project, &self.folder) {
            (Some(project), Some(folder)) => {
                sensitive::of_config(&project.layer, &project.user, folder)
            }
            _ => Vec::new(),
        }
    }

    /// Takes back all that the project's file says about the sandbox and snapshots.
    pub fn restore_users_guards(&mut self) {
        let Some(project) = &self.project else { return };
        self.config.sandbox = project.user.sandbox.clone();
        self.config.cli_agents = project.user.cli_agents.clone();
        self.config.workspace.setup_sandbox = None;
        self.config.workspace.snapshots = project.user.workspace.snapshots;
    }
}

fn built_in() -> Result<Config, BadInput> {
    let source =
        SourceFile { name: format!("the built-in {FILE_NAME}"), text: BUILT_IN.to_owned() };
    yaml::parse(&source, RULE)
}

/// Loads the configuration. The project's file overrides the user's, which overrides the built-in
/// one. The project's file is `named`, or else the nearest one to a folder in `starts`.
pub(crate) fn load(
    named: Option<&Path>,
    starts: &[&Path],
    home: &Path,
) -> Result<Loaded, BadInput> {
    let project = match named {
        Some(path) => Some((path.to_owned(), files::read(path, MAX_SOURCE_BYTES)?)),
        None => first_user_file(starts.iter().flat_map(|start| start.ancestors()))?,
    };
    let folder = project.as_ref().and_then(|(path, _)| folder_of(path));
    let real_path = |path: &Path| Some(folder_of(path)?.join(path.file_name()?));
    let project_path = (project.as_ref())
        .and_then(|(path, _)| real_path(path))
        .filter(|path| Some(path) != real_path(&home.join(FILE_NAME)).as_ref());
    let layers: Vec<_> = project.into_iter().chain(first_user_file([home])?).collect();

    let (mut config, mut project) = (built_in()?, None);
    for (index, (path, source)) in layers.iter().enumerate().rev() {
        let mut layer: Config = yaml::parse(source, RULE)?;
        let base = folder_of(path).unwrap_or_default();
        let repo_paths = layer.workspace.repos.values_mut().map(|repo| &mut repo.path);
        let ca_file_paths = layer.temporal.iter_mut().flat_map(|it| &mut it.ca_file);
        for path in layer
            .paths
            .iter_mut()
            .chain(&mut layer.sandbox.writable)
            .chain(&mut layer.sandbox.readable)
            .chain(&mut layer.sandbox.sockets)
            .chain(layer.cli_agents.values_mut().flat_map(|agent| &mut agent.writable))
            .chain(repo_paths)
            .chain(ca_file_paths)
        {
            *path = base.join(expand_tilde(path));
        }
        let remotes = layer.workspace.repos.values_mut().filter_map(|repo| repo.remote.as_mut());
        for remote in remotes.filter(|remote| remote.starts_with(['.', '~'])) {
            *remote = base.join(expand_tilde(Path::new(remote))).display().to_string();
        }
        let commands = layer.mcp.values_mut().map(|server| &mut server.command);
        let commands = commands.chain(layer.cli_agents.values_mut().map(|it| &mut it.command));
        // A program's path is relative to this file's folder, whichever folder a step runs in.
        for command in commands.flatten().filter(|command| command.contains('/')) {
            *command = base.join(expand_tilde(Path::new(command))).display().to_string();
        }
        if let (0, Some(path)) = (index, project_path.clone()) {
            let (layer, user) = (layer.clone(), config.clone());
            project = Some(Box::new(ProjectFile { path, layer, user }));
        }
        config = layer.overriding(config);
    }
    if let Err((word, finding)) = checks::check(&config) {
        let located =
            layers.iter().find_map(|(_, source)| yaml::blame(source, word, *finding.clone()));
        return Err(
            located.unwrap_or(BadInput::Plain { message: finding.message, fix: finding.fix })
        );
    }
    let near = folder.as_deref().map_or_else(|| starts.to_vec(), |folder| vec![folder]);
    let env_files = near.into_iter().chain([home]).map(|folder| folder.join(".env")).collect();
    Ok(Loaded { config, folder, env_files, project })
}

/// Loads only `store` and `temporal`, so that a mistake elsewhere in a file does not hide the
/// user's runs. The sections that are `given` override those of the files.
pub(crate) fn load_services(
    cwd: &Path,
    home: &Path,
    given: Services,
) -> Result<Services, BadInput> {
    let users = match first_user_file([home]) {
        Ok(Some((path, source))) => services_in(&path, &source)?,
        _ => Services::default(),
    };
    let Ok(Some((path, source))) = first_user_file(cwd.ancestors()) else {
        return Ok(given.or(users));
    };
    let mut projects = services_in(&path, &source)?;
    projects.store = projects.store.filter(|_| given.store.is_none());
    projects.temporal = projects.temporal.filter(|_| given.temporal.is_none());
    let mut needed = sensitive::of_services(&projects, &users);
    if !needed.is_empty() {
        let trust = Trust::of(&path, home);
        needed.retain(|setting| !trust.has_used(setting));
        trust.require(needed)?;
    }
    Ok(given.or(projects).or(users))
}

fn services_in(path: &Path, source: &SourceFile) -> Result<Services, BadInput> {
    let is_yaml_key = |at: usize, word: &str| {
        source.text[at + word.len()..].trim_start_matches(['"', '\'', ' ']).starts_with(':')
    };
    let names_a_service = ["store", "temporal"]
        .iter()
        .any(|word| source.text.match_indices(word).any(|(at, _)| is_yaml_key(at, word)));
    if !names_a_service {
        return Ok(Services::default());
    }
    let mut services: Services = yaml::parse(source, RULE)?;
    if let Some(ca_file) = services.temporal.as_mut().and_then(|it| it.ca_file.as_mut()) {
        *ca_file = folder_of(path).unwrap_or_default().join(expand_tilde(ca_file));
    }
    Ok(services)
}

/// The real folder that holds the file, or holds the link to it.
fn folder_of(path: &Path) -> Option<PathBuf> {
    let folder = std::path::absolute(path).ok()?.parent()?.to_owned();
    Some(folder.canonicalize().unwrap_or(folder))
}

/// Reads the first `orchestra.yaml` in these folders. A copy of the built-in file, as in
/// Orchestra's own checkout, is skipped, because it would override the user's settings with the
/// defaults.
fn first_user_file<'a>(
    folders: impl IntoIterator<Item = &'a Path>,
) -> Result<Option<(PathBuf, SourceFile)>, BadInput> {
    for path in
        folders.into_iter().map(|folder| folder.join(FILE_NAME)).filter(|path| path.is_file())
    {
        let source = files::read(&path, MAX_SOURCE_BYTES)?;
        if source.text != BUILT_IN {
            return Ok(Some((path, source)));
        }
    }
    Ok(None)
}

fn expand_tilde(path: &Path) -> PathBuf {
    match (path.strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => path.to_owned(),
    }
}
