//! The command line, the server and the library reach the engine only through `service`.

use std::path::PathBuf;

use regex::Regex;

use crate::support::{files_under, repository};

/// What a front end may import: the service, modules of plain data, and a front end that it starts.
const ALLOWED: [&str; 7] = ["service", "model", "report", "lang", "config", "server", "cli"];

/// Each line of code in these files and folders of `src` that matches `pattern`, with its file.
fn matching_lines(paths: &[&str], pattern: &str) -> Vec<String> {
    let pattern = Regex::new(pattern).unwrap();
    let paths = paths.iter().map(|path| repository().join("src").join(path));
    let files: Vec<PathBuf> = paths
        .flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] })
        .collect();
    let mut found = Vec::new();
    for file in files.iter().filter(|file| file.extension().is_some_and(|it| it == "rs")) {
        for line in std::fs::read_to_string(file).unwrap().lines() {
            if !line.trim_start().starts_with("//") && pattern.is_match(line) {
                found.push(format!("{}: {line}", file.display()));
            }
        }
    }
    found
}

#[test]
fn a_front_end_imports_nothing_from_behind_the_service() {
    // A capital letter after `crate::` is one of the library's public names.
    let module = Regex::new(r"\bcrate::\{?([a-z_]+)").unwrap();
    let mut found = matching_lines(&["cli", "server", "api", "api.rs"], module.as_str());
    found.retain(|line| module.captures_iter(line).any(|import| !ALLOWED.contains(&&import[1])));
    assert!(found.is_empty(), "use `crate::service` in place of: {found:#?}");
}

#[test]
fn the_service_wraps_the_engine_and_adds_no_methods_to_it() {
    let found = matching_lines(&["service"], r"\bimpl Engine\b");
    assert!(found.is_empty(), "write these as methods of `Service`: {found:#?}");
}
