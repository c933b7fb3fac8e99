//! Saves a worktree's files, HEAD and index as git objects, and puts them back.
//!
//! It works on an index of its own, so that taking a snapshot moves neither HEAD nor git's index.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::worktree::Worktree;
use super::{Error, Git, Result};
use crate::model::Saved;

const OWN_INDEX: &str = "orchestra-index";
const MOST_EMPTY_FOLDERS: usize = 1000;
/// A checksum is a third of the time of writing an index, and a split one leaves files behind.
const QUICKLY: [(&str, &str); 3] =
    [("index.skipHash", "true"), ("core.splitIndex", "false"), ("core.safecrlf", "false")];
/// What a git command that died in the middle leaves, in the worktree's own folder.
const UNFINISHED: &str =
    "rebase-merge rebase-apply sequencer MERGE_HEAD MERGE_MSG CHERRY_PICK_HEAD REVERT_HEAD";

/// What is known of git's index.
#[derive(Default)]
pub(super) struct Index {
    /// Its inode and time when ours was last begun from it.
    stamp: Option<(u64, i64, i64)>,
    staged: Option<String>,
    /// Repositories inside the worktree, whose files no snapshot holds.
    pub nested: BTreeSet<String>,
}

impl Worktree {
    fn on_own_index(&self) -> Result<Git> {
        Ok(self.git()?.with("GIT_INDEX_FILE", self.admin()?.join(OWN_INDEX)))
    }

    /// Gives `earlier` itself if nothing has changed.
    pub async fn capture(&mut self, earlier: Option<&Saved>) -> Result<Saved> {
        let git = self.on_own_index()?;
        self.follow_the_index(&git).await?;
        let head = git.call("rev-parse HEAD HEAD^{tree}").text();
        let (head, added) =
            tokio::join!(head, git.call("add -A --sparse --ignore-errors").set(QUICKLY).ran());
        let added = added?;
        let nested = nested_repositories(&added.stderr);
        let is_excused = |line: &str| nested.iter().any(|it| line.contains(&format!("'{it}/'")));
        if added.code > 1
            || added.stderr.lines().any(|it| it.starts_with("error: ") && !is_excused(it))
        {
            return Err(added.complaint());
        }
        self.index.nested.extend(nested);
        let bare = git.call("ls-files -z --others --directory --exclude-standard").names();
        let (files, bare) = tokio::try_join!(git.call("write-tree").set(QUICKLY).text(), bare)?;
        // After `checkout --orphan` there is no HEAD until the next commit.
        let head = head.unwrap_or_else(|_| earlier.map_or(&self.repo.base, |it| &it.head).clone());
        let (head, committed) = head.split_once('\n').unwrap_or((&head, ""));
        let (staged, empty) = (self.index.staged.clone(), self.empty_folders(&bare));
        let commit = earlier.map(|it| it.commit.clone()).unwrap_or_default();
        let mut saved = Saved { commit, head: head.to_owned(), files, staged, empty };
        if earlier != Some(&saved) {
            self.keep(&mut saved, earlier, committed).await?;
        }
        Ok(saved)
    }

    /// Gives it a commit, which the tree's ref keeps alive. `committed` is HEAD's tree.
    async fn keep(
        &self,
        saved: &mut Saved,
        earlier: Option<&Saved>,
        committed: &str,
    ) -> Result<()> {
        let is_kept = |staged: &&String| {
            *staged == committed
                || **staged == saved.files
                || earlier.is_some_and(|it| it.staged == saved.staged)
        };
        let of_the_index = match saved.staged.as_ref().filter(|it| !is_kept(it)) {
            Some(staged) => Some(self.shared.private_commit(staged, &[]).await?),
            None => None,
        };
        let parents =
            earlier.map(|it| &it.commit).into_iter().chain([&saved.head]).chain(&of_the_index);
        let parents: Vec<_> = parents.map(String::as_str).collect();
        saved.commit = self.shared.private_commit(&saved.files, &parents).await?;
        self.pin(saved).await
    }

    pub async fn pin(&self, saved: &Saved) -> Result<()> {
        self.note(saved).await?;
        self.send(&saved.commit).await
    }

    pub async fn note(&self, saved: &Saved) -> Result<()> {
        self.shared.set_ref(&format!("{}/snapshots/{}", self.refs, self.tree), &saved.commit).await
    }

