//! Checks out a worktree's submodules, each with a repository of its own.

use std::collections::VecDeque;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Submodule;
use super::source::{Source, copy_refs, init};
use crate::git::worktree::Worktree;
use crate::git::{Error, Git, Result};
use crate::model::RepoSnapshot;

/// The repository that a submodule is in.
struct Parent {
    git: Git,
    path: PathBuf,
    base: Option<String>,
    source: Source,
}

impl Worktree {
    /// Spares most repositories a git command for each snapshot.
    pub(super) fn may_have_submodules(&self) -> bool {
        self.index.has_submodules || self.path.join(".gitmodules").exists()
    }

    /// Fills the submodules of `wanted` that are empty, and gives each its edits. `current` is the
    /// snapshot that the worktree matched until now. Returns a warning for each that stays empty.
    pub async fn check_out_submodules(
        &self,
        current: Option<&RepoSnapshot>,
        wanted: &RepoSnapshot,
    ) -> Result<Vec<String>> {
        let git = self.git()?;
        let listed = if self.repo.has_exact_snapshots { &wanted.head } else { &wanted.files };
        let entries = git.gitlinks_in(listed).await;
        if entries.is_empty() {
            return Ok(Vec::new());
        }
        let outermost = git.direct_submodules(None, &entries, Some(&self.repo.base)).await;
        let (base, source) = (Some(self.repo.base.clone()), Source::of_checkout(self).await);
        let parent = Arc::new(Parent { git, path: PathBuf::new(), base, source });
        let mut waiting: VecDeque<_> =
            outermost.into_iter().map(|it| (it, parent.clone())).collect();
        let mut warnings = Vec::new();
        while let Some((submodule, parent)) = waiting.pop_front() {
            let source = self.source_of(&submodule, &parent).await;
            let mut edits = current.and_then(|it| submodule.edits_in(it));
            if !submodule.is_filled() {
                edits = None;
                if let Err(error) = self.fill(&submodule, &source).await {
                    let _ = fs::remove_file(submodule.folder().join(".git"));
                    warnings.push(format!(
                        "the submodule {} is empty, because {error}; run `git submodule update \
                         --init --recursive` in your checkout if the run needs it",
                        submodule.path.display()
                    ));
                }
            }
            if edits != submodule.edits_in(wanted) {
                self.restore_edits(&submodule, submodule.edits_in(wanted)).await?;
            }
            let children = submodule.children().await?;
            let Submodule { git, path, base, .. } = submodule;
            let parent = Arc::new(Parent { git, path, base, source });
            waiting.extend(children.into_iter().map(|it| (it, parent.clone())));
        }
        Ok(warnings)
    }

    /// Removes the submodules that `current` has and `wanted` lacks. Git would leave their files, which
    /// would then count as new.
    pub async fn remove_dropped_submodules(
        &self,
        current: &RepoSnapshot,
        wanted: &RepoSnapshot,
    ) -> Result<()> {
        if !self.may_have_submodules() {
            return Ok(());
        }
        let kept = self.shared.gitlinks_in(&wanted.files).await;
        for path in self.shared.gitlinks_in(&current.files).await.into_keys() {
            if !kept.contains_key(&path) {
                let folder = self.path.join(path);
                fs::remove_dir_all(&folder).map_err(Error::at(&folder))?;
            }
        }
        Ok(())
    }

    /// The URL comes from the run's base, never from a file that a step may have edited.
    async fn source_of(&self, submodule: &Submodule, parent: &Parent) -> Source {
        let blob = format!("--blob={}:.gitmodules", parent.base.as_deref().unwrap_or_default());
        let declared = parent.git.declarations(blob).await;
        let declared =
            submodule.path.strip_prefix(&parent.path).ok().and_then(|it| declared.get(it));
        let users = self.repo.checkout.join(&submodule.path);
        parent.source.of_child(&self.shared, &users, declared).await
    }

    async fn fill(&self, submodule: &Submodule, source: &Source) -> Result<()> {
        let Some(mut commit) = submodule.base.clone() else { return Ok(()) };
        // An exact snapshot holds the submodule's files as the user had them.
        let has_its_files = self.repo.has_exact_snapshots;
        if has_its_files && !submodule.has_files() {
            return Ok(());
        } else if has_its_files && let Some(local) = &source.local {
            let users = self.shared.of_repository(local).with("GIT_WORK_TREE", local);
            commit = users.resolve("HEAD").await?.unwrap_or(commit);
        }
        let store = self.submodule_store(&submodule.path);
        source.provide(self, &store, &commit).await?;
        let git_dir = self.attach(submodule).await?;
        let alternates = git_dir.join("objects/info/alternates");
        fs::write(&alternates, format!("{}\n", store.join("objects").display()))
            .map_err(Error::at(&alternates))?;
        copy_refs(&self.shared, &store, &git_dir).await?;
        let git = &submodule.git;
        if let Some(url) = source.url.as_deref().map(crate::git::before_push::without_login) {
            git.call("config remote.origin.url").arg(url).run().await?;
            git.call("config remote.origin.fetch +refs/heads/*:refs/remotes/origin/*")
                .run()
                .await?;
        }
        for key in ["user.name", "user.email"] {
            if let Some(value) = self.shared.call("config --get").arg(key).optional_text().await? {
                git.call("config --").args([key, &value]).run().await?;
            }
        }
        git.call("update-ref --no-deref HEAD").arg(&commit).run().await?;
        let read = git.call("read-tree --reset --no-recurse-submodules");
        read.args((!has_its_files).then_some("-u")).arg(commit).run().await
    }

    /// Gives the submodule's folder a `.git` file, and returns the git folder that it names. That
    /// is inside the worktree's own, so that it is removed with the worktree.
    pub(super) async fn attach(&self, submodule: &Submodule) -> Result<PathBuf> {
        let modules = self.admin_folder()?.join("modules");
        for folder in [&*modules, submodule.folder()] {
            fs::create_dir_all(folder).map_err(Error::at(folder))?;
        }
        let git_dir = modules.join(folder_name(&submodule.path));
        let option = format!("--separate-git-dir={}", git_dir.display());
        init(self.shared.at(submodule.folder()), option, &self.repo.base).await?;
        Ok(git_dir)
    }

    /// The bare repository that holds the commits which the submodule had before the run.
    pub(super) fn submodule_store(&self, path: &Path) -> PathBuf {
        self.repo.git_dir.join("orchestra-submodules").join(folder_name(path))
    }
}

fn folder_name(path: &Path) -> String {
    blake3::hash(path.as_os_str().as_bytes()).to_hex()[..16].to_owned()
}
