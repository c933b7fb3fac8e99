//! A run's folder: copies for people and scripts. The store is the record.

use std::fmt::Write as _;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use serde::Serialize;

use super::{StoreError, create_private};
use crate::model::{NodeId, Redactor, ScopeId};

#[derive(Clone)]
pub(crate) struct RunFolder {
    pub path: PathBuf,
    redactor: Redactor,
}

impl RunFolder {
    pub fn new(path: PathBuf, redactor: Redactor) -> Self {
        Self { path, redactor }
    }

    pub fn stage(&self, node: &NodeId) -> StageFolder {
        let name = folder_name(node.as_str());
        StageFolder { path: self.path.join(&name), name, redactor: self.redactor.clone() }
    }

    /// What steps have put at its top, beside Orchestra's own files.
    pub fn files_of_steps(&self) -> Vec<String> {
        let is_a_stage = |path: PathBuf| {
            [StageFolder::STATUS, "prompt.md", "command.sh"].iter().any(|it| path.join(it).exists())
        };
        let entries = self
            .path
            .read_dir()
            .into_iter()
            .flatten()
            .flatten()
            .filter(|it| !is_a_stage(it.path()));
        let names = entries.map(|entry| entry.file_name().to_string_lossy().into_owned());
        names
            .filter(|it| !it.starts_with('.') && it != "manifest.json" && it != "checkpoint.json")
            .collect()
    }

    /// For the output of `workspace.setup`. No node's folder starts with a dot.
    pub fn of_setup(&self, tree: ScopeId) -> StageFolder {
        let name = format!(".setup-{tree}");
        StageFolder { path: self.path.join(&name), name, redactor: self.redactor.clone() }
    }

    /// Replaces the file whole, so that a reader never sees half of it. The value must come from
    /// the log, which holds no secret.
    pub fn write_json(&self, name: &str, value: &impl Serialize) -> Result<(), StoreError> {
        let (path, draft) = (self.path.join(name), self.path.join(format!(".{name}")));
        let write = || {
            let mut file = BufWriter::new(File::create(&draft)?);
            serde_json::to_writer_pretty(&mut file, value)?;
            file.write_all(b"\n")?;
            file.flush()?;
            fs::rename(&draft, &path)
        };
        write().map_err(StoreError::at(&path))
    }
}

/// The files of a node's latest attempt.
#[derive(Clone)]
pub(crate) struct StageFolder {
    pub path: PathBuf,
    /// Within the run's folder.
    pub name: String,
    redactor: Redactor,
}

impl StageFolder {
    pub const STATUS: &str = "status.json";

    /// Makes the folder, without these files of an earlier attempt.
    pub fn prepare(&self, stale: &[&str]) -> Result<(), StoreError> {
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

    pub fn write(&self, name: &str, text: &str) -> Result<PathBuf, StoreError> {
        let path = self.path.join(name);
        fs::write(&path, self.redactor.text(text).as_bytes()).map_err(StoreError::at(&path))?;
        Ok(path)
    }

    /// Writes a new file, whatever a command has left under that name or done to the folder.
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

/// A node's id as one path component. Dots are escaped too, so that no id can name a parent folder
/// or one of the run's own files.
fn folder_name(id: &str) -> String {
    const LONGEST: usize = 120;
    let mut name = String::new();
    for c in id.chars() {
        if c.is_alphanumeric() || c == '_' || c == '-' {
            name.push(c);
        } else {
            name.extend(c.encode_utf8(&mut [0; 4]).bytes().map(|byte| format!("%{byte:02X}")));
        }
    }
    if name.is_empty() || name.len() > LONGEST {
        name.truncate(name.floor_char_boundary(LONGEST));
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
