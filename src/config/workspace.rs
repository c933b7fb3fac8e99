//! The sections of `orchestra.yaml` that describe repositories, their forge, and the sandbox.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Deserializer, Serialize};

use super::CommandTool;
use super::agents::command;
use super::scalars::{Seconds, address, checked, duration, or_default, variable};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct WorkspaceSection {
    #[serde(deserialize_with = "or_default")]
    pub repos: BTreeMap<String, RepoSection>,
    /// Tools by repository name, and then by tool name.
    #[serde(deserialize_with = "or_default")]
    pub tools: BTreeMap<String, BTreeMap<String, RepoTool>>,
    pub setup: Option<String>,
    /// Whether the `setup` commands of this section run in the sandbox. They do by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub setup_sandbox: Option<Switch>,
    #[serde(deserialize_with = "or_default")]
    pub include: Vec<String>,
    /// Patterns for the files that a run may write without committing them.
    #[serde(deserialize_with = "or_default", skip_serializing_if = "Vec::is_empty")]
    pub scratch: Vec<String>,
    /// `false` lets an agent write in the current folder with no snapshots.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub snapshots: Option<bool>,
    /// The size of the largest current folder that a run takes snapshots of.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub snapshot_limit_mb: Option<u64>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct RepoSection {
    pub path: PathBuf,
    pub branch_prefix: Option<String>,
    #[serde(default, deserialize_with = "remote")]
    pub remote: Option<String>,
    /// When to push the run's branch. If unset, only a `pull_request` node pushes.
    pub push: Option<Push>,
    pub setup: Option<String>,
}

impl RepoSection {
    pub fn is_pushed_at_the_end(&self) -> bool {
        self.push.is_some_and(|it| it != Push::Never)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Push {
    OnCompletion,
    OnCheckpoint,
    Never,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct RepoTool {
    #[serde(deserialize_with = "command")]
    command: String,
    description: Option<String>,
    #[serde(default, deserialize_with = "duration")]
    timeout: Option<Seconds>,
    #[serde(default)]
    read_only: bool,
}

impl WorkspaceSection {
    pub fn tools_of(&self, repo: &str) -> impl Iterator<Item = CommandTool> {
        self.tools.get(repo).into_iter().flatten().map(|(name, tool)| {
            let RepoTool { command, description, timeout, read_only } = tool.clone();
            CommandTool { name: name.clone(), command, description, timeout, read_only }
        })
    }

    /// Merges two sections. If `self` lists repositories, they replace those of `base`.
    pub(super) fn overriding(self, base: Self) -> Self {
        let (repos, tools) = match self.repos.is_empty() {
            true => (base.repos, base.tools.into_iter().chain(self.tools).collect()),
            false => (self.repos, self.tools),
        };
        let include = [base.include, self.include].concat();
        let setup_sandbox = self.setup_sandbox.or(base.setup_sandbox);
        Self {
            repos,
            tools,
            setup: self.setup.or(base.setup),
            setup_sandbox,
            include,
            scratch: [base.scratch, self.scratch].concat(),
            snapshots: self.snapshots.or(base.snapshots),
            snapshot_limit_mb: self.snapshot_limit_mb.or(base.snapshot_limit_mb),
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ForgeSection {
    pub kind: Option<ForgeKind>,
    #[serde(deserialize_with = "address")]
    pub api_base: Option<String>,
    #[serde(deserialize_with = "variable")]
    pub token_env: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ForgeKind {
    Github,
    Gitlab,
    Gitea,
}

impl ForgeKind {
    /// The variables that hold this forge's token, unless `token_env` names another.
    fn token_variables(self) -> &'static [&'static str] {
        match self {
            Self::Github => &["GITHUB_TOKEN", "GH_TOKEN"],
            Self::Gitlab => &["GITLAB_TOKEN"],
            Self::Gitea => &["GITEA_TOKEN"],
        }
    }
}

impl ForgeSection {
    /// Every variable that may hold a forge's token.
    pub fn token_variables(&self) -> Vec<&str> {
        let usual = [ForgeKind::Github, ForgeKind::Gitlab, ForgeKind::Gitea]
            .map(ForgeKind::token_variables);
        [usual.concat(), Vec::from_iter(self.token_env.as_deref())].concat()
    }

    /// The variables to check for the token of this kind of forge.
    pub fn variables_for(&self, kind: ForgeKind) -> Vec<&str> {
        self.token_env.as_deref().map_or(kind.token_variables().to_vec(), |name| vec![name])
    }

    /// A section that names a forge replaces `base` entirely, so that one forge's token is never
    /// sent to another.
    pub(super) fn overriding(self, base: Self) -> Self {
        if self.kind.is_some() || self.api_base.is_some() {
            return self;
        }
        Self { token_env: self.token_env.or(base.token_env), ..base }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct SandboxSection {
    pub mode: Option<SandboxMode>,
    #[serde(deserialize_with = "or_default")]
    pub writable: Vec<PathBuf>,
    /// Exceptions to the hidden credential stores.
    #[serde(deserialize_with = "or_default")]
    pub readable: Vec<PathBuf>,
    /// The Unix sockets of outside services that stay in reach, or folders that hold them.
    #[serde(deserialize_with = "or_default")]
    pub sockets: Vec<PathBuf>,
    pub network: Option<bool>,
    /// The container image to run in, in place of this machine's own programs.
    #[serde(deserialize_with = "image")]
    pub image: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Switch {
    On,
    Off,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum SandboxMode {
    #[default]
    Auto,
    Required,
    Off,
}

impl SandboxSection {
    /// The image in which commands run, unless the sandbox is off.
    pub fn active_image(&self) -> Option<&str> {
        self.image.as_deref().filter(|_| self.mode != Some(SandboxMode::Off))
    }

    pub(super) fn overriding(self, base: Self) -> Self {
        Self {
            mode: self.mode.or(base.mode),
            writable: [self.writable, base.writable].concat(),
            readable: [self.readable, base.readable].concat(),
            sockets: [self.sockets, base.sockets].concat(),
            network: self.network.or(base.network),
            image: self.image.or(base.image),
        }
    }
}

fn image<'de, D: Deserializer<'de>>(d: D) -> Result<Option<String>, D::Error> {
    checked(d, |text| {
        if text.is_empty() || text.starts_with('-') || text.contains(char::is_whitespace) {
            return Err("the name of a container image");
        }
        Ok(text.to_owned())
    })
}

/// Rejects an address with a password, because a run records its configuration.
fn remote<'de, D: Deserializer<'de>>(d: D) -> Result<Option<String>, D::Error> {
    checked(d, |text| match reqwest::Url::parse(text) {
        Ok(url) if url.password().is_some() => Err(
            "an address with no password in it; use a git credential helper, or `forge.token_env`",
        ),
        _ if text.trim().is_empty() || text.starts_with('-') => Err("a git address"),
        _ => Ok(text.trim().to_owned()),
    })
}
