//! Implements `workspace.include`, which copies some of the user's uncommitted files into a run.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use super::secret_search::secrets_in_file;
use super::{Error, Git, Result};
use crate::model::{Redactor, Repo, Secrecy};

/// Fills in each repository's `included` list. With several repositories, a pattern starts with a
/// repository's name.
pub(super) async fn choose(
    git: &Git,
    repos: &mut [Repo],
    patterns: &[String],
    redactor: &Redactor,
    notices: &mut Vec<String>,
) -> Result<()> {
    let has_several_repos = repos.len() > 1;
    for pattern in patterns {
        let mut is_found = false;
        for repo in &mut *repos {
            let (folder, pathspec) = match pattern.strip_prefix(&format!("{}/", repo.name)) {
                _ if !has_several_repos => (repo.checkout.join(&repo.prefix), pattern.as_str()),
                Some(pathspec) => (repo.checkout.clone(), pathspec),
                None => continue,
            };
            let git = git.at(&folder);
            let with_hint =
                |error: Error| error.fix("`workspace.include` takes paths inside the repository");
            let list = async |words| {
                git.call(words).args(["--", pathspec]).names().await.map_err(with_hint)
            };
            let mut files: BTreeSet<_> =
                list("ls-files -z --full-name --others").await?.into_iter().collect();
            files.extend(list("diff -z --name-only --no-renames --no-relative HEAD").await?);
            is_found |= !files.is_empty() || !list("ls-files -z").await?.is_empty();
            // Skip files that differ between HEAD and the base: the user's edit began from an older
            // version.
            let newer = git
                .call("diff -z --name-only --no-renames --no-relative HEAD")
                .args([&repo.base, "--", pathspec]);
            for file in newer.names().await? {
                files.remove(&file);
            }
            repo.included.extend(files.into_iter().filter(|file| !file.ends_with('/')));
        }
        if !is_found {
            notices.push(format!("`workspace.include` finds no file for `{pattern}`"));
        }
    }
    for repo in repos {
        repo.included.sort();
        repo.included.dedup();
        let ignored = ignored(&git.at(&repo.checkout), &repo.included).await?;
        repo.borrowed =
            repo.included.iter().filter(|file| !ignored.contains(*file)).cloned().collect();
        refuse_secrets(git, repo, redactor).await?;
    }
    Ok(())
}

/// Fails if an included file that the run would commit holds a secret.
async fn refuse_secrets(git: &Git, repo: &Repo, redactor: &Redactor) -> Result<()> {
    for file in &repo.borrowed {
        let found = secrets_in_file(repo.checkout.join(file), redactor).await?;
        let candidates = found.keys().filter(|it| it.secrecy != Secrecy::Key);
        let candidates: Vec<_> = candidates.map(|it| it.value.as_str()).collect();
        let tracked = git.tracked_values(&repo.checkout, &repo.base, candidates).await;
        if found.keys().any(|secret| !tracked.contains(&secret.value.as_str())) {
            let message =
                format!("the included file {file} holds a key, and would be saved in git");
            return Err(Error::new(message).fix("add it to .gitignore"));
        }
    }
    Ok(())
}

async fn ignored(git: &Git, files: &[String]) -> Result<BTreeSet<String>> {
    if files.is_empty() {
        return Ok(BTreeSet::new());
    }
    let list = files.join("\0");
    let found = git.call("check-ignore -z --stdin").input(&list).optional_text().await?;
    Ok(found.unwrap_or_default().split_terminator('\0').map(str::to_owned).collect())
}

/// Copies the included files into a new worktree. A worktree that comes from a snapshot needs only
/// the ignored files, because the snapshot has the rest.
pub(super) async fn copy_in(
    git: &Git,
    repo: &Repo,
    worktree: &Path,
    is_from_base: bool,
) -> Result<()> {
    let ignored = ignored(&git.at(&repo.checkout), &repo.included).await?;
    let exposed = &ignored - &self::ignored(&git.at(worktree), &repo.included).await?;
    refuse_exposed(repo, &exposed)?;
    for file in repo.included.iter().filter(|file| is_from_base || ignored.contains(*file)) {
        let (from, to) = (repo.checkout.join(file), worktree.join(file));
        let _ = fs::remove_file(&to);
        let Ok(kind) = from.symlink_metadata().map(|it| it.file_type()) else { continue };
        to.parent().map_or(Ok(()), fs::create_dir_all).map_err(Error::at(&to))?;
        if kind.is_symlink() {
            from.read_link()
                .and_then(|it| std::os::unix::fs::symlink(it, &to))
                .map_err(Error::at(&to))?;
        } else if kind.is_file() {
            fs::copy(&from, &to).map_err(Error::at(&from))?;
        }
    }
    Ok(())
}

/// Fails if only an uncommitted `.gitignore` hides an included file, because the run would commit
/// that file.
fn refuse_exposed(repo: &Repo, exposed: &BTreeSet<String>) -> Result<()> {
    let includes_gitignore = repo.included.iter().any(|file| file.ends_with(".gitignore"));
    match exposed.first() {
        Some(file) if !includes_gitignore => Err(Error::new(format!(
            "the included file {file} is not ignored in the run's commit, so it would be committed"
        ))
        .fix("commit the .gitignore that names it, and start a new run")),
        _ => Ok(()),
    }
}
