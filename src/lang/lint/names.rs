//! Names that mean nothing here, which are usually misspellings.

use std::cell::LazyCell;
use std::collections::HashSet;

use super::Subject;
use crate::lang::aliases::Family;
use crate::lang::graph::Attributes;
use crate::lang::{attributes, inputs, node_type, values};
use crate::model::{Finding, NodeKind, text};

pub(super) fn types_are_known(subject: &Subject, found: &mut Vec<Finding>) {
    for (written, _) in subject.nodes().filter(|(_, node)| node.kind == NodeKind::Codergen) {
        let own = &written.attributes;
        let (what, attribute, known): (_, _, Vec<_>) = match (own.get("type"), own.get("shape")) {
            (Some(name), _) if node_type::named(&name.value).is_none() => (
                "type",
                name,
                node_type::types()
                    .map(|it| -> &str { it })
                    .chain(subject.catalog.types.iter().map(String::as_str))
                    .collect(),
            ),
            (None, Some(shape)) if node_type::of_shape(written.shape()).is_none() => {
                ("shape", shape, node_type::shapes().collect())
            }
            _ => continue,
        };
        let message =
            format!("the {what} `{}` is unknown, so this is an LLM step", attribute.value);
        let fix = text::did_you_mean(&attribute.value, known)
            .unwrap_or_else(|| "use `shape=box` for an LLM step".to_owned());
        found.push(Finding::warning("type_known", attribute.value_span, message).fix(fix));
    }
}

pub(super) fn attributes_are_known(subject: &Subject, found: &mut Vec<Finding>) {
    let graph = subject.graph;
    let uses = LazyCell::new(|| inputs::uses(subject.pipeline));
    let mut check = |family, place, all: &mut dyn Iterator<Item = &Attributes>| {
        let mut seen: HashSet<_> = attributes::known(family).map(str::to_owned).collect();
        for (name, attribute) in all.flat_map(Attributes::iter) {
            // Once for each name: a pipeline from another engine repeats its own on every node.
            if seen.contains(name) || attributes::is_open_ended(family, name) {
                continue;
            }
            seen.insert(name.to_owned());
            if family == Family::GraphAttribute && uses.contains_key(name) {
                continue;
            }
            let message = format!("`{name}` is not an attribute of {place}, and has no effect");
            let fix = rightful_place(name)
                .or_else(|| text::did_you_mean(name, attributes::known(family)));
            let finding = Finding::warning("unknown_attribute", attribute.name_span, message);
            found.push(Finding { fix, ..finding });
        }
    };
    check(Family::GraphAttribute, "the graph", &mut [&graph.attributes].into_iter());
    // A handler or a backend of the program's own may read any attribute.
    let ours = subject.nodes().filter(|(_, node)| node.attributes.is_empty());
    check(Family::NodeAttribute, "a node", &mut ours.map(|(written, _)| &written.attributes));
    check(Family::EdgeAttribute, "an edge", &mut graph.edges.iter().map(|edge| &edge.attributes));
}

fn rightful_place(name: &str) -> Option<String> {
    let places = [
        (Family::NodeAttribute, "a node"),
        (Family::EdgeAttribute, "an edge"),
        (Family::GraphAttribute, "the graph"),
    ];
    let place =
        places.iter().find(|(family, _)| attributes::ours(*family).any(|ours| ours == name));
    place.map(|(_, place)| format!("it belongs on {place}"))
}

pub(super) fn providers_are_known(subject: &Subject, found: &mut Vec<Finding>) {
    let of_nodes = subject.graph.nodes.iter().map(|node| &node.attributes);
    for attribute in
        of_nodes.chain([&subject.graph.attributes]).filter_map(|own| own.get("llm_provider"))
    {
        let name = values::provider(&attribute.value);
        if !subject.catalog.providers.contains(&name) {
            let fix =
                text::did_you_mean(&name, subject.catalog.providers.iter().map(String::as_str))
                    .unwrap_or_else(|| {
                        "describe it under `providers` in orchestra.yaml".to_owned()
                    });
            let message = format!("the provider `{name}` is unknown");
            found
                .push(Finding::warning("unknown_provider", attribute.value_span, message).fix(fix));
        }
    }
}
