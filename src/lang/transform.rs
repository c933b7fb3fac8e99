//! Rewrites a parsed graph before it is validated: custom transforms, `@file`s, the stylesheet,
//! agents and outcome labels.

use std::collections::HashMap;
use std::sync::Arc;

use super::graph::{Attribute, Attributes, Graph};
use super::{SourceLoader, Unreadable, agents, aliases, label, node_type, stylesheet, values};
use crate::model::{BackendKind, Finding, NodeType, Status};

pub(super) fn apply(graph: &mut Graph, loader: &mut dyn SourceLoader, found: &mut Vec<Finding>) {
    for transform in &loader.catalog().transforms {
        transform(graph);
    }
    let texts = &mut HashMap::new();
    include_files(&mut graph.attributes, &["goal", "workspace.setup"], texts, loader, found);
    for node in &mut graph.nodes {
        let names = ["prompt", "system_prompt", "output_schema", "tool_command"];
        include_files(&mut node.attributes, &names, texts, loader, found);
        // These texts may start with an @mention, so they name a file only if it has an extension.
        let is_text = |name: &str| {
            ["report", "question", "show", "message", "body"].contains(&name)
                || ["input.", "set."].iter().any(|it| name.starts_with(it))
        };
        let others = node.attributes.iter().filter(|(name, it)| {
            is_text(name)
                && (it.value.starts_with("@@")
                    || (file_name(&it.value)
                        .is_some_and(|it| it.contains('.') && !it.contains(' '))))
        });
        let others: Vec<_> = others.map(|(name, _)| name.to_owned()).collect();
        include_files(
            &mut node.attributes,
            &others.iter().map(String::as_str).collect::<Vec<_>>(),
            texts,
            loader,
            found,
        );
    }
    make_tabs_direct(graph);
    // Imply the backend after each source of attributes, so that a stronger source's `cli_agent`
    // overrides a weaker source's `backend`.
    imply_cli_on_nodes(graph);
    apply_stylesheet(graph, found);
    imply_cli_on_nodes(graph);
    agents::apply(graph, loader, found);
    imply_cli_on_nodes(graph);
    // If some nodes have `backend=cli`, the graph's `cli_agent` applies only to them. Otherwise it
    // applies to all.
    let backends = graph.nodes.iter().filter_map(|node| node.attributes.text("backend"));
    if !backends.map(values::backend).any(|backend| backend == Ok(BackendKind::Cli)) {
        imply_cli(&mut graph.attributes);
    }
    turn_outcome_labels_into_conditions(graph);
}

/// Replaces each `@file` value with the file's text. `texts` caches the files, so that many nodes
/// share one copy.
fn include_files(
    attributes: &mut Attributes,
    names: &[&str],
    texts: &mut HashMap<String, Arc<str>>,
    loader: &mut dyn SourceLoader,
    found: &mut Vec<Finding>,
) {
    for name in names {
        let Some(attribute) = attributes.get(name) else { continue };
        if attribute.value.starts_with("@@") {
            let value = attribute.value[1..].into();
            attributes.insert(name, Attribute { value, ..attribute.clone() });
            continue;
        }
        let Some(path) = file_name(&attribute.value) else { continue };
        let span = attribute.value_span;
        let known = texts.get(path).cloned();
        match known.map_or_else(|| loader.read(path).map(Arc::from), Ok) {
            Ok(text) if text.trim().is_empty() => {
                found.push(Finding::error("missing_file", span, format!("`{path}` is empty")));
            }
            Ok(text) => {
                texts.insert(path.to_owned(), text.clone());
                attributes.insert(name, Attribute { value: text, ..attribute.clone() });
            }
            Err(Unreadable::Broken(why)) => found.push(Finding::error("missing_file", span, why)),
            Err(Unreadable::Missing { searched }) => found.push(
                Finding::error("missing_file", span, format!("cannot find `{path}`")).fix(format!(
                    "put it in one of: {}; for text that starts with `@`, write `@@`",
                    searched.join(", ")
                )),
            ),
        }
    }
}

