//! Configuration: `orchestra.yaml`, the files that a pipeline refers to, secrets, and model
//! selection.

mod agents;
mod checks;
mod discovery;
pub(crate) mod env_file;
pub(crate) mod files;
mod keys;
mod layers;
mod other_secrets;
mod resolve;
mod scalars;
mod schema;
mod sensitive;
mod services;
mod trust;
mod workspace;
pub(crate) mod yaml;

use std::io;
use std::path::Path;

pub(crate) use agents::{Adapter, CliAgent, CommandTool, McpServer, PromptRoute};
pub(crate) use discovery::{
    Discovery, RecordedFiles, built_in_pipeline, built_in_pipelines, built_in_tests,
    replaced_prompts,
};
#[cfg(feature = "cluster")]
pub(crate) use keys::STORE_PASSWORD;
pub(crate) use keys::{ChildVariables, Keys, SERVER_TOKEN};
pub(crate) use layers::{FILE_NAME, Loaded, load, load_services};
pub(crate) use resolve::{Endpoint, Resolver};
pub(crate) use schema::{Api, Config, Price};
pub(crate) use services::{Services, TemporalSection};
pub(crate) use trust::{Risk, SensitiveSetting, Trust, Untrusted, escaped};
pub(crate) use workspace::{
    ForgeKind, ForgeSection, Push, RepoSection, SandboxMode, SandboxSection, Switch,
    WorkspaceSection,
};

use crate::model::{Diagnostic, Redactor};

/// A problem that the user must fix before anything runs.
#[derive(Debug)]
pub(crate) enum BadInput {
    /// Problems at known positions in a file.
    Diagnostics(Vec<Diagnostic>),
    Plain {
        message: String,
        fix: Option<String>,
    },
    /// Settings of a project that need the user's trust.
    Untrusted(Box<Untrusted>),
}

const UNPUSHED_FIX: &str =
    "push them first, start from a pushed commit with `--base REF`, or add `--allow-unpushed`";

impl BadInput {
    /// A run would publish the user's unpushed commits, which `message` names.
    pub fn unpushed(message: String) -> Self {
        Self::new(message, UNPUSHED_FIX)
    }

    /// The message, if [`Self::unpushed`] made this.
    pub fn as_unpushed(&self) -> Option<&str> {
        match self {
            Self::Plain { message, fix: Some(fix) } if fix == UNPUSHED_FIX => Some(message),
            _ => None,
        }
    }

    pub fn masked(mut self, redactor: &Redactor) -> Self {
        match &mut self {
            Self::Diagnostics(all) => {
                for diagnostic in all {
                    diagnostic.mask(redactor);
                }
            }
            Self::Plain { message, .. } => *message = redactor.text(message).into_owned(),
            Self::Untrusted(_) => {}
        }
        self
    }

    pub fn new(message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self::Plain { message: message.into(), fix: Some(fix.into()) }
    }

    pub fn unwritable(path: &Path, error: io::Error) -> Self {
        Self::bare(format!("cannot write {}: {error}", path.display()))
    }

    pub fn bare(message: impl Into<String>) -> Self {
        Self::Plain { message: message.into(), fix: None }
    }
}
