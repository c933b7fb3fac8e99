//! Separates two people's edits to one text file.
//!
//! Git's merge refuses edits to neighbouring lines, such as two additions at the end of a file.
//! Here, only edits to the same lines conflict.

use std::collections::HashSet;
use std::ops::Range;
use std::time::{Duration, Instant};

use similar::{Algorithm, DiffTag, capture_diff_slices_deadline};

/// After this time the diff becomes coarser, which can only add conflicts.
const DIFF_TIMEOUT: Duration = Duration::from_secs(5);

/// The lines `old` of one text are replaced by the lines `new` of another.
struct Hunk {
    old: Range<usize>,
    new: Range<usize>,
}

impl Hunk {
    fn overlaps(&self, other: &Self) -> bool {
        self.old == other.old || (self.old.start < other.old.end && other.old.start < self.old.end)
    }
}

fn lines(text: &[u8]) -> Vec<&[u8]> {
    text.split_inclusive(|&byte| byte == b'\n').collect()
}

/// The lines without their endings, which git may convert.
fn bare_lines(text: &[u8]) -> Vec<&[u8]> {
    let bare = lines(text).into_iter().map(|line| line.strip_suffix(b"\n").unwrap_or(line));
    bare.map(|line| line.strip_suffix(b"\r").unwrap_or(line)).collect()
}

fn hunks(old: &[u8], new: &[u8]) -> Vec<Hunk> {
    let deadline = Some(Instant::now() + DIFF_TIMEOUT);
    let (old, new) = (bare_lines(old), bare_lines(new));
    let (mut hunks, mut old_at, mut new_at) = (Vec::new(), 0, 0);
    for operation in capture_diff_slices_deadline(Algorithm::Myers, &old, &new, deadline) {
        let old = old_at..old_at + operation.old_range().len();
        let new = new_at..new_at + operation.new_range().len();
        (old_at, new_at) = (old.end, new.end);
        if operation.tag() != DiffTag::Equal {
            hunks.push(Hunk { old, new });
        }
    }
    hunks
}

/// Applies to `target` what changed from `base` to `changed`. `target` is itself an edit of `base`.
/// Returns `None` if both have changed the same lines in different ways, or if a file is binary.
pub(super) fn combine(base: &[u8], changed: &[u8], target: &[u8]) -> Option<Vec<u8>> {
    if [base, changed, target].iter().any(|text| text.contains(&0)) {
        return None;
    }
    let (changed_lines, mut result) = (lines(changed), lines(target));
    let (bare_changed, bare_target) = (bare_lines(changed), bare_lines(target));
    let others = hunks(base, target);
    // Going backwards keeps the positions of the remaining hunks valid.
    for hunk in hunks(base, changed).iter().rev() {
        if let Some(other) = others.iter().find(|other| other.overlaps(hunk)) {
            let is_same = bare_target[other.new.clone()] == bare_changed[hunk.new.clone()];
            if other.old == hunk.old && is_same {
                continue;
            }
            return None;
        }
        let previous = others.iter().rfind(|other| other.old.end <= hunk.old.start);
        let start = previous.map_or(hunk.old.start, |it| it.new.end + hunk.old.start - it.old.end);
        let replacement = changed_lines[hunk.new.clone()].iter().copied();
        result.splice(start..start + hunk.old.len(), replacement);
    }
    let mut text = Vec::new();
    for line in result {
        if text.last().is_some_and(|&byte| byte != b'\n') {
            text.push(b'\n');
        }
        text.extend_from_slice(line);
    }
    Some(text)
}

/// Whether `other` agrees with `edited` wherever `edited` differs from `original`.
pub(super) fn has_edit(original: &[u8], edited: &[u8], other: &[u8]) -> bool {
    let differences = hunks(edited, other);
    hunks(edited, original).iter().all(|hunk| !differences.iter().any(|it| it.overlaps(hunk)))
}

/// Whether `new` is a text that has kept no line of `old`, apart from blank ones.
pub(super) fn is_rewritten(old: &[u8], new: &[u8]) -> bool {
    let kept: HashSet<_> = bare_lines(new).into_iter().collect();
    let is_gone = |line: &&[u8]| line.trim_ascii().is_empty() || !kept.contains(line);
    !old.contains(&0) && !new.contains(&0) && bare_lines(old).iter().all(is_gone)
}
