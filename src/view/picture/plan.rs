//! Decides what a picture holds, and has it laid out. A run's progress moves nothing.

use std::collections::BTreeSet;

use graphlay::Size;

use super::layout::{Layout, lay_out};
use super::lettering::{self, Lettering};
use super::shapes::Shape;
use crate::model::{Edge, Node, NodeId, NodeKind, NodeLook, Pipeline, text};

pub(super) const NODE_FONT: f64 = 13.0;
pub(super) const SMALL_FONT: f64 = 11.0;
/// The line that a run's figures stand on, and a width that holds them.
pub(super) const FIGURES: (f64, f64) = (96.0, 15.0);

const PORT: f64 = 14.0;
const MOST_NODES: usize = 2_000;
const MOST_EDGES: usize = 4_000;
/// Wider than this, `rankdir=LR` would shrink the text past reading on a page.
const WIDEST_SIDEWAYS: f64 = 1_400.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Direction {
    Down,
    Right,
}

pub(crate) struct Picture {
    pub(super) title: String,
    pub(super) nodes: Vec<Figure>,
    pub(super) arrows: Vec<Arrow>,
    pub(super) clusters: Vec<Frame>,
    pub(super) layout: Layout,
}

pub(super) struct Figure {
    /// In full.
    pub name: NodeId,
    pub kind: NodeKind,
    pub shape: Shape,
    pub label: Lettering,
    /// What neither its shape nor its label says.
    pub remark: Option<String>,
    pub tip: String,
    pub size: Size,
    pub cluster: Option<usize>,
}

pub(super) struct Arrow {
    pub from: usize,
    pub to: usize,
    /// Its place among the node's edges; none for a jump.
    pub edge: Option<usize>,
    pub label: Lettering,
    pub tip: String,
}

pub(super) struct Frame {
    pub label: String,
    pub parent: Option<usize>,
}

