//! The run that is killed, and the provider that answers it.
//!
//! Each command and each request is a piece of work, named `STAGE-LANE-PLACE`. It adds its name to a
//! file outside the store when it begins, and its output or reply holds `did:NAME`.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::Duration;

use regex::Regex;
use serde_json::{Value, json};

use crate::support::provider::{Answer, Api, Provider, Request};
use crate::support::{Project, Running, wait_until};

pub const PIECES: usize = 45;

/// Where an agent's sandboxed shell may write too.
const BEGUN: &str = "../.cache/begun";

const PIPELINE: &str = r#"
    inputs = "items"
    plan  [shape=tab, prompt="job:1-plan"]
    fan   [shape=component, isolate=true]
    left  [prompt="job:3-left"]
    right [prompt="job:3-right"]
    allow [shape=hexagon]
    child [shape=house, pipeline="child.dot"]
    join  [shape=tripleoctagon]
    write [for_each=items, max_parallel=2, prompt="job:4-{{ item.id }}"]
    ship  [shape=hexagon]
    save  [shape=box]

    node [shape=parallelogram]
    count [script="bash work 2-count-{{ n | default(0) }}", set.n="{{ n | default(0) + 1 }}"]
    check [script="bash work 3-left-9"]
    build [script="bash work 3-build-0"]
    lint  [script="bash work 3-lint-0"]
    pack  [for_each=items, script="bash work 5-pack-{{ item_index }}"]
    sign  [for_each=items, max_parallel=2, isolate=true, script="bash work 6-{{ item.id }}-0"]
    last  [script="bash work 7-last-0"]

    start -> plan -> count
    count -> count [condition="n<2"]
    count -> fan
    fan -> left -> check -> join
    fan -> right -> join
    fan -> allow -> child -> join
    fan -> {build lint} -> join
    join -> write -> save -> ship -> pack -> sign -> last -> exit
"#;

const CHILD: &str = r#"digraph child {
    start [shape=Mdiamond]; exit [shape=Msquare]
    node [shape=parallelogram]
    one [script="bash work 3-child-0"]
    two [script="bash work 3-child-1"]
    start -> one -> two -> exit
}"#;

/// A command that outlives its engine hangs, in a session of its own too, so that it can be found.
const WORK: &str = r#"
echo "$1" >> ~/.cache/begun
echo "$1" WRITES "$1.txt"
sleep 0.02
if [ -e ~/.cache/doomed-$LIFE ]; then setsid sleep 60 & sleep 60; fi
echo "did:$1"
"#;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Place {
    Worktree,
    Here,
}

pub struct Workload {
    pub project: Project,
    pub place: Place,
}

