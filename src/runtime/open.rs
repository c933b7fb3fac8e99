//! Checks a request to start or resume a run. All checks come before the first write.

use std::path::Path;
use std::sync::Arc;

use crate::config::{BadInput, RecordedFiles};
use crate::lang::{self, Catalog, arguments, inputs};
use crate::machine::{Recovery, Resumption, State, recovery};
use crate::model::{NodeId, PauseKind, Pipeline, RunId, RunStatus, Settings, Setup, text};
use crate::process;
use crate::runtime::builder::{RunSource, RunSpec, build_run};
use crate::runtime::journal::Journal;
use crate::runtime::load::{LoadedPipeline, runnable};
use crate::runtime::options::{apply_options, record_config, updated_settings};
use crate::runtime::wiring::config_of;
use crate::runtime::workspace_setup::plan_layout;
use crate::runtime::{Engine, Error, Options, Run, answers, half_done, now, remote};
use crate::store::{RunLock, Store};

/// After this many crashes with no progress, assume that the step causes them, and stop resuming
/// automatically.
pub(crate) const MAX_CONSECUTIVE_CRASHES: u32 = 5;

/// Opens a new run of a compiled pipeline. `target` names the run if its graph has no name.
pub(crate) async fn start(
    engine: &Engine,
    LoadedPipeline { source, compiled, loaded, discovery, .. }: LoadedPipeline,
    target: &Path,
    options: &Options,
) -> Result<Run, Error> {
    let (pipeline, warnings) = runnable(compiled)?;
    answers::check_given(&pipeline, &options.answers)?;
    let argument_warnings = check_arguments(&pipeline, options)?;
    let given = checked_inputs(&pipeline, &options.inputs, options.simulate)?;
    let context =
        inputs::initial_context(&pipeline, &given, options.simulate).map_err(|fault| {
            BadInput::new(fault.within("the goal").message, "give it as NAME=VALUE")
        })?;
    let mut settings = Settings { simulate: options.simulate, ..Settings::default() };
    if options.remote {
        // Connect first, so that nothing is pushed for a run that cannot be submitted.
        remote::connect(engine).await?;
        settings.remote = Some(remote::temporal_settings(engine)?.task_queue);
    }
    record_config(&mut settings, &loaded)?;
    apply_options(&mut settings, options, &discovery)?;
    if let Some(script) = engine.environments.recorded_script() {
        settings.script = Some(script);
    }
    if engine.cwd.to_str().is_none() {
        return Err(BadInput::new("the current folder's name is not UTF-8", "rename it").into());
    }
    let stem = target.file_stem().unwrap_or_default().to_string_lossy();
    let mut setup = Setup {
        pipeline: pipeline.name_or(&stem),
        source,
        files: discovery.recorded.files,
        custom_types: engine.extensions.handlers.keys().cloned().collect(),
        workdir: engine.cwd.clone(),
        workspace: None,
        in_place: None,
        start: pipeline.start.clone(),
        context,
        settings: Arc::default(),
    };

    let id = new_id();
    let mut notices: Vec<_> =
        warnings.iter().map(|it| format!("{}:{}: {}", it.file, it.line, it.message)).collect();
    notices.extend(argument_warnings);
    setup.workspace =
        plan_layout(engine, &id, &setup, &pipeline, &settings, options, &mut notices).await?;
    let source = RunSource::New { id, setup: Box::new(setup) };
    build_run(engine, RunSpec { pipeline, settings, inputs: &options.inputs, notices, source })
        .await
}

/// Resumes a server's own run, if it still only waits for that server. The check is made under the
/// run's lock, so a run that has just been cancelled stays cancelled.
pub(super) async fn resume_queued(
    engine: &Engine,
    run: &RunId,
    server: &str,
) -> Result<Option<Run>, Error> {
    let journal = engine.history()?.lock(&run.0)?;
    if !is_ready_to_resume(&journal.state)
        || journal.state.settings.server.as_deref() != Some(server)
    {
        return Ok(None);
    }
    let crashes = journal.state.consecutive_crashes + u32::from(journal.state.stop.is_none());
    if crashes >= MAX_CONSECUTIVE_CRASHES {
        let message = format!("{crashes} servers in a row have stopped on the same work");
        return Err(BadInput::new(message, format!("to try again: orchestra resume {run}")).into());
    }
    let options = Options { server: Some(server.to_owned()), ..Options::default() };
    resume(engine, journal, None, &options).await
}

