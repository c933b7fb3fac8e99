//! The table of the API's routes. The router and the OpenAPI document are both built from it.

use std::sync::Arc;

use axum::handler::Handler;
use axum::http::{Method, StatusCode};
use axum::routing::{self, MethodRouter};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::{Map, Value};

use super::events::{self, StreamHeaders, StreamQuery};
use super::request_bodies::{AnswerBody, ForkBody, ResumeBody, StartBody, SteerBody};
use super::{Server, controls, openapi, reading};
use crate::service::View;
use crate::service::run_queries::{
    Checkpoint, ContextResponse, Costs, DiffQuery, DiffResponse, EventResponse, EventsQuery,
    OpenQuestion, RunResponse, RunSummaryResponse, RunsQuery, StepDetailResponse, TimelineQuery,
    TimelineResponse,
};

pub(super) fn api_routes() -> Vec<ApiRoute> {
    vec![
        ApiRoute::get("/openapi.json", openapi::document)
            .operation("getDescription", "This document")
            .json::<Map<String, Value>>(),
        ApiRoute::get("/pipelines", reading::runs)
            .operation("listRuns", "The runs of every project")
            .description(
                "Runs that wait for an answer come first, then the newest. A damaged run is left \
                 out.",
            )
            .query::<RunsQuery>()
            .json::<Vec<RunSummaryResponse>>(),
        ApiRoute::post("/pipelines", controls::start)
            .operation("startRun", "Start a run, in the server's folder and with its configuration")
            .body::<StartBody>()
            .created::<RunResponse>(),
        ApiRoute::get("/pipelines/{id}", reading::run)
            .operation("getRun", "A run, as `orchestra show --json` prints it")
            .json::<RunResponse>(),
        ApiRoute::get("/pipelines/{id}/events", events::follow)
            .operation("followRun", "The run's turns as server-sent events, past and future")
            .description(
                "An event's `id` is the turn's number and its `data` is a Turn. The stream stays \
                 open while the run is running, queued or paused. Otherwise it ends after the last \
                 turn.",
            )
            .headers::<StreamHeaders>()
            .query::<StreamQuery>()
            .text("text/event-stream"),
        ApiRoute::get("/pipelines/{id}/graph", reading::graph)
            .operation("drawRun", "The run's graph, as `orchestra graph` draws it")
            .query::<View>()
            .text("image/svg+xml"),
        ApiRoute::get("/pipelines/{id}/questions", reading::questions)
            .operation("listQuestions", "The questions that wait for an answer")
            .json::<Vec<OpenQuestion>>(),
        ApiRoute::post("/pipelines/{id}/questions/{qid}/answer", controls::answer)
            // A question's id may contain slashes, and only a wildcard matches those.
            .routed_as("/pipelines/{id}/questions/{*answer}")
            .operation("answerQuestion", "Answer a question")
            .description(
                "The process that owns the run continues it. If none does, the server does.",
            )
            .body::<AnswerBody>()
            .json::<RunResponse>(),
        ApiRoute::post("/pipelines/{id}/cancel", controls::cancel)
            .operation(
                "cancelRun",
                "Stop a run, whichever process holds it, and wait until it has stopped",
            )
            .json::<RunResponse>(),
        ApiRoute::post("/pipelines/{id}/resume", controls::resume)
            .operation("resumeRun", "Resume a run after a crash, a pause or a failed step")
            .optional_body::<ResumeBody>()
            .json::<RunResponse>(),
        ApiRoute::post("/pipelines/{id}/steer", controls::steer)
            .operation("steerRun", "Send a message that the run's agent reads before its next turn")
            .body::<SteerBody>()
            .json::<RunResponse>(),
        ApiRoute::post("/pipelines/{id}/fork", controls::fork)
            .operation("forkRun", "Start a new run from any turn of this one")
            .body::<ForkBody>()
            .created::<RunResponse>(),
        ApiRoute::get("/pipelines/{id}/checkpoint", reading::checkpoint)
            .operation("getCheckpoint", "The run's current state, in the form of `checkpoint.json`")
            .json::<Checkpoint>(),
        ApiRoute::get("/pipelines/{id}/context", reading::context)
            .operation("getContext", "The context's keys and values")
            .json::<ContextResponse>(),
        ApiRoute::get("/pipelines/{id}/timeline", reading::timeline)
            .operation("getTimeline", "The run's steps and scopes, in the order that they started")
            .query::<TimelineQuery>()
            .json::<TimelineResponse>(),
        ApiRoute::get("/pipelines/{id}/steps/{step}", reading::step)
            .operation("getStep", "One step, with its prompt and its output")
            .description("`turns?step=` lists the turns of the step's agent.")
            .json::<StepDetailResponse>(),
        ApiRoute::get("/pipelines/{id}/turns", reading::events)
            .operation("listTurns", "The run's turns, in order")
            .description(
                "A response may hold fewer turns than `limit`. Ask again with `after` set to its \
                 last turn, until a response is empty.",
            )
            .query::<EventsQuery>()
            .json::<Vec<EventResponse>>(),
        ApiRoute::get("/pipelines/{id}/turns/{turn}", reading::event)
            .operation("getTurn", "One turn")
            .json::<EventResponse>(),
        ApiRoute::get("/pipelines/{id}/diff", reading::diff)
            .operation("getDiff", "What the run, one step or one agent turn did to the files")
            .query::<DiffQuery>()
            .json::<DiffResponse>(),
        ApiRoute::get("/pipelines/{id}/costs", reading::costs)
            .operation("getCosts", "What the run has used, by node and by model")
            .json::<Costs>(),
    ]
}

