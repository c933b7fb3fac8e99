//! Gives one repository the objects of another, as hard links.
//!
//! Git never changes an object's file, so a link is as good as a copy, and takes no space. Unlike
//! an entry in `objects/info/alternates`, it outlives the pruning or deletion of the original.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use super::{Error, Result};

/// How often to list the objects, if `git gc` keeps replacing files in the meantime.
const MAX_PASSES: usize = 10;
const PACK_EXTENSIONS: [&str; 5] = ["pack", "idx", "rev", "promisor", "mtimes"];

/// The paths in a folder. Empty if the folder cannot be read.
pub(super) fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path())
}

/// Links the loose objects and packs of the object folder `from` into `to`. A file that cannot be
/// linked, as on another file system, is copied, unless one of the `copies` folders has it already.
pub(super) fn link_objects(
    from: &Path,
    to: &Path,
    copies: &dyn Fn() -> Vec<PathBuf>,
) -> Result<()> {
    for _ in 0..MAX_PASSES {
        match link_once(from, to, copies) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            result => return result.map_err(|error| link_error(from, to, &error)),
        }
    }
    Err(link_error(from, to, &ErrorKind::NotFound.into()))
}

fn link_error(from: &Path, to: &Path, error: &io::Error) -> Error {
    Error::new(format!("cannot copy {} to {}: {error}", from.display(), to.display()))
}

fn link_once(from: &Path, to: &Path, copies: &dyn Fn() -> Vec<PathBuf>) -> io::Result<()> {
    // Loose objects come first, because `git gc` moves objects from there into a pack.
    for folder in entries(from).filter(|it| has_hex_name(it) && it.is_dir()) {
        let target = to.join(folder.file_name().unwrap_or_default());
        fs::create_dir_all(&target)?;
        for file in entries(&folder).filter(|it| has_hex_name(it)) {
            link_or_copy(&file, &target.join(file.file_name().unwrap_or_default()))?;
        }
    }
    fs::create_dir_all(to.join("pack"))?;
    for file in entries(&from.join("pack")).filter(|it| is_pack_file(it)) {
        let name = Path::new("pack").join(file.file_name().unwrap_or_default());
        let target = to.join(&name);
        // A pack is named by its checksum, so any copy with the same name will do.
        let is_linked = target.exists()
            || fs::hard_link(&file, &target).is_ok()
            || copies().iter().any(|copy| fs::hard_link(copy.join(&name), &target).is_ok());
        if !is_linked {
            link_or_copy(&file, &target)?;
            File::open(&target)?.sync_all()?;
        }
    }
    Ok(())
}

fn has_hex_name(path: &Path) -> bool {
    path.file_name().is_some_and(|it| it.as_encoded_bytes().iter().all(u8::is_ascii_hexdigit))
}

fn is_pack_file(path: &Path) -> bool {
    let is_temporary = path.file_name().is_some_and(|it| it.as_encoded_bytes().starts_with(b"."));
    !is_temporary && path.extension().is_some_and(|it| PACK_EXTENSIONS.iter().any(|own| it == *own))
}

/// Does nothing if `to` exists. A copy gets its name only once it is complete.
pub(super) fn link_or_copy(from: &Path, to: &Path) -> io::Result<()> {
    if fs::hard_link(from, to).is_ok() || to.exists() {
        return Ok(());
    }
    let temporary = tempfile::NamedTempFile::new_in(to.parent().unwrap_or(to))?;
    fs::copy(from, temporary.path())?;
    temporary.persist(to).map(drop).map_err(|it| it.error)
}

/// The other object folders that the object folder `objects` borrows from.
pub(super) fn alternates_of(objects: &Path) -> Vec<PathBuf> {
    let text = fs::read_to_string(objects.join("info/alternates")).unwrap_or_default();
    let lines = text.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    lines.filter_map(|line| objects.join(line).canonicalize().ok()).collect()
}

/// The files under a folder, at any depth, relative to it.
pub(super) fn files_under(folder: &Path) -> Vec<PathBuf> {
    let walk = ignore::WalkBuilder::new(folder).standard_filters(false).build().flatten();
    let files = walk.filter(|entry| entry.file_type().is_some_and(|kind| kind.is_file()));
    files.filter_map(|entry| Some(entry.path().strip_prefix(folder).ok()?.to_owned())).collect()
}
