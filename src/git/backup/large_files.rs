//! Hard links to the user's ignored files that are too large for snapshots.
//!
//! A link takes no room, and lets `undo` bring back a deleted file. It does not keep the content of
//! a file that is overwritten in place.

use std::fs;
use std::path::{Path, PathBuf};

use super::FOLDER;
use crate::git::object_links::files_under;
use crate::git::{Error, Result, disk};
use crate::model::Repo;

/// Bounds the time that linking adds to the start of a run.
const MAX_LINKS: usize = 50_000;

pub(in crate::git) struct LargeFiles<'a> {
    repo: &'a Repo,
    folder: PathBuf,
}

impl<'a> LargeFiles<'a> {
    pub fn of(run_folder: &Path, repo: &'a Repo) -> Self {
        Self { repo, folder: run_folder.join(FOLDER).join("large").join(&repo.name) }
    }

    /// Returns the paths that have no complete set of links, as on another file system.
    pub fn link(&self) -> Vec<PathBuf> {
        let (mut unlinked, mut count) = (Vec::new(), 0);
        for path in &self.repo.large_ignored {
            let files = match disk::is_folder(&self.repo.checkout.join(path)) {
                true => files_under(&self.repo.checkout.join(path)),
                false => vec![PathBuf::new()],
            };
            let link = |file: &PathBuf| {
                let file: PathBuf = path.iter().chain(file).collect();
                let target = self.folder.join(&file);
                disk::create_parent(&target)
                    .and_then(|()| fs::hard_link(self.repo.checkout.join(file), target))
            };
            if count + files.len() <= MAX_LINKS && files.iter().try_for_each(link).is_ok() {
                count += files.len();
            } else {
                // With only some of its files, `undo` would present the folder as restored.
                let _ = disk::remove(&self.folder.join(path));
                unlinked.push(path.clone());
            }
        }
        unlinked
    }

    /// The linked files that are no longer in the user's folder, relative to its root.
    pub fn missing(&self) -> Vec<PathBuf> {
        let mut files = files_under(&self.folder);
        files.retain(|file| !disk::exists(&self.repo.checkout.join(file)));
        files.sort();
        files
    }

    pub fn restore(&self, file: &Path) -> Result<()> {
        let target = self.repo.checkout.join(file);
        disk::create_parent(&target)
            .and_then(|()| fs::hard_link(self.folder.join(file), &target))
            .map_err(Error::at(&target))
    }
}
