//! The default sandbox: this machine's own programs, confined by Landlock.

mod caches;
mod credentials;
mod npmrc;
mod paths;
mod pnpm;
mod policy;
mod refusal;

use std::io;
use std::path::Path;
use std::sync::{Mutex, PoisonError};

use async_trait::async_trait;
use tokio_util::sync::CancellationToken;

use super::landlock::{self, Domain};
use super::{Access, Capture, Ending, Job, Namespace, Sandbox, Supervisor};
use crate::config::SandboxSection;
use paths::Grant;
pub(crate) use policy::RunFolders;
use policy::{FileRules, Policy};

/// Each domain has threads, and a run can have thousands of trees.
const MAX_KEPT_DOMAINS: usize = 16;

pub(crate) struct HostSandbox {
    policy: Policy,
    has_tcp: bool,
    domains: Mutex<Option<Domains>>,
}

/// The Landlock domains of a run. One is used again for as long as its rules are still right.
struct Domains {
    /// Contains the others, so that any step can stop a server that another has started.
    run: Domain,
    sockets: Vec<Grant>,
    /// The most recently used is last.
    by_rules: Vec<(Rules, Threads)>,
}

/// The threads that start the commands of one domain.
struct Threads {
    plain: Domain,
    /// Also refuses `chmod` and `chown`. It starts with the first command that needs it.
    guarded: Option<Domain>,
}

impl Threads {
    fn guarded(&mut self, writable: &[Grant]) -> Domain {
        #[cfg(target_os = "linux")]
        if self.guarded.is_none() {
            let writable = writable.iter().map(|it| it.path().to_owned()).collect();
            self.guarded = super::seccomp::guard_permissions(&self.plain, writable).ok();
        }
        self.guarded.get_or_insert_with(|| self.plain.clone()).clone()
    }
}

#[derive(PartialEq)]
struct Rules {
    files: FileRules,
    has_tcp: bool,
}

/// A kernel feature that the `sandbox` settings need and this system lacks.
pub(crate) struct MissingSupport {
    pub what: &'static str,
    pub fix: &'static str,
}

impl HostSandbox {
    pub fn check_support(settings: &SandboxSection) -> Result<(), MissingSupport> {
        if !landlock::confines_files() {
            Err(MissingSupport {
                what: "this system has no Landlock (Linux 5.19 or later)",
                fix: "set `sandbox.image` to use a container, or give agents your own rights with \
                      `sandbox.mode: off`, written `sandbox: {mode: off}` in \
                      ~/.orchestra/orchestra.yaml",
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

    /// What this kernel's Landlock is too old to block, if anything.
    pub fn limitation() -> Option<&'static str> {
        match (landlock::blocks_signals(), landlock::blocks_sockets()) {
            (_, true) => None,
            (true, false) => Some("Unix sockets that have a path"),
            (false, false) => Some("signals or Unix sockets"),
        }
    }

    pub fn new(settings: &SandboxSection, folders: RunFolders) -> Self {
        Self {
            policy: Policy::new(settings, folders),
            has_tcp: settings.network.unwrap_or(true),
            domains: Mutex::new(None),
        }
    }

    fn domain(&self, rules: Rules, ends_with_run: bool) -> io::Result<Domain> {
        let sockets = self.policy.sockets();
        let mut slot = self.domains.lock().unwrap_or_else(PoisonError::into_inner);
        let domains = match slot.take().filter(|domains| domains.sockets == sockets) {
            Some(domains) => slot.insert(domains),
            None => {
                let run = landlock::run_domain(sockets.iter().map(Grant::path))?;
                slot.insert(Domains { run, sockets, by_rules: Vec::new() })
            }
        };
        let mut threads = match domains.by_rules.iter().position(|(kept, _)| *kept == rules) {
            Some(index) => domains.by_rules.remove(index).1,
            None => Threads {
                guarded: None,
                plain: landlock::file_domain(
                    &domains.run,
                    rules.files.readable.iter().map(Grant::path),
                    rules.files.writable.iter().map(Grant::path),
                    rules.has_tcp,
                )?,
            },
        };
        let domain = match ends_with_run {
            true => threads.guarded(&rules.files.writable),
            false => threads.plain.clone(),
        };
        if domains.by_rules.len() == MAX_KEPT_DOMAINS {
            domains.by_rules.remove(0);
        }
        domains.by_rules.push((rules, threads));
        Ok(domain)
    }
}

#[async_trait]
impl Sandbox for HostSandbox {
    async fn run(
        &self,
        supervisor: &Supervisor,
        mut job: Job<'_>,
        access: &Access,
        output: [&mut Capture; 2],
        cancel: &CancellationToken,
    ) -> io::Result<Ending> {
        let files = self.policy.file_rules(access);
        job.variables.extend(self.policy.variables(&files, access)?);
        let has_tcp = (self.has_tcp || access.has_network) && !supervisor.is_offline;
        job.domain = Some(self.domain(Rules { files, has_tcp }, job.ends_with_run)?);
        if access.file_mounts.is_empty() {
            return supervisor.run(job, output, cancel).await;
        }
        let namespace = Namespace::new(&access.file_mounts)
            .map_err(|error| io::Error::other(format!("cannot mount a masked file: {error}")))?;
        job.namespace = Some(namespace.clone());
        tokio::select! {
            ending = supervisor.run(job, output, cancel) => ending,
            never = namespace.keep_mounted(access.file_mounts.clone()) => never,
        }
    }

    fn explain(&self, output: &str, cwd: &Path, access: &Access) -> Option<String> {
        refusal::explain(output, cwd, &self.policy, access, self.has_tcp)
    }
}
