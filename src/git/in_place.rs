//! Plans the snapshots of a run that works in the user's own folder.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::exact::{IgnoreRules, Omission, Scan, StatCache, in_background};
use super::{Error, LayoutPlanner, Result, slug};
use crate::model::{Repo, WorkspaceLayout};

const DEFAULT_LIMIT_MB: u64 = 2048;
const WAIVER: &str = "set `workspace.snapshots: false` to run with no way to undo";

impl LayoutPlanner<'_> {
    /// Refuses a folder that snapshots cannot protect. Writes nothing.
    pub async fn for_current_folder(self, cwd: &Path) -> Result<WorkspaceLayout> {
        if let Err(Error { message, fix, .. }) = self.git.check_version().await {
            let message = format!("an agent can write here, and snapshots need git ({message})");
            return Err(
                Error::new(message).fix(format!("{}, or {WAIVER}", fix.unwrap_or_default()))
            );
        }
        let mut repos = vec![self.folder(None, cwd).await?];
        for (name, section) in &self.settings.repos {
            if !section.path.is_dir() {
                continue;
            }
            let mut repo = self.folder(Some(name), &section.path).await?;
            if repos.iter().any(|it| it.name == repo.name) {
                repo.name = format!("{name}-{}", repos.len());
            }
            if !repos.iter().any(|it| repo.checkout.starts_with(&it.checkout)) {
                repos.push(repo);
            }
        }
        for repo in &mut repos {
            repo.large_ignored = self.check_size(repo).await?;
        }
        Ok(WorkspaceLayout { is_in_place: true, ..self.layout(repos)? })
    }

    /// The checkout that holds `folder`, or else the folder by itself.
    async fn folder(&self, name: Option<&str>, folder: &Path) -> Result<Repo> {
        let folder = folder.canonicalize().map_err(Error::at(folder))?;
        let git = self.git.at(&folder);
        let found = git
            .call("rev-parse --path-format=absolute --show-toplevel --git-common-dir")
            .text()
            .await
            .unwrap_or_default();
        let mut repo = Repo { has_exact_snapshots: true, ..Repo::default() };
        repo.checkout.clone_from(&folder);
        if let Some((root, git_dir)) = found.split_once('\n')
            && let Ok(prefix) = folder.strip_prefix(root)
        {
            // A project under a repository of dotfiles, or in an ignored folder, is no part of it.
            let is_apart = folder != Path::new(root)
                && (holds_user_home(Path::new(root))
                    || git.call("check-ignore -q .").optional_text().await?.is_some());
            if !is_apart {
                (repo.checkout, repo.prefix) = (root.into(), prefix.to_owned());
                repo.git_dir = Path::new(git_dir).canonicalize().map_err(Error::at(&folder))?;
                repo.base = git.resolve("HEAD").await?.unwrap_or_default();
                let branch = git.call("symbolic-ref -q HEAD").optional_text().await?;
                repo.base_branch =
                    branch.and_then(|it| it.strip_prefix("refs/heads/").map(str::to_owned));
            }
        }
        let own_name = || slug(&repo.checkout.file_name().unwrap_or_default().to_string_lossy());
        repo.name = name.map_or_else(own_name, str::to_owned);
        Ok(repo)
    }

    /// Returns the ignored paths that are too large for snapshots.
    async fn check_size(&self, repo: &Repo) -> Result<Vec<PathBuf>> {
        let (root, place) = (repo.checkout.clone(), repo.checkout.display());
        let git_dir = Some(repo.git_dir.as_path()).filter(|it| it.is_dir());
        let is_too_wide = root == self.home || (git_dir.is_none() && holds_user_home(&root));
        if is_too_wide {
            let message = format!(
                "an agent can write in {place}, which holds a home folder, and so is too large \
                 for snapshots"
            );
            let fix = format!("start the run in a project's own folder, or {WAIVER}");
            return Err(Error::new(message).fix(fix));
        }
        let limit_mb = self.settings.snapshot_limit_mb.unwrap_or(DEFAULT_LIMIT_MB);
        let rules = IgnoreRules::new(&root, self.git.at(&root).exclude_files(git_dir).await);
        let home = self.home.to_owned();
        let found = in_background(move || {
            let (mut cache, nothing) = (StatCache::default(), BTreeSet::new());
            let mut scan = Scan::new(&root, &mut cache, &nothing);
            scan.max_bytes = limit_mb.saturating_mul(1 << 20);
            scan.walk(rules, &nothing, &home);
            scan.finish()
        })
        .await?;
        if found.is_too_large {
            let message = format!(
                "an agent can write in {place}, which is too large for snapshots (over {limit_mb} \
                 MiB)"
            );
            return Err(Error::new(message).fix(format!(
                "start the run in a smaller folder, list the large files in .gitignore, add \
                 `--workspace worktree`, raise `workspace.snapshot_limit_mb`, or {WAIVER}"
            )));
        }
        let large = found.omitted.into_iter().filter(|(_, why)| *why == Omission::TooLarge);
        Ok(large.map(|(path, _)| path).collect())
    }
}

fn holds_user_home(folder: &Path) -> bool {
    let home: Option<PathBuf> = std::env::home_dir().and_then(|it| it.canonicalize().ok());
    folder.parent().is_none() || home.is_some_and(|it| it.starts_with(folder))
}
