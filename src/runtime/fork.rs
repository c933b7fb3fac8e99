//! Checks a request to fork: to start a new run from any record of another.

use std::path::PathBuf;
use std::sync::Arc;

use crate::config::BadInput;
use crate::git::Workspace;
use crate::lang::inputs;
use crate::machine::{HalfDone, Resumption, State};
use crate::model::{
    Event, ForkOrigin, Pipeline, RunId, ScopeId, Settings, Setup, Steering, TreeRecord, Values,
    WorkspaceLayout, text, value_text,
};
use crate::report::{ForkPosition, ForkPositionFinder};
use crate::runtime::builder::{ForkPoint, RunSource, RunSpec, build_run};
use crate::runtime::load::{self, LoadedPipeline, runnable};
use crate::runtime::open::{check_arguments, checked_inputs, new_id, recompile, would_end_again};
use crate::runtime::options::updated_settings;
use crate::runtime::wiring::config_of;
use crate::runtime::workspace_setup::{canonical_home, git_for, inherit_repositories, plan_layout};
use crate::runtime::{Engine, Error, History, Options, Run, answers};
use crate::store::RunFolder;

pub(crate) struct ForkOptions {
    /// Where to fork: a record's number, `NODE`, or `NODE:AGENT_TURN`.
    pub at: String,
    /// An edited pipeline to continue with.
    pub pipeline: Option<PathBuf>,
    /// A message for the agent that is working at that record.
    pub message: Option<String>,
}

/// Opens a new run whose log starts with the records of the run `name`, up to `fork_options.at`.
pub(super) async fn fork(
    engine: &Engine,
    name: &str,
    fork_options: &ForkOptions,
    options: &Options,
) -> Result<Run, Error> {
    let history = engine.history()?;
    let (from, mut finder) =
        (history.find_top_level(name)?, ForkPositionFinder::new(&fork_options.at));
    let (whole_run, _) = history.fold(&from, |record| finder.add(record))?;
    let ForkPosition { seq: turn, scope, cli_agents } =
        finder.finish().map_err(|(message, fix)| {
            BadInput::new(
                format!("--at: {message}"),
                fix.unwrap_or_else(|| format!("`orchestra log {from}` lists its turns")),
            )
        })?;
    let worktree_path = format!("worktrees/{from}");
    let (mut old_path, mut has_agent_seen_worktree) = (worktree_path.clone(), false);
    let (mut state, head) = history.fold_up_to(&from, turn, |record| {
        if let Event::RunStarted(setup) = &record.event
            && let Some(layout) = &setup.in_place
        {
            old_path = layout.path(ScopeId::ROOT).display().to_string();
        }
        if let Event::TurnBegun { so_far: it, .. } | Event::AgentTurn(it) = &record.event {
            has_agent_seen_worktree |= it.messages.iter().any(|message| {
                message.content.contains(&old_path) || message.content.contains(&worktree_path)
            });
        }
    })?;
    let is_changed = !options.inputs.is_empty() || fork_options.pipeline.is_some();
    check_fork_point(&from, turn, &state, options, is_changed)?;

    let mut setup = Setup::clone(&state.setup);
    let mut pipeline = recompile(&setup, engine.catalog(&config_of(&setup.settings)?)?)?;
    let mut settings = updated_settings(engine, &state, &pipeline, options)?;
    // Disable the parent's `--answer` for a gate that has a new one, or the old would be used first.
    for (gate, _) in settings.answers.iter_mut().take(state.settings.answers.len()) {
        if options.answers.iter().any(|(new_gate, _)| new_gate == gate) {
            gate.clear();
        }
    }
    let mut context = inputs::context_of(&options.inputs);
    if let Some(file) = &fork_options.pipeline {
        let edited = load::compile_file(
            engine,
            file,
            options.config.as_deref(),
            Some(config_of(&settings)?),
        )?;
        engine.require_trust_to_fork(&edited, options)?;
        (pipeline, context) =
            apply_edited_pipeline(edited, &pipeline, &state, options, &mut setup, &settings)?;
    }
    answers::check_given(&pipeline, &options.answers)?;
    let argument_warnings = check_arguments(&pipeline, options)?;
    setup.context.extend(context.clone());

    let (id, mut notices, mut facts) = (new_id(), Vec::new(), Vec::new());
    if let Some(layout) = &mut setup.in_place {
        facts.extend(start_from_user_folder(Arc::make_mut(layout), &mut state, &whole_run)?);
    }
    if state.setup.layout().is_some() || options.worktree == Some(true) || options.base.is_some() {
        setup.workspace =
            plan_layout(engine, &id, &setup, &pipeline, &settings, options, &mut notices).await?;
        setup.in_place = None;
    }
    inherit_repositories(&mut setup, &canonical_home(engine)?, &from);
    notices.extend(unrestored_warnings(&state, &setup, &cli_agents, is_changed));
    if state.settings.remote.is_none() {
        notices.extend(unsaved_file_warnings(&history, &from, &state).await);
    }
    notices.extend(argument_warnings);

    // For a remote run, the worker that fetches the files tells the agents where they are.
    if has_agent_seen_worktree
        && state.settings.remote.is_none()
        && let (Some(old), Some(new)) = (state.setup.layout(), &setup.workspace)
    {
        facts.extend(moved_files_messages(&state, old, new));
    }
    if let Some(text) = &fork_options.message {
        facts.push(steering_event(scope, text.clone()));
    }
    let resumption = Box::new(Resumption { context, facts, ..Resumption::default() });
    let origin = ForkOrigin { from, at: turn, setup: Arc::new(setup), only: None };
    let point = Box::new(ForkPoint { store: history.store, state, head, origin });
    let source = RunSource::Fork { id, point, resumption };
    build_run(engine, RunSpec { pipeline, settings, inputs: &options.inputs, notices, source })
        .await
}

