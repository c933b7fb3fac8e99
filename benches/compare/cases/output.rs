//! Whether memory stays flat while a command prints a great deal.

use std::fs;

use crate::bench::Folder;
use crate::process::{Expect, Sample, measure};
use crate::report::{Report, Target, Unit};
use crate::{Result, pipelines, rounds};

const SIZES: [usize; 2] = [20_000_000, 2_000_000_000];
/// For a hundred times the output. The slack is for the allocator.
const FLAT: Target = Target::AtMost(1.2);

pub fn memory(folder: &Folder, report: &mut Report) -> Result<()> {
    let sizes = SIZES.map(|it| folder.scaled(it));
    let medians = rounds::interleaved(folder.rounds(rounds::FEW), || {
        sizes.iter().map(|&bytes| print(folder, bytes)).collect()
    })?;
    for (bytes, it) in sizes.iter().zip(&medians) {
        let figure = format!("A command that prints {}", Unit::Bytes.show(*bytes as f64));
        let (time, memory) = (Unit::Seconds.show(it.seconds), Unit::Bytes.show(it.memory));
        report.note(&figure, &format!("{time}, {memory} of memory"));
    }
    let ratio = medians[1].memory / medians[0].memory;
    report.judge("Peak memory, the larger over the smaller", ratio, Unit::Times, FLAT);
    Ok(())
}

fn print(folder: &Folder, bytes: usize) -> Result<Sample> {
    let (pipeline, home) = (pipelines::printing(folder, bytes)?, folder.new_home("home"));
    let command = folder.orchestra(&home, &pipeline.arguments);
    let sample = measure(command, Expect::Exactly(&pipeline.result))?;
    // Too large to keep for every round.
    fs::remove_dir_all(home)?;
    Ok(sample)
}
