//! Brings one tree's edits into another. All of it is done on git objects, with no worktree.

use super::worktree::Worktree;
use super::{Result, slug};
use crate::model::{Edits, Saved, TreeRecord};

/// Git names a side of a conflict as it was given, which here is by a private ref.
const OUR_MARKER: &str = "^>+ orchestra/[0-9a-f]{12}/into-[0-9]+/";

pub(crate) struct Source {
    pub edits: Edits,
    pub record: TreeRecord,
}

/// The files that hold a marker from one of a run's merges, wherever it has been moved to.
pub(super) async fn marked(worktree: &Worktree) -> Result<Vec<String>> {
    let found = worktree
        .git()?
        .call("grep -lzIE --untracked --no-recurse-submodules -e")
        .arg(OUR_MARKER)
        .answer()
        .await?;
    Ok(found.unwrap_or_default().split_terminator('\0').map(str::to_owned).collect())
}

/// Adds to `ours` what changed from `first` to `latest`, and returns the files in conflict.
pub(super) async fn edits(
    worktree: &Worktree,
    ours: &mut Saved,
    edits: &Edits,
    [first, latest]: [&Saved; 2],
) -> Result<Vec<String>> {
    let label = format!("{}-{}", slug(&edits.name), edits.tree);
    let (files, conflicts) =
        trees(worktree, [&first.files, &ours.files, &latest.files], &label).await?;
    ours.files = files;
    ours.empty.extend(latest.empty.iter().filter(|it| !first.empty.contains(it)).cloned());
    // After a conflict, its commits are left behind, and their changes are among the uncommitted.
    if latest.head != first.head && conflicts.is_empty() {
        (ours.head, ours.staged) = (heads(worktree, ours, &latest.head, &edits.name).await?, None);
    }
    Ok(conflicts)
}

/// A commit that holds both lines of commits.
async fn heads(worktree: &Worktree, ours: &Saved, theirs: &str, name: &str) -> Result<String> {
    let git = &worktree.shared;
    if git.is_ancestor(&ours.head, theirs).await? {
        return Ok(theirs.to_owned());
    } else if git.is_ancestor(theirs, &ours.head).await? {
        return Ok(ours.head.clone());
    }
    // Two that committed the same uncommitted work can conflict as commits, though not as files.
    let (tree, conflicts) = commits(worktree, &ours.head, theirs).await?;
    let tree = if conflicts.is_empty() { &tree } else { &ours.files };
    let commit = git.call("commit-tree --no-gpg-sign").set(git.missing_identity().await?);
    commit
        .args([tree, "-p", &ours.head, "-p", theirs])
        .input(&format!("Merge {name}\n"))
        .text()
        .await
}

/// The merged tree, with markers in it, and the files in conflict.
pub(super) async fn trees(
    worktree: &Worktree,
    [base, ours, theirs]: [&str; 3],
    label: &str,
) -> Result<(String, Vec<String>)> {
    if base == theirs || ours == theirs {
        return Ok((ours.to_owned(), Vec::new()));
    } else if base == ours {
        return Ok((theirs.to_owned(), Vec::new()));
    }
    // `merge-tree` takes trees, or a base of our choosing, only from git 2.45 on.
    let git = &worktree.shared;
    let base = git.private_commit(base, &[]).await?;
    let [our_name, their_name] =
        ["earlier", label].map(|it| format!("{}/into-{}/{it}", worktree.refs, worktree.tree));
    for (name, tree) in [(&our_name, ours), (&their_name, theirs)] {
        git.set_ref(name, &git.private_commit(tree, &[&base]).await?).await?;
    }
    commits(worktree, our_name.trim_start_matches("refs/"), their_name.trim_start_matches("refs/"))
        .await
}

async fn commits(worktree: &Worktree, ours: &str, theirs: &str) -> Result<(String, Vec<String>)> {
    // In the worktree if it is there, for the merge drivers that its `.gitattributes` names.
    let git = worktree.git().unwrap_or_else(|_| worktree.shared.clone());
    let merge = git
        .call("merge-tree --write-tree -z --name-only --no-messages --allow-unrelated-histories");
    let ran = merge.set([("merge.directoryRenames", "false")]).args([ours, theirs]).ran().await?;
    let mut words = ran.stdout.split_terminator('\0').map(str::to_owned);
    match (words.next(), words.collect::<Vec<_>>(), ran.code) {
        (Some(tree), conflicts, code) if code == i32::from(!conflicts.is_empty()) => {
            Ok((tree, conflicts))
        }
        _ => Err(ran.complaint()),
    }
}
