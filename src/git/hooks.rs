//! Finds the user's git hooks, and has them run apart from git.
//!
//! A hook may run an agent's code, so it belongs in the sandbox. The git command that it guards
//! needs the user's credentials to sign or to push. So Orchestra starts each hook itself, and then
//! runs git with hooks turned off.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};

use async_trait::async_trait;
use tokio_util::sync::CancellationToken;

use super::worktree::Worktree;
use super::{Checkout, Error, Git, Result};
use crate::process::Variables;

/// One run of one hook.
pub(crate) struct HookCall<'a> {
    pub program: &'a Path,
    pub arguments: &'a [String],
    pub cwd: &'a Path,
    pub variables: Variables,
    pub input: &'a str,
}

/// Runs hooks with the rights of a step.
#[async_trait]
pub(crate) trait HookRunner: Sync {
    /// Returns a description of the failure if the hook exits with a code other than 0.
    async fn run(&self, call: HookCall<'_>) -> Result<Option<String>>;

    /// Stops the git command that the hooks belong to.
    fn cancel(&self) -> &CancellationToken;
}

/// The folders that may hold a checkout's hooks, in the order in which they are searched.
pub(super) struct HookFolders(Vec<PathBuf>);

impl HookFolders {
    /// The hook's program. As for git, a file that is not executable does not count.
    pub fn find(&self, name: &str) -> Option<PathBuf> {
        let is_program = |path: &PathBuf| {
            path.metadata().is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0)
        };
        self.0.iter().map(|folder| folder.join(name)).find(is_program)
    }
}

impl Git {
    /// The `core.hooksPath` that the user has configured.
    async fn hooks_path(&self) -> Result<Option<PathBuf>> {
        let mut values =
            self.call("config -z --type=path --get-all core.hooksPath").names().await?;
        // The last value is the one with which Orchestra turns hooks off for this command.
        values.pop();
        Ok(values.pop().map(PathBuf::from))
    }
}

impl Checkout<'_> {
    /// Git in the user's own checkout, whose settings no step in a worktree can change.
    pub(super) fn users_git(&self) -> Git {
        self.git.at(self.worktree.map_or(&self.git.cwd, |it| &it.repo.checkout))
    }

    pub(super) async fn hook_folders(&self) -> Result<HookFolders> {
        let users = self.users_git();
        if !users.cwd.is_dir() {
            return Ok(HookFolders(Vec::new()));
        }
        Ok(HookFolders(match users.hooks_path().await? {
            // The user's copy stands in for a hook that a step has removed, as `git clean -x` does.
            Some(path) => vec![self.git.cwd.join(&path), users.cwd.join(&path)],
            None => {
                let common = users.call("rev-parse --path-format=absolute --git-common-dir");
                common.text().await.iter().map(|it| Path::new(it).join("hooks")).collect()
            }
        }))
    }
}

impl Worktree {
    /// Copies the ignored files of the user's hooks folder into a new worktree. Husky keeps its
    /// hooks in such a folder, so without them no commit in the worktree would run a hook.
    pub(super) async fn copy_ignored_hooks(&self) -> Result<()> {
        let users = self.shared.at(&self.repo.checkout);
        let Ok(Some(folder)) = users.hooks_path().await else { return Ok(()) };
        let is_inside = |part| matches!(part, Component::Normal(_) | Component::CurDir);
        if folder.file_name().is_none() || !folder.components().all(is_inside) {
            return Ok(());
        }
        let list = users.call("ls-files --others --ignored --exclude-standard --");
        let list = list.arg(format!(":(literal){}", folder.display()));
        let mut copied = Vec::new();
        for file in list.paths().await.unwrap_or_default() {
            let (from, to) = (self.repo.checkout.join(&file), self.path.join(&file));
            if from.is_file() && to.symlink_metadata().is_err() {
                to.parent().map_or(Ok(()), fs::create_dir_all).map_err(Error::at(&to))?;
                fs::copy(&from, &to).map_err(Error::at(&from))?;
                copied.push(file);
            }
        }
        // A file that only the user's uncommitted rules ignore would be committed here.
        let ignored = self.git()?.ignored_among(&copied).await?;
        for file in copied.iter().filter(|file| !ignored.contains(*file)) {
            let path = self.path.join(file);
            fs::remove_file(&path).map_err(Error::at(&path))?;
        }
        Ok(())
    }
}
