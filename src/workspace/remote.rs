//! Pushes a branch, and asks a remote what it has.

use std::path::Path;

use tokio_util::sync::CancellationToken;

use super::git::Ran;
use super::{Checkout, Error, Forges, Git, Result};
use crate::config::{Push, RepoSection};
use crate::model::FaultKind;

const TOKEN: &str = "ORCHESTRA_FORGE_TOKEN";
/// GitHub asks for this name, and the others take any.
const TOKEN_HELPER: &str =
    r#"!f() { echo username=x-access-token; printf 'password=%s\n' "$ORCHESTRA_FORGE_TOKEN"; }; f"#;

pub(crate) struct Remote<'a> {
    checkout: &'a Checkout<'a>,
    /// A remote's name, or an address.
    target: String,
    /// As written, before any `insteadOf`. It may hold a password.
    pub address: String,
    pub branch: String,
    pub head: String,
    token: Option<&'a str>,
    cancel: &'a CancellationToken,
}

impl Checkout<'_> {
    /// The configured one, else `origin`, else the only one.
    pub async fn remote<'a>(
        &'a self,
        section: Option<&RepoSection>,
        forges: &'a Forges,
        cancel: &'a CancellationToken,
    ) -> Result<Remote<'a>> {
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
        let (mut target, address) = match self.worktree.and_then(|it| it.repo.relay.as_ref()) {
            Some(relay) => ("origin".to_owned(), relay.address.clone()),
            None => self.git.remote(section).await.map_err(|error| error.within(self.name()))?,
        };
        // Git would take a relative path from the worktree.
        if let Some(worktree) =
            self.worktree.filter(|_| !address.contains(':') && Path::new(&address).is_relative())
        {
            target = worktree.repo.checkout.join(&address).display().to_string();
        }
        Ok(Remote {
            checkout: self,
            target,
            token: forges.token_for(&address),
            address,
            branch,
            head,
            cancel,
        })
    }
}

impl Git {
    pub async fn check_remote(&self, checkout: &Path, section: Option<&RepoSection>) -> Result<()> {
        self.at(checkout)
            .remote(section)
            .await
            .map(drop)
            .map_err(|error| error.within(checkout.to_str()))
    }

    /// Talks to a remote, with the user's own credentials or else with the forge's token.
    pub(super) async fn reach(
        &self,
        words: &str,
        arguments: &[String],
        token: Option<&str>,
        cancel: &CancellationToken,
    ) -> Result<Ran> {
        let attempt = async |git: &Git, helpers: &[(&str, &str)]| {
            git.call(words)
                .set(helpers.iter().copied())
                .for_the_user(cancel)
                .arg("--")
                .args(arguments)
                .ran()
                .await
        };
        let ran = attempt(self, &[]).await?;
        let needs_a_password =
            ["could not read", "Authentication failed"].iter().any(|it| ran.stderr.contains(it));
        match token.filter(|_| ran.code != 0 && needs_a_password) {
            // The empty one drops the user's helpers, which would store the token.
            Some(token) => {
                let helpers = [("credential.helper", ""), ("credential.helper", TOKEN_HELPER)];
                attempt(&self.clone().with(TOKEN, token), &helpers).await
            }
            None => Ok(ran),
        }
    }

    /// What to push to, and its address.
    pub(super) async fn remote(&self, section: Option<&RepoSection>) -> Result<(String, String)> {
        if section.is_some_and(|it| it.push == Some(Push::Never)) {
            let refusal = Error::new("the repository has `push: never`")
                .fix("remove that from `workspace.repos`");
            return Err(refusal.of_kind(FaultKind::Push));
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
            self.call("config --get").arg(format!("remote.{target}.url")).answer().await?;
        Ok((target.to_owned(), address.unwrap_or_else(|| target.to_owned())))
    }
}

impl Remote<'_> {
    async fn reach(&self, words: &str, name: &str) -> Result<Ran> {
        self.checkout
            .git
            .reach(words, &[self.target.clone(), name.to_owned()], self.token, self.cancel)
            .await
    }

