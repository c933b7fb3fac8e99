//! What a handler is given.

use std::fmt::Display;
use std::path::PathBuf;
use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use super::{Clock, Repositories};
use crate::backend::{Halt, Link, Script, Tape, Trouble};
use crate::config::files;
use crate::lang::template::Templates;
use crate::lang::{MAX_SOURCE_BYTES, Schema, aliases};
use crate::machine::PendingStep;
use crate::model::{Fault, FaultKind, Node, Outcome, Pipeline, Timestamp, text};
use crate::process::Variables;
use crate::prompt::read_status_file;
use crate::store::{RunFolder, StageFolder};
use crate::tools::{Folder, Launcher, Workbench};
use crate::workspace::SharedTree;

/// What stands in for the world, in a scripted run, a test or a replay.
#[derive(Clone, Default)]
pub(crate) struct Staging {
    pub clock: Arc<Clock>,
    pub script: Option<Arc<Script>>,
    pub tape: Option<Arc<Tape>>,
    /// No command may use TCP.
    pub is_offline: bool,
    /// No `cwd`, `creates` or `must_write` is looked at, and no `setup` runs.
    pub ignores_files: bool,
}

impl Staging {
    /// A test or a replay, which reaches no forge and no server.
    pub fn is_a_rehearsal(&self) -> bool {
        !self.clock.is_real()
    }
}

/// What all the steps of a run share.
pub(crate) struct Site {
    pub pipeline: Arc<Pipeline>,
    /// The user's own folder.
    pub workdir: PathBuf,
    pub repos: Repositories,
    /// Canonical.
    pub home: PathBuf,
    pub folder: RunFolder,
    pub launcher: Arc<Launcher>,
    pub simulate: bool,
    pub staging: Staging,
    pub link: Link,
    /// Cancelled once the run is stopping, if only to pause. What merely waits need not go on.
    pub winding_down: CancellationToken,
    /// Cancelled if it stops because its process is ending, which counts as a crash.
    pub dying: CancellationToken,
}

pub(crate) struct Step<'a> {
    pub site: &'a Site,
    /// The one that the node is in.
    pub pipeline: &'a Pipeline,
    pub cancel: &'a CancellationToken,
    pub node: &'a Node,
    pub pending: &'a PendingStep,
    pub stage: StageFolder,
}

