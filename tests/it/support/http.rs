//! Serves an `axum` router on a connection that a handler can close without replying.

use std::io;
use std::net::TcpStream;

use axum::response::{IntoResponse, Response};
use axum::{Extension, Router};
use hyper::Request;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;

/// A handler returns this to close the connection with no reply.
#[derive(Clone)]
pub struct Disconnect;

impl IntoResponse for Disconnect {
    fn into_response(self) -> Response {
        Extension(self).into_response()
    }
}

/// Answers one request, and blocks until the connection is closed. A handler that is still waiting
/// when the client disconnects is dropped.
pub fn serve_connection(stream: TcpStream, router: Router) -> io::Result<()> {
    let router = TowerToHyperService::new(router);
    // `axum::serve` always replies. Only an error from the service makes `hyper` disconnect.
    let service = service_fn(|request: Request<Incoming>| {
        let response = router.call(request);
        async move {
            let Ok(response) = response.await;
            match response.extensions().get::<Disconnect>() {
                Some(Disconnect) => Err(io::Error::from(io::ErrorKind::ConnectionAborted)),
                None => Ok(response),
            }
        }
    });
    stream.set_nonblocking(true)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    runtime.block_on(async {
        let stream = TokioIo::new(tokio::net::TcpStream::from_std(stream)?);
        let connection = http1::Builder::new().keep_alive(false).serve_connection(stream, service);
        connection.await.map_err(io::Error::other)
    })
}
