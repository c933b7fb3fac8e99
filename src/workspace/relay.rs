//! Moves a run's files between machines, as commits under private refs of the repository's remote.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::worktree::{Worktree, turn_at};
use super::{Error, Git, Result, Workspace, refs_of};
use crate::config::RepoSection;
use crate::model::{Layout, Relay, Repo, RunId};

/// Between tries at a remote.
const PAUSES: [u64; 4] = [1, 2, 4, 8];
const FETCH: &str = "fetch -q --prune --no-tags --no-write-fetch-head --no-recurse-submodules";
const PUSH: &str = "push -q --no-verify --no-follow-tags --no-signed --recurse-submodules=no";

impl Git {
    async fn relay(
        &self,
        words: &str,
        address: &str,
        names: &[String],
        pauses: &[u64],
    ) -> Result<String> {
        let (arguments, mut pauses) = ([&[address.to_owned()], names].concat(), pauses.iter());
        loop {
            let ran =
                self.reach(words, &arguments, self.token_for(address), &Default::default()).await?;
            match pauses.next() {
                _ if ran.code == 0 => return Ok(ran.stdout),
                Some(&pause) => tokio::time::sleep(Duration::from_secs(pause)).await,
                None => {
                    return Err(ran
                        .complaint()
                        .fix(format!("check this machine's access to {address}")));
                }
            }
        }
    }

    /// Pushes what a worker needs to begin: the base, and the borrowed files.
    pub async fn send_off(
        &self,
        run: &RunId,
        repo: &mut Repo,
        section: Option<&RepoSection>,
    ) -> Result<()> {
        let git = self.at(&repo.checkout);
        let (_, address) = git.remote(section).await.map_err(|error| match error.is_for_want_of_a_remote() {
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
            let own = git.clone().with("GIT_INDEX_FILE", scratch.path().join("index"));
            own.call("read-tree").arg(&repo.base).run().await?;
            own.call("update-index --add --remove -z --stdin")
                .input(&repo.borrowed.join("\0"))
                .run()
                .await?;
            seed = git.private_commit(&own.call("write-tree").text().await?, &[&repo.base]).await?;
        }
        let refs = refs_of(run);
        git.relay(PUSH, &address, &[format!("{seed}:{refs}/seed")], &[]).await?;
        repo.relay = Some(Relay { address: without_credentials(address), refs, seed });
        Ok(())
    }

    /// The repository as this machine has it, in a copy under `home` that holds these commits.
    pub async fn bring_near(&self, repo: &Repo, home: &Path, commits: &[&str]) -> Result<Repo> {
        let Some(Relay { address, .. }) = &repo.relay else { return Ok(repo.clone()) };
        let git_dir = self.copy_of(address, home).await?;
        let git = self.of_repository(&git_dir);
        let _turn = turn_at(&git_dir).await;
        let found =
            git.call("cat-file --batch-check").input(&(commits.join("\n") + "\n")).text().await?;
        let mut wanted: Vec<_> =
            found.lines().filter_map(|it| Some(it.strip_suffix(" missing")?.to_owned())).collect();
        if !wanted.is_empty() {
            // As a clone has them. They also tell the remote what need not be sent.
            wanted.extend(
                ["+refs/heads/*:refs/remotes/origin/*", "^refs/heads/orchestra/*"]
                    .map(str::to_owned),
            );
            git.relay(FETCH, address, &wanted, &[]).await?;
        }
        Ok(Repo { checkout: git_dir.clone(), git_dir, ..repo.clone() })
    }

    async fn copy_of(&self, address: &str, home: &Path) -> Result<PathBuf> {
        let all = home.join("repositories");
        let path = all.join(format!("{}.git", &blake3::hash(address.as_bytes()).to_hex()[..16]));
        if !path.is_dir() {
            std::fs::create_dir_all(&all).map_err(Error::at(&all))?;
            // Under another name first, because several runs may need it at once.
            let draft = tempfile::tempdir_in(&all).map_err(Error::at(&all))?;
            let git = self.of_repository(draft.path());
            git.call("init -q --bare").run().await?;
            // A pack arrives whole or not at all, so a commit that is there has all its files.
            for setting in [
                ["fetch.unpackLimit", "1"],
                ["protocol.version", "2"],
                ["remote.origin.url", address],
            ] {
                git.call("config --").args(setting).run().await?;
            }
            let _ = std::fs::rename(draft.path(), &path);
        }
        path.canonicalize().map_err(Error::at(&path))
    }

    /// Removes a run's private refs from its remotes.
    pub async fn withdraw(&self, layout: &Layout, home: &Path) -> Result<()> {
        for Relay { address, refs, .. } in layout.repos.iter().flat_map(|repo| &repo.relay) {
            let git = self.of_repository(&self.copy_of(address, home).await?);
            let listed = git.relay("ls-remote", address, &[format!("{refs}/*")], &[]).await?;
            let orders: Vec<_> = listed
                .lines()
                .filter_map(|it| Some(format!(":{}", it.split_once('\t')?.1)))
                .collect();
            for some in orders.chunks(500) {
                git.relay(PUSH, address, some, &[]).await?;
            }
        }
        Ok(())
    }
}

/// Each machine has its own, and a run's record holds none.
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
    /// Each holder has refs of its own, so that one which was frozen cannot move another's.
    pub async fn send(&self, commit: &str) -> Result<()> {
        let Some(Relay { address, refs, .. }) = &self.repo.relay else { return Ok(()) };
        let order = format!("+{commit}:{refs}/{}-{:08x}", self.tree, self.claim);
        self.shared.relay(PUSH, address, &[order], &PAUSES).await.map(drop)
    }

    /// Tells later holders that the run may have pushed this commit to its branch.
    pub async fn send_note_of_a_push(&self, commit: &str) -> Result<()> {
        let Some(Relay { address, refs, .. }) = &self.repo.relay else { return Ok(()) };
        let order = format!("{commit}:{refs}/pushed/{commit}");
        self.shared.relay(PUSH, address, &[order], &PAUSES).await.map(drop)
    }
}

impl Workspace {
    /// Only at the start of a shift, so that a holder that was frozen cannot take a later one's push for its own.
    pub async fn fetch_notes_of_pushes(&self) {
        for repo in &self.layout.repos {
            let Some(Relay { address, refs, .. }) = &repo.relay else { continue };
            let wanted = format!("+{refs}/pushed/*:{}/pushed/*", refs_of(&self.run));
            let _turn = turn_at(&repo.git_dir).await;
            // Without them a push is refused, and nothing is lost.
            let _ =
                self.git.of_repository(&repo.git_dir).relay(FETCH, address, &[wanted], &[]).await;
        }
    }

    /// Leaves nothing of the run on a worker. An item's branch is its parent's, which may be here too.
    pub async fn vacate(&self, is_an_item: bool) -> Result<()> {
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
