//! Keeps the run's git branch the same in the run's repository and in the user's.
//!
//! The user can commit to their copy at any time. Publishing therefore replaces only a commit that
//! the run put there itself, and anything else is first merged into the run.

use std::fs;
use std::path::{Path, PathBuf};

use super::run_repository::{exists, link_base, write_file};
use super::worktree::Worktree;
use super::{Error, Git, Result, Tree, merge};
use crate::model::RepoSnapshot;

/// The commit that the run last published. While the next is being published, a second line has
/// that one, so that the run recognizes either after a crash.
pub(super) const PUBLISHED_FILE: &str = "published";
/// The user's latest commit to the git branch, for as long as the branch contains it.
pub(super) const USER_COMMIT_FILE: &str = "user-commit";

/// The two copies of the git branch.
struct Tips {
    ours: String,
    /// `None` if the user's repository does not have the git branch.
    theirs: Option<String>,
    /// The user's worktree in which the git branch is checked out.
    checked_out_in: Option<PathBuf>,
}

impl Worktree {
    /// Git for the user's repository, and the git branch, if this worktree publishes one.
    pub(super) fn publishes_to(&self) -> Option<(Git, String)> {
        let git_dir = self.repo.user_git_dir.as_ref()?;
        let branch =
            self.branch().filter(|_| !self.repo.branch.is_empty() && exists(&self.repo))?;
        Some((self.shared.of_repository(git_dir), branch))
    }

    fn recorded(&self, file: &str) -> Vec<String> {
        let text = fs::read_to_string(self.repo.git_dir.join(file)).unwrap_or_default();
        text.lines().map(str::to_owned).collect()
    }

    fn record(&self, file: &str, commits: &[&str]) -> Result<()> {
        write_file(&self.repo.git_dir.join(file), &(commits.join("\n") + "\n"))
    }

    /// Whether the git branch has moved in the run's repository since it was published.
    pub(super) async fn has_unpublished_commits(&self) -> Result<bool> {
        let Some((_, branch)) = self.publishes_to() else { return Ok(false) };
        // This runs after each step, and reading the ref's file saves a process.
        let ours = match fs::read_to_string(self.repo.git_dir.join(&branch)) {
            Ok(text) => Some(text.trim_end().to_owned()),
            Err(_) => self.shared.resolve(&branch).await?,
        };
        Ok(ours.is_some_and(|ours| !self.is_published(&ours)))
    }

    async fn tips(&self, user: &Git, branch: &str) -> Result<Option<Tips>> {
        let listed = user.call("for-each-ref --format=%(objectname)%09%(worktreepath)").arg(branch);
        let (ours, listed) = tokio::try_join!(self.shared.resolve(branch), listed.text())?;
        let (theirs, path) = listed.split_once('\t').unzip();
        // Git does not know the checkout of a git folder that is kept elsewhere, as a submodule's is.
        let path = path
            .map(|it| if user.cwd == Path::new(it) { &self.repo.checkout } else { Path::new(it) });
        let checked_out_in = path.filter(|it| it.is_dir()).map(Path::to_owned);
        Ok(ours.map(|ours| Tips { ours, theirs: theirs.map(str::to_owned), checked_out_in }))
    }

    /// A commit of the user's that the run's copy of the git branch does not take into account.
    /// `was_rescued` means that the branch has been reset to a snapshot, which may predate the commit.
    async fn missing_commit(&self, tips: &Tips, was_rescued: bool) -> Result<Option<String>> {
        let wanted = match self.moved_by_user(tips) {
            Some(theirs) if *theirs == tips.ours => return Ok(None),
            Some(theirs) => {
                link_base(&self.repo)?;
                // The run has added nothing, so the user's version stands, even if it drops commits.
                if self.is_published(&tips.ours) {
                    return Ok(Some(theirs.clone()));
                }
                Some(theirs.clone())
            }
            None => self.recorded(USER_COMMIT_FILE).pop().filter(|_| was_rescued),
        };
        match wanted {
            Some(commit) if !self.shared.is_ancestor(&commit, &tips.ours).await? => {
                Ok(Some(commit))
            }
            _ => Ok(None),
        }
    }

