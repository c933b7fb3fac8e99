//! Searches commits and staged files for secrets, as streams, so that their size does not matter.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use super::{Error, Git, Result};
use crate::model::{Redactor, Secret, SecretCounts, SecretSearch};

/// Git LFS never writes a larger pointer.
const MAX_POINTER_BYTES: usize = 1024;
const SUBMODULE_MODE: &str = "160000";

/// One file that a commit, or the index, adds or changes.
pub(super) struct Change {
    /// Empty for the index.
    pub commit: String,
    pub path: String,
    pub is_new_name: bool,
    blob: Option<String>,
    /// The file's version in each parent that has it.
    earlier_blobs: Vec<String>,
}

/// Reads git's `--raw -z` format, in which each commit's id comes before its files.
pub(super) fn parse_changes(fields: Vec<String>) -> Vec<Change> {
    let (mut changes, mut commit, mut fields) = (Vec::new(), String::new(), fields.into_iter());
    while let Some(field) = fields.next() {
        let words: Vec<_> = field.trim_start_matches(':').split(' ').collect();
        let [versions @ .., status] = &words[..] else { continue };
        if versions.is_empty() {
            commit.clone_from(&field);
            continue;
        }
        // Outside a merge, a renamed file has its old name first.
        let skipped = usize::from(!field.starts_with("::") && status.starts_with(['R', 'C']));
        let Some(path) = fields.nth(skipped) else { break };
        let (modes, ids) = versions.split_at(versions.len() / 2);
        let mut blobs = modes.iter().zip(ids).map(|(mode, id)| {
            (*mode != SUBMODULE_MODE && id.contains(|c| c != '0')).then(|| (*id).to_owned())
        });
        let blob = blobs.next_back().flatten();
        let (is_new_name, earlier_blobs) =
            (status.starts_with(['A', 'R', 'C']), blobs.flatten().collect());
        changes.push(Change { commit: commit.clone(), path, is_new_name, blob, earlier_blobs });
    }
    changes
}

impl Git {
    /// The changes that add a secret, each with the secret. A file that only keeps one does not.
    pub(super) async fn added_secrets<'a>(
        &self,
        changes: &'a [Change],
        redactor: &Redactor,
    ) -> Result<Vec<(&'a Change, Secret)>> {
        let blobs = changes.iter().flat_map(|change| &change.blob).collect();
        let now = self.secrets_in_objects(blobs, redactor).await?;
        let counts_in = |change: &Change| now.get(change.blob.as_ref()?);
        let mut earlier_blobs = Vec::new();
        for change in changes.iter().filter(|change| counts_in(change).is_some()) {
            earlier_blobs.extend(&change.earlier_blobs);
        }
        let before = self.secrets_in_objects(earlier_blobs, redactor).await?;
        let (mut added, mut search) = (Vec::new(), redactor.search());
        for change in changes {
            if change.is_new_name {
                search.push(change.path.as_bytes());
            }
            let mut secrets: Vec<_> = search.finish().into_keys().collect();
            for (secret, count) in counts_in(change).into_iter().flatten() {
                let earlier =
                    change.earlier_blobs.iter().filter_map(|it| before.get(it)?.get(secret));
                if *count > earlier.sum::<usize>() {
                    secrets.push(secret.clone());
                }
            }
            added.extend(secrets.into_iter().next().map(|secret| (change, secret)));
        }
        Ok(added)
    }

    /// The secrets in each of these objects that has any. A Git LFS pointer stands for its content.
    pub(super) async fn secrets_in_objects(
        &self,
        ids: Vec<&String>,
        redactor: &Redactor,
    ) -> Result<BTreeMap<String, SecretCounts>> {
        let ids: BTreeSet<_> = ids.into_iter().map(|id| format!("{id}\n")).collect();
        if ids.is_empty() {
            return Ok(BTreeMap::new());
        }
        let reader = Arc::new(Mutex::new(BatchReader::new(redactor)));
        let (input, listening): (String, _) = (ids.into_iter().collect(), reader.clone());
        let read = move |bytes: &[u8]| {
            listening.lock().unwrap_or_else(PoisonError::into_inner).read(bytes);
        };
        let output = self.call("cat-file --batch --buffer").input(&input).stream(read).await?;
        if output.code != 0 {
            return Err(output.to_error());
        }
        let (mut found, pointers) = {
            let mut reader = reader.lock().unwrap_or_else(PoisonError::into_inner);
            (std::mem::take(&mut reader.found), std::mem::take(&mut reader.pointers))
        };
        if !pointers.is_empty() {
            let folder = self.lfs_objects().await?;
            for (id, hash) in pointers {
                let path = folder.join(&hash[..2]).join(&hash[2..4]).join(&hash);
                let counts = secrets_in_file(path, redactor).await?;
                if !counts.is_empty() {
                    found.insert(id, counts);
                }
            }
        }
        Ok(found)
    }

    async fn lfs_objects(&self) -> Result<PathBuf> {
        let common = self.call("rev-parse --git-common-dir").text().await?;
        let storage = self.call("config --get --type=path lfs.storage").optional_text().await?;
        Ok(self.cwd.join(common).join(storage.as_deref().unwrap_or("lfs")).join("objects"))
    }

    /// Those of the values that occur in a file of `commit`, in the repository that holds `folder`.
    /// If git cannot tell, there are none, so that the values stay secrets.
    pub async fn tracked_values<'a>(
        &self,
        folder: &Path,
        commit: &str,
        mut values: Vec<&'a str>,
    ) -> Vec<&'a str> {
        // Git would take each line for a pattern of its own.
        values.retain(|value| !value.is_empty() && !value.contains(['\n', '\0']));
        if values.is_empty() || commit.is_empty() {
            return Vec::new();
        }
        let git = self.at(folder).with("GIT_NO_LAZY_FETCH", "1").with("LC_ALL", "C");
        let patterns = values.join("\n");
        let grep = git.call("grep -F -o -h -I --no-color --no-recurse-submodules -f -");
        let output = grep.args([commit, "--", ":/"]).input(&patterns).output().await;
        let matches = output.map(|it| it.stdout).unwrap_or_default();
        let matches: BTreeSet<_> = matches.lines().collect();
        values.retain(|value| matches.iter().any(|line| line.contains(value)));
        values
    }
}

