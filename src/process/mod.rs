//! Every child process. Each command gets a session and a process group of its own, so that all
//! that it starts can be ended together.

mod capture;
mod family;
mod landlock;
pub(crate) mod open_files;
#[cfg(target_os = "linux")]
mod quick;
mod sandbox;
mod server;
mod watchdog;

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use tokio::net::unix::pipe::Receiver;
use tokio_util::sync::CancellationToken;

pub(crate) use capture::Capture;
use family::Family;
pub(crate) use sandbox::{Confinement, Sandbox};
pub(crate) use server::Server;
use watchdog::Watchdog;

use crate::config::Environment;
use crate::model::RunId;

/// Every descendant inherits this, which finds even those that leave their group. Its value is
/// `RUN/OWNER/COMMAND/`, so that a prefix selects all of a run's, one owner's or one command's.
const MARKER: &str = "ORCHESTRA_PROCESS";

pub(crate) type Variables = Vec<(&'static str, OsString)>;

pub(crate) enum Program<'a> {
    /// A file for the shell to run. A file, because an argument's length is limited.
    Script(&'a Path),
    Command(&'a str, &'a [String]),
}

pub(crate) struct Job<'a> {
    pub program: Program<'a>,
    pub cwd: &'a Path,
    pub environment: &'a Environment,
    pub variables: Variables,
    /// A file to read from; with none, the input is empty.
    pub stdin: Option<&'a Path>,
    /// Where to keep a nameless file that takes its stdout in place of a pipe. A Node.js program
    /// that exits drops whatever a pipe has not taken yet.
    pub spool: Option<&'a Path>,
    pub timeout: Duration,
    /// Between asking it to stop and killing it.
    pub grace: Duration,
    pub confinement: Option<Confinement>,
}

impl<'a> Job<'a> {
    pub fn new(program: Program<'a>, cwd: &'a Path, environment: &'a Environment) -> Self {
        let (variables, stdin, spool, confinement) = Default::default();
        let (timeout, grace) = (Duration::MAX, family::GRACE);
        Self { program, cwd, environment, variables, stdin, spool, timeout, grace, confinement }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ending {
    /// A signal counts as 128 plus its number, as in a shell.
    Exited(i32),
    TimedOut,
    Cancelled,
}

/// Starts and ends the commands of one run, for as long as this process holds it.
pub(crate) struct Supervisor {
    owner_mark: String,
    started: AtomicU64,
    shell: OnceLock<PathBuf>,
    /// Started with the first command.
    watchdog: Mutex<Option<Watchdog>>,
    is_offline: bool,
}

/// Ends whatever earlier owners of this run left running, and waits until it is gone.
pub(crate) async fn end_leftovers(run: &RunId) -> io::Result<()> {
    Family::new(format!("{MARKER}={run}/"), None).end(Duration::ZERO).await
}

/// A path stands for itself, and a name is sought in `PATH`.
pub(crate) fn find_program(name: &str) -> Option<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let folders = std::env::split_paths(&path).filter(|folder| folder.is_absolute());
    folders.chain(["/bin".into()]).map(|folder| folder.join(name)).find(|path| path.is_file())
}

impl Supervisor {
    pub fn new(run: &RunId) -> Self {
        Self {
            owner_mark: format!("{run}/{:08x}/", fastrand::u32(..)),
            started: AtomicU64::new(0),
            shell: OnceLock::new(),
            watchdog: Mutex::new(None),
            is_offline: false,
        }
    }

    /// Its commands get no TCP, where the system can withhold it.
    pub fn offline(self) -> Self {
        Self { is_offline: landlock::blocks_tcp(), ..self }
    }

