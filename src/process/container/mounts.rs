//! Decides which of the host's paths a container sees. Each keeps its path, so that git's links,
//! scripts and error messages mean the same on both sides.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use super::ContainerSettings;
use super::lifetime::EXCHANGE_MOUNT;
use crate::process::{Access, FileMount};

/// The host's paths that every container of a run gets, besides its tree.
#[derive(Clone, Default)]
pub(crate) struct SharedPaths {
    pub writable: Vec<PathBuf>,
    pub readable: Vec<PathBuf>,
    /// Folders that are writable and start empty, but for the paths above.
    pub private: Vec<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum MountKind {
    Writable,
    Readable,
    /// A new folder takes the place of the host's, and is removed with the container.
    Private,
}

#[derive(Default)]
pub(super) struct Mounts {
    kinds: BTreeMap<PathBuf, MountKind>,
    files: Vec<FileMount>,
}

impl Mounts {
    pub fn of(settings: &ContainerSettings, access: &Access) -> Self {
        let mut mounts = Self { files: access.file_mounts.clone(), ..Self::default() };
        let tree_kind = if access.is_read_only { MountKind::Readable } else { MountKind::Writable };
        mounts.add(&access.tree, tree_kind);
        // Root's home stays the image's own, where images install tools.
        let user_home = std::env::home_dir().filter(|home| home != Path::new("/root"));
        for folder in user_home.iter().chain(&settings.shared.private) {
            if folder.is_absolute() && folder.parent().is_some() && !mounts.shows(folder) {
                mounts.kinds.insert(folder.clone(), MountKind::Private);
            }
        }
        if mounts.shows(&settings.home) {
            mounts.kinds.insert(settings.home.clone(), MountKind::Private);
        }

        let is_in_repository = |path: &PathBuf| {
            settings.repository_paths.iter().any(|repository| path.starts_with(repository))
        };
        if access.git.iter().any(is_in_repository) {
            for path in &settings.repository_paths {
                mounts.add(path, MountKind::Readable);
            }
        }
        // A mount point cannot be renamed, so a git folder inside the tree is mounted too.
        for folder in &access.git {
            mounts.add(folder, tree_kind);
            if !is_in_repository(folder) {
                // The user's own git runs what these name, outside the container.
                for path in ["config", "hooks"].map(|name| folder.join(name)) {
                    if !path.is_symlink() {
                        mounts.add(&path, MountKind::Readable);
                    }
                }
            }
        }

        mounts.add(&access.run_folder, MountKind::Writable);
        for path in settings.shared.writable.iter().chain(&access.writable) {
            if !mounts.allows_writing(path) {
                mounts.add(path, MountKind::Writable);
            }
        }
        for path in settings.shared.readable.iter().chain(&access.readable) {
            if !mounts.shows(path) {
                mounts.add(path, MountKind::Readable);
            }
        }
        mounts
    }

    fn add(&mut self, path: &Path, kind: MountKind) {
        if path.exists() {
            self.kinds.insert(path.to_owned(), kind);
        }
    }

    /// The innermost mount that holds `path`.
    fn holding<'a>(&self, path: &'a Path) -> Option<(&'a Path, MountKind)> {
        path.ancestors().find_map(|folder| Some((folder, *self.kinds.get(folder)?)))
    }

    /// Whether the container sees the host's file at `path`.
    pub fn shows(&self, path: &Path) -> bool {
        self.holding(path).is_some_and(|(_, kind)| kind != MountKind::Private)
    }

    pub fn allows_writing(&self, path: &Path) -> bool {
        self.holding(path).is_some_and(|(_, kind)| kind == MountKind::Writable)
    }

    pub fn is_private_folder(&self, path: &Path) -> bool {
        self.kinds.get(path) == Some(&MountKind::Private)
    }

    /// Creates the private folders in the container's `folder`, and returns the engine's arguments.
    pub fn prepare(&self, folder: &Path, exchange: &Path) -> io::Result<Vec<OsString>> {
        let mut arguments = vec![argument(exchange, Path::new(EXCHANGE_MOUNT), false)];
        let mut private_sources = BTreeMap::<&Path, PathBuf>::new();
        for (index, (path, &kind)) in self.kinds.iter().enumerate() {
            let mut source = path.clone();
            if kind == MountKind::Private {
                source = folder.join(format!("private-{index}"));
                fs::create_dir(&source)?;
                private_sources.insert(path, source.clone());
            }
            // Docker would create a missing mount point as root, and the user could not remove it.
            if let Some((outer, _)) = path.parent().and_then(|parent| self.holding(parent))
                && let Some(outer_source) = private_sources.get(outer)
                && let Ok(relative) = path.strip_prefix(outer)
            {
                create_mount_point(&outer_source.join(relative), source.is_dir())?;
            }
            arguments.push(argument(&source, path, kind == MountKind::Readable));
        }
        for file in self.files.iter().filter(|file| self.shows(&file.target)) {
            arguments.push(argument(
                &file.source,
                &file.target,
                !self.allows_writing(&file.target),
            ));
        }
        Ok(arguments)
    }
}

/// Removes `.` and `..`, as the engine does with a mount's target.
pub(super) fn normalized(path: &Path) -> PathBuf {
    let mut result = PathBuf::new();
    for part in path.components() {
        match part {
            std::path::Component::ParentDir => _ = result.pop(),
            part => result.push(part),
        }
    }
    result
}

fn create_mount_point(path: &Path, is_folder: bool) -> io::Result<()> {
    if is_folder {
        return fs::create_dir_all(path);
    }
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    fs::write(path, "")
}

/// The value of `--mount` is a line of CSV, in which quotes protect a path's commas.
fn argument(source: &Path, target: &Path, is_read_only: bool) -> OsString {
    let mut text = b"--mount=type=bind".to_vec();
    for (key, path) in [("source", source), ("target", target)] {
        text.extend(format!(",\"{key}=").bytes());
        for &byte in path.as_os_str().as_bytes() {
            if byte == b'"' {
                text.push(b'"');
            }
            text.push(byte);
        }
        text.push(b'"');
    }
    if is_read_only {
        text.extend(b",readonly");
    }
    OsString::from_vec(text)
}
