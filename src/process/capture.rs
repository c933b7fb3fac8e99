//! Streams a command's output to a file, keeping only its head and tail in memory.

use std::collections::VecDeque;
use std::fs::{File, TryLockError};
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt};
use tokio_util::sync::CancellationToken;

use super::output_log::{LogQuota, OutputLog};
use crate::model::text::KEPT_OUTPUT_BYTES_PER_END;
use crate::model::{Redactor, StreamRedactor};

/// How long to keep reading after the shell exits, for a `>(tee log)` that writes just afterwards.
const LINGER_TIMEOUT: Duration = Duration::from_millis(100);

const POLL_INTERVAL: Duration = Duration::from_millis(20);
const CHUNK_BYTES: u64 = 64 * 1024;

type OutputListener = Box<dyn Fn(&[u8]) + Send + Sync>;

/// One output stream of a command. It is redacted, logged, and passed to a listener.
pub(crate) struct Capture {
    log: Option<PathBuf>,
    file: Option<OutputLog>,
    redactor: StreamRedactor,
    listener: OutputListener,
    head: Vec<u8>,
    tail: VecDeque<u8>,
    /// The number of bytes dropped between `head` and `tail`.
    cut_bytes: u64,
}

impl Capture {
    pub fn new(log: PathBuf, redactor: StreamRedactor, listener: OutputListener) -> Self {
        Self { log: Some(log), redactor, listener, ..Self::unrecorded(Box::new(|_| {})) }
    }

    /// A capture with no log and no redaction, for programs such as git whose output Orchestra
    /// parses.
    pub fn unrecorded(listener: OutputListener) -> Self {
        let (log, file, head, tail, cut_bytes) = Default::default();
        Self { log, file, redactor: Redactor::default().stream(), listener, head, tail, cut_bytes }
    }

    /// Creates the log file. This is separate from `new`, so that a queued command holds no file
    /// open.
    pub(super) fn open(&mut self, quota: &Arc<LogQuota>) -> io::Result<()> {
        self.file = self.log.as_ref().map(|it| OutputLog::create(it, quota.clone())).transpose()?;
        Ok(())
    }

    pub fn is_cut(&self) -> bool {
        self.cut_bytes > 0
    }

    /// The kept output, trimmed and with invalid UTF-8 replaced. If the middle was cut, a note
    /// points to `log_name`.
    pub fn into_text(mut self, log_name: Option<&str>) -> String {
        if !self.is_cut() {
            self.head.extend(self.tail);
            return String::from_utf8_lossy(&self.head).trim().to_owned();
        }
        let head = String::from_utf8_lossy(&self.head);
        let tail = String::from_utf8_lossy(self.tail.make_contiguous());
        // The cut may have split a character, whose halves decode as replacement characters.
        let head = head.trim_end_matches(char::REPLACEMENT_CHARACTER);
        let tail = tail.trim_start_matches(char::REPLACEMENT_CHARACTER);
        let pointer = match log_name {
            None => String::new(),
            Some(file) if self.file.as_ref().is_some_and(OutputLog::is_cut) => {
                format!("; {file} has more, but is cut too")
            }
            Some(file) => format!("; all of it is in {file}"),
        };
        format!("{head}\n[... {} bytes cut{pointer} ...]\n{tail}", self.cut_bytes).trim().to_owned()
    }

    /// Reads until the pipe ends, or until the shell has exited and what it wrote has been read.
    pub(super) async fn drain(
        &mut self,
        pipe: Option<impl AsyncRead + AsFd + Unpin + Send + 'static>,
        exited: &CancellationToken,
    ) -> io::Result<()> {
        let Some(mut pipe) = pipe else { return Ok(()) };
        let mut buffer = Vec::with_capacity(4096);
        let mut lingered = std::pin::pin!(async {
            exited.cancelled().await;
            tokio::time::sleep(LINGER_TIMEOUT).await;
        });
        let is_open = loop {
            let length = tokio::select! {
                biased;
                () = &mut lingered => break true,
                length = pipe.read_buf(&mut buffer) => length?,
            };
            if length == 0 {
                break false;
            }
            self.accept(&mut buffer)?;
            // The buffer grows only after a first read: most commands print little, and a thousand
            // may run at once.
            buffer.reserve(CHUNK_BYTES as usize);
        };
        if is_open {
            // On a busy machine, some of the shell's own output may still be in the pipe.
            let waiting = rustix::io::ioctl_fionread(&pipe)?;
            (&mut pipe).take(waiting).read_to_end(&mut buffer).await?;
            self.accept(&mut buffer)?;
            // Keep reading and discarding, because a daemon would die of SIGPIPE if the pipe were
            // closed.
            tokio::spawn(async move { tokio::io::copy(&mut pipe, &mut tokio::io::sink()).await });
        }
        self.finish()
    }

    /// Reads a file as it grows, up to the length that it had when its writer exited. Fails if
    /// the file grows past `max_bytes`, since only stopping the writer keeps it from filling the disk.
    pub(super) async fn follow(
        &mut self,
        spool: File,
        max_bytes: u64,
        exited: &CancellationToken,
    ) -> io::Result<()> {
        let (mut buffer, mut read, mut end) = (Vec::new(), 0, None);
        while end.is_none_or(|end| read < end) {
            if end.is_none() {
                let (has_exited, size) = (exited.is_cancelled(), spool.metadata()?.len());
                if size > max_bytes {
                    self.finish()?;
                    let message = format!("it printed more than {max_bytes} bytes");
                    return Err(io::Error::new(io::ErrorKind::FileTooLarge, message));
                }
                end = has_exited.then_some(size);
            }
            let length = Read::take(&spool, CHUNK_BYTES).read_to_end(&mut buffer)?;
            read += length as u64;
            self.accept(&mut buffer)?;
            match length {
                0 if end.is_some() => break,
                0 => _ = exited.run_until_cancelled(tokio::time::sleep(POLL_INTERVAL)).await,
                _ => tokio::task::yield_now().await,
            }
        }
        tokio::spawn(discard_later_output(spool));
        self.finish()
    }

    fn finish(&mut self) -> io::Result<()> {
        let rest = self.redactor.finish();
        self.keep(&rest)?;
        self.file.as_mut().map_or(Ok(()), OutputLog::finish)
    }

    fn accept(&mut self, buffer: &mut Vec<u8>) -> io::Result<()> {
        let redacted = self.redactor.push(buffer);
        self.keep(&redacted)?;
        buffer.clear();
        Ok(())
    }

    fn keep(&mut self, bytes: &[u8]) -> io::Result<()> {
        if let Some(file) = &mut self.file {
            file.write(bytes)?;
        }
        (self.listener)(bytes);
        let (head, tail) =
            bytes.split_at(bytes.len().min(KEPT_OUTPUT_BYTES_PER_END - self.head.len()));
        self.head.extend(head);
        self.tail.extend(tail);
        let excess = self.tail.len().saturating_sub(KEPT_OUTPUT_BYTES_PER_END);
        self.tail.drain(..excess);
        self.cut_bytes += excess as u64;
        Ok(())
    }
}

/// Keeps the spool empty for as long as a background process can write to it.
async fn discard_later_output(spool: File) {
    while matches!(spool.try_lock(), Err(TryLockError::WouldBlock)) && spool.set_len(0).is_ok() {
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}
