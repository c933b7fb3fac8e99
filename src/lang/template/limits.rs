//! Limits on the work that a template may do, and on the size of its values.

use std::sync::Arc;

use minijinja::machinery::{Token, tokenize};
use minijinja::value::{Kwargs, ValueKind};
use minijinja::{Error, ErrorKind, State, Value, filters};

use super::jinja::syntax;

/// The budget of Jinja instructions. Producing 64 bytes costs as much as one instruction.
pub(super) const FUEL: u64 = 5_000_000;
const BYTES_PER_FUEL: usize = 64;
pub(super) const MAX_BYTES: usize = FUEL as usize * BYTES_PER_FUEL;
/// The nesting limit for a stored value. A loop could otherwise wrap a value at each visit until
/// the store cannot read it back.
pub(super) const MAX_KEPT_NESTING: usize = 128;
/// The nesting limit for a value that is only written as text, which must still fit the stack.
pub(super) const MAX_WRITTEN_NESTING: usize = 500;

pub(super) const TOO_MUCH_WORK: &str = "the template does too much work; does it loop?";

const MAX_TOKENS: usize = 100_000;
const MAX_TOKENS_IN_A_TAG: usize = 1000;
const MAX_ELIFS: usize = 1000;

/// Enough for the deepest recursion that the other limits allow, in a debug build too.
const STACK_BYTES: usize = 32 * 1024 * 1024;

/// Runs Jinja on a stack of its own, since the caller's thread may have a small one.
pub(super) fn with_large_stack<T>(work: impl FnOnce() -> T) -> T {
    stacker::grow(STACK_BYTES, work)
}

/// Jinja's parser recurses for each term of a sum and each `elif`, with no limit of its own. Its
/// own lexer counts the tokens, so that both agree on where a tag ends. `factor` scales the limits.
pub(super) fn check_length(source: &str, factor: usize) -> Result<(), String> {
    let (mut in_tag, mut elifs) = (0, 0);
    for (index, (token, _)) in tokenize(source, false, syntax()).map_while(Result::ok).enumerate() {
        match token {
            Token::TemplateData(_) | Token::VariableEnd | Token::BlockEnd => {}
            Token::VariableStart | Token::BlockStart => in_tag = 0,
            _ => in_tag += 1,
        }
        elifs += usize::from(matches!(token, Token::Ident("elif")));
        if in_tag > MAX_TOKENS_IN_A_TAG * factor || elifs > MAX_ELIFS {
            return Err("a tag, or a chain of `elif`, is too long".to_owned());
        }
        if index >= MAX_TOKENS * factor {
            return Err("it has more than 100,000 tokens".to_owned());
        }
    }
    Ok(())
}

pub(super) fn too_deep() -> Error {
    Error::new(ErrorKind::InvalidOperation, "the value is nested too deeply")
}

/// Checks a value's size and depth. Jinja's values share their parts, so a value that was cheap to
/// make may be huge or contain itself.
pub(super) fn check_size(value: &Value, levels: usize) -> Result<(), Error> {
    let mut left = MAX_BYTES;
    spend(value, levels, Indent::default(), &mut left)
}

/// Jinja's `tojson`, charged in advance. Jinja charges only for text that it has already made.
pub(super) fn tojson(
    state: &State,
    value: &Value,
    indent: Option<Value>,
    options: Kwargs,
) -> Result<Value, Error> {
    let width = indent.clone().or(options.peek("indent")?).and_then(|it| it.as_usize());
    let width = width.unwrap_or_default();
    let mut left = MAX_BYTES;
    spend(value, MAX_WRITTEN_NESTING, Indent { width, total: width }, &mut left)?;
    state.consume_fuel(((MAX_BYTES - left) / BYTES_PER_FUEL) as u64)?;
    filters::tojson(value, indent, options)
}

/// Jinja's `split`, charged in advance for each part.
pub(super) fn split(
    state: &State,
    value: &Value,
    separator: Option<Arc<str>>,
    max_splits: Option<i64>,
) -> Result<Value, Error> {
    let text = value.as_str().unwrap_or_default();
    let limit = max_splits.and_then(|it| usize::try_from(it).ok()).unwrap_or(FUEL as usize);
    let parts = match &separator {
        Some(separator) => text.split(&**separator).take(limit).count(),
        None => text.split_whitespace().take(limit).count(),
    };
    state.consume_fuel(parts as u64)?;
    filters::split(value, separator, max_splits)
}

/// The indentation of pretty JSON: what one level adds, and what a line at this level has.
#[derive(Clone, Copy, Default)]
struct Indent {
    width: usize,
    total: usize,
}

fn spend(value: &Value, levels: usize, indent: Indent, left: &mut usize) -> Result<(), Error> {
    let size = (BYTES_PER_FUEL + value.as_str().map_or(0, str::len)).saturating_add(indent.total);
    let indent = Indent { total: indent.total.saturating_add(indent.width), ..indent };
    *left = left.checked_sub(size).ok_or(ErrorKind::OutOfFuel)?;
    if !matches!(value.kind(), ValueKind::Seq | ValueKind::Map | ValueKind::Iterable) {
        return Ok(());
    }
    for item in value.try_iter().into_iter().flatten() {
        let levels = levels.checked_sub(1).ok_or_else(too_deep)?;
        spend(&item, levels, indent, left)?;
        if value.kind() == ValueKind::Map {
            spend(&value.get_item(&item)?, levels, indent, left)?;
        }
    }
    Ok(())
}
