//! The built-in pipelines, for listing and for copying out.

use std::path::Path;

use serde::Serialize;

use super::{Error, Service};
use crate::config::{self, Discovery, Loaded};
use crate::lang::{self, inputs};
use crate::model::{Pipeline, SourceFile};
use crate::runtime::load::runnable;

#[derive(Serialize)]
pub(crate) struct BuiltinPipeline {
    pub name: String,
    /// The first line of the comment at the top of the file.
    pub description: String,
    pub inputs: Vec<BuiltinInput>,
}

#[derive(Serialize)]
pub(crate) struct BuiltinInput {
    pub name: String,
    pub default: Option<String>,
    pub required: bool,
}

struct CompiledBuiltin {
    source: SourceFile,
    pipeline: Pipeline,
    /// Holds every file that the pipeline reads.
    discovery: Discovery,
}

impl Service {
    pub fn builtin_pipelines(&self) -> Result<Vec<BuiltinPipeline>, Error> {
        config::built_in_pipelines().map(|name| self.builtin_pipeline(name)).collect()
    }

    pub fn builtin_pipeline(&self, name: &str) -> Result<BuiltinPipeline, Error> {
        let CompiledBuiltin { source, pipeline, .. } = self.compile_builtin(name)?;
        let required = inputs::missing(&pipeline, &Default::default());
        let inputs = pipeline.inputs.into_iter().map(|input| BuiltinInput {
            required: required.contains(&input.name),
            name: input.name,
            default: input.default,
        });
        let first_line = source.text.lines().next().unwrap_or_default();
        let description = first_line.trim_start_matches(['/', ' ']).to_owned();
        Ok(BuiltinPipeline { name: name.to_owned(), description, inputs: inputs.collect() })
    }

    /// The names and texts of a built-in pipeline, its tests and the files that it reads. The
    /// pipeline comes first.
    pub(super) fn builtin_files(&self, name: &str) -> Result<Vec<(String, String)>, Error> {
        let CompiledBuiltin { source, discovery, .. } = self.compile_builtin(name)?;
        let mut files = vec![(format!("{name}.dot"), source.text)];
        files.extend(config::built_in_tests(name));
        files.extend(discovery.recorded.files);
        Ok(files)
    }

    /// Compiles the pipeline as it is in the binary, ignoring the user's files and settings.
    fn compile_builtin(&self, name: &str) -> Result<CompiledBuiltin, Error> {
        let source = config::built_in_pipeline(name)
            .ok_or_else(|| Error::UnknownBuiltin { name: name.to_owned() })?;
        let Loaded { config, .. } = config::load(None, &[], Path::new("/dev/null"))?;
        let mut discovery = Discovery::of_built_in_files(self.engine.catalog(&config)?);
        let (pipeline, _) = runnable(lang::compile(&source, &mut discovery))?;
        Ok(CompiledBuiltin { source, pipeline, discovery })
    }
}
