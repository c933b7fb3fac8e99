//! Commits what a checkout has staged, with the user's hooks.

use std::fs;

use super::hooks::{HookCall, HookFolders, HookRunner};
use super::{Checkout, Error, Result};
use crate::model::{FaultKind, Redactor};
use crate::process::Variables;

#[derive(Clone, Copy)]
pub(crate) struct CommitOptions<'a> {
    /// `None` skips the user's hooks.
    pub hooks: Option<&'a dyn HookRunner>,
    /// Whether the user's settings for signing apply.
    pub signs: bool,
    pub redactor: &'a Redactor,
}

/// The hooks of one commit.
struct CommitHookSet<'a> {
    checkout: &'a Checkout<'a>,
    runner: &'a dyn HookRunner,
    folders: HookFolders,
}

impl Checkout<'_> {
    /// Commits what [`Self::stage`] has staged. Returns false if a hook's fixes have left nothing to
    /// commit.
    pub async fn commit(&self, message: &str, options: CommitOptions<'_>) -> Result<bool> {
        let committed = self.try_commit(message.replace('\0', ""), None, options).await;
        committed.map_err(|error| self.as_commit_error(error))
    }

    /// Makes the run's last commit. The user did not choose its message, so if a hook rejects that,
    /// it is offered again in the form of Conventional Commits.
    pub async fn commit_the_rest(&self, message: &str, options: CommitOptions<'_>) -> Result<()> {
        let conventional = format!("chore: {}", message.to_lowercase());
        let Err(mut error) = self.try_commit(message.to_owned(), Some(conventional), options).await
        else {
            return Ok(());
        };
        error.fix.get_or_insert_with(|| {
            format!(
                "fix or commit the work in {}, and resume; `workspace.setup` can install what a \
                 hook needs there",
                self.root().display()
            )
        });
        Err(self.as_commit_error(error))
    }

    fn as_commit_error(&self, error: Error) -> Error {
        match error.kind {
            FaultKind::Workspace => error.of_kind(FaultKind::Commit).within(self.name()),
            _ => error,
        }
    }

    async fn try_commit(
        &self,
        mut message: String,
        second_message: Option<String>,
        options: CommitOptions<'_>,
    ) -> Result<bool> {
        let mut hooks = None;
        if let Some(runner) = options.hooks {
            let set = CommitHookSet { checkout: self, runner, folders: self.hook_folders().await? };
            if !set.check_files(options.redactor).await? {
                return Ok(false);
            }
            message = match (set.check_message(message).await, second_message) {
                (Err(error), Some(second)) => set.check_message(second).await.map_err(|_| error)?,
                (checked, _) => checked?,
            };
            hooks = Some(set);
        }
        // The user's index comes first, so that after a crash it never seems to revert the commit.
        if let Some(own) = &self.own_changes {
            own.update_real_index(&self.git).await?;
        }
        let mut commit = self.git.call("commit -q --cleanup=whitespace -F -").input(&message);
        if !options.signs {
            commit = commit.arg("--no-gpg-sign");
        }
        if let Some(runner) = options.hooks {
            commit = commit.cancelled_by(runner.cancel());
        }
        commit.set(self.git.missing_identity().await?).run().await?;
        if let Some(hooks) = hooks {
            // As in git, this hook cannot fail the commit.
            hooks.run("post-commit", &[]).await?;
        }
        Ok(true)
    }

    /// Stages the edits that a hook has made to the files of the commit.
    async fn stage_fixes(&self) -> Result<()> {
        let staged = self.git.call("diff --cached --name-only --no-renames").paths().await?;
        let edited = self.git.call("diff --name-only --diff-filter=M --ignore-submodules");
        let mut edited = edited.paths().await?;
        edited.retain(|path| staged.contains(path));
        self.git.add_entries(&edited).await
    }
}

impl CommitHookSet<'_> {
    /// Runs `pre-commit`, and runs it again if it failed after fixing files. Returns whether there is
    /// still something to commit.
    async fn check_files(&self, redactor: &Redactor) -> Result<bool> {
        if self.folders.find("pre-commit").is_none() {
            return Ok(true);
        }
        let checkout = self.checkout;
        let staged = async || checkout.git.call("write-tree").text().await;
        let before = staged().await?;
        let mut failure = self.run("pre-commit", &[]).await?;
        if failure.is_some() {
            let (has_changes, _) = checkout.stage(redactor).await?;
            if !has_changes {
                return Ok(false);
            } else if staged().await? != before {
                failure = self.run("pre-commit", &[]).await?;
            }
        }
        if let Some(failure) = failure {
            return Err(Error::new(failure));
        }
        if checkout.own_changes.is_some() {
            // This also takes out any edit of the user's that the hook has staged.
            return Ok(checkout.stage(redactor).await?.0);
        }
        checkout.stage_fixes().await?;
        checkout.has_staged_changes().await
    }

    /// Runs the two hooks that may edit or reject the message, and returns the final message.
    async fn check_message(&self, message: String) -> Result<String> {
        if ["prepare-commit-msg", "commit-msg"].iter().all(|it| self.folders.find(it).is_none()) {
            return Ok(message);
        }
        let git = &self.checkout.git;
        let file = git.git_path("COMMIT_EDITMSG").await?;
        let tidied = git.call("stripspace").input(&message).text().await?;
        fs::write(&file, tidied + "\n").map_err(Error::at(&file))?;
        let arguments = [file.display().to_string(), "message".to_owned()];
        for (name, count) in [("prepare-commit-msg", 2), ("commit-msg", 1)] {
            if let Some(failure) = self.run(name, &arguments[..count]).await? {
                return Err(Error::new(failure));
            }
        }
        Ok(String::from_utf8_lossy(&fs::read(&file).map_err(Error::at(&file))?).into_owned())
    }

    async fn run(&self, name: &str, arguments: &[String]) -> Result<Option<String>> {
        let Some(program) = self.folders.find(name) else { return Ok(None) };
        let cwd = self.checkout.root();
        let mut variables = self.variables().await?;
        // After the commit, a temporary index has served its purpose.
        if name != "post-commit" {
            variables.push(("GIT_INDEX_FILE", self.checkout.git.git_path("index").await?.into()));
        }
        self.runner.run(HookCall { program: &program, arguments, cwd, variables, input: "" }).await
    }

    /// The variables that git gives the hooks of a commit.
    async fn variables(&self) -> Result<Variables> {
        let git = &self.checkout.git;
        let author = git.call("var GIT_AUTHOR_IDENT").set(git.missing_identity().await?);
        let author = author.text().await?;
        let (name, rest) = author.split_once(" <").unwrap_or_default();
        let (email, date) = rest.split_once("> ").unwrap_or_default();
        Ok(vec![
            ("GIT_EDITOR", ":".into()),
            ("GIT_AUTHOR_NAME", name.into()),
            ("GIT_AUTHOR_EMAIL", email.into()),
            ("GIT_AUTHOR_DATE", format!("@{date}").into()),
        ])
    }
}
