//! Creates and removes the git repository that a run has to itself.
//!
//! The repository has two git folders with the same objects and refs. Orchestra's git uses the outer
//! one, whose settings and hooks are the user's. The git commands of steps use the inner one, which
//! is all that an agent can write.
//!
//! ```text
//! git/RUN/NAME.credentials    the settings that hold credentials, only while the run is active
//! git/RUN/NAME.git/           Orchestra's git folder
//!     base/objects/           hard links to the user's objects
//!     steps/                  the steps' git folder, with the new objects and the refs
//!     worktrees/              each worktree's HEAD and index
//! ```

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use super::object_links::{alternates_of, entries, files_under, link_objects, link_or_copy};
use super::refs::RefList;
use super::repository_settings::{CopiedSettings, entry};
use super::{Error, Git, Result, Workspace};
use crate::lang::shell::quote;
use crate::model::Repo;

/// What the two git folders share. Each is in the steps' folder, because git replaces some of them
/// by renaming a new file, and the outer folder has links to them.
const SHARED: [&str; 6] = ["objects", "refs", "logs", "lfs", "packed-refs", "shallow"];
/// The copy of the user's settings, without credentials.
const SETTINGS_FILE: &str = "settings";
/// The user's refs, as they were when they were last copied.
pub(super) const COPIED_REFS_FILE: &str = "base/refs";
const COPIED_FILES: [&str; 4] =
    ["info/exclude", "info/attributes", "info/sparse-checkout", "info/grafts"];
/// The folder in which an unlocked git-crypt keeps its keys.
const GIT_CRYPT: &str = "git-crypt";
const HEAD: &str = "ref: refs/heads/main\n";

pub(super) fn credentials_file(repo: &Repo) -> PathBuf {
    repo.git_dir.with_extension("credentials")
}

/// Whether the repository is complete. `HEAD` is written last.
pub(super) fn exists(repo: &Repo) -> bool {
    repo.git_dir.join("HEAD").is_file()
}

impl Git {
    /// Git for the user's checkout, or for their git folder if the checkout has gone. `None` if
    /// there is neither.
    pub(super) fn of_user(&self, repo: &Repo) -> Option<Self> {
        let git_dir = repo.user_repository().filter(|it| it.join("HEAD").exists())?;
        match repo.checkout.join(".git").exists() {
            true => Some(self.at(&repo.checkout)),
            false => Some(self.of_repository(git_dir)),
        }
    }

    /// Creates the run's repository, unless it exists. Returns whether it did.
    pub async fn create_repository(&self, repo: &Repo) -> Result<bool> {
        if !repo.is_private || exists(repo) {
            return Ok(false);
        }
        let (outer, steps, user) = (&repo.git_dir, repo.steps_git_dir(), self.of_user(repo));
        remove_folder(outer)?;
        make_folders(repo).map_err(Error::at(outer))?;
        // The refs are listed first, so that all their objects are among those that are linked.
        let refs = match &user {
            Some(user) => RefList::of_user(user).await?,
            None => RefList::default(),
        };
        link_base(repo)?;
        write_file(&steps.join("packed-refs"), &refs.to_text())?;
        write_file(&outer.join(COPIED_REFS_FILE), &refs.to_text())?;
        for (name, target) in &refs.symbolic {
            write_file(&steps.join(name), &format!("ref: {target}\n"))?;
        }
        if let Some(parent) = &repo.parent_git_dir {
            let (from, to) = (parent.join("lfs/objects"), steps.join("lfs/objects"));
            if parent.join("steps").is_dir() {
                copy_files(&from, &to, link_or_copy)?;
            }
        }
        let source = user.or_else(|| Some(self.of_repository(repo.parent_git_dir.as_ref()?)));
        let hash = match source {
            Some(source) => source.call("rev-parse --show-object-format").text().await?,
            None => "sha1".to_owned(),
        };
        write_file(&outer.join("format"), &format_settings(&hash))?;
        write_outer_config(repo, SETTINGS_FILE)?;
        write_file(&steps.join("HEAD"), HEAD)?;
        write_file(&outer.join("HEAD"), HEAD)?;
        self.copy_settings(repo).await.map(|()| true)
    }

