//! Finds the names that a template's tags mention, and how they are used, without rendering it.

use std::collections::BTreeSet;

use super::{Fragment, jinja};
use crate::lang::shell;

pub(super) enum Part<'a> {
    Text(&'a str),
    Expression(&'a str),
    Statement(&'a str),
}

pub(super) fn parts(source: &str) -> Vec<Part<'_>> {
    let (mut parts, mut rest, mut raw) = (Vec::new(), source, false);
    let opener = |text: &str, raw: bool| {
        let mut braces = text.match_indices('{').map(|(at, _)| at);
        braces.find(|at| text[*at..].starts_with("{%") || (!raw && text[*at..].starts_with("{{")))
    };
    while let Some(open) = opener(rest, raw) {
        let is_statement = rest[open..].starts_with("{%");
        let closer = if is_statement { "%}" } else { "}}" };
        let Some((tag, after)) = rest[open + 2..].split_once(closer) else { break };
        let tag = tag.trim_matches(['-', '+']).trim();
        if raw && tag != "endraw" {
            parts.push(Part::Text(&rest[..rest.len() - after.len()]));
        } else {
            parts.push(Part::Text(&rest[..open]));
            parts.push(if is_statement { Part::Statement(tag) } else { Part::Expression(tag) });
            raw = tag == "raw";
        }
        rest = after;
    }
    parts.push(Part::Text(rest));
    parts
}

/// The template with an empty value for each expression, and every branch taken.
pub(super) fn outline(source: &str) -> Vec<Fragment> {
    if !jinja::has_tags(source) || jinja::syntax_error(source).is_some() {
        return vec![Fragment::Written(source.to_owned())];
    }
    let fragments = parts(source).into_iter().filter_map(|part| match part {
        Part::Text(text) => Some(Fragment::Written(text.to_owned())),
        Part::Expression(tag) if tokens(tag).ends_with(&["|", "raw"]) => {
            Some(Fragment::Code("_".into()))
        }
        Part::Expression(_) => Some(Fragment::Value(String::new())),
        Part::Statement(_) => None,
    });
    fragments.collect()
}

/// Splits a tag into dotted names, quoted strings, comparison operators and single symbols.
pub(super) fn tokens(mut tag: &str) -> Vec<&str> {
    let in_name = |c: char| c.is_alphanumeric() || c == '_' || c == '.';
    let mut tokens = Vec::new();
    while let Some(first) = tag.chars().next() {
        let length = match first {
            '"' | '\'' => {
                let mut quotes = tag.match_indices(first).skip(1).map(|(at, _)| at);
                quotes.find(|&at| !shell::ends_with_odd_run(&tag[..at], '\\')).map(|at| at + 1)
            }
            '=' | '!' | '<' | '>' if tag[1..].starts_with('=') => Some(2),
            _ if in_name(first) => tag.find(|c| !in_name(c)),
            _ => Some(first.len_utf8()),
        };
        let (token, rest) = tag.split_at(length.unwrap_or(tag.len()));
        tokens.push(token);
        tag = rest.trim_start();
    }
    tokens
}

#[derive(Debug, Default)]
pub(super) struct Mentions {
    pub filters: BTreeSet<String>,
    /// The names that the template sets itself.
    locals: BTreeSet<String>,
    called: BTreeSet<String>,
    /// The names that are read with no default.
    plain: BTreeSet<String>,
    /// The names that are read with `default`.
    defaulted: BTreeSet<String>,
    /// The names that are read under `if` or `is defined`, which is assumed to guard their other
    /// uses.
    tested: BTreeSet<String>,
    /// The last segments of the names that are tested for equality outside an `if`.
    compared: BTreeSet<String>,
    /// The segments that have a dot after them.
    followed: BTreeSet<String>,
    /// The quoted keys that appear in `[...]`.
    subscripts: BTreeSet<String>,
}

impl Mentions {
    pub fn of(source: &str) -> Self {
        let mut mentions = Self::default();
        for part in parts(source) {
            if let Part::Expression(tag) | Part::Statement(tag) = part {
                mentions.read(&tokens(tag));
            }
        }
        mentions
    }

    fn read(&mut self, tokens: &[&str]) {
        let mut under_if = false;
        let mut is_binding = matches!(tokens.first(), Some(&"for" | &"set"));
        for (at, &token) in tokens.iter().enumerate() {
            let before = at.checked_sub(1).map_or("", |at| tokens[at]);
            let after = &tokens[at + 1..];
            under_if = matches!(token, "if" | "elif") || (under_if && token != "else");
            is_binding &= !matches!(before, "in" | "=");
            if before == "[" && token.starts_with(['"', '\'']) {
                self.subscripts.insert(token.trim_matches(['"', '\'']).to_owned());
            }
            if !token.starts_with(|c: char| c.is_alphabetic() || c == '_') {
                continue;
            }
            if before == "|" {
                self.filters.insert(token.to_owned());
                continue;
            }
            if is_binding {
                self.locals.insert(token.to_owned());
            }
            let (token, after) = self.whole_name(token, after);
            let mut segments: Vec<_> = token.split('.').map(str::to_owned).collect();
            let last = segments.pop().unwrap_or_default();
            self.followed.extend(segments);
            let beside = |operators: &[&str]| {
                operators.contains(&before)
                    || after.first().is_some_and(|next| operators.contains(next))
            };
            if !under_if && beside(&["==", "!="]) {
                self.compared.insert(last);
            }
            let set = match after {
                ["|", "default" | "d", ..] | ["or", ..] => &mut self.defaulted,
                ["is", "defined" | "undefined", ..] | ["is", "not", "defined", ..] => {
                    &mut self.tested
                }
                _ if under_if => &mut self.tested,
                _ => &mut self.plain,
            };
            set.insert(token);
        }
    }

    /// `x.strip()` reads `x`, and `inputs["x"]` reads `inputs.x`. Returns the name and what follows it.
    fn whole_name<'a>(&mut self, token: &str, after: &'a [&'a str]) -> (String, &'a [&'a str]) {
        match (after, token.rsplit_once('.')) {
            (["(", ..], Some((name, _))) => (name.to_owned(), after),
            (["(", ..], None) => {
                self.called.insert(token.to_owned());
                (token.to_owned(), after)
            }
            (["[", key, "]", rest @ ..], _) if key.starts_with(['"', '\'']) => {
                (format!("{token}.{}", key.trim_matches(['"', '\''])), rest)
            }
            _ => (token.to_owned(), after),
        }
    }

    pub fn is_called(&self, name: &str) -> bool {
        self.called.contains(name)
    }

    /// Each name, and whether the template fails without it.
    pub fn names(&self) -> Vec<(String, bool)> {
        let needed = |name: &String| self.plain.contains(name) && !self.tested.contains(name);
        let all = self.plain.iter().chain(&self.defaulted).chain(&self.tested);
        all.filter(|name| !self.locals.contains(*name))
            .map(|name| (name.clone(), needed(name)))
            .collect()
    }

    pub fn all_names(&self) -> impl Iterator<Item = &String> {
        self.plain.iter().chain(&self.defaulted).chain(&self.tested)
    }

    /// All names except the template's own variables, their fields, and functions.
    pub fn free_names(&self) -> impl Iterator<Item = &String> {
        self.all_names().filter(|name| {
            let head = name.split('.').next().unwrap_or(name);
            !self.locals.contains(head) && !self.called.contains(head)
        })
    }

    pub fn needs_a_value(&self, segment: &str) -> bool {
        self.compared.contains(segment)
    }

    /// Whether a dot follows this part of a name somewhere.
    pub fn is_followed(&self, segment: &str) -> bool {
        self.followed.contains(segment)
    }

    pub fn is_subscript(&self, key: &str) -> bool {
        self.subscripts.contains(key)
    }
}
