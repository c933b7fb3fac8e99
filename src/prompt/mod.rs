//! Builds an LLM step's prompt, and reads the verdict or structured output in the reply.

mod best;
mod compose;
mod contract;
mod json_scan;
mod markdown;
mod output;
mod preamble;
mod reported;
mod stated_failure;
mod statements;
mod structured;
#[cfg(test)]
mod tests;
mod transcript;
mod verdict;

pub(crate) use best::picked;
pub(crate) use compose::compose;
pub(crate) use contract::{ASK_FOR_A_VERDICT, Contract, ends_in_a_verdict};
pub(crate) use output::without_verdict;
pub(crate) use reported::read_status_file;
pub(crate) use stated_failure::admits_failure;
pub(crate) use structured::{Structured, json_output, read_json_output, read_json_reply};
pub(crate) use transcript::transcript;
pub(crate) use verdict::{Doubt, Reading, keys_in_lines, read_verdict};

/// How many times a model may correct a reply that does not match the `output_schema`.
pub(crate) const SCHEMA_CORRECTIONS: u32 = 2;
