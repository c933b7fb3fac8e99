//! Moves a run's files between machines, as commits under private refs of the repository's remote.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::worktree::{Worktree, lock_repository};
use super::{Error, Git, Result, refs_of};
use crate::config::RepoSection;
use crate::model::{Repo, RunId, SnapshotRemote, WorkspaceLayout};

/// The delays between retries of a push.
const RETRY_DELAYS_SECONDS: [u64; 4] = [1, 2, 4, 8];
const FETCH: &str = "fetch -q --prune --no-tags --no-write-fetch-head --no-recurse-submodules";
const PUSH: &str = "push -q --no-verify --no-follow-tags --no-signed --recurse-submodules=no";

impl Git {
    /// Runs a command against a remote, with one retry after each of the delays.
    async fn sync_with_remote(
        &self,
        words: &str,
        address: &str,
        names: &[String],
        delays: &[u64],
    ) -> Result<String> {
        let (arguments, mut delays) = ([&[address.to_owned()], names].concat(), delays.iter());
        loop {
            let output = self
                .run_with_credentials(
                    words,
                    &arguments,
                    self.token_for(address),
                    &Default::default(),
                )
                .await?;
            match delays.next() {
                _ if output.code == 0 => return Ok(output.stdout),
                Some(&delay) => tokio::time::sleep(Duration::from_secs(delay)).await,
                None => {
                    return Err(output
                        .to_error()
                        .fix(format!("check this machine's access to {address}")));
                }
            }
        }
    }

    /// Pushes the seed commit that a worker starts from: the base, plus the included files that git
    /// does not ignore.
    pub async fn push_seed(
        &self,
        run: &RunId,
        repo: &mut Repo,
        section: Option<&RepoSection>,
    ) -> Result<()> {
        let git = self.at(&repo.checkout);
        let (_, address) = git.remote(section).await.map_err(|error| match error.is_no_remote() {
            true => error.fix("workers get its files from one: `git remote add origin URL`, or add `--workspace here` to run with no files"),
            false => error,
        })?;
        let address = if address.contains(':') {
            address
        } else {
            repo.checkout.join(address).display().to_string()
        };
        let mut seed = repo.base.clone();
        if !repo.borrowed.is_empty() {
            let scratch = tempfile::tempdir().map_err(Error::at(&std::env::temp_dir()))?;
            let git_with_scratch_index =
                git.clone().with("GIT_INDEX_FILE", scratch.path().join("index"));
            git_with_scratch_index.call("read-tree").arg(&repo.base).run().await?;
            git_with_scratch_index
                .call("update-index --add --remove -z --stdin")
                .input(&repo.borrowed.join("\0"))
                .run()
                .await?;
            seed = git
                .private_commit(
                    &git_with_scratch_index.call("write-tree").text().await?,
                    &[&repo.base],
                )
                .await?;
        }
        let refs = refs_of(run);
        git.sync_with_remote(PUSH, &address, &[format!("{seed}:{refs}/seed")], &[]).await?;
        repo.snapshot_remote =
            Some(SnapshotRemote { address: without_credentials(address), refs, seed });
        Ok(())
    }

    /// Fetches these commits into this machine's copy of the repository, under `home`, and returns
    /// that copy.
    pub async fn fetch_commits(&self, repo: &Repo, home: &Path, commits: &[&str]) -> Result<Repo> {
        let Some(SnapshotRemote { address, .. }) = &repo.snapshot_remote else {
            return Ok(repo.clone());
        };
        let git_dir = self.local_copy(address, home).await?;
        let git = self.of_repository(&git_dir);
        let _lock = lock_repository(&git_dir).await;
        let found =
            git.call("cat-file --batch-check").input(&(commits.join("\n") + "\n")).text().await?;
        let mut wanted: Vec<_> =
            found.lines().filter_map(|it| Some(it.strip_suffix(" missing")?.to_owned())).collect();
        if !wanted.is_empty() {
            // Also fetch the remote's branches, as a clone would. They tell the remote which
            // objects it need not send.
            wanted.extend(
                ["+refs/heads/*:refs/remotes/origin/*", "^refs/heads/orchestra/*"]
                    .map(str::to_owned),
            );
            git.sync_with_remote(FETCH, address, &wanted, &[]).await?;
        }
        let (is_private, user_git_dir) = (false, None);
        Ok(Repo { checkout: git_dir.clone(), git_dir, is_private, user_git_dir, ..repo.clone() })
    }

