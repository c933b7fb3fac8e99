//! Every child process. Each command gets a session and a process group of its own, so that all
//! that it starts can be ended together.

mod capture;
mod family;
mod watchdog;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use tokio_util::sync::CancellationToken;

pub(crate) use capture::Capture;
use family::Family;
use watchdog::Watchdog;

use crate::model::RunId;

/// Every descendant inherits this, which finds even those that leave their group. Its value is
/// `RUN/OWNER/COMMAND/`, so that a prefix selects all of a run's, one owner's or one command's.
const MARKER: &str = "ORCHESTRA_PROCESS";

pub(crate) struct Job<'a> {
    /// A file for the shell to run. A file, because an argument's length is limited.
    pub script: &'a Path,
    pub cwd: &'a Path,
    pub variables: Vec<(&'static str, OsString)>,
    pub timeout: Duration,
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
    environment: BTreeMap<OsString, OsString>,
    owner_mark: String,
    started: AtomicU64,
    shell: OnceLock<PathBuf>,
    /// Started with the first command.
    watchdog: Mutex<Option<Watchdog>>,
}

/// Ends whatever earlier owners of this run left running, and waits until it is gone.
pub(crate) async fn end_leftovers(run: &RunId) -> io::Result<()> {
    Family::new(format!("{MARKER}={run}/"), None).end(Duration::ZERO).await
}

impl Supervisor {
    pub fn new(run: &RunId, environment: BTreeMap<OsString, OsString>) -> Self {
        Self {
            environment,
            owner_mark: format!("{run}/{:08x}/", fastrand::u32(..)),
            started: AtomicU64::new(0),
            shell: OnceLock::new(),
            watchdog: Mutex::new(None),
        }
    }

    /// Returns when the shell exits, even if something that it started still holds its output.
    pub async fn run(
        &self,
        job: Job<'_>,
        [stdout, stderr]: [&mut Capture; 2],
        cancel: &CancellationToken,
    ) -> io::Result<Ending> {
        let mark = format!("{}{}/", self.owner_mark, self.started.fetch_add(1, Ordering::Relaxed));
        let mut child = self.spawn(&job, &mark)?;
        let group = child.id();
        let mut family = Family::new(format!("{MARKER}={mark}"), group);
        let (out, err) = (child.stdout.take(), child.stderr.take());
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
                tokio::try_join!(family.end(family::GRACE), child.wait())?;
            }
            exited.cancel();
            ending
        };
        let result = tokio::try_join!(wait, stdout.drain(out, &exited), stderr.drain(err, &exited));
        if result.is_err() {
            let _ = family.end(Duration::ZERO).await;
        }
        if let (Some(watchdog), Some(group)) = (self.watchdog().as_mut(), group) {
            watchdog.forget(group);
        }
        result.map(|(ending, (), ())| ending)
    }

    fn spawn(&self, job: &Job, mark: &str) -> io::Result<tokio::process::Child> {
        let mut slot = self.watchdog();
        let watchdog = match slot.as_mut() {
            Some(watchdog) => watchdog,
            None => slot.insert(Watchdog::start(&format!("{MARKER}={}", self.owner_mark))?),
        };
        let mut command = std::process::Command::new(self.shell());
        command.arg(job.script).current_dir(job.cwd).env_clear().envs(&self.environment);
        command.envs(job.variables.iter().cloned()).env(MARKER, mark);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        in_own_session(&mut command);
        let child = tokio::process::Command::from(command).spawn()?;
        child.id().into_iter().for_each(|group| watchdog.watch(group));
        Ok(child)
    }

    fn watchdog(&self) -> MutexGuard<'_, Option<Watchdog>> {
        self.watchdog.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn shell(&self) -> &Path {
        self.shell.get_or_init(|| {
            let path = std::env::var_os("PATH").unwrap_or_default();
            let folders = std::env::split_paths(&path).filter(|folder| folder.is_absolute());
            let mut candidates = folders.chain(["/bin".into()]).map(|folder| folder.join("bash"));
            candidates.find(|bash| bash.is_file()).unwrap_or_else(|| "/bin/sh".into())
        })
    }

    /// Ends what finished commands left in the background.
    pub async fn end_all(&self) -> io::Result<()> {
        Family::new(format!("{MARKER}={}", self.owner_mark), None).end(family::GRACE).await
    }

    /// Lets background processes outlive this one. Without this call they are killed when it ends.
    pub fn release(&self) {
        if let Some(watchdog) = self.watchdog().take() {
            watchdog.release();
        }
    }
}

/// With no terminal, a command that asks for a password fails rather than waits, and Ctrl-C reaches
/// it only through us.
fn in_own_session(command: &mut std::process::Command) {
    use std::os::unix::process::CommandExt;
    // SAFETY: `setsid` is one system call that neither allocates nor locks, so it is safe after a fork.
    unsafe {
        command.pre_exec(|| Ok(rustix::process::setsid().map(drop)?));
    }
}
