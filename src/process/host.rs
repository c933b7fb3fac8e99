//! Decides where an agent's commands may write.

use std::io;
use std::path::{Path, PathBuf};

use async_trait::async_trait;
use tokio_util::sync::CancellationToken;

use super::{Access, Capture, Ending, Job, Sandbox, Supervisor, Variables, find_program, landlock};
use crate::config::SandboxSection;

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

pub(crate) struct HostSandbox {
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

/// A kernel feature that the `sandbox` settings need and this system lacks.
pub(crate) struct MissingSupport {
    pub what: &'static str,
    pub fix: &'static str,
}

#[async_trait]
impl Sandbox for HostSandbox {
    async fn run(
        &self,
        supervisor: &Supervisor,
        job: Job<'_>,
        access: &Access,
        output: [&mut Capture; 2],
        cancel: &CancellationToken,
    ) -> io::Result<Ending> {
        let mut own = access.writable.clone();
        own.push(access.run_folder.clone());
        if !access.is_read_only {
            own.extend(access.git.iter().chain([&access.work]).cloned());
        }
        let mut confinement = self.confinement(own, access.run_folder.join(".tmp"));
        confinement.has_tcp |= access.has_network;
        supervisor.run(Job { confinement: Some(confinement), ..job }, output, cancel).await
    }
}

impl HostSandbox {
    pub fn check_support(settings: &SandboxSection) -> Result<(), MissingSupport> {
        if !landlock::confines_writes() {
            Err(MissingSupport {
                what: "this system has no Landlock (Linux 5.19 or later)",
                fix: "set `sandbox.image` to use a container, or give agents your own rights with \
                      `sandbox.mode: off`, written `sandbox: {mode: off}` in orchestra.yaml",
            })
        } else if settings.network == Some(false) && !landlock::blocks_tcp() {
            Err(MissingSupport {
                what: "this system's Landlock cannot block TCP (Linux 6.7 or later can)",
                fix: "set `sandbox.image` to use a container, or remove `sandbox.network: false`",
            })
        } else {
            Ok(())
        }
    }

    pub fn new(settings: &SandboxSection, protected: &[PathBuf]) -> Self {
        Self {
            configured: settings.writable.clone(),
            protected: protected.to_vec(),
            has_tcp: settings.network.unwrap_or(true),
        }
    }

    /// Builds the rules for a step. If the system's temporary folder cannot be granted whole,
    /// `private_tmp` becomes the command's `TMPDIR`.
    fn confinement(&self, step_folders: Vec<PathBuf>, private_tmp: PathBuf) -> Confinement {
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
