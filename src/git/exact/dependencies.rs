//! Gives a new tree the paths that snapshots skip, such as `node_modules` and a virtual environment.
//!
//! Installers write the project's absolute path into scripts, links and editable installs. In a plain
//! copy those would still run the code in the user's folder, so they get the tree's path.

use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::{fs, io};

use super::{Contents, in_background};
use crate::git::worktree::Worktree;
use crate::git::{Error, Result, disk};

/// A tree gets links to the user's skipped files once its copies of them would exceed this.
const MAX_COPIED_BYTES: u64 = 1 << 30;
/// The folders in which installers write files that name the project, and the size of such a file.
const SCRIPT_FOLDERS: [&str; 3] = ["bin", ".bin", "site-packages"];
const MAX_SCRIPT_BYTES: u64 = 1 << 20;

impl Worktree {
    /// Copies what a snapshot has skipped from the user's folder as it is now. Copies keep the agents
    /// apart, which links would not.
    pub(super) async fn copy_skipped(&self, contents: &Contents) -> Result<()> {
        let (from, to) = (self.repo.checkout.clone(), self.path.clone());
        let skipped = contents.metadata.skipped.clone();
        in_background(move || {
            let mut room = MAX_COPIED_BYTES;
            for path in skipped {
                let (source, target) = (from.join(&path), to.join(&path));
                if is_build_cache(&source) || path.iter().any(|it| it.eq_ignore_ascii_case(".git"))
                {
                    continue;
                }
                let left = room.checked_sub(size_up_to(&source, room));
                room = left.unwrap_or(room);
                let copier = Copier { from: &from, to: &to, makes_links: left.is_none() };
                let copied = disk::create_parent(&target).and_then(|()| copier.copy(&path, true));
                copied.map_err(Error::at(&target))?;
            }
            Ok(())
        })
        .await?
    }
}

struct Copier<'a> {
    /// The user's folder, and the tree.
    from: &'a Path,
    to: &'a Path,
    /// Whatever need not change becomes a link to the user's.
    makes_links: bool,
}

impl Copier<'_> {
    /// Copies a file, a link or a folder, apart from what cannot be read or is there already. The top
    /// folder is never a link, which a pattern such as `data/` would not ignore.
    fn copy(&self, path: &Path, is_top: bool) -> io::Result<()> {
        let (from, to) = (self.from.join(path), self.to.join(path));
        let Ok(metadata) = from.symlink_metadata() else { return Ok(()) };
        if metadata.is_dir() && (is_top || !self.makes_links || leads_to_scripts(path)) {
            if !disk::exists(&to) {
                fs::create_dir(&to)?;
            }
        } else if !disk::exists(&to) {
            return self.copy_entry(&from, &to, &metadata);
        }
        if metadata.is_dir() && disk::is_folder(&to) {
            for entry in disk::entries(&from) {
                self.copy(&path.join(entry.file_name()), false)?;
            }
        }
        Ok(())
    }

    fn copy_entry(&self, from: &Path, to: &Path, metadata: &fs::Metadata) -> io::Result<()> {
        if metadata.is_symlink() {
            let target = from.read_link()?;
            let moved = target.strip_prefix(self.from).ok().map(|it| self.to.join(it));
            symlink(moved.unwrap_or(target), to)?;
        } else if let Some(text) = self.relocated(from, metadata) {
            // Its new modification time keeps Python from using the old bytecode.
            fs::write(to, text)?;
            fs::set_permissions(to, metadata.permissions())?;
        } else if self.makes_links {
            symlink(from, to)?;
        } else if metadata.is_file() && fs::File::open(from).is_ok() {
            fs::copy(from, to)?;
            fs::File::open(to)?.set_modified(metadata.modified()?)?;
        }
        Ok(())
    }

    /// The file's text with the tree's path, if it is a script that names the user's folder.
    fn relocated(&self, file: &Path, metadata: &fs::Metadata) -> Option<Vec<u8>> {
        let is_script = metadata.is_file()
            && metadata.len() <= MAX_SCRIPT_BYTES
            && file.parent().is_some_and(is_script_folder);
        let text = is_script.then(|| fs::read(file))?.ok().filter(|it| !it.contains(&0))?;
        let [old, new] = [self.from, self.to].map(|it| it.as_os_str().as_bytes());
        let is_in_name =
            |byte: &u8| byte.is_ascii_alphanumeric() || !byte.is_ascii() || b"-_.".contains(byte);
        let (mut result, mut copied) = (Vec::new(), 0);
        for start in memchr::memmem::find_iter(&text, old) {
            let end = start + old.len();
            if !text[..start].last().into_iter().chain(text.get(end)).any(is_in_name) {
                result.extend(text[copied..start].iter().chain(new));
                copied = end;
            }
        }
        (copied > 0).then(|| [&result[..], &text[copied..]].concat())
    }
}

fn is_script_folder(folder: &Path) -> bool {
    SCRIPT_FOLDERS.iter().any(|name| folder.ends_with(name))
}

/// Whether the folder may hold scripts, or the links of npm's workspaces, or is above Python's.
fn leads_to_scripts(folder: &Path) -> bool {
    let name = folder.file_name().unwrap_or_default().as_bytes();
    is_script_folder(folder)
        || ["lib", "lib64"].iter().any(|it| folder.ends_with(it))
        || ["python", "pypy", "@"].iter().any(|it| name.starts_with(it.as_bytes()))
}

/// A build makes such a folder again, and would find the wrong paths in a copy. Some tools tag
/// their virtual environments as caches too.
fn is_build_cache(folder: &Path) -> bool {
    folder.ends_with("__pycache__")
        || (folder.join("CACHEDIR.TAG").exists() && !folder.join("pyvenv.cfg").exists())
}

/// The size of a file or a folder. Stops counting once it is over the limit.
fn size_up_to(path: &Path, limit: u64) -> u64 {
    let (mut waiting, mut size) = (vec![path.to_owned()], 0u64);
    while let Some(path) = waiting.pop().filter(|_| size <= limit) {
        let Ok(metadata) = path.symlink_metadata() else { continue };
        size = size.saturating_add(metadata.len().max(4096));
        if metadata.is_dir() {
            waiting.extend(disk::entries(&path).map(|it| it.path()));
        }
    }
    size
}
