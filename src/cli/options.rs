//! The options that several commands share, and how their values are read.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use clap::builder::NonEmptyStringValueParser;

use crate::engine::Options;
use crate::lang::gate::given_answer;
use crate::lang::{inputs, values};
use crate::model::{Answer, BackendKind, Budget, ModelChoice};

#[derive(Args)]
pub(super) struct PlaceArgs {
    /// Work in a git worktree of the run's own, or in the current folder
    #[arg(long, value_name = "worktree|here", value_parser = expecting(values::workspace))]
    workspace: Option<bool>,
    /// Start the worktree from this commit in place of HEAD
    #[arg(long, value_name = "REF", value_parser = NonEmptyStringValueParser::new())]
    base: Option<String>,
}

impl PlaceArgs {
    pub fn over(self, options: RunArgs) -> Options {
        Options { worktree: self.workspace, base: self.base, ..options.into() }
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
    /// With `continue`, a failed step may take a plain edge
    #[arg(long, value_name = "continue|stop", value_parser = expecting(values::on_failure))]
    on_failure: Option<bool>,
}

// What `explain` takes too.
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
    #[arg(long, value_name = "NAME", value_parser = expecting(values::backend))]
    backend: Option<BackendKind>,
    /// Pause once the run has cost this much
    #[arg(long, value_name = "USD", value_parser = expecting(values::dollars))]
    max_cost: Option<f64>,
    /// Pause once the run has used this many tokens
    #[arg(long, value_name = "N")]
    max_tokens: Option<u64>,
    /// Pause once the run has taken this long
    #[arg(long, value_name = "DURATION", value_parser = expecting(values::duration))]
    max_time: Option<Duration>,
    /// Let each node run at most this many times; 0 for no limit
    #[arg(long, value_name = "N")]
    max_visits: Option<u32>,
    /// Use this file in place of the nearest orchestra.yaml
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

impl From<RunArgs> for Options {
    fn from(RunArgs { plan, script, answers, auto_approve, on_failure }: RunArgs) -> Self {
        Self { script, answers, auto_approve, continue_on_failure: on_failure, ..plan.into() }
    }
}

impl From<PlanArgs> for Options {
    fn from(args: PlanArgs) -> Self {
        let provider = args.provider.as_deref().map(values::provider);
        Self {
            inputs: args.inputs.into_iter().collect(),
            model: ModelChoice {
                provider,
                model: args.model,
                backend: args.backend,
                ..ModelChoice::default()
            },
            budget: Budget::new(args.max_cost, args.max_tokens, args.max_time),
            max_visits: args.max_visits,
            config: args.config,
            ..Self::default()
        }
    }
}

pub(super) fn expecting<T>(
    parse: fn(&str) -> values::Parsed<T>,
) -> impl Fn(&str) -> Result<T, String> + Clone {
    move |text| parse(text).map_err(|expected| format!("expected {expected}"))
}

pub(super) fn message(text: &str) -> Result<String, &'static str> {
    if text.trim().is_empty() { Err("the message is empty") } else { Ok(text.to_owned()) }
}

fn input(argument: &str) -> Result<(String, String), &'static str> {
    let pair = argument.split_once('=').filter(|(name, _)| inputs::is_name(name));
    pair.map(|(name, value)| (name.to_owned(), value.to_owned())).ok_or("an input reads name=value")
}
