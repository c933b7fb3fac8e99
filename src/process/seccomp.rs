//! Refuses `chmod` and `chown` outside the writable paths, which Landlock has no rule for.
//!
//! A seccomp filter passes each such call to a thread of Orchestra, which looks up its path. That
//! stops a mistake, but not a program that changes the path in between. Once Orchestra has exited
//! the calls all fail, so the filter is only for processes that end with the run.

use std::ffi::{CStr, OsStr};
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use rustix::event::{PollFd, PollFlags, poll};

use super::landlock::Domain;

/// The kernel's `AUDIT_ARCH_` number for this processor.
const ARCHITECTURE: Option<u32> = if cfg!(target_arch = "x86_64") {
    Some(0xC000_003E)
} else if cfg!(target_arch = "aarch64") {
    Some(0xC000_00B7)
} else {
    None
};
const SYS_FCHMODAT2: libc::c_long = 452;

/// The calls that take a path. `chmod -R` and its like use only these.
const CALLS: &[libc::c_long] = &[
    #[cfg(target_arch = "x86_64")]
    libc::SYS_chmod,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_chown,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_lchown,
    libc::SYS_fchmodat,
    libc::SYS_fchownat,
    SYS_FCHMODAT2,
];

/// Starts a thread in `domain` whose processes can change modes and owners only under `writable`.
/// Fails if the system has no seccomp, or if an outer sandbox already listens to it.
pub(super) fn guard_permissions(domain: &Domain, writable: Vec<PathBuf>) -> io::Result<Domain> {
    let guarded = domain.call(|| Domain::start(|| Ok(())))?;
    let listener = guarded.call(install_filter)?;
    let work = move || answer_calls(&listener, &writable);
    std::thread::Builder::new().name("permissions".to_owned()).spawn(work)?;
    Ok(guarded)
}

/// Filters the current thread and what it starts. Returns the file that their calls arrive on.
fn install_filter() -> io::Result<OwnedFd> {
    let architecture = ARCHITECTURE.ok_or(io::ErrorKind::Unsupported)?;
    let instruction = |code: u32, k, jt: usize, jf: usize| libc::sock_filter {
        code: code as u16,
        jt: jt as u8,
        jf: jf as u8,
        k,
    };
    let load =
        |offset| instruction(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, offset as u32, 0, 0);
    let if_equal = libc::BPF_JMP | libc::BPF_JEQ;
    let mut filter = vec![
        load(std::mem::offset_of!(libc::seccomp_data, arch)),
        instruction(if_equal, architecture, 0, CALLS.len() + 1),
        load(std::mem::offset_of!(libc::seccomp_data, nr)),
    ];
    for (index, call) in CALLS.iter().enumerate() {
        filter.push(instruction(if_equal, *call as u32, CALLS.len() - index, 0));
    }
    filter.push(instruction(libc::BPF_RET, libc::SECCOMP_RET_ALLOW, 0, 0));
    filter.push(instruction(libc::BPF_RET, libc::SECCOMP_RET_USER_NOTIF, 0, 0));

    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER
        | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV
        | libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
    let mode = libc::c_ulong::from(libc::SECCOMP_SET_MODE_FILTER);
    // SAFETY: the filter outlives the call, which copies it.
    match unsafe { libc::syscall(libc::SYS_seccomp, mode, flags, &raw const program) } {
        ..0 => Err(io::Error::last_os_error()),
        // SAFETY: the call has just opened this descriptor.
        listener => Ok(unsafe { OwnedFd::from_raw_fd(listener as i32) }),
    }
}

/// Returns when the last thread or process with the filter has ended.
fn answer_calls(listener: &OwnedFd, writable: &[PathBuf]) {
    loop {
        let mut waiting = [PollFd::new(listener, PollFlags::IN)];
        match poll(&mut waiting, None) {
            Err(rustix::io::Errno::INTR) => continue,
            Ok(_) if !waiting[0].revents().contains(PollFlags::HUP) => {}
            _ => return,
        }
        let descriptor = listener.as_raw_fd();
        // SAFETY: the struct has only integers.
        let mut call: libc::seccomp_notif = unsafe { std::mem::zeroed() };
        // SAFETY: the request writes this struct. It fails if the caller has just been killed.
        if unsafe { libc::ioctl(descriptor, libc::SECCOMP_IOCTL_NOTIF_RECV, &raw mut call) } != 0 {
            continue;
        }
        let is_outside = |path: PathBuf| !writable.iter().any(|it| path.starts_with(it));
        let (error, flags) = match changed_path(&call).is_some_and(is_outside) {
            true => (-libc::EACCES, 0),
            false => (0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
        };
        let mut answer = libc::seccomp_notif_resp { id: call.id, val: 0, error, flags };
        // SAFETY: the request reads this struct.
        unsafe { libc::ioctl(descriptor, libc::SECCOMP_IOCTL_NOTIF_SEND, &raw mut answer) };
    }
}

/// The canonical path of the file that the call would change, if there is one and it can be found.
fn changed_path(call: &libc::seccomp_notif) -> Option<PathBuf> {
    let [first, second, third, fourth, fifth, _] = call.data.args;
    let (folder, address, mode, flags) = match libc::c_long::from(call.data.nr) {
        #[cfg(target_arch = "x86_64")]
        libc::SYS_chmod => (libc::AT_FDCWD, first, Some(second), 0),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_chown => (libc::AT_FDCWD, first, None, 0),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_lchown => (libc::AT_FDCWD, first, None, libc::AT_SYMLINK_NOFOLLOW),
        libc::SYS_fchmodat => (first as i32, second, Some(third), 0),
        libc::SYS_fchownat => (first as i32, second, None, fifth as i32),
        SYS_FCHMODAT2 => (first as i32, second, Some(third), fourth as i32),
        _ => return None,
    };
    let process = PathBuf::from(format!("/proc/{}", call.pid));
    let mut bytes = [0; libc::PATH_MAX as usize];
    let length = File::open(process.join("mem")).ok()?.read_at(&mut bytes, address).ok()?;
    let name = CStr::from_bytes_until_nul(&bytes[..length]).ok()?.to_bytes();
    let name = Path::new(OsStr::from_bytes(name));

    // The C library names an open file as `/proc/self/fd/N`.
    let path = if let Ok(rest) = name.strip_prefix("/proc/self") {
        process.join(rest)
    } else if folder == libc::AT_FDCWD {
        process.join("cwd").join(name)
    } else if name.as_os_str().is_empty() {
        process.join(format!("fd/{folder}")).canonicalize().ok()?
    } else {
        process.join(format!("fd/{folder}")).join(name)
    };
    if flags & libc::AT_SYMLINK_NOFOLLOW != 0 && path.is_symlink() {
        return Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
    }
    // Installers make a program executable that already is, such as the target of a link.
    let current = u64::from(path.metadata().ok()?.mode());
    if mode.is_some_and(|mode| mode & 0o7777 == current & 0o7777) {
        return None;
    }
    path.canonicalize().ok()
}
