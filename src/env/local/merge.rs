//! Merges the edits of parallel branches and items into their parent's worktrees.

use super::LocalEnvironment;
use crate::agent::DriverHandle;
use crate::env::git::file_list;
use crate::env::{MergeConflicts, Step};
use crate::git::{self, Tree, refs_of};
use crate::lang::shell::quote;
use crate::model::{Edits, Event, Fault, FaultKind, RunId, ScopeId, StepId};

impl LocalEnvironment {
    /// The result includes the unresolved conflicts of earlier merges.
    pub(super) async fn merge_edits(
        &self,
        driver: &DriverHandle,
        step: &StepId,
        edits: &[Edits],
        into: ScopeId,
        has_had_conflicts: bool,
    ) -> Result<MergeConflicts, git::Error> {
        let Some(workspace) = &self.repos.workspace else { return Ok(MergeConflicts::default()) };
        let sources = workspace.sources(edits).await?;
        workspace.sweep().await;
        let tree = workspace.tree(into);
        let mut tree = tree.lock().await;
        tree.make(None, &[]).await?;
        let _in_use = tree.begin_step();
        if let Some(event) = tree.snapshot_user_edits().await {
            driver.record(event);
        }
        // Some conflicts, such as those in binary files, cannot be shown by markers in the file.
        let mut unmarked = tree.merge(&sources).await?;
        for message in tree.bring_side_work(&sources).await {
            driver.record(Event::Warned { step: step.clone(), message });
        }
        let marked = if has_had_conflicts || !unmarked.is_empty() {
            tree.files_with_markers().await?
        } else {
            Vec::new()
        };
        unmarked.extend(tree.unmarked_conflicts().await?);
        if let Some(mut event) = tree.snapshot().await {
            if let Event::Snapshot { by, .. } = &mut event {
                *by = Some(step.clone());
            }
            driver.record(event);
        }

        unmarked.retain(|file| !marked.contains(file));
        unmarked.sort();
        unmarked.dedup();
        let mut files = [marked, unmarked.clone()].concat();
        files.sort();
        let remark = match unmarked.is_empty() {
            true => String::new(),
            false => format!("; {}", how_to_resolve(&tree, &driver.run, &unmarked)),
        };
        Ok(MergeConflicts::new(files, &remark))
    }
}

/// Fails while a join's conflict is unresolved in this tree.
pub(super) async fn check_conflicts_resolved(
    step: &Step<'_>,
    tree: &mut Tree,
) -> Result<(), Fault> {
    let marked =
        if step.pending.has_had_conflicts { tree.files_with_markers().await? } else { Vec::new() };
    let unmarked = tree.unmarked_conflicts().await?;
    let message = if !marked.is_empty() {
        format!("a join's conflict markers are still in {}", file_list(&marked))
    } else if !unmarked.is_empty() {
        let advice = how_to_resolve(tree, &step.driver().run, &unmarked);
        format!("a join's conflict is unresolved: {advice}")
    } else {
        return Ok(());
    };
    Err(Fault::failure(FaultKind::MergeConflict, message))
}

fn how_to_resolve(tree: &Tree, run: &RunId, unmarked: &[String]) -> String {
    // The user's own repository has neither the conflict nor the refs.
    let (keeping, git) = match tree.git_dir().filter(|_| tree.is_user_folder()) {
        Some(git_dir) => ("touch", format!("git --git-dir {}", quote(&git_dir.to_string_lossy()))),
        None => ("git add", "git".to_owned()),
    };
    format!(
        "{} can hold no markers, so only one version is there; change it, or keep it with \
         `{keeping}` (to list the others: {git} for-each-ref '{}/into-*/*')",
        file_list(unmarked),
        refs_of(run)
    )
}
