//! Parses and evaluates edge conditions, and answers the questions that routing asks about them.

use std::borrow::Cow;
use std::cmp::Ordering;

use pest::Parser;
use pest::error::InputLocation;
use pest::iterators::Pair;
use regex::Regex;
use serde_json::Value;

use super::{aliases, label, values};
use crate::model::{Condition, Context, Operand, Operator, Status, text, value_text};

#[derive(pest_derive::Parser)]
#[grammar = "../grammar/condition.pest"]
struct ConditionGrammar;

/// Bounds the parser's recursion.
const MAX_PARENTHESES: usize = 100;
/// Bounds the parser's memory, which is a few hundred bytes for each operator.
const MAX_OPERATORS: usize = 1_000_000;

pub(crate) fn parse(source: &str) -> Result<Condition, String> {
    if source.matches('(').count() > MAX_PARENTHESES {
        return Err(format!("it has more than {MAX_PARENTHESES} parentheses"));
    }
    if source.bytes().filter(|byte| matches!(byte, b'!' | b'&' | b'|')).count() > MAX_OPERATORS {
        return Err("it has more than 1,000,000 of `!`, `&` and `|`".to_owned());
    }
    let mut pairs = ConditionGrammar::parse(Rule::condition, source).map_err(|error| {
        let (InputLocation::Pos(at) | InputLocation::Span((at, _))) = error.location;
        match source[at..].trim() {
            "" => "it ends too soon".to_owned(),
            rest => format!("cannot read it from `{}` on", text::one_line(rest, 40)),
        }
    })?;
    pairs.next().map_or_else(|| Err("it is empty".to_owned()), build)
}

fn build(pair: Pair<Rule>) -> Result<Condition, String> {
    let rule = pair.as_rule();
    if rule == Rule::clause {
        return clause(pair);
    }
    let (nots, parts): (Vec<_>, Vec<_>) = pair.into_inner().partition(|p| p.as_rule() == Rule::not);
    let mut parts = parts.into_iter().map(build).collect::<Result<Vec<_>, _>>()?;
    let whole = match (parts.len(), rule) {
        (1, _) => parts.swap_remove(0),
        (_, Rule::any) => Condition::Any(parts),
        _ => Condition::All(parts),
    };
    Ok(if nots.len() % 2 == 1 { Condition::Not(Box::new(whole)) } else { whole })
}

fn clause(pair: Pair<Rule>) -> Result<Condition, String> {
    let mut parts = pair.into_inner();
    let key = aliases::context_key(parts.next().map_or("", |key| key.as_str()));
    let Some(operator) = parts.next() else { return Ok(Condition::Truthy(key)) };
    let comparison = match operator.as_str().to_ascii_lowercase().as_str() {
        "!=" => Operator::NotEqual,
        "<" => Operator::Less,
        "<=" => Operator::LessOrEqual,
        ">" => Operator::Greater,
        ">=" => Operator::GreaterOrEqual,
        "contains" => Operator::Contains,
        "matches" => Operator::Matches,
        _ => Operator::Equal,
    };
    let equality = matches!(comparison, Operator::Equal | Operator::NotEqual);
    let literal = match parts.next().map(|right| (right.as_rule(), right.as_str().trim())) {
        Some((Rule::quoted, quoted)) => quoted[1..quoted.len() - 1].replace("\\\"", "\""),
        Some((_, other)) if other.starts_with("context.") => {
            let operand = Operand::Key(aliases::context_key(other));
            return Ok(Condition::Compare { key, comparison, operand });
        }
        Some((_, bare)) => bare.to_owned(),
        None if equality && key != "outcome" => String::new(),
        None => return Err(format!("`{}` has nothing after it", operator.as_str())),
    };
    let operand = if comparison == Operator::Matches {
        let pattern = Regex::new(&literal).map_err(|error| {
            format!(
                "`{literal}` is not a regular expression: {}",
                text::last_line(&error.to_string())
            )
        })?;
        Operand::Pattern(pattern)
    } else if equality && holds_an_outcome(&key) {
        Operand::Literal(aliases::status(&literal).into())
    } else {
        Operand::Literal(literal)
    };
    Ok(Condition::Compare { key, comparison, operand })
}

