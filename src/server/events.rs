//! A run's turns as server-sent events. Each reader pulls them from the store at its own pace, so
//! the run neither knows of it nor waits for it, and there is no buffer to overflow.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Path, Query};
use axum::http::HeaderMap;
use axum::response::IntoResponse;
use axum::response::sse::{Event, KeepAlive, Sse};
use futures_util::{TryStreamExt, stream};

use super::reading::Selection;
use super::watches::Shared;
use super::{Refusal, Served, Server};
use crate::model::RunStatus;

const POLL: Duration = Duration::from_millis(100);

pub(super) async fn follow(
    server: Served,
    Path(id): Path<String>,
    Query(Selection { after, brief, .. }): Query<Selection>,
    headers: HeaderMap,
) -> Result<impl IntoResponse, Refusal> {
    let after = match headers.get("last-event-id").filter(|it| !it.is_empty()) {
        None => after,
        Some(last) => (last.to_str().ok().and_then(|it| it.trim().parse().ok()))
            .ok_or_else(|| Refusal::bad("Last-Event-ID must be the number of a turn"))?,
    };
    let watch = server.work(async move |server| server.watch(&id)).await?;
    let pages = stream::try_unfold(after, move |after| {
        next_page(server.0.clone(), watch.clone(), after, brief)
    });
    // An error breaks the connection, so that the reader does not take it for the run's end.
    let pages = pages.map_err(|refusal| io::Error::other(refusal.message));
    let events =
        pages.map_ok(|page| stream::iter(page.into_iter().map(Ok::<_, io::Error>))).try_flatten();
    Ok(Sse::new(events).keep_alive(KeepAlive::default()))
}

/// With the number of its last turn. `None` once there can be no more.
async fn next_page(
    server: Arc<Server>,
    watch: Shared,
    after: u64,
    brief: bool,
) -> Result<Option<(Vec<Event>, u64)>, Refusal> {
    loop {
        let watch = watch.clone();
        let (page, status) = server
            .work(async move |server| {
                let mut watch = watch.lock().await;
                watch.refresh()?;
                let page = Selection::of_all(after, brief).page(&watch)?;
                Ok((page, server.as_seen(&watch.run, watch.summary.clone()).0.status))
            })
            .await?;
        match page.last() {
            Some(&(last, _)) => {
                let events = page
                    .into_iter()
                    .map(|(number, json)| Event::default().id(number.to_string()).data(json));
                return Ok(Some((events.collect(), last)));
            }
            None if matches!(status, RunStatus::Running | RunStatus::Paused) => {
                tokio::time::sleep(POLL).await
            }
            None => return Ok(None),
        }
    }
}