impl Step<'_> {
    pub async fn sleep_until(&self, time: Timestamp) -> Result<(), Halt> {
        self.queue_for(time, 0).await
    }

    /// On a virtual clock, the lower `rank` wakes first.
    pub(super) async fn queue_for(&self, time: Timestamp, rank: u64) -> Result<(), Halt> {
        let sleep = self
            .site
            .winding_down
            .run_until_cancelled(self.site.staging.clock.sleep_until(time, rank));
        self.cancel.run_until_cancelled(sleep).await.flatten().ok_or(Halt::Cancelled)
    }

    /// At the timeout the work is asked to stop, not dropped, so that it ends its processes and
    /// counts its cost.
    pub(super) async fn until_its_timeout<T>(
        &self,
        cancel: &CancellationToken,
        work: impl Future<Output = T>,
    ) -> T {
        let deadline = async {
            if let Some(timeout) = self.node.timeout {
                tokio::time::sleep(timeout).await;
                cancel.cancel();
            }
            std::future::pending().await
        };
        tokio::select! {
            biased;
            done = work => done,
            never = deadline => never,
        }
    }

    /// The same, where whatever goes wrong after `cancel` is put down to it.
    pub(super) async fn within_its_time<T>(
        &self,
        cancel: &CancellationToken,
        work: impl Future<Output = Result<T, Trouble>>,
    ) -> Result<T, Trouble> {
        match self.until_its_timeout(cancel, work).await {
            Err(_) if self.cancel.is_cancelled() => Err(Halt::Cancelled.into()),
            Err(_) if cancel.is_cancelled() => Err(self.overran().into()),
            ended => ended,
        }
    }

    pub(super) fn overran(&self) -> Fault {
        let limit = text::duration(self.node.timeout.unwrap_or_default());
        Fault::error(FaultKind::Timeout, format!("it was still running after {limit}"))
    }

    pub(super) fn tree(&self) -> Option<SharedTree> {
        Some(self.site.repos.workspace.as_ref()?.tree(self.pending.place.tree()))
    }

    /// The root of the step's workspace.
    pub(super) fn workdir(&self) -> PathBuf {
        let workspace = self.site.repos.workspace.as_ref();
        workspace.map_or_else(
            || self.site.workdir.clone(),
            |it| it.layout.workdir(self.pending.place.tree()),
        )
    }

    /// Where the step's pipeline runs, which for a child may be below the root.
    pub(super) fn pipeline_folder(&self) -> PathBuf {
        self.workdir().join(self.pending.place.folder.clone().unwrap_or_default())
    }

    fn repo_folders(&self) -> Vec<(String, PathBuf)> {
        let Repositories { workspace, settings, .. } = &self.site.repos;
        let folders = settings.repos.iter().filter_map(|(name, section)| {
            let Some(layout) = workspace.as_ref().map(|it| &it.layout) else {
                return Some((name.clone(), section.path.clone()));
            };
            let repo = layout.repos.iter().find(|it| it.name == *name)?;
            Some((
                name.clone(),
                layout.worktree(self.pending.place.tree(), repo).join(&repo.prefix),
            ))
        });
        folders.collect()
    }

    pub(super) fn templates(&self) -> Templates<'_> {
        Templates::new(&self.pending.position.context, self.site.simulate)
    }

    pub(super) fn render(&self, attribute: &str, source: &str) -> Result<String, Fault> {
        self.templates().text(source).map_err(|fault| fault.within(attribute))
    }

    /// The folder to run in, which no `..` or symbolic link can move out of the workspace.
    pub(super) fn cwd(&self) -> Result<PathBuf, Fault> {
        let relative = self.node.cwd.as_deref().map(|cwd| self.render("cwd", cwd)).transpose()?;
        let wanted = self.pipeline_folder().join(relative.unwrap_or_default());
        let unusable = |why: &dyn Display| {
            Fault::error(FaultKind::System, format!("cannot run in {}: {why}", wanted.display()))
        };
        let real = wanted.canonicalize().map_err(|error| unusable(&error))?;
        if real.starts_with(self.workdir()) {
            Ok(real)
        } else {
            Err(unusable(&"it is outside the workspace"))
        }
    }

    /// What each child of the step finds in its environment.
    pub(super) fn variables(&self) -> Variables {
        let mut variables = vec![
            ("ORCHESTRA_STATUS_FILE", self.stage.path.join(StageFolder::STATUS).into_os_string()),
            ("ORCHESTRA_STAGE_DIR", self.stage.path.clone().into()),
            ("ORCHESTRA_RUN_DIR", self.site.folder.path.clone().into()),
            ("ORCHESTRA_RUN_ID", self.site.link.run.0.clone().into()),
            ("ORCHESTRA_NODE_ID", self.node.id.as_str().replace('\0', "").into()),
        ];
        for (ours, theirs) in aliases::VARIABLES {
            let value = variables.iter().find(|(name, _)| *name == ours).map(|(_, it)| it.clone());
            variables.extend(value.map(|value| (theirs, value)));
        }
        variables
    }

    /// It can be cancelled alone, and is with the run.
    pub(super) fn workbench(&self) -> Result<Workbench, Fault> {
        let site = self.site;
        let (live, id) = (site.link.live.clone(), self.pending.id.clone());
        let has_own_folder = (self.node.cwd.is_some() || self.pending.place.folder.is_some())
            && !site.simulate
            && !site.staging.ignores_files;
        Ok(Workbench {
            folder: Folder {
                workspace: self.workdir(),
                cwd: if has_own_folder { self.cwd()? } else { self.workdir() },
                home: site.home.clone(),
                redactor: site.link.redactor.clone(),
                cancel: self.cancel.child_token(),
            },
            stage: self.stage.clone(),
            launcher: site.launcher.clone(),
            variables: self.variables(),
            tree: self.tree(),
            owner: format!("{}/{}", site.link.run, self.pending.place.tree()),
            repos: self.repo_folders(),
            live: Arc::new(move |bytes| live(&id, bytes)),
        })
    }

    pub(super) fn schema(&self) -> Result<Option<Schema<'_>>, Fault> {
        let schema = self.node.output_schema.as_ref().map(Schema::new).transpose();
        schema.map_err(|why| Fault::error(FaultKind::OutputSchema, why))
    }

    pub(super) fn has_a_status_file(&self) -> bool {
        self.stage.path.join(StageFolder::STATUS).symlink_metadata().is_ok()
    }

    /// What this attempt wrote to its status file, if anything.
    pub(super) fn reported(&self) -> Result<Option<Outcome>, Fault> {
        if !self.has_a_status_file() {
            return Ok(None);
        }
        let path = self.stage.path.join(StageFolder::STATUS);
        // Reading a pipe could wait for ever.
        let source = path.is_file().then(|| files::read(&path, MAX_SOURCE_BYTES).ok()).flatten();
        let text = source.ok_or_else(|| "it is not a text file of at most 16 MiB".to_owned());
        let outcome = text.and_then(|source| {
            read_status_file(&self.site.link.redactor.text(&source.text), self.pipeline)
        });
        outcome.map(|it| Some(Outcome { is_given: true, ..it })).map_err(|why| {
            Fault::error(FaultKind::StatusFile, format!("cannot read the status file: {why}"))
        })
    }
}
