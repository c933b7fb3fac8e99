//! A DOT graph as it was written. Attributes are still text, and each has its source span.

use std::collections::{BTreeMap, HashSet};
use std::sync::{Arc, Mutex};

use super::aliases::{self, Namespace};
use crate::model::{Appearance, NodeAppearance, NodeId, Span, SubgraphCluster};

/// A pipeline as it was written, with every attribute as text.
#[derive(Debug, Default)]
pub struct Graph {
    pub(crate) name: String,
    pub(crate) span: Span,
    pub(crate) attributes: Attributes,
    pub(crate) nodes: Vec<GraphNode>,
    pub(crate) edges: Vec<GraphEdge>,
    pub(crate) clusters: Vec<SubgraphCluster>,
    /// The attributes of all subgraphs together, for the lints.
    pub(crate) subgraph_attributes: Attributes,
    /// The attributes that a program's transforms and lint rules have asked for.
    pub(crate) consulted: Mutex<HashSet<(Namespace, String)>>,
}

impl Graph {
    pub(super) fn weight_of_nodes(&self) -> usize {
        self.nodes.iter().map(|node| node.attributes.weight()).sum()
    }

    pub(super) fn appearance(&self) -> Appearance {
        let nodes = self.nodes.iter().map(|node| {
            let value = |name| node.attributes.get(name).map(|it| it.value.clone());
            NodeAppearance { label: value("label"), shape: value("shape"), cluster: node.cluster }
        });
        let direction = self.attributes.text("rankdir").unwrap_or_default().trim();
        Appearance {
            is_left_to_right: direction.eq_ignore_ascii_case("LR"),
            nodes: nodes.collect(),
            clusters: self.clusters.clone(),
        }
    }
}

#[derive(Debug)]
pub(crate) struct GraphNode {
    pub id: NodeId,
    /// The span of the node's first statement, or else of the first edge that names it.
    pub span: Span,
    pub has_statement: bool,
    pub attributes: Attributes,
    /// The classes derived from the labels of the subgraphs that contain the node.
    pub subgraph_classes: Vec<String>,
    /// An index into [`Graph::clusters`].
    pub cluster: Option<usize>,
}

#[derive(Debug)]
pub(crate) struct GraphEdge {
    /// `from` and `to` are indexes into [`Graph::nodes`].
    pub from: usize,
    pub to: usize,
    pub span: Span,
    pub attributes: Attributes,
}

#[derive(Clone, Debug)]
pub(crate) struct Attribute {
    /// The name before aliases were resolved.
    pub written_name: Arc<str>,
    pub value: Arc<str>,
    pub name_span: Span,
    pub value_span: Span,
    /// What set the attribute, such as a stylesheet rule. `None` if the author wrote it.
    pub rule: Option<Arc<str>>,
}

/// A copy-on-write map of attributes, because defaults are copied to every node and edge.
#[derive(Clone, Debug, Default)]
pub(crate) struct Attributes {
    by_name: Arc<BTreeMap<Arc<str>, Attribute>>,
    weight: usize,
}

impl Attributes {
    /// An empty value counts as unset, as in Graphviz.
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
        // These attributes are parsed into trees, which take far more memory than their text.
        let is_parsed = matches!(name, "condition" | "manager.stop_condition" | "output_schema");
        let factor = if is_parsed { 16 } else { 1 };
        let weigh = |it: &Attribute| size_of::<Attribute>() + name.len() + it.value.len() * factor;
        self.weight += weigh(&attribute);
        let replaced = Arc::make_mut(&mut self.by_name).insert(name.into(), attribute);
        self.weight -= replaced.as_ref().map_or(0, weigh);
    }

    pub fn count(&self) -> usize {
        self.by_name.len()
    }

    /// The approximate size in bytes of an unshared copy.
    pub fn weight(&self) -> usize {
        self.weight
    }

    /// Adds attributes under Orchestra's names for them.
    pub fn add(&mut self, namespace: Namespace, written: &[Attribute]) {
        for attribute in written {
            self.insert(aliases::resolve(namespace, &attribute.written_name), attribute.clone());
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
