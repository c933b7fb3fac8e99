//! Chooses a job's environment variables in a container, whose system is not the host's.

use std::ffi::OsStr;
use std::path::Path;

use super::ContainerSandbox;
use super::lifetime::{EXCHANGE_MOUNT, GIT_CONFIG_FILE};
use super::mounts::Mounts;
use crate::config::ChildVariables;
use crate::process::{Job, MARKER_VARIABLE};

/// Variables that describe the host or the user's session on it.
const HOST_VARIABLES: [&str; 15] = [
    "PATH",
    "HOME",
    "PWD",
    "OLDPWD",
    "TMPDIR",
    "USER",
    "LOGNAME",
    "SHELL",
    "SHLVL",
    "_",
    "HOSTNAME",
    "LANG",
    "LANGUAGE",
    "DISPLAY",
    "container",
];
const HOST_PREFIXES: [&str; 8] =
    ["LC_", "LD_", "XDG_", "DBUS_", "SSH_", "DOCKER_", "CONTAINER_", "CONTAINERS_"];

impl ContainerSandbox {
    /// The variables to set in addition to the image's.
    pub(super) fn variables(&self, job: &Job, mounts: &Mounts) -> ChildVariables {
        let mut variables = job.environment.clone();
        variables.retain(|name, value| {
            let is_inherited = std::env::var_os(name).as_ref() == Some(&*value);
            let name = name.to_string_lossy();
            let is_passed = self.settings.passed.iter().any(|passed| *passed == name);
            // Git fails if one of the numbered settings is missing.
            let is_git_setting = name.starts_with("GIT_CONFIG_VALUE_");
            !is_inherited
                || is_passed
                || is_git_setting
                || self.fits_container(&name, value, mounts)
        });
        variables.remove(OsStr::new(MARKER_VARIABLE));
        let git_config = Path::new(EXCHANGE_MOUNT).join(GIT_CONFIG_FILE);
        variables.insert("GIT_CONFIG_GLOBAL".into(), git_config.into());
        if let Some(home) = std::env::home_dir() {
            variables.entry("HOME".into()).or_insert(home.into());
        }
        variables.extend(job.variables.iter().map(|(name, value)| (name.into(), value.clone())));
        variables
    }

    fn fits_container(&self, name: &str, value: &OsStr, mounts: &Mounts) -> bool {
        // A value such as that of JAVA_HOME names a folder that the container does not have.
        let path = std::env::split_paths(value).next().unwrap_or_default();
        let is_host_path = path.is_absolute() && path.parent().is_some() && path.exists();
        let is_missing = is_host_path && !mounts.shows(&path) && !mounts.is_private_folder(&path);
        let describes_host = HOST_VARIABLES.contains(&name)
            || HOST_PREFIXES.iter().any(|prefix| name.starts_with(prefix));
        !(is_missing || describes_host || self.engine.image_variables.contains(name))
    }
}
