//! Creates, finds and removes one worktree of one repository.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::exact::SnapshotCache;
use super::run_repository::{attach_worktree, remove_folder, use_steps_git_dir};
use super::snapshot::IndexCache;
use super::{Error, Git, Result, include, merge};
use crate::model::{Repo, RepoSnapshot, ScopeId, UnmarkedConflicts};

/// Marker files. They are in the worktree's git folder, so that they are removed with it.
pub(super) const CREATED_MARKER: &str = "orchestra-made";
const SET_UP_MARKER: &str = "orchestra-set-up";

pub(super) struct Worktree {
    pub repo: Repo,
    pub tree: ScopeId,
    pub path: PathBuf,
    /// The prefix of the run's private refs.
    pub refs: String,
    /// Git for the repository's objects and refs, which all its worktrees share.
    pub shared: Git,
    /// The worktree's own git folder, `worktrees/NAME` in the repository, once it has been found.
    admin_folder: Option<PathBuf>,
    pub index: IndexCache,
    pub cache: SnapshotCache,
    /// `ORCHESTRA_HOME`, which snapshots leave out if it is inside the worktree.
    pub home: PathBuf,
    /// The conflicts without markers, as of the last capture or checkout.
    pub conflicts: UnmarkedConflicts,
    /// A random suffix that distinguishes this owner's refs on the remote from those of the run's
    /// other owners.
    pub owner_suffix: u32,
}

impl Worktree {
    pub fn new(git: &Git, repo: &Repo, tree: ScopeId, path: PathBuf, refs: String) -> Self {
        let (shared, repo) = (git.of_repository(&repo.git_dir), repo.clone());
        Self {
            repo,
            tree,
            path,
            refs,
            shared,
            admin_folder: None,
            index: IndexCache::default(),
            cache: SnapshotCache::default(),
            home: PathBuf::new(),
            conflicts: UnmarkedConflicts::new(),
            owner_suffix: fastrand::u32(..),
        }
    }

    /// The worktree's git branch. Only the run's own tree has one; the others have a detached HEAD.
    pub fn branch(&self) -> Option<String> {
        (self.tree == ScopeId::ROOT && !self.is_user_folder())
            .then(|| format!("refs/heads/{}", self.repo.branch))
    }

    /// Whether this is the user's own folder, which is never made, reset or removed.
    pub fn is_user_folder(&self) -> bool {
        self.path == self.repo.checkout
    }

    pub fn admin_folder(&self) -> Result<&Path> {
        self.admin_folder
            .as_deref()
            .ok_or_else(|| Error::new(format!("the worktree {} is gone", self.path.display())))
    }

    /// Git for this worktree. The folders are named explicitly, so that a step cannot redirect git
    /// by changing `.git`.
    pub fn git(&self) -> Result<Git> {
        Ok(self
            .shared
            .at(&self.path)
            .with("GIT_DIR", self.admin_folder()?)
            .with("GIT_COMMON_DIR", &self.repo.git_dir)
            .with("GIT_WORK_TREE", &self.path))
    }

    /// Whether the worktree is complete and on disk. Also repairs a `.git` file that a step has
    /// removed or changed.
    pub fn is_in_place(&mut self) -> bool {
        if self.is_user_folder() {
            return true;
        }
        let link = self.path.join(".git");
        // A sandboxed step can empty the folder, though it cannot remove it.
        if self.admin_folder.as_ref().is_none_or(|it| !it.join("gitdir").is_file()) {
            let all =
                self.repo.git_dir.join("worktrees").read_dir().into_iter().flatten().flatten();
            let is_ours = |admin_folder: &PathBuf| {
                fs::read_to_string(admin_folder.join("gitdir"))
                    .is_ok_and(|it| Path::new(it.trim_end()) == link)
            };
            self.admin_folder = all.map(|entry| entry.path()).find(is_ours);
        }
        let Some(admin_folder) = self
            .admin_folder
            .as_ref()
            .filter(|it| it.join(CREATED_MARKER).exists() && self.path.is_dir())
        else {
            return false;
        };
        let _ = use_steps_git_dir(&self.repo, admin_folder);
        let expected = format!("gitdir: {}\n", admin_folder.display());
        if fs::read_to_string(&link).ok().as_ref() != Some(&expected) {
            if link.is_dir() {
                let _ = fs::rename(&link, backup_path(&self.path));
            }
            let _ = fs::remove_file(&link);
            let _ = fs::write(&link, expected);
        }
        true
    }

