//! Saves a worktree's files, HEAD and index as git objects, and restores them.
//!
//! Snapshots use a private index, so taking one changes neither HEAD nor git's own index.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::worktree::Worktree;
use super::{Error, Git, Result, nested};
use crate::model::RepoSnapshot;

const PRIVATE_INDEX: &str = "orchestra-index";
pub(super) const MAX_EMPTY_FOLDERS: usize = 1000;
/// Settings for writing the private index. Its checksum would take a third of the time, and a split
/// index would leave files behind.
const FAST_INDEX_SETTINGS: [(&str, &str); 3] =
    [("index.skipHash", "true"), ("core.splitIndex", "false"), ("core.safecrlf", "false")];
/// The state files that an interrupted git command leaves in the worktree's git folder.
const IN_PROGRESS_FILES: &str =
    "rebase-merge rebase-apply sequencer MERGE_HEAD MERGE_MSG CHERRY_PICK_HEAD REVERT_HEAD";

/// Cached facts about git's own index.
#[derive(Default)]
pub(super) struct IndexCache {
    /// The index's inode and modification time when the private index was last copied from it.
    stamp: Option<(u64, i64, i64)>,
    /// The git tree that the index holds. `None` while a file is unmerged.
    staged: Option<String>,
    pub has_submodules: bool,
}

impl Worktree {
    pub(super) fn git_with_private_index(&self) -> Result<Git> {
        Ok(self.git()?.with("GIT_INDEX_FILE", self.admin_folder()?.join(PRIVATE_INDEX)))
    }

    /// Takes a snapshot. The result equals `earlier` if nothing has changed.
    pub async fn capture(&mut self, earlier: Option<&RepoSnapshot>) -> Result<RepoSnapshot> {
        if self.repo.has_exact_snapshots {
            return self.capture_exact(earlier).await;
        }
        let (mut saved, mut committed) = self.scan(earlier).await?;
        if self.drop_resolved_conflicts(&saved.files).await? {
            (saved, committed) = self.scan(earlier).await?;
        }
        saved.conflicts.clone_from(&self.conflicts);
        saved.submodules = self.capture_submodules(&saved.files, earlier).await?;
        if earlier != Some(&saved) {
            self.commit_snapshot(&mut saved, earlier, &committed).await?;
        }
        Ok(saved)
    }

    /// Writes the files and the index as git trees. Also returns HEAD's tree.
    async fn scan(&mut self, earlier: Option<&RepoSnapshot>) -> Result<(RepoSnapshot, String)> {
        let git = self.git_with_private_index()?;
        self.sync_private_index(&git).await?;
        let head = git.call("rev-parse HEAD HEAD^{tree}").text();
        let (head, added) = tokio::join!(head, git.add_what_it_can(&FAST_INDEX_SETTINGS));
        let (mut added, mut refused) = added?;
        if nested::is_mentioned_in(&added.stderr) {
            self.index.has_submodules |= git.open_nested_repositories(&self.repo.base).await?;
            (added, refused) = git.add_what_it_can(&FAST_INDEX_SETTINGS).await?;
        }
        if added.stderr.lines().any(|it| it.starts_with("error: ")) {
            return Err(added.to_error());
        }
        let untracked = git.call("ls-files -z --others --directory --exclude-standard").names();
        let (files, untracked) =
            tokio::try_join!(git.call("write-tree").set(FAST_INDEX_SETTINGS).text(), untracked)?;
        // After `checkout --orphan` there is no HEAD until the next commit.
        let head = head.unwrap_or_else(|_| earlier.map_or(&self.repo.base, |it| &it.head).clone());
        let (head, committed) = head.split_once('\n').unwrap_or((&head, ""));
        let (staged, empty) = (self.index.staged.clone(), self.empty_folders(&untracked));
        let commit = earlier.map(|it| it.commit.clone()).unwrap_or_default();
        let saved = RepoSnapshot {
            commit,
            head: head.to_owned(),
            files,
            staged,
            empty,
            ignored: self.scan_written(earlier, refused).await?,
            ..RepoSnapshot::default()
        };
        Ok((saved, committed.to_owned()))
    }

