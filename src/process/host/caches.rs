//! The folders that build tools download to, which confined commands may write.

use std::fs;
use std::path::{Path, PathBuf};

use super::npmrc;
use super::paths::{self, in_home, named_by};
use crate::config::files::resolve_links;
use crate::process::find_program;

/// A tool's folder, of which only some parts are caches. The rest holds programs and settings.
struct ToolFolder {
    /// Relative to the user's home.
    default: &'static str,
    /// The variable that moves the folder, if there is one.
    variable: &'static str,
    /// The caches in the folder. `.` is all of it.
    parts: &'static str,
    /// Programs, and files at the root of a tree, that show that the tool may be used.
    signs: &'static str,
}

const fn tool(
    default: &'static str,
    variable: &'static str,
    parts: &'static str,
    signs: &'static str,
) -> ToolFolder {
    ToolFolder { default, variable, parts, signs }
}

const PNPM_SIGNS: &str = "pnpm pnpm-lock.yaml package.json";
const TOOL_FOLDERS: &[ToolFolder] = &[
    tool(".cache", "", ".", "sh"),
    // These matter only if `.cache` cannot be granted whole.
    tool(".cache", "", "go-build", "go"),
    tool(".cache", "", "pip", "pip pip3"),
    tool(".cache", "", "pnpm", "pnpm"),
    tool(".cache", "", "uv", "uv"),
    tool(".cargo", "CARGO_HOME", "registry git", "cargo Cargo.toml"),
    tool(".cargo", "CARGO_HOME", "advisory-db advisory-dbs", "cargo-audit cargo-deny"),
    tool(".rustup", "RUSTUP_HOME", "downloads tmp update-hashes", "rustup"),
    tool(".npm", "", ".", "npm package.json"),
    tool(".local/share/pnpm", "PNPM_HOME", "store .tools package-manager-store", PNPM_SIGNS),
    tool(".local/state/pnpm", "", ".", PNPM_SIGNS),
    tool(".pnpm-store", "", ".", ""),
    tool(".yarn/berry", "", ".", "yarn yarn.lock"),
    tool(".bun", "BUN_INSTALL", "install/cache", "bun bun.lock"),
    tool("go", "GOPATH", "pkg", "go go.mod"),
    tool(".local/share/uv", "", "python", "uv uv.lock"),
    tool(".local/share/virtualenv", "", ".", "virtualenv poetry tox pre-commit"),
    tool(".local/share/virtualenvs", "", ".", "pipenv Pipfile"),
    tool(
        ".gradle",
        "GRADLE_USER_HOME",
        "caches wrapper daemon native jdks notifications workers .tmp",
        "gradle gradlew",
    ),
    tool(".m2", "", "repository wrapper", "mvn mvnw pom.xml"),
    tool(".ivy2", "", "cache", "sbt"),
    tool(".sbt", "", "boot", "sbt"),
    tool(".nuget", "", "packages", "dotnet"),
    tool(".local/share/NuGet", "", ".", "dotnet"),
    tool(".bundle", "", "cache", "bundle"),
    tool(".composer", "COMPOSER_HOME", "cache", ""),
    tool(".hex", "HEX_HOME", "packages", "mix"),
    tool(".pub-cache", "PUB_CACHE", "hosted hosted-hashes git _temp", "dart flutter"),
    tool(".ccache", "", ".", ""),
];

/// Cargo does not lock its cache if it cannot write these files in its home.
const CARGO_LOCKS: [&str; 2] = [".package-cache", ".package-cache-mutate"];

/// The variables that name a whole cache.
const VARIABLES: &str = "CARGO_TARGET_DIR CARGO_BUILD_TARGET_DIR CARGO_BUILD_BUILD_DIR \
    npm_config_cache NPM_CONFIG_CACHE npm_config_store_dir pnpm_config_store_dir \
    YARN_CACHE_FOLDER COREPACK_HOME BUN_INSTALL_CACHE_DIR DENO_DIR PIP_CACHE_DIR UV_CACHE_DIR \
    UV_PYTHON_INSTALL_DIR POETRY_CACHE_DIR PRE_COMMIT_HOME GOCACHE GOMODCACHE GOTMPDIR CCACHE_DIR \
    SCCACHE_DIR NUGET_PACKAGES COMPOSER_CACHE_DIR PLAYWRIGHT_BROWSERS_PATH";

