//! Reads an answer from the terminal without ever blocking, so that a timeout can end the wait.

use std::io::{Write, stderr, stdin};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::termios::{
    InputModes, LocalModes, OptionalActions, QueueSelector, SpecialCodeIndex, Termios, tcflush,
    tcgetattr, tcgetpgrp, tcsetattr,
};
use tokio::time::sleep;

const POLL_INTERVAL: Duration = Duration::from_millis(25);
const PROMPT: &str = "> ";

const BRACKETED_PASTE_ON: &str = "\x1b[?2004h";
const BRACKETED_PASTE_OFF: &str = "\x1b[?2004l";
const PASTE_START: &[u8] = b"\x1b[200~";
const PASTE_END: &[u8] = b"\x1b[201~";

const CTRL_D: u8 = 0x04;
const CTRL_H: u8 = 0x08;
const CTRL_U: u8 = 0x15;
const CTRL_W: u8 = 0x17;
const ESCAPE: u8 = 0x1b;
const BACKSPACE: u8 = 0x7f;

/// False for a terminal that understands no escape codes.
pub(super) fn supports_escape_codes() -> bool {
    let term = std::env::var("TERM").unwrap_or_default().to_lowercase();
    !["dumb", "cons25", "emacs"].contains(&term.as_str())
}

/// Check this first: a background job is stopped if it reads its terminal or changes its modes.
pub(super) fn is_in_foreground() -> bool {
    tcgetpgrp(stdin()).ok().is_none_or(|group| group == rustix::process::getpgrp())
}

/// Puts the terminal's modes back when it is dropped.
pub(super) struct SavedModes(Option<Termios>);

impl SavedModes {
    pub fn save() -> Self {
        Self(tcgetattr(stdin()).ok())
    }
}

impl Drop for SavedModes {
    fn drop(&mut self) {
        if let Some(modes) = &self.0
            && is_in_foreground()
        {
            let _ = tcsetattr(stdin(), OptionalActions::Now, modes);
            set_bracketed_paste(false);
        }
    }
}

fn set_bracketed_paste(is_on: bool) {
    if supports_escape_codes() {
        write_to_terminal(if is_on { BRACKETED_PASTE_ON } else { BRACKETED_PASTE_OFF }.as_bytes());
    }
}

/// Makes the terminal deliver each key at once, without echo. Ctrl-C and Ctrl-Z still send their signals.
/// Returns whether the modes changed.
fn enter_cbreak_mode() -> bool {
    let Ok(mut modes) = tcgetattr(stdin()) else { return false };
    let by_line = LocalModes::ICANON | LocalModes::ECHO;
    if !modes.local_modes.intersects(by_line) {
        return false;
    }
    modes.local_modes -= by_line;
    modes.input_modes -= InputModes::ICRNL;
    modes.special_codes[SpecialCodeIndex::VMIN] = 1;
    modes.special_codes[SpecialCodeIndex::VTIME] = 0;
    tcsetattr(stdin(), OptionalActions::Now, &modes).is_ok()
}

fn write_to_terminal(bytes: &[u8]) {
    let _ = stderr().write_all(bytes);
}

/// Polls stdin without waiting.
fn poll_stdin() -> PollFlags {
    let stdin = stdin();
    let mut polled = [PollFd::new(&stdin, PollFlags::IN)];
    let _ = poll(&mut polled, Some(&Timespec::default()));
    polled[0].revents()
}

pub(super) async fn wait_for_foreground() {
    while !is_in_foreground() {
        sleep(POLL_INTERVAL).await;
    }
}

/// Discards all that has been typed, and the rest of a paste that is still arriving.
pub(super) async fn discard_pending() {
    let _modes = SavedModes::save();
    enter_cbreak_mode();
    while tcflush(stdin(), QueueSelector::IFlush).is_ok() {
        sleep(POLL_INTERVAL * 2).await;
        if poll_stdin() != PollFlags::IN {
            break;
        }
    }
}