    /// Creates the snapshot's commit, and pins it. `committed` is HEAD's tree.
    async fn commit_snapshot(
        &self,
        saved: &mut RepoSnapshot,
        earlier: Option<&RepoSnapshot>,
        committed: &str,
    ) -> Result<()> {
        let is_reachable = |staged: &&String| {
            *staged == committed
                || **staged == saved.files
                || earlier.is_some_and(|it| it.staged == saved.staged)
        };
        let index_commit = match saved.staged.as_ref().filter(|it| !is_reachable(it)) {
            Some(staged) => Some(self.shared.private_commit(staged, &[]).await?),
            None => None,
        };
        let parents =
            earlier.map(|it| &it.commit).into_iter().chain([&saved.head]).chain(&index_commit);
        let packs = saved.submodules.values().map(|it| &it.pack);
        let parents: Vec<_> = parents.chain(packs).map(String::as_str).collect();
        saved.commit = self.shared.private_commit(&saved.files, &parents).await?;
        self.pin(saved).await
    }

    /// Protects a snapshot from garbage collection, and pushes it if the run is on a cluster.
    pub async fn pin(&self, saved: &RepoSnapshot) -> Result<()> {
        self.set_snapshot_ref(saved).await?;
        self.push_snapshot(&saved.commit).await
    }

    pub async fn set_snapshot_ref(&self, saved: &RepoSnapshot) -> Result<()> {
        self.shared.set_ref(&self.snapshot_ref(), &saved.commit).await
    }

    pub fn snapshot_ref(&self) -> String {
        format!("{}/{}", self.snapshot_refs(), self.tree)
    }

    /// The prefix of the refs that pin snapshots. No worktree sees another's `refs/worktree`, so even
    /// `git push --mirror` in a worktree does not send them.
    pub fn snapshot_refs(&self) -> String {
        match self.repo.is_private {
            true => "refs/worktree/snapshots".to_owned(),
            false => format!("{}/snapshots", self.refs),
        }
    }

    /// Copies git's index to the private one whenever it has changed, so that a file added with
    /// `git add -f` is saved too.
    async fn sync_private_index(&mut self, git: &Git) -> Result<()> {
        let (git_index, private_index) =
            (self.admin_folder()?.join("index"), self.admin_folder()?.join(PRIVATE_INDEX));
        let _ = fs::remove_file(private_index.with_extension("lock"));
        let stamp = git_index.metadata().ok().map(|it| (it.ino(), it.mtime(), it.mtime_nsec()));
        if stamp.is_some() && stamp == self.index.stamp && private_index.exists() {
            return Ok(());
        }
        let _ = fs::remove_file(&private_index);
        match git_index.metadata().and_then(|it| it.modified()) {
            // Copy the modification time too: git uses it to detect files that changed in the
            // second when the index was written.
            Ok(time) => fs::copy(&git_index, &private_index)
                .and_then(|_| {
                    fs::File::options().write(true).open(&private_index)?.set_modified(time)
                })
                .map_err(Error::at(&private_index))?,
            Err(_) => git.call("read-tree HEAD").run().await?,
        }
        self.index.staged = git.call("write-tree").set(FAST_INDEX_SETTINGS).text().await.ok();
        git.clear_index_flags().await?;
        self.index.has_submodules = git.open_nested_repositories(&self.repo.base).await?;
        self.index.stamp = stamp;
        Ok(())
    }

