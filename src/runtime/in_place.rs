//! Gives snapshots to a run whose agents can write in the user's own folder.

use std::sync::Arc;

use crate::config::{BadInput, Config};
use crate::env::Repositories;
use crate::git::{LayoutPlanner, Workspace};
use crate::machine::State;
use crate::model::{RunId, Setup, WorkspaceLayout};
use crate::runtime::Engine;
use crate::runtime::workspace_setup::{canonical_home, check_repositories_exist};

/// Plans the snapshots of a new run that has an agent that can write. Returns `None` if the run has
/// a worktree, or the user has turned snapshots off.
pub(super) async fn plan(
    engine: &Engine,
    run: &RunId,
    setup: &Setup,
    config: &Config,
    repos: &Repositories,
    notices: &mut Vec<String>,
) -> Result<Option<Arc<WorkspaceLayout>>, BadInput> {
    if setup.workspace.is_some() || config.workspace.snapshots == Some(false) {
        return Ok(None);
    }
    let home = canonical_home(engine).map_err(|error| {
        BadInput::new(error.to_string(), "check that ORCHESTRA_HOME can be written and has room")
    })?;
    let planner = LayoutPlanner {
        git: &repos.git,
        run,
        pipeline: &setup.pipeline,
        settings: &config.workspace,
        forges: &repos.forges,
        home: &home,
        is_remote: false,
        notices,
    };
    Ok(Some(Arc::new(planner.for_current_folder(&setup.workdir).await?)))
}

/// The warning for a resumed run that has an agent that can write, and had none when it began.
pub(super) fn missing_snapshots_warning(setup: &Setup, config: &Config) -> Option<String> {
    (setup.layout().is_none() && config.workspace.snapshots != Some(false))
        .then(|| "this run began with no snapshots, so its edits cannot be undone".to_owned())
}

/// Opens the trees of a run that takes snapshots in the user's folder.
pub(super) fn open(
    run: &RunId,
    layout: Arc<WorkspaceLayout>,
    state: Option<&State>,
    repos: &mut Repositories,
) -> Result<(), BadInput> {
    check_repositories_exist(&layout, state)?;
    let records = state.into_iter().flat_map(|state| state.trees.clone());
    let workspace = Workspace::open(run, layout, repos.git.clone(), records);
    repos.workspace = Some(Arc::new(workspace));
    Ok(())
}
