//! Works out what an LLM step's verdict must say for the edges after it, and how to ask for that.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use serde_json::{Value, json};

use super::Doubt;
use super::markdown::bare;
use crate::lang::label;
use crate::model::{Condition, Node, NodeId, NodeType, Pipeline, Status, is_engine_key};

/// The request for a verdict, for an agent whose verdict no edge reads.
pub(crate) const ASK_FOR_A_VERDICT: &str = include_str!("../../prompts/agent/verdict.md");

/// Whether the step is an agent's, and must say if it did what it was asked. A person ends a chat,
/// and JSON that matches a schema is a verdict by itself.
pub(crate) fn ends_in_a_verdict(node: &Node, has_tools: bool) -> bool {
    has_tools && !node.is_chat() && node.output_schema.is_none()
}

/// The outcomes, labels and context keys that the edges after a step read.
#[derive(Debug, Default)]
pub(crate) struct Contract {
    /// The step is a goal gate, or its edges depend on its outcome or its label.
    pub is_routed: bool,
    /// A reply with no verdict is not a success.
    pub requires_verdict: bool,
    node: Option<NodeId>,
    /// The outcomes that conditions name, other than `success` and `fail`.
    outcomes: Vec<String>,
    /// A condition reads the outcome in some way other than equality.
    takes_any_outcome: bool,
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
    /// The contract that a model is held to. A chat and a join get an empty one, because a person
    /// or the branches give their verdicts.
    pub fn asked_of(pipeline: &Pipeline, node: &Node) -> Self {
        if node.node_type() == NodeType::Codergen && !node.is_chat() {
            Self::of(pipeline, node)
        } else {
            Self::default()
        }
    }

    /// Reads the node's own edges, and those of the diamonds after it.
    pub fn of(pipeline: &Pipeline, node: &Node) -> Self {
        let mut contract =
            Self { is_routed: node.goal_gate, node: Some(node.id.clone()), ..Self::default() };
        let mut waiting = vec![node];
        let mut seen = BTreeSet::new();
        let mut computed = BTreeSet::new();
        while let Some(node) = waiting.pop() {
            if !seen.insert(&node.id) {
                continue;
            }
            computed.extend(node.assignments.iter().map(|(key, _)| key));
            let plain = node.edges.iter().filter(|edge| edge.is_plain());
            let labels: Vec<_> = plain.filter_map(|edge| edge.label.as_deref()).collect();
            if labels.len() > 1 {
                contract.is_routed = true;
                let mut open = node.edges.iter().filter(|edge| !edge.is_for_failure());
                contract.must_choose |= open.all(|edge| edge.is_plain() && edge.label.is_some());
                for text in labels {
                    add(&mut contract.labels, label::without_accelerator(text));
                }
            }
            for condition in node.edges.iter().filter_map(|edge| edge.condition.as_ref()) {
                contract.read(condition);
            }
            let targets = node.edges.iter().filter_map(|edge| pipeline.target(edge));
            waiting.extend(targets.filter(|target| target.node_type() == NodeType::Conditional));
        }
        let is_given = |key: &String| {
            pipeline.variables.contains(key)
                || pipeline.inputs.iter().any(|input| input.name == *key)
        };
        contract.keys.retain(|key, _| {
            pipeline.allows_context_updates && !computed.contains(key) && !is_given(key)
        });
        contract.requires_verdict = contract.is_routed;
        contract
    }

    /// Whether a model may end the step with this status. Any status but `success`, `fail` and
    /// `retry` would be routed as a success, so it is accepted only if a condition names it.
    pub(super) fn accepts(&self, status: &Status, pipeline: &Pipeline) -> bool {
        if matches!(status, Status::Success | Status::Fail | Status::Retry)
            || self.takes_any_outcome
            || self.outcomes.iter().any(|word| word == status.as_str())
        {
            return true;
        }
        let Some(node) = &self.node else { return false };
        let keys = [format!("nodes.{node}.outcome"), format!("parallel.branch.{node}.status")];
        let edges = pipeline.nodes.iter().flat_map(|node| &node.edges);
        edges.filter_map(|edge| edge.condition.as_ref()).any(|condition| {
            let mut literals = keys.iter().flat_map(|key| condition.literals(key));
            literals.any(|(word, _)| word == status.as_str())
        })
    }

    /// The offered label that matches `said`, as the pipeline spells it.
    pub(super) fn offered(&self, said: &str) -> Option<&str> {
        self.labels.iter().map(String::as_str).find(|label| label::same(bare(label), bare(said)))
    }

    fn read(&mut self, condition: &Condition) {
        for key in condition.keys() {
            let literals = condition.literals(key);
            self.takes_any_label |= key == "preferred_label" && literals.is_empty();
            self.takes_any_outcome |= key == "outcome" && literals.is_empty();
            self.is_routed |= matches!(key, "outcome" | "preferred_label");
            let list = match key {
                "outcome" => &mut self.outcomes,
                "preferred_label" => &mut self.labels,
                _ if is_engine_key(key) => continue,
                _ => self.keys.entry(key.to_owned()).or_default(),
            };
            for (literal, _) in literals {
                if !literal.is_empty() {
                    add(list, literal);
                }
            }
        }
        self.outcomes.retain(|word| word != "success" && word != "fail");
    }

    /// Tells the model how to write its verdict. The example is not a valid verdict, so a model
    /// that only echoes it does not pass.
    pub fn instructions(&self) -> String {
        let mut example = json!({"outcome": "<outcome>"});
        let mut fields =
            "- \"outcome\" is \"success\" if the work is done and what it checks passes, \"fail\" if not"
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

    /// Replaces [`Self::instructions`] for a step with an `output_schema`.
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

    /// The question for a second and last try at a verdict.
    pub fn follow_up(&self, doubt: &Doubt) -> String {
        let problem = match doubt {
            Doubt::Unreadable => "Your reply gave no verdict that could be read.".to_owned(),
            Doubt::Disagreement => "Your reply holds verdicts that disagree.".to_owned(),
            Doubt::DisagreementWithStatusFile => "Your reply and your status file disagree. If \
                the file is wrong, correct it first."
                .to_owned(),
            Doubt::StatedFailure => {
                "Your reply speaks of a failure, and has no verdict that agrees with that."
                    .to_owned()
            }
            Doubt::NotOffered(status) => format!("This step cannot end as \"{status}\"."),
        };
        let how = if self.is_routed { self.instructions() } else { ASK_FOR_A_VERDICT.to_owned() };
        format!("{problem} Give your verdict now, and nothing else.\n\n{how}")
    }
}
