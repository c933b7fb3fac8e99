//! Two runs, step beside step.

use std::collections::{HashMap, VecDeque};

use serde::Serialize;

use super::{StepRecord, Timeline};
use crate::machine::State;
use crate::model::{NodeId, distinct};

pub(crate) struct Comparison<'a> {
    pub parting: Option<Parting<'a>>,
    /// The steps that did work: the first run's in order, then those that only the second had.
    pub pairs: Vec<Pair<'a>>,
}

#[derive(Serialize)]
pub(crate) struct Parting<'a> {
    /// How many steps the paths share, and the last of them.
    pub shared: usize,
    pub after: Option<&'a NodeId>,
    /// Where each went next.
    pub a: Option<&'a NodeId>,
    pub b: Option<&'a NodeId>,
}

pub(crate) struct Pair<'a> {
    pub name: String,
    pub steps: [Option<&'a StepRecord>; 2],
}

impl<'a> Comparison<'a> {
    pub fn of(states: [&'a State; 2], [first, second]: [&'a Timeline; 2]) -> Self {
        let [a, b] = states.map(|state| state.path().collect::<Vec<_>>());
        let shared = a.iter().zip(&b).take_while(|(a, b)| a == b).count();
        let after = shared.checked_sub(1).map(|at| a[at]);
        let parting = (a != b).then(|| Parting {
            shared,
            after,
            a: a.get(shared).copied(),
            b: b.get(shared).copied(),
        });

        let working =
            |timeline: &'a Timeline| timeline.steps.iter().filter(|it| it.handler.works());
        let mut others = HashMap::<_, VecDeque<_>>::new();
        working(second).for_each(|it| others.entry(it.step.to_string()).or_default().push_back(it));
        let pairs = working(first).map(|step| {
            let name = step.step.to_string();
            Pair { steps: [Some(step), others.get_mut(&name).and_then(VecDeque::pop_front)], name }
        });
        let mut pairs: Vec<_> = pairs.collect();
        let mut rest: Vec<_> = others.into_values().flatten().collect();
        rest.sort_by_key(|it| it.first_turn);
        pairs.extend(
            rest.into_iter().map(|it| Pair { name: it.step.to_string(), steps: [None, Some(it)] }),
        );
        Self { parting, pairs }
    }
}

impl Pair<'_> {
    /// Each text that differs, with its name. None for a step that only one run had.
    pub fn differences(&self) -> Vec<(&'static str, [String; 2])> {
        let [Some(a), Some(b)] = self.steps else { return Vec::new() };
        let texts = texts_of(a).into_iter().zip(texts_of(b));
        texts.filter(|(a, b)| a.1 != b.1).map(|((name, a), (_, b))| (name, [a, b])).collect()
    }
}

fn texts_of(step: &StepRecord) -> [(&'static str, String); 7] {
    let [system, prompt] = step.prompts().unwrap_or_default();
    let calls = step.turns.iter().flat_map(|turn| &turn.tool_calls);
    let calls = calls.map(|it| format!("{} {}\n", it.call.name, it.call.arguments));
    let mut files = distinct(step.turns.iter().flat_map(|turn| &turn.files_written));
    files.sort();
    let said = step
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
            said.unwrap_or_default().to_owned(),
        ),
        ("error output", step.command().map(|it| it.stderr.clone()).unwrap_or_default()),
        ("files written", files.join("\n")),
    ]
}

/// The lines that differ, each after `-` or `+`, with two on either side.
pub(crate) fn unified(before: &str, after: &str) -> String {
    let [before, after] = [before, after].map(|it| {
        if it.is_empty() || it.ends_with('\n') { it.to_owned() } else { format!("{it}\n") }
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
