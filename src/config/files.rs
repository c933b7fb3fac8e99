//! Reads the files that users write.

use std::io::Read;
use std::path::{Path, PathBuf};

use super::BadInput;
use crate::lang;
use crate::model::{Finding, SourceFile, Span};

/// Reads at most `limit` + 1 bytes, so that the caller can tell when a file is too large.
pub(crate) fn read_bytes(path: &Path, limit: u64) -> Result<Vec<u8>, BadInput> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(limit + 1).read_to_end(&mut bytes))
        .map_err(|error| BadInput::bare(format!("cannot read {}: {error}", path.display())))?;
    Ok(bytes)
}

pub(crate) fn read(path: &Path, limit: u64) -> Result<SourceFile, BadInput> {
    let (name, bytes) = (path.display().to_string(), read_bytes(path, limit)?);
    let (text, finding) = if bytes.len() as u64 > limit {
        let message = format!("the file is larger than {} MiB", limit >> 20);
        (String::new(), Finding::error("limit", Span::default(), message))
    } else {
        match lang::decode(bytes) {
            Ok(text) => return Ok(SourceFile { name, text }),
            Err((text, finding)) => (text, *finding),
        }
    };
    Err(BadInput::Diagnostics(SourceFile { name, text }.locate(vec![finding])))
}

/// `ORCHESTRA_HOME`, or `~/.orchestra`. It may not exist yet.
pub(crate) fn home(cwd: &Path) -> Result<PathBuf, BadInput> {
    let named = std::env::var_os("ORCHESTRA_HOME").filter(|home| !home.is_empty());
    let home = named.map(PathBuf::from).or_else(|| Some(std::env::home_dir()?.join(".orchestra")));
    home.map(|home| cwd.join(home)).ok_or_else(|| {
        BadInput::new("there is no home folder to keep runs in", "set ORCHESTRA_HOME")
    })
}

/// The current project's folder: the repository, or else the nearest folder with an
/// `orchestra.yaml`.
pub(crate) fn project(cwd: &Path) -> &Path {
    let holding = |name| cwd.ancestors().find(|folder| folder.join(name).exists());
    holding(".git").or_else(|| holding(super::layers::FILE_NAME)).unwrap_or(cwd)
}

/// Resolves the links in the part of `path` that exists.
pub(crate) fn resolve_links(path: &Path) -> PathBuf {
    let found = path
        .ancestors()
        .find_map(|it| Some((it.canonicalize().ok()?, path.strip_prefix(it).ok()?)));
    found.map_or_else(|| path.to_owned(), |(real, rest)| real.iter().chain(rest).collect())
}
