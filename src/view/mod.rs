//! Ways to look at a run: folds over its log, as JSON or as lines of text.

mod cut;
mod describe;
mod summary;
mod timeline;

pub(crate) use cut::{Cut, CutFinder};
pub(crate) use describe::{call_text, describe, turn_json, usage_text};
pub(crate) use summary::{Report, Summary};
pub(crate) use timeline::{StepRecord, Timeline};
