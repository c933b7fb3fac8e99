//! The command of a tool in `orchestra.yaml`, where each `{name}` is an argument.

use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::{SLOT, ShellScript};

/// Matches `{name}`. Skips the shell's `${name}` and curl's `%{name}`. `{{name}}` is an escape for
/// a literal `{name}`, which awk may need.
static PLACEHOLDER: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r"[$%]\{\w+\}|\{(\{\w+\})\}|\{([A-Za-z_][A-Za-z0-9_-]*)\}").ok());

pub(crate) struct Placeholders {
    code: String,
    /// The argument name for each slot in the code.
    pub names: Vec<String>,
}

impl Placeholders {
    pub fn of(command: &str) -> Self {
        let (command, mut names) = (command.replace(SLOT, ""), Vec::new());
        let replace = |found: &Captures| match (found.get(1), found.get(2)) {
            (Some(escaped), _) => escaped.as_str().to_owned(),
            (_, Some(name)) => {
                names.push(name.as_str().to_owned());
                SLOT.to_string()
            }
            _ => found[0].to_owned(),
        };
        let code = PLACEHOLDER.as_ref().map(|it| it.replace_all(&command, replace).into_owned());
        Self { code: code.unwrap_or(command), names }
    }

    /// Builds the script. `values` has one entry for each of `names`.
    pub fn script(&self, values: &[&str]) -> Result<ShellScript, String> {
        if values.iter().any(|value| value.contains(SLOT)) {
            return Err("a value holds a NUL byte, which a shell cannot hold".to_owned());
        }
        super::script(&self.code, values)
    }
}