/// `@my notes.md` names a file; `@sam please review this.` is text.
fn file_name(value: &str) -> Option<&str> {
    let path = value.trim().strip_prefix('@').filter(|path| !path.is_empty())?;
    let has_extension = path.rsplit_once('.').is_some_and(|(_, extension)| {
        !extension.is_empty() && extension.chars().all(|c| c.is_ascii_alphanumeric())
    });
    (!path.contains('\n') && (has_extension || !path.contains(' '))).then_some(path)
}

fn make_tabs_direct(graph: &mut Graph) {
    for node in &mut graph.nodes {
        if node.shape().eq_ignore_ascii_case("tab")
            && !node.attributes.has("backend")
            && let Some(shape) = node.attributes.get("shape")
        {
            let direct = Attribute {
                value: "direct".into(),
                rule: Some("the shape `tab`".into()),
                ..shape.clone()
            };
            node.attributes.insert("backend", direct);
        }
    }
}

fn imply_cli_on_nodes(graph: &mut Graph) {
    for node in &mut graph.nodes {
        imply_cli(&mut node.attributes);
    }
}

/// Sets `backend=cli` where there is a `cli_agent` and no `backend`.
fn imply_cli(own: &mut Attributes) {
    if let Some(named) = own.get("cli_agent")
        && !own.has("backend")
    {
        let cli =
            Attribute { written_name: "backend".into(), value: "cli".into(), ..named.clone() };
        own.insert("backend", cli);
    }
}

fn apply_stylesheet(graph: &mut Graph, found: &mut Vec<Finding>) {
    let Some(sheet) = graph.attributes.get("model_stylesheet") else { return };
    let span = sheet.value_span;
    let declarations = stylesheet::parse(&sheet.value).unwrap_or_else(|why| {
        found.push(
            Finding::error("stylesheet_syntax", span, format!("in the stylesheet, {why}"))
                .fix("a rule reads `.class { llm_model: smart; }`"),
        );
        Vec::new()
    });
    if let Err(finding) = super::quota::check_stylesheet(declarations.len(), &graph.nodes, span) {
        return found.push(finding);
    }
    for stylesheet::Declaration { selector, property, value } in declarations {
        if !stylesheet::PROPERTIES.contains(&property.as_str()) {
            continue;
        }
        let written_name = property.as_str().into();
        let attribute = Attribute {
            written_name,
            value: value.into(),
            rule: Some(format!("the stylesheet's `{selector}`").into()),
            ..sheet.clone()
        };
        for node in &mut graph.nodes {
            if selector.matches(node) && !node.attributes.has(&property) {
                node.attributes.insert(&property, attribute.clone());
            }
        }
    }
}

/// If every edge of a conditional node has no condition and is labelled with an outcome, the labels
/// become the conditions.
fn turn_outcome_labels_into_conditions(graph: &mut Graph) {
    let outcome_of = |attributes: &Attributes| {
        if attributes.has("condition") {
            return None;
        }
        let label = attributes.get("label")?;
        match aliases::status(&label::normalize(&label.value)) {
            Status::Custom(_) => None,
            status => {
                Some(Attribute { value: format!("outcome={status}").into(), ..label.clone() })
            }
        }
    };
    let mut qualifies = HashMap::new();
    for edge in &graph.edges {
        let is_diamond = || node_type::stated(&graph.nodes[edge.from]) == NodeType::Conditional;
        let all_so_far = qualifies.entry(edge.from).or_insert_with(is_diamond);
        *all_so_far = *all_so_far && outcome_of(&edge.attributes).is_some();
    }
    for edge in graph.edges.iter_mut().filter(|edge| qualifies.get(&edge.from) == Some(&true)) {
        if let Some(condition) = outcome_of(&edge.attributes) {
            edge.attributes.insert("condition", condition);
        }
    }
}
