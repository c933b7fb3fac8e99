//! Checks a request to undo a run, and keeps an undone run from being resumed as if it were whole.

use std::time::{Duration, SystemTime};

use crate::config::BadInput;
use crate::git::{LoggedSnapshot, UndoPlan, UndoRecord, Undone, Workspace, overlapping_runs};
use crate::model::{Event, RunId, ScopeId};
use crate::report::ForkPositionFinder;
use crate::runtime::backups::{private_folder, revert_after_crashes, revert_and_report};
use crate::runtime::open::{kill_leftovers, lock_run};
use crate::runtime::workspace_setup::git_for;
use crate::runtime::{Engine, Error};

pub(crate) struct UndoOutcome {
    pub run: RunId,
    /// The user's folder, or the run's worktree.
    pub folder: String,
    pub is_in_place: bool,
    /// The last turn whose changes stay.
    pub turn: u64,
    pub last_turn: u64,
    pub undone: Undone,
}

/// Takes back what the run `name` did after the turn `at`, or else all that it did.
pub(crate) async fn undo(
    engine: &Engine,
    name: &str,
    at: Option<&str>,
    force: bool,
) -> Result<UndoOutcome, Error> {
    let history = engine.history()?;
    let run = history.find_top_level(name)?;
    let _lock = lock_run(&history.store, &run)?;
    let mut finder = ForkPositionFinder::new(at.unwrap_or_default());
    let (mut snapshots, mut times) = (Vec::new(), Vec::new());
    let (state, head) = history.fold(&run, |record| {
        finder.add(record);
        times.push(record.time);
        if let Event::Snapshot { tree, repos, by } = &record.event
            && *tree == ScopeId::ROOT
        {
            let (turn, repos) = (record.seq, repos.clone());
            snapshots.push(LoggedSnapshot { turn, repos, is_by_step: by.is_some() });
        }
    })?;
    let target = match at.map(|_| finder.finish()) {
        None => 0,
        Some(Ok(position)) => position.seq,
        Some(Err((message, fix))) => {
            let fix = fix.unwrap_or_else(|| format!("`orchestra log {run}` lists its turns"));
            return Err(BadInput::new(format!("--at: {message}"), fix).into());
        }
    };
    if state.settings.remote.is_some() {
        let message = format!("run {run} ran on workers, and did not change your folder");
        return Err(BadInput::new(message, "to drop its work, delete its git branch").into());
    }
    if state.has_crashed() {
        kill_leftovers(&run).await?;
    }
    revert_after_crashes(engine).await;
    let Some(layout) = state.setup.layout().cloned() else {
        let message = format!("run {run} took no snapshots, so it cannot be undone");
        let fix = "a run takes them in a worktree, or if it has an agent that can write";
        return Err(BadInput::new(message, fix).into());
    };
    if let Some(gone) = layout.repos.iter().find(|repo| !repo.git_dir.is_dir()) {
        let message = format!("the run's repository {} is gone", gone.git_dir.display());
        return Err(BadInput::new(message, "put it back").into());
    }
    let others = overlapping_runs(&private_folder(engine, &run));
    if !others.is_empty() && !force {
        let message = format!(
            "nothing was undone, because run {run} shared its folder with run {}, whose work could be \
             taken back too",
            others.join(", ")
        );
        return Err(BadInput::new(message, "--force goes ahead, and saves what it replaces").into());
    }
    // A fork shares the turns of its parent, but its tree begins as it was at the last of those.
    let first_turn = state.origin.as_ref().map_or(0, |(origin, _)| origin.at);
    let target = if at.is_none() { first_turn } else { target };
    let target_time = usize::try_from(target).ok().and_then(|it| times.get(it.checked_sub(1)?));
    let target_time = target_time.and_then(|it| u64::try_from(it.0).ok());
    let plan = UndoPlan {
        run_folder: private_folder(engine, &run),
        snapshots,
        target,
        target_time: target_time.map(|it| SystemTime::UNIX_EPOCH + Duration::from_millis(it)),
        last_turn: head.number,
        force,
    };
    let (folder, is_in_place) =
        (layout.path(ScopeId::ROOT).display().to_string(), layout.is_in_place);
    let workspace = Workspace::open(&run, layout, git_for(&run, &state), state.trees.clone());
    let mut undone = workspace.undo(&plan).await.map_err(BadInput::from)?;
    undone.warnings.extend(revert_and_report(engine).await);
    Ok(UndoOutcome { run, folder, is_in_place, turn: target, last_turn: head.number, undone })
}

/// Refuses to continue a run whose files lack the work of steps that its log shows as done, since it
/// could succeed without that work. `--from` says which steps to repeat.
pub(super) fn refuse_if_undone(
    engine: &Engine,
    run: &RunId,
    last_turn: u64,
) -> Result<(), BadInput> {
    let Some(turn) = UndoRecord::load(&private_folder(engine, run)).target() else { return Ok(()) };
    let how_far = if turn == 0 { String::new() } else { format!(" back to turn {turn}") };
    Err(BadInput::new(
        format!("run {run} was undone{how_far}, so its files lack the work of its finished steps"),
        format!(
            "repeat them with `orchestra resume {run} --from NODE`, or first bring the work back \
             with `orchestra undo {run} --at {last_turn}`"
        ),
    ))
}

/// Notes that the run continues from its files as they are.
pub(super) fn forget_undo(engine: &Engine, run: &RunId) -> Result<(), BadInput> {
    let folder = private_folder(engine, run);
    let mut record = UndoRecord::load(&folder);
    if std::mem::take(&mut record.is_undone) {
        record.store(&folder)?;
    }
    Ok(())
}
