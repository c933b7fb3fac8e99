//! Checks a run's `key=value` arguments against its pipeline.

use super::inputs::Inputs;
use super::spelling;
use super::template::{self, RenderMode};
use super::usage::KeyUsage;
use crate::model::{Pipeline, text};

/// Options of `run` that are easily typed as `name=value`.
const OPTIONS: &str = "workspace base model provider backend script config simulate auto-approve \
    on-failure max-cost max-time max-tokens max-visits";

pub(crate) struct BadArgument {
    pub message: String,
    pub fix: String,
}

fn usage_of(pipeline: &Pipeline) -> KeyUsage<'_> {
    KeyUsage::of([pipeline].into_iter().chain(pipeline.children.values()))
}

/// The names that the pipeline and its children neither declare nor read.
pub(crate) fn unread<'a>(
    pipeline: &Pipeline,
    names: impl IntoIterator<Item = &'a str>,
) -> Vec<String> {
    let usage = usage_of(pipeline);
    names.into_iter().filter(|name| !usage.takes_input(name)).map(str::to_owned).collect()
}

/// Rejects an argument that nothing reads, because a misspelt one would silently leave a default in
/// place. Returns warnings for arguments that only a custom handler or backend could read.
pub(crate) fn check(pipeline: &Pipeline, given: &Inputs) -> Result<Vec<String>, BadArgument> {
    let usage = usage_of(pipeline);
    let has_custom_step = usage.nodes().any(|node| !node.attributes.is_empty());
    let mut warnings = Vec::new();
    for name in given.keys().filter(|name| !usage.takes_input(name)) {
        let message = format!("the pipeline does not use the input `{name}`");
        if !has_custom_step || spelling::typo_of(name, usage.declared_inputs()).is_some() {
            return Err(BadArgument { message, fix: fix_for_unread(name, &usage) });
        }
        warnings.push(format!("{message}; if a handler reads it, declare it in `inputs`"));
    }
    // Validation has already checked the declared inputs.
    if given.keys().any(|name| name != "goal" && !usage.defines(name)) {
        check_inline_code(&usage, given)?;
    }
    Ok(warnings)
}

fn fix_for_unread(name: &str, usage: &KeyUsage) -> String {
    let mut declared: Vec<_> = usage.declared_inputs().collect();
    declared.sort_unstable();
    declared.dedup();
    let read = usage.read_keys().iter().map(|key| key.strip_prefix("inputs.").unwrap_or(key));
    let near = text::nearest(name, declared.iter().copied().chain(["goal"]))
        .or_else(|| spelling::typo_of(name, read));
    if let Some(near) = near {
        format!("did you mean `{near}`?")
    } else if let Some(option) = spelling::same_or_typo_of(name, OPTIONS.split(' ')) {
        format!("did you mean the option `--{option}`?")
    } else if declared.is_empty() {
        format!("leave it out, or read it in the pipeline as `{{{{ {name} }}}}`")
    } else {
        format!("leave it out; the pipeline's inputs are {}", declared.join(", "))
    }
}

/// Rejects an argument that would be inserted into another program's inline script. Validation
/// cannot see this, because `$name` is a shell variable until an argument defines it.
fn check_inline_code(usage: &KeyUsage, given: &Inputs) -> Result<(), BadArgument> {
    for (source, mode) in usage.pipelines.iter().flat_map(|pipeline| pipeline.templates()) {
        if mode != RenderMode::Command {
            continue;
        }
        let names = template::dollar_names(source, mode);
        for (name, _) in given.iter().filter(|(name, _)| names.contains(name)) {
            if let Some(program) = template::value_in_inline_code(source, &|it| it == name)
                && program.runs_any_code()
                && template::value_in_inline_code(source, &|_| false).as_ref() != Some(&program)
            {
                let (command, program) = (text::one_line(source, 60), program.name);
                return Err(BadArgument {
                    message: format!("the input `{name}` would be `{program}` code in `{command}`"),
                    fix: template::INLINE_CODE_FIX.to_owned(),
                });
            }
        }
    }
    Ok(())
}
