//! `orchestra undo`: the files that it puts back, those that it leaves, and the runs that it takes.

use std::fs;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{Project, Ran};

/// Waits on its first run, and passes on any other. Its marker is outside the project.
pub const HANG: &str = r#"pid=$ORCHESTRA_RUN_DIR/pid; [ -e "$pid" ] || { sleep 0.1; echo $$ > "$pid"; exec sleep 60; }"#;
const GATE: &str = r#"a [prompt=Go]; ask [shape=hexagon, label="More?"]; b [prompt=Go]
    start -> a -> ask; ask -> b [label=Yes]; b -> exit"#;

/// An agent that makes one shell call in each of its turns.
pub fn doing(commands: &[&str]) -> Value {
    let turns = commands.iter().map(|it| json!({"calls": [{"tool": "shell", "command": it}]}));
    json!({"turns": Value::from_iter(turns), "reply": "Done."})
}

impl Project {
    /// Starts `p.dot` with a script that is kept outside the project.
    pub fn spawn_scripted(&self, nodes: Value) -> crate::support::Running {
        self.write("../script.yaml", json!({"nodes": nodes}).to_string());
        self.spawn("run p.dot --json --script ../script.yaml")
    }

    /// Runs `p.dot`, whose agent `a` runs these commands.
    pub fn agent_runs(&self, commands: &[&str]) -> Ran {
        self.spawn_scripted(json!({"a": doing(commands)})).finish()
    }

    /// Kills Orchestra in the middle of a call of the agent `a`, once `command` has run.
    pub fn crash_after(&self, command: &str) {
        let running = self.spawn_scripted(json!({"a": doing(&[&format!("{command}\n{HANG}")])}));
        let mut found = None;
        crate::support::wait_until("the call", || {
            let runs = self.home().join("runs").read_dir().into_iter().flatten().flatten();
            let mut files = runs.filter_map(|run| fs::read_to_string(run.path().join("pid")).ok());
            found = files.find_map(|text| text.strip_suffix('\n')?.parse().ok());
            found.is_some()
        });
        running.end_with(Signal::KILL);
        let call = crate::support::Process(found.unwrap());
        crate::support::wait_until("the watchdog", || !call.is_alive());
        // What the test does next must fall in a later tick of the file system's clock.
        std::thread::sleep(std::time::Duration::from_millis(200));
    }

    #[track_caller]
    pub fn undo(&self, options: &str) -> Ran {
        let ran = self.orchestra(&format!("undo last --json {options}"));
        assert_eq!(ran.exits(0).json["undone"], true);
        ran
    }

