//! The library's front end: how a program extends Orchestra, and runs pipelines.

mod run_options;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use serde_json::Value;
use tokio_util::sync::CancellationToken;

pub use run_options::RunOptions;

use crate::cli;
use crate::lang::{Graph, Problem};
use crate::model::{EventRecord, RunStatus};
use crate::report::{Report, Summary, record_json};
use crate::service::{
    self, CodergenBackend, Extensions, Finished, Handler, Interviewer, LibraryError as Error,
    Observer, ResumeRequest, ResumeResponse, Service, StartRequest, State, Tool, on_its_own_thread,
};

/// Orchestra, with whatever a program adds to it.
#[derive(Default)]
#[must_use]
pub struct Orchestra(Extensions);

impl Orchestra {
    /// Creates an Orchestra with only the built-in parts.
    pub fn new() -> Self {
        Self::default()
    }

    /// Offers a tool to every agent whose allowlist has it, or that has no allowlist.
    pub fn tool(mut self, tool: impl Tool + 'static) -> Self {
        self.0.tools.push(Arc::new(tool));
        self
    }

    /// Adds a handler for the nodes with `type=NAME`, overriding any built-in type of that name.
    pub fn handler(mut self, name: &str, handler: impl Handler + 'static) -> Self {
        self.0.handlers.insert(name.to_owned(), Arc::new(handler));
        self
    }

    /// Adds a backend for the LLM steps that get `backend=NAME` from their node, the stylesheet or the graph.
    pub fn backend(mut self, name: &str, backend: impl CodergenBackend + 'static) -> Self {
        self.0.backends.insert(name.to_owned(), Arc::new(backend));
        self
    }

    /// Changes every pipeline and child after it is parsed, before Orchestra's own transforms. A
    /// resumed run is transformed again, so `transform` must be deterministic.
    pub fn transform(mut self, transform: impl Fn(&mut Graph) + Send + Sync + 'static) -> Self {
        self.0.transforms.push(Arc::new(transform));
        self
    }

    /// Checks every pipeline and child, after all transforms. `rule` is the diagnostics' id.
    pub fn lint(
        mut self,
        rule: &'static str,
        check: impl Fn(&Graph) -> Vec<Problem> + Send + Sync + 'static,
    ) -> Self {
        self.0.lint_rules.push((rule, Arc::new(check)));
        self
    }

    /// Sets who answers gates and chats. Without an interviewer, [`Self::main`] asks on the
    /// terminal, and [`Self::run`] pauses at a question.
    pub fn interviewer(mut self, interviewer: impl Interviewer + 'static) -> Self {
        self.0.interviewer = Some(Arc::new(interviewer));
        self
    }

    /// Calls `listener` with every event of a run, in order, once the event is committed. The run
    /// waits for the listener, so keep it quick.
    pub fn on_event(mut self, listener: impl Fn(&Event) + Send + Sync + 'static) -> Self {
        self.0.observers.push(Arc::new(EventListener(listener)));
        self
    }

    /// Sets the folder where runs are kept, in place of `ORCHESTRA_HOME`.
    pub fn home(mut self, folder: impl Into<PathBuf>) -> Self {
        self.0.home = Some(folder.into());
        self
    }

    /// Runs the command line of this process, and returns its exit code.
    ///
    /// This, [`Self::run`] and [`Self::resume`] start a Tokio runtime, so they must not be called
    /// inside one. Use [`Self::run_async`] and [`Self::resume_async`] there.
    pub fn main(self) -> ExitCode {
        cli::main(self.0)
    }

    /// Runs a pipeline in the current folder until it stops. A run that fails or pauses gives a
    /// report, not an error.
    pub fn run(
        &self,
        pipeline: impl AsRef<Path>,
        inputs: &[(&str, &str)],
    ) -> Result<RunReport, Error> {
        let mut options = RunOptions::new();
        for &(name, value) in inputs {
            options = options.input(name, value);
        }
        self.block_on(RunRequest::Start(options.into_start(pipeline.as_ref())?))
    }

    /// Continues a run, as `orchestra resume` does.
    pub fn resume(&self, run: &str) -> Result<RunReport, Error> {
        self.block_on(RunRequest::Resume(RunOptions::new().into_resume(run)?))
    }

