//! Walks a folder, chooses the files that a snapshot holds, and finds those that have changed.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::fs::{self, DirEntry, File};
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::IgnoreRules;
use super::contents::{LINK_MODE, Metadata, git_mode};
use super::import::{Changes, read_small_file};
use super::restore::TEMPORARY_FILE;
use super::stat_cache::{CachedFile, FileStat, StatCache};
use crate::git::entries::is_behind_a_link;
use crate::git::snapshot::MAX_EMPTY_FOLDERS;

const MAX_IGNORED_FILE_BYTES: u64 = 10 << 20;
const MAX_IGNORED_BYTES: u64 = 100 << 20;
const MAX_IGNORED_FOLDER_ENTRIES: usize = 1000;
/// How much of a larger ignored folder is searched for `.env*` files, once.
const MAX_SEARCHED_ENTRIES: usize = 100_000;
/// What the smallest file counts as in a size limit, so that the limit bounds their number too.
const MIN_FILE_BYTES: u64 = 8 << 10;
/// Folders that a tool can make again, by their own name or by the name of a file in them.
const CACHE_NAMES: [&str; 2] = ["node_modules", "__pycache__"];
const CACHE_MARKERS: [&str; 2] = ["CACHEDIR.TAG", "pyvenv.cfg"];
/// What tools put in a virtual environment, apart from hidden files.
const VENV_ENTRIES: &str = "CACHEDIR.TAG pyvenv.cfg bin etc include lib lib64 man share";

/// Why a snapshot lacks a path.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::git) enum Omission {
    TooLarge,
    Unreadable,
    Refused,
}

impl Omission {
    pub fn describe(self) -> &'static str {
        match self {
            Self::TooLarge => "ignored and too large",
            Self::Unreadable => "unreadable",
            Self::Refused => "refused by git",
        }
    }
}

pub(in crate::git) struct Scan<'a> {
    root: &'a Path,
    cache: &'a mut StatCache,
    /// The paths that file tools have just written.
    written: &'a BTreeSet<PathBuf>,
    /// The walk stops once the files that are not ignored exceed this size.
    pub max_bytes: u64,
    /// Whether new ignored files are skipped if they are large or many.
    pub limits_ignored: bool,
    bytes: u64,
    metadata: Metadata,
    /// The ignored files that are new, and are saved only if there is room.
    candidates: Vec<(PathBuf, fs::Metadata)>,
    found: Findings,
}

#[derive(Default)]
pub(in crate::git) struct Findings {
    pub(super) changes: Changes,
    pub(super) empty: Vec<String>,
    pub omitted: BTreeMap<PathBuf, Omission>,
    pub is_too_large: bool,
}

/// What decides whether a new path is ignored.
struct Filter<'a> {
    rules: IgnoreRules,
    tracked: &'a BTreeSet<PathBuf>,
    /// `ORCHESTRA_HOME`, if it is inside the folder.
    home: Option<&'a Path>,
}

impl Filter<'_> {
    fn tracked_under<'p>(&'p self, folder: &'p Path) -> impl Iterator<Item = &'p PathBuf> {
        self.tracked.range(folder.to_owned()..).take_while(move |it| it.starts_with(folder))
    }
}

impl<'a> Scan<'a> {
    pub fn new(root: &'a Path, cache: &'a mut StatCache, written: &'a BTreeSet<PathBuf>) -> Self {
        let (bytes, metadata, candidates, found) = Default::default();
        let (max_bytes, limits_ignored) = (u64::MAX, true);
        Self { root, cache, written, max_bytes, limits_ignored, bytes, metadata, candidates, found }
    }

    /// Visits the whole folder, apart from Orchestra's `home`. `tracked` lists git's index.
    pub fn walk(&mut self, rules: IgnoreRules, tracked: &BTreeSet<PathBuf>, home: &Path) {
        let mut filter = Filter { rules, tracked, home: home.strip_prefix(self.root).ok() };
        self.visit_folder(&mut filter, Path::new(""), false);
        // A skipped folder may still hold files that must be saved.
        let unseen = self.cache.files.iter().filter(|(_, file)| !file.is_found);
        let unseen = unseen.map(|(path, _)| PathBuf::from(path)).chain(self.written.clone());
        for path in unseen.filter(|it| self.metadata.skips(it)).collect::<Vec<_>>() {
            self.visit_path(&path, !tracked.contains(&path));
        }
        for folder in self.metadata.skipped.clone() {
            for path in filter.tracked_under(&folder) {
                self.visit_path(path, false);
            }
        }
        self.choose_among_candidates();
    }