/// Makes a layout in the user's folder fit for a worktree, which needs a snapshot and a commit to
/// start from. Returns the event to record if the fork point comes before the first snapshot.
fn start_from_user_folder(
    layout: &mut WorkspaceLayout,
    state: &mut State,
    whole_run: &State,
) -> Result<Option<Event>, BadInput> {
    let Some(TreeRecord { first, .. }) = whole_run.trees.get(&ScopeId::ROOT) else {
        return Err(BadInput::new("the run has no snapshot to fork from", "start a new run"));
    };
    for repo in layout.repos.iter_mut().filter(|repo| repo.base.is_empty()) {
        repo.base = first.get(&repo.name).map(|it| it.head.clone()).unwrap_or_default();
    }
    if state.trees.contains_key(&ScopeId::ROOT) {
        return Ok(None);
    }
    state.trees.insert(ScopeId::ROOT, TreeRecord::after(None, first));
    Ok(Some(Event::Snapshot { tree: ScopeId::ROOT, repos: first.clone(), by: None }))
}

/// Refuses a fork that would have nothing to do, or whose workspace options contradict its parent.
fn check_fork_point(
    from: &RunId,
    turn: u64,
    state: &State,
    options: &Options,
    is_changed: bool,
) -> Result<(), BadInput> {
    if would_end_again(state, is_changed) {
        let message =
            format!("run {from} had ended by turn {turn}, so a fork would have nothing to do");
        return Err(BadInput::new(message, "choose an earlier turn, or a node to run again"));
    } else if state.settings.remote.is_some()
        && state.setup.workspace.is_none()
        && (options.worktree == Some(true) || options.base.is_some())
    {
        return Err(BadInput::new(
            format!("run {from} had no files on its workers, so its fork has none"),
            "leave out `--workspace` and `--base`",
        ));
    } else if state.setup.layout().is_some()
        && (options.worktree == Some(false) || options.base.is_some())
    {
        let message =
            format!("a fork of run {from} starts in a new worktree, from that turn's commits");
        return Err(BadInput::new(message, "leave out `--workspace` and `--base`"));
    }
    Ok(())
}

/// Steering messages that tell each agent in mid-conversation where its worktree has moved to.
pub(crate) fn moved_files_messages(
    state: &State,
    old: &WorkspaceLayout,
    new: &WorkspaceLayout,
) -> Vec<Event> {
    let messages = state.steps_in_conversation().map(|(step, _)| {
        let [old, new] =
            [old, new].map(|it| it.path(state.tree_of(step.scope)).display().to_string());
        steering_event(
            Some(step.scope),
            format!("Your files have moved: wherever a path above has {old}, it is now {new}."),
        )
    });
    messages.collect()
}

fn steering_event(scope: Option<ScopeId>, text: String) -> Event {
    let scope = scope.filter(|&scope| scope != ScopeId::ROOT);
    Event::Steered(Steering { id: fastrand::u32(..), text, scope, is_for_any_model: true })
}

/// Warnings about the parent run's files that no snapshot holds.
async fn unsaved_file_warnings(history: &History, run: &RunId, state: &State) -> Vec<String> {
    let mut worktree_files = Vec::new();
    if let Some(layout) = state.setup.workspace.clone() {
        let tree = Workspace::open(run, layout, git_for(run, state), state.trees.clone())
            .tree(ScopeId::ROOT);
        worktree_files = tree.lock().await.omitted_from_fork().await.unwrap_or_default();
    }
    let run_folder_files =
        RunFolder::new(history.store.folder_of(run), Default::default()).step_file_names();
    let kinds = [
        ("ignored files and nested repositories", worktree_files),
        ("files in $ORCHESTRA_RUN_DIR", run_folder_files),
    ];
    let kinds = kinds.into_iter().filter(|(_, names)| !names.is_empty());
    kinds
        .map(|(what, names)| {
            format!("{what} are not restored: {}", text::one_line(&names.join(", "), 200))
        })
        .collect()
}

