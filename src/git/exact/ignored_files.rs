//! Gives a new tree the user's large ignored files, and brings ignored files through a join.

use std::collections::BTreeSet;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::contents::{LINK_MODE, git_mode};
use super::{Contents, SavedFile, in_background};
use crate::git::worktree::Worktree;
use crate::git::{Error, MergeSource, Result, merge, slug};
use crate::model::{Edits, RepoSnapshot};

/// A tree gets links to the user's skipped files once its copies of them would exceed this.
const MAX_COPIED_BYTES: u64 = 1 << 30;

impl Worktree {
    /// Copies what a snapshot has skipped, such as `node_modules`, from the user's folder as it is
    /// now. Copies keep the agents apart, which links would not.
    pub(super) async fn copy_skipped(&self, contents: &Contents) -> Result<()> {
        let (from, to) = (self.repo.checkout.clone(), self.path.clone());
        let skipped = contents.metadata.skipped.clone();
        in_background(move || {
            let mut room = MAX_COPIED_BYTES;
            for path in skipped {
                let (from, to) = (from.join(&path), to.join(&path));
                if is_build_cache(&from) || path.iter().any(|it| it.eq_ignore_ascii_case(".git")) {
                    continue;
                }
                let size = size_up_to(&from, room);
                to.parent().map_or(Ok(()), fs::create_dir_all).map_err(Error::at(&to))?;
                match room.checked_sub(size) {
                    Some(left) => copy(&from, &to).map(|()| room = left),
                    None => link(&from, &to),
                }
                .map_err(Error::at(&to))?;
            }
            Ok(())
        })
        .await?
    }

    /// Dates the ignored files that commands made back to the run's start. Otherwise `make` would
    /// take them for newer than the sources that were written with them.
    pub(super) fn backdate_outputs(&self, contents: &Contents) {
        let start = self.repo.git_dir.join("HEAD").metadata().and_then(|it| it.modified());
        let Ok(start) = start else { return };
        for (path, file) in &contents.files {
            if file.is_ignored
                && file.mode != LINK_MODE
                && !contents.metadata.written.contains(path)
            {
                let _ = fs::File::open(self.path.join(path)).and_then(|it| it.set_modified(start));
            }
        }
    }

    /// Writes the ignored files and the permissions that the sources have changed. Returns the files
    /// in conflict. `earlier` is the worktree's latest snapshot.
    pub async fn merge_ignored(
        &mut self,
        sources: &[MergeSource],
        earlier: Option<&RepoSnapshot>,
    ) -> Result<Vec<String>> {
        let mut conflicts = Vec::new();
        for MergeSource { edits, record } in sources {
            let name = &self.repo.name;
            if let Some((first, latest)) = record.first.get(name).zip(record.latest.get(name))
                && first.ignored != latest.ignored
            {
                let first = self.without_absent_ignored(first).await?;
                let latest = self.without_absent_ignored(latest).await?;
                conflicts.extend(self.merge_ignored_of(edits, [&first, &latest], earlier).await?);
            }
        }
        Ok(conflicts)
    }

