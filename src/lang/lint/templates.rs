//! Reports templates that will not do what their author meant.

use std::collections::HashSet;

use super::{LintTarget, keys};
use crate::lang::aliases;
use crate::lang::attributes::{self, TemplateAttribute, TemplateKind};
use crate::lang::graph::Attribute;
use crate::lang::template::{self, RenderMode};
use crate::lang::usage::KeyUsage;
use crate::model::{Finding, Pipeline, text};

impl<'a> LintTarget<'a> {
    /// Each attribute that is a template. A default that many nodes share is listed once.
    pub(super) fn templates(&self) -> Vec<TemplateAttribute<'a>> {
        let mut all: Vec<_> = attributes::graph_templates(&self.graph.attributes).collect();
        for (written, node) in self.nodes() {
            all.extend(attributes::node_templates(&written.attributes, node));
        }
        // An attribute set by a transform has no span of its own, so the text's address is in the key.
        let mut seen = HashSet::new();
        all.retain(|it| {
            seen.insert((it.attribute.value_span, it.attribute.value.as_ptr(), it.kind))
        });
        all
    }
}

pub(super) fn are_sound(target: &LintTarget, found: &mut Vec<Finding>) {
    let mut linter = Linter { pipeline: target.pipeline, usage: target.usage, found };
    for TemplateAttribute { attribute, kind, .. } in target.templates() {
        match kind {
            TemplateKind::Prompt => linter.prompt(attribute),
            TemplateKind::Command => linter.command(attribute),
            TemplateKind::Text => linter.jinja(attribute),
        }
    }
}

struct Linter<'a> {
    pipeline: &'a Pipeline,
    usage: &'a KeyUsage<'a>,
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

    /// The names for which `$name` expands, apart from undeclared inputs.
    fn dollar_names(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        self.inputs().chain(self.pipeline.attributes.keys().map(String::as_str))
    }

    /// Whether a run of this pipeline can have a value of this name.
    fn is_known(&self, name: &str) -> bool {
        let key = aliases::context_key(name);
        let own = ["inputs.", "graph."].iter().find_map(|prefix| key.strip_prefix(prefix));
        let key = own.unwrap_or(&key);
        keys::is_built_in(key, self.usage)
            || self.usage.defines(key)
            || self.pipeline.condition_keys.contains(key)
    }

    /// Reports Jinja syntax errors. Returns whether the template is valid.
    fn syntax(&mut self, attribute: &Attribute) -> bool {
        let (source, written_name) = (&*attribute.value, &attribute.written_name);
        let error = template::syntax_error(source);
        let names = match error {
            Some(_) => template::names_in_broken_tags(source),
            None => template::names_in_unopened_tags(source),
        };
        let fix = "fix the template, or put literal braces between `{% raw %}` and `{% endraw %}`";
        let why = error.as_deref().unwrap_or("a tag opens with one brace");
        let not_valid = || format!("`{written_name}` is not valid Jinja ({why})");
        if let Some(name) = names.into_iter().find(|name| self.is_known(name)) {
            let message = format!("{}, so `{name}` would not be filled in", not_valid());
            self.found
                .push(Finding::error("template_syntax", attribute.value_span, message).fix(fix));
        } else if error.is_some() {
            let message = format!("{}, so it is used as written", not_valid());
            self.warn("template_syntax", attribute, message, Some(fix.into()));
        }
        error.is_none()
    }

    fn jinja(&mut self, attribute: &Attribute) {
        if !self.syntax(attribute) {
            return;
        }
        for filter in template::unknown_filters(&attribute.value) {
            let message = format!("there is no filter `{filter}`");
            let finding = Finding::error("template_syntax", attribute.value_span, message);
            self.found.push(finding.fix("check its spelling against Jinja's built-in filters"));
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
            if !keys::is_built_in(name, self.usage) {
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
        for name in template::dollar_names(&attribute.value, RenderMode::Command) {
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
        // A child also has its parent's inputs and graph attributes.
        let is_defined = |name: &str| {
            name == "goal"
                || self.usage.declared_inputs().any(|input| input == name)
                || self.usage.pipelines.iter().any(|it| it.attributes.contains_key(name))
        };
        if let Some(program) = template::value_in_inline_code(&attribute.value, &is_defined) {
            let message =
                format!("a value inside the script of `{}` is that program's code", program.name);
            let level = if program.runs_any_code() { Finding::error } else { Finding::warning };
            let finding = level("value_in_code", attribute.value_span, message);
            self.found.push(finding.fix(template::INLINE_CODE_FIX));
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
