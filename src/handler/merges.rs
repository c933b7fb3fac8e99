//! Brings the edits of branches and items into their parent's tree.

use std::sync::Arc;

use super::Site;
use crate::machine::PendingMerge;
use crate::model::{Edits, Event, Fault, FaultKind, Merged, ScopeId, text};
use crate::workspace::{Error, refs_of};

#[derive(Default)]
pub(super) struct Conflicts {
    files: Vec<String>,
    pub fault: Option<Fault>,
}

fn list(files: &[String]) -> String {
    text::one_line(&files.join(", "), 400)
}

impl Conflicts {
    fn of(files: Vec<String>, remark: &str) -> Self {
        let message = format!("the branches' edits conflict in {}{remark}", list(&files));
        Self {
            fault: (!files.is_empty()).then(|| Fault::failure(FaultKind::MergeConflict, message)),
            files,
        }
    }
}

impl Site {
    /// Does the merge that a join waits for, and records how it went.
    pub async fn merge(
        &self,
        PendingMerge { id, tree, earlier_attempts, edits, has_had_conflicts }: PendingMerge,
    ) {
        let recorded = self.staging.tape.as_ref().and_then(|tape| tape.next_merge(&id.node));
        let scripted = self
            .staging
            .script
            .as_ref()
            .and_then(|it| it.conflicts(&id, earlier_attempts))
            .map(|files| Conflicts::of(files.to_vec(), ""));
        let (edits, conflicts, fault) =
            match (recorded, self.bring_in(&edits, tree, has_had_conflicts).await) {
                (Some(recorded), _) => (edits, recorded.conflicts.clone(), recorded.fault.clone()),
                (None, Ok(found)) => {
                    let Conflicts { files, fault } = scripted.unwrap_or(found);
                    (edits, files, fault)
                }
                (None, Err(error)) => (Vec::new(), Vec::new(), Some(error.into())),
            };
        let merged = Merged { scope: id.scope, node: id.node, edits, conflicts, fault };
        self.link.record(Event::Merged(Arc::new(merged)));
    }

    /// Markers that an earlier merge has left count as conflicts too.
    pub(super) async fn bring_in(
        &self,
        edits: &[Edits],
        into: ScopeId,
        has_had_conflicts: bool,
    ) -> Result<Conflicts, Error> {
        let Some(workspace) = &self.repos.workspace else { return Ok(Conflicts::default()) };
        let sources = workspace.sources(edits).await?;
        workspace.sweep().await;
        let tree = workspace.tree(into);
        let mut tree = tree.lock().await;
        tree.make(None, &[]).await?;
        let mut unmarked = tree.merge(&sources).await?;
        let marked = if has_had_conflicts || !unmarked.is_empty() {
            tree.marked().await?
        } else {
            Vec::new()
        };
        tree.snapshot().await.into_iter().for_each(|event| self.link.record(event));

        unmarked.retain(|file| !marked.contains(file));
        let mut files = [marked, unmarked.clone()].concat();
        files.sort();
        let refs = format!("{}/into-{into}/", refs_of(&self.link.run));
        let remark = format!(
            "; {} can hold no markers, so only one version is there, and the others are under \
             {refs}",
            list(&unmarked)
        );
        Ok(Conflicts::of(files, if unmarked.is_empty() { "" } else { &remark }))
    }
}
