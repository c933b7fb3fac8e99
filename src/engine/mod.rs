//! Loads a pipeline, owns a run, and drives it. This is the only place where the parts are wired.

mod backends;
mod copies;
mod dispatch;
mod driver;
mod history;
mod journal;
mod load;
mod open;
#[cfg(test)]
mod tests;
mod wiring;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

pub(crate) use driver::{Finished, Observer, Run};
pub(crate) use history::History;

use crate::config::{BadInput, Config, files};
use crate::lang::Catalog;
use crate::lang::inputs::Inputs;
use crate::model::{Budget, ModelChoice, RunId, Timestamp};
use crate::store::StoreError;
use crate::tools::{Registry, Tool};

pub(crate) struct Engine {
    home: PathBuf,
    cwd: PathBuf,
    /// The built-in tools, and those that the program has added.
    tools: Registry,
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
}

#[derive(Debug)]
pub(crate) enum Error {
    BadInput(BadInput),
    Store(StoreError),
    /// Another process holds the run.
    Held(RunId),
    /// The run had started, and its record could not be written.
    Unrecorded(RunId, StoreError),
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
    pub fn from_environment(tools: &[Arc<dyn Tool>]) -> Result<Self, BadInput> {
        let cwd = std::env::current_dir().and_then(|cwd| cwd.canonicalize());
        let cwd =
            cwd.map_err(|error| BadInput::bare(format!("cannot use the current folder: {error}")))?;
        Ok(Self { home: files::home(&cwd)?, cwd, tools: Registry::new(tools)? })
    }

    fn catalog(&self, config: &Config) -> Catalog {
        config.catalog(self.tools.names().map(str::to_owned))
    }

    fn project(&self) -> String {
        files::project(&self.cwd).display().to_string()
    }
}

fn now() -> Timestamp {
    Timestamp::default().plus(SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default())
}
