//! Where a run works: chooses its worktrees at the start, and takes them up again at `resume`.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::wiring::config_of;
use super::{Engine, Error, Options};
use crate::config::{BadInput, Config, Keys, SandboxMode, files};
use crate::handler::Repositories;
use crate::lang::template::Templates;
use crate::lang::values;
use crate::machine::State;
use crate::model::{
    Context, Event, Layout, NodeKind, Pipeline, RunId, ScopeId, Settings, Setup, text,
};
use crate::process::Sandbox;
use crate::store::StoreError;
use crate::workspace::{Forges, Git, Plan, Workspace, uncommitted_in};

/// All that says where a run's steps are to work.
#[derive(Clone, Copy)]
pub(super) struct Whereabouts<'a> {
    pub setup: &'a Setup,
    /// Of a run that has begun.
    pub state: Option<&'a State>,
}

impl Engine {
    /// Made first, because a worktree's path must be real before it is recorded.
    pub(super) fn real_home(&self) -> Result<PathBuf, Error> {
        self.open_store()?;
        let unusable = |source| StoreError::File { path: self.home.clone(), source };
        Ok(self.home.canonicalize().map_err(unusable)?)
    }

    /// The layout of a new run, or of a fork of the run that `setup` is still that of.
    pub(super) async fn lay_out(
        &self,
        run: &RunId,
        setup: &Setup,
        (pipeline, settings, options): (&Pipeline, &Settings, &Options),
        notices: &mut Vec<String>,
    ) -> Result<Option<Arc<Layout>>, Error> {
        let config = config_of(settings)?;
        let of_children =
            pipeline.children.values().any(|it| it.workspace.wants_a_worktree == Some(true));
        let is_wanted = options.worktree.or(pipeline.workspace.wants_a_worktree);
        // A worker has no other way to the user's files.
        let is_in_git = || setup.workdir.ancestors().any(|it| it.join(".git").exists());
        let is_wanted = is_wanted.unwrap_or(
            (options.remote && is_in_git())
                || of_children
                || options.base.is_some()
                || !config.workspace.repos.is_empty(),
        );
        if !is_wanted && options.base.is_some() {
            return Err(BadInput::new(
                "--base is for a run in a worktree",
                "add `--workspace worktree`",
            )
            .into());
        } else if settings.simulate || !(is_wanted || setup.workspace.is_some()) {
            notices.extend(options.remote.then(|| "with no worktree, steps run in an empty folder, which is emptied again whenever the run pauses or changes workers".to_owned()));
            return Ok(None);
        }
        let keys = Keys::load(&config, &settings.env_files)?;
        let (git, home) = (git_with(run, &config, &keys), self.real_home()?);
        let plan = Plan {
            git: &git,
            run,
            pipeline: &setup.pipeline,
            settings: &config.workspace,
            home: &home,
            forges: &Forges::new(&config.forge, &keys),
            notices,
        };
        let layout = match &setup.workspace {
            Some(earlier) => plan.after(earlier).await,
            None => {
                let include = included(pipeline, &config, setup)?;
                plan.afresh(&setup.workdir, options.base.as_deref(), &include, &keys.redactor())
                    .await
            }
        };
        let masked = |error| BadInput::from(error).masked(&keys.redactor());
        let mut layout = layout.map_err(masked)?;
        for repo in layout.repos.iter_mut().filter(|_| options.remote) {
            let ignored: Vec<_> = repo
                .included
                .iter()
                .filter(|it| !repo.borrowed.contains(it))
                .map(String::as_str)
                .collect();
            notices.extend((!ignored.is_empty()).then(|| {
                format!(
                    "included files that git ignores are not sent to workers: {}",
                    text::one_line(&ignored.join(", "), 200)
                )
            }));
            git.send_off(run, repo, config.workspace.repos.get(&repo.name))
                .await
                .map_err(masked)?;
        }
        Ok(Some(Arc::new(layout)))
    }

    /// Also gives `keys` what the run's children need for git.
    pub(super) async fn repositories(
        &self,
        run: &RunId,
        Whereabouts { setup, state }: Whereabouts<'_>,
        config: &Config,
        keys: &mut Keys,
    ) -> Result<Repositories, BadInput> {
        let (git, forges) = (git_with(run, config, keys), Forges::new(&config.forge, keys));
        if self.staging.is_a_rehearsal() {
            keys.lay_over_children(Git::unlocated());
        }
        let mut workspace = None;
        if let Some(layout) = setup.workspace.as_ref().filter(|_| self.staging.tape.is_none()) {
            if let Some(gone) = layout.repos.iter().find(|repo| !repo.git_dir.is_dir()) {
                let message = format!("the run's repository {} is gone", gone.checkout.display());
                return Err(BadInput::new(message, "put it back, or start a new run"));
            }
            keys.lay_over_children(git.variables_for_children(layout).await?);
            let records = state.into_iter().flat_map(|state| state.trees.clone());
            workspace = Some(Arc::new(Workspace::open(run, layout.clone(), git.clone(), records)));
        }
        let (settings, (pushed, turn)) = (config.workspace.clone(), Default::default());
        Ok(Repositories { workspace, git, forges, settings, pushed, turn })
    }

