//! `read-file` and `write-file`, and what the other file tools share with them.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};

use async_trait::async_trait;
use serde::Deserialize;
use serde_json::Value;

use super::masks::hides_values;
use super::{CallFailure, Folder, ToolEntry, ToolRunner, ToolRuntime, arguments, parameters};
use crate::model::{ToolSpec, text};

pub(super) const PATH: (&str, &str, &str) = ("path", "string", "Relative to the working folder");
/// The size of the head and of the tail of [`BoundedLines`]. A model is never shown more.
const KEPT_BYTES_PER_END: usize = 64 * 1024;
const MAX_LINE_BYTES: u64 = 16 * 1024 * 1024;
const MAX_EDITED_BYTES: u64 = 64 * 1024 * 1024;

/// A tool that runs on a thread of its own, so that several calls can read at once.
pub(super) struct BlockingTool(pub fn(&Folder, Value) -> Result<String, CallFailure>);

#[async_trait]
impl ToolRunner for BlockingTool {
    async fn run(
        &self,
        arguments: Value,
        runtime: &ToolRuntime,
        _: &str,
    ) -> Result<String, CallFailure> {
        let (work, folder) = (self.0, runtime.folder.clone());
        let done = tokio::task::spawn_blocking(move || work(&folder, arguments)).await;
        done.map_err(|_| "The tool crashed.")?
    }
}

/// Collects any number of lines, but keeps only the first and the last ones.
#[derive(Default)]
pub(super) struct BoundedLines {
    head: String,
    tail: VecDeque<String>,
    tail_bytes: usize,
    cut: usize,
}

impl BoundedLines {
    pub fn push(&mut self, line: String) {
        if self.head.len() < KEPT_BYTES_PER_END {
            self.head.extend([&line, "\n"]);
            return;
        }
        self.tail_bytes += line.len();
        self.tail.push_back(line);
        while let Some(first) =
            self.tail.front().filter(|it| self.tail_bytes - it.len() > KEPT_BYTES_PER_END)
        {
            (self.tail_bytes, self.cut) = (self.tail_bytes - first.len(), self.cut + 1);
            self.tail.pop_front();
        }
    }

    pub fn into_text_or(self, if_none: impl Into<String>) -> String {
        let mark = (self.cut > 0).then(|| format!("[... {} lines cut ...]", self.cut));
        match self.head.strip_suffix('\n') {
            Some(head) => [head.to_owned()]
                .into_iter()
                .chain(mark)
                .chain(self.tail)
                .collect::<Vec<_>>()
                .join("\n"),
            None => if_none.into(),
        }
    }
}

/// Opens only a regular file, because opening a pipe could block forever.
fn open(real: &Path, name: &str) -> Result<File, String> {
    match fs::metadata(real) {
        Ok(it) if it.is_dir() => {
            Err(format!("`{name}` is a folder. `list-files` shows what is in it."))
        }
        Ok(it) if !it.is_file() => Err(format!("`{name}` is not a regular file.")),
        _ => File::open(real).map_err(|error| format!("Cannot read `{name}`: {error}.")),
    }
}

pub(super) fn read_whole(real: &Path, name: &str) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    let read = open(real, name)?.take(MAX_EDITED_BYTES + 1).read_to_end(&mut bytes);
    match read.map_err(|error| format!("Cannot read `{name}`: {error}."))? as u64 {
        ..=MAX_EDITED_BYTES => Ok(bytes),
        _ => Err(format!("`{name}` is larger than {} MiB.", MAX_EDITED_BYTES >> 20)),
    }
}

/// The lock to hold from reading a file to replacing it. Parallel branches that edit one file would
/// otherwise share a temporary file, or undo each other's change.
pub(super) fn lock_writes() -> MutexGuard<'static, ()> {
    static WRITING: Mutex<()> = Mutex::new(());
    WRITING.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Replaces a file atomically. The new content is on disk before the log says so.
