//! Starts or resumes a run. Everything that can be refused is, before anything is written.

use std::path::Path;
use std::sync::Arc;

use super::journal::Journal;
use super::load::{Found, runnable};
use super::wiring::{config_of, secrets_in};
use super::worksite::{Whereabouts, take_up};
use super::{Engine, Error, Options, Run, answers, now};
use crate::backend::Script;
use crate::config::{BadInput, Discovery, Loaded, Recorded};
use crate::lang::{self, Catalog, inputs};
use crate::machine::{Input, Recovery, Resumption, State, recovery};
use crate::model::{
    FaultKind, NodeId, PauseKind, Pipeline, RunId, RunStatus, Settings, Setup, SourceFile, text,
};
use crate::process;
use crate::store::{RunLock, Store};

/// After so many, the work is taken for their cause, and a person must resume the run.
pub(super) const MOST_FRUITLESS_DEATHS: u32 = 5;

impl Engine {
    pub async fn start(&self, target: &Path, options: &Options) -> Result<Run, Error> {
        let found = self.compile(target, options.config.as_deref())?;
        // A server could neither show nor stop a run in another store.
        let engine = match options.server {
            Some(_) => self.clone(),
            None => self.served_by(&found.loaded.config)?,
        };
        engine.start_found(found, target, options).await
    }

    pub async fn start_text(&self, text: &str, options: &Options) -> Result<Run, Error> {
        const NAME: &str = "submitted.dot";
        let text = text.trim_start_matches('\u{FEFF}').replace("\r\n", "\n");
        let found = self.compile_text(SourceFile { name: NAME.to_owned(), text })?;
        self.start_found(found, Path::new(NAME), options).await
    }

    pub(super) async fn start_found(
        &self,
        Found { source, compiled, loaded, discovery }: Found,
        target: &Path,
        options: &Options,
    ) -> Result<Run, Error> {
        let (pipeline, warnings) = runnable(compiled)?;
        answers::check_given(&pipeline, &options.answers)?;
        let given = checked_inputs(&pipeline, &options.inputs, options.simulate)?;
        let context =
            inputs::initial_context(&pipeline, &given, options.simulate).map_err(|fault| {
                BadInput::new(fault.within("the goal").message, "give it as NAME=VALUE")
            })?;
        let mut settings = Settings { simulate: options.simulate, ..Settings::default() };
        if options.remote {
            // First, so that nothing is pushed for a run that cannot be sent.
            self.line().await?;
            settings.remote = Some(self.temporal()?.task_queue);
        }
        adopt(&mut settings, &loaded)?;
        amend(&mut settings, options, &discovery)?;
        if self.staging.script.is_some() {
            settings.script = Some(SourceFile { name: "the test".to_owned(), text: String::new() });
        }
        if self.cwd.to_str().is_none() {
            return Err(BadInput::new("the current folder's name is not UTF-8", "rename it").into());
        }
        let stem = target.file_stem().unwrap_or_default().to_string_lossy();
        let mut setup = Setup {
            pipeline: pipeline.name_or_that_of(&stem),
            source,
            files: discovery.recorded.files,
            custom_types: self.extensions.handlers.keys().cloned().collect(),
            workdir: self.cwd.clone(),
            workspace: None,
            start: pipeline.start.clone(),
            context,
            settings: Arc::default(),
        };

        let id = new_id();
        let mut notices: Vec<_> =
            warnings.iter().map(|it| format!("{}:{}: {}", it.file, it.line, it.message)).collect();
        notices.extend(unused_inputs(&pipeline, options));
        setup.workspace =
            self.lay_out(&id, &setup, (&pipeline, &settings, options), &mut notices).await?;
        let mut wiring = self
            .wire(&id, pipeline, &mut settings, Whereabouts { setup: &setup, state: None }, true)
            .await?;
        wiring.notices.splice(0..0, notices);
        let texts = options.inputs.values().chain(setup.files.values()).chain([&setup.source.text]);
        wiring.notices.extend(secrets_in(&wiring.redactor, texts));
        setup.settings = Arc::new(settings);
        let store = self.open_store()?;
        let lock = hold(&store, &id)?;
        let journal = Journal::begin(
            store,
            lock,
            id,
            self.project(),
            wiring.redactor.clone(),
            (self.staging.clock.now(), setup),
        )?;
        Ok(Run::new(journal, wiring, Input::Advance))
    }

