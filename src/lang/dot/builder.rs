//! Builds a graph from DOT's syntax elements, applying subgraphs, defaults, edge chains and
//! classes.

use std::collections::{HashMap, HashSet};

use super::syntax::{Element, Header};
use super::{MAX_ATTRIBUTES, RULE};
use crate::lang::aliases::Namespace;
use crate::lang::graph::{Attribute, Attributes, Graph, GraphEdge, GraphNode};
use crate::lang::quota::{self, Quota};
use crate::model::{Finding, NodeId, Span, SubgraphCluster};

const MAX_NESTING: usize = 100;
const MAX_CHAIN: usize = 100_000;
/// Roughly the memory of a map of attributes, besides its entries.
const MAP_BYTES: usize = 512;

pub(super) struct GraphQuotas<'a> {
    pub nodes: &'a mut Quota,
    pub edges: &'a mut Quota,
    /// Charged for each copy, even one that replaces another, so that the quota limits time as well
    /// as memory.
    pub bytes: &'a mut Quota,
}

pub(super) struct GraphBuilder<'a> {
    graph: Graph,
    strict: bool,
    positions: HashMap<NodeId, usize>,
    /// Whether each node has been given attributes of its own.
    customised: Vec<bool>,
    /// The index of each edge by its ends. Used only in a strict graph, where a repeated edge is
    /// the same edge.
    joined: HashMap<(usize, usize), usize>,
    quotas: GraphQuotas<'a>,
    /// The innermost open `{`.
    block: Block,
    outer: Vec<Block>,
    open: bool,
}

#[derive(Default)]
struct Block {
    opened_at: Span,
    name: Option<String>,
    /// The innermost cluster that is or contains this block.
    cluster: Option<usize>,
    /// The closed named subgraphs of this block, which may be opened again.
    closed: HashMap<String, Block>,
    attributes: Attributes,
    node_defaults: Attributes,
    edge_defaults: Attributes,
    members: Vec<(usize, Span)>,
    /// The nodes whose first statement is inside this block.
    created: Vec<usize>,
    /// The statement being read: one group of nodes, or a chain of groups joined by arrows.
    groups: Vec<NodeGroup>,
    open_arrow: Option<Span>,
}

struct NodeGroup {
    nodes: Vec<(usize, Span)>,
    /// For a subgraph, the nodes that it created.
    subgraph: Option<Vec<usize>>,
}

impl<'a> GraphBuilder<'a> {
    pub fn new(header: Header, quotas: GraphQuotas<'a>) -> Self {
        Self {
            graph: Graph { name: header.name, span: header.span, ..Graph::default() },
            strict: header.strict,
            positions: HashMap::new(),
            customised: Vec::new(),
            joined: HashMap::new(),
            quotas,
            block: Block { opened_at: header.span, ..Block::default() },
            outer: Vec::new(),
            open: true,
        }
    }

    pub fn is_open(&self) -> bool {
        self.open
    }

    pub fn finish(self) -> Graph {
        Graph { attributes: self.block.attributes, ..self.graph }
    }

