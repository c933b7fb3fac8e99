//! Remembers which settings of a project the user has trusted, as hashes in `ORCHESTRA_HOME`.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::BadInput;
use super::layers::FILE_NAME;

/// Why a setting needs trust.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Risk {
    SendsData,
    RunsPrograms,
    PassesSecrets,
    SuppliesKeys,
    ReplacesPrompts,
    KeepsRuns,
    SetsPrices,
    /// Loosens the sandbox, or turns snapshots off.
    LoosensGuard,
    LoosensBudget,
}

impl Risk {
    fn in_words(self) -> &'static str {
        match self {
            Self::SendsData => "sends data",
            Self::RunsPrograms => "decides what runs",
            Self::PassesSecrets => "passes secrets",
            Self::SuppliesKeys => "is committed, and supplies keys",
            Self::ReplacesPrompts => "replaces prompts",
            Self::KeepsRuns => "keeps runs on a server",
            Self::SetsPrices => "affects cost limits",
            Self::LoosensGuard => "loosens a guard",
            Self::LoosensBudget => "loosens your budget",
        }
    }
}

/// A setting that needs trust. `name` and `value` are escaped, so they are safe to print.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct SensitiveSetting {
    pub name: String,
    pub value: String,
    pub risk: Risk,
    #[serde(skip)]
    hash: String,
}

impl SensitiveSetting {
    /// `None` if the value is unset or empty.
    pub(super) fn new(risk: Risk, name: &str, value: &Value) -> Option<Self> {
        let shown = without_empty_parts(value)?.to_string();
        Some(Self::standing_for(risk, name, &shown, &value.to_string()))
    }

    /// A setting whose `content` is too long or too secret to show.
    pub fn standing_for(risk: Risk, name: &str, shown: &str, content: &str) -> Self {
        let hash = blake3::hash(content.as_bytes()).to_hex().to_string();
        Self { name: escaped(name), value: escaped(shown), risk, hash }
    }

    pub fn line(&self) -> String {
        format!("  {} ({}): {}", self.name, self.risk.in_words(), self.value)
    }
}

fn without_empty_parts(value: &Value) -> Option<Value> {
    match value {
        Value::Null => None,
        Value::Array(items) if items.is_empty() => None,
        Value::Object(fields) => {
            let mut kept = serde_json::Map::new();
            for (name, field) in fields {
                kept.extend(without_empty_parts(field).map(|it| (name.clone(), it)));
            }
            (!kept.is_empty()).then_some(Value::Object(kept))
        }
        other => Some(other.clone()),
    }
}

/// Spells out each character that could move the cursor, reorder text or be invisible.
pub(crate) fn escaped(text: &str) -> String {
    let mut shown = String::new();
    for c in text.chars() {
        if c == ' ' || c.is_ascii_graphic() {
            shown.push(c);
        } else {
            shown.extend(c.escape_debug());
        }
    }
    shown
}

/// The settings that a command needs, and that the user has not trusted.
#[derive(Clone, Debug)]
pub(crate) struct Untrusted {
    /// The project's `orchestra.yaml`. It need not exist if only a `.env` needs trust.
    pub file: PathBuf,
    pub settings: Vec<SensitiveSetting>,
}

impl Untrusted {
    pub fn message(&self) -> String {
        let lines: Vec<_> = self.settings.iter().map(SensitiveSetting::line).collect();
        format!("{} has settings that are not trusted:\n{}", self.place(), lines.join("\n"))
    }

    pub fn fix(&self) -> String {
        let file = escaped(&self.file.to_string_lossy());
        match self.file.parent().filter(|_| self.file.ends_with(FILE_NAME)) {
            Some(folder) => format!(
                "if you agree with them, run `orchestra trust` in {}",
                escaped(&folder.to_string_lossy())
            ),
            None => format!("if you agree with them, run `orchestra trust {file}`"),
        }
    }

    fn place(&self) -> String {
        let folder = self.file.parent().filter(|_| !self.file.exists());
        escaped(&folder.unwrap_or(&self.file).to_string_lossy())
    }
}

/// Hashes by setting name.
type Hashes = BTreeMap<String, String>;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Record {
    /// For people who read the record.
    file: String,
    trusted: Hashes,
    /// The `store` and `temporal` that a run has used, so that other commands can find that run.
    used: Hashes,
}

/// What the user has trusted in one project file.
pub(crate) struct Trust {
    file: PathBuf,
    path: PathBuf,
    record: Record,
}

impl Trust {
    /// A record that cannot be read trusts nothing.
    pub fn of(file: &Path, home: &Path) -> Self {
        let name = blake3::hash(file.as_os_str().as_bytes()).to_hex();
        let path = home.join("trusted").join(format!("{}.json", &name[..32]));
        let record = fs::read(&path).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        Self { file: file.to_owned(), path, record: record.unwrap_or_default() }
    }

    pub fn covers(&self, setting: &SensitiveSetting) -> bool {
        self.record.trusted.get(&setting.name) == Some(&setting.hash)
    }

    pub(super) fn has_used(&self, setting: &SensitiveSetting) -> bool {
        self.record.used.get(&setting.name) == Some(&setting.hash)
    }

    pub fn require(&self, mut settings: Vec<SensitiveSetting>) -> Result<(), BadInput> {
        settings.retain(|setting| !self.covers(setting));
        if settings.is_empty() {
            return Ok(());
        }
        Err(BadInput::Untrusted(Box::new(Untrusted { file: self.file.clone(), settings })))
    }

    pub fn grant(mut self, settings: &[SensitiveSetting]) -> Result<(), BadInput> {
        self.record.trusted.extend(settings.iter().map(|it| (it.name.clone(), it.hash.clone())));
        self.save()
    }

    /// Remembers the servers among these settings as ones that a run has used.
    pub fn note_servers(mut self, settings: &[SensitiveSetting]) -> Result<(), BadInput> {
        let is_new = |it: &&SensitiveSetting| it.risk == Risk::KeepsRuns && !self.has_used(it);
        let new: Hashes =
            settings.iter().filter(is_new).map(|it| (it.name.clone(), it.hash.clone())).collect();
        if new.is_empty() {
            return Ok(());
        }
        self.record.used.extend(new);
        self.save()
    }

    /// Returns false if nothing was trusted.
    pub fn revoke(self) -> Result<bool, BadInput> {
        match fs::remove_file(&self.path) {
            Ok(()) => Ok(true),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
            Err(error) => Err(BadInput::unwritable(&self.path, error)),
        }
    }

    fn save(mut self) -> Result<(), BadInput> {
        self.record.file = self.file.display().to_string();
        let folder = self.path.with_file_name("");
        let write = || -> io::Result<()> {
            DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
            let mut file = tempfile::NamedTempFile::new_in(&folder)?;
            serde_json::to_writer_pretty(&mut file, &self.record)?;
            file.persist(&self.path)?;
            Ok(())
        };
        write().map_err(|error| BadInput::unwritable(&self.path, error))
    }
}
