//! Gets a submodule's commits into the run's repository, from the user's copy or else from its URL.
//!
//! Each submodule has one bare repository there, which all the run's trees borrow objects from.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::DeclaredSubmodule;
use crate::git::object_links::{alternates_of, files_under, link_objects, link_or_copy};
use crate::git::worktree::{Worktree, lock_repository};
use crate::git::{Error, Git, Result, slug};
use crate::timer;

const READY_FILE: &str = "orchestra-ready";
const FETCH_TIMEOUT: Duration = Duration::from_secs(600);

/// Where one submodule may come from.
pub(super) struct Source {
    /// The git folder of the user's copy.
    pub local: Option<PathBuf>,
    pub url: Option<String>,
    /// Whether to fetch from `url` if `local` lacks the commit.
    pub may_fetch: bool,
}

impl Source {
    /// The user's own checkout, as the parent of the outermost submodules.
    pub async fn of_checkout(worktree: &Worktree) -> Self {
        let users = worktree.shared.at(&worktree.repo.checkout);
        let local = users.call("rev-parse --absolute-git-dir").text().await.ok();
        let url = match users.remote(None).await {
            Ok((_, address)) if address.contains(':') => address,
            Ok((_, address)) => users.cwd.join(address).display().to_string(),
            Err(_) => users.cwd.display().to_string(),
        };
        Self { local: local.map(PathBuf::from), url: Some(url), may_fetch: true }
    }

    /// The source of a submodule of this one. `folder` is its place in the user's checkout.
    pub async fn of_child(
        &self,
        git: &Git,
        folder: &Path,
        declared: Option<&DeclaredSubmodule>,
    ) -> Self {
        let link = git.at(Path::new("/")).with("GIT_DIR", folder.join(".git"));
        let linked = link.call("rev-parse --path-format=absolute --git-common-dir").text().await;
        let modules = self.local.as_ref().map(|it| it.join("modules"));
        // `git submodule deinit` empties the folder, and keeps the repository.
        let kept = modules.as_ref().zip(declared).map(|(modules, it)| modules.join(&it.name));
        let local = linked.ok().map(PathBuf::from).or(kept.filter(|it| it.join("HEAD").is_file()));
        let url = declared.and_then(|it| resolve_url(self.url.as_deref(), it.url.as_deref()?));
        // A user who has cloned some submodules has left out the others on purpose.
        let is_left_out =
            modules.is_some_and(|it| it.is_dir()) || declared.is_some_and(|it| it.is_optional);
        Self { may_fetch: local.is_some() || !is_left_out, local, url }
    }

    /// Makes the bare repository `store` hold `commit`.
    pub async fn provide(&self, worktree: &Worktree, store: &Path, commit: &str) -> Result<()> {
        fs::create_dir_all(store).map_err(Error::at(store))?;
        let _lock = lock_repository(store).await;
        let (git, stored) = (&worktree.shared, worktree.shared.of_repository(store));
        if store.join(READY_FILE).exists() && stored.resolve(commit).await?.is_some() {
            return Ok(());
        }
        init(git.at(store), "--bare".to_owned(), commit).await?;
        if let Some(local) = &self.local {
            copy_repository(git, local, store).await?;
        }
        fs::write(store.join(READY_FILE), "").map_err(Error::at(store))?;
        // The reason for a failed fetch is kept, so that only one of the run's trees waits for it.
        let failure = store.join(slug(&worktree.refs));
        if stored.resolve(commit).await?.is_some() {
            return Ok(());
        } else if let Ok(reason) = fs::read_to_string(&failure) {
            return Err(Error::new(reason));
        }
        let fetched = self.fetch(&stored, commit).await;
        if let Err(error) = &fetched {
            let _ = fs::write(failure, error.to_string());
        }
        fetched
    }

    async fn fetch(&self, stored: &Git, commit: &str) -> Result<()> {
        let Some(url) = self.url.as_ref().filter(|_| self.may_fetch) else {
            return Err(Error::new("your checkout has no copy of it"));
        };
        // As for `git submodule`, the URL comes from a file, so git allows only safe protocols.
        let git = stored.clone().with("GIT_PROTOCOL_FROM_USER", "0");
        let cancel = CancellationToken::new();
        let fetch = async {
            let commit_ref = format!("+{commit}:refs/remotes/origin/orchestra-base");
            for refspec in ["+refs/heads/*:refs/remotes/origin/*", &commit_ref] {
                let fetch =
                    git.call("fetch -q --no-recurse-submodules --").args([url.as_str(), refspec]);
                fetch.cancelled_by(&cancel).run().await?;
                if git.resolve(commit).await?.is_some() {
                    break;
                }
            }
            Ok(())
        };
        let deadline = async {
            timer::expiry(FETCH_TIMEOUT).await;
            cancel.cancel();
            std::future::pending().await
        };
        tokio::select! {
            fetched = fetch => fetched,
            never = deadline => never,
        }
    }
}

/// Creates a repository in the folder of `git`, with the hash function of the object id `like`.
pub(super) async fn init(git: Git, option: String, like: &str) -> Result<()> {
    let hash = if like.len() == 64 { "sha256" } else { "sha1" };
    let git = git.with("GIT_DEFAULT_HASH", hash).with("GIT_DEFAULT_REF_FORMAT", "files");
    git.call("init -q --template=").arg(option).run().await
}

/// Gives a new repository the objects of another.
async fn copy_repository(git: &Git, from: &Path, to: &Path) -> Result<()> {
    let own = from.join("objects");
    for objects in alternates_of(&own).iter().chain([&own]) {
        link_objects(objects, &to.join("objects"), &Vec::new)?;
    }
    copy_refs(git, from, to).await
}

/// Gives a new repository the tags, the remote-tracking branches and the LFS files of another.
pub(super) async fn copy_refs(git: &Git, from: &Path, to: &Path) -> Result<()> {
    let source = git.of_repository(from).with("GIT_WORK_TREE", from);
    let list = source.call("for-each-ref").arg("--format=%(objectname) %(refname)");
    let refs = list.args(["refs/remotes", "refs/tags"]).text().await?;
    if !refs.is_empty() {
        fs::write(to.join("packed-refs"), refs + "\n").map_err(Error::at(to))?;
    }
    if from.join("shallow").is_file() {
        fs::copy(from.join("shallow"), to.join("shallow")).map_err(Error::at(to))?;
    }
    for file in files_under(&from.join("lfs/objects")) {
        let [from, to] = [from, to].map(|git_dir| git_dir.join("lfs/objects").join(&file));
        to.parent().map_or(Ok(()), fs::create_dir_all).map_err(Error::at(&to))?;
        link_or_copy(&from, &to).map_err(Error::at(&to))?;
    }
    Ok(())
}

/// Resolves a URL that starts with `./` or `../` against the URL of the parent repository.
fn resolve_url(parent: Option<&str>, url: &str) -> Option<String> {
    if !url.starts_with("./") && !url.starts_with("../") {
        return Some(url.to_owned());
    }
    let (mut parent, mut rest, mut separator) = (parent?.trim_end_matches('/'), url, "/");
    while let Some((first @ ("." | ".."), after)) = rest.split_once('/') {
        if first == ".." {
            let at = parent.rfind(['/', ':'])?;
            (parent, separator) = (&parent[..at], &parent[at..=at]);
        }
        rest = after;
    }
    Some(format!("{parent}{separator}{rest}"))
}
