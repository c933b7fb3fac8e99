//! A run's summary and its JSON report. Doc comments on fields are published in `/openapi.json`.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::machine::{FailedMember, MemberKind, State};
use crate::model::{
    Context, FaultKind, NodeId, Pause, PauseKind, Question, RunId, RunStatus, ScopeId, Usage,
    Values,
};

/// A small summary of a run. The store keeps it with the run, so that listing runs reads no logs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Summary {
    pub status: RunStatus,
    pub pipeline: String,
    /// The name of the pipeline's file, without its folder.
    pub file: String,
    #[schemars(extend("format" = "date-time"))]
    pub started: String,
    /// The time spent running, up to the latest turn.
    pub elapsed_ms: u64,
    pub usage: Usage,
    pub failure: Option<FailureSummary>,
    pub pause: Option<Pause>,
    pub exit_code: Option<u8>,
    pub simulated: bool,
    pub scripted: bool,
    /// Null for a run in the user's own folder.
    pub workspace: Option<WorkspaceSummary>,
    pub forked_from: Option<OriginSummary>,
    /// How many questions are open.
    #[serde(default)]
    pub waiting: usize,
    /// How many items have failed. A run can succeed without them.
    #[serde(default)]
    pub failed_items: usize,
    /// How many parallel branches have failed. A run can succeed without them.
    #[serde(default)]
    pub failed_branches: usize,
    /// The time of the run's latest turn.
    #[schemars(extend("format" = "date-time"))]
    #[serde(default)]
    pub updated: Option<String>,
    /// The project of the server that drives the run. Absent for other runs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub server: Option<String>,
    /// Present only for a run on workers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub remote: Option<RemoteSummary>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct RemoteSummary {
    pub task_queue: String,
    /// The worker that last had the run.
    pub worker: Option<String>,
    /// Why no worker has the run, although its status is `running`.
    pub waits: Option<String>,
    /// The child runs of distributed items that have not returned yet.
    pub items: Vec<RunId>,
    /// True for the child run of a distributed item.
    pub is_an_item: bool,
    /// The cost of the calls that have a price, which is what a budget limits. An item's run
    /// counts only its own calls.
    pub known_cost_usd: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct FailureSummary {
    pub node: NodeId,
    pub reason: String,
    /// The kind of failure. Absent from a list of runs if an earlier release stored the run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kind: Option<FaultKind>,
    /// The underlying kind, if retrying cannot fix it and `kind` hides that: for example, a
    /// `loop_limit` inside a parallel branch.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub permanent_cause: Option<FaultKind>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct WorkspaceSummary {
    pub path: PathBuf,
    /// The git branch in the first repository.
    pub branch: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct OriginSummary {
    pub run: RunId,
    pub turn: u64,
    /// The usage that the fork inherited from the original run.
    pub usage: Usage,
}

impl RemoteSummary {
    /// Which worker has a running run, or why none does.
    pub fn worker_status(&self) -> Option<String> {
        self.waits.clone().or_else(|| Some(format!("it is on {}", self.worker.as_ref()?)))
    }
}

impl Summary {
    /// `simulated` or `scripted`, if no real model took part.
    pub fn mode(&self) -> Option<&'static str> {
        self.simulated.then_some("simulated").or(self.scripted.then_some("scripted"))
    }

    /// True if some process should hold the run's lock, so that a free lock means a crash. A run on
    /// workers is exempt, because another worker continues it.
    pub fn should_be_locked(&self) -> bool {
        self.status == RunStatus::Running && self.remote.is_none()
    }

    pub fn is_item_run(&self) -> bool {
        self.remote.as_ref().is_some_and(|it| it.is_an_item)
    }

    pub fn is_paused_for(&self, kind: PauseKind) -> bool {
        self.pause.as_ref().is_some_and(|pause| pause.kind == kind)
    }

    pub fn of(state: &State) -> Self {
        // A run that waits for a worker is paused in its log, but is reported as running.
        let (stop, worker_wait) = if state.is_left_to_workers() {
            (None, state.stop.as_ref())
        } else {
            (state.stop.as_ref(), None)
        };
        let count_failed = |kind| state.failed_members().filter(|it| it.kind == kind).count();
        Self {
            failed_items: count_failed(MemberKind::Item),
            failed_branches: count_failed(MemberKind::Branch),
            status: stop.map_or(RunStatus::Running, |stop| stop.status),
            pipeline: state.setup.pipeline.clone(),
            file: state.setup.source.file_name().to_owned(),
            started: state.started.to_string(),
            elapsed_ms: u64::try_from(state.elapsed().as_millis()).unwrap_or(u64::MAX),
            usage: state.usage,
            failure: stop.and_then(|stop| stop.failure.as_ref()).map(|failure| FailureSummary {
                node: failure.node.clone(),
                reason: failure.fault.to_string(),
                kind: Some(failure.fault.kind),
                permanent_cause: failure.fault.permanent_cause,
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
                waits: worker_wait
                    .map(|stop| stop.pause.clone().unwrap_or_else(Pause::for_a_worker).message),
                items: state.remote_items.values().cloned().collect(),
                is_an_item: state.item_of().is_some(),
                known_cost_usd: state.known_cost
                    - state.item_of().map_or(0.0, |_| state.inherited_cost),
            }),
            forked_from: state.origin.as_ref().map(|(origin, usage)| OriginSummary {
                run: origin.from.clone(),
                turn: origin.at,
                usage: *usage,
            }),
        }
    }
}

/// A run, as the commands print it with `--json`.
#[derive(Serialize)]
pub(crate) struct Report {
    #[serde(flatten)]
    header: RunHeader,
    #[serde(flatten)]
    details: Option<RunDetails>,
}

/// The fields of a run that are known without reading its log.
#[derive(Serialize, JsonSchema)]
pub(crate) struct RunHeader {
    run: RunId,
    #[serde(flatten)]
    pub summary: Summary,
    /// The run's folder.
    dir: String,
}

/// The fields of a run that come from its log.
#[derive(Serialize, JsonSchema)]
pub(crate) struct RunDetails {
    /// What the run printed.
    result: Option<Value>,
    questions: Vec<Arc<Question>>,
    /// The items and parallel branches that have failed.
    failed: Vec<FailedMember>,
    /// The nodes that the run has visited, in order.
    path: Vec<NodeId>,
    #[schemars(with = "Values")]
    context: Context,
}

impl Report {
    /// If `state` is given, the report includes the [`RunDetails`].
    pub fn new(run: &RunId, summary: &Summary, dir: &Path, state: Option<&State>) -> Self {
        let header = RunHeader::new(run.clone(), summary.clone(), dir);
        Self { header, details: state.map(RunDetails::of) }
    }
}

impl RunHeader {
    pub fn new(run: RunId, summary: Summary, dir: &Path) -> Self {
        Self { run, summary, dir: dir.display().to_string() }
    }
}

impl RunDetails {
    pub fn of(state: &State) -> Self {
        Self {
            result: state.result().cloned(),
            questions: state.questions().map(|(_, question)| question.clone()).collect(),
            failed: state.failed_members().cloned().collect(),
            path: state.path().cloned().collect(),
            context: state.scope_data().context.clone(),
        }
    }
}
