//! Has `graphlay` place the nodes and route the edges.
//!
//! Each edge label is laid out as a node in the middle of its edge, as Graphviz does it. Left to
//! itself, `graphlay` moves a label that has no room far from the edge that it belongs to.

use std::collections::HashSet;

use graphlay::{Effort, GraphBuilder, LayoutOptions, Point, Rect, Size};
use petgraph::graphmap::DiGraphMap;
use petgraph::visit::{DfsEvent, depth_first_search};

use super::lettering;
use super::plan::{Arrow, Direction, Figure, Frame, NODE_FONT};
use crate::model::NodeKind;

/// The points at which long edges pass rows, which is where the time goes.
const MOST_WAYPOINTS: usize = 50_000;

/// Each list is in the order of the picture's.
pub(super) struct Layout {
    pub nodes: Vec<Rect>,
    pub clusters: Vec<Rect>,
    pub routes: Vec<Route>,
    pub bounds: Rect,
}

pub(super) struct Route {
    pub points: Vec<Point>,
    pub label: Option<Rect>,
}

pub(super) fn lay_out(
    nodes: &[Figure],
    arrows: &[Arrow],
    clusters: &[Frame],
    direction: Direction,
) -> Result<Layout, String> {
    let id = |at: usize| graphlay::NodeId(at as u32);
    let node = |size, cluster: Option<usize>| graphlay::Node {
        size,
        parent: cluster.map(|it| id(nodes.len() + it)),
        ..Default::default()
    };
    let mut graph = GraphBuilder::new();
    nodes.iter().for_each(|it| _ = graph.add_node(node(it.size, it.cluster)));
    for Frame { label, parent } in clusters {
        graph.add_node(node(Size::new(lettering::width(label, NODE_FONT) + 28.0, 1.0), *parent));
    }
    let loops = loops(nodes, arrows);
    let pieces = arrows.iter().map(|&Arrow { from, to, ref label, edge, .. }| {
        let size =
            (!label.lines.is_empty()).then(|| Size::new(label.width + 4.0, label.height + 2.0));
        let middle = size.map(|size| graph.add_node(node(size, nodes[from].cluster)));
        let stops: Vec<_> = [id(from)].into_iter().chain(middle).chain([id(to)]).collect();
        let edges = stops.windows(2).enumerate().map(|(piece, ends)| {
            // Turned round here, because `graphlay` leads its own reversed edges through clusters' nodes.
            let is_turned = loops.contains(&(from, to)) || (from == to && piece == 1);
            let (source, target) = if is_turned { (ends[1], ends[0]) } else { (ends[0], ends[1]) };
            let weight = if is_turned || edge.is_none() { 1.0 } else { 3.0 };
            // The heavier piece is the shorter, so a label stands by the node that it leaves.
            let weight = weight + f64::from(u8::from(piece == 0 && middle.is_some()));
            (
                graph.add_edge(graphlay::Edge { weight, ..graphlay::Edge::new(source, target) }),
                is_turned,
            )
        });
        (edges.collect::<Vec<_>>(), middle)
    });
    let pieces: Vec<_> = pieces.collect();
    let laid = graphlay::layout(&graph.build(), &options(nodes.len(), direction))
        .map_err(|error| format!("the pipeline cannot be laid out: {error}"))?;

    let boxes: Vec<_> = laid.nodes.iter().map(|it| Rect::from_center(it.center, it.size)).collect();
    let routes = pieces.into_iter().map(|(edges, middle)| {
        let points = edges.into_iter().flat_map(|(edge, is_turned)| {
            let points = laid.edges[edge.index()].points.iter().copied();
            if is_turned { points.rev().collect::<Vec<_>>() } else { points.collect() }
        });
        Route { points: points.collect(), label: middle.map(|it| boxes[it.index()]) }
    });
    Ok(Layout {
        nodes: boxes[..nodes.len()].to_vec(),
        clusters: boxes[nodes.len()..][..clusters.len()].to_vec(),
        routes: routes.collect(),
        bounds: laid.bounds,
    })
}

/// The edges that close a loop, as a walk from the start meets them.
fn loops(nodes: &[Figure], arrows: &[Arrow]) -> HashSet<(usize, usize)> {
    let mut graph = DiGraphMap::<usize, ()>::new();
    (0..nodes.len()).for_each(|node| _ = graph.add_node(node));
    arrows
        .iter()
        .filter(|it| it.edge.is_some())
        .for_each(|it| _ = graph.add_edge(it.from, it.to, ()));
    let start = nodes.iter().position(|node| node.kind == NodeKind::Start);
    let (mut finished, mut count) = (vec![0; nodes.len()], 0);
    depth_first_search(&graph, start.into_iter().chain(0..nodes.len()), |event| {
        if let DfsEvent::Finish(node, _) = event {
            count += 1;
            finished[node] = count;
        }
    });
    arrows
        .iter()
        .map(|it| (it.from, it.to))
        .filter(|&(from, to)| finished[from] < finished[to])
        .collect()
}

fn options(nodes: usize, direction: Direction) -> LayoutOptions {
    let mut options = LayoutOptions::process_map();
    if direction == Direction::Right {
        options.direction = graphlay::Direction::LeftRight;
    }
    options.effort = if nodes > 200 { Effort::Fast } else { Effort::Balanced };
    options.limits.max_dummies = Some(MOST_WAYPOINTS);
    options.routing.bundle_parallel = false;
    options.routing.centre_ports = graphlay::PortCentring::All;
    options.routing.port_sides = graphlay::PortSides::FacingOnly;
    let spacing = &mut options.spacing;
    (spacing.layer_gap, spacing.node_gap, spacing.dummy_gap, spacing.stub) =
        (24.0, 28.0, 22.0, 12.0);
    (spacing.compound_padding, spacing.compound_header) = (14.0, 8.0);
    options
}