pub(super) fn replace(real: &Path, name: &str, content: &[u8]) -> Result<(), String> {
    let old = fs::metadata(real).ok();
    let (Some(parent), true) = (real.parent(), old.as_ref().is_none_or(fs::Metadata::is_file))
    else {
        return Err(format!("`{name}` is not a regular file."));
    };
    if old.as_ref().is_some_and(|old| old.permissions().readonly()) {
        return Err(format!("`{name}` is read-only."));
    }
    // Use the same name each time, so that repeating the call after a crash removes the leftover.
    let hash = blake3::hash(real.as_os_str().as_encoded_bytes()).to_hex();
    let temporary = parent.join(format!(".orchestra-{}", &hash[..12]));
    let write = || -> io::Result<()> {
        fs::create_dir_all(parent)?;
        let _ = fs::remove_file(&temporary);
        let mut file = File::create_new(&temporary)?;
        if let Some(old) = &old {
            use std::os::unix::fs::MetadataExt;
            // Only root can give a file away, and only root needs to.
            let _ = std::os::unix::fs::fchown(&file, Some(old.uid()), Some(old.gid()));
            file.set_permissions(old.permissions())?;
        }
        file.write_all(content)?;
        file.sync_all()?;
        fs::rename(&temporary, real)?;
        // Not every file system can sync a folder.
        let _ = File::open(parent).and_then(|folder| folder.sync_all());
        Ok(())
    };
    write().map_err(|error| {
        let _ = fs::remove_file(&temporary);
        format!("Cannot write `{name}`: {error}.")
    })
}

pub(super) fn read_file() -> ToolEntry {
    let description = "Read a text file. Each line comes after its number and a tab, which are not \
        part of the file. Read a long file in parts.";
    let properties = [
        PATH,
        ("offset", "integer", "The first line to read, counted from 1"),
        ("limit", "integer", "How many lines to read"),
    ];
    let spec = ToolSpec::new("read-file", description, parameters(&properties, 1));
    ToolEntry::new(spec.read_only(), BlockingTool(read))
}

fn read(folder: &Folder, input: Value) -> Result<String, CallFailure> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Arguments {
        path: String,
        offset: Option<usize>,
        limit: Option<usize>,
    }
    let Arguments { path, offset, limit } = arguments(input)?;
    let first = offset.unwrap_or(1).max(1);
    let end = first.saturating_add(limit.filter(|&limit| limit > 0).unwrap_or(usize::MAX));
    let real = folder.resolve(&path)?;
    let mut reader: Box<dyn BufRead> = match hides_values(&real) || hides_values(path.as_ref()) {
        true => Box::new(io::Cursor::new(folder.read_masked(&real, &path)?)),
        false => Box::new(BufReader::new(open(&real, &path)?)),
    };
    let (mut lines, mut line, mut count) = (BoundedLines::default(), Vec::new(), 0);
    loop {
        line.clear();
        let read = reader.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line);
        match read.map_err(|error| format!("Cannot read `{path}`: {error}."))? {
            0 => break,
            _ if folder.cancel.is_cancelled() => return Err(CallFailure::Cancelled),
            _ if line.contains(&0) => return Err(format!("`{path}` is not a text file.").into()),
            _ => count += 1,
        }
        if count == end {
            lines.push(format!("[The file continues. Read more with offset {end}.]"));
            break;
        } else if count >= first {
            let line = String::from_utf8_lossy(&line);
            lines.push(format!("{count}\t{}", line.trim_end_matches(['\r', '\n'])));
        }
    }
    Ok(lines.into_text_or(format!("`{path}` has {}.", text::count(count, "line"))))
}

pub(super) fn write_file() -> ToolEntry {
    let description = "Create a file, with any folders that it needs, or replace one whole. To \
        change part of a file, use `edit-file`.";
    let properties = [PATH, ("content", "string", "All that the file is to hold")];
    let spec = ToolSpec::new("write-file", description, parameters(&properties, 2));
    ToolEntry { writes_its_path: true, ..ToolEntry::new(spec, BlockingTool(write)) }
}

fn write(folder: &Folder, input: Value) -> Result<String, CallFailure> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Arguments {
        path: String,
        content: String,
    }
    let Arguments { path, content } = arguments(input)?;
    let (real, _guard) = (folder.resolve_for_writing(&path)?, lock_writes());
    let note = folder.write_unmasked(&real, &path, content.as_bytes())?;
    Ok(format!("Wrote {} to {path}.{note}", text::count(content.lines().count(), "line")))
}
