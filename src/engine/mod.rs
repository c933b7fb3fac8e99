//! Loads a pipeline, owns a run, and drives it. This is the only place where the parts are wired.

mod answers;
mod backends;
mod cleanup;
mod comparison;
mod copies;
mod delegates;
mod dispatch;
mod doctor;
mod driver;
mod explain;
mod fork;
mod history;
mod interviews;
mod journal;
mod load;
mod open;
mod pictures;
mod rehearsal;
mod remote;
mod replay;
mod run;
mod shift;
mod shipped;
#[cfg(test)]
mod tests;
mod watch;
mod wiring;
mod worker;
mod worksite;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

pub(crate) use answers::address;
pub(crate) use cleanup::{Cleaned, Cleanup, Removed};
pub(crate) use comparison::FileChanges;
pub(crate) use doctor::{Check, Health};
pub(crate) use driver::Observer;
pub(crate) use explain::{Explanation, Setting};
pub(crate) use fork::Departure;
pub(crate) use history::History;
pub(crate) use load::Found;
pub(crate) use pictures::View;
pub(crate) use replay::Replayed;
pub(crate) use run::{Finished, Run};
pub(crate) use watch::Watch;
pub(crate) use worker::Staffing;

use crate::backend::CodergenBackend;
use crate::config::{BadInput, Config, Services, files, load_services};
use crate::handler::{Handler, Staging, now};
use crate::human::Interviewer;
use crate::lang::inputs::Inputs;
use crate::lang::{Catalog, LintRule, Transform};
use crate::model::{Addressed, Answer, Budget, ModelChoice, RunId};
use crate::store::{Store, StoreError};
use crate::tools::{Registry, Tool};

#[derive(Clone)]
pub(crate) struct Engine {
    home: PathBuf,
    cwd: PathBuf,
    /// The built-in tools, and those that the program has added.
    tools: Registry,
    extensions: Extensions,
    staging: Staging,
    /// Read when they are first needed.
    services: OnceLock<Services>,
    /// Set in a worker.
    post: Option<Arc<worker::Post>>,
}

/// What a program has added through the library.
#[derive(Clone, Default)]
pub(crate) struct Extensions {
    pub tools: Vec<Arc<dyn Tool>>,
    pub handlers: BTreeMap<String, Arc<dyn Handler>>,
    pub backends: BTreeMap<String, Arc<dyn CodergenBackend>>,
    pub transforms: Vec<Transform>,
    pub lint_rules: Vec<LintRule>,
    pub interviewer: Option<Arc<dyn Interviewer>>,
    pub observers: Vec<Arc<dyn Observer>>,
    pub home: Option<PathBuf>,
    /// Redacted beside the keys.
    pub secrets: Vec<String>,
}

/// What `run` and `resume` may be told. A resumed run keeps whatever is left unset.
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
    /// From `--workspace`.
    pub worktree: Option<bool>,
    pub base: Option<String>,
    /// From `orchestra answer`.
    pub answer: Option<Addressed>,
    /// As in `Settings`. Unlike the others, it is not kept.
    pub server: Option<String>,
    /// Workers are to drive the new run.
    pub remote: bool,
}

#[derive(Debug)]
pub(crate) enum Error {
    BadInput(BadInput),
    Store(StoreError),
    /// Another process holds the run.
    Held(RunId),
    /// The run had started, and its record could not be written.
    Unrecorded(RunId, StoreError),
    /// The run is in the store, and Temporal could not be told.
    Unsent(RunId, String),
    /// Workers have the run, and its record could not be read.
    Unwatched(RunId, StoreError),
}

