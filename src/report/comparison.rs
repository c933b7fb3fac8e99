//! Compares two runs step by step.

use std::collections::{HashMap, VecDeque};

use serde::Serialize;

use super::{StepRecord, Timeline};
use crate::machine::State;
use crate::model::{NodeId, distinct};

pub(crate) struct RunComparison<'a> {
    /// `None` if both runs took the same path.
    pub parting: Option<PathSplit<'a>>,
    /// The steps that did work: the first run's in order, then those that only the second had.
    pub pairs: Vec<StepPair<'a>>,
}

/// The point at which the paths of two runs split.
#[derive(Serialize)]
pub(crate) struct PathSplit<'a> {
    /// How many steps the paths share.
    pub shared: usize,
    /// The last shared node.
    pub after: Option<&'a NodeId>,
    /// The node that the first run visited next.
    pub a: Option<&'a NodeId>,
    /// The node that the second run visited next.
    pub b: Option<&'a NodeId>,
}

/// The steps with the same name in each run. One is `None` if only the other run had the step.
pub(crate) struct StepPair<'a> {
    pub name: String,
    pub steps: [Option<&'a StepRecord>; 2],
}

impl<'a> RunComparison<'a> {
    pub fn of(states: [&'a State; 2], [first, second]: [&'a Timeline; 2]) -> Self {
        let [a, b] = states.map(|state| state.path().collect::<Vec<_>>());
        let shared = a.iter().zip(&b).take_while(|(a, b)| a == b).count();
        let after = shared.checked_sub(1).map(|index| a[index]);
        let parting = (a != b).then(|| PathSplit {
            shared,
            after,
            a: a.get(shared).copied(),
            b: b.get(shared).copied(),
        });

        let working_steps =
            |timeline: &'a Timeline| timeline.steps.iter().filter(|it| it.handler.does_work());
        let mut unmatched = HashMap::<_, VecDeque<_>>::new();
        for record in working_steps(second) {
            unmatched.entry(record.step.to_string()).or_default().push_back(record);
        }
        let pairs = working_steps(first).map(|step| {
            let name = step.step.to_string();
            StepPair {
                steps: [Some(step), unmatched.get_mut(&name).and_then(VecDeque::pop_front)],
                name,
            }
        });
        let mut pairs: Vec<_> = pairs.collect();
        let mut rest: Vec<_> = unmatched.into_values().flatten().collect();
        rest.sort_by_key(|it| it.first_seq);
        pairs.extend(
            rest.into_iter()
                .map(|it| StepPair { name: it.step.to_string(), steps: [None, Some(it)] }),
        );
        Self { parting, pairs }
    }
}

impl StepPair<'_> {
    /// The label and both versions of each text that differs. Empty if only one run had the step.
    pub fn differences(&self) -> Vec<(&'static str, [String; 2])> {
        let [Some(a), Some(b)] = self.steps else { return Vec::new() };
        let texts = texts_of(a).into_iter().zip(texts_of(b));
        texts.filter(|(a, b)| a.1 != b.1).map(|((name, a), (_, b))| (name, [a, b])).collect()
    }
}

/// The texts of a step that are compared, each with its label.
fn texts_of(step: &StepRecord) -> [(&'static str, String); 7] {
    let [system, prompt] = step.prompts().unwrap_or_default();
    let calls = step.turns.iter().flat_map(|turn| &turn.tool_calls);
    let calls = calls.map(|it| format!("{} {}\n", it.call.name, it.call.arguments));
    let mut files = distinct(step.turns.iter().flat_map(|turn| &turn.files_written));
    files.sort();
    let output = step
        .output
        .as_ref()
        .map(|it| it.text())
        .or(step.outcome.as_ref().and_then(|it| it.notes.as_deref()));
    [
        ("system prompt", system.to_owned()),
        ("prompt", prompt.to_owned()),
        ("command", step.command().map(|it| it.command.clone()).unwrap_or_default()),
        ("calls", calls.collect()),
        (
            if step.turns.is_empty() { "output" } else { "reply" },
            output.unwrap_or_default().to_owned(),
        ),
        ("error output", step.command().map(|it| it.stderr.clone()).unwrap_or_default()),
        ("files written", files.join("\n")),
    ]
}

/// A unified diff with two lines of context and no hunk headers.
pub(crate) fn unified(before: &str, after: &str) -> String {
    let [before, after] = [before, after].map(|text| {
        if text.is_empty() || text.ends_with('\n') { text.to_owned() } else { format!("{text}\n") }
    });
    let diff = similar::TextDiff::from_lines(&before, &after);
    let hunks: Vec<_> = diff
        .unified_diff()
        .context_radius(2)
        .iter_hunks()
        .map(|hunk| {
            hunk.iter_changes()
                .map(|change| format!("{} {}", change.tag(), change.value()))
                .collect::<String>()
        })
        .collect();
    hunks.join("  ...\n").trim_end().to_owned()
}
