//! The command line's grammar.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::NonEmptyStringValueParser;
use clap::{Args, Parser, Subcommand};

use crate::engine::Options;
use crate::lang::{inputs, values};
use crate::model::{Answer, BackendKind, Budget, ModelChoice};

/// Runs AI workflows written as Graphviz DOT files.
#[derive(Parser)]
#[command(
    name = "orchestra",
    version,
    after_help = "Try it with no key: orchestra run hello --script hello.script.yaml"
)]
pub(super) struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// Print JSON on stdout
    #[arg(long, global = true)]
    pub json: bool,
}

#[derive(Subcommand)]
pub(super) enum Command {
    /// Run a pipeline
    Run {
        /// A DOT file, or the name of a built-in pipeline
        pipeline: PathBuf,
        /// Walk the graph with no model and no command
        #[arg(long, conflicts_with = "script")]
        simulate: bool,
        #[command(flatten)]
        place: PlaceArgs,
        #[command(flatten)]
        options: RunArgs,
    },
    /// Check pipelines without running them
    #[command(visible_alias = "compile")]
    Validate {
        #[arg(required = true)]
        files: Vec<PathBuf>,
        /// Fail on warnings too
        #[arg(long)]
        strict: bool,
        /// Use this file in place of the nearest orchestra.yaml
        #[arg(long, value_name = "FILE")]
        config: Option<PathBuf>,
    },
    /// List this project's runs, newest first
    #[command(visible_alias = "runs")]
    Status {
        /// List every project's
        #[arg(long)]
        all: bool,
    },
    /// Show a run's path, time, tokens and cost, or one node's prompts, turns and output
    Show {
        /// An id, a unique prefix of one, or `last`
        run: String,
        node: Option<String>,
        /// Show a node's system prompts, arguments and tool results whole
        #[arg(long, requires = "node")]
        full: bool,
    },
    /// Print a run's turns in order
    Log {
        /// An id, a unique prefix of one, or `last`
        run: String,
        /// Keep printing until the run stops
        #[arg(long, short)]
        follow: bool,
    },
    /// The same as `log --follow`
    Attach {
        /// An id, a unique prefix of one, or `last`
        run: String,
    },
    /// Go on from a crash, a pause or the step that failed
    Resume {
        /// An id, a unique prefix of one, or `last`
        run: String,
        /// Go on from this node instead
        #[arg(long, value_name = "NODE")]
        from: Option<String>,
        #[command(flatten)]
        options: RunArgs,
    },
    /// Start a new run from any turn of another, with that turn's context, files and conversation
    Fork {
        /// An id, a unique prefix of one, or `last`
        run: String,
        /// A turn's number in `log`; NODE, to run it again; or NODE:N, after its agent's Nth turn
        #[arg(long, value_name = "TURN")]
        at: String,
        /// Go on with this edited pipeline
        #[arg(long, value_name = "FILE")]
        pipeline: Option<PathBuf>,
        /// Say this to the agent, before its next turn
        #[arg(long, value_name = "TEXT", value_parser = message, allow_hyphen_values = true)]
        message: Option<String>,
        #[command(flatten)]
        place: PlaceArgs,
        #[command(flatten)]
        options: RunArgs,
    },
    /// Answer a gate or a chat, and go on with the run
    Answer {
        /// An id, a unique prefix of one, or `last`
        run: String,
        /// A choice's key, label or target; or the text, where the question takes any
        #[arg(required_unless_present = "text")]
        choice: Option<String>,
        /// A remark that goes with the choice
        #[arg(long, allow_hyphen_values = true)]
        text: Option<String>,
        /// Which question, if several are open
        #[arg(long, value_name = "ID")]
        question: Option<String>,
    },
    /// Send a message to a run's agent, which reads it before its next turn
    Steer {
        /// An id, a unique prefix of one, or `last`
        run: String,
        #[arg(value_parser = message)]
        text: String,
    },
    /// Stop a run; it can be resumed
    Cancel {
        /// An id, a unique prefix of one, or `last`
        run: String,
    },
    /// Remove finished runs' worktrees and, by age, old runs
    Cleanup {
        /// Only these runs
        runs: Vec<String>,
        /// Also remove the runs that have stood still for this long, with their branches and refs
        #[arg(long, value_name = "DURATION", value_parser = expecting(values::interval))]
        older_than: Option<Duration>,
        /// Look at every project's runs
        #[arg(long)]
        all: bool,
        /// Say what would be removed, and remove nothing
        #[arg(long)]
        dry_run: bool,
        /// Remove uncommitted and unmerged work too
        #[arg(long)]
        force: bool,
    },
}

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
    /// The pipeline's inputs; `goal=` replaces its goal
    #[arg(value_name = "KEY=VALUE", value_parser = input)]
    inputs: Vec<(String, String)>,
    /// Take model replies from this YAML file; commands really run
    #[arg(long, value_name = "FILE")]
    script: Option<String>,
    /// Answer a gate beforehand; repeat it for each visit
    #[arg(long = "answer", value_name = "NODE=CHOICE[:TEXT]", value_parser = answer)]
    answers: Vec<(String, Answer)>,
    /// Take the first choice at every gate that has no answer
    #[arg(long)]
    auto_approve: bool,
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
    /// With `continue`, a failed step may take a plain edge
    #[arg(long, value_name = "continue|stop", value_parser = expecting(values::on_failure))]
    on_failure: Option<bool>,
    /// Use this file in place of the nearest orchestra.yaml
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

impl From<RunArgs> for Options {
    fn from(args: RunArgs) -> Self {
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
            continue_on_failure: args.on_failure,
            script: args.script,
            config: args.config,
            answers: args.answers,
            auto_approve: args.auto_approve,
            ..Self::default()
        }
    }
}

fn expecting<T>(
    parse: fn(&str) -> values::Parsed<T>,
) -> impl Fn(&str) -> Result<T, String> + Clone {
    move |text| parse(text).map_err(|expected| format!("expected {expected}"))
}

fn answer(argument: &str) -> Result<(String, Answer), &'static str> {
    let (node, said) = argument.split_once('=').ok_or("an answer reads NODE=CHOICE")?;
    Ok((node.to_owned(), Answer::new(said)))
}

fn message(text: &str) -> Result<String, &'static str> {
    if text.trim().is_empty() { Err("the message is empty") } else { Ok(text.to_owned()) }
}

fn input(argument: &str) -> Result<(String, String), &'static str> {
    let pair = argument.split_once('=').filter(|(name, _)| inputs::is_name(name));
    pair.map(|(name, value)| (name.to_owned(), value.to_owned())).ok_or("an input reads name=value")
}