    /// `None` if the run has succeeded, and there is nothing to do.
    pub async fn resume(
        &self,
        name: &str,
        from: Option<&str>,
        options: &Options,
    ) -> Result<Option<Run>, Error> {
        let engine = self.served_as_in(options.config.as_deref())?;
        engine.go_on(engine.history()?.take(name)?, from, options).await
    }

    /// Resumes a server's own run, if it still only waits for that server. That is judged under the
    /// run's lock, so a run that has just been cancelled stays so.
    pub async fn pick_up(&self, run: &RunId, server: &str) -> Result<Option<Run>, Error> {
        let journal = self.history()?.take(&run.0)?;
        if !is_due(&journal.state) || journal.state.settings.server.as_deref() != Some(server) {
            return Ok(None);
        }
        let deaths = journal.state.fruitless_deaths + u32::from(journal.state.stop.is_none());
        if deaths >= MOST_FRUITLESS_DEATHS {
            let message = format!("{deaths} servers in a row have stopped on the same work");
            return Err(
                BadInput::new(message, format!("to try again: orchestra resume {run}")).into()
            );
        }
        let options = Options { server: Some(server.to_owned()), ..Options::default() };
        self.go_on(journal, None, &options).await
    }

    pub(super) async fn go_on(
        &self,
        mut journal: Journal,
        from: Option<&str>,
        options: &Options,
    ) -> Result<Option<Run>, Error> {
        let state = &journal.state;
        let answer = options.answer.clone();
        if answer.as_ref().is_some_and(|it| state.round_of(&it.step) != Some(it.round)) {
            return Err(answers::too_late().into());
        }
        let answer = answer.map(|it| (it.step, it.answer));
        if from.is_none() && has_an_end(state, !options.inputs.is_empty()) {
            return match state.stop.as_ref().and_then(|stop| stop.failure.as_ref()) {
                None => Ok(None),
                Some(failure) => Err(Error::from(BadInput::new(
                    format!(
                        "run {} ended at `{}`, and would only end there again",
                        journal.run, failure.node
                    ),
                    format!("choose where to go on: orchestra resume {} --from NODE", journal.run),
                ))),
            };
        }
        let pipeline = recompile(&state.setup, self.catalog(&config_of(&state.setup.settings)?)?)?;
        answers::check_given(&pipeline, &options.answers)?;
        let from = from.map(|node| node_of(&pipeline, node)).transpose()?;
        let mut settings = self.resettle(state, &pipeline, options)?;
        // First, because it would end the MCP servers that are about to start.
        if state.has_crashed() {
            end_leftovers(&journal.run).await?;
        }
        let whereabouts = Whereabouts { setup: &state.setup, state: Some(state) };
        let mut wiring =
            self.wire(&journal.run, pipeline, &mut settings, whereabouts, false).await?;
        wiring.notices.extend(secrets_in(&wiring.redactor, options.inputs.values()));
        wiring.notices.extend(unused_inputs(&wiring.pipeline, options));
        // Last, so that nothing is refused once the files have been changed.
        let facts = match wiring.crew.workspace().filter(|_| self.post.is_none()) {
            Some(workspace) => take_up(workspace, state, &mut wiring.notices).await?,
            None => Vec::new(),
        };

        let settings = (settings != *state.settings).then_some(settings);
        let resumption = Resumption {
            settings,
            context: inputs::context_of(&options.inputs),
            from,
            answer,
            facts,
        };
        journal.redactor = wiring.redactor.clone();
        Ok(Some(Run::new(journal, wiring, Input::Resume(Box::new(resumption)))))
    }

    /// The run's settings, with these options laid over them.
    pub(super) fn resettle(
        &self,
        state: &State,
        pipeline: &Pipeline,
        options: &Options,
    ) -> Result<Settings, BadInput> {
        if state.setup.workspace.is_none()
            && state.settings.remote.is_none()
            && !state.setup.workdir.is_dir()
        {
            let message = format!("the run's folder {} is gone", state.setup.workdir.display());
            return Err(BadInput::new(message, "put it back, or start a new run"));
        }
        let mut settings = Settings::clone(&state.settings);
        if options.config.is_some() {
            adopt(&mut settings, &self.configure(options.config.as_deref(), None)?)?;
        }
        let recorded =
            Loaded { config: config_of(&settings)?, folder: None, env_files: Vec::new() };
        amend(
            &mut settings,
            options,
            &Discovery::new(None, &recorded, &self.home, Catalog::default()),
        )?;
        if let Some(limit) = options.max_visits {
            raise_visits(&mut settings, state, pipeline, limit);
        }
        Ok(settings)
    }
}

