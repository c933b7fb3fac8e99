//! The options of `run`, `resume` and `fork`, and how they change a run's recorded settings.

use std::path::PathBuf;

use crate::config::{BadInput, Discovery, Loaded};
use crate::lang::Catalog;
use crate::lang::inputs::Inputs;
use crate::machine::State;
use crate::model::{AddressedAnswer, Answer, Budget, FaultKind, ModelChoice, Pipeline, Settings};
use crate::runtime::Engine;
use crate::runtime::wiring::{config_of, find_script};

/// The options of a run. A resumed or forked run keeps its setting for each one that is left unset.
#[derive(Default)]
pub(crate) struct Options {
    pub inputs: Inputs,
    pub model: ModelChoice,
    pub budget: Budget,
    pub max_visits: Option<u32>,
    pub continue_on_failure: Option<bool>,
    pub simulate: bool,
    pub script: Option<String>,
    pub config: Option<PathBuf>,
    pub answers: Vec<(String, Answer)>,
    pub auto_approve: bool,
    pub allow_unpushed: bool,
    /// The value of `--workspace`: true for a worktree, false for the current folder.
    pub worktree: Option<bool>,
    pub base: Option<String>,
    /// Resume after a crash even where an interrupted step's edits cannot be undone.
    pub keep_edits: bool,
    /// The answer that `orchestra answer` gives to an open question.
    pub answer: Option<AddressedAnswer>,
    /// The server that drives the run. Unlike the other options, it is cleared when left unset.
    pub server: Option<String>,
    /// Submit the new run to workers.
    pub remote: bool,
}

/// The settings of an existing run, overridden by `options`.
pub(super) fn updated_settings(
    engine: &Engine,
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
        record_config(&mut settings, &engine.configure(options.config.as_deref(), None)?)?;
    } else {
        super::secrets::restore_config(engine, &state.setup, &mut settings)?;
    }
    let recorded = Loaded {
        config: config_of(&settings)?,
        folder: None,
        env_files: Vec::new(),
        project: None,
    };
    apply_options(
        &mut settings,
        options,
        &Discovery::new(None, &recorded, &engine.home, Catalog::default()),
    )?;
    if let Some(limit) = options.max_visits {
        raise_visits(&mut settings, state, pipeline, limit);
    }
    Ok(settings)
}

/// Stores the configuration in the settings, so that a resumed run does not read the file again.
pub(super) fn record_config(settings: &mut Settings, loaded: &Loaded) -> Result<(), BadInput> {
    settings.config = serde_json::to_value(&loaded.config)
        .map_err(|error| BadInput::bare(format!("cannot record the configuration: {error}")))?;
    settings.env_files.clone_from(&loaded.env_files);
    Ok(())
}

pub(super) fn apply_options(
    settings: &mut Settings,
    options: &Options,
    discovery: &Discovery,
) -> Result<(), BadInput> {
    settings.model = options.model.or(&settings.model);
    settings.budget = options.budget.or(settings.budget);
    settings.answers.extend(options.answers.iter().cloned());
    settings.auto_approve |= options.auto_approve;
    settings.allow_unpushed |= options.allow_unpushed;
    settings.server = if settings.remote.is_none() { options.server.clone() } else { None };
    settings.max_visits = options.max_visits.or(settings.max_visits);
    settings.continue_on_failure =
        options.continue_on_failure.unwrap_or(settings.continue_on_failure);
    if let Some(name) = &options.script {
        settings.script = Some(find_script(name, discovery)?);
    }
    Ok(())
}

/// After a `loop_limit` failure, `--max-visits` is meant to let the run continue. It overrides the
/// failed node's own limit, and lowers no other node's.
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
