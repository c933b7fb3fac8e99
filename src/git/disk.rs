//! File operations that the guard, the backup and `undo` share. A crash leaves no file half written.

use std::fs::{self, DirBuilder, File, Metadata, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::Serialize;
use serde::de::DeserializeOwned;
use tempfile::NamedTempFile;

/// A file's inode, size and time of last change. Any write changes one of them.
pub(super) type Stamp = (u64, u64, SystemTime);

pub(super) fn stamp(metadata: &Metadata) -> Stamp {
    (metadata.ino(), metadata.len(), changed_at(metadata))
}

/// When the file or its permissions last changed. Unlike the modification time, no program can set it.
pub(super) fn changed_at(metadata: &Metadata) -> SystemTime {
    let seconds = u64::try_from(metadata.ctime()).unwrap_or_default();
    let nanoseconds = u32::try_from(metadata.ctime_nsec()).unwrap_or_default();
    SystemTime::UNIX_EPOCH + Duration::new(seconds, nanoseconds)
}

/// Whether anything is at `path`, even a broken link.
pub(super) fn exists(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}

/// Whether `path` is a folder, and not a link to one.
pub(super) fn is_folder(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|it| it.is_dir())
}

/// The entries of a folder. Empty if it cannot be read.
pub(super) fn entries(folder: &Path) -> impl Iterator<Item = fs::DirEntry> + use<> {
    folder.read_dir().into_iter().flatten().flatten()
}

pub(super) fn create_private(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

/// Creates `parent/1`, or `parent/2` if that exists, and so on.
pub(super) fn create_numbered(parent: &Path) -> io::Result<PathBuf> {
    let mut number = 1;
    while exists(&parent.join(number.to_string())) {
        number += 1;
    }
    let folder = parent.join(number.to_string());
    create_private(&folder).map(|()| folder)
}

pub(super) fn create_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)
}

/// Removes whatever is at `path`, without following a link.
pub(super) fn remove(path: &Path) -> io::Result<()> {
    match path.symlink_metadata() {
        Ok(metadata) if metadata.is_dir() => fs::remove_dir_all(path),
        Ok(_) => fs::remove_file(path),
        Err(_) => Ok(()),
    }
}

fn temporary_beside(path: &Path) -> io::Result<NamedTempFile> {
    create_parent(path)?;
    // Git ignores a ref whose name ends like this, if a crash leaves the file among the refs.
    tempfile::Builder::new().suffix(".lock").tempfile_in(path.parent().unwrap_or(path))
}

/// Replaces a file in one step, durably.
pub(super) fn write(path: &Path, bytes: &[u8], mode: u32) -> io::Result<()> {
    let mut file = temporary_beside(path)?;
    file.write_all(bytes)?;
    file.as_file().set_permissions(Permissions::from_mode(mode))?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    Ok(())
}

/// Copies a file with its permissions and modification time, a link as a link, or a folder with all
/// that it holds. Sockets and pipes are left out.
pub(super) fn copy(from: &Path, to: &Path) -> io::Result<()> {
    let metadata = from.symlink_metadata()?;
    if metadata.is_dir() {
        fs::create_dir_all(to)?;
        for entry in from.read_dir()? {
            let name = entry?.file_name();
            copy(&from.join(&name), &to.join(&name))?;
        }
    } else if metadata.is_symlink() {
        create_parent(to)?;
        remove(to)?;
        std::os::unix::fs::symlink(from.read_link()?, to)?;
    } else if metadata.is_file() {
        let mut file = temporary_beside(to)?;
        io::copy(&mut File::open(from)?, file.as_file_mut())?;
        file.as_file().set_permissions(metadata.permissions())?;
        file.as_file().set_modified(metadata.modified()?)?;
        file.persist(to)?;
    }
    Ok(())
}

/// Moves a file or a folder, even to another file system.
pub(super) fn move_to(from: &Path, to: &Path) -> io::Result<()> {
    create_parent(to)?;
    fs::rename(from, to).or_else(|_| copy(from, to).and_then(|()| remove(from)))
}

/// Stores a value as MessagePack, which can hold a file name that is not UTF-8 as an `OsString`.
pub(super) fn store(path: &Path, value: &impl Serialize) -> io::Result<()> {
    write(path, &rmp_serde::to_vec_named(value).map_err(io::Error::other)?, 0o600)
}

pub(super) fn load<T: DeserializeOwned>(path: &Path) -> Option<T> {
    rmp_serde::from_slice(&fs::read(path).ok()?).ok()
}

/// The folder that a `.git` file or a `commondir` file names.
pub(super) fn folder_named_in(file: &Path) -> Option<PathBuf> {
    let text = file.is_file().then(|| fs::read_to_string(file))?.ok()?;
    file.parent()?.join(text.trim().trim_start_matches("gitdir: ")).canonicalize().ok()
}

/// A checkout's own git folder, and the one that it shares with the repository's other worktrees.
pub(super) fn git_folders_of(checkout: &Path) -> Option<(PathBuf, PathBuf)> {
    let link = checkout.join(".git");
    let own = if link.is_dir() { link.canonicalize().ok()? } else { folder_named_in(&link)? };
    let common = folder_named_in(&own.join("commondir")).unwrap_or_else(|| own.clone());
    Some((own, common))
}

/// The git folders of the submodules that are directly in `git_folder`.
pub(super) fn submodule_folders(git_folder: &Path) -> Vec<PathBuf> {
    let (mut found, mut pending) = (Vec::new(), vec![git_folder.join("modules")]);
    // A submodule's name may have slashes, and then its git folder is further down.
    while let Some(folder) = pending.pop() {
        for entry in entries(&folder).filter(|it| it.file_type().is_ok_and(|it| it.is_dir())) {
            let path = entry.path();
            if path.join("HEAD").is_file() {
                found.push(path);
            } else {
                pending.push(path);
            }
        }
    }
    found
}
