//! Reports attribute names that have no effect: misspelt, misplaced or unknown.

use std::collections::{HashMap, HashSet};

use super::LintTarget;
use crate::lang::aliases::{self, Namespace};
use crate::lang::graph::{Attribute, Attributes};
use crate::lang::{attributes, spelling};
use crate::model::{Finding, NodeType, Severity, Span, text};

const NAMESPACES: [Namespace; 3] =
    [Namespace::NodeAttribute, Namespace::EdgeAttribute, Namespace::GraphAttribute];

/// Other engines' attributes that would otherwise be reported as typos of Orchestra's.
const OTHER_ENGINES_ATTRIBUTES: [&str; 2] = ["agent_tool", "agent_mode"];

/// Orchestra attributes that, in the wrong place, are usually a description or another engine's
/// attribute.
const TOLERATED: [&str; 2] = ["title", "type"];

pub(super) fn are_known(target: &LintTarget, found: &mut Vec<Finding>) {
    let graph = target.graph;
    check(target, Namespace::GraphAttribute, [&graph.attributes], found);
    check(target, Namespace::EdgeAttribute, graph.edges.iter().map(|edge| &edge.attributes), found);

    let (mut built_in, mut custom) = (Vec::new(), Vec::new());
    for (written, node) in target.nodes() {
        let uses_custom_backend = node.asks_a_model() && node.model.custom.is_some();
        let is_custom = node.node_type() == NodeType::Custom || uses_custom_backend;
        if is_custom { &mut custom } else { &mut built_in }.push(&written.attributes);
    }
    check(target, Namespace::NodeAttribute, built_in, found);
    // A custom handler or backend may read any attribute, so its errors are only warnings.
    let mut of_custom = Vec::new();
    check(target, Namespace::NodeAttribute, custom, &mut of_custom);
    of_custom.retain(|it| it.severity == Severity::Error && it.rule == "unknown_attribute");
    found.extend(of_custom.into_iter().map(|it| Finding { severity: Severity::Warning, ..it }));
}

/// Orchestra reads no attribute of a subgraph but its label.
pub(super) fn are_not_on_subgraphs(target: &LintTarget, found: &mut Vec<Finding>) {
    for (name, attribute) in target.graph.subgraph_attributes.iter() {
        if attributes::is_graphviz(name) || TOLERATED.contains(&name) {
            continue;
        }
        let fix = match owner_of(name) {
            Some(Namespace::NodeAttribute) => format!("write `node [{name}=...]` before its nodes"),
            Some(namespace) => format!("it belongs on {}", place(namespace)),
            None if spelling::typo_of(name, ["label"]).is_some() => "did you mean `label`?".into(),
            None => match spelling::typo_of(name, attributes::ours(Namespace::GraphAttribute)) {
                Some(meant) => format!("did you mean `{meant}`? It belongs on the graph"),
                None => continue,
            },
        };
        let message = format!("`{}` has no effect on a subgraph", attribute.written_name);
        found.push(Finding::error("ignored_attribute", attribute.name_span, message).fix(fix));
    }
}

fn check<'a>(
    target: &LintTarget,
    namespace: Namespace,
    all: impl IntoIterator<Item = &'a Attributes>,
    found: &mut Vec<Finding>,
) {
    let known: HashSet<_> = attributes::known(namespace).collect();
    let mut diagnosed: HashMap<&str, Option<Finding>> = HashMap::new();
    let mut reported: HashSet<Span> = HashSet::new();
    for (name, attribute) in all.into_iter().flat_map(Attributes::iter) {
        if known.contains(name) || attributes::is_open_ended(namespace, name) {
            continue;
        }
        let is_first = !diagnosed.contains_key(name);
        let finding =
            diagnosed.entry(name).or_insert_with(|| diagnose(target, namespace, name, attribute));
        let Some(finding) = finding else { continue };
        // Warn once for each name, because a pipeline from another engine repeats its attributes on
        // every node.
        let is_new_place = reported.insert(attribute.name_span);
        if is_first || (is_new_place && finding.severity == Severity::Error) {
            found.push(Finding { span: attribute.name_span, ..finding.clone() });
        }
    }
}

