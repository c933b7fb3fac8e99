//! The interviewer that asks questions on the terminal.

use std::io::{IsTerminal, stderr, stdin};

use async_trait::async_trait;
use console::style;
use rustyline::error::ReadlineError;
use tokio::sync::oneshot::error::TryRecvError;
use tokio::sync::{Mutex, oneshot};

use super::Terminal;
use super::input::{self, SavedModes};
use super::screen::ExclusiveTerminal;
use crate::model::{Answer, Question, QuestionKind, text};
use crate::service::Interviewer;

const MAX_SHOWN_BYTES: usize = 8000;

/// Asks on the terminal, one question at a time. With no terminal, or at the end of input, it gives
/// no answer.
#[derive(Default)]
pub struct ConsoleInterviewer(Mutex<Keyboard>);

/// The state of terminal input that lasts from one question to the next.
#[derive(Default)]
struct Keyboard {
    history: Vec<String>,
    /// The line that the editor is reading. The editor cannot be stopped, so it may outlive its
    /// question.
    editing: Option<oneshot::Receiver<Result<String, ReadlineError>>>,
    is_at_eof: bool,
}

#[async_trait]
impl Interviewer for ConsoleInterviewer {
    async fn ask(&self, question: &Question) -> Option<Answer> {
        let mut keyboard = self.0.lock().await;
        if keyboard.is_at_eof || !stdin().is_terminal() || !stderr().is_terminal() {
            return None;
        }
        let terminal = Terminal::new(false);
        if !input::is_in_foreground() {
            let id = terminal.safe(&question.id);
            terminal.say(&format!("{id} has a question: use `fg`, or `orchestra answer`"));
            input::wait_for_foreground().await;
        }
        let mut exclusive = ExclusiveTerminal::take();
        // Discard earlier input, so that it cannot answer a question that was not yet shown.
        if let Some(editor) = &mut keyboard.editing {
            if matches!(editor.try_recv(), Err(TryRecvError::Empty)) {
                terminal.say("Press Enter to see the next question.");
                keyboard.read_line(true).await;
            }
            keyboard.editing = None;
        }
        input::discard_pending().await;
        terminal.say(&format_question(question, &terminal));
        loop {
            exclusive.is_mid_line = true;
            let Some(line) = keyboard.read_line(question.kind == QuestionKind::Chat).await else {
                keyboard.is_at_eof = true;
                return None;
            };
            exclusive.is_mid_line = false;
            let answer = Answer::new(line);
            match question.read(&answer) {
                Ok(_) => return Some(answer),
                Err(why) => {
                    terminal.say(&style(terminal.safe(&why)).for_stderr().yellow().to_string())
                }
            }
        }
    }
}

fn format_question(question: &Question, terminal: &Terminal) -> String {
    let dim = |text: &str| style(terminal.safe(text)).for_stderr().dim().to_string();
    let shown = terminal.safe(&text::head_and_tail(question.shown.trim(), MAX_SHOWN_BYTES));
    let mut lines: Vec<_> = shown.lines().map(|line| format!("{} {line}", dim("│"))).collect();
    if question.kind == QuestionKind::Chat {
        lines.push(dim(&format!("{}: reply, or end with /approve, /done or /reject", question.id)));
        return lines.join("\n");
    }
    let (mark, text) = (
        style("?").for_stderr().cyan().bold(),
        style(terminal.safe(question.text.trim())).for_stderr().bold(),
    );
    lines.push(format!("{mark} {text}  {}", dim(&question.id)));
    lines.extend(
        question.choices.iter().map(|it| format!("  {}", terminal.safe(&question.choice_text(it)))),
    );
    lines.push(dim(match question.kind {
        QuestionKind::Text => "  Type your answer.",
        _ => "  Type a key, with any remark after a colon.",
    }));
    lines.join("\n")
}

impl Keyboard {
    /// Reads one answer, with the line editor if `use_editor` is set. `None` at the end of input.
    async fn read_line(&mut self, use_editor: bool) -> Option<String> {
        if !use_editor || !input::supports_escape_codes() {
            return input::read_answer().await;
        }
        // Restore the terminal modes even if the question ends while the editor is reading.
        let _modes = SavedModes::save();
        let edited =
            self.editing.get_or_insert_with(|| spawn_line_editor(self.history.clone())).await;
        self.editing = None;
        match edited.ok()? {
            Ok(line) => {
                self.history.push(line.clone());
                Some(line)
            }
            // The editor read Ctrl-C as a key, so send the SIGINT that the run is waiting for.
            Err(ReadlineError::Interrupted) => {
                rustix::process::kill_process(
                    rustix::process::getpid(),
                    rustix::process::Signal::INT,
                )
                .ok()?;
                std::future::pending().await
            }
            Err(_) => None,
        }
    }
}

fn spawn_line_editor(history: Vec<String>) -> oneshot::Receiver<Result<String, ReadlineError>> {
    let (sender, edited) = oneshot::channel();
    let read = move || {
        // Write to the terminal itself, because stdout is for the run's result.
        let settings =
            rustyline::Config::builder().behavior(rustyline::Behavior::PreferTerm).build();
        let mut editor = rustyline::DefaultEditor::with_config(settings)?;
        for line in history {
            editor.add_history_entry(line)?;
        }
        editor.readline("> ")
    };
    std::thread::spawn(move || sender.send(read()));
    edited
}
