//! The options that requests share, and their validation.
//!
//! The command line and the HTTP API name every field when they build these structs, so a new
//! option does not compile until both have decided how to offer it.

use std::path::PathBuf;

use super::{Error, Service};
use crate::lang::inputs::{self, Inputs};
use crate::lang::values;
use crate::model::{Answer, BackendKind, Budget, ModelChoice};
use crate::runtime::Options;

/// The options of start, resume, fork and explain. A resumed or forked run keeps its earlier value
/// for each option that is left unset.
#[derive(Clone, Debug, Default)]
pub(crate) struct RequestOptions {
    pub inputs: Inputs,
    /// Overrides the provider of every LLM step. An alias is accepted.
    pub provider: Option<String>,
    /// Overrides the model of every LLM step.
    pub model: Option<String>,
    /// Overrides the backend of every LLM step.
    pub backend: Option<BackendKind>,
    pub budget: Budget,
    /// How often each node may run; 0 for no limit.
    pub max_visits: Option<u32>,
    /// Replaces the nearest `orchestra.yaml`.
    pub config: Option<PathBuf>,
    /// The name of a file of scripted model replies.
    pub script: Option<String>,
    /// Answers given in advance, each with the id of its gate or chat.
    pub answers: Vec<(String, Answer)>,
    /// Takes the first choice at each gate that has no answer.
    pub auto_approve: bool,
    /// Lets a push publish the user's own unpushed commits.
    pub allow_unpushed: bool,
    /// Lets a failed step follow an edge that has no condition.
    pub continue_on_failure: Option<bool>,
}

/// Where a new run works.
#[derive(Clone, Debug, Default)]
pub(crate) struct WorkspaceOptions {
    /// True for a git worktree, false for the current folder. `None` lets the pipeline decide.
    pub worktree: Option<bool>,
    /// The commit that the worktree starts from, in place of `HEAD`.
    pub base: Option<String>,
}

/// Parsers for the options that are given as text, and checks of the other values.
pub(crate) mod parse {
    use std::time::Duration;

    use super::{BackendKind, Error, inputs, values};

    fn option<T>(option: &'static str, parsed: values::Parsed<T>) -> Result<T, Error> {
        parsed.map_err(|expected| Error::InvalidOption { option, expected })
    }

    pub(crate) fn backend(text: &str) -> Result<BackendKind, Error> {
        option("backend", values::backend(text))
    }

    pub(crate) fn max_cost(text: &str) -> Result<f64, Error> {
        option("max_cost", values::dollars(text))
    }

    pub(crate) fn max_time(text: &str) -> Result<Duration, Error> {
        option("max_time", values::duration(text))
    }

    /// True for `continue`, false for `stop`.
    pub(crate) fn on_failure(text: &str) -> Result<bool, Error> {
        option("on_failure", values::on_failure(text))
    }

    /// True for `worktree`, false for `here`.
    pub(crate) fn workspace(text: &str) -> Result<bool, Error> {
        option("workspace", values::workspace(text))
    }

    pub(crate) fn input_name(name: &str) -> Result<String, Error> {
        if inputs::is_name(name) {
            Ok(name.to_owned())
        } else {
            Err(Error::InvalidInputName { name: name.to_owned() })
        }
    }

    /// A message for an agent, which must not be blank.
    pub(crate) fn message(text: &str) -> Result<String, Error> {
        if text.trim().is_empty() { Err(Error::EmptyMessage) } else { Ok(text.to_owned()) }
    }
}

impl RequestOptions {
    /// Checks the values that their types do not constrain.
    pub fn validate(&self) -> Result<(), Error> {
        for name in self.inputs.keys() {
            parse::input_name(name)?;
        }
        if let Some(dollars) = self.budget.cost_usd {
            parse::max_cost(&dollars.to_string())?;
        }
        Ok(())
    }
}

impl Service {
    /// Validates a request's options, and converts them for the runtime.
    pub(super) fn runtime_options(&self, options: RequestOptions) -> Result<Options, Error> {
        options.validate()?;
        let RequestOptions {
            inputs,
            provider,
            model,
            backend,
            budget,
            max_visits,
            config,
            script,
            answers,
            auto_approve,
            allow_unpushed,
            continue_on_failure,
        } = options;
        let provider = provider.as_deref().map(values::provider);
        Ok(Options {
            inputs,
            model: ModelChoice { provider, model, backend, ..ModelChoice::default() },
            budget,
            max_visits,
            config,
            script,
            answers,
            auto_approve,
            allow_unpushed,
            continue_on_failure,
            server: self.server.clone(),
            ..Options::default()
        })
    }
}
