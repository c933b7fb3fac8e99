//! What a CLI agent keeps in the sandbox: its state folder, which holds its login, and the
//! credentials of the cloud that it is set up for.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use super::{ADAPTERS, adapter_of};
use crate::config::{ChildVariables, CliAgent, Keys};
use crate::process::SharedPaths;

/// Where one CLI agent keeps its files.
pub(super) struct AgentFiles {
    /// The program's usual name.
    pub program: &'static str,
    /// The state folder's name in the user's home.
    pub folder: &'static str,
    /// The variable that moves the state folder, and the state folder's path below its value.
    pub moved_by: (&'static str, &'static str),
    /// The files in the state folder that hold the login. The agent rewrites them to renew it.
    pub login: &'static [&'static str],
    /// The files in the state folder that can make the agent run a program. The first is the main one.
    pub settings: &'static [&'static str],
    /// The folders in the state folder that hold scripts or rules.
    pub script_folders: &'static [&'static str],
    /// Files in the user's home that the agent only reads.
    pub in_home: &'static [&'static str],
    pub clouds: &'static [Cloud],
}

/// A service that an agent can use in place of its vendor's.
pub(super) struct Cloud {
    /// The agent uses the service if one of these is a variable that is switched on, or a word in
    /// its main settings file.
    pub switches: &'static [&'static str],
    /// The prefixes of the variables that the agent then gets, with the files that they name.
    pub variables: &'static [&'static str],
    /// Paths in the user's home.
    pub readable: &'static [&'static str],
    pub writable: &'static [&'static str],
}

pub(super) const AWS: Cloud = Cloud {
    switches: &[],
    variables: &["AWS_", "ANTHROPIC_AWS_"],
    readable: &[".aws"],
    writable: &[".aws/sso/cache", ".aws/cli/cache", ".aws/login/cache"],
};

pub(super) const GOOGLE_CLOUD: Cloud = Cloud {
    switches: &[],
    variables: &["GOOGLE_APPLICATION_CREDENTIALS", "GOOGLE_CLOUD_", "CLOUDSDK_"],
    readable: &[".config/gcloud"],
    writable: &[],
};

/// The variables and the paths that one CLI agent gets, and other confined processes do not.
pub(crate) struct AgentLogin {
    /// The agent's whole environment, when it is confined.
    pub(super) environment: ChildVariables,
    pub(super) state: Option<(PathBuf, &'static AgentFiles)>,
    /// Paths outside the state folder.
    pub(super) writable: Vec<PathBuf>,
    pub(super) readable: Vec<PathBuf>,
}

impl AgentLogin {
    pub fn of(agent: &CliAgent, keys: &Keys) -> Self {
        let environment = keys.agent_environment(&agent.pass_env, &agent.env);
        let writable = agent.writable.clone();
        let mut login = Self { environment, state: None, writable, readable: Vec::new() };
        let home = login.path_in("HOME").or_else(std::env::home_dir);
        let (Some(files), Some(home)) = (files_of(agent), home) else { return login };

        let (variable, below) = files.moved_by;
        let moved = login.path_in(variable).map(|path| path.join(below).components().collect());
        let folder: PathBuf = moved.unwrap_or_else(|| home.join(files.folder));
        login.readable.extend(files.in_home.iter().map(|name| home.join(name)));
        let settings = files.settings.first().map(|name| fs::read_to_string(folder.join(name)));
        let settings = settings.and_then(Result::ok).unwrap_or_default();
        for cloud in files.clouds {
            if cloud.switches.iter().any(|switch| login.is_switched_on(switch, &settings)) {
                login.grant(cloud, &home);
            }
        }
        login.state = Some((folder, files));
        login
    }

    /// Creates the agent's folders, since a sandbox can grant only what exists. If that fails, the
    /// agent could not have created them either.
    pub(super) fn create_folders(&self, agent: &CliAgent) {
        for folder in self.state.iter().map(|(folder, _)| folder).chain(&agent.writable) {
            let _ = fs::DirBuilder::new().recursive(true).mode(0o700).create(folder);
        }
    }

    /// Adds what the agent needs in a container. Untrusted code runs there too, so the state folder
    /// is a new one, with only the user's login and settings.
    pub fn share_with_containers(&self, shared: &mut SharedPaths) {
        shared.writable.extend_from_slice(&self.writable);
        shared.readable.extend_from_slice(&self.readable);
        if let Some((folder, files)) = &self.state {
            shared.private.push(folder.clone());
            shared.writable.extend(files.login.iter().map(|name| folder.join(name)));
            let settings = files.settings.iter().chain(files.script_folders);
            shared.readable.extend(settings.map(|name| folder.join(name)));
        }
    }

    fn path_in(&self, variable: &str) -> Option<PathBuf> {
        self.environment.get(OsStr::new(variable)).map(PathBuf::from).filter(|it| it.is_absolute())
    }

    fn is_switched_on(&self, switch: &str, settings: &str) -> bool {
        let is_on =
            |value: &str| !["", "0", "false", "no", "off"].contains(&&*value.to_lowercase());
        // In JSON, a variable is followed by its value. Any other word stands alone.
        let is_on_in_settings = settings.split(switch).skip(1).any(|rest| {
            let value = rest.trim_start_matches(['"', ' ']).strip_prefix(':');
            let value = value.and_then(|it| it.split([',', '}', '\n']).next());
            value.is_none_or(|it| is_on(it.trim().trim_matches('"')))
        });
        let value = self.environment.get(OsStr::new(switch));
        is_on_in_settings || value.is_some_and(|it| is_on(&it.to_string_lossy()))
    }

    fn grant(&mut self, cloud: &Cloud, home: &Path) {
        let is_granted = |name: &OsStr| {
            cloud.variables.iter().any(|prefix| name.to_string_lossy().starts_with(prefix))
        };
        for (name, value) in std::env::vars_os().filter(|(name, _)| is_granted(name)) {
            self.environment.entry(name).or_insert(value);
        }
        let values = self.environment.iter().filter(|(name, _)| is_granted(name));
        let paths = values.map(|(_, value)| PathBuf::from(value));
        self.readable.extend(paths.filter(|path| path.is_absolute() && !home.starts_with(path)));
        self.readable.extend(cloud.readable.iter().map(|name| home.join(name)));
        self.writable.extend(cloud.writable.iter().map(|name| home.join(name)));
    }
}

/// An entry with no adapter may still run one of the known programs.
fn files_of(agent: &CliAgent) -> Option<&'static AgentFiles> {
    if let Some(adapter) = adapter_of(agent) {
        return Some(adapter.files());
    }
    let command = Path::new(agent.command.as_deref()?);
    ADAPTERS.iter().map(|adapter| adapter.files()).find(|files| command.ends_with(files.program))
}
