//! Progress on a terminal: a line for each finished step, and below them the step that is running,
//! with its time, the run's tokens and cost, and the last of its output.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use console::{Style, style, truncate_str};

use super::screen::Screen;
use super::terminal::outcome_style;
use super::{Terminal, progress};
use crate::engine::Observer;
use crate::machine::{State, Turns};
use crate::model::text::{self, BYTES_PER_TOKEN};
use crate::model::{Event, NodeKind, RunId, Status, StepEnded, StepId, Turn, Usage};
use crate::view::{call_text, describe, usage_text};

const SPINNER: [char; 10] = ['⠋', '⠙', '⠹', '⠸', '⠼', '⠴', '⠦', '⠧', '⠇', '⠏'];
const TAIL_LINES: usize = 4;
const TAIL_BYTES: usize = 2048;

pub(super) struct Live {
    run: RunId,
    terminal: Terminal,
    screen: Screen,
    current: Mutex<HashMap<StepId, Current>>,
}

struct Current {
    since: Instant,
    usage: Usage,
    tail: Vec<u8>,
    /// Bytes of the reply that is arriving, which no count covers yet.
    uncounted: usize,
    is_in_tools: bool,
    turns: usize,
    files: BTreeSet<String>,
}

impl Current {
    fn after((turns, usage): (&Turns, Usage)) -> Self {
        let files = turns.iter().flat_map(|turn| &turn.files_written).cloned().collect();
        Self { turns: turns.len(), usage, files, ..Self::default() }
    }

    fn show(&mut self, bytes: &[u8]) {
        self.tail.extend(&bytes[bytes.len().saturating_sub(TAIL_BYTES)..]);
        let excess = self.tail.len().saturating_sub(TAIL_BYTES);
        self.tail.drain(..excess);
    }
}

impl Default for Current {
    fn default() -> Self {
        let (usage, tail, uncounted, is_in_tools, turns, files) = Default::default();
        Self { since: Instant::now(), usage, tail, uncounted, is_in_tools, turns, files }
    }
}

fn dim(text: &str) -> String {
    Style::new().for_stderr().dim().apply_to(text).to_string()
}

impl Live {
    /// `None` unless stderr is a terminal that can be redrawn.
    pub fn new(run: &RunId, terminal: &Terminal) -> Option<Self> {
        let (run, terminal) = (run.clone(), terminal.clone());
        Some(Self { run, terminal, screen: Screen::open()?, current: Mutex::default() })
    }

    fn current(&self) -> MutexGuard<'_, HashMap<StepId, Current>> {
        self.current.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// One step gets the last lines of its output. Several get a line each, and one for the run.
    fn region(&self, state: &State, all: &HashMap<StepId, Current>) -> Vec<String> {
        let running: Vec<_> =
            state.running().filter_map(|it| Some((it, all.get(&it.step)?))).collect();
        let (width, room) = (
            self.screen.width().saturating_sub(6).max(4),
            self.screen.height().saturating_sub(4).max(1),
        );
        let so_far =
            (state.usage.tokens() > 0).then(|| format!("so far {}", usage_text(&state.usage)));
        let mut lines = Vec::new();
        for (started, current) in running.iter().take(room) {
            let elapsed = current.since.elapsed();
            let mut facts = vec![text::duration(elapsed)];
            facts.extend((current.turns > 0).then(|| format!("turn {}", current.turns + 1)));
            // What streams in an open turn is a tool's output.
            if started.handler == NodeKind::Codergen
                && current.uncounted > 0
                && !current.is_in_tools
            {
                facts.push(format!("~{} tokens", current.uncounted.div_ceil(BYTES_PER_TOKEN)));
            }
            facts.extend(
                state
                    .questions()
                    .any(|(step, _)| *step == started.step)
                    .then(|| "waits for an answer".into()),
            );
            let tail =
                self.terminal.safe(&String::from_utf8_lossy(&current.tail).replace('\r', "\n"));
            let last =
                Some(text::one_line(text::last_line(&tail), width)).filter(|line| !line.is_empty());
            facts.extend(if running.len() == 1 { so_far.clone() } else { last });
            let spinner =
                style(SPINNER[elapsed.subsec_millis() as usize / 100]).for_stderr().cyan();
            let name = self.terminal.safe(&text::one_line(&started.step.to_string(), width));
            lines.push(format!(
                "{spinner} {}  {}",
                style(name).for_stderr().bold(),
                dim(&facts.join(" · "))
            ));
            if running.len() == 1 {
                let rows = tail
                    .lines()
                    .filter(|line| !line.trim().is_empty())
                    .flat_map(|line| wrap(line, width));
                let rows: Vec<_> = rows.collect();
                lines.extend(
                    rows[rows.len().saturating_sub(TAIL_LINES)..]
                        .iter()
                        .map(|row| dim(&format!("  │ {row}"))),
                );
            }
        }
        if running.len() > 1 {
            let facts = [format!("  {} running", running.len())].into_iter().chain(so_far);
            lines.push(dim(&facts.collect::<Vec<_>>().join(" · ")));
        }
        lines.iter().map(|line| truncate_str(line, width + 4, "…").into_owned()).collect()
    }

