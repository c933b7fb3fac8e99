//! A pipeline as an SVG, with or without a run on it.

mod layout;
mod lettering;
mod marks;
mod plan;
mod shapes;
mod svg;

pub(crate) use marks::Marks;
pub(crate) use plan::{Direction, Picture};
