//! What comes before a push: the check for the user's unpushed commits, the `pre-push` hook, and the
//! upload to Git LFS.

use std::collections::HashSet;
use std::path::Path;

use super::hooks::{HookCall, HookRunner};
use super::remote::PushTarget;
use super::{Error, Git, Result};
use crate::model::{FaultKind, Timestamp, text};

const MAX_COMMITS_LISTED: usize = 3;

impl Git {
    /// The HEAD of the checkout that holds `folder`, if there is one.
    pub async fn head_of(&self, folder: &Path) -> Option<String> {
        self.at(folder).resolve("HEAD").await.ok().flatten()
    }

    /// Fails if the remote-tracking branches of `checkout` show that `start` is not pushed. It
    /// contacts no remote, so a repository that has never fetched or pushed passes.
    pub async fn refuse_unpushed_start(&self, checkout: &Path, start: &str) -> Result<()> {
        let git = self.at(checkout);
        if git.refs_under("refs/remotes").await?.is_empty() {
            return Ok(());
        }
        let fix = "push them first, start from a pushed commit with `--base REF`, or add \
                   `--allow-unpushed`";
        git.refuse_unpushed(&[start.to_owned()], &[]).await.map_err(|error| error.fix(fix))
    }

    /// Fails if `starts` lead to commits that are on no remote-tracking branch and under none of `tips`.
    async fn refuse_unpushed(&self, starts: &[String], tips: &[&str]) -> Result<()> {
        let mut revisions: String = starts.iter().map(|start| format!("{start}\n")).collect();
        revisions.extend(tips.iter().map(|tip| format!("^{tip}\n")));
        let list = self.call("rev-list --oneline --ignore-missing --stdin").input(&revisions);
        let list = list.args(["--not", "--remotes", "--"]).text().await?;
        let commits: Vec<_> = list.lines().collect();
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
        )))
    }
}

impl PushTarget<'_> {
    /// Fails if the push would publish a commit that the user had made before the run `started`.
    /// `start_head` is the HEAD of the user's own checkout at that time.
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
        if starts.is_empty() || git.refuse_unpushed(&starts, &[]).await.is_ok() {
            return Ok(());
        }
        let listed = self.list("refs/heads/*").await?;
        let tips: Vec<_> = listed.lines().filter_map(|line| line.split('\t').next()).collect();
        let tips: Vec<_> = tips.into_iter().filter(|tip| !tip.starts_with("ref:")).collect();
        let fix = "push them yourself (or `git fetch`, if the remote has them) and resume, or \
                   resume with `--allow-unpushed`";
        let refused = git.refuse_unpushed(&starts, &tips).await;
        refused.map_err(|error| error.fix(fix).of_kind(FaultKind::Push))
    }

    /// The unpushed commits of the user's other git branches that a step has merged into this one.
    async fn merged_commits(&self, started: Timestamp) -> Result<Vec<String>> {
        let users = self.checkout.users_git();
        let of_runs = format!("*/{}", "[0-9a-f]".repeat(self.checkout.run_id().0.len()));
        let list = users.call("rev-list").arg(format!("--min-age={}", started.0 / 1000));
        let list = list.args([&self.branch, &of_runs].map(|it| format!("--exclude={it}")));
        let unpushed = list.args(["--branches", "--not", "--remotes", "--"]).text().await?;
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
