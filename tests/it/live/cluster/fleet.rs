//! One test's machines, with a database, a task queue and a git remote of their own.

use std::any::Any;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs::File;
use std::sync::{PoisonError, RwLock};
use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::{Value, json};

use super::servers;
use crate::support::provider::{Answer, Api, KEY, Provider, Request};
use crate::support::server::text;
use crate::support::{Project, Ran, Running};

pub const API: Api = Api::Anthropic;

/// A test that stops a server, or loads it, has it alone.
static SERVERS: RwLock<()> = RwLock::new(());

/// For a command: `mark X` notes that its worker did X, and `hold X` then waits for [`Fleet::allow`].
const FUNCTIONS: &str = r#"mark() { echo "$1 $WORKER" >> "$SHARED/marks"; }
hold() { mark "$1"; until [ -e "$SHARED/$1" ]; do sleep 0.1; done; }
"#;

pub struct Fleet {
    workers: RefCell<BTreeMap<String, (Running, Project)>>,
    /// Of its database and its task queue.
    pub name: String,
    /// The user's project. It has no key.
    pub desk: Project,
    /// Another machine, with no project.
    pub afar: Project,
    pub provider: Provider,
    /// What stands outside all the machines: the remote, the marks and the workers' logs.
    pub shared: Project,
    pub services: Value,
    _turn: Box<dyn Any>,
}

impl Fleet {
    /// As in [`Project::with`]. `respond` is the model.
    pub fn new(statements: &str, respond: impl FnMut(&Request) -> Answer + Send + 'static) -> Self {
        let turn = SERVERS.read().unwrap_or_else(PoisonError::into_inner);
        Self::with_turn(Box::new(turn), statements, respond)
    }

    pub fn alone(
        statements: &str,
        respond: impl FnMut(&Request) -> Answer + Send + 'static,
    ) -> Self {
        let turn = SERVERS.write().unwrap_or_else(PoisonError::into_inner);
        Self::with_turn(Box::new(turn), statements, respond)
    }

    fn with_turn(
        _turn: Box<dyn Any>,
        statements: &str,
        mut respond: impl FnMut(&Request) -> Answer + Send + 'static,
    ) -> Self {
        let name = format!("test_{:x}", fastrand::u64(..));
        servers::sql("postgres", &format!("CREATE DATABASE {name}"));
        let services = json!({
            "store": {"url": servers::fact("postgres.url").replace("/postgres?", &format!("/{name}?"))},
            "temporal": {"address": servers::fact("temporal.address"), "task_queue": name, "heartbeat_timeout": "5s"},
        });
        let provider = Provider::responding(move |_, request| respond(request));
        let shared = Project::empty().file("functions", FUNCTIONS);
        shared.sh("git init -q --bare -b main remote.git");
        let mut config = provider.config(API);
        // An agent's shell writes marks.
        config["sandbox"] = json!({"writable": [shared.path("")]});
        let desk = equip(Project::with(statements), &services)
            .file("orchestra.yaml", config.to_string())
            .in_git()
            .trusted();
        let remote = shared.path("remote.git");
        desk.sh(&format!(
            "git remote add origin '{}' && git push -q origin main",
            remote.display()
        ));
        let afar = equip(Project::empty(), &services);
        Self { workers: RefCell::default(), name, desk, afar, provider, shared, services, _turn }
    }

    /// A child pipeline, `item.dot`.
    pub fn with_item(self, statements: &str) -> Self {
        self.desk.write("item.dot", Project::with(statements).read("p.dot"));
        self
    }

    pub fn with_three_workers(self) -> Self {
        ["w1", "w2", "w3"].iter().for_each(|name| self.hire(name, ""));
        self
    }

    pub fn hire(&self, name: &str, options: &str) {
        self.hire_on(Project::empty().env("TEST_KEY", KEY), name, options);
    }

    pub fn hire_on(&self, machine: Project, name: &str, options: &str) {
        let machine = equip(machine, &self.services);
        let log = File::create(self.shared.path(&format!("{name}.log"))).unwrap();
        let mut command = machine.program(env!("CARGO_BIN_EXE_orchestra"));
        command.args(["worker", "--name", name]).args(options.split_whitespace());
        command.env("WORKER", name).env("SHARED", self.shared.path(""));
        command.env("BASH_ENV", self.shared.path("functions"));
        let running = machine.keep(command.stdout(log.try_clone().unwrap()).stderr(log));
        self.workers.borrow_mut().insert(name.to_owned(), (running, machine));
        self.hears(name, "takes runs from");
    }