    /// The tip of the user's copy, unless the run put it there.
    fn moved_by_user<'a>(&self, tips: &'a Tips) -> Option<&'a String> {
        tips.theirs.as_ref().filter(|theirs| !self.recorded(PUBLISHED_FILE).contains(theirs))
    }

    fn is_published(&self, commit: &str) -> bool {
        self.recorded(PUBLISHED_FILE) == [commit]
    }

    /// Moves the git branch in the user's repository to where it is in the run's. Returns a warning
    /// if that replaces a commit of the user's.
    pub(super) async fn publish(&self) -> Result<Option<String>> {
        let Some((user, branch)) = self.publishes_to() else { return Ok(None) };
        let Some(tips) = self.tips(&user, &branch).await? else { return Ok(None) };
        let Tips { ours, theirs, checked_out_in } = &tips;
        if let Some(commit) = self.missing_commit(&tips, false).await? {
            return if self.is_published(ours) { Ok(None) } else { Err(self.diverged(&commit)) };
        }
        if let Some(theirs) = self.moved_by_user(&tips) {
            self.record(USER_COMMIT_FILE, &[theirs])?;
        }
        let warning = self.keep_rewritten_commit(&user, ours).await?;
        if theirs.as_ref() != Some(ours) {
            user.fetch_objects(&self.repo.git_dir, &[ours]).await?;
            self.shared.publish_lfs_objects(&self.repo, &[ours]).await?;
            let both: Vec<_> = theirs.iter().chain([ours]).map(String::as_str).collect();
            self.record(PUBLISHED_FILE, &both)?;
            match checked_out_in {
                Some(checkout) => self.fast_forward(checkout, ours).await?,
                None => {
                    let old = theirs.as_deref().unwrap_or_default();
                    user.call("update-ref -m orchestra")
                        .args([branch.as_str(), ours, old])
                        .run()
                        .await?;
                }
            }
        }
        self.record(PUBLISHED_FILE, &[ours]).map(|()| warning)
    }

    /// A step may rewrite the user's commits along with the run's, as a squash does. The originals
    /// then get a ref in the user's repository.
    async fn keep_rewritten_commit(&self, user: &Git, tip: &str) -> Result<Option<String>> {
        let Some(commit) = self.recorded(USER_COMMIT_FILE).pop() else { return Ok(None) };
        if self.shared.is_ancestor(&commit, tip).await? {
            return Ok(None);
        }
        let name = format!("{}/yours/{}", self.refs, commit.get(..8).unwrap_or_default());
        user.fetch_objects(&self.repo.git_dir, &[&commit]).await?;
        user.set_ref(&name, &commit).await?;
        let _ = fs::remove_file(self.repo.git_dir.join(USER_COMMIT_FILE));
        let branch = &self.repo.branch;
        Ok(Some(format!(
            "your commits on {branch} have been rewritten; the originals are in {name}"
        )))
    }

    /// Gives the user's repository the remote-tracking ref that a push to `remote` has just set.
    pub(super) async fn publish_tracking_ref(&self, remote: &str) -> Result<()> {
        let Some((user, _)) = self.publishes_to() else { return Ok(()) };
        let name = format!("refs/remotes/{remote}/{}", self.repo.branch);
        let Some(commit) = self.shared.resolve(&name).await? else { return Ok(()) };
        user.fetch_objects(&self.repo.git_dir, &[&commit]).await?;
        user.set_ref(&name, &commit).await
    }

    /// Updates a checkout of the user's along with its git branch. If only the ref moved, their next
    /// commit would revert the run's work.
    async fn fast_forward(&self, checkout: &Path, commit: &str) -> Result<()> {
        let git = self.shared.at(checkout);
        let merge = git.call(
            "merge -q --ff-only --no-squash --no-autostash --no-overwrite-ignore \
             --no-verify-signatures",
        );
        merge.arg(commit).run().await.map_err(|error| {
            let message = format!(
                "{} is checked out in {}, and cannot be updated there ({error})",
                self.repo.branch,
                checkout.display()
            );
            Error::new(message).fix("switch to another git branch there, and resume")
        })
    }

    fn diverged(&self, commit: &str) -> Error {
        let message = format!(
            "{} has a commit of yours that is not merged with the run's work",
            self.repo.branch
        );
        let path = self.path.display();
        Error::new(message)
            .fix(format!("commit in {path}, run `git merge {commit}` there, and resume"))
    }

    /// The run's tip, and a commit that also has what the user has committed to their copy of the git
    /// branch. `None` if the run lacks nothing.
    pub(super) async fn tip_with_users_commits(
        &self,
        was_rescued: bool,
    ) -> Result<Option<[String; 2]>> {
        let Some((user, branch)) = self.publishes_to() else { return Ok(None) };
        let Some(tips) = self.tips(&user, &branch).await? else { return Ok(None) };
        let Some(theirs) = self.missing_commit(&tips, was_rescued).await? else { return Ok(None) };
        let (git, ours) = (&self.shared, tips.ours);
        if self.is_published(&ours) || git.is_ancestor(&ours, &theirs).await? {
            return Ok(Some([ours, theirs]));
        }
        let (tree, conflicts) = merge::commits(self, &ours, &theirs).await?;
        if !conflicts.is_empty() {
            return Err(self.diverged(&theirs));
        }
        let commit = git.call("commit-tree --no-gpg-sign").set(git.missing_identity().await?);
        let message = format!("Merge the commits that were added to {}\n", self.repo.branch);
        let merged =
            commit.args([&tree, "-p", &ours, "-p", &theirs]).input(&message).text().await?;
        Ok(Some([ours, merged]))
    }

    /// Brings the user's commits into the worktree, and keeps its uncommitted work. Returns whether
    /// there were any.
    async fn take_users_commits(
        &mut self,
        latest: Option<&RepoSnapshot>,
        was_rescued: bool,
    ) -> Result<bool> {
        let Some([old, new]) = self.tip_with_users_commits(was_rescued).await? else {
            return Ok(false);
        };
        let current = self.capture(latest).await?;
        // A step has left the git branch. The next commit returns to it, and takes them then.
        if current.head != old {
            return Ok(false);
        }
        let [before, after] = [&old, &new].map(|it| format!("{it}^{{tree}}"));
        let (files, conflicts) =
            merge::trees(self, [&before, &after, &current.files], "snapshot").await?;
        if !conflicts.is_empty() {
            return Err(self.diverged(&new));
        }
        let wanted = RepoSnapshot { head: new, files, staged: None, ..current.clone() };
        self.check_out(&current, &wanted).await.map(|()| true)
    }
}

