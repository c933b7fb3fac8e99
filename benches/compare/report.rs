//! Markdown tables, a row at a time, and the tally of targets.

use std::error::Error;
use std::process::ExitCode;

#[derive(Clone, Copy)]
pub enum Unit {
    Seconds,
    Bytes,
    Times,
}

impl Unit {
    pub fn show(self, value: f64) -> String {
        match self {
            Self::Seconds if value < 0.1 => format!("{:.1} ms", value * 1e3),
            Self::Seconds if value < 1.0 => format!("{:.0} ms", value * 1e3),
            Self::Seconds => format!("{value:.2} s"),
            Self::Bytes => format!("{:.1} MB", value / 1e6),
            Self::Times => format!("{value:.2}×"),
        }
    }
}

#[derive(Clone, Copy)]
pub enum Target {
    AtMost(f64),
    AtLeast(f64),
    Under(f64),
}

#[derive(Default)]
pub struct Report {
    case: String,
    met: usize,
    missed: usize,
    failed: usize,
}

impl Report {
    pub fn begin(&mut self, case: &str) {
        if self.case != case {
            println!("\n## {case}\n\n| Figure | Measured | Target | |\n|---|---|---|---|");
            self.case = case.to_owned();
        }
    }

    /// A figure that has no target.
    pub fn note(&self, figure: &str, measured: &str) {
        println!("| {figure} | {measured} | | |");
    }

    pub fn judge(&mut self, figure: &str, value: f64, unit: Unit, target: Target) {
        let (words, bound, is_met) = match target {
            Target::AtMost(bound) => ("at most", bound, value <= bound),
            Target::AtLeast(bound) => ("at least", bound, value >= bound),
            Target::Under(bound) => ("under", bound, value < bound),
        };
        *if is_met { &mut self.met } else { &mut self.missed } += 1;
        let verdict = if is_met { "met" } else { "MISSED" };
        println!("| {figure} | {} | {words} {} | {verdict} |", unit.show(value), unit.show(bound));
    }

    pub fn failure(&mut self, part: &str, error: &dyn Error) {
        self.failed += 1;
        println!("| {part} | | | FAILED |");
        eprintln!("error in {part}: {error}");
    }

    pub fn finish(self, peer: Option<&str>) -> ExitCode {
        let Self { met, missed, failed, .. } = self;
        println!("\n{}.", peer.unwrap_or("LangGraph was not run"));
        println!("Targets: {met} met, {missed} missed. Parts that failed to run: {failed}.");
        ExitCode::from(if failed > 0 { 2 } else { u8::from(missed > 0) })
    }
}
