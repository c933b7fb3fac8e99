//! A region at the bottom of the terminal that is redrawn in place.
//!
//! The cursor rests at the region's top, so whatever the terminal echoes there (the `^C` of an
//! interrupt, say) is wiped by the next drawing rather than pushing it down.

use std::io::{self, IsTerminal, Write};
use std::sync::{Mutex, MutexGuard, PoisonError};

const CLEAR_BELOW: &str = "\r\x1b[J";

pub(super) struct Screen(());

/// Progress lines that are buffered while a question is on the terminal. `None` at other times.
static BUFFERED: Mutex<Option<Vec<String>>> = Mutex::new(None);

fn buffered() -> MutexGuard<'static, Option<Vec<String>>> {
    BUFFERED.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Reserves the terminal for a question. Progress is buffered until this is dropped.
pub(super) struct ExclusiveTerminal {
    /// The cursor is after a prompt, so the next output needs a line break first.
    pub is_mid_line: bool,
}

impl ExclusiveTerminal {
    pub fn take() -> Self {
        if let Some(screen) = Screen::open() {
            screen.draw(&[], &[]);
        }
        *buffered() = Some(Vec::new());
        Self { is_mid_line: false }
    }
}

impl Drop for ExclusiveTerminal {
    fn drop(&mut self) {
        let lines = buffered().take().unwrap_or_default();
        let lines = self.is_mid_line.then(String::new).into_iter().chain(lines);
        let _ =
            io::stderr().write_all(lines.map(|line| line + "\n").collect::<String>().as_bytes());
    }
}

impl Screen {
    pub fn height(&self) -> usize {
        usize::from(console::Term::stderr().size().0)
    }

    /// `None` unless stderr is a terminal that can be redrawn.
    pub fn open() -> Option<Self> {
        let is_dumb = std::env::var_os("TERM").is_some_and(|term| term == "dumb");
        (io::stderr().is_terminal() && !is_dumb).then_some(Self(()))
    }

    pub fn width(&self) -> usize {
        usize::from(console::Term::stderr().size().1)
    }

    /// Prints `permanent` lines, which scroll as usual, and redraws `region` below them. Each line
    /// of `region` must fit the terminal's width.
    pub fn draw(&self, permanent: &[String], region: &[String]) {
        if let Some(buffered) = buffered().as_mut() {
            return buffered.extend_from_slice(permanent);
        }
        let mut frame = CLEAR_BELOW.to_owned();
        for line in permanent.iter().chain(region) {
            frame.extend([line, "\n"]);
        }
        if !region.is_empty() {
            frame += &format!("\x1b[{}A", region.len());
        }
        let _ = io::stderr().write_all(frame.as_bytes());
    }
}
