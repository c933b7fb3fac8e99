//! The tokens that tell running steps that their run is stopping.

use tokio_util::sync::CancellationToken;

use crate::model::RunStatus;

#[derive(Clone, Default)]
pub(super) struct StopTokens {
    /// Steps finish the work that they have started, and start no more.
    pub winding_down: CancellationToken,
    /// Steps stop at once. Each step's own token is a child of this one.
    pub cancel: CancellationToken,
    /// The process is about to exit, and the run will be resumed by another.
    pub process_exiting: CancellationToken,
}

impl StopTokens {
    /// Stops every step, for a run that will end with `status`.
    pub fn cancel_steps(&self, status: RunStatus) {
        self.winding_down.cancel();
        if status == RunStatus::Interrupted {
            self.process_exiting.cancel();
        }
        self.cancel.cancel();
    }
}
