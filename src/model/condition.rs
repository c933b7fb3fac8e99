//! A parsed edge condition.

use regex::Regex;

#[derive(Clone, Debug)]
pub(crate) enum Condition {
    Any(Vec<Condition>),
    All(Vec<Condition>),
    Not(Box<Condition>),
    Truthy(String),
    Compare { key: String, comparison: Operator, operand: Operand },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Operator {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    Contains,
    Matches,
}

#[derive(Clone, Debug)]
pub(crate) enum Operand {
    Literal(String),
    Key(String),
    Pattern(Regex),
}