    fn ended(&self, turn: &Turn, ended: &StepEnded, current: &Current) -> String {
        let outcome = &ended.outcome;
        let (mark, colour) = outcome_style(&outcome.status);
        let mut facts = Vec::new();
        if ended.passed_from.is_none() {
            facts.push(text::duration(current.since.elapsed()));
            facts.extend((current.turns > 1).then(|| text::count(current.turns, "turn")));
            facts.extend(
                (!current.files.is_empty())
                    .then(|| format!("wrote {}", text::count(current.files.len(), "file"))),
            );
            facts.extend((current.usage.tokens() > 0).then(|| usage_text(&current.usage)));
            let other = (outcome.status != Status::Success).then(|| outcome.status.to_string());
            facts.extend(outcome.fault.as_ref().map(ToString::to_string).or(other));
        }
        facts.extend(outcome.preferred_label.clone());
        facts.extend(
            ended.retry_at.map(|at| format!("retrying in {}", text::duration(at.since(turn.time)))),
        );
        let (name, facts) =
            (self.terminal.safe(&ended.step.to_string()), self.terminal.safe(&facts.join(" · ")));
        format!("{} {name}  {}", colour.for_stderr().apply_to(mark), dim(&facts))
    }
}

impl Observer for Live {
    fn recorded(&self, turns: &[Turn], state: &State) {
        let (mut all, mut lines) = (self.current(), Vec::new());
        for turn in turns {
            lines.extend(
                progress::opening(&self.run, turn, state).map(|it| self.terminal.safe(&it)),
            );
            if progress::is_surprising(&turn.event) {
                let line = self.terminal.safe(&describe(turn));
                lines.push(format!("{} {line}", style("↻").for_stderr().yellow()));
            }
            if let Event::RunResumed { .. } | Event::ScopeResumed { .. } = turn.event {
                all.extend(state.running().filter_map(|it| {
                    Some((it.step.clone(), Current::after(state.work_so_far(&it.step)?)))
                }));
            }
            let Some(step) = turn.event.step() else { continue };
            let current = all.entry(step.clone()).or_default();
            current.usage.add(&turn.event.spent());
            match &turn.event {
                Event::StepEnded(ended) => {
                    lines.push(self.ended(turn, ended, &all.remove(step).unwrap_or_default()))
                }
                Event::TurnBegun { so_far, .. } => {
                    let calls = so_far.requested_calls().iter();
                    calls.for_each(|call| {
                        current.show(format!("\n→ {}\n", call_text(call)).as_bytes())
                    });
                    current.is_in_tools = true;
                }
                Event::AgentTurn(turn) => {
                    current.turns += 1;
                    current.files.extend(turn.files_written.iter().cloned());
                    (current.uncounted, current.is_in_tools) = (0, false);
                    current.show(b"\n");
                }
                Event::RequestFailed(_) => (current.tail, current.uncounted) = Default::default(),
                _ => {}
            }
        }
        self.screen.draw(&lines, &self.region(state, &all));
    }

    fn streamed(&self, step: &StepId, bytes: &[u8]) {
        let mut all = self.current();
        let Some(current) = all.get_mut(step) else { return };
        current.uncounted += bytes.len();
        current.show(bytes);
    }

    fn tick(&self, state: &State) {
        self.screen.draw(&[], &self.region(state, &self.current()));
    }

    fn stopped(&self) {
        self.screen.draw(&[], &[]);
    }
}

/// A model writes a paragraph as one line, and the end of it is the part to watch.
fn wrap(line: &str, width: usize) -> Vec<String> {
    let (mut rows, mut row) = (Vec::new(), String::new());
    for c in line.replace('\t', "    ").chars() {
        if row.len() >= width && console::measure_text_width(&row) >= width {
            rows.push(std::mem::take(&mut row));
        }
        row.push(c);
    }
    rows.push(row);
    rows
}
