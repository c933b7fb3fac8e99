//! The Jinja half of a template.

use std::fmt;
use std::sync::{Arc, LazyLock};

use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Object, ObjectRepr, Rest};
use minijinja::{
    Environment, Error, ErrorKind, Output, OutputSpanKind, State, UndefinedBehavior, Value,
};

use super::scope::{self, Scope};
use super::{Dialect, Piece, limits, mentions, numbers};
use crate::model::{Context, value_text};

// In a command every value is written after one of these noncharacters. So even an empty value
// leaves a span in the output, and no value can claim to be code.
const VALUE_TAG: char = '\u{FDD0}';
const CODE_TAG: char = '\u{FDD1}';

static TEXT: LazyLock<Environment> = LazyLock::new(|| environment(Dialect::Text));
static COMMAND: LazyLock<Environment> = LazyLock::new(|| environment(Dialect::Command));

#[derive(Debug)]
struct Raw(String);

impl Object for Raw {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn render(self: &Arc<Self>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

fn environment(dialect: Dialect) -> Environment<'static> {
    let mut environment = Environment::new();
    // `{#` must stay text, for the shell's `${#x}`. No file can hold the NUL that replaces it.
    let syntax = SyntaxConfig::builder()
        .comment_delimiters("\0#", "#\0")
        .keep_trailing_newline(true)
        .build();
    environment.set_syntax(syntax.unwrap_or_default());
    environment.set_undefined_behavior(UndefinedBehavior::SemiStrict);
    // Debug mode looks names up again to describe an error, which would confuse the blame.
    environment.set_debug(false);
    environment.set_fuel(Some(limits::FUEL));
    environment.remove_global("debug");
    minijinja_contrib::add_to_environment(&mut environment);
    environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    environment.add_filter(numbers::ORDERED, numbers::ordered);
    environment.add_filter(numbers::EQUATED, numbers::equated);
    environment.set_formatter(move |out: &mut Output, _: &mut State, value: &Value| {
        let is_code = value.downcast_object_ref::<Raw>().is_some();
        if dialect == Dialect::Command {
            write!(out, "{}", if is_code { CODE_TAG } else { VALUE_TAG })?;
        }
        Ok(out.write_str(&text_of(value)?)?)
    });
    environment.add_filter("raw", |value: &Value| match value.is_undefined() {
        true => Ok(value.clone()),
        false => text_of(value).map(|text| Value::from_object(Raw(text))),
    });
    for name in ["default", "d"] {
        environment.add_filter(name, |state: &State, value: &Value, rest: Rest<Value>| {
            minijinja::filters::default(state, &scope::settle(value), rest)
        });
    }
    environment.add_test("defined", |value: &Value| !scope::settle(value).is_undefined());
    environment.add_test("undefined", |value: &Value| scope::settle(value).is_undefined());
    environment
}

/// As a condition reads it: `true` and JSON, where Jinja would write Python's spellings.
fn text_of(value: &Value) -> Result<String, Error> {
    match value.as_str() {
        Some(text) => Ok(text.to_owned()),
        None => Ok(value_text(&json_of(value, limits::MAX_WRITTEN_NESTING)?).into_owned()),
    }
}

fn json_of(value: &Value, levels: usize) -> Result<serde_json::Value, Error> {
    if let Some(own) = scope::own_value(value) {
        return Ok(own);
    }
    limits::check_size(value, levels)?;
    serde_json::to_value(value)
        .map_err(|error| Error::new(ErrorKind::InvalidOperation, error.to_string()))
}

pub(super) fn has_tags(source: &str) -> bool {
    source.contains("{{") || source.contains("{%")
}

/// Jinja's parser recurses once for each term of a sum and each `elif`, with no limit of its own.
fn is_too_deep(source: &str) -> bool {
    const MOST: usize = 1000;
    source.len() > MOST && mentions::longest_chain(source) > MOST
}

pub(super) fn is_filter(name: &str) -> bool {
    let answer = TEXT
        .compile_expression("name is filter")
        .and_then(|test| test.eval(minijinja::context! { name }));
    answer.is_ok_and(|answer| answer.is_true())
}

pub(crate) fn syntax_error(source: &str) -> Option<String> {
    if is_too_deep(source) {
        return Some("a tag, or a chain of `elif`, is too long".to_owned());
    }
    let error = has_tags(source).then(|| TEXT.template_from_str(source).err())??;
    Some(error.detail().unwrap_or("syntax error").to_owned())
}

/// Text that is not valid Jinja comes back as written.
pub(super) fn render(
    source: &str,
    dialect: Dialect,
    context: &Context,
    placeholders: bool,
) -> Result<Vec<Piece>, String> {
    let environment = if dialect == Dialect::Command { &COMMAND } else { &TEXT };
    if !has_tags(source) || syntax_error(source).is_some() {
        return Ok(vec![Piece::Written(source.to_owned())]);
    }
    let rewritten = numbers::with_numeric_comparisons(source);
    let template = environment.template_from_str(&rewritten).map_err(|error| error.to_string())?;
    let scope = Scope::new(source, context, placeholders);
    let (output, spans) = scope.conclude(template.render_with_spans(scope.root()))?;
    // Output that a block captures and writes later carries the tags of the values inside it.
    let captures =
        ["endmacro", "endset", "endfilter", "endcall"].iter().any(|end| source.contains(end));
    let untagged = |text: &str| {
        if captures { text.replace([VALUE_TAG, CODE_TAG], "") } else { text.to_owned() }
    };
    let mut pieces = Vec::new();
    for span in spans {
        let text = output.get(span.output_range()).unwrap_or_default();
        match (span.kind(), pieces.last_mut()) {
            (OutputSpanKind::Raw, Some(Piece::Written(before))) => before.push_str(text),
            (OutputSpanKind::Raw, _) => pieces.push(Piece::Written(text.to_owned())),
            _ if dialect == Dialect::Text => pieces.push(Piece::Value(text.to_owned())),
            _ => pieces.push(match text.strip_prefix(CODE_TAG) {
                Some(code) => Piece::Code(untagged(code)),
                None => Piece::Value(untagged(text.strip_prefix(VALUE_TAG).unwrap_or(text))),
            }),
        }
    }
    Ok(pieces)
}

/// The value of a template that is one expression; `None` for any other template.
pub(super) fn evaluate(
    source: &str,
    context: &Context,
    placeholders: bool,
) -> Option<Result<serde_json::Value, String>> {
    let rewritten = (!is_too_deep(source)).then(|| numbers::with_numeric_comparisons(source))?;
    let inner = rewritten.trim().strip_prefix("{{")?.strip_suffix("}}")?.trim_matches(['-', '+']);
    let expression = TEXT.compile_expression(inner).ok()?;
    let scope = Scope::new(source, context, placeholders);
    let value = expression.eval(scope.root());
    if value.as_ref().is_ok_and(Value::is_undefined) {
        // Rendering it tells `{{ x[9] }}`, an error, from `{{ x if false }}`, which is empty.
        return None;
    }
    Some(scope.conclude(value.and_then(|value| json_of(&value, limits::MAX_KEPT_NESTING))))
}
