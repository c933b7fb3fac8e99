//! A masked copy of a `.env*` file, which a CLI agent reads and edits in place of the file.

use std::path::{Path, PathBuf};
use std::{fs, io};

use super::Folder;
use super::files::{lock_writes, read_whole};
use crate::model::with_masks;
use crate::process::FileMount;

/// The folder of the copies, in the run's folder.
const COPIES_FOLDER: &str = ".masked";

pub(crate) struct MaskedCopy {
    /// The path at which the file was found, which may be a link.
    pub path: PathBuf,
    real: PathBuf,
    /// The same for every turn, so that an edit outlives a crash, and a container can be kept.
    copy: PathBuf,
}

impl MaskedCopy {
    pub fn new(path: PathBuf, run_folder: &Path) -> Self {
        let real = path.canonicalize().unwrap_or_else(|_| path.clone());
        let hash = blake3::hash(real.as_os_str().as_encoded_bytes()).to_hex();
        Self { path, real, copy: run_folder.join(COPIES_FOLDER).join(&hash[..16]) }
    }

    pub fn mount(&self) -> FileMount {
        FileMount::new(self.copy.clone(), self.real.clone())
    }

    /// Writes an edit of the copy to the file, and then makes the copy show the file. Adds a
    /// warning if the edit cannot be applied.
    pub fn sync(&self, folder: &Folder, warnings: &mut Vec<String>) -> io::Result<()> {
        let _guard = lock_writes();
        let name = folder.relative_to_cwd(&self.path);
        let unedited_path = self.copy.with_extension("unedited");
        if let (Some(unedited), Some(edited)) = (read(&unedited_path), read(&self.copy))
            && edited != unedited
            && let Err(reason) = self.apply(folder, &name, &unedited, &edited)
        {
            let kept = self.copy.with_extension(format!("{:08x}", fastrand::u32(..)));
            write(&kept, &with_masks(&edited, &folder.redactor.ranges(&edited)))?;
            let kept = kept.display();
            warnings.push(format!("the agent's edit of {name} is only in {kept}: {reason}"));
        }
        // Without this, a crash halfway would look like an edit.
        let _ = fs::remove_file(&unedited_path);
        let masked = folder.read_masked(&self.real, &name).unwrap_or_default();
        fs::create_dir_all(self.copy.parent().unwrap_or(&self.copy))?;
        write(&self.copy, &masked).and_then(|()| write(&unedited_path, &masked))
    }

    fn apply(
        &self,
        folder: &Folder,
        name: &str,
        unedited: &[u8],
        edited: &[u8],
    ) -> Result<(), String> {
        let real = folder.resolve_for_writing(&self.real.to_string_lossy())?;
        if folder.read_masked(&real, name)? != unedited {
            return Err("the file changed while the agent ran".to_owned());
        }
        folder.write_unmasked(&real, name, edited).map(drop)
    }
}

/// Confined processes can write the run's folder, so a link there is not followed.
fn read(path: &Path) -> Option<Vec<u8>> {
    path.symlink_metadata().ok().filter(fs::Metadata::is_file)?;
    read_whole(path, "").ok()
}

/// Writes in place, because a mount keeps to its file.
fn write(path: &Path, content: &[u8]) -> io::Result<()> {
    match read(path) {
        Some(old) if old == content => return Ok(()),
        Some(_) => {}
        None => _ = fs::remove_file(path),
    }
    fs::write(path, content)
}
