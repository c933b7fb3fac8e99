//! A new run from any turn of another.

use std::path::PathBuf;
use std::sync::Arc;

use super::cleanup::git_for;
use super::journal::Journal;
use super::load::{Found, runnable};
use super::open::{checked_inputs, has_an_end, hold, new_id, recompile, unused_inputs};
use super::wiring::{config_of, secrets_in};
use super::worksite::{Whereabouts, discard};
use super::{Engine, Error, History, Options, Run, answers, now};
use crate::config::BadInput;
use crate::lang::inputs;
use crate::machine::{Input, Resumption, State};
use crate::model::{
    Event, Layout, Origin, Pipeline, RunId, ScopeId, Settings, Setup, Steering, Values, text,
    value_text,
};
use crate::store::RunFolder;
use crate::view::{Cut, CutFinder};
use crate::workspace::Workspace;

pub(crate) struct Departure {
    /// A turn's number, `NODE`, or `NODE:AGENT_TURN`.
    pub at: String,
    pub pipeline: Option<PathBuf>,
    pub message: Option<String>,
}

impl Engine {
    pub async fn fork(
        &self,
        name: &str,
        departure: &Departure,
        options: &Options,
    ) -> Result<Run, Error> {
        self.served_as_in(options.config.as_deref())?.fork_here(name, departure, options).await
    }

    async fn fork_here(
        &self,
        name: &str,
        departure: &Departure,
        options: &Options,
    ) -> Result<Run, Error> {
        let history = self.history()?;
        let (from, mut finder) = (history.find_whole(name)?, CutFinder::new(&departure.at));
        history.fold(&from, |turn| finder.see(turn))?;
        let Cut { turn, scope, cli_agents } = finder.found().map_err(|(message, fix)| {
            BadInput::new(
                format!("--at: {message}"),
                fix.unwrap_or_else(|| format!("`orchestra log {from}` lists its turns")),
            )
        })?;
        let (own_folder, mut has_seen_its_path) = (format!("worktrees/{from}"), false);
        let (state, head) = history.fold_up_to(&from, turn, |turn| {
            if let Event::TurnBegun { so_far: it, .. } | Event::AgentTurn(it) = &turn.event {
                has_seen_its_path |=
                    it.messages.iter().any(|message| message.content.contains(&own_folder));
            }
        })?;
        let is_changed = !options.inputs.is_empty() || departure.pipeline.is_some();
        if has_an_end(&state, is_changed) {
            let message =
                format!("run {from} had ended by turn {turn}, so a fork would have nothing to do");
            return Err(
                BadInput::new(message, "choose an earlier turn, or a node to run again").into()
            );
        } else if state.settings.remote.is_some()
            && state.setup.workspace.is_none()
            && (options.worktree == Some(true) || options.base.is_some())
        {
            return Err(BadInput::new(
                format!("run {from} had no files on its workers, so its fork has none"),
                "leave out `--workspace` and `--base`",
            )
            .into());
        } else if state.setup.workspace.is_some()
            && (options.worktree == Some(false) || options.base.is_some())
        {
            let message =
                format!("a fork of run {from} starts in a new worktree, from that turn's commits");
            return Err(BadInput::new(message, "leave out `--workspace` and `--base`").into());
        }

        let mut setup = Setup::clone(&state.setup);
        let mut pipeline = recompile(&setup, self.catalog(&config_of(&setup.settings)?)?)?;
        let mut settings = self.resettle(&state, &pipeline, options)?;
        // Or the first run's answer would be taken before the new one.
        let earlier = settings.answers.iter_mut().take(state.settings.answers.len());
        earlier
            .filter(|it| options.answers.iter().any(|new| new.0 == it.0))
            .for_each(|it| it.0.clear());
        let mut context = inputs::context_of(&options.inputs);
        if let Some(file) = &departure.pipeline {
            let edited =
                self.compile_under(file, options.config.as_deref(), Some(config_of(&settings)?))?;
            (pipeline, context) =
                adopt_edit(edited, &pipeline, &state, options, (&mut setup, &settings))?;
        }
        answers::check_given(&pipeline, &options.answers)?;
        setup.context.extend(context.clone());

        let (id, mut notices) = (new_id(), Vec::new());
        if state.setup.workspace.is_some()
            || options.worktree == Some(true)
            || options.base.is_some()
        {
            setup.workspace =
                self.lay_out(&id, &setup, (&pipeline, &settings, options), &mut notices).await?;
        }
        notices.extend(unrestored(&state, &setup, &cli_agents, is_changed));
        if state.settings.remote.is_none() {
            notices.extend(left_behind(&history, &from, &state).await);
        }
        let mut wiring = self
            .wire(
                &id,
                pipeline,
                &mut settings,
                Whereabouts { setup: &setup, state: Some(&state) },
                true,
            )
            .await?;
        wiring
            .notices
            .splice(0..0, notices.into_iter().chain(unused_inputs(&wiring.pipeline, options)));
        wiring.notices.extend(secrets_in(&wiring.redactor, options.inputs.values()));
        if let Some(workspace) = wiring.crew.workspace()
            && let Err(error) = restore(workspace, &state).await
        {
            discard(Some(workspace)).await;
            return Err(BadInput::from(error).into());
        }

        let layouts = state.setup.workspace.as_deref().zip(setup.workspace.as_deref());
        // The worker that takes it up says where the files are.
        let layouts = layouts.filter(|_| has_seen_its_path && state.settings.remote.is_none());
        let moved = layouts.into_iter().flat_map(|(old, new)| news_of_a_move(&state, old, new));
        let facts =
            moved.chain(departure.message.clone().map(|text| said_to(scope, text))).collect();
        let settings = (settings != *state.settings).then_some(settings);
        let resumption = Resumption { settings, context, facts, ..Resumption::default() };
        let lock = hold(&history.store, &id)?;
        let project = match state.settings.remote {
            Some(_) => self.project(),
            None => crate::config::files::project(&setup.workdir).display().to_string(),
        };
        let mut journal = Journal::after(history.store, lock, id, project, (state, head.shared()));
        journal.redactor = wiring.redactor.clone();
        journal.add(
            now(),
            Event::RunForked(Arc::new(Origin {
                from,
                at: turn,
                setup: Arc::new(setup),
                only: None,
            })),
        )?;
        Ok(Run::new(journal, wiring, Input::Resume(Box::new(resumption))))
    }
}

