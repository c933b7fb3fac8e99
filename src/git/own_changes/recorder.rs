//! Records what each step changes in the user's checkout, for a run that commits there and takes no
//! snapshots.
//!
//! The files' contents go to an object folder of the run's own, never into the user's repository.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::history::{ChangeHistory, Period};
use crate::git::{Checkout, Error, Git, Result};
use crate::model::{Repo, RunId, Timestamp};
use crate::store::create_private;

const LOG_FILE: &str = "periods.json";

pub(crate) struct ChangeRecorder<'a> {
    checkout: &'a Checkout<'a>,
    folder: PathBuf,
}

#[derive(Serialize, Deserialize)]
struct PeriodLog {
    ended: Vec<Period>,
    /// A period whose `after` is not known yet.
    open: Option<Period>,
}

fn folder_of(home: &Path, run: &RunId) -> PathBuf {
    Repo::folder_of_run(home, run).join("changes")
}

impl<'a> ChangeRecorder<'a> {
    pub fn new(checkout: &'a Checkout<'a>, home: &Path) -> Self {
        let name = blake3::hash(checkout.root().as_os_str().as_bytes()).to_hex();
        Self { checkout, folder: folder_of(home, &checkout.run_id()).join(&name[..16]) }
    }

    pub fn has_started(home: &Path, run: &RunId) -> bool {
        folder_of(home, run).exists()
    }

    /// Records the files that the run starts with. Without this, nothing is recorded later.
    pub async fn start(&self) -> Result<()> {
        self.write(&PeriodLog { ended: vec![self.scan().await?], open: None })
    }

    /// Call before a step works, unless another step is working already.
    pub async fn begin_period(&self, now: Timestamp) -> Result<()> {
        let Some(mut log) = self.read() else { return Ok(()) };
        let period = self.scan().await?;
        if let Some(crashed) = log.open.take() {
            let after = period.before.clone();
            log.ended.push(Period { after, shared_until: Some(now), ..crashed });
        }
        log.open = Some(period);
        self.write(&log)
    }

    /// Call when no step is working any more.
    pub async fn end_period(&self) -> Result<()> {
        let Some(mut log) = self.read() else { return Ok(()) };
        let Some(open) = log.open.take() else { return Ok(()) };
        let Period { after, head_after, .. } = self.scan().await?;
        match log.ended.last_mut() {
            Some(last)
                if (&last.after, &last.head_after) == (&open.before, &open.head)
                    && last.shared_until.is_none() =>
            {
                (last.after, last.head_after) = (after, head_after)
            }
            _ => log.ended.push(Period { after, head_after, ..open }),
        }
        self.write(&log)
    }

    /// What the run has changed so far. If its start was not recorded, that is every uncommitted file
    /// that was written after `started`.
    pub async fn history(&self, started: Timestamp) -> Result<ChangeHistory> {
        let (now, objects) = (self.scan().await?, self.private_git().await?);
        let periods = match self.read() {
            Some(PeriodLog { mut ended, open }) => {
                ended.extend(open.map(|open| Period {
                    after: now.after,
                    head_after: now.head,
                    ..open
                }));
                ended
            }
            None => {
                let before = match &now.head {
                    Some(head) => head.clone(),
                    None => objects.call("mktree").input("").text().await?,
                };
                vec![Period { before, staged: None, shared_until: Some(started), ..now }]
            }
        };
        Ok(ChangeHistory { objects, is_exact: false, periods })
    }

    async fn private_git(&self) -> Result<Git> {
        let (git, objects) = (&self.checkout.git, self.folder.join("objects"));
        if !objects.join("info/alternates").exists() {
            create_private(&objects.join("info")).map_err(|it| Error::new(it.to_string()))?;
            let line = format!("{}\n", git.git_path("objects").await?.display());
            fs::write(objects.join("info/alternates"), line).map_err(Error::at(&objects))?;
        }
        let git = git.clone().with("GIT_OBJECT_DIRECTORY", objects);
        Ok(git.with("GIT_INDEX_FILE", self.folder.join("index")))
    }

    /// Saves the files, and returns them as a period in which nothing has changed yet.
    async fn scan(&self) -> Result<Period> {
        let (checkout, git) = (self.checkout, self.private_git().await?);
        let head = checkout.head().await?;
        checkout.git.copy_index_to(&self.folder.join("index")).await?;
        let staged = git.call("write-tree").text().await.ok();
        git.clear_index_flags().await?;
        git.open_nested_repositories("HEAD").await?;
        let add = git.call("add -A --sparse --ignore-errors --").set([("core.safecrlf", "false")]);
        let added = add.args(checkout.pathspecs()).output().await?;
        if added.code > 1 {
            return Err(added.to_error());
        }
        // A conflict outside the run's folder would keep git from writing the tree.
        let unmerged = git.call("diff --cached --name-only --diff-filter=U").paths().await?;
        git.remove_entries(&unmerged).await?;
        let files = git.call("write-tree").text().await?;
        let head_after = head.clone();
        Ok(Period {
            head,
            head_after,
            staged,
            before: files.clone(),
            after: files,
            shared_until: None,
        })
    }

    fn read(&self) -> Option<PeriodLog> {
        serde_json::from_slice(&fs::read(self.folder.join(LOG_FILE)).ok()?).ok()
    }

    fn write(&self, log: &PeriodLog) -> Result<()> {
        let path = self.folder.join(LOG_FILE);
        let replace = || -> std::io::Result<()> {
            let file = tempfile::NamedTempFile::new_in(&self.folder)?;
            fs::write(file.path(), serde_json::to_vec(log)?)?;
            file.as_file().sync_all()?;
            file.persist(&path)?;
            Ok(())
        };
        replace().map_err(Error::at(&path))
    }
}
