//! A script: what the models answer, and which commands and other steps are stubbed.

mod entry;
mod model;

use std::collections::BTreeMap;

use serde::Deserialize;

use entry::NodeEntries;
pub(crate) use entry::{ScriptEntry, Stub, as_written};
pub(super) use model::ScriptedModel;

use crate::config::{BadInput, yaml};
use crate::lang::gate;
use crate::machine::PendingStep;
use crate::model::{Finding, Node, NodeType, Pipeline, SourceFile, Span, StepId, text};

const RULE: &str = "script";

/// Entries by name: a node's id, `parent/child`, or either of those followed by `[ITEM]`.
#[derive(Clone, Default, Deserialize)]
#[serde(transparent)]
pub(crate) struct Script(BTreeMap<String, NodeEntries>);

/// Why the entry does not fit this node, and the fix. `None` if the entry fits.
fn mismatch(entry: &ScriptEntry, node: &Node) -> Option<(String, &'static str)> {
    let (what, fix) = match (&entry.stub, node.node_type()) {
        (Stub::Command { .. }, NodeType::Tool | NodeType::PullRequest) => return None,
        (Stub::Answer(answer), NodeType::Human) => {
            return gate::question(node, |_| true)
                .read(answer)
                .err()
                .map(|why| (why, "name one choice"));
        }
        (Stub::Turns(_) | Stub::Fault(_) | Stub::OutOfCredit, _) if node.asks_a_model() => {
            return None;
        }
        (Stub::Conflicts(_), NodeType::Parallel) => return None,
        (Stub::Fault(_) | Stub::Skipped, kind) if kind.does_work() => return None,
        (Stub::Command { exit: 0, .. }, kind) if kind.does_work() && entry.status.is_some() => {
            return None;
        }
        _ if node.asks_a_model() => ("an LLM step", "give it `reply` or `error`"),
        (_, NodeType::Tool) => ("a command", "give it `exit` and `output`"),
        (_, NodeType::Human) => ("a gate", "give it `answer`"),
        (_, kind) if kind.does_work() => {
            ("neither an LLM step nor a command", "give it `status` or `error`, or remove it")
        }
        _ => ("neither an LLM step nor a command", "remove it"),
    };
    Some((format!("`{}` is {what}", node.id), fix))
}

impl Script {
    pub fn parse(source: &SourceFile, pipeline: &Pipeline) -> Result<Self, BadInput> {
        #[derive(Default, Deserialize)]
        #[serde(default, deny_unknown_fields)]
        struct File {
            nodes: Script,
        }
        let script = yaml::parse::<File>(source, RULE)?.nodes;
        script.check((source, 0), pipeline).map(|()| script)
    }

    /// Checks that every entry fits its node. To place an error, `source` is the file that holds the
    /// script, and `from` is roughly where the script starts in it.
    pub fn check(
        &self,
        (source, from): (&SourceFile, usize),
        pipeline: &Pipeline,
    ) -> Result<(), BadInput> {
        for (name, NodeEntries(entries)) in &self.0 {
            let item_node = name.strip_suffix(']').and_then(|it| it.split_once('[')).map(|it| it.0);
            let id = item_node.filter(|_| pipeline.named(name).is_empty()).unwrap_or(name);
            let nodes = pipeline.named(id);
            let mismatches =
                nodes.iter().map(|node| entries.iter().find_map(|entry| mismatch(entry, node)));
            let (message, fix) = match mismatches.min_by_key(Option::is_some) {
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

    /// The files that the script has this fan-out leave in conflict.
    pub fn conflicts(&self, fan_out: &StepId, earlier_attempts: usize) -> Option<&[String]> {
        let NodeEntries(entries) =
            self.0.get(fan_out.name().as_str()).or(self.0.get(fan_out.node.as_str()))?;
        if let Stub::Conflicts(files) = &entries.get(earlier_attempts).or(entries.last())?.stub {
            Some(files)
        } else {
            None
        }
    }

    /// Both scripts together, where this one's entries override those of `under`.
    pub fn laid_over(self, under: &Self) -> Self {
        Self(under.0.clone().into_iter().chain(self.0).collect())
    }

    fn tools_in<'a>(
        entries: impl IntoIterator<Item = &'a NodeEntries>,
    ) -> impl Iterator<Item = &'a str> {
        let turns = entries.into_iter().flat_map(|it| &it.0).flat_map(|entry| match &entry.stub {
            Stub::Turns(turns) => turns.as_slice(),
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

    /// The entry for this attempt. Each attempt takes the next entry, and the last entry repeats.
    pub fn entry(
        &self,
        PendingStep { id, earlier_attempts: [node_attempts, item_attempts], .. }: &PendingStep,
    ) -> Option<&ScriptEntry> {
        let names = [id.name(), id.node.clone()];
        let for_the_item =
            names.iter().find_map(|name| self.0.get(&format!("{name}[{}]", id.item.as_ref()?)));
        let for_the_node =
            || names.iter().find_map(|name| self.0.get(name.as_str())).zip(Some(node_attempts));
        let (NodeEntries(entries), index) =
            for_the_item.zip(Some(item_attempts)).or_else(for_the_node)?;
        entries.get(*index).or(entries.last())
    }
}
