//! `creates`: skips a step whose files exist, unless an attempt that did not pass left them.
//!
//! A path has a marker from the start of an attempt until one passes. Markers are files outside the
//! log, because later runs must see them too.

use std::fs::{self, File, Metadata};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::{RequiredPath, digest, in_background};
use crate::agent::StepError;
use crate::env::{LocalEnvironment, Step};
use crate::model::Event;
use crate::store::{RunFolder, StoreError, create_private};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Marker {
    /// The attempt is running, is waiting for its child, or has crashed.
    Begun {
        /// The digest of the path before the attempt. `None` if the path was already unfinished.
        before: Option<String>,
        run_folder: PathBuf,
    },
    /// The attempt has failed or been stopped, and left the file with this identity.
    Left(String),
}

#[derive(Clone)]
pub(super) struct Creates {
    paths: Vec<RequiredPath>,
    /// The folder that holds the marker files.
    markers: PathBuf,
    /// The root of the step's workspace.
    root: PathBuf,
    home: PathBuf,
    run_folder: PathBuf,
}

impl Creates {
    pub fn new(env: &LocalEnvironment, step: &Step, paths: Vec<RequiredPath>) -> Self {
        let home = step.run_context.home.clone();
        let run_folder = step.run_context.folder.path.clone();
        // No other run uses a run's worktree, so its markers can be removed with the run.
        let layout = env.repos.workspace.as_ref().map(|it| &it.layout);
        let is_private = layout.is_some_and(|it| !it.is_user_folder(step.pending.location.tree()))
            && paths.iter().all(|path| path.absolute.starts_with(env.workspace_root(step)));
        let markers =
            if is_private { run_folder.join(".unfinished") } else { home.join("unfinished") };
        Self { paths, markers, root: env.workspace_root(step), home, run_folder }
    }

    /// Whether the step can be skipped because all its paths exist and are finished.
    pub async fn should_skip(&self, step: &Step<'_>) -> Result<bool, StepError> {
        let relative = self.paths.iter().map(|it| it.absolute.strip_prefix(&self.root));
        let paths: Vec<_> = relative.flatten().map(|it| it.display().to_string()).collect();
        let is_untouched = step.pending.is_untouched;
        // A later visit is recorded only if its template has named a new path.
        let is_known = paths.iter().all(|path| step.pending.own_work.written.contains(path));
        if self.paths.is_empty() || (!is_untouched && is_known) {
            return Ok(false);
        }
        if is_untouched && self.paths.iter().all(|path| path.absolute.exists()) {
            let creates = self.clone();
            let find = move || {
                creates.paths.iter().find(|it| creates.is_unfinished(&it.absolute)).cloned()
            };
            let Some(RequiredPath { name, .. }) = in_background(find).await? else {
                self.pass().await?;
                return Ok(true);
            };
            step.warn(format!(
                "an attempt that did not pass may have left {name}, so the step runs"
            ));
        }
        step.driver().record(Event::CreatesChecked { step: step.pending.id.clone(), paths });
        Ok(false)
    }

    pub async fn begin(&self) -> Result<(), StepError> {
        self.update(|creates, path| {
            let before = (!creates.is_unfinished(path))
                .then(|| digest::metadata_digest(path, &creates.home));
            Some(Marker::Begun { before, run_folder: creates.run_folder.clone() })
        })
        .await
    }

    pub async fn pass(&self) -> Result<(), StepError> {
        self.update(|_, _| None).await
    }

    pub async fn fail(&self) -> Result<(), StepError> {
        self.update(|creates, path| {
            let metadata = path.metadata().ok()?;
            creates.is_unfinished(path).then(|| Marker::Left(identity(&metadata)))
        })
        .await
    }

    /// Gives each path the marker that `next` returns, or none.
    async fn update(&self, next: fn(&Self, &Path) -> Option<Marker>) -> Result<(), StepError> {
        if self.paths.is_empty() {
            return Ok(());
        }
        let creates = self.clone();
        let update = move || {
            for RequiredPath { absolute, .. } in &creates.paths {
                let file = creates.marker_file(absolute);
                let marker = next(&creates, absolute);
                if marker.is_some() {
                    create_private(&creates.markers)?;
                }
                write_marker(&file, marker)
                    .map_err(|source| StoreError::File { path: file, source })?;
            }
            Ok::<_, StoreError>(())
        };
        Ok(in_background(update).await??)
    }

    fn marker_file(&self, path: &Path) -> PathBuf {
        self.markers.join(&blake3::hash(path.as_os_str().as_bytes()).to_hex()[..32])
    }

    /// Whether an attempt that did not pass may have left the path as it is.
    fn is_unfinished(&self, path: &Path) -> bool {
        let Ok(metadata) = path.metadata() else { return false };
        let marker = match fs::read(self.marker_file(path)) {
            Ok(bytes) => serde_json::from_slice(&bytes),
            Err(error) => return error.kind() != io::ErrorKind::NotFound,
        };
        match marker {
            Ok(Marker::Left(left)) => left == identity(&metadata),
            Ok(Marker::Begun { before, run_folder }) => {
                let times =
                    created_or_changed_at(&metadata).zip(RunFolder::stopped_at(&run_folder));
                let is_newer_than_the_run = times.is_some_and(|(made, stopped)| made > stopped);
                !is_newer_than_the_run && before != Some(digest::metadata_digest(path, &self.home))
            }
            // A crash cut the marker short.
            Err(_) => true,
        }
    }
}

/// Writes the marker durably, or removes the file if there is no marker.
fn write_marker(file: &Path, marker: Option<Marker>) -> io::Result<()> {
    let Some(marker) = marker else {
        return match fs::remove_file(file) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            removed => removed,
        };
    };
    let mut out = crate::store::create_file(file)?;
    out.write_all(&serde_json::to_vec(&marker)?)?;
    out.sync_all()?;
    file.parent().map_or(Ok(()), |folder| File::open(folder)?.sync_all())
}

/// A file's identity changes when it is edited. A folder's changes only when it is replaced,
/// because adding a file to a half-made folder does not finish it.
fn identity(metadata: &Metadata) -> String {
    if metadata.is_dir() {
        digest::folder_identity(metadata)
    } else {
        format!("{} {} {:?}", metadata.ino(), metadata.len(), metadata.modified().ok())
    }
}

/// When a folder was made, or a file was last written or moved into place.
fn created_or_changed_at(metadata: &Metadata) -> Option<SystemTime> {
    if metadata.is_dir() {
        return metadata.created().ok();
    }
    let (seconds, nanos) =
        (metadata.ctime().try_into().ok()?, metadata.ctime_nsec().try_into().ok()?);
    SystemTime::UNIX_EPOCH.checked_add(Duration::new(seconds, nanos))
}
