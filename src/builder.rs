//! The library's front: what a program adds to Orchestra, and how it runs a pipeline.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use serde_json::Value;

use crate::engine::{Engine, Extensions, Finished, Observer, Options, Run};
use crate::machine::State;
use crate::model::Turn;
use crate::view::{Report, Summary, turn_json};
use crate::{CodergenBackend, Error, Graph, Handler, Interviewer, Problem, Tool, cli, engine};

/// Orchestra, with whatever a program adds to it.
#[derive(Default)]
#[must_use]
pub struct Orchestra(Extensions);

impl Orchestra {
    /// With only what is built in.
    pub fn new() -> Self {
        Self::default()
    }

    /// Offers a tool to every agent whose allowlist has it, or that has no allowlist.
    pub fn tool(mut self, tool: impl Tool + 'static) -> Self {
        self.0.tools.push(Arc::new(tool));
        self
    }

    /// For the nodes with `type=NAME`. It outranks a built-in type of that name.
    pub fn handler(mut self, name: &str, handler: impl Handler + 'static) -> Self {
        self.0.handlers.insert(name.to_owned(), Arc::new(handler));
        self
    }

    /// For the LLM steps that have `backend=NAME` from their node, the stylesheet or the graph.
    pub fn backend(mut self, name: &str, backend: impl CodergenBackend + 'static) -> Self {
        self.0.backends.insert(name.to_owned(), Arc::new(backend));
        self
    }

    /// Changes every pipeline and child after it is parsed, before Orchestra's own transforms. A
    /// resumed run is transformed again, so it must always do the same.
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

    /// Without one, [`Self::main`] asks on the terminal, and [`Self::run`] pauses at a question.
    pub fn interviewer(mut self, interviewer: impl Interviewer + 'static) -> Self {
        self.0.interviewer = Some(Arc::new(interviewer));
        self
    }

    /// Hears every event of a run, in order, once it is durable. It must not block for long.
    pub fn on_event(mut self, listener: impl Fn(&Event) + Send + Sync + 'static) -> Self {
        self.0.observers.push(Arc::new(Listener(listener)));
        self
    }

    /// Where runs are kept, in place of `ORCHESTRA_HOME`.
    pub fn home(mut self, folder: impl Into<PathBuf>) -> Self {
        self.0.home = Some(folder.into());
        self
    }

    /// Runs the command line of this process, and returns its exit code.
    ///
    /// This, [`Self::run`] and [`Self::resume`] start a Tokio runtime, so they must not be called
    /// inside one. Use `spawn_blocking` there.
    pub fn main(self) -> ExitCode {
        cli::main(self.0)
    }

    /// Runs a pipeline in the current folder until it stops. A run that fails or pauses is no error.
    pub fn run(
        &self,
        pipeline: impl AsRef<Path>,
        inputs: &[(&str, &str)],
    ) -> Result<RunReport, Error> {
        let inputs =
            inputs.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())).collect();
        let options = Options { inputs, ..Options::default() };
        self.block_on(async |engine| drive(engine.start(pipeline.as_ref(), &options).await?).await)
    }

    /// Goes on with a run, as `orchestra resume` does.
    pub fn resume(&self, run: &str) -> Result<RunReport, Error> {
        self.block_on(async |engine| match engine.resume(run, None, &Options::default()).await? {
            Some(run) => drive(run).await,
            None => engine.history()?.finished(run),
        })
    }

    fn block_on(
        &self,
        work: impl AsyncFnOnce(&Engine) -> Result<Finished, engine::Error>,
    ) -> Result<RunReport, Error> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let finished =
            runtime.block_on(async { work(&Engine::from_environment(self.0.clone())?).await });
        let Finished { run, state, folder, .. } = finished.map_err(|error| error.to_string())?;
        Ok(RunReport(serde_json::to_value(Report::new(
            &run,
            &Summary::of(&state),
            &folder,
            Some(&state),
        ))?))
    }
}

async fn drive(run: Run) -> Result<Finished, engine::Error> {
    run.drive(Arc::new(Listener(|_: &Event| {})), std::future::pending()).await
}

/// How a run stands.
#[derive(Debug)]
pub struct RunReport(Value);

impl RunReport {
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
    /// Such as `step_started` or `agent_turn`. Later releases may add more.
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

struct Listener<F>(F);

impl<F: Fn(&Event) + Send + Sync> Observer for Listener<F> {
    fn recorded(&self, turns: &[Turn], _: &State) {
        turns.iter().for_each(|turn| self.0(&Event(turn_json(turn))));
    }
}
