//! `orchestra validate`.

use std::path::{Path, PathBuf};

use super::{Terminal, errors};
use crate::model::{Severity, text};
use crate::service::{Service, ValidatedFile};

pub(super) fn validate(
    service: &Service,
    files: &[PathBuf],
    config: Option<&Path>,
    strict: bool,
    terminal: &Terminal,
) -> u8 {
    let files: Vec<_> = files.iter().map(|file| service.validate(file, config)).collect();
    if terminal.json {
        let mut report = serde_json::json!({"files": files});
        terminal.redactor.json(&mut report);
        terminal.print_json(&report);
    } else {
        for file in &files {
            describe(file, terminal);
        }
    }
    let fails = files
        .iter()
        .flat_map(|file| &file.diagnostics)
        .any(|it| strict || it.severity == Severity::Error);
    if fails { errors::BAD_INPUT } else { 0 }
}

fn describe(
    ValidatedFile { file, nodes, edges, diagnostics }: &ValidatedFile,
    terminal: &Terminal,
) {
    for diagnostic in diagnostics {
        terminal.say(&errors::render(diagnostic, terminal));
    }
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
