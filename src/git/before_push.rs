//! What comes before a push: the check for the user's unpushed commits, the `pre-push` hook, and the
//! upload to Git LFS.

use std::collections::HashSet;
use std::path::Path;

use super::hooks::{HookCall, HookRunner};
use super::prune::is_run_branch;
use super::remote::PushTarget;
use super::{Error, Git, Result};
use crate::config::BadInput;
use crate::model::{FaultKind, Timestamp, text};

const MAX_COMMITS_LISTED: usize = 3;

impl Git {
    /// The HEAD of the checkout that holds `folder`, if there is one.
    pub async fn head_of(&self, folder: &Path) -> Option<String> {
        self.at(folder).resolve("HEAD").await.ok().flatten()
    }

    /// Fails if the remote-tracking branches of `checkout` show that `start` is not pushed. It
    /// contacts no remote, so a repository that has never fetched or pushed passes.
    pub async fn refuse_unpushed_start(
        &self,
        checkout: &Path,
        start: &str,
    ) -> std::result::Result<(), BadInput> {
        let git = self.at(checkout);
        if git.refs_under("refs/remotes").await?.is_empty() {
            return Ok(());
        }
        let refused = git.refuse_unpushed(&[format!("{start}\n")], "").await;
        refused.map_err(|error| match error.kind {
            FaultKind::Push => BadInput::unpushed(error.message),
            _ => error.into(),
        })
    }

    /// Fails if one of the `ranges` has commits that are on no remote-tracking branch, and that
    /// `excluded` does not exclude. Both are input for `git rev-list --stdin`.
    async fn refuse_unpushed(&self, ranges: &[String], excluded: &str) -> Result<()> {
        let mut commits = Vec::new();
        for range in ranges {
            let revisions = format!("{range}{excluded}");
            let list = self.call("rev-list --oneline --ignore-missing --stdin").input(&revisions);
            let list = list.args(["--not", "--remotes", "--"]).text().await?;
            commits.extend(list.lines().map(str::to_owned));
        }
        if commits.is_empty() {
            return Ok(());
        }
        let mut named: Vec<_> =
            commits.iter().take(MAX_COMMITS_LISTED).map(|it| text::one_line(it, 80)).collect();
        if commits.len() > MAX_COMMITS_LISTED {
            named.push(format!("and {} more", commits.len() - MAX_COMMITS_LISTED));
        }
        Err(Error::new(format!(
            "pushing the run's work would also publish your unpushed commits in {} ({})",
            self.cwd.display(),
            named.join(", ")
        ))
        .of_kind(FaultKind::Push))
    }
}

