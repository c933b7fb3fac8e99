//! Lets what the user does with git in a stopped run's worktree reach their own repository.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use super::publish::{PUBLISHED_FILE, USER_COMMIT_FILE};
use super::refs::read_refs;
use super::run_repository::{exists, write_file};
use super::{Error, Result, Workspace};
use crate::lang::shell::quote;
use crate::model::{Repo, ScopeId};

/// The run's refs when it stopped. Any later change is the user's.
const STOPPED_REFS_FILE: &str = "stopped-refs";
const HOOK_HEADER: &str = "#!/bin/sh\n# Publishes the git branch while its run is stopped.\n";

fn hook_path(repo: &Repo) -> PathBuf {
    repo.steps_git_dir().join("hooks/reference-transaction")
}

impl Workspace {
    fn repos_with_a_branch(&self) -> impl Iterator<Item = &Repo> {
        let repos = self.layout.repos.iter();
        repos.filter(|repo| repo.user_git_dir.is_some() && !repo.branch.is_empty() && exists(repo))
    }

    /// Publishes the git branches of a run that is stopping, and hands its worktrees to the user.
    pub async fn close_repositories(&self) -> Result<()> {
        let published = self.tree(ScopeId::ROOT).lock().await.publish().await;
        self.remove_credentials();
        for repo in self.repos_with_a_branch() {
            write_file(&repo.git_dir.join(STOPPED_REFS_FILE), &read_refs(repo))?;
            install_hook(repo)?;
        }
        published.map(drop)
    }

    /// Publishes the tags and git branches that the user has made in the worktrees since the run
    /// stopped.
    pub async fn publish_users_refs(&self) -> Result<()> {
        for repo in self.repos_with_a_branch() {
            let path = repo.git_dir.join(STOPPED_REFS_FILE);
            if let Ok(earlier) = fs::read_to_string(&path) {
                self.git.publish_refs(repo, &earlier, false).await?;
                write_file(&path, &read_refs(repo))?;
            }
        }
        Ok(())
    }

    /// Takes the worktrees back from the user, so that nothing that an agent does counts as theirs.
    pub(super) fn forget_stop(&self) {
        for repo in self.repos_with_a_branch() {
            let _ = fs::remove_file(repo.git_dir.join(STOPPED_REFS_FILE));
            if fs::read_to_string(hook_path(repo)).is_ok_and(|it| it.starts_with(HOOK_HEADER)) {
                let _ = fs::remove_file(hook_path(repo));
            }
        }
    }
}

/// Installs a hook that publishes each of the user's commits as they make it. Where there can be no
/// such hook, the next `resume` or `cleanup` publishes them.
fn install_hook(repo: &Repo) -> Result<()> {
    let (path, Some(user)) = (hook_path(repo), &repo.user_git_dir) else { return Ok(()) };
    // The hook would publish the pointers of Git LFS without their objects.
    if path.exists() || repo.git_dir.join("lfs/objects").exists() {
        return Ok(());
    }
    let [own, user] = [&repo.git_dir, user].map(|it| quote(&it.to_string_lossy()));
    let branch = quote(&format!("refs/heads/{}", repo.branch));
    let script = format!(
        r#"{HOOK_HEADER}branch={branch}
[ "$1" = committed ] && grep -qF " $branch" && cd {own} || exit 0
unset $(git rev-parse --local-env-vars)
old=$(tail -n 1 {PUBLISHED_FILE})
new=$(git --git-dir=. rev-parse -q --verify "$branch") && [ "$new" != "$old" ] || exit 0
git --git-dir=. -c protocol.file.allow=always push -q --no-verify --no-follow-tags --no-signed \
    --recurse-submodules=no --force-with-lease="$branch:$old" {user} "$new:$branch" || exit 0
echo "$new" | tee {USER_COMMIT_FILE} >{PUBLISHED_FILE}
"#
    );
    write_file(&path, &script)?;
    fs::set_permissions(&path, fs::Permissions::from_mode(0o700)).map_err(Error::at(&path))
}
