//! Tests against real components, which `tests/live/run` installs.

mod agents;
mod builds;
mod cluster;
mod container;
mod cxdb;
mod forge;
mod git;
mod git_filters;
mod mcp;
mod model;

use std::path::PathBuf;

/// A program that `tests/live/run` has installed from npm.
fn installed(name: &str) -> PathBuf {
    let folder = std::env::var("ORCHESTRA_LIVE_NPM").expect("run this with tests/live/run");
    PathBuf::from(folder).join("node_modules/.bin").join(name)
}
