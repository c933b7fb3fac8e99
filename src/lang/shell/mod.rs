//! Builds shell scripts in which inserted values stay text.
//!
//! A value never appears in the script. It is put in a shell variable, and the script refers to that
//! variable in whatever way the quoting around it needs. So a misjudged quote can garble a value,
//! but cannot run it.

mod arithmetic;
mod commands;
mod pipes;
mod placeholders;
mod scan;
mod status;
mod syntax;
#[cfg(test)]
mod tests;

use std::fmt::Write;

pub(super) use commands::{Interpreter, assigned_names, interpreter_of_a_slot};
pub(crate) use pipes::{PipeRules, SIGPIPE_STATUS, StageStatuses};
pub(crate) use placeholders::Placeholders;
use scan::{Heredoc, Quoting, Scan};
pub(super) use status::cannot_fail;

/// Marks where a value goes in a command. No command can otherwise contain a NUL.
pub(super) const SLOT: char = '\0';

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ShellScript {
    /// The variable and function definitions. They are separate from the body, so that the shell's
    /// line numbers match the author's.
    pub definitions: String,
    pub body: String,
}

pub(crate) fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

/// `code` holds one [`SLOT`] for each of `values`.
pub(super) fn script(code: &str, values: &[&str]) -> Result<ShellScript, String> {
    let scan = Scan::of(code);
    let rewritten: Vec<_> = (scan.heredocs.iter())
        .filter(|heredoc| heredoc.quoted && code[heredoc.body.clone()].contains(SLOT))
        .collect();
    let mut script = ShellScript { definitions: String::new(), body: String::new() };
    let exposures = arithmetic::exposures(code, &scan);
    let mut values = values.iter().enumerate();
    for (at, c) in code.char_indices() {
        if let Some(heredoc) = rewritten.iter().find(|heredoc| heredoc.holds(at))
            && unquote_heredoc(heredoc, at, c, &mut script.body)
        {
            continue;
        }
        if c != SLOT {
            script.body.push(c);
            continue;
        }
        let Some((number, value)) = values.next() else { continue };
        let quoting = scan.quoting[at];
        if quoting == Quoting::Delimiter {
            return Err("a value cannot be the delimiter of a here-document".to_owned());
        }
        exposures.get(&at).map_or(Ok(()), |exposure| exposure.check(value))?;
        let name = format!("__orchestra_{number}");
        define(&name, value, &mut script.definitions);
        refer(&name, quoting, &mut script.body);
    }
    Ok(script)
}

/// Nothing expands in a quoted here-document, so one that contains a value is rewritten as an
/// unquoted one with its text escaped. Returns whether `c` was consumed.
fn unquote_heredoc(heredoc: &Heredoc, at: usize, c: char, body: &mut String) -> bool {
    if heredoc.body.contains(&at) {
        if matches!(c, '\\' | '$' | '`') {
            body.push('\\');
        }
        return false;
    }
    if at == heredoc.opener.start || at == heredoc.closer.start {
        body.push_str("__ORCHESTRA_END__");
    }
    c != SLOT
}

/// Defines the variable in double quotes, because bash takes quadratic time on a single-quoted
/// value with many parts.
fn define(name: &str, value: &str, definitions: &mut String) {
    let _ = write!(definitions, "{name}=\"");
    for c in value.chars() {
        if matches!(c, '\\' | '"' | '$' | '`') {
            definitions.push('\\');
        }
        definitions.push(c);
    }
    definitions.push_str("\"\n");
}

fn refer(name: &str, quoting: Quoting, body: &mut String) {
    if !matches!(quoting, Quoting::Single | Quoting::QuotedHeredoc) {
        // A `$` or `\` just before the value is text, and must not bind to the reference.
        if ends_with_odd_run(body, '$')
            && !ends_with_odd_run(&body[..body.len() - 1], '\\')
            && quoting != Quoting::Ansi
        {
            body.insert(body.len() - 1, '\\');
        } else if ends_with_odd_run(body, '\\') {
            body.push('\\');
        }
    }
    let (before, after) = match quoting {
        Quoting::Bare | Quoting::Parameter => ("\"", "\""),
        Quoting::Single => ("'\"", "\"'"),
        Quoting::Ansi => ("'\"", "\"$'"),
        _ => ("", ""),
    };
    let _ = write!(body, "{before}${{{name}}}{after}");
}

/// Whether `text` ends with an odd number of `c`, so that the last one is not itself escaped.
pub(super) fn ends_with_odd_run(text: &str, c: char) -> bool {
    (text.len() - text.trim_end_matches(c).len()) % 2 == 1
}
