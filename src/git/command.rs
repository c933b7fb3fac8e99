//! Runs the `git` program.

use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock, mpsc};
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::secret_guard::SecretGuard;
use super::{Error, Result, TokenSource};
use crate::config::ChildVariables;
use crate::model::{RunId, text};
use crate::process::{Capture, Ending, Job, Program, Supervisor, Variables};

/// The first version of git with `merge-tree --write-tree`.
const MIN_VERSION: (u32, u32) = (2, 38);

/// Variables that locate a repository. If inherited, any of them would redirect a command from a
/// worktree to the user's own checkout.
pub(super) const LOCATION_VARIABLES: [&str; 9] = [
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_COMMON_DIR",
    "GIT_OBJECT_DIRECTORY",
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_PREFIX",
    "GIT_NAMESPACE",
    "GIT_IMPLICIT_WORK_TREE",
];
pub(super) const DEFAULT_IDENTITY: [(&str, &str); 2] =
    [("user.name", "Orchestra"), ("user.email", "orchestra@localhost")];

/// Settings for every git command. They keep git from starting background processes, and make the
/// objects that the log refers to survive a power cut.
const BASE_SETTINGS: [&str; 8] = [
    "gc.auto=0",
    "maintenance.auto=false",
    "core.fsmonitor=false",
    "core.ignoreStat=false",
    "core.quotePath=false",
    "core.fsync=committed,reference",
    "core.fsyncMethod=fsync",
    "color.ui=never",
];

struct GitContext {
    supervisor: Supervisor,
    environment: ChildVariables,
    tokens: Option<Box<dyn TokenSource>>,
    secret_guard: OnceLock<SecretGuard>,
}

impl Drop for GitContext {
    /// Leaves git's background processes running: a signing agent or a credential cache belongs to
    /// the user.
    fn drop(&mut self) {
        self.supervisor.release();
    }
}

/// Runs git commands in one folder.
#[derive(Clone)]
pub(crate) struct Git {
    shared: Arc<GitContext>,
    pub(super) cwd: PathBuf,
    variables: Variables,
}

impl Git {
    /// How long one git command or one hook may take.
    pub const COMMAND_TIMEOUT: Duration = Duration::from_secs(3600);

    pub fn new(run: &RunId, environment: ChildVariables) -> Self {
        Self::build(run, environment, None)
    }

    /// Like [`Self::new`], with tokens for the remotes that snapshots are synced through.
    pub fn with_tokens(
        run: &RunId,
        environment: ChildVariables,
        tokens: impl TokenSource + 'static,
    ) -> Self {
        Self::build(run, environment, Some(Box::new(tokens)))
    }

    fn build(
        run: &RunId,
        mut environment: ChildVariables,
        tokens: Option<Box<dyn TokenSource>>,
    ) -> Self {
        let is_dropped =
            |name: &str| LOCATION_VARIABLES.contains(&name) || name.ends_with("_PATHSPECS");
        environment.retain(|name, _| !is_dropped(&name.to_string_lossy()));
        // Git's messages must be in English, because some are parsed. Nobody is there to type a
        // password.
        let overrides =
            [("LANGUAGE", "C"), ("GIT_TERMINAL_PROMPT", "0"), ("GIT_OPTIONAL_LOCKS", "0")];
        environment.extend(overrides.map(|(name, value)| (name.into(), value.into())));
        let (supervisor, secret_guard) = (Supervisor::new(run), OnceLock::new());
        let shared = Arc::new(GitContext { supervisor, environment, tokens, secret_guard });
        Self { shared, cwd: "/".into(), variables: Vec::new() }
    }

    pub(super) fn token_for(&self, address: &str) -> Option<&str> {
        self.shared.tokens.as_ref()?.token_for(address)
    }

    /// Empty if the run has no secret to search for.
    pub(super) fn secret_guard(&self) -> &OnceLock<SecretGuard> {
        &self.shared.secret_guard
    }

    pub(super) fn at(&self, cwd: &Path) -> Self {
        Self { shared: self.shared.clone(), cwd: cwd.to_owned(), variables: Vec::new() }
    }

    /// Git for a repository's objects and refs, with no worktree.
    pub(super) fn of_repository(&self, git_dir: &Path) -> Self {
        self.at(git_dir).with("GIT_DIR", git_dir)
    }

    /// Lets git also read the objects of another repository.
    pub(super) fn with_objects_of(self, git_dir: &Path) -> Self {
        // The quotes keep a colon in the path from splitting it.
        let path =
            git_dir.join("objects").to_string_lossy().replace('\\', r"\\").replace('"', "\\\"");
        self.with("GIT_ALTERNATE_OBJECT_DIRECTORIES", format!("\"{path}\""))
    }

    pub(super) fn with(mut self, name: &'static str, value: impl Into<OsString>) -> Self {
        self.variables.push((name, value.into()));
        self
    }

