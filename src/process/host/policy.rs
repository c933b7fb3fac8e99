//! Decides what a confined command may read, write and connect to.

use std::path::{Path, PathBuf};
use std::{fs, io};

use super::caches::{self, Cache};
use super::credentials::{self, CredentialStore};
use super::npmrc;
use super::paths::{self, Grant, canonical, in_home, is_granted, is_within, named_by};
use super::pnpm::DefaultStore;
use crate::config::SandboxSection;
use crate::config::files::resolve_links;
use crate::process::{Access, Variables};

/// How the names begin of the entries of `/dev` that are writable: terminals, shared memory, and
/// what tests use for GPUs and emulators.
const DEVICES: &str = "null zero full random urandom ptmx pts mqueue dri dxg kfd kvm nvidia";
const TEMPORARY_FOLDERS: [&str; 3] = ["/tmp", "/var/tmp", "/dev/shm"];

/// The services that the C library asks to look up hosts and users, and to log.
const SYSTEM_SOCKETS: [&str; 8] = [
    "/dev/log",
    "/run/nscd",
    "/run/avahi-daemon",
    "/run/samba/winbindd",
    "/run/systemd/journal",
    "/run/systemd/resolve",
    "/run/systemd/userdb",
    "/var/lib/sss/pipes/nss",
];

/// The paths that only the run can name.
pub(crate) struct RunFolders {
    /// The user's checkouts and git folders, which stay read-only even in a temporary folder.
    pub protected: Vec<PathBuf>,
    /// Orchestra's homes, which are protected too, and whose keys and store are hidden.
    pub orchestra_homes: Vec<PathBuf>,
    /// The run's own git repositories, which are readable although they are in Orchestra's home.
    pub repositories: Vec<PathBuf>,
    /// The files that the user's git keeps passwords in.
    pub credential_files: Vec<PathBuf>,
}

pub(super) struct Policy {
    settings: SandboxSection,
    folders: RunFolders,
    home: Option<PathBuf>,
    credential_stores: Vec<CredentialStore>,
    caches: Vec<Cache>,
    pnpm_store: Option<DefaultStore>,
    program_folders: Vec<PathBuf>,
    devices: Vec<PathBuf>,
}

#[derive(PartialEq)]
pub(super) struct FileRules {
    pub readable: Vec<Grant>,
    pub writable: Vec<Grant>,
}

impl Policy {
    pub fn new(settings: &SandboxSection, mut folders: RunFolders) -> Self {
        folders.orchestra_homes.sort();
        folders.orchestra_homes.dedup();
        folders.protected.extend_from_slice(&folders.orchestra_homes);
        for path in &mut folders.protected {
            *path = resolve_links(path);
        }
        let entries = fs::read_dir("/dev").into_iter().flatten().flatten();
        let devices = entries.filter(|entry| {
            let name = entry.file_name();
            name == "tty" || DEVICES.split(' ').any(|it| name.to_string_lossy().starts_with(it))
        });
        Self {
            settings: settings.clone(),
            credential_stores: credentials::find(folders.credential_files.clone()),
            folders,
            home: paths::user_home(),
            caches: caches::find(),
            pnpm_store: DefaultStore::find(),
            program_folders: caches::program_folders(),
            devices: devices.map(|entry| entry.path()).collect(),
        }
    }

    /// The sockets of outside services that stay in reach, or their folders.
    pub fn sockets(&self) -> Vec<Grant> {
        let configured = self.settings.sockets.iter().map(PathBuf::as_path);
        SYSTEM_SOCKETS.map(Path::new).into_iter().chain(configured).filter_map(Grant::of).collect()
    }

    /// The rules for a command that starts now. They change as files appear in the folders that are
    /// granted entry by entry.
    pub fn file_rules(&self, access: &Access) -> FileRules {
        let hidden = self.hidden(access);
        // This comes first, because it creates the missing folders.
        let writable = self.writable(access, &hidden);
        FileRules { readable: self.readable(access, &hidden), writable }
    }

    /// The canonical paths of the credentials that the command cannot read.
    pub fn hidden(&self, access: &Access) -> Vec<PathBuf> {
        let exceptions = self.settings.readable.iter().chain(&access.readable);
        let exceptions = canonical(exceptions.chain(&access.writable));
        credentials::hidden(&self.credential_stores, &self.folders.orchestra_homes, &exceptions)
    }