    pub fn is_set_up(&self) -> bool {
        self.admin_folder().is_ok_and(|admin_folder| admin_folder.join(SET_UP_MARKER).exists())
    }

    pub fn mark_set_up(&self) -> Result<()> {
        self.mark(SET_UP_MARKER)
    }

    fn mark(&self, name: &str) -> Result<()> {
        let path = self.admin_folder()?.join(name);
        File::create(&path).and_then(|file| file.sync_all()).map_err(Error::at(&path))
    }

    /// Creates the worktree from a snapshot, or else from the run's base. Returns warnings for the
    /// user.
    pub async fn make(&mut self, from: Option<&RepoSnapshot>) -> Result<Vec<String>> {
        let mut warnings = Vec::new();
        // Move the folder aside if git no longer knows it as a worktree, because it may hold a
        // person's work.
        if self.admin_folder.is_none()
            && self.path.read_dir().is_ok_and(|mut it| it.next().is_some())
        {
            let backup_path = backup_path(&self.path);
            fs::rename(&self.path, &backup_path).map_err(Error::at(&self.path))?;
            warnings.push(format!(
                "git had forgotten the worktree, whose files are now in {}",
                backup_path.display()
            ));
        }
        self.remove().await?;
        self.shared.create_repository(&self.repo).await?;
        let base = &self.repo.base;
        let mut wanted = from.cloned().unwrap_or_else(|| RepoSnapshot {
            head: base.clone(),
            files: self.repo.snapshot_remote.as_ref().map_or(base, |it| &it.seed).clone(),
            ..RepoSnapshot::default()
        });
        let start = match self.branch() {
            Some(branch) => {
                warnings.extend(self.catch_up_with_branch(&branch, &mut wanted).await?);
                vec![self.repo.branch.clone()]
            }
            None => vec!["--detach".to_owned(), wanted.head.clone()],
        };
        {
            let _lock = lock_repository(&self.repo.git_dir).await;
            let add = self
                .shared
                .call("worktree add -q --no-checkout")
                .set([("worktree.useRelativePaths", "false")]);
            add.path(&self.path).args(start).run().await?;
        }
        self.is_in_place();
        attach_worktree(&self.repo, self.admin_folder()?)?;
        let git = self.git()?;
        if self.repo.has_exact_snapshots {
            self.fill_from(&wanted).await?;
        } else {
            git.call("read-tree --reset -u --no-recurse-submodules")
                .arg(&wanted.files)
                .run()
                .await?;
        }
        self.set_index(&wanted).await?;
        if self.repo.has_exact_snapshots && self.repo.git_dir.join("info/sparse-checkout").exists()
        {
            // Otherwise git would take the files that the user's checkout leaves out for deleted.
            let _ = git.call("sparse-checkout reapply").run().await;
        }
        self.set_conflicts(wanted.conflicts.clone()).await?;
        for folder in wanted.empty.iter().map(Path::new).chain([&*self.repo.prefix]) {
            fs::create_dir_all(self.path.join(folder)).map_err(Error::at(folder))?;
        }
        warnings.extend(self.check_out_submodules(None, &wanted).await?);
        if self.repo.snapshot_remote.is_none() {
            self.copy_ignored_hooks().await?;
            include::copy_in(&self.shared, &self.repo, &self.path, from.is_none()).await?;
        }
        if !self.repo.has_exact_snapshots {
            self.fill_from(&wanted).await?;
        }
        if let Some(saved) = from
            && self.repo.snapshot_remote.is_some()
        {
            self.set_snapshot_ref(saved).await?;
        }
        warnings.extend(self.publish().await?);
        self.mark(CREATED_MARKER).map(|()| warnings)
    }

    /// Creates the run's git branch, or merges in what a person has committed to it since the
    /// snapshot.
    async fn catch_up_with_branch(
        &self,
        branch: &str,
        wanted: &mut RepoSnapshot,
    ) -> Result<Option<String>> {
        if let Some([_, merged]) = self.tip_with_users_commits(false).await? {
            self.shared.set_ref(branch, &merged).await?;
        }
        let Some(tip) = self.shared.resolve(branch).await? else {
            return self.shared.set_ref(branch, &wanted.head).await.map(|()| None);
        };
        if tip == wanted.head {
            return Ok(None);
        }
        let [before, after] = [&wanted.head, &tip].map(|it| format!("{it}^{{tree}}"));
        let (files, conflicts) =
            merge::trees(self, [&before, &after, &wanted.files], "snapshot").await?;
        let warning = (!conflicts.is_empty()).then(|| {
            format!(
                "{} has moved, and is taken as it stands; the run's uncommitted work is in the \
                 snapshot {}",
                self.repo.branch, wanted.commit
            )
        });
        (wanted.files, wanted.staged) = (if warning.is_some() { after } else { files }, None);
        wanted.head = tip;
        Ok(warning)
    }

