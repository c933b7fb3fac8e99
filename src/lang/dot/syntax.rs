//! Splits DOT text into syntax elements, using the pest grammar.

use pest::Parser;
use pest::error::{Error, ErrorVariant, InputLocation};
use pest::iterators::Pair;

use super::{MAX_ATTRIBUTES, RULE};
use crate::lang::aliases::Namespace;
use crate::lang::graph::Attribute;
use crate::lang::quota::{self, Quota};
use crate::model::{Finding, Span};

const MAX_LIST_NODES: usize = 100_000;

#[derive(pest_derive::Parser)]
#[grammar = "../grammar/dot.pest"]
struct DotGrammar;

pub(super) struct Header {
    pub strict: bool,
    pub directed: bool,
    pub name: String,
    pub span: Span,
}

pub(super) enum Element {
    End,
    Separator,
    /// The `{` of a subgraph, with the subgraph's name if it has one.
    Open(Option<String>),
    Close,
    Arrow,
    UndirectedLine,
    /// `graph [...]`, `node [...]`, `edge [...]` or `name = value`.
    Defaults(Namespace, Vec<Attribute>),
    Attributes(Vec<Attribute>),
    Nodes(Vec<(String, Span)>),
}

pub(super) struct DotReader<'a> {
    text: &'a str,
    at: usize,
    tokens: &'a mut Quota,
}

impl<'a> DotReader<'a> {
    pub fn new(text: &'a str, tokens: &'a mut Quota) -> Self {
        Self { text, at: 0, tokens }
    }

    pub fn header(&mut self) -> Result<Header, Finding> {
        let pair = self.read(Rule::header).map_err(|finding| {
            if finding.rule != RULE {
                return finding;
            }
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

    pub fn element(&mut self) -> Result<(Element, Span), Finding> {
        let pair = self.read(Rule::element)?;
        let (span, end) = (self.span(&pair), self.end(&pair));
        let element = match pair.as_rule() {
            Rule::nodes => return Ok((Element::Nodes(self.nodes(pair)?), span)),
            Rule::attributes => return Ok((Element::Attributes(self.attributes(&pair)?), span)),
            Rule::defaults => {
                let namespace = match pair.clone().into_inner().next().map(|word| word.as_rule()) {
                    Some(Rule::node) => Namespace::NodeAttribute,
                    Some(Rule::edge) => Namespace::EdgeAttribute,
                    _ => Namespace::GraphAttribute,
                };
                return Ok((Element::Defaults(namespace, self.attributes(&pair)?), span));
            }
            Rule::separator => Element::Separator,
            Rule::subgraph => {
                let mut names = pair
                    .into_inner()
                    .filter(|it| ![Rule::subgraph_keyword, Rule::open].contains(&it.as_rule()));
                Element::Open(names.next().map(text_of))
            }
            Rule::close => Element::Close,
            Rule::arrow => Element::Arrow,
            Rule::line => Element::UndirectedLine,
            Rule::assignment => Element::Defaults(
                Namespace::GraphAttribute,
                self.attribute(pair).into_iter().collect(),
            ),
            _ => Element::End,
        };
        self.at = end;
        Ok((element, span))
    }

    /// The header of a graph that starts here. Nothing is consumed.
    pub fn next_header(&mut self) -> Option<Header> {
        let at = self.at;
        let header = self.header().ok();
        self.at = at;
        header
    }

    /// Moves past any separators, and tells whether the text ends there.
    pub fn is_at_end(&mut self) -> bool {
        loop {
            let at = self.at;
            match self.element() {
                Ok((Element::End, _)) => return true,
                Ok((Element::Separator, _)) => {}
                _ => {
                    self.at = at;
                    return false;
                }
            }
        }
    }

    fn read(&mut self, rule: Rule) -> Result<Pair<'a, Rule>, Finding> {
        let here = Span { start: self.at, end: self.at };
        self.tokens.spend(1, here)?;
        let mut pairs =
            DotGrammar::parse(rule, &self.text[self.at..]).map_err(|e| self.explain(&e))?;
        pairs.next().ok_or_else(|| Finding::error(RULE, here, "expected a statement"))
    }

    fn end(&self, pair: &Pair<Rule>) -> usize {
        self.at + pair.as_span().end()
    }

    fn span(&self, pair: &Pair<Rule>) -> Span {
        let start = self.at + pair.as_span().start();
        Span { start, end: start + pair.as_str().trim_end().len() }
    }

    /// Reads the list `a, b, c` that starts with this node.
    fn nodes(&mut self, mut pair: Pair<'a, Rule>) -> Result<Vec<(String, Span)>, Finding> {
        let mut nodes = Vec::new();
        loop {
            let (span, end, mut has_more) = (self.span(&pair), self.end(&pair), false);
            for part in pair.into_inner() {
                match part.as_rule() {
                    Rule::port => {}
                    Rule::more_nodes => has_more = true,
                    _ => nodes.push((text_of(part.clone()), self.span(&part))),
                }
            }
            self.at = end;
            if !has_more {
                return Ok(nodes);
            }
            if nodes.len() == MAX_LIST_NODES {
                return Err(quota::exceeded(span, "100,000 nodes in a list"));
            }
            pair = self.read(Rule::next_node)?;
        }
    }

    /// Reads the lists of attributes that follow the `[` at the end of `opening`.
    fn attributes(&mut self, opening: &Pair<Rule>) -> Result<Vec<Attribute>, Finding> {
        self.at = self.end(opening);
        let mut attributes = Vec::new();
        loop {
            let item = self.read(Rule::list_item)?;
            let (rule, end) = (item.as_rule(), self.end(&item));
            if rule == Rule::assignment {
                if attributes.len() == MAX_ATTRIBUTES {
                    return Err(quota::exceeded(self.span(&item), "10,000 attributes in a list"));
                }
                attributes.extend(self.attribute(item));
            }
            self.at = end;
            if rule == Rule::list_end {
                return Ok(attributes);
            }
        }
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

/// Decodes DOT's escapes. Other backslashes are kept, so that `\d` and `\$` reach a regular
/// expression or a shell.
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
