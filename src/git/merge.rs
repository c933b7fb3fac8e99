//! Merges one tree's edits into another. Merges work on git objects, and change no files.

use super::worktree::Worktree;
use super::{Git, Result, slug, submodules};
use crate::model::{Edits, RepoSnapshot, TreeRecord};

/// Matches the conflict markers of Orchestra's merges. Git labels each side with the name that it
/// was given, which is a private ref.
const CONFLICT_MARKER_PATTERN: &str = "^>+ orchestra/[0-9a-f]{12}/into-[0-9]+/";

/// The edits of a parallel branch or an item, with the snapshots that hold them.
pub(crate) struct MergeSource {
    pub edits: Edits,
    pub record: TreeRecord,
}

/// The files that contain a conflict marker from one of Orchestra's merges, even if the marker has
/// moved to another file. `current` is a snapshot of the worktree as it is now.
pub(super) async fn files_with_markers(
    worktree: &Worktree,
    current: &RepoSnapshot,
) -> Result<Vec<String>> {
    let mut files = match worktree.repo.has_exact_snapshots {
        true => search(&worktree.shared, &current.files).await?,
        false => search(&worktree.git()?, "--untracked").await?,
    };
    if let Some(ignored) = &current.ignored {
        files.extend(search(&worktree.shared, ignored).await?);
    }
    Ok(files)
}

/// Searches for markers in `place`, which is a git tree or `--untracked`.
async fn search(git: &Git, place: &str) -> Result<Vec<String>> {
    let grep = git.call("grep -lzIE --no-recurse-submodules -e");
    let found = grep.args([CONFLICT_MARKER_PATTERN, place]).optional_text().await?;
    let (found, prefix) = (found.unwrap_or_default(), format!("{place}:"));
    let names = found.split_terminator('\0').map(|it| it.strip_prefix(&prefix).unwrap_or(it));
    Ok(names.map(str::to_owned).collect())
}

/// Adds to `ours` what changed from `first` to `latest`, and returns the files in conflict.
pub(super) async fn edits(
    worktree: &Worktree,
    ours: &mut RepoSnapshot,
    edits: &Edits,
    [first, latest]: [&RepoSnapshot; 2],
) -> Result<Vec<String>> {
    let label = format!("{}-{}", slug(&edits.name), edits.tree);
    let (files, mut conflicts) =
        trees(worktree, [&first.files, &ours.files, &latest.files], &label).await?;
    conflicts.extend(submodules::merge(worktree, ours, [first, latest]).await?);
    ours.files = files;
    ours.empty.extend(latest.empty.iter().filter(|it| !first.empty.contains(it)).cloned());
    // Drop the conflicts that the source has resolved, and inherit those that it has left open.
    ours.conflicts.retain(|path, _| {
        latest.conflicts.contains_key(path) || !first.conflicts.contains_key(path)
    });
    for (path, version) in &latest.conflicts {
        if first.conflicts.get(path) != Some(version) {
            ours.conflicts.insert(path.clone(), version.clone());
        }
    }
    // After a conflict the source's commits are not merged, and their changes remain as uncommitted
    // edits.
    if latest.head != first.head && conflicts.is_empty() {
        (ours.head, ours.staged) = (heads(worktree, ours, &latest.head, &edits.name).await?, None);
    }
    Ok(conflicts)
}

/// Returns a commit that has both heads as ancestors, and creates a merge commit if necessary.
async fn heads(
    worktree: &Worktree,
    ours: &RepoSnapshot,
    theirs: &str,
    name: &str,
) -> Result<String> {
    let git = &worktree.shared;
    if git.is_ancestor(&ours.head, theirs).await? {
        return Ok(theirs.to_owned());
    } else if git.is_ancestor(theirs, &ours.head).await? {
        return Ok(ours.head.clone());
    }
    // If both sides committed the same uncommitted work, their commits can conflict although their
    // files do not.
    let (tree, conflicts) = commits(worktree, &ours.head, theirs).await?;
    // An exact snapshot's files cannot stand in: they hold the user's own uncommitted work.
    if worktree.repo.has_exact_snapshots && !conflicts.is_empty() {
        return Ok(ours.head.clone());
    }
    let tree = if conflicts.is_empty() { &tree } else { &ours.files };
    let commit = git.call("commit-tree --no-gpg-sign").set(git.missing_identity().await?);
    commit
        .args([tree, "-p", &ours.head, "-p", theirs])
        .input(&format!("Merge {name}\n"))
        .text()
        .await
}

/// Merges three git trees. Returns the merged tree, which may contain markers, and the files in
/// conflict.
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
    // Wrap the trees in commits: `merge-tree` accepts trees and an explicit base only from git
    // 2.45.
    let git = &worktree.shared;
    let base = git.private_commit(base, &[]).await?;
    let [our_name, their_name] =
        ["earlier", label].map(|it| format!("{}/into-{}/{it}", worktree.refs, worktree.tree));
    for (name, tree) in [(&our_name, ours), (&their_name, theirs)] {
        git.set_ref(name, &git.private_commit(tree, &[&base]).await?).await?;
    }
    let [ours, theirs] = [&our_name, &their_name].map(|name| name.trim_start_matches("refs/"));
    let (tree, conflicts) = commits(worktree, ours, theirs).await?;
    // The refs hold uncommitted files, which `git push --mirror` in a worktree would send. They stay
    // only while someone may need them to resolve a conflict.
    if conflicts.is_empty() && worktree.repo.is_private {
        let mut names =
            git.refs_under(&format!("{}/into-{}", worktree.refs, worktree.tree)).await?;
        // Any other ref is from an earlier conflict, whose other side is `our_name`.
        let has_had_conflict = names.len() > 2;
        names.retain(|name| *name == their_name || !has_had_conflict);
        let deletions: String = names.iter().map(|name| format!("delete {name}\n")).collect();
        git.call("update-ref --stdin").input(&deletions).run().await?;
    }
    Ok((tree, conflicts))
}

pub(super) async fn commits(
    worktree: &Worktree,
    ours: &str,
    theirs: &str,
) -> Result<(String, Vec<String>)> {
    // Run in the worktree if it exists, so that the merge drivers in its `.gitattributes` apply.
    let git = match worktree.is_user_folder() {
        true => {
            let git = worktree.shared.at(&worktree.path).with("GIT_DIR", &worktree.repo.git_dir);
            git.with("GIT_WORK_TREE", &worktree.path)
        }
        false => worktree.git().unwrap_or_else(|_| worktree.shared.clone()),
    };
    commits_in(&git, ours, theirs).await
}

pub(super) async fn commits_in(
    git: &Git,
    ours: &str,
    theirs: &str,
) -> Result<(String, Vec<String>)> {
    let merge = git
        .call("merge-tree --write-tree -z --name-only --no-messages --allow-unrelated-histories");
    let output =
        merge.set([("merge.directoryRenames", "false")]).args([ours, theirs]).output().await?;
    let mut words = output.stdout.split_terminator('\0').map(str::to_owned);
    match (words.next(), words.collect::<Vec<_>>(), output.code) {
        (Some(tree), conflicts, code) if code == i32::from(!conflicts.is_empty()) => {
            Ok((tree, conflicts))
        }
        _ => Err(output.to_error()),
    }
}