/// Reads one answer, which may be a paste of several lines. `None` at the end of input.
pub(super) async fn read_answer() -> Option<String> {
    let _modes = SavedModes::save();
    enter_cbreak_mode();
    set_bracketed_paste(true);
    write_to_terminal(PROMPT.as_bytes());
    let (mut draft, mut buffer) = (AnswerDraft::default(), [0; 4096]);
    loop {
        wait_for_foreground().await;
        // After Ctrl-Z and `fg`, the terminal has the shell's modes.
        if enter_cbreak_mode() {
            set_bracketed_paste(true);
        }
        if !poll_stdin().is_empty() {
            let length = rustix::io::read(stdin(), &mut buffer).ok().filter(|&it| it > 0)?;
            for &byte in &buffer[..length] {
                draft.push(byte);
            }
            write_to_terminal(&std::mem::take(&mut draft.echo));
            if draft.is_closed {
                return None;
            }
        } else if draft.is_submitted {
            // Accept Enter only once input has paused, because some terminals do not mark a paste.
            return Some(String::from_utf8_lossy(&draft.text).trim().to_owned());
        }
        sleep(POLL_INTERVAL).await;
    }
}

/// The answer that is being typed.
#[derive(Default)]
struct AnswerDraft {
    text: Vec<u8>,
    /// Bytes that have not been echoed to the screen yet.
    echo: Vec<u8>,
    /// An escape sequence that has not ended.
    escape: Vec<u8>,
    previous: u8,
    is_in_paste: bool,
    /// The last key was Enter, outside a paste.
    is_submitted: bool,
    /// Ctrl-D was pressed on an empty answer.
    is_closed: bool,
}

impl AnswerDraft {
    fn push(&mut self, byte: u8) {
        let previous = std::mem::replace(&mut self.previous, byte);
        if self.continues_escape(byte) {
            return;
        }
        match byte {
            ESCAPE => self.escape.push(byte),
            b'\n' if previous == b'\r' => {}
            b'\r' | b'\n' => {
                self.insert(b'\n');
                self.is_submitted = !self.is_in_paste;
            }
            _ if byte == b'\t' || !byte.is_ascii_control() => self.insert(byte),
            _ if self.is_in_paste => {}
            BACKSPACE | CTRL_H => {
                self.erase_character();
            }
            CTRL_W => {
                while self.text.ends_with(b" ") && self.erase_character() {}
                while !self.text.ends_with(b" ") && self.erase_character() {}
            }
            CTRL_U => {
                while self.erase_character() {}
                if !self.text.is_empty() {
                    (self.text, self.is_submitted) = (Vec::new(), false);
                    self.echo.extend(format!("\n{PROMPT}").bytes());
                }
            }
            CTRL_D => self.is_closed = self.text.is_empty(),
            _ => {}
        }
    }

    fn insert(&mut self, byte: u8) {
        self.text.push(byte);
        self.echo.push(byte);
        self.is_submitted = false;
    }

    /// Returns true if `byte` is part of an escape sequence. Every sequence but the start and end
    /// of a paste is dropped, the arrow keys included.
    fn continues_escape(&mut self, byte: u8) -> bool {
        let is_first = self.escape.len() == 1;
        let fits = if is_first { b"[O".contains(&byte) } else { byte.is_ascii_graphic() };
        if self.escape.is_empty() || !fits {
            self.escape.clear();
            return false;
        }
        self.escape.push(byte);
        if !is_first && byte >= b'@' {
            match &std::mem::take(&mut self.escape)[..] {
                PASTE_START => (self.is_in_paste, self.is_submitted) = (true, false),
                PASTE_END => self.is_in_paste = false,
                _ => {}
            }
        }
        true
    }

    /// Erases the last character. Returns false at the start of a line.
    fn erase_character(&mut self) -> bool {
        let start = self.text.iter().rposition(|byte| byte & 0xC0 != 0x80);
        let Some(start) = start.filter(|&at| self.text[at] != b'\n') else { return false };
        let width = console::measure_text_width(&String::from_utf8_lossy(&self.text[start..]));
        self.text.truncate(start);
        self.echo.extend(b"\x08 \x08".repeat(width));
        true
    }
}