/// Whether the key's value is an outcome, such as `success` or `fail`.
pub(crate) fn holds_an_outcome(key: &str) -> bool {
    let of_node = key.strip_prefix("nodes.").and_then(|rest| rest.strip_suffix(".outcome"));
    matches!(key, "outcome" | "stack.child.outcome" | "parallel.fan_in.best_outcome")
        || of_node.is_some_and(|id| !id.contains(".output"))
        || (key.starts_with("parallel.branch.") && key.ends_with(".status"))
}

impl Condition {
    pub fn holds(&self, context: &Context) -> bool {
        match self {
            Self::Any(parts) => parts.iter().any(|part| part.holds(context)),
            Self::All(parts) => parts.iter().all(|part| part.holds(context)),
            Self::Not(inner) => !inner.holds(context),
            Self::Truthy(key) => match context.get(key) {
                Some(Value::Array(items)) => !items.is_empty(),
                Some(Value::Object(fields)) => !fields.is_empty(),
                Some(Value::Number(number)) => number.as_f64() != Some(0.0),
                _ => !matches!(&*context.text(key).to_ascii_lowercase(), "" | "false" | "0"),
            },
            Self::Compare { key, comparison, operand } => {
                compare(context, key, *comparison, operand)
            }
        }
    }

    /// Like [`Self::holds`], except that a search that finds nothing in truncated output is
    /// undecided. An undecided condition evaluates to `unknown`.
    pub fn holds_or(&self, context: &Context, unknown: bool) -> bool {
        match self {
            Self::Any(parts) => parts.iter().any(|part| part.holds_or(context, unknown)),
            Self::All(parts) => parts.iter().all(|part| part.holds_or(context, unknown)),
            Self::Not(inner) => !inner.holds_or(context, !unknown),
            _ => self.holds(context) || (unknown && self.searched_cut_key(context).is_some()),
        }
    }

    /// The first key that the condition searches and whose value is truncated output.
    pub fn searched_cut_key(&self, context: &Context) -> Option<&str> {
        self.clauses().into_iter().find_map(|(clause, _)| match clause {
            Self::Compare { key, comparison: Operator::Contains | Operator::Matches, .. } => {
                let value = context.get(key)?.as_str()?;
                text::is_cut_output(value).then_some(key.as_str())
            }
            _ => None,
        })
    }

    /// Each comparison or bare key, and whether it is negated.
    pub(super) fn clauses(&self) -> Vec<(&Self, bool)> {
        match self {
            Self::Any(parts) | Self::All(parts) => parts.iter().flat_map(Self::clauses).collect(),
            Self::Not(inner) => inner.clauses().into_iter().map(|(c, not)| (c, !not)).collect(),
            leaf => vec![(leaf, false)],
        }
    }

    /// Every key that the condition reads, on either side of a comparison.
    pub fn keys(&self) -> Vec<&str> {
        let keys = self.clauses().into_iter().flat_map(|(clause, _)| match clause {
            Self::Compare { key, operand: Operand::Key(other), .. } => vec![key, other],
            Self::Compare { key, .. } | Self::Truthy(key) => vec![key],
            _ => Vec::new(),
        });
        keys.map(String::as_str).collect()
    }

    pub fn reads(&self, key: &str) -> bool {
        self.keys().contains(&key)
    }

    /// The literals that `wanted` is tested against, and whether each test is for equality.
    pub fn literals(&self, wanted: &str) -> Vec<(&str, bool)> {
        let tests = self.clauses().into_iter().filter_map(|(clause, negated)| match clause {
            Self::Compare { key, comparison, operand: Operand::Literal(literal) }
                if key == wanted =>
            {
                match comparison {
                    Operator::Equal => Some((literal.as_str(), !negated)),
                    Operator::NotEqual => Some((literal.as_str(), negated)),
                    _ => None,
                }
            }
            _ => None,
        });
        tests.collect()
    }

    /// Whether the condition contains `outcome=success` or `outcome!=fail`.
    pub fn tests_for_success(&self) -> bool {
        self.tests_outcome(&Status::Success, &Status::Fail)
    }

