//! Pushes a git branch, and queries a remote's branches.

use std::path::Path;

use tokio_util::sync::CancellationToken;

use super::command::GitOutput;
use super::{Checkout, Error, Git, HookRunner, Result};
use crate::config::{Push, RepoSection};
use crate::model::FaultKind;

const TOKEN_VARIABLE: &str = "ORCHESTRA_FORGE_TOKEN";
/// A credential helper that supplies the token. GitHub requires this user name, and the other
/// forges accept any.
const TOKEN_HELPER: &str =
    r#"!f() { echo username=x-access-token; printf 'password=%s\n' "$ORCHESTRA_FORGE_TOKEN"; }; f"#;

/// Supplies a token for a remote that rejects the user's own git credentials.
pub(crate) trait TokenSource: Send + Sync {
    fn token_for(&self, address: &str) -> Option<&str>;
}

/// A checkout's branch, and the remote that the branch is pushed to.
pub(crate) struct PushTarget<'a> {
    pub(super) checkout: &'a Checkout<'a>,
    /// A remote's name, or an address.
    pub(super) target: String,
    /// The address as configured, before any `insteadOf` rewriting. It may contain a password.
    pub address: String,
    pub branch: String,
    pub head: String,
    token: Option<&'a str>,
    cancel: &'a CancellationToken,
}

impl Checkout<'_> {
    /// Selects the configured remote, or else `origin`, or else the only remote.
    pub async fn remote<'a>(
        &'a self,
        section: Option<&RepoSection>,
        tokens: &'a dyn TokenSource,
        cancel: &'a CancellationToken,
    ) -> Result<PushTarget<'a>> {
        let branch =
            self.branch().await?.and_then(|it| Some(it.strip_prefix("refs/heads/")?.to_owned()));
        let branch = branch.ok_or_else(|| {
            let fix = if self.worktree.is_some() {
                "move this node to after the join"
            } else {
                "check one out"
            };
            Error::new("there is no branch to push").fix(fix).of_kind(FaultKind::Push)
        })?;
        let head = self.tip().await?.ok_or_else(|| Error::new("there is no commit to push"))?;
        let (mut target, address) = match self
            .worktree
            .and_then(|it| it.repo.snapshot_remote.as_ref())
        {
            Some(snapshot_remote) => ("origin".to_owned(), snapshot_remote.address.clone()),
            None => self.git.remote(section).await.map_err(|error| error.within(self.name()))?,
        };
        // Git would resolve a relative path from the worktree, but the path is relative to the
        // user's checkout.
        if let Some(worktree) = self.worktree
            && !address.contains(':')
            && Path::new(&address).is_relative()
        {
            target = worktree.repo.checkout.join(&address).display().to_string();
        }
        Ok(PushTarget {
            checkout: self,
            target,
            token: tokens.token_for(&address),
            address,
            branch,
            head,
            cancel,
        })
    }
}

impl Git {
    /// The address of the remote that `checkout` pushes to.
    pub async fn remote_address(
        &self,
        checkout: &Path,
        section: Option<&RepoSection>,
    ) -> Result<String> {
        let (_, address) = self.at(checkout).remote(section).await?;
        Ok(address)
    }

    pub async fn check_remote(&self, checkout: &Path, section: Option<&RepoSection>) -> Result<()> {
        self.at(checkout)
            .remote(section)
            .await
            .map(drop)
            .map_err(|error| error.within(checkout.to_str()))
    }

    /// Runs a command that contacts a remote. The user's own credentials are tried first, and then
    /// the forge's token.
    pub(super) async fn run_with_credentials(
        &self,
        words: &str,
        arguments: &[String],
        token: Option<&str>,
        cancel: &CancellationToken,
    ) -> Result<GitOutput> {
        self.contact_remote(words, arguments, token, cancel, true).await
    }

