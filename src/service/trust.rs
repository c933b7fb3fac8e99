//! Lists, trusts and distrusts a project's sensitive settings.

use std::path::{Path, PathBuf};

use super::{Error, Service};
use crate::config::{BadInput, FILE_NAME, Loaded, SensitiveSetting, Trust};
use crate::runtime::Engine;

pub(crate) struct TrustReview {
    /// The project's `orchestra.yaml`. It need not exist.
    pub file: PathBuf,
    pub settings: Vec<SensitiveSetting>,
    /// The names of the settings that are not trusted yet.
    pub untrusted: Vec<String>,
}

impl Service {
    /// `path` is a configuration file, or a folder of the project.
    pub async fn review_trust(&self, path: &Path) -> Result<TrustReview, Error> {
        let (engine, loaded) = self.project_at(path)?;
        let (trust, settings) =
            (engine.trust_in(&loaded), engine.sensitive_settings(&loaded).await);
        let untrusted =
            settings.iter().filter(|it| !trust.covers(it)).map(|it| it.name.clone()).collect();
        Ok(TrustReview { file: engine.project_file(&loaded), settings, untrusted })
    }

    /// Trusts exactly what the user was shown, even if the file has changed since.
    pub fn trust(&self, file: &Path, settings: &[SensitiveSetting]) -> Result<(), Error> {
        Ok(Trust::of(file, &self.engine.home).grant(settings)?)
    }

    /// Returns the project's file, and whether anything in it was trusted. The file is not parsed,
    /// so that trust in a broken one can be revoked too.
    pub fn revoke_trust(&self, path: &Path) -> Result<(PathBuf, bool), Error> {
        let (folder, named) = locate(path)?;
        let nearest = || folder.ancestors().map(|it| it.join(FILE_NAME)).find(|it| it.is_file());
        let file = named.or_else(nearest).unwrap_or_else(|| folder.join(FILE_NAME));
        let was_trusted = Trust::of(&file, &self.engine.home).revoke()?;
        Ok((file, was_trusted))
    }

    /// Trusts a configuration file that Orchestra has just written.
    pub(super) fn trust_own_file(&self, path: &Path) -> Result<(), Error> {
        // A mistake in the user's own file is for the next command to report.
        let Ok((engine, loaded)) = self.project_at(path) else { return Ok(()) };
        let settings = loaded.sensitive_settings();
        if !settings.is_empty() {
            engine.trust_in(&loaded).grant(&settings)?;
        }
        Ok(())
    }

    /// The engine and the configuration that a command in the folder of `path` would have.
    fn project_at(&self, path: &Path) -> Result<(Engine, Loaded), BadInput> {
        let (cwd, named) = locate(path)?;
        let engine = Engine { cwd, ..self.engine.clone() };
        let loaded = engine.configure(named.as_deref(), None)?;
        Ok((engine, loaded))
    }
}

/// The real folder of `path`, and the file in it if `path` names a configuration file.
fn locate(path: &Path) -> Result<(PathBuf, Option<PathBuf>), BadInput> {
    let unusable = |error: std::io::Error| {
        let message = format!("cannot use {}: {error}", path.display());
        BadInput::new(message, "name a project's folder, or its configuration file")
    };
    let real = path.canonicalize().map_err(unusable)?;
    let (Some(name), false) = (path.file_name(), real.is_dir()) else { return Ok((real, None)) };
    if path.extension().is_some_and(|it| it == "dot") {
        return Ok((real.parent().unwrap_or(&real).to_owned(), None));
    }
    let folder = Path::new(".").join(path).with_file_name("").canonicalize().map_err(unusable)?;
    let file = folder.join(name);
    Ok((folder, Some(file)))
}
