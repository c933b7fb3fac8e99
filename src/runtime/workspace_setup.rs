//! Where a run works: plans its worktrees at the start, and recovers them on `resume`.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::config::{BadInput, Config, Keys};
use crate::env::Repositories;
use crate::forge::Forges;
use crate::git::{Git, LayoutPlanner, Workspace};
use crate::lang::template::Templates;
use crate::lang::values;
use crate::machine::State;
use crate::model::{
    Context, Event, Pipeline, Repo, RunId, ScopeId, Settings, Setup, WorkspaceLayout, text,
};
use crate::runtime::wiring::config_of;
use crate::runtime::{Engine, Error, Options};
use crate::store::StoreError;

/// The data that determines where a run's steps work.
#[derive(Clone, Copy)]
pub(crate) struct RunLocation<'a> {
    pub setup: &'a Setup,
    /// `None` for a run that has no records yet.
    pub state: Option<&'a State>,
}

/// Creates the home folder and resolves its links, because worktree paths are recorded canonical.
pub(crate) fn canonical_home(engine: &Engine) -> Result<PathBuf, Error> {
    engine.open_store()?;
    let unusable = |source| StoreError::File { path: engine.home.clone(), source };
    Ok(engine.home.canonicalize().map_err(unusable)?)
}

/// Plans the worktrees of a new run, or returns `None` if it needs none. For a fork, `setup` still
/// holds the parent run's layout.
pub(super) async fn plan_layout(
    engine: &Engine,
    run: &RunId,
    setup: &Setup,
    pipeline: &Pipeline,
    settings: &Settings,
    options: &Options,
    notices: &mut Vec<String>,
) -> Result<Option<Arc<WorkspaceLayout>>, Error> {
    let config = config_of(settings)?;
    let child_wants_worktree =
        pipeline.children.values().any(|it| it.workspace.uses_worktree == Some(true));
    let is_wanted = options.worktree.or(pipeline.workspace.uses_worktree);
    // A remote run defaults to a worktree, because workers get the user's files only through git.
    let is_in_git = || setup.workdir.ancestors().any(|it| it.join(".git").exists());
    let is_wanted = is_wanted.unwrap_or(
        (options.remote && is_in_git())
            || child_wants_worktree
            || options.base.is_some()
            || !config.workspace.repos.is_empty(),
    );
    if !is_wanted && options.base.is_some() {
        return Err(BadInput::new(
            "--base is for a run in a worktree",
            "add `--workspace worktree`",
        )
        .into());
    } else if settings.simulate || !(is_wanted || setup.layout().is_some()) {
        if options.remote {
            let notice = "with no worktree, steps run in an empty folder, which is emptied again \
                          whenever the run pauses or changes workers";
            notices.push(notice.to_owned());
        }
        return Ok(None);
    }
    let mut keys = Keys::load(&config, &settings.env_files)?;
    let (git, home) = (git_with(run, &config, &keys), canonical_home(engine)?);
    let plan = LayoutPlanner {
        git: &git,
        run,
        pipeline: &setup.pipeline,
        settings: &config.workspace,
        home: &home,
        forges: &Forges::new(&config.forge, &keys),
        is_remote: options.remote,
        notices,
    };
    let layout = match setup.layout() {
        Some(earlier) => plan.for_fork(earlier).await,
        None => {
            let include = include_patterns(pipeline, &config, setup)?;
            if !include.is_empty() {
                super::secrets::add_project_secrets(&mut keys, &config, setup);
            }
            plan.for_new_run(&setup.workdir, options.base.as_deref(), &include, &keys.redactor())
                .await
        }
    };
    let masked = |error| BadInput::from(error).masked(&keys.redactor());
    let mut layout = layout.map_err(masked)?;
    if options.remote {
        for repo in &mut layout.repos {
            let ignored = repo.included.iter().filter(|path| !repo.borrowed.contains(path));
            let ignored: Vec<_> = ignored.map(String::as_str).collect();
            if !ignored.is_empty() {
                let list = text::one_line(&ignored.join(", "), 200);
                notices.push(format!(
                    "included files that git ignores are not sent to workers: {list}"
                ));
            }
            git.push_seed(run, repo, config.workspace.repos.get(&repo.name))
                .await
                .map_err(masked)?;
        }
    }
    Ok(Some(Arc::new(layout)))
}

/// Opens the run's repositories, and adds the git variables for child processes to `keys`.
pub(super) async fn repositories(
    engine: &Engine,
    run: &RunId,
    RunLocation { setup, state }: RunLocation<'_>,
    config: &Config,
    keys: &mut Keys,
) -> Result<Repositories, BadInput> {
    let (git, forges) = (git_with(run, config, keys), Forges::new(&config.forge, keys));
    let restrictions = engine.environments.restrictions();
    if restrictions.no_services {
        keys.set_child_variables(Git::unset_location_variables());
    }
    let mut workspace = None;
    if !restrictions.no_workspace
        && let Some(layout) = &setup.workspace
    {
        check_repositories_exist(layout, state)?;
        keys.set_child_variables(git.variables_for_children(layout).await?);
        let records = state.into_iter().flat_map(|state| state.trees.clone());
        workspace = Some(Arc::new(Workspace::open(run, layout.clone(), git.clone(), records)));
    }
    Ok(Repositories::new(workspace, git, forges, config.workspace.clone()))
}