    /// Starts building a command. `words` is split at spaces, so pass any value from a user to
    /// [`GitCommand::arg`].
    pub(super) fn call(&self, words: &str) -> GitCommand<'_> {
        let arguments = words.split(' ').map(str::to_owned).collect();
        let (settings, input, cancel, runs_hooks) = Default::default();
        GitCommand { git: self, settings, arguments, input, cancel, runs_hooks, input_file: None }
    }

    /// Fails if git is too old. Returns the output of `git version`.
    pub async fn check_version(&self) -> Result<String> {
        let wanted = format!("install git {}.{} or later", MIN_VERSION.0, MIN_VERSION.1);
        let text = self.call("version").text().await.map_err(|error| error.fix(&wanted))?;
        let mut numbers = text.split([' ', '.']).filter_map(|word| word.parse::<u32>().ok());
        match numbers.next().zip(numbers.next()) {
            Some(version) if version < MIN_VERSION => {
                Err(Error::new(format!("{text} is too old")).fix(wanted))
            }
            _ => Ok(text),
        }
    }

    /// Whether the file is in the index of the repository that holds it, if any.
    pub async fn is_tracked(&self, file: &Path) -> bool {
        let (Some(folder), Some(name)) = (file.parent(), file.file_name()) else { return false };
        let git = self.at(folder);
        let listed = git.call("ls-files -z --").path(Path::new(name)).names().await;
        listed.is_ok_and(|names| !names.is_empty())
    }

    pub async fn is_tracked_and_unchanged(&self, file: &Path) -> bool {
        let (Some(folder), Some(name)) = (file.parent(), file.file_name()) else { return false };
        let git = self.at(folder);
        let diff = git.call("diff --quiet --no-ext-diff HEAD --").path(Path::new(name));
        self.is_tracked(file).await && diff.run().await.is_ok()
    }

    /// Resolves a revision to a commit id.
    pub(super) async fn resolve(&self, name: &str) -> Result<Option<String>> {
        self.call("rev-parse -q --verify --end-of-options")
            .arg(format!("{name}^{{commit}}"))
            .optional_text()
            .await
    }

    pub(super) async fn is_ancestor(&self, older: &str, newer: &str) -> Result<bool> {
        Ok(self
            .call("merge-base --is-ancestor")
            .args([older, newer])
            .optional_text()
            .await?
            .is_some())
    }

    pub(super) async fn set_ref(&self, name: &str, commit: &str) -> Result<()> {
        self.call("update-ref").args([name, commit]).run().await
    }

    pub(super) async fn refs_under(&self, prefix: &str) -> Result<Vec<String>> {
        let names = self.call("for-each-ref --format=%(refname)").arg(prefix).text().await?;
        Ok(names.lines().map(str::to_owned).collect())
    }

    /// The settings that make `Orchestra` the author, for those that the user has not configured.
    pub(super) async fn missing_identity(&self) -> Result<Vec<(&'static str, &'static str)>> {
        let mut missing = Vec::new();
        for (key, value) in DEFAULT_IDENTITY {
            let known = self.call("config --get").arg(key).optional_text().await?;
            if known.is_none_or(|known| known.is_empty()) {
                missing.push((key, value));
            }
        }
        Ok(missing)
    }

    /// Creates a commit for internal use, which needs neither the user's identity nor a signing
    /// key.
    pub(super) async fn private_commit(&self, tree: &str, parents: &[&str]) -> Result<String> {
        let [(_, name), (_, email)] = DEFAULT_IDENTITY;
        let git = self.clone().with("GIT_AUTHOR_NAME", name).with("GIT_AUTHOR_EMAIL", email);
        let git = git.with("GIT_COMMITTER_NAME", name).with("GIT_COMMITTER_EMAIL", email);
        let parents = parents.iter().flat_map(|parent| ["-p", parent]);
        git.call("commit-tree --no-gpg-sign -m Snapshot").args(parents).arg(tree).text().await
    }
}

/// A builder for one git command.
pub(super) struct GitCommand<'a> {
    git: &'a Git,
    settings: Vec<String>,
    arguments: Vec<String>,
    input: Option<&'a [u8]>,
    input_file: Option<&'a Path>,
    cancel: CancellationToken,
    runs_hooks: bool,
}

pub(super) struct GitOutput {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
    subcommand: String,
}

impl GitOutput {
    /// The command's output as an error, without git's hints.
    pub fn to_error(&self) -> Error {
        let lines = self.stderr.lines().chain(self.stdout.lines()).map(str::trim);
        let lines = lines.filter(|line| !line.is_empty() && !line.starts_with("hint:"));
        let text = lines
            .map(|line| line.trim_start_matches("fatal: ").trim_end_matches('.'))
            .collect::<Vec<_>>()
            .join("; ");
        let text = if text.is_empty() { format!("exit code {}", self.code) } else { text };
        Error::new(format!("git {} failed: {}", self.subcommand, text::head_and_tail(&text, 2000)))
    }
}

