//! Pure projections of a run's log: summaries, timelines, costs, comparisons and SVG graphs.

mod checkpoint;
mod comparison;
mod describe;
mod fork_position;
mod log_index;
mod recording;
mod responses;
mod summary;
mod svg;
mod timeline;
mod trace;

pub(crate) use checkpoint::Checkpoint;
pub(crate) use comparison::{RunComparison, StepPair, unified};
pub(crate) use describe::{call_text, describe, record_json, usage_text};
pub(crate) use fork_position::{ForkPosition, ForkPositionFinder};
pub(crate) use log_index::LogIndex;
pub(crate) use recording::{Recording, transition_of};
pub(crate) use responses::{
    Costs, EventResponse, OpenQuestion, ScopeResponse, StepDetailResponse, StepResponse,
};
pub(crate) use summary::{Report, RunDetails, RunHeader, Summary};
pub(crate) use svg::{Direction, Picture, RunOverlay};
pub(crate) use timeline::{StepRecord, Timeline};
pub(crate) use trace::Trace;
