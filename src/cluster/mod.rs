//! Runs on many workers, under Temporal. Compiled only with the feature `cluster`.

mod temporal;
mod worker;
mod worker_activity;
mod worker_files;

use async_trait::async_trait;
use futures_util::future::LocalBoxFuture;

use self::temporal::TemporalClient;
use crate::config::BadInput;
use crate::runtime::remote::{self, ClusterBackend, Scheduler, WorkerOptions};
use crate::runtime::{Engine, Error};

pub(crate) struct TemporalCluster;

#[async_trait]
impl ClusterBackend for TemporalCluster {
    async fn connect(&self, engine: &Engine) -> Result<Box<dyn Scheduler>, BadInput> {
        Ok(Box::new(connect_as(engine, "orchestra").await?))
    }

    fn run_worker<'a>(
        &self,
        engine: &'a Engine,
        options: WorkerOptions,
        on_ready: Box<dyn FnOnce(&str) + 'a>,
    ) -> LocalBoxFuture<'a, Result<(), Error>> {
        Box::pin(worker::run(engine, options, on_ready))
    }
}

/// Connects to Temporal, whose own pages will call this process `identity`.
async fn connect_as(engine: &Engine, identity: &str) -> Result<TemporalClient, BadInput> {
    if engine.services()?.store_url().is_none() {
        return Err(BadInput::new(
            "workers need a store that they can share",
            "add to orchestra.yaml: store: {url: \"postgres://USER@HOST/DATABASE\"}",
        ));
    }
    TemporalClient::open(&remote::temporal_settings(engine)?, identity).await
}