    async fn contact_remote(
        &self,
        words: &str,
        arguments: &[String],
        token: Option<&str>,
        cancel: &CancellationToken,
        runs_hooks: bool,
    ) -> Result<GitOutput> {
        let attempt = async |git: &Git, helpers: &[(&str, &str)]| {
            git.call(words)
                .set(helpers.iter().copied())
                .with_hooks(runs_hooks)
                .cancelled_by(cancel)
                .arg("--")
                .args(arguments)
                .output()
                .await
        };
        let output = attempt(self, &[]).await?;
        let needs_a_password =
            ["could not read", "Authentication failed"].iter().any(|it| output.stderr.contains(it));
        match token {
            // The empty value disables the user's credential helpers, which would store the token.
            Some(token) if output.code != 0 && needs_a_password => {
                let helpers = [("credential.helper", ""), ("credential.helper", TOKEN_HELPER)];
                attempt(&self.clone().with(TOKEN_VARIABLE, token), &helpers).await
            }
            _ => Ok(output),
        }
    }

    /// Returns the remote to push to, as a name or an address, and its address.
    pub(super) async fn remote(&self, section: Option<&RepoSection>) -> Result<(String, String)> {
        if section.is_some_and(|it| it.push == Some(Push::Never)) {
            let error = Error::new("the repository has `push: never`")
                .fix("remove that from `workspace.repos`");
            return Err(error.of_kind(FaultKind::Push));
        }
        let names = self.call("remote").text().await?;
        let names: Vec<_> = names.lines().collect();
        let usual = names.iter().find(|it| **it == "origin" || names.len() == 1).copied();
        let Some(target) = section.and_then(|it| it.remote.as_deref()).or(usual) else {
            let fix = "add one with `git remote add origin URL`";
            return Err(Error::new("the repository has no remote to push to")
                .fix(fix)
                .of_kind(FaultKind::NoRemote));
        };
        let address =
            self.call("config --get").arg(format!("remote.{target}.url")).optional_text().await?;
        Ok((target.to_owned(), address.unwrap_or_else(|| target.to_owned())))
    }
}

