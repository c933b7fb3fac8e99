//! Reads Graphviz DOT.

mod builder;
mod syntax;
#[cfg(test)]
mod tests;

use builder::{GraphBuilder, GraphQuotas};
use syntax::DotReader;

use super::graph::Graph;
use super::quota::{self, Quotas};
use crate::model::{Finding, Span};

const RULE: &str = "syntax";

/// The limit for one attribute list, and for one graph.
const MAX_ATTRIBUTES: usize = 10_000;

/// Bounds the parser's memory: it keeps every part that `+` joins, and every `<` of an HTML string.
const MAX_STRING_PARTS: usize = 1_000_000;

pub(super) fn parse(text: &str, quotas: &mut Quotas) -> Result<Graph, Finding> {
    if let Some(start) = memchr::memchr2_iter(b'+', b'<', text.as_bytes()).nth(MAX_STRING_PARTS) {
        let span = Span { start, end: start + 1 };
        return Err(quota::exceeded(span, "1,000,000 of `+` and `<` in a file"));
    }
    let Quotas { tokens, nodes, edges, bytes, .. } = quotas;
    let mut reader = DotReader::new(text, tokens);
    let header = reader.header()?;
    if !header.directed {
        return Err(Finding::error(RULE, header.span, "a pipeline must be a directed graph")
            .fix("write `digraph`, and `->` for its edges"));
    }
    let mut builder = GraphBuilder::new(header, GraphQuotas { nodes, edges, bytes });
    while builder.is_open() {
        let (element, span) = reader.element()?;
        builder.take(element, span)?;
    }
    if reader.is_at_end() {
        return Ok(builder.finish());
    }
    if let Some(second) = reader.next_header() {
        return Err(Finding::error(RULE, second.span, "a file holds one graph; this is a second")
            .fix("move it to a file of its own"));
    }
    let (_, span) = reader.element()?;
    Err(Finding::error(RULE, span, "there is more after the graph's closing `}`")
        .fix("look for a `}` too many above"))
}
