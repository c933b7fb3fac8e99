//! What precedes a prompt: as much of the run so far as the node's fidelity allows.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::fmt::Write;

use crate::machine::{PendingStep, RecentStep};
use crate::model::text::{self, BYTES_PER_TOKEN};
use crate::model::{Fidelity, value_text};

/// An output is left out rather than cut to fewer bytes than this.
const MIN_EXCERPT_BYTES: usize = 200;

/// Puts the goal and the recent steps before the prompt. A continued thread has already seen the
/// goal, and is told only about the steps since its last turn.
pub(super) fn with_preamble(step: &PendingStep, prompt: &str) -> String {
    let (scope_data, thread) = (&step.scope_data, &step.thread);
    let tokens = match step.fidelity {
        Fidelity::Full | Fidelity::Compact => 8000,
        Fidelity::SummaryHigh => 3000,
        Fidelity::SummaryMedium => 1500,
        Fidelity::SummaryLow => 600,
        Fidelity::Truncate => 0,
    };
    let goal = scope_data.context.text("goal");
    let mut preamble = String::new();
    if !goal.trim().is_empty() && thread.turns.is_empty() {
        let _ = write!(preamble, "## Goal\n\n{}\n\n", goal.trim());
    }
    let unseen = scope_data.steps_worked.saturating_sub(thread.steps_seen);
    let recent: Vec<_> = scope_data.recent.iter().rev().take(unseen).map(|step| &**step).collect();
    preamble += &history(&recent, tokens * BYTES_PER_TOKEN);
    if preamble.is_empty() {
        prompt.to_owned()
    } else {
        format!("{preamble}## Your task\n\n{prompt}")
    }
}

/// Describes the steps in about `space` bytes. The newest get space first, but all are shown in the
/// order that they ran.
fn history(newest_first: &[&RecentStep], space: usize) -> String {
    let mut left = space / 3;
    let lines = newest_first.iter().map(|step| line(step));
    let mut lines: Vec<_> = lines.take_while(|line| spend(&mut left, line.len())).collect();
    if lines.is_empty() {
        return String::new();
    }
    lines.reverse();
    let steps = format!("## Steps so far\n\n{}\n", lines.concat());

    let mut seen = BTreeSet::new();
    let latest_visits = newest_first.iter().filter(|step| seen.insert(&step.node));
    let outputs: Vec<_> =
        latest_visits.flat_map(|step| streams(step).map(|it| (it, step.peers))).collect();
    let mut left = space.saturating_sub(steps.len());
    let mut sections = Vec::new();
    let for_peers = left / 10 * 9;
    for (at, ((title, output), peers)) in outputs.iter().enumerate() {
        // One long output must not crowd out all the others.
        let share = if at + 1 == outputs.len() { left } else { left / 3 * 2 };
        // Branches that ended together get equal parts, however many they are.
        let is_a_peer = *peers > 1;
        let share = if is_a_peer {
            left.min(for_peers / outputs.iter().filter(|it| it.1 > 1).count())
        } else {
            share
        };
        if share == 0 || !is_a_peer && share < MIN_EXCERPT_BYTES.min(output.len()) {
            break;
        }
        let section = format!("## {title}\n\n{}\n\n", text::head_and_tail(output.trim(), share));
        left = left.saturating_sub(section.len());
        sections.push(section);
    }
    sections.reverse();
    steps + &sections.concat()
}

/// Subtracts `amount` from `left`, if it fits.
fn spend(left: &mut usize, amount: usize) -> bool {
    left.checked_sub(amount).inspect(|rest| *left = *rest).is_some()
}

fn line(step: &RecentStep) -> String {
    let remark = step.remark.as_deref().map(|remark| format!(" ({})", text::one_line(remark, 160)));
    format!("- {}: {}{}\n", step.node, step.status, remark.unwrap_or_default())
}

fn streams(step: &RecentStep) -> impl Iterator<Item = (String, Cow<'_, str>)> {
    [("Error output", &step.stderr), ("Output", &step.output)].into_iter().filter_map(
        |(name, value)| {
            let text = value_text(value.as_deref()?);
            (!text.is_empty()).then(|| (format!("{name} of {}", step.node), text))
        },
    )
}
