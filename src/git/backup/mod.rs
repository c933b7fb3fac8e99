//! A backup of the git folders in the user's folder, which an agent there can write and delete.
//!
//! ```text
//! git/RUN/backup/manifest      where the git folders are
//! git/RUN/backup/ID/pool/      every object that the git folder ID has had
//! git/RUN/backup/ID/N/         its Nth state: a copy of everything but the objects
//! git/RUN/backup/large/REPO/   hard links to ignored files that no snapshot holds
//! ```

mod large_files;
mod repository;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

pub(super) use large_files::LargeFiles;
pub(super) use repository::{Author, RepositoryBackup, State};

use super::guard::{LastCall, last_call};
use super::unsaved::list_of;
use super::{Error, Result, disk};
use crate::model::WorkspaceLayout;

const FOLDER: &str = "backup";
const MANIFEST: &str = "manifest";

#[derive(Serialize, Deserialize)]
pub(super) struct Manifest {
    pub started: SystemTime,
    /// Each `.git` of the user's, with its text if it is a file.
    pub dot_gits: BTreeMap<OsString, Option<Vec<u8>>>,
    /// Each git folder, and the path in it of the checkout's HEAD and index. That path is empty
    /// unless the checkout is a linked worktree.
    git_folders: BTreeMap<OsString, OsString>,
}

pub(crate) struct Backup {
    run_folder: PathBuf,
    pub(super) manifest: Manifest,
    pub(super) repositories: Vec<RepositoryBackup>,
    /// The latest call when the git folders were last looked at.
    last_call: Option<LastCall>,
}

impl Backup {
    /// Returns `None` if the run has no backup. `run_folder` is its private folder.
    pub fn open(run_folder: &Path) -> Option<Self> {
        Some(Self::new(run_folder, disk::load(&run_folder.join(FOLDER).join(MANIFEST))?))
    }

    fn new(run_folder: &Path, manifest: Manifest) -> Self {
        let repositories = manifest.git_folders.iter().map(|(git_folder, own)| {
            RepositoryBackup::new(&run_folder.join(FOLDER), git_folder.into(), own.into())
        });
        let (repositories, last_call) = (repositories.collect(), last_call(run_folder));
        Self { run_folder: run_folder.to_owned(), manifest, repositories, last_call }
    }

    /// Backs up the git folders before a run starts, or before it resumes at `turn`.
    pub fn take(run_folder: &Path, layout: &WorkspaceLayout, turn: u64) -> Result<Self> {
        let mut manifest = Self::open(run_folder).map(|it| it.manifest).unwrap_or_else(|| {
            let (dot_gits, git_folders) = Default::default();
            Manifest { started: SystemTime::now(), dot_gits, git_folders }
        });
        let call = last_call(run_folder);
        for root in layout.repos.iter().map(|repo| &repo.checkout) {
            for dot_git in find_dot_gits(root, run_folder) {
                if !call.is_some_and(|call| is_made_by_run(&dot_git, manifest.started, call)) {
                    manifest.add(&dot_git, root);
                }
            }
        }
        let (mut backup, folder) = (Self::new(run_folder, manifest), run_folder.join(FOLDER));
        disk::create_private(&folder).map_err(Error::at(&folder))?;
        backup.record_while_stopped(turn)?;
        disk::store(&folder.join(MANIFEST), &backup.manifest).map_err(Error::at(&folder))?;
        Ok(backup)
    }

    /// Links a new run's large ignored files. Returns a warning about what `undo` cannot do for them.
    pub fn link_large_files(&self, layout: &WorkspaceLayout) -> Vec<String> {
        let mut warnings = Vec::new();
        for repo in &layout.repos {
            let unlinked = LargeFiles::of(&self.run_folder, repo).link();
            let mut linked = repo.large_ignored.clone();
            linked.retain(|path| !unlinked.contains(path));
            for (paths, limit) in
                [(linked, "take back edits to them"), (unlinked, "bring them back")]
            {
                if !paths.is_empty() {
                    warnings.push(format!(
                        "these ignored paths are too large for snapshots, so `undo` cannot {limit}: {}",
                        list_of(&paths)
                    ));
                }
            }
        }
        warnings
    }

