//! Keeps changes to git's hooks and configuration from outliving the call that made them.
//!
//! Both can make git run a program with the user's rights. The sandbox cannot protect them, because
//! git must write beside them. So a guard lists them before a call, and reverts what differs after it.

mod crash;
mod last_call;
mod listing;
mod revert;
mod settings;

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, SystemTime};
use std::{fs, io};

use serde::{Deserialize, Serialize};

pub(crate) use crash::{revert_after_crashes, take_unreported};
use last_call::CallFile;
pub(super) use last_call::LastCall;
use listing::{ChangedEntry, Listing, Scanner};
use revert::Reverter;

use super::{Backup, Git, disk};
use crate::model::WorkspaceLayout;
use crate::process::CrashRecorder;

const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);
const BASELINE_FILE: &str = "baseline";
/// The folders of the two guards, in the run's private folder.
const USER_FOLDER_GUARD: &str = "guard-folder";
const WORKTREE_GUARD: &str = "guard-worktrees";

/// Whose code a call runs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Caller {
    Agent,
    /// A confined command of the pipeline's author, which may run an agent's code.
    Author,
    /// A command with the user's rights. Its changes stay.
    Unconfined,
}

/// The guards of one run. A call in a worktree cannot write the user's git folder, so the user may
/// go on changing that.
#[derive(Default)]
pub(crate) struct GitGuards {
    user_folder: Option<Guard>,
    /// The folder that holds the run's trees, and their guard.
    worktrees: Option<(PathBuf, Guard)>,
    messages: Mutex<Vec<String>>,
}

impl GitGuards {
    /// `run_folder` is the run's private folder. A run with no `layout` works in `workdir`.
    pub fn new(
        git: &Git,
        run_folder: &Path,
        layout: Option<&WorkspaceLayout>,
        workdir: &Path,
    ) -> Self {
        let guard = |name: &str, watched| Guard {
            git: git.clone(),
            run_folder: run_folder.to_owned(),
            folder: run_folder.join(name),
            is_own_repository: name == WORKTREE_GUARD,
            watched,
            state: Default::default(),
        };
        let root = workdir.ancestors().find(|it| it.join(".git").exists()).unwrap_or(workdir);
        let checkouts = match layout {
            None => vec![root],
            Some(layout) if layout.is_in_place => {
                layout.repos.iter().map(|it| it.checkout.as_path()).collect()
            }
            Some(_) => Vec::new(),
        };
        let mut watched = Vec::new();
        for checkout in checkouts {
            watched.push(checkout.join(".git"));
            watched.extend(disk::git_folders_of(checkout).map(|(_, common)| common));
        }
        let user_folder = (!watched.is_empty()).then(|| guard(USER_FOLDER_GUARD, watched));
        let worktrees =
            layout.filter(|it| it.repos.iter().all(|repo| repo.is_private)).map(|layout| {
                let folders =
                    layout.repos.iter().flat_map(|it| [it.steps_git_dir(), it.git_dir.clone()]);
                let trees = layout.folder.parent().unwrap_or(&layout.folder).to_owned();
                (trees, guard(WORKTREE_GUARD, folders.collect()))
            });
        Self { user_folder, worktrees, messages: Mutex::default() }
    }

    /// Runs a call that works in `tree`. While `has_background` says that a call has left a process
    /// running, changes between calls are reverted too. Fails only before the call has begun.
    pub async fn around<T>(
        &self,
        tree: &Path,
        caller: Caller,
        has_background: impl Fn() -> bool,
        call: impl Future<Output = T>,
    ) -> io::Result<T> {
        let own = self.worktrees.as_ref();
        let own = own.filter(|(trees, _)| tree.starts_with(trees) || self.user_folder.is_none());
        let Some(guard) = own.map(|(_, guard)| guard).or(self.user_folder.as_ref()) else {
            return Ok(call.await);
        };
        let (token, messages) = guard.begin(caller, has_background()).await.map_err(|error| {
            let message = format!("cannot write {}: {error}", guard.folder.display());
            io::Error::new(error.kind(), message)
        })?;
        self.tell(messages);
        let mut call = std::pin::pin!(call);
        let result = loop {
            tokio::select! {
                biased;
                result = &mut call => break result,
                () = tokio::time::sleep(HEARTBEAT_INTERVAL) => guard.heartbeat(),
            }
        };
        self.tell(guard.end(token, has_background()).await);
        Ok(result)
    }