/// Generates the schema of one type.
pub(super) type SchemaFn = fn(&mut SchemaGenerator) -> Schema;

/// One operation of the API: its handler, and what the OpenAPI document says about it.
pub(super) struct ApiRoute {
    pub method: Method,
    /// The path in the OpenAPI document.
    pub path: &'static str,
    /// The pattern that the router matches. The same as `path` for most routes.
    pub router_path: &'static str,
    pub handler: MethodRouter<Arc<Server>>,
    pub operation_id: &'static str,
    pub summary: &'static str,
    pub description: Option<&'static str>,
    /// A struct whose fields are the request headers.
    pub headers: Option<SchemaFn>,
    /// A struct whose fields are the query parameters.
    pub query: Option<SchemaFn>,
    pub body: Option<SchemaFn>,
    pub is_body_required: bool,
    pub status: StatusCode,
    pub content_type: &'static str,
    pub response: SchemaFn,
}

impl ApiRoute {
    fn get<T: 'static>(path: &'static str, handler: impl Handler<T, Arc<Server>>) -> Self {
        Self::new(Method::GET, path, routing::get(handler))
    }

    fn post<T: 'static>(path: &'static str, handler: impl Handler<T, Arc<Server>>) -> Self {
        Self::new(Method::POST, path, routing::post(handler))
    }

    fn new(method: Method, path: &'static str, handler: MethodRouter<Arc<Server>>) -> Self {
        Self {
            method,
            path,
            router_path: path,
            handler,
            operation_id: "",
            summary: "",
            description: None,
            headers: None,
            query: None,
            body: None,
            is_body_required: false,
            status: StatusCode::OK,
            content_type: "text/plain",
            response: SchemaGenerator::subschema_for::<String>,
        }
    }

    fn routed_as(self, router_path: &'static str) -> Self {
        Self { router_path, ..self }
    }

    fn operation(self, operation_id: &'static str, summary: &'static str) -> Self {
        Self { operation_id, summary, ..self }
    }

    fn description(self, description: &'static str) -> Self {
        Self { description: Some(description), ..self }
    }

    fn headers<T: JsonSchema>(self) -> Self {
        Self { headers: Some(T::json_schema), ..self }
    }

    fn query<T: JsonSchema>(self) -> Self {
        Self { query: Some(T::json_schema), ..self }
    }

    fn optional_body<T: JsonSchema>(self) -> Self {
        Self { body: Some(T::json_schema), ..self }
    }

    fn body<T: JsonSchema>(self) -> Self {
        Self { is_body_required: true, ..self.optional_body::<T>() }
    }

    /// The route responds with text of this content type.
    fn text(self, content_type: &'static str) -> Self {
        Self { content_type, ..self }
    }

    /// The route responds with a `T` as JSON.
    fn json<T: JsonSchema>(self) -> Self {
        Self {
            content_type: "application/json",
            response: SchemaGenerator::subschema_for::<T>,
            ..self
        }
    }

    /// The route responds with 201 and a `T` as JSON.
    fn created<T: JsonSchema>(self) -> Self {
        Self { status: StatusCode::CREATED, ..self.json::<T>() }
    }
}
