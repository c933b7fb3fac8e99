//! The context that every operation needs, and the entry points that open a run.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use crate::agent::CodergenBackend;
use crate::config::{self, BadInput, Config, Loaded, Services, files, load_services};
use crate::env::EnvironmentFactory;
use crate::human::Interviewer;
use crate::lang::{Catalog, LintRule, Transform};
use crate::model::{RunId, SourceFile};
use crate::runtime::remote::{ClusterBackend, WorkerContext};
use crate::runtime::{
    Error, ForkOptions, History, LoadedPipeline, Observer, Options, Run, fork, load, open,
};
use crate::steps::Handler;
use crate::store::Store;
use crate::tools::{Tool, ToolRegistry};

#[derive(Clone)]
pub(crate) struct Engine {
    pub home: PathBuf,
    pub cwd: PathBuf,
    /// The built-in tools, and those that the program has added.
    pub tools: ToolRegistry,
    pub extensions: Extensions,
    pub environments: Arc<dyn EnvironmentFactory>,
    /// Where the store and Temporal are. Read from the configuration on first use.
    pub services: OnceLock<Services>,
    /// `None` in a build without the feature `cluster`.
    pub cluster: Option<Arc<dyn ClusterBackend>>,
    /// Set when this process is a worker.
    pub worker_context: Option<Arc<WorkerContext>>,
}

/// What a program has added through the library.
#[derive(Clone, Default)]
pub(crate) struct Extensions {
    pub tools: Vec<Arc<dyn Tool>>,
    pub handlers: BTreeMap<String, Arc<dyn Handler>>,
    pub backends: BTreeMap<String, Arc<dyn CodergenBackend>>,
    pub transforms: Vec<Transform>,
    pub lint_rules: Vec<LintRule>,
    pub interviewer: Option<Arc<dyn Interviewer>>,
    pub observers: Vec<Arc<dyn Observer>>,
    pub home: Option<PathBuf>,
    /// Values to redact in addition to the API keys.
    pub secrets: Vec<String>,
}

impl Engine {
    pub fn from_environment(
        extensions: Extensions,
        environments: Arc<dyn EnvironmentFactory>,
        cluster: Option<Arc<dyn ClusterBackend>>,
    ) -> Result<Self, BadInput> {
        let cwd = std::env::current_dir().and_then(|cwd| cwd.canonicalize());
        let cwd =
            cwd.map_err(|error| BadInput::bare(format!("cannot use the current folder: {error}")))?;
        let home = match &extensions.home {
            Some(home) => cwd.join(home),
            None => files::home(&cwd)?,
        };
        Ok(Self {
            home,
            cwd,
            tools: ToolRegistry::new(&extensions.tools)?,
            extensions,
            environments,
            services: OnceLock::new(),
            cluster,
            worker_context: None,
        })
    }

    /// Opens a new run of `target`, which is a file or the name of a built-in pipeline.
    pub async fn start(&self, target: &Path, options: &Options) -> Result<Run, Error> {
        let mut found = self.compile(target, options.config.as_deref())?;
        self.require_trust_to_run(&mut found, options).await?;
        // A server keeps its own store, because it could neither show nor stop a run in another.
        let engine = match options.server {
            Some(_) => self.clone(),
            None => self.with_services_of(&found.loaded.config)?,
        };
        open::start(&engine, found, target, options).await
    }

    /// Opens a new run of a pipeline that is given as DOT text.
    pub async fn start_text(&self, text: &str, options: &Options) -> Result<Run, Error> {
        const NAME: &str = "submitted.dot";
        let text = crate::lang::normalize(text);
        let mut found = load::compile_text(self, SourceFile { name: NAME.to_owned(), text })?;
        self.require_trust_to_run(&mut found, options).await?;
        open::start(self, found, Path::new(NAME), options).await
    }

    /// Reopens a stopped run. Returns `None` if the run has already succeeded.
    pub async fn resume(
        &self,
        name: &str,
        from: Option<&str>,
        options: &Options,
    ) -> Result<Option<Run>, Error> {
        let engine = self.with_config_file(options.config.as_deref())?;
        open::resume(&engine, engine.history()?.lock(name)?, from, options).await
    }

