//! Finds the secrets in files outside the project that the sandbox leaves readable.

use std::path::Path;

use super::env_file;
use crate::model::{Secret, looks_random};

/// The files in the user's home that shells and builds need, and that assign variables.
const SETTINGS: &str = ".env .envrc .profile .bashrc .bash_profile .zshrc .zshenv .zprofile \
    .npmrc .yarnrc.yml .gradle/gradle.properties";
const MAVEN_SETTINGS: &str = ".m2/settings.xml";
const HUGGING_FACE_TOKEN: &str = ".cache/huggingface/token";
const MAX_NEIGHBOURS: usize = 1000;

pub(super) fn in_home(home: &Path) -> Vec<Secret> {
    let files = SETTINGS.split_whitespace();
    let mut secrets: Vec<_> = files.flat_map(|it| in_file(&home.join(it))).collect();
    let read = |name: &str| std::fs::read_to_string(home.join(name)).unwrap_or_default();
    for rest in read(MAVEN_SETTINGS).split("<password>").skip(1) {
        let password = rest.split('<').next().unwrap_or_default();
        secrets.extend(Secret::in_variable("Maven's password", password, false));
    }
    secrets.extend(Secret::in_variable("Hugging Face's token", &read(HUGGING_FACE_TOKEN), false));
    // A shell's file also has code, which only looks like an assignment.
    secrets.retain(|it| {
        it.is_strict() && !it.value.contains([' ', '`']) && !it.value.starts_with('$')
    });
    secrets
}

/// The secrets of the projects beside this one, which `grep -r KEY ..` prints.
pub(super) fn beside(project: &Path) -> Vec<Secret> {
    let entries = project.parent().into_iter().flat_map(Path::read_dir).flatten().flatten();
    let mut secrets = Vec::new();
    for folder in entries.take(MAX_NEIGHBOURS).map(|entry| entry.path()) {
        for name in [".env", ".env.local"].into_iter().filter(|_| folder != project) {
            secrets.extend(in_file(&folder.join(name)));
        }
    }
    // Another project's password may be an ordinary word in this one.
    secrets.retain(|it| it.is_strict() && looks_random(&it.value));
    secrets
}

/// Each name includes the file, so that it is not taken for this project's variable of that name.
fn in_file(path: &Path) -> Vec<Secret> {
    let mut secrets = env_file::secrets_in(path);
    for secret in &mut secrets {
        secret.name = format!("{} of {}", secret.name, path.display());
    }
    secrets
}
