//! Finds the names in text that is not valid Jinja, to tell a typo from another template language.

use super::mentions::tokens;

const KEYWORDS: [&str; 9] = ["if", "elif", "for", "in", "set", "not", "and", "or", "else"];

/// The names in each tag, closed or not. Go's `{{.Names}}` has none, because of its dot.
pub(in crate::lang) fn names_in_broken_tags(source: &str) -> Vec<&str> {
    let mut names = Vec::new();
    // Everything between `raw` and `endraw` is meant as text.
    let mut is_raw = false;
    let mut rest = source;
    while let Some(tag) = after_opener(rest) {
        rest = tag;
        let end = tag.find(['{', '}', '\n']).unwrap_or(tag.len());
        let mut inside = names_in(&tag[..end]).peekable();
        match inside.peek() {
            Some(&word @ ("raw" | "endraw")) => is_raw = word == "raw",
            _ if is_raw => {}
            _ if tag[end..].starts_with('}') => names.extend(inside),
            // What follows the first name of an open tag may be prose.
            _ => names.extend(inside.next()),
        }
    }
    names
}

fn after_opener(text: &str) -> Option<&str> {
    let mut after_braces = text.match_indices('{').map(|(at, _)| &text[at + 1..]);
    let tag = after_braces.find_map(|rest| rest.strip_prefix(['{', '%']))?;
    Some(tag.trim_start_matches(['{', '-', '+']).trim_start())
}

/// The first name in each `{ name }}`, which Jinja treats as text.
pub(in crate::lang) fn names_in_unopened_tags(source: &str) -> Vec<&str> {
    // If the braces balance, the text is nested JSON or code.
    if source.matches('}').count() <= source.matches('{').count() {
        return Vec::new();
    }
    let mut names = Vec::new();
    for before_closer in source.rsplit("}}").skip(1) {
        if let Some((before, tag)) = before_closer.rsplit_once('{')
            && !before.ends_with(['{', '$'])
            && !tag.contains(['}', '\n', ':'])
        {
            names.extend(names_in(tag.trim_start()).next());
        }
    }
    names
}

fn names_in(tag: &str) -> impl Iterator<Item = &str> {
    let is_name = |token: &&str| token.starts_with(|c: char| c.is_alphabetic() || c == '_');
    tokens(tag).into_iter().filter(is_name).filter(|token| !KEYWORDS.contains(token))
}
