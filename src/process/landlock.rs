//! Enforces the sandbox with Linux's Landlock.
//!
//! Landlock restricts a thread, and every thread and process that it then starts. Those form a
//! *domain*. Processes can inspect each other, as `lsof` does, only within a domain, so the
//! commands that have the same rules all start from one restricted thread.

use std::io;
use std::sync::mpsc;

#[cfg(target_os = "linux")]
pub(super) use linux::*;
#[cfg(not(target_os = "linux"))]
pub(super) use other::*;

type Task = Box<dyn FnOnce() + Send>;

/// A restricted thread, which ends when its last handle is dropped.
#[derive(Clone)]
pub(crate) struct Domain(mpsc::Sender<Task>);

impl Domain {
    /// Starts a thread that has the restrictions of the current one, and adds those of `restrict`.
    pub(super) fn start(
        restrict: impl FnOnce() -> io::Result<()> + Send + 'static,
    ) -> io::Result<Self> {
        let (sender, tasks) = mpsc::channel::<Task>();
        let work = move || tasks.into_iter().for_each(|task| task());
        std::thread::Builder::new().name("sandbox".to_owned()).spawn(work)?;
        let domain = Self(sender);
        domain.call(restrict)?;
        Ok(domain)
    }

    /// Runs `task` on the domain's thread, and waits for it.
    pub(super) fn call<T: Send + 'static>(
        &self,
        task: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let (sender, result) = mpsc::channel();
        let _ = self.0.send(Box::new(move || _ = sender.send(task())));
        result.recv().map_err(|_| io::Error::other("the sandbox's thread has ended"))?
    }
}

#[cfg(target_os = "linux")]
mod linux {
    use std::io;
    use std::os::unix::process::CommandExt;
    use std::path::Path;
    use std::process::Command;

    use landlock::{
        ABI, AccessFs, AccessNet, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetCreated,
        RulesetCreatedAttr, RulesetError, RulesetStatus, Scope, path_beneath_rules,
    };
    use rustix::process::{DumpableBehavior, set_dumpable_behavior};

    use super::Domain;

    /// `CAP_SYS_PTRACE`, `CAP_SYS_ADMIN` and `CAP_PERFMON`. With these, root can read the memory or
    /// the environment of a process outside its domain.
    const INSPECTING_CAPABILITIES: [usize; 3] = [19, 21, 38];

    fn strict_ruleset() -> Ruleset {
        Ruleset::default().set_compatibility(CompatLevel::HardRequirement)
    }

    /// Whether the kernel can restrict files. Landlock's first version does not count, because it
    /// forbids moving a file to another folder, which every build does.
    pub fn confines_files() -> bool {
        strict_ruleset()
            .handle_access(AccessFs::from_write(ABI::V2))
            .and_then(Ruleset::create)
            .is_ok()
    }

    pub fn blocks_tcp() -> bool {
        strict_ruleset().handle_access(AccessNet::ConnectTcp).and_then(Ruleset::create).is_ok()
    }

    pub fn blocks_signals() -> bool {
        strict_ruleset().scope(Scope::Signal).and_then(Ruleset::create).is_ok()
    }

    pub fn blocks_sockets() -> bool {
        strict_ruleset().handle_access(AccessFs::ResolveUnix).and_then(Ruleset::create).is_ok()
    }

