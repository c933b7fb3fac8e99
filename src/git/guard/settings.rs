//! Decides which changes to a git configuration file may stay.
//!
//! Git writes some settings as a part of ordinary work: a new branch's upstream, a submodule's URL,
//! and the format of a new repository. None of them runs a program or replaces a setting of the
//! user's, and the work would break without them.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use crate::git::{Error, Git, Result, disk};

/// A key as `git config --list` prints it, and its value.
type Setting = (String, String);

pub(super) struct Rules<'a> {
    pub git_folder: &'a Path,
    pub is_new_folder: bool,
    /// The repository is the run's own, and only the pipeline author's commands have run.
    pub is_authors_change: bool,
}

pub(super) struct Filtered {
    /// The earlier file with the settings that may stay, or `None` if all of them may.
    pub bytes: Option<Vec<u8>>,
    /// The keys whose changes are left out.
    pub reverted: BTreeSet<String>,
}

/// Compares two versions of a configuration file. `scratch` is a file that this may overwrite.
pub(super) async fn filter(
    git: &Git,
    scratch: &Path,
    [before, now]: [&[u8]; 2],
    rules: &Rules<'_>,
) -> Result<Filtered> {
    let new = parse(git, scratch, now).await?;
    let old = parse(git, scratch, before).await?;
    let (mut kept, mut reverted) = (Vec::new(), BTreeSet::new());
    for setting in new.iter().filter(|it| !old.contains(it)) {
        if rules.allows(setting, &old) {
            kept.push(setting);
        } else {
            reverted.insert(setting.0.clone());
        }
    }
    let is_replaced = |key: &String| kept.iter().any(|it| it.0 == *key);
    let removed = old.iter().filter(|it| !new.contains(it) && !is_replaced(&it.0));
    reverted.extend(removed.map(|it| it.0.clone()));
    // The last value of a key wins, so a changed order is a change too.
    let has_same_order = new.iter().filter(|it| old.contains(it)).eq(&old);
    if reverted.is_empty() && !kept.is_empty() && has_same_order {
        return Ok(Filtered { bytes: None, reverted });
    }
    let mut written = BTreeSet::new();
    for (key, value) in kept {
        let action = if written.insert(key) { "--replace-all" } else { "--add" };
        git.call("config --file")
            .path(scratch)
            .args([action, "--", key.as_str(), value.as_str()])
            .run()
            .await?;
    }
    Ok(Filtered { bytes: Some(fs::read(scratch).map_err(Error::at(scratch))?), reverted })
}

async fn parse(git: &Git, scratch: &Path, bytes: &[u8]) -> Result<Vec<Setting>> {
    disk::write(scratch, bytes, 0o600).map_err(Error::at(scratch))?;
    let listed = git.call("config --list -z --no-includes --file").path(scratch).names().await?;
    let settings = listed.iter().map(|it| it.split_once('\n').unwrap_or((it, "true")));
    Ok(settings.map(|(key, value)| (key.to_owned(), value.to_owned())).collect())
}

impl Rules<'_> {
    fn allows(&self, (key, value): &Setting, old: &[Setting]) -> bool {
        let Some(((section, _), (group, name))) = key.split_once('.').zip(key.rsplit_once('.'))
        else {
            return false;
        };
        let has_key = |key: &str| old.iter().any(|it| it.0 == key);
        if key == "core.worktree" {
            return self.is_own_worktree(value);
        } else if key == "user.name" || key == "user.email" {
            return self.is_new_folder || self.is_authors_change;
        } else if has_key(key) {
            return false;
        }
        let has_upstream = has_key(&format!("{group}.merge"));
        match (section, name) {
            ("branch", "remote") => {
                let is_known = value == "." || has_key(&format!("remote.{value}.url"));
                !has_upstream && (is_known || self.is_new_folder)
            }
            ("branch", "merge" | "rebase") => !has_upstream,
            ("submodule", "url" | "active") | ("lfs", "repositoryformatversion") => true,
            ("submodule", "update") => !value.starts_with('!'),
            // Husky's `prepare` script sets this. Orchestra runs the hooks there in the sandbox.
            ("core", "hookspath") => {
                self.is_authors_change && matches!(value.as_str(), ".husky" | ".husky/_")
            }
            _ => self.is_new_folder && describes_a_repository(section, name),
        }
    }

    /// Whether this is the right `core.worktree` of a submodule that was just cloned or moved.
    fn is_own_worktree(&self, value: &str) -> bool {
        let named = disk::folder_named_in(&self.git_folder.join(value).join(".git"));
        named.is_some() && named == self.git_folder.canonicalize().ok()
    }
}

/// The settings that `git init`, `git clone` and `git worktree add` write.
fn describes_a_repository(section: &str, name: &str) -> bool {
    match section {
        "core" => {
            name.starts_with("sparsecheckout")
                || matches!(name, "repositoryformatversion" | "bare" | "logallrefupdates")
                || matches!(name, "filemode" | "ignorecase" | "precomposeunicode" | "symlinks")
        }
        "remote" => matches!(name, "url" | "fetch" | "tagopt" | "promisor" | "partialclonefilter"),
        "index" => name == "sparse",
        "extensions" => true,
        _ => false,
    }
}
