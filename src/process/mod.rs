//! Starts and stops every child process. Each command gets its own session and process group, so
//! that it can be stopped together with its descendants.

mod capture;
mod container;
mod crash_recorder;
mod host;
mod landlock;
mod namespace;
pub(crate) mod open_files;
mod output_log;
mod process_tree;
mod sandbox;
#[cfg(target_os = "linux")]
mod seccomp;
mod server;
mod watchdog;

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use tokio::net::unix::pipe::Receiver;
use tokio::process::Child;
use tokio_util::sync::CancellationToken;

use self::landlock::Domain;
pub(crate) use capture::Capture;
pub(crate) use container::{
    ContainerSandbox, ContainerSettings, SharedPaths, has_containers, remove_containers,
};
pub(crate) use crash_recorder::CrashRecorder;
pub(crate) use host::{HostSandbox, RunFolders};
pub(crate) use namespace::{FileMount, Namespace};
use output_log::LogQuota;
use process_tree::ProcessTree;
pub(crate) use sandbox::{Access, NODE_OPT_OUT, Sandbox};
pub(crate) use server::ServerProcess;
use watchdog::Watchdog;

use crate::config::ChildVariables;
use crate::model::RunId;
use crate::timer;

/// The environment variable that identifies a command's descendants, even those that leave its
/// process group. Its value is `RUN/OWNER/COMMAND/`, so that a prefix selects the processes of a
/// run, an owner or a command.
const MARKER_VARIABLE: &str = "ORCHESTRA_PROCESS";

/// Environment variables that one command gets in addition to its [`ChildVariables`].
pub(crate) type Variables = Vec<(&'static str, OsString)>;

pub(crate) enum Program<'a> {
    /// A script for the shell. It is a file because the length of an argument is limited.
    Script(&'a Path),
    /// A program and its arguments, with no shell.
    Command(&'a str, &'a [String]),
}

/// A command to run, and its settings.
pub(crate) struct Job<'a> {
    pub program: Program<'a>,
    pub cwd: &'a Path,
    pub environment: &'a ChildVariables,
    pub variables: Variables,
    /// The file to use as stdin. With none, the input is empty.
    pub stdin: Option<&'a Path>,
    /// If set, stdout goes to an unnamed file in this folder in place of a pipe. A Node.js program
    /// that exits drops the output that a pipe has not accepted yet.
    pub spool: Option<&'a Path>,
    pub timeout: Duration,
    /// The time between SIGTERM and SIGKILL.
    pub grace: Duration,
    /// The Landlock domain to start in. Only [`HostSandbox`] sets it.
    pub domain: Option<Domain>,
    /// The run ends every process that the job leaves in the background.
    pub ends_with_run: bool,
    /// The mount namespace to start in. Only [`HostSandbox`] sets it.
    pub namespace: Option<Namespace>,
}

impl<'a> Job<'a> {
    pub fn new(program: Program<'a>, cwd: &'a Path, environment: &'a ChildVariables) -> Self {
        let (variables, stdin, spool, domain, ends_with_run, namespace) = Default::default();
        let (timeout, grace) = (Duration::MAX, process_tree::GRACE_PERIOD);
        Self {
            program,
            cwd,
            environment,
            variables,
            stdin,
            spool,
            timeout,
            grace,
            domain,
            ends_with_run,
            namespace,
        }
    }
}

/// How a command ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ending {
    /// The exit code. Death by a signal gives 128 plus the signal's number, as in a shell.
    Exited(i32),
    TimedOut,
    Cancelled,
}

/// Starts and stops the commands of one run, for as long as this process owns the run.
pub(crate) struct Supervisor {
    owner_marker: String,
    started: AtomicU64,
    shell: OnceLock<PathBuf>,
    /// The watchdog starts with the first command.
    watchdog: Mutex<Option<Watchdog>>,
    /// The process groups of finished commands that may have left a process running.
    background: Mutex<Vec<rustix::process::Pid>>,
    is_offline: bool,
    log_quota: Arc<LogQuota>,
}

/// Kills the processes that earlier owners of this run left behind, and waits until they are gone.
pub(crate) async fn kill_leftovers(run: &RunId) -> io::Result<()> {
    ProcessTree::new(format!("{MARKER_VARIABLE}={run}/"), None).end(Duration::ZERO).await
}

