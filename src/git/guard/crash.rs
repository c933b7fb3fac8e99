//! Makes the check that a crash kept a guard from making, and holds messages that no step can give.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use super::last_call::{CallFile, LastCall, unchecked_paths};
use super::listing::Scanner;
use super::revert::Reverter;
use super::{BASELINE_FILE, Baseline, USER_FOLDER_GUARD, WORKTREE_GUARD};
use crate::git::worktree::lock_repository;
use crate::git::{Git, disk};

/// The messages that the user has yet to see, one on each line, in the run's private folder.
const UNREPORTED_FILE: &str = "unreported";

/// Reverts what the last calls of crashed runs have changed in hooks and configuration.
/// `run_folders` is the parent of every run's private folder.
pub(crate) async fn revert_after_crashes(git: impl Fn() -> Git, run_folders: &Path) {
    for run in disk::entries(run_folders) {
        for name in [USER_FOLDER_GUARD, WORKTREE_GUARD] {
            let (run_folder, folder) = (run.path(), run.path().join(name));
            if unchecked_paths(&folder).is_none() {
                continue;
            }
            // This waits for another process that is reverting. Only a live run then has the file.
            let _reverting = lock_repository(&folder).await;
            if let Ok(file) = CallFile::lock(&folder)
                && let Some(seen) = unchecked_paths(&folder)
                && let Some(call) = LastCall::read(&folder)
                && let Some(baseline) = disk::load::<Baseline>(&folder.join(BASELINE_FILE))
            {
                let git = git();
                let mut reverter = Reverter::new(&git, &run_folder, false);
                let is_the_calls =
                    |path: &Path| seen.iter().any(|it| it == path) || call.has_changed(path);
                let mut scanner = Scanner::new(name == WORKTREE_GUARD);
                reverter.revert(&baseline, &mut scanner, is_the_calls).await;
                let when = format!("before run {} crashed", run.file_name().display());
                report_later(&run_folder, &reverter.report(&when));
                let _ = file.mark_unguarded(call.time);
            }
        }
    }
}

pub(super) fn report_later(run_folder: &Path, messages: &[String]) {
    for message in messages {
        let file = File::options().create(true).append(true).open(run_folder.join(UNREPORTED_FILE));
        let _ = file.and_then(|mut file| writeln!(file, "{message}"));
    }
}

/// Takes the messages about what was reverted after any run had stopped or crashed.
pub(crate) fn take_unreported(run_folders: &Path) -> Vec<String> {
    let mut messages = Vec::new();
    for path in disk::entries(run_folders).map(|run| run.path().join(UNREPORTED_FILE)) {
        if let Ok(text) = fs::read_to_string(&path) {
            messages.extend(text.lines().map(str::to_owned));
            let _ = fs::remove_file(path);
        }
    }
    messages
}
