//! Reads the states in a git folder's backup, and collects the run's changes between them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::history::ChangeLog;
use crate::git::backup::{Author, RepositoryBackup, State};
use crate::git::{Git, Result};

pub(super) const HEAD: &str = "HEAD";
pub(super) const STASH: &str = "refs/stash";
/// The start of a symbolic ref's value.
pub(super) const SYMBOLIC: &str = "ref: ";
const REFTABLE: &str = "reftable/tables.list";

/// One version of a file in a git folder, and where its copy is.
#[derive(Clone)]
pub(super) struct CopiedFile {
    version: (u64, SystemTime),
    pub path: PathBuf,
}

impl PartialEq for CopiedFile {
    fn eq(&self, other: &Self) -> bool {
        self.version == other.version
    }
}

/// What a git folder holds. It is empty if git cannot read the folder.
#[derive(Clone, Default)]
pub(super) struct GitState {
    /// HEAD and every ref but the stash, each with an object id or a symbolic value.
    pub refs: BTreeMap<String, String>,
    /// The commit and the message of each stash entry, oldest first.
    pub stash: Vec<(String, String)>,
    /// For each quoted path, its lines in `git ls-files --stage`.
    pub index: BTreeMap<String, String>,
    pub files: BTreeMap<PathBuf, CopiedFile>,
}

/// Git for a git folder or a copy of one. It is given a working folder, since that of
/// `core.worktree` may be missing.
pub(super) fn git_in(git: &Git, folder: &Path, own: &Path) -> Git {
    let own: PathBuf = folder.iter().chain(own).collect();
    git.of_repository(&own).with("GIT_WORK_TREE", &own).with("GIT_NO_LAZY_FETCH", "1")
}

impl GitState {
    async fn read(git: &Git, backup: &RepositoryBackup, state: &State) -> Result<Self> {
        let git = git_in(git, &state.folder, &backup.own)
            .with("GIT_OBJECT_DIRECTORY", backup.pool().join("objects"));
        let (listed, branch, staged) = tokio::try_join!(
            git.call("for-each-ref --format=%(refname)%09%(objectname)%09%(symref)").text(),
            git.call("symbolic-ref -q HEAD").optional_text(),
            git.call("ls-files --stage --full-name").set([("core.quotePath", "true")]).text(),
        )?;
        let mut read = Self::default();
        let head = match branch {
            Some(branch) => format!("{SYMBOLIC}{branch}"),
            None => git.call("rev-parse --verify HEAD").text().await?,
        };
        read.refs.insert(HEAD.to_owned(), head);
        for line in listed.lines() {
            match line.split('\t').collect::<Vec<_>>()[..] {
                [name, id, ""] => read.refs.insert(name.to_owned(), id.to_owned()),
                [name, _, target] => {
                    read.refs.insert(name.to_owned(), format!("{SYMBOLIC}{target}"))
                }
                _ => None,
            };
        }
        if read.refs.remove(STASH).is_some() {
            let log = git.call("log -g --no-show-signature --format=%H%x09%gs refs/stash --");
            let log = log.text().await?;
            let entries = log.lines().rev().filter_map(|line| line.split_once('\t'));
            read.stash = entries.map(|(id, message)| (id.to_owned(), message.to_owned())).collect();
        }
        for line in staged.lines() {
            let path = line.split_once('\t').map_or(line, |(_, path)| path);
            read.index.entry(path.to_owned()).or_default().push_str(&format!("{line}\n"));
        }
        for (name, version) in state.files() {
            let path = state.folder.join(&name);
            read.files.insert(name, CopiedFile { version, path });
        }
        Ok(read)
    }

    /// The name of the checked-out git branch.
    pub fn branch(&self) -> Option<&str> {
        self.refs.get(HEAD)?.strip_prefix(SYMBOLIC)
    }

    /// HEAD's own value, and its commit. There is none before the first commit.
    pub fn head(&self) -> [Option<String>; 2] {
        [HEAD, self.branch().unwrap_or(HEAD)].map(|name| self.refs.get(name).cloned())
    }

    pub fn stash_by_commit(&self) -> BTreeMap<String, String> {
        self.stash.iter().cloned().collect()
    }
}