impl<'a> GitCommand<'a> {
    pub fn arg(self, argument: impl Into<String>) -> Self {
        self.args([argument])
    }

    pub fn path(self, path: &Path) -> Self {
        self.arg(path.to_string_lossy())
    }

    pub fn args(mut self, arguments: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.arguments.extend(arguments.into_iter().map(Into::into));
        self
    }

    /// Adds `-c key=value` settings.
    pub fn set<'s>(mut self, settings: impl IntoIterator<Item = (&'s str, &'s str)>) -> Self {
        self.settings.extend(settings.into_iter().map(|(key, value)| format!("{key}={value}")));
        self
    }

    pub fn input_file(self, path: &'a Path) -> Self {
        Self { input_file: Some(path), ..self }
    }

    pub fn input(self, input: &'a str) -> Self {
        self.input_bytes(input.as_bytes())
    }

    pub fn input_bytes(self, input: &'a [u8]) -> Self {
        Self { input: Some(input), ..self }
    }

    /// Lets git run hooks, with the user's rights. Not for a checkout that a step can write.
    pub fn with_hooks(self, runs_hooks: bool) -> Self {
        Self { runs_hooks, ..self }
    }

    pub fn cancelled_by(self, cancel: &CancellationToken) -> Self {
        Self { cancel: cancel.clone(), ..self }
    }

    /// Runs the command and returns its output, whatever its exit code.
    pub async fn output(self) -> Result<GitOutput> {
        // Collect stdout through a listener, because a capture keeps only both ends of a long
        // output.
        let (sender, chunks) = mpsc::channel();
        let output = self.stream(move |bytes| _ = sender.send(bytes.to_vec())).await?;
        let stdout =
            String::from_utf8_lossy(&chunks.try_iter().collect::<Vec<_>>().concat()).into_owned();
        Ok(GitOutput { stdout, ..output })
    }

    /// Like [`Self::output`], but passes stdout to `listener` and does not keep it.
    pub async fn stream(
        self,
        listener: impl Fn(&[u8]) + Send + Sync + 'static,
    ) -> Result<GitOutput> {
        let (git, subcommand) = (self.git, self.arguments.first().cloned().unwrap_or_default());
        let spawn_error = |error: std::io::Error| match git.cwd.is_dir() {
            true => Error::new(format!("cannot run git: {error}")),
            false => Error::new(format!("{} is gone", git.cwd.display())),
        };
        let no_hooks = (!self.runs_hooks).then_some("core.hooksPath=/dev/null");
        let settings =
            BASE_SETTINGS.into_iter().chain(no_hooks).map(str::to_owned).chain(self.settings);
        let arguments: Vec<_> =
            settings.flat_map(|it| ["-c".to_owned(), it]).chain(self.arguments).collect();
        let input = self.input.map(|bytes| {
            let mut file = tempfile::NamedTempFile::new()?;
            file.write_all(bytes).map(|()| file)
        });
        let input = input.transpose().map_err(spawn_error)?;
        let job = Job {
            variables: git.variables.clone(),
            stdin: input.as_ref().map(|file| file.path()).or(self.input_file),
            timeout: Git::COMMAND_TIMEOUT,
            ..Job::new(Program::Command("git", &arguments), &git.cwd, &git.shared.environment)
        };
        let mut stdout = Capture::unrecorded(Box::new(listener));
        let mut stderr = Capture::unrecorded(Box::new(|_| {}));
        let ending = git.shared.supervisor.run(job, [&mut stdout, &mut stderr], &self.cancel);
        let Ending::Exited(code) = ending.await.map_err(spawn_error)? else {
            return Err(Error::new(format!("git {subcommand} was stopped before it had finished")));
        };
        Ok(GitOutput { code, stdout: String::new(), stderr: stderr.into_text(None), subcommand })
    }

    /// Runs the command and returns its stdout. Any exit code but 0 is an error.
    pub async fn text(self) -> Result<String> {
        let output = self.output().await?;
        if output.code == 0 {
            Ok(output.stdout.trim_end_matches('\n').to_owned())
        } else {
            Err(output.to_error())
        }
    }

    pub async fn run(self) -> Result<()> {
        self.text().await.map(drop)
    }

    /// Like [`Self::text`], but returns `None` for exit code 1, which git uses for "no" or "not
    /// found".
    pub async fn optional_text(self) -> Result<Option<String>> {
        let output = self.output().await?;
        match output.code {
            0 => Ok(Some(output.stdout.trim_end_matches('\n').to_owned())),
            1 => Ok(None),
            _ => Err(output.to_error()),
        }
    }

    /// Runs a command that has `-z`, and splits its output at NUL characters.
    pub async fn names(self) -> Result<Vec<String>> {
        Ok(self.text().await?.split_terminator('\0').map(str::to_owned).collect())
    }
}
