//! The same work done by Orchestra, the floor and LangGraph.

use std::fs::File;
use std::io::Write;
use std::process::Command;

use crate::bench::Folder;
use crate::pipelines::{self, End, Fidelity, Pipeline, REPLY_BYTES, reply};
use crate::process::{Expect, Sample, limit_open_files, measure};
use crate::report::Report;
use crate::report::Target::{AtLeast, AtMost, Under};
use crate::report::Unit::{Bytes, Seconds, Times};
use crate::{Result, disk, floor, rounds};

const COUNT: usize = 1_000;
/// The usual soft limit, here made the hard one too.
const OPEN_FILES: u64 = 1_024;

pub fn steps(folder: &Folder, report: &mut Report) -> Result<()> {
    let count = folder.scaled(COUNT);
    let pipeline = pipelines::chain(folder, count, Fidelity::Truncate, End::Exit)?;
    let mut replies = File::create(folder.path.join("replies.txt"))?;
    (0..count).try_for_each(|step| writeln!(replies, "{}", reply(step)))?;
    let peer_result = format!("{count} {}", reply(count - 1));
    let race = Race::run(folder, "steps", count, &pipeline, &peer_result, |_| ())?;

    race.report(report, &format!("{count} steps of 2 KB"), "Append and sync alone", 4.0);
    if let Some(lead) = race.lead() {
        report.judge("LangGraph's time over Orchestra's", lead, Times, AtLeast(8.0));
    }
    let share = race.orchestra.store / (count * REPLY_BYTES) as f64;
    report.judge("The store over the replies' bytes", share, Times, AtMost(4.0));
    report.judge("Peak memory", race.orchestra.memory, Bytes, Under(40e6));
    Ok(())
}

pub fn commands(folder: &Folder, report: &mut Report) -> Result<()> {
    let count = folder.scaled(COUNT);
    let pipeline = pipelines::commands(folder, count)?;
    let race = Race::run(folder, "commands", count, &pipeline, &count.to_string(), |_| ())?;
    race.report(report, &format!("{count} commands"), "Spawn, append and sync alone", 2.0);
    race.note_lead(report);
    Ok(())
}

pub fn branches(folder: &Folder, report: &mut Report) -> Result<()> {
    let count = folder.scaled(COUNT);
    let pipeline = pipelines::napping_branches(folder, count)?;
    let limit = |command: &mut Command| limit_open_files(command, OPEN_FILES);
    let race = Race::run(folder, "branches", count, &pipeline, &count.to_string(), limit)?;
    race.report(report, &format!("{count} branches of 100 ms"), "Spawn and wait alone", 1.5);
    race.note_lead(report);
    Ok(())
}

struct Race {
    floor: Sample,
    orchestra: Sample,
    peer: Option<Sample>,
}

impl Race {
    fn run(
        folder: &Folder,
        work: &str,
        count: usize,
        pipeline: &Pipeline,
        peer_result: &str,
        adjust: impl Fn(&mut Command),
    ) -> Result<Self> {
        let peer = folder.peer()?;
        let timed = |mut command, result| {
            adjust(&mut command);
            measure(command, Expect::Exactly(result))
        };
        let medians = rounds::interleaved(folder.rounds(rounds::USUAL), || {
            let floor = timed(floor::command(folder, work, count)?, "")?;
            let mut round = vec![floor, pipeline.run_with(folder, &adjust)?];
            if let Some(peer) = peer {
                let home = folder.new_home("peer");
                let sample = timed(peer.command(folder, work, count, &home), peer_result)?;
                round.push(Sample { store: disk::bytes_in(&home)? as f64, ..sample });
            }
            Ok(round)
        })?;
        Ok(Self { floor: medians[0], orchestra: medians[1], peer: medians.get(2).copied() })
    }

    fn report(&self, report: &mut Report, work: &str, floor: &str, most: f64) {
        let describe = |it: &Sample| {
            let (memory, store) = (Bytes.show(it.memory), Bytes.show(it.store));
            format!("{}, {memory} of memory, a store of {store}", Seconds.show(it.seconds))
        };
        let folder = Bytes.show(self.orchestra.disk - self.orchestra.store);
        let measured = format!("{}, a run folder of {folder}", describe(&self.orchestra));
        report.note(&format!("Orchestra, {work}"), &measured);
        if let Some(peer) = &self.peer {
            report.note("LangGraph", &describe(peer));
        }
        report.note(floor, &Seconds.show(self.floor.seconds));
        let ratio = self.orchestra.seconds / self.floor.seconds;
        report.judge("Orchestra's time over the floor's", ratio, Times, AtMost(most));
    }

    fn lead(&self) -> Option<f64> {
        self.peer.map(|peer| peer.seconds / self.orchestra.seconds)
    }

    fn note_lead(&self, report: &Report) {
        if let Some(lead) = self.lead() {
            report.note("LangGraph's time over Orchestra's", &Times.show(lead));
        }
    }
}