    /// Returns whether the folder holds anything but empty folders.
    fn visit_folder(&mut self, filter: &mut Filter, folder: &Path, is_ignored: bool) -> bool {
        let entries = fs::read_dir(self.root.join(folder)).and_then(Iterator::collect);
        let entries: Vec<DirEntry> = match entries {
            Ok(entries) => entries,
            Err(error) if error.kind() == ErrorKind::NotFound => return false,
            Err(_) => return self.skip(folder, (!is_ignored).then_some(Omission::Unreadable)),
        };
        let names: Vec<_> = entries.iter().map(DirEntry::file_name).collect();
        let is_root = folder.as_os_str().is_empty();
        let is_cache = is_one_of(folder.file_name().unwrap_or_default(), CACHE_NAMES)
            || (names.iter().any(|name| is_one_of(name, CACHE_MARKERS))
                && (is_ignored || !is_project_in_venv(&names)));
        if is_cache && !is_root && filter.tracked_under(folder).next().is_none() {
            return self.skip(folder, None);
        }
        let mut has_content = false;
        for (entry, name) in entries.iter().zip(names) {
            if self.bytes > self.max_bytes {
                break;
            }
            let path = folder.join(&name);
            has_content |= match entry.metadata() {
                _ if is_one_of(&name, [".git", TEMPORARY_FILE]) => true,
                _ if filter.home == Some(path.as_path()) => true,
                Err(error) if error.kind() == ErrorKind::NotFound => false,
                Err(_) => self.skip(&path, Some(Omission::Unreadable)),
                Ok(metadata) if is_refused_by_git(&name, &metadata) => {
                    self.skip(&path, Some(Omission::Refused))
                }
                Ok(metadata) if metadata.is_dir() => {
                    self.visit_subfolder(filter, &path, &metadata, is_ignored)
                }
                Ok(metadata) => {
                    self.visit_file(filter, path, metadata, is_ignored);
                    true
                }
            };
        }
        if !has_content && !is_root {
            self.found.empty.extend(folder.to_str().map(str::to_owned));
        }
        has_content
    }

    fn visit_subfolder(
        &mut self,
        filter: &mut Filter,
        folder: &Path,
        metadata: &fs::Metadata,
        is_in_ignored: bool,
    ) -> bool {
        let known = self.cache.folders.get(folder.as_os_str()).copied();
        let is_ignored = known.unwrap_or_else(|| {
            // A submodule is tracked as one entry.
            !filter.tracked.contains(folder)
                && (is_in_ignored || filter.rules.ignores(folder, true))
        });
        if known.is_none() {
            self.cache.folders.insert(folder.into(), is_ignored);
        }
        if metadata.mode() & 0o7777 != 0o755 {
            self.metadata.folder_modes.insert(folder.to_owned(), metadata.mode() & 0o7777);
        }
        if !is_ignored {
            self.bytes += MIN_FILE_BYTES;
        } else if self.cache.metadata.skipped.contains(folder) {
            return self.skip(folder, None);
        } else if self.limits_ignored
            && !is_in_ignored
            && let Some(env_files) = self.search_if_large(folder)
        {
            for path in env_files {
                self.visit_path(&path, !filter.tracked.contains(&path));
            }
            return self.skip(folder, Some(Omission::TooLarge));
        }
        self.visit_folder(filter, folder, is_ignored)
    }

    /// Returns the `.env*` files of an ignored folder that has too many entries to be saved.
    fn search_if_large(&self, folder: &Path) -> Option<Vec<PathBuf>> {
        let (mut waiting, mut env_files, mut count) = (vec![folder.to_owned()], Vec::new(), 0);
        while let Some(folder) = waiting.pop().filter(|_| count < MAX_SEARCHED_ENTRIES) {
            let absolute = self.root.join(&folder);
            if is_cache(&absolute) {
                continue;
            }
            for entry in absolute.read_dir().into_iter().flatten().flatten() {
                let path = folder.join(entry.file_name());
                count += 1;
                match entry.file_type() {
                    _ if path.ends_with(".git") => {}
                    Ok(kind) if kind.is_dir() => waiting.push(path),
                    _ if is_env_file(&path) => env_files.push(path),
                    _ => {}
                }
            }
        }
        (count > MAX_IGNORED_FOLDER_ENTRIES).then_some(env_files)
    }

