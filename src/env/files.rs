//! The files of a step: its working folder, and its stage folder in the run's folder.

use std::path::PathBuf;

use super::Step;
use crate::model::Fault;
use crate::store::StoreError;

/// The stage file that holds a command's code.
pub(crate) const COMMAND_FILE: &str = "command.sh";
pub(super) const VALUES_FILE: &str = "values.sh";
pub(super) const STDOUT_FILE: &str = "stdout.log";
pub(super) const STDERR_FILE: &str = "stderr.log";
/// The files that running a command leaves in the stage folder.
pub(crate) const COMMAND_STAGE_FILES: [&str; 4] =
    [COMMAND_FILE, VALUES_FILE, STDOUT_FILE, STDERR_FILE];

/// The file operations of an [`Environment`](super::Environment). Keys are redacted from every
/// text that is written.
pub(crate) trait StepFiles: Send + Sync {
    /// The step's working folder. No `..` or symbolic link can move it out of the workspace.
    fn cwd(&self, step: &Step<'_>) -> Result<PathBuf, Fault>;

    /// The stage folder, as the step's commands see it.
    fn stage_path(&self, step: &Step<'_>) -> PathBuf;

    /// Prepares the stage folder for a new attempt: removes any status file, and the `stale` files.
    fn reset_stage(&self, step: &Step<'_>, stale: &[&str]) -> Result<(), StoreError>;

    fn write_stage_file(&self, step: &Step<'_>, name: &str, text: &str) -> Result<(), StoreError>;

    /// The text of each status file that the attempt has written, or `None` for an unreadable one.
    fn read_status_files(&self, step: &Step<'_>) -> Vec<Option<String>>;

    fn write_status_file(&self, step: &Step<'_>, text: &str) -> Result<(), StoreError>;

    /// Gives a resumed attempt the status file that the log holds for it.
    fn restore_status_file(&self, step: &Step<'_>) -> Result<(), StoreError>;

    /// Removes the status file of an attempt that has ended.
    fn remove_status_file(&self, step: &Step<'_>);

    /// Writes a conversation to the workspace. `path_template` is the node's `history` attribute.
    fn write_history(&self, step: &Step<'_>, path_template: &str, text: &str) -> Result<(), Fault>;
}
