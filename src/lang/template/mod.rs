//! Renders templates, which mix Jinja with `$name`. An inserted value is never expanded again.

mod bindings;
mod broken;
mod context_view;
mod copy;
mod dollars;
mod jinja;
mod limits;
mod mentions;
mod numbers;
#[cfg(test)]
mod tests;

use serde_json::Value;

pub(super) use broken::{names_in_broken_tags, names_in_unopened_tags};
pub(super) use jinja::syntax_error;

use super::shell::{self, SLOT, ShellScript};
use crate::model::{Context, Fault, FaultKind};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum RenderMode {
    Text,
    Command,
}

/// Part of a rendered template.
#[derive(Debug, PartialEq)]
enum Fragment {
    /// What the author wrote.
    Written(String),
    Value(String),
    /// A value marked `| raw`.
    Code(String),
}

impl Fragment {
    fn as_str(&self) -> &str {
        let (Self::Written(text) | Self::Value(text) | Self::Code(text)) = self;
        text
    }
}

#[derive(Debug)]
pub(crate) struct RenderedCommand {
    pub script: ShellScript,
    /// The command with its values inserted, for display only. It is never run.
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
        Ok(self.fragments(source, RenderMode::Text)?.iter().map(Fragment::as_str).collect())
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
        let mut fragments = self.fragments(source, RenderMode::Command)?;
        let mut non_blank = fragments.iter_mut().filter(|fragment| match fragment {
            Fragment::Written(text) => !text.trim().is_empty(),
            _ => true,
        });
        // A command that is a single value runs as code. That does not apply if a `{% %}` block
        // produced the value, because the author did not write it as the whole command.
        if let (Some(whole @ Fragment::Value(_)), None) = (non_blank.next(), non_blank.next())
            && !source.contains("{%")
        {
            *whole = Fragment::Code(whole.as_str().to_owned());
        }
        let display: String = fragments.iter().map(Fragment::as_str).collect();
        if display.trim().is_empty() {
            // A shell would run nothing and exit with 0, so an empty check would always pass.
            return Err(fault("the command is empty once its values are inserted"));
        }
        if display.contains(SLOT) {
            return Err(fault("the command holds a NUL byte, which a shell cannot hold"));
        }
        let values: Vec<_> = (fragments.iter())
            .filter_map(|fragment| {
                matches!(fragment, Fragment::Value(_)).then_some(fragment.as_str())
            })
            .collect();
        let script = shell::script(&with_slots(&fragments), &values).map_err(fault)?;
        Ok(RenderedCommand { script, display })
    }

    fn fragments(&self, source: &str, mode: RenderMode) -> Result<Vec<Fragment>, Fault> {
        let fragments = match jinja::render(source, mode, self.context, self.placeholders) {
            Ok(fragments) => fragments,
            Err(_) if self.placeholders => vec![Fragment::Written(source.to_owned())],
            Err(why) => return Err(fault(why)),
        };
        dollars::expand(fragments, mode, &|name| {
            dollars::lookup(self.context, name, self.placeholders)
        })
        .map_err(fault)
    }
}

fn fault(why: impl Into<String>) -> Fault {
    Fault::error(FaultKind::Template, why)
}

fn with_slots(fragments: &[Fragment]) -> String {
    let texts = fragments.iter().map(|fragment| match fragment {
        Fragment::Value(_) => "\0",
        other => other.as_str(),
    });
    texts.collect()
}

/// Each name that a template reads, and whether it has no default to fall back on.
pub(super) fn names_used(source: &str, mode: RenderMode) -> Vec<(String, bool)> {
    let mut names = names_in_tags(source);
    names.extend(dollar_names(source, mode).into_iter().map(|name| (name, true)));
    names
}

/// Like [`names_used`], but only for Jinja tags.
pub(super) fn names_in_tags(source: &str) -> Vec<(String, bool)> {
    mentions::Mentions::of(source).names()
}

/// Every name that rendering may look up, even one that the template then sets itself.
pub(super) fn names_read(source: &str, mode: RenderMode) -> Vec<String> {
    let mut names = dollar_names(source, mode);
    if syntax_error(source).is_none() {
        names.extend(mentions::Mentions::of(source).all_names().cloned());
    }
    names
}

/// The names that must be context keys, because they are neither template variables nor shell
/// variables.
pub(super) fn context_keys(source: &str) -> Vec<String> {
    if !source.contains(['$', '{']) {
        return Vec::new();
    }
    let mut names = dollar_names(source, RenderMode::Text);
    names.retain(|name| dollars::is_qualified(name));
    if syntax_error(source).is_none() {
        names.extend(mentions::Mentions::of(source).free_names().cloned());
    }
    names
}

pub(super) fn text_outside_tags(source: &str) -> impl Iterator<Item = &str> {
    mentions::parts(source).into_iter().filter_map(|part| match part {
        mentions::Part::Text(text) => Some(text),
        _ => None,
    })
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
    let continues = |rest: &str| rest.starts_with(|c: char| c.is_alphanumeric() || c == '_');
    let found = |start: &str, fits: &dyn Fn(&str) -> bool| {
        source.match_indices(start).any(|(at, _)| fits(&source[at + start.len()..]))
    };
    let first_value = source.split_once(&format!("{name}=")).map_or("", |(_, rest)| rest);
    let itself = first_value
        .trim_start_matches('"')
        .strip_prefix('$')
        .and_then(|rest| rest.trim_start_matches('{').strip_prefix(name));
    let with_operator =
        found(&format!("${{{name}"), &|rest| !continues(rest) && !rest.starts_with('}'));
    if shell::assigned_names(&with_slots(&mentions::outline(source))).contains(name) {
        itself.is_some_and(|rest| !continues(rest))
    } else {
        with_operator
    }
}

/// The names after each `$` that could expand.
pub(super) fn dollar_names(source: &str, mode: RenderMode) -> Vec<String> {
    dollars::names(&mentions::outline(source), mode)
}

/// Whether a command exits with 0 whatever its checks find.
pub(super) fn command_cannot_fail(source: &str) -> bool {
    // The outline joins all branches of an `{% if %}`, and so may end with the wrong statement.
    !source.contains("{%") && shell::cannot_fail(&with_slots(&mentions::outline(source)))
}

pub(super) const INLINE_CODE_FIX: &str = "pass it as an argument, as in `sh -c 'echo \"$1\"' sh \
    {{ value }}`, or write `{{ value | raw }}` if it is meant as code";

/// The program whose inline script would receive a value, as in `sh -c "echo {{ x }}"`.
pub(super) fn value_in_inline_code(
    source: &str,
    is_defined: &dyn Fn(&str) -> bool,
) -> Option<shell::Interpreter> {
    let lookup = |name: &str| {
        let unqualified = match name.split_once('.') {
            Some((_, rest)) if dollars::is_qualified(name) => rest,
            _ => name,
        };
        let head = unqualified.split('.').next().unwrap_or(name);
        let expands = is_defined(name) || is_defined(head) || name.starts_with("context.");
        Ok(expands.then(|| (name.len(), String::new())))
    };
    let fragments =
        dollars::expand(mentions::outline(source), RenderMode::Command, &lookup).ok()?;
    shell::interpreter_of_a_slot(&with_slots(&fragments))
}
