//! A worker's copy of a run's files, which it makes from the snapshots on the git remote.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use crate::config::BadInput;
use crate::git::{self, Git, Workspace};
use crate::machine::State;
use crate::model::{Event, WorkerPlacement, WorkspaceLayout};
use crate::runtime::fork::moved_files_messages;
use crate::runtime::journal::Journal;
use crate::runtime::open::{kill_leftovers, remove_containers};
use crate::runtime::wiring::{config_of, load_keys};
use crate::runtime::workspace_setup::git_with;
use crate::runtime::{Engine, Error, now};
use crate::store::{StoreError, create_private};

/// Locks the folder of worktrees for this worker, and removes what an earlier worker left in it.
pub(super) fn claim_folder(folder: &Path) -> Result<File, Error> {
    create_private(folder)?;
    let path = folder.with_file_name("lock");
    let lock = File::create(&path).map_err(|source| StoreError::File { path, source })?;
    lock.try_lock().map_err(|_| {
        BadInput::new(
            "another worker is using this ORCHESTRA_HOME",
            "give each a home of its own, or raise --max-runs",
        )
    })?;
    let _ = std::fs::remove_dir_all(folder);
    create_private(folder)?;
    Ok(lock)
}

/// Fetches the run's files into `folder`, and records that they are on this worker.
pub(super) async fn check_out(
    engine: &Engine,
    worker: &str,
    journal: &mut Journal,
    folder: &Path,
) -> Result<Option<Workspace>, Error> {
    let (run, state) = (&journal.run, &journal.state);
    if state.has_crashed() {
        remove_containers(&engine.home, run).await?;
        kill_leftovers(run).await?;
    }
    let mut workdir = state.setup.workdir.clone();
    let (mut workspace, mut messages) = (None, Vec::new());
    match state.setup.workspace.as_deref() {
        None => {
            let _ = std::fs::remove_dir_all(folder);
            create_private(folder)?;
            workdir = folder.to_owned();
        }
        Some(earlier) => {
            let config = config_of(&state.settings)?;
            let keys = load_keys(engine, &config, &state.settings)?;
            let fetched = fetch(engine, git_with(run, &config, &keys), journal, earlier, folder)
                .await
                .map_err(|error| BadInput::from(error).masked(&keys.redactor()))?;
            if earlier.folder != folder && has_agent_seen(state, &earlier.folder.to_string_lossy())
            {
                messages = moved_files_messages(state, earlier, &fetched.layout);
            }
            workspace = Some(fetched);
        }
    }
    let placement = WorkerPlacement {
        worker: worker.to_owned(),
        workdir,
        workspace: workspace.as_ref().map(|workspace| workspace.layout.clone()),
    };
    journal.add(now(), Event::ClaimedByWorker(Arc::new(placement)))?;
    for message in messages {
        journal.add(now(), message)?;
    }
    Ok(workspace)
}

async fn fetch(
    engine: &Engine,
    git: Git,
    Journal { run, state, .. }: &Journal,
    earlier: &WorkspaceLayout,
    folder: &Path,
) -> Result<Workspace, git::Error> {
    let unmerged = state.trees.iter().filter(|(tree, _)| !state.is_merged(**tree));
    let trees: Vec<_> = unmerged.map(|(id, record)| (*id, record.clone())).collect();
    let mut repos = Vec::new();
    for repo in &earlier.repos {
        let mut commits: Vec<_> = trees
            .iter()
            .filter_map(|(_, tree)| Some(tree.latest.get(&repo.name)?.commit.as_str()))
            .collect();
        // Before the first snapshot, the files are those that the submitter pushed.
        if trees.is_empty() {
            commits.extend(repo.snapshot_remote.iter().map(|it| it.seed.as_str()));
        }
        repos.push(git.fetch_commits(repo, &engine.home, &commits).await?);
    }
    let layout = Arc::new(WorkspaceLayout { folder: folder.to_owned(), repos, is_in_place: false });
    let workspace = Workspace::open(run, layout, git, trees.clone());
    let is_child_run = state.item_of().is_some();
    workspace.remove_from_worker(is_child_run).await?;
    if is_child_run {
        return Ok(workspace);
    }
    if state.worker.is_some() {
        workspace.fetch_pushed_refs().await;
    } else {
        // The first worker pins a fork's snapshots, so that they outlive the run that it came from.
        for (id, _) in &trees {
            workspace.tree(*id).lock().await.pin().await?;
        }
    }
    Ok(workspace)
}

/// Returns true if `path` appears in the conversation of an agent that has not finished.
fn has_agent_seen(state: &State, path: &str) -> bool {
    state.steps_in_conversation().any(|(step, open)| {
        let turns =
            state.work_so_far(step).into_iter().flat_map(|it| it.0).chain(open.map(|it| &it.turn));
        let results = open.into_iter().flat_map(|it| it.results.values()).map(|it| &it.output);
        turns
            .flat_map(|turn| &turn.messages)
            .map(|message| &message.content)
            .chain(results)
            .any(|text| text.contains(path))
    })
}