    fn tell(&self, messages: Vec<String>) {
        self.messages.lock().unwrap_or_else(PoisonError::into_inner).extend(messages);
    }

    /// Takes the messages about what has been reverted since the last call of this method.
    pub fn take_messages(&self) -> Vec<String> {
        std::mem::take(&mut self.messages.lock().unwrap_or_else(PoisonError::into_inner))
    }

    fn all(&self) -> Vec<&Guard> {
        self.user_folder.iter().chain(self.worktrees.as_ref().map(|it| &it.1)).collect()
    }

    /// Reverts what background processes have changed since the last call.
    pub async fn check_background(&self) {
        for guard in self.all() {
            if let Some(state) = guard.state.lock().await.as_mut()
                && !is_in_use(&state.guarded_calls)
            {
                self.tell(guard.check(state, true).await);
            }
        }
    }

    /// Makes the last check. Call it once the run's processes have ended.
    pub async fn stop(&self) {
        for guard in self.all() {
            guard.stop().await;
        }
    }
}

/// The hooks and configuration as they were before the calls that are running.
#[derive(Default, Serialize, Deserialize)]
struct Baseline {
    watched: Vec<OsString>,
    listing: Listing,
}

struct Guard {
    git: Git,
    run_folder: PathBuf,
    folder: PathBuf,
    is_own_repository: bool,
    watched: Vec<PathBuf>,
    /// `None` until the first call.
    state: tokio::sync::Mutex<Option<GuardState>>,
}

struct GuardState {
    _crash_recorder: CrashRecorder,
    file: CallFile,
    scanner: Scanner,
    baseline: Baseline,
    /// Each running call holds a clone of one of these, so that a dropped call is not counted.
    guarded_calls: Arc<()>,
    unguarded_calls: Arc<()>,
    /// Whether a difference from the baseline is to be reverted. Otherwise it is the user's.
    is_armed: bool,
    has_agent_run: bool,
}

impl Guard {
    fn open(&self) -> io::Result<GuardState> {
        disk::create_private(&self.folder)?;
        let mut watched: Vec<_> = self.watched.iter().map(OsString::from).collect();
        if !self.is_own_repository {
            watched
                .extend(Backup::open(&self.run_folder).into_iter().flat_map(Backup::into_dot_gits));
        }
        let mut seen = BTreeSet::new();
        watched.retain(|it| seen.insert(it.clone()));
        let configs: Vec<_> = watched.iter().map(|it| Path::new(it).join("config")).collect();
        let baseline = Baseline { watched, listing: Listing::default() };
        disk::store(&self.folder.join(BASELINE_FILE), &baseline)?;
        Ok(GuardState {
            file: CallFile::lock(&self.folder)?,
            _crash_recorder: CrashRecorder::start(
                &self.folder.join(last_call::FILE_NAME),
                &configs,
            )?,
            scanner: Scanner::new(self.is_own_repository),
            baseline,
            guarded_calls: Arc::default(),
            unguarded_calls: Arc::default(),
            is_armed: false,
            has_agent_run: false,
        })
    }

    async fn begin(
        &self,
        caller: Caller,
        has_background: bool,
    ) -> io::Result<(Arc<()>, Vec<String>)> {
        let mut slot = self.state.lock().await;
        let state = match slot.take() {
            Some(state) => slot.insert(state),
            None => slot.insert(self.open()?),
        };
        let mut messages = Vec::new();
        if state.is_armed && !is_in_use(&state.guarded_calls) {
            messages = self.check(state, has_background && caller != Caller::Unconfined).await;
        }
        let token = match caller {
            Caller::Unconfined => state.unguarded_calls.clone(),
            Caller::Agent | Caller::Author => state.guarded_calls.clone(),
        };
        if caller != Caller::Unconfined && !state.is_armed {
            let listing = state.scanner.scan(&state.baseline.watched);
            self.set_baseline(state, listing)?;
            (state.is_armed, state.has_agent_run) = (true, false);
        }
        state.has_agent_run |= caller == Caller::Agent;
        state.mark(&[])?;
        Ok((token, messages))
    }

