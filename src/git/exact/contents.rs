//! Lists the files of a snapshot, with what git's trees cannot say about them.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::git::Result;
use crate::git::worktree::Worktree;
use crate::model::RepoSnapshot;

/// The file that holds the [`Metadata`], in the commit of the ignored files.
pub(super) const METADATA_FILE: &str = ".orchestra-snapshot-metadata";
pub(super) const LINK_MODE: u32 = 0o120000;

#[derive(Clone, Debug, Default)]
pub(crate) struct Contents {
    /// By path, relative to the worktree.
    pub files: BTreeMap<PathBuf, SavedFile>,
    pub metadata: Metadata,
}

#[derive(Clone, Debug)]
pub(crate) struct SavedFile {
    pub object: String,
    /// The type and the permissions, as in `st_mode`.
    pub mode: u32,
    pub is_ignored: bool,
}

impl SavedFile {
    pub fn same_as(&self, other: &Self) -> bool {
        self.object == other.object && self.mode == other.mode
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Metadata {
    /// The modes that differ from git's, such as that of a private file.
    pub file_modes: BTreeMap<PathBuf, u32>,
    /// The permissions that differ from 755.
    pub folder_modes: BTreeMap<PathBuf, u32>,
    /// The files and folders that existed, and were not saved.
    pub skipped: BTreeSet<PathBuf>,
    /// The ignored files that file tools wrote.
    pub written: BTreeSet<PathBuf>,
}

impl Metadata {
    /// One `KIND MODE PATH` record for each entry, ended by a NUL.
    pub(super) fn encode(&self) -> Vec<u8> {
        let files = self.file_modes.iter().map(|(path, mode)| ("file", *mode, path));
        let folders = self.folder_modes.iter().map(|(path, mode)| ("folder", *mode, path));
        let skipped = self.skipped.iter().map(|path| ("skipped", 0, path));
        let written = self.written.iter().map(|path| ("written", 0, path));
        let mut bytes = Vec::new();
        for (kind, mode, path) in files.chain(folders).chain(skipped).chain(written) {
            bytes.extend(format!("{kind} {mode:o} ").bytes());
            bytes.extend(path.as_os_str().as_bytes());
            bytes.push(0);
        }
        bytes
    }

    fn decode(bytes: &[u8]) -> Self {
        let mut metadata = Self::default();
        for record in bytes.split(|&byte| byte == 0) {
            let fields: Vec<_> = record.splitn(3, |&byte| byte == b' ').collect();
            let [kind, mode, path] = fields[..] else { continue };
            let (mode, path) = (octal(mode), path_of(path));
            match kind {
                b"file" => _ = metadata.file_modes.insert(path, mode),
                b"folder" => _ = metadata.folder_modes.insert(path, mode),
                b"skipped" => _ = metadata.skipped.insert(path),
                b"written" => _ = metadata.written.insert(path),
                _ => {}
            }
        }
        metadata
    }

    /// Whether the path, or a folder above it, was left out.
    pub fn skips(&self, path: &Path) -> bool {
        path.ancestors().any(|it| self.skipped.contains(it))
    }
}

impl Contents {
    /// The paths that changed from this snapshot to a later one. A file that this one skipped is
    /// not among them, because it is not known to be new.
    pub fn changed_paths(&self, later: &Self) -> BTreeSet<PathBuf> {
        let mut paths = self.differing_paths(later);
        paths.retain(|path| self.files.contains_key(path) || !self.metadata.skips(path));
        paths
    }

    pub(super) fn differing_paths(&self, other: &Self) -> BTreeSet<PathBuf> {
        let changed = self.files.iter().filter(|(path, file)| !other.holds(path, file));
        let added = other.files.iter().filter(|(path, _)| !self.files.contains_key(*path));
        changed.chain(added).map(|(path, _)| path.clone()).collect()
    }

    pub(super) fn holds(&self, path: &Path, file: &SavedFile) -> bool {
        self.files.get(path).is_some_and(|it| it.same_as(file))
    }
}

impl Worktree {
    /// The snapshot's ignored files, and all the others too if the worktree's snapshots are exact.
    pub async fn contents(&self, saved: &RepoSnapshot) -> Result<Contents> {
        let mut contents = Contents::default();
        if let Some(commit) = &saved.ignored {
            contents.files = self.files_in(commit, true).await?;
        }
        if let Some(file) = contents.files.remove(Path::new(METADATA_FILE)) {
            let bytes = self.shared.call("cat-file blob").arg(file.object).bytes().await?;
            contents.metadata = Metadata::decode(&bytes);
        }
        if self.repo.has_exact_snapshots {
            contents.files.append(&mut self.files_in(&saved.files, false).await?);
        }
        for (path, &mode) in &contents.metadata.file_modes {
            // A merge can change a file's type, or make it executable, and leaves the metadata as it is.
            if let Some(file) = contents.files.get_mut(path).filter(|it| it.mode != LINK_MODE) {
                let is_executable = file.mode & 0o100 != 0;
                file.mode = match (git_mode(mode) == file.mode, is_executable) {
                    (true, _) => mode,
                    (false, true) => mode | 0o100,
                    (false, false) => mode & !0o111,
                };
            }
        }
        Ok(contents)
    }

    pub(super) async fn files_in(
        &self,
        tree: &str,
        is_ignored: bool,
    ) -> Result<BTreeMap<PathBuf, SavedFile>> {
        let listing = self.shared.call("ls-tree -r -z --full-tree").arg(tree).bytes().await?;
        let mut files = BTreeMap::new();
        for (fields, path) in entries(&listing) {
            if let [mode, "blob", object] = fields.split(' ').collect::<Vec<_>>()[..] {
                let (object, mode) = (object.to_owned(), octal(mode.as_bytes()));
                files.insert(path, SavedFile { object, mode, is_ignored });
            }
        }
        Ok(files)
    }
}

/// Splits the output of `ls-tree -z` or `ls-files -z --stage` into each entry's fields and path.
pub(super) fn entries(listing: &[u8]) -> impl Iterator<Item = (&str, PathBuf)> {
    listing.split(|&byte| byte == 0).filter_map(|entry| {
        let tab = memchr::memchr(b'\t', entry)?;
        Some((str::from_utf8(&entry[..tab]).ok()?, path_of(&entry[tab + 1..])))
    })
}

/// The mode that git records for a file with this `st_mode`.
pub(super) fn git_mode(mode: u32) -> u32 {
    match mode {
        LINK_MODE => LINK_MODE,
        _ if mode & 0o100 != 0 => 0o100755,
        _ => 0o100644,
    }
}

fn path_of(bytes: &[u8]) -> PathBuf {
    OsStr::from_bytes(bytes).into()
}

fn octal(digits: &[u8]) -> u32 {
    u32::from_str_radix(&String::from_utf8_lossy(digits), 8).unwrap_or_default()
}
