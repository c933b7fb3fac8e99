//! Refuses to repeat an interrupted step on top of its own half-done edits.

use crate::config::BadInput;
use crate::git::Workspace;
use crate::machine::{HalfDone, State};
use crate::model::{RunId, text};
use crate::runtime::workspace_setup::git_for;

const MAX_LIST_CHARS: usize = 400;

/// Fails if resuming could apply an edit twice. Call it after the run's leftover processes have
/// ended. It changes no file in a worktree.
pub(super) async fn refuse_to_repeat(run: &RunId, state: &State) -> Result<(), BadInput> {
    let steps = state.half_done_steps();
    if steps.is_empty() {
        return Ok(());
    }
    let names: Vec<_> = steps.iter().map(|it| format!("`{}`", it.step)).collect();
    let mut message = format!(
        "the crash interrupted {}, and running again could apply an edit twice: no snapshot \
         separates the half-done edits from the finished steps' work",
        text::one_line(&names.join(", "), MAX_LIST_CHARS)
    );
    let mut places = Vec::new();
    for step in &steps {
        if let Some(place) = changed_files(run, state, step).await
            && !places.contains(&place)
        {
            message.push_str(&format!("; {place}"));
            places.push(place);
        }
    }
    let fix = match state.settings.remote {
        None => format!(
            "remove the half-done edits, if there are any, then: orchestra resume {run} --keep-edits"
        ),
        Some(_) => format!(
            "fork the run at an earlier turn, or if it is safe to repeat: orchestra resume {run} \
             --keep-edits"
        ),
    };
    Err(BadInput::new(message, fix))
}

/// Describes the files for the user to check. Returns `None` if they are on a worker, or if git
/// cannot list them.
async fn changed_files(run: &RunId, state: &State, step: &HalfDone) -> Option<String> {
    if state.settings.remote.is_some() {
        return None;
    }
    let layout = state.setup.workspace.clone()?;
    let path = layout.path(step.tree);
    let tree =
        Workspace::open(run, layout, git_for(run, state), state.trees.clone()).tree(step.tree);
    let mut tree = tree.lock().await;
    tree.remove_stale_locks();
    let files = tree.changed_since(&step.before).await.ok().filter(|it| !it.is_empty())?;
    let commits: Vec<_> = step.before.values().filter_map(|it| it.commit.get(..8)).collect();
    Some(format!(
        "in {}, these files have changed since snapshot {}: {}",
        path.display(),
        commits.join(", "),
        text::one_line(&files.join(", "), MAX_LIST_CHARS)
    ))
}
