//! Starts a run of a pipeline test: the same engine, in a scratch folder and on a virtual clock.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::RunMode;
use super::clock::VirtualClock;
use super::script::Script;
use crate::config::Services;
use crate::env::Restrictions;
use crate::model::SourceFile;
use crate::runtime::{Engine, Error, Extensions, LoadedPipeline, Options, Run};

impl LoadedPipeline {
    /// The sources of the pipeline and its children, by file.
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

/// An engine for a test or a replay. It keeps the program's own handlers and tools, but has no
/// interviewer, observers or services.
pub(super) fn isolated_engine(
    engine: &Engine,
    home: PathBuf,
    cwd: PathBuf,
    mode: RunMode,
) -> Engine {
    let extensions =
        Extensions { interviewer: None, observers: Vec::new(), ..engine.extensions.clone() };
    Engine {
        home,
        cwd,
        tools: engine.tools.clone(),
        extensions,
        environments: Arc::new(mode),
        services: Services::default().into(),
        cluster: None,
        worker_context: None,
    }
}

/// Starts the run of a test. `cwd` stands for the user's folder, and holds a repository for each that is configured.
pub(super) async fn start_test(
    engine: &Engine,
    target: &Path,
    [home, cwd]: [&Path; 2],
    script: Script,
    restrictions: Restrictions,
    options: &Options,
) -> Result<Run, Error> {
    let mut found = engine.compile(target, options.config.as_deref())?;
    engine.require_trust_to_test(&found)?;
    // A budget of time would count the waits that a test skips.
    found.loaded.config.budget = Default::default();
    let workspace = &mut found.loaded.config.workspace;
    // Drop the settings that refer to the user's real repositories.
    (workspace.setup, workspace.include, found.loaded.env_files) = Default::default();
    let are_several = workspace.repos.len() > 1;
    for (name, repo) in &mut workspace.repos {
        repo.path = if are_several { cwd.join(name) } else { cwd.to_owned() };
        (repo.remote, repo.push, repo.setup) = Default::default();
    }
    let mode = RunMode::Test {
        clock: Arc::new(VirtualClock::skipping()),
        script: Arc::new(script),
        restrictions,
    };
    let engine = isolated_engine(engine, home.to_owned(), cwd.to_owned(), mode);
    crate::runtime::open::start(&engine, found, target, options).await
}
