//! Why a request failed. A front end adds the hint, and the exit code or HTTP status.

use std::path::PathBuf;

use crate::config::BadInput;
use crate::model::{RunId, RunStatus, text};
use crate::runtime;
use crate::store::StoreError;
use crate::testing::suite::ENDING;

/// The hint for [`Error::Unresponsive`], which is the same in every front end.
pub(crate) const UNRESPONSIVE_HINT: &str =
    "if that process is suspended, continue it; killing it loses no finished step";

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    /// Bad input or a store failure, from loading, opening or driving a run.
    #[error("{0}")]
    Runtime(runtime::Error),
    #[error("`{option}`: expected {expected}")]
    InvalidOption { option: &'static str, expected: &'static str },
    #[error("`{}` cannot be an input's name", text::one_line(.name, 60))]
    InvalidInputName { name: String },
    #[error("the message is empty")]
    EmptyMessage,
    #[error("there is no run `{name}`")]
    NoSuchRun { name: String },
    #[error("run {run} has already {status}")]
    AlreadyEnded { run: RunId, status: RunStatus },
    /// The process that owns the run did not act on a signal in time.
    #[error("run {run} {request}, but its process has not answered")]
    Unresponsive { run: RunId, request: &'static str },
    #[error("no CXDB is configured")]
    NoExportTarget,
    #[error("{reason}")]
    ExportFailed { reason: String },
    #[error("there is no built-in pipeline `{name}`")]
    UnknownBuiltin { name: String },
    #[error("there is no *{} here", ENDING)]
    NoTests,
    /// One entry for each test file that could not be loaded.
    #[error("some test files are invalid")]
    InvalidTests(Vec<BadInput>),
    #[error("no case's name holds `{filter}`")]
    NoMatchingCase { filter: String },
    #[error("--save: {} exists already", .file.display())]
    TestFileExists { file: PathBuf },
    #[error("--save: {} is not a name that `orchestra test` finds", .file.display())]
    InvalidTestFileName { file: PathBuf },
}

impl From<runtime::Error> for Error {
    fn from(error: runtime::Error) -> Self {
        Self::Runtime(error)
    }
}

impl From<BadInput> for Error {
    fn from(bad: BadInput) -> Self {
        Self::Runtime(bad.into())
    }
}

impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        Self::Runtime(error.into())
    }
}
