//! Finds the user's folders, and turns "this folder except those" into Landlock's allow rules.

use std::collections::BTreeSet;
use std::os::unix::fs::{DirEntryExt, MetadataExt};
use std::path::{Path, PathBuf};

/// The folders in the user's home that a variable can move.
const XDG_FOLDERS: [(&str, &str); 4] = [
    (".cache", "XDG_CACHE_HOME"),
    (".config", "XDG_CONFIG_HOME"),
    (".local/share", "XDG_DATA_HOME"),
    (".local/state", "XDG_STATE_HOME"),
];

/// A canonical path that a rule allows, with all that is under it.
#[derive(PartialEq)]
pub(super) struct Grant {
    path: PathBuf,
    /// A rule applies to an inode, so a file that has been replaced needs a new rule.
    inode: u64,
}

impl Grant {
    /// Returns `None` if the path does not exist.
    pub fn of(path: &Path) -> Option<Self> {
        let inode = path.metadata().ok()?.ino();
        Some(Self { path: path.canonicalize().ok()?, inode })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Adds this grant to `grants`, without the canonical paths in `excluded`. Landlock has no deny
    /// rules, so a folder that contains an excluded path is granted entry by entry.
    pub fn add_except(self, excluded: &[PathBuf], grants: &mut Vec<Self>) {
        if is_within(&self.path, excluded) {
            return;
        }
        let inside: Vec<_> =
            excluded.iter().filter(|it| it.starts_with(&self.path)).cloned().collect();
        if inside.is_empty() {
            return grants.push(self);
        }
        let next_name =
            |path: &PathBuf| Some(path.strip_prefix(&self.path).ok()?.iter().next()?.to_owned());
        let leading_there: BTreeSet<_> = inside.iter().filter_map(next_name).collect();
        for entry in self.path.read_dir().into_iter().flatten().flatten() {
            // A link needs no rule: the rules for its target apply.
            let is_link = entry.file_type().map_or(true, |kind| kind.is_symlink());
            if !is_link && !leading_there.contains(&entry.file_name()) {
                grants.push(Self { path: entry.path(), inode: entry.ino() });
            }
        }
        // These are found by name, because a folder such as `/home` may not be listable.
        for path in leading_there.iter().map(|name| self.path.join(name)) {
            if let Ok(metadata) = path.symlink_metadata()
                && !metadata.is_symlink()
            {
                Self { path, inode: metadata.ino() }.add_except(&inside, grants);
            }
        }
    }
}

pub(super) fn is_within(path: &Path, folders: &[PathBuf]) -> bool {
    folders.iter().any(|folder| path.starts_with(folder))
}

pub(super) fn is_granted(path: &Path, grants: &[Grant]) -> bool {
    grants.iter().any(|grant| path.starts_with(&grant.path))
}

/// The canonical form of each path that exists.
pub(super) fn canonical<'a>(paths: impl IntoIterator<Item = &'a PathBuf>) -> Vec<PathBuf> {
    paths.into_iter().filter_map(|path| path.canonicalize().ok()).collect()
}

pub(super) fn user_home() -> Option<PathBuf> {
    std::env::home_dir()?.canonicalize().ok()
}

/// The absolute paths in a variable, which may hold a list.
pub(super) fn named_by(variable: &str) -> Vec<PathBuf> {
    let value = std::env::var_os(variable).unwrap_or_default();
    std::env::split_paths(&value).filter(|path| path.is_absolute()).collect()
}

/// Where a path in the user's home is, given the XDG variables.
pub(super) fn in_home(relative: &str) -> Option<PathBuf> {
    for (folder, variable) in XDG_FOLDERS {
        if let Ok(rest) = Path::new(relative).strip_prefix(folder)
            && let Some(moved) = named_by(variable).first()
        {
            return Some(moved.iter().chain(rest).collect());
        }
    }
    Some(std::env::home_dir().filter(|home| home.is_dir())?.join(relative))
}
