//! The outline of each kind of node.

use graphlay::{Point, Size};

use crate::model::NodeType;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Shape {
    Mdiamond,
    Msquare,
    Box,
    Tab,
    Parallelogram,
    Diamond,
    Hexagon,
    Component,
    TripleOctagon,
    House,
    Folder,
    Insulator,
    /// For the types that have no shape in the language.
    Note,
}

/// A polyline, with coordinates relative to the node's centre.
pub(super) type Line = Vec<(f64, f64)>;

impl Shape {
    /// The node's type decides its shape, so that a shape means the same in every graph.
    pub fn of(kind: NodeType, written: Option<&str>) -> Self {
        match kind.drawn_shape(written) {
            Some("Mdiamond") => Self::Mdiamond,
            Some("Msquare") => Self::Msquare,
            Some("box") => Self::Box,
            Some("tab") => Self::Tab,
            Some("parallelogram") => Self::Parallelogram,
            Some("diamond") => Self::Diamond,
            Some("hexagon") => Self::Hexagon,
            Some("component") => Self::Component,
            Some("tripleoctagon") => Self::TripleOctagon,
            Some("house") => Self::House,
            Some("folder") => Self::Folder,
            Some("insulator") => Self::Insulator,
            _ => Self::Note,
        }
    }

    /// The size that the shape needs to hold text of this size.
    pub fn size_for_text(self, width: f64, height: f64) -> Size {
        let (width, height) = match self {
            Self::Mdiamond | Self::Diamond => (width * 1.45 + 36.0, height * 1.9 + 18.0),
            Self::Parallelogram | Self::Hexagon | Self::Insulator => (width + 48.0, height + 20.0),
            Self::TripleOctagon => (width + 48.0, height + 32.0),
            Self::House => (width + 32.0, height + 40.0),
            Self::Tab | Self::Folder => (width + 28.0, height + 28.0),
            Self::Msquare | Self::Component => (width + 38.0, height + 24.0),
            Self::Box | Self::Note => (width + 28.0, height + 20.0),
        };
        Size::new(width.max(76.0).round(), height.round())
    }

    /// How far below the centre the text is placed.
    pub fn text_offset(self) -> f64 {
        match self {
            Self::House => 7.0,
            Self::Tab | Self::Folder => 3.0,
            _ => 0.0,
        }
    }

    /// The position of the state badge: on the outline at the top right, clear of the text.
    pub fn badge(self, size: Size) -> Point {
        let (origin, x, y) = (Point::new(0.0, 0.0), size.width / 2.0, size.height / 2.0);
        match self {
            Self::Mdiamond | Self::Diamond => Point::new(x * 0.5 + 6.0, -y * 0.5 - 6.0),
            _ => self.intersection(origin, size, origin, Point::new(x, -y)),
        }
    }

    pub fn outline(self, size: Size) -> Line {
        let (x, y) = (size.width / 2.0, size.height / 2.0);
        let roof = match self {
            Self::Mdiamond | Self::Diamond => {
                return vec![(0.0, -y), (x, 0.0), (0.0, y), (-x, 0.0)];
            }
            Self::Parallelogram => return vec![(14.0 - x, -y), (x, -y), (x - 14.0, y), (-x, y)],
            Self::Hexagon => return mirrored(&[(x - 16.0, -y), (x, 0.0), (x - 16.0, y)]),
            Self::TripleOctagon => return octagon(x, y),
            Self::Insulator => {
                return mirrored(&[
                    (x - 8.0, -y),
                    (x - 8.0, -6.0),
                    (x, -6.0),
                    (x, 6.0),
                    (x - 8.0, 6.0),
                    (x - 8.0, y),
                ]);
            }
            Self::Box | Self::Msquare | Self::Component => vec![(-x, -y), (x, -y)],
            Self::Tab => vec![(-x, -y), (22.0 - x, -y), (22.0 - x, 6.0 - y), (x, 6.0 - y)],
            Self::Folder => vec![
                (-x, 6.0 - y),
                (x - 36.0, 6.0 - y),
                (x - 31.0, -y),
                (x - 5.0, -y),
                (x, 6.0 - y),
            ],
            Self::House => vec![(-x, 16.0 - y), (0.0, -y), (x, 16.0 - y)],
            Self::Note => vec![(-x, -y), (x - 10.0, -y), (x, 10.0 - y)],
        };
        [roof, vec![(x, y), (-x, y)]].concat()
    }

    /// The lines inside the outline.
    pub fn details(self, size: Size) -> Vec<Line> {
        let (x, y) = (size.width / 2.0, size.height / 2.0);
        let closed = |mut line: Line| {
            line.extend(line.first().copied());
            line
        };
        match self {
            Self::Mdiamond => [-1.0, 1.0]
                .into_iter()
                .flat_map(|it| {
                    let [side, tip] = [
                        [(0.8 * x, -0.2 * y), (0.8 * x, 0.2 * y)],
                        [(-0.2 * x, 0.8 * y), (0.2 * x, 0.8 * y)],
                    ];
                    [side, tip].map(|line| line.map(|(x, y)| (x * it, y * it)).to_vec())
                })
                .collect(),
            Self::Msquare => [(1.0, 1.0), (1.0, -1.0), (-1.0, 1.0), (-1.0, -1.0)]
                .map(|(h, v)| vec![(h * (x - 10.0), v * y), (h * x, v * (y - 10.0))])
                .to_vec(),
            Self::Tab => vec![vec![(-x, 6.0 - y), (22.0 - x, 6.0 - y)]],
            Self::Component => [7.0 - y, y - 13.0]
                .map(|top| {
                    closed(vec![
                        (-x - 4.0, top),
                        (7.0 - x, top),
                        (7.0 - x, top + 6.0),
                        (-x - 4.0, top + 6.0),
                    ])
                })
                .to_vec(),
            Self::TripleOctagon => [3.0, 6.0].map(|it| closed(octagon(x - it, y - it))).to_vec(),
            Self::Note => vec![vec![(x - 10.0, -y), (x - 10.0, 10.0 - y), (x, 10.0 - y)]],
            _ => Vec::new(),
        }
    }

    /// The layout ends an edge at a node's bounding box. Returns the point at which the line from
    /// `from` to `end` meets the shape's outline.
    pub fn intersection(self, centre: Point, size: Size, from: Point, end: Point) -> Point {
        let (dx, dy) = (end.x - from.x, end.y - from.y);
        let outline = self.outline(size);
        let sides = outline.iter().zip(outline.iter().cycle().skip(1));
        let hits = sides.filter_map(|(a, b)| {
            let (sx, sy, ox, oy) =
                (b.0 - a.0, b.1 - a.1, centre.x + a.0 - from.x, centre.y + a.1 - from.y);
            let cross = dx * sy - dy * sx;
            let (along, across) = ((ox * sy - oy * sx) / cross, (ox * dy - oy * dx) / cross);
            (along > 0.0 && (0.0..=1.0).contains(&across)).then_some(along)
        });
        hits.reduce(f64::min).map_or(end, |it| Point::new(from.x + dx * it, from.y + dy * it))
    }
}

/// Completes a symmetric outline from its right half, which runs from top to bottom.
fn mirrored(right: &[(f64, f64)]) -> Line {
    right.iter().copied().chain(right.iter().rev().map(|(x, y)| (-x, *y))).collect()
}

fn octagon(x: f64, y: f64) -> Line {
    let cut = y * 0.55;
    mirrored(&[(x - cut, -y), (x, cut - y), (x, y - cut), (x - cut, y)])
}
