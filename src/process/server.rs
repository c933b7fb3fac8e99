//! A child that is talked to over its pipes for as long as the run goes on.

use std::io;
use std::process::Stdio;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use tokio::io::AsyncReadExt;
use tokio::process::{Child, ChildStdin, ChildStdout};

use super::family::{self, Family};
use super::{Job, Supervisor};

const KEPT_OF_STDERR: usize = 4096;

pub(crate) struct Server {
    supervisor: Arc<Supervisor>,
    child: Child,
    group: Option<u32>,
    family: Family,
    stderr: Arc<Mutex<Vec<u8>>>,
    reader: tokio::task::JoinHandle<()>,
}

impl Server {
    /// Of the job, only the program, its folder and its environment count.
    pub fn start(
        supervisor: &Arc<Supervisor>,
        job: &Job,
    ) -> io::Result<(Self, (ChildStdout, ChildStdin))> {
        let (mut child, group, family) = supervisor.start(job, |mut command| {
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
            tokio::process::Command::from(command).spawn().map(|child| (child.id(), child))
        })?;
        let (Some(stdin), Some(stdout), Some(mut pipe)) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            return Err(io::Error::other("it has no pipes"));
        };
        let stderr = Arc::<Mutex<Vec<u8>>>::default();
        let kept = stderr.clone();
        let reader = tokio::spawn(async move {
            let mut buffer = [0; 4096];
            while let Ok(length @ 1..) = pipe.read(&mut buffer).await {
                let mut kept = kept.lock().unwrap_or_else(PoisonError::into_inner);
                kept.extend(&buffer[..length]);
                let excess = kept.len().saturating_sub(KEPT_OF_STDERR);
                kept.drain(..excess);
            }
        });
        let supervisor = supervisor.clone();
        Ok((Self { supervisor, child, group, family, stderr, reader }, (stdout, stdin)))
    }

    /// Ends it and its descendants, and returns the last that it wrote to stderr.
    pub async fn end(mut self) -> String {
        // What cannot be ended here is left to the watchdog.
        if tokio::try_join!(self.family.end(family::GRACE), self.child.wait()).is_ok() {
            self.supervisor.forget(self.group);
        }
        let _ = tokio::time::timeout(Duration::from_millis(200), self.reader).await;
        let stderr = self.stderr.lock().unwrap_or_else(PoisonError::into_inner);
        String::from_utf8_lossy(&stderr).into_owned()
    }
}
