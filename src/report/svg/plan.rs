//! Builds the nodes, arrows and clusters of a graph. The layout does not change as a run proceeds.

use std::collections::BTreeSet;

use graphlay::Size;

use super::layout::{GraphLayout, lay_out};
use super::shapes::Shape;
use super::text_layout::{self, TextBlock};
use crate::model::{Edge, Node, NodeAppearance, NodeId, NodeType, Pipeline, text};

pub(super) const NODE_FONT: f64 = 13.0;
pub(super) const SMALL_FONT: f64 = 11.0;
/// The height of a line of small text under a node's label, such as its cost.
pub(super) const SMALL_LINE_HEIGHT: f64 = 15.0;
/// The width that is reserved for a node's cost.
const COST_WIDTH: f64 = 96.0;

/// The width that each edge needs where it meets a node.
const PORT_WIDTH: f64 = 14.0;
const MAX_NODES: usize = 2_000;
const MAX_EDGES: usize = 4_000;
/// `rankdir=LR` is ignored for a wider graph, whose text would be too small to read on a page.
const MAX_SIDEWAYS_WIDTH: f64 = 1_400.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Direction {
    Down,
    Right,
}

pub(crate) struct Picture {
    pub(super) title: String,
    pub(super) nodes: Vec<NodeFigure>,
    pub(super) arrows: Vec<Arrow>,
    pub(super) clusters: Vec<ClusterFrame>,
    pub(super) layout: GraphLayout,
}

pub(super) struct NodeFigure {
    /// The node's full name, such as `parent/child`.
    pub name: NodeId,
    pub kind: NodeType,
    pub shape: Shape,
    pub label: TextBlock,
    /// Facts that neither the shape nor the label shows, such as "goal gate".
    pub remark: Option<String>,
    pub tooltip: String,
    pub size: Size,
    pub cluster: Option<usize>,
}

pub(super) struct Arrow {
    pub from: usize,
    pub to: usize,
    /// The index among the source node's edges. `None` for a jump, which follows no edge.
    pub edge: Option<usize>,
    pub label: TextBlock,
    pub tooltip: String,
}

pub(super) struct ClusterFrame {
    pub label: String,
    pub parent: Option<usize>,
}

impl Picture {
    /// `child` is the full name of a node whose child pipeline is drawn in place of `root`.
    /// `jumps` is given when a run is drawn, and then room is also reserved for costs.
    pub fn new(
        root: &Pipeline,
        title: &str,
        child: Option<&str>,
        direction: Option<Direction>,
        jumps: Option<&BTreeSet<(NodeId, NodeId)>>,
    ) -> Result<Self, String> {
        let pipeline = child.map_or(Ok(root), |name| child_of(root, name))?;
        let prefix = child.map(|name| format!("{name}/")).unwrap_or_default();
        let edges: usize = pipeline.nodes.iter().map(|node| node.edges.len()).sum();
        if pipeline.nodes.len() > MAX_NODES || edges > MAX_EDGES {
            return Err(format!("a picture holds at most {MAX_NODES} nodes and {MAX_EDGES} edges"));
        }
        let looks = pipeline.nodes.iter().zip(&pipeline.appearance.nodes);
        let mut nodes: Vec<_> =
            looks.map(|(node, look)| figure(node, look, &prefix, jumps.is_some())).collect();
        let clusters = cluster_frames(pipeline, &mut nodes);
        let arrows = arrows(pipeline, &prefix, jumps);
        // Widen each node so that its edges can meet it at separate points.
        let mut ends = vec![[0.0f64; 2]; nodes.len()];
        for Arrow { from, to, .. } in &arrows {
            ends[*from][0] += PORT_WIDTH;
            ends[*to][1] += PORT_WIDTH;
        }
        for (node, [outgoing, incoming]) in nodes.iter_mut().zip(ends) {
            node.size.width = node.size.width.max(outgoing.max(incoming).min(320.0));
        }
        let lay_out = |direction| lay_out(&nodes, &arrows, &clusters, direction);
        let layout = match direction {
            Some(direction) => lay_out(direction)?,
            None if pipeline.appearance.is_left_to_right && nodes.len() < 50 => {
                let sideways = lay_out(Direction::Right)?;
                if sideways.bounds.width() <= MAX_SIDEWAYS_WIDTH {
                    sideways
                } else {
                    lay_out(Direction::Down)?
                }
            }
            None => lay_out(Direction::Down)?,
        };
        let title = child.map_or(title.to_owned(), |child| format!("{title} / {child}"));
        Ok(Self { title, nodes, arrows, clusters, layout })
    }
}

fn child_of<'a>(root: &'a Pipeline, name: &str) -> Result<&'a Pipeline, String> {
    let (mut part, mut rest) = (root, name);
    while !rest.is_empty() {
        let mut parents =
            part.nodes.iter().filter_map(|node| Some((node.id.as_str(), node.child()?)));
        let names: Vec<_> = parents.clone().map(|(id, _)| id).collect();
        let next = parents.find_map(|(id, child)| {
            let after = if rest == id { "" } else { rest.strip_prefix(id)?.strip_prefix('/')? };
            Some((root.part(&child.pipeline), after))
        });
        (part, rest) = next.ok_or_else(|| match names.join(", ") {
            none if none.is_empty() => format!("no node `{name}` runs a child pipeline"),
            names => format!("no node `{name}` runs a child pipeline; those that do: {names}"),
        })?;
    }
    Ok(part)
}

