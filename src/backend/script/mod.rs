//! A script: what the models answer, and which commands and other steps are stubbed.

mod entry;

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;

use entry::Entries;
pub(crate) use entry::{Act, Entry, as_written};

use crate::config::{BadInput, Discovery, files, yaml};
use crate::lang::gate;
use crate::machine::PendingStep;
use crate::model::{Finding, Node, NodeKind, Pipeline, SourceFile, Span, StepId, text};

const RULE: &str = "script";
const MAX_BYTES: u64 = 64 * 1024 * 1024;

/// By a node's id, `parent/child`, or either with `[ITEM]`.
#[derive(Clone, Default, Deserialize)]
#[serde(transparent)]
pub(crate) struct Script(BTreeMap<String, Entries>);

/// Why the entry is not one for this node, and the fix.
fn misfit(entry: &Entry, node: &Node) -> Option<(String, &'static str)> {
    let (what, fix) = match (&entry.act, node.kind) {
        (Act::Command { .. }, NodeKind::Tool | NodeKind::PullRequest) => return None,
        (Act::Answer(answer), NodeKind::Human) => {
            return gate::question(node, |_| true)
                .read(answer)
                .err()
                .map(|why| (why, "name one choice"));
        }
        (Act::Turns(_) | Act::Fault(_) | Act::OutOfCredit, _) if node.asks_a_model() => {
            return None;
        }
        (Act::Conflicts(_), NodeKind::Parallel) => return None,
        (Act::Fault(_), kind) if kind.works() => return None,
        (Act::Command { exit: 0, .. }, kind) if kind.works() && entry.status.is_some() => {
            return None;
        }
        _ if node.asks_a_model() => ("an LLM step", "give it `reply` or `error`"),
        (_, NodeKind::Tool) => ("a command", "give it `exit` and `output`"),
        (_, NodeKind::Human) => ("a gate", "give it `answer`"),
        (_, kind) if kind.works() => {
            ("neither an LLM step nor a command", "give it `status` or `error`, or remove it")
        }
        _ => ("neither an LLM step nor a command", "remove it"),
    };
    Some((format!("`{}` is {what}", node.id), fix))
}

impl Script {
    /// A path from the current folder, or else a name that is sought as an `@file` is.
    pub fn find(name: &str, discovery: &Discovery) -> Result<SourceFile, BadInput> {
        if Path::new(name).exists() {
            return files::read(Path::new(name), MAX_BYTES);
        }
        let missing = || {
            BadInput::new(
                format!("there is no script `{name}`"),
                "name a YAML file with a `nodes` key",
            )
        };
        discovery.find(name, MAX_BYTES)?.ok_or_else(missing)
    }

    pub fn parse(source: &SourceFile, pipeline: &Pipeline) -> Result<Self, BadInput> {
        #[derive(Default, Deserialize)]
        #[serde(default, deny_unknown_fields)]
        struct File {
            nodes: Script,
        }
        let script = yaml::parse::<File>(source, RULE)?.nodes;
        script.check((source, 0), pipeline).map(|()| script)
    }

    /// `source` is the file that it was read from, and `from` about where in that.
    pub fn check(
        &self,
        (source, from): (&SourceFile, usize),
        pipeline: &Pipeline,
    ) -> Result<(), BadInput> {
        for (name, Entries(entries)) in &self.0 {
            let of_an_item =
                name.strip_suffix(']').and_then(|it| it.split_once('[')).map(|it| it.0);
            let id = of_an_item.filter(|_| pipeline.named(name).is_empty()).unwrap_or(name);
            let nodes = pipeline.named(id);
            let complaints =
                nodes.iter().map(|node| entries.iter().find_map(|entry| misfit(entry, node)));
            let (message, fix) = match complaints.min_by_key(Option::is_some) {
                Some(None) => continue,
                Some(Some((message, fix))) => (message, Some(fix.to_owned())),
                None => (
                    format!("the pipeline has no node `{id}`"),
                    text::did_you_mean(id, pipeline.ids()),
                ),
            };
            let finding =
                Finding { fix: fix.clone(), ..Finding::error(RULE, Span::default(), &message) };
            return Err(yaml::blame_after(source, from, id, finding)
                .unwrap_or(BadInput::Plain { message, fix }));
        }
        Ok(())
    }

    /// The names of the form `NODE[ITEM]`.
    pub fn items(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.keys().filter_map(|name| name.strip_suffix(']')?.split_once('['))
    }

    pub fn conflicts(&self, fan_out: &StepId, earlier_attempts: usize) -> Option<&[String]> {
        let Entries(entries) =
            self.0.get(fan_out.name().as_str()).or(self.0.get(fan_out.node.as_str()))?;
        if let Act::Conflicts(files) = &entries.get(earlier_attempts).or(entries.last())?.act {
            Some(files)
        } else {
            None
        }
    }

    pub fn laid_over(self, under: &Self) -> Self {
        Self(under.0.clone().into_iter().chain(self.0).collect())
    }

    fn tools_in<'a>(
        entries: impl IntoIterator<Item = &'a Entries>,
    ) -> impl Iterator<Item = &'a str> {
        let turns = entries.into_iter().flat_map(|it| &it.0).flat_map(|entry| match &entry.act {
            Act::Turns(turns) => turns.as_slice(),
            _ => &[],
        });
        turns.flat_map(|turn| &turn.calls).map(|call| call.tool.as_str())
    }

    pub fn tools(&self) -> impl Iterator<Item = &str> {
        Self::tools_in(self.0.values())
    }

    pub fn has_calls_for(&self, node: &str) -> bool {
        Self::tools_in(self.0.get(node)).next().is_some()
    }

    /// Each attempt takes the next entry, and the last repeats.
    pub fn entry(
        &self,
        PendingStep { id, earlier_attempts: [of_the_node, of_the_item], .. }: &PendingStep,
    ) -> Option<&Entry> {
        let names = [id.name(), id.node.clone()];
        let for_the_item =
            names.iter().find_map(|name| self.0.get(&format!("{name}[{}]", id.item.as_ref()?)));
        let for_the_node =
            || names.iter().find_map(|name| self.0.get(name.as_str())).zip(Some(of_the_node));
        let (Entries(entries), at) = for_the_item.zip(Some(of_the_item)).or_else(for_the_node)?;
        entries.get(*at).or(entries.last())
    }
}
