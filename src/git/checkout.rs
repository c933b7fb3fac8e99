//! Stages the commits that a pipeline asks for, in a run's worktree or in the user's own checkout.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use super::entries::Entries;
use super::own_changes::OwnChanges;
use super::worktree::Worktree;
use super::{Error, Git, Result, refs_of};
use crate::model::{FaultKind, Redactor, RunId, text};

const MAX_DIFF_BYTES: usize = 40_000;

#[derive(Clone)]
pub(crate) struct Checkout<'a> {
    pub(super) git: Git,
    /// `None` in the user's own checkout.
    pub(super) worktree: Option<&'a Worktree>,
    /// The prefix of the run's private refs.
    pub(super) refs: String,
    /// The folder that a commit is limited to, relative to the root.
    folder: PathBuf,
    /// Orchestra's home, if it is in that folder and git does not ignore it.
    excluded: Option<PathBuf>,
    /// Set if the checkout also holds the user's uncommitted work. `git` then has a temporary index.
    pub(super) own_changes: Option<Arc<OwnChanges>>,
}

/// Whether a commit goes through the user's hooks and signing.
#[derive(Clone, Copy)]
pub(crate) enum CommitHooks<'a> {
    Usual(&'a CancellationToken),
    None,
}

impl<'a> Checkout<'a> {
    pub(super) fn of(worktree: &'a Worktree) -> Self {
        let git = worktree.shared.at(&worktree.path);
        let git =
            git.with("GIT_CEILING_DIRECTORIES", worktree.path.parent().unwrap_or(&worktree.path));
        // In a private repository, git would discover the settings that steps can write.
        let git = match worktree.repo.is_private {
            true => {
                let admin_folder = worktree.admin_folder().unwrap_or(&worktree.repo.git_dir);
                git.with("GIT_DIR", admin_folder).with("GIT_COMMON_DIR", &worktree.repo.git_dir)
            }
            false => git,
        };
        let (folder, excluded, own_changes) = Default::default();
        Self {
            git,
            worktree: Some(worktree),
            refs: worktree.refs.clone(),
            folder,
            excluded,
            own_changes,
        }
    }

    /// The user's own checkout, limited to the files under `cwd`, and excluding Orchestra's `home`.
    pub async fn here(git: &Git, run: &RunId, cwd: &Path, home: &Path) -> Result<Self> {
        let root = git.at(cwd).call("rev-parse --show-toplevel").text().await;
        let root = root.map_err(|error| error.fix("run the pipeline in a git repository"))?;
        let git = git.at(Path::new(&root));
        let cwd = cwd.canonicalize().map_err(Error::at(cwd))?;
        let folder = cwd.strip_prefix(&root).map(Path::to_owned).unwrap_or_default();
        let mut excluded = None;
        if let Ok(inside) = home.strip_prefix(&root)
            && home.starts_with(&cwd)
            && git.ignored_among(&[inside.to_owned()]).await?.is_empty()
        {
            excluded = Some(inside.to_owned());
        }
        Ok(Self { git, worktree: None, refs: refs_of(run), folder, excluded, own_changes: None })
    }

    pub fn root(&self) -> &Path {
        &self.git.cwd
    }

    pub(super) fn run_id(&self) -> RunId {
        RunId(self.refs.rsplit('/').next().unwrap_or_default().to_owned())
    }

    /// Whether a commit may hold this path, which is relative to the root.
    pub(super) fn covers(&self, path: &Path) -> bool {
        path.starts_with(&self.folder) && !self.excluded.iter().any(|it| path.starts_with(it))
    }

    /// The pathspecs of what a commit may hold.
    pub(super) fn pathspecs(&self) -> Vec<String> {
        let folder = format!(":(literal){}", Path::new(".").join(&self.folder).display());
        let excluded = self.excluded.iter().map(|it| format!(":(exclude,literal){}", it.display()));
        [folder].into_iter().chain(excluded).collect()
    }

