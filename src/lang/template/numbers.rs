//! Makes Jinja compare text with numbers the way that conditions do.
//!
//! Inputs and command output are text, and Jinja ranks any text above any number, so `"2" > 80` is
//! true. To fix that, the sides of a comparison are passed through a filter that parses them.

use minijinja::{Error, ErrorKind, Value};

use super::mentions::{Part, parts, tokens};
use crate::lang::values;
use crate::model::text;

/// The filters' names must be ones that no author would use.
pub(super) const ORDERED: &str = "__ordered";
pub(super) const EQUATED: &str = "__equated";

pub(super) fn equated(value: &Value) -> Value {
    let number = value.as_str().and_then(|text| values::number(text).ok());
    number.map_or_else(|| value.clone(), Value::from)
}

pub(super) fn ordered(value: &Value) -> Result<Value, Error> {
    let number = equated(value);
    if number.is_number() {
        return Ok(number);
    }
    let shown = text::one_line(&value.to_string(), 40);
    Err(Error::new(
        ErrorKind::InvalidOperation,
        format!("`{shown}` is compared as a number, and is not one"),
    ))
}

pub(super) fn with_numeric_comparisons(source: &str) -> String {
    let end_of = |token: &str| token.as_ptr() as usize - source.as_ptr() as usize + token.len();
    let is_quoted = |token: &str| token.starts_with(['"', '\'']);
    let mut insertions = Vec::new();
    for part in parts(source) {
        let (Part::Expression(tag) | Part::Statement(tag)) = part else { continue };
        let tokens = tokens(tag);
        for (at, window) in tokens.windows(3).enumerate() {
            match *window {
                [left, "<" | "<=" | ">" | ">=", right] if !is_quoted(left) && !is_quoted(right) => {
                    insertions.push((end_of(left), ORDERED));
                    insertions.extend(
                        last_of_operand(&tokens[at + 2..]).map(|last| (end_of(last), ORDERED)),
                    );
                }
                [left, "==" | "!=", right] if right.starts_with(|c: char| c.is_ascii_digit()) => {
                    insertions.push((end_of(left), EQUATED));
                }
                _ => {}
            }
        }
    }
    insertions.sort_unstable();
    let (mut rewritten, mut copied) = (String::with_capacity(source.len()), 0);
    for (at, filter) in insertions {
        rewritten.extend([&source[copied..at], "|", filter, " "]);
        copied = at;
    }
    rewritten + &source[copied..]
}

/// The last token of an operand: a name, number or bracket, with its subscripts, calls and filters.
fn last_of_operand<'a>(tokens: &[&'a str]) -> Option<&'a str> {
    let mut depth = 0;
    for (at, token) in tokens.iter().enumerate() {
        depth +=
            i32::from(["(", "[", "{"].contains(token)) - i32::from([")", "]", "}"].contains(token));
        let continues =
            tokens.get(at + 1).is_some_and(|next| next.starts_with(['(', '[', '|', '.']));
        if depth <= 0 && !continues && !["|", "-"].contains(token) {
            return Some(token);
        }
    }
    None
}
