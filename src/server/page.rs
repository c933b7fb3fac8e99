//! Serves the web page's files, which are embedded in the binary.

use axum::extract::Path;
use axum::http::header;
use axum::response::IntoResponse;
use include_dir::{Dir, include_dir};

use super::ApiError;

static WEB: Dir = include_dir!("$CARGO_MANIFEST_DIR/web");

pub(super) async fn index() -> impl IntoResponse {
    file(Path("index.html".to_owned())).await
}

pub(super) async fn file(Path(path): Path<String>) -> Result<impl IntoResponse, ApiError> {
    let file = WEB.get_file(&path).ok_or_else(|| ApiError::missing("there is no such file"))?;
    let content_type = match path.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "application/octet-stream",
    };
    Ok(([(header::CONTENT_TYPE, content_type)], file.contents()))
}
