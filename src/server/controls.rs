//! The routes that start a run or change one.

use axum::Json;
use axum::body::Bytes;
use axum::extract::Path;
use axum::http::StatusCode;

use super::request_bodies::{AnswerBody, ForkBody, ResumeBody, StartBody, SteerBody, read_body};
use super::runner::Opened;
use super::{ApiError, Reply, Served};
use crate::model::{Answer, RunId};
use crate::service::run_queries::RunResponse;
use crate::service::{AnswerRequest, AnswerResponse, ResumeRequest, ResumeResponse, SteerRequest};

type Created = Result<(StatusCode, Json<RunResponse>), ApiError>;

pub(super) async fn start(server: Served, body: Bytes) -> Created {
    let request = read_body::<StartBody>(&body)?.into_request(server.scheduler.is_remote)?;
    let opened = server.launch(async move |service| Ok(service.start(request).await?)).await?;
    Ok((StatusCode::CREATED, reply_with_warnings(server, opened).await?))
}

pub(super) async fn resume(server: Served, Path(name): Path<String>, body: Bytes) -> Reply {
    let run = find_run(&server, name).await?;
    let request = read_body::<ResumeBody>(&body)?.into_request(run.0)?;
    resume_run(server, request).await
}

pub(super) async fn fork(server: Served, Path(name): Path<String>, body: Bytes) -> Created {
    let run = find_run(&server, name).await?;
    let request = read_body::<ForkBody>(&body)?.into_request(run.0)?;
    let opened = server.launch(async move |service| Ok(service.fork(request).await?)).await?;
    Ok((StatusCode::CREATED, reply_with_warnings(server, opened).await?))
}

/// `rest` is `QUESTION/answer`. The route uses a wildcard because a question's id may contain
/// slashes, escaped or not.
pub(super) async fn answer(
    server: Served,
    Path((name, rest)): Path<(String, String)>,
    body: Bytes,
) -> Reply {
    let question = rest
        .strip_suffix("/answer")
        .ok_or_else(|| ApiError::missing("there is no such route"))?
        .to_owned();
    let run = find_run(&server, name).await?;
    let AnswerBody { choice, text, turn } = read_body(&body)?;
    let answer = Answer::new(choice.unwrap_or_default()).with_text(text.unwrap_or_default());
    let response = server.work(async move |server| {
        let watch = server.look(&run.0).await?;
        let asked = watch.questions().into_iter().find(|asked| asked.id == question);
        let asked = asked.ok_or_else(|| {
            ApiError::missing(format!("there is no open question `{question}`"))
                .with_fix("it may have been answered already")
        })?;
        if turn.is_some_and(|turn| asked.turn != turn) {
            return Err(ApiError::conflict(
                "that question has been answered, and the gate has asked anew",
            )
            .with_fix("read the new question first"));
        }
        let request = AnswerRequest { run: run.0.clone(), question: Some(question), answer };
        let addressed = request.address(&watch.state)?;
        drop(watch);
        let response = server.service.answer_addressed(run, addressed).await;
        response.map_err(ApiError::meaning(StatusCode::CONFLICT))
    });
    match response.await? {
        AnswerResponse::Delivered(run) => {
            server.work(async move |server| server.run_object(&run.0).await.map(Json)).await
        }
        AnswerResponse::NeedsResume(request) => resume_run(server, *request).await,
    }
}

pub(super) async fn steer(server: Served, Path(name): Path<String>, body: Bytes) -> Reply {
    let run = find_run(&server, name).await?;
    let SteerBody { text } = read_body(&body)?;
    server
        .work(async move |server| {
            let steered = server.service.steer(SteerRequest { run: run.0, text }).await;
            let steered = steered.map_err(ApiError::meaning(StatusCode::CONFLICT))?;
            server.run_object(&steered.run.0).await.map(Json)
        })
        .await
}

pub(super) async fn cancel(server: Served, Path(name): Path<String>) -> Reply {
    let run = find_run(&server, name).await?;
    server
        .work(async move |server| {
            server.service.cancel(&run.0).await.map_err(ApiError::meaning(StatusCode::CONFLICT))?;
            server.run_object(&run.0).await.map(Json)
        })
        .await
}

async fn find_run(server: &Served, name: String) -> Result<RunId, ApiError> {
    server.work(async move |server| server.find(&name)).await
}

async fn resume_run(server: Served, request: ResumeRequest) -> Reply {
    // An answer has been validated already, so it can only fail because another one came first.
    let status =
        if request.answer.is_some() { StatusCode::CONFLICT } else { StatusCode::BAD_REQUEST };
    let opened = server.launch(async move |service| {
        match service.resume(request).await.map_err(ApiError::meaning(status))? {
            ResumeResponse::Ready(run) => Ok(*run),
            ResumeResponse::AlreadySucceeded(finished) => {
                Err(ApiError::conflict(format!("run {} has already succeeded", finished.run)))
            }
        }
    });
    let opened = opened.await?;
    reply_with_warnings(server, opened).await
}

async fn reply_with_warnings(server: Served, Opened { run, warnings }: Opened) -> Reply {
    let mut object = server.work(async move |server| server.run_object(&run.0).await).await?;
    object.warnings = Some(warnings);
    Ok(Json(object))
}
