//! Keeps a run from staging, pushing or succeeding with a secret that it has added.

use std::collections::VecDeque;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::secret_search::parse_changes;
use super::{Checkout, Error, Git, Result};
use crate::model::{Fault, FaultKind, Redactor, RunId, Secret};

/// How many commits that were found clean are remembered, so that a push searches only what is new.
const MAX_CLEAN_TIPS: usize = 64;
/// A repository may have thousands of remote branches, and a run records those that it keeps.
const MAX_REMOTE_TIPS: usize = 100;

pub(super) struct SecretGuard {
    redactor: Redactor,
    /// The user's commits from before the run. What they reach is not the run's doing.
    earlier: Vec<String>,
    clean: Mutex<VecDeque<String>>,
    /// The `secret` failure that the run is resumed from. Its commit stays refused, even if the
    /// variable is no longer set.
    last_failure: Option<String>,
}

impl SecretGuard {
    fn clean(&self) -> MutexGuard<'_, VecDeque<String>> {
        self.clean.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Where a new commit holds a secret.
struct Leak {
    commit: String,
    /// The variable and the file, as a message names them.
    finding: String,
}

impl Leak {
    fn new(commit: &str, secret: &Secret, place: &str) -> Self {
        let finding = format!("the value of {} in {place}", secret.name);
        Self { commit: abbreviated(commit).to_owned(), finding }
    }

    /// The leak in `commit` that an earlier failure has reported.
    fn reported_in(failure: &str, commit: &str) -> Option<Self> {
        let commit = abbreviated(commit);
        let (_, rest) = failure.split_once(&format!("commit {commit} holds "))?;
        let finding = rest.split_once("; ").map_or(rest, |(finding, _)| finding);
        Some(Self { commit: commit.to_owned(), finding: finding.to_owned() })
    }
}

fn abbreviated(commit: &str) -> &str {
    commit.get(..12).unwrap_or(commit)
}

impl Git {
    /// Makes this `Git` and its clones search for these secrets before they push.
    pub fn guard_secrets(
        &self,
        redactor: Redactor,
        earlier: Vec<String>,
        last_fault: Option<&Fault>,
    ) {
        let last_failure =
            last_fault.filter(|it| it.kind == FaultKind::Secret).map(|it| it.message.clone());
        if redactor.has_strict_secrets() || last_failure.is_some() {
            let guard = SecretGuard { redactor, earlier, clean: Mutex::default(), last_failure };
            self.secret_guard().get_or_init(|| guard);
        }
    }

    /// The commit of HEAD in `folder`, and those of the user's git branches. Both are empty outside
    /// a repository.
    pub async fn current_commits(&self, folder: &Path) -> (String, Vec<String>) {
        let listed = self.at(folder).call("show-ref --head").text().await.unwrap_or_default();
        let (mut head, mut tips, mut remote_count) = (String::new(), Vec::new(), 0);
        for (commit, name) in listed.lines().filter_map(|line| line.split_once(' ')) {
            let is_remote = name.starts_with("refs/remotes/");
            if name == "HEAD" {
                commit.clone_into(&mut head);
            } else if name.contains("/orchestra/")
                || !(is_remote || name.starts_with("refs/heads/"))
            {
                continue;
            } else if is_remote && !name.ends_with("/HEAD") {
                remote_count += 1;
                if remote_count > MAX_REMOTE_TIPS {
                    continue;
                }
            }
            tips.push(commit.to_owned());
        }
        (head, tips)
    }

