//! Turns DOT text into pieces, with the pest grammar.

use pest::Parser;
use pest::error::{Error, ErrorVariant, InputLocation};
use pest::iterators::Pair;

use super::RULE;
use crate::lang::aliases::Family;
use crate::lang::graph::Attribute;
use crate::model::{Finding, Span};

#[derive(pest_derive::Parser)]
#[grammar = "../grammar/dot.pest"]
struct Grammar;

pub(super) struct Header {
    pub strict: bool,
    pub directed: bool,
    pub name: String,
    pub span: Span,
}

pub(super) enum Piece {
    End,
    Separator,
    /// With the subgraph's name, if it has one.
    Open(Option<String>),
    Close,
    Arrow,
    UndirectedLine,
    /// `graph [...]`, `node [...]`, `edge [...]` or `name = value`.
    Defaults(Family, Vec<Attribute>),
    Attributes(Vec<Attribute>),
    Nodes(Vec<(String, Span)>),
}

pub(super) struct Reader<'a> {
    text: &'a str,
    at: usize,
}

impl<'a> Reader<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text, at: 0 }
    }

    pub fn header(&mut self) -> Result<Header, Finding> {
        let pair = self.read(Rule::header).map_err(|finding| {
            Finding::error(RULE, finding.span, "expected `digraph NAME {`")
                .fix("a pipeline is a Graphviz graph: `digraph name { start -> exit }`")
        })?;
        let mut header =
            Header { strict: false, directed: false, name: String::new(), span: Span::default() };
        let end = self.span(&pair).end;
        for part in pair.into_inner() {
            match part.as_rule() {
                Rule::strict => header.strict = true,
                Rule::digraph | Rule::graph => {
                    header.directed = part.as_rule() == Rule::digraph;
                    header.span = self.span(&part);
                }
                Rule::open => {}
                _ => header.name = text_of(part),
            }
        }
        self.at = end;
        Ok(header)
    }

    pub fn piece(&mut self) -> Result<(Piece, Span), Finding> {
        let pair = self.read(Rule::piece)?;
        let (span, end) = (self.span(&pair), self.at + pair.as_span().end());
        let piece = match pair.as_rule() {
            Rule::separator => Piece::Separator,
            Rule::subgraph => {
                let mut names = pair
                    .into_inner()
                    .filter(|it| ![Rule::subgraph_keyword, Rule::open].contains(&it.as_rule()));
                Piece::Open(names.next().map(text_of))
            }
            Rule::close => Piece::Close,
            Rule::arrow => Piece::Arrow,
            Rule::line => Piece::UndirectedLine,
            Rule::attributes => Piece::Attributes(self.attributes(pair)),
            Rule::assignment => {
                Piece::Defaults(Family::GraphAttribute, self.attribute(pair).into_iter().collect())
            }
            Rule::defaults => {
                let family = match pair.clone().into_inner().next().map(|word| word.as_rule()) {
                    Some(Rule::node) => Family::NodeAttribute,
                    Some(Rule::edge) => Family::EdgeAttribute,
                    _ => Family::GraphAttribute,
                };
                Piece::Defaults(family, self.attributes(pair))
            }
            Rule::nodes => {
                let ids = pair.into_inner().filter(|part| part.as_rule() != Rule::port);
                Piece::Nodes(ids.map(|id| (text_of(id.clone()), self.span(&id))).collect())
            }
            _ => Piece::End,
        };
        self.at = end;
        Ok((piece, span))
    }

    fn read(&self, rule: Rule) -> Result<Pair<'a, Rule>, Finding> {
        let mut pairs =
            Grammar::parse(rule, &self.text[self.at..]).map_err(|e| self.explain(&e))?;
        let here = Span { start: self.at, end: self.at };
        pairs.next().ok_or_else(|| Finding::error(RULE, here, "expected a statement"))
    }

    fn span(&self, pair: &Pair<Rule>) -> Span {
        let start = self.at + pair.as_span().start();
        Span { start, end: start + pair.as_str().trim_end().len() }
    }

    fn attributes(&self, pair: Pair<Rule>) -> Vec<Attribute> {
        let assignments = pair.into_inner().flatten().filter(|p| p.as_rule() == Rule::assignment);
        assignments.filter_map(|assignment| self.attribute(assignment)).collect()
    }

    fn attribute(&self, assignment: Pair<Rule>) -> Option<Attribute> {
        let mut parts = assignment.into_inner();
        let (name, value) = (parts.next()?, parts.next_back()?);
        Some(Attribute {
            rule: None,
            name_span: self.span(&name),
            value_span: self.span(&value),
            written_name: text_of(name).into(),
            value: text_of(value).into(),
        })
    }

    fn explain(&self, error: &Error<Rule>) -> Finding {
        let (InputLocation::Pos(offset) | InputLocation::Span((offset, _))) = error.location;
        let (before, rest) = self.text.split_at(self.at + offset);
        let expects = |rule| match &error.variant {
            ErrorVariant::ParsingError { positives, .. } => positives.contains(&rule),
            ErrorVariant::CustomError { .. } => false,
        };
        let quote = "put the value in double quotes, and write `\\\"` for a quote inside it";
        let (message, fix) = if rest.starts_with('"') && expects(Rule::quoted) {
            ("this string is never closed", "end it with `\"`")
        } else if rest.starts_with("/*") {
            ("this comment is never closed", "end it with `*/`")
        } else if rest.starts_with('\'') {
            ("DOT has no single-quoted strings", quote)
        } else if before.rsplit('\n').next().is_some_and(|line| line.contains("=“")) {
            ("DOT has no curly quotes", "type straight ones: `\"`")
        } else if rest.starts_with("=#") {
            ("`#` starts a comment", quote)
        } else if expects(Rule::bare) {
            ("expected a value after `=`", quote)
        } else if expects(Rule::equals) {
            ("expected `=` and a value after the word before this", quote)
        } else if expects(Rule::list_end) {
            ("expected `name=value` or `]`", quote)
        } else if expects(Rule::attributes) && !expects(Rule::close) {
            ("expected `[` after a keyword", "to use a keyword as a node's id, put it in quotes")
        } else {
            ("expected a node, an edge, an attribute or `}`", "put an id with symbols in quotes")
        };
        let width = rest.chars().next().map_or(0, char::len_utf8);
        let span = Span { start: before.len(), end: before.len() + width };
        Finding::error(RULE, span, message).fix(fix)
    }
}

fn text_of(pair: Pair<Rule>) -> String {
    fn inside(text: &str) -> &str {
        text.get(1..text.len().saturating_sub(1)).unwrap_or_default()
    }
    match pair.as_rule() {
        Rule::joined => pair.into_inner().map(|part| unescape(inside(part.as_str()))).collect(),
        Rule::html => inside(pair.as_str()).to_owned(),
        _ => pair.as_str().to_owned(),
    }
}

/// Any other backslash stays, so that `\d` and `\$` reach a regular expression or a shell.
fn unescape(text: &str) -> String {
    let mut decoded = String::with_capacity(text.len());
    let mut characters = text.chars();
    while let Some(c) = characters.next() {
        if c != '\\' {
            decoded.push(c);
            continue;
        }
        match characters.next() {
            Some('n') => decoded.push('\n'),
            Some('t') => decoded.push('\t'),
            Some('\n') => {}
            Some(same @ ('"' | '\\')) => decoded.push(same),
            other => decoded.extend(std::iter::once('\\').chain(other)),
        }
    }
    decoded
}
