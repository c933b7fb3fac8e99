//! Streams a command's output to a file, keeping only its head and tail in memory.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt};
use tokio_util::sync::CancellationToken;

use crate::model::{Redactor, StreamRedactor};

const HALF_KEPT: usize = 512 * 1024;
/// For a `>(tee log)` that writes just after its shell has exited.
const LINGER: Duration = Duration::from_millis(100);

const POLL: Duration = Duration::from_millis(20);
const CHUNK: u64 = 64 * 1024;

type Listener = Box<dyn Fn(&[u8]) + Send + Sync>;

pub(crate) struct Capture {
    log: Option<PathBuf>,
    file: Option<File>,
    redactor: StreamRedactor,
    listener: Listener,
    head: Vec<u8>,
    tail: VecDeque<u8>,
    cut: u64,
}

impl Capture {
    pub fn new(log: PathBuf, redactor: StreamRedactor, listener: Listener) -> Self {
        Self { log: Some(log), redactor, listener, ..Self::unrecorded(Box::new(|_| {})) }
    }

    /// For the engine's own programs, whose output is data.
    pub fn unrecorded(listener: Listener) -> Self {
        let (log, file, head, tail, cut) = Default::default();
        Self { log, file, redactor: Redactor::default().stream(), listener, head, tail, cut }
    }

    /// Not before, because a command that waits for its turn must hold no file open.
    pub(super) fn open(&mut self) -> io::Result<()> {
        self.file = self.log.as_ref().map(File::create).transpose()?;
        Ok(())
    }

    pub fn is_cut(&self) -> bool {
        self.cut > 0
    }

    /// Trimmed, with bad UTF-8 replaced. `whole` says where a cut output can be read.
    pub fn into_text(mut self, whole: Option<&str>) -> String {
        let mut tail = &*self.tail.make_contiguous();
        if self.cut > 0 {
            // The cut must not leave half a character on either side.
            let is_continuation = |byte: &&u8| **byte & 0xC0 == 0x80;
            tail = &tail[tail.iter().take(3).take_while(is_continuation).count()..];
            let broken = self.head.utf8_chunks().last().map_or(0, |chunk| chunk.invalid().len());
            self.head.truncate(self.head.len() - broken);
            let whole = whole.map(|file| format!("; all of it is in {file}")).unwrap_or_default();
            self.head.extend(format!("\n[... {} bytes cut{whole} ...]\n", self.cut).bytes());
        }
        self.head.extend(tail);
        String::from_utf8_lossy(&self.head).trim().to_owned()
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
            tokio::time::sleep(LINGER).await;
        });
        let is_open = loop {
            tokio::select! {
                            biased;
                            () = &mut lingered => break true,
                            read = pipe.read_buf(&mut buffer) => match read? {
                                0 => break false,
                                _ => {
            self.accept(&mut buffer)?;
            // Only now, because most commands say little, and a thousand may run at once.
            buffer.reserve(CHUNK as usize);
            }
            },
                        }
        };
        if is_open {
            // On a busy machine, some of the shell's own output may still be in the pipe.
            let waiting = rustix::io::ioctl_fionread(&pipe)?;
            (&mut pipe).take(waiting).read_to_end(&mut buffer).await?;
            self.accept(&mut buffer)?;
            // A daemon would die of SIGPIPE if nobody read what it writes.
            tokio::spawn(async move { tokio::io::copy(&mut pipe, &mut tokio::io::sink()).await });
        }
        let rest = self.redactor.finish();
        self.keep(&rest)
    }

    /// Reads a file as it grows, up to the length that it had when its writer exited.
    pub(super) async fn follow(
        &mut self,
        spool: File,
        exited: &CancellationToken,
    ) -> io::Result<()> {
        let (mut buffer, mut read, mut end) = (Vec::new(), 0, None);
        while end.is_none_or(|end| read < end) {
            if end.is_none() && exited.is_cancelled() {
                end = Some(spool.metadata()?.len());
            }
            let length = Read::take(&spool, CHUNK).read_to_end(&mut buffer)?;
            read += length as u64;
            self.accept(&mut buffer)?;
            match length {
                0 if end.is_some() => break,
                0 => _ = exited.run_until_cancelled(tokio::time::sleep(POLL)).await,
                _ => tokio::task::yield_now().await,
            }
        }
        let rest = self.redactor.finish();
        self.keep(&rest)
    }

    fn accept(&mut self, buffer: &mut Vec<u8>) -> io::Result<()> {
        let clean = self.redactor.push(buffer);
        self.keep(&clean)?;
        buffer.clear();
        Ok(())
    }

    fn keep(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.file.iter_mut().try_for_each(|file| file.write_all(bytes))?;
        (self.listener)(bytes);
        let (head, tail) = bytes.split_at(bytes.len().min(HALF_KEPT - self.head.len()));
        self.head.extend(head);
        self.tail.extend(tail);
        let excess = self.tail.len().saturating_sub(HALF_KEPT);
        self.tail.drain(..excess);
        self.cut += excess as u64;
        Ok(())
    }
}
