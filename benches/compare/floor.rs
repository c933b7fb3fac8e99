//! The same appends, syncs and spawns with no engine, as a process of its own.

use std::fs::{self, File};
use std::io::Write;
use std::process::{Child, Command};

use crate::Result;
use crate::bench::Folder;
use crate::pipelines::{NAP, REPLY_BYTES};

pub const FLAG: &str = "--floor";

pub fn command(folder: &Folder, work: &str, count: usize) -> Result<Command> {
    let home = folder.new_home("floor");
    fs::create_dir(&home)?;
    let mut command = folder.command(&std::env::current_exe()?);
    command.args([FLAG, work, &count.to_string()]).current_dir(home);
    Ok(command)
}

pub fn work(work: &str, count: &str) -> Result<()> {
    let mut each = 0..count.parse::<usize>()?;
    let mut log = File::create("log")?;
    let mut record = |bytes: &[u8]| -> Result<()> {
        log.write_all(bytes)?;
        Ok(log.sync_all()?)
    };
    match work {
        "steps" => each.try_for_each(|_| record(&[b'x'; REPLY_BYTES])),
        "commands" => each.try_for_each(|_| finish(bash("true")?).and_then(|()| record(b"0\n"))),
        "branches" => {
            let children = each.map(|_| bash(NAP)).collect::<Result<Vec<_>>>()?;
            children.into_iter().try_for_each(finish)
        }
        _ => Err(format!("there is no floor for `{work}`").into()),
    }
}

fn bash(script: &str) -> Result<Child> {
    Ok(Command::new("bash").args(["-c", script]).spawn()?)
}

fn finish(mut child: Child) -> Result<()> {
    let status = child.wait()?;
    if status.success() { Ok(()) } else { Err(format!("bash ended with {status}").into()) }
}
