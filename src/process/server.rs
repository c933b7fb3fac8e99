//! A long-lived child process, such as an MCP server, that Orchestra talks to over stdin and
//! stdout.

use std::io;
use std::process::Stdio;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use tokio::io::AsyncReadExt;
use tokio::process::{Child, ChildStdin, ChildStdout};

use super::process_tree::{self, ProcessTree};
use super::{Job, Spawned, Supervisor};
use crate::timer;

const MAX_STDERR_BYTES: usize = 4096;

pub(crate) struct ServerProcess {
    supervisor: Arc<Supervisor>,
    child: Child,
    group: Option<u32>,
    process_tree: ProcessTree,
    stderr: Arc<Mutex<Vec<u8>>>,
    reader: tokio::task::JoinHandle<()>,
}

impl ServerProcess {
    /// Starts the process. The job's stdin, spool, timeout and grace period are not used.
    pub fn start(
        supervisor: &Arc<Supervisor>,
        job: &Job,
    ) -> io::Result<(Self, (ChildStdout, ChildStdin))> {
        let Spawned { mut child, group, process_tree } =
            supervisor.spawn(job, [Stdio::piped(), Stdio::piped(), Stdio::piped()])?;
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
                let excess = kept.len().saturating_sub(MAX_STDERR_BYTES);
                kept.drain(..excess);
            }
        });
        let supervisor = supervisor.clone();
        Ok((Self { supervisor, child, group, process_tree, stderr, reader }, (stdout, stdin)))
    }

    /// Stops the process and its descendants, and returns the end of its stderr.
    pub async fn end(mut self) -> String {
        // If a process cannot be stopped here, the watchdog keeps watching its group.
        if tokio::try_join!(self.process_tree.end(process_tree::GRACE_PERIOD), self.child.wait())
            .is_ok()
        {
            self.supervisor.forget(self.group);
        }
        let _ = timer::timeout(Duration::from_millis(200), self.reader).await;
        let stderr = self.stderr.lock().unwrap_or_else(PoisonError::into_inner);
        String::from_utf8_lossy(&stderr).into_owned()
    }
}
