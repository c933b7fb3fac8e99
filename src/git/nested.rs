//! Makes git take in a nested repository as plain files.
//!
//! Git enters a folder that has a `.git` only if the index already has a file in that folder. So
//! each nested repository gets a placeholder entry, which the next `git add -A` removes again,
//! because no such file exists.

use std::collections::BTreeSet;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use super::entries::Entries;
use super::{Git, Result};
use crate::model::FileVersion;

const PLACEHOLDER: &str = ".orchestra-placeholder";

impl Git {
    /// Prepares the index for a `git add -A` that adds the files of every nested repository, even of
    /// one whose gitlink is staged. Submodules stay gitlinks, and the result says whether there are
    /// any.
    pub(super) async fn open_nested_repositories(&self, base: &str) -> Result<bool> {
        let mut gitlinks = self.index_entries().await?;
        gitlinks.retain(|_, version| version.is_gitlink());
        let mut found: Vec<_> = gitlinks.into_keys().collect();
        found.extend(self.untracked_repositories().await?);
        if found.is_empty() {
            return Ok(false);
        }
        let submodules = self.submodule_paths(base).await;
        let has_submodules = found.iter().any(|path| submodules.contains(path));
        let object = self.call("hash-object -w --no-filters --stdin").input("").text().await?;
        let empty = FileVersion { mode: "100644".to_owned(), object };
        let mut opened = BTreeSet::new();
        loop {
            found.retain(|path| !submodules.contains(path) && opened.insert(path.clone()));
            if found.is_empty() {
                return Ok(has_submodules);
            }
            let placeholders: Entries =
                found.iter().map(|path| (path.join(PLACEHOLDER), empty.clone())).collect();
            self.set_entries(&placeholders).await?;
            found = self.untracked_repositories().await?;
        }
    }

    async fn untracked_repositories(&self) -> Result<Vec<PathBuf>> {
        let untracked = self.call("ls-files --others --exclude-standard").paths().await?;
        let folders = untracked.iter().filter(|path| path.as_os_str().as_bytes().ends_with(b"/"));
        Ok(folders.map(|path| path.iter().collect()).collect())
    }

    /// The paths that `.gitmodules` lists, and those that are gitlinks in the commit `base`.
    pub(super) async fn submodule_paths(&self, base: &str) -> BTreeSet<PathBuf> {
        let declared = self.declared_submodules().await.into_keys();
        declared.chain(self.gitlinks_in(base).await.into_keys()).collect()
    }
}

/// Whether `git add` has met a nested repository, judging by its stderr.
pub(super) fn is_mentioned_in(stderr: &str) -> bool {
    ["adding embedded git repository", "does not have a commit checked out"]
        .iter()
        .any(|words| stderr.contains(words))
}
