//! Works out from a failed command's output what the sandbox refused. The kernel does not say.

use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use rustix::fs::Access as Permission;

use super::paths::{self, Grant, is_granted, is_within};
use super::policy::{FileRules, Policy};
use crate::config::files::resolve_links;
use crate::process::{Access, NODE_OPT_OUT};

/// How programs word the errors that Landlock gives, in lower case.
const DENIALS: [&str; 4] = ["permission denied", "eacces", "permissionerror", "accessdenied"];
const SCOPE_DENIALS: [&str; 2] = ["operation not permitted", "eperm"];
/// How a package manager reports a registry that wants a login.
const MISSING_LOGINS: [&str; 4] = ["e401", "eneedauth", "401 unauthorized", "401 client error"];
const REGISTRY_LOGINS: [&str; 3] = [".npmrc", ".netrc", "credentials.toml"];

/// Some programs, such as cargo, name the path a few lines before the error.
const LINES_BEFORE: usize = 3;
const MAX_DENIALS: usize = 20;
const MAX_CANDIDATES_IN_A_LINE: usize = 32;

struct Judge<'a> {
    cwd: &'a Path,
    rules: FileRules,
    hidden: Vec<PathBuf>,
    sockets: Vec<Grant>,
}

pub(super) fn explain(
    output: &str,
    cwd: &Path,
    policy: &Policy,
    access: &Access,
    has_tcp: bool,
) -> Option<String> {
    let lines: Vec<_> = output.lines().collect();
    let denied = (0..lines.len()).rev().filter(|&at| mentions(lines[at], &DENIALS));
    let denied: Vec<_> = denied.take(MAX_DENIALS).collect();
    if denied.is_empty() {
        return explain_without_path(&lines, policy, access);
    }
    let (rules, hidden) = (policy.file_rules(access), policy.hidden(access));
    let judge = Judge { cwd, rules, hidden, sockets: policy.sockets() };
    let mut names_a_file = false;
    for at in denied {
        let mut candidates = paths_in(lines[at]);
        names_a_file |= candidates.iter().any(|it| judge.is_explained_otherwise(it));
        if candidates.is_empty() {
            let before = lines[at.saturating_sub(LINES_BEFORE)..at].iter().rev();
            // A traceback names source files, which the command only read.
            let before = before.filter(|line| !line.trim_start().starts_with("File \""));
            candidates = before.flat_map(|line| paths_in(line)).collect();
        }
        if let Some(refusal) = candidates.iter().find_map(|it| judge.refusal(it)) {
            return Some(refusal);
        }
    }
    let network = if has_tcp { "" } else { " `sandbox.network`," };
    (!names_a_file).then(|| {
        format!(
            "if the sandbox refused this, allow it with{network} `sandbox.writable`, \
             `sandbox.readable` or `sandbox.sockets`, or set {NODE_OPT_OUT}"
        )
    })
}

fn explain_without_path(lines: &[&str], policy: &Policy, access: &Access) -> Option<String> {
    if lines.iter().any(|line| mentions(line, &SCOPE_DENIALS) && mentions(line, &["kill"])) {
        return Some(format!(
            "the sandbox refuses signals to processes outside it: set {NODE_OPT_OUT}"
        ));
    }
    if !lines.iter().any(|line| mentions(line, &MISSING_LOGINS)) {
        return None;
    }
    let hidden = policy.hidden(access);
    let logins = hidden.iter().filter(|path| REGISTRY_LOGINS.iter().any(|it| path.ends_with(it)));
    let logins: Vec<_> = logins.map(|path| path.display().to_string()).collect();
    (!logins.is_empty()).then(|| {
        format!(
            "the sandbox hides {}: add the one with the registry's login to `sandbox.readable`, \
             or set {NODE_OPT_OUT}",
            logins.join(" and ")
        )
    })
}

impl Judge<'_> {
    /// Describes the refusal, if the sandbox limits what a command can do with this path.
    fn refusal(&self, named: &str) -> Option<String> {
        let path = resolve_links(&self.cwd.join(named));
        let shown = path.display();
        if path.metadata().is_ok_and(|it| it.file_type().is_socket()) {
            return (!is_granted(&path, &self.sockets)).then(|| {
                format!("the sandbox blocks the socket {shown}: add it to `sandbox.sockets`, or set {NODE_OPT_OUT}")
            });
        }
        let is_writable = is_granted(&path, &self.rules.writable);
        if is_within(&path, &self.hidden) && !is_granted(&path, &self.rules.readable) {
            return Some(format!(
                "the sandbox hides {shown}: add it to `sandbox.readable` to read it or to \
                 `sandbox.writable` to change it, or set {NODE_OPT_OUT}"
            ));
        }
        let existing = path.ancestors().find(|it| it.exists())?;
        // If the user cannot write there either, no setting would help.
        if is_writable || rustix::fs::access(existing, Permission::WRITE_OK).is_err() {
            return None;
        }
        // A missing path in `sandbox.writable` is created as a folder, so it must not be the file.
        let folder = if path.is_dir() { &path } else { path.parent()? };
        let advice = match paths::user_home() {
            Some(home) if home.starts_with(folder) => "create it, and add it".to_owned(),
            _ => format!("add {}", folder.display()),
        };
        Some(format!(
            "the sandbox refuses writes to {shown}: {advice} to `sandbox.writable`, or set {NODE_OPT_OUT}"
        ))
    }

    /// Whether the path is the command's own, so that its permissions are what refused it.
    fn is_explained_otherwise(&self, named: &str) -> bool {
        let path = resolve_links(&self.cwd.join(named));
        path.starts_with(self.cwd) && is_granted(&path, &self.rules.writable)
    }
}

fn mentions(line: &str, phrases: &[&str]) -> bool {
    let line = line.to_lowercase();
    phrases.iter().any(|phrase| line.contains(phrase))
}

/// What may be paths in an error message, likeliest first.
fn paths_in(line: &str) -> Vec<&str> {
    const QUOTES: [char; 5] = ['\'', '"', '`', '‘', '’'];
    let quoted = line.split(QUOTES).skip(1).step_by(2).filter(|it| it.contains('/'));
    let mut found: Vec<_> = quoted.map(|it| it.trim_start_matches("unix://")).collect();
    found.reverse();
    let mut parts: Vec<_> = line.split(": ").collect();
    // A message often begins with the path of the program or script that prints it.
    if parts.len() > 2 {
        parts.remove(0);
    }
    for part in parts.into_iter().rev().filter(|part| !part.contains(QUOTES)) {
        // The path is the rest of the part if it has spaces, and otherwise one word of it.
        let mut words = part.split(' ').filter(|word| word.contains('/'));
        let Some(word) = words.next() else { continue };
        let rest = &part[part.find(word).unwrap_or_default()..];
        if words.next().is_some_and(|next| !next.starts_with('/')) {
            found.push(rest);
        }
        found.push(word.trim_start_matches("unix://").trim_matches(['(', ')', ',', ':']));
    }
    found.retain(|path| !path.contains("://"));
    found.truncate(MAX_CANDIDATES_IN_A_LINE);
    found
}
