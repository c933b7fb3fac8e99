//! A run's folder, which holds copies for people and scripts. The store is the source of truth.

use std::fmt::Write as _;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use serde::Serialize;

use super::{StoreError, create_private};
use crate::model::{NodeId, Redactor, ScopeId, StepId};

#[derive(Clone)]
pub(crate) struct RunFolder {
    pub path: PathBuf,
    redactor: Redactor,
}

impl RunFolder {
    /// An empty marker file that exists while the run is cleanly stopped.
    const STOPPED: &str = ".stopped";

    pub fn new(path: PathBuf, redactor: Redactor) -> Self {
        Self { path, redactor }
    }

    pub fn stage(&self, node: &NodeId) -> StageFolder {
        let name = folder_name(node.as_str());
        self.folder(name, StageFolder::STATUS.to_owned())
    }

    /// The folder of an attempt. Each attempt has a status file with a name of its own, so that
    /// parallel attempts cannot overwrite each other's status.
    pub fn stage_of(&self, step: &StepId, has_own_stage: bool) -> StageFolder {
        let own_status = format!("status-{}-{}-{}.json", step.scope, step.visit, step.attempt);
        self.folder(folder_name(step.folder(has_own_stage).as_str()), own_status)
    }

    fn folder(&self, name: String, own_status: String) -> StageFolder {
        let (path, redactor) = (self.path.join(&name), self.redactor.clone());
        StageFolder { path, name, own_status, redactor }
    }

    /// Creates the marker. A failure is ignored: without the marker the run counts as crashed,
    /// which is safe.
    pub fn mark_stopped(&self) {
        let _ = create_file(&self.path.join(Self::STOPPED));
    }

    pub fn mark_running(&self) -> Result<(), StoreError> {
        let path = self.path.join(Self::STOPPED);
        if !path.exists() {
            return Ok(());
        }
        let removed = fs::remove_file(&path).and_then(|()| File::open(&self.path)?.sync_all());
        removed.map_err(StoreError::at(&path))
    }

    /// When the run stopped, by the file system's clock. `None` if it is running or has crashed.
    pub fn stopped_at(folder: &Path) -> Option<SystemTime> {
        folder.join(Self::STOPPED).metadata().ok()?.modified().ok()
    }

    /// The names of the files that steps have written at the top of the run's folder.
    pub fn step_file_names(&self) -> Vec<String> {
        let is_stage_folder = |path: PathBuf| {
            [StageFolder::STATUS, "prompt.md", "command.sh"].iter().any(|it| path.join(it).exists())
        };
        let entries = self
            .path
            .read_dir()
            .into_iter()
            .flatten()
            .flatten()
            .filter(|it| !is_stage_folder(it.path()));
        let names = entries.map(|entry| entry.file_name().to_string_lossy().into_owned());
        names
            .filter(|it| !it.starts_with('.') && it != "manifest.json" && it != "checkpoint.json")
            .collect()
    }

    /// The folder for the output of `workspace.setup`. No node's folder starts with a dot.
    pub fn setup_folder(&self, tree: ScopeId) -> StageFolder {
        self.folder(format!(".setup-{tree}"), StageFolder::STATUS.to_owned())
    }

    /// Replaces the file atomically, so that a reader never sees half of it. Nothing is redacted
    /// here, so the value must come from the log, which holds no secrets.
    pub fn write_json(&self, name: &str, value: &impl Serialize) -> Result<(), StoreError> {
        let (path, temporary) = (self.path.join(name), self.path.join(format!(".{name}")));
        let write = || {
            let mut file = BufWriter::new(create_file(&temporary)?);
            serde_json::to_writer_pretty(&mut file, value)?;
            file.write_all(b"\n")?;
            file.flush()?;
            fs::rename(&temporary, &path)
        };
        write().map_err(StoreError::at(&path))
    }
}

/// The files of a node's latest attempt.
#[derive(Clone)]
pub(crate) struct StageFolder {
    pub path: PathBuf,
    /// The folder's name inside the run's folder.
    pub name: String,
    /// The name of the file in `ORCHESTRA_STATUS_FILE`.
    own_status: String,
    redactor: Redactor,
}

impl StageFolder {
    /// The engine's copy of the latest outcome. A step may also write its status file here.
    pub const STATUS: &str = "status.json";

    pub fn status_path(&self) -> PathBuf {
        self.path.join(&self.own_status)
    }

    /// The status files that the attempt has written: its own, `status.json`, or both.
    pub fn written_status_files(&self) -> Vec<PathBuf> {
        let paths = [self.status_path(), self.path.join(Self::STATUS)];
        paths.into_iter().filter(|path| path.symlink_metadata().is_ok()).collect()
    }

