//! The user's `.npmrc`, which holds both tokens to hide and settings that installs need.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use super::paths::{in_home, named_by};

/// The variables that name the file.
pub(super) const VARIABLES: [&str; 2] = ["npm_config_userconfig", "NPM_CONFIG_USERCONFIG"];

/// The file that npm reads.
pub(super) fn path() -> Option<PathBuf> {
    VARIABLES.into_iter().flat_map(named_by).next().or_else(|| in_home(".npmrc"))
}

/// The user's `.npmrc` files that hold a credential.
pub(super) fn with_credentials() -> impl Iterator<Item = PathBuf> {
    path().into_iter().chain(in_home(".npmrc")).filter(|path| {
        let text = read(path).unwrap_or_default();
        text.lines().any(|line| without_credential(line).as_deref() != Some(line))
    })
}

/// Copies `original` into `folder` without its credentials, and returns the copy's path.
pub(super) fn copy_settings(original: &Path, folder: &Path) -> io::Result<PathBuf> {
    let text = read(original)?;
    let settings: String =
        text.lines().filter_map(without_credential).map(|it| it + "\n").collect();
    let copy = folder.join(".npmrc");
    if !copy.is_file() || read(&copy)? != settings {
        // A rename, because a command of another step may be reading the file.
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(settings.as_bytes())?;
        file.persist(&copy)?;
    }
    Ok(copy)
}

fn read(path: &Path) -> io::Result<String> {
    Ok(String::from_utf8_lossy(&fs::read(path)?).into_owned())
}

/// Returns `None` if the whole line is a credential. A reference such as `${NPM_TOKEN}` is none.
fn without_credential(line: &str) -> Option<String> {
    let Some((key, value)) = line.split_once('=') else { return Some(line.to_owned()) };
    let name = key.trim().rsplit(':').next().unwrap_or_default().to_ascii_lowercase();
    let is_credential = name.contains("_auth") || name.contains("_password") || name == "key";
    if is_credential && !value.trim().trim_matches('"').starts_with("${") {
        return None;
    }
    match reqwest::Url::parse(value.trim().trim_matches('"')) {
        Ok(mut url) if url.password().is_some() && !value.contains("${") => {
            url.set_password(None).and(url.set_username("")).ok()?;
            Some(format!("{key}={url}"))
        }
        _ => Some(line.to_owned()),
    }
}
