//! `orchestra serve`: the HTTP API and the web page. `routes.rs` lists the API's routes.

mod controls;
mod error;
mod events;
mod guard;
mod listener;
mod openapi;
mod page;
mod reading;
mod request_bodies;
mod routes;
mod runner;
mod watches;

use std::sync::Arc;

use axum::extract::DefaultBodyLimit;
use axum::routing::get;
use axum::{Json, Router};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use error::ApiError;
pub(crate) use guard::Guard;
use runner::RunQueue;
use watches::Watches;

use crate::service::run_queries::RunResponse;
use crate::service::{Error, Service, open_files};

const MAX_BODY_BYTES: usize = 4 * 1024 * 1024;

pub(crate) struct Server {
    service: Service,
    guard: Guard,
    scheduler: RunQueue,
    watches: Watches,
    stopping: CancellationToken,
    /// Prints a line of the server's log.
    say: Box<dyn Fn(&str) + Send + Sync>,
}

/// The extractor that gives a handler the server.
type Served = axum::extract::State<Arc<Server>>;
/// The result of a route that starts or changes a run.
type Reply = Result<Json<RunResponse>, ApiError>;

impl Server {
    /// Creates the server, and queues the runs that an earlier server of this project left behind.
    pub fn start(
        service: Service,
        guard: Guard,
        (max_runs, is_remote): (usize, bool),
        say: impl Fn(&str) + Send + Sync + 'static,
    ) -> Result<Arc<Self>, Error> {
        let service = service.for_server();
        let scheduler = RunQueue::new(service.project(), max_runs, is_remote);
        let (watches, stopping) = Default::default();
        let server =
            Arc::new(Self { service, guard, scheduler, watches, stopping, say: Box::new(say) });
        server.recover()?;
        Ok(server)
    }

    /// Serves until `stop` completes. Then interrupts its runs, which the next server resumes.
    pub async fn serve(self: Arc<Self>, listener: TcpListener, stop: impl Future) {
        // Three quarters of the file descriptors are kept for runs.
        let serving = listener::serve(listener, self.router(), open_files::limit() / 4);
        // Do not wait for open connections: a client that stops reading would block the shutdown.
        tokio::select! {
            _ = serving => {}
            _ = stop => {}
        }
        self.stopping.cancel();
        self.scheduler.drain().await;
    }

    fn router(self: &Arc<Self>) -> Router {
        let mut router =
            Router::new().route("/", get(page::index)).route("/web/{*path}", get(page::file));
        for route in routes::api_routes() {
            router = router.route(route.router_path, route.handler);
        }
        router
            .fallback(async || {
                ApiError::missing("there is no such route").with_fix("/openapi.json lists them")
            })
            .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
            .layer(axum::middleware::map_response(error::as_json))
            .layer(axum::middleware::from_fn_with_state(self.clone(), guard::authorize))
            .with_state(self.clone())
    }

    /// Runs `job` on a thread of its own, because calls to the store and to git block.
    async fn work<T: Send + 'static>(
        self: &Arc<Self>,
        job: impl AsyncFnOnce(&Arc<Self>) -> Result<T, ApiError> + Send + 'static,
    ) -> Result<T, ApiError> {
        let (server, runtime) = (self.clone(), tokio::runtime::Handle::current());
        let done = tokio::task::spawn_blocking(move || runtime.block_on(job(&server))).await;
        done.map_err(ApiError::internal)?
    }
}