    /// The first secret that a commit adds, among those that `tips` reach and `base` does not.
    async fn first_leak(&self, tips: &[&str], base: Option<&str>) -> Result<Option<Leak>> {
        let Some(guard) = self.secret_guard().get() else { return Ok(None) };
        // A push sends the real objects, whatever `git replace` shows in their place.
        let git = self.clone().with("GIT_NO_REPLACE_OBJECTS", "1");
        let mut known: Vec<String> = guard.clean().iter().cloned().collect();
        known.extend(guard.earlier.iter().cloned().chain(base.map(str::to_owned)));
        let known: String =
            known.iter().filter(|it| !it.is_empty()).map(|it| format!("^{it}\n")).collect();
        let list = git.call("rev-list --parents --topo-order --reverse --ignore-missing --stdin");
        let listed = list.args(tips.iter().copied()).arg("--").input(&known).text().await?;
        let (mut commits, mut with_parents) = (Vec::new(), String::new());
        for line in listed.lines() {
            commits.extend(line.split(' ').next().map(str::to_owned));
            match base.filter(|base| !base.is_empty() && !line.contains(' ')) {
                // The commit for a snapshot's index has no parent, but did not add all its files.
                Some(base) => with_parents.push_str(&format!("{line} {base}\n")),
                None => with_parents.push_str(&format!("{line}\n")),
            }
        }
        let Some(newest) = commits.last() else { return Ok(None) };

        let diff = git.call("diff-tree --stdin -r -c --raw -z --root -M --no-abbrev");
        let changes = parse_changes(diff.input(&with_parents).names().await?);
        let in_files = git.added_secrets(&changes, &guard.redactor).await?;
        let in_messages = git.secrets_in_objects(commits.iter().collect(), &guard.redactor).await?;
        for commit in &commits {
            if let Some((change, secret)) = in_files.iter().find(|(it, _)| it.commit == *commit) {
                return Ok(Some(Leak::new(commit, secret, &change.path)));
            } else if let Some(secret) = in_messages.get(commit).and_then(|it| it.keys().next()) {
                return Ok(Some(Leak::new(commit, secret, "its message")));
            } else if let Some(failure) = &guard.last_failure
                && let Some(leak) = Leak::reported_in(failure, commit)
            {
                return Ok(Some(leak));
            }
        }
        let mut clean = guard.clean();
        clean.push_front(newest.clone());
        clean.truncate(MAX_CLEAN_TIPS);
        Ok(None)
    }

    /// Fails if a commit that was made in the user's checkout since the run started adds a secret.
    /// A step may have left such a commit on any git branch.
    pub async fn refuse_secrets_here(&self, run: &RunId, cwd: &Path, home: &Path) -> Result<()> {
        if self.secret_guard().get().is_some()
            && cwd.ancestors().any(|folder| folder.join(".git").exists())
            && let Ok(checkout) = Checkout::here(self, run, cwd, home).await
        {
            checkout.refuse_secrets_in(&["HEAD", "--exclude=orchestra/*", "--branches"]).await?;
        }
        Ok(())
    }

    /// Fails if a snapshot that is about to leave this machine adds a secret.
    pub(super) async fn refuse_secret_snapshot(&self, commit: &str, seed: &str) -> Result<()> {
        let Some(leak) = self.first_leak(&[commit], Some(seed)).await? else { return Ok(()) };
        let message = format!("the snapshot was not pushed, because it holds {}", leak.finding);
        Err(Error::new(message).fix("have git ignore the file").of_kind(FaultKind::Secret))
    }
}

impl Checkout<'_> {
    /// Fails if a commit on the run's git branch adds a secret.
    pub async fn refuse_secrets(&self) -> Result<()> {
        if self.git.secret_guard().get().is_none() {
            return Ok(());
        }
        match self.tip().await? {
            Some(tip) => self.refuse_secrets_in(&[&tip]).await,
            None => Ok(()),
        }
    }

    pub(super) async fn refuse_secrets_in(&self, tips: &[&str]) -> Result<()> {
        let base = self.worktree.map(|it| it.repo.base.as_str());
        let Some(Leak { commit, finding }) = self.git.first_leak(tips, base).await? else {
            return Ok(());
        };
        let message = format!("commit {commit} holds {finding}");
        let fix = format!(
            "take it out of the history in {}, for example with `git reset --soft {commit}^`, and \
             out of the files; then resume",
            self.git.cwd.display()
        );
        Err(Error::new(message).fix(fix).of_kind(FaultKind::Secret).within(self.name()))
    }

    /// Unstages the files that have gained a secret, and returns their names.
    pub(super) async fn unstage_secrets(&self, redactor: &Redactor) -> Result<Vec<String>> {
        if !redactor.has_strict_secrets() {
            return Ok(Vec::new());
        }
        let staged = self.git.call("diff --cached --raw -z -M --no-abbrev --relative");
        let changes = parse_changes(staged.names().await?);
        let mut unstaged = Vec::new();
        for (change, _) in self.git.added_secrets(&changes, redactor).await? {
            self.git.call("reset -q --").arg(format!(":(literal){}", change.path)).run().await?;
            unstaged.push(change.path.clone());
        }
        Ok(unstaged)
    }
}
