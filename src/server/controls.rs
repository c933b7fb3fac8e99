//! The routes that start a run or change one.

use std::collections::BTreeMap;

use axum::Json;
use axum::body::Bytes;
use axum::extract::Path;
use axum::http::StatusCode;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::runner::Opened;
use super::{Refusal, Reply, Served, Server};
use crate::engine::{Departure, Error, Options, address};
use crate::lang::{inputs, values};
use crate::model::{Answer, Budget, ModelChoice, text, value_text};

type Created = Result<(StatusCode, Json<Value>), Refusal>;

/// Whatever its content type, so that `curl -d` will do. An empty body is `{}`.
fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, Refusal> {
    let body = if body.trim_ascii().is_empty() { b"{}" } else { body };
    serde_json::from_slice(body)
        .map_err(|error| Refusal::bad(format!("the body cannot be read: {error}")))
}

/// What starting, resuming and forking all take.
#[derive(Deserialize)]
struct Common {
    inputs: Option<BTreeMap<String, Value>>,
    provider: Option<String>,
    model: Option<String>,
    backend: Option<String>,
    script: Option<String>,
    max_cost: Option<f64>,
    max_tokens: Option<u64>,
    max_time: Option<String>,
    max_visits: Option<u32>,
    #[serde(default)]
    auto_approve: bool,
    /// Refused, because a misspelt `max_cost` would leave a run with no limit.
    #[serde(flatten)]
    unknown: BTreeMap<String, Value>,
}

fn read<T>(
    field: &str,
    value: Option<String>,
    parse: fn(&str) -> values::Parsed<T>,
) -> Result<Option<T>, Refusal> {
    value
        .map(|it| parse(&it))
        .transpose()
        .map_err(|expected| Refusal::bad(format!("`{field}`: expected {expected}")))
}

impl Common {
    fn into_options(self, server: &Server) -> Result<Options, Refusal> {
        if let Some(field) = self.unknown.keys().next() {
            return Err(Refusal::bad(format!("unknown field `{}`", text::one_line(field, 60)))
                .with_fix("/openapi.json lists the fields"));
        }
        let given = self.inputs.unwrap_or_default();
        if let Some(name) = given.keys().find(|name| !inputs::is_name(name)) {
            return Err(Refusal::bad(format!(
                "`{}` cannot be an input's name",
                text::one_line(name, 60)
            )));
        }
        Ok(Options {
            inputs: given
                .iter()
                .map(|(name, it)| (name.clone(), value_text(it).into_owned()))
                .collect(),
            model: ModelChoice {
                provider: self.provider.as_deref().map(values::provider),
                model: self.model,
                backend: read("backend", self.backend, values::backend)?,
                ..ModelChoice::default()
            },
            budget: Budget::new(
                read("max_cost", self.max_cost.map(|it| it.to_string()), values::dollars)?,
                self.max_tokens,
                read("max_time", self.max_time, values::duration)?,
            ),
            max_visits: self.max_visits,
            script: self.script,
            auto_approve: self.auto_approve,
            ..server.runner.options()
        })
    }
}

async fn reply_with(server: Served, Opened { run, warnings }: Opened) -> Reply {
    let mut object = server.work(async move |server| server.run_object(&run.0).await).await?;
    object["warnings"] = warnings.into();
    Ok(Json(object))
}

pub(super) async fn start(server: Served, body: Bytes) -> Created {
    #[derive(Deserialize)]
    struct Start {
        source: Option<String>,
        pipeline: Option<String>,
        #[serde(default)]
        simulate: bool,
        workspace: Option<String>,
        base: Option<String>,
        #[serde(flatten)]
        common: Common,
    }
    let Start { source, pipeline, simulate, workspace, base, common } = parse(&body)?;
    let worktree = read("workspace", workspace, values::workspace)?;
    let remote = server.runner.is_remote && !simulate;
    let options = Options { simulate, worktree, base, remote, ..common.into_options(&server)? };
    let opened = server.launch(async move |engine| match (source, pipeline) {
        (Some(source), None) => Ok(engine.start_text(&source, &options).await?),
        (None, Some(name)) => Ok(engine.start(name.as_ref(), &options).await?),
        _ => Err(Refusal::bad(
            "give either `source`, the text of a DOT file, or `pipeline`, the name of one",
        )),
    });
    let opened = opened.await?;
    Ok((StatusCode::CREATED, reply_with(server, opened).await?))
}

