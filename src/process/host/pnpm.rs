//! Keeps pnpm on the user's own store.
//!
//! Pnpm chooses a store by creating a test file beside it, in a folder that also holds programs and
//! is read-only. When that fails, it makes a new store inside the project.

use std::fs;
use std::path::{Path, PathBuf};

use super::npmrc;
use super::paths::{in_home, named_by};
use crate::process::{Variables, find_program};

/// Pnpm reads the first from version 11, and the second before that.
const STORE_VARIABLE: &str = "pnpm_config_store_dir";
const OLD_STORE_VARIABLE: &str = "npm_config_store_dir";

pub(super) struct DefaultStore {
    path: PathBuf,
    is_pnpm_installed: bool,
}

impl DefaultStore {
    /// Returns `None` if the user has chosen another store.
    pub fn find() -> Option<Self> {
        let is_store_variable = |name: &str| name.to_lowercase().ends_with("npm_config_store_dir");
        let settings =
            [npmrc::path(), in_home(".config/pnpm/rc"), in_home(".config/pnpm/config.yaml")];
        if std::env::vars_os().any(|(name, _)| is_store_variable(&name.to_string_lossy()))
            || settings.iter().flatten().any(|file| names_a_store(file))
        {
            return None;
        }
        let home = named_by("PNPM_HOME").pop().or_else(|| in_home(".local/share/pnpm"))?;
        Some(Self { path: home.join("store"), is_pnpm_installed: find_program("pnpm").is_some() })
    }

    /// The variables that name the store, unless the project in `tree` has chosen another.
    pub fn variables(&self, tree: &Path) -> Variables {
        let has = |name: &str| tree.join(name).is_file();
        let settings = [".npmrc", "pnpm-workspace.yaml"];
        if !self.path.is_dir() || settings.iter().any(|file| names_a_store(&tree.join(file))) {
            return Variables::new();
        }
        let mut names = vec![STORE_VARIABLE];
        // Npm warns about this variable, so projects that use npm do not get it.
        if has("pnpm-lock.yaml") || (self.is_pnpm_installed && !has("package-lock.json")) {
            names.push(OLD_STORE_VARIABLE);
        }
        names.into_iter().map(|name| (name, self.path.clone().into())).collect()
    }
}

fn names_a_store(file: &Path) -> bool {
    let is_setting = |line: &str| line.starts_with("store-dir") || line.starts_with("storeDir");
    // Reading a pipe could block forever.
    file.is_file() && fs::read_to_string(file).is_ok_and(|text| text.lines().any(is_setting))
}
