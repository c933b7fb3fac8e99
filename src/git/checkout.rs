//! Makes the commits that a pipeline asks for, in a run's worktree or in the user's own checkout.

use std::path::{Path, PathBuf};

use tokio_util::sync::CancellationToken;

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
    /// The pathspecs that a commit is limited to. Empty for the whole repository.
    paths: Vec<String>,
}

/// Whether a commit goes through the user's hooks and signing.
#[derive(Clone, Copy)]
pub(crate) enum CommitHooks<'a> {
    Usual(&'a CancellationToken),
    None,
}

impl<'a> Checkout<'a> {
    pub(super) fn of(worktree: &'a Worktree) -> Self {
        // Let git discover the repository, so that hooks get their usual environment.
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
        Self { git, worktree: Some(worktree), refs: worktree.refs.clone(), paths: Vec::new() }
    }

    /// The user's own checkout, limited to the files under `cwd`, and excluding Orchestra's `home`.
    pub async fn here(git: &Git, run: &RunId, cwd: &Path, home: &Path) -> Result<Self> {
        let git = git.at(cwd);
        let prefix = git.call("rev-parse --show-prefix").text().await;
        let prefix = prefix.map_err(|error| error.fix("run the pipeline in a git repository"))?;
        let mut paths = if prefix.is_empty() { Vec::new() } else { vec![".".to_owned()] };
        if let Some(home) = home.strip_prefix(cwd).ok().and_then(Path::to_str)
            && git.call("check-ignore -q --").arg(home).optional_text().await?.is_none()
        {
            paths = vec![".".to_owned(), format!(":(exclude,literal){home}")];
        }
        Ok(Self { git, worktree: None, refs: refs_of(run), paths })
    }

    /// The repository's name in the run. `None` in the user's own checkout.
    pub fn name(&self) -> Option<&'a str> {
        self.worktree.map(|it| it.repo.name.as_str())
    }

    /// Whether the checkout is on a cluster worker, where the user cannot reach unpushed work.
    pub fn syncs_snapshots(&self) -> bool {
        self.worktree.is_some_and(|it| it.repo.relay.is_some())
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
        worktree.move_head(&head).await?;
        Ok(Some(format!(
            "a step had moved to {}; the run continues from that commit, on its own branch",
            current.as_deref().map_or("a detached HEAD", |it| it.trim_start_matches("refs/heads/"))
        )))
    }

    pub async fn has_changes(&self) -> Result<bool> {
        let status =
            self.git.call("status --porcelain --untracked-files=normal --").args(&self.paths);
        Ok(!status.text().await?.is_empty())
    }

    /// Stages everything except nested repositories and files that have gained a secret. Returns
    /// whether there is anything to commit, and the names of the files with secrets.
    pub async fn stage(&self, redactor: &Redactor) -> Result<(bool, Vec<String>)> {
        // Refuse unmerged files, because `git add` would mark them as resolved.
        let unmerged = self.git.call("diff -z --name-only --diff-filter=U").names().await?;
        if let Some(file) = unmerged.first() {
            let message = format!("a git command has left {file} in conflict");
            return Err(Error::new(message)
                .fix("resolve it, and `git add` it")
                .of_kind(FaultKind::MergeConflict));
        }
        let new = self
            .git
            .call("ls-files -z --others --exclude-standard --")
            .args(&self.paths)
            .names()
            .await?;
        let left_out =
            new.iter().filter(|it| it.ends_with('/')).map(|it| format!(":(exclude,literal){it}"));
        let add = self.git.call("add -A --sparse --").set([("core.safecrlf", "false")]);
        add.args(&self.paths).args(left_out).run().await?;
        let with_secrets = self.unstage_secrets(redactor).await?;
        let is_same = self
            .git
            .call("diff --cached --quiet --no-ext-diff --")
            .args(&self.paths)
            .optional_text()
            .await?;
        Ok((is_same.is_none() || self.git.resolve("MERGE_HEAD").await?.is_some(), with_secrets))
    }

    /// Recent commit subjects and the staged diff, for the model that writes the commit message.
    pub async fn staged_text(&self) -> Result<String> {
        let recent = self
            .git
            .call("log --no-show-signature --no-merges -8 --format=%s")
            .text()
            .await
            .unwrap_or_default();
        let diff = self
            .git
            .call("diff --cached --no-ext-diff --no-color --stat=100,80,200 --patch --")
            .args(&self.paths);
        let diff = diff.text().await?;
        let diff = text::head_and_tail(&diff, MAX_DIFF_BYTES);
        Ok(format!("### Recent subjects\n\n{recent}\n\n### The change\n\n{diff}"))
    }

    /// Commits what [`Self::stage`] has staged.
    pub async fn commit(&self, message: &str, hooks: CommitHooks<'_>) -> Result<()> {
        let message = message.replace('\0', "");
        let commit = self.git.call("commit -q --cleanup=whitespace -F -").input(&message);
        let commit = match hooks {
            CommitHooks::Usual(cancel) => commit.with_hooks(cancel),
            CommitHooks::None => commit.arg("--no-gpg-sign"),
        };
        // Name each staged file. Given folders, git would read them again, and so commit files that
        // `stage` left out.
        let staged = match self.paths.as_slice() {
            [] => Vec::new(),
            paths => {
                self.git
                    .call("diff --cached -z --name-only --relative --no-renames --")
                    .args(paths)
                    .names()
                    .await?
            }
        };
        let commit = commit
            .set(self.git.missing_identity().await?)
            .arg("--")
            .args(staged.iter().map(|it| format!(":(literal){it}")));
        commit.run().await.map_err(|error| error.of_kind(FaultKind::Commit).within(self.name()))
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