/// Puts the edited sources in `setup`. Returns the edited pipeline, and the context keys that it and
/// the new inputs change.
fn apply_edited_pipeline(
    LoadedPipeline { source, compiled, discovery, .. }: LoadedPipeline,
    before: &Pipeline,
    state: &State,
    options: &Options,
    setup: &mut Setup,
    settings: &Settings,
) -> Result<(Pipeline, Values), BadInput> {
    let (pipeline, _) = runnable(compiled)?;
    for (file, id, has_begun) in state.current_nodes() {
        let kind_in = |pipeline: &Pipeline| {
            let part = if file.is_empty() { Some(pipeline) } else { pipeline.children.get(file) };
            part?.node(id.as_str()).map(|node| (node.node_type(), node.for_each.is_some()))
        };
        let what = match kind_in(&pipeline) {
            None => "has no such node",
            kind if has_begun && kind != kind_in(before) => "makes it another type of step",
            _ => continue,
        };
        let message = format!("at that turn the run is at `{id}`, and {} {what}", source.name);
        return Err(BadInput::new(message, "fork at an earlier turn"));
    }
    let run_inputs = state
        .scope_data()
        .context
        .under("inputs.")
        .map(|(key, value)| (key.to_owned(), value.clone()));
    let mut context = context_after_edit(
        [before, &pipeline],
        &run_inputs.collect(),
        &options.inputs,
        settings.simulate,
    )?;
    context.retain(|key, value| setup.context.get(key) != Some(value));
    context.extend(inputs::context_of(&options.inputs));
    (setup.source, setup.files) = (source, discovery.recorded.files);
    setup.settings = Arc::new(settings.clone());
    Ok((pipeline, context))
}

/// The edited pipeline's first context, from the inputs among `earlier` and those that are `new`. An
/// input that was left at its default takes the new default.
pub(crate) fn context_after_edit(
    [before, edited]: [&Pipeline; 2],
    earlier: &Values,
    new: &inputs::Inputs,
    simulate: bool,
) -> Result<Values, BadInput> {
    let is_default = |name: &str, value: &str| {
        before.inputs.iter().any(|it| it.name == name && it.default.as_deref() == Some(value))
    };
    let given = earlier.iter().filter_map(|(key, value)| {
        let (name, value) = (key.strip_prefix("inputs.")?, value_text(value));
        (!is_default(name, &value)).then(|| (name.to_owned(), value.into_owned()))
    });
    let given = checked_inputs(edited, &given.chain(new.clone()).collect(), simulate)?;
    inputs::initial_context(edited, &given, simulate)
        .map_err(|fault| BadInput::bare(fault.within("the goal").message))
}

/// Warnings about the state that a fork cannot restore.
fn unrestored_warnings(
    state: &State,
    setup: &Setup,
    cli_agents: &[String],
    is_changed: bool,
) -> Vec<String> {
    let mut notices = Vec::new();
    if !state.settings.simulate {
        notices.extend(unrestored_files_warning(state, setup));
    }
    for HalfDone { step, .. } in state.half_done_steps() {
        notices.push(format!(
            "`{step}` was running at that turn, and runs again on files that may hold some of its \
             edits; to avoid that, fork before it began"
        ));
    }
    for (step, open) in state.steps_in_conversation() {
        if let Some(session) = open.and_then(|it| it.turn.agent_state.session.as_ref()) {
            notices.push(format!("`{step}` was in the middle of a run of {}, whose inner turns are not restored: it gets its prompt again, in a new session", session.agent));
        } else if is_changed {
            notices.push(format!(
                "`{step}` continues with the prompt that it had; for a new one, fork with `--at {}`",
                step.name()
            ));
        }
    }
    notices.extend(cli_agents.iter().map(|agent| {
        format!("the sessions of {agent} are not restored: a step that continues one gets a transcript of its prompts and replies")
    }));
    notices
}

fn unrestored_files_warning(state: &State, setup: &Setup) -> Option<String> {
    const NO_WORKTREE: &str = "the run had no worktree, so its files and commits are not restored";
    match (state.setup.layout(), &setup.workspace) {
        (Some(_), _) if state.trees.values().any(|tree| tree.is_behind) => Some(
            "a snapshot had failed by that turn, so the files are those of the last one that was \
             taken"
                .to_owned(),
        ),
        (Some(_), _) => None,
        (None, Some(_)) => {
            Some(format!("{NO_WORKTREE}: the fork's worktree starts from your last commit"))
        }
        (None, None) if state.settings.remote.is_some() => None,
        (None, None) => Some(format!(
            "{NO_WORKTREE}: the fork works in {} as it is now",
            setup.workdir.display()
        )),
    }
}
