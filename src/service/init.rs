//! Writes the files of a new project, and overwrites none.

use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use super::{Error, Service};
use crate::config::BadInput;

const CONFIG_NAME: &str = "orchestra.yaml";
const CONFIG_TEXT: &str = include_str!("../../starter/orchestra.yaml");
/// The names and texts of the starter pipeline and its test.
const STARTER: [(&str, &str); 2] = [
    ("pipeline.dot", include_str!("../../starter/pipeline.dot")),
    ("pipeline.test.yaml", include_str!("../../starter/pipeline.test.yaml")),
];

pub(crate) struct InitRequest {
    pub folder: PathBuf,
    /// A built-in pipeline to copy, in place of the starter.
    pub from: Option<String>,
}

pub(crate) struct InitResponse {
    /// The name of the pipeline's file.
    pub pipeline: String,
    /// The folder already has a different pipeline under that name.
    pub has_own_pipeline: bool,
    pub written: Vec<String>,
    /// The files that already existed.
    pub kept: Vec<String>,
}

impl Service {
    pub fn init(&self, InitRequest { folder, from }: &InitRequest) -> Result<InitResponse, Error> {
        let mut files = match from {
            Some(name) => self.builtin_files(name)?,
            None => STARTER.map(|(name, text)| (name.to_owned(), text.to_owned())).into(),
        };
        let (pipeline, text) = files.first().cloned().unwrap_or_default();
        // Inside an existing project, a second configuration file would hide the project's own.
        if self.engine.project_folder_of(folder).is_none() || folder.join(CONFIG_NAME).exists() {
            files.insert(0, (CONFIG_NAME.to_owned(), CONFIG_TEXT.to_owned()));
        }
        let has_own_pipeline =
            std::fs::read(folder.join(&pipeline)).is_ok_and(|own| own != text.as_bytes());
        if has_own_pipeline {
            // The bundled tests and prompts belong to the bundled pipeline, not to the user's.
            files.retain(|(name, _)| *name == pipeline || name == CONFIG_NAME);
        }
        let (mut written, mut kept) = (Vec::new(), Vec::new());
        for (name, content) in files {
            let path = folder.join(&name);
            match write_new_file(&path, &content) {
                Ok(()) => written.push(name),
                Err(error)
                    if error.kind() == ErrorKind::AlreadyExists
                        && path.symlink_metadata().is_ok() =>
                {
                    kept.push(name)
                }
                Err(error) => return Err(BadInput::unwritable(&path, error).into()),
            }
        }
        // The starter's budget may be above the user's own.
        if written.iter().any(|name| name == CONFIG_NAME) {
            self.trust_own_file(&folder.join(CONFIG_NAME))?;
        }
        Ok(InitResponse { pipeline, has_own_pipeline, written, kept })
    }
}

fn write_new_file(path: &Path, content: &str) -> std::io::Result<()> {
    if let Some(folder) = path.parent() {
        std::fs::create_dir_all(folder)?;
    }
    std::fs::File::create_new(path)?.write_all(content.as_bytes())
}
