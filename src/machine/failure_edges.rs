//! Decides whether a condition that holds after a failed step was written for that failure.

use serde_json::Value;

use super::ScopeData;
use crate::lang::condition::holds_an_outcome;
use crate::model::{Condition, Context, Operator};

/// How a condition that holds relates to the failure. A later variant beats an earlier one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Relevance {
    /// A negation, or a test that a success passes too, such as `outcome!=skipped`.
    MeantForSuccess,
    /// The condition reads only keys that the failed step did not set.
    Unrelated,
    /// The condition reads a key that the failed step set, or a visit count.
    OwnKey,
    /// `outcome=fail` or `outcome!=success`.
    AnyFailure,
    /// `tool.exit_code!=0` or `parallel.fail_count>0`.
    NonZeroCount,
    /// `tool.exit_code=8`, `failure_kind=timeout`, or a test for failure combined with another
    /// test.
    SpecificFailure,
}

pub(super) struct FailedStep<'a> {
    pub scope_data: &'a ScopeData,
    /// See [`Condition::holds_or`].
    pub assume_if_cut: bool,
}

impl FailedStep<'_> {
    /// `None` if the condition does not hold.
    pub fn relevance(&self, condition: &Condition) -> Option<Relevance> {
        self.of_part(condition, false)
    }

    fn of_part(&self, condition: &Condition, is_negated: bool) -> Option<Relevance> {
        match (condition, is_negated) {
            (Condition::Not(inner), _) => self.of_part(inner, !is_negated),
            (Condition::Any(parts), false) | (Condition::All(parts), true) => {
                parts.iter().filter_map(|part| self.of_part(part, is_negated)).max()
            }
            (Condition::All(parts), false) | (Condition::Any(parts), true) => {
                let parts: Option<Vec<_>> =
                    parts.iter().map(|part| self.of_part(part, is_negated)).collect();
                let parts = parts?;
                let best = *parts.iter().max()?;
                Some(if best >= Relevance::AnyFailure {
                    Relevance::SpecificFailure
                } else if parts.contains(&Relevance::MeantForSuccess) {
                    Relevance::MeantForSuccess
                } else {
                    best
                })
            }
            (clause, _) => self.of_clause(clause, is_negated),
        }
    }

    fn of_clause(&self, clause: &Condition, is_negated: bool) -> Option<Relevance> {
        let holds_in = |context: &Context| {
            clause.holds_or(context, self.assume_if_cut != is_negated) != is_negated
        };
        let context = &self.scope_data.context;
        if !holds_in(context) {
            return None;
        }
        let keys = clause.keys();
        let key = *keys.first()?;
        let would_hold_with = |value: Value| {
            let mut context = context.clone();
            context.set(key, value);
            holds_in(&context)
        };
        let comparison = match clause {
            Condition::Compare { comparison, .. } => Some(*comparison),
            _ => None,
        };
        let is_a_negation = is_negated != (comparison == Some(Operator::NotEqual));

        if self.scope_data.failed_step_set(key) {
            if let Some(on_success) = value_on_success(key) {
                return Some(if would_hold_with(on_success.into()) {
                    Relevance::MeantForSuccess
                } else if self.is_own_outcome(key) {
                    Relevance::AnyFailure
                } else {
                    Relevance::SpecificFailure
                });
            }
            if key.ends_with(".exit_code") || key == "parallel.fail_count" {
                // A step can fail with exit code 0, but a test for 0 is a test for success.
                if matches!(&*context.text(key), "" | "0") {
                    return Some(Relevance::MeantForSuccess);
                }
                if !would_hold_with(0.into()) {
                    let is_any_count = would_hold_with(1.into()) && would_hold_with(255.into());
                    return Some(if is_any_count {
                        Relevance::NonZeroCount
                    } else {
                        Relevance::SpecificFailure
                    });
                }
            }
        }
        let is_own = |key: &&str| is_a_visit_count(key) || self.scope_data.failed_step_set(key);
        Some(if is_a_negation {
            Relevance::MeantForSuccess
        } else if keys.iter().any(is_own) {
            Relevance::OwnKey
        } else {
            Relevance::Unrelated
        })
    }

    /// Whether the key is the failed step's outcome, under any of its names.
    fn is_own_outcome(&self, key: &str) -> bool {
        let of_origin = self.scope_data.origin.as_ref().map(|node| format!("nodes.{node}.outcome"));
        key == "outcome" || key.starts_with("stack.child.") || of_origin.as_deref() == Some(key)
    }
}

/// The value that a key has after a success, if the key tells how a step ended.
fn value_on_success(key: &str) -> Option<&'static str> {
    if holds_an_outcome(key) {
        Some("success")
    } else if key == "stack.child.status" {
        Some("completed")
    } else if matches!(key, "failure_reason" | "failure_kind" | "failure_class" | "missing_paths")
        || key.ends_with(".failure_reason")
        || key.ends_with(".failure_kind")
    {
        Some("")
    } else {
        None
    }
}

fn is_a_visit_count(key: &str) -> bool {
    let of_a_node = key.strip_prefix("nodes.").and_then(|rest| rest.strip_suffix(".visits"));
    key == "internal.node_visit_count" || of_a_node.is_some_and(|id| !id.contains(".output"))
}