    /// `is_used` if some agent could run a command.
    pub(super) fn sandbox(
        &self,
        config: &Config,
        setup: &Setup,
        is_used: bool,
        notices: &mut Vec<String>,
    ) -> Result<Option<Sandbox>, BadInput> {
        let is_on = config.sandbox.mode != Some(SandboxMode::Off);
        if !is_used && config.sandbox.mode != Some(SandboxMode::Required) {
            return Ok(None);
        }
        notices.extend(Sandbox::lack(&config.sandbox).filter(|_| is_on).map(str::to_owned));
        let repos = setup
            .workspace
            .iter()
            .flat_map(|it| &it.repos)
            .flat_map(|it| [&it.checkout, &it.git_dir]);
        let guarded =
            repos.map(PathBuf::as_path).chain([files::project(&setup.workdir), &self.home]);
        Sandbox::new(&config.sandbox, &guarded.map(real).collect::<Vec<_>>())
    }

    /// Refuses a push that is bound to fail the run, and warns of the rest that will not go as written.
    pub(super) async fn foresee(
        &self,
        pipeline: &Pipeline,
        setup: &Setup,
        repos: &Repositories,
    ) -> Result<Vec<String>, BadInput> {
        let (git, mut notices) = (&repos.git, Vec::new());
        let first = |kind| pipeline.all_nodes().map(|it| it.1).find(|node| node.kind == kind);
        let has_rules =
            |it: &&Pipeline| it.workspace.setup.is_some() || it.workspace.include.is_some();
        notices.extend(pipeline.children.iter().filter(|it| has_rules(&it.1)).map(|(file, _)| {
            format!(
                "{file} is a child, so its `workspace.setup` and `workspace.include` have no effect"
            )
        }));
        let mut checkouts = Vec::new();
        for repo in setup.workspace.iter().flat_map(|it| &it.repos) {
            let section = repos.settings.repos.get(&repo.name);
            if section.is_some_and(|it| it.is_pushed_at_the_end()) {
                git.check_remote(&repo.checkout, section).await?;
            }
            checkouts.push((&repo.checkout, section));
        }
        if setup.workspace.is_none() {
            checkouts.push((&setup.workdir, None));
            let rules = &pipeline.workspace;
            let isolates = pipeline.all_nodes().any(|(_, node)| node.isolate == Some(true));
            let unused = [("isolate", isolates), ("workspace.setup", rules.setup.is_some())];
            notices.extend(unused.iter().filter(|it| it.1).map(|(name, _)| {
                format!(
                    "`{name}` has no effect without a worktree; `--workspace worktree` makes one"
                )
            }));
            if let Some(node) = first(NodeKind::Commit) {
                let files = uncommitted_in(git, &setup.workdir, &real(&self.home), &[]).await;
                notices.extend(files.map_or_else(
                    |error| Some(format!("`{}` will fail: {error}", node.id)),
                    |files| {
                        Some(format!(
                            "`{}` commits in your own checkout, with your uncommitted work ({})",
                            node.id, files?
                        ))
                    },
                ));
            }
        }
        for (node, (checkout, section)) in
            checkouts.into_iter().filter_map(|it| Some((first(NodeKind::PullRequest)?, it)))
        {
            let checked = repos.forges.check(git, checkout, section).await;
            let is_planned_for = |error: &crate::workspace::Error| {
                error.is_for_want_of_a_remote() && node.edges.iter().any(|edge| !edge.is_plain())
            };
            notices.extend(
                checked
                    .err()
                    .filter(|error| !is_planned_for(error))
                    .map(|error| format!("`{}` will fail: {error}", node.id)),
            );
        }
        Ok(notices)
    }
}

pub(super) fn git_with(run: &RunId, config: &Config, keys: &Keys) -> Git {
    Git::knowing(run, keys.child_environment(), Some(Forges::new(&config.forge, keys)))
}

/// Canonical, as far as it exists.
fn real(path: &Path) -> PathBuf {
    let found = path
        .ancestors()
        .find_map(|it| Some((it.canonicalize().ok()?, path.strip_prefix(it).ok()?)));
    found.map_or_else(|| path.to_owned(), |(real, rest)| real.iter().chain(rest).collect())
}

fn included(pipeline: &Pipeline, config: &Config, setup: &Setup) -> Result<Vec<String>, BadInput> {
    let context = Context::from(&setup.context);
    let list =
        pipeline.workspace.include.as_deref().map(|it| Templates::new(&context, false).text(it));
    let list = list
        .transpose()
        .map_err(|fault| BadInput::bare(fault.within("workspace.include").message))?;
    let of_the_graph = values::list(list.as_deref().unwrap_or_default()).map(str::to_owned);
    Ok(of_the_graph.chain(config.workspace.include.iter().cloned()).collect())
}

/// Brings the trees of a run that stood still into step with its log, and returns what to record.
pub(super) async fn take_up(
    workspace: &Workspace,
    state: &State,
    notices: &mut Vec<String>,
) -> Result<Vec<Event>, BadInput> {
    let (crashed, mut facts) = (state.crashed_trees(), Vec::new());
    // Git locks the run's branch and refs before the first snapshot puts its tree in the log.
    if state.has_crashed() && !state.trees.contains_key(&ScopeId::ROOT) {
        workspace.tree(ScopeId::ROOT).lock().await.remove_stale_locks();
    }
    for &id in state.trees.keys().filter(|&&id| state.has_use_for(id)) {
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
            // What a person has edited is the run's from now on, and the next crash must not undo it.
            facts.extend(tree.snapshot().await);
        }
    }
    Ok(facts)
}

/// Removes the worktrees and the branch of a run that was refused after they had been made.
pub(super) async fn discard(workspace: Option<&Workspace>) {
    if let Some(workspace) = workspace {
        let _ = workspace.remove_worktrees().await;
        let _ = workspace.remove_refs().await;
    }
}
