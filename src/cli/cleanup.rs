//! `orchestra cleanup`.

use serde_json::json;

use super::Terminal;
use crate::engine::{Cleaned, Cleanup, Engine, Error, Removed};

pub(super) async fn cleanup(
    engine: &Engine,
    order: &Cleanup,
    terminal: &Terminal,
) -> Result<u8, Error> {
    let history =
        if order.runs.is_empty() { engine.history_if_any()? } else { Some(engine.history()?) };
    let all = match history {
        Some(history) => history.clean(order).await?,
        None => Vec::new(),
    };
    if terminal.json {
        terminal.print_json(&json!({"dry_run": order.is_dry, "runs": all}));
    } else if all.is_empty() {
        terminal.say("there is nothing to remove");
    } else {
        for cleaned in &all {
            terminal.print(&terminal.safe(&line(cleaned, order.is_dry)));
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

fn line(Cleaned { run, removed, kept_for, error }: &Cleaned, is_dry: bool) -> String {
    let verb = if is_dry { "would remove" } else { "removed" };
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