impl PushTarget<'_> {
    /// Fails if the push would publish an unpushed commit of the user's. `start_head` is the HEAD
    /// of the user's own checkout when the run `started`.
    pub async fn refuse_unpushed(
        &self,
        start_head: Option<&str>,
        started: Timestamp,
    ) -> Result<()> {
        let (checkout, git) = (self.checkout, self.checkout.users_git());
        // On a worker, the run's base went to the remote when the run was submitted.
        if checkout.syncs_snapshots() {
            return Ok(());
        }
        let mut starts = self.merged_commits(started).await?;
        if let Some(worktree) = checkout.worktree {
            starts.push(worktree.repo.base.clone());
        } else if let Some(start) = start_head {
            starts.extend(git.call("merge-base").args([start, &self.head]).optional_text().await?);
        }
        let mut ranges = self.commits_between_steps().await?;
        if !starts.is_empty() {
            ranges.push(starts.join("\n") + "\n");
        }
        if git.refuse_unpushed(&ranges, "").await.is_ok() {
            return Ok(());
        }
        let listed = self.list("refs/heads/*").await?;
        let tips = listed.lines().filter_map(|line| line.split('\t').next());
        let on_remote: String =
            tips.filter(|tip| !tip.starts_with("ref:")).map(|tip| format!("^{tip}\n")).collect();
        let fix = "push them yourself (or `git fetch`, if the remote has them) and resume, or \
                   resume with `--allow-unpushed`";
        let refused = git.refuse_unpushed(&ranges, &on_remote).await;
        refused.map_err(|error| error.fix(fix).of_kind(FaultKind::Push))
    }

    /// The ranges of commits that the user has added in their own checkout during the run.
    async fn commits_between_steps(&self) -> Result<Vec<String>> {
        let (checkout, mut ranges) = (self.checkout, Vec::new());
        let (None, Some(own)) = (checkout.worktree, &checkout.own_changes) else {
            return Ok(ranges);
        };
        for (from, to) in own.history.users_moves(&self.head) {
            // Git fails if the commit has been pruned, and then the push cannot contain it.
            let shared = checkout.git.call("merge-base").args([&to, &self.head]).text().await;
            let from = from.map(|it| format!("^{it}\n")).unwrap_or_default();
            ranges.extend(shared.ok().map(|to| format!("{to}\n{from}")));
        }
        Ok(ranges)
    }

    /// The unpushed commits of the user's other git branches that a step has merged into this one.
    async fn merged_commits(&self, started: Timestamp) -> Result<Vec<String>> {
        let users = self.checkout.users_git();
        let of_runs = format!("*/{}", "[0-9a-f]".repeat(self.checkout.run_id().0.len()));
        let list = users.call("rev-list").arg(format!("--min-age={}", started.0 / 1000));
        let list = list.args([&self.branch, &of_runs].map(|it| format!("--exclude={it}")));
        let mut unpushed = list.args(["--branches", "--not", "--remotes", "--"]).text().await?;
        // No step can move the git branch that the user is on, so its newer commits are theirs too.
        if self.checkout.worktree.is_some()
            && let Ok(current) = users.call("symbolic-ref -q HEAD").text().await
            && !is_run_branch(&current)
            && let Ok(newer) = users.call("rev-list HEAD --not --remotes --").text().await
            && !newer.is_empty()
        {
            unpushed = format!("{unpushed}\n{newer}");
        }
        if unpushed.is_empty() {
            return Ok(Vec::new());
        }
        let list =
            self.checkout.git.call("rev-list").args([&self.head, "--not", "--remotes", "--"]);
        let (unpushed, pushing) = (HashSet::<_>::from_iter(unpushed.lines()), list.text().await?);
        Ok(pushing.lines().filter(|it| unpushed.contains(it)).map(str::to_owned).collect())
    }

    /// Runs the `pre-push` hook, and uploads the files that Git LFS stores.
    pub(super) async fn prepare_push(&self, hooks: &dyn HookRunner) -> Result<()> {
        let mut calls_lfs = false;
        if let Some(program) = self.checkout.hook_folders().await?.find("pre-push") {
            let code = std::fs::read_to_string(&program).unwrap_or_default();
            calls_lfs = code.contains("git lfs pre-push");
            if !is_lfs_hook(&code) {
                self.run_pre_push(&program, hooks).await?;
            }
        }
        if calls_lfs || self.uses_lfs().await? { self.upload_to_lfs().await } else { Ok(()) }
    }

    async fn run_pre_push(&self, program: &Path, hooks: &dyn HookRunner) -> Result<()> {
        let (git, head) = (&self.checkout.git, &self.head);
        let name = format!("refs/heads/{}", self.branch);
        let input = match self.tip(&self.branch).await? {
            Some(tip) if tip == *head => String::new(),
            Some(tip) => format!("{name} {head} {name} {tip}\n"),
            None => format!("{name} {head} {name} {}\n", "0".repeat(head.len())),
        };
        let address = git.call("ls-remote --get-url --").arg(&self.target).text().await?;
        let arguments = [&self.target, &address].map(|it| without_login(it));
        // The hook has no credentials for an upload.
        let variables = vec![("GIT_LFS_SKIP_PUSH", "1".into())];
        let call =
            HookCall { program, arguments: &arguments, cwd: &git.cwd, variables, input: &input };
        match hooks.run(call).await? {
            Some(failure) => {
                let fix = format!("the work is safe on the local branch {}", self.branch);
                Err(Error::new(failure).fix(fix).of_kind(FaultKind::Push))
            }
            None => Ok(()),
        }
    }

    async fn uses_lfs(&self) -> Result<bool> {
        let git = &self.checkout.git;
        let filter = git.call("config --get-regexp").arg(r"^filter\.lfs\.").optional_text().await?;
        let search = git.call("grep -q filter=lfs").args([&self.head, "--", "*.gitattributes"]);
        Ok(filter.is_some() && search.optional_text().await?.is_some())
    }

    async fn upload_to_lfs(&self) -> Result<()> {
        // Git LFS takes a remote's name or a URL, but not a path.
        let target = match self.target.starts_with('/') {
            true => format!("file://{}", self.target),
            false => self.target.clone(),
        };
        let output = self.contact("lfs push", &[target, self.head.clone()]).await?;
        if output.code == 0 { Ok(()) } else { Err(self.remote_error(&output)) }
    }
}

/// Removes the user name and the password from an HTTP address. Either may be a token.
pub(super) fn without_login(address: &str) -> String {
    match reqwest::Url::parse(address) {
        Ok(mut url) if url.scheme().starts_with("http") => {
            let _ = (url.set_password(None), url.set_username(""));
            url.into()
        }
        _ => address.to_owned(),
    }
}

/// Whether this is the hook that Git LFS installs. It only uploads, and would fail in a container that
/// lacks the program.
fn is_lfs_hook(code: &str) -> bool {
    matches!(
        code.lines().collect::<Vec<_>>()[..],
        ["#!/bin/sh", check, r#"git lfs pre-push "$@""#] if check.starts_with("command -v git-lfs")
    )
}
