//! Finds what a command or a CLI agent has written, by comparing file metadata before and after.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use tokio_util::sync::CancellationToken;

use super::Folder;

/// In a larger tree, two scans for every command would take too long.
const MAX_TRACKED_FILES: usize = 100_000;

#[derive(PartialEq)]
struct FileStamp {
    /// Seconds and nanoseconds.
    modified: (i64, i64),
    size: u64,
    inode: u64,
}

/// The metadata of every file in a folder, or `None` if there are too many files to track.
pub(crate) struct WriteTracker(Option<HashMap<PathBuf, FileStamp>>);

impl WriteTracker {
    pub async fn start(folder: &Folder) -> Self {
        // A step that is stopping still records what it wrote.
        let folder = Folder { cancel: CancellationToken::new(), ..folder.clone() };
        let stamps = tokio::task::spawn_blocking(move || {
            let stamps = folder.walk(&folder.cwd).take(MAX_TRACKED_FILES).filter_map(|entry| {
                let metadata = entry.metadata().ok()?;
                Some((
                    entry.into_path(),
                    FileStamp {
                        modified: (metadata.mtime(), metadata.mtime_nsec()),
                        size: metadata.len(),
                        inode: metadata.ino(),
                    },
                ))
            });
            stamps.collect::<HashMap<_, _>>()
        });
        Self(stamps.await.ok().filter(|stamps| stamps.len() < MAX_TRACKED_FILES))
    }

    /// The files that are new or changed since [`Self::start`], oldest change first.
    pub async fn written_since(self, folder: &Folder) -> Option<Vec<String>> {
        let before = self.0?;
        let after = Self::start(folder).await.0?.into_iter();
        let mut written: Vec<_> =
            after.filter(|(path, now)| before.get(path) != Some(now)).collect();
        written.sort_by(|(a, a_stamp), (b, b_stamp)| {
            (a_stamp.modified, a).cmp(&(b_stamp.modified, b))
        });
        Some(written.iter().map(|(path, _)| folder.relative_to_workspace(path)).collect())
    }
}
