//! A run's inputs, and the context that it starts with.

use std::collections::{BTreeMap, HashSet};

use super::aliases;
use super::template::{self, RenderMode, Templates};
use crate::model::{Context, DeclaredInput, Fault, Node, Pipeline, TemplateSource, Values};

pub(crate) type Inputs = BTreeMap<String, String>;

pub(crate) fn is_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_alphanumeric() || "_.-".contains(c))
}

/// Parses `pr, base=main, note='a, b'`. An entry that is not a name is treated as prose and
/// ignored.
pub(super) fn declared(mut list: &str) -> Vec<DeclaredInput> {
    let mut inputs = Vec::new();
    while !list.is_empty() {
        let (name, rest) = list.split_at(list.find(['=', ',', '\n']).unwrap_or(list.len()));
        let (default, rest) = match rest.strip_prefix('=').map(default_and_rest) {
            Some((default, rest)) => (Some(default.to_owned()), rest),
            None => (None, rest),
        };
        if is_name(name.trim()) {
            inputs.push(DeclaredInput { name: name.trim().to_owned(), default });
        }
        list = rest.trim_start_matches([',', '\n']);
    }
    inputs
}

fn default_and_rest(text: &str) -> (&str, &str) {
    let text = text.trim_start_matches(' ');
    let quoted =
        ['\'', '"'].into_iter().find_map(|quote| text.strip_prefix(quote)?.split_once(quote));
    let ends_entry = |(_, rest): &(&str, &str)| {
        rest.trim_start_matches(' ').chars().next().is_none_or(|c| ",\n".contains(c))
    };
    quoted.filter(ends_entry).unwrap_or_else(|| {
        let (default, rest) = text.split_at(text.find([',', '\n']).unwrap_or(text.len()));
        (default.trim(), rest)
    })
}

impl Pipeline {
    /// Each template of the graph and of its nodes, and how it is rendered.
    pub fn templates(&self) -> impl Iterator<Item = (&str, RenderMode)> {
        let of_nodes = self.nodes.iter().flat_map(Node::templates);
        of_nodes.chain(self.graph_templates.iter().map(with_mode))
    }

    /// Whether some node has a `set.KEY` attribute for `key`.
    pub fn assigns(&self, key: &str) -> bool {
        self.nodes.iter().flat_map(|node| &node.assignments).any(|(assigned, _)| assigned == key)
    }
}

impl Node {
    /// Each template of the node, and how it is rendered.
    pub fn templates(&self) -> impl Iterator<Item = (&str, RenderMode)> {
        self.template_sources.iter().map(with_mode)
    }
}

fn with_mode(source: &TemplateSource) -> (&str, RenderMode) {
    (&source.text, if source.is_command { RenderMode::Command } else { RenderMode::Text })
}

/// Each name that the pipeline uses, mapped to `true` if some use has no default.
fn uses(pipeline: &Pipeline) -> BTreeMap<String, bool> {
    // A default can give many nodes one long template.
    let templates: HashSet<_> = pipeline.templates().collect();
    let in_templates =
        templates.into_iter().flat_map(|(source, mode)| template::names_used(source, mode));
    let in_conditions = pipeline.condition_keys.iter().map(|key| {
        let is_input = pipeline.inputs.iter().any(|input| input.name == *key);
        (key.clone(), !(is_input && pipeline.assigns(key)))
    });
    let lists =
        pipeline.nodes.iter().filter_map(|node| Some((node.for_each.as_ref()?.key.clone(), true)));
    // A child pipeline may get the name from elsewhere, so its uses are never required.
    let in_children = pipeline.children.values().flat_map(uses).map(|(name, _)| (name, false));
    let in_conditions = in_conditions.chain(lists).chain(in_children);
    let mut uses = BTreeMap::new();
    for (name, needed) in in_templates.chain(in_conditions) {
        let key = aliases::context_key(&name);
        let name = ["inputs.", "graph."].iter().find_map(|prefix| key.strip_prefix(prefix));
        *uses.entry(name.unwrap_or(&key).to_owned()).or_default() |= needed;
    }
    uses
}