async fn go_on(server: Served, id: String, from: Option<String>, options: Options) -> Reply {
    let opened = server.launch(async move |engine| {
        // An answer has been checked already, so only another's coming first can be wrong with it.
        let status =
            if options.answer.is_some() { StatusCode::CONFLICT } else { StatusCode::BAD_REQUEST };
        let run = engine
            .resume(&id, from.as_deref(), &options)
            .await
            .map_err(Refusal::meaning(status))?;
        run.ok_or_else(|| Refusal::conflict(format!("run {id} has already succeeded")))
    });
    let opened = opened.await?;
    reply_with(server, opened).await
}

async fn id_of(server: &Served, name: String) -> Result<String, Refusal> {
    server.work(async move |server| Ok(server.find(&name)?.1.0)).await
}

pub(super) async fn resume(server: Served, Path(id): Path<String>, body: Bytes) -> Reply {
    #[derive(Deserialize)]
    struct Resume {
        from: Option<String>,
        #[serde(flatten)]
        common: Common,
    }
    let (id, Resume { from, common }) = (id_of(&server, id).await?, parse(&body)?);
    let options = common.into_options(&server)?;
    go_on(server, id, from, options).await
}

pub(super) async fn fork(server: Served, Path(id): Path<String>, body: Bytes) -> Created {
    #[derive(Deserialize)]
    struct Fork {
        at: Value,
        message: Option<String>,
        #[serde(flatten)]
        common: Common,
    }
    let (id, Fork { at, message, common }) = (id_of(&server, id).await?, parse(&body)?);
    let message = message.filter(|it| !it.trim().is_empty());
    let departure = Departure { at: value_text(&at).into_owned(), pipeline: None, message };
    let options = common.into_options(&server)?;
    let opened = server
        .launch(async move |engine| Ok(engine.fork(&id, &departure, &options).await?))
        .await?;
    Ok((StatusCode::CREATED, reply_with(server, opened).await?))
}

/// A question's id may hold slashes, escaped or not.
pub(super) async fn answer(
    server: Served,
    Path((id, rest)): Path<(String, String)>,
    body: Bytes,
) -> Reply {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Said {
        choice: Option<String>,
        text: Option<String>,
        turn: Option<u64>,
    }
    let question = rest
        .strip_suffix("/answer")
        .ok_or_else(|| Refusal::missing("there is no such route"))?
        .to_owned();
    let (id, Said { choice, text, turn }) = (id_of(&server, id).await?, parse(&body)?);
    let answer = Answer::new(choice.unwrap_or_default()).with_text(text.unwrap_or_default());
    let name = id.clone();
    let delivered = server.work(async move |server| {
        let watch = server.look(&name).await?;
        let asked =
            watch.overview.questions(&watch.state).into_iter().find(|it| it["id"] == question);
        let asked = asked.ok_or_else(|| {
            Refusal::missing(format!("there is no open question `{question}`"))
                .with_fix("it may have been answered already")
        })?;
        if turn.is_some_and(|turn| asked["turn"] != turn) {
            return Err(Refusal::conflict(
                "that question has been answered, and the gate has asked anew",
            )
            .with_fix("read the new question first"));
        }
        let said = address(&watch.state, Some(&question), answer).map_err(Error::from)?;
        drop(watch);
        let (history, run) = server.find(&name)?;
        match history.answer(&run, &said).await.map_err(Refusal::meaning(StatusCode::CONFLICT))? {
            true => Ok(Ok(server.run_object(&name).await?)),
            false => Ok(Err(said)),
        }
    });
    let options = match delivered.await? {
        Ok(object) => return Ok(Json(object)),
        Err(said) => Options { answer: Some(said), ..server.runner.options() },
    };
    go_on(server, id, None, options).await
}

pub(super) async fn steer(server: Served, Path(id): Path<String>, body: Bytes) -> Reply {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Steer {
        text: String,
    }
    server
        .work(async move |server| {
            let ((history, run), Steer { text }) = (server.find(&id)?, parse(&body)?);
            if text.trim().is_empty() {
                return Err(Refusal::bad("the message is empty"));
            }
            history.steer(&run, &text).await.map_err(Refusal::meaning(StatusCode::CONFLICT))?;
            server.run_object(&run.0).await.map(Json)
        })
        .await
}

pub(super) async fn cancel(server: Served, Path(id): Path<String>) -> Reply {
    server
        .work(async move |server| {
            let run = server.find(&id)?.1;
            server.engine.cancel(&run).await.map_err(Refusal::meaning(StatusCode::CONFLICT))?;
            server.run_object(&run.0).await.map(Json)
        })
        .await
}
