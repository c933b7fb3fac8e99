//! Gives the pieces of a DOT file their meaning: scopes, defaults, chains and classes.

use std::collections::{HashMap, HashSet};

use super::RULE;
use super::syntax::{Header, Piece};
use crate::lang::aliases::Family;
use crate::lang::graph::{self, Attribute, Attributes, Graph, GraphEdge, GraphNode};
use crate::model::{Cluster, Finding, NodeId, Span};

const MAX_NODES: usize = 100_000;
const MAX_EDGES: usize = 1_000_000;
const MAX_NESTING: usize = 100;

pub(super) struct Builder {
    graph: Graph,
    strict: bool,
    positions: HashMap<NodeId, usize>,
    /// Whether each node has been given attributes of its own.
    customised: Vec<bool>,
    /// Only for a strict graph, where a repeated edge is the same edge.
    joined: HashMap<(usize, usize), usize>,
    /// Of all the nodes' attributes.
    weight: usize,
    /// The innermost open `{`.
    scope: Scope,
    outer: Vec<Scope>,
    open: bool,
}

#[derive(Default)]
struct Scope {
    opened_at: Span,
    name: Option<String>,
    /// The innermost cluster that it is, or is in.
    cluster: Option<usize>,
    /// The settings of its named subgraphs, which may be opened again.
    closed: HashMap<String, Scope>,
    attributes: Attributes,
    node_defaults: Attributes,
    edge_defaults: Attributes,
    members: Vec<(usize, Span)>,
    /// The nodes whose first statement stands in here.
    created: Vec<usize>,
    /// The statement being read: one operand, or a chain of them.
    operands: Vec<Operand>,
    open_arrow: Option<Span>,
}

struct Operand {
    nodes: Vec<(usize, Span)>,
    /// For a subgraph, the nodes that it created.
    subgraph: Option<Vec<usize>>,
}

impl Builder {
    pub fn new(header: Header) -> Self {
        Self {
            graph: Graph { name: header.name, span: header.span, ..Graph::default() },
            strict: header.strict,
            positions: HashMap::new(),
            customised: Vec::new(),
            joined: HashMap::new(),
            weight: 0,
            scope: Scope { opened_at: header.span, ..Scope::default() },
            outer: Vec::new(),
            open: true,
        }
    }

    pub fn is_open(&self) -> bool {
        self.open
    }

    pub fn finish(self) -> Graph {
        Graph { attributes: self.scope.attributes, ..self.graph }
    }

    pub fn take(&mut self, piece: Piece, span: Span) -> Result<(), Finding> {
        let continues = self.scope.open_arrow.is_some();
        match piece {
            Piece::UndirectedLine => {
                return Err(
                    Finding::error(RULE, span, "`--` is an undirected edge").fix("write `->`")
                );
            }
            Piece::End => {
                return Err(Finding::error(
                    RULE,
                    self.scope.opened_at,
                    "this graph is never closed",
                )
                .fix("add the missing `}`"));
            }
            Piece::Arrow | Piece::Attributes(_) if self.scope.operands.is_empty() => {
                return Err(Finding::error(RULE, span, "expected a node before this"));
            }
            Piece::Arrow if !continues => self.scope.open_arrow = Some(span),
            Piece::Attributes(attributes) => self.end_statement(&attributes)?,
            Piece::Nodes(ids) => {
                self.begin_operand()?;
                let nodes = ids.iter().map(|(id, span)| self.mention(id, *span));
                let nodes = nodes.collect::<Result<_, _>>()?;
                self.scope.operands.push(Operand { nodes, subgraph: None });
            }
            Piece::Open(name) => {
                self.begin_operand()?;
                self.open_scope(name, span)?;
            }
            Piece::Close => {
                self.end_statement(&[])?;
                self.close_scope();
            }
            Piece::Defaults(family, attributes) => {
                self.end_statement(&[])?;
                let target = match family {
                    Family::NodeAttribute => &mut self.scope.node_defaults,
                    Family::EdgeAttribute => &mut self.scope.edge_defaults,
                    _ => &mut self.scope.attributes,
                };
                target.add(family, &attributes);
            }
            Piece::Separator | Piece::Arrow => self.end_statement(&[])?,
        }
        Ok(())
    }

    /// An operand that follows no arrow starts a new statement.
    fn begin_operand(&mut self) -> Result<(), Finding> {
        match self.scope.open_arrow.take() {
            Some(_) => Ok(()),
            None => self.end_statement(&[]),
        }
    }

    fn mention(&mut self, id: &str, span: Span) -> Result<(usize, Span), Finding> {
        let position = match self.positions.get(id) {
            Some(&position) => position,
            None if self.graph.nodes.len() == MAX_NODES => {
                return Err(too_many(span, "100,000 nodes"));
            }
            None => {
                self.weight += self.scope.node_defaults.weight();
                graph::check_weight(self.weight, span)?;
                let id = NodeId::from(id);
                self.positions.insert(id.clone(), self.graph.nodes.len());
                self.customised.push(false);
                self.graph.nodes.push(GraphNode {
                    id,
                    span,
                    has_statement: false,
                    attributes: self.scope.node_defaults.clone(),
                    subgraph_classes: Vec::new(),
                    cluster: self.scope.cluster,
                });
                self.graph.nodes.len() - 1
            }
        };
        if !self.outer.is_empty() {
            let node = &mut self.graph.nodes[position];
            node.cluster = node.cluster.or(self.scope.cluster);
            self.scope.members.push((position, span));
        }
        Ok((position, span))
    }