impl Picture {
    /// `child` is the full name of the node whose pipeline is wanted. A run's picture is given the
    /// `jumps` that it has made, and leaves room for its figures.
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
        if pipeline.nodes.len() > MOST_NODES || edges > MOST_EDGES {
            return Err(format!(
                "a picture holds at most {MOST_NODES} nodes and {MOST_EDGES} edges"
            ));
        }
        let looks = pipeline.nodes.iter().zip(&pipeline.appearance.nodes);
        let mut nodes: Vec<_> =
            looks.map(|(node, look)| figure(node, look, &prefix, jumps.is_some())).collect();
        let clusters = frames(pipeline, &mut nodes);
        let arrows = arrows(pipeline, &prefix, jumps);
        // Room for each edge to end at a place of its own.
        let mut ends = vec![[0.0f64; 2]; nodes.len()];
        for Arrow { from, to, .. } in &arrows {
            ends[*from][0] += PORT;
            ends[*to][1] += PORT;
        }
        nodes.iter_mut().zip(ends).for_each(|(node, [out, into])| {
            node.size.width = node.size.width.max(out.max(into).min(320.0))
        });
        let lay_out = |direction| lay_out(&nodes, &arrows, &clusters, direction);
        let layout = match direction {
            Some(direction) => lay_out(direction)?,
            None if pipeline.appearance.is_sideways && nodes.len() < 50 => {
                let sideways = lay_out(Direction::Right)?;
                if sideways.bounds.width() <= WIDEST_SIDEWAYS {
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
            part.nodes.iter().filter_map(|node| Some((node.id.as_str(), node.child.as_ref()?)));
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

fn figure(node: &Node, look: &NodeLook, prefix: &str, is_of_a_run: bool) -> Figure {
    let (name, shape) = (node.id.within(prefix), Shape::of(node.kind, look.shape.as_deref()));
    let written = look.label.as_ref().map(|label| label.replace("\\N", node.id.as_str()));
    let columns = if matches!(shape, Shape::Diamond | Shape::Mdiamond) { 18 } else { 26 };
    let label =
        Lettering::new(written.as_deref().unwrap_or(node.id.as_str()), NODE_FONT, columns, 3);
    let remarks = [
        node.for_each.as_ref().map(|_| "for each".to_owned()),
        node.goal_gate.then(|| "goal gate".to_owned()),
        node.is_chat.then(|| "chat".to_owned()),
        node.exit_code.filter(|&code| code != 0).map(|code| format!("exit {code}")),
        (node.kind == NodeKind::Wait).then(|| text::duration(node.duration)),
        (node.kind == NodeKind::Commit).then(|| "git commit".to_owned()),
        (node.kind == NodeKind::PullRequest).then(|| "pull request".to_owned()),
    ];
    let remark = remarks.into_iter().flatten().reduce(|a, b| format!("{a}, {b}"));
    let (mut width, mut height) = (label.width, label.height);
    if let Some(remark) = &remark {
        (width, height) = (width.max(lettering::width(remark, SMALL_FONT)), height + FIGURES.1);
    }
    if is_of_a_run && (node.asks_a_model() || node.child.is_some()) {
        (width, height) = (width.max(FIGURES.0), height + FIGURES.1);
    }
    let more = written
        .filter(|it| it != node.id.as_str())
        .or(node.child.as_ref().map(|it| it.pipeline.clone()));
    let tip =
        more.map_or(name.to_string(), |more| format!("{name}: {}", text::one_line(&more, 300)));
    Figure {
        name,
        kind: node.kind,
        shape,
        label,
        remark,
        tip,
        size: shape.around(width, height),
        cluster: look.cluster,
    }
}

/// The clusters that hold a node, numbered anew.
fn frames(pipeline: &Pipeline, nodes: &mut [Figure]) -> Vec<Frame> {
    let all = &pipeline.appearance.clusters;
    let around = |node: &Figure| std::iter::successors(node.cluster, |&it| all[it].parent);
    let used: BTreeSet<_> = nodes.iter().flat_map(around).collect();
    let used = Vec::from_iter(used);
    let renumber = |cluster: Option<usize>| used.binary_search(&cluster?).ok();
    nodes.iter_mut().for_each(|node| node.cluster = renumber(node.cluster));
    let frame = |&at: &usize| Frame {
        label: text::one_line(&all[at].label, 48),
        parent: renumber(all[at].parent),
    };
    used.iter().map(frame).collect()
}

fn arrows(
    pipeline: &Pipeline,
    prefix: &str,
    made: Option<&BTreeSet<(NodeId, NodeId)>>,
) -> Vec<Arrow> {
    let place = |id: &str| pipeline.index.get(id).copied();
    let arrow = |from: usize, to: usize, edge, words: &str, more: Option<&str>| {
        let ends = format!("{} → {}", pipeline.nodes[from].id, pipeline.nodes[to].id);
        let tip =
            more.map_or(ends.clone(), |more| format!("{ends}: {}", text::one_line(more, 300)));
        Arrow { from, to, edge, label: Lettering::new(words, SMALL_FONT, 30, 3), tip }
    };
    let (mut all, mut jumps) = (Vec::new(), BTreeSet::new());
    for (from, node) in pipeline.nodes.iter().enumerate() {
        all.extend(node.edges.iter().enumerate().filter_map(|(at, edge)| {
            Some(arrow(
                from,
                place(edge.to.as_str())?,
                Some(at),
                &words_on(edge),
                edge.written_condition.as_deref(),
            ))
        }));
        let is_new = |target: &&NodeId| node.edges.iter().all(|edge| edge.to != **target);
        jumps.extend(
            node.retry_targets
                .first()
                .filter(is_new)
                .and_then(|to| Some((from, place(to.as_str())?))),
        );
    }
    let local = |name: &NodeId| place(name.as_str().strip_prefix(prefix)?);
    jumps.extend(made.into_iter().flatten().filter_map(|(from, to)| local(from).zip(local(to))));
    all.extend(jumps.into_iter().map(|(from, to)| arrow(from, to, None, "retry", None)));
    all
}

/// Its label, or else its condition without the words that every condition has.
fn words_on(edge: &Edge) -> String {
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