    pub fn take(&mut self, element: Element, span: Span) -> Result<(), Finding> {
        let continues = self.block.open_arrow.is_some();
        match element {
            Element::UndirectedLine => {
                return Err(
                    Finding::error(RULE, span, "`--` is an undirected edge").fix("write `->`")
                );
            }
            Element::End => {
                return Err(Finding::error(
                    RULE,
                    self.block.opened_at,
                    "this graph is never closed",
                )
                .fix("add the missing `}`"));
            }
            Element::Arrow | Element::Attributes(_) if self.block.groups.is_empty() => {
                return Err(Finding::error(RULE, span, "expected a node before this"));
            }
            Element::Arrow if self.block.groups.len() == MAX_CHAIN => {
                return Err(quota::exceeded(span, "100,000 nodes in a chain of edges"));
            }
            Element::Arrow if !continues => self.block.open_arrow = Some(span),
            Element::Attributes(attributes) => self.end_statement(&attributes)?,
            Element::Nodes(ids) => {
                self.begin_group()?;
                let nodes = ids.iter().map(|(id, span)| self.mention(id, *span));
                let nodes = nodes.collect::<Result<_, _>>()?;
                self.block.groups.push(NodeGroup { nodes, subgraph: None });
            }
            Element::Open(name) => {
                self.begin_group()?;
                self.open_block(name, span)?;
            }
            Element::Close => {
                self.end_statement(&[])?;
                self.close_block(span)?;
            }
            Element::Defaults(namespace, attributes) => {
                self.end_statement(&[])?;
                let target = match namespace {
                    Namespace::NodeAttribute => &mut self.block.node_defaults,
                    Namespace::EdgeAttribute => &mut self.block.edge_defaults,
                    _ => &mut self.block.attributes,
                };
                target.add(namespace, &attributes);
                if target.count() > MAX_ATTRIBUTES {
                    return Err(quota::exceeded(span, "10,000 attributes in a list or on a graph"));
                }
                if namespace != Namespace::GraphAttribute || !self.outer.is_empty() {
                    // A subgraph may share these defaults, and then a change copies them.
                    self.quotas.bytes.spend(MAP_BYTES + target.weight(), span)?;
                }
                if namespace == Namespace::GraphAttribute && !self.outer.is_empty() {
                    self.graph.subgraph_attributes.add(namespace, &attributes);
                }
            }
            Element::Separator | Element::Arrow => self.end_statement(&[])?,
        }
        Ok(())
    }

    /// Prepares for a group of nodes, which starts a new statement unless it follows an arrow.
    fn begin_group(&mut self) -> Result<(), Finding> {
        match self.block.open_arrow.take() {
            Some(_) => Ok(()),
            None => self.end_statement(&[]),
        }
    }

    fn mention(&mut self, id: &str, span: Span) -> Result<(usize, Span), Finding> {
        let position = match self.positions.get(id) {
            Some(&position) => position,
            None => {
                self.quotas.nodes.spend(1, span)?;
                self.quotas.bytes.spend(self.block.node_defaults.weight(), span)?;
                let id = NodeId::from(id);
                self.positions.insert(id.clone(), self.graph.nodes.len());
                self.customised.push(false);
                self.graph.nodes.push(GraphNode {
                    id,
                    span,
                    has_statement: false,
                    attributes: self.block.node_defaults.clone(),
                    subgraph_classes: Vec::new(),
                    cluster: self.block.cluster,
                });
                self.graph.nodes.len() - 1
            }
        };
        if !self.outer.is_empty() {
            let node = &mut self.graph.nodes[position];
            node.cluster = node.cluster.or(self.block.cluster);
            self.block.members.push((position, span));
        }
        Ok((position, span))
    }

    fn open_block(&mut self, name: Option<String>, span: Span) -> Result<(), Finding> {
        if self.outer.len() == MAX_NESTING {
            return Err(quota::exceeded(span, "100 levels of nesting"));
        }
        let earlier = name.as_ref().and_then(|name| self.block.closed.remove(name));
        let mut cluster = self.block.cluster;
        if earlier.is_none() && name.as_ref().is_some_and(|name| name.starts_with("cluster")) {
            self.graph.clusters.push(SubgraphCluster { label: String::new(), parent: cluster });
            cluster = Some(self.graph.clusters.len() - 1);
        }
        let settings = earlier.unwrap_or_else(|| Block {
            cluster,
            node_defaults: self.block.node_defaults.clone(),
            edge_defaults: self.block.edge_defaults.clone(),
            ..Block::default()
        });
        let inner = Block { opened_at: span, name, ..settings };
        self.outer.push(std::mem::replace(&mut self.block, inner));
        Ok(())
    }