pub(super) struct Cache {
    path: PathBuf,
    is_file: bool,
    /// The tool is installed, or a setting names the cache.
    is_in_use: bool,
    signs: &'static str,
}

impl Cache {
    fn named(path: PathBuf) -> Self {
        Self { path, is_file: false, is_in_use: true, signs: "" }
    }

    /// The cache's path. A rule needs its path to exist, so a missing cache is created if a command
    /// in `tree` may use it.
    pub fn prepare(&self, tree: &Path) -> Option<&Path> {
        if self.path.exists() {
            return Some(&self.path);
        }
        if !self.is_in_use && !self.signs.split_whitespace().any(|it| tree.join(it).is_file()) {
            return None;
        }
        let created = match self.path.parent() {
            Some(folder) if self.is_file => {
                fs::create_dir_all(folder).and_then(|()| fs::write(&self.path, ""))
            }
            _ => fs::create_dir_all(&self.path),
        };
        created.ok().map(|()| &*self.path)
    }
}

pub(super) fn find() -> Vec<Cache> {
    let go_settings = in_home(".config/go/env").and_then(|it| fs::read_to_string(it).ok());
    let go_setting = |name| path_setting(go_settings.as_deref()?, name);
    let mut caches = Vec::new();
    for &ToolFolder { default, variable, parts, signs } in TOOL_FOLDERS {
        let moved = named_by(variable).into_iter().next().or_else(|| go_setting(variable));
        let Some(folder) = moved.or_else(|| in_home(default)) else { continue };
        let is_in_use = signs.split_whitespace().any(|sign| find_program(sign).is_some());
        let cache = |part: &str, is_file| {
            let path = folder.join(part).components().collect();
            Cache { path, is_file, is_in_use, signs }
        };
        caches.extend(parts.split_whitespace().map(|part| cache(part, false)));
        if signs.starts_with("cargo ") {
            caches.extend(CARGO_LOCKS.map(|lock| cache(lock, true)));
        }
    }
    let npm_files =
        [npmrc::path(), in_home(".config/pnpm/rc"), in_home(".config/pnpm/config.yaml")];
    let npm_settings = npm_files.iter().flatten().filter_map(|it| fs::read_to_string(it).ok());
    let npm_settings = npm_settings.collect::<Vec<_>>().join("\n");
    let named = (VARIABLES.split_whitespace().flat_map(named_by))
        .chain(["GOCACHE", "GOMODCACHE"].into_iter().filter_map(go_setting))
        .chain(
            ["cache", "store-dir", "storeDir"]
                .into_iter()
                .filter_map(|it| path_setting(&npm_settings, it)),
        );
    caches.extend(named.map(Cache::named));
    // A variable may name the user's whole home, which is no cache.
    if let Some(home) = paths::user_home() {
        caches.retain(|cache| !home.starts_with(resolve_links(&cache.path)));
    }
    caches
}

/// The canonical folders of the programs on the user's `PATH`, which no cache may include.
pub(super) fn program_folders() -> Vec<PathBuf> {
    let mut folders = paths::canonical(&named_by("PATH"));
    // Installers such as uv's keep a program in their own folder, and link to it from here.
    let links = in_home(".local/bin").and_then(|folder| folder.read_dir().ok());
    for link in links.into_iter().flatten().flatten() {
        let program = link.path().canonicalize().ok();
        folders.extend(program.as_deref().and_then(Path::parent).map(Path::to_owned));
    }
    folders
}

/// The absolute path in the line `name=PATH` or `name: PATH` of a settings file.
fn path_setting(settings: &str, name: &str) -> Option<PathBuf> {
    let mut pairs = settings.lines().filter_map(|line| line.split_once(['=', ':']));
    let value = pairs.rfind(|(key, _)| key.trim() == name)?.1.trim().trim_matches('"');
    match value.strip_prefix("~/") {
        Some(relative) => Some(std::env::home_dir()?.join(relative)),
        None => Some(PathBuf::from(value)).filter(|path| path.is_absolute()),
    }
}