    /// Copies the user's settings, and the files in their git folder that change what git does.
    async fn copy_settings(&self, repo: &Repo) -> Result<()> {
        let (outer, steps, user) = (&repo.git_dir, repo.steps_git_dir(), self.of_user(repo));
        let earlier = fs::read_to_string(outer.join(SETTINGS_FILE)).ok();
        if user.is_none() && earlier.is_some() {
            return Ok(());
        }
        let own = self.of_repository(outer);
        let settings = CopiedSettings::read(user.as_ref(), &own, &repo.checkout).await?;
        // What a step has configured stays, unless the user has changed their own settings.
        if earlier.as_ref() != Some(&settings.plain) || !steps.join("config").is_file() {
            write_file(&steps.join("config"), &(format_of(repo)? + &settings.plain))?;
            write_file(&outer.join(SETTINGS_FILE), &settings.plain)?;
        }
        let _ = fs::remove_file(credentials_file(repo));
        if !settings.credentials.is_empty() {
            write_file(&credentials_file(repo), &settings.credentials)?;
        }
        match user {
            Some(user) => copy_git_files(&user, repo).await,
            None => Ok(()),
        }
    }
}

impl Workspace {
    /// Creates the run's repositories, or brings them up to date with the user's. `trusts_steps`
    /// means that no step is confined, so that Orchestra's git may use the settings that steps make.
    /// Returns warnings for the user.
    pub async fn open_repositories(&self, trusts_steps: bool) -> Result<Vec<String>> {
        let unpublished = self.publish_users_refs().await.err();
        self.forget_stop();
        for repo in self.layout.repos.iter().filter(|repo| repo.is_private) {
            write_config_if_present(repo)?;
            if !self.git.create_repository(repo).await? {
                self.git.copy_settings(repo).await?;
                self.git.copy_new_refs(repo).await?;
            }
            if trusts_steps {
                write_outer_config(repo, "steps/config")?;
            }
        }
        Ok(unpublished.iter().map(Error::to_string).collect())
    }

    /// Removes the copies of the user's credentials, which a stopped run does not need.
    pub fn remove_credentials(&self) {
        for repo in self.layout.repos.iter().filter(|repo| repo.is_private) {
            let _ = fs::remove_file(credentials_file(repo));
        }
    }

    /// Removes the run's repositories, with all its snapshots.
    pub fn remove_repositories(&self) -> Result<()> {
        let private = self.layout.repos.iter().filter(|repo| repo.is_private);
        private.filter_map(|repo| repo.git_dir.parent()).try_for_each(remove_folder)
    }
}

fn make_folders(repo: &Repo) -> io::Result<()> {
    let (outer, steps) = (&repo.git_dir, repo.steps_git_dir());
    let mut folders = fs::DirBuilder::new();
    folders.recursive(true).mode(0o700);
    for name in ["objects/info", "objects/pack", "refs/heads", "refs/tags", "logs", "lfs", "hooks"]
    {
        folders.create(steps.join(name))?;
    }
    for name in ["base/objects", "worktrees"] {
        folders.create(outer.join(name))?;
    }
    for name in SHARED {
        symlink(Path::new("steps").join(name), outer.join(name))?;
    }
    symlink("../worktrees", steps.join("worktrees"))
}

