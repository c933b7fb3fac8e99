//! Ways to look at a run: folds over its log, as JSON or as lines of text.

mod comparison;
mod cut;
mod describe;
mod overview;
mod picture;
mod recording;
mod summary;
mod timeline;
mod trace;

pub(crate) use comparison::{Comparison, Pair, unified};
pub(crate) use cut::{Cut, CutFinder};
pub(crate) use describe::{call_text, describe, turn_json, usage_text};
pub(crate) use overview::Overview;
pub(crate) use picture::{Direction, Marks, Picture};
pub(crate) use recording::{Recording, move_of};
pub(crate) use summary::{RemoteSummary, Report, Summary};
pub(crate) use timeline::{StepRecord, Timeline};
pub(crate) use trace::Trace;
