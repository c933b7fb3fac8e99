//! Puts masks in a file's bytes, and puts the values back in a version that a model has rewritten.

use std::collections::BTreeMap;
use std::ops::Range;

use memchr::memmem;

use super::REDACTED;

const MASK: &[u8] = REDACTED.as_bytes();
/// How much of the text on each side of a mask is used to recognize it.
const CONTEXT_BYTES: usize = 400;
/// Each new mask is compared with each old one, so their product is limited.
const MAX_COMPARISONS: usize = 1_000_000;

pub(crate) fn has_mask(bytes: &[u8]) -> bool {
    memmem::find(bytes, MASK).is_some()
}

/// Sorts the ranges, and joins those that overlap.
pub(crate) fn merged(mut ranges: Vec<Range<usize>>) -> Vec<Range<usize>> {
    ranges.sort_by_key(|range| range.start);
    ranges.dedup_by(|later, earlier| {
        let overlaps = later.start < earlier.end;
        if overlaps {
            earlier.end = earlier.end.max(later.end);
        }
        overlaps
    });
    ranges
}

/// Replaces each of the ranges, which must be [`merged`], with the mask.
pub(crate) fn with_masks(bytes: &[u8], ranges: &[Range<usize>]) -> Vec<u8> {
    replaced(bytes, ranges.iter().map(|range| (range.clone(), MASK)))
}

fn replaced<'a>(bytes: &[u8], edits: impl Iterator<Item = (Range<usize>, &'a [u8])>) -> Vec<u8> {
    let (mut result, mut copied) = (Vec::with_capacity(bytes.len()), 0);
    for (range, replacement) in edits {
        result.extend_from_slice(&bytes[copied..range.start]);
        result.extend_from_slice(replacement);
        copied = range.end;
    }
    result.extend_from_slice(&bytes[copied..]);
    result
}

pub(crate) struct Restored {
    pub content: Vec<u8>,
    /// The line of the first mask that stands for nothing in the old file, and is still there.
    pub unknown_mask: Option<usize>,
    /// Some masked value of the old file is not in `content`.
    pub lacks_a_value: bool,
    /// How well the text around the masks agreed.
    score: usize,
}

/// Replaces each mask in `new` with the value of `old` that it stands for. Each of the `views` is
/// one way in which the model may have seen `old` masked, and the one that fits best is used.
pub(crate) fn restore_values(old: &[u8], views: &[Vec<Range<usize>>], new: &[u8]) -> Restored {
    let all = views.iter().map(|ranges| restore_from(old, ranges, new));
    let best = all.max_by_key(|it| (it.unknown_mask.is_none(), it.score));
    best.unwrap_or_else(|| restore_from(old, &[], new))
}

fn restore_from(old: &[u8], ranges: &[Range<usize>], new: &[u8]) -> Restored {
    // The old file may also have the mask as ordinary text, which stands for itself.
    let literal = memmem::find_iter(old, MASK).map(|at| at..at + MASK.len());
    let ranges = merged(literal.chain(ranges.iter().cloned()).collect());
    let values: Vec<&[u8]> = ranges.iter().map(|range| &old[range.clone()]).collect();
    let shown = with_masks(old, &ranges);
    let (before, after) = (Mask::all_in(&shown), Mask::all_in(new));

    let (mut chosen, score) = pair_up(&before, &after, &values);
    let is_lost = |chosen: &[Option<usize>], index: usize| {
        let value = values[index];
        let is_restored = chosen.iter().flatten().any(|other| values[*other] == value);
        let count_in = |bytes: &[u8]| memmem::find_iter(bytes, value).count();
        value != MASK && !is_restored && count_in(new) <= count_in(&shown)
    };
    let lost: Vec<_> = (0..values.len()).filter(|&index| is_lost(&chosen, index)).collect();
    let unknown: Vec<_> = (0..after.len()).filter(|&index| chosen[index].is_none()).collect();
    let mut lacks_a_value = !lost.is_empty();
    // One value is missing and one mask is left over, so its variable has been renamed.
    if let (&[value], &[mask]) = (&lost[..], &unknown[..])
        && before.get(value).is_some_and(|it| it.left.first() == after[mask].left.first())
    {
        (chosen[mask], lacks_a_value) = (Some(value), false);
    }

    let pairs = || after.iter().zip(&chosen);
    let edits =
        pairs().filter_map(|(mask, it)| Some((mask.at..mask.at + MASK.len(), values[(*it)?])));
    let line_of = |mask: &Mask| memchr::memchr_iter(b'\n', &new[..mask.at]).count() + 1;
    let unknown_mask = pairs().find(|(_, it)| it.is_none()).map(|(mask, _)| line_of(mask));
    Restored { content: replaced(new, edits), unknown_mask, lacks_a_value, score }
}

