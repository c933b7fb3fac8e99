//! One worktree of one repository: making it, finding it again, and removing it.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::snapshot::Index;
use super::{Error, Git, Result, include, merge};
use crate::model::{Repo, Saved, ScopeId};

/// In git's own folder for the worktree, so that they go when it does.
const MADE: &str = "orchestra-made";
const SET_UP: &str = "orchestra-set-up";

pub(super) struct Worktree {
    pub repo: Repo,
    pub tree: ScopeId,
    pub path: PathBuf,
    /// The run's private refs.
    pub refs: String,
    /// For objects and refs.
    pub shared: Git,
    /// Git's own folder for it, once that has been found.
    admin: Option<PathBuf>,
    pub index: Index,
    /// Tells its refs on a relay from those of the run's other holders.
    pub claim: u32,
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
            admin: None,
            index: Index::default(),
            claim: fastrand::u32(..),
        }
    }

    /// Only the run's own tree is on a branch.
    pub fn branch(&self) -> Option<String> {
        (self.tree == ScopeId::ROOT).then(|| format!("refs/heads/{}", self.repo.branch))
    }

    pub fn admin(&self) -> Result<&Path> {
        self.admin
            .as_deref()
            .ok_or_else(|| Error::new(format!("the worktree {} is gone", self.path.display())))
    }

    /// Named outright, so that nothing a step has done to `.git` can lead git elsewhere.
    pub fn git(&self) -> Result<Git> {
        Ok(self
            .shared
            .at(&self.path)
            .with("GIT_DIR", self.admin()?)
            .with("GIT_COMMON_DIR", &self.repo.git_dir)
            .with("GIT_WORK_TREE", &self.path))
    }

    /// Whether it is whole, and on disk. It mends a `.git` file that a step has removed or changed.
    pub fn is_in_place(&mut self) -> bool {
        let link = self.path.join(".git");
        if self.admin.as_ref().is_none_or(|admin| !admin.is_dir()) {
            let all =
                self.repo.git_dir.join("worktrees").read_dir().into_iter().flatten().flatten();
            let is_ours = |admin: &PathBuf| {
                fs::read_to_string(admin.join("gitdir"))
                    .is_ok_and(|it| Path::new(it.trim_end()) == link)
            };
            self.admin = all.map(|entry| entry.path()).find(is_ours);
        }
        let Some(admin) =
            self.admin.as_ref().filter(|it| it.join(MADE).exists() && self.path.is_dir())
        else {
            return false;
        };
        let expected = format!("gitdir: {}\n", admin.display());
        if fs::read_to_string(&link).ok().as_ref() != Some(&expected) {
            if link.is_dir() {
                let _ = fs::rename(&link, aside(&self.path));
            }
            let _ = fs::remove_file(&link);
            let _ = fs::write(&link, expected);
        }
        true
    }

    pub fn is_set_up(&self) -> bool {
        self.admin().is_ok_and(|admin| admin.join(SET_UP).exists())
    }

    pub fn mark_set_up(&self) -> Result<()> {
        self.mark(SET_UP)
    }

    fn mark(&self, name: &str) -> Result<()> {
        let path = self.admin()?.join(name);
        File::create(&path).and_then(|file| file.sync_all()).map_err(Error::at(&path))
    }

    /// From a snapshot, or else from the run's base. Returns what the user should know of it.
    pub async fn make(&mut self, from: Option<&Saved>) -> Result<Vec<String>> {
        let mut remarks = Vec::new();
        // Files that git no longer knows as a worktree may hold a person's work.
        if self.admin.is_none() && self.path.read_dir().is_ok_and(|mut it| it.next().is_some()) {
            let aside = aside(&self.path);
            fs::rename(&self.path, &aside).map_err(Error::at(&self.path))?;
            remarks.push(format!(
                "git had forgotten the worktree, whose files are now in {}",
                aside.display()
            ));
        }
        self.remove().await?;
        let base = &self.repo.base;
        let mut wanted = from.cloned().unwrap_or_else(|| Saved {
            head: base.clone(),
            files: self.repo.relay.as_ref().map_or(base, |it| &it.seed).clone(),
            ..Saved::default()
        });
        let start = match self.branch() {
            Some(branch) => {
                remarks.extend(self.follow_the_branch(&branch, &mut wanted).await?);
                vec![self.repo.branch.clone()]
            }
            None => vec!["--detach".to_owned(), wanted.head.clone()],
        };
        {
            let _turn = turn_at(&self.repo.git_dir).await;
            let add = self
                .shared
                .call("worktree add -q --no-checkout")
                .set([("worktree.useRelativePaths", "false")]);
            add.path(&self.path).args(start).run().await?;
        }
        self.is_in_place();
        let git = self.git()?;
        git.call("read-tree --reset -u --no-recurse-submodules").arg(&wanted.files).run().await?;
        self.set_index(&wanted).await?;
        for folder in wanted.empty.iter().map(Path::new).chain([&*self.repo.prefix]) {
            fs::create_dir_all(self.path.join(folder)).map_err(Error::at(folder))?;
        }
        if self.repo.relay.is_none() {
            include::copy_in(&self.shared, &self.repo, &self.path, from.is_none()).await?;
        }
        if let Some(saved) = from.filter(|_| self.repo.relay.is_some()) {
            self.note(saved).await?;
        }
        self.mark(MADE).map(|()| remarks)
    }

    /// Makes the branch, or takes in what a person has committed to it since the snapshot.
    async fn follow_the_branch(&self, branch: &str, wanted: &mut Saved) -> Result<Option<String>> {
        let Some(tip) = self.shared.resolve(branch).await? else {
            return self.shared.set_ref(branch, &wanted.head).await.map(|()| None);
        };
        if tip == wanted.head {
            return Ok(None);
        }
        let [before, after] = [&wanted.head, &tip].map(|it| format!("{it}^{{tree}}"));
        let (files, conflicts) =
            merge::trees(self, [&before, &after, &wanted.files], "snapshot").await?;
        let remark = (!conflicts.is_empty()).then(|| {
            format!(
                "{} has moved, and is taken as it stands; the run's uncommitted work is in the \
                 snapshot {}",
                self.repo.branch, wanted.commit
            )
        });
        (wanted.files, wanted.staged) = (if remark.is_some() { after } else { files }, None);
        wanted.head = tip;
        Ok(remark)
    }

    /// Never by `git worktree prune`, which would take the user's own that are on an absent disk.
    pub async fn remove(&mut self) -> Result<()> {
        self.is_in_place();
        if self.path.exists() {
            fs::remove_dir_all(&self.path).map_err(Error::at(&self.path))?;
        }
        if let Some(admin) = self.admin.take() {
            let _turn = turn_at(&self.repo.git_dir).await;
            fs::remove_dir_all(&admin).map_err(Error::at(&admin))?;
        }
        self.index = Index::default();
        Ok(())
    }

    /// Puts HEAD at a commit, and on the run's branch: a step may have left it on one of the user's.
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

    pub async fn set_index(&self, saved: &Saved) -> Result<()> {
        self.git()?
            .call("read-tree --reset")
            .arg(saved.staged.as_ref().unwrap_or(&saved.head))
            .run()
            .await
    }

    /// What git must write for a commit in this worktree: not the hooks, the settings or other branches.
    pub fn writable_for_git(&self) -> Vec<PathBuf> {
        let shared = &self.repo.git_dir;
        let own_branches = self.branch().and_then(|it| Some(Path::new(&it).parent()?.to_owned()));
        let has_ref_files = !shared.join("reftable").exists();
        let own_branches = own_branches.filter(|_| has_ref_files).into_iter();
        let own_branches =
            own_branches.flat_map(|it| [shared.join("logs").join(&it), shared.join(it)]);
        // Packing refs removes these folders, and a rule needs its folder to exist.
        let own_branches = own_branches.inspect(|folder| _ = fs::create_dir_all(folder));
        let stores = ["objects", "lfs", "rr-cache", "reftable"].map(|name| shared.join(name));
        stores.into_iter().chain(self.admin.clone()).chain(own_branches).collect()
    }

    /// In the sandbox git cannot lock the shared `packed-refs`, and so cannot delete even the
    /// worktree's own markers. It does remove `MERGE_MSG` once a pick is over.
    pub fn clear_up_after_git(&self) {
        let Ok(admin) = self.admin() else { return };
        if !["MERGE_MSG", "rebase-merge", "rebase-apply"].iter().any(|it| admin.join(it).exists()) {
            for marker in ["CHERRY_PICK_HEAD", "REVERT_HEAD", "REBASE_HEAD", "AUTO_MERGE"] {
                let _ = fs::remove_file(admin.join(marker));
            }
        }
    }
}

/// Git fails on meeting a worktree that another process is half way through adding or removing.
pub(super) async fn turn_at(git_dir: &Path) -> Option<File> {
    let folder = File::open(git_dir).ok()?;
    while let Err(fs::TryLockError::WouldBlock) = folder.try_lock() {
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    Some(folder)
}

/// Outside the run's folders, so that `cleanup` leaves it.
fn aside(worktree: &Path) -> PathBuf {
    let mut name = worktree.parent().unwrap_or(worktree).as_os_str().to_owned();
    name.push(format!(".kept-{:04x}", fastrand::u16(..)));
    name.into()
}
