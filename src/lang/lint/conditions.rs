//! Reports conditions that parse but can never be true.

use std::collections::HashSet;

use super::LintTarget;
use crate::lang::{condition, values};
use crate::model::{Condition, Finding, Operand, Operator, Status, text};

pub(super) fn can_hold(target: &LintTarget, found: &mut Vec<Finding>) {
    let mut seen = HashSet::new();
    let written = target.graph.edges.iter().filter_map(|edge| edge.attributes.get("condition"));
    for attribute in written.filter(|attribute| seen.insert(attribute.value_span)) {
        let Ok(condition) = condition::parse(&attribute.value) else { continue };
        for (message, fix) in
            condition.clauses().into_iter().filter_map(|(clause, _)| suspicious_clause(clause))
        {
            found.push(
                Finding::warning("doubtful_condition", attribute.value_span, message).fix(fix),
            );
        }
    }
}

fn suspicious_clause(clause: &Condition) -> Option<(String, String)> {
    let (key, comparison, literal) = match clause {
        Condition::Truthy(key) if key == "true" => {
            return Some((
                "`true` is read as a context key".into(),
                "leave the condition out".into(),
            ));
        }
        Condition::Compare { key, comparison, operand: Operand::Literal(literal) } => {
            (key, comparison, literal)
        }
        _ => return None,
    };
    if let Some(near) =
        text::nearest(key, ["outcome", "preferred_label"]).filter(|near| near != key)
    {
        return Some((
            format!("`{key}` is read as a context key"),
            format!("did you mean `{near}`?"),
        ));
    }
    let is_equality = matches!(comparison, Operator::Equal | Operator::NotEqual);
    let is_ordering = !is_equality && !matches!(comparison, Operator::Contains | Operator::Matches);
    if (is_ordering && values::number(literal).is_err())
        || (is_equality && literal.starts_with("{{"))
        || (is_equality
            && literal.strip_prefix('$').is_some_and(|rest| rest.starts_with(char::is_alphabetic)))
    {
        let name = literal.trim_matches(['$', '{', '}', ' ']);
        return Some((
            format!("`{literal}` is read as text, not as a value"),
            format!("for a key's value, write `context.{name}`"),
        ));
    }
    if key != "outcome"
        || !is_equality
        || !matches!(Status::from(literal.clone()), Status::Custom(_))
    {
        return None;
    }
    // Any word is a valid custom outcome, so no other check would catch these mistakes.
    let near = text::nearest(literal, ["success", "partial_success", "fail", "retry", "skipped"]);
    let fix = match near.or((literal == "failure").then_some("fail")) {
        Some(near) => format!("did you mean `{near}`?"),
        None if literal.contains([' ', '|', '&', ',']) => {
            "join whole tests with `&&` or `||`".to_owned()
        }
        None => return None,
    };
    Some((format!("`{literal}` is treated as an outcome of your own"), fix))
}
