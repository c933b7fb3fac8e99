//! Checks values that may reach shell arithmetic.
//!
//! Bash evaluates the text of an arithmetic operand, and runs any command that it finds in a
//! subscript there. Quoting does not prevent this, so unsafe values are rejected.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use super::SLOT;
use super::commands::{SEPARATORS, skeleton};
use super::scan::{Quoting, Scan};
use crate::model::text;

const COMPARISONS: [&str; 6] = ["-eq", "-ne", "-lt", "-le", "-gt", "-ge"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Exposure {
    Operand,
    /// The value is inside an arithmetic expression, or is assigned to a variable that such an
    /// expression reads.
    Indirect,
}

impl Exposure {
    pub fn check(self, value: &str) -> Result<(), String> {
        let digits = value.trim().trim_start_matches(['-', '+']);
        let is_safe = match self {
            Self::Operand => !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit()),
            Self::Indirect => {
                !value.split_once('[').is_some_and(|(_, rest)| rest.contains(['$', '`']))
            }
        };
        let refusal = || {
            format!(
                "`{}` reaches shell arithmetic, and is not a whole number",
                text::one_line(value, 40)
            )
        };
        is_safe.then_some(()).ok_or_else(refusal)
    }
}

/// The slots that arithmetic may evaluate, by their byte offset in `code`.
pub(super) fn exposures(code: &str, scan: &Scan) -> HashMap<usize, Exposure> {
    let skeleton = skeleton(code, scan);
    let words = words(&skeleton);
    let slots = |range: Range<usize>| {
        code[range.clone()].match_indices(SLOT).map(move |(at, _)| range.start + at)
    };
    let mut regions = scan.arithmetic.clone();
    let mut operands: Vec<_> =
        slots(0..code.len()).filter(|&at| scan.quoting[at] == Quoting::Arithmetic).collect();

    // In `[[ a -eq b ]]`, unlike `[ a -eq b ]`, both sides are arithmetic.
    let mut test = None;
    for (at, (range, word)) in words.iter().enumerate() {
        let rest_of_command =
            || skeleton[range.end..].find(SEPARATORS).map_or(code.len(), |end| range.end + end);
        let next = words.get(at + 1);
        match *word {
            "[[" => test = Some((range.end, false)),
            "]]" => regions.extend(
                test.take().filter(|(_, counts)| *counts).map(|(start, _)| start..range.start),
            ),
            "-v" => test = test.map(|(start, _)| (start, true)),
            _ if test.is_some() && COMPARISONS.contains(word) => {
                test = test.map(|(start, _)| (start, true));
                operands.extend(
                    words
                        .get(at - 1)
                        .into_iter()
                        .chain(next)
                        .flat_map(|(side, _)| slots(side.clone())),
                );
            }
            "let" => regions.push(range.end..rest_of_command()),
            "declare" | "local" | "typeset"
                if next.is_some_and(|(_, flags)| flags.starts_with('-') && flags.contains('i')) =>
            {
                regions.push(range.end..rest_of_command());
            }
            _ => regions.extend(word.find("]=").map(|end| {
                range.start + word.find('[').unwrap_or(end).min(end)..range.start + end
            })),
        }
    }

    let is_break = |c: char| !c.is_ascii_alphanumeric() && c != '_';
    let read: HashSet<_> =
        regions.iter().flat_map(|region| code[region.clone()].split(is_break)).collect();
    let assignments = words.iter().filter(|(_, word)| {
        word.split_once('=')
            .is_some_and(|(name, _)| !name.is_empty() && read.contains(name.trim_end_matches('+')))
    });
    let indirect =
        assignments.map(|(range, _)| range).chain(&regions).flat_map(|range| slots(range.clone()));
    let indirect = indirect.map(|at| (at, Exposure::Indirect));
    indirect.chain(operands.into_iter().map(|at| (at, Exposure::Operand))).collect()
}

fn words(skeleton: &str) -> Vec<(Range<usize>, &str)> {
    let mut start = 0;
    let words =
        skeleton.split(|c: char| c.is_ascii_whitespace() || SEPARATORS.contains(&c)).map(|word| {
            let range = start..start + word.len();
            start = range.end + 1;
            (range, word)
        });
    words.filter(|(_, word)| !word.is_empty()).collect()
}
