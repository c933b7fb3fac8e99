//! The files and folders that hold the user's credentials, which confined commands cannot read.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::npmrc;
use super::paths::{self, in_home, is_within, named_by};

/// Relative to the user's home.
const IN_HOME: &[&str] = &[
    // Keys and passwords.
    ".ssh .gnupg .netrc .pgpass .my.cnf .mylogin.cnf .password-store .vault-token .config/op \
     .config/sops .config/age .local/share/keyrings .local/share/kwalletd \
     .local/share/python_keyring",
    // Git and forges.
    ".git-credentials .git-credential-cache .gcm .config/git/credentials .config/gh .config/hub \
     .config/glab-cli .config/tea .config/github-copilot",
    // Clouds and containers.
    ".aws .azure .boto .s3cfg .gsutil .oci .fly .kube .docker .databrickscfg .terraformrc \
     .terraform.d/credentials.tfrc.json .pulumi/credentials.json .config/gcloud .config/doctl \
     .config/hcloud .config/scw .config/rclone .config/netlify .config/.wrangler .config/stripe \
     .config/containers/auth.json .config/helm/registry .config/configstore/firebase-tools.json \
     .local/share/com.vercel.cli",
    // Tokens that publish packages.
    ".cargo/credentials .cargo/credentials.toml .pypirc .gem/credentials \
     .local/share/gem/credentials .local/share/uv/credentials",
    // Browsers and mail.
    ".mozilla .thunderbird .librewolf .config/mozilla .config/google-chrome \
     .config/google-chrome-beta .config/chromium .config/BraveSoftware .config/microsoft-edge \
     .config/vivaldi .config/opera snap/firefox snap/chromium .var/app",
    // The logins of CLI agents.
    ".claude .claude.json .claude.json.backup .codex .gemini .local/share/opencode/auth.json",
    // Shell histories, which hold the secrets that were typed.
    ".bash_history .zsh_history .local/share/fish/fish_history",
];

/// The variables that name a credential store.
const VARIABLES: &str = "GNUPGHOME NETRC PGPASSFILE PASSWORD_STORE_DIR SOPS_AGE_KEY_FILE \
    GH_CONFIG_DIR GLAB_CONFIG_DIR AWS_SHARED_CREDENTIALS_FILE AWS_CONFIG_FILE \
    AWS_WEB_IDENTITY_TOKEN_FILE AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE AZURE_CONFIG_DIR \
    AZURE_FEDERATED_TOKEN_FILE CLOUDSDK_CONFIG GOOGLE_APPLICATION_CREDENTIALS KUBECONFIG \
    DOCKER_CONFIG REGISTRY_AUTH_FILE RCLONE_CONFIG TF_CLI_CONFIG_FILE CLAUDE_CONFIG_DIR CODEX_HOME";

/// The credential stores in a folder that a variable names.
const IN_NAMED_FOLDERS: [(&str, &str); 4] = [
    ("CARGO_HOME", "credentials"),
    ("CARGO_HOME", "credentials.toml"),
    ("GEMINI_CLI_HOME", ".gemini"),
    ("XDG_RUNTIME_DIR", "containers/auth.json"),
];

/// How the names of the private entries in Orchestra's home begin. The others are the runs'
/// folders and worktrees, and the user's own pipelines and scripts.
const PRIVATE_PREFIXES: [&str; 2] = [".env", "store.db"];
const PRIVATE_NAMES: [&str; 4] = ["orchestra.yaml", "git", "repositories", "trusted"];

/// A credential store, which may not exist.
pub(super) struct CredentialStore {
    path: PathBuf,
    /// The files that links in the store lead to, as in a repository of dotfiles.
    linked: Vec<PathBuf>,
}

/// `more` has the stores that only the caller knows about.
pub(super) fn find(more: Vec<PathBuf>) -> Vec<CredentialStore> {
    let mut found = more;
    for name in IN_HOME.iter().flat_map(|names| names.split_whitespace()) {
        // A store stays in its usual place when a variable moves the one in use.
        found.extend(std::env::home_dir().map(|home| home.join(name)));
        found.extend(in_home(name));
    }
    found.extend(VARIABLES.split_whitespace().flat_map(named_by));
    for (variable, name) in IN_NAMED_FOLDERS {
        found.extend(named_by(variable).iter().map(|folder| folder.join(name)));
    }
    found.extend(npmrc::with_credentials());
    found.sort();
    found.dedup();
    let home = paths::user_home();
    let store = |path: PathBuf| {
        let linked = home.as_deref().map(|home| linked_files(&path, home)).unwrap_or_default();
        CredentialStore { path, linked }
    };
    found.into_iter().map(store).collect()
}

/// The canonical paths to hide now, except for the stores within `exceptions`.
pub(super) fn hidden(
    stores: &[CredentialStore],
    orchestra_homes: &[PathBuf],
    exceptions: &[PathBuf],
) -> Vec<PathBuf> {
    let mut hidden = Vec::new();
    let mut hide = |path: &Path, linked: &[PathBuf]| {
        if let Some(real) = hideable(path).filter(|real| !is_within(real, exceptions)) {
            hidden.push(real);
            hidden.extend_from_slice(linked);
        }
    };
    for store in stores {
        hide(&store.path, &store.linked);
    }
    for entry in orchestra_homes.iter().flat_map(|home| home.read_dir()).flatten().flatten() {
        let name = entry.file_name();
        let name = name.to_string_lossy();
        if PRIVATE_NAMES.contains(&&*name) || PRIVATE_PREFIXES.iter().any(|it| name.starts_with(it))
        {
            hide(&entry.path(), &[]);
        }
    }
    hidden
}

/// The canonical path of a store, unless it is missing or hiding it would hide much else.
fn hideable(path: &Path) -> Option<PathBuf> {
    // A link to `/dev/null` is a common way to turn a file off.
    path.metadata().ok().filter(|it| it.is_dir() || it.is_file())?;
    let real = path.canonicalize().ok()?;
    let is_shared = real.starts_with("/nix/store")
        || std::env::temp_dir().starts_with(&real)
        || std::env::home_dir().is_some_and(|home| home.starts_with(path));
    (!is_shared).then_some(real)
}

/// The files in the user's home that the links directly in `folder` lead to, except for programs.
fn linked_files(folder: &Path, home: &Path) -> Vec<PathBuf> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let links = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink()));
    let is_data = |path: &PathBuf| {
        path.metadata().is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 == 0)
    };
    let targets = links.filter_map(|link| link.path().canonicalize().ok());
    targets.filter(|target| target.starts_with(home) && is_data(target)).collect()
}
