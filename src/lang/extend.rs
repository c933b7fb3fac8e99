//! The public API for custom transforms and lint rules.

use std::sync::{Arc, PoisonError};

use super::aliases::{self, Namespace};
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
    /// A problem that stops the pipeline from running.
    pub fn error(message: impl Into<String>) -> Self {
        Self { severity: Severity::Error, node: None, message: message.into(), fix: None }
    }

    pub fn warning(message: impl Into<String>) -> Self {
        Self { severity: Severity::Warning, ..Self::error(message) }
    }

    /// Attaches the problem to a node instead of the graph.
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

fn set(own: &mut Attributes, namespace: Namespace, (name, value): (&str, &str), span: Span) {
    let attribute = Attribute {
        rule: Some("a transform".into()),
        written_name: name.into(),
        value: value.into(),
        name_span: span,
        value_span: span,
    };
    own.add(namespace, &[attribute]);
}

impl Graph {
    fn node(&self, id: &str) -> Option<&GraphNode> {
        self.nodes.iter().find(|node| node.id.as_str() == id)
    }

    /// Records that the program reads this attribute, so that no lint reports it as a typo. Returns
    /// Orchestra's name for it.
    fn consult<'a>(&self, namespace: Namespace, name: &'a str) -> &'a str {
        let mut consulted = self.consulted.lock().unwrap_or_else(PoisonError::into_inner);
        consulted.insert((namespace, name.to_owned()));
        aliases::resolve(namespace, name)
    }

    pub(super) fn was_consulted(&self, namespace: Namespace, name: &str) -> bool {
        let consulted = self.consulted.lock().unwrap_or_else(PoisonError::into_inner);
        consulted.contains(&(namespace, name.to_owned()))
    }

    /// One of the graph's own attributes.
    pub fn attribute(&self, name: &str) -> Option<&str> {
        self.attributes.text(self.consult(Namespace::GraphAttribute, name))
    }

    pub fn set_attribute(&mut self, name: &str, value: &str) {
        set(&mut self.attributes, Namespace::GraphAttribute, (name, value), self.span);
    }

    /// The ids of the nodes, in file order.
    pub fn node_ids(&self) -> Vec<String> {
        self.nodes.iter().map(|node| node.id.to_string()).collect()
    }

    pub fn node_attribute(&self, id: &str, name: &str) -> Option<&str> {
        self.node(id)?.attributes.text(self.consult(Namespace::NodeAttribute, name))
    }

    /// Sets a node's attribute, and creates the node if it does not exist.
    pub fn set_node_attribute(&mut self, id: &str, name: &str, value: &str) {
        let at = self.index_of_or_create(id);
        let node = &mut self.nodes[at];
        node.has_statement = true;
        set(&mut node.attributes, Namespace::NodeAttribute, (name, value), node.span);
    }

    /// The ids at the two ends of each edge, in file order.
    pub fn edges(&self) -> Vec<(String, String)> {
        let id = |at: usize| self.nodes[at].id.to_string();
        self.edges.iter().map(|edge| (id(edge.from), id(edge.to))).collect()
    }

    /// An attribute of the edge at this index in [`Self::edges`].
    pub fn edge_attribute(&self, index: usize, name: &str) -> Option<&str> {
        self.edges.get(index)?.attributes.text(self.consult(Namespace::EdgeAttribute, name))
    }

    pub fn add_edge(&mut self, from: &str, to: &str, attributes: &[(&str, &str)]) {
        let (from, to, span) =
            (self.index_of_or_create(from), self.index_of_or_create(to), self.span);
        let mut own = Attributes::default();
        for &pair in attributes {
            set(&mut own, Namespace::EdgeAttribute, pair, span);
        }
        self.edges.push(GraphEdge { from, to, span, attributes: own });
    }

    /// Removes every edge from `from` to `to`.
    pub fn remove_edges(&mut self, from: &str, to: &str) {
        let id = |at: usize| self.nodes[at].id.as_str();
        self.edges.retain(|edge| (id(edge.from), id(edge.to)) != (from, to));
    }

    fn index_of_or_create(&mut self, id: &str) -> usize {
        self.nodes.iter().position(|node| node.id.as_str() == id).unwrap_or_else(|| {
            self.nodes.push(GraphNode {
                id: id.into(),
                span: self.span,
                has_statement: false,
                attributes: Attributes::default(),
                subgraph_classes: Vec::new(),
                cluster: None,
            });
            self.nodes.len() - 1
        })
    }
}