    pub fn signal(&self, worker: &str, signal: Signal) {
        self.workers.borrow()[worker].0.process().signal(signal);
    }

    /// Waits for it to exit. Its home goes with it.
    pub fn gone(&self, worker: &str) -> Ran {
        let (running, _machine) = self.workers.borrow_mut().remove(worker).unwrap();
        eventually("the worker's exit", || !running.process().is_alive());
        running.finish()
    }

    pub fn kill(&self, worker: &str) {
        self.signal(worker, Signal::KILL);
        self.gone(worker);
    }

    pub fn log_of(&self, worker: &str) -> String {
        self.shared.read(&format!("{worker}.log"))
    }

    #[track_caller]
    pub fn hears(&self, worker: &str, words: &str) {
        eventually(words, || self.log_of(worker).contains(words));
    }

    /// Hands `p.dot` to the workers, and returns the run's id.
    #[track_caller]
    pub fn submit(&self, options: &str) -> String {
        let ran = self.desk.orchestra(&format!("run p.dot --remote --detach --json {options}"));
        ran.exits(0).id().to_owned()
    }

    /// A command on the other machine. A run that never stops is a failure, not a hang.
    #[track_caller]
    pub fn ask(&self, arguments: &str) -> Ran {
        self.afar.bash(&format!("timeout 120 orchestra {arguments}"))
    }

    #[track_caller]
    pub fn show(&self, run: &str) -> Ran {
        self.ask(&format!("show {run} --json"))
    }

    /// Waits until the run is no longer running, when it must have this status.
    #[track_caller]
    pub fn stops(&self, run: &str, status: &str) -> Ran {
        self.ask(&format!("log --follow {run}")).exits(0);
        let shown = self.show(run);
        assert_eq!(shown.json["status"], status, "{}", self.ask(&format!("log {run}")).stdout);
        shown
    }

    #[track_caller]
    pub fn waits(&self, run: &str, words: &str) {
        eventually(words, || self.show(run).json["remote"]["waits"].to_string().contains(words));
    }

    pub fn turns(&self, run: &str, kind: &str) -> Vec<Value> {
        let log = self.ask(&format!("log {run} --json"));
        let turns = log.stdout.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        turns.filter(|turn| turn["type"] == kind).collect()
    }

    /// The workers that have taken the run up, in order.
    pub fn holders(&self, run: &str) -> Vec<String> {
        self.turns(run, "taken_up").iter().map(|it| text(&it["worker"])).collect()
    }

    /// The worker of each such mark.
    pub fn marks(&self, name: &str) -> Vec<String> {
        let all = self.shared.read("marks");
        let of_it = all.lines().filter_map(|it| it.strip_prefix(name)?.strip_prefix(' '));
        of_it.map(str::to_owned).collect()
    }

    /// Waits for the `count`th such mark, and returns its worker.
    #[track_caller]
    pub fn reaches(&self, name: &str, count: usize) -> String {
        eventually(name, || self.marks(name).len() >= count);
        self.marks(name).swap_remove(count - 1)
    }

    pub fn allow(&self, name: &str) {
        self.shared.write(name, "");
    }

    /// A git command on the remote.
    #[track_caller]
    pub fn remote(&self, arguments: &str) -> String {
        self.shared.sh(&format!("git -C remote.git {arguments}"))
    }

    /// A file as the run's branch has it on the remote.
    #[track_caller]
    pub fn delivered(&self, ran: &Ran, file: &str) -> String {
        self.remote(&format!("show '{}:{file}'", ran.branch()))
    }

    #[track_caller]
    pub fn count(&self, query: &str) -> u64 {
        servers::sql(&self.name, query).parse().unwrap()
    }

    #[track_caller]
    pub fn all_workflows_end(&self) {
        let open = format!("TaskQueue='{}' AND ExecutionStatus='Running'", self.name);
        eventually("the end of every workflow", || {
            servers::temporal(&["workflow", "count", "-q", &open]) == "Total: 0"
        });
    }
}

impl Drop for Fleet {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.shared.bash("tail -n 20 marks *.log").stdout);
        }
    }
}

pub fn equip(machine: Project, services: &Value) -> Project {
    machine
        .file("../home/orchestra.yaml", services.to_string())
        .env("ORCHESTRA_STORE_PASSWORD", &servers::fact("password"))
}

/// A model that only answers.
pub fn done(_: &Request) -> Answer {
    API.says("Done.")
}

/// The deadline only turns a hang into a failure.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(120);
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(100));
    }
}