/// Makes a fork start from the repositories of the run `parent`. The layout at the fork's turn may be
/// that of an earlier ancestor, which `cleanup` may have removed.
pub(super) fn inherit_repositories(setup: &mut Setup, home: &Path, parent: &RunId) {
    let Some(layout) = &mut setup.workspace else { return };
    for repo in Arc::make_mut(layout).repos.iter_mut().filter(|repo| repo.is_private) {
        let name = repo.git_dir.file_name().unwrap_or_default();
        let git_dir = Repo::folder_of_run(home, parent).join(name);
        if git_dir.is_dir() {
            repo.parent_git_dir = Some(git_dir);
        }
    }
}

/// Refuses a run that has lost the repository for its git branch, or the one with its snapshots.
pub(super) fn check_repositories_exist(
    layout: &WorkspaceLayout,
    state: Option<&State>,
) -> Result<(), BadInput> {
    let published = layout.repos.iter().filter(|repo| !repo.has_exact_snapshots);
    let published = published.filter_map(|repo| Some((repo.user_repository()?, &repo.checkout)));
    // A fork that is starting has its parent's state, and takes the snapshots from its repository.
    let is_starting = state.and_then(|it| it.setup.layout()).is_none_or(|it| **it != *layout);
    let has_snapshots = state.is_some_and(|state| !state.trees.is_empty());
    let recorded = layout.repos.iter().filter(|_| has_snapshots).filter_map(|repo| {
        let git_dir = if is_starting { repo.parent_git_dir.as_ref()? } else { &repo.git_dir };
        Some((git_dir.as_path(), git_dir))
    });
    match published.chain(recorded).find(|(git_dir, _)| !git_dir.is_dir()) {
        Some((_, gone)) => {
            let message = format!("the run's repository {} is gone", gone.display());
            Err(BadInput::new(message, "put it back, or start a new run"))
        }
        None => Ok(()),
    }
}

/// Git for a run, with the forges' tokens and without the other keys.
pub(crate) fn git_with(run: &RunId, config: &Config, keys: &Keys) -> Git {
    Git::with_tokens(run, keys.child_environment(), Forges::new(&config.forge, keys))
}

/// The `workspace.include` patterns of the pipeline and of the configuration.
fn include_patterns(
    pipeline: &Pipeline,
    config: &Config,
    setup: &Setup,
) -> Result<Vec<String>, BadInput> {
    let context = Context::from(&setup.context);
    let list =
        pipeline.workspace.include.as_deref().map(|it| Templates::new(&context, false).text(it));
    let list = list
        .transpose()
        .map_err(|fault| BadInput::bare(fault.within("workspace.include").message))?;
    let graph_patterns = values::list(list.as_deref().unwrap_or_default()).map(str::to_owned);
    Ok(graph_patterns.chain(config.workspace.include.iter().cloned()).collect())
}

/// Makes a fork's worktree from its parent's snapshots, and pins them so that they outlive the parent.
pub(super) async fn restore_for_fork(
    workspace: &Workspace,
    state: &State,
) -> Result<(), crate::git::Error> {
    for &id in state.trees.keys() {
        workspace.tree(id).lock().await.pin().await?;
    }
    workspace.tree(ScopeId::ROOT).lock().await.make(None, &[]).await.map(drop)
}

/// Makes the worktrees of a stopped run agree with its log, and returns the events to record.
pub(super) async fn recover(
    workspace: &Workspace,
    state: &State,
    notices: &mut Vec<String>,
) -> Result<Vec<Event>, BadInput> {
    let (mut crashed, mut facts) = (state.crashed_trees(), Vec::new());
    // Half-done steps get here only with `--keep-edits`, and a rescue would undo the user's fixes.
    for half_done in state.half_done_steps() {
        crashed.remove(&half_done.tree);
    }
    // Git locks the run's branch and refs before the first snapshot puts its tree in the log.
    if state.has_crashed() && !state.trees.contains_key(&ScopeId::ROOT) {
        workspace.tree(ScopeId::ROOT).lock().await.remove_stale_locks();
    }
    for &id in state.trees.keys().filter(|&&id| state.is_tree_in_use(id)) {
        let tree = workspace.tree(id);
        let mut tree = tree.lock().await;
        if state.has_crashed() {
            tree.remove_stale_locks();
        }
        if id == ScopeId::ROOT && !tree.is_in_place() {
            notices.extend(tree.make(None, &[]).await?);
            notices.push(
                "the run's worktree was gone, and has been made again from its last snapshot"
                    .to_owned(),
            );
        }
        if tree.is_in_place() {
            if crashed.contains(&id) {
                facts.extend(tree.rescue().await?);
            }
            match tree.take_users_commits(crashed.contains(&id)).await {
                Ok(taken) => notices.extend(taken),
                Err(error) if facts.is_empty() => return Err(error.into()),
                // A rescue must be recorded. The run meets the error again when it next commits.
                Err(error) => notices.push(error.to_string()),
            }
            // Snapshot the user's edits, so that recovery from a later crash does not undo them.
            facts.extend(tree.snapshot().await);
            notices.extend(tree.publish_all().await.unwrap_or_else(|it| vec![it.to_string()]));
        }
    }
    Ok(facts)
}

/// Removes what has been made for a run that was then refused.
pub(crate) async fn discard(workspace: Option<&Workspace>) {
    if let Some(workspace) = workspace {
        let _ = workspace.remove_worktrees().await;
        let _ = workspace.remove_refs().await;
        let _ = workspace.remove_repositories();
    }
}

/// Git, set up from a stored run's recorded configuration.
pub(crate) fn git_for(run: &RunId, state: &State) -> Git {
    let config = config_of(&state.settings).unwrap_or_default();
    let keys =
        Keys::load(&config, &state.settings.env_files).unwrap_or_else(|_| Keys::well_known());
    git_with(run, &config, &keys)
}
