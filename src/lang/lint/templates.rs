//! Templates that will not do what their author meant.

use super::Subject;
use crate::lang::graph::Attribute;
use crate::lang::template::{self, Dialect};
use crate::model::{Finding, NodeKind, Pipeline, text};

pub(super) fn are_sound(subject: &Subject, found: &mut Vec<Finding>) {
    let pipeline = subject.pipeline;
    let is_defined = |name: &str| dollar_names(pipeline).any(|defined| defined == name);
    if let Some(goal) = subject.graph.attributes.get("goal") {
        is_jinja(goal, found);
    }
    for (written, node) in subject.nodes() {
        for (name, attribute) in written.attributes.iter() {
            match name {
                "tool_command" if node.kind == NodeKind::Tool => {
                    is_jinja(attribute, found);
                    if let Some(program) =
                        template::value_in_inline_code(&attribute.value, &is_defined)
                    {
                        let message = format!(
                            "a value inside the script of `{program}` is that program's code"
                        );
                        let fix = "pass it as an argument or in a variable: `sh -c 'echo \"$1\"' sh {{ value }}`";
                        found.push(
                            Finding::warning("value_in_code", attribute.value_span, message)
                                .fix(fix),
                        );
                    }
                }
                "prompt" | "system_prompt" => {
                    is_jinja(attribute, found);
                    dollars_are_defined(attribute, pipeline, found);
                }
                "cwd" | "report" => is_jinja(attribute, found),
                _ if name.starts_with("set.") => is_jinja(attribute, found),
                _ => {}
            }
        }
    }
}

/// The names that `$name` expands for, short of inputs that were never declared.
fn dollar_names(pipeline: &Pipeline) -> impl Iterator<Item = &str> {
    let inputs = pipeline.inputs.iter().map(|input| input.name.as_str());
    inputs.chain(pipeline.attributes.keys().map(String::as_str)).chain(["goal"])
}

fn is_jinja(attribute: &Attribute, found: &mut Vec<Finding>) {
    if let Some(why) = template::syntax_error(&attribute.value) {
        let name = &attribute.written_name;
        let message = format!("`{name}` is not valid Jinja ({why}), so it is used as written");
        let fix = "mend the template, or put literal braces between `{% raw %}` and `{% endraw %}`";
        found.push(Finding::warning("template_syntax", attribute.value_span, message).fix(fix));
    }
}

fn dollars_are_defined(attribute: &Attribute, pipeline: &Pipeline, found: &mut Vec<Finding>) {
    // Read as a command, so that shell code quoted in a prompt keeps the variables that it assigns.
    for name in template::dollar_names(&attribute.value, Dialect::Command) {
        let is_lowercase = !name.contains(|c: char| c.is_uppercase());
        if is_lowercase && !name.contains('.') && dollar_names(pipeline).all(|known| known != name)
        {
            let fix = text::did_you_mean(&name, dollar_names(pipeline)).unwrap_or_else(|| {
                format!("declare it with `inputs=\"{name}\"`, or write `{{{{ {name} }}}}` for a context key")
            });
            let message = format!("nothing defines `${name}`, so it stays as written");
            found.push(
                Finding::warning("undefined_variable", attribute.value_span, message).fix(fix),
            );
        }
    }
}
