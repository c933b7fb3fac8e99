//! Writes a snapshot's files back to disk, byte for byte.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fs::{self, File, Permissions};
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use super::contents::{LINK_MODE, SavedFile};
use super::{Contents, in_background};
use crate::git::entries::is_behind_a_link;
use crate::git::worktree::Worktree;
use crate::git::{Error, Result};
use crate::model::RepoSnapshot;

/// The name of a file while it is written. It is fixed, so that repeating the write after a crash
/// leaves nothing behind.
pub(super) const TEMPORARY_FILE: &str = ".orchestra-writing";

impl Worktree {
    /// Makes these paths match `wanted`, and removes those that it lacks. Never follows a link.
    /// Changes nothing if git has lost one of the files.
    pub async fn write_files(&self, wanted: &Contents, paths: &BTreeSet<PathBuf>) -> Result<()> {
        if paths.is_empty() {
            return Ok(());
        }
        let (mut files, mut removed) = (Vec::new(), Vec::new());
        for path in paths {
            match wanted.files.get(path) {
                Some(file) => files.push((path.clone(), file.clone())),
                None => removed.push(path.clone()),
            }
        }
        let git_dir = &self.repo.git_dir;
        let spool = tempfile::tempfile_in(git_dir).map_err(Error::at(git_dir))?;
        let objects: String = files.iter().map(|(_, file)| format!("{}\n", file.object)).collect();
        let output = spool.try_clone().map_err(Error::at(git_dir))?;
        // `locate_objects` notices a failed write.
        let read = self.shared.call("cat-file --batch --buffer").input(&objects);
        let read = read.stream(move |bytes| _ = (&output).write_all(bytes)).await?;
        if read.code != 0 {
            return Err(read.to_error());
        }
        let mut writer = Writer {
            root: self.path.clone(),
            workdir: self.repo.prefix.clone(),
            saved_modes: wanted.metadata.folder_modes.clone(),
            final_modes: BTreeMap::new(),
        };
        in_background(move || {
            let result = writer.write_all(spool, &files, &removed);
            for (folder, mode) in writer.final_modes.iter().rev() {
                let _ = fs::set_permissions(folder, Permissions::from_mode(*mode));
            }
            result
        })
        .await?
    }

    /// Removes the empty folders that only `current` has, and creates those of `wanted`.
    pub fn set_empty_folders(&self, current: &RepoSnapshot, wanted: &RepoSnapshot) {
        let is_inside = |folder: &&String| !is_behind_a_link(&self.path, Path::new(folder));
        let unwanted = current.empty.iter().rev().filter(|it| !wanted.empty.contains(it));
        for folder in unwanted.filter(is_inside).filter(|it| !self.repo.prefix.starts_with(it)) {
            let _ = fs::remove_dir(self.path.join(folder));
        }
        for folder in wanted.empty.iter().filter(is_inside) {
            let _ = fs::create_dir_all(self.path.join(folder));
        }
    }
}

struct Writer {
    root: PathBuf,
    /// The steps' working folder, which stays even if it is empty.
    workdir: PathBuf,
    /// The permissions for the folders that have to be created.
    saved_modes: BTreeMap<PathBuf, u32>,
    /// The permissions to give to read-only folders once their files are written.
    final_modes: BTreeMap<PathBuf, u32>,
}

impl Writer {
    /// `spool` holds the output of `git cat-file --batch` for `files`.
    fn write_all(
        &mut self,
        spool: File,
        files: &[(PathBuf, SavedFile)],
        removed: &[PathBuf],
    ) -> Result<()> {
        let ranges = locate_objects(&spool, files)?;
        fs::create_dir_all(&self.root).map_err(Error::at(&self.root))?;
        for path in removed {
            self.remove(path).map_err(Error::at(&self.root.join(path)))?;
        }
        for ((path, file), range) in files.iter().zip(ranges) {
            self.write(path, file.mode, &spool, range).map_err(Error::at(&self.root.join(path)))?;
        }
        for path in removed.iter().filter(|path| !is_behind_a_link(&self.root, path)) {
            for folder in path.ancestors().skip(1).take_while(|it| !self.workdir.starts_with(it)) {
                let _ = fs::remove_dir(self.root.join(folder));
            }
        }
        Ok(())
    }

