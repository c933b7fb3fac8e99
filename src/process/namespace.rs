//! Shows one process a different file at a path, with a private mount namespace.
//!
//! Landlock forbids mounting, but not joining a namespace. So unconfined helper processes build the
//! namespace, and the confined process joins it.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::Duration;

#[cfg(target_os = "linux")]
pub(crate) use linux::Namespace;
#[cfg(not(target_os = "linux"))]
pub(crate) use other::Namespace;

const CHECK_INTERVAL: Duration = Duration::from_millis(20);

/// A file that a process sees in place of `target`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct FileMount {
    pub source: PathBuf,
    pub target: PathBuf,
    /// Tells whether the target has been replaced since, which removes the mount.
    version: Option<(u64, i64, i64)>,
}

impl FileMount {
    pub fn new(source: PathBuf, target: PathBuf) -> Self {
        let version = target.metadata().ok().map(|it| (it.ino(), it.ctime(), it.ctime_nsec()));
        Self { source, target, version }
    }
}

impl Namespace {
    /// Whether this system lets the user mount files in a namespace. Ubuntu 24.04 allows the
    /// namespace and refuses the mount.
    pub fn is_supported() -> bool {
        Self::new(&[FileMount::new("/dev/null".into(), "/dev/null".into())]).is_ok()
    }

    /// Mounts a file again when its target is replaced, as an editor does to save. Never returns.
    pub(super) async fn keep_mounted<T>(&self, mut mounts: Vec<FileMount>) -> T {
        loop {
            tokio::time::sleep(CHECK_INTERVAL).await;
            for mount in &mut mounts {
                let now = FileMount::new(mount.source.clone(), mount.target.clone());
                if now != *mount && now.version.is_some() && self.mount(&now).is_ok() {
                    *mount = now;
                }
            }
        }
    }
}

#[cfg(target_os = "linux")]
mod linux {
    use std::ffi::CString;
    use std::fs::{self, File};
    use std::io::{self, Read};
    use std::os::fd::AsRawFd;
    use std::os::unix::ffi::OsStrExt;
    use std::os::unix::process::CommandExt;
    use std::path::Path;
    use std::process::{Child, Command, Stdio};
    use std::ptr::null;
    use std::sync::Arc;

    use rustix::process::{getegid, geteuid};

    use super::FileMount;
    use crate::process::landlock::drop_capabilities;

    /// Handles of a user namespace and of a mount namespace, in the order in which to join them.
    #[derive(Clone)]
    pub(crate) struct Namespace(Arc<[File; 2]>);

    impl Namespace {
        pub fn new(mounts: &[FileMount]) -> io::Result<Self> {
            let mut command = shell("echo; read line");
            command.stdin(Stdio::piped()).stdout(Stdio::piped());
            // SAFETY: one system call, which is safe after a fork.
            unsafe {
                command.pre_exec(|| check(libc::unshare(libc::CLONE_NEWUSER | libc::CLONE_NEWNS)));
            }
            let mut helper = command.spawn()?;
            let opened = Self::of(&mut helper);
            // This closes the helper's input, which ends it.
            helper.wait()?;
            let namespace = opened?;
            mounts.iter().try_for_each(|mount| namespace.mount(mount))?;
            Ok(namespace)
        }

        /// Opens the helper's namespaces, in which users keep their ids.
        fn of(helper: &mut Child) -> io::Result<Self> {
            // Until the shell runs, only root may write its files in `/proc`.
            if let Some(stdout) = &mut helper.stdout {
                stdout.read_exact(&mut [0])?;
            }
            let folder = Path::new("/proc").join(helper.id().to_string());
            if geteuid().is_root() {
                for map in ["uid_map", "gid_map"] {
                    let own = fs::read_to_string(Path::new("/proc/self").join(map))?;
                    fs::write(folder.join(map), identity_map(&own))?;
                }
            } else {
                fs::write(folder.join("setgroups"), "deny")?;
                fs::write(folder.join("uid_map"), format!("{0} {0} 1", geteuid().as_raw()))?;
                fs::write(folder.join("gid_map"), format!("{0} {0} 1", getegid().as_raw()))?;
            }
            let open = |name: &str| File::open(folder.join("ns").join(name));
            Ok(Self(Arc::new([open("user")?, open("mnt")?])))
        }

        pub(super) fn mount(&self, mount: &FileMount) -> io::Result<()> {
            let (source, target) = (c_path(&mount.source)?, c_path(&mount.target)?);
            let (mut command, namespace) = (shell(":"), self.clone());
            // SAFETY: only system calls, on strings that the closure owns.
            unsafe {
                command.pre_exec(move || {
                    namespace.join()?;
                    let (source, target) = (source.as_ptr(), target.as_ptr());
                    check(libc::mount(source, target, null(), libc::MS_BIND, null()))
                });
            }
            command.status().map(drop)
        }

        /// Makes `command` start in the namespace, in `cwd`.
        pub fn apply(&self, command: &mut Command, cwd: &Path) -> io::Result<()> {
            let (namespace, cwd) = (self.clone(), c_path(cwd)?);
            // SAFETY: only system calls, on a string that the closure owns.
            unsafe {
                command.pre_exec(move || {
                    // Joining grants every capability, and changes to the root folder.
                    namespace.join()?;
                    drop_capabilities()?;
                    check(libc::chdir(cwd.as_ptr()))
                });
            }
            Ok(())
        }

        fn join(&self) -> io::Result<()> {
            // SAFETY: the call takes no pointer, and the descriptors are open.
            self.0.iter().try_for_each(|file| check(unsafe { libc::setns(file.as_raw_fd(), 0) }))
        }
    }

    /// Maps each id that this process's own map has to itself.
    fn identity_map(own: &str) -> String {
        let mut map = String::new();
        for line in own.lines() {
            if let [first, _, count] = line.split_whitespace().collect::<Vec<_>>()[..] {
                map += &format!("{first} {first} {count}\n");
            }
        }
        map
    }

    fn shell(script: &str) -> Command {
        let mut command = Command::new("/bin/sh");
        command.args(["-c", script]).env_clear().process_group(0);
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        command
    }

    fn c_path(path: &Path) -> io::Result<CString> {
        Ok(CString::new(std::path::absolute(path)?.as_os_str().as_bytes())?)
    }

    fn check(result: libc::c_int) -> io::Result<()> {
        if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
    }
}

#[cfg(not(target_os = "linux"))]
mod other {
    use std::path::Path;
    use std::{io, process};

    use super::FileMount;

    #[derive(Clone)]
    pub(crate) struct Namespace;

    impl Namespace {
        pub fn new(_: &[FileMount]) -> io::Result<Self> {
            Err(io::ErrorKind::Unsupported.into())
        }

        pub(super) fn mount(&self, _: &FileMount) -> io::Result<()> {
            Err(io::ErrorKind::Unsupported.into())
        }

        pub fn apply(&self, _: &mut process::Command, _: &Path) -> io::Result<()> {
            Err(io::ErrorKind::Unsupported.into())
        }
    }
}