    fn visit_file(
        &mut self,
        filter: &mut Filter,
        path: PathBuf,
        metadata: fs::Metadata,
        is_in_ignored: bool,
    ) {
        if self.visit_known(&path, &metadata) {
            return;
        }
        // An untracked `.env` stays out of diffs even if no pattern names it.
        let is_ignored = !filter.tracked.contains(&path)
            && (is_in_ignored || is_env_file(&path) || filter.rules.ignores(&path, false));
        if !is_ignored || self.is_always_kept(&path) {
            self.save(path, &metadata, is_ignored);
        } else if self.cache.metadata.skipped.contains(&path) {
            self.skip(&path, None);
        } else if self.limits_ignored {
            self.candidates.push((path, metadata));
        } else {
            self.save(path, &metadata, true);
        }
    }

    /// Visits one file, and saves it whatever its size. `is_ignored` applies if it is new.
    pub(super) fn visit_path(&mut self, path: &Path, is_ignored: bool) {
        let is_refused = |name: &OsStr| name.eq_ignore_ascii_case(".git");
        if !self.cache.files.get(path.as_os_str()).is_some_and(|it| it.is_found)
            && !path.iter().any(is_refused)
            && !is_behind_a_link(self.root, path)
        {
            match self.root.join(path).symlink_metadata() {
                Ok(metadata) if self.visit_known(path, &metadata) => {}
                Ok(metadata) => self.save(path.to_owned(), &metadata, is_ignored),
                Err(error) if error.kind() == ErrorKind::PermissionDenied => self.keep_stale(path),
                Err(_) => {}
            }
        }
    }

    /// Returns false if the last snapshot has no such file.
    fn visit_known(&mut self, path: &Path, metadata: &fs::Metadata) -> bool {
        let Some(file) = self.cache.files.get_mut(path.as_os_str()) else { return false };
        let (is_ignored, is_recent) =
            (file.is_ignored, file.digest.is_some() && file.stamp.is_recent());
        let has_digest = |digest: blake3::Hash| {
            read_small_file(&self.root.join(path)).is_ok_and(|it| blake3::hash(&it) == digest)
        };
        if file.stamp == FileStat::of(metadata) && file.digest.is_none_or(has_digest) {
            file.digest = file.digest.filter(|_| is_recent);
            file.is_found = true;
        } else if is_ignored
            && self.limits_ignored
            && metadata.len() > MAX_IGNORED_FILE_BYTES
            && !self.is_always_kept(path)
        {
            self.skip(path, Some(Omission::TooLarge));
        } else {
            self.save(path.to_owned(), metadata, is_ignored);
        }
        true
    }

    fn is_always_kept(&self, path: &Path) -> bool {
        is_env_file(path)
            || self.written.contains(path)
            || self.cache.metadata.written.contains(path)
    }

    /// Saves the smallest of the new ignored files, as far as the limits allow.
    fn choose_among_candidates(&mut self) {
        let mut candidates = std::mem::take(&mut self.candidates);
        candidates.sort_by(|(a, a_stat), (b, b_stat)| (a_stat.len(), a).cmp(&(b_stat.len(), b)));
        let kept = self.cache.files.values().filter(|it| it.is_ignored && it.is_found);
        let mut bytes: u64 = kept.map(|it| it.stamp.size.max(MIN_FILE_BYTES)).sum();
        for (path, metadata) in candidates {
            bytes = bytes.saturating_add(metadata.len().max(MIN_FILE_BYTES));
            if metadata.len() <= MAX_IGNORED_FILE_BYTES && bytes <= MAX_IGNORED_BYTES {
                self.save(path, &metadata, true);
            } else {
                self.skip(&path, Some(Omission::TooLarge));
            }
        }
    }

