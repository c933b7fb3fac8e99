//! `for_each`: validates the list, and starts a scope for each of its items.

use std::collections::HashMap;

use async_trait::async_trait;
use petgraph::algo::toposort;
use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::visit::Topo;
use serde_json::Value;

use super::fan_out;
use crate::agent::StepError;
use crate::env::{Step, StepHandler};
use crate::model::{FanOutKind, Fault, FaultKind, Member, StepResult, Values, text, value_text};

pub(super) struct ItemsHandler;

#[async_trait]
impl StepHandler for ItemsHandler {
    async fn run(&self, step: &Step<'_>) -> Result<StepResult, StepError> {
        if let Some(result) = &step.pending.joined {
            return Ok(result.clone());
        }
        let members = members(step).map_err(|why| Fault::error(FaultKind::ForEach, why))?;
        let in_turn = step.node.group.max_parallel.map_or(!step.node.distributes(), |it| it == 1);
        Err(fan_out(step, FanOutKind::Items { in_turn }, members))
    }
}

/// The list that the node's `for_each` names.
fn items(step: &Step) -> Result<Vec<Value>, String> {
    let for_each = step.node.for_each.as_ref().ok_or("the node has no `for_each`")?;
    let key = &for_each.key;
    let found = step.pending.scope_data.context.get(key);
    // An input or a command's output is text, which may hold a JSON list.
    let parsed = found.and_then(Value::as_str).and_then(|text| serde_json::from_str(text).ok());
    let items = match parsed.or(found.cloned()) {
        Some(Value::Array(items)) => items,
        _ if step.env().uses_placeholders() => vec!["<item>".into()],
        Some(other) => {
            let value = text::one_line(&other.to_string(), 80);
            return Err(format!("`{key}` is not a list: {value}"));
        }
        None => return Err(format!("`{key}` is not set")),
    };
    let max_items = for_each.max_items;
    if items.len() > max_items as usize {
        return Err(format!("`{key}` has {} items, and `max_items` is {max_items}", items.len()));
    }
    Ok(items)
}

fn explicit_id(item: &Value) -> Option<String> {
    let id = item.get("id").filter(|id| !id.is_null())?;
    Some(value_text(id).into_owned())
}

fn members(step: &Step) -> Result<Vec<Member>, String> {
    let items = items(step)?;
    let mut index_by_id = HashMap::new();
    for (index, item) in items.iter().enumerate() {
        if let Some(id) = explicit_id(item)
            && index_by_id.insert(id.clone(), index).is_some()
        {
            return Err(format!("two items have the id `{id}`"));
        }
    }
    let mut members = Vec::new();
    for (index, item) in items.into_iter().enumerate() {
        let id = explicit_id(&item).unwrap_or_else(|| index.to_string());
        if index_by_id.get(&id).is_some_and(|&other| other != index) {
            return Err(format!(
                "two items have the id `{id}`, because an item with no id is named by its index; \
                 give every item an id, or none"
            ));
        }
        let dependencies = match &item["depends_on"] {
            Value::Array(ids) => ids.as_slice(),
            Value::Null => &[],
            one => std::slice::from_ref(one),
        };
        let mut after = Vec::new();
        for dependency in dependencies.iter().map(value_text) {
            let Some(&other) = index_by_id.get(&*dependency) else {
                return Err(format!("`{id}` depends on `{dependency}`, which is no item's id"));
            };
            after.push(other);
        }
        let context =
            Values::from([("item".to_owned(), item), ("item_index".to_owned(), index.into())]);
        members.push(Member { id, entry: step.node.id.clone(), edge: None, context, after });
    }
    check_no_cycle(&members)?;
    Ok(members)
}

/// The error names every item that could never start: those in a cycle, and those that wait for one.
fn check_no_cycle(members: &[Member]) -> Result<(), String> {
    let mut graph = DiGraph::<(), ()>::new();
    for _ in members {
        graph.add_node(());
    }
    for (index, member) in members.iter().enumerate() {
        for &dependency in &member.after {
            graph.add_edge(NodeIndex::new(dependency), NodeIndex::new(index), ());
        }
    }
    if toposort(&graph, None).is_ok() {
        return Ok(());
    }
    let mut blocked: Vec<_> = members.iter().map(|member| Some(member.id.as_str())).collect();
    let mut startable = Topo::new(&graph);
    while let Some(node) = startable.next(&graph) {
        blocked[node.index()] = None;
    }
    let blocked: Vec<_> = blocked.into_iter().flatten().collect();
    Err(format!("there is a cycle among {}", text::one_line(&blocked.join(", "), 200)))
}
