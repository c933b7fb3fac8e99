//! LangGraph, installed from PyPI in a virtual environment that later runs use again.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::Result;
use crate::bench::Folder;

const PACKAGES: [&str; 4] = [
    "langgraph==1.3.6",
    "langgraph-checkpoint==4.4.2",
    "langgraph-checkpoint-sqlite==3.1.2",
    "langchain-core==1.9.6",
];

pub struct Peer {
    python: PathBuf,
    script: PathBuf,
    version: String,
}

impl Peer {
    pub fn install(parent: &Path) -> Result<Self> {
        let venv = parent.join("langgraph");
        let (python, stamp) = (venv.join("bin/python"), venv.join("installed"));
        if !fs::read_to_string(&stamp).is_ok_and(|it| it == PACKAGES.join("\n")) {
            eprintln!("Installing LangGraph; PEER=no leaves it out.");
            output(Command::new("python3").args(["-m", "venv", "--clear"]).arg(&venv))?;
            output(Command::new(&python).args(["-m", "pip", "install", "-q"]).args(PACKAGES))?;
            fs::write(stamp, PACKAGES.join("\n"))?;
        }
        let script = venv.join("langgraph_peer.py");
        fs::write(&script, include_str!("langgraph_peer.py"))?;
        // This also brings its modules into the page cache, before any round is timed.
        let version = output(Command::new(&python).arg(&script).arg("version"))?;
        Ok(Self { python, script, version })
    }

    pub fn version(&self) -> &str {
        self.version.trim()
    }

    pub fn command(&self, folder: &Folder, work: &str, count: usize, home: &Path) -> Command {
        let mut command = folder.command(&self.python);
        command.arg(&self.script).args([work, &count.to_string()]).arg(home);
        command
    }
}

fn output(command: &mut Command) -> Result<String> {
    let output = command.output().map_err(|error| format!("{command:?}: {error}"))?;
    if !output.status.success() {
        return Err(format!("{command:?}: {}", String::from_utf8_lossy(&output.stderr)).into());
    }
    Ok(String::from_utf8(output.stdout)?)
}
