//! Helpers for tests of steps that run concurrently.

use serde_json::Value;

use super::{Project, Ran};

/// `bash await FILES` waits until each file exists. The deadline only turns a hang into a failure.
const AWAIT: &str =
    "for f; do until [ -e $f ]; do [ $SECONDS -lt 30 ] || exit 9; sleep 0.01; done; done";

/// `bash hang` writes its process id and hangs on its first run, and succeeds on later runs.
const HANG: &str = "[ -e pid ] || { echo $$ > pid; exec sleep 60; }";

/// A project of commands, which may use `bash await FILES` and `bash hang`.
pub fn commands(statements: &str) -> Project {
    Project::of_commands(statements).file("await", AWAIT).file("hang", HANG)
}

/// One field of each result in the list at this key.
#[track_caller]
pub fn column(ran: &Ran, key: &str, field: &str) -> Vec<Value> {
    let results = ran.json["context"][key].as_array().unwrap();
    results.iter().map(|result| result[field].clone()).collect()
}

/// The peak concurrency, from a log with `+` for each start and `-` for each end.
pub fn peak(log: &str) -> i32 {
    let levels = log.chars().scan(0, |level, mark| {
        *level += if mark == '+' { 1 } else { -1 };
        Some(*level)
    });
    levels.max().unwrap()
}
