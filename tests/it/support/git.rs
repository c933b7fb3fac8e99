//! A project that is a git repository.

use std::path::PathBuf;

use super::{Project, Ran};

impl Project {
    /// Commits all that it holds, on `main`. No identity is left configured.
    pub fn in_git(self) -> Self {
        self.sh("git init -q -b main");
        self.commit_all("Start");
        self
    }

    pub fn commit_all(&self, message: &str) {
        self.sh(&format!(
            "git add -A && git -c user.name=User -c user.email=user@localhost commit -q --allow-empty -m '{message}'"
        ));
    }

    /// What a script that must succeed prints, trimmed.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        self.bash(script).exits(0).stdout.trim().to_owned()
    }

    /// A file as the run's branch has it.
    #[track_caller]
    pub fn committed(&self, ran: &Ran, file: &str) -> String {
        self.sh(&format!("git show '{}:{file}'", ran.branch()))
    }
}

impl Ran {
    #[track_caller]
    pub fn branch(&self) -> &str {
        self.json["workspace"]["branch"].as_str().expect(&self.stderr)
    }

    #[track_caller]
    pub fn worktree(&self) -> PathBuf {
        self.json["workspace"]["path"].as_str().expect(&self.stderr).into()
    }
}
