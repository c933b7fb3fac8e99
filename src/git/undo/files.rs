//! Puts back the files in the user's folder.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::history::ChangeLog;
use super::{FOLDER, Saved, Undo, Undone};
use crate::git::backup::LargeFiles;
use crate::git::exact::{Contents, SavedFile};
use crate::git::guard::{LastCall, last_call};
use crate::git::worktree::Worktree;
use crate::git::{Error, Result, Workspace, disk};
use crate::model::{RepoSnapshot, ScopeId};

/// A file's object and mode. The object is empty for a file that has grown too large to be saved.
type Version = (String, u32);

fn version(contents: &Contents, path: &Path) -> Option<Version> {
    let file = contents.files.get(path)?;
    let is_stale = contents.metadata.skipped.contains(path);
    Some((if is_stale { String::new() } else { file.object.clone() }, file.mode))
}

/// A folder's permissions, or `None` if the snapshot has no file in it.
fn folder_mode(contents: &Contents, folder: &Path) -> Option<u32> {
    let (first, _) = contents.files.range(folder.to_owned()..).next()?;
    let mode = contents.metadata.folder_modes.get(folder).copied().unwrap_or(0o755);
    (first != folder && first.starts_with(folder)).then_some(mode)
}

fn changed_paths(old: &Contents, new: &Contents) -> BTreeSet<PathBuf> {
    let mut paths = old.changed_paths(new);
    let skipped = new.metadata.skipped.difference(&old.metadata.skipped);
    paths.extend(skipped.filter(|it| old.files.contains_key(*it)).cloned());
    paths
}

/// The changes since the last snapshot that a call made before the run crashed.
fn changed_by_call(call: LastCall, root: &Path, [old, new]: [&Contents; 2]) -> BTreeSet<PathBuf> {
    let mut paths = changed_paths(old, new);
    paths.retain(|path| call.has_changed(&root.join(path)));
    paths
}

/// The file that lists the result of [`changed_by_call`] for a run that was resumed after `snapshot`.
fn crash_file(run_folder: &Path, snapshot: &RepoSnapshot) -> PathBuf {
    let ignored = snapshot.ignored.as_deref().unwrap_or_default();
    run_folder.join(FOLDER).join(format!("after-{}-{ignored}", snapshot.commit))
}

impl Workspace {
    /// Notes which changes in the user's folder an interrupted call has made. The snapshot that
    /// `resume` takes will mix them with the user's, and only the files' times tell them apart.
    pub async fn note_interrupted_changes(&self, run_folder: &Path) -> Result<()> {
        let tree = self.tree(ScopeId::ROOT);
        let mut tree = tree.lock().await;
        let Some((call, record)) = last_call(run_folder).zip(tree.record.clone()) else {
            return Ok(());
        };
        tree.remove_stale_locks();
        for worktree in &mut tree.worktrees {
            let Some(latest) = record.latest.get(&worktree.repo.name) else { continue };
            let (found, file) =
                (worktree.capture(Some(latest)).await?, crash_file(run_folder, latest));
            if found != *latest {
                let (old, new) =
                    (worktree.contents(latest).await?, worktree.contents(&found).await?);
                let paths = changed_by_call(call, &worktree.path, [&old, &new]);
                let paths: Vec<_> = paths.into_iter().map(OsString::from).collect();
                disk::store(&file, &paths).map_err(Error::at(&file))?;
            }
        }
        Ok(())
    }
}

/// What to do to the files of one checkout or plain folder.
#[derive(Default)]
pub(super) struct FilePlan {
    wanted: Contents,
    paths: BTreeSet<PathBuf>,
    /// Folders where a file belongs, and files or links where a folder belongs.
    obstacles: BTreeSet<PathBuf>,
    /// The snapshots between which empty folders are removed and created.
    empty_folders: [RepoSnapshot; 2],
    /// The permissions to give back to folders.
    folder_modes: Vec<(PathBuf, u32)>,
    /// The deleted files that no snapshot holds, and that the backup has a link to.
    large_files: Vec<PathBuf>,
    pub undoes_anything: bool,
}

