//! What a model is told beside its node's prompt, and how its verdict is read.

mod best;
mod compose;
mod contract;
mod objects;
mod preamble;
mod reported;
mod structured;
#[cfg(test)]
mod tests;
mod transcript;
mod verdict;

pub(crate) use best::picked;
pub(crate) use compose::compose;
pub(crate) use contract::Contract;
pub(crate) use reported::read_status_file;
pub(crate) use structured::{Structured, read_structured};
pub(crate) use transcript::transcript;
pub(crate) use verdict::{Reading, keys_in_lines, read_verdict};

/// How often a model is shown its mistake.
pub(crate) const SCHEMA_CORRECTIONS: u32 = 2;
