//! Pipeline tests: `NAME.test.yaml` files, run on the real engine.

mod case;
mod coverage;
mod expect;
mod file;
mod junit;
mod save;
mod scratch;

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use serde::Serialize;
use tokio_util::sync::CancellationToken;

pub(crate) use coverage::Coverage;
pub(crate) use expect::Mismatch;
pub(crate) use file::{ENDING, Suite};
pub(crate) use junit::junit;
pub(crate) use save::regression_test;

use crate::config::BadInput;
use crate::runtime::Engine;

/// The result of one test case.
#[derive(Default, Serialize)]
pub(crate) struct Verdict {
    pub file: String,
    pub name: String,
    pub passed: bool,
    pub mismatches: Vec<Mismatch>,
    /// Why the case could not be run or checked.
    pub error: Option<String>,
    /// The nodes that the run visited.
    pub path: Vec<String>,
    pub failure: Option<String>,
    /// Scripted tool calls that gave an error.
    pub failed_calls: Vec<String>,
    #[serde(rename = "elapsed_ms", serialize_with = "in_millis")]
    pub elapsed: Duration,
    #[serde(skip)]
    edges: coverage::TakenEdges,
}

fn in_millis<S: serde::Serializer>(duration: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_u128(duration.as_millis())
}

/// The test files at or under these paths, in order. Files that git ignores are skipped.
pub(crate) fn find(paths: &[PathBuf]) -> Result<Vec<PathBuf>, BadInput> {
    let mut files = Vec::new();
    for path in paths {
        let is_a_test = |it: &Path| {
            [ENDING, ".test.yml"].iter().any(|ending| it.to_string_lossy().ends_with(ending))
        };
        let beside = PathBuf::from(format!("{}{ENDING}", path.with_extension("").display()));
        if path.is_dir() {
            let entries =
                ignore::WalkBuilder::new(path).sort_by_file_name(Ord::cmp).build().flatten();
            let found =
                entries.map(ignore::DirEntry::into_path).filter(|it| is_a_test(it) && it.is_file());
            files.extend(found.map(|it| it.strip_prefix("./").map(Path::to_owned).unwrap_or(it)));
        } else if path.extension().is_some_and(|it| it == "dot") && beside.is_file() {
            files.push(beside);
        } else if path.is_file() && path.extension().is_none_or(|it| it != "dot") {
            files.push(path.clone());
        } else {
            let message = format!("there is no test at {}", path.display());
            return Err(BadInput::new(
                message,
                format!("name a folder, or a file such as NAME{ENDING}"),
            ));
        }
    }
    let mut seen = HashSet::new();
    files.retain(|file| seen.insert(file.canonicalize().ok()));
    Ok(files)
}

/// Which cases to run, and how many at once.
pub(crate) struct SuiteOptions<'a> {
    /// Selects cases by name. A case that a selected one comes `after` runs too.
    pub wanted: &'a (dyn Fn(&str) -> bool + Sync),
    pub jobs: usize,
    pub stop: &'a CancellationToken,
}

/// Runs the cases. `on_result` gets each result as it arrives; the returned list is in file order.
pub(crate) fn run(
    engine: &Engine,
    suites: &[Suite],
    suite_options: &SuiteOptions,
    on_result: &(dyn Fn(&Verdict) + Sync),
) -> Vec<Verdict> {
    // Each job takes a case that comes after no other, and runs it with all that follow it.
    let mut roots = Vec::new();
    for (suite_index, suite) in suites.iter().enumerate() {
        let wanted =
            suite.followers(None).filter(|&index| suite.is_needed(index, suite_options.wanted));
        roots.extend(wanted.map(|index| (suite_index, index)));
    }
    let queue = Mutex::new(roots.into_iter());
    let verdicts = Mutex::new(Vec::new());
    let next_root = || queue.lock().ok()?.next();
    let work = || {
        while !suite_options.stop.is_cancelled()
            && let Some((suite_index, root)) = next_root()
        {
            let mut collect = |index: usize, verdict: Verdict| {
                on_result(&verdict);
                if let Ok(mut all) = verdicts.lock() {
                    all.push(((suite_index, index), verdict));
                }
            };
            case::run_with_followers(
                engine,
                &suites[suite_index],
                root,
                None,
                suite_options,
                &mut collect,
            );
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..suite_options.jobs {
            scope.spawn(work);
        }
    });
    let mut verdicts = verdicts.into_inner().unwrap_or_default();
    verdicts.sort_by_key(|it| it.0);
    verdicts.into_iter().map(|it| it.1).collect()
}