fn diagnose(
    target: &LintTarget,
    namespace: Namespace,
    name: &str,
    attribute: &Attribute,
) -> Option<Finding> {
    let (usage, span, place) = (target.usage, attribute.name_span, place(namespace));
    let is_variable = namespace == Namespace::GraphAttribute
        && (usage.reads("graph", name) || usage.declared_inputs().any(|input| input == name));
    if is_variable || target.graph.was_consulted(namespace, name) {
        return None;
    }
    let message = format!("`{name}` is not an attribute of {place}, and has no effect");
    let is_tolerated = is_tolerated(namespace, name);
    if let Some(fix) = fix_for_misplaced(namespace, name) {
        let finding = if is_tolerated {
            Finding::warning("unknown_attribute", span, message)
        } else {
            Finding::error("ignored_attribute", span, message)
        };
        return Some(finding.fix(fix));
    }
    if !is_tolerated && let Some(wanted) = misspelt(namespace, name) {
        let fix = format!("did you mean `{wanted}`?");
        return Some(Finding::error("unknown_attribute", span, message).fix(fix));
    }
    if !is_tolerated && let Some(fix) = fix_for_misspelt_and_misplaced(namespace, name) {
        return Some(Finding::error("unknown_attribute", span, message).fix(fix));
    }
    let fix = text::did_you_mean(name, attributes::known(namespace));
    Some(Finding { fix, ..Finding::warning("unknown_attribute", span, message) })
}

fn is_tolerated(namespace: Namespace, name: &str) -> bool {
    TOLERATED.contains(&name)
        || OTHER_ENGINES_ATTRIBUTES.contains(&name)
        || (namespace, name) == (Namespace::NodeAttribute, "condition")
}

/// The fix for a typo of an attribute that belongs elsewhere, such as `timout` on the graph.
fn fix_for_misspelt_and_misplaced(namespace: Namespace, name: &str) -> Option<String> {
    let others = NAMESPACES.into_iter().filter(|other| *other != namespace);
    let wanted = spelling::typo_of(name, others.flat_map(attributes::effective))?;
    if is_tolerated(namespace, wanted) {
        return None;
    }
    Some(format!("if you meant `{wanted}`, {}", fix_for_misplaced(namespace, wanted)?))
}

fn misspelt(namespace: Namespace, name: &str) -> Option<String> {
    if namespace == Namespace::NodeAttribute
        && let Some((prefix, key)) = name.split_once('.')
        && let Some(wanted) = spelling::typo_of(prefix, ["set", "input"])
    {
        return Some(format!("{wanted}.{key}"));
    }
    spelling::typo_of(name, attributes::effective(namespace)).map(str::to_owned)
}

fn fix_for_misplaced(namespace: Namespace, name: &str) -> Option<String> {
    let Some(home) = owner_of(name) else {
        return attributes::run_flag(name).map(|flag| format!("start the run with `{flag}`"));
    };
    let fix = match (namespace, home, name) {
        (Namespace::GraphAttribute, _, "max_visits") => {
            "on the graph, write `max_node_visits`".into()
        }
        (Namespace::GraphAttribute, _, "max_retries" | "fidelity" | "thread_id") => {
            format!("on the graph, write `default_{name}`")
        }
        (Namespace::GraphAttribute, Namespace::NodeAttribute, _) => {
            format!("it belongs on a node; `node [{name}=...]` gives it to all that follow")
        }
        _ => format!("it belongs on {}", place(home)),
    };
    Some(fix)
}

/// Whether the attribute or alias belongs on a node, an edge or the graph.
pub(super) fn owner_of(name: &str) -> Option<Namespace> {
    NAMESPACES.into_iter().find(|&it| {
        let name = aliases::resolve(it, name);
        attributes::ours(it).any(|ours| ours == name) || attributes::is_open_ended(it, name)
    })
}

fn place(namespace: Namespace) -> &'static str {
    match namespace {
        Namespace::GraphAttribute => "the graph",
        Namespace::NodeAttribute => "a node",
        _ => "an edge",
    }
}
