//! What the edges after an LLM step need to hear from it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use serde_json::{Value, json};

use crate::lang::label;
use crate::model::{Condition, Node, NodeKind, Pipeline, is_engine_key};

#[derive(Debug, Default)]
pub(crate) struct Contract {
    pub needs_verdict: bool,
    /// Beyond `success` and `fail`.
    outcomes: Vec<String>,
    pub(super) labels: Vec<String>,
    /// A condition reads the label in some way other than equality.
    pub(super) takes_any_label: bool,
    /// Nothing but a label can choose between the edges that a success may take.
    pub(super) must_choose: bool,
    /// The keys to set, and the values that they are compared with.
    keys: BTreeMap<String, Vec<String>>,
}

fn add(list: &mut Vec<String>, entry: &str) {
    if list.iter().all(|known| !label::same(known, entry)) {
        list.push(entry.to_owned());
    }
}

fn quoted(words: &[String]) -> String {
    words.iter().map(|word| json!(word).to_string()).collect::<Vec<_>>().join(", ")
}

impl Contract {
    /// Of an LLM step. A person gives a chat its verdict, and the branches give a join theirs.
    pub fn asked_of(pipeline: &Pipeline, node: &Node) -> Self {
        if node.kind == NodeKind::Codergen && !node.is_chat {
            Self::of(pipeline, node)
        } else {
            Self::default()
        }
    }

    /// Reads the node's own edges, and those of the diamonds after it.
    pub fn of(pipeline: &Pipeline, node: &Node) -> Self {
        let mut contract = Self { needs_verdict: node.goal_gate, ..Self::default() };
        let (mut waiting, mut seen, mut computed) = (vec![node], BTreeSet::new(), BTreeSet::new());
        while let Some(node) = waiting.pop() {
            if !seen.insert(&node.id) {
                continue;
            }
            computed.extend(node.assignments.iter().map(|(key, _)| key));
            let plain = node.edges.iter().filter(|edge| edge.is_plain());
            let labels: Vec<_> = plain.filter_map(|edge| edge.label.as_deref()).collect();
            if labels.len() > 1 {
                contract.needs_verdict = true;
                let mut open = node.edges.iter().filter(|edge| !edge.is_for_failure());
                contract.must_choose |= open.all(|edge| edge.is_plain() && edge.label.is_some());
                labels
                    .iter()
                    .for_each(|it| add(&mut contract.labels, label::without_accelerator(it)));
            }
            node.edges
                .iter()
                .filter_map(|edge| edge.condition.as_ref())
                .for_each(|it| contract.read(it));
            let targets = node.edges.iter().filter_map(|edge| pipeline.target(edge));
            waiting.extend(targets.filter(|target| target.kind == NodeKind::Conditional));
        }
        let is_given = |key: &String| {
            pipeline.variables.contains(key)
                || pipeline.inputs.iter().any(|input| input.name == *key)
        };
        contract
            .keys
            .retain(|key, _| pipeline.takes_updates && !computed.contains(key) && !is_given(key));
        contract
    }

    fn read(&mut self, condition: &Condition) {
        for key in condition.keys() {
            let literals = condition.literals(key);
            self.takes_any_label |= key == "preferred_label" && literals.is_empty();
            self.needs_verdict |= matches!(key, "outcome" | "preferred_label");
            let list = match key {
                "outcome" => &mut self.outcomes,
                "preferred_label" => &mut self.labels,
                _ if is_engine_key(key) => continue,
                _ => self.keys.entry(key.to_owned()).or_default(),
            };
            literals.iter().filter(|(it, _)| !it.is_empty()).for_each(|(it, _)| add(list, it));
        }
        self.outcomes.retain(|word| word != "success" && word != "fail");
    }

    /// Its example is not itself a verdict, so a model that only echoes it has not passed.
    pub fn instructions(&self) -> String {
        let mut example = json!({"outcome": "<outcome>"});
        let mut fields =
            "- \"outcome\" is \"success\" if the work is done or passes, \"fail\" if not"
                .to_owned();
        if !self.outcomes.is_empty() {
            let _ = write!(fields, ", or else one of {}", quoted(&self.outcomes));
        }
        fields.push_str(".\n");
        if !self.labels.is_empty() {
            example["preferred_label"] = "<label>".into();
            let _ = writeln!(
                fields,
                "- \"preferred_label\" says where to go next: one of {}.",
                quoted(&self.labels)
            );
        }
        for (key, values) in &self.keys {
            example["context_updates"][key] = "<value>".into();
            let compared = if values.is_empty() {
                String::new()
            } else {
                format!("; it is compared with {}", quoted(values))
            };
            let _ = writeln!(fields, "- {} is read by the next step{compared}.", json!(key));
        }
        example["notes"] = "<why, in one sentence>".into();
        format!(
            "## How to answer\n\nEnd your reply with one JSON object in this form:\n\n\
             {example}\n\n{fields}"
        )
    }

    pub(super) fn outcomes(&self) -> String {
        quoted(&[&["success".to_owned(), "fail".to_owned()], &self.outcomes[..]].concat())
    }

    pub(super) fn labels(&self) -> String {
        quoted(&self.labels)
    }

    /// In place of [`Self::instructions`], for a step with an `output_schema`.
    pub fn schema_instructions(&self, schema: &Value) -> String {
        let mut text = format!(
            "## How to answer\n\nYour final reply must be JSON that matches this JSON Schema, and \
             nothing else:\n\n{schema}\n"
        );
        let has = |name: &str| schema["properties"].get(name).is_some();
        if has("outcome") {
            let _ = writeln!(text, "\n\"outcome\" is one of {}.", self.outcomes());
        }
        if has("preferred_label") && !self.labels.is_empty() {
            let _ = writeln!(text, "\n\"preferred_label\" is one of {}.", self.labels());
        }
        if !has("outcome") {
            text += "\nOnly if you could not do the work, make nothing up, and end with \
                     {\"outcome\": \"fail\", \"notes\": \"<why>\"} instead.\n";
        }
        text
    }

    pub fn correction(&self, mistake: &str, schema: &Value) -> String {
        format!("Your reply cannot be used: {mistake}.\n\n{}", self.schema_instructions(schema))
    }

    /// For a second and last try.
    pub fn reminder(&self) -> String {
        format!(
            "Your reply gave no verdict that could be read. Give it now, and nothing else.\n\n{}",
            self.instructions()
        )
    }
}
