//! Carries one output stream of a job out of its container.
//!
//! The engine closes a command's streams when the command exits, which kills a server that it left
//! running as soon as the server logs a line. A named pipe on a shared folder stays open instead.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use rustix::fs::{Mode, OFlags};
use tempfile::TempPath;
use tokio::net::unix::pipe::Receiver;
use tokio_util::sync::CancellationToken;

use super::lifetime::EXCHANGE_MOUNT;
use crate::process::{Capture, pipe};

/// The host's end of a stream.
pub(super) enum OutputSource {
    Pipe(Receiver),
    /// A file that grows, for [`Job::spool`](crate::process::Job::spool).
    Spool(File),
}

/// The container's end of a stream.
pub(super) struct OutputTarget {
    /// The file in the exchange folder that the job opens. With none, it uses the engine's stream.
    path: Option<TempPath>,
    /// Keeps a pipe from ending before the job has opened it.
    writer: Option<OwnedFd>,
}

impl OutputSource {
    pub fn engine_stream() -> io::Result<(Self, OutputTarget)> {
        let (writer, reader) = pipe()?;
        Ok((Self::Pipe(reader), OutputTarget { path: None, writer: Some(writer) }))
    }

    pub fn named_pipe(exchange: &Path) -> io::Result<(Self, OutputTarget)> {
        let (reader, target) = named_pipe(exchange)?;
        Ok((Self::Pipe(Receiver::from_owned_fd(reader)?), target))
    }

    pub fn spool(exchange: &Path) -> io::Result<(Self, OutputTarget)> {
        let (file, path) = tempfile::NamedTempFile::new_in(exchange)?.into_parts();
        Ok((Self::Spool(file), OutputTarget { path: Some(path), writer: None }))
    }

    pub async fn copy_to(
        self,
        capture: &mut Capture,
        max_spool_bytes: u64,
        exited: &CancellationToken,
    ) -> io::Result<()> {
        match self {
            Self::Pipe(pipe) => capture.drain(Some(pipe), exited).await,
            Self::Spool(file) => capture.follow(file, max_spool_bytes, exited).await,
        }
    }
}

impl OutputTarget {
    pub fn path_in_container(&self) -> Option<PathBuf> {
        self.path.as_deref().map(path_in_container)
    }

    /// The stream to give to the engine's client, if the job writes through it.
    pub fn take_engine_stream(&mut self) -> Option<Stdio> {
        self.writer.take_if(|_| self.path.is_none()).map(Stdio::from)
    }
}

/// Where the container sees a file of its exchange folder.
pub(super) fn path_in_container(file: &Path) -> PathBuf {
    Path::new(EXCHANGE_MOUNT).join(file.file_name().unwrap_or_default())
}

/// Creates a named pipe, and returns its reading end, which does not block.
pub(super) fn named_pipe(exchange: &Path) -> io::Result<(OwnedFd, OutputTarget)> {
    let path = tempfile::Builder::new().make_in(exchange, make_fifo)?.into_temp_path();
    // A process in the container could have put a link in the pipe's place.
    let flags = OFlags::NONBLOCK | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let reader = rustix::fs::open(&*path, flags | OFlags::RDONLY, Mode::empty())?;
    let writer = rustix::fs::open(&*path, flags | OFlags::WRONLY, Mode::empty())?;
    Ok((reader, OutputTarget { path: Some(path), writer: Some(writer) }))
}

#[cfg(target_os = "linux")]
fn make_fifo(path: &Path) -> io::Result<()> {
    Ok(rustix::fs::mkfifoat(rustix::fs::CWD, path, Mode::RUSR | Mode::WUSR)?)
}

/// On other systems containers run in a virtual machine, which a pipe does not reach.
#[cfg(not(target_os = "linux"))]
fn make_fifo(_: &Path) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}
