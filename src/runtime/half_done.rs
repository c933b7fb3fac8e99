//! Refuses to repeat an interrupted step on top of its own half-done edits.

use crate::config::BadInput;
use crate::git::Workspace;
use crate::machine::{HalfDone, State};
use crate::model::{BackendKind, Pipeline, RunId, ScopeId, Snapshot, text};
use crate::runtime::Error;
use crate::runtime::backends::backend_kind;
use crate::runtime::wiring::config_of;
use crate::runtime::workspace_setup::git_for;

const MAX_LIST_CHARS: usize = 400;

/// Fails if resuming could apply an edit twice. Call it after the run's leftover processes have
/// ended. It changes no file in a worktree.
pub(super) async fn refuse_to_repeat(
    run: &RunId,
    state: &State,
    pipeline: &Pipeline,
) -> Result<(), Error> {
    ask_about_user_folder(run, state, pipeline).await?;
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
    Err(BadInput::new(message, fix).into())
}

/// Nothing is undone in the user's folder, because the changes may be theirs. So the user decides
/// whether a step runs again there, unless the files are as they were when it began.
async fn ask_about_user_folder(
    run: &RunId,
    state: &State,
    pipeline: &Pipeline,
) -> Result<(), Error> {
    let Some(record) = state.setup.in_place.as_ref().and(state.trees.get(&ScopeId::ROOT)) else {
        return Ok(());
    };
    let (config, mut names) = (config_of(&state.settings)?, Vec::new());
    let steps = state.interrupted_steps();
    for interrupted in &steps {
        // The log does not show all that a CLI agent or a custom backend was doing.
        let node = pipeline.part(&interrupted.pipeline).node(interrupted.step.node.as_str());
        let kind = node
            .filter(|it| it.asks_a_model())
            .map(|it| backend_kind(it, &state.settings, &config));
        if interrupted.repeats_a_call
            || matches!(kind, Some(BackendKind::Cli | BackendKind::Custom))
        {
            names.push(format!("`{}`", interrupted.step));
        }
    }
    if names.is_empty() {
        return Ok(());
    }
    let caught = state.half_done_steps().into_iter().find(|it| it.tree == ScopeId::ROOT);
    let before = steps.iter().find_map(|it| it.before.as_ref()).unwrap_or(&record.latest);
    let changes = match changes_since(run, state, ScopeId::ROOT, before).await {
        Some(files) if files.is_empty() && caught.is_none() => return Ok(()),
        Some(files) if !files.is_empty() => {
            format!(
                "; these files have changed: {}",
                text::one_line(&files.join(", "), MAX_LIST_CHARS)
            )
        }
        _ => String::new(),
    };
    let message = format!(
        "{} was interrupted and may be half done, so running it again could apply an edit \
         twice{changes}",
        text::one_line(&names.join(", "), MAX_LIST_CHARS)
    );
    Err(Error::HalfDone(run.clone(), message))
}

/// The files that differ from a snapshot. `None` if git cannot list them.
async fn changes_since(
    run: &RunId,
    state: &State,
    tree: ScopeId,
    before: &Snapshot,
) -> Option<Vec<String>> {
    let layout = state.setup.layout()?.clone();
    let tree = Workspace::open(run, layout, git_for(run, state), state.trees.clone()).tree(tree);
    let mut tree = tree.lock().await;
    tree.remove_stale_locks();
    tree.changed_since(before).await.ok()
}

/// Describes the files for the user to check. Returns `None` if they are on a worker, or if git
/// cannot list them.
async fn changed_files(run: &RunId, state: &State, step: &HalfDone) -> Option<String> {
    if state.settings.remote.is_some() {
        return None;
    }
    let path = state.setup.layout()?.path(step.tree);
    let files =
        changes_since(run, state, step.tree, &step.before).await.filter(|it| !it.is_empty())?;
    let commits: Vec<_> = step.before.values().filter_map(|it| it.commit.get(..8)).collect();
    Some(format!(
        "in {}, these files have changed since snapshot {}: {}",
        path.display(),
        commits.join(", "),
        text::one_line(&files.join(", "), MAX_LIST_CHARS)
    ))
}
