//! The pipeline language: from the text of a DOT file to a checked [`Pipeline`].

mod agents;
pub(crate) mod aliases;
pub(crate) mod arguments;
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
mod quota;
mod schema;
pub(crate) mod shell;
mod spelling;
mod stylesheet;
pub(crate) mod template;
#[cfg(test)]
mod tests;
mod transform;
mod usage;
pub(crate) mod values;

pub(crate) use agents::{Catalog, NONE, tool_of_server};
pub(crate) use children::{compile, compile_recorded};
pub(crate) use decode::{decode, normalize};
pub use extend::Problem;
pub(crate) use extend::{LintRule, Transform};
pub use graph::Graph;
use quota::Quotas;
pub(crate) use schema::{Schema, example};

use crate::model::{Diagnostic, Finding, Pipeline, SourceFile};

/// The size limit for a pipeline file, and for each file that it includes.
pub(crate) const MAX_SOURCE_BYTES: u64 = 16 * 1024 * 1024;

/// Gives the compiler the files and names that a pipeline refers to.
pub(crate) trait SourceLoader {
    /// The text of an `@file`.
    fn read(&mut self, name: &str) -> Result<String, Unreadable>;
    /// The `content` of a prompt layer.
    fn layer(&mut self, name: &str) -> Result<String, Unreadable>;
    fn catalog(&self) -> &Catalog;
}

pub(crate) enum Unreadable {
    Missing { searched: Vec<String> },
    Broken(String),
}

pub(crate) struct Compiled {
    /// `None` if any diagnostic is an error.
    pub pipeline: Option<Pipeline>,
    pub diagnostics: Vec<Diagnostic>,
    pub nodes: usize,
    pub edges: usize,
}

/// Parses, transforms and builds one file, and checks that it can run. `None` if it does not parse.
fn compile_one(
    source: &SourceFile,
    loader: &mut dyn SourceLoader,
    quotas: &mut Quotas,
    findings: &mut Vec<Finding>,
) -> Option<(Graph, Pipeline)> {
    let (graph, pipeline) = match parse_and_build(&source.text, loader, quotas, findings) {
        Ok(built) => built,
        Err(finding) => {
            *findings = vec![finding];
            return None;
        }
    };
    lint::check(&graph, &pipeline, loader.catalog(), findings);
    Some((graph, pipeline))
}

/// Stops at a syntax error or a limit. Other problems are added to `findings`.
fn parse_and_build(
    text: &str,
    loader: &mut dyn SourceLoader,
    quotas: &mut Quotas,
    findings: &mut Vec<Finding>,
) -> Result<(Graph, Pipeline), Finding> {
    let mut graph = dot::parse(text, quotas)?;
    quota::check_attribute_names(&graph)?;
    let parsed_weight = graph.weight_of_nodes();
    transform::apply(&mut graph, loader, findings);
    quotas.count_transformed(&graph, parsed_weight)?;
    let mut pipeline = build::pipeline(&graph, loader.catalog(), findings);
    join::assign(&mut pipeline, &graph, &mut quotas.join_steps)?;
    Ok((graph, pipeline))
}

/// Keeps the first findings of one file, errors before warnings, and adds a count of the rest.
fn first_findings(mut findings: Vec<Finding>) -> Vec<Finding> {
    const MAX_FINDINGS: usize = 200;
    findings.sort_by(|a, b| a.severity.cmp(&b.severity).then_with(|| a.cmp(b)));
    findings.dedup();
    if let Some(next) = findings.get(MAX_FINDINGS) {
        let message = format!("{} more problems are not shown", findings.len() - MAX_FINDINGS);
        let rest = Finding::warning("limit", next.span, message);
        findings.truncate(MAX_FINDINGS);
        findings.push(rest.fix("fix the others, and validate again"));
    }
    findings
}
