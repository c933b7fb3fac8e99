//! Places the nodes and routes the edges, using `graphlay`.
//!
//! Each edge label is laid out as a node in the middle of its edge, as in Graphviz. Otherwise
//! `graphlay` would move a label that has no room far away from its edge.

use std::collections::HashSet;

use graphlay::{Effort, GraphBuilder, LayoutOptions, Point, Rect, Size};
use petgraph::graphmap::DiGraphMap;
use petgraph::visit::{DfsEvent, depth_first_search};

use super::plan::{Arrow, ClusterFrame, Direction, NODE_FONT, NodeFigure};
use super::text_layout;
use crate::model::NodeType;

/// Limits the points at which long edges cross rows of nodes. These dominate the layout time.
const MAX_WAYPOINTS: usize = 50_000;

/// Each list is in the same order as the matching list of the `Picture`.
pub(super) struct GraphLayout {
    pub nodes: Vec<Rect>,
    pub clusters: Vec<Rect>,
    pub routes: Vec<EdgePath>,
    pub bounds: Rect,
}

pub(super) struct EdgePath {
    pub points: Vec<Point>,
    pub label: Option<Rect>,
}

pub(super) fn lay_out(
    nodes: &[NodeFigure],
    arrows: &[Arrow],
    clusters: &[ClusterFrame],
    direction: Direction,
) -> Result<GraphLayout, String> {
    let id = |index: usize| graphlay::NodeId(index as u32);
    let node = |size, cluster: Option<usize>| graphlay::Node {
        size,
        parent: cluster.map(|it| id(nodes.len() + it)),
        ..Default::default()
    };
    let mut graph = GraphBuilder::new();
    for figure in nodes {
        graph.add_node(node(figure.size, figure.cluster));
    }
    for ClusterFrame { label, parent } in clusters {
        graph.add_node(node(Size::new(text_layout::width(label, NODE_FONT) + 28.0, 1.0), *parent));
    }
    let back_edges = back_edges(nodes, arrows);
    let segments = arrows.iter().map(|&Arrow { from, to, ref label, edge, .. }| {
        let size =
            (!label.lines.is_empty()).then(|| Size::new(label.width + 4.0, label.height + 2.0));
        let label_node = size.map(|size| graph.add_node(node(size, nodes[from].cluster)));
        let stops: Vec<_> = [id(from)].into_iter().chain(label_node).chain([id(to)]).collect();
        let edges = stops.windows(2).enumerate().map(|(segment, ends)| {
            // Reverse back edges here. When `graphlay` reverses an edge itself, it routes the edge
            // through the nodes of clusters.
            let is_reversed = back_edges.contains(&(from, to)) || (from == to && segment == 1);
            let (source, target) =
                if is_reversed { (ends[1], ends[0]) } else { (ends[0], ends[1]) };
            let weight = if is_reversed || edge.is_none() { 1.0 } else { 3.0 };
            // A heavier segment is drawn shorter, which keeps a label near its edge's source.
            let weight = weight + f64::from(u8::from(segment == 0 && label_node.is_some()));
            (
                graph.add_edge(graphlay::Edge { weight, ..graphlay::Edge::new(source, target) }),
                is_reversed,
            )
        });
        (edges.collect::<Vec<_>>(), label_node)
    });
    let segments: Vec<_> = segments.collect();
    let placed = graphlay::layout(&graph.build(), &options(nodes.len(), direction))
        .map_err(|error| format!("the pipeline cannot be placed out: {error}"))?;

    let boxes: Vec<_> =
        placed.nodes.iter().map(|it| Rect::from_center(it.center, it.size)).collect();
    let routes = segments.into_iter().map(|(edges, label_node)| {
        let points = edges.into_iter().flat_map(|(edge, is_reversed)| {
            let points = placed.edges[edge.index()].points.iter().copied();
            if is_reversed { points.rev().collect::<Vec<_>>() } else { points.collect() }
        });
        EdgePath { points: points.collect(), label: label_node.map(|it| boxes[it.index()]) }
    });
    Ok(GraphLayout {
        nodes: boxes[..nodes.len()].to_vec(),
        clusters: boxes[nodes.len()..][..clusters.len()].to_vec(),
        routes: routes.collect(),
        bounds: placed.bounds,
    })
}

/// The edges that close a loop, found by a depth-first search from the start node.
fn back_edges(nodes: &[NodeFigure], arrows: &[Arrow]) -> HashSet<(usize, usize)> {
    let mut graph = DiGraphMap::<usize, ()>::new();
    for node in 0..nodes.len() {
        graph.add_node(node);
    }
    for arrow in arrows.iter().filter(|arrow| arrow.edge.is_some()) {
        graph.add_edge(arrow.from, arrow.to, ());
    }
    let start = nodes.iter().position(|node| node.kind == NodeType::Start);
    let (mut finish_order, mut count) = (vec![0; nodes.len()], 0);
    depth_first_search(&graph, start.into_iter().chain(0..nodes.len()), |event| {
        if let DfsEvent::Finish(node, _) = event {
            count += 1;
            finish_order[node] = count;
        }
    });
    arrows
        .iter()
        .map(|it| (it.from, it.to))
        .filter(|&(from, to)| finish_order[from] < finish_order[to])
        .collect()
}

fn options(nodes: usize, direction: Direction) -> LayoutOptions {
    let mut options = LayoutOptions::process_map();
    if direction == Direction::Right {
        options.direction = graphlay::Direction::LeftRight;
    }
    options.effort = if nodes > 200 { Effort::Fast } else { Effort::Balanced };
    options.limits.max_dummies = Some(MAX_WAYPOINTS);
    options.routing.bundle_parallel = false;
    options.routing.centre_ports = graphlay::PortCentring::All;
    options.routing.port_sides = graphlay::PortSides::FacingOnly;
    let spacing = &mut options.spacing;
    spacing.layer_gap = 24.0;
    spacing.node_gap = 28.0;
    spacing.dummy_gap = 22.0;
    spacing.stub = 12.0;
    spacing.compound_padding = 14.0;
    spacing.compound_header = 8.0;
    options
}