    fn close_block(&mut self, span: Span) -> Result<(), Finding> {
        let Some(outer) = self.outer.pop() else {
            self.open = false;
            return Ok(());
        };
        let mut inner = std::mem::replace(&mut self.block, outer);
        let (mut members, created) =
            (std::mem::take(&mut inner.members), std::mem::take(&mut inner.created));
        let mut seen = HashSet::new();
        members.retain(|(node, _)| seen.insert(*node));
        // Each member gets the label as a class, and is listed again in the enclosing subgraph.
        let label = inner.attributes.text("label").map_or(0, str::len);
        self.quotas.bytes.spend((members.len() + 1) * (label + size_of::<String>()), span)?;
        if let Some(cluster) = inner.cluster
            && inner.cluster != self.block.cluster
        {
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
            self.block.members.extend(&members);
            self.block.created.extend(&created);
        }
        self.block.groups.push(NodeGroup { nodes: members, subgraph: Some(created) });
        if let Some(name) = inner.name.take() {
            self.block.closed.insert(name, inner);
        }
        Ok(())
    }

    fn end_statement(&mut self, attributes: &[Attribute]) -> Result<(), Finding> {
        if let Some(arrow) = self.block.open_arrow {
            return Err(Finding::error(RULE, arrow, "expected a node after `->`"));
        }
        match std::mem::take(&mut self.block.groups).as_slice() {
            [NodeGroup { nodes, subgraph: None }] => {
                nodes.iter().try_for_each(|&(node, span)| self.declare(node, span, attributes))
            }
            [] | [_] => {
                self.graph.subgraph_attributes.add(Namespace::GraphAttribute, attributes);
                Ok(())
            }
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
        let before = node.attributes.weight();
        if !node.has_statement {
            node.has_statement = true;
            node.cluster = self.block.cluster.or(node.cluster);
            node.span = span;
            node.attributes = self.block.node_defaults.clone();
            self.block.created.push(position);
        }
        node.attributes.add(Namespace::NodeAttribute, attributes);
        self.customised[position] |= !attributes.is_empty();
        let gained = node.attributes.weight().saturating_sub(before);
        self.quotas.bytes.spend(gained.max(size_of_val(attributes)), span)
    }

    fn connect(&mut self, chain: &[NodeGroup], own: &[Attribute]) -> Result<(), Finding> {
        // In `a -> {b c}` the bare names are ends of edges, not statements of their own.
        for &node in chain.iter().filter_map(|group| group.subgraph.as_ref()).flatten() {
            self.graph.nodes[node].has_statement = self.customised[node];
        }
        let mut attributes = self.block.edge_defaults.clone();
        attributes.add(Namespace::EdgeAttribute, own);
        let weight = match attributes.weight().max(size_of_val(own)) {
            0 => 0,
            entries => MAP_BYTES + entries,
        };
        if chain.iter().any(|group| group.nodes.is_empty()) {
            // There may be no edge, but the attributes have been copied.
            self.quotas.bytes.spend(weight, self.block.opened_at)?;
        }
        for (tails, heads) in chain.iter().zip(&chain[1..]) {
            for &(from, _) in &tails.nodes {
                for &(to, span) in &heads.nodes {
                    let id_length = |node: usize| self.graph.nodes[node].id.as_str().len();
                    self.quotas.edges.spend(1, span)?;
                    self.quotas.bytes.spend(weight + id_length(from) + id_length(to), span)?;
                    let next = self.graph.edges.len();
                    let position = if self.strict {
                        *self.joined.entry((from, to)).or_insert(next)
                    } else {
                        next
                    };
                    if let Some(repeated) = self.graph.edges.get_mut(position) {
                        repeated.attributes.add(Namespace::EdgeAttribute, own);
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

/// The class for a subgraph's label: `Loop A` gives `loop-a`.
fn class_of(label: &str) -> String {
    let hyphenated = label.trim().to_lowercase().replace(' ', "-");
    hyphenated.chars().filter(|&c| c.is_alphanumeric() || c == '-').collect()
}
