//! The routes that only look.

use axum::Json;
use axum::extract::{Path, Query};
use axum::http::header;
use axum::response::IntoResponse;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Refusal, Reply, Served, Server};
use crate::engine::{FileChanges, View, Watch};
use crate::handler::now;
use crate::machine::State;
use crate::model::{Pause, PauseKind, RunId, RunStatus, ScopeId};
use crate::view::{Report, Summary};

const MOST_TURNS: usize = 1000;
/// A page of turns ends once it has passed this.
const PAGE_BYTES: usize = 4 * 1024 * 1024;
const LONGEST_PATCH: usize = 1024 * 1024;

impl Server {
    /// To a client, a run in the queue is running: nothing is asked of anyone.
    pub(super) fn as_seen(&self, run: &RunId, mut summary: Summary) -> (Summary, bool) {
        let waits =
            summary.is_paused_for(PauseKind::Queue) || summary.status == RunStatus::Interrupted;
        let is_queued = waits && self.runner.has_queued(run);
        if is_queued {
            (summary.status, summary.pause, summary.exit_code) = (RunStatus::Running, None, None);
        } else if let Some(message) = self.runner.hindrance(run).filter(|_| waits) {
            summary.pause = Some(Pause { kind: PauseKind::Queue, message });
        }
        (summary, is_queued)
    }

    fn report(&self, watch: &Watch, state: Option<&State>) -> Value {
        let (summary, is_queued) = self.as_seen(&watch.run, watch.summary.clone());
        with_place(
            Report::new(&watch.run, &summary, &watch.folder(), state),
            is_queued,
            &watch.project,
        )
    }

    pub(super) async fn run_object(&self, name: &str) -> Result<Value, Refusal> {
        let watch = self.look(name).await?;
        Ok(self.report(&watch, Some(&watch.state)))
    }
}

fn with_place(report: Report, is_queued: bool, project: &str) -> Value {
    let mut report = json!(report);
    (report["queued"], report["project"]) = (is_queued.into(), project.into());
    report
}

async fn about(
    server: Served,
    id: String,
    read: impl FnOnce(&Server, &Watch) -> Result<Value, Refusal> + Send + 'static,
) -> Reply {
    server.work(async move |server| read(server, &*server.look(&id).await?).map(Json)).await
}

#[derive(Deserialize)]
pub(super) struct Listing {
    limit: Option<usize>,
    search: Option<String>,
    status: Option<RunStatus>,
}

pub(super) async fn runs(server: Served, Query(listing): Query<Listing>) -> Reply {
    server
        .work(async move |server| {
            let Some(history) = server.engine.history_if_any()? else { return Ok(Json(json!([]))) };
            let sought = listing.search.unwrap_or_default().to_lowercase();
            let wanted = history.runs(true)?.into_iter().filter_map(|run| {
                let (mut summary, is_queued) = server.as_seen(&run.id, run.summary?);
                // A summary from an earlier release has no count.
                summary.waiting =
                    summary.waiting.max(summary.is_paused_for(PauseKind::Answer).into());
                let is_sought = [&run.id.0, &summary.pipeline, &run.project]
                    .iter()
                    .any(|it| it.to_lowercase().contains(&sought));
                (is_sought && listing.status.is_none_or(|it| it == summary.status)).then_some((
                    run.id,
                    run.project,
                    summary,
                    is_queued,
                ))
            });
            let mut wanted: Vec<_> = wanted.collect();
            wanted.sort_by_key(|(_, _, summary, _)| summary.waiting == 0);
            let reports = wanted.iter().take(listing.limit.unwrap_or(usize::MAX)).map(
                |(run, project, summary, is_queued)| {
                    with_place(
                        Report::new(run, summary, &history.store.folder_of(run), None),
                        *is_queued,
                        project,
                    )
                },
            );
            Ok(Json(reports.collect()))
        })
        .await
}

pub(super) async fn run(server: Served, Path(id): Path<String>) -> Reply {
    server.work(async move |server| server.run_object(&id).await.map(Json)).await
}

pub(super) async fn graph(
    server: Served,
    Path(id): Path<String>,
    Query(view): Query<View>,
) -> Result<impl IntoResponse, Refusal> {
    let svg = server.work(async move |server| {
        let mut watch = server.look(&id).await?;
        watch.summary = server.as_seen(&watch.run, watch.summary.clone()).0;
        Ok(server.engine.draw_run(&mut watch, &view)?)
    });
    Ok(([(header::CONTENT_TYPE, "image/svg+xml")], svg.await?))
}

pub(super) async fn questions(server: Served, Path(id): Path<String>) -> Reply {
    about(server, id, |_, watch| Ok(watch.overview.questions(&watch.state).into())).await
}

pub(super) async fn checkpoint(server: Served, Path(id): Path<String>) -> Reply {
    about(server, id, |server, watch| {
        Ok(watch.checkpoint(server.as_seen(&watch.run, watch.summary.clone()).0.status))
    })
    .await
}

pub(super) async fn context(server: Served, Path(id): Path<String>) -> Reply {
    about(server, id, |_, watch| Ok(json!(watch.state.position().context))).await
}

