//! Gives each LLM step the parts of its named agent, and reads its prompt layers.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::graph::{Attribute, Attributes, Graph};
use super::{LintRule, SourceLoader, Transform, Unreadable, node_type};
use crate::model::{Finding, NodeType, text};

/// Each prompt layer's attribute, and the subfolder that is also searched for its file.
const LAYERS: [(&str, &str); 4] = [
    ("agent.role", "roles"),
    ("agent.persona", "personas"),
    ("agent.personality", "personalities"),
    ("agent.task", "tasks"),
];

/// As a layer, removes the agent's layer. In a tool allowlist, allows no tools.
pub(crate) const NONE: &str = "none";

/// The names that the configuration and the program define.
#[derive(Clone, Default)]
pub(crate) struct Catalog {
    pub providers: Vec<String>,
    /// Each agent, as the node attributes that it stands for.
    pub agents: BTreeMap<String, Vec<(&'static str, String)>>,
    pub tools: Vec<String>,
    pub mcp_servers: Vec<String>,
    pub cli_agents: Vec<String>,
    /// This field and those below it hold what a program registered through the library.
    pub types: Vec<String>,
    pub backends: Vec<String>,
    pub transforms: Vec<Transform>,
    pub lint_rules: Vec<LintRule>,
}

/// The tool of `server` that an allowlist entry names, or `*` for all its tools. `None` if the
/// entry is not for this MCP server.
pub(crate) fn tool_of_server<'a>(entry: &'a str, server: &str) -> Option<&'a str> {
    match entry.strip_prefix(server)? {
        "" => Some("*"),
        rest => rest.strip_prefix("__"),
    }
}

/// Copies each named agent's attributes to its nodes, and replaces each layer's name with its
/// content.
pub(super) fn apply(graph: &mut Graph, loader: &mut dyn SourceLoader, found: &mut Vec<Finding>) {
    let kinds = node_type::infer_all(graph, &loader.catalog().types);
    let steps = graph
        .nodes
        .iter_mut()
        .zip(kinds)
        .filter(|(_, kind)| matches!(kind, NodeType::Codergen | NodeType::FanIn));
    let mut contents = BTreeMap::new();
    for own in steps.map(|(node, _)| &mut node.attributes) {
        inherit(own, loader.catalog(), found);
        for (name, folder) in LAYERS {
            let Some(attribute) = own.get(name).cloned() else { continue };
            if attribute.value.trim() == NONE {
                own.insert(name, Attribute { value: "".into(), ..attribute });
                continue;
            }
            let key = (folder, attribute.value.clone());
            let file = attribute.value.trim().trim_start_matches('@');
            match contents.entry(key).or_insert_with(|| read(file, folder, loader)) {
                Ok(content) => own.insert(name, Attribute { value: content.clone(), ..attribute }),
                Err((message, fix)) => found.push(Finding {
                    fix: fix.clone(),
                    ..Finding::error("missing_file", attribute.value_span, &*message)
                }),
            }
        }
    }
}

fn inherit(own: &mut Attributes, catalog: &Catalog, found: &mut Vec<Finding>) {
    let Some(named) = own.get("agent").cloned() else { return };
    let (name, known) = (named.value.trim(), || catalog.agents.keys().map(String::as_str));
    let Some(parts) = catalog.agents.get(name) else {
        let fix = text::did_you_mean(name, known()).unwrap_or_else(|| {
            let known = known().collect::<Vec<_>>().join(", ");
            format!("describe it under `agents` in orchestra.yaml, or use one of: {known}")
        });
        let message = format!("there is no agent `{name}`");
        return found.push(Finding::error("unknown_agent", named.value_span, message).fix(fix));
    };
    for (part, value) in parts {
        if !own.has(part) {
            let (written_name, value) = ((*part).into(), value.as_str().into());
            own.insert(
                part,
                Attribute {
                    written_name,
                    value,
                    rule: Some(format!("the agent `{name}`").into()),
                    ..named.clone()
                },
            );
        }
    }
}

/// Reads a prompt layer. The error is a message and an optional fix.
fn read(
    name: &str,
    folder: &str,
    loader: &mut dyn SourceLoader,
) -> Result<Arc<str>, (String, Option<String>)> {
    let endings: &[_] = match name.rsplit_once('.') {
        Some((_, "yaml" | "yml" | "json")) => &[""],
        _ => &[".yml", ".yaml"],
    };
    let plain = endings.iter().map(|ending| format!("{name}{ending}"));
    let files: Vec<_> = plain.clone().chain(plain.map(|file| format!("{folder}/{file}"))).collect();
    let mut folders = Vec::new();
    for file in &files {
        match loader.layer(file) {
            Ok(content) => return Ok(content.into()),
            Err(Unreadable::Broken(why)) => {
                let fix = (!file.contains('/'))
                    .then(|| format!("if that file is something else, write `{folder}/{name}`"));
                return Err((why, fix));
            }
            Err(Unreadable::Missing { searched }) => folders = searched,
        }
    }
    let (files, folders) = (files.join(", "), folders.join(", "));
    let fix = format!("searched for {files} in {folders} and among the built-in files");
    Err((format!("cannot find the prompt layer `{name}`"), Some(fix)))
}
