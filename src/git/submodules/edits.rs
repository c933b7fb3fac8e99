//! Saves, restores and merges what steps have done in a submodule.
//!
//! A submodule's objects belong to another repository. So its new commits and edited files are saved
//! as one pack, and that pack is a blob in the run's repository. It then goes wherever the snapshot
//! goes.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use super::Submodule;
use super::source::init;
use crate::git::worktree::Worktree;
use crate::git::{Error, Git, Result};
use crate::model::{RepoSnapshot, SubmoduleEdits, SubmoduleSnapshots};

/// A submodule's HEAD, and its files as a git tree.
#[derive(PartialEq)]
struct SubmoduleState {
    head: Option<String>,
    files: String,
}

impl Submodule {
    pub fn edits_in<'a>(&self, snapshot: &'a RepoSnapshot) -> Option<&'a SubmoduleEdits> {
        snapshot.submodules.get(self.path.to_str()?)
    }

    /// Returns `None` if the submodule is as it was filled. Changes neither its HEAD nor what is staged.
    async fn state(&self) -> Result<Option<SubmoduleState>> {
        self.git.clear_index_flags().await?;
        let status = self.git.call(
            "status --porcelain=v2 --branch --untracked-files=normal --ignore-submodules=dirty",
        );
        let status = status.text().await?;
        let head = status.lines().find_map(|line| line.strip_prefix("# branch.oid "));
        let head = head.filter(|it| *it != "(initial)").map(str::to_owned);
        let is_clean = status.lines().all(|line| line.starts_with('#'));
        if is_clean && (head.is_none() || head == self.base) {
            return Ok(None);
        }
        let index = self.git.git_path("orchestra-index").await?;
        self.git.copy_index_to(&index).await?;
        let git = self.git.clone().with("GIT_INDEX_FILE", index);
        stage_all(&git).await?;
        Ok(Some(SubmoduleState { head, files: git.call("write-tree").text().await? }))
    }
}

async fn stage_all(git: &Git) -> Result<()> {
    git.open_nested_repositories("HEAD").await?;
    git.call("add -A").set([("core.safecrlf", "false")]).run().await
}

impl Worktree {
    /// Saves each submodule that differs from the run's base. `files` is the worktree's git tree.
    pub async fn capture_submodules(
        &self,
        files: &str,
        earlier: Option<&RepoSnapshot>,
    ) -> Result<SubmoduleSnapshots> {
        let mut saved = SubmoduleSnapshots::new();
        if !self.may_have_submodules() {
            return Ok(saved);
        }
        let git = self.git()?;
        for submodule in git.submodules(&git.gitlinks_in(files).await, &self.repo.base).await? {
            if !submodule.is_filled() {
                if !submodule.has_files() {
                    continue;
                }
                // A step has removed `.git`, or has written into a submodule that was left empty.
                self.attach(&submodule).await?;
            }
            let Some(state) = submodule.state().await? else { continue };
            let edits = match earlier.and_then(|it| submodule.edits_in(it)) {
                Some(same) if (&same.head, &same.files) == (&state.head, &state.files) => {
                    same.clone()
                }
                _ => self.pack(&submodule.git, submodule.base.as_deref(), state).await?,
            };
            saved.insert(submodule.path.to_string_lossy().into_owned(), edits);
        }
        Ok(saved)
    }

    /// Saves the objects that `state` has and `base` lacks.
    async fn pack(
        &self,
        git: &Git,
        base: Option<&str>,
        SubmoduleState { head, files }: SubmoduleState,
    ) -> Result<SubmoduleEdits> {
        let base = match base {
            Some(base) => git.resolve(base).await?,
            None => None,
        };
        let mut revisions = git.private_commit(&files, head.as_deref().as_slice()).await? + "\n";
        revisions.extend(base.iter().map(|base| format!("^{base}\n")));
        let objects = git.git_path("objects").await?;
        let folder = tempfile::tempdir_in(&objects).map_err(Error::at(&objects))?;
        let pack = git.call("pack-objects -q --revs").path(&folder.path().join("edits"));
        let name = format!("edits-{}.pack", pack.input(&revisions).text().await?);
        let store = self.shared.call("hash-object -w --no-filters").path(&folder.path().join(name));
        let entry = format!("100644 blob {}\tpack\n", store.text().await?);
        let tree = self.shared.call("mktree").input(&entry).text().await?;
        let pack = self.shared.private_commit(&tree, &[]).await?;
        Ok(SubmoduleEdits { base, head, files, pack })
    }

    /// Adds the objects of `edits` to the repository of `git`.
    async fn unpack(&self, git: &Git, edits: &SubmoduleEdits) -> Result<()> {
        let file = git.git_path(&format!("objects/pack/pack-{}.pack", edits.pack)).await?;
        if file.with_extension("idx").exists() {
            return Ok(());
        }
        let read = self.shared.call("cat-file blob").arg(format!("{}:pack", edits.pack));
        fs::write(&file, read.bytes().await?).map_err(Error::at(&file))?;
        git.call("index-pack").path(&file).run().await
    }

