//! Detects statements of failure that are not verdicts. They do not decide a step's outcome, but
//! the step cannot pass until the model has been asked for a clear verdict.

use std::sync::LazyLock;

use regex::Regex;

use super::Contract;
use super::markdown::{is_a_fence, key_and_value};
use crate::model::Pipeline;

const FAILURE_WORDS: &str = "fail|failed|failure|error|unsuccessful|rejected|blocked|incomplete";

/// `[STATUS: fail]`, `Final result - FAILED`, `{"verdict": "fail"}`, or `FAIL` as a heading.
static FAILURE_LINE: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let qualifier = r"(?:(?:the|my|final|overall|task|step|review)[ _])*";
    let key = r"(?:outcome|status|result|verdict|decision)";
    let keyed = format!(r"(?:^[\W\d_]*|[\[{{<(]\W*|[.!,] \W*){qualifier}{key}\W+(?:is\W+)?");
    let anywhere = r"\boutcome[*_]*[:=][\s*_`]*";
    let negated = r#"^\W*"success"\s*:\s*false\b"#;
    let alone = r"^[\W_]*(?:(?:the )?task )?(fail|failed|failure)(?:[\W_]*$|[*_\]]*(?::| [-–—] ))";
    Regex::new(&format!(r"(?i)(?:{keyed}|{anywhere})({FAILURE_WORDS})\b|{alone}|{negated}")).ok()
});

static ADMISSION: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let unable = "could not|couldn.t|cannot|can.t|did not|didn.t|failed to|(?:am|was|were) unable to|\
                  (?:was not|wasn.t) able to";
    Regex::new(&format!(r"(?i)\b(?:I|we) (?:{unable}) (?:complete|finish)\b")).ok()
});

/// Whether a line states a failure. An edge's label does not count, and neither does a key that a
/// condition reads.
pub(super) fn has_a_failure_line(text: &str, contract: &Contract, pipeline: &Pipeline) -> bool {
    let Some(pattern) = &*FAILURE_LINE else { return false };
    text.lines().any(|line| {
        let Some(found) = pattern.captures(line) else { return false };
        let word = found.get(1).or(found.get(2)).map_or("", |word| word.as_str());
        let is_read_by_a_condition = key_and_value(line).is_some_and(|(key, _)| {
            let key = key.to_lowercase();
            key != "outcome" && pipeline.condition_keys.contains(&key)
        });
        contract.offered(word).is_none() && !is_read_by_a_condition
    })
}

/// The lines that are outside code blocks, where a model quotes logs.
pub(super) fn outside_code_blocks(text: &str) -> String {
    let (mut is_inside, mut outside) = (false, String::new());
    for line in text.split_inclusive('\n') {
        if is_a_fence(line) {
            is_inside = !is_inside;
        } else if !is_inside {
            outside.push_str(line);
        }
    }
    outside
}

/// Whether the reply says, in the first person, that the work was not finished.
pub(crate) fn admits_failure(reply: &str) -> bool {
    ADMISSION.as_ref().is_some_and(|pattern| pattern.is_match(reply))
}
