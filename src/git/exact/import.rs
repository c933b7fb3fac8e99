//! Stores the changed files with one `git fast-import`, which applies no filter and needs no index.

use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use super::contents::{METADATA_FILE, git_mode};
use super::in_background;
use super::stat_cache::{CachedFile, FileStat, StatCache};
use crate::git::entries::quote;
use crate::git::worktree::Worktree;
use crate::git::{Error, Result};

/// A larger file is streamed instead of being read into memory.
const MAX_BUFFERED_BYTES: u64 = 16 << 20;
/// A pack needs fewer syncs than loose objects do, but each one slows every later git command.
const MAX_SMALL_PACKS: u32 = 100;
const COMMAND: &str =
    "fast-import --quiet --done --force --date-format=now --depth=0 --big-file-threshold=16m";
/// Git never checks these files out, so names that Windows or macOS would misread do no harm.
const SETTINGS: [(&str, &str); 4] = [
    ("pack.compression", "1"),
    ("core.ignoreCase", "false"),
    ("core.protectNTFS", "false"),
    ("core.protectHFS", "false"),
];

#[derive(Default)]
pub(super) struct Changes {
    files: CommitChanges,
    ignored: CommitChanges,
    pub has_new_metadata: bool,
}

#[derive(Default)]
pub(super) struct CommitChanges {
    pub saved: Vec<PathBuf>,
    pub removed: Vec<PathBuf>,
}

impl CommitChanges {
    fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.saved.iter().chain(&self.removed)
    }
}

impl Changes {
    pub fn of(&mut self, is_ignored: bool) -> &mut CommitChanges {
        if is_ignored { &mut self.ignored } else { &mut self.files }
    }

    pub fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.files.paths().chain(self.ignored.paths())
    }
}

/// One commit for git to make.
struct NewCommit {
    ref_name: String,
    parent: Option<String>,
    changes: CommitChanges,
    metadata: Option<Vec<u8>>,
}

impl Worktree {
    /// Commits the changes, and returns the cache with the new commits in it.
    pub(super) async fn import(&self, mut cache: StatCache, changes: Changes) -> Result<StatCache> {
        let Changes { files, ignored, has_new_metadata } = changes;
        let is_first = self.repo.has_exact_snapshots && cache.commit.is_none();
        let saves_files = is_first || files.paths().next().is_some();
        let saves_ignored = has_new_metadata || ignored.paths().next().is_some();
        let mut commits = Vec::new();
        if saves_files {
            let (ref_name, parent) = (self.snapshot_ref(), cache.commit.clone());
            commits.push(NewCommit { ref_name, parent, changes: files, metadata: None });
        }
        if saves_ignored {
            commits.push(NewCommit {
                ref_name: format!("{}-ignored", self.snapshot_ref()),
                parent: cache.ignored_commit.clone(),
                changes: ignored,
                metadata: has_new_metadata.then(|| cache.metadata.encode()),
            });
        }
        if commits.is_empty() {
            return Ok(cache);
        }

        cache.imports += 1;
        let unpack_limit = if cache.imports > MAX_SMALL_PACKS { "100" } else { "0" };
        let (reader, writer) = io::pipe().map_err(Error::at(&self.path))?;
        let root = self.path.clone();
        let write = in_background(move || {
            let mut stream = BufWriter::with_capacity(64 << 10, writer);
            write_commits(&mut stream, &root, &commits, &mut cache).map(|()| cache)
        });
        let run = async {
            // The reader is closed when git ends, so that the writer cannot block for ever.
            let reader = reader;
            let input = PathBuf::from(format!("/dev/fd/{}", reader.as_raw_fd()));
            let import = self.shared.call(COMMAND).set(SETTINGS).input_file(&input);
            import.set([("fastimport.unpackLimit", unpack_limit)]).text().await
        };
        let (written, output) = tokio::join!(write, run);
        let output = output?;
        let mut cache = written?.map_err(Error::at(&self.path))?;

        let mut lines = output.lines();
        if saves_files {
            cache.tree = read_answers(&mut lines, &mut cache.commit)?;
        }
        if saves_ignored {
            read_answers(&mut lines, &mut cache.ignored_commit)?;
        }
        Ok(cache)
    }
}