pub(super) async fn costs(server: Served, Path(id): Path<String>) -> Reply {
    about(server, id, |_, watch| Ok(watch.overview.trace.costs(watch.state.usage))).await
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Selection {
    pub after: u64,
    pub brief: bool,
    limit: Option<usize>,
    step: Option<u64>,
    turn: Option<u64>,
    #[serde(rename = "type")]
    kind: Option<String>,
}

impl Selection {
    pub fn of_all(after: u64, brief: bool) -> Self {
        Self { after, brief, ..Self::default() }
    }

    /// Each turn's number, and its JSON.
    pub fn page(&self, watch: &Watch) -> Result<Vec<(u64, String)>, Refusal> {
        let Watch { overview, .. } = watch;
        let numbers = overview.turns_after(self.after, self.step);
        let numbers = numbers
            .filter(|&it| self.kind.as_ref().is_none_or(|kind| overview.is_of_type(it, kind)));
        let (mut page, mut bytes) = (Vec::new(), 0);
        for number in numbers.take(self.limit.unwrap_or(200).min(MOST_TURNS)) {
            let Some(turn) = watch.turn(number)?.filter(|_| bytes < PAGE_BYTES) else { break };
            let json = overview.turn_json(&turn, self.brief).to_string();
            bytes += json.len();
            page.push((number, json));
        }
        Ok(page)
    }
}

pub(super) async fn timeline(
    server: Served,
    Path(id): Path<String>,
    Query(Selection { after, .. }): Query<Selection>,
) -> Reply {
    about(server, id, move |server, watch| {
        let Watch { overview, state, summary, .. } = watch;

        let mut timeline = json!({
            "run": server.report(watch, None), "turn": watch.latest(), "now": now().to_string(),
            "goal": state.position().context.text("goal"),
            "result": state.result().filter(|_| summary.status.has_a_result()),
            "questions": overview.questions(state),
        });
        timeline["steps"] = overview.steps_json(after, state, summary.status).into();
        timeline["scopes"] = overview.scopes_json(after).into();
        Ok(timeline)
    })
    .await
}

fn no_step(step: u64) -> Refusal {
    Refusal::missing(format!("no step starts at turn {step}"))
        .with_fix("the timeline gives each step's id")
}

pub(super) async fn step(server: Served, Path((id, step)): Path<(String, String)>) -> Reply {
    let step = step.parse().map_err(|_| {
        Refusal::bad("a step's id is a number").with_fix("the timeline gives each step's id")
    })?;
    about(server, id, move |_, watch| {
        let record = watch.overview.step(step).ok_or_else(|| no_step(step))?;
        let telling = watch
            .overview
            .telling_turns(record)
            .into_iter()
            .filter_map(|it| watch.turn(it).transpose());
        let telling: Vec<_> = telling.collect::<Result<_, _>>()?;
        Ok(watch.overview.detail_json(record, &telling, &watch.state, watch.summary.status))
    })
    .await
}

pub(super) async fn turns(
    server: Served,
    Path(id): Path<String>,
    Query(selection): Query<Selection>,
) -> Result<impl IntoResponse, Refusal> {
    let page = server.work(async move |server| {
        let watch = server.look(&id).await?;
        if let Some(step) = selection.step.filter(|&it| watch.overview.step(it).is_none()) {
            return Err(no_step(step));
        }
        selection.page(&watch)
    });
    let turns: Vec<_> = page.await?.into_iter().map(|(_, json)| json).collect();
    Ok(([(header::CONTENT_TYPE, "application/json")], format!("[{}]", turns.join(","))))
}

pub(super) async fn turn(server: Served, Path((id, number)): Path<(String, String)>) -> Reply {
    let number = number.parse().map_err(|_| Refusal::bad("a turn's id is a number"))?;
    about(server, id, move |_, watch| match watch.turn(number)? {
        Some(turn) => Ok(watch.overview.turn_json(&turn, false)),
        None => Err(Refusal::missing(format!("the run's turns are 1 to {}", watch.latest()))),
    })
    .await
}

pub(super) async fn diff(
    server: Served,
    Path(id): Path<String>,
    Query(of): Query<Selection>,
) -> Reply {
    server
        .work(async move |server| {
            let watch = server.look(&id).await?;
            let (run, state, overview) = (watch.run.clone(), watch.state.clone(), &watch.overview);
            let ends = match (of.step, of.turn) {
                (Some(_), Some(_)) => return Err(Refusal::bad("give `step` or `turn`, not both")),
                (Some(step), _) => overview.step(step).ok_or_else(|| no_step(step))?.change.clone(),
                (_, Some(turn)) if overview.is_of_type(turn, "agent_turn") => {
                    overview.change_in(turn).cloned()
                }
                (_, Some(turn)) => {
                    return Err(Refusal::missing(format!("turn {turn} is not an agent's turn")));
                }
                _ => {
                    state.trees.get(&ScopeId::ROOT).map(|it| [it.first.clone(), it.latest.clone()])
                }
            };
            drop(watch);
            let patch = match ends {
                None if state.setup.workspace.is_some() => Ok(String::new()),
                ends => {
                    FileChanges::of(&server.engine, &run, &state)
                        .patch(ends.unwrap_or_default().each_ref())
                        .await
                }
            };
            Ok(Json(match patch {
                Ok(patch) if patch.len() > LONGEST_PATCH => json!({
                    "patch": &patch[..patch.floor_char_boundary(LONGEST_PATCH)],
                    "reason": format!("only the first {} MiB are shown", LONGEST_PATCH >> 20),
                }),
                patch => json!({"patch": patch.as_ref().ok(), "reason": patch.as_ref().err()}),
            }))
        })
        .await
}
