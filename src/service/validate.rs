//! Checks a pipeline without running it.

use std::path::Path;

use serde::Serialize;

use super::Service;
use crate::config::BadInput;
use crate::model::{Diagnostic, Finding, SourceFile, Span};

#[derive(Serialize)]
pub(crate) struct ValidatedFile {
    pub file: String,
    pub nodes: usize,
    pub edges: usize,
    pub diagnostics: Vec<Diagnostic>,
}

impl Service {
    /// An unreadable file gives a diagnostic, not an error, so that other files are still checked.
    pub fn validate(&self, pipeline: &Path, config: Option<&Path>) -> ValidatedFile {
        let file = pipeline.display().to_string();
        let unreadable = |message: String, fix: Option<String>| {
            let finding = Finding { fix, ..Finding::error("unreadable", Span::default(), message) };
            (0, 0, SourceFile { name: file.clone(), text: String::new() }.locate(vec![finding]))
        };
        let (nodes, edges, diagnostics) = match self.engine.compile(pipeline, config) {
            Ok(found) => (found.compiled.nodes, found.compiled.edges, found.compiled.diagnostics),
            Err(BadInput::Diagnostics(diagnostics)) => (0, 0, diagnostics),
            Err(BadInput::Untrusted(request)) => unreadable(request.message(), Some(request.fix())),
            Err(BadInput::Plain { message, fix }) => unreadable(message, fix),
        };
        ValidatedFile { file, nodes, edges, diagnostics }
    }
}
