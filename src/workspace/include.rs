//! `workspace.include`: the user's uncommitted files that a run is to see.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use super::{Error, Git, Result};
use crate::model::{Redactor, Repo};

/// A file of keys is never larger.
const LARGEST_SEARCHED: u64 = 1024 * 1024;

/// Fills in each repository's `included`. With several, a pattern starts with a repository's name.
pub(super) async fn choose(
    git: &Git,
    repos: &mut [Repo],
    patterns: &[String],
    redactor: &Redactor,
    notices: &mut Vec<String>,
) -> Result<()> {
    let are_several = repos.len() > 1;
    for pattern in patterns {
        let mut is_found = false;
        for repo in &mut *repos {
            let (folder, own) = match pattern.strip_prefix(&format!("{}/", repo.name)) {
                _ if !are_several => (repo.checkout.join(&repo.prefix), pattern.as_str()),
                Some(own) => (repo.checkout.clone(), own),
                None => continue,
            };
            let git = git.at(&folder);
            let unusable =
                |error: Error| error.fix("`workspace.include` takes paths inside the repository");
            let list =
                async |words| git.call(words).args(["--", own]).names().await.map_err(unusable);
            let mut files: BTreeSet<_> =
                list("ls-files -z --full-name --others").await?.into_iter().collect();
            files.extend(list("diff -z --name-only --no-renames --no-relative HEAD").await?);
            is_found |= !files.is_empty() || !list("ls-files -z").await?.is_empty();
            // The base's version is newer than the one that the user's edit began from.
            let newer = git
                .call("diff -z --name-only --no-renames --no-relative HEAD")
                .args([&repo.base, "--", own]);
            newer.names().await?.iter().for_each(|file| _ = files.remove(file));
            repo.included.extend(files.into_iter().filter(|file| !file.ends_with('/')));
        }
        notices.extend(
            (!is_found).then(|| format!("`workspace.include` finds no file for `{pattern}`")),
        );
    }
    for repo in repos {
        repo.included.sort();
        repo.included.dedup();
        let ignored = ignored(&git.at(&repo.checkout), &repo.included).await?;
        repo.borrowed =
            repo.included.iter().filter(|file| !ignored.contains(*file)).cloned().collect();
        if let Some(file) =
            repo.borrowed.iter().find(|file| holds_a_key(&repo.checkout.join(file), redactor))
        {
            return Err(Error::new(format!(
                "the included file {file} holds a key, and would be saved in git"
            ))
            .fix("add it to .gitignore"));
        }
    }
    Ok(())
}

pub(super) fn holds_a_key(path: &Path, redactor: &Redactor) -> bool {
    let is_small =
        || path.symlink_metadata().is_ok_and(|it| it.is_file() && it.len() <= LARGEST_SEARCHED);
    !redactor.is_empty()
        && is_small()
        && fs::read_to_string(path).is_ok_and(|text| redactor.text(&text) != text)
}

async fn ignored(git: &Git, files: &[String]) -> Result<BTreeSet<String>> {
    if files.is_empty() {
        return Ok(BTreeSet::new());
    }
    let list = files.join("\0");
    let found = git.call("check-ignore -z --stdin").input(&list).answer().await?;
    Ok(found.unwrap_or_default().split_terminator('\0').map(str::to_owned).collect())
}

/// Into a new worktree. One that is made from a snapshot has all but the ignored ones already.
pub(super) async fn copy_in(
    git: &Git,
    repo: &Repo,
    worktree: &Path,
    is_the_first: bool,
) -> Result<()> {
    let ignored = ignored(&git.at(&repo.checkout), &repo.included).await?;
    let unknown = &ignored - &self::ignored(&git.at(worktree), &repo.included).await?;
    refuse_exposed(repo, &unknown)?;
    for file in repo.included.iter().filter(|file| is_the_first || ignored.contains(*file)) {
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

/// A file that only an uncommitted `.gitignore` hides would be committed from the worktree.
fn refuse_exposed(repo: &Repo, unknown: &BTreeSet<String>) -> Result<()> {
    let brings_its_rules = repo.included.iter().any(|file| file.ends_with(".gitignore"));
    match unknown.first().filter(|_| !brings_its_rules) {
        None => Ok(()),
        Some(file) => Err(Error::new(format!(
            "the included file {file} is not ignored in the run's commit, so it would be committed"
        ))
        .fix("commit the .gitignore that names it, and start a new run")),
    }
}
