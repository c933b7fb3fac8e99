//! The operations that Orchestra offers, as typed requests, responses and errors.
//!
//! The command line, the HTTP server and the library are front ends over [`Service`]. Each builds
//! the same request types and only presents the response.

mod builtin;
mod cleanup;
mod controls;
mod damaged_runs;
mod doctor;
mod error;
mod explain;
mod file_changes;
mod graph;
mod init;
mod options;
mod pipeline_tests;
mod queries;
mod replay;
pub(crate) mod run_queries;
mod runs;
mod signals;
mod trust;
mod undo;
mod validate;
mod watch;

pub(crate) use cleanup::{CleanedRun, CleanupRequest, Removed};
pub(crate) use controls::{AnswerRequest, AnswerResponse, SteerRequest};
pub(crate) use doctor::{Check, DoctorRequest, Health};
pub(crate) use error::{Error, UNRESPONSIVE_HINT};
pub(crate) use explain::{ExplainRequest, Explanation, FirstPrompt, Setting};
pub(crate) use file_changes::FileChanges;
pub(crate) use graph::View;
pub(crate) use init::{InitRequest, InitResponse};
pub(crate) use options::{RequestOptions, WorkspaceOptions, parse};
pub(crate) use pipeline_tests::{TestRequest, TestResponse};
pub(crate) use queries::{ListedRun, LoadedRun};
pub(crate) use replay::{ReplayRequest, ReplayResponse};
pub(crate) use runs::{ForkRequest, PipelineSource, ResumeRequest, ResumeResponse, StartRequest};
pub(crate) use trust::TrustReview;
pub(crate) use undo::{RefChange, UndoRequest, UndoResponse, Undone};
pub(crate) use validate::ValidatedFile;
pub(crate) use watch::Watch;

// What requests and responses hold from lower layers, which front ends may not import.
pub(crate) use crate::agent::{CodergenBackend, Error as LibraryError};
pub(crate) use crate::human::Interviewer;
pub(crate) use crate::machine::{Recovery, State, Turns, failed_in_words, recovery};
pub(crate) use crate::process::open_files;
#[cfg(not(feature = "cluster"))]
pub(crate) use crate::runtime::remote::INSTALL_CLUSTER_HINT;
pub(crate) use crate::runtime::remote::WorkerOptions;
pub(crate) use crate::runtime::{
    Error as RuntimeError, Extensions, Finished, Observer, Run, now, on_its_own_thread,
};
pub(crate) use crate::steps::Handler;
pub(crate) use crate::store::StoreError;
pub(crate) use crate::testing::suite::{Coverage, ENDING, Mismatch, Verdict, junit};
pub(crate) use crate::testing::{Divergence, DivergenceKind};
pub(crate) use crate::tools::Tool;

use crate::runtime::{Engine, History, remote};

/// The entry point of every front end.
#[derive(Clone)]
pub(crate) struct Service {
    engine: Engine,
    /// The name of the server that owns the runs opened here. `None` outside `orchestra serve`.
    server: Option<String>,
}

impl Service {
    /// Works in the current folder, and keeps runs in `ORCHESTRA_HOME` unless `extensions` names
    /// another folder.
    pub fn from_environment(extensions: Extensions) -> Result<Self, Error> {
        Ok(Self {
            engine: Engine::from_environment(
                extensions,
                std::sync::Arc::new(crate::testing::RunMode::Normal),
                cluster(),
            )?,
            server: None,
        })
    }

    /// Marks each run that is started, resumed or forked here as owned by this project's server, so
    /// that the server recovers it after a restart.
    pub fn for_server(self) -> Self {
        Self { server: Some(self.project()), ..self }
    }

    /// The path of the project that contains the current folder.
    pub fn project(&self) -> String {
        self.engine.project()
    }

    /// Redacts `value` from all that runs record, as an API key is redacted.
    pub fn add_secret(&mut self, value: String) {
        self.engine.add_secret(value);
    }

    /// Fails unless Temporal and the shared store can be reached.
    pub async fn check_cluster(&self) -> Result<(), Error> {
        Ok(remote::check_workers(&self.engine).await?)
    }

    /// Runs a worker until it has drained. `on_ready` receives the name of its task queue.
    pub async fn run_worker(
        &self,
        options: WorkerOptions,
        on_ready: impl FnOnce(&str),
    ) -> Result<(), Error> {
        Ok(remote::run_worker(&self.engine, options, on_ready).await?)
    }
}

/// Support for workers, if this build has it.
fn cluster() -> Option<std::sync::Arc<dyn remote::ClusterBackend>> {
    #[cfg(feature = "cluster")]
    return Some(std::sync::Arc::new(crate::cluster::TemporalCluster));
    #[cfg(not(feature = "cluster"))]
    return None;
}
