//! Starts a command in a session of its own without `fork`, whose cost grows with this process's
//! memory. The standard library cannot yet ask `posix_spawn` for a session.

use std::ffi::{CString, OsStr, c_char, c_int};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};
use std::sync::LazyLock;

use rustix::process::{
    Pid, PidfdFlags, Signal, WaitOptions, getpid, kill_process, pidfd_open, waitpid,
};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

type AddChdir = unsafe extern "C" fn(*mut libc::posix_spawn_file_actions_t, *const c_char) -> c_int;

/// `None` before glibc 2.29 or Linux 5.3.
static ADD_CHDIR: LazyLock<Option<AddChdir>> = LazyLock::new(|| {
    pidfd_open(getpid(), PidfdFlags::empty()).ok()?;
    // SAFETY: the C library's function of this name has this type, and null becomes `None`.
    unsafe {
        std::mem::transmute(libc::dlsym(
            libc::RTLD_DEFAULT,
            c"posix_spawn_file_actions_addchdir_np".as_ptr(),
        ))
    }
});

pub(super) struct Child {
    id: Pid,
    /// Readable once it has exited.
    handle: AsyncFd<OwnedFd>,
    status: Option<ExitStatus>,
}

fn checked(code: c_int) -> io::Result<()> {
    if code == 0 { Ok(()) } else { Err(io::Error::from_raw_os_error(code)) }
}

fn pointers(all: &[CString]) -> Vec<*mut c_char> {
    all.iter().map(|it| it.as_ptr().cast_mut()).chain([std::ptr::null_mut()]).collect()
}

/// It gets only the variables that `command` sets. `None` if it must be started the usual way.
pub(super) fn spawn(command: &Command, streams: &[OwnedFd; 3]) -> Option<io::Result<Child>> {
    let (add_chdir, cwd) = ((*ADD_CHDIR)?, command.get_current_dir()?);
    let text = |it: &OsStr| CString::new(it.as_bytes()).ok();
    let program = text(command.get_program()).filter(|it| it.as_bytes().starts_with(b"/"))?;
    let arguments: Vec<_> =
        [Some(program)].into_iter().chain(command.get_args().map(text)).collect::<Option<_>>()?;
    let variables =
        command.get_envs().filter_map(|(name, value)| Some([name, value?].join(OsStr::new("="))));
    let variables: Vec<_> = variables.map(|it| text(&it)).collect::<Option<_>>()?;
    let (cwd, mut id) = (text(cwd.as_os_str())?, 0);
    // SAFETY: each structure is initialised before it is used and destroyed once, and every string
    // and list outlives the call. On Linux the initialisers only write zeros, and cannot fail.
    let started = unsafe {
        let (mut actions, mut attributes, mut signals) =
            (MaybeUninit::zeroed(), MaybeUninit::zeroed(), MaybeUninit::zeroed());
        let (actions, attributes, signals) =
            (actions.as_mut_ptr(), attributes.as_mut_ptr(), signals.as_mut_ptr());
        libc::posix_spawn_file_actions_init(actions);
        libc::posix_spawnattr_init(attributes);
        // Rust ignores SIGPIPE, and a child would inherit that.
        libc::sigemptyset(signals);
        libc::sigaddset(signals, libc::SIGPIPE);
        let flags = libc::POSIX_SPAWN_SETSID as libc::c_short
            | libc::POSIX_SPAWN_SETSIGDEF as libc::c_short;
        let started = (streams.iter().zip(0..))
            .try_for_each(|(stream, number)| {
                checked(libc::posix_spawn_file_actions_adddup2(actions, stream.as_raw_fd(), number))
            })
            .and_then(|()| checked(add_chdir(actions, cwd.as_ptr())))
            .and_then(|()| checked(libc::posix_spawnattr_setsigdefault(attributes, signals)))
            .and_then(|()| checked(libc::posix_spawnattr_setflags(attributes, flags)))
            .and_then(|()| {
                let (argv, envp) = (pointers(&arguments), pointers(&variables));
                checked(libc::posix_spawn(
                    &mut id,
                    argv[0],
                    actions,
                    attributes,
                    argv.as_ptr(),
                    envp.as_ptr(),
                ))
            });
        libc::posix_spawnattr_destroy(attributes);
        libc::posix_spawn_file_actions_destroy(actions);
        started
    };
    Some(started.and_then(|()| Child::of(Pid::from_raw(id).ok_or(io::ErrorKind::InvalidData)?)))
}

impl Child {
    fn of(id: Pid) -> io::Result<Self> {
        let handle = pidfd_open(id, PidfdFlags::empty()).map_err(io::Error::from);
        // SAFETY: an `OwnedFd` keeps its one descriptor open until it is dropped.
        let register = |it| Ok(unsafe { AsyncFd::register_with_interest(it, Interest::READABLE) }?);
        let handle = handle.and_then(register).inspect_err(|_| {
            let _ = kill_process(id, Signal::KILL)
                .and_then(|()| waitpid(Some(id), WaitOptions::empty()));
        });
        Ok(Self { id, handle: handle?, status: None })
    }

    pub fn id(&self) -> u32 {
        self.id.as_raw_nonzero().get().unsigned_abs()
    }

    pub async fn wait(&mut self) -> io::Result<ExitStatus> {
        loop {
            if let Some(status) = self.status {
                return Ok(status);
            }
            let _exited = self.handle.readable().await?;
            let ended = waitpid(Some(self.id), WaitOptions::NOHANG)?;
            self.status = ended.map(|(_, status)| ExitStatus::from_raw(status.as_raw()));
            // A tracer holds on to it for a moment.
            if self.status.is_none() {
                tokio::task::yield_now().await;
            }
        }
    }
}

impl Drop for Child {
    /// Or a long-lived process would gather the dead.
    fn drop(&mut self) {
        let id = self.id;
        if self.status.is_none() {
            let _ =
                std::thread::Builder::new().spawn(move || waitpid(Some(id), WaitOptions::empty()));
        }
    }
}