fn figure(node: &Node, look: &NodeAppearance, prefix: &str, is_for_run: bool) -> NodeFigure {
    let (name, shape) =
        (node.id.within(prefix), Shape::of(node.node_type(), look.shape.as_deref()));
    let written = look.label.as_ref().map(|label| label.replace("\\N", node.id.as_str()));
    let columns = if matches!(shape, Shape::Diamond | Shape::Mdiamond) { 18 } else { 26 };
    let label =
        TextBlock::new(written.as_deref().unwrap_or(node.id.as_str()), NODE_FONT, columns, 3);
    let remarks = [
        node.for_each.as_ref().map(|_| "for each".to_owned()),
        node.goal_gate.then(|| "goal gate".to_owned()),
        node.kind.caption(),
    ];
    let remark = remarks.into_iter().flatten().reduce(|a, b| format!("{a}, {b}"));
    let (mut width, mut height) = (label.width, label.height);
    if let Some(remark) = &remark {
        (width, height) =
            (width.max(text_layout::width(remark, SMALL_FONT)), height + SMALL_LINE_HEIGHT);
    }
    if is_for_run && (node.asks_a_model() || node.child().is_some()) {
        (width, height) = (width.max(COST_WIDTH), height + SMALL_LINE_HEIGHT);
    }
    let detail =
        written.filter(|it| it != node.id.as_str()).or(node.child().map(|it| it.pipeline.clone()));
    let tooltip = detail
        .map_or(name.to_string(), |detail| format!("{name}: {}", text::one_line(&detail, 300)));
    NodeFigure {
        name,
        kind: node.node_type(),
        shape,
        label,
        remark,
        tooltip,
        size: shape.size_for_text(width, height),
        cluster: look.cluster,
    }
}

/// Keeps only the clusters that contain a node, and renumbers them in `nodes` to match.
fn cluster_frames(pipeline: &Pipeline, nodes: &mut [NodeFigure]) -> Vec<ClusterFrame> {
    let all = &pipeline.appearance.clusters;
    let enclosing = |node: &NodeFigure| std::iter::successors(node.cluster, |&it| all[it].parent);
    let used: BTreeSet<_> = nodes.iter().flat_map(enclosing).collect();
    let used = Vec::from_iter(used);
    let renumber = |cluster: Option<usize>| used.binary_search(&cluster?).ok();
    for node in nodes {
        node.cluster = renumber(node.cluster);
    }
    let frame = |&at: &usize| ClusterFrame {
        label: text::one_line(&all[at].label, 48),
        parent: renumber(all[at].parent),
    };
    used.iter().map(frame).collect()
}

fn arrows(
    pipeline: &Pipeline,
    prefix: &str,
    run_jumps: Option<&BTreeSet<(NodeId, NodeId)>>,
) -> Vec<Arrow> {
    let index_of = |id: &str| pipeline.index.get(id).copied();
    let arrow = |from: usize, to: usize, edge, words: &str, detail: Option<&str>| {
        let ends = format!("{} → {}", pipeline.nodes[from].id, pipeline.nodes[to].id);
        let tooltip = detail
            .map_or(ends.clone(), |detail| format!("{ends}: {}", text::one_line(detail, 300)));
        Arrow { from, to, edge, label: TextBlock::new(words, SMALL_FONT, 30, 3), tooltip }
    };
    let (mut all, mut jumps) = (Vec::new(), BTreeSet::new());
    for (from, node) in pipeline.nodes.iter().enumerate() {
        all.extend(node.edges.iter().enumerate().filter_map(|(at, edge)| {
            Some(arrow(
                from,
                index_of(edge.to.as_str())?,
                Some(at),
                &edge_text(edge),
                edge.written_condition.as_deref(),
            ))
        }));
        let is_new = |target: &&NodeId| node.edges.iter().all(|edge| edge.to != **target);
        jumps.extend(
            node.retry_targets
                .first()
                .filter(is_new)
                .and_then(|to| Some((from, index_of(to.as_str())?))),
        );
    }
    let local = |name: &NodeId| index_of(name.as_str().strip_prefix(prefix)?);
    jumps.extend(
        run_jumps.into_iter().flatten().filter_map(|(from, to)| local(from).zip(local(to))),
    );
    all.extend(jumps.into_iter().map(|(from, to)| arrow(from, to, None, "retry", None)));
    all
}

/// The edge's label, or else its condition without the usual `context.` and `outcome=`.
fn edge_text(edge: &Edge) -> String {
    edge.label.clone().unwrap_or_else(|| {
        let condition =
            edge.written_condition.as_deref().unwrap_or_default().replace("context.", "");
        let word =
            condition.trim().strip_prefix("outcome").and_then(|it| it.trim().strip_prefix('='));
        let word =
            word.map(str::trim).filter(|it| it.chars().all(|c| c.is_alphanumeric() || c == '_'));
        word.unwrap_or(&condition).to_owned()
    })
}