/// Whether it only waits for a process to go on with it.
pub(super) fn is_due(state: &State) -> bool {
    state.stop.as_ref().is_none_or(|stop| match stop.pause_kind() {
        Some(PauseKind::Answer) => state.answer_deadline().is_some_and(|it| it <= now()),
        Some(kind) => matches!(kind, PauseKind::Queue | PauseKind::Timer | PauseKind::Items),
        None => stop.status == RunStatus::Interrupted,
    })
}

pub(super) fn new_id() -> RunId {
    RunId(std::iter::repeat_with(|| fastrand::digit(16)).take(12).collect())
}

pub(super) fn hold(store: &Store, run: &RunId) -> Result<RunLock, Error> {
    store.hold(run)?.ok_or_else(|| Error::Held(run.clone()))
}

/// Whether going on would only come to the same end again.
pub(super) fn has_an_end(state: &State, is_changed: bool) -> bool {
    recovery(state, is_changed) == Recovery::Nothing
}

pub(super) async fn end_leftovers(run: &RunId) -> Result<(), BadInput> {
    process::end_leftovers(run).await.map_err(|error| {
        BadInput::new(
            format!("a command of run {run} is still working: {error}"),
            "end it, then try again",
        )
    })
}

pub(super) fn checked_inputs(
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

/// A misspelt input would otherwise leave its default in force, unnoticed.
pub(super) fn unused_inputs(pipeline: &Pipeline, options: &Options) -> Vec<String> {
    let uses = std::cell::LazyCell::new(|| inputs::uses(pipeline));
    let declared = || pipeline.inputs.iter().map(|input| input.name.as_str());
    let unused = options.inputs.keys().filter(|name| {
        *name != "goal" && declared().all(|it| it != *name) && !uses.contains_key(*name)
    });
    let notices = unused.map(|name| {
        let hint = text::did_you_mean(name, declared()).map(|hint| format!("; {hint}"));
        format!("the pipeline does not use the input `{name}`{}", hint.unwrap_or_default())
    });
    notices.collect()
}

fn adopt(settings: &mut Settings, loaded: &Loaded) -> Result<(), BadInput> {
    settings.config = serde_json::to_value(&loaded.config)
        .map_err(|error| BadInput::bare(format!("cannot record the configuration: {error}")))?;
    settings.env_files.clone_from(&loaded.env_files);
    Ok(())
}

fn amend(
    settings: &mut Settings,
    options: &Options,
    discovery: &Discovery,
) -> Result<(), BadInput> {
    settings.model = options.model.or(&settings.model);
    settings.budget = options.budget.or(settings.budget);
    settings.answers.extend(options.answers.iter().cloned());
    settings.auto_approve |= options.auto_approve;
    settings.server = options.server.clone().filter(|_| settings.remote.is_none());
    settings.max_visits = options.max_visits.or(settings.max_visits);
    settings.continue_on_failure =
        options.continue_on_failure.unwrap_or(settings.continue_on_failure);
    if let Some(name) = &options.script {
        settings.script = Some(Script::find(name, discovery)?);
    }
    Ok(())
}

/// After a `loop_limit`, `--max-visits` is there to let the run go on: it lifts even that node's own
/// limit, and lowers no other's.
fn raise_visits(settings: &mut Settings, state: &State, pipeline: &Pipeline, limit: u32) {
    let failure = state.stop.as_ref().and_then(|stop| stop.failure.as_ref());
    let Some(failure) = failure.filter(|failure| failure.fault.kind == FaultKind::LoopLimit) else {
        return;
    };
    settings.raised_visits.insert(failure.node.clone(), limit);
    let before = state.settings.max_visits.unwrap_or(pipeline.max_visits);
    if before == 0 || (1..=before).contains(&limit) {
        settings.max_visits = state.settings.max_visits;
    }
}

/// From the record alone, so that an edit since then changes nothing.
pub(super) fn recompile(setup: &Setup, catalog: Catalog) -> Result<Pipeline, BadInput> {
    let mut recorded = Recorded { files: setup.files.clone(), catalog };
    let (pipeline, _) = runnable(lang::compile(&setup.source, &mut recorded))?;
    // Without its handler, a node would be taken for an LLM step.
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
