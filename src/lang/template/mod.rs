//! Templates: Jinja, and `$name` beside it. An inserted value is never expanded again.

mod dollars;
mod jinja;
mod limits;
mod mentions;
mod numbers;
mod scope;
#[cfg(test)]
mod tests;

use serde_json::Value;

pub(super) use jinja::syntax_error;

use super::shell::{self, SLOT, Script};
use crate::model::{Context, Fault, FaultKind};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Dialect {
    Text,
    Command,
}

/// Part of a rendered template.
#[derive(Debug, PartialEq)]
enum Piece {
    /// What the author wrote.
    Written(String),
    Value(String),
    /// A value marked `| raw`.
    Code(String),
}

impl Piece {
    fn as_str(&self) -> &str {
        let (Self::Written(text) | Self::Value(text) | Self::Code(text)) = self;
        text
    }
}

#[derive(Debug)]
pub(crate) struct RenderedCommand {
    pub script: Script,
    /// With the values in place, for people to read. Never run.
    pub display: String,
}

pub(crate) struct Templates<'a> {
    context: &'a Context,
    /// In a simulation nothing fails to render: a missing value shows as `<name>`.
    placeholders: bool,
}

impl<'a> Templates<'a> {
    pub fn new(context: &'a Context, placeholders: bool) -> Self {
        Self { context, placeholders }
    }

    pub fn text(&self, source: &str) -> Result<String, Fault> {
        Ok(self.pieces(source, Dialect::Text)?.iter().map(Piece::as_str).collect())
    }

    /// Like [`Self::text`], but a template that is one `{{ expression }}` keeps its type.
    pub fn value(&self, source: &str) -> Result<Value, Fault> {
        match jinja::evaluate(source, self.context, self.placeholders) {
            Some(Ok(value)) => Ok(value),
            Some(Err(why)) if !self.placeholders => Err(fault(why)),
            _ => self.text(source).map(Value::from),
        }
    }

    pub fn command(&self, source: &str) -> Result<RenderedCommand, Fault> {
        let mut pieces = self.pieces(source, Dialect::Command)?;
        let mut substance = pieces.iter_mut().filter(|piece| match piece {
            Piece::Written(text) => !text.trim().is_empty(),
            _ => true,
        });
        // What a block leaves alone, or gathers into one value, was not written as the whole command.
        if let (Some(whole @ Piece::Value(_)), None) = (substance.next(), substance.next())
            && !source.contains("{%")
        {
            *whole = Piece::Code(whole.as_str().to_owned());
        }
        let display: String = pieces.iter().map(Piece::as_str).collect();
        if display.trim().is_empty() {
            // A shell would run nothing and exit 0: a check that cannot fail.
            return Err(fault("the command is empty once its values are inserted"));
        }
        if display.contains(SLOT) {
            return Err(fault("the command holds a NUL byte, which a shell cannot hold"));
        }
        let values: Vec<_> = (pieces.iter())
            .filter_map(|piece| matches!(piece, Piece::Value(_)).then_some(piece.as_str()))
            .collect();
        let script = shell::script(&with_slots(&pieces), &values).map_err(fault)?;
        Ok(RenderedCommand { script, display })
    }

    fn pieces(&self, source: &str, dialect: Dialect) -> Result<Vec<Piece>, Fault> {
        let pieces = match jinja::render(source, dialect, self.context, self.placeholders) {
            Ok(pieces) => pieces,
            Err(_) if self.placeholders => vec![Piece::Written(source.to_owned())],
            Err(why) => return Err(fault(why)),
        };
        dollars::expand(pieces, dialect, &|name| {
            dollars::lookup(self.context, name, self.placeholders)
        })
        .map_err(fault)
    }
}

fn fault(why: impl Into<String>) -> Fault {
    Fault::error(FaultKind::Template, why)
}

fn with_slots(pieces: &[Piece]) -> String {
    let texts = pieces.iter().map(|piece| match piece {
        Piece::Value(_) => "\0",
        other => other.as_str(),
    });
    texts.collect()
}

/// Each name that a template reads, and whether it has no default to fall back on.
pub(super) fn names_used(source: &str, dialect: Dialect) -> Vec<(String, bool)> {
    let mut names = names_in_tags(source);
    names.extend(dollar_names(source, dialect).into_iter().map(|name| (name, true)));
    names
}

/// The same, of its Jinja tags alone.
pub(super) fn names_in_tags(source: &str) -> Vec<(String, bool)> {
    mentions::Mentions::of(source).names()
}

pub(super) fn unknown_filters(source: &str) -> Vec<String> {
    mentions::Mentions::of(source)
        .filters
        .into_iter()
        .filter(|name| !jinja::is_filter(name))
        .collect()
}

/// Whether a command reads `name` in a way that does not expand: `${name:-x}`, or `name="$name"`.
pub(super) fn is_left_to_the_shell(source: &str, name: &str) -> bool {
    let goes_on = |rest: &str| rest.starts_with(|c: char| c.is_alphanumeric() || c == '_');
    let found = |start: &str, fits: &dyn Fn(&str) -> bool| {
        source.match_indices(start).any(|(at, _)| fits(&source[at + start.len()..]))
    };
    let first_value = source.split_once(&format!("{name}=")).map_or("", |(_, rest)| rest);
    let itself = first_value
        .trim_start_matches('"')
        .strip_prefix('$')
        .and_then(|rest| rest.trim_start_matches('{').strip_prefix(name));
    let with_operator =
        found(&format!("${{{name}"), &|rest| !goes_on(rest) && !rest.starts_with('}'));
    if shell::assigned_names(&with_slots(&mentions::outline(source))).contains(name) {
        itself.is_some_and(|rest| !goes_on(rest))
    } else {
        with_operator
    }
}

/// The names after each `$` that could expand.
pub(super) fn dollar_names(source: &str, dialect: Dialect) -> Vec<String> {
    dollars::names(&mentions::outline(source), dialect)
}

/// The program whose inline script would receive a value, as in `sh -c "echo {{ x }}"`.
pub(super) fn value_in_inline_code(
    source: &str,
    is_defined: &dyn Fn(&str) -> bool,
) -> Option<String> {
    let lookup = |name: &str| {
        let expands = is_defined(name) || name.starts_with("context.");
        Ok(expands.then(|| (name.len(), String::new())))
    };
    let pieces = dollars::expand(mentions::outline(source), Dialect::Command, &lookup).ok()?;
    shell::interpreter_of_a_slot(&with_slots(&pieces))
}