    pub(super) fn into_dot_gits(self) -> impl Iterator<Item = OsString> {
        self.manifest.dot_gits.into_keys()
    }

    /// Records the git folders of a run that no process drives. What has changed since the last
    /// record is the user's work, or that of a call that a crash cut short.
    pub(super) fn record_while_stopped(&mut self, turn: u64) -> Result<()> {
        for repository in &mut self.repositories {
            let crash = self.last_call.map(Author::RunUntil);
            let is_new = |crash: &Author| repository.states().iter().all(|it| it.author != *crash);
            let author = crash.filter(is_new).unwrap_or(Author::User);
            repository.record(turn, author, true)?;
        }
        Ok(())
    }

    /// Records the git folders whose refs or index have changed. The changes are the run's if a call
    /// has run since the last look, or if `has_worked` says that something else of the run's has.
    pub fn record_changes(&mut self, turn: u64, has_worked: bool, is_last: bool) -> Result<()> {
        let call = last_call(&self.run_folder);
        let has_called = call != self.last_call || call.is_some_and(|it| it.is_unfinished);
        let author = if has_worked || has_called { Author::Run } else { Author::User };
        self.last_call = call;
        for repository in &mut self.repositories {
            if repository.has_changed() {
                repository.record(turn, author, is_last)?;
            } else if is_last {
                // A call may have changed files that are too many to look at after each call.
                repository.record(turn, Author::Run, true)?;
            }
        }
        Ok(())
    }
}

impl Manifest {
    fn add(&mut self, dot_git: &Path, root: &Path) {
        let text = dot_git.is_file().then(|| fs::read(dot_git).ok()).flatten();
        self.dot_gits.entry(dot_git.into()).or_insert(text);
        let checkout = dot_git.parent().unwrap_or(dot_git);
        let Some((own, common)) = disk::git_folders_of(checkout) else { return };
        // The run cannot write a git folder elsewhere, unless it is that of the root.
        if checkout != root && !common.starts_with(root) {
            return;
        }
        let mut submodules = disk::submodule_folders(&own);
        while let Some(folder) = submodules.pop() {
            submodules.extend(disk::submodule_folders(&folder));
            self.git_folders.entry(folder.into()).or_default();
        }
        let own: OsString = own.strip_prefix(&common).unwrap_or(Path::new("")).into();
        self.git_folders.entry(common.into()).or_insert(own);
    }
}

/// Every `.git` under `root`, its own first. Only the top of an ignored folder is searched.
pub(super) fn find_dot_gits(root: &Path, run_folder: &Path) -> Vec<PathBuf> {
    let home = run_folder.ancestors().nth(2).unwrap_or(run_folder).to_owned();
    let mut walk = ignore::WalkBuilder::new(root);
    walk.hidden(false).ignore(false).parents(false).require_git(false).filter_entry(move |entry| {
        let is_folder = entry.file_type().is_some_and(|it| it.is_dir());
        is_folder && entry.file_name() != ".git" && entry.path() != home
    });
    let mut checkouts = vec![root.to_owned()];
    for folder in walk.build().flatten() {
        let inside = disk::entries(folder.path());
        let inside = inside.filter(|it| it.file_type().is_ok_and(|it| it.is_dir()));
        checkouts.extend(inside.map(|it| it.path()));
    }
    checkouts.into_iter().map(|it| it.join(".git")).filter(|it| disk::exists(it)).collect()
}

/// Whether a call made this `.git` after `since`, and nobody has committed there afterwards.
pub(super) fn is_made_by_run(dot_git: &Path, since: SystemTime, call: LastCall) -> bool {
    let Ok(metadata) = dot_git.symlink_metadata() else { return false };
    let created = metadata.created().unwrap_or_else(|_| disk::changed_at(&metadata));
    let refs = ["HEAD", "logs/HEAD", "refs/heads", "refs/tags", "refs/stash"];
    let mut refs = refs.iter().filter_map(|name| dot_git.join(name).symlink_metadata().ok());
    (since..=call.time).contains(&created) && refs.all(|it| disk::changed_at(&it) <= call.time)
}