    fn open_scope(&mut self, name: Option<String>, span: Span) -> Result<(), Finding> {
        if self.outer.len() == MAX_NESTING {
            return Err(too_many(span, "100 levels of nesting"));
        }
        let earlier = name.as_ref().and_then(|name| self.scope.closed.remove(name));
        let mut cluster = self.scope.cluster;
        if earlier.is_none() && name.as_ref().is_some_and(|name| name.starts_with("cluster")) {
            self.graph.clusters.push(Cluster { label: String::new(), parent: cluster });
            cluster = Some(self.graph.clusters.len() - 1);
        }
        let settings = earlier.unwrap_or_else(|| Scope {
            cluster,
            node_defaults: self.scope.node_defaults.clone(),
            edge_defaults: self.scope.edge_defaults.clone(),
            ..Scope::default()
        });
        let inner = Scope { opened_at: span, name, ..settings };
        self.outer.push(std::mem::replace(&mut self.scope, inner));
        Ok(())
    }

    fn close_scope(&mut self) {
        let Some(outer) = self.outer.pop() else {
            self.open = false;
            return;
        };
        let mut inner = std::mem::replace(&mut self.scope, outer);
        let (mut members, created) =
            (std::mem::take(&mut inner.members), std::mem::take(&mut inner.created));
        let mut seen = HashSet::new();
        members.retain(|(node, _)| seen.insert(*node));
        if let Some(cluster) = inner.cluster.filter(|_| inner.cluster != self.scope.cluster) {
            inner
                .attributes
                .text("label")
                .unwrap_or_default()
                .clone_into(&mut self.graph.clusters[cluster].label);
        }
        if let Some(class) = inner.attributes.text("label").map(class_of) {
            for (node, _) in &members {
                self.graph.nodes[*node].subgraph_classes.push(class.clone());
            }
        }
        if !self.outer.is_empty() {
            self.scope.members.extend(&members);
            self.scope.created.extend(&created);
        }
        self.scope.operands.push(Operand { nodes: members, subgraph: Some(created) });
        if let Some(name) = inner.name.take() {
            self.scope.closed.insert(name, inner);
        }
    }

    fn end_statement(&mut self, attributes: &[Attribute]) -> Result<(), Finding> {
        if let Some(arrow) = self.scope.open_arrow {
            return Err(Finding::error(RULE, arrow, "expected a node after `->`"));
        }
        match std::mem::take(&mut self.scope.operands).as_slice() {
            [Operand { nodes, subgraph: None }] => {
                nodes.iter().try_for_each(|&(node, span)| self.declare(node, span, attributes))
            }
            [] | [_] => Ok(()),
            chain => self.connect(chain, attributes),
        }
    }

    fn declare(
        &mut self,
        position: usize,
        span: Span,
        attributes: &[Attribute],
    ) -> Result<(), Finding> {
        let node = &mut self.graph.nodes[position];
        self.weight -= node.attributes.weight();
        if !node.has_statement {
            node.has_statement = true;
            node.cluster = self.scope.cluster.or(node.cluster);
            node.span = span;
            node.attributes = self.scope.node_defaults.clone();
            self.scope.created.push(position);
        }
        node.attributes.add(Family::NodeAttribute, attributes);
        self.customised[position] |= !attributes.is_empty();
        self.weight += node.attributes.weight();
        graph::check_weight(self.weight, span)
    }

    fn connect(&mut self, chain: &[Operand], own: &[Attribute]) -> Result<(), Finding> {
        // In `a -> {b c}` the bare names are ends of edges, not statements of their own.
        for &node in chain.iter().filter_map(|operand| operand.subgraph.as_ref()).flatten() {
            self.graph.nodes[node].has_statement = self.customised[node];
        }
        let mut attributes = self.scope.edge_defaults.clone();
        attributes.add(Family::EdgeAttribute, own);
        for (tails, heads) in chain.iter().zip(&chain[1..]) {
            for &(from, _) in &tails.nodes {
                for &(to, span) in &heads.nodes {
                    let next = self.graph.edges.len();
                    let position = if self.strict {
                        *self.joined.entry((from, to)).or_insert(next)
                    } else {
                        next
                    };
                    if let Some(repeated) = self.graph.edges.get_mut(position) {
                        repeated.attributes.add(Family::EdgeAttribute, own);
                    } else if next == MAX_EDGES {
                        return Err(too_many(span, "1,000,000 edges"));
                    } else {
                        let attributes = attributes.clone();
                        self.graph.edges.push(GraphEdge { from, to, span, attributes });
                    }
                }
            }
        }
        Ok(())
    }
}

fn too_many(span: Span, limit: &str) -> Finding {
    Finding::error("limit", span, format!("a pipeline may have at most {limit}"))
        .fix("split it into smaller pipelines")
}

/// `Loop A` gives `loop-a`.
fn class_of(label: &str) -> String {
    let hyphenated = label.trim().to_lowercase().replace(' ', "-");
    hyphenated.chars().filter(|&c| c.is_alphanumeric() || c == '-').collect()
}
