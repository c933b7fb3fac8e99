//! The options that several commands share, and how their values are read.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use clap::builder::NonEmptyStringValueParser;

use crate::lang::gate::given_answer;
use crate::lang::values;
use crate::model::{Answer, BackendKind, Budget};
use crate::service::{Error, RequestOptions, WorkspaceOptions, parse};

#[derive(Args)]
pub(super) struct WorkspaceArgs {
    /// Work in a git worktree of the run's own, or in the current folder
    #[arg(long, value_name = "worktree|here", value_parser = option_value(parse::workspace))]
    workspace: Option<bool>,
    /// Start the worktree from this commit in place of HEAD
    #[arg(long, value_name = "REF", value_parser = NonEmptyStringValueParser::new())]
    base: Option<String>,
}

impl From<WorkspaceArgs> for WorkspaceOptions {
    fn from(WorkspaceArgs { workspace, base }: WorkspaceArgs) -> Self {
        Self { worktree: workspace, base }
    }
}

#[derive(Args)]
pub(super) struct RunArgs {
    #[command(flatten)]
    plan: PlanArgs,
    /// Take model replies from this YAML file; commands really run
    #[arg(long, value_name = "FILE")]
    script: Option<String>,
    /// Answer a gate or a chat beforehand; repeat it for each visit
    #[arg(long = "answer", value_name = "NODE=CHOICE[:TEXT]", value_parser = given_answer)]
    answers: Vec<(String, Answer)>,
    /// Take the first choice at every gate that has no answer
    #[arg(long)]
    auto_approve: bool,
    /// Let a push or a pull request publish your own unpushed commits
    #[arg(long)]
    allow_unpushed: bool,
    /// With `continue`, a failed step may take a plain edge
    #[arg(long, value_name = "continue|stop", value_parser = option_value(parse::on_failure))]
    on_failure: Option<bool>,
}

// The options that `explain` shares with `run`.
#[derive(Args)]
pub(super) struct PlanArgs {
    /// The pipeline's inputs; `goal=` replaces its goal
    #[arg(value_name = "KEY=VALUE", value_parser = input)]
    inputs: Vec<(String, String)>,
    /// Run every LLM step on this provider
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    provider: Option<String>,
    /// Run every LLM step on this model: smart, worker, cheap or an id
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    model: Option<String>,
    /// Run every LLM step on this backend: agent, direct, cli or simulation
    #[arg(long, value_name = "NAME", value_parser = option_value(parse::backend))]
    backend: Option<BackendKind>,
    /// Pause once the run has cost this much
    #[arg(long, value_name = "USD", value_parser = option_value(parse::max_cost))]
    max_cost: Option<f64>,
    /// Pause once the run has used this many tokens
    #[arg(long, value_name = "N")]
    max_tokens: Option<u64>,
    /// Pause once the run has taken this long
    #[arg(long, value_name = "DURATION", value_parser = option_value(parse::max_time))]
    max_time: Option<Duration>,
    /// Let each node run at most this many times; 0 for no limit
    #[arg(long, value_name = "N")]
    max_visits: Option<u32>,
    /// Use this file in place of the nearest orchestra.yaml
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

impl From<RunArgs> for RequestOptions {
    fn from(
        RunArgs { plan, script, answers, auto_approve, allow_unpushed, on_failure }: RunArgs,
    ) -> Self {
        Self {
            inputs: plan.inputs.into_iter().collect(),
            provider: plan.provider,
            model: plan.model,
            backend: plan.backend,
            budget: Budget::new(plan.max_cost, plan.max_tokens, plan.max_time),
            max_visits: plan.max_visits,
            config: plan.config,
            script,
            answers,
            auto_approve,
            allow_unpushed,
            continue_on_failure: on_failure,
        }
    }
}

impl From<PlanArgs> for RequestOptions {
    fn from(plan: PlanArgs) -> Self {
        RunArgs {
            plan,
            script: None,
            answers: Vec::new(),
            auto_approve: false,
            allow_unpushed: false,
            on_failure: None,
        }
        .into()
    }
}

/// Adapts one of the service's option parsers for clap, which names the option itself.
pub(super) fn option_value<T>(
    parse: fn(&str) -> Result<T, Error>,
) -> impl Fn(&str) -> Result<T, String> + Clone {
    move |text| {
        parse(text).map_err(|error| match error {
            Error::InvalidOption { expected, .. } => format!("expected {expected}"),
            other => other.to_string(),
        })
    }
}

/// Adapts a parser of attribute values for clap.
pub(super) fn attribute_value<T>(
    parse: fn(&str) -> values::Parsed<T>,
) -> impl Fn(&str) -> Result<T, String> + Clone {
    move |text| parse(text).map_err(|expected| format!("expected {expected}"))
}

fn input(argument: &str) -> Result<(String, String), &'static str> {
    const EXPECTED: &str = "an input reads name=value";
    let (name, value) = argument.split_once('=').ok_or(EXPECTED)?;
    Ok((parse::input_name(name).map_err(|_| EXPECTED)?, value.to_owned()))
}
