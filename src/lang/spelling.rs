//! Decides whether a name is a typo of a known one. A typo stops a run, so this is much stricter
//! than `text::nearest`, which only picks a suggestion.

const MAX_NAME_BYTES: usize = 200;

/// The known name that `name` misspells. `None` if `name` is itself known.
pub(super) fn typo_of<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    if name.len() > MAX_NAME_BYTES {
        return None;
    }
    let (written, mut best) = (letters(name), None);
    for candidate in known {
        if candidate == name {
            return None;
        }
        if let Some(edits) = edits_of_typo(name, &written, candidate)
            && best.is_none_or(|best| (edits, candidate) < best)
        {
            best = Some((edits, candidate));
        }
    }
    best.map(|(_, candidate)| candidate)
}

pub(super) fn same_or_typo_of<'a>(
    name: &str,
    known: impl IntoIterator<Item = &'a str> + Clone,
) -> Option<&'a str> {
    known.clone().into_iter().find(|it| *it == name).or_else(|| typo_of(name, known))
}

/// Whether two names are anagrams, which is rarely intended.
pub(super) fn have_same_letters(a: &str, b: &str) -> bool {
    let [a, b] = [a, b].map(|name| {
        let mut letters = Vec::from_iter(letters(name).chars());
        letters.sort_unstable();
        letters
    });
    a == b
}

/// The edit distance, if it is small enough for a typo. `written` is `letters(name)`.
fn edits_of_typo(name: &str, written: &str, known: &str) -> Option<usize> {
    if name.len().abs_diff(known.len()) > 6 || are_variants(name, known) {
        return None;
    }
    let wanted = letters(known);
    if written == wanted {
        return (!written.is_empty()).then_some(0);
    }
    if written.chars().count().abs_diff(wanted.chars().count()) > 2 {
        return None;
    }
    let edits = strsim::osa_distance(written, &wanted);
    // With a shared prefix only the last part's length counts, so `workspace.name` is not a typo of
    // `workspace.base`.
    let (is_qualified, length) = match (name.rsplit_once('.'), known.rsplit_once('.')) {
        (Some((head, _)), Some((known_head, last))) if head == known_head => {
            (true, letters(last).chars().count())
        }
        _ => (false, wanted.chars().count()),
    };
    let is_typo = match (edits, length) {
        (1, _) if is_qualified => true,
        (1, 6..) | (2, 9..) => true,
        // Another first letter usually makes another word: `craft`, `pools`.
        (1, 5) => !written.chars().skip(1).eq(wanted.chars().skip(1)),
        (1, 3..=4) => is_typo_in_short_word(written, &wanted),
        _ => wanted.strip_suffix("ies").is_some_and(|stem| written.strip_suffix('y') == Some(stem)),
    };
    is_typo.then_some(edits)
}

/// Removes case and separators, so that they do not count as edits.
fn letters(name: &str) -> String {
    let mut letters = name.to_lowercase();
    letters.retain(|c| !matches!(c, '_' | '-' | '.' | ' '));
    letters
}

/// Whether two names differ on purpose, like `tier1` and `tier2`, or `review_a` and `review_b`.
fn are_variants(a: &str, b: &str) -> bool {
    fn stem(name: &str) -> &str {
        match name.rsplit_once(['_', '-']) {
            Some((stem, last)) if last.len() == 1 => stem,
            _ => name.trim_end_matches(|c: char| c.is_ascii_digit()),
        }
    }
    stem(a) == stem(b)
}

/// Decides for two words that are one edit apart. Short words have many real neighbours (`mode`,
/// `more`, `model`), so the only typos are swapped letters, a doubled letter, and a dropped letter
/// other than the first.
fn is_typo_in_short_word(written: &str, wanted: &str) -> bool {
    if have_same_letters(written, wanted) {
        return true;
    }
    let [mut written, mut wanted] = [written, wanted].map(|word| Vec::from_iter(word.chars()));
    if written.len() < wanted.len() {
        return written.first() == wanted.first();
    }
    written.dedup();
    wanted.dedup();
    written == wanted
}

#[cfg(test)]
mod tests {
    use super::*;

    const KNOWN: &str = "k cwd goal type mode base show draft shape tools prompt condition \
        goal_gate max_retries tool.output workspace.base tier1 review_a größe";

    #[test]
    fn a_slip_of_the_fingers_is_a_typo() {
        let cases = "cdw:cwd gaol:goal typ:type typpe:type shspe:shape tool:tools promt:prompt \
            conditional:condition Condition:condition goalGate:goal_gate goal-gate:goal_gate \
            max_retry:max_retries tool.ouptut:tool.output tool_output:tool.output \
            workspace.bsae:workspace.base teir1:tier1 gröeß:größe";
        for (written, wanted) in cases.split(' ').map(|case| case.split_once(':').unwrap()) {
            assert_eq!(typo_of(written, KNOWN.split(' ')), Some(wanted), "{written}");
        }
    }

    #[test]
    fn another_word_is_not() {
        let words = "goal n ok cmd goat goals code node more case bash how slow craft pools scope \
            stage min_gate tool.input workspace.name tier2 tier review_b _";
        for word in words.split(' ') {
            assert_eq!(typo_of(word, KNOWN.split(' ')), None, "{word}");
        }
    }
}
