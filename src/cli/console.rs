//! Asks the person at the terminal.

use std::io::{IsTerminal, Write, stderr, stdin};
use std::time::Duration;

use async_trait::async_trait;
use console::style;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcsetattr};
use rustyline::error::ReadlineError;
use tokio::sync::{Mutex, oneshot};

use super::Terminal;
use super::screen::Floor;
use crate::human::Interviewer;
use crate::model::{Answer, Question, QuestionKind, text};

const POLL: Duration = Duration::from_millis(25);
const LONGEST_SHOWN: usize = 8000;

/// Asks on the terminal, one question at a time. With no terminal, or at the end of input, it gives
/// no answer.
#[derive(Default)]
pub struct ConsoleInterviewer(Mutex<Keyboard>);

#[derive(Default)]
struct Keyboard {
    history: Vec<String>,
    /// The line editor cannot be stopped, so one whose question has closed serves the next.
    editing: Option<oneshot::Receiver<Result<String, ReadlineError>>>,
    has_ended: bool,
}

/// Puts the terminal's modes back, if the line editor is left in the middle.
struct Modes(Option<Termios>);

impl Drop for Modes {
    fn drop(&mut self) {
        self.0.iter().for_each(|modes| _ = tcsetattr(stdin(), OptionalActions::Now, modes));
    }
}

#[async_trait]
impl Interviewer for ConsoleInterviewer {
    async fn ask(&self, question: &Question) -> Option<Answer> {
        let mut keyboard = self.0.lock().await;
        if keyboard.has_ended || !stdin().is_terminal() || !stderr().is_terminal() {
            return None;
        }
        let (terminal, mut floor) = (Terminal::new(false), Floor::take());
        terminal.say(&poster(question, &terminal));
        loop {
            floor.is_mid_line = true;
            let Some(line) = keyboard.line(question.kind == QuestionKind::Chat).await else {
                keyboard.has_ended = true;
                return None;
            };
            floor.is_mid_line = false;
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

fn poster(question: &Question, terminal: &Terminal) -> String {
    let dim = |text: &str| style(terminal.safe(text)).for_stderr().dim().to_string();
    let shown = terminal.safe(&text::head_and_tail(question.shown.trim(), LONGEST_SHOWN));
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
    /// `None` at the end of input.
    async fn line(&mut self, is_edited: bool) -> Option<String> {
        if !is_edited && self.editing.is_none() {
            return plain_line().await;
        }
        let _modes = Modes(tcgetattr(stdin()).ok());
        let edited = self.editing.get_or_insert_with(|| edit(self.history.clone())).await;
        self.editing = None;
        match edited.ok()? {
            Ok(line) => {
                self.history.push(line.clone());
                Some(line)
            }
            // The editor has taken Ctrl-C as a key, so the run has not had its signal.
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

fn edit(history: Vec<String>) -> oneshot::Receiver<Result<String, ReadlineError>> {
    let (sender, edited) = oneshot::channel();
    let read = move || {
        // On the terminal itself, because stdout is for the run's result.
        let settings =
            rustyline::Config::builder().behavior(rustyline::Behavior::PreferTerm).build();
        let mut editor = rustyline::DefaultEditor::with_config(settings)?;
        history.into_iter().try_for_each(|line| editor.add_history_entry(line).map(drop))?;
        editor.readline("> ")
    };
    std::thread::spawn(move || sender.send(read()));
    edited
}

/// With the terminal's own editing, and never blocked, so that a timeout can end it.
async fn plain_line() -> Option<String> {
    let _ = stderr().write_all(b"> ");
    let (mut line, mut buffer) = (Vec::new(), [0; 4096]);
    while !line.ends_with(b"\n") {
        tokio::time::sleep(POLL).await;
        if poll(&mut [PollFd::new(&stdin(), PollFlags::IN)], Some(&Timespec::default()))
            .unwrap_or(0)
            > 0
        {
            let length =
                rustix::io::read(stdin(), &mut buffer).ok().filter(|&length| length > 0)?;
            line.extend(&buffer[..length]);
        }
    }
    Some(String::from_utf8_lossy(&line).trim().to_owned())
}
