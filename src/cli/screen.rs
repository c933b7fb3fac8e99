//! A region at the bottom of the terminal that is redrawn in place.
//!
//! The cursor rests at the region's top, so whatever the terminal echoes there (the `^C` of an
//! interrupt, say) is wiped by the next drawing rather than pushing it down.

use std::io::{self, IsTerminal, Write};
use std::sync::{Mutex, MutexGuard, PoisonError};

const WIPE: &str = "\r\x1b[J";

pub(super) struct Screen(());

/// The lines that are held back while a person is being asked.
static HELD: Mutex<Option<Vec<String>>> = Mutex::new(None);

fn held() -> MutexGuard<'static, Option<Vec<String>>> {
    HELD.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The terminal, for a question alone until this is dropped.
pub(super) struct Floor {
    pub is_mid_line: bool,
}

impl Floor {
    pub fn take() -> Self {
        Screen::open().inspect(|screen| screen.draw(&[], &[]));
        *held() = Some(Vec::new());
        Self { is_mid_line: false }
    }
}

impl Drop for Floor {
    fn drop(&mut self) {
        let lines = held().take().unwrap_or_default();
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

    /// `lasting` lines scroll away as usual. Each line of `region` must fit the width.
    pub fn draw(&self, lasting: &[String], region: &[String]) {
        if let Some(held) = held().as_mut() {
            return held.extend_from_slice(lasting);
        }
        let mut frame = WIPE.to_owned();
        for line in lasting.iter().chain(region) {
            frame.extend([line, "\n"]);
        }
        if !region.is_empty() {
            frame += &format!("\x1b[{}A", region.len());
        }
        let _ = io::stderr().write_all(frame.as_bytes());
    }
}
