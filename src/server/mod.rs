//! `orchestra serve`: the HTTP API of `openapi.yaml`, and the web page.

mod controls;
mod door;
mod events;
mod guard;
mod page;
mod reading;
mod refusal;
mod runner;
mod watches;

use std::sync::Arc;

use axum::extract::DefaultBodyLimit;
use axum::routing::{get, post};
use axum::{Json, Router};
use serde_json::Value;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

pub(crate) use guard::Guard;
use refusal::Refusal;
use runner::Runner;
use watches::Watches;

use crate::engine::{Engine, Error};

const LARGEST_BODY: usize = 4 * 1024 * 1024;

pub(crate) struct Server {
    engine: Engine,
    guard: Guard,
    runner: Runner,
    watches: Watches,
    stopping: CancellationToken,
    /// Takes a line for whoever started the server.
    say: Box<dyn Fn(&str) + Send + Sync>,
}

type Served = axum::extract::State<Arc<Server>>;
type Reply = Result<Json<Value>, Refusal>;

impl Server {
    /// It has picked up its own runs by the time that this returns.
    pub fn start(
        engine: Engine,
        guard: Guard,
        (most_runs, is_remote): (usize, bool),
        say: impl Fn(&str) + Send + Sync + 'static,
    ) -> Result<Arc<Self>, Error> {
        let runner = Runner::new(engine.project(), most_runs, is_remote);
        let (watches, stopping) = Default::default();
        let server =
            Arc::new(Self { engine, guard, runner, watches, stopping, say: Box::new(say) });
        server.recover()?;
        Ok(server)
    }

    /// After `stop`, its runs are interrupted, for the next server to pick up.
    pub async fn serve(self: Arc<Self>, listener: TcpListener, stop: impl Future) {
        let serving = axum::serve(door::Door::new(listener), self.router()).into_future();
        // Not graceful: a reader that has stopped reading would keep the server for ever.
        tokio::select! {
            _ = serving => {}
            _ = stop => {}
        }
        self.stopping.cancel();
        self.runner.drain().await;
    }

    fn router(self: &Arc<Self>) -> Router {
        Router::new()
            .route("/", get(page::index))
            .route("/web/{*path}", get(page::file))
            .route("/openapi.json", get(page::description))
            .route("/pipelines", get(reading::runs).post(controls::start))
            .route("/pipelines/{id}", get(reading::run))
            .route("/pipelines/{id}/events", get(events::follow))
            .route("/pipelines/{id}/graph", get(reading::graph))
            .route("/pipelines/{id}/questions", get(reading::questions))
            .route("/pipelines/{id}/questions/{*answer}", post(controls::answer))
            .route("/pipelines/{id}/cancel", post(controls::cancel))
            .route("/pipelines/{id}/resume", post(controls::resume))
            .route("/pipelines/{id}/steer", post(controls::steer))
            .route("/pipelines/{id}/fork", post(controls::fork))
            .route("/pipelines/{id}/checkpoint", get(reading::checkpoint))
            .route("/pipelines/{id}/context", get(reading::context))
            .route("/pipelines/{id}/timeline", get(reading::timeline))
            .route("/pipelines/{id}/steps/{step}", get(reading::step))
            .route("/pipelines/{id}/turns", get(reading::turns))
            .route("/pipelines/{id}/turns/{turn}", get(reading::turn))
            .route("/pipelines/{id}/diff", get(reading::diff))
            .route("/pipelines/{id}/costs", get(reading::costs))
            .fallback(async || {
                Refusal::missing("there is no such route").with_fix("/openapi.json lists them")
            })
            .layer(DefaultBodyLimit::max(LARGEST_BODY))
            .layer(axum::middleware::map_response(refusal::as_json))
            .layer(axum::middleware::from_fn_with_state(self.clone(), guard::admit))
            .with_state(self.clone())
    }

    /// The store and git block, so a request's work has a thread to itself.
    async fn work<T: Send + 'static>(
        self: &Arc<Self>,
        job: impl AsyncFnOnce(&Arc<Self>) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Refusal> {
        let (server, runtime) = (self.clone(), tokio::runtime::Handle::current());
        let done = tokio::task::spawn_blocking(move || runtime.block_on(job(&server))).await;
        done.map_err(Refusal::internal)?
    }
}