    /// Reopens a run of this server's queue. Returns `None` if it no longer waits for the server.
    pub async fn resume_queued(&self, run: &RunId, server: &str) -> Result<Option<Run>, Error> {
        open::resume_queued(self, run, server).await
    }

    /// Opens a new run that continues from a record of the run `name`.
    pub async fn fork(
        &self,
        name: &str,
        fork_options: &ForkOptions,
        options: &Options,
    ) -> Result<Run, Error> {
        let engine = self.with_config_file(options.config.as_deref())?;
        fork::fork(&engine, name, fork_options, options).await
    }

    /// Compiles `target`, which is a file or the name of a built-in pipeline.
    pub fn compile(
        &self,
        target: &Path,
        config_file: Option<&Path>,
    ) -> Result<LoadedPipeline, BadInput> {
        load::compile_file(self, target, config_file, None)
    }

    /// Loads `file`, or else the `orchestra.yaml` nearest to `pipeline_folder` or the current folder.
    pub fn configure(
        &self,
        file: Option<&Path>,
        pipeline_folder: Option<&Path>,
    ) -> Result<Loaded, BadInput> {
        let starts: Vec<_> = pipeline_folder.into_iter().chain([self.cwd.as_path()]).collect();
        config::load(file, &starts, &self.home)
    }

    /// The folder of the `orchestra.yaml` that applies in `folder`, which need not exist yet.
    pub fn project_folder_of(&self, folder: &Path) -> Option<PathBuf> {
        let real = self.cwd.join(folder).ancestors().find_map(|it| it.canonicalize().ok())?;
        config::load(None, &[&real], &self.home).ok()?.folder
    }

    pub fn services(&self) -> Result<&Services, BadInput> {
        if let Some(known) = self.services.get() {
            return Ok(known);
        }
        let found = load_services(&self.cwd, &self.home, Services::default())?;
        Ok(self.services.get_or_init(|| found))
    }

    /// A copy of this engine that uses the store and the Temporal that `config` names, if any.
    pub fn with_services_of(&self, config: &Config) -> Result<Self, BadInput> {
        let own = Services { store: config.store.clone(), temporal: config.temporal.clone() };
        let own = if self.environments.restrictions().no_services {
            Services::default()
        } else if let Some(known) = self.services.get() {
            own.or(known.clone())
        } else {
            load_services(&self.cwd, &self.home, own)?
        };
        Ok(Self { services: own.into(), ..self.clone() })
    }

    /// Like [`Self::with_services_of`], for the file that `--config` names.
    pub fn with_config_file(&self, file: Option<&Path>) -> Result<Self, BadInput> {
        match file {
            Some(file) => self.with_services_of(&self.configure(Some(file), None)?.config),
            None => Ok(self.clone()),
        }
    }

    /// Opens the store, and creates it if there is none.
    pub fn open_store(&self) -> Result<Store, Error> {
        Ok(Store::open(&self.home, self.services()?.store_url())?)
    }

    /// The recorded runs. Fails if there is no store yet.
    pub fn history(&self) -> Result<History, Error> {
        self.history_if_any()?.ok_or_else(|| {
            let message = format!("there are no runs in {}", self.home.display());
            BadInput::new(message, "`orchestra run` starts one").into()
        })
    }

    pub fn history_if_any(&self) -> Result<Option<History>, Error> {
        let store = Store::open_existing(&self.home, self.services()?.store_url())?;
        Ok(store.map(|store| History { store, project: self.project() }))
    }

    /// The tools, node types, backends and lint rules that a pipeline may name.
    pub fn catalog(&self, config: &Config) -> Result<Catalog, BadInput> {
        let Extensions { handlers, backends, transforms, lint_rules, .. } = &self.extensions;
        Ok(config.catalog(Catalog {
            tools: self.tools.configured(config)?.names().map(str::to_owned).collect(),
            types: handlers.keys().cloned().collect(),
            backends: backends.keys().cloned().collect(),
            transforms: transforms.clone(),
            lint_rules: lint_rules.clone(),
            ..Catalog::default()
        }))
    }

    /// Redacts `value` in every run that this engine opens.
    pub fn add_secret(&mut self, value: String) {
        self.extensions.secrets.push(value);
    }

    /// The name under which the store lists the current folder's runs.
    pub fn project(&self) -> String {
        files::project(&self.cwd).display().to_string()
    }
}