    /// Starts the domain of a whole run. Its processes can signal and connect to each other, but to
    /// nothing outside except `sockets`, as far as the kernel supports that.
    pub fn run_domain<'a>(sockets: impl Iterator<Item = &'a Path>) -> io::Result<Domain> {
        let build = || -> Result<RulesetCreated, RulesetError> {
            // A ruleset forbids moves between folders unless it has a rule for them.
            let ruleset = Ruleset::default()
                .handle_access(AccessFs::Refer | AccessFs::ResolveUnix)?
                .scope(Scope::Signal | Scope::AbstractUnixSocket)?
                .create()?
                .add_rules(path_beneath_rules(["/"], AccessFs::Refer))?;
            ruleset.add_rules(path_beneath_rules(sockets, AccessFs::ResolveUnix))
        };
        let ruleset = build().map_err(io::Error::other)?;
        // The restricted threads share Orchestra's memory, which holds keys. Without this, `/proc`
        // would show it to the commands in their domain.
        set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
        Domain::start(move || drop_capabilities().and_then(|()| enforce(ruleset)))
    }

    /// Starts a domain inside `run` that can use only these files. A missing path is skipped.
    pub fn file_domain<'a>(
        run: &Domain,
        readable: impl Iterator<Item = &'a Path>,
        writable: impl Iterator<Item = &'a Path>,
        has_tcp: bool,
    ) -> io::Result<Domain> {
        let writes = AccessFs::from_write(ABI::V3);
        let build = || -> Result<RulesetCreated, RulesetError> {
            let mut ruleset = Ruleset::default().handle_access(writes | AccessFs::ReadFile)?;
            if !has_tcp {
                ruleset = ruleset.handle_access(AccessNet::BindTcp | AccessNet::ConnectTcp)?;
            }
            ruleset
                .create()?
                .add_rules(path_beneath_rules(readable, AccessFs::ReadFile))?
                .add_rules(path_beneath_rules(writable, writes))
        };
        let ruleset = build().map_err(io::Error::other)?;
        run.call(move || Domain::start(move || enforce(ruleset)))
    }

    /// Blocks TCP for a command that is otherwise not confined.
    pub fn block_tcp(command: &mut Command) -> io::Result<()> {
        let ruleset = Ruleset::default().handle_access(AccessNet::BindTcp | AccessNet::ConnectTcp);
        let mut ruleset = Some(ruleset.and_then(Ruleset::create).map_err(io::Error::other)?);
        let restrict = move || match ruleset.take().map(|ruleset| ruleset.restrict_self()) {
            Some(Ok(status)) if status.ruleset != RulesetStatus::NotEnforced => Ok(()),
            _ => Err(io::ErrorKind::PermissionDenied.into()),
        };
        // SAFETY: the rules are built already. What is left is system calls, which neither allocate
        // nor lock, and so are safe after a fork.
        unsafe { command.pre_exec(restrict) };
        Ok(())
    }

    fn enforce(ruleset: RulesetCreated) -> io::Result<()> {
        match ruleset.restrict_self().map_err(io::Error::other)?.ruleset {
            RulesetStatus::NotEnforced => Err(io::Error::other("Landlock is not enforced")),
            _ => Ok(()),
        }
    }

    /// Drops [`INSPECTING_CAPABILITIES`] from the current thread. Landlock sets `no_new_privs`, so
    /// no program regains them.
    pub fn drop_capabilities() -> io::Result<()> {
        const VERSION_3: u32 = 0x2008_0522;
        // The version, and 0 for the current thread.
        let mut header = [VERSION_3, 0];
        // For each 32 capabilities: the effective, permitted and inheritable sets.
        let mut sets = [[0u32; 3]; 2];
        // SAFETY: both arrays have the layout that version 3 of these calls reads and writes.
        if unsafe { libc::syscall(libc::SYS_capget, &raw mut header, &raw mut sets) } != 0 {
            return Err(io::Error::last_os_error());
        }
        let before = sets;
        for capability in INSPECTING_CAPABILITIES {
            for set in &mut sets[capability / 32] {
                *set &= !(1 << (capability % 32));
            }
        }
        // SAFETY: as above.
        if sets != before
            && unsafe { libc::syscall(libc::SYS_capset, &raw mut header, &raw const sets) } != 0
        {
            return Err(io::Error::last_os_error());
        }
        Ok(())
    }
}

#[cfg(not(target_os = "linux"))]
mod other {
    use std::path::Path;
    use std::{io, process};

    use super::Domain;

    pub fn confines_files() -> bool {
        false
    }

    pub fn blocks_tcp() -> bool {
        false
    }

    pub fn blocks_signals() -> bool {
        false
    }

    pub fn blocks_sockets() -> bool {
        false
    }

    pub fn run_domain<'a>(_: impl Iterator<Item = &'a Path>) -> io::Result<Domain> {
        Domain::start(|| Err(io::ErrorKind::Unsupported.into()))
    }

    pub fn file_domain<'a>(
        _: &Domain,
        _: impl Iterator<Item = &'a Path>,
        _: impl Iterator<Item = &'a Path>,
        _: bool,
    ) -> io::Result<Domain> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn block_tcp(_: &mut process::Command) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}
