//! Which forge a remote is on, and the token for it.

mod pulls;

use std::collections::BTreeMap;
use std::path::Path;

use reqwest::Url;

pub(crate) use pulls::Request;

use super::{Error, Git, Result};
use crate::config::{ForgeKind, ForgeSection, Keys, RepoSection};
use crate::model::FaultKind;

const KNOWN: [(&str, ForgeKind, &str); 4] = [
    ("github.com", ForgeKind::Github, "https://api.github.com"),
    ("gitlab.com", ForgeKind::Gitlab, "https://gitlab.com/api/v4"),
    ("gitea.com", ForgeKind::Gitea, "https://gitea.com/api/v1"),
    ("codeberg.org", ForgeKind::Gitea, "https://codeberg.org/api/v1"),
];

/// The settings and the tokens, from which a remote's address picks a forge.
pub(crate) struct Forges {
    settings: ForgeSection,
    tokens: BTreeMap<String, String>,
}

pub(crate) struct Forge<'a> {
    kind: ForgeKind,
    /// Of the project's pull requests.
    url: Url,
    owner: String,
    variable: &'a str,
    token: &'a str,
}

fn unusable(message: impl Into<String>) -> Error {
    Error::new(message).of_kind(FaultKind::Forge)
}

/// The host, unless it is a folder, and the parts of the path.
fn parts_of(address: &str) -> (Option<String>, Vec<String>) {
    let (host, path) = match (Url::parse(address), address.split_once(':')) {
        (Ok(url), _) if address.contains("://") => {
            (url.host_str().map(str::to_owned), url.path().to_owned())
        }
        (_, Some((host, path))) if !host.contains('/') => {
            (host.rsplit('@').next().map(str::to_lowercase), path.to_owned())
        }
        _ => (None, address.to_owned()),
    };
    let path = path.trim_end_matches('/').trim_end_matches(".git");
    (host, path.split('/').filter(|part| !part.is_empty()).map(str::to_owned).collect())
}

impl Forges {
    pub fn new(settings: &ForgeSection, keys: &Keys) -> Self {
        let names = settings.token_variables().into_iter();
        let tokens = names.filter_map(|name| Some((name.to_owned(), keys.get(name)?.to_owned())));
        Self { settings: settings.clone(), tokens: tokens.collect() }
    }

    /// A token goes only to a well-known host, or to the one that the user has named.
    pub fn of(&self, address: &str) -> Result<Forge<'_>> {
        let (host, mut path) = parts_of(address);
        let known = KNOWN.iter().find(|(name, kind, _)| {
            host.as_deref() == Some(name) && self.settings.kind.is_none_or(|it| it == *kind)
        });
        let api = self
            .settings
            .api_base
            .as_deref()
            .or(known.map(|it| it.2))
            .and_then(|it| Url::parse(it).ok());
        let Some((kind, mut url)) = self.settings.kind.or(known.map(|it| it.1)).zip(api) else {
            return Err(unusable(format!(
                "the forge of {} is not known",
                host.as_deref().unwrap_or("the remote")
            ))
            .fix(
                "add `forge: {kind: github | gitlab | gitea, api_base: URL}` to orchestra.yaml, \
                 and name that file with --config if you resume",
            ));
        };
        let names = self.settings.variables_for(kind);
        let Some((variable, token)) =
            names.iter().find_map(|name| self.tokens.get_key_value(*name))
        else {
            let missing = Error::new("there is no token for the forge").of_kind(FaultKind::Auth);
            return Err(
                missing.fix(format!("set {} in the environment, or in .env", names.join(" or ")))
            );
        };
        // Only GitLab has groups within groups, and a server may stand under a path of its own.
        let under = url
            .path()
            .split('/')
            .filter(|it| !it.is_empty())
            .zip(&path)
            .take_while(|(a, b)| a == b)
            .count();
        let is_nested = kind == ForgeKind::Gitlab && host.is_some();
        path.drain(..if is_nested { under } else { path.len().saturating_sub(2) });
        let [owner, .., name] = path.as_slice() else {
            return Err(unusable("the remote's address does not end with OWNER/NAME"));
        };
        let is_bare = url.path() == "/";
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty();
            match kind {
                ForgeKind::Gitlab if is_bare => segments.extend(["api", "v4"]),
                ForgeKind::Gitea if is_bare => segments.extend(["api", "v1"]),
                _ => &mut segments,
            };
            match kind {
                ForgeKind::Gitlab => {
                    segments.extend(["projects", &path.join("/"), "merge_requests"])
                }
                _ => segments.extend(["repos", owner, name, "pulls"]),
            };
        }
        Ok(Forge { kind, url, owner: owner.clone(), variable, token })
    }

    /// For a push over HTTP to the forge's own host.
    pub(super) fn token_for(&self, address: &str) -> Option<&str> {
        let (forge, remote) = (self.of(address).ok()?, Url::parse(address).ok()?);
        let is_github = forge.url.host_str() == Some("api.github.com")
            && address.starts_with("https://github.com/");
        (is_github || forge.url.origin() == remote.origin()).then_some(forge.token)
    }

    /// Why a pull request from this checkout is bound to fail, as far as can be told offline.
    pub async fn check(
        &self,
        git: &Git,
        checkout: &Path,
        section: Option<&RepoSection>,
    ) -> Result<()> {
        self.of(&git.at(checkout).remote(section).await?.1).map(drop)
    }
}
