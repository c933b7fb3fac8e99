//! The settings, and the folder in which each part starts its processes.

use std::cell::{Cell, OnceCell};
use std::env;
use std::fs;
use std::num::NonZero;
use std::path::{self, Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::peer::Peer;
use crate::{Result, disk};

/// Not the system's temporary folder, which may be in memory, where a sync costs nothing.
const ON_DISK: &str = env!("CARGO_TARGET_TMPDIR");

pub struct Bench {
    binary: PathBuf,
    /// Emptied only at the end, since deleting many files slows the writes that follow.
    scratch: TempDir,
    rounds: Option<usize>,
    scale: usize,
    wants_peer: bool,
    peer: OnceCell<Peer>,
}

impl Bench {
    pub fn from_environment() -> Result<Self> {
        let binary = env::var_os("ORCHESTRA_BIN");
        let binary = path::absolute(binary.unwrap_or(env!("CARGO_BIN_EXE_orchestra").into()))?;
        let (rounds, scale) = (number("ROUNDS")?, number("SCALE")?.unwrap_or(1));
        let keep = env::var_os("KEEP");
        let parent = path::absolute(keep.as_deref().unwrap_or(ON_DISK.as_ref()))?;
        fs::create_dir_all(&parent)?;
        let mut scratch = TempDir::with_prefix_in("compare-", parent)?;
        if keep.is_some() {
            scratch.disable_cleanup(true);
            eprintln!("Keeping everything in {}", scratch.path().display());
        }
        let wants_peer = !env::var("PEER").is_ok_and(|it| it == "no");
        Ok(Self { binary, scratch, rounds, scale, wants_peer, peer: OnceCell::new() })
    }

    pub fn describe(&self) -> Result<String> {
        let (system, cores) = (env::consts::OS, std::thread::available_parallelism()?);
        let files = disk::file_system(self.scratch.path());
        let scaled = match self.scale {
            1 => String::new(),
            scale => format!(" Sizes are divided by {scale}, so the verdicts mean nothing."),
        };
        Ok(format!("Machine: {system}, {cores} cores, {files}. Figures are medians.{scaled}"))
    }

    pub fn peer_version(&self) -> Option<&str> {
        self.peer.get().map(Peer::version)
    }

    pub fn folder(&self, name: &str) -> Result<Folder<'_>> {
        Folder::create(self, self.scratch.path().join(name))
    }
}

fn number(variable: &str) -> Result<Option<usize>> {
    let Ok(text) = env::var(variable) else { return Ok(None) };
    let number: NonZero<usize> =
        text.parse().map_err(|_| format!("{variable} must be a number from 1, not `{text}`"))?;
    Ok(Some(number.get()))
}

pub struct Folder<'a> {
    bench: &'a Bench,
    pub path: PathBuf,
    homes: Cell<usize>,
}

impl<'a> Folder<'a> {
    fn create(bench: &'a Bench, path: PathBuf) -> Result<Self> {
        fs::create_dir_all(&path)?;
        // Hides any configuration further up.
        fs::write(path.join("orchestra.yaml"), "{}\n")?;
        let folder = Self { bench, path, homes: Cell::new(0) };
        fs::create_dir_all(folder.user_home())?;
        Ok(folder)
    }

    pub fn inner(&self, name: &str) -> Result<Self> {
        Self::create(self.bench, self.path.join(name))
    }

    pub fn scaled(&self, size: usize) -> usize {
        (size / self.bench.scale).max(2)
    }

    pub fn rounds(&self, usual: usize) -> usize {
        self.bench.rounds.unwrap_or(usual)
    }

    /// A path that nothing has used, for one process's store.
    pub fn new_home(&self, owner: &str) -> PathBuf {
        self.user_home().join(format!("{owner}{}", self.homes.replace(self.homes.get() + 1)))
    }

    /// This is beside the folder, so that a run's snapshots do not hold the stores of earlier runs.
    fn user_home(&self) -> PathBuf {
        self.path.with_added_extension("home")
    }

    /// Every contender gets the same bare environment: no key, proxy or tracing.
    pub fn command(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.path).env_clear().env("HOME", self.user_home());
        command.envs(env::var_os("PATH").map(|path| ("PATH", path)));
        command
    }

    pub fn orchestra(&self, home: &Path, arguments: &[impl AsRef<str>]) -> Command {
        let mut command = self.command(&self.bench.binary);
        command.env("ORCHESTRA_HOME", home).args(arguments.iter().map(AsRef::as_ref));
        command
    }

    /// Installed when a case first needs it.
    pub fn peer(&self) -> Result<Option<&'a Peer>> {
        if self.bench.wants_peer && self.bench.peer.get().is_none() {
            let peer = Peer::install(Path::new(ON_DISK))?;
            self.bench.peer.get_or_init(|| peer);
        }
        Ok(self.bench.peer.get())
    }
}