/// Links in the objects of the user's repository and of a fork's parent.
pub(super) fn link_base(repo: &Repo) -> Result<()> {
    let (base, steps) = (repo.git_dir.join("base/objects"), repo.steps_git_dir());
    let all_runs = repo.git_dir.ancestors().nth(2).unwrap_or(&repo.git_dir);
    let other_bases = || {
        entries(all_runs).flat_map(|run| entries(&run)).map(|it| it.join("base/objects")).collect()
    };
    let parent = repo.parent_git_dir.as_ref().filter(|_| !exists(repo));
    let read_shallow = |git_dir: &Path| fs::read_to_string(git_dir.join("shallow"));
    let mut shallow = read_shallow(&steps).unwrap_or_default();
    let mut alternates = alternates_of(&steps.join("objects"));
    alternates.push(base.clone());
    for git_dir in repo.user_git_dir.iter().chain(parent) {
        let objects = git_dir.join("objects");
        link_objects(&objects, &base, &other_bases)?;
        for alternate in alternates_of(&objects) {
            // `cleanup` can remove another run's folder. Any other is one that the user relies on.
            match alternate.starts_with(all_runs) {
                true => link_objects(&alternate, &base, &other_bases)?,
                false => alternates.push(alternate),
            }
        }
        shallow += &read_shallow(git_dir).unwrap_or_default();
    }
    let alternates = alternates.iter().map(|path| path.display().to_string());
    write_file(&steps.join("objects/info/alternates"), &unique_lines(alternates))?;
    if !shallow.is_empty() {
        write_file(&steps.join("shallow"), &unique_lines(shallow.lines().map(str::to_owned)))?;
    }
    Ok(())
}

fn unique_lines(lines: impl Iterator<Item = String>) -> String {
    let lines: std::collections::BTreeSet<_> = lines.collect();
    lines.into_iter().map(|line| line + "\n").collect()
}

/// The settings that describe both git folders. Nothing is ever pruned, because the steps' git does
/// not see the refs of the snapshots.
fn format_settings(hash: &str) -> String {
    // Libraries such as libgit2 refuse unknown extensions in version 1, and ignore them in version 0.
    let format = match hash {
        "sha1" => entry("core.repositoryformatversion", "0"),
        _ => entry("core.repositoryformatversion", "1") + &entry("extensions.objectformat", hash),
    };
    let settings = [
        ("extensions.preciousobjects", "true"),
        ("core.bare", "true"),
        ("core.logallrefupdates", "true"),
        ("gc.auto", "0"),
        ("maintenance.auto", "false"),
    ];
    format + &settings.map(|(key, value)| entry(key, value)).concat()
}

fn format_of(repo: &Repo) -> Result<String> {
    let path = repo.git_dir.join("format");
    fs::read_to_string(&path).map_err(Error::at(&path))
}

fn write_config_if_present(repo: &Repo) -> Result<()> {
    if exists(repo) { write_outer_config(repo, SETTINGS_FILE) } else { Ok(()) }
}

/// Writes the configuration of Orchestra's git, which includes the file `settings`.
fn write_outer_config(repo: &Repo, settings: &str) -> Result<()> {
    let credentials = credentials_file(repo);
    let includes = [settings, &credentials.to_string_lossy()].map(|it| entry("include.path", it));
    write_file(&repo.git_dir.join("config"), &(format_of(repo)? + &includes.concat()))
}

async fn copy_git_files(user: &Git, repo: &Repo) -> Result<()> {
    let (outer, steps) = (&repo.git_dir, repo.steps_git_dir());
    let Some(user_git_dir) = &repo.user_git_dir else { return Ok(()) };
    // Some of these files belong to the checkout, which may be a linked worktree.
    let names = COPIED_FILES.iter().chain([&GIT_CRYPT]).flat_map(|name| ["--git-path", *name]);
    let paths = user.call("rev-parse --path-format=absolute").args(names).text().await?;
    for (name, from) in COPIED_FILES.iter().chain([&GIT_CRYPT]).zip(paths.lines().map(Path::new)) {
        for to in [outer.join(name), steps.join(name)] {
            if from.is_dir() {
                copy_files(from, &to, copy_file)?;
            } else if from.is_file() {
                copy_file(from, &to).map_err(Error::at(&to))?;
            }
        }
    }
    // Git LFS looks for objects beside each alternate object folder, before it downloads them.
    let storage = user.call("config --type=path --get lfs.storage").optional_text().await?;
    let storage = user_git_dir.join(storage.as_deref().unwrap_or("lfs"));
    for (target, link) in [(storage, "base/lfs"), (user_git_dir.join("hooks"), "hooks")] {
        let _ = fs::remove_file(outer.join(link));
        symlink(target, outer.join(link)).map_err(Error::at(outer))?;
    }
    copy_hooks(&user_git_dir.join("hooks"), &steps.join("hooks")).map_err(Error::at(&steps))
}