/// On one line or a few, for the library and for tests. The command line says more.
impl std::fmt::Display for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::BadInput(BadInput::Plain { message, fix: None }) => f.write_str(message),
            Self::BadInput(BadInput::Plain { message, fix: Some(fix) }) => {
                write!(f, "{message}; {fix}")
            }
            Self::BadInput(BadInput::Diagnostics(all)) => {
                let lines = all.iter().map(|it| {
                    format!("{}:{}:{}: {} [{}]", it.file, it.line, it.column, it.message, it.rule)
                });
                f.write_str(&lines.collect::<Vec<_>>().join("\n"))
            }
            Self::Held(run) => write!(f, "another process holds run {run}"),
            Self::Store(error) => error.fmt(f),
            Self::Unwatched(run, error) => {
                write!(f, "run {run} goes on, but cannot be followed: {error}")
            }
            Self::Unsent(run, why) => {
                write!(f, "run {run} is recorded, but no worker has been told: {why}")
            }
            Self::Unrecorded(run, error) => write!(f, "run {run} stopped: {error}"),
        }
    }
}

impl From<BadInput> for Error {
    fn from(bad: BadInput) -> Self {
        Self::BadInput(bad)
    }
}

impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        Self::Store(error)
    }
}

impl Engine {
    pub fn from_environment(extensions: Extensions) -> Result<Self, BadInput> {
        let cwd = std::env::current_dir().and_then(|cwd| cwd.canonicalize());
        let cwd =
            cwd.map_err(|error| BadInput::bare(format!("cannot use the current folder: {error}")))?;
        let home = extensions
            .home
            .as_ref()
            .map_or_else(|| files::home(&cwd), |home| Ok(cwd.join(home)))?;
        Ok(Self {
            home,
            cwd,
            tools: Registry::new(&extensions.tools)?,
            extensions,
            staging: Staging::default(),
            services: OnceLock::new(),
            post: None,
        })
    }

    fn services(&self) -> Result<&Services, BadInput> {
        if let Some(known) = self.services.get() {
            return Ok(known);
        }
        load_services(&self.cwd, &self.home).map(|found| self.services.get_or_init(|| found))
    }

    /// The same engine, with the store and the Temporal that this configuration names, if it names any.
    fn served_by(&self, config: &Config) -> Result<Self, BadInput> {
        let own = Services { store: config.store.clone(), temporal: config.temporal.clone() };
        let own = if self.staging.is_a_rehearsal() {
            Services::default()
        } else {
            own.or(self.services()?.clone())
        };
        Ok(Self { services: own.into(), ..self.clone() })
    }

    /// The same, for the file of `--config`.
    fn served_as_in(&self, file: Option<&std::path::Path>) -> Result<Self, BadInput> {
        file.map_or_else(
            || Ok(self.clone()),
            |file| self.served_by(&self.configure(Some(file), None)?.config),
        )
    }

    fn open_store(&self) -> Result<Store, Error> {
        Ok(Store::open(&self.home, self.services()?.store_url())?)
    }

    fn catalog(&self, config: &Config) -> Result<Catalog, BadInput> {
        let Extensions { handlers, backends, transforms, lint_rules, .. } = &self.extensions;
        Ok(config.catalog(Catalog {
            tools: self.tools.configured(config)?.names().map(str::to_owned).collect(),
            types: handlers.keys().cloned().collect(),
            backends: backends.keys().cloned().collect(),
            transforms: transforms.clone(),
            lint_rules: lint_rules.clone(),
            ..Catalog::default()
        }))
    }

    pub fn keep_secret(&mut self, value: String) {
        self.extensions.secrets.push(value);
    }

    pub fn project(&self) -> String {
        files::project(&self.cwd).display().to_string()
    }
}

/// A run waits for its store at every step, so it shares its thread with nothing.
pub(crate) fn on_its_own_thread(job: impl AsyncFnOnce() + Send + 'static) -> std::io::Result<()> {
    let thread = std::thread::Builder::new().name("run".to_owned()).stack_size(8 << 20);
    let driven = move || match tokio::runtime::Builder::new_current_thread().enable_all().build() {
        Ok(runtime) => runtime.block_on(job()),
        Err(error) => tracing::error!(%error, "cannot drive a run"),
    };
    thread.spawn(driven).map(drop)
}
