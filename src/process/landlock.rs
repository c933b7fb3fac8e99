//! Enforces the sandbox with Linux's Landlock.

#[cfg(target_os = "linux")]
pub(super) use linux::*;
#[cfg(not(target_os = "linux"))]
pub(super) use other::*;

#[cfg(target_os = "linux")]
mod linux {
    use std::io;
    use std::os::unix::process::CommandExt;
    use std::path::PathBuf;
    use std::process::Command;

    use landlock::{
        ABI, AccessFs, AccessNet, CompatLevel, Compatible, Ruleset, RulesetAttr,
        RulesetCreatedAttr, RulesetStatus, path_beneath_rules,
    };

    fn strict_ruleset() -> Ruleset {
        Ruleset::default().set_compatibility(CompatLevel::HardRequirement)
    }

    /// Whether the kernel can restrict writes. Landlock's first version does not count, because it
    /// forbids moving a file to another folder, which every build does.
    pub fn confines_writes() -> bool {
        strict_ruleset()
            .handle_access(AccessFs::from_write(ABI::V2))
            .and_then(Ruleset::create)
            .is_ok()
    }

    pub fn blocks_tcp() -> bool {
        strict_ruleset().handle_access(AccessNet::ConnectTcp).and_then(Ruleset::create).is_ok()
    }

    /// Restricts the command's writes to `writable`, or leaves them unrestricted if that is `None`.
    /// A path that does not exist is skipped.
    pub fn confine(
        command: &mut Command,
        writable: Option<&[PathBuf]>,
        has_tcp: bool,
    ) -> io::Result<()> {
        let writes = AccessFs::from_write(ABI::V3);
        let mut ruleset = Ok(Ruleset::default());
        if writable.is_some() {
            ruleset = ruleset.and_then(|it| it.handle_access(writes));
        }
        if !has_tcp {
            ruleset =
                ruleset.and_then(|it| it.handle_access(AccessNet::BindTcp | AccessNet::ConnectTcp));
        }
        let rules = ruleset.and_then(|it| {
            it.create()?.add_rules(path_beneath_rules(writable.unwrap_or_default(), writes))
        });
        let mut rules = Some(rules.map_err(io::Error::other)?);
        let restrict = move || match rules.take().map(|rules| rules.restrict_self()) {
            Some(Ok(status)) if status.ruleset != RulesetStatus::NotEnforced => Ok(()),
            _ => Err(io::ErrorKind::PermissionDenied.into()),
        };
        // SAFETY: the rules are built already. What is left is system calls, which neither allocate
        // nor lock, and so are safe after a fork.
        unsafe { command.pre_exec(restrict) };
        Ok(())
    }
}

#[cfg(not(target_os = "linux"))]
mod other {
    use std::path::PathBuf;
    use std::{io, process};

    pub fn confines_writes() -> bool {
        false
    }

    pub fn blocks_tcp() -> bool {
        false
    }

    pub fn confine(_: &mut process::Command, _: Option<&[PathBuf]>, _: bool) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}