impl Tree {
    /// Brings in what the user has committed to the run's git branches in their own repositories.
    /// Returns a notice for each branch that has changed.
    pub async fn take_users_commits(&mut self, was_rescued: bool) -> Result<Vec<String>> {
        let mut notices = Vec::new();
        for worktree in &mut self.worktrees {
            let latest = self.record.as_ref().and_then(|it| it.latest.get(&worktree.repo.name));
            if worktree.take_users_commits(latest, was_rescued).await? {
                let branch = &worktree.repo.branch;
                notices
                    .push(format!("{branch} has moved, and the run continues with your commits"));
            }
        }
        Ok(notices)
    }

    /// Publishes the git branches that have moved, and returns warnings.
    pub async fn publish(&self) -> Result<Vec<String>> {
        let mut results = Vec::new();
        for worktree in &self.worktrees {
            if worktree.has_unpublished_commits().await? {
                // One that fails must not hold back the others.
                results.push(worktree.publish().await);
            }
        }
        results.into_iter().filter_map(Result::transpose).collect()
    }

    /// Like [`Self::publish`], but also creates a git branch again that the user has deleted.
    pub async fn publish_all(&self) -> Result<Vec<String>> {
        let mut results = Vec::new();
        for worktree in &self.worktrees {
            results.push(worktree.publish().await);
        }
        results.into_iter().filter_map(Result::transpose).collect()
    }
}