impl PushTarget<'_> {
    async fn run_with_credentials(&self, words: &str, name: &str) -> Result<GitOutput> {
        self.contact(words, &[self.target.clone(), name.to_owned()]).await
    }

    /// Git runs no hook here, because a hook would have the user's credentials too.
    pub(super) async fn contact(&self, words: &str, arguments: &[String]) -> Result<GitOutput> {
        self.checkout.git.contact_remote(words, arguments, self.token, self.cancel, false).await
    }

    pub(super) fn remote_error(&self, output: &GitOutput) -> Error {
        const TRANSIENT_ERRORS: [&str; 5] = [
            "Could not resolve host",
            "Failed to connect",
            "Connection re",
            "timed out",
            "error: 50",
        ];
        let is_transient = TRANSIENT_ERRORS.iter().any(|words| output.stderr.contains(words));
        let fix = format!("the work is safe on the local branch {}", self.branch);
        output.to_error().fix(fix).of_kind(if is_transient {
            FaultKind::Network
        } else {
            FaultKind::Push
        })
    }

    pub(super) async fn list(&self, name: &str) -> Result<String> {
        let output = self.run_with_credentials("ls-remote --symref", name).await?;
        if output.code == 0 { Ok(output.stdout) } else { Err(self.remote_error(&output)) }
    }

    pub(super) async fn tip(&self, branch: &str) -> Result<Option<String>> {
        let name = format!("refs/heads/{branch}");
        let listed = self.list(&name).await?;
        Ok(listed
            .lines()
            .find_map(|line| Some(line.strip_suffix(&name)?.strip_suffix('\t')?.to_owned())))
    }

    /// Pushes the git branch. It forces the push only over a commit that this run pushed itself, as
    /// after a squash or a crash.
    pub async fn push(&self, hooks: &dyn HookRunner) -> Result<()> {
        let Checkout { git, refs, .. } = self.checkout;
        let head = &self.head;
        self.checkout.refuse_secrets_in(&[head]).await?;
        self.prepare_push(hooks).await?;
        // Record the commit before pushing, so that the run still recognizes it as its own after a
        // crash.
        git.set_ref(&format!("{refs}/pushed/{head}"), head).await?;
        if let Some(worktree) = self.checkout.worktree {
            worktree.publish_pushed_ref(head).await.map_err(|it| it.of_kind(FaultKind::Push))?;
        }
        let (push, refspec) =
            ("push -q --no-follow-tags", format!("{head}:refs/heads/{}", self.branch));
        let mut output = self.run_with_credentials(push, &refspec).await?;
        if output.stderr.contains("[rejected]")
            && let Some(tip) = self.tip(&self.branch).await?
        {
            if !self.was_pushed_by_this_run(&tip).await? {
                let message = format!(
                    "the push was rejected, because the remote's {} has commits that are not this \
                     run's",
                    self.branch
                );
                let fix = format!("pull them into {}, and resume", git.cwd.display());
                return Err(Error::new(message).fix(fix).of_kind(FaultKind::Push));
            }
            let leased = format!("{push} --force-with-lease=refs/heads/{}:{tip}", self.branch);
            output = self.run_with_credentials(&leased, &refspec).await?;
        }
        if output.code != 0 {
            return Err(self.remote_error(&output));
        }
        // The push has succeeded either way, and the user's next `git fetch` sets the ref too.
        if let Some(worktree) = self.checkout.worktree {
            let _ = worktree.publish_tracking_ref(&self.target).await;
        }
        Ok(())
    }

    async fn was_pushed_by_this_run(&self, commit: &str) -> Result<bool> {
        let Checkout { git, refs, .. } = self.checkout;
        // On a worker, the `pushed` refs may not have been fetched. Each snapshot has its HEAD as a
        // parent, so the snapshots also identify the run's commits.
        let in_a_snapshot =
            async || git.is_ancestor(commit, &format!("{refs}/snapshots/0")).await.unwrap_or(false);
        Ok(git.resolve(&format!("{refs}/pushed/{commit}")).await?.is_some()
            || (self.checkout.syncs_snapshots() && in_a_snapshot().await))
    }

    /// The default base for a pull request: the git branch that the run started from if the remote
    /// has it, or else the remote's default branch.
    pub async fn default_base(&self) -> Result<String> {
        let started_from = self.checkout.worktree.and_then(|it| it.repo.base_branch.as_deref());
        if let Some(branch) = started_from
            && self.tip(branch).await?.is_some()
        {
            return Ok(branch.to_owned());
        }
        let listed = self.list("HEAD").await?;
        let default = listed
            .lines()
            .find_map(|line| line.strip_prefix("ref: refs/heads/")?.strip_suffix("\tHEAD"));
        let unknown = || {
            Error::new("the remote has no default branch")
                .fix("give the node a `base`")
                .of_kind(FaultKind::Forge)
        };
        default.or(started_from).map(str::to_owned).ok_or_else(unknown)
    }

    /// Whether this run has pushed, or tried to push, the git branch's current head.
    pub async fn was_pushed(&self) -> Result<bool> {
        Ok(self
            .checkout
            .git
            .resolve(&format!("{}/pushed/{}", self.checkout.refs, self.head))
            .await?
            .is_some())
    }

    /// Whether the remote's `base` lacks this git branch's head.
    pub async fn is_ahead_of(&self, base: &str) -> Result<bool> {
        let Some(tip) = self.tip(base).await? else {
            return Err(Error::new(format!("the remote has no branch `{base}`"))
                .fix("correct the node's `base`")
                .of_kind(FaultKind::Forge));
        };
        let git = &self.checkout.git;
        // If the remote's base has advanced since the last fetch, its tip is not available to
        // compare with.
        if git.resolve(&tip).await?.is_none() {
            return Ok(true);
        }
        Ok(!git.is_ancestor(&self.head, &tip).await?)
    }
}
