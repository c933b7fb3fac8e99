//! The limits on the size of a pipeline. A pipeline shares them with all its children.

use std::collections::HashSet;

use regex::RegexBuilder;

use super::graph::{Attribute, Attributes, Graph, GraphNode};
use super::{condition, stylesheet};
use crate::model::{Condition, Finding, Operand, Span};

const MIB: usize = 1024 * 1024;
/// The default limit of `regex`.
const MAX_PATTERN_BYTES: usize = 10 * MIB;

/// One limit, and how much of it is left.
pub(super) struct Quota {
    left: usize,
    limit: &'static str,
}

impl Quota {
    pub fn spend(&mut self, amount: usize, span: Span) -> Result<(), Finding> {
        self.left = self.left.checked_sub(amount).ok_or_else(|| exceeded(span, self.limit))?;
        Ok(())
    }
}

pub(super) fn exceeded(span: Span, limit: &str) -> Finding {
    Finding::error("limit", span, format!("a pipeline may have at most {limit}"))
        .fix("make it smaller: one node with `for_each` can replace many similar ones")
}

pub(super) struct Quotas {
    pub nodes: Quota,
    /// A `strict` graph's repeated edges count too.
    pub edges: Quota,
    /// The names, attributes and symbols that the parser reads.
    pub tokens: Quota,
    /// Roughly the memory of the attributes, with a copy for each node and edge that has one.
    pub bytes: Quota,
    /// The edges followed in search of joins.
    pub join_steps: Quota,
}

impl Default for Quotas {
    fn default() -> Self {
        let quota = |left, limit| Quota { left, limit };
        Self {
            nodes: quota(100_000, "100,000 nodes"),
            edges: quota(1_000_000, "1,000,000 edges"),
            tokens: quota(1_500_000, "1,500,000 names, attributes and symbols"),
            bytes: quota(
                128 * MIB,
                "128 MiB of attributes, with defaults and files counted for each node and edge",
            ),
            join_steps: quota(10_000_000, "10,000,000 edges to follow in search of joins"),
        }
    }
}

impl Quotas {
    /// Charges for the attributes that transforms added to the nodes, which weighed `parsed_weight`
    /// before, and for the conditions' compiled patterns.
    pub fn count_transformed(
        &mut self,
        graph: &Graph,
        parsed_weight: usize,
    ) -> Result<(), Finding> {
        const INHERITED: [&str; 5] = [
            "tool_hooks.pre",
            "tool_hooks.post",
            "default_thread_id",
            "pipeline",
            "stack.child_workdir",
        ];
        let names = INHERITED.iter().chain(&stylesheet::PROPERTIES);
        let inherited: usize = names.filter_map(|it| graph.attributes.text(it)).map(str::len).sum();
        self.bytes.left += parsed_weight;
        for node in &graph.nodes {
            self.bytes.spend(node.attributes.weight() + inherited, node.span)?;
            self.count_patterns(&node.attributes, "manager.stop_condition")?;
        }
        graph.edges.iter().try_for_each(|edge| self.count_patterns(&edge.attributes, "condition"))
    }

    fn count_patterns(&mut self, attributes: &Attributes, name: &str) -> Result<(), Finding> {
        const MAX_PATTERNS: usize = 20;
        let Some(Attribute { value, value_span, .. }) = attributes.get(name) else { return Ok(()) };
        let count = value.to_ascii_lowercase().matches("matches").count();
        if count == 0 {
            return Ok(());
        }
        if count > MAX_PATTERNS {
            return Err(exceeded(*value_span, "20 patterns in a condition"));
        }
        let size = match condition::parse(value) {
            Ok(condition) => patterns(&condition).map(compiled_size).sum(),
            // The syntax error is reported later, after the patterns are compiled again. A `{n}`
            // repetition can make a pattern large.
            Err(_) if value.contains('{') => count * MAX_PATTERN_BYTES,
            Err(_) => count * MIB / 64,
        };
        self.bytes.spend(size, *value_span)
    }
}

fn patterns(condition: &Condition) -> impl Iterator<Item = &str> {
    condition.clauses().into_iter().filter_map(|(clause, _)| match clause {
        Condition::Compare { operand: Operand::Pattern(pattern), .. } => Some(pattern.as_str()),
        _ => None,
    })
}

/// `regex` does not report a pattern's size, so this is the smallest of a few limits that it meets.
fn compiled_size(pattern: &str) -> usize {
    let mut sizes = [MIB / 64, MIB / 8, MIB].into_iter();
    sizes
        .find(|&size| RegexBuilder::new(pattern).size_limit(size).build().is_ok())
        .unwrap_or(MAX_PATTERN_BYTES)
}

/// Limits the number of distinct attribute names, because the typo check compares each unknown name
/// with every known one.
pub(super) fn check_attribute_names(graph: &Graph) -> Result<(), Finding> {
    const MAX_NAMES: usize = 50_000;
    let of_nodes = graph.nodes.iter().flat_map(|node| node.attributes.iter());
    let of_edges = graph.edges.iter().flat_map(|edge| edge.attributes.iter());
    let mut names = HashSet::new();
    for (name, attribute) in of_nodes.chain(of_edges) {
        if names.insert(name) && names.len() > MAX_NAMES {
            return Err(exceeded(attribute.name_span, "50,000 different attribute names"));
        }
    }
    Ok(())
}

/// Limits the work of applying a stylesheet: each declaration is tried on each node and each of its
/// classes.
pub(super) fn check_stylesheet(
    declarations: usize,
    nodes: &[GraphNode],
    span: Span,
) -> Result<(), Finding> {
    const MAX_TRIES: usize = 10_000_000;
    let targets: usize = nodes.iter().map(|node| 1 + node.classes().count()).sum();
    if declarations.saturating_mul(targets) > MAX_TRIES {
        return Err(exceeded(
            span,
            "10,000,000 pairs of a stylesheet's declaration and a node or class",
        ));
    }
    Ok(())
}
