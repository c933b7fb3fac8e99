//! Finds a pipeline and the configuration around it, and compiles it.

use std::path::{Path, PathBuf};

use super::Engine;
use crate::config::{self, BadInput, Config, Discovery, Keys, Loaded, files};
use crate::lang::{self, Compiled, MAX_SOURCE_BYTES};
use crate::model::{Diagnostic, Pipeline, SourceFile, text};

pub(crate) struct Found {
    pub source: SourceFile,
    pub compiled: Compiled,
    pub(super) loaded: Loaded,
    pub(super) discovery: Discovery,
}

impl Engine {
    /// `target` is a file, or else the name of a built-in pipeline.
    pub fn compile(&self, target: &Path, config_file: Option<&Path>) -> Result<Found, BadInput> {
        self.compile_under(target, config_file, None)
    }

    /// A `recorded` configuration takes the place of the one that is found.
    pub(super) fn compile_under(
        &self,
        target: &Path,
        config_file: Option<&Path>,
        recorded: Option<Config>,
    ) -> Result<Found, BadInput> {
        let is_file = target.exists() && !target.is_dir();
        let source =
            if is_file { files::read(target, MAX_SOURCE_BYTES)? } else { built_in(target)? };
        let real = target.canonicalize().ok().filter(|_| is_file);
        let beside = real.as_deref().and_then(Path::parent);
        self.compile_source(source, beside, config_file, recorded, !is_file)
    }

    /// A pipeline that has no file stands as if in the current folder.
    pub(super) fn compile_text(&self, source: SourceFile) -> Result<Found, BadInput> {
        self.compile_source(source, Some(&self.cwd), None, None, false)
    }

    fn compile_source(
        &self,
        source: SourceFile,
        beside: Option<&Path>,
        config_file: Option<&Path>,
        recorded: Option<Config>,
        is_built_in: bool,
    ) -> Result<Found, BadInput> {
        let loaded = self.configure(config_file, beside)?;
        let loaded = Loaded { config: recorded.unwrap_or(loaded.config), ..loaded };
        let mut discovery =
            Discovery::new(beside, &loaded, &self.home, self.catalog(&loaded.config)?)
                .for_a_built_in(is_built_in);
        let mut compiled = lang::compile(&source, &mut discovery);
        let redactor = Keys::load(&loaded.config, &loaded.env_files).unwrap_or_default().redactor();
        compiled.diagnostics.iter_mut().for_each(|diagnostic| diagnostic.mask(&redactor));
        Ok(Found { compiled, source, loaded, discovery })
    }

    /// Where the `orchestra.yaml` is that applies in a folder, which need not exist yet.
    pub fn project_folder_of(&self, folder: &Path) -> Option<PathBuf> {
        let real = self.cwd.join(folder).ancestors().find_map(|it| it.canonicalize().ok())?;
        config::load(None, &[&real], &self.home).ok()?.folder
    }

    pub(super) fn configure(
        &self,
        file: Option<&Path>,
        beside: Option<&Path>,
    ) -> Result<Loaded, BadInput> {
        let starts: Vec<_> = beside.into_iter().chain([self.cwd.as_path()]).collect();
        config::load(file, &starts, &self.home)
    }
}

fn built_in(target: &Path) -> Result<SourceFile, BadInput> {
    let name = target.to_string_lossy();
    config::built_in_pipeline(&name).ok_or_else(|| {
        let folder = target.parent().unwrap_or(Path::new(""));
        let entries = Path::new(".").join(folder).read_dir().into_iter().flatten().flatten();
        let siblings: Vec<_> =
            entries.map(|entry| folder.join(entry.file_name()).display().to_string()).collect();
        let siblings = siblings.iter().map(String::as_str).filter(|sibling| *sibling != name);
        let fix = text::did_you_mean(&format!("{name}.dot"), siblings.clone())
            .or_else(|| text::did_you_mean(&name, siblings.chain(config::built_in_pipelines())))
            .unwrap_or_else(|| {
                let built_in: Vec<_> = config::built_in_pipelines().collect();
                format!("name a DOT file, or a built-in pipeline: {}", built_in.join(", "))
            });
        BadInput::new(format!("there is no pipeline file `{name}`"), fix)
    })
}

/// The pipeline and its warnings, unless it has errors.
pub(super) fn runnable(compiled: Compiled) -> Result<(Pipeline, Vec<Diagnostic>), BadInput> {
    match compiled.pipeline {
        Some(pipeline) => Ok((pipeline, compiled.diagnostics)),
        None => Err(BadInput::Diagnostics(compiled.diagnostics)),
    }
}
