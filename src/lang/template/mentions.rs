//! Which names a template's tags mention, and how, without rendering it.

use std::collections::BTreeSet;

use super::{Piece, jinja};

enum Part<'a> {
    Text(&'a str),
    Expression(&'a str),
    Statement(&'a str),
}

fn parts(source: &str) -> Vec<Part<'_>> {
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
        parts.push(Part::Text(&rest[..open]));
        parts.push(if is_statement { Part::Statement(tag) } else { Part::Expression(tag) });
        raw = tag == "raw" || (raw && tag != "endraw");
        rest = after;
    }
    parts.push(Part::Text(rest));
    parts
}

/// The template with an empty value for each expression, and every branch taken.
pub(super) fn outline(source: &str) -> Vec<Piece> {
    if !jinja::has_tags(source) || jinja::syntax_error(source).is_some() {
        return vec![Piece::Written(source.to_owned())];
    }
    let pieces = parts(source).into_iter().filter_map(|part| match part {
        Part::Text(text) => Some(Piece::Written(text.to_owned())),
        Part::Expression(tag) if tokens(tag).ends_with(&["|", "raw"]) => {
            Some(Piece::Code("_".into()))
        }
        Part::Expression(_) => Some(Piece::Value(String::new())),
        Part::Statement(_) => None,
    });
    pieces.collect()
}

/// Dotted names, quoted strings, comparison operators and single symbols.
fn tokens(mut tag: &str) -> Vec<&str> {
    let in_name = |c: char| c.is_alphanumeric() || c == '_' || c == '.';
    let mut tokens = Vec::new();
    while let Some(first) = tag.chars().next() {
        let length = match first {
            '"' | '\'' => tag[1..].find(first).map(|at| at + 2),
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
    /// Read with no default at hand.
    plain: BTreeSet<String>,
    /// Read with `default`.
    defaulted: BTreeSet<String>,
    /// Read under `if` or `is defined`, which is taken to guard its other uses.
    tested: BTreeSet<String>,
    /// Last parts of names that are compared where a missing value has no answer.
    compared: BTreeSet<String>,
    followed: BTreeSet<String>,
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
        for (at, &token) in tokens.iter().enumerate() {
            let before = at.checked_sub(1).map_or("", |at| tokens[at]);
            let after = &tokens[at + 1..];
            under_if = matches!(token, "if" | "elif") || (under_if && token != "else");
            if before == "[" && token.starts_with(['"', '\'']) {
                self.subscripts.insert(token.trim_matches(['"', '\'']).to_owned());
            }
            if !token.starts_with(|c: char| c.is_alphabetic() || c == '_') || before == "|" {
                continue;
            }
            let mut segments: Vec<_> = token.split('.').map(str::to_owned).collect();
            let last = segments.pop().unwrap_or_default();
            self.followed.extend(segments);
            let beside = |operators: &[&str]| {
                operators.contains(&before)
                    || after.first().is_some_and(|next| operators.contains(next))
            };
            if beside(&["<", "<=", ">", ">="]) || (!under_if && beside(&["==", "!="])) {
                self.compared.insert(last);
            }
            let set = match after {
                ["|", "default" | "d", ..] => &mut self.defaulted,
                ["is", "defined" | "undefined", ..] | ["is", "not", "defined", ..] => {
                    &mut self.tested
                }
                _ if under_if => &mut self.tested,
                _ => &mut self.plain,
            };
            set.insert(token.to_owned());
        }
    }

    /// Each name, and whether the template fails without it.
    pub fn names(&self) -> Vec<(String, bool)> {
        let needed = |name: &String| self.plain.contains(name) && !self.tested.contains(name);
        let all = self.plain.iter().chain(&self.defaulted).chain(&self.tested);
        all.map(|name| (name.clone(), needed(name))).collect()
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