/// The secrets in a regular file of any size and encoding. Anything else has none.
pub(super) async fn secrets_in_file(path: PathBuf, redactor: &Redactor) -> Result<SecretCounts> {
    if !redactor.has_strict_secrets() || !path.symlink_metadata().is_ok_and(|it| it.is_file()) {
        return Ok(SecretCounts::new());
    }
    let (mut search, opened) = (redactor.search(), File::open(&path));
    let read = tokio::task::spawn_blocking(move || -> io::Result<SecretCounts> {
        let (mut file, mut buffer) = (opened?, vec![0; 256 * 1024]);
        loop {
            match file.read(&mut buffer)? {
                0 => return Ok(search.finish()),
                length => search.push(&buffer[..length]),
            }
        }
    });
    read.await.map_err(io::Error::other).flatten().map_err(Error::at(&path))
}

/// Searches the output of `git cat-file --batch`, where each object follows a line with its size.
struct BatchReader {
    search: SecretSearch,
    header: Vec<u8>,
    /// The id of the current object, and how many of its bytes are to come.
    object: Option<(String, usize)>,
    /// The first bytes of the current object.
    start: Vec<u8>,
    found: BTreeMap<String, SecretCounts>,
    /// Each LFS pointer's id, with the hash of its content.
    pointers: Vec<(String, String)>,
}

impl BatchReader {
    fn new(redactor: &Redactor) -> Self {
        let (header, object, start, found, pointers) = Default::default();
        Self { search: redactor.search(), header, object, start, found, pointers }
    }

    fn read(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let used = match self.object.take() {
                None => self.read_header(bytes),
                Some((id, remaining)) => self.read_object(id, remaining, bytes),
            };
            bytes = &bytes[used..];
        }
    }

    fn read_header(&mut self, bytes: &[u8]) -> usize {
        let Some(end) = memchr::memchr(b'\n', bytes) else {
            self.header.extend_from_slice(bytes);
            return bytes.len();
        };
        self.header.extend_from_slice(&bytes[..end]);
        // A missing object has no size, and cannot be pushed either.
        if let [id, _, size] =
            String::from_utf8_lossy(&self.header).split(' ').collect::<Vec<_>>()[..]
            && let Ok(size) = size.parse::<usize>()
        {
            // A line break follows the object.
            self.object = Some((id.to_owned(), size + 1));
        }
        self.header.clear();
        end + 1
    }

    fn read_object(&mut self, id: String, remaining: usize, bytes: &[u8]) -> usize {
        let part = &bytes[..remaining.min(bytes.len())];
        self.search.push(part);
        self.start.extend_from_slice(&part[..part.len().min(MAX_POINTER_BYTES - self.start.len())]);
        if part.len() < remaining {
            self.object = Some((id, remaining - part.len()));
            return part.len();
        }
        if let Some(hash) = lfs_hash(&std::mem::take(&mut self.start)) {
            self.pointers.push((id.clone(), hash));
        }
        let counts = self.search.finish();
        if !counts.is_empty() {
            self.found.insert(id, counts);
        }
        part.len()
    }
}

fn lfs_hash(blob: &[u8]) -> Option<String> {
    let pointer = std::str::from_utf8(blob.strip_prefix(b"version https://")?).ok()?;
    let hash = pointer.lines().find_map(|line| line.strip_prefix("oid sha256:"))?;
    (hash.len() == 64 && hash.bytes().all(|it| it.is_ascii_hexdigit())).then(|| hash.to_owned())
}
