//! Finds what a command or a CLI agent has written, by looking before and after.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use tokio_util::sync::CancellationToken;

use super::Folder;

/// In a larger tree, two walks for every command would take too long.
const MOST_FILES: usize = 100_000;

/// When a file was last written, then its size and its inode.
type Stamp = (i64, i64, u64, u64);

/// `None` if the tree is too large to follow.
pub(crate) struct Snapshot(Option<HashMap<PathBuf, Stamp>>);

impl Snapshot {
    pub async fn of(folder: &Folder) -> Self {
        // A step that is stopping still records what it wrote.
        let folder = Folder { cancel: CancellationToken::new(), ..folder.clone() };
        let stamps = tokio::task::spawn_blocking(move || {
            let stamps = folder.walk(&folder.cwd).take(MOST_FILES).filter_map(|entry| {
                let it = entry.metadata().ok()?;
                Some((entry.into_path(), (it.mtime(), it.mtime_nsec(), it.len(), it.ino())))
            });
            stamps.collect::<HashMap<_, _>>()
        });
        Self(stamps.await.ok().filter(|stamps| stamps.len() < MOST_FILES))
    }

    /// The files that are new or changed since, oldest change first.
    pub async fn written_since(self, folder: &Folder) -> Option<Vec<String>> {
        let before = self.0?;
        let after = Self::of(folder).await.0?.into_iter();
        let mut written: Vec<_> =
            after.filter(|(path, now)| before.get(path) != Some(now)).collect();
        written.sort_by(|(a, at), (b, bt)| (at.0, at.1, a).cmp(&(bt.0, bt.1, b)));
        Some(written.iter().map(|(path, _)| folder.in_workspace(path)).collect())
    }
}