/// Finds an executable by its absolute path, or by its name in `PATH` or `/bin`.
pub(crate) fn find_program(name: &str) -> Option<PathBuf> {
    let mut search_path = std::env::var_os("PATH").unwrap_or_default();
    search_path.push(":/bin");
    // A relative entry of `PATH` would mean a different folder for each step.
    which::which_in_global(name, Some(search_path)).ok()?.find(|path| path.is_absolute())
}

impl Supervisor {
    pub fn new(run: &RunId) -> Self {
        Self {
            owner_marker: format!("{run}/{:08x}/", fastrand::u32(..)),
            started: AtomicU64::new(0),
            shell: OnceLock::new(),
            watchdog: Mutex::new(None),
            background: Mutex::default(),
            is_offline: false,
            log_quota: Arc::new(LogQuota::from_environment()),
        }
    }

    /// Blocks TCP for every command, if the kernel supports that.
    pub fn offline(self) -> Self {
        Self { is_offline: landlock::blocks_tcp(), ..self }
    }

    /// Runs a command. Returns when the command exits, even if a background process still holds its
    /// output open.
    pub async fn run(
        &self,
        job: Job<'_>,
        [stdout, stderr]: [&mut Capture; 2],
        cancel: &CancellationToken,
    ) -> io::Result<Ending> {
        let Some(_files) =
            cancel.run_until_cancelled(open_files::reserve(open_files::FILES_PER_COMMAND)).await
        else {
            return Ok(Ending::Cancelled);
        };
        stdout.open(&self.log_quota).and_then(|()| stderr.open(&self.log_quota))?;
        let stdin = File::open(job.stdin.unwrap_or(Path::new("/dev/null")))?;
        let (child_stdout, stdout_pipe, spool) = match job.spool {
            Some(folder) => {
                let (writer, reader) = unnamed_file(folder)?;
                (OwnedFd::from(writer), None, Some(reader))
            }
            None => {
                let (writer, reader) = pipe()?;
                (writer, Some(reader), None)
            }
        };
        let (child_stderr, stderr_pipe) = pipe()?;
        let Spawned { mut child, group, mut process_tree } =
            self.spawn(&job, [stdin.into(), child_stdout.into(), child_stderr.into()])?;
        let exited = CancellationToken::new();

        let wait = async {
            let ending = tokio::select! {
                biased;
                status = child.wait() => status.map(|status| {
                    Ending::Exited(status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0)))
                }),
                () = cancel.cancelled() => Ok(Ending::Cancelled),
                () = timer::expiry(job.timeout) => Ok(Ending::TimedOut),
            };
            if !matches!(ending, Ok(Ending::Exited(_))) {
                tokio::try_join!(process_tree.end(job.grace), child.wait())?;
            }
            exited.cancel();
            ending
        };
        let output = async {
            match spool {
                Some(spool) => stdout.follow(spool, self.log_quota.max_log_bytes, &exited).await,
                None => stdout.drain(stdout_pipe, &exited).await,
            }
        };
        let result = tokio::try_join!(wait, output, stderr.drain(Some(stderr_pipe), &exited));
        if result.is_err() {
            let _ = process_tree.end(Duration::ZERO).await;
        }
        self.forget(group);
        result.map(|(ending, (), ())| ending)
    }

    fn forget(&self, group: Option<u32>) {
        if let (Some(watchdog), Some(group)) = (self.watchdog().as_mut(), group) {
            watchdog.forget(group);
        }
        let group = group.and_then(|it| rustix::process::Pid::from_raw(it.try_into().ok()?));
        let group = group.filter(|&it| rustix::process::test_kill_process_group(it).is_ok());
        self.background.lock().unwrap_or_else(PoisonError::into_inner).extend(group);
    }

    /// Whether a finished command has left a process running in its group.
    pub fn has_background(&self) -> bool {
        let mut groups = self.background.lock().unwrap_or_else(PoisonError::into_inner);
        groups.retain(|&group| rustix::process::test_kill_process_group(group).is_ok());
        !groups.is_empty()
    }

    /// Starts the job in its own session, under the watchdog and the job's sandbox rules.
    fn spawn(&self, job: &Job, [stdin, stdout, stderr]: [Stdio; 3]) -> io::Result<Spawned> {
        let marker =
            format!("{}{}/", self.owner_marker, self.started.fetch_add(1, Ordering::Relaxed));
        let mut slot = self.watchdog();
        let watchdog = match slot.as_mut() {
            Some(watchdog) => watchdog,
            None => {
                slot.insert(Watchdog::start(&format!("{MARKER_VARIABLE}={}", self.owner_marker))?)
            }
        };
        let mut command = self.in_new_session(&job.program);
        command.current_dir(job.cwd).env_clear().envs(job.environment);
        command.envs(job.variables.iter().cloned()).env(MARKER_VARIABLE, &marker);

        if let Some(namespace) = &job.namespace {
            namespace.apply(&mut command, job.cwd)?;
        }
        if self.is_offline && job.domain.is_none() {
            landlock::block_tcp(&mut command)?;
        }
        command.stdin(stdin).stdout(stdout).stderr(stderr);
        let mut command = tokio::process::Command::from(command);
        let child = match &job.domain {
            Some(domain) => {
                let runtime = tokio::runtime::Handle::current();
                domain.call(move || {
                    let _entered = runtime.enter();
                    command.spawn()
                })?
            }
            None => command.spawn()?,
        };
        let group = child.id();
        if let Some(group) = group {
            watchdog.watch(group);
        }
        Ok(Spawned {
            child,
            group,
            process_tree: ProcessTree::new(format!("{MARKER_VARIABLE}={marker}"), group),
        })
    }

    /// The command that runs `program` in a session of its own.
    fn in_new_session(&self, program: &Program) -> Command {
        static SETSID: OnceLock<Option<PathBuf>> = OnceLock::new();
        let mut command;
        match program {
            Program::Script(script) => {
                // `start_new_session` makes the standard library fork this large process, which
                // takes several times as long as passing through `setsid`. macOS lacks that program.
                if let Some(setsid) = SETSID.get_or_init(|| find_program("setsid")) {
                    command = Command::new(setsid);
                    command.arg(self.shell());
                } else {
                    command = Command::new(self.shell());
                    start_new_session(&mut command);
                }
                command.arg(script);
            }
            Program::Command(program, arguments) => {
                command = Command::new(program);
                start_new_session(command.args(*arguments));
            }
        }
        command
    }

    fn watchdog(&self) -> MutexGuard<'_, Option<Watchdog>> {
        self.watchdog.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn has_bash(&self) -> bool {
        self.shell().ends_with("bash")
    }

    fn shell(&self) -> &Path {
        self.shell.get_or_init(|| find_program("bash").unwrap_or_else(|| "/bin/sh".into()))
    }

    /// Stops the background processes that finished commands have left.
    pub async fn end_all(&self) -> io::Result<()> {
        if self.started.load(Ordering::Relaxed) == 0 {
            return Ok(());
        }
        ProcessTree::new(format!("{MARKER_VARIABLE}={}", self.owner_marker), None)
            .end(process_tree::GRACE_PERIOD)
            .await
    }

    /// Lets background processes outlive Orchestra. Without this call, the watchdog kills them when
    /// Orchestra exits.
    pub fn release(&self) {
        if let Some(watchdog) = self.watchdog().take() {
            watchdog.release();
        }
    }
}

