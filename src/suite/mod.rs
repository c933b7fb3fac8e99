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
use crate::engine::Engine;

#[derive(Serialize)]
pub(crate) struct Verdict {
    pub file: String,
    pub name: String,
    pub passed: bool,
    pub mismatches: Vec<Mismatch>,
    /// Why it could not be run or judged.
    pub error: Option<String>,
    /// Of the run.
    pub path: Vec<String>,
    pub failure: Option<String>,
    /// Scripted tool calls that gave an error.
    pub failed_calls: Vec<String>,
    #[serde(rename = "elapsed_ms", serialize_with = "in_millis")]
    pub elapsed: Duration,
    #[serde(skip)]
    edges: coverage::Taken,
}

fn in_millis<S: serde::Serializer>(duration: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_u128(duration.as_millis())
}

/// The test files that these paths are or hold, in order. What git ignores is passed over.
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

pub(crate) struct Order<'a> {
    /// By name. The cases that these come after run too.
    pub wanted: &'a (dyn Fn(&str) -> bool + Sync),
    pub jobs: usize,
    pub stop: &'a CancellationToken,
}

/// `heard` gets each verdict as it comes; they are returned in the files' order.
pub(crate) fn run(
    engine: &Engine,
    suites: &[Suite],
    order: &Order,
    heard: &(dyn Fn(&Verdict) + Sync),
) -> Vec<Verdict> {
    let firsts = suites.iter().enumerate().flat_map(|(place, suite)| {
        suite
            .followers(None)
            .filter(move |&at| suite.leads_to(at, order.wanted))
            .map(move |at| (place, at))
    });
    let (waiting, verdicts) =
        (Mutex::new(firsts.collect::<Vec<_>>().into_iter()), Mutex::new(Vec::new()));
    let work = || {
        while let Some((place, first)) =
            waiting.lock().ok().and_then(|mut it| it.next()).filter(|_| !order.stop.is_cancelled())
        {
            case::run_with_followers(
                engine,
                &suites[place],
                first,
                None,
                order,
                &mut |at, verdict| {
                    heard(&verdict);
                    let _ = verdicts.lock().map(|mut all| all.push(((place, at), verdict)));
                },
            );
        }
    };
    std::thread::scope(|scope| (0..order.jobs).for_each(|_| _ = scope.spawn(work)));
    let mut verdicts = verdicts.into_inner().unwrap_or_default();
    verdicts.sort_by_key(|it| it.0);
    verdicts.into_iter().map(|it| it.1).collect()
}
