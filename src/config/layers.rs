//! Finds the configuration files, and lays them over one another.

use std::path::{Path, PathBuf};

use super::{BadInput, Config, Services, checks, files, yaml};
use crate::lang::MAX_SOURCE_BYTES;
use crate::model::SourceFile;

pub(super) const FILE_NAME: &str = "orchestra.yaml";
const BUILT_IN: &str = include_str!("../../orchestra.yaml");
pub(super) const RULE: &str = "config";

pub(crate) struct Loaded {
    pub config: Config,
    /// The folder of the project's file.
    pub folder: Option<PathBuf>,
    /// Where a `.env` may be, nearest first.
    pub env_files: Vec<PathBuf>,
}

fn built_in() -> Result<Config, BadInput> {
    let source =
        SourceFile { name: format!("the built-in {FILE_NAME}"), text: BUILT_IN.to_owned() };
    yaml::parse(&source, RULE)
}

/// The project's file (`named`, else the nearest to one of `starts`), over the user's, over the
/// built-in one.
pub(crate) fn load(
    named: Option<&Path>,
    starts: &[&Path],
    home: &Path,
) -> Result<Loaded, BadInput> {
    let project = match named {
        Some(path) => Some((path.to_owned(), files::read(path, MAX_SOURCE_BYTES)?)),
        None => first_own(starts.iter().flat_map(|start| start.ancestors()))?,
    };
    let folder_of = |path: &Path| Some(std::path::absolute(path).ok()?.parent()?.to_owned());
    let folder = project.as_ref().and_then(|(path, _)| folder_of(path));
    let layers: Vec<_> = project.into_iter().chain(first_own([home])?).collect();

    let mut config = built_in()?;
    for (path, source) in layers.iter().rev() {
        let mut layer: Config = yaml::parse(source, RULE)?;
        let base = folder_of(path).unwrap_or_default();
        let of_repos = layer.workspace.repos.values_mut().map(|repo| &mut repo.path);
        let of_temporal = layer.temporal.iter_mut().flat_map(|it| &mut it.ca_file);
        for path in layer
            .paths
            .iter_mut()
            .chain(&mut layer.sandbox.writable)
            .chain(of_repos)
            .chain(of_temporal)
        {
            *path = base.join(expand_tilde(path));
        }
        let remotes = layer.workspace.repos.values_mut().filter_map(|repo| repo.remote.as_mut());
        for remote in remotes.filter(|remote| remote.starts_with(['.', '~'])) {
            *remote = base.join(expand_tilde(Path::new(remote))).display().to_string();
        }
        let commands = layer.mcp.values_mut().map(|server| &mut server.command);
        let commands = commands.chain(layer.cli_agents.values_mut().map(|it| &mut it.command));
        // A program's path is from this file's folder, whichever folder a step runs in.
        for command in commands.flatten().filter(|command| command.contains('/')) {
            *command = base.join(expand_tilde(Path::new(command))).display().to_string();
        }
        config = layer.laid_over(config);
    }
    if let Err((word, finding)) = checks::check(&config) {
        let placed =
            layers.iter().find_map(|(_, source)| yaml::blame(source, word, *finding.clone()));
        return Err(
            placed.unwrap_or(BadInput::Plain { message: finding.message, fix: finding.fix })
        );
    }
    let near = folder.as_deref().map_or_else(|| starts.to_vec(), |folder| vec![folder]);
    let env_files = near.into_iter().chain([home]).map(|folder| folder.join(".env")).collect();
    Ok(Loaded { config, folder, env_files })
}

/// Only what says where runs are kept, so that a mistake elsewhere in a file hides no run.
pub(crate) fn load_services(cwd: &Path, home: &Path) -> Result<Services, BadInput> {
    let files = [first_own(cwd.ancestors()), first_own([home])].into_iter().flatten().flatten();
    let names_one = |(_, source): &(PathBuf, SourceFile)| {
        let is_a_key = |at: usize, word: &str| {
            source.text[at + word.len()..].trim_start_matches(['"', '\'', ' ']).starts_with(':')
        };
        ["store", "temporal"]
            .iter()
            .any(|word| source.text.match_indices(word).any(|(at, _)| is_a_key(at, word)))
    };
    files.filter(names_one).try_fold(Services::default(), |all, (path, source)| {
        let mut own: Services = yaml::parse(&source, RULE)?;
        own.temporal
            .iter_mut()
            .flat_map(|it| &mut it.ca_file)
            .for_each(|it| *it = path.with_file_name("").join(expand_tilde(it)));
        Ok(all.or(own))
    })
}

/// The first of these folders' files. A copy of the built-in one, as in Orchestra's own checkout,
/// is passed over: it would undo the user's settings.
fn first_own<'a>(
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
