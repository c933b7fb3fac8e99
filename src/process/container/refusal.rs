//! Works out from a failed command's output what its container lacks.

use std::path::Path;

use super::mounts::Mounts;
use crate::process::NODE_OPT_OUT;

const MISSING_FILE: [&str; 4] = ["no such file", "nonexistent", "enoent", "permission denied"];
const READ_ONLY: [&str; 2] = ["read-only file system", "resource busy"];
const MISSING_PROGRAM: [&str; 2] = [": not found", ": command not found"];
const NO_NETWORK: [&str; 5] = [
    "network is unreachable",
    "could not resolve",
    "failure in name resolution",
    "bad address",
    "eai_again",
];
/// Only the end of the output is read, where the reason for a failure is.
const MAX_LINES: usize = 200;

pub(super) fn explain(output: &str, mounts: &Mounts, has_network: bool) -> Option<String> {
    for line in output.lines().rev().take(MAX_LINES) {
        let lowercase = line.to_lowercase();
        let says = |phrases: &[&str]| phrases.iter().any(|phrase| lowercase.contains(phrase));
        let path = last_path_in(line);
        if let Some(path) = path.filter(|path| says(&READ_ONLY) && !mounts.allows_writing(path)) {
            let path = path.display();
            return Some(format!(
                "{path} is read-only in the container: add it to `sandbox.writable`, or set {NODE_OPT_OUT}"
            ));
        }
        if let Some(path) = path.filter(|path| says(&MISSING_FILE) && is_only_on_host(path, mounts))
        {
            return Some(format!(
                "the container does not see this machine's {}: add it or its folder to \
                 `sandbox.readable` or `sandbox.writable`, or set {NODE_OPT_OUT}",
                path.display()
            ));
        }
        if MISSING_PROGRAM.iter().any(|ending| line.ends_with(ending)) {
            return Some(format!(
                "the container has only its image's programs: add the missing one to the `sandbox.image`, or set {NODE_OPT_OUT}"
            ));
        }
        if !has_network && says(&NO_NETWORK) {
            return Some(format!(
                "the container has no network: remove `sandbox.network: false`, or set {NODE_OPT_OUT}"
            ));
        }
    }
    None
}

/// Whether the host has the file, or the folder in which to create it.
fn is_only_on_host(path: &Path, mounts: &Mounts) -> bool {
    let is_host_folder = |folder: &Path| {
        folder.components().count() > 2 && folder.is_dir() && !mounts.is_private_folder(folder)
    };
    !mounts.shows(path) && (path.exists() || path.parent().is_some_and(is_host_folder))
}

/// The last absolute path in an error message. It ends at a quote or a colon.
fn last_path_in(line: &str) -> Option<&Path> {
    let parts = line.rsplit(['\'', '"', '`', '‘', '’', ':']).map(str::trim);
    let mut paths = parts.filter_map(|part| match part.starts_with('/') {
        true => Some(part),
        false => Some(&part[part.find(" /")? + 1..]),
    });
    paths.next().map(Path::new)
}