/// Gives the steps' git the user's hooks. A hook that may look for files near itself is called where
/// it is.
fn copy_hooks(from: &Path, to: &Path) -> io::Result<()> {
    for hook in entries(from).filter(|it| it.is_file() && it.extension().is_none()) {
        let copy = to.join(hook.file_name().unwrap_or_default());
        let text = fs::read_to_string(&hook).unwrap_or_default();
        copy_file(&hook, &copy)?;
        if hook.is_symlink()
            || ["$0", "${0", "BASH_SOURCE", "__"].iter().any(|it| text.contains(it))
        {
            let hook = quote(&hook.to_string_lossy());
            let permissions = copy.metadata()?.permissions();
            fs::remove_file(&copy)?;
            fs::write(&copy, format!("#!/bin/sh\n[ ! -x {hook} ] || exec {hook} \"$@\"\n"))?;
            fs::set_permissions(&copy, permissions)?;
        }
    }
    Ok(())
}

/// Points a new worktree at the steps' git folder, and gives it git-crypt's keys, which each
/// worktree needs its own copy of.
pub(super) fn attach_worktree(repo: &Repo, admin_folder: &Path) -> Result<()> {
    use_steps_git_dir(repo, admin_folder)?;
    copy_files(&repo.git_dir.join(GIT_CRYPT), &admin_folder.join(GIT_CRYPT), copy_file)
}

pub(super) fn use_steps_git_dir(repo: &Repo, admin_folder: &Path) -> Result<()> {
    if repo.is_private {
        write_file(&admin_folder.join("commondir"), "../../steps\n")
    } else {
        Ok(())
    }
}

/// Replaces `to`, and does not follow it if it is a link.
fn copy_file(from: &Path, to: &Path) -> io::Result<()> {
    fs::create_dir_all(to.parent().unwrap_or(to))?;
    let _ = fs::remove_file(to);
    fs::copy(from, to).map(drop)
}

fn copy_files(from: &Path, to: &Path, copy: fn(&Path, &Path) -> io::Result<()>) -> Result<()> {
    for name in files_under(from) {
        let target = to.join(&name);
        fs::create_dir_all(target.parent().unwrap_or(to))
            .and_then(|()| copy(&from.join(name), &target))
            .map_err(Error::at(&target))?;
    }
    Ok(())
}

/// Replaces a file atomically and durably, unless it has this text already.
pub(super) fn write_file(path: &Path, text: &str) -> Result<()> {
    if fs::read(path).is_ok_and(|old| old == text.as_bytes()) {
        return Ok(());
    }
    let write = || {
        let folder = path.parent().unwrap_or(path);
        fs::create_dir_all(folder)?;
        let mut temporary = tempfile::NamedTempFile::new_in(folder)?;
        temporary.write_all(text.as_bytes())?;
        temporary.as_file().sync_data()?;
        temporary.persist(path).map(drop::<File>).map_err(|it| it.error)
    };
    write().map_err(Error::at(path))
}

/// Removes a folder if it exists, even if it holds read-only folders, as Go's module cache does.
pub(crate) fn remove_folder(path: &Path) -> Result<()> {
    if path.symlink_metadata().is_err() || fs::remove_dir_all(path).is_ok() {
        return Ok(());
    }
    let mut folders = vec![path.to_owned()];
    while let Some(folder) = folders.pop() {
        if folder.symlink_metadata().is_ok_and(|it| it.is_dir()) {
            let _ = fs::set_permissions(&folder, fs::Permissions::from_mode(0o700));
            folders.extend(entries(&folder));
        }
    }
    fs::remove_dir_all(path).map_err(Error::at(path))
}
