//! A project that is a git repository.

use std::path::PathBuf;

use super::{Project, Ran};

impl Project {
    /// Makes the project a git repository, with all its files committed on `main`. No git identity
    /// is left configured.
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

    /// Runs a script that must succeed, and returns its trimmed stdout.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        self.bash(script).exits(0).stdout.trim().to_owned()
    }

    /// Runs git in the repository of the latest run that has one.
    #[track_caller]
    pub fn in_run_repository(&self, arguments: &str) -> String {
        let git_dir = r#""$(ls -dt "$ORCHESTRA_HOME"/git/*/*.git | head -1)""#;
        self.sh(&format!("git --git-dir {git_dir} {arguments}"))
    }

    /// Reads a file from the run's git branch.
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