/// A command that has been started.
struct Spawned {
    child: Child,
    /// The id of the command's process group, which is also its session's.
    group: Option<u32>,
    process_tree: ProcessTree,
}

/// Returns the writing end for the child, and the reading end.
fn pipe() -> io::Result<(OwnedFd, Receiver)> {
    let (reader, writer) = io::pipe()?;
    Ok((writer.into(), Receiver::from_owned_fd(reader.into())?))
}

/// Returns a writer and a reader of a new file. The file has no name, because its contents are not
/// redacted.
fn unnamed_file(folder: &Path) -> io::Result<(File, File)> {
    let file = tempfile::Builder::new().prefix(".spool-").append(true).tempfile_in(folder)?;
    let reader = file.reopen()?;
    // The lock lasts until every process has closed the writer, so the reader can tell when that is.
    let _ = file.as_file().try_lock();
    Ok((file.into_file(), reader))
}

/// Detaches the command from the terminal. A password prompt then fails instead of hanging, and
/// Ctrl-C reaches only Orchestra. The standard library has no stable way to start a session but
/// `pre_exec`.
fn start_new_session(command: &mut Command) {
    use std::os::unix::process::CommandExt;
    // SAFETY: `setsid` is one system call that neither allocates nor locks, so it is safe after a fork.
    unsafe {
        command.pre_exec(|| Ok(rustix::process::setsid().map(drop)?));
    }
}
