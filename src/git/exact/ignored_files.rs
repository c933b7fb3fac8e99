//! Brings ignored files through a join.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use super::contents::{LINK_MODE, git_mode};
use super::scan::is_env_file;
use super::{Contents, SavedFile};
use crate::git::worktree::Worktree;
use crate::git::{MergeSource, Result, merge, slug};
use crate::model::{Edits, RepoSnapshot};

impl Worktree {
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
    /// If both sides have changed a file, it is merged if it is a `.env*` or a file tool wrote it.
    /// Otherwise it is taken for a log or a build's output, and stays as it is.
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
                Some(_) if is_written || is_env_file(path) => {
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
