//! A temporary project in which tests run `orchestra`, and assertions on the result.

pub mod calls;
pub mod cxdb;
pub mod fake_cli;
pub mod forge;
mod git;
mod http;
pub mod landlock;
pub mod provider;
#[cfg(target_os = "linux")]
pub mod pty;
pub mod server;
mod store;
pub mod together;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

pub struct Project {
    root: Arc<TempDir>,
    variables: Vec<(String, String)>,
}

impl Project {
    pub fn empty() -> Self {
        Self::empty_in(&std::env::temp_dir())
    }

    pub fn empty_in(parent: &Path) -> Self {
        // On macOS the temporary folder is behind a symbolic link, and Orchestra prints resolved
        // paths.
        let temporary = parent.canonicalize().unwrap();
        let root = Arc::new(tempfile::tempdir_in(temporary).unwrap());
        fs::create_dir(root.path().join("my project")).unwrap();
        let project = Self { root, variables: Vec::new() };
        project.waive_missing_sandbox();
        project
    }

    /// A project whose `p.dot` has a start node, an exit node and these statements.
    pub fn with(statements: &str) -> Self {
        let dot = format!(
            "digraph p {{\nstart [shape=Mdiamond]; exit [shape=Msquare]\n{statements}\n}}\n"
        );
        Self::empty().file("p.dot", dot)
    }

    /// Like [`Self::with`], where a node is a command that succeeds unless it says otherwise.
    pub fn of_commands(statements: &str) -> Self {
        Self::with(&format!("node [shape=parallelogram, script=true]; {statements}"))
    }

    /// A project with one LLM step, `a`, that has these attributes.
    pub fn agent(attributes: &str) -> Self {
        Self::with(&format!("a [prompt=Go, {attributes}]; start -> a -> exit"))
    }

    pub fn file(self, name: &str, content: impl AsRef<[u8]>) -> Self {
        self.write(name, content);
        self
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.variables.push((name.to_owned(), value.to_owned()));
        self
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root.path().join("my project").join(name)
    }

    /// `ORCHESTRA_HOME`, which is `../home` from the project's folder.
    pub fn home(&self) -> PathBuf {
        self.root.path().join("home")
    }

    /// Reads a file of the project. Returns an empty string if there is no such file.
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    /// A command that inherits only `PATH` from this machine's environment, and so no API key.
    pub fn program(&self, program: &str) -> Command {
        self.waive_missing_sandbox();
        let bin = Path::new(env!("CARGO_BIN_EXE_orchestra")).parent().unwrap();
        let path = format!("{}:{}", bin.display(), std::env::var("PATH").unwrap());
        let mut command = Command::new(program);
        command
            .current_dir(self.path(""))
            .env_clear()
            .env("PATH", path)
            .env("HOME", self.root.path());
        command.env("ORCHESTRA_HOME", self.home()).envs(self.variables.iter().cloned());
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub fn spawn(&self, arguments: &str) -> Running {
        self.keep(self.program(env!("CARGO_BIN_EXE_orchestra")).args(arguments.split_whitespace()))
    }

    pub fn keep(&self, command: &mut Command) -> Running {
        Running(Some(command.spawn().unwrap()), self.root.clone())
    }

    pub fn orchestra(&self, arguments: &str) -> Ran {
        self.spawn(arguments).finish()
    }

    pub fn bash(&self, script: &str) -> Ran {
        Ran::new(self.program("bash").args(["-c", script]).output().unwrap(), &self.root)
    }

    pub fn run(&self) -> Ran {
        self.orchestra("run p.dot --json")
    }

    pub fn run_scripted(&self, nodes: Value) -> Ran {
        self.write("script.yaml", serde_json::json!({"nodes": nodes}).to_string());
        self.orchestra("run p.dot --json --script script.yaml")
    }

    /// Trusts the project's `orchestra.yaml` as it is now.
    pub fn trust(&self) -> &Self {
        self.orchestra("trust").exits(0);
        self
    }

    pub fn trusted(self) -> Self {
        self.trust();
        self
    }

    pub fn resume(&self) -> Ran {
        self.orchestra("resume last --json")
    }

    /// The latest run's log records of one type.
    pub fn turns(&self, kind: &str) -> Vec<Value> {
        let log = self.orchestra("log last --json");
        let turns = log.stdout.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        turns.filter(|turn| turn["type"] == kind).collect()
    }

    /// Scripts the step `a` to make these tool calls in one turn, and returns each with its result.
    pub fn calling(&self, calls: Value) -> Vec<Value> {
        self.run_scripted(serde_json::json!({"a": {"calls": calls, "reply": "Done."}})).succeeds();
        self.turns("agent_turn")[0]["tool_calls"].as_array().unwrap().clone()
    }

    /// Waits for a command to write its process id to this file.
    pub fn process_in(&self, name: &str) -> Process {
        wait_until(name, || self.read(name).ends_with('\n'));
        Process(self.read(name).trim().parse().unwrap())
    }
}

pub struct Process(pub i32);

impl Process {
    /// A zombie process counts as dead.
    pub fn is_alive(&self) -> bool {
        match fs::read_to_string(format!("/proc/{}/stat", self.0)) {
            Ok(stat) => !stat.contains(") Z "),
            Err(_) => rustix::process::test_kill_process(Pid::from_raw(self.0).unwrap()).is_ok(),
        }
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_raw(self.0).unwrap(), signal).unwrap();
    }
}

