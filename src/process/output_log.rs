//! The file that holds a command's output, with limits so that a runaway command cannot fill the disk.

use std::collections::{HashSet, VecDeque};
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use crate::model::text::KEPT_OUTPUT_BYTES_PER_END;
use crate::store::create_file;

const LIMIT_VARIABLE: &str = "ORCHESTRA_MAX_OUTPUT_BYTES";
const DEFAULT_MAX_LOG_BYTES: u64 = 2_500_000_000;
/// The start of every log is kept, however much the run has written.
const GUARANTEED_BYTES: u64 = 1024 * 1024;
/// A run's logs together may be this many times the size of the largest.
const FULL_LOGS_PER_RUN: u64 = 4;
/// Each time a log has grown by this much, the disk must have room for that several times over.
const DISK_CHECK_BYTES: u64 = 64 * 1024 * 1024;
const MIN_FREE_BYTES: u64 = 4 * DISK_CHECK_BYTES;

/// The limits on a run's logs, and how much of them is used.
pub(super) struct LogQuota {
    pub max_log_bytes: u64,
    /// The bytes beyond [`GUARANTEED_BYTES`] in all logs. `None` until some log grows that large.
    used: Mutex<Option<u64>>,
}

impl LogQuota {
    pub fn from_environment() -> Self {
        let limit = std::env::var(LIMIT_VARIABLE).ok().and_then(|it| it.trim().parse().ok());
        let max_log_bytes = u64::max(limit.unwrap_or(DEFAULT_MAX_LOG_BYTES), GUARANTEED_BYTES);
        Self { max_log_bytes, used: Mutex::new(None) }
    }

    /// Reserves room for more of the log at `path`. Returns false if the run has none left.
    fn reserve(&self, bytes: u64, path: &Path) -> bool {
        let limit = self.max_log_bytes.saturating_mul(FULL_LOGS_PER_RUN);
        let mut used = self.used.lock().unwrap_or_else(PoisonError::into_inner);
        // The count misses earlier processes' logs, and includes logs that have been removed.
        let before = match *used {
            Some(counted) if counted + bytes <= limit => counted,
            _ => path.ancestors().nth(2).map_or(0, measure_logs),
        };
        *used = Some(before + bytes);
        before + bytes <= limit
    }
}

/// Adds up what the logs in a run's stage folders hold beyond their guaranteed start.
fn measure_logs(run_folder: &Path) -> u64 {
    let entries = |folder: &Path| folder.read_dir().into_iter().flatten().flatten();
    let (mut seen, mut total) = (HashSet::new(), 0);
    for file in entries(run_folder).flat_map(|stage| entries(&stage.path())) {
        // A long log has two names.
        if file.path().extension().is_some_and(|it| it == "log" || it == "err")
            && let Ok(metadata) = file.metadata()
            && seen.insert(metadata.ino())
        {
            total += metadata.len().saturating_sub(GUARANTEED_BYTES);
        }
    }
    total
}

/// A log that keeps the start and the end of an output that is too long.
pub(super) struct OutputLog {
    path: PathBuf,
    file: File,
    quota: Arc<LogQuota>,
    written: u64,
    /// The number of bytes that came after the cut, and the last of them.
    overflow: u64,
    tail: VecDeque<u8>,
}

impl OutputLog {
    /// `path` is in a stage folder of the run.
    pub fn create(path: &Path, quota: Arc<LogQuota>) -> io::Result<Self> {
        let (path, file) = (path.to_owned(), create_file(path)?);
        Ok(Self { path, file, quota, written: 0, overflow: 0, tail: VecDeque::new() })
    }

    /// Whether some of the output is in neither part of the file.
    pub fn is_cut(&self) -> bool {
        self.overflow > KEPT_OUTPUT_BYTES_PER_END as u64
    }

    pub fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        let length = bytes.len() as u64;
        if self.overflow == 0 && self.has_room_for(length) {
            self.written += length;
            return self.file.write_all(bytes);
        }
        let was_cut = self.is_cut();
        self.overflow += length;
        self.tail.extend(bytes);
        let excess = self.tail.len().saturating_sub(KEPT_OUTPUT_BYTES_PER_END);
        self.tail.drain(..excess);
        if self.is_cut() && !was_cut {
            // Say so at once, for someone who follows the file, and in case of a crash.
            self.file.write_all(b"\n[... the output is too long, and is cut here ...]\n")?;
        }
        Ok(())
    }

    /// Writes the end of the output, if it was held back.
    pub fn finish(&mut self) -> io::Result<()> {
        if self.is_cut() {
            let cut = self.overflow - self.tail.len() as u64;
            writeln!(self.file, "[... {cut} bytes cut ...]")?;
        }
        self.file.write_all(self.tail.make_contiguous())
    }

    fn has_room_for(&self, length: u64) -> bool {
        let end = self.written + length;
        if end <= GUARANTEED_BYTES {
            return true;
        }
        let is_check_due = end / DISK_CHECK_BYTES > self.written / DISK_CHECK_BYTES;
        let is_disk_low = is_check_due
            && rustix::fs::fstatvfs(&self.file)
                .is_ok_and(|disk| disk.f_bavail.saturating_mul(disk.f_frsize) < MIN_FREE_BYTES);
        end <= self.quota.max_log_bytes && !is_disk_low && self.quota.reserve(length, &self.path)
    }
}
