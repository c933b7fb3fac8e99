//! The time that the sandbox adds to a command.

use std::fs;

use crate::bench::Folder;
use crate::process::{Expect, measure};
use crate::report::{Report, Target, Unit};
use crate::{Result, pipelines, rounds};

const COUNT: usize = 500;
/// The sandbox has a rule for each entry of a folder that holds credentials, so an empty home
/// would flatter it.
const ENTRIES_PER_FOLDER: usize = 100;
const CREDENTIALS: [&str; 5] = [".ssh", ".aws", ".gnupg", ".config/gh", ".local/share/keyrings"];

pub fn overhead(folder: &Folder, report: &mut Report) -> Result<()> {
    let (count, home) = (folder.scaled(COUNT), folder.path.join("user"));
    for name in CREDENTIALS {
        fs::create_dir_all(home.join(name))?;
    }
    for parent in ["", ".config", ".local/share"] {
        for entry in 0..ENTRIES_PER_FOLDER {
            fs::create_dir(home.join(parent).join(format!("entry{entry}")))?;
        }
    }
    let mut contenders = Vec::new();
    for mode in ["on", "off"] {
        let project = folder.inner(mode)?;
        // A repository of its own keeps the run from taking snapshots of the one around it.
        project.command("git".as_ref()).args(["init", "-q"]).output()?;
        let attribute = format!("sandbox={mode}");
        contenders
            .push((pipelines::commands_after_an_agent(&project, count, &attribute)?, project));
    }
    let medians = rounds::interleaved(folder.rounds(rounds::USUAL), || {
        let mut samples = Vec::new();
        for (pipeline, project) in &contenders {
            let mut command = project.orchestra(&folder.new_home("home"), &pipeline.arguments);
            command.env("HOME", &home);
            samples.push(measure(command, Expect::Exactly(&pipeline.result))?);
        }
        Ok(samples)
    })?;
    let [confined, free] = [0, 1].map(|index| medians[index].seconds / count as f64);
    report.note("A command in the sandbox", &Unit::Seconds.show(confined));
    report.note("A command with `sandbox=off`", &Unit::Seconds.show(free));
    report.judge("The sandbox's cost", confined - free, Unit::Seconds, Target::AtMost(0.005));
    Ok(())
}