    /// Removes the worktree. `git worktree prune` is not used, because it would also remove the
    /// user's own worktrees on an unmounted disk.
    pub async fn remove(&mut self) -> Result<()> {
        if self.is_user_folder() {
            return Ok(());
        }
        self.is_in_place();
        remove_folder(&self.path)?;
        if let Some(admin_folder) = self.admin_folder.take() {
            let _lock = lock_repository(&self.repo.git_dir).await;
            remove_folder(&admin_folder)?;
        }
        (self.index, self.cache) = Default::default();
        Ok(())
    }

    /// Moves HEAD to a commit and back onto the run's git branch, because a step may have switched
    /// to one of the user's.
    pub async fn move_head(&self, commit: &str) -> Result<()> {
        let git = self.git()?;
        match self.branch() {
            Some(branch) => {
                git.set_ref(&branch, commit).await?;
                git.call("symbolic-ref HEAD").arg(branch).run().await
            }
            None => git.call("update-ref --no-deref HEAD").arg(commit).run().await,
        }
    }

    pub async fn set_index(&self, saved: &RepoSnapshot) -> Result<()> {
        self.git()?
            .call("read-tree --reset")
            .arg(saved.staged.as_ref().unwrap_or(&saved.head))
            .run()
            .await
    }

    /// The folders that git must write to commit in this worktree. In a repository that the run
    /// shares with others, hooks, settings and other git branches are excluded.
    pub fn writable_for_git(&self) -> Vec<PathBuf> {
        if self.is_user_folder() {
            let has_git = self.repo.user_git_dir.is_some() && self.path.join(".git").exists();
            return if has_git { super::writable_for_git(&self.path) } else { Vec::new() };
        }
        if self.repo.is_private {
            return [self.repo.steps_git_dir()]
                .into_iter()
                .chain(self.admin_folder.clone())
                .collect();
        }
        let shared = &self.repo.git_dir;
        let stores = ["objects", "lfs", "rr-cache", "reftable"].map(|name| shared.join(name));
        let mut writable: Vec<_> = stores.into_iter().chain(self.admin_folder.clone()).collect();
        let has_ref_files = !shared.join("reftable").exists();
        if has_ref_files
            && let Some(branch) = self.branch()
            && let Some(ref_folder) = Path::new(&branch).parent()
        {
            for folder in [shared.join("logs").join(ref_folder), shared.join(ref_folder)] {
                // Packing refs removes these folders, and a sandbox rule needs its folder to exist.
                let _ = fs::create_dir_all(&folder);
                writable.push(folder);
            }
        }
        writable
    }

    /// Removes the marker refs of a finished cherry-pick, revert or rebase. In the sandbox, git
    /// cannot delete them if `packed-refs` is shared, because it cannot lock that. Git does remove
    /// `MERGE_MSG`, which shows that the operation is over.
    pub fn remove_stale_markers(&self) {
        if self.repo.is_private {
            return;
        }
        let Ok(admin_folder) = self.admin_folder() else { return };
        if !["MERGE_MSG", "rebase-merge", "rebase-apply"]
            .iter()
            .any(|it| admin_folder.join(it).exists())
        {
            for marker in ["CHERRY_PICK_HEAD", "REVERT_HEAD", "REBASE_HEAD", "AUTO_MERGE"] {
                let _ = fs::remove_file(admin_folder.join(marker));
            }
        }
    }
}

/// Locks the repository until the file is dropped. Git fails if it meets a worktree that another
/// process is adding or removing.
pub(super) async fn lock_repository(git_dir: &Path) -> Option<File> {
    let folder = File::open(git_dir).ok()?;
    while let Err(fs::TryLockError::WouldBlock) = folder.try_lock() {
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    Some(folder)
}

/// A path to move files to. It is outside the run's folders, so that `cleanup` keeps it.
fn backup_path(worktree: &Path) -> PathBuf {
    let mut name = worktree.parent().unwrap_or(worktree).as_os_str().to_owned();
    name.push(format!(".kept-{:04x}", fastrand::u16(..)));
    name.into()
}
