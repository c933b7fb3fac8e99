//! Finds the files that a run has changed, and what the user had in them before.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::git::entries::{Entries, unquote};
use crate::git::{Git, Result};
use crate::model::{FileVersion, Timestamp};

/// File times come from a clock that can be this far behind.
const FILE_CLOCK_LAG_MS: i64 = 10;

/// A period in which the run's steps changed the files. The user's edits fall between periods.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Period {
    /// The HEAD at the start and at the end.
    pub head: Option<String>,
    pub head_after: Option<String>,
    /// The index at the start, as a git tree.
    pub staged: Option<String>,
    /// The files at the start and at the end, as git trees.
    pub before: String,
    pub after: String,
    /// Set if the user may have worked in the period too, as after a crash. A file then counts as
    /// the run's only if it was written again after this time.
    pub shared_until: Option<Timestamp>,
}

/// The periods of one checkout, in order.
pub(crate) struct ChangeHistory {
    /// Reads the periods' git trees.
    pub(super) objects: Git,
    /// The trees hold the bytes that were on disk, without git's conversions.
    pub(super) is_exact: bool,
    pub(super) periods: Vec<Period>,
}

/// A file's versions when the run first changed it. `None` means that there was no such file.
#[derive(Clone, Default)]
pub(super) struct Original {
    pub committed: Option<FileVersion>,
    pub staged: Option<FileVersion>,
    pub on_disk: Option<FileVersion>,
}

#[derive(Clone, Default)]
pub(super) struct ChangedFile {
    pub original: Original,
    /// The version that the run left.
    pub latest: Option<FileVersion>,
}

#[derive(Default)]
pub(super) struct ChangedFiles {
    pub files: BTreeMap<PathBuf, ChangedFile>,
    /// The files that either the run or the user has changed.
    pub uncertain: BTreeSet<PathBuf>,
}

/// How one period changed one file.
struct Difference {
    path: PathBuf,
    /// The file's path before the period.
    source: PathBuf,
    before: Option<FileVersion>,
    after: Option<FileVersion>,
}

impl ChangeHistory {
    /// `checkout` is git at the root of the checkout.
    pub(super) async fn changed_files(&self, checkout: &Git) -> Result<ChangedFiles> {
        let mut changed = ChangedFiles::default();
        for period in &self.periods {
            let differences = self.differences(period).await?;
            if differences.is_empty() {
                continue;
            }
            let committed = match &period.head {
                Some(head) => checkout.tree_entries(head).await,
                None => Entries::new(),
            };
            let staged = match &period.staged {
                Some(staged) => self.objects.tree_entries(staged).await,
                None => committed.clone(),
            };
            for Difference { path, source, before, after } in differences {
                let is_rewritten = |time| has_changed_since(&checkout.cwd.join(&path), time);
                if !period.shared_until.is_none_or(is_rewritten) {
                    changed.uncertain.insert(path);
                    continue;
                }
                let [committed, staged] = [&committed, &staged].map(|it| it.get(&source).cloned());
                let original = match changed.files.get(&source) {
                    // If the run's earlier change was committed, it starts from the user's file again.
                    Some(earlier) if earlier.latest != committed => earlier.original.clone(),
                    _ => Original { committed, staged, on_disk: before },
                };
                changed.files.insert(path, ChangedFile { original, latest: after });
            }
        }
        changed.uncertain.retain(|path| !changed.files.contains_key(path));
        Ok(changed)
    }

    async fn differences(&self, period: &Period) -> Result<Vec<Difference>> {
        let diff = self.objects.call("diff-tree -r -M --no-abbrev");
        let mut differences = Vec::new();
        for line in diff.args([&period.before, &period.after]).quoted_lines().await? {
            let mut columns = line.trim_start_matches(':').split('\t');
            let fields: Vec<_> = columns.next().unwrap_or_default().split(' ').collect();
            let ([old_mode, new_mode, old, new, _], Some(source)) = (&fields[..], columns.next())
            else {
                continue;
            };
            let [before, mut after] =
                [(*old_mode, *old), (*new_mode, *new)].map(|(mode, object)| {
                    let version = FileVersion { mode: mode.to_owned(), object: object.to_owned() };
                    (mode != "000000").then_some(version)
                });
            let source = unquote(source);
            // A renamed file takes the user's edits with it.
            if let Some(path) = columns.next().map(unquote) {
                let (source, before) = (source.clone(), before.clone());
                differences.push(Difference { path, source, before, after: after.take() });
            }
            differences.push(Difference { path: source.clone(), source, before, after });
        }
        Ok(differences)
    }

    /// Each move of HEAD that was not a step's, as the commits before and after it. `head` is where
    /// HEAD is now.
    pub(in crate::git) fn users_moves(&self, head: &str) -> Vec<(Option<String>, String)> {
        let (mut moves, mut last) =
            (Vec::new(), self.periods.first().and_then(|it| it.head.clone()));
        for period in self.periods.iter().filter(|it| it.shared_until.is_none()) {
            moves.extend(period.head.clone().map(|to| (last, to)));
            last = period.head_after.clone();
        }
        moves.push((last, head.to_owned()));
        moves.retain(|(from, to)| from.as_ref() != Some(to));
        moves
    }

    /// The files that were there when the run started, without the ignored ones.
    pub(super) async fn first_files(&self) -> Entries {
        match self.periods.first() {
            Some(period) => self.objects.tree_entries(&period.before).await,
            None => Entries::new(),
        }
    }
}

/// Whether the file was written or moved after `time`. For a deleted file, its folder answers.
pub(super) fn has_changed_since(path: &Path, time: Timestamp) -> bool {
    let metadata = path.ancestors().find_map(|it| it.symlink_metadata().ok());
    metadata.is_some_and(|it| {
        it.ctime().saturating_mul(1000) + it.ctime_nsec() / 1_000_000 > time.0 - FILE_CLOCK_LAG_MS
    })
}