    pub fn tests_for_failure(&self) -> bool {
        self.tests_outcome(&Status::Fail, &Status::Success)
            || self.tests_outcome(&Status::Retry, &Status::Success)
    }

    fn tests_outcome(&self, is: &Status, is_not: &Status) -> bool {
        let tests = self.literals("outcome");
        tests.contains(&(is.as_str(), true)) || tests.contains(&(is_not.as_str(), false))
    }
}

fn compare(context: &Context, key: &str, comparison: Operator, operand: &Operand) -> bool {
    let left = context.text(key);
    let right: Cow<str> = match operand {
        Operand::Literal(literal) => literal.into(),
        Operand::Key(other) => context.text(other),
        Operand::Pattern(pattern) => return pattern.is_match(&left),
    };
    let order = || values::number(&left).ok()?.partial_cmp(&values::number(&right).ok()?);
    let equal = || match context.get(key) {
        _ if key == "preferred_label" => label::same(&left, &right),
        // The number 3.0 equals 3, but the text `1.10` does not equal `1.1`.
        Some(Value::Number(number)) if number.is_f64() => order() == Some(Ordering::Equal),
        Some(Value::Bool(_)) => left.eq_ignore_ascii_case(&right),
        _ => left == right,
    };
    match comparison {
        Operator::Equal => equal(),
        Operator::NotEqual => !equal(),
        Operator::Less => order().is_some_and(Ordering::is_lt),
        Operator::LessOrEqual => order().is_some_and(Ordering::is_le),
        Operator::Greater => order().is_some_and(Ordering::is_gt),
        Operator::GreaterOrEqual => order().is_some_and(Ordering::is_ge),
        Operator::Contains => match context.get(key) {
            Some(Value::Array(items)) => items.iter().any(|item| value_text(item) == right),
            _ => left.contains(&*right),
        },
        Operator::Matches => Regex::new(&right).is_ok_and(|pattern| pattern.is_match(&left)),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn conditions_hold_or_not() {
        let values = json!({
            "outcome": "success", "preferred_label": "[M] More work", "n": 3, "half": 3.0,
            "limit": "10", "version": "1.10", "tool.output": "a \"id\" (b)", "off": false,
            "tags": ["ab"], "none": [], "inputs.base": "main", "user": {"name": "Zoë"},
        });
        let context = Context::from(&serde_json::from_value(values).unwrap());
        let holding = [
            "outcome=SUCCEEDED",
            "context.outcome == success && preferred_label=more work",
            "n < context.limit && n >= 3 && half=3",
            "missing= && missing!=x && missing=''",
            r#"tool_stdout contains "\"id\"" && command.output contains (b)"#,
            r"tool.output matches ^(a|z)\s",
            "n && !off && !missing && !none && !!n",
            "off || n=3 && user.name=Zoë",
            "!(off || n=4) && input.base=main && tags contains ab",
        ];
        let failing = [
            "version=1.1",
            "missing < 1",
            "tool.output > 0",
            "(n=3 || off) && off",
            "tags contains a",
            "n = 'context.n'",
            "user.name=zoë",
        ];
        for source in holding {
            assert!(parse(source).unwrap().holds(&context), "{source}");
        }
        for source in failing {
            assert!(!parse(source).unwrap().holds(&context), "{source}");
        }
    }

    #[test]
    fn nonsense_is_refused() {
        let deep = "(".repeat(100_000);
        let bad =
            ["a &&", "(a", "a=b=c", "a=1 and b=2", "a >", "outcome=", "a='b", "a matches '('"];
        for source in bad.into_iter().chain([deep.as_str()]) {
            assert!(parse(source).is_err(), "{source}");
        }
    }

    #[test]
    fn a_test_for_success_is_known_in_any_form() {
        let tests = |source| parse(source).unwrap().tests_for_success();
        assert!(
            tests("outcome=succeeded && x") && tests("outcome!=fail") && tests("!outcome=fail")
        );
        assert!(!tests("outcome!=success") && !tests("!(outcome=success)") && !tests("x=success"));
    }
}
