//! A step's folders and files on this machine.

use std::fmt::Display;
use std::path::{Component, Path, PathBuf};

use super::{LocalEnvironment, Repositories, stage_folder};
use crate::config::{env_file, files};
use crate::env::{Step, StepFiles};
use crate::lang::MAX_SOURCE_BYTES;
use crate::model::{Fault, FaultKind};
use crate::store::StoreError;

impl LocalEnvironment {
    pub(super) fn workspace_root(&self, step: &Step<'_>) -> PathBuf {
        match &self.repos.workspace {
            Some(workspace) => workspace.layout.workdir(step.pending.location.tree()),
            None => step.run_context.workdir.clone(),
        }
    }

    /// The folder that the step's pipeline runs in. A child's may be below the workspace's root.
    fn pipeline_folder(&self, step: &Step<'_>) -> PathBuf {
        self.workspace_root(step).join(step.pending.location.folder.clone().unwrap_or_default())
    }

    /// The name and folder of each configured repository.
    pub(super) fn repo_folders(&self, step: &Step<'_>) -> Vec<(String, PathBuf)> {
        let Repositories { workspace, settings, .. } = &self.repos;
        let mut folders = Vec::new();
        for (name, section) in &settings.repos {
            let Some(workspace) = workspace else {
                folders.push((name.clone(), section.path.clone()));
                continue;
            };
            if workspace.layout.is_in_place {
                let path = section.path.canonicalize().unwrap_or_else(|_| section.path.clone());
                let in_tree = workspace.layout.repos.iter().find_map(|repo| {
                    let worktree = workspace.layout.worktree(step.pending.location.tree(), repo);
                    Some(worktree.join(path.strip_prefix(&repo.checkout).ok()?))
                });
                folders.push((name.clone(), in_tree.unwrap_or(path)));
            } else if let Some(repo) = workspace.layout.repos.iter().find(|repo| repo.name == *name)
            {
                let worktree = workspace.layout.worktree(step.pending.location.tree(), repo);
                folders.push((name.clone(), worktree.join(&repo.prefix)));
            }
        }
        folders
    }

    /// Masks the secrets of a `.env` that `setup` or an earlier step has made. Only the usual names
    /// are tried, because this runs before every step.
    pub(super) fn learn_secrets(&self, step: &Step<'_>) {
        if step.pending.handler.does_work() {
            let files = [".env", ".env.local"].map(|name| self.workspace_root(step).join(name));
            let secrets = files.iter().flat_map(|path| env_file::secrets_in(path));
            step.driver().redactor.learn(secrets.collect());
        }
    }

    /// The canonical path of `folder`, or the reason why the step cannot use it.
    fn resolve_in_workspace(&self, step: &Step<'_>, folder: &Path) -> Result<PathBuf, String> {
        let real = folder.canonicalize().map_err(|error| error.to_string())?;
        if real.starts_with(self.workspace_root(step)) {
            Ok(real)
        } else {
            Err("it is outside the workspace".to_owned())
        }
    }
}

impl StepFiles for LocalEnvironment {
    fn cwd(&self, step: &Step<'_>) -> Result<PathBuf, Fault> {
        let relative = step.render_optional("cwd", step.node.cwd.as_deref())?;
        let wanted = self.pipeline_folder(step).join(relative.unwrap_or_default());
        self.resolve_in_workspace(step, &wanted).map_err(|why| {
            Fault::error(FaultKind::System, format!("cannot run in {}: {why}", wanted.display()))
        })
    }

    fn stage_path(&self, step: &Step<'_>) -> PathBuf {
        stage_folder(step).path
    }

    fn reset_stage(&self, step: &Step<'_>, stale: &[&str]) -> Result<(), StoreError> {
        stage_folder(step).prepare_attempt(stale)
    }

    fn write_stage_file(&self, step: &Step<'_>, name: &str, text: &str) -> Result<(), StoreError> {
        stage_folder(step).replace(name, text)
    }

    fn read_status_files(&self, step: &Step<'_>) -> Vec<Option<String>> {
        let read = |path: &PathBuf| {
            // Reading a pipe could block forever.
            if !path.is_file() {
                return None;
            }
            Some(files::read(path, MAX_SOURCE_BYTES).ok()?.text)
        };
        stage_folder(step).written_status_files().iter().map(read).collect()
    }

    fn write_status_file(&self, step: &Step<'_>, text: &str) -> Result<(), StoreError> {
        stage_folder(step).write_status(text)
    }

    fn restore_status_file(&self, step: &Step<'_>) -> Result<(), StoreError> {
        let stage = stage_folder(step);
        // A worker's stage folder may hold the files of any earlier visit.
        if step.pending.is_on_a_worker {
            stage.prepare_attempt(&[])?;
        }
        stage.restore_status(step.pending.status_file.as_deref())
    }

    fn remove_status_file(&self, step: &Step<'_>) {
        stage_folder(step).remove_status();
    }

    fn write_history(&self, step: &Step<'_>, path_template: &str, text: &str) -> Result<(), Fault> {
        if self.ignores_files {
            return Ok(());
        }
        let name = step.render("history", path_template)?;
        let unusable = |why: &dyn Display| {
            Fault::error(FaultKind::System, format!("cannot write the history to {name}: {why}"))
        };
        let wanted = self.pipeline_folder(step).join(name.trim());
        let (Some(Component::Normal(file)), Some(folder)) =
            (wanted.components().next_back(), wanted.parent())
        else {
            return Err(unusable(&"it names no file"));
        };
        let path =
            self.resolve_in_workspace(step, folder).map_err(|why| unusable(&why))?.join(file);
        // Remove the file first, so that a link that the agent has left there is not followed.
        let _ = std::fs::remove_file(&path);
        std::fs::write(&path, step.driver().redactor.text(text).as_bytes())
            .map_err(|error| unusable(&error))
    }
}