impl FilePlan {
    /// Changes nothing in the folder. Adds what the plan would do to `undone`.
    pub async fn new(
        undo: &Undo<'_>,
        worktree: &mut Worktree,
        undone: &mut Undone,
    ) -> Result<Self> {
        let name = worktree.repo.name.clone();
        let at = |turn| undo.snapshot_at(turn).and_then(|it| it.get(&name));
        let (Some(target), Some(last)) = (at(undo.plan.target), at(u64::MAX)) else {
            return Ok(Self::default());
        };
        let found = worktree.capture(Some(last)).await?;
        let (found, root) = (worktree.contents(&found).await?, &worktree.path);
        let Changes { files: mut history, folders, latest } = read_changes(undo, worktree).await?;
        let has_crashed = undo.last_call.is_some_and(|it| it.is_unfinished);
        if !root.exists() && !latest.files.is_empty() && !has_crashed {
            let message = format!("the folder {} has been moved or removed", root.display());
            return Err(Error::new(message).fix("move it back, or create it, and undo again"));
        }
        if let Some(call) = undo.last_call {
            for path in changed_by_call(call, root, [&latest, &found]) {
                let versions = [&latest, &found].map(|it| version(it, &path));
                history.add(path, versions, true);
            }
        }
        let mut plan = Self {
            wanted: Contents {
                metadata: worktree.contents(target).await?.metadata,
                ..Contents::default()
            },
            empty_folders: [last.clone(), target.clone()],
            undoes_anything: history.undoes_anything(),
            ..Self::default()
        };
        let is_newer =
            |path: &Path| !undo.last_call.is_some_and(|it| it.has_changed(&root.join(path)));
        let mut conflicts = BTreeSet::new();
        for change in history.differences(undo.earlier.is_undone, |path| version(&found, path)) {
            let path = change.key;
            let is_unsaved = found.metadata.skips(&path) && root.join(&path).is_file();
            let list = match change.wanted {
                Some((object, _)) if object.is_empty() => continue,
                Some((object, mode)) => {
                    plan.wanted
                        .files
                        .insert(path.clone(), SavedFile { object, mode, is_ignored: false });
                    &mut undone.restored
                }
                None => &mut undone.removed,
            };
            list.push(undo.name_of(&root.join(&path)));
            let is_unknown = change.found.is_none_or(|(object, _)| object.is_empty());
            if change.has_users_change || (is_unsaved && is_unknown && is_newer(&path)) {
                conflicts.insert(path.clone());
            }
            plan.paths.insert(path);
        }
        for change in folders.differences(undo.earlier.is_undone, |it| folder_mode(&found, it)) {
            if let Some(mode) = change.wanted.filter(|_| !change.has_users_change) {
                undone.restored.push(undo.name_of(&root.join(&change.key)));
                plan.folder_modes.push((change.key, mode));
            }
        }
        plan.obstacles = plan.find_obstacles(root);
        for obstacle in &plan.obstacles {
            let inside = found.files.range(obstacle.clone()..).map(|(path, _)| path);
            let inside = inside.take_while(|path| path.starts_with(obstacle));
            conflicts.extend(inside.filter(|path| !plan.paths.contains(*path)).cloned());
        }
        undone.conflicts.extend(conflicts.iter().map(|path| undo.name_of(&root.join(path))));
        let is_deleted_by_run = |path: &Path| {
            let is_in_latest = latest.metadata.skips(path) || latest.files.contains_key(path);
            plan.wanted.metadata.skips(path)
                && !plan.paths.contains(path)
                && (!is_in_latest || !is_newer(path))
        };
        let mut large_files = LargeFiles::of(&undo.plan.run_folder, &worktree.repo).missing();
        large_files.retain(|path| is_deleted_by_run(path));
        undone.restored.extend(large_files.iter().map(|path| undo.name_of(&root.join(path))));
        let returning: BTreeSet<_> = large_files.iter().flat_map(|path| path.ancestors()).collect();
        for path in &plan.wanted.metadata.skipped {
            let is_lost = is_deleted_by_run(path) && !returning.contains(path.as_path());
            if is_lost && !disk::exists(&root.join(path)) {
                undone.lost.push(undo.name_of(&root.join(path)));
            }
        }
        plan.undoes_anything |= !large_files.is_empty();
        plan.large_files = large_files;
        Ok(plan)
    }

