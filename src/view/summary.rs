//! The JSON object that stands for a run.

use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::machine::State;
use crate::model::{Context, NodeId, Pause, Question, RunId, RunStatus, Usage};

/// Small, and stored beside each run's head, so that listing runs reads no logs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Summary {
    pub status: RunStatus,
    pub pipeline: String,
    pub started: String,
    pub elapsed_ms: u64,
    pub usage: Usage,
    pub failure: Option<FailureSummary>,
    pub pause: Option<Pause>,
    pub exit_code: Option<u8>,
    pub simulated: bool,
    pub scripted: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct FailureSummary {
    pub node: NodeId,
    pub reason: String,
}

impl Summary {
    /// Set when no real model took part.
    pub fn mode(&self) -> Option<&'static str> {
        self.simulated.then_some("simulated").or(self.scripted.then_some("scripted"))
    }

    pub fn of(state: &State) -> Self {
        let stop = state.stop.as_ref();
        Self {
            status: stop.map_or(RunStatus::Running, |stop| stop.status),
            pipeline: state.setup.pipeline.clone(),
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
        }
    }
}

#[derive(Serialize)]
pub(crate) struct Report<'a> {
    run: &'a RunId,
    #[serde(flatten)]
    summary: &'a Summary,
    dir: String,
    /// Null for a run in the current folder.
    workspace: Option<Value>,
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
        Self { run, summary, dir: dir.display().to_string(), workspace: None, detail }
    }
}