    pub fn write_status(&self, text: &str) -> Result<(), StoreError> {
        self.replace(&self.own_status, text)
    }

    /// Makes the folder ready for a new attempt: no status file, and none of the `stale` files.
    pub fn prepare_attempt(&self, stale: &[&str]) -> Result<(), StoreError> {
        self.prepare(&[&[Self::STATUS, &self.own_status], stale].concat())
    }

    /// Prepares the folder for a resumed attempt. Other attempts may have used the folder in the
    /// meantime, so `status.json` is kept only if it matches what this attempt `recorded`.
    pub fn restore_status(&self, recorded: Option<&str>) -> Result<(), StoreError> {
        let shared = self.path.join(Self::STATUS);
        let size = recorded.map(|text| text.len() as u64);
        let is_same_size = shared.metadata().is_ok_and(|it| it.is_file() && Some(it.len()) == size);
        if is_same_size && fs::read_to_string(&shared).ok().as_deref() == recorded {
            return Ok(());
        }
        self.prepare(&[Self::STATUS])?;
        match recorded {
            Some(text) if self.written_status_files().is_empty() => self.write_status(text),
            _ => Ok(()),
        }
    }

    /// Removes the status file of an attempt that has ended, so that such files do not pile up.
    pub fn remove_status(&self) {
        let _ = fs::remove_file(self.status_path());
    }

    /// Creates the folder, and removes the `stale` files that an earlier attempt left.
    pub fn prepare(&self, stale: &[&str]) -> Result<(), StoreError> {
        if self.path.is_symlink() {
            fs::remove_file(&self.path).map_err(StoreError::at(&self.path))?;
        }
        if fs::create_dir(&self.path).is_ok() {
            return Ok(());
        }
        create_private(&self.path)?;
        for path in stale.iter().map(|name| self.path.join(name)) {
            let removed =
                if path.is_dir() { fs::remove_dir_all(&path) } else { fs::remove_file(&path) };
            match removed {
                Err(error) if error.kind() != io::ErrorKind::NotFound => {
                    return Err(StoreError::at(&path)(error));
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Writes a script, or the input of a program.
    pub fn write(&self, name: &str, text: &str) -> Result<PathBuf, StoreError> {
        let (path, text) = (self.path.join(name), self.redactor.for_code().text(text));
        let written = create_file(&path).and_then(|mut file| file.write_all(text.as_bytes()));
        written.map_err(StoreError::at(&path))?;
        Ok(path)
    }

    /// Writes a new file, even if a command has left something under that name or removed the
    /// folder.
    pub fn replace(&self, name: &str, text: &str) -> Result<(), StoreError> {
        let path = self.path.join(name);
        let create = || File::create_new(&path)?.write_all(self.redactor.text(text).as_bytes());
        if create().is_err() {
            self.prepare(&[name])?;
            create().map_err(StoreError::at(&path))?;
        }
        Ok(())
    }
}

/// Like [`File::create`], but replaces a link. A confined process can leave one in the run's folder,
/// and Orchestra must not write through it with the user's rights.
pub(crate) fn create_file(path: &Path) -> io::Result<File> {
    let flags =
        OFlags::WRONLY | OFlags::CREATE | OFlags::TRUNC | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let open = || rustix::fs::open(path, flags, Mode::from_raw_mode(0o666));
    match open() {
        Err(Errno::LOOP) => fs::remove_file(path).and_then(|()| Ok(open()?.into())),
        opened => Ok(opened?.into()),
    }
}

/// A node's id as one path component. Dots are escaped too, so that no id can name a parent folder
/// or one of the run's own files.
fn folder_name(id: &str) -> String {
    const MAX_NAME_BYTES: usize = 120;
    let mut name = String::new();
    for c in id.chars() {
        if c.is_alphanumeric() || c == '_' || c == '-' {
            name.push(c);
        } else {
            name.extend(c.encode_utf8(&mut [0; 4]).bytes().map(|byte| format!("%{byte:02X}")));
        }
    }
    if name.is_empty() || name.len() > MAX_NAME_BYTES {
        name.truncate(name.floor_char_boundary(MAX_NAME_BYTES));
        let _ = write!(name, "~{}", &blake3::hash(id.as_bytes()).to_hex()[..16]);
    }
    name
}

#[cfg(test)]
mod tests {
    use super::folder_name;

    #[test]
    fn any_id_is_one_distinct_component() {
        assert_eq!(folder_name("größe_1"), "größe_1");
        assert_eq!(folder_name("../a b%"), "%2E%2E%2Fa%20b%25");
        assert!(folder_name("").starts_with('~'));
        let long = |end| folder_name(&format!("{}{end}", "é".repeat(300)));
        assert!(long('a').len() < 255 && long('a') != long('b'));
    }
}
