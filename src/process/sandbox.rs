//! Where a command that a model directs may write.

use std::path::{Path, PathBuf};

use super::{Variables, find_program, landlock};
use crate::config::{BadInput, SandboxMode, SandboxSection};

const DEVICES: [&str; 8] = [
    "/dev/null",
    "/dev/zero",
    "/dev/full",
    "/dev/random",
    "/dev/urandom",
    "/dev/tty",
    "/dev/ptmx",
    "/dev/pts",
];
const TEMPORARY: [&str; 3] = ["/tmp", "/var/tmp", "/dev/shm"];

/// In the user's home. A rule needs its folder to exist, so one is made if its program is installed.
const CACHES: [(&str, Option<&str>); 14] = [
    (".cache", Some("sh")),
    (".cargo", Some("cargo")),
    (".npm", Some("npm")),
    ("go/pkg", Some("go")),
    (".rustup", None),
    (".yarn", None),
    (".bun/install", None),
    (".local/share/pnpm", None),
    (".local/share/uv", None),
    (".local/share/virtualenv", None),
    (".local/share/virtualenvs", None),
    (".gradle", None),
    (".m2", None),
    (".nuget", None),
];
const CACHE_VARIABLES: &str = "XDG_CACHE_HOME CARGO_HOME CARGO_TARGET_DIR RUSTUP_HOME \
    npm_config_cache NPM_CONFIG_CACHE PIP_CACHE_DIR UV_CACHE_DIR GOCACHE GOMODCACHE \
    GRADLE_USER_HOME";

pub(crate) struct Sandbox {
    /// The user's own list, which is granted whatever it holds.
    listed: Vec<PathBuf>,
    /// Never writable merely because they are in a temporary folder or a cache. Canonical.
    guarded: Vec<PathBuf>,
    has_tcp: bool,
}

/// The rules for one command.
pub(crate) struct Confinement {
    pub(super) writable: Vec<PathBuf>,
    pub(super) has_tcp: bool,
    pub(super) variables: Variables,
}

impl Sandbox {
    /// What the system lacks for these settings, if anything.
    pub fn lack(settings: &SandboxSection) -> Option<&'static str> {
        if !landlock::confines_writes() {
            Some(
                "this system has no Landlock (Linux 5.19 or later), so an agent's shell is not \
                 confined",
            )
        } else if settings.network == Some(false) && !landlock::blocks_tcp() {
            Some(
                "this system's Landlock cannot block TCP (Linux 6.7 or later can), so an agent's \
                 shell has the network",
            )
        } else {
            None
        }
    }

    /// `None` if it is off, or the system has none.
    pub fn new(settings: &SandboxSection, guarded: &[PathBuf]) -> Result<Option<Self>, BadInput> {
        match (settings.mode.unwrap_or_default(), Self::lack(settings)) {
            (SandboxMode::Required, Some(lack)) => Err(BadInput::new(
                format!("the sandbox is required, and {lack}"),
                "run on a system that has it, or set `sandbox: {mode: auto}`",
            )),
            (SandboxMode::Off, _) => Ok(None),
            _ => Ok(landlock::confines_writes().then(|| Self {
                listed: settings.writable.clone(),
                guarded: guarded.to_vec(),
                has_tcp: settings.network.unwrap_or(true),
            })),
        }
    }

    /// `own` are the step's folders. `spare` stands in for a temporary folder that cannot be given whole.
    pub fn confinement(&self, own: Vec<PathBuf>, spare: PathBuf) -> Confinement {
        let mut writable = [own, self.listed.clone(), DEVICES.map(PathBuf::from).into()].concat();
        self.listed.iter().filter(|path| !path.exists()).for_each(|path| make(path));
        let temporary = std::env::temp_dir();
        let shared =
            TEMPORARY.map(PathBuf::from).into_iter().chain([temporary.clone()]).chain(caches());
        let mut shared: Vec<_> = shared.filter_map(|path| path.canonicalize().ok()).collect();
        shared.sort();
        shared.dedup();
        shared.into_iter().for_each(|folder| self.grant(folder, &mut writable));
        let is_whole = temporary.canonicalize().is_ok_and(|it| writable.contains(&it));
        let mut variables = Variables::new();
        if !is_whole && std::fs::create_dir_all(&spare).is_ok() {
            variables.push(("TMPDIR", spare.into()));
        }
        Confinement { writable, has_tcp: self.has_tcp, variables }
    }

    /// Landlock can only allow. So of a folder that holds a guarded one, all else in it is granted.
    fn grant(&self, path: PathBuf, writable: &mut Vec<PathBuf>) {
        if self.guarded.iter().any(|guarded| path.starts_with(guarded)) {
        } else if self.guarded.iter().any(|guarded| guarded.starts_with(&path)) {
            let entries = path.read_dir().into_iter().flatten().flatten();
            let entries =
                entries.filter(|it| it.file_type().is_ok_and(|it| it.is_dir() || it.is_file()));
            entries.for_each(|entry| self.grant(entry.path(), writable));
        } else {
            writable.push(path);
        }
    }
}

fn caches() -> Vec<PathBuf> {
    let named = CACHE_VARIABLES.split_whitespace().filter_map(std::env::var_os).map(PathBuf::from);
    let named = named.filter(|path| path.is_absolute()).inspect(|path| make(path));
    let home = std::env::home_dir().filter(|home| home.is_dir());
    let usual = home.iter().flat_map(|home| {
        CACHES.map(|(name, program)| {
            let path = home.join(name);
            if !path.exists() && program.and_then(find_program).is_some() {
                make(&path);
            }
            path
        })
    });
    named.chain(usual).collect()
}

/// If it cannot be made here, the command could not have made it either.
fn make(folder: &Path) {
    let _ = std::fs::create_dir_all(folder);
}