/// The required inputs that were not given.
pub(crate) fn missing(pipeline: &Pipeline, given: &Inputs) -> Vec<String> {
    let goal_is_itself =
        template::names_used(&pipeline.goal, RenderMode::Text).contains(&("goal".to_owned(), true));
    let has_value = |name: &str| {
        given.contains_key(name)
            || pipeline.inputs.iter().any(|input| input.name == name && input.default.is_some())
            || pipeline.variables.contains(name)
            || (name == "goal" && !goal_is_itself && !pipeline.goal.is_empty())
    };
    let mut missing: Vec<_> = pipeline.inputs.iter().map(|input| input.name.clone()).collect();
    missing.retain(|name| !has_value(name));
    if !missing.is_empty() {
        let uses = uses(pipeline);
        missing.retain(|name| uses.get(name) == Some(&true));
    }
    if goal_is_itself && !has_value("goal") && !missing.iter().any(|name| name == "goal") {
        missing.push("goal".to_owned());
    }
    missing
}

/// The context keys that the inputs set.
pub(crate) fn context_of(inputs: &Inputs) -> Values {
    let mut values = Values::new();
    for (name, value) in inputs {
        values.insert(name.clone(), value.as_str().into());
        values.insert(format!("inputs.{name}"), value.as_str().into());
        if name == "goal" {
            values.insert("graph.goal".to_owned(), value.as_str().into());
        }
    }
    values
}

/// The keys that a child pipeline sets on top of its parent's context. An input's default applies
/// only if the parent has no such key.
pub(crate) fn child_context(
    child: &Pipeline,
    parent: &Context,
    given: Values,
    placeholders: bool,
) -> Result<Values, Fault> {
    let mut values = attributes_of(child);
    let defaults = child.inputs.iter().filter(|input| parent.get(&input.name).is_none());
    values.extend(context_of(
        &defaults.filter_map(|it| Some((it.name.clone(), it.default.clone()?))).collect(),
    ));
    let has_goal = given.contains_key("goal");
    for (name, value) in given {
        values.insert(format!("inputs.{name}"), value.clone());
        values.insert(name, value);
    }
    if !has_goal && !child.goal.is_empty() {
        let mut context = parent.clone();
        context.extend(&values);
        values.insert(
            "goal".to_owned(),
            Templates::new(&context, placeholders).text(&child.goal)?.into(),
        );
    }
    let goal = values.get("goal").or(parent.get("goal")).cloned().unwrap_or_default();
    values.insert("graph.goal".to_owned(), goal);
    Ok(values)
}

fn attributes_of(pipeline: &Pipeline) -> Values {
    let mut values = Values::new();
    for (name, value) in &pipeline.attributes {
        values.insert(format!("graph.{name}"), value.as_str().into());
        if pipeline.variables.contains(name) {
            values.insert(aliases::context_key(name), value.as_str().into());
        }
    }
    values
}

/// The context that a run starts with: the graph's attributes, then the inputs or their defaults,
/// then the goal.
pub(crate) fn initial_context(
    pipeline: &Pipeline,
    given: &Inputs,
    placeholders: bool,
) -> Result<Values, Fault> {
    let mut values = attributes_of(pipeline);
    values.insert("goal".to_owned(), "".into());
    let mut inputs: Inputs = (pipeline.inputs.iter())
        .filter_map(|input| Some((input.name.clone(), input.default.clone()?)))
        .collect();
    inputs.extend(given.clone());
    values.extend(context_of(&inputs));
    // A default for the input `goal` is available to the graph's `goal` template. Only a given
    // input replaces the goal.
    if !given.contains_key("goal") && (!pipeline.goal.is_empty() || !inputs.contains_key("goal")) {
        let goal = Templates::new(&Context::from(&values), placeholders).text(&pipeline.goal)?;
        values.insert("graph.goal".to_owned(), goal.as_str().into());
        values.insert("goal".to_owned(), goal.into());
    }
    Ok(values)
}
