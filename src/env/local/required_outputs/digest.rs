//! Digests of a file or a whole folder, which show whether it has changed.

use std::fs::{File, Metadata};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use blake3::Hasher;
use ignore::WalkBuilder;

/// A digest that changes with any write, even of the same bytes. Orchestra's `home` is left out.
pub(super) fn metadata_digest(path: &Path, home: &Path) -> String {
    digest(path, home, false, |_, file, hasher| {
        // A folder's own times change with any temporary file.
        if !file.is_dir() {
            // The change time shows a copy that keeps the modification time.
            let times = [file.mtime(), file.mtime_nsec(), file.ctime(), file.ctime_nsec()];
            hasher.update(format!("{times:?} {} {}", file.len(), file.ino()).as_bytes());
        }
    })
}

/// A digest that survives rebuilding a worktree from a snapshot, so it omits what git ignores.
pub(super) fn content_digest(path: &Path, home: &Path) -> String {
    digest(path, home, true, |path, metadata, hasher| {
        if metadata.is_file() {
            // An unreadable file counts by its name alone.
            let _ = File::open(path).and_then(|file| hasher.update_reader(file).map(drop));
        }
    })
}

/// A value that changes when the folder is removed and created again.
pub(super) fn folder_identity(metadata: &Metadata) -> String {
    format!("{} {:?}", metadata.ino(), metadata.created().ok())
}

/// Hashes every entry under `root`. Returns an empty string if `root` does not exist.
fn digest(
    root: &Path,
    home: &Path,
    obeys_gitignore: bool,
    describe: impl Fn(&Path, &Metadata, &mut Hasher),
) -> String {
    let Ok(root) = root.canonicalize() else { return String::new() };
    let home = home.to_owned();
    let entries = WalkBuilder::new(&root)
        .standard_filters(false)
        .git_ignore(obeys_gitignore)
        .git_exclude(obeys_gitignore)
        .git_global(obeys_gitignore)
        .parents(obeys_gitignore)
        .filter_entry(move |entry| entry.file_name() != ".git" && entry.path() != home)
        .sort_by_file_name(Ord::cmp)
        .build();
    let mut hasher = Hasher::new();
    for entry in entries.flatten() {
        let Ok(metadata) = entry.metadata() else { continue };
        let name = entry.path().strip_prefix(&root).unwrap_or(entry.path());
        hasher.update(b"\0").update(name.as_os_str().as_bytes()).update(b"\0");
        describe(entry.path(), &metadata, &mut hasher);
    }
    hasher.finalize().to_hex()[..32].to_owned()
}