    /// The name, kind, permissions and content of everything in the project but `.git`.
    pub fn listing(&self) -> String {
        self.sh("find . -name .git -prune -o -exec ls -ld {} + | awk '{ $2=$3=$4=$5=$6=$7=$8=\"\"; print }' | sort
                 find . -name .git -prune -o -type f -exec cksum {} + | sort")
    }
}

fn plain_folder() -> Project {
    Project::agent("").file("f", "old\n").file("g", "old\n")
}

#[test]
fn every_kind_of_file_comes_back_in_a_folder_that_is_no_repository() {
    let project = plain_folder().file(".gitignore", ".env\n").file(".env", "MODE=dev\r\n");
    project.sh("chmod 600 .env; mkdir -p empty deep/er; echo x > deep/er/-n; echo 'exit' > tool
                chmod +x tool; ln -s f link; echo y > 'two\nlines'");
    let before = project.listing();
    let ran = project
        .agent_runs(&["rm -rf ./* ./.[!.]*", "mkdir f new; touch f/x new/y deep; git init -q"]);
    ran.succeeds().says(&format!("orchestra undo {}", ran.id()));
    let undone = project.undo("");
    assert_eq!(project.listing(), before);
    assert!(!project.path(".git").exists());
    assert_eq!(undone.json["removed"], json!(["deep", "f/x", "new/y", ".git"]));
}

#[test]
fn folders_get_their_permissions_back_and_new_ones_go() {
    let project = Project::agent("").file("keys/f", "old\n").file("src/f", "old\n");
    project.sh("chmod 700 keys");
    let before = project.listing();
    let commands =
        ["chmod 777 keys; echo new > src/f; chmod 555 src", "mkdir -p new/empty; touch new/f"];
    project.agent_runs(&commands).succeeds();
    project.undo("");
    assert_eq!(project.listing(), before);
}

#[test]
fn a_run_that_changes_nothing_does_not_suggest_undo() {
    let project = plain_folder();
    assert!(!project.agent_runs(&["cat f"]).succeeds().stderr.contains("orchestra undo"));
    project.orchestra("undo last").exits(0).prints("nothing to put back");
}

#[test]
fn later_edits_to_other_files_stay() {
    let project = plain_folder();
    project.agent_runs(&["echo agent > f; mkdir new; touch new/theirs"]).succeeds();
    project.sh("echo mine > g; echo mine > new/mine");
    project.undo("");
    assert_eq!(project.sh("cat f g new/*; ls new"), "old\nmine\nmine\nmine");
}

#[test]
fn a_later_edit_to_the_same_file_stops_it_and_is_saved_when_forced() {
    let project = plain_folder();
    project.agent_runs(&["echo agent | tee f g"]).succeeds();
    project.write("f", "mine\n");
    let stopped = project.orchestra("undo last --json");
    stopped.exits(2).says("changed too: f").says("--force");
    assert_eq!(
        (&stopped.json["undone"], &stopped.json["conflicts"]),
        (&json!(false), &json!(["f"]))
    );
    assert_eq!(project.sh("cat f g"), "mine\nagent");

    let forced = project.orchestra("undo last --force");
    assert_eq!(project.sh("cat f g"), "old\nold");
    project.sh(forced.stdout.lines().find_map(|it| it.split_once("get it back: ")).unwrap().1);
    assert_eq!(project.sh("cat f g"), "mine\nagent");
}

#[test]
fn a_file_of_the_users_in_a_folder_that_is_in_the_way_stops_it() {
    let project = plain_folder();
    project.agent_runs(&["rm f; mkdir f; touch f/theirs"]).succeeds();
    project.write("f/mine", "mine");
    project.orchestra("undo last").exits(2).says("f/mine");
    let saved = project.undo("--force").json["saved"].as_str().unwrap().to_owned();
    assert_eq!(project.read("f") + &project.read(&format!("{saved}/f/mine")), "old\nmine");
}

#[test]
fn nothing_is_written_through_a_link_that_replaced_a_folder() {
    let project = Project::agent("").file("src/f", "old\n").file("../elsewhere/f", "other\n");
    project.agent_runs(&["rm -r src; ln -s ../elsewhere src"]).succeeds();
    project.undo("");
    assert_eq!(project.sh("test ! -L src && cat src/f ../elsewhere/f"), "old\nother");
}

#[test]
fn it_can_be_repeated_and_go_to_any_turn_in_either_direction() {
    let project = plain_folder();
    project.agent_runs(&["echo one > f", "echo two > f; touch new", "echo three > f"]).succeeds();
    let state = || project.sh("cat f; [ ! -e new ] || echo new");
    project.undo("--at a:2");
    assert_eq!(state(), "two\nnew");
    let last_turn = project.undo("").json["last_turn"].clone();
    assert_eq!(state(), "old");
    assert_eq!(project.undo("").json["restored"], json!([]));
    project.undo("--at a:1");
    assert_eq!(state(), "one");
    project.undo(&format!("--at {last_turn}"));
    assert_eq!(state(), "three\nnew");
    project.undo("--at a");
    assert_eq!(state(), "old");
    project.orchestra("undo last --at nowhere").exits(2).says("no step `nowhere` ran");
}

#[test]
fn large_ignored_files_are_never_removed_and_come_back_if_the_run_deleted_them() {
    let project = plain_folder().file(".gitignore", "*.bin\ndata\nnode_modules\n");
    project.sh(
        "for f in kept gone later; do head -c 11534336 /dev/zero > $f.bin; done
        mkdir data node_modules; touch node_modules/x; for n in $(seq 1001); do echo $n > data/$n; done",
    );
    let ran = project.agent_runs(&["rm -r .gitignore gone.bin data/7 node_modules"]);
    ran.succeeds().says("cannot take back edits to them: data, gone.bin, kept.bin, later.bin");
    project.sh("rm later.bin");
    assert_eq!(project.undo("").json["lost"], json!(["node_modules"]));
    assert_eq!(
        project.sh("echo *.bin; wc -c < gone.bin; cat data/7"),
        "gone.bin kept.bin\n11534336\n7"
    );
    assert!(project.path(".gitignore").exists());
}

#[test]
fn a_failed_run_is_undone_and_is_then_resumed_only_from_a_node() {
    let project = Project::with(
        r#"a [prompt=Go]; b [shape=parallelogram, script="touch built; test -e ready"]
        start -> a -> b -> exit"#,
    );
    project.agent_runs(&["touch made"]).fails_at("b", "exit_code");
    assert_eq!(project.undo("").json["removed"], json!(["built", "made"]));
    project.write("ready", "");
    project.resume().exits(2).says("was undone").says("--from NODE");
    project.orchestra("resume last --json --from b").succeeds();
    project.undo("");
    assert_eq!(project.sh("ls"), "p.dot\nready");
}

#[test]
fn what_the_user_does_during_a_pause_stays() {
    let project = Project::with(GATE).file("f", "old\n").file("g", "old\n");
    let nodes = json!({"a": doing(&["echo a > f"]), "b": doing(&["echo b >> g"])});
    project.spawn_scripted(nodes).finish().has_status("paused");
    let last_turn = project.undo("").json["last_turn"].clone();
    assert_eq!(project.read("f"), "old\n");
    project.orchestra("answer last Yes").exits(2).says("was undone");
    project.undo(&format!("--at {last_turn}"));

    project.sh("echo mine | tee g diary");
    project.orchestra("answer last Yes --json").succeeds();
    project.undo("");
    assert_eq!(project.sh("cat f g diary"), "old\nmine\nmine");
}

#[test]
fn an_edit_between_two_of_the_runs_edits_stops_it() {
    let project = Project::with(GATE).file("f", "old\n");
    let nodes = json!({"a": doing(&["echo a >> f"]), "b": doing(&["echo b >> f"])});
    project.spawn_scripted(nodes).finish().has_status("paused");
    project.sh("echo mine >> f");
    project.orchestra("answer last Yes --json").succeeds();
    project.orchestra("undo last").exits(2).says("changed too: f");
}

#[test]
fn the_call_that_a_crash_cut_short_is_undone_but_not_what_the_user_did_afterwards() {
    for is_resumed in [false, true] {
        let project = plain_folder().file("h", "old\n");
        project.crash_after("echo agent > f; rm -f g; touch made");
        project.sh("echo mine | tee h diary");
        if is_resumed {
            project.orchestra("resume last --json --keep-edits").succeeds();
        }
        project.undo("");
        assert_eq!(project.sh("cat f g h diary; test ! -e made"), "old\nold\nmine\nmine");
    }
}

#[test]
fn a_running_run_is_refused() {
    let project = plain_folder();
    let running = project.spawn_scripted(json!({"a": doing(&["echo $$ > pid; exec sleep 60"])}));
    project.process_in("pid");
    project.orchestra("undo last").exits(2).says("orchestra cancel");
    running.end_with(Signal::INT);
    assert_eq!(project.undo("").json["removed"], json!(["pid"]));
}

#[test]
fn a_run_with_no_snapshots_is_refused() {
    let project = Project::of_commands("a [script=\"touch made\"]; start -> a -> exit");
    project.run().succeeds();
    project.orchestra("undo last").exits(2).says("took no snapshots");
    assert!(project.path("made").exists());
}

#[test]
fn the_work_of_parallel_agents_is_undone() {
    let project = Project::with(
        "fan [shape=component]; join [shape=tripleoctagon]; a [prompt=Go]; b [prompt=Go]
        start -> fan -> {a b} -> join -> exit",
    );
    let nodes = json!({"a": doing(&["touch one"]), "b": doing(&["touch two"])});
    project.spawn_scripted(nodes).finish().succeeds();
    assert_eq!(project.undo("").json["removed"], json!(["one", "two"]));
}

#[test]
fn a_run_in_a_worktree_is_undone_there_and_on_its_git_branch() {
    let project = Project::with("workspace=worktree; a [prompt=Go]; start -> a -> exit");
    let project = project.file("f", "old\n").file("g", "old\n").in_git();
    let ran = project.agent_runs(&["echo agent > f"]);
    project.write("f", "mine\n");
    fs::write(ran.worktree().join("g"), "mine\n").unwrap();
    let last_turn = project.undo("").json["last_turn"].clone();
    let in_tree = |name| fs::read_to_string(ran.worktree().join(name)).unwrap();
    assert_eq!([in_tree("f"), in_tree("g"), project.read("f")], ["old\n", "mine\n", "mine\n"]);
    assert_eq!(project.committed(&ran, "f"), "old");
    project.undo(&format!("--at {last_turn}"));
    assert_eq!(project.committed(&ran, "f"), "agent");
}

#[cfg(target_os = "linux")]
#[test]
fn what_the_user_does_while_a_gate_asks_on_the_terminal_stays() {
    let project = Project::with(GATE).file("f", "old\n");
    let nodes = json!({"a": doing(&["echo a > f"]), "b": "Done."});
    project.write("../script.yaml", json!({"nodes": nodes}).to_string());
    let arguments = "run p.dot --script ../script.yaml";
    let terminal = crate::support::pty::Pty::start(&project, "xterm", arguments);
    terminal.wait_for_prompt("More?");
    project.write("diary", "mine\n");
    std::thread::sleep(std::time::Duration::from_millis(200));
    terminal.types("Yes\r");
    terminal.finish().exits(0);
    project.undo("");
    assert_eq!(project.sh("cat f diary"), "old\nmine");
}

#[test]
fn two_runs_at_once_are_warned_about_and_undone_only_by_force() {
    let project = plain_folder();
    let wait = "echo $$ > pid; until [ -e second ]; do sleep 0.05; done";
    let running = project.spawn_scripted(json!({"a": doing(&[wait])}));
    project.process_in("pid");
    let (second, first) = (project.agent_runs(&["touch second"]), running.finish());
    second.succeeds().says(&format!("run {} is working in this folder", first.id()));
    project.orchestra(&format!("undo {}", first.id())).exits(2).says(second.id());
    assert!(project.path("second").exists());
    project.orchestra(&format!("undo {} --force", first.id())).exits(0);

    project.agent_runs(&["touch third"]).succeeds();
    assert_eq!(project.undo("").json["removed"], json!(["third"]));
}

#[test]
fn a_folder_that_the_user_has_moved_is_not_made_again_in_part() {
    let project = plain_folder();
    let id = project.agent_runs(&["rm -f g"]).id().to_owned();
    let undo = format!("'{}' undo {id}", env!("CARGO_BIN_EXE_orchestra"));
    let moved = project.bash(&format!("cd ..; mv 'my project' moved; {undo}"));
    moved.exits(2).says("has been moved");
    assert!(!project.path("").exists());
}

#[test]
fn a_project_that_is_its_own_virtual_environment_comes_back() {
    let project = plain_folder().file("app/pyvenv.cfg", "").file("app/main.py", "mine\n");
    project.agent_runs(&["rm -r app"]).succeeds();
    project.undo("");
    assert_eq!(project.read("app/main.py"), "mine\n");
}