    fn find_obstacles(&self, root: &Path) -> BTreeSet<PathBuf> {
        let mut obstacles = BTreeSet::new();
        for file in self.wanted.files.keys() {
            let mut path = PathBuf::new();
            for name in file {
                path.push(name);
                let Ok(metadata) = root.join(&path).symlink_metadata() else { break };
                if metadata.is_dir() == (path == *file) {
                    obstacles.insert(path);
                    break;
                }
            }
        }
        obstacles
    }

    pub async fn apply(&self, worktree: &Worktree, saved: &mut Saved<'_>) -> Result<()> {
        for (folder, mode) in &self.folder_modes {
            let path = worktree.path.join(folder);
            fs::set_permissions(&path, Permissions::from_mode(*mode)).map_err(Error::at(&path))?;
        }
        for obstacle in &self.obstacles {
            saved.take(&worktree.path.join(obstacle))?;
        }
        for path in self.paths.iter().map(|path| worktree.path.join(path)) {
            if disk::exists(&path) {
                // A file that cannot be read can still be moved.
                saved.copy(&path).or_else(|_| saved.take(&path))?;
            }
        }
        // `write_files` removes the folders that it empties, if no empty folder is left in them.
        let [current, wanted] = &self.empty_folders;
        worktree.set_empty_folders(current, wanted);
        worktree.write_files(&self.wanted, &self.paths).await?;
        worktree.set_empty_folders(current, wanted);
        let links = LargeFiles::of(&saved.undo.plan.run_folder, &worktree.repo);
        self.large_files.iter().try_for_each(|file| links.restore(file))
    }
}

/// The run's changes, according to its snapshots.
struct Changes {
    files: ChangeLog<PathBuf, Version>,
    /// The permissions of folders.
    folders: ChangeLog<PathBuf, u32>,
    /// The contents of the last snapshot.
    latest: Contents,
}

async fn read_changes(undo: &Undo<'_>, worktree: &Worktree) -> Result<Changes> {
    let (snapshots, name) = (&undo.plan.snapshots, &worktree.repo.name);
    let (mut files, mut folders) = (ChangeLog::default(), ChangeLog::default());
    let mut previous = None::<(&RepoSnapshot, Contents)>;
    for (index, logged) in snapshots.iter().enumerate() {
        let Some(snapshot) = logged.repos.get(name) else { continue };
        // A series of the run's own changes counts as one, unless an `undo` goes to a turn within it.
        let is_within_series = snapshots.get(index + 1).is_some_and(|next| {
            let mut targets = undo.earlier.targets.iter().chain([&undo.plan.target]);
            next.is_by_step && !targets.any(|turn| (logged.turn..next.turn).contains(turn))
        });
        if previous.is_some() && logged.is_by_step && is_within_series {
            continue;
        }
        let new = worktree.contents(snapshot).await?;
        if let Some((earlier, old)) = &previous {
            let (mut paths, is_undone) = (changed_paths(old, &new), logged.turn > undo.plan.target);
            if !logged.is_by_step {
                let file = crash_file(&undo.plan.run_folder, earlier);
                let by_call: BTreeSet<OsString> = disk::load(&file).unwrap_or_default();
                paths.retain(|path| by_call.contains(path.as_os_str()));
            }
            for path in paths {
                let versions = [old, &new].map(|it| version(it, &path));
                files.add(path, versions, is_undone);
            }
            for folder in old.metadata.folder_modes.keys().chain(new.metadata.folder_modes.keys()) {
                let modes = [old, &new].map(|it| folder_mode(it, folder));
                if logged.is_by_step && matches!(modes, [Some(old), Some(new)] if old != new) {
                    folders.add(folder.clone(), modes, is_undone);
                }
            }
        }
        previous = Some((snapshot, new));
    }
    Ok(Changes { files, folders, latest: previous.map(|(_, it)| it).unwrap_or_default() })
}
