//! Makes a run's store calls on another thread, so that a slow or locked store delays no step.
//!
//! The run's own thread reads the output of commands, fires their timeouts and handles Ctrl-C. A
//! commit can wait many seconds for SQLite's lock or for PostgreSQL to come back.

use std::sync::Arc;

use super::{Store, StoreError};

#[derive(Clone)]
pub(crate) struct StoreWriter(Arc<Store>);

impl StoreWriter {
    pub fn new(store: Store) -> Self {
        Self(Arc::new(store))
    }

    /// Runs `job` on a blocking thread. The job finishes even if the future is dropped.
    pub async fn call<T: Send + 'static>(
        &self,
        job: impl FnOnce(&Store) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, StoreError> {
        let store = self.0.clone();
        // Tokio's paused test clock does not jump while a `spawn_blocking` job runs. With a thread
        // of our own, it would treat the runtime as idle and fire every timeout.
        match tokio::task::spawn_blocking(move || job(&store)).await {
            Ok(result) => result,
            Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
            // The runtime is shutting down, and will drop this future too.
            Err(_) => std::future::pending().await,
        }
    }

    /// The store itself, for calls that do no I/O, such as finding a run's folder.
    pub fn store(&self) -> &Store {
        &self.0
    }
}