/// Reads git's answers about one commit, and returns its tree. The commit replaces its `parent`
/// unless their trees are the same.
fn read_answers<'a>(
    lines: &mut impl Iterator<Item = &'a str>,
    parent: &mut Option<String>,
) -> Result<String> {
    let mut next_id = || {
        let id = lines.next().and_then(|line| line.split_whitespace().next_back());
        id.map(str::to_owned).ok_or_else(|| Error::new("git fast-import named no commit"))
    };
    let (commit, tree) = (next_id()?, next_id()?);
    if parent.is_none() || next_id()? != tree {
        *parent = Some(commit);
    }
    Ok(tree)
}

fn write_commits(
    stream: &mut impl Write,
    root: &Path,
    commits: &[NewCommit],
    cache: &mut StatCache,
) -> io::Result<()> {
    for NewCommit { ref_name, parent, changes, metadata } in commits {
        writeln!(stream, "commit {ref_name}\nmark :1")?;
        writeln!(stream, "committer Orchestra <orchestra@localhost> now")?;
        // Git fails if two imports make the same pack at once, as those of two new trees could.
        let message = format!("Snapshot {:016x}\n", fastrand::u64(..));
        write!(stream, "data {}\n{message}", message.len())?;
        if let Some(parent) = parent {
            writeln!(stream, "from {parent}")?;
        }
        for path in &changes.removed {
            writeln!(stream, "D {}", quote(path))?;
        }
        for path in &changes.saved {
            if let Some(file) = cache.files.get_mut(path.as_os_str()) {
                write_file(stream, root, path, file)?;
            }
        }
        if let Some(bytes) = metadata {
            writeln!(stream, "M 100644 inline {METADATA_FILE}\ndata {}", bytes.len())?;
            stream.write_all(bytes)?;
        }
        writeln!(stream, "\nget-mark :1\nls :1 \"\"")?;
        if let Some(parent) = parent {
            writeln!(stream, "ls {parent} \"\"")?;
        }
    }
    writeln!(stream, "done")?;
    stream.flush()
}

/// A file that cannot be read any more is left as it was, and the next snapshot tries it again.
fn write_file(
    stream: &mut impl Write,
    root: &Path,
    path: &Path,
    file: &mut CachedFile,
) -> io::Result<()> {
    let (absolute, size, is_recent) = (root.join(path), file.stamp.size, file.stamp.is_recent());
    let header = format!("M {:o} inline {}\ndata", git_mode(file.mode), quote(path));
    if size <= MAX_BUFFERED_BYTES {
        if let Ok(bytes) = read_small_file(&absolute) {
            file.digest = is_recent.then(|| blake3::hash(&bytes));
            writeln!(stream, "{header} {}", bytes.len())?;
            stream.write_all(&bytes)?;
            return writeln!(stream);
        }
    } else if let Ok(source) = File::open(&absolute) {
        // Git expects the announced length even if the file shrinks. Its stamp then changes too.
        writeln!(stream, "{header} {size}")?;
        io::copy(&mut source.chain(io::repeat(0)).take(size), stream)?;
        writeln!(stream)?;
        if !is_recent {
            return Ok(());
        }
    }
    file.stamp = FileStat::default();
    Ok(())
}

/// The bytes of a file, or the target of a link.
pub(super) fn read_small_file(path: &Path) -> io::Result<Vec<u8>> {
    match path.symlink_metadata()?.file_type() {
        kind if kind.is_symlink() => Ok(path.read_link()?.into_os_string().into_vec()),
        kind if kind.is_file() => fs::read(path),
        _ => Err(io::ErrorKind::InvalidInput.into()),
    }
}
