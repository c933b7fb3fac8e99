//! The JSON object that stands for a run.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::machine::State;
use crate::model::{Context, NodeId, Pause, PauseKind, Question, RunId, RunStatus, ScopeId, Usage};

/// Small, and stored beside each run's head, so that listing runs reads no logs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Summary {
    pub status: RunStatus,
    pub pipeline: String,
    /// The pipeline's, without its folder.
    pub file: String,
    pub started: String,
    pub elapsed_ms: u64,
    pub usage: Usage,
    pub failure: Option<FailureSummary>,
    pub pause: Option<Pause>,
    pub exit_code: Option<u8>,
    pub simulated: bool,
    pub scripted: bool,
    /// None for a run in the user's own folder.
    pub workspace: Option<WorkspaceSummary>,
    pub forked_from: Option<OriginSummary>,
    /// How many questions are open.
    #[serde(default)]
    pub waiting: usize,
    /// The time of its latest turn.
    #[serde(default)]
    pub updated: Option<String>,
    /// As in `Settings`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub server: Option<String>,
    /// Of a run on workers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub remote: Option<RemoteSummary>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct RemoteSummary {
    pub task_queue: String,
    /// The one that took it up last.
    pub worker: Option<String>,
    /// Why no worker has it, though it is running.
    pub waits: Option<String>,
    /// The runs of its items that are out.
    pub items: Vec<RunId>,
    pub is_an_item: bool,
    /// Of the calls that have a cost. An item's are only its own.
    pub known_cost_usd: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct FailureSummary {
    pub node: NodeId,
    pub reason: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct WorkspaceSummary {
    pub path: PathBuf,
    /// Of the first repository.
    pub branch: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct OriginSummary {
    pub run: RunId,
    pub turn: u64,
    /// The part of the run's usage that it shares with that run.
    pub usage: Usage,
}

impl RemoteSummary {
    /// Of a run that is running.
    pub fn whereabouts(&self) -> Option<String> {
        self.waits.clone().or_else(|| Some(format!("it is on {}", self.worker.as_ref()?)))
    }
}

impl Summary {
    /// Set when no real model took part.
    pub fn mode(&self) -> Option<&'static str> {
        self.simulated.then_some("simulated").or(self.scripted.then_some("scripted"))
    }

    /// If nobody holds such a run, its process has died. A worker's place is taken by another.
    pub fn needs_a_holder(&self) -> bool {
        self.status == RunStatus::Running && self.remote.is_none()
    }

    pub fn is_of_an_item(&self) -> bool {
        self.remote.as_ref().is_some_and(|it| it.is_an_item)
    }

    pub fn is_paused_for(&self, kind: PauseKind) -> bool {
        self.pause.as_ref().is_some_and(|pause| pause.kind == kind)
    }

    pub fn of(state: &State) -> Self {
        let (stop, waiting) = if state.is_left_to_workers() {
            (None, state.stop.as_ref())
        } else {
            (state.stop.as_ref(), None)
        };
        Self {
            status: stop.map_or(RunStatus::Running, |stop| stop.status),
            pipeline: state.setup.pipeline.clone(),
            file: state.setup.source.file_name().to_owned(),
            started: state.started.to_string(),
            elapsed_ms: u64::try_from(state.elapsed().as_millis()).unwrap_or(u64::MAX),
            usage: state.usage,
            failure: stop.and_then(|stop| stop.failure.as_ref()).map(|failure| FailureSummary {
                node: failure.node.clone(),
                reason: failure.fault.to_string(),
            }),
            pause: stop.and_then(|stop| stop.pause.clone()),
            exit_code: stop.map(|stop| stop.exit_code),
            simulated: state.settings.simulate,
            scripted: state.settings.script.is_some(),
            workspace: state.setup.workspace.as_ref().and_then(|layout| {
                Some(WorkspaceSummary {
                    path: layout.path(ScopeId::ROOT),
                    branch: layout.repos.first()?.branch.clone(),
                })
            }),
            waiting: if state.has_ended() { 0 } else { state.questions().count() },
            updated: Some(state.latest_time().to_string()),
            server: state.settings.server.clone(),
            remote: state.settings.remote.clone().map(|task_queue| RemoteSummary {
                task_queue,
                worker: state.worker.clone(),
                waits: waiting
                    .map(|it| it.pause.clone().unwrap_or_else(Pause::for_a_worker).message),
                items: state.away.values().cloned().collect(),
                is_an_item: state.item_of().is_some(),
                known_cost_usd: state.known_cost
                    - state.item_of().map_or(0.0, |_| state.inherited_cost),
            }),
            forked_from: state.origin.as_ref().map(|(it, usage)| OriginSummary {
                run: it.from.clone(),
                turn: it.at,
                usage: *usage,
            }),
        }
    }
}

#[derive(Serialize)]
pub(crate) struct Report<'a> {
    run: &'a RunId,
    #[serde(flatten)]
    summary: &'a Summary,
    dir: String,

    #[serde(flatten)]
    detail: Option<Detail<'a>>,
}

#[derive(Serialize)]
struct Detail<'a> {
    result: Option<&'a Value>,
    questions: Vec<&'a Question>,
    path: Vec<&'a NodeId>,
    context: &'a Context,
}

impl<'a> Report<'a> {
    /// With a state, the report has the path and the context too.
    pub fn new(run: &'a RunId, summary: &'a Summary, dir: &Path, state: Option<&'a State>) -> Self {
        let detail = state.map(|state| Detail {
            result: state.result(),
            questions: state.questions().map(|(_, question)| &**question).collect(),
            path: state.path().collect(),
            context: &state.position().context,
        });
        Self { run, summary, dir: dir.display().to_string(), detail }
    }
}