    /// Lists the folders that git cannot store. `untracked` holds the outermost folders with no
    /// saved file.
    fn empty_folders(&self, untracked: &[String]) -> Vec<String> {
        let outermost = untracked.iter().filter_map(|it| it.strip_suffix('/'));
        let inside = outermost.flat_map(|folder| {
            let mut walker = ignore::WalkBuilder::new(self.path.join(folder));
            walker.filter_entry(|entry| entry.file_name() != ".git");
            walker.hidden(false).ignore(false).sort_by_file_name(Ord::cmp).build().flatten()
        });
        let folders = inside.filter(|entry| entry.file_type().is_some_and(|it| it.is_dir()));
        let names = folders
            .filter_map(|it| Some(it.path().strip_prefix(&self.path).ok()?.to_str()?.to_owned()));
        names.take(MAX_EMPTY_FOLDERS).collect()
    }

    /// Makes the worktree match `wanted`. `current` must have just been captured. Ignored files are
    /// kept.
    pub async fn check_out(&mut self, current: &RepoSnapshot, wanted: &RepoSnapshot) -> Result<()> {
        if !self.repo.has_exact_snapshots {
            let git = self.git_with_private_index()?;
            self.remove_dropped_submodules(current, wanted).await?;
            git.call("read-tree --reset -u --no-recurse-submodules")
                .set(FAST_INDEX_SETTINGS)
                .arg(&wanted.files)
                .run()
                .await?;
            self.check_out_submodules(Some(current), wanted).await?;
        }
        self.check_out_contents(current, wanted).await?;
        self.set_empty_folders(current, wanted);
        if self.is_user_folder() {
            self.move_user_head(&current.head, &wanted.head).await?;
            return self.set_conflicts(wanted.conflicts.clone()).await;
        }
        let drops_a_conflict =
            current.conflicts.keys().any(|it| !wanted.conflicts.contains_key(it));
        if (&current.head, &current.staged) != (&wanted.head, &wanted.staged) || drops_a_conflict {
            self.move_head(&wanted.head).await?;
            self.set_index(wanted).await?;
        }
        self.set_conflicts(wanted.conflicts.clone()).await
    }

    /// Restores `saved` after a crash. If the worktree had later changes, returns the ref that
    /// preserves them.
    pub async fn rescue(&mut self, saved: &RepoSnapshot) -> Result<Option<String>> {
        if self.is_user_folder() {
            return Ok(None);
        }
        let found = self.capture(Some(saved)).await?;
        if found == *saved {
            return Ok(None);
        }
        let name = format!("{}/rescue/{}", self.refs, found.commit.get(..8).unwrap_or_default());
        self.shared.set_ref(&name, &found.commit).await?;
        for path in IN_PROGRESS_FILES
            .split(' ')
            .map(|name| self.admin_folder().map(|admin_folder| admin_folder.join(name)))
        {
            let path = path?;
            let _ = fs::remove_dir_all(&path).or_else(|_| fs::remove_file(&path));
        }
        self.check_out(&found, saved).await?;
        self.move_head(&saved.head).await?;
        Ok(Some(name))
    }

    /// Removes git's lock files after a crash. This is safe, because only this run writes these
    /// refs, and none of its processes is left.
    pub fn remove_stale_locks(&self) {
        fn remove_locks_under(path: &Path, depth: u8) {
            if path.extension().is_some_and(|it| it == "lock") {
                let _ = fs::remove_file(path);
            } else if depth > 0 {
                for entry in path.read_dir().into_iter().flatten().flatten() {
                    remove_locks_under(&entry.path(), depth - 1);
                }
            }
        }
        let shared = &self.repo.git_dir;
        if let Ok(admin_folder) = self.admin_folder() {
            remove_locks_under(admin_folder, 1);
        }
        if let Some(branch) = self.branch() {
            remove_locks_under(&shared.join(format!("{branch}.lock")), 0);
            if let Some(user) = &self.repo.user_git_dir {
                remove_locks_under(&user.join(format!("{branch}.lock")), 0);
            }
        }
        if self.repo.is_private {
            remove_locks_under(&shared.join("refs"), 4);
            remove_locks_under(&self.repo.steps_git_dir(), 1);
        }
        remove_locks_under(&shared.join(&self.refs), 2);
    }
}
