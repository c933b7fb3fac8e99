//! The handlers of the routes that only read.

use axum::Json;
use axum::extract::{Path, Query};
use axum::http::header;
use axum::response::IntoResponse;

use super::{ApiError, Served, Server};
use crate::model::{Pause, PauseKind, RunId, RunStatus};
use crate::service::run_queries::{
    Checkpoint, ContextResponse, Costs, DiffQuery, DiffResponse, EventResponse, EventsQuery,
    OpenQuestion, RunQueryError, RunResponse, RunSummaryResponse, RunsQuery, ServedSummary,
    StepDetailResponse, Summary, TimelineQuery, TimelineResponse,
};
use crate::service::{View, Watch};

type JsonResult<T> = Result<Json<T>, ApiError>;

const STEP_ID_HINT: &str = "the timeline gives each step's id";

impl From<RunQueryError> for ApiError {
    fn from(error: RunQueryError) -> Self {
        match error {
            RunQueryError::NoSuchStep(_) => Self::missing(error).with_fix(STEP_ID_HINT),
            RunQueryError::NoSuchEvent { .. } | RunQueryError::NotAnAgentTurn(_) => {
                Self::missing(error)
            }
            RunQueryError::StepAndTurn => Self::bad(error),
            RunQueryError::Store(_) => Self::internal(error),
        }
    }
}

impl Server {
    /// A queued run is paused in its log. Clients see it as running, because it needs no action.
    fn with_queue_state(&self, run: &RunId, mut summary: Summary) -> ServedSummary {
        let may_be_queued =
            summary.is_paused_for(PauseKind::Queue) || summary.status == RunStatus::Interrupted;
        let is_queued = may_be_queued && self.scheduler.has_queued(run);
        if is_queued {
            summary.status = RunStatus::Running;
            summary.pause = None;
            summary.exit_code = None;
        } else if may_be_queued && let Some(message) = self.scheduler.resume_error(run) {
            summary.pause = Some(Pause { kind: PauseKind::Queue, message });
        }
        ServedSummary { summary, is_queued }
    }

    pub(super) fn served_summary(&self, watch: &Watch) -> ServedSummary {
        self.with_queue_state(&watch.run, watch.summary.clone())
    }

    pub(super) async fn run_object(&self, name: &str) -> Result<RunResponse, ApiError> {
        let watch = self.look(name).await?;
        Ok(watch.run_response(self.served_summary(&watch)))
    }
}

/// Finds the run, reads its new records, and responds with the result of `query`.
async fn query_run<T: Send + 'static>(
    server: Served,
    id: String,
    query: impl FnOnce(&Server, &Watch) -> Result<T, RunQueryError> + Send + 'static,
) -> JsonResult<T> {
    server.work(async move |server| Ok(Json(query(server, &*server.look(&id).await?)?))).await
}

pub(super) async fn runs(
    server: Served,
    Query(query): Query<RunsQuery>,
) -> JsonResult<Vec<RunSummaryResponse>> {
    let runs = server.work(async move |server| {
        Ok(server
            .service
            .search_runs(&query, |run, summary| server.with_queue_state(run, summary))?)
    });
    runs.await.map(Json)
}

pub(super) async fn run(server: Served, Path(id): Path<String>) -> JsonResult<RunResponse> {
    server.work(async move |server| server.run_object(&id).await.map(Json)).await
}

pub(super) async fn graph(
    server: Served,
    Path(id): Path<String>,
    Query(view): Query<View>,
) -> Result<impl IntoResponse, ApiError> {
    let svg = server.work(async move |server| {
        let mut watch = server.look(&id).await?;
        watch.summary = server.served_summary(&watch).summary;
        Ok(server.service.draw_run(&mut watch, &view)?)
    });
    Ok(([(header::CONTENT_TYPE, "image/svg+xml")], svg.await?))
}

pub(super) async fn questions(
    server: Served,
    Path(id): Path<String>,
) -> JsonResult<Vec<OpenQuestion>> {
    query_run(server, id, |_, watch| Ok(watch.questions())).await
}

pub(super) async fn checkpoint(server: Served, Path(id): Path<String>) -> JsonResult<Checkpoint> {
    query_run(server, id, |server, watch| {
        Ok(watch.checkpoint(server.served_summary(watch).summary.status))
    })
    .await
}

pub(super) async fn context(server: Served, Path(id): Path<String>) -> JsonResult<ContextResponse> {
    query_run(server, id, |_, watch| Ok(watch.context())).await
}

pub(super) async fn costs(server: Served, Path(id): Path<String>) -> JsonResult<Costs> {
    query_run(server, id, |_, watch| Ok(watch.costs())).await
}

pub(super) async fn timeline(
    server: Served,
    Path(id): Path<String>,
    Query(query): Query<TimelineQuery>,
) -> JsonResult<TimelineResponse> {
    query_run(server, id, move |server, watch| {
        Ok(watch.timeline(&query, server.served_summary(watch)))
    })
    .await
}

pub(super) async fn step(
    server: Served,
    Path((id, step)): Path<(String, String)>,
) -> JsonResult<StepDetailResponse> {
    let step = step
        .parse()
        .map_err(|_| ApiError::bad("a step's id is a number").with_fix(STEP_ID_HINT))?;
    query_run(server, id, move |_, watch| watch.step_detail(step)).await
}

pub(super) async fn events(
    server: Served,
    Path(id): Path<String>,
    Query(query): Query<EventsQuery>,
) -> JsonResult<Vec<EventResponse>> {
    query_run(server, id, move |_, watch| watch.event_page(&query)).await
}

pub(super) async fn event(
    server: Served,
    Path((id, seq)): Path<(String, String)>,
) -> JsonResult<EventResponse> {
    let seq = seq.parse().map_err(|_| ApiError::bad("a turn's id is a number"))?;
    query_run(server, id, move |_, watch| watch.event_response(seq)).await
}

pub(super) async fn diff(
    server: Served,
    Path(id): Path<String>,
    Query(query): Query<DiffQuery>,
) -> JsonResult<DiffResponse> {
    let diff = server.work(async move |server| {
        let range = server.look(&id).await?.diff_range(&query)?;
        Ok(range.read(&server.service).await)
    });
    diff.await.map(Json)
}
