//! Runs the `git` program.

use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::{Error, Forges, Result};
use crate::config::Environment;
use crate::model::{RunId, text};
use crate::process::{Capture, Ending, Job, Program, Supervisor, Variables};

/// The first with `merge-tree --write-tree`.
const OLDEST: (u32, u32) = (2, 38);
const TIMEOUT: Duration = Duration::from_secs(3600);

/// Any of these would turn a command that is meant for a worktree on the user's own checkout.
pub(super) const LOCATING: [&str; 9] = [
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
pub(super) const IDENTITY: [(&str, &str); 2] =
    [("user.name", "Orchestra"), ("user.email", "orchestra@localhost")];

/// Nothing is left running, and whatever the log names survives a power cut.
const ALWAYS: [&str; 7] = [
    "gc.auto=0",
    "maintenance.auto=false",
    "core.fsmonitor=false",
    "core.quotePath=false",
    "core.fsync=committed,reference",
    "core.fsyncMethod=fsync",
    "color.ui=never",
];

struct Shared {
    supervisor: Supervisor,
    environment: Environment,
    forges: Option<Forges>,
}

impl Drop for Shared {
    /// A signing agent or a credential cache that git has started is the user's.
    fn drop(&mut self) {
        self.supervisor.release();
    }
}

/// Git, in one folder.
#[derive(Clone)]
pub(crate) struct Git {
    shared: Arc<Shared>,
    pub(super) cwd: PathBuf,
    variables: Variables,
}

impl Git {
    pub fn new(run: &RunId, environment: Environment) -> Self {
        Self::knowing(run, environment, None)
    }

    /// With the forges' tokens, for the remotes that a run's files pass through.
    pub fn knowing(run: &RunId, mut environment: Environment, forges: Option<Forges>) -> Self {
        let is_dropped = |name: &str| LOCATING.contains(&name) || name.ends_with("_PATHSPECS");
        environment.retain(|name, _| !is_dropped(&name.to_string_lossy()));
        // Some of its messages are read, and nobody is there to type a password.
        let ours = [("LANGUAGE", "C"), ("GIT_TERMINAL_PROMPT", "0"), ("GIT_OPTIONAL_LOCKS", "0")];
        environment.extend(ours.map(|(name, value)| (name.into(), value.into())));
        let shared = Arc::new(Shared { supervisor: Supervisor::new(run), environment, forges });
        Self { shared, cwd: "/".into(), variables: Vec::new() }
    }

    pub(super) fn token_for(&self, address: &str) -> Option<&str> {
        self.shared.forges.as_ref()?.token_for(address)
    }

    pub(super) fn at(&self, cwd: &Path) -> Self {
        Self { shared: self.shared.clone(), cwd: cwd.to_owned(), variables: Vec::new() }
    }

    /// For objects and refs, with no worktree.
    pub(super) fn of_repository(&self, git_dir: &Path) -> Self {
        self.at(git_dir).with("GIT_DIR", git_dir)
    }

    pub(super) fn with(mut self, name: &'static str, value: impl Into<OsString>) -> Self {
        self.variables.push((name, value.into()));
        self
    }

    /// `words` are split at spaces. Anything that is not ours goes in [`Call::arg`].
    pub(super) fn call(&self, words: &str) -> Call<'_> {
        let arguments = words.split(' ').map(str::to_owned).collect();
        let (settings, input, cancel, runs_hooks) = Default::default();
        Call { git: self, settings, arguments, input, cancel, runs_hooks }
    }

    /// Returns what it calls itself.
    pub async fn check_version(&self) -> Result<String> {
        let wanted = format!("install git {}.{} or later", OLDEST.0, OLDEST.1);
        let said = self.call("version").text().await.map_err(|error| error.fix(&wanted))?;
        let mut numbers = said.split([' ', '.']).filter_map(|word| word.parse::<u32>().ok());
        match numbers.next().zip(numbers.next()) {
            Some(version) if version < OLDEST => {
                Err(Error::new(format!("{said} is too old for a worktree")).fix(wanted))
            }
            _ => Ok(said),
        }
    }

    /// The commit that a name stands for.
    pub(super) async fn resolve(&self, name: &str) -> Result<Option<String>> {
        self.call("rev-parse -q --verify --end-of-options")
            .arg(format!("{name}^{{commit}}"))
            .answer()
            .await
    }

    pub(super) async fn is_ancestor(&self, older: &str, newer: &str) -> Result<bool> {
        Ok(self.call("merge-base --is-ancestor").args([older, newer]).answer().await?.is_some())
    }

    pub(super) async fn set_ref(&self, name: &str, commit: &str) -> Result<()> {
        self.call("update-ref").args([name, commit]).run().await
    }

    pub(super) async fn refs_under(&self, prefix: &str) -> Result<Vec<String>> {
        let names = self.call("for-each-ref --format=%(refname)").arg(prefix).text().await?;
        Ok(names.lines().map(str::to_owned).collect())
    }

    /// The settings that make `Orchestra` the author, where the user has named none.
    pub(super) async fn missing_identity(&self) -> Result<Vec<(&'static str, &'static str)>> {
        let mut missing = Vec::new();
        for (key, value) in IDENTITY {
            let known = self.call("config --get").arg(key).answer().await?;
            missing.extend(known.is_none_or(|it| it.is_empty()).then_some((key, value)));
        }
        Ok(missing)
    }

    /// A commit for the engine's own use. It needs no identity and no key.
    pub(super) async fn private_commit(&self, tree: &str, parents: &[&str]) -> Result<String> {
        let [(_, name), (_, email)] = IDENTITY;
        let git = self.clone().with("GIT_AUTHOR_NAME", name).with("GIT_AUTHOR_EMAIL", email);
        let git = git.with("GIT_COMMITTER_NAME", name).with("GIT_COMMITTER_EMAIL", email);
        let parents = parents.iter().flat_map(|parent| ["-p", parent]);
        git.call("commit-tree --no-gpg-sign -m Snapshot").args(parents).arg(tree).text().await
    }
}

