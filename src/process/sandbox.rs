//! Decides where an agent's commands may write.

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
const TEMPORARY_FOLDERS: [&str; 3] = ["/tmp", "/var/tmp", "/dev/shm"];

/// Cache folders in the user's home. A Landlock rule needs its folder to exist, so a missing folder
/// is created if the program beside it is installed.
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
    /// The paths of `sandbox.writable`, which are granted even if they contain a protected folder.
    configured: Vec<PathBuf>,
    /// Canonical paths that stay read-only even inside a temporary folder or a cache.
    protected: Vec<PathBuf>,
    has_tcp: bool,
}

/// The sandbox rules for one command.
pub(crate) struct Confinement {
    pub(super) writable: Vec<PathBuf>,
    pub(super) has_tcp: bool,
    pub(super) variables: Variables,
}

impl Sandbox {
    /// Describes the kernel feature that these settings need and this system lacks, if any.
    pub fn missing_support(settings: &SandboxSection) -> Option<&'static str> {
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

    /// Returns `None` if the sandbox is off, or the system does not support it.
    pub fn new(settings: &SandboxSection, protected: &[PathBuf]) -> Result<Option<Self>, BadInput> {
        match (settings.mode.unwrap_or_default(), Self::missing_support(settings)) {
            (SandboxMode::Required, Some(lack)) => Err(BadInput::new(
                format!("the sandbox is required, and {lack}"),
                "run on a system that has it, or set `sandbox: {mode: auto}`",
            )),
            (SandboxMode::Off, _) => Ok(None),
            _ if !landlock::confines_writes() => Ok(None),
            _ => Ok(Some(Self {
                configured: settings.writable.clone(),
                protected: protected.to_vec(),
                has_tcp: settings.network.unwrap_or(true),
            })),
        }
    }

    /// Builds the rules for a step. If the system's temporary folder cannot be granted whole,
    /// `private_tmp` becomes the command's `TMPDIR`.
    pub fn confinement(&self, step_folders: Vec<PathBuf>, private_tmp: PathBuf) -> Confinement {
        let mut writable =
            [step_folders, self.configured.clone(), DEVICES.map(PathBuf::from).into()].concat();
        for path in self.configured.iter().filter(|path| !path.exists()) {
            try_create_folder(path);
        }
        let temporary = std::env::temp_dir();
        let shared = TEMPORARY_FOLDERS
            .map(PathBuf::from)
            .into_iter()
            .chain([temporary.clone()])
            .chain(cache_folders());
        let mut shared: Vec<_> = shared.filter_map(|path| path.canonicalize().ok()).collect();
        shared.sort();
        shared.dedup();
        for folder in shared {
            self.grant(folder, &mut writable);
        }
        let is_tmp_writable = temporary.canonicalize().is_ok_and(|it| writable.contains(&it));
        let mut variables = Variables::new();
        if !is_tmp_writable && std::fs::create_dir_all(&private_tmp).is_ok() {
            variables.push(("TMPDIR", private_tmp.into()));
        }
        Confinement { writable, has_tcp: self.has_tcp, variables }
    }

    /// Grants `path`, except for the protected folders in it. Landlock has no deny rules, so a
    /// folder that contains a protected one is granted entry by entry.
    fn grant(&self, path: PathBuf, writable: &mut Vec<PathBuf>) {
        if self.protected.iter().any(|protected| path.starts_with(protected)) {
            return;
        }
        if self.protected.iter().any(|protected| protected.starts_with(&path)) {
            let entries = path.read_dir().into_iter().flatten().flatten();
            for entry in entries {
                if entry.file_type().is_ok_and(|kind| kind.is_dir() || kind.is_file()) {
                    self.grant(entry.path(), writable);
                }
            }
        } else {
            writable.push(path);
        }
    }
}

fn cache_folders() -> Vec<PathBuf> {
    let mut folders = Vec::new();
    for path in CACHE_VARIABLES.split_whitespace().filter_map(std::env::var_os).map(PathBuf::from) {
        if path.is_absolute() {
            try_create_folder(&path);
            folders.push(path);
        }
    }
    if let Some(home) = std::env::home_dir().filter(|home| home.is_dir()) {
        for (name, program) in CACHES {
            let path = home.join(name);
            if !path.exists() && program.and_then(find_program).is_some() {
                try_create_folder(&path);
            }
            folders.push(path);
        }
    }
    folders
}

/// A failure is ignored, because the command could not have created the folder either.
fn try_create_folder(folder: &Path) {
    let _ = std::fs::create_dir_all(folder);
}
