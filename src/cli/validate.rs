//! `orchestra validate`.

use std::path::{Path, PathBuf};

use serde::Serialize;

use super::{Terminal, errors};
use crate::config::BadInput;
use crate::engine::Engine;
use crate::model::{Diagnostic, Finding, Severity, SourceFile, Span, text};

#[derive(Serialize)]
struct Checked {
    file: String,
    nodes: usize,
    edges: usize,
    diagnostics: Vec<Diagnostic>,
}

pub(super) fn validate(
    engine: &Engine,
    files: &[PathBuf],
    config: Option<&Path>,
    strict: bool,
    terminal: &Terminal,
) -> u8 {
    let files: Vec<_> = files.iter().map(|file| check(engine, file, config)).collect();
    if terminal.json {
        let mut report = serde_json::json!({"files": files});
        terminal.redactor.json(&mut report);
        terminal.print_json(&report);
    } else {
        files.iter().for_each(|file| describe(file, terminal));
    }
    let fails = files
        .iter()
        .flat_map(|file| &file.diagnostics)
        .any(|it| strict || it.severity == Severity::Error);
    if fails { errors::BAD_INPUT } else { 0 }
}

/// A file that cannot be read is one more diagnostic, so that the others are still checked.
fn check(engine: &Engine, path: &Path, config: Option<&Path>) -> Checked {
    let file = path.display().to_string();
    let (nodes, edges, diagnostics) = match engine.compile(path, config) {
        Ok(found) => (found.compiled.nodes, found.compiled.edges, found.compiled.diagnostics),
        Err(BadInput::Diagnostics(diagnostics)) => (0, 0, diagnostics),
        Err(BadInput::Plain { message, fix }) => {
            let finding = Finding { fix, ..Finding::error("unreadable", Span::default(), message) };
            (0, 0, SourceFile { name: file.clone(), text: String::new() }.locate(vec![finding]))
        }
    };
    Checked { file, nodes, edges, diagnostics }
}

fn describe(Checked { file, nodes, edges, diagnostics }: &Checked, terminal: &Terminal) {
    diagnostics.iter().for_each(|diagnostic| terminal.say(&errors::render(diagnostic, terminal)));
    let errors = diagnostics.iter().filter(|it| it.severity == Severity::Error).count();
    let mut parts = match errors {
        0 => vec!["valid".to_owned(), text::count(*nodes, "node"), text::count(*edges, "edge")],
        _ => vec![text::count(errors, "error")],
    };
    parts.extend(
        (diagnostics.len() > errors).then(|| text::count(diagnostics.len() - errors, "warning")),
    );
    terminal.print(&terminal.safe(&format!("{file}: {}", parts.join(", "))));
}