/// What a run did to one git folder.
#[derive(Default)]
pub(super) struct GitHistory {
    pub refs: ChangeLog<String, String>,
    pub stash: ChangeLog<String, String>,
    pub index: ChangeLog<String, String>,
    pub files: ChangeLog<PathBuf, CopiedFile>,
    /// Where HEAD was before or after each change of the run's.
    pub heads: BTreeSet<[Option<String>; 2]>,
    /// The commits of all stash entries that there have been, oldest first.
    pub stash_order: Vec<String>,
    /// The git folder at the turn to go back to.
    pub at_target: GitState,
    /// The latest state that git can read.
    pub latest: GitState,
    /// That state's copy, if the run has left the git folder deleted or unreadable.
    pub to_rebuild_from: Option<State>,
    pub is_readable_now: bool,
}

impl GitHistory {
    /// The changes after the turn `target` are to be undone. The last state must be the present one.
    pub async fn read(git: &Git, backup: &RepositoryBackup, target: u64) -> Self {
        let mut history = Self::default();
        let (mut previous, mut readable) = (None::<GitState>, None::<State>);
        for state in backup.states() {
            // After `git init`, the files of one ref format are beside the settings of the other.
            let has_refs = state.folder.join(REFTABLE).exists()
                || !history.latest.files.contains_key(Path::new(REFTABLE))
                || state.author == Author::User;
            let read = GitState::read(git, backup, &state).await.ok().filter(|_| has_refs);
            history.is_readable_now = read.is_some();
            let (old, new) = (previous.replace(read.clone().unwrap_or_default()), read);
            if let Some(old) = &old {
                // A destroyed git folder comes back at any turn.
                let is_undone = state.turn > target || new.is_none();
                let empty = GitState::default();
                history.add([old, new.as_ref().unwrap_or(&empty)], &state, &backup.own, is_undone);
            }
            match new {
                Some(new) => {
                    if state.turn <= target || old.is_none() {
                        history.at_target = new.clone();
                    }
                    let unseen = new.stash.iter().map(|(id, _)| id.clone());
                    let unseen: Vec<_> =
                        unseen.filter(|id| !history.stash_order.contains(id)).collect();
                    history.stash_order.extend(unseen);
                    (history.latest, history.to_rebuild_from, readable) = (new, None, Some(state));
                }
                // Nothing is known about a git folder that was unreadable from the start.
                None if old.is_none() => return Self::default(),
                None if is_the_runs(&state, None) && readable.is_some() => {
                    history.to_rebuild_from = readable.take();
                }
                None => readable = None,
            }
        }
        history
    }

    fn add(&mut self, [old, new]: [&GitState; 2], state: &State, own: &Path, is_undone: bool) {
        if state.author == Author::User {
            return;
        }
        let has_written = |name: &Path, exists: bool| is_the_runs(state, exists.then_some(name));
        let has_set = |name: &str, exists: bool| {
            let loose = if name == HEAD { own.join(name) } else { name.into() };
            let files = [REFTABLE.into(), loose, "packed-refs".into()];
            let file = files.into_iter().find(|it| new.files.contains_key(it));
            has_written(&file.unwrap_or_default(), exists)
        };
        self.refs.add_all([&old.refs, &new.refs], is_undone, |name, exists| has_set(name, exists));
        let stashes = [old, new].map(GitState::stash_by_commit);
        self.stash.add_all(stashes.each_ref(), is_undone, |_, exists| has_set(STASH, exists));
        let files = [&old.files, &new.files];
        self.files.add_all(files, is_undone, |name, exists| has_written(name, exists));
        // Even `git status` writes the index, so its time does not tell who staged something.
        let has_staged = is_the_runs(state, None) || has_written(&own.join("index"), true);
        self.index.add_all([&old.index, &new.index], is_undone, |_, _| has_staged);
        self.heads.insert(old.head());
        if has_set(HEAD, true) && has_set(new.branch().unwrap_or(HEAD), true) {
            self.heads.insert(new.head());
        }
    }

    pub fn undoes_anything(&self) -> bool {
        self.refs.undoes_anything() || self.stash.undoes_anything()
    }
}

/// Whether the run wrote this file of the state, or made a deletion if there is no file.
fn is_the_runs(state: &State, file: Option<&Path>) -> bool {
    match (state.author, file) {
        (Author::Run, _) => true,
        (Author::User, _) => false,
        (Author::RunUntil(call), None) => call.is_unfinished,
        (Author::RunUntil(call), Some(file)) => {
            let written = state.folder.join(file).metadata().and_then(|it| it.modified());
            written.is_ok_and(|it| it <= call.time)
        }
    }
}