/// A child process, which is killed if its test ends first.
pub struct Running(Option<Child>, Arc<TempDir>);

impl Running {
    pub fn process(&self) -> Process {
        Process(self.0.as_ref().unwrap().id() as i32)
    }

    pub fn finish(mut self) -> Ran {
        Ran::new(self.0.take().unwrap().wait_with_output().unwrap(), &self.1)
    }

    pub fn end_with(self, signal: Signal) -> Ran {
        self.process().signal(signal);
        self.finish()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Some(child) = &mut self.0 {
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}

/// The result of a finished command.
#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
    /// Null unless stdout is JSON.
    pub json: Value,
    /// Keeps the run's folder for as long as it may be read.
    _root: Arc<TempDir>,
}

impl Ran {
    fn new(output: Output, root: &Arc<TempDir>) -> Self {
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        let json = serde_json::from_slice(&output.stdout).unwrap_or_default();
        Self {
            code: output.status.code(),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
            json,
            _root: root.clone(),
        }
    }

    #[track_caller]
    pub fn exits(&self, code: i32) -> &Self {
        assert_eq!(self.code, Some(code), "{}", self.stderr);
        self
    }

    #[track_caller]
    pub fn succeeds(&self) -> &Self {
        self.exits(0).has_status("succeeded")
    }

    #[track_caller]
    pub fn has_status(&self, status: &str) -> &Self {
        assert_eq!(self.json["status"], status, "{}", self.stderr);
        self
    }

    #[track_caller]
    pub fn fails_at(&self, node: &str, kind: &str) -> &Self {
        let failure = &self.exits(1).has_status("failed").json["failure"];
        let reason = failure["reason"].as_str().unwrap();
        assert!(failure["node"] == node && reason.starts_with(&format!("{kind}: ")), "{failure}");
        self
    }

    /// Asserts that the run visited these nodes, which are separated by spaces.
    #[track_caller]
    pub fn walks(&self, path: &str) -> &Self {
        assert_eq!(self.json["path"], Value::from_iter(path.split(' ')), "{}", self.stderr);
        self
    }

    /// Asserts that the run's final context has this value at `key`.
    #[track_caller]
    pub fn holds(&self, key: &str, value: impl Into<Value>) -> &Self {
        assert_eq!(self.json["context"][key], value.into(), "{key}\n{}", self.stderr);
        self
    }

    /// Asserts that stderr contains `words`.
    #[track_caller]
    pub fn says(&self, words: &str) -> &Self {
        assert!(self.stderr.contains(words), "no {words:?} in:\n{}", self.stderr);
        self
    }

    /// Asserts that stdout contains `words`.
    #[track_caller]
    pub fn prints(&self, words: &str) -> &Self {
        assert!(self.stdout.contains(words), "no {words:?} in:\n{}{}", self.stdout, self.stderr);
        self
    }

    pub fn id(&self) -> &str {
        self.json["run"].as_str().unwrap()
    }

    pub fn folder(&self) -> PathBuf {
        self.json["dir"].as_str().unwrap().into()
    }

    /// Reads a file in the run's folder.
    #[track_caller]
    pub fn file(&self, name: &str) -> String {
        fs::read_to_string(self.folder().join(name)).unwrap()
    }
}

/// Asserts that a tool call has this `is_error`, and that its output contains `words`.
#[track_caller]
pub fn gave(call: &Value, is_error: bool, words: &str) {
    let output = call["output"].as_str().unwrap();
    assert!(call["is_error"] == is_error && output.contains(words), "no {words:?} in {call:#}");
}

/// Polls until `holds` returns true. The deadline exists only to turn a hang into a failure.
#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(30);
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

pub fn files_under(path: &Path) -> Vec<PathBuf> {
    match path.read_dir() {
        Ok(entries) => entries.flat_map(|entry| files_under(&entry.unwrap().path())).collect(),
        // A run's repository has links to files that git has not needed yet.
        Err(_) if path.is_symlink() && !path.exists() => Vec::new(),
        Err(_) => vec![path.to_owned()],
    }
}

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}