/// Reopens a locked run, at the node `from` if one is given. Returns `None` if it has succeeded.
pub(crate) async fn resume(
    engine: &Engine,
    journal: Journal,
    from: Option<&str>,
    options: &Options,
) -> Result<Option<Run>, Error> {
    let state = &journal.state;
    let answer = options.answer.clone();
    if answer.as_ref().is_some_and(|it| state.round_of(&it.step) != Some(it.round)) {
        return Err(answers::already_answered().into());
    }
    let answer = answer.map(|it| (it.step, it.answer));
    if from.is_none() && would_end_again(state, !options.inputs.is_empty()) {
        return match state.stop.as_ref().and_then(|stop| stop.failure.as_ref()) {
            None => Ok(None),
            Some(failure) => Err(Error::from(BadInput::new(
                format!(
                    "run {} ended at `{}`, and would only end there again",
                    journal.run, failure.node
                ),
                format!("choose where to continue: orchestra resume {} --from NODE", journal.run),
            ))),
        };
    }
    if from.is_none() {
        super::undo::refuse_if_undone(engine, &journal.run, journal.head.number)?;
    }
    let pipeline = recompile(&state.setup, engine.catalog(&config_of(&state.setup.settings)?)?)?;
    answers::check_given(&pipeline, &options.answers)?;
    let argument_warnings = check_arguments(&pipeline, options)?;
    let from = from.map(|node| node_of(&pipeline, node)).transpose()?;
    let settings = updated_settings(engine, state, &pipeline, options)?;
    remove_containers(&engine.home, &journal.run).await?;
    // End leftover processes before building the run, or its new MCP servers would be ended too.
    if state.has_crashed() {
        kill_leftovers(&journal.run).await?;
    }
    if !options.keep_edits {
        half_done::refuse_to_repeat(&journal.run, state, &pipeline).await?;
    }
    let context = inputs::context_of(&options.inputs);
    let resumption = Box::new(Resumption { context, from, answer, ..Resumption::default() });
    let source = RunSource::Resume { journal: Box::new(journal), resumption };
    let spec =
        RunSpec { pipeline, settings, inputs: &options.inputs, notices: argument_warnings, source };
    build_run(engine, spec).await.map(Some)
}

/// Returns true if the run needs no person, only a process to resume it.
pub(crate) fn is_ready_to_resume(state: &State) -> bool {
    state.stop.as_ref().is_none_or(|stop| match stop.pause_kind() {
        Some(PauseKind::Answer) => state.answer_deadline().is_some_and(|it| it <= now()),
        Some(kind) => matches!(kind, PauseKind::Queue | PauseKind::Timer | PauseKind::Items),
        None => stop.status == RunStatus::Interrupted,
    })
}

pub(crate) fn new_id() -> RunId {
    RunId(std::iter::repeat_with(|| fastrand::digit(16)).take(12).collect())
}

/// Locks the run, or fails if another process holds it.
pub(crate) fn lock_run(store: &Store, run: &RunId) -> Result<RunLock, Error> {
    store.try_lock(run)?.ok_or_else(|| Error::Locked(run.clone()))
}

/// Returns true if resuming would only reach the same end again. `is_changed` means that the run
/// has new inputs or an edited pipeline.
pub(crate) fn would_end_again(state: &State, is_changed: bool) -> bool {
    recovery(state, is_changed) == Recovery::Nothing
}

/// Removes the containers that a crashed run has left behind.
pub(crate) async fn remove_containers(home: &std::path::Path, run: &RunId) -> Result<(), BadInput> {
    process::remove_containers(home, run).await.map_err(|error| {
        BadInput::new(
            format!("a container of run {run} may still be working: {error}"),
            "start the container engine, then try again",
        )
    })
}

/// Ends the processes that a crashed run has left behind.
pub(crate) async fn kill_leftovers(run: &RunId) -> Result<(), BadInput> {
    process::kill_leftovers(run).await.map_err(|error| {
        BadInput::new(
            format!("a command of run {run} is still working: {error}"),
            "end it, then try again",
        )
    })
}

/// Refuses a missing input. A simulation gets a placeholder for it instead.
pub(crate) fn checked_inputs(
    pipeline: &Pipeline,
    given: &inputs::Inputs,
    simulate: bool,
) -> Result<inputs::Inputs, BadInput> {
    let (missing, mut given) = (inputs::missing(pipeline, given), given.clone());
    if !missing.is_empty() && !simulate {
        let arguments: Vec<_> = missing.iter().map(|name| format!("{name}=VALUE")).collect();
        let noun = if missing.len() == 1 { "input" } else { "inputs" };
        let message = format!("the pipeline needs the {noun} `{}`", missing.join("`, `"));
        return Err(BadInput::new(message, format!("add {} to the command", arguments.join(" "))));
    }
    given.extend(missing.into_iter().map(|name| (name.clone(), format!("<{name}>"))));
    Ok(given)
}

/// Refuses a `key=value` that nothing reads. Returns warnings.
pub(crate) fn check_arguments(
    pipeline: &Pipeline,
    options: &Options,
) -> Result<Vec<String>, BadInput> {
    arguments::check(pipeline, &options.inputs).map_err(|bad| BadInput::new(bad.message, bad.fix))
}

/// Compiles a run's pipeline from the sources in its log, so that later edits change nothing.
pub(crate) fn recompile(setup: &Setup, catalog: Catalog) -> Result<Pipeline, BadInput> {
    let mut recorded = RecordedFiles { files: setup.files.clone(), catalog };
    let (pipeline, _) = runnable(lang::compile_recorded(&setup.source, &mut recorded))?;
    // Without its handler, a node would be treated as an LLM step.
    match setup.custom_types.iter().find(|name| !recorded.catalog.types.contains(name)) {
        Some(name) => Err(BadInput::new(
            format!("the run needs a handler for `type={name}`"),
            "resume it with the program that started it",
        )),
        None => Ok(pipeline),
    }
}

fn node_of(pipeline: &Pipeline, id: &str) -> Result<NodeId, BadInput> {
    pipeline.node(id).map(|node| node.id.clone()).ok_or_else(|| BadInput::Plain {
        message: format!("the run's pipeline has no node `{id}`"),
        fix: text::did_you_mean(id, pipeline.ids()),
    })
}
