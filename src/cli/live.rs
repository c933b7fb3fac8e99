//! Progress on a terminal: a line for each finished step, and below them the step that is running,
//! with its time, the run's tokens and cost, and the last of its output.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use console::{Style, style, truncate_str};

use super::screen::Screen;
use super::terminal::outcome_style;
use super::{Terminal, progress};
use crate::model::text::{self, BYTES_PER_TOKEN};
use crate::model::{Event, EventRecord, NodeType, RunId, Status, StepEnded, StepId, Usage};
use crate::report::{call_text, describe, usage_text};
use crate::service::{Observer, State, Turns};

const SPINNER: [char; 10] = ['⠋', '⠙', '⠹', '⠸', '⠼', '⠴', '⠦', '⠧', '⠇', '⠏'];
const TAIL_LINES: usize = 4;
const TAIL_BYTES: usize = 2048;

pub(super) struct LiveProgress {
    run: RunId,
    terminal: Terminal,
    screen: Screen,
    current: Mutex<HashMap<StepId, StepProgress>>,
}

/// What is shown about a step that is running.
struct StepProgress {
    start_time: Instant,
    usage: Usage,
    /// The end of the step's output.
    tail: Vec<u8>,
    /// The bytes of the streaming reply, whose tokens the provider has not reported yet.
    streamed_bytes: usize,
    /// The agent's tool calls are running, so streamed bytes are their output and not a reply.
    is_calling_tools: bool,
    turns: usize,
    files: BTreeSet<String>,
}

impl StepProgress {
    /// The progress of a step that was resumed after these turns.
    fn resumed((turns, usage): (&Turns, Usage)) -> Self {
        let files = turns.iter().flat_map(|turn| &turn.files_written).cloned().collect();
        Self { turns: turns.len(), usage, files, ..Self::default() }
    }

    fn append_output(&mut self, bytes: &[u8]) {
        self.tail.extend(&bytes[bytes.len().saturating_sub(TAIL_BYTES)..]);
        let excess = self.tail.len().saturating_sub(TAIL_BYTES);
        self.tail.drain(..excess);
    }
}

impl Default for StepProgress {
    fn default() -> Self {
        let (usage, tail, streamed_bytes, is_calling_tools, turns, files) = Default::default();
        Self {
            start_time: Instant::now(),
            usage,
            tail,
            streamed_bytes,
            is_calling_tools,
            turns,
            files,
        }
    }
}

fn dim(text: &str) -> String {
    Style::new().for_stderr().dim().apply_to(text).to_string()
}

impl LiveProgress {
    /// `None` unless stderr is a terminal that can be redrawn.
    pub fn new(run: &RunId, terminal: &Terminal) -> Option<Self> {
        let (run, terminal) = (run.clone(), terminal.clone());
        Some(Self { run, terminal, screen: Screen::open()?, current: Mutex::default() })
    }

    fn current(&self) -> MutexGuard<'_, HashMap<StepId, StepProgress>> {
        self.current.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The lines that are redrawn. A single running step is shown with the last lines of its output.
    /// Several steps get one line each, followed by a line for the whole run.
    fn region(&self, state: &State, all: &HashMap<StepId, StepProgress>) -> Vec<String> {
        let running: Vec<_> =
            state.running().filter_map(|it| Some((it, all.get(&it.step)?))).collect();
        let (width, max_rows) = (
            self.screen.width().saturating_sub(6).max(4),
            self.screen.height().saturating_sub(4).max(1),
        );
        let so_far =
            (state.usage.tokens() > 0).then(|| format!("so far {}", usage_text(&state.usage)));
        let mut lines = Vec::new();
        for (started, current) in running.iter().take(max_rows) {
            let elapsed = current.start_time.elapsed();
            let mut facts = vec![text::duration(elapsed)];
            facts.extend((current.turns > 0).then(|| format!("turn {}", current.turns + 1)));
            if started.handler == NodeType::Codergen
                && current.streamed_bytes > 0
                && !current.is_calling_tools
            {
                facts.push(format!("~{} tokens", current.streamed_bytes.div_ceil(BYTES_PER_TOKEN)));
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

    /// The permanent line for a step that has ended.
    fn ended(&self, record: &EventRecord, ended: &StepEnded, current: &StepProgress) -> String {
        let outcome = &ended.outcome;
        let (mark, colour) = outcome_style(&outcome.status);
        let mut facts = Vec::new();
        if ended.passed_from.is_none() {
            facts.push(text::duration(current.start_time.elapsed()));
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
            ended
                .retry_at
                .map(|at| format!("retrying in {}", text::duration(at.since(record.time)))),
        );
        let (name, facts) =
            (self.terminal.safe(&ended.step.to_string()), self.terminal.safe(&facts.join(" · ")));
        format!("{} {name}  {}", colour.for_stderr().apply_to(mark), dim(&facts))
    }
}

impl Observer for LiveProgress {
    fn recorded(&self, records: &[EventRecord], state: &State) {
        let (mut all, mut lines) = (self.current(), Vec::new());
        for record in records {
            lines.extend(
                progress::header(&self.run, record, state).map(|it| self.terminal.safe(&it)),
            );
            if progress::is_notable(&record.event) {
                let line = self.terminal.safe(&describe(record));
                lines.push(format!("{} {line}", style("↻").for_stderr().yellow()));
            }
            if let Event::RunResumed { .. } | Event::ScopeResumed { .. } = record.event {
                all.extend(state.running().filter_map(|it| {
                    Some((it.step.clone(), StepProgress::resumed(state.work_so_far(&it.step)?)))
                }));
            }
            let Some(step) = record.event.step() else { continue };
            let current = all.entry(step.clone()).or_default();
            current.usage.add(&record.event.spent());
            match &record.event {
                Event::StepEnded(ended) => {
                    lines.push(self.ended(record, ended, &all.remove(step).unwrap_or_default()))
                }
                Event::TurnBegun { so_far, .. } => {
                    for call in so_far.requested_calls() {
                        current.append_output(format!("\n→ {}\n", call_text(call)).as_bytes());
                    }
                    current.is_calling_tools = true;
                }
                Event::AgentTurn(turn) => {
                    current.turns += 1;
                    current.files.extend(turn.files_written.iter().cloned());
                    (current.streamed_bytes, current.is_calling_tools) = (0, false);
                    current.append_output(b"\n");
                }
                Event::RequestFailed(_) => {
                    (current.tail, current.streamed_bytes) = Default::default()
                }
                _ => {}
            }
        }
        self.screen.draw(&lines, &self.region(state, &all));
    }

    fn streamed(&self, step: &StepId, bytes: &[u8]) {
        let mut all = self.current();
        let Some(current) = all.get_mut(step) else { return };
        current.streamed_bytes += bytes.len();
        current.append_output(bytes);
    }

    fn tick(&self, state: &State) {
        self.screen.draw(&[], &self.region(state, &self.current()));
    }

    fn stopped(&self) {
        self.screen.draw(&[], &[]);
    }
}

/// Wraps instead of truncating, because a model writes a paragraph as one line, and its end is new.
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