/// For each mask `after`, the index of the one `before` that it stands for. Also returns how well
/// their lines agree in total.
fn pair_up(before: &[Mask], after: &[Mask], values: &[&[u8]]) -> (Vec<Option<usize>>, usize) {
    let (mut chosen, mut score) = (vec![None; after.len()], 0);
    if before.len() != values.len() || before.len().saturating_mul(after.len()) > MAX_COMPARISONS {
        return (chosen, score);
    }
    let mut by_candidates = BTreeMap::<Vec<usize>, Vec<usize>>::new();
    for (index, mask) in after.iter().enumerate() {
        let likenesses: Vec<_> = before.iter().map(|other| mask.likeness(other)).collect();
        let Some(best) = likenesses.iter().flatten().max() else { continue };
        score += best[0];
        let candidates = (0..before.len()).filter(|&other| likenesses[other] == Some(*best));
        by_candidates.entry(candidates.collect()).or_default().push(index);
    }
    for (candidates, masks) in by_candidates {
        let are_same = candidates.iter().all(|&other| values[other] == values[candidates[0]]);
        for (position, &index) in masks.iter().enumerate() {
            if are_same {
                chosen[index] = Some(candidates[0]);
            } else if masks.len() == candidates.len() {
                // Masks that look alike, such as the lines of a key, keep their order.
                chosen[index] = Some(candidates[position]);
            }
        }
    }
    (chosen, score)
}

/// One mask, with the text around it. Carriage returns are left out.
struct Mask {
    at: usize,
    /// The text before the mask, backwards.
    left: Vec<u8>,
    right: Vec<u8>,
    /// The nearest word before the mask on its line, backwards: a variable, or the user of a URL.
    label: Vec<u8>,
}

impl Mask {
    fn all_in(bytes: &[u8]) -> Vec<Self> {
        fn context<'a>(bytes: impl Iterator<Item = &'a u8>) -> Vec<u8> {
            bytes.copied().filter(|byte| *byte != b'\r').take(CONTEXT_BYTES).collect()
        }
        let is_word = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_';
        let mask_at = |at: usize| {
            let left = context(bytes[..at].iter().rev());
            let line = left.iter().copied().take_while(|byte| *byte != b'\n');
            let label = line.skip_while(|byte| !is_word(byte)).take_while(is_word).collect();
            Self { at, left, right: context(bytes[at + MASK.len()..].iter()), label }
        };
        memmem::find_iter(bytes, MASK).map(mask_at).collect()
    }

    /// How many bytes agree on the line, before it and after it. `None` if the labels differ.
    fn likeness(&self, other: &Self) -> Option<[usize; 3]> {
        if self.label != other.label {
            return None;
        }
        let common = |ours: &[u8], theirs: &[u8]| {
            let length = ours.iter().zip(theirs).take_while(|(a, b)| a == b).count();
            (memchr::memchr(b'\n', &ours[..length]).unwrap_or(length), length)
        };
        let (left, right) = (common(&self.left, &other.left), common(&self.right, &other.right));
        Some([left.0 + right.0, left.1, right.1])
    }
}