    async fn local_copy(&self, address: &str, home: &Path) -> Result<PathBuf> {
        let all = home.join("repositories");
        let path = all.join(format!("{}.git", &blake3::hash(address.as_bytes()).to_hex()[..16]));
        if !path.is_dir() {
            std::fs::create_dir_all(&all).map_err(Error::at(&all))?;
            // Create the repository in a temporary folder first, because several runs may need it
            // at once.
            let temporary = tempfile::tempdir_in(&all).map_err(Error::at(&all))?;
            let git = self.of_repository(temporary.path());
            git.call("init -q --bare").run().await?;
            // `fetch.unpackLimit` keeps each fetch as one pack, which arrives atomically. A commit
            // that is present then has all its files.
            for setting in [
                ["fetch.unpackLimit", "1"],
                ["protocol.version", "2"],
                ["remote.origin.url", address],
            ] {
                git.call("config --").args(setting).run().await?;
            }
            let _ = std::fs::rename(temporary.path(), &path);
        }
        path.canonicalize().map_err(Error::at(&path))
    }

    /// Removes a run's private refs from its remotes.
    pub async fn remove_remote_refs(&self, layout: &WorkspaceLayout, home: &Path) -> Result<()> {
        for SnapshotRemote { address, refs, .. } in
            layout.repos.iter().flat_map(|repo| &repo.snapshot_remote)
        {
            let git = self.of_repository(&self.local_copy(address, home).await?);
            let listed =
                git.sync_with_remote("ls-remote", address, &[format!("{refs}/*")], &[]).await?;
            let refspecs: Vec<_> = listed
                .lines()
                .filter_map(|it| Some(format!(":{}", it.split_once('\t')?.1)))
                .collect();
            for chunk in refspecs.chunks(500) {
                git.sync_with_remote(PUSH, address, chunk, &[]).await?;
            }
        }
        Ok(())
    }
}

/// Removes the user name and password from an HTTP address. Each machine has its own credentials,
/// and a run's log must hold none.
fn without_credentials(address: String) -> String {
    match reqwest::Url::parse(&address) {
        Ok(mut url) if url.scheme().starts_with("http") => {
            let _ = url.set_password(None).and(url.set_username(""));
            url.into()
        }
        _ => address,
    }
}

impl Worktree {
    /// Pushes a snapshot. Each owner of the run pushes to its own ref, so that a frozen owner
    /// cannot move its successor's.
    pub async fn push_snapshot(&self, commit: &str) -> Result<()> {
        let Some(SnapshotRemote { address, refs, seed }) = &self.repo.snapshot_remote else {
            return Ok(());
        };
        self.shared.refuse_secret_snapshot(commit, seed).await?;
        let refspec = format!("+{commit}:{refs}/{}-{:08x}", self.tree, self.owner_suffix);
        self.shared
            .sync_with_remote(PUSH, address, &[refspec], &RETRY_DELAYS_SECONDS)
            .await
            .map(drop)
    }

    /// Tells later owners that the run may have pushed this commit to its git branch.
    pub async fn publish_pushed_ref(&self, commit: &str) -> Result<()> {
        let Some(SnapshotRemote { address, refs, .. }) = &self.repo.snapshot_remote else {
            return Ok(());
        };
        let refspec = format!("{commit}:{refs}/pushed/{commit}");
        self.shared
            .sync_with_remote(PUSH, address, &[refspec], &RETRY_DELAYS_SECONDS)
            .await
            .map(drop)
    }
}

#[cfg(feature = "cluster")]
impl super::Workspace {
    /// Fetches the refs that record the run's pushes. Call this only when a worker takes the run,
    /// so that a frozen owner cannot mistake its successor's push for its own.
    pub async fn fetch_pushed_refs(&self) {
        for repo in &self.layout.repos {
            let Some(SnapshotRemote { address, refs, .. }) = &repo.snapshot_remote else {
                continue;
            };
            let wanted = format!("+{refs}/pushed/*:{}/pushed/*", refs_of(&self.run));
            let _lock = lock_repository(&repo.git_dir).await;
            // Ignore a failure: without these refs a later push is refused, and no work is lost.
            let _ = self
                .git
                .of_repository(&repo.git_dir)
                .sync_with_remote(FETCH, address, &[wanted], &[])
                .await;
        }
    }

    /// Removes the run's worktrees and refs from a worker. An item keeps its git branch, which
    /// belongs to a parent run that may be on this worker too.
    pub async fn remove_from_worker(&self, is_an_item: bool) -> Result<()> {
        if is_an_item {
            self.remove_worktrees().await?;
            for repo in &self.layout.repos {
                self.git.of_repository(&repo.git_dir).remove_refs_of(&self.run).await?;
            }
            return Ok(());
        }
        self.tree(crate::model::ScopeId::ROOT).lock().await.remove_stale_locks();
        self.remove_worktrees().await?;
        self.remove_refs().await
    }
}
