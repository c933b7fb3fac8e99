//! Decides which of a project's sensitive settings each operation needs the user to have trusted.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::config::{
    BadInput, Config, FILE_NAME, Keys, Loaded, Risk, SensitiveSetting, Trust, files,
    replaced_prompts,
};
use crate::git::Git;
use crate::model::RunId;
use crate::runtime::{Engine, LoadedPipeline, Options};

impl Engine {
    /// The file under which trust in this configuration's project is remembered.
    pub fn project_file(&self, loaded: &Loaded) -> PathBuf {
        match &loaded.project {
            Some(project) => project.path.clone(),
            None => self.cwd.join(FILE_NAME),
        }
    }

    pub fn trust_in(&self, loaded: &Loaded) -> Trust {
        Trust::of(&self.project_file(loaded), &self.home)
    }

    /// Everything in the project that any operation could need trust for.
    pub async fn sensitive_settings(&self, loaded: &Loaded) -> Vec<SensitiveSetting> {
        let mut settings = loaded.sensitive_settings();
        settings.extend(replaced_prompts(loaded, None));
        settings.extend(self.committed_keys(loaded).await);
        settings
    }

    /// Running a project's own pipeline applies its file, except where that loosens the user's
    /// limits. Any other pipeline needs trust in all of it.
    pub(super) async fn require_trust_to_run(
        &self,
        found: &mut LoadedPipeline,
        options: &Options,
    ) -> Result<(), BadInput> {
        let (trust, all) = (self.trust_in(&found.loaded), found.loaded.sensitive_settings());
        if options.config.is_some() {
            return trust.note_servers(&all);
        }
        let mut needed = all.clone();
        if self.is_projects_own(found) {
            needed.retain(|it| matches!(it.risk, Risk::LoosensGuard | Risk::LoosensBudget));
            let asks_a_model = (found.compiled.pipeline.as_ref())
                .is_some_and(|it| it.all_nodes().any(|(_, node)| node.asks_a_model()));
            let loosens = |it: &SensitiveSetting| it.risk == Risk::LoosensGuard;
            if !asks_a_model && needed.iter().any(|it| loosens(it) && !trust.covers(it)) {
                // This run has no sandbox, but a fork with an edited pipeline may have one.
                found.loaded.restore_users_guards();
            }
            if !asks_a_model || options.simulate {
                needed.retain(|it| !loosens(it));
            }
        } else {
            needed.extend(self.prompts_read_by(found));
            needed.extend(self.committed_keys(&found.loaded).await);
        }
        trust.require(needed)?;
        trust.note_servers(&all)
    }

    /// A pipeline test has no budget, keys or servers, but its commands and tools really run. A
    /// test file's `config` is not the user's `--config`, because an agent may have written it.
    pub fn require_trust_to_test(&self, found: &LoadedPipeline) -> Result<(), BadInput> {
        let is_own = self.is_projects_own(found);
        let mut needed = found.loaded.sensitive_settings();
        needed.retain(|setting| match setting.risk {
            Risk::LoosensGuard => true,
            Risk::RunsPrograms | Risk::PassesSecrets => !is_own,
            _ => false,
        });
        self.trust_in(&found.loaded).require(needed)
    }

    /// A fork keeps its parent's configuration, but its edited pipeline reads today's prompts.
    pub(super) fn require_trust_to_fork(
        &self,
        edited: &LoadedPipeline,
        options: &Options,
    ) -> Result<(), BadInput> {
        if options.config.is_some() || self.is_projects_own(edited) {
            return Ok(());
        }
        self.trust_in(&edited.loaded).require(self.prompts_read_by(edited))
    }

    /// For an operation with no pipeline, which uses the settings that `is_used` selects.
    pub async fn require_trust(
        &self,
        loaded: &Loaded,
        is_used: impl Fn(&SensitiveSetting) -> bool,
    ) -> Result<(), BadInput> {
        let mut needed = loaded.sensitive_settings();
        needed.extend(self.committed_keys(loaded).await);
        needed.retain(is_used);
        self.trust_in(loaded).require(needed)
    }

    /// Whether `folder` belongs to the project that this configuration comes from.
    pub fn is_in_project(&self, folder: &Path, loaded: &Loaded) -> bool {
        let file = self.project_file(loaded);
        file.parent().is_some_and(|own| folder.starts_with(files::project(own)))
    }

    fn is_projects_own(&self, found: &LoadedPipeline) -> bool {
        found.folder.as_deref().is_some_and(|folder| self.is_in_project(folder, &found.loaded))
    }

    fn prompts_read_by(&self, found: &LoadedPipeline) -> Vec<SensitiveSetting> {
        replaced_prompts(&found.loaded, Some(&found.discovery.recorded.files))
    }

    /// The project's `.env`, if it came with the repository and supplies a variable. A stranger's
    /// key would send the user's work to the stranger's account.
    async fn committed_keys(&self, loaded: &Loaded) -> Option<SensitiveSetting> {
        let path = self.project_file(loaded).with_file_name(".env");
        if !path.is_file() || !loaded.env_files.contains(&path) || path == self.home.join(".env") {
            return None;
        }
        let config = &loaded.config;
        let without_file = Keys::load(config, &[]).ok()?;
        let with_file = Keys::load(config, std::slice::from_ref(&path)).ok()?;
        let (mut names, mut values) = (Vec::new(), Vec::new());
        for name in variables_of(config) {
            if let (None, Some(value)) = (without_file.get(name), with_file.get(name)) {
                names.push(name);
                values.push((name, value));
            }
        }
        let git = Git::new(&RunId("trust".to_owned()), without_file.child_environment());
        if names.is_empty() || !git.is_tracked(&path).await {
            return None;
        }
        let content = format!("{values:?}");
        Some(SensitiveSetting::standing_for(
            Risk::SuppliesKeys,
            ".env",
            &names.join(", "),
            &content,
        ))
    }
}

/// The variables whose values the configuration sends or passes on.
fn variables_of(config: &Config) -> BTreeSet<&str> {
    let mut names: BTreeSet<&str> = config.forge.token_variables().into_iter().collect();
    names.extend(
        config.providers.named.values().filter_map(|it| it.settings.api_key_env.as_deref()),
    );
    let of_servers = config.mcp.values().flat_map(|it| it.pass_env.iter().chain(&it.token_env));
    let of_agents = config.cli_agents.values().flat_map(|it| &it.pass_env);
    names.extend(config.pass_env.iter().chain(of_servers).chain(of_agents).map(String::as_str));
    names
}
