//! GitHub, GitLab and Gitea: finds a remote's forge and token, and opens pull requests.

mod pulls;

use std::collections::BTreeMap;
use std::path::Path;

use reqwest::Url;

pub(crate) use pulls::PullRequestContent;

use crate::config::{ForgeKind, ForgeSection, Keys, RepoSection};
use crate::git::{Error, Git, Result, TokenSource};
use crate::model::FaultKind;

const KNOWN_FORGES: [(&str, ForgeKind, &str); 4] = [
    ("github.com", ForgeKind::Github, "https://api.github.com"),
    ("gitlab.com", ForgeKind::Gitlab, "https://gitlab.com/api/v4"),
    ("gitea.com", ForgeKind::Gitea, "https://gitea.com/api/v1"),
    ("codeberg.org", ForgeKind::Gitea, "https://codeberg.org/api/v1"),
];

/// The forge settings and tokens. [`Forges::of`] selects the forge for a remote's address.
pub(crate) struct Forges {
    settings: ForgeSection,
    tokens: BTreeMap<String, String>,
}

/// One project on a forge.
pub(crate) struct Forge<'a> {
    kind: ForgeKind,
    /// The API address of the project's pull requests.
    url: Url,
    owner: String,
    /// The environment variable that the token came from.
    variable: &'a str,
    token: &'a str,
}

fn forge_error(message: impl Into<String>) -> Error {
    Error::new(message).of_kind(FaultKind::Forge)
}

/// Splits a remote's address into its host and its path segments. A local folder has no host.
fn split_address(address: &str) -> (Option<String>, Vec<String>) {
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

    /// Finds the forge of a remote. A token is sent only to a well-known host, or to the one in
    /// `forge.api_base`.
    pub fn of(&self, address: &str) -> Result<Forge<'_>> {
        let (host, mut path) = split_address(address);
        let known = KNOWN_FORGES.iter().find(|(name, kind, _)| {
            host.as_deref() == Some(name) && self.settings.kind.is_none_or(|it| it == *kind)
        });
        let api = self
            .settings
            .api_base
            .as_deref()
            .or(known.map(|it| it.2))
            .and_then(|it| Url::parse(it).ok());
        let Some((kind, mut url)) = self.settings.kind.or(known.map(|it| it.1)).zip(api) else {
            return Err(forge_error(format!(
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
        // Only GitLab has nested groups. A server may be hosted under a path prefix, which is not
        // part of the project's name.
        let prefix_length = url
            .path()
            .split('/')
            .filter(|it| !it.is_empty())
            .zip(&path)
            .take_while(|(a, b)| a == b)
            .count();
        let is_nested = kind == ForgeKind::Gitlab && host.is_some();
        path.drain(..if is_nested { prefix_length } else { path.len().saturating_sub(2) });
        let [owner, .., name] = path.as_slice() else {
            return Err(forge_error("the remote's address does not end with OWNER/NAME"));
        };
        let has_no_path = url.path() == "/";
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty();
            match kind {
                ForgeKind::Gitlab if has_no_path => segments.extend(["api", "v4"]),
                ForgeKind::Gitea if has_no_path => segments.extend(["api", "v1"]),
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

    /// Checks offline that the checkout has a remote, on a known forge, with a token.
    pub async fn check(
        &self,
        git: &Git,
        checkout: &Path,
        section: Option<&RepoSection>,
    ) -> Result<()> {
        self.of(&git.remote_address(checkout, section).await?).map(drop)
    }
}

impl TokenSource for Forges {
    /// Returns the forge's token only if `address` is an HTTP address on the forge's own host.
    fn token_for(&self, address: &str) -> Option<&str> {
        let (forge, remote) = (self.of(address).ok()?, Url::parse(address).ok()?);
        let is_github = forge.url.host_str() == Some("api.github.com")
            && address.starts_with("https://github.com/");
        (is_github || forge.url.origin() == remote.origin()).then_some(forge.token)
    }
}
