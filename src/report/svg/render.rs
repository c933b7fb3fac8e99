//! Writes a laid-out graph as SVG. All text must go through [`Escaped`].

use std::fmt::{self, Display, Formatter};

use graphlay::{Point, Rect, Size};

use super::layout::EdgePath;
use super::overlay::{NodeState, RunOverlay, cost_text};
use super::plan::{Arrow, NODE_FONT, NodeFigure, Picture, SMALL_FONT, SMALL_LINE_HEIGHT};
use super::text_layout::{self, Escaped, LINE_HEIGHT, TextBlock};
use crate::model::{NodeType, text};

const STYLE: &str = include_str!("style.css");
const MARGIN: f64 = 24.0;
const HEADING_HEIGHT: f64 = 36.0;
const CORNER_RADIUS: f64 = 8.0;
const ARROWHEAD_LENGTH: f64 = 8.0;

struct Svg<'a> {
    picture: &'a Picture,
    overlay: Option<&'a RunOverlay<'a>>,
}

impl Picture {
    pub fn svg(&self, overlay: Option<&RunOverlay>) -> String {
        Svg { picture: self, overlay }.to_string()
    }
}

impl Display for Svg<'_> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let Picture { title, nodes, arrows, clusters, layout } = self.picture;
        let bounds = layout.bounds;
        let (title, caption) =
            (text::one_line(title, 80), self.overlay.map_or("", |it| &it.caption));
        let heading = text_layout::width(&title, 16.0) + text_layout::width(caption, 12.0) + 12.0;
        let width = (bounds.width().max(heading) + 2.0 * MARGIN).ceil();
        let height = (bounds.height() + 2.0 * MARGIN + HEADING_HEIGHT).ceil();
        let (left, top) =
            ((width - bounds.width()) / 2.0 - bounds.min.x, MARGIN + HEADING_HEIGHT - bounds.min.y);
        let (title, caption) = (Escaped(&title), Escaped(caption));
        writeln!(
            f,
            r#"<svg xmlns="http://www.w3.org/2000/svg" class="orchestra-graph" viewBox="0 0 {width} {height}" width="{width}" height="{height}" aria-label="{title}">"#
        )?;
        writeln!(f, "<style>\n{STYLE}</style>")?;
        writeln!(f, r#"<rect class="paper" width="{width}" height="{height}" rx="8"/>"#)?;
        writeln!(
            f,
            r#"<text class="heading" x="{MARGIN}" y="32">{title}<tspan dx="12">{caption}</tspan></text>"#
        )?;
        writeln!(f, r#"<g transform="translate({left:.0} {top:.0})">"#)?;
        for frame in &layout.clusters {
            writeln!(f, r#"<rect class="cluster" {} rx="10"/>"#, RectAttributes(*frame))?;
        }
        // Draw the edges that the run took last, so that they are on top.
        let mut in_order: Vec<_> = arrows.iter().zip(&layout.routes).collect();
        in_order.sort_by_key(|(arrow, _)| self.times_taken(arrow).is_some_and(|times| times > 0));
        for (arrow, route) in &in_order {
            self.arrow(f, arrow, route)?;
        }
        for (cluster, Rect { min, .. }) in clusters.iter().zip(&layout.clusters) {
            writeln!(
                f,
                r#"<text class="cluster-label" x="{:.0}" y="{:.0}">{}</text>"#,
                min.x + 12.0,
                min.y + 19.0,
                Escaped(&cluster.label)
            )?;
        }
        for (arrow, route) in &in_order {
            self.label(f, arrow, route)?;
        }
        for (node, place) in nodes.iter().zip(&layout.nodes) {
            self.node(f, node, place)?;
        }
        writeln!(f, "</g>\n</svg>")
    }
}

impl Svg<'_> {
    /// `None` if no run is drawn.
    fn times_taken(&self, arrow: &Arrow) -> Option<u32> {
        let (trace, name) = (self.overlay?.trace, |at: usize| self.picture.nodes[at].name.clone());
        let times = match arrow.edge {
            Some(edge) => trace.edge_counts.get(&(name(arrow.from), edge)),
            None => trace.jump_counts.get(&(name(arrow.from), name(arrow.to))),
        };
        Some(times.copied().unwrap_or(0))
    }

    fn class_of(&self, arrow: &Arrow) -> &'static str {
        self.times_taken(arrow).map_or("", |times| if times > 0 { " taken" } else { " untaken" })
    }

    fn arrow(&self, f: &mut Formatter, arrow: &Arrow, route: &EdgePath) -> fmt::Result {
        let mut points = route.points.clone();
        let Some(last) = points.len().checked_sub(1).filter(|&last| last > 0) else {
            return Ok(());
        };
        for (node, end, before) in [(arrow.from, 0, 1), (arrow.to, last, last - 1)] {
            let (center, size) =
                (self.picture.layout.nodes[node].center(), self.picture.nodes[node].size);
            points[end] = self.picture.nodes[node].shape.intersection(
                center,
                size,
                points[before],
                points[end],
            );
        }
        let (tip, base) = (points[last], towards(points[last], points[last - 1], ARROWHEAD_LENGTH));
        points[last] = base;
        let times = self
            .times_taken(arrow)
            .filter(|&times| times > 1)
            .map(|times| format!(" (taken {times} times)"));
        let jump = if arrow.edge.is_none() { " jump" } else { "" };
        write!(
            f,
            r#"<g class="edge{jump}{}"><title>{}{}</title>"#,
            self.class_of(arrow),
            Escaped(&arrow.tooltip),
            times.unwrap_or_default()
        )?;
        write!(f, r#"<path d="M{}"#, Coordinates(points[0]))?;
        for bend in points.windows(3) {
            let radius = CORNER_RADIUS
                .min(distance(bend[0], bend[1]) / 2.0)
                .min(distance(bend[1], bend[2]) / 2.0);
            let [before, after] =
                [bend[0], bend[2]].map(|it| Coordinates(towards(bend[1], it, radius)));
            write!(f, "L{before}Q{} {after}", Coordinates(bend[1]))?;
        }
        let (dx, dy) = ((tip.y - base.y) / 2.0, (base.x - tip.x) / 2.0);
        let [left, right] =
            [1.0, -1.0].map(|side| Coordinates(Point::new(base.x + dx * side, base.y + dy * side)));
        writeln!(
            f,
            r#"L{}"/><polygon points="{} {left} {right}"/></g>"#,
            Coordinates(base),
            Coordinates(tip)
        )
    }

    fn label(&self, f: &mut Formatter, arrow: &Arrow, route: &EdgePath) -> fmt::Result {
        let Some(frame) = route.label else { return Ok(()) };
        write!(
            f,
            r#"<g class="edge-label{}"><title>{}</title><rect {} rx="4"/>"#,
            self.class_of(arrow),
            Escaped(&arrow.tooltip),
            RectAttributes(frame)
        )?;
        write_lines(f, &arrow.label, Point::new(frame.center().x, frame.min.y + 1.0), SMALL_FONT)?;
        writeln!(f, "</g>")
    }

    fn node(&self, f: &mut Formatter, node: &NodeFigure, place: &Rect) -> fmt::Result {
        let (center, size) = (place.center(), node.size);
        let (name, kind) = (Escaped(node.name.as_str()), serde_json::json!(node.kind));
        let (node_state, outcome) = self.overlay.map(|it| it.node_state(&node.name)).unzip();
        let class =
            node_state.map_or(kind.as_str().unwrap_or_default(), |it| it.class_and_symbol().0);
        let visits = self.overlay.and_then(|it| it.visits.get(&node.name)).copied().unwrap_or(0);
        let cost = self.overlay.and_then(|it| cost_text(&it.trace.usage_of(&node.name)));
        let state = node_state.map(|it| {
            outcome.flatten().map_or(it.class_and_symbol().0, |it| it.as_str()).to_owned()
        });
        let facts = state
            .into_iter()
            .chain((visits > 0).then(|| text::count(visits, "visit")))
            .chain(cost.clone());
        let tip = facts.fold(node.tooltip.clone(), |tip, fact| format!("{tip} · {fact}"));
        let child = if node.kind == NodeType::Child { r#" data-child="true""# } else { "" };
        write!(
            f,
            r#"<g class="node {class}" data-node="{name}"{child} transform="translate({})">"#,
            Coordinates(center)
        )?;
        write!(
            f,
            r#"<title>{}</title><polygon class="shape" points="{}"/>"#,
            Escaped(&tip),
            Points(&node.shape.outline(size))
        )?;
        for line in node.shape.details(size) {
            write!(f, r#"<polyline points="{}"/>"#, Points(&line))?;
        }
        let small: Vec<_> = node.remark.iter().chain(&cost).collect();
        let mut y = node.shape.text_offset()
            - (node.label.height + small.len() as f64 * SMALL_LINE_HEIGHT) / 2.0;
        write_lines(f, &node.label, Point::new(0.0, y), NODE_FONT)?;
        y += node.label.height;
        for line in small {
            y += SMALL_LINE_HEIGHT;
            write!(f, r#"<text class="small" y="{:.0}">{}</text>"#, y - 3.0, Escaped(line))?;
        }
        if let Some(node_state) = node_state.filter(|it| *it != NodeState::Unvisited) {
            let words = node_state.class_and_symbol().1.to_owned()
                + &if visits > 1 { format!(" ×{visits}") } else { String::new() };
            let centre = node.shape.badge(size);
            let frame = Rect::from_center(
                centre,
                Size::new(text_layout::width(&words, 10.0).max(7.0) + 10.0, 17.0),
            );
            write!(
                f,
                r#"<g class="badge"><rect {} rx="8.5"/><text x="{:.1}" y="{:.1}">{words}</text></g>"#,
                RectAttributes(frame),
                centre.x,
                centre.y + 3.5
            )?;
        }
        writeln!(f, "</g>")
    }
}

/// Writes lines of text, centred below the point `top`.
fn write_lines(f: &mut Formatter, text_block: &TextBlock, top: Point, size: f64) -> fmt::Result {
    text_block.lines.iter().enumerate().try_for_each(|(row, line)| {
        let baseline = top.y + size * (row as f64 * LINE_HEIGHT + 0.97);
        write!(f, r#"<text x="{:.0}" y="{baseline:.0}">{}</text>"#, top.x, Escaped(line))
    })
}

fn distance(a: Point, b: Point) -> f64 {
    (a.x - b.x).hypot(a.y - b.y)
}

/// The point that is `length` away from `from`, in the direction of `to`.
fn towards(from: Point, to: Point, length: f64) -> Point {
    let share = length / distance(from, to).max(f64::EPSILON);
    Point::new(from.x + (to.x - from.x) * share, from.y + (to.y - from.y) * share)
}

/// Formats a point as `x,y`, rounded to half a pixel. Adding 0.0 turns `-0` into `0`.
struct Coordinates(Point);

impl Display for Coordinates {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let [x, y] = [self.0.x, self.0.y].map(|it| (it * 2.0).round() / 2.0 + 0.0);
        write!(f, "{x},{y}")
    }
}

struct Points<'a>(&'a [(f64, f64)]);

impl Display for Points<'_> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let points: Vec<_> =
            self.0.iter().map(|&(x, y)| Coordinates(Point::new(x, y)).to_string()).collect();
        f.write_str(&points.join(" "))
    }
}

/// Formats a rectangle as the attributes of a `<rect>`.
struct RectAttributes(Rect);

impl Display for RectAttributes {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let Self(rect) = self;
        write!(
            f,
            r#"x="{:.1}" y="{:.1}" width="{:.1}" height="{:.1}""#,
            rect.min.x,
            rect.min.y,
            rect.width(),
            rect.height()
        )
    }
}
