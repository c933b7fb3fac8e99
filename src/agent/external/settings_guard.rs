//! Undoes a sandboxed CLI agent's changes to its own settings and hooks, which would later run with
//! the user's rights. Landlock cannot protect one file in a writable folder.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use serde_json::Value;

use super::login::AgentFiles;

/// The folder in the state folder that keeps each replaced file, since the change may be the user's.
const KEPT_FOLDER: &str = "orchestra-reverted";
const SCRIPT_EXTENSIONS: [&str; 8] = ["sh", "bash", "py", "js", "mjs", "ts", "toml", "rules"];
/// Settings that run nothing, and that users often change in a session of their own.
const HARMLESS_SETTINGS: [&str; 7] = [
    "$schema",
    "model",
    "model_reasoning_effort",
    "effortLevel",
    "alwaysThinkingEnabled",
    "theme",
    "ui",
];

/// The guards in use. Agents that run at once share one, or the later would take the earlier's
/// change for the user's settings.
static GUARDS: Mutex<Vec<Weak<SettingsGuard>>> = Mutex::new(Vec::new());

pub(super) struct SettingsGuard {
    folder: PathBuf,
    files: &'static AgentFiles,
    /// By path in the state folder.
    before: BTreeMap<PathBuf, Entry>,
}

#[derive(PartialEq)]
enum Entry {
    File { bytes: Vec<u8>, mode: u32 },
    Link(PathBuf),
}

impl SettingsGuard {
    pub fn start(folder: &Path, files: &'static AgentFiles) -> Arc<Self> {
        let mut guards = GUARDS.lock().unwrap_or_else(PoisonError::into_inner);
        guards.retain(|guard| guard.strong_count() > 0);
        if let Some(guard) = guards.iter().filter_map(Weak::upgrade).find(|it| it.folder == folder)
        {
            return guard;
        }
        let guard =
            Arc::new(Self { folder: folder.to_owned(), files, before: scan(folder, files) });
        guards.push(Arc::downgrade(&guard));
        guard
    }

    /// Puts back what has changed, and returns a warning for each file.
    pub fn revert(&self) -> Vec<String> {
        let now = scan(&self.folder, self.files);
        let time = jiff::Timestamp::now().strftime("%Y%m%d-%H%M%S%.f").to_string();
        let (mut warnings, mut links) = (Vec::new(), Vec::<&PathBuf>::new());
        for name in self.before.keys().chain(now.keys()).collect::<BTreeSet<_>>() {
            let before = self.before.get(name);
            // A path below a link that was just put back is another file than the one scanned.
            if links.iter().any(|link| name.starts_with(link))
                || is_same(name, before, now.get(name))
            {
                continue;
            }
            if let Some(Entry::Link(_)) = before {
                links.push(name);
            }
            let (path, kept) =
                (self.folder.join(name), self.folder.join(KEPT_FOLDER).join(&time).join(name));
            let outcome = match restore(&path, before, &kept) {
                Ok(true) => format!("that is undone, and the changed file is {}", kept.display()),
                Ok(false) => "that is undone".to_owned(),
                Err(error) => format!("check it, because that cannot be undone: {error}"),
            };
            warnings.push(format!("{} changed while the agent ran; {outcome}", path.display()));
        }
        warnings
    }
}

/// Reads the settings and the scripts. Links are recorded and not followed.
fn scan(folder: &Path, files: &AgentFiles) -> BTreeMap<PathBuf, Entry> {
    let mut names: Vec<_> = files.settings.iter().map(PathBuf::from).collect();
    for subfolder in [""].iter().chain(files.script_folders).map(Path::new) {
        let is_top = subfolder.as_os_str().is_empty();
        if !is_top && folder.join(subfolder).is_symlink() {
            names.push(subfolder.to_owned());
            continue;
        }
        for entry in folder.join(subfolder).read_dir().into_iter().flatten().flatten() {
            let name = subfolder.join(entry.file_name());
            let is_script = match name.extension() {
                Some(extension) => SCRIPT_EXTENSIONS.iter().any(|it| extension == *it),
                None => !is_top,
            };
            if is_script {
                names.push(name);
            }
        }
    }
    names.into_iter().filter_map(|name| read(&folder.join(&name)).map(|it| (name, it))).collect()
}

fn read(path: &Path) -> Option<Entry> {
    let metadata = path.symlink_metadata().ok()?;
    if metadata.is_symlink() {
        return fs::read_link(path).ok().map(Entry::Link);
    }
    let bytes = metadata.is_file().then(|| fs::read(path))?.ok()?;
    Some(Entry::File { bytes, mode: metadata.permissions().mode() & 0o777 })
}

fn is_same(name: &Path, before: Option<&Entry>, now: Option<&Entry>) -> bool {
    let essence = |entry: Option<&Entry>| match entry {
        Some(Entry::File { bytes, .. }) => essence(name, bytes),
        Some(Entry::Link(_)) => None,
        None => essence(name, b"{}").map(|_| Vec::new()),
    };
    before == now || essence(before).is_some_and(|before| Some(before) == essence(now))
}

/// The parts of a settings file that matter. `None` for any other file, in which everything does.
fn essence(name: &Path, bytes: &[u8]) -> Option<Vec<String>> {
    if name == Path::new("config.toml") {
        let is_harmless = |line: &str| {
            let key = line.split('=').next().unwrap_or_default().trim();
            key.is_empty() || HARMLESS_SETTINGS.contains(&key)
        };
        let lines = std::str::from_utf8(bytes).ok()?.lines();
        return Some(lines.filter(|line| !is_harmless(line)).map(str::to_owned).collect());
    }
    name.extension().filter(|extension| *extension == "json")?;
    let settings: Value = serde_json::from_slice(bytes).ok()?;
    let mut parts = Vec::new();
    // A hidden JSON file is the agent's own record, which it rewrites all the time.
    if name.to_string_lossy().starts_with('.') {
        let projects = settings["projects"].as_object().into_iter().flat_map(|it| it.values());
        for servers in projects.chain([&settings]).map(|it| &it["mcpServers"]) {
            parts.extend(servers.as_object().into_iter().flatten().map(|it| format!("{it:?}")));
        }
    } else {
        let entries = settings.as_object()?.iter();
        let entries = entries.filter(|(key, _)| !HARMLESS_SETTINGS.contains(&key.as_str()));
        parts.extend(entries.map(|it| format!("{it:?}")));
    }
    parts.sort();
    Some(parts)
}

/// Returns true if something was at `path`, and is now at `kept`.
fn restore(path: &Path, before: Option<&Entry>, kept: &Path) -> io::Result<bool> {
    let exists = path.symlink_metadata().is_ok();
    if exists {
        fs::create_dir_all(kept.parent().unwrap_or(kept))?;
        fs::rename(path, kept)?;
    }
    if before.is_some() {
        fs::create_dir_all(path.parent().unwrap_or(path))?;
    }
    match before {
        Some(Entry::File { bytes, mode }) => {
            fs::File::options()
                .write(true)
                .create_new(true)
                .mode(*mode)
                .open(path)?
                .write_all(bytes)?;
        }
        Some(Entry::Link(target)) => symlink(target, path)?,
        None => {}
    }
    Ok(exists)
}
