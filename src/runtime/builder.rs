//! The one way to build a [`Run`].
//!
//! Start, resume, fork and replay each check their own input and describe the run as a [`RunSpec`].
//! Pipeline tests go through start, and workers and the server's queue go through resume.

use std::sync::Arc;

use crate::config::{BadInput, files};
use crate::lang::inputs::Inputs;
use crate::machine::{Input, Resumption, State};
use crate::model::{Event, ForkOrigin, Pipeline, RunId, Settings, Setup};
use crate::runtime::journal::Journal;
use crate::runtime::open::lock_run;
use crate::runtime::wiring::{PreparedRun, prepare_run, secrets_in};
use crate::runtime::workspace_setup::{self, RunLocation};
use crate::runtime::{Engine, Error, Run, backups, now};
use crate::store::{Head, Store};

pub(crate) struct RunSpec<'a> {
    pub pipeline: Pipeline,
    pub settings: Settings,
    /// The `key=value` inputs that were given this time.
    pub inputs: &'a Inputs,
    /// Warnings for the user that the caller has collected so far.
    pub notices: Vec<String>,
    pub source: RunSource,
}

/// Where the run's log comes from.
pub(crate) enum RunSource {
    /// An empty log.
    New { id: RunId, setup: Box<Setup> },
    /// The log of a stopped run, which the caller has locked.
    Resume { journal: Box<Journal>, resumption: Box<Resumption> },
    /// The first part of another run's log.
    Fork { id: RunId, point: Box<ForkPoint>, resumption: Box<Resumption> },
    /// A log in a scratch store. The recording supplies the input, and there is no worktree.
    Replay { journal: Box<Journal>, first_input: Input },
}

/// The record at which a fork leaves its parent run.
pub(crate) struct ForkPoint {
    pub store: Store,
    /// The parent's state at that record.
    pub state: State,
    pub head: Head,
    pub origin: ForkOrigin,
}

/// Prepares the backends, tools and worktrees, and opens the journal. Nothing is committed until
/// the run is driven.
pub(crate) async fn build_run(engine: &Engine, spec: RunSpec<'_>) -> Result<Run, Error> {
    let RunSpec { pipeline, mut settings, inputs, mut notices, source } = spec;
    notices.extend(backups::revert_and_report(engine).await);
    let (id, location) = source.location();
    let is_new = matches!(source, RunSource::New { .. } | RunSource::Fork { .. });
    let mut prepared = prepare_run(engine, id, pipeline, &mut settings, location, is_new).await?;

    let next_turn = match &source {
        RunSource::Resume { journal, .. } => journal.head.number + 1,
        _ => 0,
    };
    backups::take(engine, source.location().0, next_turn, &mut prepared).await?;

    prepared.notices.splice(0..0, notices);
    let mut notice = secrets_in(&prepared.redactor, inputs.values());
    if let RunSource::New { setup, .. } = &source {
        let code = setup.files.values().chain([&setup.source.text]);
        notice = notice.or_else(|| secrets_in(&prepared.redactor.for_code(), code));
    }
    prepared.notices.extend(notice);

    let in_place =
        prepared.target.workspace().map(|it| it.layout.clone()).filter(|it| it.is_in_place);
    let (journal, first_input) = match source {
        RunSource::New { id, mut setup } => {
            setup.settings = Arc::new(settings);
            setup.in_place = in_place;
            (new_journal(engine, id, *setup, &prepared)?, Input::Advance)
        }
        RunSource::Resume { mut journal, mut resumption } => {
            // The worktrees change last, so that nothing is refused after files have changed.
            // A worker has just made its worktrees from the snapshots, and has nothing to recover.
            if engine.worker_context.is_none()
                && let Some(workspace) = prepared.target.workspace()
            {
                let recovered =
                    workspace_setup::recover(workspace, &journal.state, &mut prepared.notices)
                        .await;
                if recovered.is_err() {
                    let _ = workspace.close_repositories().await;
                }
                resumption.facts = recovered?;
            }
            super::undo::forget_undo(engine, &journal.run)?;
            resumption.settings = if_changed(settings, &journal.state);
            journal.redactor = prepared.redactor.clone();
            (*journal, Input::Resume(resumption))
        }
        RunSource::Fork { id, mut point, mut resumption } => {
            Arc::make_mut(&mut point.origin.setup).in_place = in_place;
            resumption.settings = if_changed(settings, &point.state);
            (fork_journal(engine, id, *point, &prepared).await?, Input::Resume(resumption))
        }
        RunSource::Replay { journal, first_input } => (*journal, first_input),
    };
    Ok(Run::new(journal, prepared, first_input))
}

impl RunSource {
    fn location(&self) -> (&RunId, RunLocation<'_>) {
        match self {
            Self::New { id, setup } => (id, RunLocation { setup, state: None }),
            Self::Resume { journal, .. } => {
                let state = &journal.state;
                (&journal.run, RunLocation { setup: &state.setup, state: Some(state) })
            }
            Self::Fork { id, point, .. } => {
                (id, RunLocation { setup: &point.origin.setup, state: Some(&point.state) })
            }
            Self::Replay { journal, .. } => {
                (&journal.run, RunLocation { setup: &journal.state.setup, state: None })
            }
        }
    }
}

fn if_changed(settings: Settings, state: &State) -> Option<Settings> {
    (settings != *state.settings).then_some(settings)
}

fn new_journal(
    engine: &Engine,
    id: RunId,
    setup: Setup,
    prepared: &PreparedRun,
) -> Result<Journal, Error> {
    let store = engine.open_store()?;
    let lock = lock_run(&store, &id)?;
    let (redactor, time) = (prepared.redactor.clone(), engine.environments.clock().now());
    Ok(Journal::begin(store, lock, id, engine.project(), redactor, (time, setup))?)
}

async fn fork_journal(
    engine: &Engine,
    id: RunId,
    ForkPoint { store, state, head, origin }: ForkPoint,
    prepared: &PreparedRun,
) -> Result<Journal, Error> {
    if let Some(workspace) = prepared.target.workspace().filter(|it| !it.layout.is_in_place)
        && let Err(error) = workspace_setup::restore_for_fork(workspace, &state).await
    {
        workspace_setup::discard(Some(workspace)).await;
        return Err(BadInput::from(error).into());
    }
    let lock = lock_run(&store, &id)?;
    let project = match state.settings.remote {
        Some(_) => engine.project(),
        None => files::project(&origin.setup.workdir).display().to_string(),
    };
    let mut journal = Journal::after(store, lock, id, project, (state, head.shared()));
    journal.redactor = prepared.redactor.clone();
    journal.add(now(), Event::RunForked(Arc::new(origin)))?;
    Ok(journal)
}
