//! Reads Graphviz DOT.

mod builder;
mod syntax;
#[cfg(test)]
mod tests;

use builder::Builder;
use syntax::{Piece, Reader};

use super::graph::Graph;
use crate::model::Finding;

const RULE: &str = "syntax";

pub(super) fn parse(text: &str) -> Result<Graph, Finding> {
    let mut reader = Reader::new(text);
    let header = reader.header()?;
    if !header.directed {
        return Err(Finding::error(RULE, header.span, "a pipeline must be a directed graph")
            .fix("write `digraph`, and `->` for its edges"));
    }
    let mut builder = Builder::new(header);
    while builder.is_open() {
        let (piece, span) = reader.piece()?;
        builder.take(piece, span)?;
    }
    loop {
        if let Ok(second) = reader.header() {
            return Err(Finding::error(
                RULE,
                second.span,
                "a file holds one graph; this is a second",
            )
            .fix("move it to a file of its own"));
        }
        match reader.piece()? {
            (Piece::End, _) => return Ok(builder.finish()),
            (Piece::Separator, _) => {}
            (_, span) => {
                return Err(Finding::error(
                    RULE,
                    span,
                    "there is more after the graph's closing `}`",
                )
                .fix("look for a `}` too many above"));
            }
        }
    }
}