/// For each agent that is in the middle of a conversation.
pub(super) fn news_of_a_move(state: &State, old: &Layout, new: &Layout) -> Vec<Event> {
    let news = state.conversing().map(|(step, _)| {
        let [old, new] =
            [old, new].map(|it| it.path(state.tree_of(step.scope)).display().to_string());
        said_to(
            Some(step.scope),
            format!("Your files have moved: wherever a path above has {old}, it is now {new}."),
        )
    });
    news.collect()
}

fn said_to(scope: Option<ScopeId>, text: String) -> Event {
    let scope = scope.filter(|&scope| scope != ScopeId::ROOT);
    Event::Steered(Steering { id: fastrand::u32(..), text, scope, is_for_any_model: true })
}

async fn restore(workspace: &Workspace, state: &State) -> Result<(), crate::workspace::Error> {
    for &id in state.trees.keys() {
        workspace.tree(id).lock().await.pin().await?;
    }
    workspace.tree(ScopeId::ROOT).lock().await.make(None, &[]).await.map(drop)
}

/// The first run's files that no snapshot holds.
async fn left_behind(history: &History, run: &RunId, state: &State) -> Vec<String> {
    let mut in_the_tree = Vec::new();
    if let Some(layout) = state.setup.workspace.clone() {
        let tree = Workspace::open(run, layout, git_for(run, state), []).tree(ScopeId::ROOT);
        in_the_tree = tree.lock().await.left_out().await.unwrap_or_default();
    }
    let in_the_folder =
        RunFolder::new(history.store.folder_of(run), Default::default()).files_of_steps();
    let kinds = [
        ("ignored files and nested repositories", in_the_tree),
        ("files in $ORCHESTRA_RUN_DIR", in_the_folder),
    ];
    let kinds = kinds.into_iter().filter(|(_, names)| !names.is_empty());
    kinds
        .map(|(what, names)| {
            format!("{what} are not restored: {}", text::one_line(&names.join(", "), 200))
        })
        .collect()
}

/// The edited pipeline, and the context keys that it and the new inputs change.
fn adopt_edit(
    Found { source, compiled, discovery, .. }: Found,
    before: &Pipeline,
    state: &State,
    options: &Options,
    (setup, settings): (&mut Setup, &Settings),
) -> Result<(Pipeline, Values), BadInput> {
    let (pipeline, _) = runnable(compiled)?;
    for (file, id, has_begun) in state.footholds() {
        let kind_in = |pipeline: &Pipeline| {
            let part = if file.is_empty() { Some(pipeline) } else { pipeline.children.get(file) };
            part?.node(id.as_str()).map(|node| (node.kind, node.for_each.is_some()))
        };
        let what = match kind_in(&pipeline) {
            None => "has no such node",
            kind if has_begun && kind != kind_in(before) => "makes it another type of step",
            _ => continue,
        };
        let message = format!("at that turn the run is at `{id}`, and {} {what}", source.name);
        return Err(BadInput::new(message, "fork at an earlier turn"));
    }
    let of_the_run = state
        .position()
        .context
        .under("inputs.")
        .map(|(key, value)| (key.to_owned(), value.clone()));
    let mut context = context_after_an_edit(
        [before, &pipeline],
        &of_the_run.collect(),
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
pub(super) fn context_after_an_edit(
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

/// What a fork cannot bring back.
fn unrestored(
    state: &State,
    setup: &Setup,
    cli_agents: &[String],
    is_changed: bool,
) -> Vec<String> {
    let mut notices = Vec::new();
    notices.extend(match (&state.setup.workspace, &setup.workspace) {
        _ if state.settings.simulate => None,
        (Some(_), _) => state.trees.values().any(|it| it.is_behind).then(|| {
            "a snapshot had failed by that turn, so the files are those of the last one that was taken".to_owned()
        }),
        (None, Some(_)) => Some("the run had no worktree, so its files and commits are not restored: the fork's worktree starts from your last commit".to_owned()),
        (None, None) if state.settings.remote.is_some() => None,
        (None, None) => Some(format!(
            "the run had no worktree, so its files and commits are not restored: the fork works in {} as it is now",
            setup.workdir.display()
        )),
    });
    for (step, open) in state.conversing() {
        if let Some(session) = open.and_then(|it| it.turn.agent_state.session.as_ref()) {
            notices.push(format!("`{step}` was in the middle of a run of {}, whose inner turns are not restored: it gets its prompt again, in a new session", session.agent));
        } else if is_changed {
            notices.push(format!(
                "`{step}` goes on with the prompt that it had; for a new one, fork with `--at {}`",
                step.name()
            ));
        }
    }
    notices.extend(cli_agents.iter().map(|agent| {
        format!("the sessions of {agent} are not restored: a step that goes on with one gets a transcript of its prompts and replies")
    }));
    notices
}
