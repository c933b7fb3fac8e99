//! What a program's own handlers and backends are given, and give back.

use std::path::Path;

use serde_json::Value;

use crate::lang::aliases::{self, Namespace};
use crate::lang::template::Templates;
use crate::model::{self, Fault, FaultKind, Status, is_engine_key};

/// A handler's or a backend's error. The step ends as a `fail` with no verdict on the work.
pub type Error = Box<dyn std::error::Error + Send + Sync>;

/// A node of the pipeline.
pub struct Node<'a>(pub(crate) &'a model::Node);

impl Node<'_> {
    pub fn id(&self) -> &str {
        self.0.id.as_str()
    }

    /// Any attribute, as it was written.
    pub fn attribute(&self, name: &str) -> Option<&str> {
        self.0.attributes.get(aliases::resolve(Namespace::NodeAttribute, name)).map(String::as_str)
    }
}

/// The values that conditions and templates read, as the step finds them.
pub struct Context<'a> {
    pub(crate) values: &'a model::Context,
    pub(crate) cwd: &'a Path,
}

impl Context<'_> {
    pub fn get(&self, key: &str) -> Option<&Value> {
        self.values.get(&aliases::context_key(key))
    }

    /// Renders a template as a prompt is rendered.
    pub fn render(&self, template: &str) -> Result<String, Error> {
        Templates::new(self.values, false).text(template).map_err(|fault| fault.message.into())
    }

    /// The step's working folder.
    pub fn cwd(&self) -> &Path {
        self.cwd
    }
}

/// How a step has ended.
#[must_use]
pub struct Outcome {
    pub(crate) outcome: model::Outcome,
    pub(crate) output: Option<String>,
}

impl Outcome {
    pub fn success() -> Self {
        Self { outcome: model::Outcome::success(), output: None }
    }

    /// A verdict that the work has failed.
    pub fn fail(reason: impl Into<String>) -> Self {
        Self { outcome: Fault::failure(FaultKind::Reported, reason).into(), output: None }
    }

    pub fn partial_success() -> Self {
        Self::of(Status::PartialSuccess)
    }

    pub fn retry() -> Self {
        Self::of(Status::Retry)
    }

    pub fn skipped() -> Self {
        Self::of(Status::Skipped)
    }

    fn of(status: Status) -> Self {
        Self { outcome: model::Outcome { status, ..Default::default() }, output: None }
    }

    /// The label of the edge to take.
    pub fn with_label(mut self, label: impl Into<String>) -> Self {
        self.outcome.preferred_label = Some(label.into());
        self
    }

    /// Sets a handler's output: `nodes.ID.output`, and what later prompts are told about the step.
    pub fn with_output(self, output: impl Into<String>) -> Self {
        Self { output: Some(output.into()), ..self }
    }

    /// Sets a context key, unless it is one of the engine's own.
    pub fn set(mut self, key: &str, value: impl Into<Value>) -> Self {
        let key = aliases::context_key(key);
        if !is_engine_key(&key) {
            self.outcome.context_updates.insert(key, value.into());
        }
        self
    }
}
