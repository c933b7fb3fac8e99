//! Makes `pytest | tail` fail when `pytest` does.
//!
//! `pipefail` would also change `if pytest | grep -q FAILED`, so only some pipelines are rewritten:
//! those that end in a pass-through filter, and whose status the script passes on.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt::Write;

use super::syntax::{self, Separator, ShellCommand, ShellPipeline, program_name};
use super::{ShellScript, quote};

/// What a shell reports for a command that SIGPIPE ended.
pub(crate) const SIGPIPE_STATUS: i32 = 141;

/// Programs that show their input, and whose exit status says nothing about it.
const FILTERS: [&str; 18] = [
    "cat", "tee", "head", "tail", "less", "more", "nl", "ts", "tac", "sort", "uniq", "cut", "tr",
    "sed", "fold", "fmt", "column", "expand",
];

/// Programs that exit with 1 when they find nothing.
const SEARCHES: [&str; 6] = ["grep", "egrep", "fgrep", "zgrep", "rg", "ag"];

/// A shell function that returns the first failure in a pipeline. Its arguments are the pipeline's
/// own status and then, for each earlier stage from last to first, the stage's status and the
/// statuses that count as passing.
const STATUS_FUNCTION: &str = r#"__orchestra_status() {
  [ "$1" = 0 ] || return "$1"
  shift
  while [ $# != 0 ]; do
    case " $2 " in *" $1 "*) shift 2 ;; *) return "${1:-1}" ;; esac
  done
}
"#;

/// Where a script finds the exit statuses of a pipeline's stages.
pub(crate) enum StageStatuses {
    /// Bash's `PIPESTATUS`.
    Variable,
    /// `sh` has no such variable, so each stage writes a file whose path starts with this.
    Files(String),
}

pub(crate) struct PipeRules {
    pub statuses: StageStatuses,
    pub fail_on_sigpipe: bool,
}

impl ShellScript {
    /// Adds a status check to each pipeline that needs one. Adds no line breaks, so that the
    /// shell's line numbers match the author's.
    pub fn with_checked_pipes(&self, rules: &PipeRules) -> Self {
        // The line break completes a trailing `\`, as it does in the script's file.
        let code = format!("{}\n", self.body);
        let mut insertions = Vec::new();
        if code.contains('|')
            && let Some(list) = syntax::parse(&code)
        {
            for pipeline in pipelines_to_check(&list, &code) {
                add_check(pipeline, rules, &mut insertions);
            }
        }
        if insertions.is_empty() {
            return self.clone();
        }
        insertions.sort_by_key(|(at, _)| *at);
        let (mut body, mut copied) = (String::new(), 0);
        for (at, text) in &insertions {
            body.extend([&code[copied..*at], text]);
            copied = *at;
        }
        body.push_str(&code[copied..]);
        Self { definitions: format!("{}{STATUS_FUNCTION}", self.definitions), body }
    }
}

fn add_check(pipeline: &ShellPipeline, rules: &PipeRules, insertions: &mut Vec<(usize, String)>) {
    insertions.push((pipeline.span.start, "{ ".to_owned()));
    let mut check = r#"; __orchestra_status "$?""#.to_owned();
    for (index, stage) in pipeline.stages.iter().enumerate().rev().skip(1) {
        let status = match &rules.statuses {
            StageStatuses::Variable => format!("${{PIPESTATUS[{index}]}}"),
            StageStatuses::Files(prefix) => {
                let file = quote(&format!("{prefix}{}", stage.span.start));
                let record = quote(&format!("echo $? >|{file}"));
                // Use a trap, because `set -e` would skip a later command. The `exit` restores
                // `$?`.
                let before = format!(
                    "{{ __orchestra_last=$?; trap {record} EXIT; (exit $__orchestra_last) && :; ( "
                );
                insertions.extend([(stage.span.start, before), (stage.span.end, " ); }".into())]);
                format!("$(cat {file}; rm -f {file})")
            }
        };
        let _ = write!(check, r#" "{status}" '{}'"#, passing_statuses(stage, rules));
    }
    insertions.push((pipeline.span.end, check + "; }"));
}

/// The exit statuses that count as passing for this stage, separated by spaces.
fn passing_statuses(stage: &ShellCommand, rules: &PipeRules) -> String {
    // `xargs` exits with 123 if its command failed, and with 125 if a signal ended it.
    let is_xargs = stage.program() == "xargs";
    let mut statuses = "0".to_owned();
    if is_search(stage) {
        statuses.push_str(if is_xargs { " 123" } else { " 1" });
    }
    if !rules.fail_on_sigpipe {
        let _ = write!(statuses, " {SIGPIPE_STATUS}{}", if is_xargs { " 125" } else { "" });
    }
    statuses
}

/// Whether the command's exit status is that of a search, as in `(cd src && grep -r TODO .)`.
fn is_search(command: &ShellCommand) -> bool {
    let ends_in_search = |body: &[ShellPipeline]| match body {
        // The status could also come from a check before the search.
        [.., before, _]
            if before.separator == Separator::And && before.stages[0].program() != "cd" =>
        {
            false
        }
        _ => body.last().and_then(|last| last.stages.last()).is_some_and(is_search),
    };
    match (command.program(), command.bodies.as_slice()) {
        (_, [body]) => ends_in_search(body),
        ("xargs" | "git" | "find" | "timeout", _) => {
            command.argv().iter().any(|it| SEARCHES.contains(&program_name(it)))
        }
        (program, _) => SEARCHES.contains(&program),
    }
}

fn ends_in_filter(pipeline: &ShellPipeline) -> bool {
    matches!(pipeline.stages.as_slice(), [_, .., last] if FILTERS.contains(&last.program()))
}

fn pipelines_to_check<'a>(
    script: &'a [ShellPipeline<'a>],
    code: &'a str,
) -> impl Iterator<Item = &'a ShellPipeline<'a>> {
    let mut search = PipeSearch { code, ..PipeSearch::default() };
    search.list(script, true);
    let mut visited = HashSet::new();
    while let Some(name) = search.calls.pop() {
        if visited.insert(name) {
            for function in search.functions.get(name).cloned().unwrap_or_default() {
                for body in &function.bodies {
                    search.list(body, true);
                }
            }
        }
    }
    search.found.into_values()
}

