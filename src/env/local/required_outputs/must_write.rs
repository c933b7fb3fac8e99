//! `must_write`: one of the paths must have been written since the node's first visit.
//!
//! The log holds each path's [`Baseline`]. Metadata shows any write, but a worktree that is rebuilt
//! (by a fork, a worker or crash recovery) gets new metadata. So the baseline's metadata is taken
//! again then, and its content shows what was written before.

use std::path::PathBuf;

use super::{RequiredPath, digest, in_background};
use crate::env::{LocalEnvironment, Step};
use crate::model::{Baseline, Event, Fault};

pub(super) struct MustWrite {
    digester: Digester,
    paths: Vec<(RequiredPath, Baseline)>,
}

/// Computes the digests of paths in the step's workspace.
#[derive(Clone)]
struct Digester {
    home: PathBuf,
    has_snapshots: bool,
}

impl Digester {
    fn metadata(&self, path: &RequiredPath) -> String {
        digest::metadata_digest(&path.absolute, &self.home)
    }

    /// A folder with no snapshots is never rebuilt, so its content need not be read.
    fn content(&self, path: &RequiredPath) -> Option<String> {
        self.has_snapshots.then(|| digest::content_digest(&path.absolute, &self.home))
    }
}

impl MustWrite {
    /// Records a baseline for each path that has none, or whose metadata is out of date.
    pub async fn begin(
        env: &LocalEnvironment,
        step: &Step<'_>,
        paths: Vec<RequiredPath>,
    ) -> Result<Self, Fault> {
        let pending = step.pending;
        let workdir = env.workspace_root(step);
        let digester = Digester {
            home: step.run_context.home.clone(),
            has_snapshots: env.tree(step).is_some(),
        };
        let identity = workdir.metadata().map(|it| digest::folder_identity(&it));
        let generation = format!(
            "{} {} {}",
            workdir.display(),
            identity.unwrap_or_default(),
            pending.crash_restores
        );
        let generation = blake3::hash(generation.as_bytes()).to_hex()[..16].to_owned();
        // A step that is under way with no baseline in the log may have done its writing already.
        let is_too_late = pending.baselines.is_empty()
            && (!pending.turns.is_empty()
                || pending.open_turn.is_some()
                || pending.joined.is_some()
                || !pending.answers.is_empty());

        let mut watched = Vec::new();
        for path in paths {
            let key = path.absolute.strip_prefix(&workdir).unwrap_or(&path.absolute);
            let key = key.to_string_lossy().into_owned();
            let earlier = pending.baselines.get(&key).cloned();
            if let Some(current) = earlier.clone().filter(|it| it.generation == generation) {
                watched.push((path, current));
                continue;
            }
            let (digester, required, generation) =
                (digester.clone(), path.clone(), generation.clone());
            let baseline = in_background(move || {
                let metadata = digester.metadata(&required);
                match earlier {
                    Some(earlier) => Baseline { generation, metadata, ..earlier },
                    None => Baseline {
                        path: key,
                        generation,
                        metadata,
                        content: digester.content(&required),
                        is_written: is_too_late,
                    },
                }
            })
            .await?;
            record(step, baseline.clone());
            watched.push((path, baseline));
        }
        Ok(Self { digester, paths: watched })
    }

    /// Returns the reason for a failure if no path has been written.
    pub async fn check(&self, step: &Step<'_>) -> Result<Option<String>, Fault> {
        if self.paths.is_empty() || self.paths.iter().any(|(_, baseline)| baseline.is_written) {
            return Ok(None);
        }
        for (path, baseline) in &self.paths {
            let (digester, path) = (self.digester.clone(), path.clone());
            let (metadata, content) =
                in_background(move || (digester.metadata(&path), digester.content(&path))).await?;
            if content.is_some() && baseline.content.is_some() && content != baseline.content {
                return Ok(None);
            }
            if metadata != baseline.metadata {
                // Only the metadata shows this write, and a rebuilt worktree would lose that.
                record(step, Baseline { is_written: true, ..baseline.clone() });
                return Ok(None);
            }
        }
        let names: Vec<_> = self.paths.iter().map(|(path, _)| path.name.as_str()).collect();
        Ok(Some(format!("it did not write {}, which was there before", names.join(" or "))))
    }
}

fn record(step: &Step, baseline: Baseline) {
    step.driver().record(Event::BaselineRecorded { step: step.pending.id.clone(), baseline });
}