    /// Gives a submodule these edits in place of its own, or takes it back to its base.
    pub(super) async fn restore_edits(
        &self,
        submodule: &Submodule,
        edits: Option<&SubmoduleEdits>,
    ) -> Result<()> {
        if !submodule.is_filled() {
            self.attach(submodule).await?;
        }
        let git = &submodule.git;
        if let Some(edits) = edits {
            self.unpack(git, edits).await?;
        }
        let SubmoduleState { head, files } =
            state_of(git, edits, submodule.base.as_deref()).await?;
        // Git removes only the files that are in the index.
        stage_all(git).await?;
        git.call("read-tree --reset -u --no-recurse-submodules").arg(files).run().await?;
        let Some(head) = head else { return git.call("read-tree --empty").run().await };
        if git.resolve("HEAD").await?.as_ref() != Some(&head) {
            git.call("update-ref --no-deref HEAD").arg(&head).run().await?;
        }
        git.call("read-tree --reset").arg(head).run().await
    }
}

/// With no edits, a submodule is at its base, or is empty if it could not be filled.
async fn state_of(
    git: &Git,
    edits: Option<&SubmoduleEdits>,
    base: Option<&str>,
) -> Result<SubmoduleState> {
    if let Some(SubmoduleEdits { head, files, .. }) = edits.cloned() {
        return Ok(SubmoduleState { head, files });
    } else if let Some(base) = base
        && let Some(head) = git.resolve(base).await?
    {
        let files = git.call("rev-parse").arg(format!("{head}^{{tree}}")).text().await?;
        return Ok(SubmoduleState { head: Some(head), files });
    }
    Ok(SubmoduleState { head: None, files: git.call("mktree").input("").text().await? })
}

/// Adds to the submodules of `ours` what changed from `first` to `latest`. Returns the files in
/// conflict.
pub(in crate::git) async fn merge(
    worktree: &Worktree,
    ours: &mut RepoSnapshot,
    [first, latest]: [&RepoSnapshot; 2],
) -> Result<Vec<String>> {
    let paths: BTreeSet<_> = first.submodules.keys().chain(latest.submodules.keys()).collect();
    let mut conflicts = Vec::new();
    for path in paths {
        let sides = [first, &*ours, latest].map(|it| it.submodules.get(path));
        let [before, our, their] = sides.map(|side| side.map(|it| (&it.head, &it.files)));
        let merged = if their == before || their == our {
            continue;
        } else if our == before {
            latest.submodules.get(path).cloned()
        } else {
            let (edits, files) = merge_both(worktree, Path::new(path), sides).await?;
            conflicts.extend(files.iter().map(|file| format!("{path}/{file}")));
            Some(edits)
        };
        match merged {
            Some(edits) => ours.submodules.insert(path.clone(), edits),
            None => ours.submodules.remove(path),
        };
    }
    Ok(conflicts)
}

/// Merges a submodule that both sides have changed. It uses a temporary repository, because the
/// worktree may not exist yet.
async fn merge_both(
    worktree: &Worktree,
    path: &Path,
    sides: [Option<&SubmoduleEdits>; 3],
) -> Result<(SubmoduleEdits, Vec<String>)> {
    let git_dir = &worktree.repo.git_dir;
    let folder = tempfile::tempdir_in(git_dir).map_err(Error::at(git_dir))?;
    init(worktree.shared.at(folder.path()), "--bare".to_owned(), &worktree.repo.base).await?;
    let git = worktree.shared.of_repository(folder.path());
    let objects = worktree.submodule_store(path).join("objects");
    if objects.is_dir() {
        fs::write(
            folder.path().join("objects/info/alternates"),
            format!("{}\n", objects.display()),
        )
        .map_err(Error::at(folder.path()))?;
    }
    for edits in sides.into_iter().flatten() {
        worktree.unpack(&git, edits).await?;
    }
    let base = sides.into_iter().flatten().find_map(|it| it.base.as_deref());
    let before = state_of(&git, sides[0], base).await?;
    let (ours, theirs) =
        (state_of(&git, sides[1], base).await?, state_of(&git, sides[2], base).await?);
    let root = git.private_commit(&before.files, &[]).await?;
    let our_files = git.private_commit(&ours.files, &[&root]).await?;
    let their_files = git.private_commit(&theirs.files, &[&root]).await?;
    let (files, conflicts) = crate::git::merge::commits_in(&git, &our_files, &their_files).await?;
    let head = match (ours.head, theirs.head) {
        (ours, theirs) if ours == before.head => theirs,
        (Some(ours), Some(theirs)) if ours != theirs && Some(&theirs) != before.head.as_ref() => {
            let (tree, _) = crate::git::merge::commits_in(&git, &ours, &theirs).await?;
            let commit = git.call("commit-tree --no-gpg-sign -m Merge");
            let commit = commit.set(git.missing_identity().await?);
            Some(commit.args([&tree, "-p", &ours, "-p", &theirs]).text().await?)
        }
        (ours, _) => ours,
    };
    Ok((worktree.pack(&git, base, SubmoduleState { head, files }).await?, conflicts))
}
