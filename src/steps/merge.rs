//! The merge that a join waits for, of the edits of its parallel branches or items.

use std::sync::Arc;

use crate::env::{MergeConflicts, RunContext};
use crate::machine::PendingMerge;
use crate::model::{Event, Merged};

/// Merges the edits into the parent's workspace, and records the result.
pub(crate) async fn run_merge(run_context: &RunContext, merge: PendingMerge) {
    let result = run_context.env.merge(run_context, &merge).await;
    let (scope, node) = (merge.id.scope, merge.id.node);
    let merged = match result {
        Ok(MergeConflicts { files, fault }) => {
            Merged { scope, node, edits: merge.edits, conflicts: files, fault }
        }
        Err(fault) => {
            Merged { scope, node, edits: Vec::new(), conflicts: Vec::new(), fault: Some(fault) }
        }
    };
    run_context.driver.record(Event::Merged(Arc::new(merged)));
}
