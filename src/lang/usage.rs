//! Finds the context keys that a pipeline and its children read and define. They are analysed
//! together, because a child starts with a copy of its parent's context.

use std::cell::OnceCell;
use std::collections::{BTreeSet, HashSet};

use super::aliases;
use super::template;
use crate::model::{Node, Pipeline, is_engine_key};

/// The keys that some pipelines use. Each set is built lazily, because most pipelines never need
/// it.
pub(super) struct KeyUsage<'a> {
    pub pipelines: Vec<&'a Pipeline>,
    read: OnceCell<BTreeSet<String>>,
    defined: OnceCell<BTreeSet<String>>,
    words: OnceCell<HashSet<String>>,
}

impl<'a> KeyUsage<'a> {
    pub fn of(pipelines: impl IntoIterator<Item = &'a Pipeline>) -> Self {
        Self {
            pipelines: pipelines.into_iter().collect(),
            read: OnceCell::new(),
            defined: OnceCell::new(),
            words: OnceCell::new(),
        }
    }

    pub fn nodes(&self) -> impl Iterator<Item = &'a Node> {
        self.pipelines.iter().flat_map(|pipeline| &pipeline.nodes)
    }

    pub fn declared_inputs(&self) -> impl Iterator<Item = &'a str> {
        self.pipelines.iter().flat_map(|it| &it.inputs).map(|input| input.name.as_str())
    }

    /// Whether an input of this name is declared or read.
    pub fn takes_input(&self, name: &str) -> bool {
        name == "goal" || self.declared_inputs().any(|it| it == name) || self.reads("inputs", name)
    }

    /// Whether anything reads `NAME` or `NAMESPACE.NAME`, a field of it, or a map that holds it.
    pub fn reads(&self, namespace: &str, name: &str) -> bool {
        let (read, name) = (self.read_keys(), aliases::context_key(name));
        let qualified = format!("{namespace}.{name}");
        // `tools.ID.output` is the engine's key, not a field of an attribute named `tools`.
        [&name, &qualified].into_iter().any(|key| prefixes(key).any(|it| read.contains(it)))
            || fields_of(read, &name).any(|field| !is_engine_key(field))
            || fields_of(read, &qualified).next().is_some()
    }

    pub fn read_keys(&self) -> &BTreeSet<String> {
        self.read.get_or_init(|| {
            let mut keys = BTreeSet::new();
            let mut seen = HashSet::new();
            for (source, mode) in self.pipelines.iter().flat_map(|it| it.templates()) {
                if seen.insert((source, mode)) {
                    let names = template::names_read(source, mode);
                    keys.extend(names.iter().map(|name| aliases::context_key(name)));
                }
            }
            keys.extend(self.pipelines.iter().flat_map(|it| &it.condition_keys).cloned());
            for node in self.nodes() {
                keys.extend(node.for_each.iter().map(|list| list.key.clone()));
                let stop_condition =
                    node.child().into_iter().flat_map(|child| &child.stop_condition);
                keys.extend(stop_condition.flat_map(|it| it.keys()).map(str::to_owned));
            }
            keys
        })
    }

    /// Whether `key`, or a value that it is a field of, is an input, a graph attribute or a `set.KEY`.
    pub fn defines(&self, key: &str) -> bool {
        let defined = self.defined.get_or_init(|| {
            let mut keys: BTreeSet<_> = self.declared_inputs().map(str::to_owned).collect();
            keys.extend(self.pipelines.iter().flat_map(|it| &it.variables).cloned());
            for node in self.nodes() {
                let given = node.child().into_iter().flat_map(|child| &child.inputs);
                keys.extend(node.assignments.iter().chain(given).map(|(key, _)| key.clone()));
            }
            keys
        });
        prefixes(key).any(|it| defined.contains(it))
    }

    /// Whether a prompt, command or schema mentions `key` outside a template tag, which suggests
    /// that its step sets the key.
    pub fn mentions(&self, key: &str) -> bool {
        let words = self.words.get_or_init(|| {
            let mut words = HashSet::new();
            let mut seen = HashSet::new();
            for node in self.nodes() {
                let texts =
                    [node.body(), node.system_prompt.as_deref(), node.agent.task.as_deref()];
                for source in
                    texts.into_iter().flatten().chain(node.agent.layers.iter().map(String::as_str))
                {
                    if seen.insert(source) {
                        words.extend(template::text_outside_tags(source).flat_map(words_in));
                    }
                }
                if let Some(schema) = &node.output_schema {
                    words.extend(words_in(&schema.to_string()));
                }
            }
            words
        });
        words.contains(key)
    }
}

/// For `a.b.c`, yields `a`, `a.b` and `a.b.c`.
pub(super) fn prefixes(key: &str) -> impl Iterator<Item = &str> {
    const MAX_PARTS: usize = 16;
    key.match_indices('.').take(MAX_PARTS).map(|(at, _)| &key[..at]).chain([key])
}

fn fields_of<'a>(keys: &'a BTreeSet<String>, name: &str) -> impl Iterator<Item = &'a String> {
    // `/` is the character after `.`.
    keys.range(format!("{name}.")..format!("{name}/"))
}

fn words_in(text: &str) -> impl Iterator<Item = String> {
    let words = text.split(|c: char| !c.is_alphanumeric() && !"_.".contains(c));
    words.map(|word| word.trim_matches('.').to_owned())
}
