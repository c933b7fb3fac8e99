//! The pipeline language: from the text of a DOT file to a checked [`Pipeline`].

mod agents;
pub(crate) mod aliases;
mod attributes;
pub(crate) mod bounds;
mod build;
mod children;
pub(crate) mod condition;
mod decode;
mod dot;
mod extend;
pub(crate) mod gate;
mod graph;
pub(crate) mod inputs;
mod join;
pub(crate) mod label;
mod lint;
mod node_type;
mod schema;
pub(crate) mod shell;
mod stylesheet;
pub(crate) mod template;
#[cfg(test)]
mod tests;
mod transform;
pub(crate) mod values;

pub(crate) use agents::{Catalog, NONE, tool_of_server};
pub(crate) use children::compile;
pub(crate) use decode::decode;
pub use extend::Problem;
pub(crate) use extend::{LintRule, Transform};
pub use graph::Graph;
pub(crate) use schema::{Schema, example};

use crate::model::{Diagnostic, Pipeline, Severity, SourceFile, Span};

/// The most that a pipeline, or a file that it includes, may hold.
pub(crate) const MAX_SOURCE_BYTES: u64 = 16 * 1024 * 1024;

/// What the compiler needs to know about the world outside the file.
pub(crate) trait Surroundings {
    /// The text of an `@file`.
    fn read(&mut self, name: &str) -> Result<String, Unreadable>;
    /// The `content` of a prompt layer.
    fn layer(&mut self, name: &str) -> Result<String, Unreadable>;
    fn catalog(&self) -> &Catalog;
}

pub(crate) enum Unreadable {
    Missing { sought: Vec<String> },
    Broken(String),
}

pub(crate) struct Compiled {
    /// `None` if any diagnostic is an error.
    pub pipeline: Option<Pipeline>,
    pub diagnostics: Vec<Diagnostic>,
    pub nodes: usize,
    pub edges: usize,
}

/// Parses, transforms, builds and lints, reporting everything that is wrong at once. Also gives each
/// child that a node names: the node's place, the name, and where it is written.
fn compile_one(
    source: &SourceFile,
    outside: &mut dyn Surroundings,
) -> (Compiled, Vec<(usize, String, Span)>) {
    let mut findings = Vec::new();
    let transformed = dot::parse(&source.text).and_then(|mut graph| {
        transform::apply(&mut graph, outside, &mut findings);
        graph.check_weight().map(|()| graph)
    });
    let graph = match transformed {
        Ok(graph) => graph,
        Err(finding) => {
            let diagnostics = source.locate(vec![finding]);
            return (Compiled { pipeline: None, diagnostics, nodes: 0, edges: 0 }, Vec::new());
        }
    };
    let pipeline = build::pipeline(&graph, outside.catalog(), &mut findings);
    lint::check(&graph, &pipeline, outside.catalog(), &mut findings);
    let valid = findings.iter().all(|finding| finding.severity != Severity::Error);
    let children = pipeline.nodes.iter().enumerate().filter_map(|(at, node)| {
        let written =
            graph.nodes[at].attributes.get("pipeline").or(graph.attributes.get("pipeline"))?;
        Some((at, node.child.as_ref()?.pipeline.clone(), written.value_span))
    });
    let children = children.collect();
    let compiled = Compiled {
        pipeline: valid.then_some(pipeline),
        diagnostics: source.locate(findings),
        nodes: graph.nodes.len(),
        edges: graph.edges.len(),
    };
    (compiled, children)
}
