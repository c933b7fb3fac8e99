//! Finds the work of a run that a commit would not hold: files that git ignores, and edits inside
//! submodules.

use std::collections::BTreeSet;
use std::fs;
use std::ops::Bound;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use super::submodules::Submodule;
use super::{Checkout, Error, Result, Tree, Workspace};
use crate::model::{FaultKind, ScopeId, text};

const MAX_FILES_LISTED: usize = 10;
/// A name that no ignore rule singles out. If git ignores it, git ignores its whole folder.
const ANY_FILE: &str = "orchestra-any-file";

/// The files that a run has written or promised, in one tree.
pub(crate) struct RunFiles {
    workdir: PathBuf,
    /// The absolute paths that still exist, without those in `workspace.scratch`.
    paths: BTreeSet<PathBuf>,
    /// The same, with those that no longer exist.
    written: BTreeSet<PathBuf>,
    scratch: Gitignore,
}

/// The work that is not on its way to the git branch, as absolute paths.
#[derive(Default)]
pub(crate) struct UnsavedWork {
    ignored: Vec<PathBuf>,
    with_secrets: Vec<PathBuf>,
    outside: Vec<PathBuf>,
    uncommitted: Vec<PathBuf>,
    set_aside: Vec<PathBuf>,
    in_submodules: Vec<PathBuf>,
    /// The submodules whose HEAD exists nowhere else.
    submodule_commits: Vec<PathBuf>,
    /// Ignored `.env` files. They do not belong on a git branch, but must not be lost either.
    env_files: Vec<PathBuf>,
}

impl RunFiles {
    /// `written` and the patterns in `scratch` are relative to `workdir`.
    pub fn new<'a>(
        workdir: &Path,
        written: impl IntoIterator<Item = &'a String>,
        scratch: &[String],
    ) -> Self {
        let mut patterns = GitignoreBuilder::new(workdir);
        for pattern in scratch {
            // A pattern that is not a valid glob matches nothing, so no work is exempt by mistake.
            let _ = patterns.add_line(None, pattern.strip_prefix("./").unwrap_or(pattern));
        }
        let scratch = patterns.build().unwrap_or_else(|_| Gitignore::empty());
        let mut files = Self {
            workdir: workdir.to_owned(),
            paths: BTreeSet::new(),
            written: BTreeSet::new(),
            scratch,
        };
        for name in written {
            let path = workdir.join(name);
            if !files.is_scratch(&path) {
                files.written.insert(path.clone());
            }
            let real = path.parent().and_then(|it| it.canonicalize().ok()).zip(path.file_name());
            if let Some(path) = real.map(|(folder, name)| folder.join(name))
                && path.symlink_metadata().is_ok()
                && !files.is_scratch(&path)
            {
                files.paths.insert(path);
            }
        }
        files
    }

    fn is_scratch(&self, path: &Path) -> bool {
        path.strip_prefix(&self.workdir).is_ok_and(|relative| {
            self.scratch.matched_path_or_any_parents(relative, path.is_dir()).is_ignore()
        })
    }

    /// The paths inside `root`, relative to it.
    pub(super) fn files_under(&self, root: &Path) -> impl Iterator<Item = PathBuf> {
        let inside = self.paths.iter().filter_map(move |path| path.strip_prefix(root).ok());
        inside.filter(|path| path.file_name().is_some()).map(Path::to_owned)
    }

    fn names(&self, paths: &[PathBuf]) -> String {
        let relative = paths.iter().map(|it| it.strip_prefix(&self.workdir).unwrap_or(it));
        list_of(&relative.collect::<Vec<_>>())
    }
}

/// Names the first few paths.
pub(super) fn list_of(paths: &[impl AsRef<Path>]) -> String {
    let first = paths.iter().take(MAX_FILES_LISTED);
    let mut names: Vec<_> =
        first.map(|path| text::one_line(&path.as_ref().to_string_lossy(), 200)).collect();
    if paths.len() > MAX_FILES_LISTED {
        names.push(format!("and {} more", paths.len() - MAX_FILES_LISTED));
    }
    names.join(", ")
}

impl UnsavedWork {
    /// Notes the written files among those that a commit leaves out because they hold a secret.
    pub fn add_with_secrets(&mut self, run: &RunFiles, paths: impl Iterator<Item = PathBuf>) {
        self.with_secrets.extend(paths.filter(|it| run.paths.contains(it) && !is_env_file(it)));
    }

