//! The built-in pipelines, for listing and for copying out.

use std::path::Path;

use serde::Serialize;

use super::Engine;
use super::load::runnable;
use crate::config::{self, BadInput, Discovery, Loaded};
use crate::lang::{self, inputs};
use crate::model::{Pipeline, SourceFile};

#[derive(Serialize)]
pub(crate) struct Shipped {
    pub name: String,
    /// The first line of the comment that it starts with.
    pub description: String,
    pub inputs: Vec<ShippedInput>,
}

#[derive(Serialize)]
pub(crate) struct ShippedInput {
    pub name: String,
    pub default: Option<String>,
    pub required: bool,
}

impl Engine {
    /// As it is in the binary, whatever files and settings the user has, and with all that it reads.
    fn as_shipped(&self, name: &str) -> Result<(SourceFile, Pipeline, Discovery), BadInput> {
        let source = config::built_in_pipeline(name).ok_or_else(|| {
            let fix = format!(
                "the built-in ones are {}",
                config::built_in_pipelines().collect::<Vec<_>>().join(", ")
            );
            BadInput::new(format!("there is no built-in pipeline `{name}`"), fix)
        })?;
        let Loaded { config, .. } = config::load(None, &[], Path::new("/dev/null"))?;
        let mut discovery = Discovery::of_built_in_files(self.catalog(&config)?);
        let (pipeline, _) = runnable(lang::compile(&source, &mut discovery))?;
        Ok((source, pipeline, discovery))
    }

    pub fn shipped(&self, name: &str) -> Result<Shipped, BadInput> {
        let (source, pipeline, _) = self.as_shipped(name)?;
        let required = inputs::missing(&pipeline, &Default::default());
        let inputs = pipeline.inputs.into_iter().map(|it| ShippedInput {
            required: required.contains(&it.name),
            name: it.name,
            default: it.default,
        });
        let description = source
            .text
            .lines()
            .next()
            .unwrap_or_default()
            .trim_start_matches(['/', ' '])
            .to_owned();
        Ok(Shipped { name: name.to_owned(), description, inputs: inputs.collect() })
    }

    /// The names and texts of the pipeline, its tests and all that it reads. The first is the pipeline.
    pub fn files_of_shipped(&self, name: &str) -> Result<Vec<(String, String)>, BadInput> {
        let (source, _, discovery) = self.as_shipped(name)?;
        let own =
            [(format!("{name}.dot"), source.text)].into_iter().chain(config::built_in_tests(name));
        Ok(own.chain(discovery.recorded.files).collect())
    }
}
