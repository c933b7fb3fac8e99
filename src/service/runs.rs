//! Start, resume and fork. Each returns a locked [`Run`], which the front end then drives with its
//! own observer and its own way to interrupt it.

use std::path::PathBuf;

use super::{Error, RequestOptions, Service, WorkspaceOptions};
use crate::model::{AddressedAnswer, RunId};
use crate::runtime::{Finished, ForkOptions, Options, Run};

#[derive(Clone)]
pub(crate) enum PipelineSource {
    /// The path of a DOT file, or the name of a built-in pipeline.
    Path(PathBuf),
    /// DOT text, which is compiled as if it were a file in the current folder.
    Text(String),
}

#[derive(Clone)]
pub(crate) struct StartRequest {
    pub pipeline: PipelineSource,
    /// Calls no model and runs no command.
    pub simulate: bool,
    /// Hands the run to the cluster's workers.
    pub remote: bool,
    pub workspace: WorkspaceOptions,
    pub options: RequestOptions,
}

#[derive(Clone, Default)]
pub(crate) struct ResumeRequest {
    /// An id, a unique prefix of one, or `last`.
    pub run: String,
    /// The node to continue from, in place of where the run stopped.
    pub from: Option<String>,
    /// Resumes after a crash even if an interrupted step's edits cannot be undone.
    pub keep_edits: bool,
    /// An answer to record first. Only [`Service::answer`] produces one.
    pub answer: Option<AddressedAnswer>,
    pub options: RequestOptions,
}

pub(crate) enum ResumeResponse {
    Ready(Box<Run>),
    /// There is nothing left to run. This is not an error, so that a script may always resume.
    AlreadySucceeded(Box<Finished>),
}

pub(crate) struct ForkRequest {
    /// An id, a unique prefix of one, or `last`.
    pub run: String,
    /// The fork point: an event's number, `NODE`, or `NODE:AGENT_TURN`.
    pub at: String,
    /// An edited pipeline to continue with.
    pub pipeline: Option<PathBuf>,
    /// A message for the agent's next turn.
    pub message: Option<String>,
    pub workspace: WorkspaceOptions,
    pub options: RequestOptions,
}

impl Service {
    pub async fn start(&self, request: StartRequest) -> Result<Run, Error> {
        let StartRequest { pipeline, simulate, remote, workspace, options } = request;
        let WorkspaceOptions { worktree, base } = workspace;
        let options =
            Options { simulate, remote, worktree, base, ..self.runtime_options(options)? };
        Ok(match pipeline {
            PipelineSource::Path(path) => self.engine.start(&path, &options).await?,
            PipelineSource::Text(text) => self.engine.start_text(&text, &options).await?,
        })
    }

    pub async fn resume(&self, request: ResumeRequest) -> Result<ResumeResponse, Error> {
        let ResumeRequest { run, from, keep_edits, answer, options } = request;
        let options = Options { keep_edits, answer, ..self.runtime_options(options)? };
        if let Some(ready) = self.engine.resume(&run, from.as_deref(), &options).await? {
            return Ok(ResumeResponse::Ready(Box::new(ready)));
        }
        let history = self.engine.with_config_file(options.config.as_deref())?.history()?;
        Ok(ResumeResponse::AlreadySucceeded(Box::new(history.finished(&run)?)))
    }

    pub async fn fork(&self, request: ForkRequest) -> Result<Run, Error> {
        let ForkRequest { run, at, pipeline, message, workspace, options } = request;
        let WorkspaceOptions { worktree, base } = workspace;
        let options = Options { worktree, base, ..self.runtime_options(options)? };
        Ok(self.engine.fork(&run, &ForkOptions { at, pipeline, message }, &options).await?)
    }

    /// Resumes a run from the server's queue. `None` if the run no longer waits for this server.
    pub async fn resume_queued(&self, run: &RunId) -> Result<Option<Run>, Error> {
        let Some(server) = &self.server else { return Ok(None) };
        Ok(self.engine.resume_queued(run, server).await?)
    }
}
