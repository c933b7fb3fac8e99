//! What a program's own transforms and lint rules see of a pipeline.

use std::sync::Arc;

use super::aliases::{self, Family};
use super::graph::{Attribute, Attributes, Graph, GraphEdge, GraphNode};
use crate::model::{Finding, Severity, Span};

pub(crate) type Transform = Arc<dyn Fn(&mut Graph) + Send + Sync>;
pub(crate) type LintRule = (&'static str, Arc<dyn Fn(&Graph) -> Vec<Problem> + Send + Sync>);

/// What a lint rule has found.
pub struct Problem {
    severity: Severity,
    node: Option<String>,
    message: String,
    fix: Option<String>,
}

impl Problem {
    /// One that keeps the pipeline from running.
    pub fn error(message: impl Into<String>) -> Self {
        Self { severity: Severity::Error, node: None, message: message.into(), fix: None }
    }

    pub fn warning(message: impl Into<String>) -> Self {
        Self { severity: Severity::Warning, ..Self::error(message) }
    }

    /// Points at a node, in place of the graph.
    #[must_use]
    pub fn at(self, node: impl Into<String>) -> Self {
        Self { node: Some(node.into()), ..self }
    }

    #[must_use]
    pub fn fix(self, fix: impl Into<String>) -> Self {
        Self { fix: Some(fix.into()), ..self }
    }

    pub(super) fn finding(self, rule: &'static str, graph: &Graph) -> Finding {
        let span = self.node.and_then(|id| graph.node(&id)).map_or(graph.span, |node| node.span);
        Finding { span, severity: self.severity, rule, message: self.message, fix: self.fix }
    }
}

fn set(own: &mut Attributes, family: Family, (name, value): (&str, &str), span: Span) {
    let attribute = Attribute {
        rule: Some("a transform".into()),
        written_name: name.into(),
        value: value.into(),
        name_span: span,
        value_span: span,
    };
    own.add(family, &[attribute]);
}

impl Graph {
    fn node(&self, id: &str) -> Option<&GraphNode> {
        self.nodes.iter().find(|node| node.id.as_str() == id)
    }

    /// One of the graph's own attributes.
    pub fn attribute(&self, name: &str) -> Option<&str> {
        self.attributes.text(aliases::resolve(Family::GraphAttribute, name))
    }

    pub fn set_attribute(&mut self, name: &str, value: &str) {
        set(&mut self.attributes, Family::GraphAttribute, (name, value), self.span);
    }

    /// In file order.
    pub fn node_ids(&self) -> Vec<String> {
        self.nodes.iter().map(|node| node.id.to_string()).collect()
    }

    pub fn node_attribute(&self, id: &str, name: &str) -> Option<&str> {
        self.node(id)?.attributes.text(aliases::resolve(Family::NodeAttribute, name))
    }

    /// Makes the node if there is none with this id.
    pub fn set_node_attribute(&mut self, id: &str, name: &str, value: &str) {
        let at = self.place_of(id);
        let node = &mut self.nodes[at];
        node.has_statement = true;
        set(&mut node.attributes, Family::NodeAttribute, (name, value), node.span);
    }

    /// The ids at the two ends of each edge, in file order.
    pub fn edges(&self) -> Vec<(String, String)> {
        let id = |at: usize| self.nodes[at].id.to_string();
        self.edges.iter().map(|edge| (id(edge.from), id(edge.to))).collect()
    }

    /// An attribute of the edge at this place in [`Self::edges`].
    pub fn edge_attribute(&self, place: usize, name: &str) -> Option<&str> {
        self.edges.get(place)?.attributes.text(name)
    }

    pub fn add_edge(&mut self, from: &str, to: &str, attributes: &[(&str, &str)]) {
        let (from, to, span) = (self.place_of(from), self.place_of(to), self.span);
        let mut own = Attributes::default();
        attributes.iter().for_each(|&pair| set(&mut own, Family::EdgeAttribute, pair, span));
        self.edges.push(GraphEdge { from, to, span, attributes: own });
    }

    /// Removes every edge from the one node to the other.
    pub fn remove_edges(&mut self, from: &str, to: &str) {
        let id = |at: usize| self.nodes[at].id.as_str();
        self.edges.retain(|edge| (id(edge.from), id(edge.to)) != (from, to));
    }

    fn place_of(&mut self, id: &str) -> usize {
        self.nodes.iter().position(|node| node.id.as_str() == id).unwrap_or_else(|| {
            let (id, span, (attributes, subgraph_classes)) =
                (id.into(), self.span, Default::default());
            self.nodes.push(GraphNode {
                id,
                span,
                has_statement: false,
                attributes,
                subgraph_classes,
                cluster: None,
            });
            self.nodes.len() - 1
        })
    }
}
