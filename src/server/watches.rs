//! A cache of recently requested runs, so that a request reads only the records that are new.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, PoisonError};

use axum::http::StatusCode;

use super::{ApiError, Server};
use crate::model::RunId;
use crate::service::Watch;

const MAX_CACHED_RUNS: usize = 16;

pub(super) type SharedWatch = Arc<tokio::sync::Mutex<Watch>>;

/// The most recently used run is first.
#[derive(Default)]
pub(super) struct Watches(Mutex<VecDeque<(RunId, SharedWatch)>>);

impl Server {
    /// `name` is a run's id, a unique prefix of one, or `last`.
    pub(super) fn find(&self, name: &str) -> Result<RunId, ApiError> {
        self.service.find_run(name).map_err(ApiError::meaning(StatusCode::NOT_FOUND))
    }

    /// The run's cached watch, or a new one. A cached watch may be behind the store.
    pub(super) fn watch(&self, name: &str) -> Result<SharedWatch, ApiError> {
        let run = self.find(name)?;
        let lock_cache = || self.watches.0.lock().unwrap_or_else(PoisonError::into_inner);
        let cached = lock_cache().iter().find(|(id, _)| *id == run).map(|(_, watch)| watch.clone());
        let watch = match cached {
            Some(watch) => watch,
            None => Arc::new(self.service.watch(run.clone())?.into()),
        };
        let mut cache = lock_cache();
        cache.retain(|(id, _)| *id != run);
        cache.push_front((run, watch.clone()));
        cache.truncate(MAX_CACHED_RUNS);
        Ok(watch)
    }

    /// Locks the run's watch, and brings it up to date with the store.
    pub(super) async fn look(
        &self,
        name: &str,
    ) -> Result<tokio::sync::OwnedMutexGuard<Watch>, ApiError> {
        let mut watch = self.watch(name)?.lock_owned().await;
        watch.refresh()?;
        Ok(watch)
    }
}
