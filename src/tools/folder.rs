//! The folder that a step's file tools are confined to.

use std::path::{Component, Path, PathBuf};

use ignore::WalkBuilder;
use tokio_util::sync::CancellationToken;

use super::Originals;
use crate::model::Redactor;

/// The kernel's own limit on the links in one path.
const MAX_SYMLINKS: usize = 40;

/// The folders that a step's file tools work in. Every path here is canonical.
#[derive(Clone)]
pub(crate) struct Folder {
    pub workspace: PathBuf,
    /// The workspace, or the node's `cwd` in it.
    pub cwd: PathBuf,
    /// Orchestra's own files, which may happen to be in the workspace.
    pub home: PathBuf,
    pub redactor: Redactor,
    pub originals: Originals,
    pub cancel: CancellationToken,
}

impl Folder {
    /// Where `path` really leads, even through a link to something that does not exist yet.
    pub(super) fn resolve(&self, path: &str) -> Result<PathBuf, String> {
        if path == "~" || path.starts_with("~/") {
            return Err(format!("`{path}` is outside the working folder."));
        }
        let (mut real, mut links) = (self.cwd.clone(), 0);
        let mut rest = PathBuf::from(path);
        while let Some(next) = rest.components().next() {
            let mut after: PathBuf = rest.components().skip(1).collect();
            match next {
                Component::RootDir | Component::Prefix(_) => real = "/".into(),
                Component::CurDir => {}
                Component::ParentDir => _ = real.pop(),
                Component::Normal(name) => match real.join(name).read_link() {
                    Ok(_) if links == MAX_SYMLINKS => {
                        return Err(format!("`{path}` is a loop of links."));
                    }
                    Ok(target) => (after, links) = (target.join(after), links + 1),
                    Err(_) => real.push(name),
                },
            }
            rest = after;
        }
        if real.starts_with(&self.cwd) && !self.is_orchestra_file(&real) {
            Ok(real)
        } else {
            Err(format!(
                "`{path}` is outside the working folder. Give a path relative to that folder."
            ))
        }
    }

    /// Like [`Self::resolve`], but refuses `.git`: its files can make git run a program, and a mistake
    /// there can destroy the repository.
    pub(super) fn resolve_for_writing(&self, path: &str) -> Result<PathBuf, String> {
        let real = self.resolve(path)?;
        if path.ends_with('/') {
            return Err(format!("`{path}` names a folder. Writing a file in it makes it."));
        }
        let mut parts = real.strip_prefix(&self.cwd).unwrap_or(&real).iter();
        if parts.any(|part| part.eq_ignore_ascii_case(".git")) {
            return Err(format!("`{path}` belongs to git, and is not for a file tool to change."));
        }
        Ok(real)
    }

    fn is_orchestra_file(&self, path: &Path) -> bool {
        path.starts_with(&self.home) && !self.cwd.starts_with(&self.home)
    }

    /// The path as a model reads and writes it.
    pub(super) fn relative_to_cwd(&self, path: &Path) -> String {
        path.strip_prefix(&self.cwd).unwrap_or(path).display().to_string()
    }

    /// The path as the log stores it.
    pub fn relative_to_workspace(&self, path: &Path) -> String {
        path.strip_prefix(&self.workspace).unwrap_or(path).display().to_string()
    }

    /// The files and links at or under `start` that are not ignored, sorted by name. No link is followed.
    pub(super) fn walk(&self, start: &Path) -> impl Iterator<Item = ignore::DirEntry> {
        // Where there is a repository, the ignore files above it must not count.
        let is_in_git = start.ancestors().any(|folder| folder.join(".git").exists());
        let folder = self.clone();
        let mut walk = WalkBuilder::new(start);
        walk.hidden(false).require_git(is_in_git).sort_by_file_name(Ord::cmp);
        walk.filter_entry(move |entry| {
            entry.file_name() != ".git" && !folder.is_orchestra_file(entry.path())
        });
        let entries = walk.build().flatten().take_while(|_| !self.cancel.is_cancelled());
        entries.filter(|entry| entry.file_type().is_some_and(|kind| !kind.is_dir()))
    }
}
