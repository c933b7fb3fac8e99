//! The commands that read a file or the store, and should feel instant.

use std::path::Path;

use rusqlite::Connection;

use crate::bench::Folder;
use crate::pipelines::{self, End, Fidelity, Pipeline};
use crate::process::{Expect, Sample, measure};
use crate::report::{Report, Target, Unit};
use crate::{Result, disk, provider, rounds};

const MANY: usize = 10_000;
const INSTANT: Target = Target::Under(0.2);

pub fn validate(folder: &Folder, report: &mut Report) -> Result<()> {
    const NODES: usize = 5;
    let (pipeline, peer) = (pipelines::validation(folder, NODES)?, folder.peer()?);
    let medians = rounds::interleaved(folder.rounds(rounds::USUAL), || {
        let mut round = vec![pipeline.run(folder)?];
        if let Some(peer) = peer {
            let command = peer.command(folder, "compile", NODES, &folder.new_home("peer"));
            round.push(measure(command, Expect::Exactly(&NODES.to_string()))?);
        }
        Ok(round)
    })?;
    report.judge("`validate`, 5 nodes", medians[0].seconds, Unit::Seconds, Target::Under(0.01));
    if let Some(peer) = medians.get(1) {
        report.note("LangGraph, import and compile", &Unit::Seconds.show(peer.seconds));
    }
    Ok(())
}

pub fn status(folder: &Folder, report: &mut Report) -> Result<()> {
    let (runs, home) = (folder.scaled(MANY), folder.new_home("home"));
    let pipeline = pipelines::chain(folder, 3, Fidelity::Default, End::Exit)?;
    measure(folder.orchestra(&home, &pipeline.arguments), Expect::Exactly(&pipeline.result))?;
    let newest = copy_run(&home, runs - 1)?;
    let it = rounds::median(folder.rounds(rounds::USUAL), || {
        measure(folder.orchestra(&home, &["status"]), Expect::Containing(&newest))
    })?;
    report.judge(&format!("`status`, {runs} runs"), it.seconds, Unit::Seconds, INSTANT);
    Ok(())
}

/// Copies the only run's row, which is all that `status` reads. Gives the newest id.
fn copy_run(home: &Path, copies: usize) -> Result<String> {
    let mut store = Connection::open(home.join("store.db"))?;
    let store = store.transaction()?;
    let mut id: String = store.query_row("SELECT id FROM runs", [], |row| row.get(0))?;
    let (original, mut random) = (id.clone(), fastrand::Rng::with_seed(0));
    for _ in 0..copies {
        id = original.chars().map(|_| random.digit(16)).collect();
        store.execute(
            "INSERT INTO runs (id, project, head, summary)
             SELECT ?, project, head, summary FROM runs WHERE id = ?",
            [&id, &original],
        )?;
    }
    store.commit()?;
    Ok(id)
}

/// A run as real ones are: a small pipeline, and a long record.
pub fn long_loop(folder: &Folder, report: &mut Report) -> Result<()> {
    let steps = folder.scaled(MANY);
    provider::start(folder)?;
    let pipeline = pipelines::cycle(folder, steps, Fidelity::Truncate, End::Gate)?;
    for (name, it) in show_and_resume(folder, &pipeline)? {
        let figure = format!("`{name}`, a loop of {steps} steps");
        report.judge(&figure, it.seconds, Unit::Seconds, INSTANT);
    }
    Ok(())
}

/// Here a large graph and a script of every reply must be parsed as well.
pub fn long_chain(folder: &Folder, report: &mut Report) -> Result<()> {
    let steps = folder.scaled(MANY);
    let pipeline = pipelines::chain(folder, steps, Fidelity::Truncate, End::Gate)?;
    for (name, it) in show_and_resume(folder, &pipeline)? {
        let figure = format!("`{name}`, a scripted chain of {steps} nodes");
        report.judge(&figure, it.seconds, Unit::Seconds, INSTANT);
    }
    Ok(())
}

fn show_and_resume(folder: &Folder, pipeline: &Pipeline) -> Result<[(&'static str, Sample); 2]> {
    let paused = folder.new_home("paused");
    measure(folder.orchestra(&paused, &pipeline.arguments), Expect::Pause)?;
    let show = rounds::median(folder.rounds(rounds::USUAL), || {
        measure(folder.orchestra(&paused, &["show", "last"]), Expect::Containing("Done?"))
    })?;
    let resume = rounds::median(folder.rounds(rounds::FEW), || {
        let home = folder.new_home("home");
        disk::copy(&paused, &home)?;
        let command = folder.orchestra(&home, &["resume", "last", "--answer", "gate=Y"]);
        measure(command, Expect::Exactly(&pipeline.result))
    })?;
    Ok([("show", show), ("resume", resume)])
}
