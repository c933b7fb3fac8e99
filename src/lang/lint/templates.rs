//! Templates that will not do what their author meant.

use super::Subject;
use crate::lang::graph::Attribute;
use crate::lang::template::{self, Dialect};
use crate::model::{Finding, NodeKind, Pipeline, text};

pub(super) fn are_sound(subject: &Subject, found: &mut Vec<Finding>) {
    let mut linter = Linter { pipeline: subject.pipeline, found };
    subject.graph.attributes.get("goal").into_iter().for_each(|goal| linter.jinja(goal));
    subject.graph.attributes.get("workspace.include").into_iter().for_each(|it| linter.jinja(it));
    subject.graph.attributes.get("workspace.setup").into_iter().for_each(|it| linter.command(it));
    for (written, node) in subject.nodes() {
        let label_is_prompt = node.kind == NodeKind::Codergen
            && !written.attributes.has("prompt")
            && node.agent.task.is_none();
        for (name, attribute) in written.attributes.iter() {
            match name {
                "tool_command" if node.kind == NodeKind::Tool => linter.command(attribute),
                "prompt" | "system_prompt" => linter.prompt(attribute),
                "agent.task" if node.agent.task.is_some() => linter.prompt(attribute),
                "label" if label_is_prompt => linter.prompt(attribute),
                "message" if node.kind == NodeKind::Commit => linter.jinja(attribute),
                "title" | "body" | "base" if node.kind == NodeKind::PullRequest => {
                    linter.jinja(attribute)
                }
                "show" | "history" | "cwd" | "report" | "question" | "creates" | "must_write" => {
                    linter.jinja(attribute)
                }
                _ if name.starts_with("set.") || name.starts_with("input.") => {
                    linter.jinja(attribute)
                }
                _ => {}
            }
        }
    }
}

struct Linter<'a> {
    pipeline: &'a Pipeline,
    found: &'a mut Vec<Finding>,
}

impl<'a> Linter<'a> {
    fn warn(
        &mut self,
        rule: &'static str,
        attribute: &Attribute,
        message: String,
        fix: Option<String>,
    ) {
        self.found.push(Finding { fix, ..Finding::warning(rule, attribute.value_span, message) });
    }

    fn inputs(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        self.pipeline.inputs.iter().map(|input| input.name.as_str()).chain(["goal"])
    }

    /// The names that `$name` expands for, short of inputs that were never declared.
    fn dollar_names(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        self.inputs().chain(self.pipeline.attributes.keys().map(String::as_str))
    }

    fn jinja(&mut self, attribute: &Attribute) {
        if let Some(why) = template::syntax_error(&attribute.value) {
            let message = format!(
                "`{}` is not valid Jinja ({why}), so it is used as written",
                attribute.written_name
            );
            let fix =
                "mend the template, or put literal braces between `{% raw %}` and `{% endraw %}`";
            return self.warn("template_syntax", attribute, message, Some(fix.into()));
        }
        for filter in template::unknown_filters(&attribute.value) {
            self.warn("template_name", attribute, format!("there is no filter `{filter}`"), None);
        }
        for (name, is_needed) in template::names_in_tags(&attribute.value) {
            self.name(attribute, &name, is_needed);
        }
    }

    /// Any key may be set at run time, so only a name that cannot be meant is reported.
    fn name(&mut self, attribute: &Attribute, name: &str, is_needed: bool) {
        let pipeline = self.pipeline;
        if let Some(rest) = name.strip_prefix("nodes.").or_else(|| name.strip_prefix("tools.")) {
            let id = rest.split('.').next().unwrap_or(rest);
            if pipeline.node(id).is_none()
                && rest.match_indices('.').all(|(at, _)| pipeline.node(&rest[..at]).is_none())
            {
                let fix = text::did_you_mean(id, pipeline.ids());
                self.warn("template_name", attribute, format!("`{name}` names no node"), fix);
            }
        } else if is_needed
            && self.dollar_names().all(|known| known != name)
            && let Some(fix) =
                text::did_you_mean(name, self.inputs().filter(|input| input.len() > 3))
            && !pipeline.assigns(name)
        {
            self.warn("template_name", attribute, format!("nothing defines `{name}`"), Some(fix));
        }
    }

    fn prompt(&mut self, attribute: &Attribute) {
        self.jinja(attribute);
        // Read as a command, so that shell code quoted in a prompt keeps the variables that it assigns.
        for name in template::dollar_names(&attribute.value, Dialect::Command) {
            let is_lowercase = !name.contains(|c: char| c.is_uppercase());
            if is_lowercase && !name.contains('.') && self.dollar_names().all(|known| known != name)
            {
                let fix = text::did_you_mean(&name, self.dollar_names()).unwrap_or_else(|| {
                    format!(
                        "declare it with `inputs=\"{name}\"`, or write `{{{{ {name} }}}}` for a \
                         context key"
                    )
                });
                let message = format!("nothing defines `${name}`, so it stays as written");
                self.warn("undefined_variable", attribute, message, Some(fix));
            }
        }
    }

    fn command(&mut self, attribute: &Attribute) {
        self.jinja(attribute);
        let is_defined = |name: &str| self.dollar_names().any(|defined| defined == name);
        if let Some(program) = template::value_in_inline_code(&attribute.value, &is_defined) {
            let message =
                format!("a value inside the script of `{program}` is that program's code");
            let fix =
                "pass it as an argument or in a variable: `sh -c 'echo \"$1\"' sh {{ value }}`";
            self.warn("value_in_code", attribute, message, Some(fix.into()));
        }
        for name in
            self.inputs().filter(|name| template::is_left_to_the_shell(&attribute.value, name))
        {
            let message =
                format!("`{name}` here is the shell's own variable, which is empty, not the input");
            let fix = format!("start the command with `{name}={{{{ {name} }}}};`");
            self.warn("undefined_variable", attribute, message, Some(fix));
        }
    }
}
