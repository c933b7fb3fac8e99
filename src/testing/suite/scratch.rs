//! A case's temporary repository and store.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use tempfile::TempDir;
use tokio_util::sync::CancellationToken;

use super::file::Suite;
use crate::lang::shell::quote;
use crate::machine::State;
use crate::model::{ScopeId, text};
use crate::process::{Access, Capture, Ending, Job, NODE_OPT_OUT, Program};
use crate::runtime::{Error, sandbox_setup};
use crate::tools::Runner;

/// Whatever the user's own git settings are, a test neither signs nor runs their hooks.
const INIT: &str = "git init -q -b main --template= \
    && git config user.name Test \
    && git config user.email test@localhost \
    && git config commit.gpgsign false \
    && git config core.hooksPath \"$PWD/.git/hooks\" \
    && git config core.autocrlf false \
    && git config core.excludesFile /dev/null";
const COMMIT: &str = "git add -A && git commit -q --allow-empty --no-verify -m Start";
const TIMEOUT: Duration = Duration::from_secs(300);

pub(super) struct Scratch {
    /// The temporary folder is deleted when this is dropped.
    _root: TempDir,
    _sandbox_home: TempDir,
    pub home: PathBuf,
    pub folder: PathBuf,
    /// The repositories: `folder` itself, or its subfolders if the workspace has several.
    repos: Vec<PathBuf>,
    runner: Runner,
}

impl Scratch {
    /// Creates the repositories with the files of the `earlier` case, if any, and then `files`, all
    /// committed.
    pub async fn new(
        suite: &Suite,
        earlier: Option<&Self>,
        files: &BTreeMap<String, String>,
    ) -> Result<Self, String> {
        let cannot = |error: io::Error| format!("cannot make the test's repository: {error}");
        let root = tempfile::Builder::new().prefix("orchestra-test-").tempdir().map_err(cannot)?;
        let real = root.path().canonicalize().map_err(cannot)?;
        let (home, folder) = (real.join("home"), real.join("project"));
        let repos = if suite.repos.len() > 1 {
            suite.repos.iter().map(|it| folder.join(it)).collect()
        } else {
            vec![folder.clone()]
        };
        let sandbox_home = tempfile::tempdir().map_err(cannot)?;
        let launcher = sandbox_setup::launcher_for_test(&suite.config, sandbox_home.path()).await;
        let launcher = Arc::new(launcher.map_err(|bad| Error::from(bad).to_string())?);
        let access = Access {
            tree: real.clone(),
            work: real.clone(),
            run_folder: real,
            ..Access::default()
        };
        let scratch = Self {
            _root: root,
            _sandbox_home: sandbox_home,
            home,
            folder,
            repos,
            runner: launcher.runner(access, None),
        };
        scratch.repos.iter().try_for_each(fs::create_dir_all).map_err(cannot)?;
        if let Some(earlier) = earlier {
            let copy = format!("cp -pPR {}/. .", quote(&earlier.folder.to_string_lossy()));
            scratch.shell(&copy, &scratch.folder).await?;
        }
        for (name, content) in files {
            write(&scratch.folder.join(name), content).map_err(cannot)?;
        }
        for repo in &scratch.repos {
            let script = match earlier {
                None => format!("{INIT} && {COMMIT}"),
                Some(_) if files.is_empty() => "rm -rf .git/worktrees".to_owned(),
                Some(_) => format!("rm -rf .git/worktrees && {COMMIT}"),
            };
            scratch.shell(&script, repo).await?;
        }
        Ok(scratch)
    }

    /// Runs one of the test's own scripts, which must succeed, and returns its stdout.
    pub async fn confined_shell(&self, script: &str, cwd: &Path) -> Result<String, String> {
        let result = run_script(&self.runner, script, cwd).await;
        self.runner.stop_sandbox().await;
        result
    }

    async fn shell(&self, script: &str, cwd: &Path) -> Result<String, String> {
        run_script(&self.runner.clone().without_sandbox(), script, cwd).await
    }

    /// Applies the work of a run in a worktree to the repository, as a user's merge would.
    pub async fn merge_worktree(&self, state: &State) -> Result<(), String> {
        let Some((layout, tree)) =
            state.setup.workspace.as_ref().zip(state.trees.get(&ScopeId::ROOT))
        else {
            return Ok(());
        };
        for (repo, saved) in
            layout.repos.iter().filter_map(|it| Some((it, tree.latest.get(&it.name)?)))
        {
            // The snapshot's objects are only in the run's own repository.
            let (git_dir, head, files) =
                (quote(&repo.git_dir.to_string_lossy()), &saved.head, &saved.files);
            let script = format!(
                "printf '%s\\n' {head} {files} | git --git-dir {git_dir} pack-objects -q --revs --stdout \
                 | git unpack-objects -q \
                 && git reset -q --hard {head} && git read-tree --reset -u {files} && git reset -q"
            );
            self.shell(&script, &repo.checkout).await?;
        }
        Ok(())
    }
}

async fn run_script(runner: &Runner, script: &str, cwd: &Path) -> Result<String, String> {
    let arguments = ["--norc", "-ec", script].map(str::to_owned);
    let job = Job {
        timeout: TIMEOUT,
        ..Job::new(Program::Command("bash", &arguments), cwd, runner.environment())
    };
    let [mut stdout, mut stderr] = [(); 2].map(|()| Capture::unrecorded(Box::new(|_| {})));
    let ending = runner.run(job, [&mut stdout, &mut stderr], &CancellationToken::new()).await;
    let how = match ending.map_err(|error| format!("cannot run bash: {error}"))? {
        Ending::Exited(0) => return Ok(stdout.into_text(None)),
        Ending::Exited(code) => format!("exited with {code}"),
        _ => "did not end".to_owned(),
    };
    let said = format!("{}\n{}", stdout.into_text(None), stderr.into_text(None));
    let refusal =
        runner.explain(&said, cwd).map(|it| it.replace(NODE_OPT_OUT, "`sandbox.mode: off`"));
    Err(format!(
        "`{}` {how}: {}{}",
        text::one_line(script, 80),
        text::head_and_tail(said.trim(), 2000),
        refusal.map(|it| format!(" ({it})")).unwrap_or_default()
    ))
}

fn write(path: &Path, content: &str) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    fs::write(path, content)?;
    fs::set_permissions(
        path,
        fs::Permissions::from_mode(if content.starts_with("#!") { 0o755 } else { 0o644 }),
    )
}
