//! Takes the user's logins and signing key away from the git that a sandboxed command runs.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use super::Git;
use crate::config::{ChildVariables, Config};
use crate::process::NODE_OPT_OUT;

/// The variables that lead git or ssh to a login.
const LOGIN_VARIABLES: [&str; 7] = [
    "GIT_ASKPASS",
    "GIT_CONFIG_PARAMETERS",
    "GIT_SSH",
    "GIT_SSH_COMMAND",
    "SSH_AGENT_PID",
    "SSH_ASKPASS",
    "SSH_AUTH_SOCK",
];

/// An empty helper clears git's list of helpers. Signing is off because the keys are hidden, and a
/// commit would otherwise fail.
const SETTINGS: [(&str, &str); 6] = [
    ("credential.helper", ""),
    ("core.askPass", ""),
    ("commit.gpgSign", "false"),
    ("tag.gpgSign", "false"),
    ("tag.forceSignAnnotated", "false"),
    ("push.gpgSign", "false"),
];

/// Replaces the start of an address that has a login in it. Git knows no such protocol.
const NO_LOGIN: &str = "sandbox-has-no-login://";

/// What git and ssh print when they lack a login.
const LOGIN_FAILURES: [&str; 6] = [
    "could not read Username",
    "could not read Password",
    "Permission denied (publickey",
    "Host key verification failed",
    "sandbox-has-no-login",
    "failed to sign the data",
];

/// The changes to a sandboxed command's environment.
#[derive(Default)]
pub(crate) struct GitWithoutLogin {
    settings: Vec<(String, String)>,
    removed: Vec<&'static str>,
    /// The files that the user's `store` helpers keep passwords in.
    pub credential_files: Vec<PathBuf>,
    /// Some setting holds a login itself, in an address or a header.
    pub has_inline_login: bool,
}

impl GitWithoutLogin {
    /// Reads the user's git settings in each of `folders`.
    pub async fn read(git: &Git, folders: &[&Path], config: &Config) -> Self {
        let agent = std::env::var_os("SSH_AUTH_SOCK").map(PathBuf::from).unwrap_or_default();
        let has_agent = config.sandbox.sockets.iter().any(|allowed| agent.starts_with(allowed));
        let is_kept = |name: &str| {
            config.pass_env.iter().any(|it| it == name) || (has_agent && name == "SSH_AUTH_SOCK")
        };
        let mut found = Self {
            settings: SETTINGS.map(|(key, value)| (key.to_owned(), value.to_owned())).into(),
            removed: LOGIN_VARIABLES.into_iter().filter(|name| !is_kept(name)).collect(),
            ..Self::default()
        };
        for folder in folders {
            // A run in a plain folder must work where git is not installed.
            let entries = git.at(folder).call("config --list -z").names().await.unwrap_or_default();
            for (key, value) in entries.iter().filter_map(|entry| entry.split_once('\n')) {
                found.cancel(key, value);
            }
        }
        found
    }

    /// If one of the user's settings supplies a login, adds the setting that cancels it.
    fn cancel(&mut self, key: &str, value: &str) {
        let (Some((section, _)), Some((subject, name))) =
            (key.split_once('.'), key.rsplit_once('.'))
        else {
            return;
        };
        let rewrite =
            |when: &str, start: &str| (format!("url.{NO_LOGIN}.{when}"), start.to_owned());
        let setting = match (section, name) {
            ("http", "extraheader" | "cookiefile") => Some((key.to_owned(), String::new())),
            ("core", "sshcommand") => Some((key.to_owned(), "ssh".to_owned())),
            ("remote", "url") => login_prefix(value).map(|it| rewrite("pushInsteadOf", it)),
            // Git does not apply `pushInsteadOf` to a `pushurl`.
            ("remote", "pushurl") => login_prefix(value).map(|it| rewrite("insteadOf", it)),
            ("url", "insteadof") => login_prefix(subject.trim_start_matches("url."))
                .map(|_| rewrite("pushInsteadOf", value)),
            ("credential", "helper") => {
                self.credential_files.extend(store_file(value));
                None
            }
            _ => None,
        };
        self.has_inline_login |= setting.is_some() && !matches!(name, "cookiefile" | "sshcommand");
        self.settings.extend(setting.filter(|it| !self.settings.contains(it)));
    }

    pub fn apply(&self, environment: &ChildVariables) -> ChildVariables {
        let mut environment = environment.clone();
        environment.retain(|name, _| !self.removed.iter().any(|removed| name == removed));
        let given = environment.get(OsStr::new("GIT_CONFIG_COUNT"));
        let given = given.and_then(|it| it.to_str()?.parse::<u16>().ok()).map_or(0, usize::from);
        let mut set =
            |name: String, value: &str| environment.insert(name.into(), OsString::from(value));
        for (at, (key, value)) in (given..).zip(&self.settings) {
            set(format!("GIT_CONFIG_KEY_{at}"), key);
            set(format!("GIT_CONFIG_VALUE_{at}"), value);
        }
        set("GIT_CONFIG_COUNT".to_owned(), &(given + self.settings.len()).to_string());
        set("GIT_TERMINAL_PROMPT".to_owned(), "0");
        environment
    }

    /// If the output shows that git needed a login, names the setting that gives it one.
    pub fn explain(output: &str) -> Option<String> {
        LOGIN_FAILURES.iter().any(|failure| output.contains(failure)).then(|| {
            format!(
                "the sandbox has no git credentials, SSH agent or signing key: use a `commit` or \
             `pull_request` node, or set {NODE_OPT_OUT}"
            )
        })
    }
}

/// The start of an HTTP address that has a login in it. It is too short to give the login away.
fn login_prefix(address: &str) -> Option<&str> {
    const KEPT_BYTES: usize = 4;
    let rest = address.strip_prefix("https://").or_else(|| address.strip_prefix("http://"))?;
    let (login, _) = rest.split('/').next()?.rsplit_once('@')?;
    let length = login.find(':').map_or(KEPT_BYTES.min(login.len() + 1), |colon| colon + 1);
    // A token may be the user name, with a placeholder for the password.
    address.get(..address.len() - rest.len() + length.min(KEPT_BYTES * 2))
}

/// The file in a helper such as `store --file ~/passwords`.
fn store_file(helper: &str) -> Option<PathBuf> {
    let file = helper.strip_prefix("store")?.trim().strip_prefix("--file")?;
    let file = file.trim_start_matches(['=', ' ']).trim_matches(['"', '\'']);
    match file.strip_prefix("~/") {
        Some(relative) => Some(std::env::home_dir()?.join(relative)),
        None => Some(PathBuf::from(file)).filter(|path| path.is_absolute()),
    }
}
