//! The commands and their arguments. The doc comments here are the text of `--help`.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Parser, Subcommand};

use super::graph::GraphArgs;
use super::options::{PlanArgs, RunArgs, WorkspaceArgs, attribute_value, option_value};
use super::serve::ServeArgs;
use super::test::TestArgs;
use super::trust::TrustArgs;
use super::worker::WorkerArgs;
use crate::lang::values;
use crate::service::parse;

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
        /// A DOT file, or the name of a built-in pipeline; with neither, those are listed
        pipeline: Option<PathBuf>,
        /// Run the graph with no model and no command
        #[arg(long, conflicts_with = "script")]
        simulate: bool,
        /// Have workers drive it, through Temporal
        #[arg(long, conflicts_with = "simulate")]
        remote: bool,
        /// Return once it is handed to the workers, in place of following it
        #[arg(long, requires = "remote")]
        detach: bool,
        #[command(flatten)]
        workspace: WorkspaceArgs,
        #[command(flatten)]
        options: RunArgs,
    },
    /// Check pipelines without running them
    #[command(visible_alias = "compile")]
    Validate {
        /// DOT files, or the names of built-in pipelines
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
        /// Show only this node; a child's is `sub/try`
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
    /// Continue after a crash, a pause or the step that failed
    Resume {
        /// An id, a unique prefix of one, or `last`
        run: String,
        /// Continue from this node instead
        #[arg(long, value_name = "NODE")]
        from: Option<String>,
        /// After a crash, take the files as they are, even if a step may be half done
        #[arg(long)]
        keep_edits: bool,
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
        /// Continue with this edited pipeline
        #[arg(long, value_name = "FILE")]
        pipeline: Option<PathBuf>,
        /// Say this to the agent, before its next turn
        #[arg(long, value_name = "TEXT", value_parser = option_value(parse::message), allow_hyphen_values = true)]
        message: Option<String>,
        #[command(flatten)]
        workspace: WorkspaceArgs,
        #[command(flatten)]
        options: RunArgs,
    },
    /// Put files, commits and the stash back as they were before a run, and save what that replaces
    Undo {
        /// An id, a unique prefix of one, or `last`
        run: String,
        /// Go back only to a turn's number in `log`; to before NODE; or to NODE:N, after its agent's Nth turn
        #[arg(long, value_name = "TURN")]
        at: Option<String>,
        /// Also replace the files that you have changed since
        #[arg(long)]
        force: bool,
    },
    /// Revert the git hooks and settings that a killed run's last call has left
    #[command(hide = true)]
    AfterCrash,
    /// Answer a gate or a chat, and continue the run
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
        /// The message
        #[arg(value_parser = option_value(parse::message))]
        text: String,
    },
    /// Stop a run; it can be resumed
    Cancel {
        /// An id, a unique prefix of one, or `last`
        run: String,
    },
    /// Run pipeline tests, with scripted models and real commands
    Test(TestArgs),
    /// Run a run again from its record, calling and running nothing
    Replay {
        /// An id, a unique prefix of one, or `last`
        run: String,
        /// Show what this edited pipeline would have done
        #[arg(long, value_name = "FILE")]
        pipeline: Option<PathBuf>,
        /// Write the run as a pipeline test
        #[arg(long, value_name = "NAME.test.yaml")]
        save: Option<PathBuf>,
        /// Exit with 1 if the replay diverges from the record, and otherwise with 0
        #[arg(long, conflicts_with = "save")]
        check: bool,
    },
    /// Compare two runs, step by step
    Diff {
        /// An id, a unique prefix of one, or `last`
        a: String,
        /// The run to set beside it
        b: String,
        /// Show every difference whole
        #[arg(long)]
        full: bool,
    },
    /// Show each step's model and tools, and the most that a run could do and cost
    Explain {
        /// A DOT file, or the name of a built-in pipeline
        pipeline: PathBuf,
        /// Show this node's composed prompt instead
        #[arg(long, value_name = "NODE")]
        prompt: Option<String>,
        #[command(flatten)]
        options: PlanArgs,
    },
    /// Draw a pipeline as an SVG, or a run with its path, outcomes, visits and cost
    Graph(GraphArgs),
    /// Serve the web page and the HTTP API
    Serve(ServeArgs),
    /// Drive the runs of `run --remote`, as Temporal hands them out
    Worker(WorkerArgs),
    /// Append to a mirror the turns of a run that it lacks
    Export {
        /// An id, a unique prefix of one, or `last`
        run: String,
        /// To the CXDB server that orchestra.yaml names
        #[arg(long, required = true)]
        cxdb: bool,
        /// Use this file in place of the nearest orchestra.yaml
        #[arg(long, value_name = "FILE")]
        config: Option<PathBuf>,
    },
    /// Start a project: a pipeline, its test and a budget. Overwrites nothing
    Init {
        /// Where to write the files
        #[arg(default_value = ".")]
        folder: PathBuf,
        /// Copy this built-in pipeline, for editing
        #[arg(long, value_name = "NAME")]
        from: Option<String>,
    },
    /// Check the keys, endpoints, programs, sandbox and store
    Doctor {
        /// Try no endpoint
        #[arg(long)]
        offline: bool,
        /// Use this file in place of the nearest orchestra.yaml
        #[arg(long, value_name = "FILE")]
        config: Option<PathBuf>,
    },
    /// Show a project's settings that send data, run programs or loosen limits, and allow them
    Trust(TrustArgs),
    /// Print a script that completes Orchestra's commands in a shell
    Completions {
        /// The shell to complete for
        shell: clap_complete::Shell,
    },
    /// Remove finished runs' worktrees and, by age, old runs
    Cleanup {
        /// Only these runs
        runs: Vec<String>,
        /// Also remove the runs that have stood still for this long, with their branches and refs
        #[arg(long, value_name = "DURATION", value_parser = attribute_value(values::interval))]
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