    /// Stores the baseline if it has changed, so that it is there after a crash.
    fn set_baseline(&self, state: &mut GuardState, mut listing: Listing) -> io::Result<()> {
        // A deleted git folder keeps its baseline, which applies again after a `git init`.
        for folder in &state.baseline.watched {
            if let Some(entries) = state.baseline.listing.git_folders.get(folder) {
                listing.git_folders.entry(folder.to_owned()).or_insert_with(|| entries.clone());
            }
        }
        if listing != state.baseline.listing {
            let baseline = Baseline { watched: state.baseline.watched.clone(), listing };
            disk::store(&self.folder.join(BASELINE_FILE), &baseline)?;
            state.baseline = baseline;
        }
        Ok(())
    }

    /// Notes that the call is still running, and what it has changed so far.
    fn heartbeat(&self) {
        if let Ok(mut slot) = self.state.try_lock()
            && let Some(state) = slot.as_mut()
        {
            let listing = state.scanner.scan(&state.baseline.watched);
            let changes = listing.changes_since(&state.baseline.listing);
            let changed: Vec<_> = changes.iter().map(ChangedEntry::path).collect();
            let _ = state.mark(&changed);
        }
    }

    async fn end(&self, token: Arc<()>, has_background: bool) -> Vec<String> {
        let mut slot = self.state.lock().await;
        drop(token);
        let Some(state) = slot.as_mut() else { return Vec::new() };
        let messages = self.check(state, has_background).await;
        let _ = state.mark(&[]);
        messages
    }

    /// Reverts what has changed. The guard stays armed if a call is running, or `stays_armed`.
    async fn check(&self, state: &mut GuardState, stays_armed: bool) -> Vec<String> {
        if !state.is_armed {
            return Vec::new();
        }
        let is_authors_change = self.is_own_repository && !state.has_agent_run;
        let mut reverter = Reverter::new(&self.git, &self.run_folder, is_authors_change);
        let listing = reverter.revert(&state.baseline, &mut state.scanner, |_| true).await;
        if !is_in_use(&state.guarded_calls) {
            state.is_armed = stays_armed;
            // If this fails, the next check compares with the older baseline, which is as safe.
            let _ = self.set_baseline(state, listing);
        }
        reverter.report("during a call")
    }

    async fn stop(&self) {
        let Some(mut state) = self.state.lock().await.take() else { return };
        let was_running = LastCall::read(&self.folder).is_some_and(|it| it.is_unfinished);
        crash::report_later(&self.run_folder, &self.check(&mut state, false).await);
        if was_running {
            let _ = state.file.mark_idle();
        }
        drop(state);
        let _ = fs::remove_file(self.folder.join(BASELINE_FILE));
        // Only `undo` reads the time of the last call, and it needs the run's repositories.
        if disk::entries(&self.run_folder).count() == 1 {
            let _ = fs::remove_dir_all(&self.run_folder);
        }
    }
}

impl GuardState {
    fn mark(&self, changed: &[PathBuf]) -> io::Result<()> {
        if self.is_armed {
            self.file.mark_guarded(changed)
        } else if is_in_use(&self.unguarded_calls) {
            self.file.mark_unguarded(SystemTime::now())
        } else {
            self.file.mark_idle()
        }
    }
}

fn is_in_use(token: &Arc<()>) -> bool {
    Arc::strong_count(token) > 1
}

/// When the run's latest call in the user's folder ended.
pub(super) fn last_call(run_folder: &Path) -> Option<LastCall> {
    LastCall::read(&run_folder.join(USER_FOLDER_GUARD))
}
