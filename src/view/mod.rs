//! Ways to look at a run: folds over its log, as JSON or as lines of text.

mod comparison;
mod cut;
mod describe;
mod recording;
mod summary;
mod timeline;

pub(crate) use comparison::{Comparison, Pair, unified};
pub(crate) use cut::{Cut, CutFinder};
pub(crate) use describe::{call_text, describe, turn_json, usage_text};
pub(crate) use recording::{Recording, move_of};
pub(crate) use summary::{Report, Summary};
pub(crate) use timeline::{StepRecord, Timeline};