    /// Returns when the shell exits, even if something that it started still holds its output.
    pub async fn run(
        &self,
        job: Job<'_>,
        [stdout, stderr]: [&mut Capture; 2],
        cancel: &CancellationToken,
    ) -> io::Result<Ending> {
        let Some(_files) =
            cancel.run_until_cancelled(open_files::reserve(open_files::OF_A_COMMAND)).await
        else {
            return Ok(Ending::Cancelled);
        };
        stdout.open().and_then(|()| stderr.open())?;
        let stdin = File::open(job.stdin.unwrap_or(Path::new("/dev/null")))?;
        let (writer, spool) = job.spool.map(nameless_file).transpose()?.unzip();
        let (stdout_end, out) = match writer {
            Some(file) => (file.into(), None),
            None => pipe().map(|(theirs, ours)| (theirs, Some(ours)))?,
        };
        let (stderr_end, err) = pipe()?;
        let (mut child, group, mut family) = self.start(&job, |command| {
            let child = Child::spawn(
                command,
                [stdin.into(), stdout_end, stderr_end],
                job.confinement.is_none() && !self.is_offline,
            )?;
            Ok((child.id(), child))
        })?;
        let exited = CancellationToken::new();

        let wait = async {
            let ending = tokio::select! {
                biased;
                status = child.wait() => status.map(|status| {
                    Ending::Exited(status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0)))
                }),
                () = cancel.cancelled() => Ok(Ending::Cancelled),
                () = tokio::time::sleep(job.timeout) => Ok(Ending::TimedOut),
            };
            if !matches!(ending, Ok(Ending::Exited(_))) {
                tokio::try_join!(family.end(job.grace), child.wait())?;
            }
            exited.cancel();
            ending
        };
        let output = async {
            match spool {
                Some(spool) => stdout.follow(spool, &exited).await,
                None => stdout.drain(out, &exited).await,
            }
        };
        let result = tokio::try_join!(wait, output, stderr.drain(Some(err), &exited));
        if result.is_err() {
            let _ = family.end(Duration::ZERO).await;
        }
        self.forget(group);
        result.map(|(ending, (), ())| ending)
    }

    fn forget(&self, group: Option<u32>) {
        if let (Some(watchdog), Some(group)) = (self.watchdog().as_mut(), group) {
            watchdog.forget(group);
        }
    }

    /// Returns what `spawn` has started, with its process group.
    fn start<T>(
        &self,
        job: &Job,
        spawn: impl FnOnce(Command) -> io::Result<(Option<u32>, T)>,
    ) -> io::Result<(T, Option<u32>, Family)> {
        let mark = format!("{}{}/", self.owner_mark, self.started.fetch_add(1, Ordering::Relaxed));
        let mut slot = self.watchdog();
        let watchdog = match slot.as_mut() {
            Some(watchdog) => watchdog,
            None => slot.insert(Watchdog::start(&format!("{MARKER}={}", self.owner_mark))?),
        };
        let mut command = Command::new(match job.program {
            Program::Script(_) => self.shell(),
            Program::Command(program, _) => Path::new(program),
        });
        match job.program {
            Program::Script(script) => command.arg(script),
            Program::Command(_, arguments) => command.args(arguments),
        };
        command.current_dir(job.cwd).env_clear().envs(job.environment);
        command.envs(job.variables.iter().cloned()).env(MARKER, &mark);

        in_own_session(&mut command);
        if let Some(Confinement { writable, has_tcp, variables }) = &job.confinement {
            landlock::confine(
                command.envs(variables.iter().cloned()),
                Some(writable),
                *has_tcp && !self.is_offline,
            )?;
        } else if self.is_offline {
            landlock::confine(&mut command, None, false)?;
        }
        let (group, child) = spawn(command)?;
        group.into_iter().for_each(|group| watchdog.watch(group));
        Ok((child, group, Family::new(format!("{MARKER}={mark}"), group)))
    }

    fn watchdog(&self) -> MutexGuard<'_, Option<Watchdog>> {
        self.watchdog.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn shell(&self) -> &Path {
        self.shell.get_or_init(|| find_program("bash").unwrap_or_else(|| "/bin/sh".into()))
    }

    /// Ends what finished commands left in the background.
    pub async fn end_all(&self) -> io::Result<()> {
        if self.started.load(Ordering::Relaxed) == 0 {
            return Ok(());
        }
        Family::new(format!("{MARKER}={}", self.owner_mark), None).end(family::GRACE).await
    }

    /// Lets background processes outlive this one. Without this call they are killed when it ends.
    pub fn release(&self) {
        if let Some(watchdog) = self.watchdog().take() {
            watchdog.release();
        }
    }
}

enum Child {
    Usual(tokio::process::Child),
    #[cfg(target_os = "linux")]
    Quick(quick::Child),
}

impl Child {
    /// It `is_free` if it needs nothing done before its `exec` but a new session.
    #[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
    fn spawn(mut command: Command, streams: [OwnedFd; 3], is_free: bool) -> io::Result<Self> {
        #[cfg(target_os = "linux")]
        if let Some(child) = is_free.then(|| quick::spawn(&command, &streams)).flatten() {
            return child.map(Self::Quick);
        }
        let [stdin, stdout, stderr] = streams;
        command.stdin(stdin).stdout(stdout).stderr(stderr);
        tokio::process::Command::from(command).spawn().map(Self::Usual)
    }

    fn id(&self) -> Option<u32> {
        match self {
            Self::Usual(child) => child.id(),
            #[cfg(target_os = "linux")]
            Self::Quick(child) => Some(child.id()),
        }
    }

    async fn wait(&mut self) -> io::Result<ExitStatus> {
        match self {
            Self::Usual(child) => child.wait().await,
            #[cfg(target_os = "linux")]
            Self::Quick(child) => child.wait().await,
        }
    }
}

/// The child's end, and ours.
fn pipe() -> io::Result<(OwnedFd, Receiver)> {
    let (ours, theirs) = io::pipe()?;
    Ok((theirs.into(), Receiver::from_owned_fd(ours.into())?))
}

/// Its writing end and its reading end. It has no name, because nothing in it is redacted.
fn nameless_file(folder: &Path) -> io::Result<(File, File)> {
    let path = folder.join(format!(".spool-{:08x}", fastrand::u32(..)));
    let ends = (File::options().append(true).create_new(true).open(&path)?, File::open(&path)?);
    std::fs::remove_file(path).map(|()| ends)
}

/// With no terminal, a command that asks for a password fails rather than waits, and Ctrl-C reaches
/// it only through us.
fn in_own_session(command: &mut Command) {
    use std::os::unix::process::CommandExt;
    // SAFETY: `setsid` is one system call that neither allocates nor locks, so it is safe after a fork.
    unsafe {
        command.pre_exec(|| Ok(rustix::process::setsid().map(drop)?));
    }
}
