//! Read-only queries about runs, with their request and response types.
//!
//! The doc comments on those types are published in `/openapi.json`, so they use the API's word
//! for a log record: a turn.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Error, FileChanges, Service, Watch, now};
use crate::machine::State;
use crate::model::{Context, PauseKind, RunId, RunStatus, ScopeId, Snapshot, Values};
pub(crate) use crate::report::{
    Checkpoint, Costs, EventResponse, OpenQuestion, StepDetailResponse, Summary,
};
use crate::report::{RunDetails, RunHeader, ScopeResponse, StepResponse};
use crate::store::StoreError;

const DEFAULT_PAGE_EVENTS: usize = 200;
const MAX_PAGE_EVENTS: usize = 1000;
/// A page of events ends with the event that takes it past this size.
const MAX_PAGE_BYTES: usize = 4 * 1024 * 1024;
const MAX_PATCH_BYTES: usize = 1024 * 1024;

#[derive(Debug, thiserror::Error)]
pub(crate) enum RunQueryError {
    #[error("no step starts at turn {0}")]
    NoSuchStep(u64),
    #[error("the run's turns are 1 to {latest}")]
    NoSuchEvent { latest: u64 },
    #[error("turn {0} is not an agent's turn")]
    NotAnAgentTurn(u64),
    #[error("give `step` or `turn`, not both")]
    StepAndTurn,
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// A run's summary, adjusted for the server's queue, which the run's log does not fully show.
pub(crate) struct ServedSummary {
    pub summary: Summary,
    pub is_queued: bool,
}

#[derive(Deserialize, JsonSchema)]
pub(crate) struct RunsQuery {
    limit: Option<usize>,
    /// Part of the run's id, the pipeline's name or the project's name.
    search: Option<String>,
    status: Option<RunStatus>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct TimelineQuery {
    /// The `turn` of an earlier response. Only what may have changed since then is sent.
    after: u64,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct EventsQuery {
    /// Start after this turn.
    pub after: u64,
    /// The default is 200, and at most 1000 turns are sent.
    pub limit: Option<usize>,
    /// Only the turns of this step.
    pub step: Option<u64>,
    /// Only the turns of this type, such as `agent_turn`.
    #[serde(rename = "type")]
    pub event_type: Option<String>,
    /// Send only `turn`, `type`, `node`, `time`, `text` and `step`.
    pub brief: bool,
}

#[derive(Deserialize, JsonSchema)]
pub(crate) struct DiffQuery {
    /// Only the changes of this step.
    step: Option<u64>,
    /// Only the changes of this turn, which must be an `agent_turn`.
    turn: Option<u64>,
}

/// A run, without the parts that need its log.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Summary")]
pub(crate) struct RunSummaryResponse {
    #[serde(flatten)]
    header: RunHeader,
    /// The status is `running`, but the run waits in the server's queue.
    queued: bool,
    project: String,
}

/// A run, as `orchestra show --json` prints it.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Run")]
pub(crate) struct RunResponse {
    #[serde(flatten)]
    summary: RunSummaryResponse,
    #[serde(flatten)]
    details: RunDetails,
    /// Present only in the response that starts, resumes or forks the run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warnings: Option<Vec<String>>,
}

/// A run's steps and scopes, in the order that they started.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Timeline")]
pub(crate) struct TimelineResponse {
    run: RunSummaryResponse,
    /// The number of the latest turn.
    turn: u64,
    /// The server's clock.
    #[schemars(extend("format" = "date-time"))]
    now: String,
    goal: String,
    /// What the run printed. Null until the run has succeeded or failed.
    result: Option<Value>,
    questions: Vec<OpenQuestion>,
    steps: Vec<StepResponse>,
    scopes: Vec<ScopeResponse>,
}

/// The keys and values of a run's context.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Context")]
pub(crate) struct ContextResponse(#[schemars(with = "Values")] Context);

/// Changes to files.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Diff")]
pub(crate) struct DiffResponse {
    /// A patch in git's format. Empty if nothing changed, and null if the changes are unknown.
    patch: Option<String>,
    /// Why the patch is null or incomplete.
    reason: Option<String>,
}

impl Service {
    /// The runs of every project: first those that wait for an answer, then the newest.
    /// A damaged run is left out.
    pub fn search_runs(
        &self,
        query: &RunsQuery,
        with_queue_state: impl Fn(&RunId, Summary) -> ServedSummary,
    ) -> Result<Vec<RunSummaryResponse>, Error> {
        let Some(history) = self.engine.history_if_any()? else { return Ok(Vec::new()) };
        let search = query.search.as_deref().unwrap_or_default().to_lowercase();
        let mut found = Vec::new();
        for entry in history.runs(true)? {
            let Some(summary) = entry.summary else { continue };
            let ServedSummary { mut summary, is_queued } = with_queue_state(&entry.id, summary);
            // A summary that an earlier release stored has no count of open questions.
            if summary.is_paused_for(PauseKind::Answer) {
                summary.waiting = summary.waiting.max(1);
            }
            let matches_search = [&entry.id.0, &summary.pipeline, &entry.project]
                .iter()
                .any(|field| field.to_lowercase().contains(&search));
            if matches_search && query.status.is_none_or(|status| status == summary.status) {
                let folder = history.store.folder_of(&entry.id);
                let header = RunHeader::new(entry.id, summary, &folder);
                found.push(RunSummaryResponse {
                    header,
                    queued: is_queued,
                    project: entry.project,
                });
            }
        }
        found.sort_by_key(|run| run.header.summary.waiting == 0);
        found.truncate(query.limit.unwrap_or(usize::MAX));
        Ok(found)
    }
}

impl Watch {
    fn summary_response(&self, served: ServedSummary) -> RunSummaryResponse {
        RunSummaryResponse {
            header: RunHeader::new(self.run.clone(), served.summary, &self.folder()),
            queued: served.is_queued,
            project: self.project.clone(),
        }
    }

    pub fn run_response(&self, served: ServedSummary) -> RunResponse {
        RunResponse {
            summary: self.summary_response(served),
            details: RunDetails::of(&self.state),
            warnings: None,
        }
    }

    pub fn questions(&self) -> Vec<OpenQuestion> {
        self.index.questions(&self.state)
    }

    pub fn checkpoint(&self, status: RunStatus) -> Checkpoint {
        Checkpoint::new(&self.state, status)
    }

    pub fn context(&self) -> ContextResponse {
        ContextResponse(self.state.scope_data().context.clone())
    }

    pub fn costs(&self) -> Costs {
        self.index.trace.costs(self.state.usage)
    }

    pub fn timeline(&self, query: &TimelineQuery, served: ServedSummary) -> TimelineResponse {
        let Self { index, state, summary, .. } = self;
        TimelineResponse {
            run: self.summary_response(served),
            turn: self.latest_seq(),
            now: now().to_string(),
            goal: state.scope_data().context.text("goal").into_owned(),
            result: if summary.status.is_finished() { state.result().cloned() } else { None },
            questions: self.questions(),
            steps: index.steps_changed_after(query.after, state, summary.status),
            scopes: index.scopes_changed_after(query.after),
        }
    }

    pub fn step_detail(&self, step: u64) -> Result<StepDetailResponse, RunQueryError> {
        let record = self.index.step(step).ok_or(RunQueryError::NoSuchStep(step))?;
        let mut events = Vec::new();
        for seq in self.index.detail_seqs(record) {
            events.extend(self.record(seq)?);
        }
        Ok(self.index.step_detail(record, &events, &self.state, self.summary.status))
    }

    /// One page of the log. The page may hold fewer events than the limit, if they are large.
    pub fn event_page(&self, query: &EventsQuery) -> Result<Vec<EventResponse>, RunQueryError> {
        if let Some(step) = query.step {
            self.index.step(step).ok_or(RunQueryError::NoSuchStep(step))?;
        }
        let has_wanted_type = |seq: &u64| {
            query.event_type.as_ref().is_none_or(|wanted| self.index.is_of_type(*seq, wanted))
        };
        let limit = query.limit.unwrap_or(DEFAULT_PAGE_EVENTS).min(MAX_PAGE_EVENTS);
        let seqs = self.index.seqs_after(query.after, query.step).filter(has_wanted_type);
        let (mut page, mut page_bytes) = (Vec::new(), 0);
        for seq in seqs.take(limit) {
            let Some(record) = self.record(seq)? else { break };
            let event = self.index.event(&record, query.brief);
            page_bytes += serde_json::to_vec(&event).map_or(0, |json| json.len());
            page.push(event);
            if page_bytes >= MAX_PAGE_BYTES {
                break;
            }
        }
        Ok(page)
    }

    pub fn event_response(&self, seq: u64) -> Result<EventResponse, RunQueryError> {
        let record =
            self.record(seq)?.ok_or(RunQueryError::NoSuchEvent { latest: self.latest_seq() })?;
        Ok(self.index.event(&record, false))
    }

    pub fn diff_range(&self, query: &DiffQuery) -> Result<DiffRange, RunQueryError> {
        let Self { index, state, .. } = self;
        let snapshots = match (query.step, query.turn) {
            (Some(_), Some(_)) => return Err(RunQueryError::StepAndTurn),
            (Some(step), None) => {
                index.step(step).ok_or(RunQueryError::NoSuchStep(step))?.change.clone()
            }
            (None, Some(seq)) if index.is_of_type(seq, "agent_turn") => {
                index.agent_turn_change(seq).cloned()
            }
            (None, Some(seq)) => return Err(RunQueryError::NotAnAgentTurn(seq)),
            (None, None) => {
                let tree = state.trees.get(&ScopeId::ROOT);
                tree.map(|tree| [tree.first.clone(), tree.latest.clone()])
            }
        };
        Ok(DiffRange { run: self.run.clone(), state: state.clone(), snapshots })
    }
}

/// What to compare for a diff. This owns its data, so that no [`Watch`] is locked while git runs.
pub(crate) struct DiffRange {
    run: RunId,
    state: State,
    /// The snapshots before and after. `None` if no change was recorded.
    snapshots: Option<[Snapshot; 2]>,
}

impl DiffRange {
    pub async fn read(self, service: &Service) -> DiffResponse {
        if self.snapshots.is_none() && self.state.setup.layout().is_some() {
            return DiffResponse { patch: Some(String::new()), reason: None };
        }
        let snapshots = self.snapshots.unwrap_or_default();
        match FileChanges::of(service, &self.run, &self.state).patch(snapshots.each_ref()).await {
            Ok(mut patch) if patch.len() > MAX_PATCH_BYTES => {
                patch.truncate(patch.floor_char_boundary(MAX_PATCH_BYTES));
                let reason = format!("only the first {} MiB are shown", MAX_PATCH_BYTES >> 20);
                DiffResponse { patch: Some(patch), reason: Some(reason) }
            }
            Ok(patch) => DiffResponse { patch: Some(patch), reason: None },
            Err(reason) => DiffResponse { patch: None, reason: Some(reason) },
        }
    }
}