    /// Notes the written files that are in `folder` but in none of its checkouts.
    pub fn add_outside(&mut self, run: &RunFiles, folder: &Path, checkouts: &[Checkout<'_>]) {
        let is_outside = |path: &&PathBuf| {
            path.starts_with(folder)
                && !checkouts.iter().any(|it| path.starts_with(it.root()) || it.root() == folder)
                && *path != folder
        };
        self.outside.extend(run.paths.iter().filter(is_outside).cloned());
    }

    /// Each kind of work that fails a run, with the ways to save it.
    fn kinds(&self) -> [(&[PathBuf], &'static str); 7] {
        [
            (&self.ignored, "ignored by git: `git add -f` it, or change .gitignore"),
            (&self.with_secrets, "left out for holding a secret: take the secret out"),
            (&self.outside, "outside every repository: move it into one"),
            (&self.uncommitted, "not committed: commit it, as a `commit` node would"),
            (&self.set_aside, "in a stash or on another git branch: bring it back, or drop that"),
            (&self.in_submodules, "in a submodule: commit it there, and push that commit"),
            (&self.submodule_commits, "a submodule's commit that no remote has: push it"),
        ]
    }

    /// Fails with `unsaved_work` if there is any.
    pub fn check(&self, run: &RunFiles) -> Result<()> {
        let kinds = self.kinds().into_iter().filter(|(paths, _)| !paths.is_empty());
        let kinds: Vec<_> =
            kinds.map(|(paths, why)| format!("{} ({why})", run.names(paths))).collect();
        if kinds.is_empty() {
            return Ok(());
        }
        let message = format!("the git branch would lack {}", kinds.join("; "));
        let fix = format!(
            "do that in {}, or delete what you do not need, and then resume; list files that are \
             not meant for the branch in `workspace.scratch`",
            run.workdir.display()
        );
        Err(Error::new(message).fix(fix).of_kind(FaultKind::UnsavedWork))
    }

    /// A warning about the `.env` files that exist only in the worktree.
    pub fn env_file_warning(&self, run: &RunFiles) -> Option<String> {
        (!self.env_files.is_empty()).then(|| {
            format!(
                "git ignores {}, so the run's version is only in {}",
                run.names(&self.env_files),
                run.workdir.display()
            )
        })
    }

    fn all_paths(&self) -> Vec<PathBuf> {
        let failing = self.kinds().into_iter().flat_map(|(paths, _)| paths);
        failing.chain(&self.env_files).cloned().collect()
    }
}

fn is_env_file(path: &Path) -> bool {
    path.is_file() && path.file_name().is_some_and(|name| name.as_bytes().starts_with(b".env"))
}

impl Checkout<'_> {
    /// Adds the written files whose changes are staged, for a step that will not commit them.
    pub async fn find_uncommitted(&self, run: &RunFiles, found: &mut UnsavedWork) -> Result<()> {
        let staged = self.git.call("diff --cached --name-only --no-renames").paths().await?;
        let staged = staged.iter().map(|path| self.root().join(path));
        found.uncommitted.extend(staged.filter(|it| run.paths.contains(it) && !is_env_file(it)));
        Ok(())
    }

    /// Adds the written files whose changes are only in a stash or on another git branch.
    pub async fn find_set_aside(&self, run: &RunFiles, found: &mut UnsavedWork) -> Result<()> {
        let files = self.files_set_aside().await?.into_iter().map(|path| self.root().join(path));
        found.set_aside.extend(files.filter(|it| run.written.contains(it)));
        Ok(())
    }

    /// Adds the work that is not in the checkout's index. `tree` is the tree that the checkout is a
    /// worktree of.
    pub async fn find_unsaved(
        &self,
        run: &RunFiles,
        tree: Option<&Tree>,
        found: &mut UnsavedWork,
    ) -> Result<()> {
        let (root, entries) = (self.root(), self.git.index_entries().await?);
        let base = self.worktree.map_or("HEAD", |it| &it.repo.base);
        let submodules = self.git.submodules(&entries, base).await?;
        let mut tracked: BTreeSet<_> = entries.into_keys().collect();
        let mut untracked: Vec<_> = run.files_under(root).filter(|it| self.covers(it)).collect();
        for submodule in submodules.iter().filter(|it| self.covers(&it.path)) {
            if submodule.is_filled() {
                let inside = submodule.git.index_entries().await?.into_keys();
                tracked.extend(inside.map(|path| submodule.path.join(path)));
                self.find_unsaved_in(submodule, run, tree, found).await?;
            } else {
                let inside = untracked.extract_if(.., |it| it.starts_with(&submodule.path));
                found.in_submodules.extend(inside.map(|path| root.join(path)));
            }
        }
        untracked.retain(|path| {
            let mut from_here =
                tracked.range::<Path, _>((Bound::Included(&**path), Bound::Unbounded));
            from_here.next().is_none_or(|next| !next.starts_with(path))
        });
        for path in self.ignored_work(untracked).await? {
            let file = root.join(&path);
            let users = self.worktree.map(|it| it.repo.checkout.join(&path));
            if users.as_ref().is_some_and(|users| is_same_file(users, &file)) {
                continue;
            } else if !is_env_file(&file) {
                found.ignored.push(file);
            } else if users.is_some() {
                found.env_files.push(file);
            }
        }
        Ok(())
    }

    /// Those of the paths that git ignores, apart from those in an ignored dot-folder.
    async fn ignored_work(&self, paths: Vec<PathBuf>) -> Result<Vec<PathBuf>> {
        let root = self.root();
        // One file stands for a whole folder, since none of the folder's files is in the index.
        let with_files: Vec<_> =
            paths.into_iter().filter_map(|path| Some((first_file(root, &path)?, path))).collect();
        let in_dot_folders = |path: &Path| -> Vec<PathBuf> {
            let has_a_dot =
                |it: &&Path| it.file_name().is_some_and(|name| name.as_bytes().starts_with(b"."));
            let folders = path.ancestors().filter(has_a_dot).filter(|it| root.join(it).is_dir());
            folders.map(|folder| folder.join(ANY_FILE)).collect()
        };
        let mut asked = Vec::new();
        for (file, path) in &with_files {
            asked.push(file.clone());
            asked.extend(in_dot_folders(path));
        }
        let ignored = self.git.ignored_among(&asked).await?;
        let work = with_files.into_iter().filter(|(file, path)| {
            ignored.contains(file) && !in_dot_folders(path).iter().any(|it| ignored.contains(it))
        });
        Ok(work.map(|(_, path)| path).collect())
    }

    async fn find_unsaved_in(
        &self,
        submodule: &Submodule,
        run: &RunFiles,
        tree: Option<&Tree>,
        found: &mut UnsavedWork,
    ) -> Result<()> {
        if run.is_scratch(submodule.folder()) || self.is_as_set_up(submodule, tree) {
            return Ok(());
        }
        for path in submodule.git.uncommitted_paths().await? {
            let is_the_runs = self.own_changes.as_ref().is_none_or(|own| {
                own.in_submodules.iter().any(|it| it.starts_with(submodule.path.join(&path)))
            });
            let file = submodule.folder().join(path);
            if is_the_runs && !run.is_scratch(&file) {
                found.in_submodules.push(file);
            }
        }
        if let Some(worktree) = self.worktree
            && submodule.unsaved_commit(&worktree.repo.checkout).await?.is_some()
        {
            found.submodule_commits.push(submodule.folder().to_owned());
        }
        Ok(())
    }

    /// Whether the submodule has only the edits that the workspace's `setup` made.
    fn is_as_set_up(&self, submodule: &Submodule, tree: Option<&Tree>) -> bool {
        let Some((name, record)) = self.name().zip(tree.and_then(|it| it.record.as_ref())) else {
            return false;
        };
        let [first, latest] =
            [&record.first, &record.latest].map(|it| submodule.edits_in(it.get(name)?));
        first.is_some() && first == latest
    }
}

/// `path` itself, or a file in it if it is a folder.
fn first_file(root: &Path, path: &Path) -> Option<PathBuf> {
    let entries = ignore::WalkBuilder::new(root.join(path)).standard_filters(false).build();
    let file = entries.flatten().find(|it| it.file_type().is_some_and(|kind| !kind.is_dir()))?;
    Some(file.path().strip_prefix(root).ok()?.to_owned())
}

fn is_same_file(one: &Path, other: &Path) -> bool {
    let size = |path: &Path| path.metadata().ok().filter(|it| it.is_file()).map(|it| it.len());
    size(one).is_some()
        && size(one) == size(other)
        && fs::read(one).is_ok_and(|bytes| fs::read(other).is_ok_and(|it| it == bytes))
}

impl Tree {
    /// Whether a submodule has a commit that removing the tree would lose. Only an exact snapshot
    /// lacks such commits, because it holds a submodule as plain files.
    pub(super) async fn has_submodule_commits(&self) -> bool {
        for worktree in self.worktrees.iter().filter(|it| it.repo.has_exact_snapshots) {
            let Ok(git) = worktree.git() else { continue };
            let gitlinks = git.gitlinks_in("HEAD").await;
            let Ok(submodules) = git.submodules(&gitlinks, &worktree.repo.base).await else {
                return true;
            };
            for submodule in submodules.iter().filter(|it| it.is_filled()) {
                if !matches!(submodule.unsaved_commit(&worktree.repo.checkout).await, Ok(None)) {
                    return true;
                }
            }
        }
        false
    }
}

impl Workspace {
    /// Describes work that removing the run's trees would lose, if any. `written` and `scratch` are as
    /// for [`RunFiles::new`].
    pub async fn unsaved_work(
        &self,
        written: &[String],
        scratch: &[String],
    ) -> Result<Option<String>> {
        for id in self.known_trees().into_iter().filter(|id| !self.layout.is_user_folder(*id)) {
            let tree = self.tree(id);
            let mut tree = tree.lock().await;
            if !tree.is_in_place() {
                continue;
            } else if id != ScopeId::ROOT {
                // The snapshots of a parallel branch hold its other work.
                if tree.has_submodule_commits().await {
                    let path = self.layout.path(id);
                    return Ok(Some(format!("a submodule's commit in {}", path.display())));
                }
                continue;
            }
            let run = RunFiles::new(&self.layout.workdir(id), written, scratch);
            let mut found = UnsavedWork::default();
            for checkout in tree.checkouts(&self.layout.folder) {
                checkout.find_unsaved(&run, Some(&tree), &mut found).await?;
            }
            let paths = found.all_paths();
            if !paths.is_empty() {
                let (folder, names) = (run.workdir.display(), run.names(&paths));
                return Ok(Some(format!("unsaved work in {folder} ({names})")));
            }
        }
        Ok(None)
    }
}