    /// The repository's name in the run. `None` in the user's own checkout.
    pub fn name(&self) -> Option<&'a str> {
        self.worktree.map(|it| it.repo.name.as_str())
    }

    /// Whether the checkout is on a cluster worker, where the user cannot reach unpushed work.
    pub fn syncs_snapshots(&self) -> bool {
        self.worktree.is_some_and(|it| it.repo.snapshot_remote.is_some())
    }

    pub async fn head(&self) -> Result<Option<String>> {
        self.git.resolve("HEAD").await
    }

    /// The git branch to push. In a worktree this is the run's branch, wherever a step has left
    /// HEAD.
    pub(super) async fn branch(&self) -> Result<Option<String>> {
        match self.worktree {
            Some(worktree) => Ok(worktree.branch()),
            None => self.current_branch().await,
        }
    }

    /// The tip of the git branch to push, or `None` if it is still at the run's base.
    pub async fn new_tip(&self) -> Result<Option<String>> {
        Ok(self.tip().await?.filter(|tip| self.worktree.is_none_or(|it| it.repo.base != *tip)))
    }

    pub(super) async fn tip(&self) -> Result<Option<String>> {
        self.git.resolve(self.branch().await?.as_deref().unwrap_or("HEAD")).await
    }

    async fn current_branch(&self) -> Result<Option<String>> {
        self.git.call("symbolic-ref -q HEAD").optional_text().await
    }

    /// If a step has switched away from the run's git branch, moves that branch to HEAD and returns
    /// a warning.
    pub async fn return_to_run_branch(&self) -> Result<Option<String>> {
        let Some(worktree) = self.worktree else { return Ok(None) };
        let (current, head) = (self.current_branch().await?, self.head().await?);
        if current == worktree.branch() {
            return Ok(None);
        }
        let Some(head) = head else { return Ok(None) };
        self.refuse_to_drop_commits(&head).await?;
        worktree.move_head(&head).await?;
        Ok(Some(format!(
            "a step had moved to {}; the run continues from that commit, on its own branch",
            current.as_deref().map_or("a detached HEAD", |it| it.trim_start_matches("refs/heads/"))
        )))
    }

    pub async fn has_changes(&self) -> Result<bool> {
        let status =
            self.git.call("status --porcelain --untracked-files=normal --").args(self.pathspecs());
        Ok(!status.text().await?.is_empty())
    }

    /// Stages the run's changes, apart from files that have gained a secret. Returns whether there
    /// is anything to commit, and the names of the files with secrets.
    pub async fn stage(&self, redactor: &Redactor) -> Result<(bool, Vec<String>)> {
        match &self.own_changes {
            Some(own) => own.stage(&self.git).await?,
            None => self.stage_everything().await?,
        }
        let with_secrets = self.unstage_secrets(redactor).await?;
        Ok((self.has_staged_changes().await?, with_secrets))
    }

    /// Fails if a file is unmerged, because staging it would mark it as resolved.
    pub(super) async fn refuse_unmerged(&self) -> Result<()> {
        let unmerged = self.git.call("ls-files -z --unmerged").names().await?;
        let Some((_, file)) = unmerged.first().and_then(|it| it.split_once('\t')) else {
            return Ok(());
        };
        let error = Error::new(format!("a git command has left {file} in conflict"));
        Err(error.fix("resolve it, and `git add` it").of_kind(FaultKind::MergeConflict))
    }

    async fn stage_everything(&self) -> Result<()> {
        self.refuse_unmerged().await?;
        let (git, base) = (&self.git, self.worktree.map_or("HEAD", |it| &it.repo.base));
        git.clear_index_flags().await?;
        let mut moved = Entries::new();
        if git.open_nested_repositories(base).await? {
            // A merge or a checkout changes a gitlink without updating the submodule, and `git add`
            // would undo that change.
            let (in_base, staged) = (git.gitlinks_in(base).await, git.index_entries().await?);
            for (path, original) in in_base {
                let submodule = git.at(&git.cwd).with("GIT_DIR", git.cwd.join(&path).join(".git"));
                if let Some(version) = staged.get(&path).filter(|it| **it != original)
                    && submodule.resolve("HEAD").await.is_ok_and(|it| it == Some(original.object))
                {
                    moved.insert(path, version.clone());
                }
            }
        }
        git.call("add -A --sparse").set([("core.safecrlf", "false")]).run().await?;
        git.set_entries(&moved).await
    }

    pub(super) async fn has_staged_changes(&self) -> Result<bool> {
        let diff = self.git.call("diff --cached --quiet --no-ext-diff --ignore-submodules=dirty");
        Ok(diff.optional_text().await?.is_none() || self.git.resolve("MERGE_HEAD").await?.is_some())
    }

    /// Recent commit subjects and the staged diff, for the model that writes the commit message.
    pub async fn staged_text(&self) -> Result<String> {
        let recent = self
            .git
            .call("log --no-show-signature --no-merges -8 --format=%s")
            .text()
            .await
            .unwrap_or_default();
        let diff =
            self.git.call("diff --cached --no-ext-diff --no-color --stat=100,80,200 --patch");
        let diff = diff.text().await?;
        let diff = text::head_and_tail(&diff, MAX_DIFF_BYTES);
        Ok(format!("### Recent subjects\n\n{recent}\n\n### The change\n\n{diff}"))
    }
}

/// The git folders of the checkout that holds `cwd`, found without running git.
pub(crate) fn writable_for_git(cwd: &Path) -> Vec<PathBuf> {
    let Some(link) = cwd.ancestors().map(|it| it.join(".git")).find(|it| it.exists()) else {
        return Vec::new();
    };
    let named_in = |file: &Path| {
        let text = std::fs::read_to_string(file).ok()?;
        file.parent()?.join(text.trim().trim_start_matches("gitdir: ")).canonicalize().ok()
    };
    let own = named_in(&link).unwrap_or(link);
    let folders = named_in(&own.join("commondir")).into_iter().chain([own]);
    // Return only real git folders: a step can rewrite the `.git` file, and must not gain write
    // access to any other folder that way.
    folders.filter(|folder| folder.join("HEAD").is_file()).collect()
}
