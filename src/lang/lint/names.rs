//! Names that mean nothing here, which are usually misspellings.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::LintTarget;
use crate::lang::usage::KeyUsage;
use crate::lang::{node_type, spelling, values};
use crate::model::{Finding, NodeType, Pipeline, text};

pub(super) fn types_are_known(target: &LintTarget, found: &mut Vec<Finding>) {
    let custom = || target.catalog.types.iter().map(String::as_str);
    let mut seen = HashSet::new();
    for (written, node) in target.nodes().filter(|(_, node)| node.node_type() != NodeType::Custom) {
        let own = &written.attributes;
        let (what, attribute) = match (own.get("type"), own.get("shape")) {
            (Some(name), _) if node_type::named(&name.value).is_none() => ("type", name),
            (None, Some(shape)) if node_type::of_shape(written.shape()).is_none() => {
                ("shape", shape)
            }
            _ => continue,
        };
        let (name, span) = (attribute.value.trim(), attribute.value_span);
        let is_llm_step = node.node_type() == NodeType::Codergen;
        if !seen.insert((span, is_llm_step)) {
            continue;
        }
        let wanted = match what {
            "type" if node_type::of_shape(name).is_some() => Some(format!("shape={name}")),
            "type" => node_type::misspelt_type(name, &target.catalog.types).map(str::to_owned),
            _ if node_type::named(name).is_some() => Some(format!("type={name}")),
            _ => node_type::misspelt_shape(name).map(str::to_owned),
        };
        if let Some(wanted) = wanted {
            let finding =
                Finding::error("type_known", span, format!("the {what} `{name}` is unknown"));
            found.push(finding.fix(format!("did you mean `{wanted}`?")));
        } else if is_llm_step {
            let message = format!("the {what} `{name}` is unknown, so this is an LLM step");
            let near = match what {
                "type" => text::did_you_mean(
                    name,
                    node_type::types().map(|it| -> &str { it }).chain(custom()),
                ),
                _ => text::did_you_mean(name, node_type::shapes()),
            };
            let fix = near.unwrap_or_else(|| "use `shape=box` for an LLM step".to_owned());
            found.push(Finding::warning("type_known", span, message).fix(fix));
        }
    }
}

/// Reports an `input.NAME` that the child never reads, because a typo would silently leave the
/// child's default in place.
pub(super) fn child_inputs_are_read(
    target: &LintTarget,
    by_file: &BTreeMap<&str, &Pipeline>,
    found: &mut Vec<Finding>,
) {
    let mut usages = HashMap::new();
    for (written, node) in target.nodes() {
        let Some(child) = node.child() else { continue };
        let file = child.pipeline.as_str();
        if child.inputs.is_empty() || !by_file.contains_key(file) {
            continue;
        }
        let usage = usages.entry(file).or_insert_with(|| KeyUsage::of(descendants(file, by_file)));
        for (attribute_name, attribute) in written.attributes.iter() {
            let Some(name) = attribute_name.strip_prefix("input.") else { continue };
            // A default is meant for whichever children take it.
            let is_default = attribute.name_span < written.span;
            if usage.takes_input(name) || child.stop_condition.iter().any(|it| it.reads(name)) {
                continue;
            }
            let (span, message) =
                (attribute.name_span, format!("`{file}` does not use the input `{name}`"));
            let read = usage.read_keys().iter().map(|key| key.trim_start_matches("inputs."));
            if let Some(wanted) =
                spelling::typo_of(name, usage.declared_inputs().chain(read).chain(["goal"]))
            {
                let fix = format!("did you mean `input.{wanted}`?");
                found.push(Finding::error("unused_input", span, message).fix(fix));
            } else if !is_default {
                let fix = "remove it, or declare it in the child's `inputs`";
                found.push(Finding::warning("unused_input", span, message).fix(fix));
            }
        }
    }
}

/// The pipeline in `file`, and its children at any depth.
fn descendants<'a>(file: &'a str, by_file: &BTreeMap<&str, &'a Pipeline>) -> Vec<&'a Pipeline> {
    let (mut all, mut seen, mut waiting) = (Vec::new(), HashSet::new(), vec![file]);
    while let Some(file) = waiting.pop() {
        if let Some(&pipeline) = by_file.get(file)
            && seen.insert(file)
        {
            all.push(pipeline);
            let children = pipeline.nodes.iter().filter_map(|node| node.child());
            waiting.extend(children.map(|child| child.pipeline.as_str()));
        }
    }
    all
}

pub(super) fn providers_are_known(target: &LintTarget, found: &mut Vec<Finding>) {
    let of_nodes = target.graph.nodes.iter().map(|node| &node.attributes);
    for attribute in
        of_nodes.chain([&target.graph.attributes]).filter_map(|own| own.get("llm_provider"))
    {
        let name = values::provider(&attribute.value);
        if !target.catalog.providers.contains(&name) {
            let fix =
                text::did_you_mean(&name, target.catalog.providers.iter().map(String::as_str))
                    .unwrap_or_else(|| {
                        "describe it under `providers` in orchestra.yaml".to_owned()
                    });
            let message = format!("the provider `{name}` is unknown");
            found
                .push(Finding::warning("unknown_provider", attribute.value_span, message).fix(fix));
        }
    }
}
