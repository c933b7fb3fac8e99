//! A region at the bottom of the terminal that is redrawn in place.
//!
//! The cursor rests at the region's top, so whatever the terminal echoes there (the `^C` of an
//! interrupt, say) is wiped by the next drawing rather than pushing it down.

use std::io::{self, IsTerminal, Write};

const WIPE: &str = "\r\x1b[J";

pub(super) struct Screen(());

impl Screen {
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
