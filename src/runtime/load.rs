//! Finds a pipeline and the configuration around it, and compiles it.

use std::path::{Path, PathBuf};

use crate::config::{self, BadInput, Config, Discovery, Keys, Loaded, files};
use crate::lang::{self, Compiled, MAX_SOURCE_BYTES};
use crate::model::{Diagnostic, Pipeline, SourceFile, text};
use crate::runtime::Engine;

/// A compiled pipeline, with the configuration and the files that were found for it.
pub(crate) struct LoadedPipeline {
    pub source: SourceFile,
    pub compiled: Compiled,
    pub loaded: Loaded,
    pub discovery: Discovery,
    /// The folder of the pipeline's file. `None` for a built-in pipeline.
    pub folder: Option<PathBuf>,
}

/// Compiles `target`, which is a file or the name of a built-in pipeline. A `recorded`
/// configuration replaces the one that is found on disk.
pub(crate) fn compile_file(
    engine: &Engine,
    target: &Path,
    config_file: Option<&Path>,
    recorded: Option<Config>,
) -> Result<LoadedPipeline, BadInput> {
    // A project cannot put its own pipeline in place of a built-in one. `./NAME` names the file.
    let is_built_in = config::built_in_pipelines().any(|name| target.as_os_str() == name);
    let is_file = !is_built_in && target.exists() && !target.is_dir();
    let source = if is_file { files::read(target, MAX_SOURCE_BYTES)? } else { built_in(target)? };
    let real = target.canonicalize().ok().filter(|_| is_file);
    let pipeline_folder = real.as_deref().and_then(Path::parent);
    compile_source(engine, source, pipeline_folder, config_file, recorded, !is_file)
}

/// Compiles a pipeline that has no file, as if it were in the current folder.
pub(super) fn compile_text(
    engine: &Engine,
    source: SourceFile,
) -> Result<LoadedPipeline, BadInput> {
    compile_source(engine, source, Some(&engine.cwd), None, None, false)
}

fn compile_source(
    engine: &Engine,
    source: SourceFile,
    pipeline_folder: Option<&Path>,
    config_file: Option<&Path>,
    recorded: Option<Config>,
    is_built_in: bool,
) -> Result<LoadedPipeline, BadInput> {
    let loaded = engine.configure(config_file, pipeline_folder)?;
    let loaded = Loaded { config: recorded.unwrap_or(loaded.config), ..loaded };
    let mut discovery =
        Discovery::new(pipeline_folder, &loaded, &engine.home, engine.catalog(&loaded.config)?)
            .for_a_built_in(is_built_in);
    let mut compiled = lang::compile(&source, &mut discovery);
    let redactor = Keys::load(&loaded.config, &loaded.env_files).unwrap_or_default().redactor();
    for diagnostic in &mut compiled.diagnostics {
        diagnostic.mask(&redactor);
    }
    let folder = pipeline_folder.map(Path::to_owned);
    Ok(LoadedPipeline { compiled, source, loaded, discovery, folder })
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

/// Returns the pipeline and its warnings, or fails with its errors.
pub(crate) fn runnable(compiled: Compiled) -> Result<(Pipeline, Vec<Diagnostic>), BadInput> {
    match compiled.pipeline {
        Some(pipeline) => Ok((pipeline, compiled.diagnostics)),
        None => Err(BadInput::Diagnostics(compiled.diagnostics)),
    }
}
