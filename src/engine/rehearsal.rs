//! Starts a run of a pipeline test: the same engine, in a scratch folder and on a virtual clock.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{Engine, Error, Extensions, Found, Options, Run};
use crate::backend::Script;
use crate::config::Services;
use crate::handler::{Clock, Pace, Staging};
use crate::model::SourceFile;

impl Found {
    /// Of the pipeline and its children, by file.
    pub fn sources(&self) -> BTreeMap<String, SourceFile> {
        let children =
            self.compiled.pipeline.iter().flat_map(|it| it.children.keys()).filter_map(|name| {
                let text = self.discovery.recorded.files.get(name)?.clone();
                Some((name.clone(), SourceFile { name: name.clone(), text }))
            });
        children.chain([(String::new(), self.source.clone())]).collect()
    }

    /// The names under `workspace.repos`.
    pub fn repos(&self) -> impl Iterator<Item = &String> {
        self.loaded.config.workspace.repos.keys()
    }
}

impl Engine {
    /// It keeps the program's own handlers and tools, and has nobody to ask or to tell.
    pub(super) fn staged(&self, home: PathBuf, cwd: PathBuf, staging: Staging) -> Self {
        let extensions =
            Extensions { interviewer: None, observers: Vec::new(), ..self.extensions.clone() };
        Self {
            home,
            cwd,
            tools: self.tools.clone(),
            extensions,
            staging,
            services: Services::default().into(),
            post: None,
        }
    }

    /// `cwd` stands for the user's folder, and holds a repository for each that is configured.
    pub async fn rehearse(
        &self,
        target: &Path,
        [home, cwd]: [&Path; 2],
        script: Script,
        staging: Staging,
        options: &Options,
    ) -> Result<Run, Error> {
        let mut found = self.compile(target, options.config.as_deref())?;
        // A budget of time would count the waits that a test skips.
        found.loaded.config.budget = Default::default();
        let workspace = &mut found.loaded.config.workspace;
        // These are about the user's real repositories.
        (workspace.setup, workspace.include, found.loaded.env_files) = Default::default();
        let are_several = workspace.repos.len() > 1;
        for (name, repo) in &mut workspace.repos {
            repo.path = if are_several { cwd.join(name) } else { cwd.to_owned() };
            (repo.remote, repo.push, repo.setup) = Default::default();
        }
        let staging = Staging {
            clock: Arc::new(Clock::new(Pace::Skipping)),
            script: Some(Arc::new(script)),
            ..staging
        };
        self.staged(home.to_owned(), cwd.to_owned(), staging)
            .start_found(found, target, options)
            .await
    }
}
