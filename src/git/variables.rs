//! The environment that a step's own git commands run in.

use std::ffi::OsString;

use super::command::{DEFAULT_IDENTITY, LOCATION_VARIABLES};
use super::run_repository::credentials_file;
use super::{Git, Result};
use crate::model::WorkspaceLayout;

impl Git {
    /// The git settings that give a process the user's credentials in the run's repositories, and in
    /// no other.
    pub fn credential_settings(layout: &WorkspaceLayout) -> Vec<(String, String)> {
        let mut settings = Vec::new();
        for repo in layout.repos.iter().filter(|repo| repo.user_git_dir.is_some()) {
            let mut pattern = String::new();
            for character in repo.git_dir.to_string_lossy().chars() {
                if "*?[\\".contains(character) {
                    pattern.push('\\');
                }
                pattern.push(character);
            }
            let file = credentials_file(repo).display().to_string();
            settings.push((format!("includeIf.gitdir:{pattern}/.path"), file));
        }
        settings
    }

    /// Unsets the variables that would point a child's git at another repository.
    pub fn unset_location_variables() -> Vec<(String, Option<OsString>)> {
        LOCATION_VARIABLES.iter().map(|name| ((*name).to_owned(), None)).collect()
    }

    /// The variables that keep a child's git inside the run's worktrees, and let it commit when the
    /// user has configured no identity.
    pub async fn variables_for_children(
        &self,
        layout: &WorkspaceLayout,
    ) -> Result<Vec<(String, Option<OsString>)>> {
        let mut variables = Self::unset_location_variables();
        // The folder that holds several worktrees may itself be inside some repository.
        variables
            .push(("GIT_CEILING_DIRECTORIES".to_owned(), layout.folder.parent().map(Into::into)));
        let mut missing = DEFAULT_IDENTITY.to_vec();
        for repo in &layout.repos {
            let git = self.of_user(repo).unwrap_or_else(|| self.clone());
            let here = git.missing_identity().await?;
            missing.retain(|setting| here.contains(setting));
        }
        let given = std::env::var("GIT_CONFIG_COUNT").ok().and_then(|it| it.parse::<u16>().ok());
        for (at, (key, value)) in (usize::from(given.unwrap_or(0))..).zip(missing) {
            variables.push((format!("GIT_CONFIG_KEY_{at}"), Some(key.into())));
            variables.push((format!("GIT_CONFIG_VALUE_{at}"), Some(value.into())));
            variables.push(("GIT_CONFIG_COUNT".to_owned(), Some((at + 1).to_string().into())));
        }
        Ok(variables)
    }
}
