//! Sets up Jinja, and renders the Jinja tags of a template.

use std::fmt;
use std::sync::{Arc, LazyLock};

use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Object, ObjectRepr, Rest};
use minijinja::{
    Environment, Error, ErrorKind, Output, OutputSpanKind, State, UndefinedBehavior, Value,
};

use super::context_view::{self, ContextView};
use super::{Fragment, RenderMode, bindings, copy, limits, numbers};
use crate::model::{Context, value_text};

// In a command every value is written after one of these noncharacters. So even an empty value
// leaves a span in the output, and no value can claim to be code.
const VALUE_TAG: char = '\u{FDD0}';
const CODE_TAG: char = '\u{FDD1}';

static TEXT: LazyLock<Environment> = LazyLock::new(|| environment(RenderMode::Text));
static COMMAND: LazyLock<Environment> = LazyLock::new(|| environment(RenderMode::Command));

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

pub(super) fn syntax() -> SyntaxConfig {
    // `{#` must stay text, for the shell's `${#x}`. No file can hold the NUL that replaces it.
    static SYNTAX: LazyLock<SyntaxConfig> = LazyLock::new(|| {
        SyntaxConfig::builder()
            .comment_delimiters("\0#", "#\0")
            .keep_trailing_newline(true)
            .build()
            .unwrap_or_default()
    });
    SYNTAX.clone()
}

fn environment(mode: RenderMode) -> Environment<'static> {
    let mut environment = Environment::new();
    environment.set_syntax(syntax());
    environment.set_undefined_behavior(UndefinedBehavior::SemiStrict);
    // Debug mode looks names up again to describe an error, which would make the error name the
    // wrong variable.
    environment.set_debug(false);
    environment.set_fuel(Some(limits::FUEL));
    environment.remove_global("debug");
    minijinja_contrib::add_to_environment(&mut environment);
    environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    copy::add_to_environment(&mut environment);
    environment.add_filter("tojson", limits::tojson);
    environment.add_filter("split", limits::split);
    environment.add_filter(numbers::ORDERED, numbers::ordered);
    environment.add_filter(numbers::EQUATED, numbers::equated);
    environment.set_formatter(move |out: &mut Output, _: &mut State, value: &Value| {
        let is_code = value.downcast_object_ref::<Raw>().is_some();
        if mode == RenderMode::Command {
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
            minijinja::filters::default(state, &context_view::missing_to_undefined(value), rest)
        });
    }
    environment.add_test("defined", |value: &Value| {
        !context_view::missing_to_undefined(value).is_undefined()
    });
    environment.add_test("undefined", |value: &Value| {
        context_view::missing_to_undefined(value).is_undefined()
    });
    environment
}

/// Formats a value as a condition reads it: `true` and JSON, where Jinja would use Python's
/// spellings.
fn text_of(value: &Value) -> Result<String, Error> {
    match value.as_str() {
        Some(text) => Ok(text.to_owned()),
        None => Ok(value_text(&json_of(value, limits::MAX_WRITTEN_NESTING)?).into_owned()),
    }
}

fn json_of(value: &Value, levels: usize) -> Result<serde_json::Value, Error> {
    if let Some(own) = context_view::own_value(value) {
        return Ok(own);
    }
    limits::check_size(value, levels)?;
    serde_json::to_value(value)
        .map_err(|error| Error::new(ErrorKind::InvalidOperation, error.to_string()))
}

pub(super) fn has_tags(source: &str) -> bool {
    source.contains("{{") || source.contains("{%")
}

/// Rewrites a template for Jinja, adding numeric comparisons and limits on its values.
fn rewrite(source: &str) -> Result<String, String> {
    let compared = numbers::with_numeric_comparisons(source);
    // The numeric rewrite adds at most four tokens for each of the author's.
    limits::check_length(&compared, 5)?;
    Ok(bindings::with_checked_bindings(&compared))
}

pub(super) fn is_filter(name: &str) -> bool {
    let answer = TEXT
        .compile_expression("name is filter")
        .and_then(|test| test.eval(minijinja::context! { name }));
    answer.is_ok_and(|answer| answer.is_true())
}

pub(crate) fn syntax_error(source: &str) -> Option<String> {
    if !has_tags(source) {
        return None;
    }
    if let Err(why) = limits::check_length(source, 1) {
        return Some(why);
    }
    let error = limits::with_large_stack(|| TEXT.template_from_str(source).err())?;
    Some(error.detail().unwrap_or("syntax error").to_owned())
}

/// Renders the tags. Text that is not valid Jinja is returned unchanged.
pub(super) fn render(
    source: &str,
    mode: RenderMode,
    context: &Context,
    placeholders: bool,
) -> Result<Vec<Fragment>, String> {
    let environment = if mode == RenderMode::Command { &COMMAND } else { &TEXT };
    if !has_tags(source) || syntax_error(source).is_some() {
        return Ok(vec![Fragment::Written(source.to_owned())]);
    }
    let (output, spans) = limits::with_large_stack(|| {
        let rewritten = rewrite(source)?;
        let template = environment.template_from_str(&rewritten).map_err(|it| it.to_string())?;
        let view = ContextView::new(source, context, placeholders);
        view.finish(template.render_with_spans(view.root()))
    })?;
    // Output that a block captures and writes later carries the tags of the values inside it.
    let captures =
        ["endmacro", "endset", "endfilter", "endcall"].iter().any(|end| source.contains(end));
    let untagged = |text: &str| {
        if captures { text.replace([VALUE_TAG, CODE_TAG], "") } else { text.to_owned() }
    };
    let mut fragments = Vec::new();
    for span in spans {
        let text = output.get(span.output_range()).unwrap_or_default();
        match (span.kind(), fragments.last_mut()) {
            (OutputSpanKind::Raw, Some(Fragment::Written(before))) => before.push_str(text),
            (OutputSpanKind::Raw, _) => fragments.push(Fragment::Written(text.to_owned())),
            _ if mode == RenderMode::Text => fragments.push(Fragment::Value(text.to_owned())),
            _ => fragments.push(match text.strip_prefix(CODE_TAG) {
                Some(code) => Fragment::Code(untagged(code)),
                None => Fragment::Value(untagged(text.strip_prefix(VALUE_TAG).unwrap_or(text))),
            }),
        }
    }
    Ok(fragments)
}

/// The value of a template that is one expression; `None` for any other template.
pub(super) fn evaluate(
    source: &str,
    context: &Context,
    placeholders: bool,
) -> Option<Result<serde_json::Value, String>> {
    if !source.trim_start().starts_with("{{") || limits::check_length(source, 1).is_err() {
        return None;
    }
    limits::with_large_stack(|| {
        let rewritten = rewrite(source).ok()?;
        let inner = rewritten.trim().strip_prefix("{{")?.strip_suffix("}}")?;
        let expression = TEXT.compile_expression(inner.trim_matches(['-', '+'])).ok()?;
        let view = ContextView::new(source, context, placeholders);
        let value = expression.eval(view.root());
        if value.as_ref().is_ok_and(Value::is_undefined) {
            // Fall back to rendering, which distinguishes `{{ x[9] }}`, an error, from `{{ x if
            // false }}`, which is empty.
            return None;
        }
        Some(view.finish(value.and_then(|value| json_of(&value, limits::MAX_KEPT_NESTING))))
    })
}