    fn readable(&self, access: &Access, hidden: &[PathBuf]) -> Vec<Grant> {
        let mut grants = Vec::new();
        if let Some(root) = Grant::of(Path::new("/")) {
            root.add_except(hidden, &mut grants);
        }
        // The tree is granted whole, or a command could not read the files that it creates there.
        let is_home = self.home.as_ref().is_some_and(|home| home.starts_with(&access.tree));
        let own = (access.git.iter().chain(&self.folders.repositories))
            .chain([&access.run_folder])
            .chain((!is_home).then_some(&access.tree));
        let exceptions =
            (self.settings.readable.iter()).chain(&access.readable).chain(&access.writable);
        grants.extend(own.chain(exceptions).filter_map(|path| Grant::of(path)));
        // A writable folder reveals no store inside it, but it may itself be in one.
        let writable = self.settings.writable.iter().filter_map(|path| Grant::of(path));
        grants.extend(writable.filter(|grant| is_within(grant.path(), hidden)));
        grants
    }

    fn writable(&self, access: &Access, hidden: &[PathBuf]) -> Vec<Grant> {
        for missing in self.settings.writable.iter().filter(|path| !path.exists()) {
            // If this fails, the command could not have created the folder either.
            let _ = fs::create_dir_all(missing);
        }
        let mut own: Vec<_> = self.settings.writable.iter().chain(&access.writable).collect();
        own.extend(self.devices.iter().chain([&access.run_folder]));
        if !access.is_read_only {
            own.extend(access.git.iter().chain([&access.work]));
        }
        let mut grants: Vec<_> = own.into_iter().filter_map(|path| Grant::of(path)).collect();

        let mut protected = [hidden, self.folders.protected.as_slice()].concat();
        protected.push(resolve_links(&access.tree));
        // Excluding what is writable anyway would only keep new files out of the folders above it.
        protected.retain(|path| !is_granted(path, &grants));
        let mut temporary = canonical(&TEMPORARY_FOLDERS.map(PathBuf::from));
        temporary.extend(std::env::temp_dir().canonicalize());
        temporary.sort();
        temporary.dedup();

        for cache in self.caches.iter().filter_map(|cache| Grant::of(cache.prepare(&access.tree)?))
        {
            // The user's home may itself be a checkout, and a cache may be in a folder on `PATH`.
            let is_home = |path: &Path| self.home.as_ref().is_some_and(|it| it.starts_with(path));
            let programs = self.program_folders.iter().filter(|it| it.starts_with(cache.path()));
            let excluded = protected.iter().filter(|it| !is_home(it)).chain(programs);
            let excluded: Vec<_> = excluded.cloned().collect();
            cache.add_except(&excluded, &mut grants);
        }
        for folder in temporary.iter().filter_map(|path| Grant::of(path)) {
            let mut excluded = protected.clone();
            let is_inside =
                |home: &PathBuf| home != folder.path() && home.starts_with(folder.path());
            excluded.extend(self.home.clone().filter(is_inside));
            folder.add_except(&excluded, &mut grants);
        }
        grants
    }

    /// The variables that steer programs away from what these rules refuse.
    pub fn variables(&self, rules: &FileRules, access: &Access) -> io::Result<Variables> {
        let mut variables = Variables::new();
        variables.extend(self.pnpm_store.iter().flat_map(|store| store.variables(&access.tree)));
        let temporary = std::env::temp_dir().canonicalize();
        if !temporary.is_ok_and(|folder| is_granted(&folder, &rules.writable)) {
            let private = access.run_folder.join(".tmp");
            fs::create_dir_all(&private)?;
            variables.push(("TMPDIR", private.into()));
        }
        let is_hidden = |path: &PathBuf| {
            path.canonicalize().is_ok_and(|real| !is_granted(&real, &rules.readable))
        };
        if let Some(original) = npmrc::path().filter(is_hidden) {
            let copy = npmrc::copy_settings(&original, &access.run_folder)?;
            variables.extend(npmrc::VARIABLES.map(|name| (name, copy.clone().into_os_string())));
        }
        // Some programs fail on a `.netrc` that they cannot read, even if they need no login.
        if named_by("NETRC").pop().or_else(|| in_home(".netrc")).filter(is_hidden).is_some() {
            variables.push(("NETRC", "/dev/null".into()));
        }
        Ok(variables)
    }
}