pub(super) struct Call<'a> {
    git: &'a Git,
    settings: Vec<String>,
    arguments: Vec<String>,
    input: Option<&'a str>,
    cancel: CancellationToken,
    runs_hooks: bool,
}

pub(super) struct Ran {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
    verb: String,
}

impl Ran {
    /// What it said, without its hints.
    pub fn complaint(&self) -> Error {
        let lines = self.stderr.lines().chain(self.stdout.lines()).map(str::trim);
        let lines = lines.filter(|line| !line.is_empty() && !line.starts_with("hint:"));
        let said = lines
            .map(|line| line.trim_start_matches("fatal: ").trim_end_matches('.'))
            .collect::<Vec<_>>()
            .join("; ");
        let said = if said.is_empty() { format!("exit code {}", self.code) } else { said };
        Error::new(format!("git {} failed: {}", self.verb, text::head_and_tail(&said, 2000)))
    }
}

impl<'a> Call<'a> {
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

    pub fn set<'s>(mut self, settings: impl IntoIterator<Item = (&'s str, &'s str)>) -> Self {
        self.settings.extend(settings.into_iter().map(|(key, value)| format!("{key}={value}")));
        self
    }

    pub fn input(self, input: &'a str) -> Self {
        Self { input: Some(input), ..self }
    }

    /// For what the user would do by hand: their hooks run, and it can be stopped.
    pub fn for_the_user(self, cancel: &CancellationToken) -> Self {
        Self { runs_hooks: true, cancel: cancel.clone(), ..self }
    }

    /// However it ends.
    pub async fn ran(self) -> Result<Ran> {
        let (git, verb) = (self.git, self.arguments.first().cloned().unwrap_or_default());
        let cannot = |error: std::io::Error| match git.cwd.is_dir() {
            true => Error::new(format!("cannot run git: {error}")),
            false => Error::new(format!("{} is gone", git.cwd.display())),
        };
        let no_hooks = (!self.runs_hooks).then_some("core.hooksPath=/dev/null");
        let settings = ALWAYS.into_iter().chain(no_hooks).map(str::to_owned).chain(self.settings);
        let arguments: Vec<_> =
            settings.flat_map(|it| ["-c".to_owned(), it]).chain(self.arguments).collect();
        let input = self.input.map(|text| {
            let mut file = tempfile::NamedTempFile::new()?;
            file.write_all(text.as_bytes()).map(|()| file)
        });
        let input = input.transpose().map_err(cannot)?;
        let job = Job {
            variables: git.variables.clone(),
            stdin: input.as_ref().map(|file| file.path()),
            timeout: TIMEOUT,
            ..Job::new(Program::Command("git", &arguments), &git.cwd, &git.shared.environment)
        };
        // A capture keeps only the ends of a long output.
        let (sender, chunks) = mpsc::channel();
        let mut stdout =
            Capture::unrecorded(Box::new(move |bytes| _ = sender.send(bytes.to_vec())));
        let mut stderr = Capture::unrecorded(Box::new(|_| {}));
        let ending = git.shared.supervisor.run(job, [&mut stdout, &mut stderr], &self.cancel);
        let Ending::Exited(code) = ending.await.map_err(cannot)? else {
            return Err(Error::new(format!("git {verb} was stopped before it had finished")));
        };
        let stdout =
            String::from_utf8_lossy(&chunks.try_iter().collect::<Vec<_>>().concat()).into_owned();
        Ok(Ran { code, stdout, stderr: stderr.into_text(None), verb })
    }

    pub async fn text(self) -> Result<String> {
        let ran = self.ran().await?;
        if ran.code == 0 {
            Ok(ran.stdout.trim_end_matches('\n').to_owned())
        } else {
            Err(ran.complaint())
        }
    }

    pub async fn run(self) -> Result<()> {
        self.text().await.map(drop)
    }

    /// For a question, where exit code 1 means no.
    pub async fn answer(self) -> Result<Option<String>> {
        let ran = self.ran().await?;
        match ran.code {
            0 => Ok(Some(ran.stdout.trim_end_matches('\n').to_owned())),
            1 => Ok(None),
            _ => Err(ran.complaint()),
        }
    }

    /// The output of a command with `-z`.
    pub async fn names(self) -> Result<Vec<String>> {
        Ok(self.text().await?.split_terminator('\0').map(str::to_owned).collect())
    }
}