impl Workload {
    pub fn new(place: Place, api: Api) -> Self {
        // Only a worktree undoes what a killed command wrote, so only there may it append.
        let (statements, writes) = match place {
            Place::Worktree => (r#"workspace=worktree; save [type=commit, message=Save]"#, ">>"),
            Place::Here => ("save [shape=parallelogram, script=true]", ">"),
        };
        let project = Project::with(&format!("{PIPELINE}{statements}"))
            .file("child.dot", CHILD)
            .file("work", WORK.replace("WRITES", writes))
            .file(BEGUN, "");
        let mut begun = File::options().append(true).open(project.path(BEGUN)).unwrap();
        let provider = Provider::responding(move |_, request| {
            let (name, answer) = reply(api, request);
            begun.write_all(format!("{name}\n").as_bytes()).unwrap();
            answer.with_gaps_of(Duration::from_millis(2))
        });
        Self { project: project.configured(provider.config(api)).in_git(), place }
    }

    /// `life` tells the commands of this process from those of the others.
    pub fn start(&self, command: &str, life: usize) -> Running {
        let items = r#"items=[{"id": "a"}, {"id": "b"}, {"id": "c", "depends_on": "a"}]"#;
        let arguments: &[&str] = match command {
            "run" => &["p.dot", items, "--answer", "allow=yes"],
            "answer" => &["last", "yes"],
            // In the current folder, `resume` would ask before it repeats a command.
            _ if self.place == Place::Here => &["last", "--keep-edits"],
            _ => &["last"],
        };
        let mut program = self.project.program(env!("CARGO_BIN_EXE_orchestra"));
        program.args([command, "--json"]).args(arguments).env("LIFE", life.to_string());
        // Under `nohup` the program would inherit an ignored SIGHUP.
        let restore_sighup = || {
            // SAFETY: `signal` is async-signal-safe, and the default action needs no handler.
            unsafe { libc::signal(libc::SIGHUP, libc::SIG_DFL) };
            Ok(())
        };
        // SAFETY: the closure makes only that call.
        self.project.keep(unsafe { program.pre_exec(restore_sighup) })
    }

    /// The names of the worktrees that git has registered.
    pub fn worktrees(&self) -> BTreeSet<OsString> {
        let entries = |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten();
        let runs = entries(self.project.home().join("git"));
        let worktrees = runs.flat_map(|run| entries(run.path().join("my-project.git/worktrees")));
        worktrees.map(|entry| entry.file_name()).collect()
    }

    pub fn doom(&self, life: usize) {
        self.project.write(&format!("../.cache/doomed-{life}"), "");
    }

    /// The work that has begun, in order, with repeats.
    pub fn begun(&self) -> Vec<String> {
        self.project.read(BEGUN).lines().map(str::to_owned).collect()
    }

    /// Read from a copy, so that the next process finds the store as the kill left it.
    pub fn log(&self) -> Vec<Value> {
        let copy = tempfile::tempdir().unwrap();
        for name in ["store.db", "store.db-wal", "store.db-journal"] {
            let file = self.project.home().join(name);
            if file.exists() {
                fs::copy(file, copy.path().join(name)).unwrap();
            }
        }
        let mut program = self.project.program(env!("CARGO_BIN_EXE_orchestra"));
        program.args(["log", "last", "--json"]).env("ORCHESTRA_HOME", copy.path());
        let ran = self.project.keep(&mut program).finish();
        if ran.code != Some(0) {
            ran.exits(2).says("no runs");
        }
        ran.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    #[track_caller]
    pub fn leaves_no_process(&self) {
        let home = format!("ORCHESTRA_HOME={}\0", self.project.home().display());
        // A watchdog has no environment, and names its run in an argument.
        let runs = self.project.home().join("runs").read_dir().into_iter().flatten().flatten();
        let marks = runs
            .map(|run| ("cmdline", format!("ORCHESTRA_PROCESS={}/", run.file_name().display())));
        let marks: Vec<_> = marks.chain([("environ", home)]).collect();
        wait_until("the run's processes to end", || {
            let mut processes = fs::read_dir("/proc").unwrap().flatten();
            !processes.any(|process| {
                marks.iter().any(|(file, mark)| {
                    let bytes = fs::read(process.path().join(file)).unwrap_or_default();
                    memchr::memmem::find(&bytes, mark.as_bytes()).is_some()
                })
            })
        });
    }
}

/// The name of a request, and its answer. Both depend on the conversation alone.
fn reply(api: Api, request: &Request) -> (String, Answer) {
    static JOB: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"job:(\d-\w+)").unwrap());
    let (body, results) = (request.body.to_string(), request.results());
    let job = &JOB.captures(&body).expect(&body)[1];
    let work = |place: usize, name: &str| {
        ("shell", json!({"command": format!("bash work {job}-{place} # did:{name}")}))
    };
    if request.tools().is_empty() || results.len() == 4 {
        let name = format!("{job}-5");
        // So a result that was lost changes the context. It is long enough to be stored as a blob.
        let seen: Vec<_> = results.iter().flat_map(|it| super::evidence::named_in(it)).collect();
        let answer = api.says(&format!("did:{name} after {seen:?}{}", " and so on".repeat(110)));
        (name, answer)
    } else if results.is_empty() {
        let name = format!("{job}-0");
        let write = ("write-file", json!({"path": format!("{job}.md"), "content": job}));
        let answer = api.calls(&[work(1, &name), write, work(2, &name)]);
        (name, answer)
    } else {
        let name = format!("{job}-3");
        let answer = api.calls(&[work(4, &name)]);
        (name, answer)
    }
}