    /// Like [`Self::run`], with all the options of `orchestra run`, for use in async code.
    ///
    /// The run has a thread and a Tokio runtime of its own, so it never blocks the caller's. The
    /// program's handlers, tools and listeners are called there.
    ///
    /// Dropping the future cancels the run and ends its commands, shortly afterwards. To wait for
    /// that, use [`RunOptions::cancellation`] instead. A cancelled run can be resumed.
    ///
    /// ```no_run
    /// use orchestra::{Orchestra, RunOptions};
    ///
    /// # async fn example() -> Result<(), orchestra::Error> {
    /// let options = RunOptions::new().input("goal", "Fix the typo").model("cheap").max_cost(2.0);
    /// let report = Orchestra::new().run_async("pipeline.dot", options).await?;
    /// println!("run {} succeeded: {}", report.id(), report.succeeded());
    /// # Ok(())
    /// # }
    /// ```
    pub async fn run_async(
        &self,
        pipeline: impl AsRef<Path>,
        options: RunOptions,
    ) -> Result<RunReport, Error> {
        let cancel = options.child_token();
        let request = RunRequest::Start(options.into_start(pipeline.as_ref())?);
        self.spawn_and_wait(request, cancel).await
    }

    /// Like [`Self::resume`], with all the options of `orchestra resume`, for use in async code.
    /// Runs and is cancelled in the same way as [`Self::run_async`].
    pub async fn resume_async(&self, run: &str, options: RunOptions) -> Result<RunReport, Error> {
        let cancel = options.child_token();
        let request = RunRequest::Resume(options.into_resume(run)?);
        self.spawn_and_wait(request, cancel).await
    }

    fn block_on(&self, request: RunRequest) -> Result<RunReport, Error> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let finished = runtime.block_on(request.execute(self.0.clone(), CancellationToken::new()));
        RunReport::of(finished.map_err(public_error)?)
    }

    async fn spawn_and_wait(
        &self,
        request: RunRequest,
        cancel: CancellationToken,
    ) -> Result<RunReport, Error> {
        let _cancel_on_drop = cancel.clone().drop_guard();
        let extensions = self.0.clone();
        let (sender, receiver) = tokio::sync::oneshot::channel();
        on_its_own_thread(async move || {
            let finished = request.execute(extensions, cancel).await;
            // Sending fails only if the caller has dropped the future, and wants no report.
            let _ = sender.send(finished.map_err(public_error).and_then(RunReport::of));
        })?;
        receiver.await.map_err(|_| "the run's thread ended unexpectedly")?
    }
}

/// Keeps only the message, so that an error that is returned from `main` prints readably.
fn public_error(error: service::Error) -> Error {
    error.to_string().into()
}

enum RunRequest {
    Start(StartRequest),
    Resume(ResumeRequest),
}

impl RunRequest {
    /// Opens the run, and drives it until it stops or `cancel` fires.
    async fn execute(
        self,
        extensions: Extensions,
        cancel: CancellationToken,
    ) -> Result<Finished, service::Error> {
        let service = Service::from_environment(extensions)?;
        let run = match self {
            Self::Start(request) => service.start(request).await?,
            Self::Resume(request) => match service.resume(request).await? {
                ResumeResponse::Ready(run) => *run,
                ResumeResponse::AlreadySucceeded(finished) => return Ok(*finished),
            },
        };
        let interrupt = async {
            cancel.cancelled().await;
            RunStatus::Cancelled
        };
        Ok(run.drive(Arc::new(EventListener(|_: &Event| {})), interrupt).await?)
    }
}

/// The state of a run when it stopped.
#[derive(Debug)]
pub struct RunReport(Value);

impl RunReport {
    fn of(Finished { run, state, folder, .. }: Finished) -> Result<Self, Error> {
        let summary = Summary::of(&state);
        Ok(Self(serde_json::to_value(Report::new(&run, &summary, &folder, Some(&state)))?))
    }

    pub fn id(&self) -> &str {
        self.0["run"].as_str().unwrap_or_default()
    }

    pub fn succeeded(&self) -> bool {
        self.0["status"] == "succeeded"
    }

    /// The object that `orchestra run --json` prints.
    pub fn json(&self) -> &Value {
        &self.0
    }
}

/// An entry of a run's log.
#[derive(Debug)]
pub struct Event(Value);

impl Event {
    /// The event's type, such as `step_started` or `agent_turn`. Later releases may add more.
    pub fn kind(&self) -> &str {
        self.0["type"].as_str().unwrap_or_default()
    }

    pub fn node(&self) -> Option<&str> {
        self.0["node"].as_str()
    }

    /// The line that `orchestra log --json` prints.
    pub fn json(&self) -> &Value {
        &self.0
    }
}

struct EventListener<F>(F);

impl<F: Fn(&Event) + Send + Sync> Observer for EventListener<F> {
    fn recorded(&self, records: &[EventRecord], _: &State) {
        for record in records {
            self.0(&Event(record_json(record)));
        }
    }
}
