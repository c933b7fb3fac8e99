//! Accepts connections and serves HTTP/1 on them.
//!
//! Opening a connection needs no token. Connections are limited in number and in idle time, so
//! that strangers cannot use up the file descriptors that runs need.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::serve::Listener;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulShutdown;
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

/// A connection is closed if the headers of its next request take longer than this to arrive.
const HEADER_READ_TIMEOUT: Duration = Duration::from_secs(10);

/// Serves until the future is dropped. Each open connection then finishes its current response
/// and closes.
pub(super) async fn serve(mut listener: TcpListener, router: Router, max_connections: usize) {
    let permits = Arc::new(Semaphore::new(max_connections));
    let shutdown = GracefulShutdown::new();
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEADER_READ_TIMEOUT);
    while let Ok(permit) = permits.clone().acquire_owned().await {
        // Unlike tokio's `accept`, axum's waits and retries after an error.
        let (stream, peer) = Listener::accept(&mut listener).await;
        let service = TowerToHyperService::new(router.clone());
        let connection = shutdown.watch(http.serve_connection(TokioIo::new(stream), service));
        tokio::spawn(async move {
            if let Err(error) = connection.await {
                tracing::debug!(%peer, %error, "an HTTP connection failed");
            }
            drop(permit);
        });
    }
}