    /// Deletions are not merged, because `git clean` in one branch must not cost the user a `.env`.
    /// If both sides have changed a file, it is merged if a file tool wrote it, and otherwise it is
    /// taken for a log or a build's output, and stays as it is.
    async fn merge_ignored_of(
        &mut self,
        edits: &Edits,
        [first, latest]: [&RepoSnapshot; 2],
        earlier: Option<&RepoSnapshot>,
    ) -> Result<Vec<String>> {
        let current = self.capture(earlier).await?;
        let (base, theirs) = (self.contents(first).await?, self.contents(latest).await?);
        let ours = self.contents(&current).await?;
        let mut wanted = Contents { metadata: theirs.metadata.clone(), ..Contents::default() };
        let mut contested = BTreeSet::new();
        for (path, file) in theirs.files.iter().filter(|(path, file)| !base.holds(path, file)) {
            let is_written = theirs.metadata.written.contains(path);
            if is_written {
                self.cache.written.insert(path.clone());
            }
            let taken = match ours.files.get(path) {
                Some(our) if !file.is_ignored => with_new_mode(our, base.files.get(path), file),
                None if !file.is_ignored => None,
                Some(our) if our.same_as(file) => None,
                Some(our) if base.holds(path, our) && !ours.metadata.skipped.contains(path) => {
                    Some(file.clone())
                }
                Some(_) if is_written => {
                    contested.insert(path.clone());
                    None
                }
                None if is_written || !ours.metadata.skips(path) => Some(file.clone()),
                _ => None,
            };
            wanted.files.extend(taken.map(|file| (path.clone(), file)));
        }
        let written = self.cache.written.clone();
        // This saves the files that are about to be replaced, if the first capture skipped them.
        let current = self.capture(earlier).await?;
        let mut conflicts = Vec::new();
        if !contested.is_empty() {
            let empty = self.shared.call("mktree").text().await?;
            let [base, our, their] = [first, &current, latest]
                .map(|it| it.ignored.as_ref().map_or(empty.clone(), |it| format!("{it}^{{tree}}")));
            let label = format!("{}-{}-ignored", slug(&edits.name), edits.tree);
            let (tree, names) = merge::trees(self, [&base, &our, &their], &label).await?;
            for (path, file) in self.files_in(&tree, true).await? {
                if let Some(our) = ours.files.get(&path).filter(|_| contested.contains(&path)) {
                    wanted.files.insert(path, SavedFile { object: file.object, ..our.clone() });
                }
            }
            conflicts.extend(names.into_iter().filter(|it| contested.contains(Path::new(it))));
        }
        self.write_files(&wanted, &wanted.files.keys().cloned().collect()).await?;
        self.backdate_outputs(&wanted);
        self.cache.written = written;
        Ok(conflicts)
    }
}

/// Our version of a file that git has merged, with the permissions that their side gave it.
fn with_new_mode(
    ours: &SavedFile,
    base: Option<&SavedFile>,
    theirs: &SavedFile,
) -> Option<SavedFile> {
    let before = base.map_or(git_mode(theirs.mode), |it| it.mode);
    let has_link = [ours.mode, theirs.mode].contains(&LINK_MODE);
    (theirs.mode != before && theirs.mode != ours.mode && !has_link)
        .then(|| SavedFile { mode: theirs.mode, ..ours.clone() })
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
            waiting.extend(children(&path));
        }
    }
    size
}

fn children(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path())
}

/// Copies a file, a link or a folder, apart from what cannot be read or is there already.
fn copy(from: &Path, to: &Path) -> io::Result<()> {
    let Ok(metadata) = from.symlink_metadata() else { return Ok(()) };
    if to.symlink_metadata().is_ok_and(|it| !it.is_dir() || !metadata.is_dir()) {
        return Ok(());
    } else if metadata.is_dir() {
        fs::create_dir_all(to)?;
        for child in children(from) {
            copy(&child, &to.join(child.file_name().unwrap_or_default()))?;
        }
    } else if metadata.is_symlink() {
        symlink(from.read_link()?, to)?;
    } else if metadata.is_file() && fs::File::open(from).is_ok() {
        fs::copy(from, to)?;
        fs::File::open(to)?.set_modified(metadata.modified()?)?;
    }
    Ok(())
}

/// Links a file, or each entry of a folder. A pattern such as `data/` would not ignore one link.
fn link(from: &Path, to: &Path) -> io::Result<()> {
    if from.is_dir() && to.symlink_metadata().is_err() {
        fs::create_dir(to)?;
    }
    match to.symlink_metadata() {
        Ok(found) if found.is_dir() => {}
        Ok(_) => return Ok(()),
        Err(_) => return symlink(from, to),
    }
    for child in children(from) {
        let target = to.join(child.file_name().unwrap_or_default());
        match target.symlink_metadata() {
            Ok(_) => link(&child, &target)?,
            Err(_) => symlink(&child, target)?,
        }
    }
    Ok(())
}
