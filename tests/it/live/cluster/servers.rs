//! The PostgreSQL and the Temporal that `tests/live/run` has started.

use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;

pub fn path(name: &str) -> PathBuf {
    let data = std::env::var("ORCHESTRA_LIVE_CLUSTER").expect("run this with tests/live/run");
    PathBuf::from(data).join(name)
}

pub fn fact(name: &str) -> String {
    std::fs::read_to_string(path(name)).unwrap().trim().to_owned()
}

#[track_caller]
fn order(verb: &str, arguments: &[&str]) -> String {
    let ran = Command::new(path("servers")).arg(verb).arg(path("")).args(arguments).output();
    let ran = ran.unwrap();
    assert!(ran.status.success(), "{}", String::from_utf8_lossy(&ran.stderr));
    String::from_utf8(ran.stdout).unwrap().trim().to_owned()
}

#[track_caller]
pub fn sql(database: &str, statement: &str) -> String {
    order("sql", &[database, statement])
}

#[track_caller]
pub fn temporal(arguments: &[&str]) -> String {
    order("temporal", arguments)
}

/// The events of a run's latest workflow.
pub fn history(run: &str) -> Vec<Value> {
    let shown = temporal(&["workflow", "show", "-w", run, "-o", "json"]);
    serde_json::from_str::<Value>(&shown).unwrap()["events"].as_array().unwrap().clone()
}

/// The server is back when this is dropped, even if its test fails.
pub struct Outage(&'static str);

pub fn crash(server: &'static str) -> Outage {
    order("stop", &[server]);
    Outage(server)
}

impl Drop for Outage {
    fn drop(&mut self) {
        order("start", &[self.0]);
    }
}
