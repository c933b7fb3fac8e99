//! Draws a pipeline as an SVG, optionally with a run's progress on it.

mod layout;
mod overlay;
mod plan;
mod render;
mod shapes;
mod text_layout;

pub(crate) use overlay::RunOverlay;
pub(crate) use plan::{Direction, Picture};