    /// Begins our index afresh whenever git's has changed, so that a file added by force is saved too.
    async fn follow_the_index(&mut self, git: &Git) -> Result<()> {
        let (theirs, ours) = (self.admin()?.join("index"), self.admin()?.join(OWN_INDEX));
        let _ = fs::remove_file(ours.with_extension("lock"));
        let stamp = theirs.metadata().ok().map(|it| (it.ino(), it.mtime(), it.mtime_nsec()));
        if stamp.is_some() && stamp == self.index.stamp && ours.exists() {
            return Ok(());
        }
        let _ = fs::remove_file(&ours);
        match theirs.metadata().and_then(|it| it.modified()) {
            // With its time, which tells git what may have changed in the second that it was written.
            Ok(time) => fs::copy(&theirs, &ours)
                .and_then(|_| fs::File::options().write(true).open(&ours)?.set_modified(time))
                .map_err(Error::at(&ours))?,
            Err(_) => git.call("read-tree HEAD").run().await?,
        }
        self.index.staged = git.call("write-tree").set(QUICKLY).text().await.ok();
        self.index.stamp = stamp;
        Ok(())
    }

    /// `bare` are the outermost folders that hold no saved file.
    fn empty_folders(&self, bare: &[String]) -> Vec<String> {
        let outermost = bare
            .iter()
            .filter_map(|it| it.strip_suffix('/'))
            .filter(|it| !self.index.nested.contains(*it));
        let inside = outermost.flat_map(|folder| {
            let mut walk = ignore::WalkBuilder::new(self.path.join(folder));
            walk.hidden(false).ignore(false).sort_by_file_name(Ord::cmp).build().flatten()
        });
        let folders = inside.filter(|entry| entry.file_type().is_some_and(|it| it.is_dir()));
        let names = folders
            .filter_map(|it| Some(it.path().strip_prefix(&self.path).ok()?.to_str()?.to_owned()));
        names.take(MOST_EMPTY_FOLDERS).collect()
    }

    /// Turns the worktree into `wanted`. `current` must have just been captured. Ignored files stay.
    pub async fn check_out(&self, current: &Saved, wanted: &Saved) -> Result<()> {
        let git = self.on_own_index()?;
        git.call("read-tree --reset -u --no-recurse-submodules")
            .set(QUICKLY)
            .arg(&wanted.files)
            .run()
            .await?;
        for folder in current.empty.iter().rev().filter(|it| !wanted.empty.contains(it)) {
            let _ = fs::remove_dir(self.path.join(folder));
        }
        for folder in &wanted.empty {
            let _ = fs::create_dir_all(self.path.join(folder));
        }
        if (&current.head, &current.staged) != (&wanted.head, &wanted.staged) {
            self.move_head(&wanted.head).await?;
            self.set_index(wanted).await?;
        }
        Ok(())
    }

    /// Goes back to `saved` after a crash. If there was more, returns the ref that now holds it.
    pub async fn rescue(&mut self, saved: &Saved) -> Result<Option<String>> {
        let found = self.capture(Some(saved)).await?;
        if found == *saved {
            return Ok(None);
        }
        let name = format!("{}/rescue/{}", self.refs, found.commit.get(..8).unwrap_or_default());
        self.shared.set_ref(&name, &found.commit).await?;
        for path in UNFINISHED.split(' ').map(|name| self.admin().map(|admin| admin.join(name))) {
            let path = path?;
            let _ = fs::remove_dir_all(&path).or_else(|_| fs::remove_file(&path));
        }
        self.check_out(&found, saved).await?;
        self.move_head(&saved.head).await?;
        Ok(Some(name))
    }

    /// Only this run writes these, and none of its processes is left.
    pub fn remove_stale_locks(&self) {
        fn under(path: &Path, depth: u8) {
            if path.extension().is_some_and(|it| it == "lock") {
                let _ = fs::remove_file(path);
            } else if depth > 0 {
                path.read_dir()
                    .into_iter()
                    .flatten()
                    .flatten()
                    .for_each(|it| under(&it.path(), depth - 1));
            }
        }
        let shared = &self.repo.git_dir;
        self.admin().into_iter().for_each(|admin| under(admin, 1));
        self.branch()
            .into_iter()
            .for_each(|branch| under(&shared.join(format!("{branch}.lock")), 0));
        under(&shared.join(&self.refs), 2);
    }
}

fn nested_repositories(stderr: &str) -> Vec<String> {
    let named = stderr.lines().filter_map(|line| {
        let unborn = line
            .strip_prefix("error: '")
            .and_then(|it| it.strip_suffix("/' does not have a commit checked out"));
        unborn.or_else(|| line.strip_prefix("warning: adding embedded git repository: "))
    });
    named.map(str::to_owned).collect()
}
