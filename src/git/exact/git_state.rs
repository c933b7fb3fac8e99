//! Reads a worktree's HEAD and index for an exact snapshot, and moves the user's after a join.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::contents::entries;
use super::stat_cache::FileStat;
use crate::git::run_repository::link_base;
use crate::git::worktree::Worktree;
use crate::git::{Error, Git, Result, writable_for_git};
use crate::model::RepoSnapshot;

#[derive(Clone, Default)]
pub(super) struct UserGitState {
    /// The stamps of the files that hold HEAD and the index. Empty until they have been read.
    stamps: Vec<FileStat>,
    head: String,
    /// The digest of the index's entries, and their git tree.
    entries: Option<blake3::Hash>,
    staged: Option<String>,
    pub tracked: Arc<BTreeSet<PathBuf>>,
    pub exclude_files: Vec<PathBuf>,
}

impl Git {
    /// The files of patterns that apply to a whole repository, whose git folder is `git_dir`.
    pub(in crate::git) async fn exclude_files(&self, git_dir: Option<&Path>) -> Vec<PathBuf> {
        let named = self.call("config --type=path --get core.excludesFile").optional_text().await;
        let default = || {
            let config = std::env::var_os("XDG_CONFIG_HOME").filter(|it| !it.is_empty());
            let config = config.map(PathBuf::from);
            Some(config.or(std::env::home_dir().map(|it| it.join(".config")))?.join("git/ignore"))
        };
        let global = named.ok().flatten().map(PathBuf::from).or_else(default);
        global.into_iter().chain(git_dir.map(|it| it.join("info/exclude"))).collect()
    }
}

impl Worktree {
    /// The common git folder and the worktree's own. `None` if the user's folder has none.
    fn git_folders(&self) -> Option<[PathBuf; 2]> {
        if !self.is_user_folder() {
            return Some([self.repo.steps_git_dir(), self.admin_folder().ok()?.to_owned()]);
        }
        self.repo.user_git_dir.as_ref().filter(|_| self.path.join(".git").exists())?;
        let folders = writable_for_git(&self.path);
        Some([folders.first()?.clone(), folders.last()?.clone()])
    }

    /// Git for the repository that the worktree's own HEAD and index are in.
    pub(super) fn own_git(&self) -> Option<Git> {
        if !self.is_user_folder() {
            return self.git().ok();
        }
        let [_, own] = self.git_folders()?;
        Some(self.shared.at(&self.path).with("GIT_DIR", own).with("GIT_WORK_TREE", &self.path))
    }

    fn git_stamps(&self) -> Vec<FileStat> {
        let Some([common, own]) = self.git_folders() else { return vec![FileStat::default()] };
        let head = fs::read_to_string(own.join("HEAD")).unwrap_or_default();
        let branch = head.trim_end().strip_prefix("ref: ").unwrap_or("HEAD");
        let own = ["HEAD", "index", "reftable/tables.list"].map(|name| own.join(name));
        let common = [branch, "packed-refs", "reftable/tables.list"].map(|name| common.join(name));
        let stamp =
            |path: &PathBuf| path.metadata().map(|it| FileStat::of(&it)).unwrap_or_default();
        own.iter().chain(&common).map(stamp).collect()
    }

    /// Returns HEAD, and the index as a git tree. If the repository is missing or damaged, HEAD
    /// stays what it was.
    pub(super) async fn read_git_state(
        &mut self,
        earlier: Option<&RepoSnapshot>,
    ) -> Result<(String, Option<String>)> {
        if !self.is_user_folder() {
            self.admin_folder()?;
        }
        let stamps = self.git_stamps();
        if stamps != self.cache.git.stamps {
            let mut state = self.cache.git.clone();
            if state.stamps.is_empty() {
                state.exclude_files = self.shared.exclude_files(Some(&self.repo.git_dir)).await;
                state.head.clone_from(earlier.map_or(&self.repo.base, |it| &it.head));
            }
            match self.own_git() {
                Some(git) => self.read_head_and_index(&git, &mut state).await?,
                None => (state.entries, state.staged) = (None, None),
            }
            // A worktree for a parallel branch or a fork needs a commit to start from.
            if state.head.is_empty() {
                let empty = self.shared.call("mktree").text().await?;
                state.head = self.shared.private_commit(&empty, &[]).await?;
            }
            self.cache.git = UserGitState { stamps, ..state };
        }
        Ok((self.cache.git.head.clone(), self.cache.git.staged.clone()))
    }

    async fn read_head_and_index(&self, git: &Git, state: &mut UserGitState) -> Result<()> {
        let (head, listing) =
            tokio::join!(git.resolve("HEAD"), git.call("ls-files -z --stage").bytes());
        let head = head.ok().flatten().unwrap_or_else(|| state.head.clone());
        let digest = listing.as_ref().ok().map(|it| blake3::hash(it));
        if self.is_user_folder() && (head != state.head || digest != state.entries) {
            link_base(&self.repo)?;
        }
        state.head = head;
        if digest != state.entries {
            (state.entries, state.staged) = (digest, None);
            if let Ok(listing) = listing {
                state.tracked = Arc::new(entries(&listing).map(|(_, path)| path).collect());
                state.staged = self.tree_of_index(&listing).await.ok();
            }
        }
        Ok(())
    }

    /// Writes an index's entries as a git tree in the run's repository. Fails if one is unmerged.
    async fn tree_of_index(&self, listing: &[u8]) -> Result<String> {
        let git_dir = &self.repo.git_dir;
        let folder = tempfile::tempdir_in(git_dir).map_err(Error::at(git_dir))?;
        let git = self.shared.clone().with("GIT_INDEX_FILE", folder.path().join("index"));
        let settings = [("core.splitIndex", "false"), ("core.sparseCheckout", "false")];
        git.call("update-index -z --index-info").set(settings).input_bytes(listing).run().await?;
        git.call("write-tree --missing-ok").set(settings).text().await
    }

    /// Brings the commits of parallel branches onto the user's git branch, where they would be
    /// without isolation.
    pub async fn move_user_head(&self, old: &str, new: &str) -> Result<()> {
        let Some(user) = self.own_git().filter(|_| old != new) else { return Ok(()) };
        user.fetch_objects(&self.repo.git_dir, &[new]).await?;
        self.shared.publish_lfs_objects(&self.repo, &[new]).await?;
        user.move_head_and_index(old, new).await
    }
}

impl Git {
    /// Changes no file. What is staged in other files than those of the commits stays staged.
    pub(super) async fn move_head_and_index(&self, old: &str, new: &str) -> Result<()> {
        let changed = self.call("diff-tree -r -z --name-only --no-renames");
        let changed = changed.args([old, new]).bytes().await?;
        if !changed.is_empty() {
            let git = self.clone().with("GIT_LITERAL_PATHSPECS", "1");
            let reset = git.call("reset -q --pathspec-from-file=- --pathspec-file-nul");
            reset.arg(new).input_bytes(&changed).run().await?;
        }
        let expected = if self.resolve("HEAD").await?.is_some() { old } else { "" };
        self.call("update-ref -m orchestra HEAD").args([new, expected]).run().await
    }
}
