//! `orchestra cleanup`.

use serde_json::json;

use super::Terminal;
use crate::service::{CleanedRun, CleanupRequest, Error, Removed, Service};

pub(super) async fn cleanup(
    service: &Service,
    request: &CleanupRequest,
    terminal: &Terminal,
) -> Result<u8, Error> {
    let all = service.cleanup(request).await?;
    if terminal.json {
        terminal.print_json(&json!({"dry_run": request.dry_run, "runs": all}));
    } else if all.is_empty() {
        terminal.say("there is nothing to remove");
    } else {
        for cleaned in &all {
            terminal.print(&terminal.safe(&line(cleaned, request.dry_run)));
        }
        if all.iter().any(|it| it.kept_for.is_some()) {
            terminal.say(
                "--force removes uncommitted and unmerged work too; an unfinished run needs \
                 --older-than with it",
            );
        }
    }
    Ok(all.iter().any(|it| it.error.is_some()).into())
}

fn line(CleanedRun { run, removed, kept_for, error }: &CleanedRun, dry_run: bool) -> String {
    let verb = if dry_run { "would remove" } else { "removed" };
    let removed = removed.map(|it| match it {
        Removed::Worktree => format!("{verb} its worktree"),
        Removed::Run => format!("{verb} the run"),
    });
    let parts = [
        removed,
        kept_for.as_ref().map(|why| format!("kept: {why}")),
        error.as_ref().map(|why| format!("error: {why}")),
    ];
    format!("{run}  {}", parts.into_iter().flatten().collect::<Vec<_>>().join("; "))
}
