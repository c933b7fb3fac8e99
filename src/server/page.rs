//! The files that the binary holds: the web page, and the API's description.

use axum::Json;
use axum::extract::Path;
use axum::http::header;
use axum::response::IntoResponse;
use include_dir::{Dir, include_dir};
use serde_json::Value;

use super::Refusal;

static WEB: Dir = include_dir!("$CARGO_MANIFEST_DIR/web");

pub(super) async fn index() -> impl IntoResponse {
    file(Path("index.html".to_owned())).await
}

pub(super) async fn file(Path(path): Path<String>) -> Result<impl IntoResponse, Refusal> {
    let file = WEB.get_file(&path).ok_or_else(|| Refusal::missing("there is no such file"))?;
    let kind = match path.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "application/octet-stream",
    };
    Ok(([(header::CONTENT_TYPE, kind)], file.contents()))
}

pub(super) async fn description() -> Result<Json<Value>, Refusal> {
    let options = serde_saphyr::options! { strict_booleans: true };
    serde_saphyr::from_str_with_options(include_str!("openapi.yaml"), options)
        .map(Json)
        .map_err(Refusal::internal)
}
