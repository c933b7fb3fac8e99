//! The model stylesheet: CSS-like rules that give nodes the attributes they do not set themselves.

use std::fmt;

use pest::Parser;
use pest::error::{Error, ErrorVariant, InputLocation};
use pest::iterators::Pair;

use super::aliases::{self, Namespace};
use super::graph::GraphNode;
use crate::model::text;

#[derive(pest_derive::Parser)]
#[grammar = "../grammar/stylesheet.pest"]
struct StylesheetGrammar;

pub(super) const PROPERTIES: [&str; 7] = [
    "llm_model",
    "llm_provider",
    "reasoning_effort",
    "backend",
    "max_tokens",
    "max_turns",
    "cli_agent",
];

/// Bounds the parser's memory, which is a few hundred bytes for each selector and declaration.
const MAX_PARTS: usize = 1_000_000;
/// Limits the size of the declarations after each is copied for each of its selectors.
const MAX_BYTES: usize = 256 * 1024 * 1024;

pub(super) enum Selector {
    Everything,
    Shape(String),
    Class(String),
    Id(String),
}

pub(super) struct Declaration {
    pub selector: Selector,
    pub property: String,
    pub value: String,
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Everything => f.write_str("*"),
            Self::Shape(shape) => f.write_str(shape),
            Self::Class(class) => write!(f, ".{class}"),
            Self::Id(id) => write!(f, "#{id}"),
        }
    }
}

impl Selector {
    fn specificity(&self) -> u8 {
        match self {
            Self::Everything => 0,
            Self::Shape(_) => 1,
            Self::Class(_) => 2,
            Self::Id(_) => 3,
        }
    }

    pub fn matches(&self, node: &GraphNode) -> bool {
        match self {
            Self::Everything => true,
            Self::Shape(shape) => node.shape().eq_ignore_ascii_case(shape),
            Self::Class(class) => node.classes().any(|name| name == class),
            Self::Id(id) => node.id.as_str() == id,
        }
    }
}

/// Returns the declarations, strongest first: by specificity, and then later before earlier.
pub(super) fn parse(source: &str) -> Result<Vec<Declaration>, String> {
    if source.bytes().filter(|byte| matches!(byte, b'{' | b',' | b':')).count() > MAX_PARTS {
        return Err("there are more than 1,000,000 selectors and declarations".to_owned());
    }
    let rules = StylesheetGrammar::parse(Rule::stylesheet, source)
        .map_err(|error| explain(source, &error))?;
    let (mut declarations, mut bytes) = (Vec::new(), 0);
    for rule in rules {
        let (body, head): (Vec<_>, Vec<_>) =
            rule.into_inner().partition(|part| part.as_rule() == Rule::declaration);
        let length = |parts: &[Pair<Rule>]| parts.iter().map(|it| it.as_str().len()).sum::<usize>();
        let selectors = head.iter().filter_map(selector).count();
        bytes += body.len() * (length(&head) + selectors * size_of::<Declaration>());
        bytes += selectors * length(&body);
        if bytes > MAX_BYTES {
            let limit = MAX_BYTES >> 20;
            return Err(format!(
                "the rules come to more than {limit} MiB, written out for each selector"
            ));
        }
        for (name, value) in body.into_iter().filter_map(name_and_value) {
            let property = aliases::resolve(Namespace::NodeAttribute, name);
            declarations.extend(head.iter().filter_map(selector).map(|selector| Declaration {
                selector,
                property: property.to_owned(),
                value: value.to_owned(),
            }));
        }
    }
    declarations.sort_by_key(|declaration| declaration.selector.specificity());
    declarations.reverse();
    Ok(declarations)
}

fn name_and_value(declaration: Pair<'_, Rule>) -> Option<(&str, &str)> {
    let mut parts = declaration.into_inner();
    Some((parts.next()?.as_str(), unquoted(&parts.next_back()?)))
}

fn selector(pair: &Pair<Rule>) -> Option<Selector> {
    let name = || pair.clone().into_inner().next().map(|name| unquoted(&name).to_owned());
    match pair.as_rule() {
        Rule::everything => Some(Selector::Everything),
        Rule::shape => name().map(Selector::Shape),
        Rule::class => name().map(Selector::Class),
        Rule::id => name().map(Selector::Id),
        _ => None,
    }
}

fn unquoted<'a>(pair: &Pair<'a, Rule>) -> &'a str {
    let text = pair.as_str();
    if pair.as_rule() == Rule::quoted { &text[1..text.len() - 1] } else { text }
}

fn explain(source: &str, error: &Error<Rule>) -> String {
    let expected = match &error.variant {
        ErrorVariant::ParsingError { positives, .. } => positives.as_slice(),
        ErrorVariant::CustomError { .. } => &[],
    };
    let words = [
        (Rule::colon, "`:`"),
        (Rule::open, "`{`"),
        (Rule::bare, "a value"),
        (Rule::close, "`property: value` or `}`"),
    ];
    let found = words.iter().find(|(rule, _)| expected.contains(rule));
    let expected = found.map_or("a selector (`*`, a shape, `.class` or `#id`)", |(_, word)| word);
    let (InputLocation::Pos(at) | InputLocation::Span((at, _))) = error.location;
    match source[at..].trim() {
        "" => format!("expected {expected} at its end"),
        rest => format!("expected {expected} at `{}`", text::one_line(rest, 30)),
    }
}
