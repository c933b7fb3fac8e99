//! Rewrites a template so that each value passes through [`copy`](super::copy) before it gets a
//! name: in `set`, `with` and `for`, and as an argument of a call.
//!
//! Jinja drops, compares and prints values by recursion, with no limit. One expression can nest a
//! value only as deeply as its tag is long, so limiting named values limits all of them.

use std::ops::Range;

use minijinja::machinery::{Token, tokenize};

use super::copy::{NAMED, STORED};
use super::jinja::syntax;

/// A token of a tag, and the number of brackets that are open around it.
struct TagToken<'a> {
    token: Token<'a>,
    span: Range<usize>,
    depth: usize,
}

pub(super) fn with_checked_bindings(source: &str) -> String {
    let mut insertions = Insertions::default();
    let (mut tag, mut depth) = (Vec::new(), 0_usize);
    for (token, span) in tokenize(source, false, syntax()).map_while(Result::ok) {
        match token {
            Token::TemplateData(_) => {}
            Token::VariableStart | Token::BlockStart => (tag, depth) = (Vec::new(), 0),
            Token::VariableEnd => insertions.calls(&tag, 0),
            Token::BlockEnd => insertions.statement(&tag),
            _ => {
                let opens =
                    matches!(token, Token::ParenOpen | Token::BracketOpen | Token::BraceOpen);
                depth = depth.saturating_sub(usize::from(is_closer(&token)));
                let span = span.start_offset as usize..span.end_offset as usize;
                tag.push(TagToken { token, span, depth });
                depth += usize::from(opens);
            }
        }
    }
    insertions.0.sort_by_key(|(at, _)| *at);
    let (mut rewritten, mut copied) = (String::with_capacity(source.len()), 0);
    for (at, text) in &insertions.0 {
        rewritten.extend([&source[copied..*at], text]);
        copied = *at;
    }
    rewritten + &source[copied..]
}

fn is_closer(token: &Token) -> bool {
    matches!(token, Token::ParenClose | Token::BracketClose | Token::BraceClose)
}

/// The comma-separated parts of a list whose own tokens are at `depth`.
fn parts<'t, 'a>(
    tokens: &'t [TagToken<'a>],
    depth: usize,
) -> impl Iterator<Item = &'t [TagToken<'a>]> {
    tokens.split(move |it| it.depth == depth && matches!(it.token, Token::Comma))
}

/// The parts of the list in the parentheses that open at the start of `tokens`.
fn arguments<'t, 'a>(tokens: &'t [TagToken<'a>]) -> Vec<&'t [TagToken<'a>]> {
    let [open @ TagToken { token: Token::ParenOpen, .. }, rest @ ..] = tokens else {
        return Vec::new();
    };
    let length = rest.iter().take_while(|it| it.depth > open.depth).count();
    parts(&rest[..length], open.depth + 1).collect()
}

/// The tokens after the `=` of `target = value`.
fn assigned<'t, 'a>(tokens: &'t [TagToken<'a>]) -> Option<&'t [TagToken<'a>]> {
    let depth = tokens.first()?.depth;
    let at = tokens.iter().position(|it| it.depth == depth && matches!(it.token, Token::Assign))?;
    Some(&tokens[at + 1..])
}

/// The expression that `for x in ... if ... recursive` iterates over.
fn iterated<'t, 'a>(tag: &'t [TagToken<'a>]) -> Option<&'t [TagToken<'a>]> {
    let start = 1 + tag.iter().position(|it| matches!(it.token, Token::Ident("in")))?;
    let end = (start + 1..tag.len()).find(|&at| {
        let is_keyword = match tag[at].token {
            Token::Ident("if") => true,
            Token::Ident("recursive") => at + 1 == tag.len(),
            _ => false,
        };
        is_keyword && tag[at].depth == 0 && !matches!(tag[at - 1].token, Token::Dot)
    });
    Some(&tag[start..end.unwrap_or(tag.len())])
}

#[derive(Default)]
struct Insertions(Vec<(usize, String)>);

impl Insertions {
    fn wrap(&mut self, expression: Option<&[TagToken]>, filter: &str) {
        let expression = expression.unwrap_or_default();
        if let (Some(first), Some(last)) = (expression.first(), expression.last()) {
            self.0
                .extend([(first.span.start, "(".into()), (last.span.end, format!(")|{filter} "))]);
        }
    }

    fn statement(&mut self, tag: &[TagToken]) {
        let [TagToken { token: Token::Ident(keyword), .. }, rest @ ..] = tag else { return };
        let after_name = if *keyword == "macro" { rest.get(1..).unwrap_or_default() } else { rest };
        match *keyword {
            "set" => self.set(rest),
            "for" => self.wrap(iterated(rest), NAMED),
            "with" => {
                for part in parts(rest, 0) {
                    self.wrap(assigned(part), NAMED);
                }
            }
            "macro" | "call" => {
                for parameter in arguments(after_name) {
                    self.wrap(assigned(parameter), NAMED);
                }
            }
            _ => {}
        }
        // Parentheses right after the keyword, or after a macro's name, are not a call.
        self.calls(tag, tag.len() - after_name.len());
    }

    fn set(&mut self, tokens: &[TagToken]) {
        let mut target =
            tokens.iter().take_while(|it| !matches!(it.token, Token::Assign | Token::Pipe));
        let filter = if target.any(|it| matches!(it.token, Token::Dot)) { STORED } else { NAMED };
        if let Some(value) = assigned(tokens) {
            self.wrap(Some(value), filter);
        } else if let Some(last) = tokens.last() {
            // The filters of `{% set x | f %}...{% endset %}` can give any value.
            self.0.push((last.span.end, format!("|{filter} ")));
        }
    }

    /// Checks the arguments of each call whose name is at `from` or later.
    fn calls(&mut self, tag: &[TagToken], from: usize) {
        for at in from..tag.len() {
            if !matches!(tag[at].token, Token::Ident(_)) && !is_closer(&tag[at].token) {
                continue;
            }
            let filter = match at.checked_sub(1).map(|before| &tag[before].token) {
                // A filter gives its arguments no name.
                Some(Token::Pipe) => continue,
                // `loop.changed(x)` keeps `x`.
                Some(Token::Dot) if matches!(tag[at].token, Token::Ident("changed")) => STORED,
                _ => NAMED,
            };
            for argument in arguments(&tag[at + 1..]) {
                let value = match argument {
                    [TagToken { token: Token::Mul | Token::Pow, .. }, spread @ ..] => spread,
                    _ => assigned(argument).unwrap_or(argument),
                };
                self.wrap(Some(value), filter);
            }
        }
    }
}