    /// Adds a new or changed file to the snapshot. Pipes, sockets and devices have nothing to save.
    fn save(&mut self, path: PathBuf, metadata: &fs::Metadata, is_ignored: bool) {
        let mode = if metadata.is_symlink() {
            LINK_MODE
        } else if !metadata.is_file() {
            return;
        } else if File::open(self.root.join(&path)).is_err() {
            self.skip(&path, Some(Omission::Unreadable));
            return;
        } else {
            metadata.mode()
        };
        if !is_ignored {
            self.bytes = self.bytes.saturating_add(metadata.len().max(MIN_FILE_BYTES));
        }
        let stamp = FileStat::of(metadata);
        let file = CachedFile { stamp, mode, is_ignored, digest: None, is_found: true };
        self.cache.files.insert(path.clone().into_os_string(), file);
        self.found.changes.of(is_ignored).saved.push(path);
    }

    /// Leaves a path out. Returns true, because its folder is not empty.
    fn skip(&mut self, path: &Path, warning: Option<Omission>) -> bool {
        self.keep_stale(path);
        self.metadata.skipped.insert(path.to_owned());
        self.found.omitted.extend(warning.map(|why| (path.to_owned(), why)));
        true
    }

    /// Keeps the last saved version of a file that cannot be saved now. Dropping it would look like
    /// a deletion, which a join would repeat.
    fn keep_stale(&mut self, path: &Path) {
        if let Some(file) = self.cache.files.get_mut(path.as_os_str()) {
            file.is_found = !self.root.join(path).symlink_metadata().is_ok_and(|it| it.is_dir());
        }
    }

    /// Brings the cache up to date, and returns what the snapshot must store.
    pub fn finish(self) -> Findings {
        let Self { cache, written, mut metadata, mut found, .. } = self;
        cache.files.retain(|path, file| {
            if !file.is_found {
                found.changes.of(file.is_ignored).removed.push(path.into());
            }
            std::mem::take(&mut file.is_found)
        });
        let mut has_new_modes = false;
        for path in found.changes.paths() {
            let mode = cache.files.get(path.as_os_str()).map(|file| file.mode);
            let mode = mode.filter(|&mode| mode != git_mode(mode));
            let earlier = match mode {
                Some(mode) => cache.metadata.file_modes.insert(path.clone(), mode),
                None => cache.metadata.file_modes.remove(path),
            };
            has_new_modes |= mode != earlier;
        }
        let file_modes = std::mem::take(&mut cache.metadata.file_modes);
        let is_kept =
            |path: &&PathBuf| cache.files.get(path.as_os_str()).is_some_and(|file| file.is_ignored);
        metadata.written = cache.metadata.written.union(written).filter(is_kept).cloned().collect();
        found.changes.has_new_metadata = has_new_modes || metadata != cache.metadata;
        cache.metadata = Metadata { file_modes, ..metadata };
        if found.changes.paths().any(|path| path.ends_with(".gitignore")) {
            cache.folders.clear();
        }
        found.empty.sort();
        found.empty.truncate(MAX_EMPTY_FOLDERS);
        found.is_too_large = self.bytes > self.max_bytes;
        found
    }
}

fn is_one_of(name: &OsStr, names: [&str; 2]) -> bool {
    names.iter().any(|it| name == *it)
}

/// Whether a folder with these entries is a virtual environment that holds a person's files too, as
/// after `python -m venv .`.
fn is_project_in_venv(names: &[OsString]) -> bool {
    let is_usual = |name: &OsString| {
        name.as_bytes().starts_with(b".") || VENV_ENTRIES.split(' ').any(|it| name == it)
    };
    names.iter().any(|name| name == "pyvenv.cfg") && !names.iter().all(is_usual)
}

fn is_cache(folder: &Path) -> bool {
    is_one_of(folder.file_name().unwrap_or_default(), CACHE_NAMES)
        || CACHE_MARKERS.iter().any(|name| folder.join(name).exists())
}

pub(super) fn is_env_file(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_bytes().starts_with(b".env"))
}

fn is_refused_by_git(name: &OsStr, metadata: &fs::Metadata) -> bool {
    name.eq_ignore_ascii_case(".git")
        || (metadata.is_symlink() && name.eq_ignore_ascii_case(".gitmodules"))
}
