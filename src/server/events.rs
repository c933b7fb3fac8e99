//! Streams a run's log as server-sent events.
//!
//! Each client pulls records from the store at its own pace. The run never waits for a client, and
//! there is no buffer to overflow.

use std::borrow::Cow;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Path, Query};
use axum::http::HeaderMap;
use axum::response::IntoResponse;
use axum::response::sse::{Event, KeepAlive, Sse};
use futures_util::{TryStreamExt, stream};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;

use super::watches::SharedWatch;
use super::{ApiError, Served, Server};
use crate::model::RunStatus;
use crate::service::run_queries::{EventResponse, EventsQuery};

const POLL_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(super) struct StreamQuery {
    /// Start after this turn. The `Last-Event-ID` header overrides this.
    after: u64,
    /// Send only `turn`, `type`, `node`, `time`, `text` and `step`.
    brief: bool,
}

/// The request headers of [`follow`], for the OpenAPI document.
pub(super) struct StreamHeaders;

impl JsonSchema for StreamHeaders {
    fn schema_name() -> Cow<'static, str> {
        "StreamHeaders".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"properties": {
            "Last-Event-ID": {"description": "Start after this turn.", "type": "integer", "minimum": 0},
        }})
    }
}

pub(super) async fn follow(
    server: Served,
    Path(id): Path<String>,
    Query(StreamQuery { after, brief }): Query<StreamQuery>,
    headers: HeaderMap,
) -> Result<impl IntoResponse, ApiError> {
    let after = last_event_id(&headers)?.unwrap_or(after);
    let watch = server.work(async move |server| server.watch(&id)).await?;
    let pages = stream::try_unfold(after, move |after| {
        next_page(server.0.clone(), watch.clone(), after, brief)
    });
    // An error breaks the connection, so that the client does not mistake it for the run's end.
    let events = pages
        .map_err(|error| io::Error::other(error.message))
        .map_ok(|page| stream::iter(page.into_iter().map(server_sent_event)))
        .try_flatten();
    Ok(Sse::new(events).keep_alive(KeepAlive::default()))
}

fn last_event_id(headers: &HeaderMap) -> Result<Option<u64>, ApiError> {
    let Some(value) = headers.get("last-event-id").filter(|value| !value.is_empty()) else {
        return Ok(None);
    };
    let seq = value.to_str().ok().and_then(|text| text.trim().parse().ok());
    seq.map(Some).ok_or_else(|| ApiError::bad("Last-Event-ID must be the number of a turn"))
}

fn server_sent_event(event: EventResponse) -> io::Result<Event> {
    Ok(Event::default().id(event.seq.to_string()).data(serde_json::to_string(&event)?))
}

/// Waits for events later than `after`, and returns them with the `seq` of the last one.
/// Returns `None` once the run has stopped and has no more events.
async fn next_page(
    server: Arc<Server>,
    watch: SharedWatch,
    after: u64,
    brief: bool,
) -> Result<Option<(Vec<EventResponse>, u64)>, ApiError> {
    loop {
        let watch = watch.clone();
        let (page, status) = server
            .work(async move |server| {
                let mut watch = watch.lock().await;
                watch.refresh()?;
                let page = watch.event_page(&EventsQuery { after, brief, ..Default::default() })?;
                Ok((page, server.served_summary(&watch).summary.status))
            })
            .await?;
        if let Some(last_seq) = page.last().map(|event| event.seq) {
            return Ok(Some((page, last_seq)));
        }
        if !matches!(status, RunStatus::Running | RunStatus::Paused) {
            return Ok(None);
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}