#[derive(Default)]
struct PipeSearch<'a> {
    code: &'a str,
    /// The pipelines to check, keyed by start offset because a function's body is visited twice.
    found: BTreeMap<usize, &'a ShellPipeline<'a>>,
    functions: HashMap<&'a str, Vec<&'a ShellCommand<'a>>>,
    /// The programs and functions whose status counts.
    calls: Vec<&'a str>,
    /// Under `set -e` the status of every statement counts, as if `&&` followed it.
    has_errexit: bool,
}

impl<'a> PipeSearch<'a> {
    /// `last_counts` says whether the status of the list as a whole is passed on.
    fn list(&mut self, list: &'a [ShellPipeline<'a>], last_counts: bool) {
        for (index, pipeline) in list.iter().enumerate() {
            let counts = !pipeline.is_negated
                && match (pipeline.separator, list.get(index + 1)) {
                    (Separator::Background, _) => false,
                    (_, None) => last_counts,
                    // The author handles the stages' statuses, and a check would replace them.
                    (_, Some(next)) if self.code[next.span.clone()].contains("PIPESTATUS") => false,
                    (Separator::And, _) => true,
                    (Separator::Or, Some(next)) => only_fails(next),
                    (Separator::Sequence, Some(next)) => {
                        let saves_status = self.code[next.span.clone()].trim_end().ends_with("=$?");
                        self.has_errexit || saves_status || exits_with_last_status(next)
                    }
                };
            let is_checked = counts && ends_in_filter(pipeline);
            if is_checked {
                self.found.insert(pipeline.span.start, pipeline);
            }
            for (index, stage) in pipeline.stages.iter().enumerate() {
                self.command(stage, is_checked || (counts && index + 1 == pipeline.stages.len()));
            }
        }
    }

    fn command(&mut self, command: &'a ShellCommand<'a>, counts: bool) {
        self.has_errexit = command.errexit().unwrap_or(self.has_errexit);
        if let Some(name) = command.function {
            self.functions.entry(name).or_default().push(command);
        } else if counts {
            self.calls.push(command.program());
        }
        for condition in &command.conditions {
            self.list(condition, false);
        }
        for body in &command.bodies {
            self.list(body, counts && command.function.is_none());
        }
    }
}

fn exits_with_last_status(pipeline: &ShellPipeline) -> bool {
    let [command] = pipeline.stages.as_slice() else { return false };
    matches!(command.argv(), ["exit"] | ["exit", "$?" | "\"$?\""])
}

/// Whether the pipeline is `exit 1`, or a group that ends with it. After `||`, such a pipeline
/// passes a failure on.
fn only_fails(pipeline: &ShellPipeline) -> bool {
    let [command] = pipeline.stages.as_slice() else { return false };
    match (command.argv(), command.bodies.as_slice()) {
        (["exit" | "return" | "false"], _) => true,
        (["exit" | "return", status], _) => *status != "0",
        (_, [group]) if command.conditions.is_empty() => group.last().is_some_and(only_fails),
        _ => false,
    }
}
