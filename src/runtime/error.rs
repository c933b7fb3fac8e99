//! The ways in which opening or driving a run can fail.

use crate::config::BadInput;
use crate::model::RunId;
use crate::store::StoreError;

#[derive(Debug)]
pub(crate) enum Error {
    BadInput(BadInput),
    Store(StoreError),
    /// Another process holds the run's lock.
    Locked(RunId),
    /// Resuming would repeat a step in the user's folder, which only the user can allow.
    HalfDone(RunId, String),
    /// The run had started, but its log could not be written.
    CommitFailed(RunId, StoreError),
    /// The run is in the store, but Temporal could not be reached.
    SubmitFailed(RunId, String),
    /// Workers have the run, but its log could not be read.
    FollowFailed(RunId, StoreError),
}

/// A short message, for the library and for tests. The command line adds hints.
impl std::fmt::Display for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::BadInput(BadInput::Plain { message, fix: None }) => f.write_str(message),
            Self::BadInput(BadInput::Plain { message, fix: Some(fix) }) => {
                write!(f, "{message}; {fix}")
            }
            Self::BadInput(BadInput::Untrusted(request)) => {
                write!(f, "{}\n{}", request.message(), request.fix())
            }
            Self::BadInput(BadInput::Diagnostics(all)) => {
                let lines = all.iter().map(|it| {
                    format!("{}:{}:{}: {} [{}]", it.file, it.line, it.column, it.message, it.rule)
                });
                f.write_str(&lines.collect::<Vec<_>>().join("\n"))
            }
            Self::Locked(run) => write!(f, "another process owns run {run}"),
            Self::HalfDone(_, message) => {
                write!(f, "{message}; check the files, and resume with `keep_edits`")
            }
            Self::Store(error) => error.fmt(f),
            Self::FollowFailed(run, error) => {
                write!(f, "run {run} is still running, but cannot be followed: {error}")
            }
            Self::SubmitFailed(run, why) => {
                write!(f, "run {run} is recorded, but no worker has been told: {why}")
            }
            Self::CommitFailed(run, error) => write!(f, "run {run} stopped: {error}"),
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
