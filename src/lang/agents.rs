//! Gives each LLM step the parts of its named agent, and reads its prompt layers.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::graph::{Attribute, Attributes, Graph};
use super::{LintRule, Surroundings, Transform, Unreadable, node_type};
use crate::model::{Finding, NodeKind, text};

/// Each layer's attribute, and the folder that a bare name is also sought in.
const LAYERS: [(&str, &str); 4] = [
    ("agent.role", "roles"),
    ("agent.persona", "personas"),
    ("agent.personality", "personalities"),
    ("agent.task", "tasks"),
];

/// For no layer where an agent has one, and in an allowlist for no tools at all.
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
    /// The rest are what the program has added.
    pub types: Vec<String>,
    pub backends: Vec<String>,
    pub transforms: Vec<Transform>,
    pub lint_rules: Vec<LintRule>,
}

/// What an entry of an allowlist asks of an MCP server: `None` for a tool of another kind or server,
/// and `*` for all that it has.
pub(crate) fn tool_of_server<'a>(entry: &'a str, server: &str) -> Option<&'a str> {
    match entry.strip_prefix(server)? {
        "" => Some("*"),
        rest => rest.strip_prefix("__"),
    }
}

/// Afterwards a layer's attribute holds its content, no longer its name.
pub(super) fn apply(graph: &mut Graph, outside: &mut dyn Surroundings, found: &mut Vec<Finding>) {
    let kinds = node_type::kinds(graph, &outside.catalog().types);
    let steps = graph
        .nodes
        .iter_mut()
        .zip(kinds)
        .filter(|(_, kind)| matches!(kind, NodeKind::Codergen | NodeKind::FanIn));
    let mut contents = BTreeMap::new();
    for own in steps.map(|(node, _)| &mut node.attributes) {
        inherit(own, outside.catalog(), found);
        for (name, folder) in LAYERS {
            let Some(attribute) = own.get(name).cloned() else { continue };
            if attribute.value.trim() == NONE {
                own.insert(name, Attribute { value: "".into(), ..attribute });
                continue;
            }
            let key = (folder, attribute.value.clone());
            let file = attribute.value.trim().trim_start_matches('@');
            match contents.entry(key).or_insert_with(|| read(file, folder, outside)) {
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

/// The content, or else a message and a fix.
fn read(
    name: &str,
    folder: &str,
    outside: &mut dyn Surroundings,
) -> Result<Arc<str>, (String, Option<String>)> {
    let endings: &[_] = match name.rsplit_once('.') {
        Some((_, "yaml" | "yml" | "json")) => &[""],
        _ => &[".yml", ".yaml"],
    };
    let plain = endings.iter().map(|ending| format!("{name}{ending}"));
    let files: Vec<_> = plain.clone().chain(plain.map(|file| format!("{folder}/{file}"))).collect();
    let mut folders = Vec::new();
    for file in &files {
        match outside.layer(file) {
            Ok(content) => return Ok(content.into()),
            Err(Unreadable::Broken(why)) => {
                let fix = (!file.contains('/'))
                    .then(|| format!("if that file is something else, write `{folder}/{name}`"));
                return Err((why, fix));
            }
            Err(Unreadable::Missing { sought }) => folders = sought,
        }
    }
    let (files, folders) = (files.join(", "), folders.join(", "));
    let fix = format!("it was sought as {files}; in {folders} and among the built-in files");
    Err((format!("cannot find the prompt layer `{name}`"), Some(fix)))
}
