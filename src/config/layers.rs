//! Finds the configuration files, and lays them over one another.

use std::path::{Path, PathBuf};

use super::{BadInput, Config, files, yaml};
use crate::lang::MAX_SOURCE_BYTES;
use crate::model::{Finding, SourceFile, Span, text};

pub(super) const FILE_NAME: &str = "orchestra.yaml";
const BUILT_IN: &str = include_str!("../../orchestra.yaml");
const RULE: &str = "config";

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
        layer.paths = layer.paths.iter().map(|path| base.join(expand_tilde(path))).collect();
        config = layer.laid_over(config);
    }
    if let Err((word, finding)) = check(&config) {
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

/// What only the merged layers can show. An error comes with the word to point at.
fn check(config: &Config) -> Result<(), (&str, Box<Finding>)> {
    let named = &config.providers.named;
    let names = || named.keys().map(String::as_str);
    let error = |message, fix| Box::new(Finding::error(RULE, Span::default(), message).fix(fix));
    for (name, provider) in named {
        if provider.api.is_none() || provider.settings.api_base.is_none() {
            let others = named.iter().filter(|(other, it)| *other != name && it.api.is_some());
            let fix = text::did_you_mean(
                name,
                others.map(|(other, _)| other.as_str()).chain(["default"]),
            )
            .unwrap_or_else(|| "`api` is openai-chat, openai-responses or anthropic".to_owned());
            let message = format!("the provider `{name}` needs `api` and `settings.api_base`");
            return Err((name, error(message, fix)));
        }
    }
    let fallbacks = named.values().filter_map(|provider| provider.fallback.as_ref());
    match fallbacks.chain(&config.providers.default).find(|name| !named.contains_key(*name)) {
        None => Ok(()),
        Some(name) => {
            let fix = text::did_you_mean(name, names()).unwrap_or_else(|| {
                format!("the providers are {}", names().collect::<Vec<_>>().join(", "))
            });
            Err((name, error(format!("the provider `{name}` is unknown"), fix)))
        }
    }
}
