//! The runs that were looked at last, kept folded, so that a request reads only the new turns.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, PoisonError};

use axum::http::StatusCode;

use super::{Refusal, Server};
use crate::engine::{History, Watch};
use crate::model::RunId;

const KEPT: usize = 16;

pub(super) type Shared = Arc<tokio::sync::Mutex<Watch>>;

#[derive(Default)]
pub(super) struct Watches(Mutex<VecDeque<(RunId, Shared)>>);

impl Server {
    pub(super) fn find(&self, name: &str) -> Result<(History, RunId), Refusal> {
        let history = self.engine.history_if_any()?;
        let history =
            history.ok_or_else(|| Refusal::missing(format!("there is no run `{name}`")))?;
        let run = history.find(name).map_err(Refusal::meaning(StatusCode::NOT_FOUND))?;
        Ok((history, run))
    }

    pub(super) fn watch(&self, name: &str) -> Result<Shared, Refusal> {
        let (history, run) = self.find(name)?;
        let kept = || self.watches.0.lock().unwrap_or_else(PoisonError::into_inner);
        let known = kept().iter().find(|(id, _)| *id == run).map(|(_, it)| it.clone());
        let watch = match known {
            Some(watch) => watch,
            None => Arc::new(history.watch(run.clone())?.into()),
        };
        let mut kept = kept();
        kept.retain(|(id, _)| *id != run);
        kept.push_front((run, watch.clone()));
        kept.truncate(KEPT);
        Ok(watch)
    }

    /// The run as it is now.
    pub(super) async fn look(
        &self,
        name: &str,
    ) -> Result<tokio::sync::OwnedMutexGuard<Watch>, Refusal> {
        let mut watch = self.watch(name)?.lock_owned().await;
        watch.refresh()?;
        Ok(watch)
    }
}
