//! A DOT graph as it was written: attributes are still text, and each knows its place.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::aliases::{self, Family};
use crate::model::{Appearance, Cluster, Finding, NodeId, NodeLook, Span};

/// Of all nodes together, since each gets a copy of its defaults and of the files that it names.
const MAX_WEIGHT: usize = 1024 * 1024 * 1024;

pub(super) fn check_weight(total: usize, span: Span) -> Result<(), Finding> {
    if total <= MAX_WEIGHT {
        return Ok(());
    }
    let message = "the nodes come to more than 1 GiB, each with its defaults and its files";
    Err(Finding::error("limit", span, message)
        .fix("give long texts and defaults to fewer nodes, or run one node with `for_each`"))
}

/// A pipeline as it was written, with every attribute as text.
#[derive(Debug, Default)]
pub struct Graph {
    pub(crate) name: String,
    pub(crate) span: Span,
    pub(crate) attributes: Attributes,
    pub(crate) nodes: Vec<GraphNode>,
    pub(crate) edges: Vec<GraphEdge>,
    pub(crate) clusters: Vec<Cluster>,
}

impl Graph {
    pub(super) fn check_weight(&self) -> Result<(), Finding> {
        let mut total = 0;
        self.nodes.iter().try_for_each(|node| {
            total += node.attributes.weight();
            check_weight(total, node.span)
        })
    }

    pub(super) fn appearance(&self) -> Appearance {
        let nodes = self.nodes.iter().map(|node| {
            let value = |name| node.attributes.get(name).map(|it| it.value.clone());
            NodeLook { label: value("label"), shape: value("shape"), cluster: node.cluster }
        });
        let direction = self.attributes.text("rankdir").unwrap_or_default().trim();
        Appearance {
            is_sideways: direction.eq_ignore_ascii_case("LR"),
            nodes: nodes.collect(),
            clusters: self.clusters.clone(),
        }
    }
}

#[derive(Debug)]
pub(crate) struct GraphNode {
    pub id: NodeId,
    /// Its first own statement, or else the first edge to name it.
    pub span: Span,
    pub has_statement: bool,
    pub attributes: Attributes,
    /// From the labels of the subgraphs that hold it.
    pub subgraph_classes: Vec<String>,
    /// A position in [`Graph::clusters`].
    pub cluster: Option<usize>,
}

#[derive(Debug)]
pub(crate) struct GraphEdge {
    /// Positions in [`Graph::nodes`].
    pub from: usize,
    pub to: usize,
    pub span: Span,
    pub attributes: Attributes,
}

#[derive(Clone, Debug)]
pub(crate) struct Attribute {
    /// Before aliases were resolved.
    pub written_name: Arc<str>,
    pub value: Arc<str>,
    pub name_span: Span,
    pub value_span: Span,
    /// What gave it to the node, if the node did not say it itself.
    pub rule: Option<Arc<str>>,
}

/// Shared until changed, because defaults are copied to every node and edge.
#[derive(Clone, Debug, Default)]
pub(crate) struct Attributes {
    by_name: Arc<BTreeMap<Arc<str>, Attribute>>,
    weight: usize,
}

impl Attributes {
    /// An empty value is no value, as in Graphviz.
    pub fn get(&self, name: &str) -> Option<&Attribute> {
        self.by_name.get(name).filter(|attribute| !attribute.value.trim().is_empty())
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.get(name).map(|attribute| &*attribute.value)
    }

    pub fn has(&self, name: &str) -> bool {
        self.get(name).is_some()
    }

    pub fn insert(&mut self, name: &str, attribute: Attribute) {
        let weigh = |it: &Attribute| size_of::<Attribute>() + name.len() + it.value.len();
        self.weight += weigh(&attribute);
        let replaced = Arc::make_mut(&mut self.by_name).insert(name.into(), attribute);
        self.weight -= replaced.as_ref().map_or(0, weigh);
    }

    /// About the bytes of a copy that shares nothing.
    pub fn weight(&self) -> usize {
        self.weight
    }

    /// Adds attributes under Orchestra's names for them.
    pub fn add(&mut self, family: Family, written: &[Attribute]) {
        for attribute in written {
            self.insert(aliases::resolve(family, &attribute.written_name), attribute.clone());
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &Attribute)> {
        self.by_name.iter().map(|(name, attribute)| (&**name, attribute))
    }
}

impl GraphNode {
    pub fn shape(&self) -> &str {
        self.attributes.text("shape").map_or("box", str::trim)
    }

    pub fn classes(&self) -> impl Iterator<Item = &str> {
        let own = self.attributes.text("class").unwrap_or_default().split([',', ' ']);
        own.chain(self.subgraph_classes.iter().map(String::as_str))
    }
}
