//! `search-code` and `list-files`.

use std::io;
use std::path::Path;

use globset::GlobBuilder;
use grep_matcher::{LineTerminator, Matcher};
use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use grep_searcher::sinks::Lossy;
use grep_searcher::{BinaryDetection, SearcherBuilder};
use serde::Deserialize;
use serde_json::Value;

use super::files::{BlockingTool, BoundedLines};
use super::masks::hides_values;
use super::{CallFailure, Folder, ToolEntry, arguments, parameters};
use crate::model::ToolSpec;

/// Matching lines are cut to this length, because a minified file is one long line.
const MAX_LINE_BYTES: usize = 500;
const MAX_BUFFER_BYTES: usize = 64 * 1024 * 1024;
const GLOB: &str =
    "A glob, such as `*.rs` (at any depth) or `src/**/*.ts`; `!` before it turns it round";

/// As in `.gitignore`, a glob with no slash is for a file's name alone.
fn matcher(glob: Option<&str>) -> Result<impl Fn(&str) -> bool, String> {
    let written = glob.filter(|glob| !glob.is_empty()).unwrap_or("*");
    let (glob, is_wanted) = written.strip_prefix('!').map_or((written, true), |rest| (rest, false));
    let pattern = if glob.contains('/') {
        glob.trim_start_matches("./").into()
    } else {
        format!("**/{glob}")
    };
    let built = GlobBuilder::new(&pattern).literal_separator(true).build();
    let matcher = built.map_err(|error| format!("Bad glob: {}.", error.kind()))?.compile_matcher();
    Ok(move |name: &str| matcher.is_match(name) == is_wanted)
}

fn unless_cancelled(folder: &Folder, output: String) -> Result<String, CallFailure> {
    if folder.cancel.is_cancelled() { Err(CallFailure::Cancelled) } else { Ok(output) }
}

pub(super) fn search_code() -> ToolEntry {
    let description = "Find the lines that match a regular expression, as `file:line:text`. Files \
        that git ignores, and binary ones, are left out.";
    let properties = [
        ("pattern", "string", "A regular expression; start it with `(?i)` to ignore case"),
        ("path", "string", "The file or folder to search; by default, the working folder"),
        ("glob", "string", GLOB),
    ];
    let spec = ToolSpec::new("search-code", description, parameters(&properties, 1));
    ToolEntry::new(spec.read_only(), BlockingTool(search))
}

fn search(folder: &Folder, input: Value) -> Result<String, CallFailure> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Arguments {
        pattern: String,
        path: Option<String>,
        glob: Option<String>,
    }
    let Arguments { pattern, path, glob } = arguments(input)?;
    let (start, is_wanted) =
        (folder.resolve(path.as_deref().unwrap_or("."))?, matcher(glob.as_deref())?);
    let is_negated = glob.as_ref().is_some_and(|glob| glob.starts_with('!'));
    if !start.exists() {
        return Err(format!("There is no `{}`.", folder.relative_to_cwd(&start)).into());
    }
    let regex = RegexMatcherBuilder::new().multi_line(true).crlf(true).build(&pattern);
    let regex = regex.map_err(|error| format!("Bad pattern: {error}"))?;
    let mut searcher = SearcherBuilder::new();
    searcher.binary_detection(BinaryDetection::quit(0)).heap_limit(Some(MAX_BUFFER_BYTES));
    searcher.line_terminator(LineTerminator::crlf());
    let (mut searcher, mut lines) = (searcher.build(), BoundedLines::default());
    let is_file = |entry: &ignore::DirEntry| entry.file_type().is_some_and(|kind| kind.is_file());
    for entry in folder.walk(&start).filter(is_file) {
        let (name, from_start) =
            (folder.relative_to_cwd(entry.path()), entry.path().strip_prefix(&start));
        // A glob may be written from the working folder or from `path`.
        let fits = [
            &*name,
            from_start.ok().and_then(Path::to_str).filter(|it| !it.is_empty()).unwrap_or(&name),
        ]
        .map(&is_wanted);
        if !(if is_negated { fits[0] && fits[1] } else { fits[0] || fits[1] }) {
            continue;
        }
        let sink = Lossy(|number, line: &str| {
            // Redact before cutting the line, which could otherwise leave part of a key.
            let line = folder.redactor.text(line.trim_end());
            lines.push(format!("{name}:{number}:{}", excerpt(&line, &regex)));
            Ok(!folder.cancel.is_cancelled())
        });
        let searched = match hides_values(entry.path()) {
            true => (folder.read_masked(entry.path(), &name).map_err(io::Error::other))
                .and_then(|masked| searcher.search_slice(&regex, &masked, sink)),
            false => searcher.search_path(&regex, entry.path(), sink),
        };
        if let Err(error) = searched {
            lines.push(format!("[{name} could not be searched: {error}]"));
        }
    }
    unless_cancelled(folder, lines.into_text_or("No line matches."))
}

/// The part of a long line that surrounds its first match.
fn excerpt(line: &str, regex: &RegexMatcher) -> String {
    let found = if line.len() > MAX_LINE_BYTES {
        regex.find(line.as_bytes()).unwrap_or_default()
    } else {
        None
    };
    let start = line
        .floor_char_boundary(found.map_or(0, |it| it.start().saturating_sub(MAX_LINE_BYTES / 2)));
    let end = line.floor_char_boundary(start + MAX_LINE_BYTES);
    let mark = |is_cut| if is_cut { "[...]" } else { "" };
    format!("{}{}{}", mark(start > 0), &line[start..end], mark(end < line.len()))
}

pub(super) fn list_files() -> ToolEntry {
    let description = "List files by name, without those that git ignores.";
    let pattern = format!("{GLOB}; or a folder. By default, every file.");
    let spec =
        ToolSpec::new("list-files", description, parameters(&[("pattern", "string", &pattern)], 0));
    ToolEntry::new(spec.read_only(), BlockingTool(list))
}

fn list(folder: &Folder, input: Value) -> Result<String, CallFailure> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Arguments {
        pattern: Option<String>,
    }
    let Arguments { pattern } = arguments(input)?;
    let named = folder.resolve(pattern.as_deref().unwrap_or("."))?;
    let (start, glob) = match pattern {
        // A file's own name may look like a glob, as `[id]/page.tsx` does.
        _ if named.is_dir()
            || (named.is_file() && folder.relative_to_cwd(&named).contains('/')) =>
        {
            (&named, None)
        }
        Some(absolute) if absolute.starts_with('/') => {
            (&folder.cwd, Some(folder.relative_to_cwd(&named)))
        }
        relative => (&folder.cwd, relative),
    };
    let (is_wanted, mut lines) = (matcher(glob.as_deref())?, BoundedLines::default());
    let names = folder.walk(start).map(|entry| folder.relative_to_cwd(entry.path()));
    for name in names.filter(|name| is_wanted(name)) {
        lines.push(name);
    }
    unless_cancelled(folder, lines.into_text_or("No file matches."))
}