    fn remove(&mut self, path: &Path) -> io::Result<()> {
        let absolute = self.root.join(path);
        if is_behind_a_link(&self.root, path)
            || !absolute.symlink_metadata().is_ok_and(|it| !it.is_dir())
        {
            return Ok(());
        }
        self.prepare_folders(path)?;
        fs::remove_file(absolute)
    }

    fn write(
        &mut self,
        path: &Path,
        mode: u32,
        mut spool: &File,
        at: Range<u64>,
    ) -> io::Result<()> {
        let (folder, absolute) = (self.prepare_folders(path)?, self.root.join(path));
        if absolute.symlink_metadata().is_ok_and(|it| it.is_dir()) {
            remove_empty_folders(&absolute)?;
        }
        spool.seek(SeekFrom::Start(at.start))?;
        let mut content = spool.take(at.end - at.start);
        // A file is renamed into place, so that a crash or a full disk never leaves half of it.
        let mut builder = tempfile::Builder::new();
        builder.prefix(TEMPORARY_FILE).rand_bytes(0);
        let _ = fs::remove_file(folder.join(TEMPORARY_FILE));
        let temporary = if mode == LINK_MODE {
            let mut target = Vec::new();
            content.read_to_end(&mut target)?;
            let target = OsString::from_vec(target);
            builder.make_in(folder, |link| symlink(&target, link))?.into_temp_path()
        } else {
            let mut file = builder.tempfile_in(folder)?;
            io::copy(&mut content, file.as_file_mut())?;
            file.as_file().set_permissions(Permissions::from_mode(mode & 0o7777))?;
            file.into_temp_path()
        };
        Ok(temporary.persist(absolute)?)
    }

    /// Creates the folders above a file, and makes them writable. Returns the innermost one.
    fn prepare_folders(&mut self, file: &Path) -> io::Result<PathBuf> {
        let (mut relative, mut folder) = (PathBuf::new(), self.root.clone());
        for name in file.parent().into_iter().flatten() {
            relative.push(name);
            folder.push(name);
            let mode = match folder.symlink_metadata() {
                Ok(found) if found.is_dir() && found.mode() & 0o700 == 0o700 => continue,
                Ok(found) if found.is_dir() => found.mode() & 0o7777,
                Ok(_) => return Err(ErrorKind::NotADirectory.into()),
                Err(_) => {
                    fs::create_dir(&folder)?;
                    self.saved_modes.get(&relative).copied().unwrap_or(0o755)
                }
            };
            fs::set_permissions(&folder, Permissions::from_mode(mode | 0o700))?;
            if mode & 0o700 != 0o700 {
                self.final_modes.insert(folder.clone(), mode);
            }
        }
        Ok(folder)
    }
}

/// Finds each file's bytes in the spool, where they follow a line `OBJECT blob SIZE`.
fn locate_objects(spool: &File, files: &[(PathBuf, SavedFile)]) -> Result<Vec<Range<u64>>> {
    let (mut reader, mut ranges, mut offset) = (BufReader::new(spool), Vec::new(), 0);
    let length = spool.metadata().map_or(0, |it| it.len());
    for (path, file) in files {
        let mut header = String::new();
        let _ = reader.seek(SeekFrom::Start(offset)).and_then(|_| reader.read_line(&mut header));
        let start = offset + header.len() as u64;
        let size = header.trim_end().strip_prefix(&format!("{} blob ", file.object));
        let end = size.and_then(|it| Some(start + it.parse::<u64>().ok()?));
        let Some(end) = end.filter(|&end| end < length) else {
            let message = format!("cannot read the saved copy of {}", path.display());
            return Err(Error::new(message).fix("check that ORCHESTRA_HOME has room"));
        };
        ranges.push(start..end);
        offset = end + 1;
    }
    Ok(ranges)
}

/// Fails if the folder holds a file at any depth.
fn remove_empty_folders(folder: &Path) -> io::Result<()> {
    for entry in folder.read_dir()? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            remove_empty_folders(&entry.path())?;
        }
    }
    fs::remove_dir(folder)
}
