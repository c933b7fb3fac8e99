//! The user's git identity, for a container that does not see the user's configuration.

use std::fmt::Write;
use std::path::Path;

use super::Git;

impl Git {
    /// A global git configuration with the name and address that git uses in `folder`.
    pub async fn identity_config(&self, folder: &Path) -> String {
        // The container's own file still applies, if it has one.
        let mut config = "[include]\npath = ~/.gitconfig\n[user]\n".to_owned();
        let git = self.at(folder);
        for key in ["name", "email"] {
            let value = git.call("config --get").arg(format!("user.{key}")).optional_text().await;
            if let Ok(Some(value)) = value {
                let value = value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', " ");
                let _ = writeln!(config, "{key} = \"{value}\"");
            }
        }
        config
    }
}
