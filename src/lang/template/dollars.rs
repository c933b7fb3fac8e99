//! Expands `$name` and `${name}` in the text that the author wrote.

use std::collections::BTreeSet;
use std::ops::Range;

use super::limits::{MAX_BYTES, TOO_MUCH_WORK};
use super::{Fragment, RenderMode, with_slots};
use crate::lang::{aliases, shell};
use crate::model::{Context, value_text};

/// The length of the prefix of a dotted name that is a variable, and its value. `None` leaves the
/// `$` unexpanded.
pub(super) type LookupResult = Result<Option<(usize, String)>, String>;

struct Reference<'a> {
    /// From the `$` to the end of the name, or to its closing brace.
    whole: Range<usize>,
    dotted: &'a str,
    braced: bool,
}

fn references(text: &str) -> impl Iterator<Item = Reference<'_>> {
    text.match_indices('$').filter_map(|(at, _)| {
        if shell::ends_with_odd_run(&text[..at], '\\') || text[..at].ends_with('$') {
            return None;
        }
        let after = &text[at + 1..];
        let (braced, rest) = after.strip_prefix('{').map_or((false, after), |rest| (true, rest));
        let in_name =
            |c: char| c.is_ascii_alphanumeric() || "_.".contains(c) || (braced && c == '-');
        let dotted = rest[..rest.find(|c| !in_name(c)).unwrap_or(rest.len())].trim_end_matches('.');
        let is_name = dotted.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_');
        let whole = at..at + 1 + dotted.len() + if braced { 2 } else { 0 };
        (is_name && (!braced || rest[dotted.len()..].starts_with('}'))).then_some(Reference {
            whole,
            dotted,
            braced,
        })
    })
}

fn head(dotted: &str) -> &str {
    dotted.split('.').next().unwrap_or(dotted)
}

pub(super) fn is_qualified(dotted: &str) -> bool {
    dotted.contains('.') && ["context", "graph", "inputs", "input"].contains(&head(dotted))
}

/// The names that a command assigns, which are left for the shell to expand.
fn kept(fragments: &[Fragment], mode: RenderMode) -> BTreeSet<String> {
    let has_dollar =
        || fragments.iter().any(|p| matches!(p, Fragment::Written(text) if text.contains('$')));
    if mode == RenderMode::Command && has_dollar() {
        shell::assigned_names(&with_slots(fragments))
    } else {
        BTreeSet::new()
    }
}

pub(super) fn names(fragments: &[Fragment], mode: RenderMode) -> Vec<String> {
    let kept = kept(fragments, mode);
    let written = fragments.iter().filter(|fragment| matches!(fragment, Fragment::Written(_)));
    let names = written.flat_map(|fragment| references(fragment.as_str())).map(|found| {
        if found.braced || is_qualified(found.dotted) { found.dotted } else { head(found.dotted) }
    });
    names.filter(|name| !kept.contains(head(name))).map(str::to_owned).collect()
}

pub(super) fn expand(
    fragments: Vec<Fragment>,
    mode: RenderMode,
    lookup: &dyn Fn(&str) -> LookupResult,
) -> Result<Vec<Fragment>, String> {
    let kept = kept(&fragments, mode);
    let (mut expanded, mut left) = (Vec::new(), MAX_BYTES);
    for fragment in fragments {
        let Fragment::Written(text) = fragment else {
            expanded.push(fragment);
            continue;
        };
        let mut copied = 0;
        for Reference { whole, dotted, braced } in references(&text) {
            if kept.contains(head(dotted)) {
                continue;
            }
            let Some((length, value)) = lookup(dotted)? else { continue };
            if braced && length < dotted.len() {
                continue;
            }
            left = left.checked_sub(value.len()).ok_or(TOO_MUCH_WORK)?;
            expanded.push(Fragment::Written(text[copied..whole.start].to_owned()));
            expanded.push(Fragment::Value(value));
            copied = whole.end - (dotted.len() - length);
        }
        expanded.push(Fragment::Written(text[copied..].to_owned()));
    }
    Ok(expanded)
}

/// Finds the longest defined prefix of `dotted`, so that `$name.txt` is a value followed by `.txt`.
pub(super) fn lookup(context: &Context, dotted: &str, placeholders: bool) -> LookupResult {
    let value_of = |name: &str| {
        if is_qualified(name) {
            return context.get(&aliases::context_key(name));
        }
        let mut prefixes = ["inputs", "graph"].into_iter();
        let declared = prefixes.find_map(|prefix| context.get(&format!("{prefix}.{name}")))?;
        context.get(name).or(Some(declared))
    };
    const MAX_NAME_SEGMENTS: usize = 32;
    let ends = dotted.match_indices('.').map(|(at, _)| at).chain([dotted.len()]);
    for end in ends.take(MAX_NAME_SEGMENTS).collect::<Vec<_>>().into_iter().rev() {
        if let Some(value) = value_of(&dotted[..end]) {
            return Ok(Some((end, value_text(value).into_owned())));
        }
    }
    match dotted.strip_prefix("context.") {
        Some(key) if placeholders => Ok(Some((dotted.len(), format!("<{key}>")))),
        Some(key) => Err(format!("`{key}` is undefined")),
        None => Ok(None),
    }
}