    fn refused(&self, ran: &Ran) -> Error {
        const PASSING: [&str; 5] = [
            "Could not resolve host",
            "Failed to connect",
            "Connection re",
            "timed out",
            "error: 50",
        ];
        let is_passing = PASSING.iter().any(|words| ran.stderr.contains(words));
        let fix = format!("the work is safe on the local branch {}", self.branch);
        ran.complaint().fix(fix).of_kind(if is_passing {
            FaultKind::Network
        } else {
            FaultKind::Push
        })
    }

    async fn list(&self, name: &str) -> Result<String> {
        let ran = self.reach("ls-remote --symref", name).await?;
        if ran.code == 0 { Ok(ran.stdout) } else { Err(self.refused(&ran)) }
    }

    async fn tip(&self, branch: &str) -> Result<Option<String>> {
        let name = format!("refs/heads/{branch}");
        let listed = self.list(&name).await?;
        Ok(listed
            .lines()
            .find_map(|line| Some(line.strip_suffix(&name)?.strip_suffix('\t')?.to_owned())))
    }

    /// It replaces only a commit that this run has pushed itself, as after a squash or a crash.
    pub async fn push(&self) -> Result<()> {
        let Checkout { git, refs, .. } = self.checkout;
        let head = &self.head;
        // Before the push, so that a crash cannot make it someone else's.
        git.set_ref(&format!("{refs}/pushed/{head}"), head).await?;
        if let Some(worktree) = self.checkout.worktree {
            worktree.send_note_of_a_push(head).await.map_err(|it| it.of_kind(FaultKind::Push))?;
        }
        let (push, refspec) =
            ("push -q --no-follow-tags", format!("{head}:refs/heads/{}", self.branch));
        let mut ran = self.reach(push, &refspec).await?;
        if ran.stderr.contains("[rejected]")
            && let Some(tip) = self.tip(&self.branch).await?
        {
            if !self.was_ours(&tip).await? {
                let message = format!(
                    "the push was rejected, because the remote's {} has commits that are not this \
                     run's",
                    self.branch
                );
                let fix = format!("pull them into {}, and resume", git.cwd.display());
                return Err(Error::new(message).fix(fix).of_kind(FaultKind::Push));
            }
            let leased = format!("{push} --force-with-lease=refs/heads/{}:{tip}", self.branch);
            ran = self.reach(&leased, &refspec).await?;
        }
        if ran.code == 0 { Ok(()) } else { Err(self.refused(&ran)) }
    }

    async fn was_ours(&self, commit: &str) -> Result<bool> {
        let Checkout { git, refs, .. } = self.checkout;
        // Its notes may not have been fetched, but each snapshot has its HEAD as a parent.
        let in_a_snapshot =
            async || git.is_ancestor(commit, &format!("{refs}/snapshots/0")).await.unwrap_or(false);
        Ok(git.resolve(&format!("{refs}/pushed/{commit}")).await?.is_some()
            || (self.checkout.is_relayed() && in_a_snapshot().await))
    }

    /// The branch that the run started from, if the remote has it; else the remote's default.
    pub async fn usual_base(&self) -> Result<String> {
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

    /// Whether this run has pushed the branch as it now is, or has tried to.
    pub async fn was_pushed(&self) -> Result<bool> {
        Ok(self
            .checkout
            .git
            .resolve(&format!("{}/pushed/{}", self.checkout.refs, self.head))
            .await?
            .is_some())
    }

    /// Whether the remote's `base` lacks the branch's head, and whether it lacks the run's base too.
    pub async fn ahead_of(&self, base: &str) -> Result<[bool; 2]> {
        let Some(tip) = self.tip(base).await? else {
            return Err(Error::new(format!("the remote has no branch `{base}`"))
                .fix("correct the node's `base`")
                .of_kind(FaultKind::Forge));
        };
        let git = &self.checkout.git;
        // A base that has moved on since the last fetch is unknown here.
        if git.resolve(&tip).await?.is_none() {
            return Ok([true, false]);
        }
        let started_at = self.checkout.worktree.map_or(&tip, |it| &it.repo.base);
        Ok([!git.is_ancestor(&self.head, &tip).await?, !git.is_ancestor(started_at, &tip).await?])
    }
}
