//! The library's builder for the options of `orchestra run` and `orchestra resume`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::{Error, public_error};
use crate::model::{Answer, Budget};
use crate::service::{
    PipelineSource, RequestOptions, ResumeRequest, StartRequest, WorkspaceOptions, parse,
};

/// Options for [`Orchestra::run_async`](crate::Orchestra::run_async) and
/// [`Orchestra::resume_async`](crate::Orchestra::resume_async).
///
/// Each method is named after an option of the command line, and takes the same values. An invalid
/// value is reported when the run is started. A resumed run keeps its earlier value for each
/// option that is left unset.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct RunOptions {
    common: RequestOptions,
    backend: Option<String>,
    on_failure: Option<String>,
    simulate: bool,
    remote: bool,
    workspace: Option<String>,
    base: Option<String>,
    from: Option<String>,
    keep_edits: bool,
    cancellation: CancellationToken,
}

impl RunOptions {
    /// Creates options with nothing set.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets one of the pipeline's inputs. The name `goal` replaces its goal.
    pub fn input(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.common.inputs.insert(name.into(), value.into());
        self
    }

    /// Runs every LLM step on this provider.
    pub fn provider(mut self, name: impl Into<String>) -> Self {
        self.common.provider = Some(name.into());
        self
    }

    /// Runs every LLM step on this model: `smart`, `worker`, `cheap` or an id.
    pub fn model(mut self, name: impl Into<String>) -> Self {
        self.common.model = Some(name.into());
        self
    }

    /// Runs every LLM step on this backend: `agent`, `direct`, `cli` or `simulation`.
    pub fn backend(mut self, name: impl Into<String>) -> Self {
        self.backend = Some(name.into());
        self
    }

    /// Pauses the run once it has cost this many US dollars.
    pub fn max_cost(mut self, dollars: f64) -> Self {
        self.common.budget.cost_usd = Some(dollars);
        self
    }

    /// Pauses the run once it has used this many tokens.
    pub fn max_tokens(mut self, tokens: u64) -> Self {
        self.common.budget.tokens = Some(tokens);
        self
    }

    /// Pauses the run once it has taken this long.
    pub fn max_time(mut self, time: Duration) -> Self {
        self.common.budget = Budget::new(None, None, Some(time)).or(self.common.budget);
        self
    }

    /// Lets each node run at most this many times; 0 for no limit.
    pub fn max_visits(mut self, visits: u32) -> Self {
        self.common.max_visits = Some(visits);
        self
    }

    /// Uses this file in place of the nearest `orchestra.yaml`.
    pub fn config(mut self, file: impl Into<PathBuf>) -> Self {
        self.common.config = Some(file.into());
        self
    }

    /// Takes model replies from this YAML file. Commands really run.
    pub fn script(mut self, file: impl AsRef<Path>) -> Self {
        self.common.script = Some(file.as_ref().to_string_lossy().into_owned());
        self
    }

    /// Answers the gate or chat `node` in advance. Call this once for each visit.
    pub fn answer(mut self, node: impl Into<String>, answer: Answer) -> Self {
        self.common.answers.push((node.into(), answer));
        self
    }

    /// Takes the first choice at every gate that has no answer.
    pub fn auto_approve(mut self, enabled: bool) -> Self {
        self.common.auto_approve = enabled;
        self
    }

    /// Lets a push or a pull request publish the user's own unpushed commits.
    pub fn allow_unpushed(mut self, enabled: bool) -> Self {
        self.common.allow_unpushed = enabled;
        self
    }

    /// Takes `continue` or `stop`. With `continue`, a failed step may follow a plain edge.
    pub fn on_failure(mut self, action: impl Into<String>) -> Self {
        self.on_failure = Some(action.into());
        self
    }

    /// Calls no model and runs no command. Only for a new run.
    pub fn simulate(mut self, enabled: bool) -> Self {
        self.simulate = enabled;
        self
    }

    /// Has the cluster's workers drive the run. Only for a new run.
    ///
    /// Cancellation then only stops waiting for the run, as Ctrl-C does on the command line.
    pub fn remote(mut self, enabled: bool) -> Self {
        self.remote = enabled;
        self
    }

    /// Takes `worktree`, for a git worktree of the run's own, or `here`. Only for a new run.
    pub fn workspace(mut self, kind: impl Into<String>) -> Self {
        self.workspace = Some(kind.into());
        self
    }

    /// Starts the worktree from this commit in place of `HEAD`. Only for a new run.
    pub fn base(mut self, commit: impl Into<String>) -> Self {
        self.base = Some(commit.into());
        self
    }

    /// Continues from this node, in place of where the run stopped. Only for a resumed run.
    pub fn from_node(mut self, node: impl Into<String>) -> Self {
        self.from = Some(node.into());
        self
    }

    /// Resumes after a crash even if an interrupted step's edits cannot be undone. Only for a
    /// resumed run.
    pub fn keep_edits(mut self, enabled: bool) -> Self {
        self.keep_edits = enabled;
        self
    }

    /// Cancels the run when `token` is cancelled. The future then resolves, once the run's commands
    /// have ended, to a report whose status is `cancelled`.
    pub fn cancellation(mut self, token: CancellationToken) -> Self {
        self.cancellation = token;
        self
    }

    /// A token for one run. Cancelling it does not cancel the caller's, which other runs may share.
    pub(super) fn child_token(&self) -> CancellationToken {
        self.cancellation.child_token()
    }

    pub(super) fn into_start(self, pipeline: &Path) -> Result<StartRequest, Error> {
        if self.from.is_some() || self.keep_edits {
            return Err("`from_node` and `keep_edits` are only for a resumed run".into());
        }
        if self.simulate && (self.remote || self.common.script.is_some()) {
            return Err("`simulate` cannot be used with `script` or `remote`".into());
        }
        let worktree = self.workspace.as_deref().map(parse::workspace).transpose();
        Ok(StartRequest {
            pipeline: PipelineSource::Path(pipeline.to_owned()),
            simulate: self.simulate,
            remote: self.remote,
            workspace: WorkspaceOptions {
                worktree: worktree.map_err(public_error)?,
                base: self.base.clone(),
            },
            options: self.into_common()?,
        })
    }

    pub(super) fn into_resume(self, run: &str) -> Result<ResumeRequest, Error> {
        if self.simulate || self.remote || self.workspace.is_some() || self.base.is_some() {
            return Err(
                "`simulate`, `remote`, `workspace` and `base` are only for a new run".into()
            );
        }
        Ok(ResumeRequest {
            run: run.to_owned(),
            from: self.from.clone(),
            keep_edits: self.keep_edits,
            answer: None,
            options: self.into_common()?,
        })
    }

    fn into_common(self) -> Result<RequestOptions, Error> {
        let backend = self.backend.as_deref().map(parse::backend).transpose();
        let on_failure = self.on_failure.as_deref().map(parse::on_failure).transpose();
        Ok(RequestOptions {
            backend: backend.map_err(public_error)?,
            continue_on_failure: on_failure.map_err(public_error)?,
            ..self.common
        })
    }
}
