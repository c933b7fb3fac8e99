//! Commands and all that they start.

use rustix::process::Signal;

use crate::support::provider::KEY;
use crate::support::{Process, Project, wait_until};

/// Starts descendants that hide in each way that they can, then waits.
const BROOD: &str = r#"
sleep 300 & echo $! > child
(trap '' TERM; sleep 300 & echo $! > deaf; wait) &
env -i sleep 300 & echo $! > unmarked
if [ -d /proc/self ]; then
  (set -m; env -i sleep 300 & echo $! > own_group)
  (setsid sh -c 'echo $$ > daemon; exec sleep 300' &)
fi
echo $$ > shell
wait
"#;

fn brooding(attributes: &str) -> Project {
    Project::of_commands(&format!(r#"a [script="@brood.sh", {attributes}]; start -> a -> exit"#))
        .file("brood.sh", BROOD)
}

fn brood(project: &Project) -> Vec<Process> {
    let escapers: &[_] = if cfg!(target_os = "linux") { &["own_group", "daemon"] } else { &[] };
    ["shell", "child", "deaf", "unmarked"]
        .iter()
        .chain(escapers)
        .map(|name| project.process_in(name))
        .collect()
}

fn survivors(brood: &[Process]) -> Vec<i32> {
    brood.iter().filter(|process| process.is_alive()).map(|process| process.0).collect()
}

#[test]
fn a_timeout_is_a_failure_that_ends_every_descendant() {
    let project = brooding("timeout=2s");
    project.run().fails_at("a", "timeout").holds("failure_class", "deterministic");
    assert_eq!(survivors(&brood(&project)), [0; 0]);
}

#[test]
fn ctrl_c_and_sigterm_end_every_descendant_and_leave_the_run_resumable() {
    for (signal, status) in [(Signal::INT, "cancelled"), (Signal::TERM, "interrupted")] {
        let project = brooding("");
        let running = project.spawn("run p.dot --json");
        let brood = brood(&project);
        assert_eq!(survivors(&brood).len(), brood.len());
        running
            .end_with(signal)
            .exits(130)
            .has_status(status)
            .walks("start")
            .says("orchestra resume");
        assert_eq!(survivors(&brood), [0; 0]);
    }
}

#[test]
fn kill_9_ends_every_descendant_even_if_nobody_resumes() {
    let project = brooding("");
    let running = project.spawn("run p.dot");
    let brood = brood(&project);
    running.end_with(Signal::KILL);
    wait_until("the brood to die", || survivors(&brood).is_empty());
}

#[test]
#[cfg(target_os = "linux")]
fn resume_first_ends_what_outlived_both_orchestra_and_its_watchdog() {
    let check = r#"if [ -e shell ]; then
      for name in shell child deaf unmarked own_group daemon; do
        grep -sv ') Z ' "/proc/$(cat $name)/stat" && exit 1
      done
      exit 0
    fi"#;
    let project = brooding("").file("brood.sh", format!("{check}{BROOD}"));
    let running = project.spawn("run p.dot");
    let brood = brood(&project);
    let is_its_watchdog = |id: &i32| {
        let read = |name| std::fs::read_to_string(format!("/proc/{id}/{name}")).unwrap_or_default();
        read("status").contains(&format!("PPid:\t{}\n", running.process().0))
            && read("cmdline").contains("watchdog")
    };
    let ids = std::fs::read_dir("/proc")
        .unwrap()
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    let watchdog = Process(ids.into_iter().find(is_its_watchdog).unwrap());
    watchdog.signal(Signal::KILL);
    running.end_with(Signal::KILL);
    assert_eq!(survivors(&brood).len(), brood.len());

    project.resume().succeeds();
}

#[test]
fn a_daemon_that_holds_stdout_does_not_hang_its_step_and_serves_the_next() {
    let project = Project::of_commands(
        r#"serve [script="sleep 300 & echo $! > quiet; (while :; do echo beat >&2; date >> beats; sleep 0.05; done) & echo $! > loud; echo started"]
           use [script="rm -f beats; until [ $(cat beats | wc -l) -gt 3 ]; do sleep 0.05; done", timeout=20s]
           start -> serve -> use -> exit"#,
    );
    let ran = project.run();
    let quiet = project.process_in("quiet");
    assert!(quiet.is_alive());
    quiet.signal(Signal::KILL);
    ran.succeeds().holds("tools.serve.output", "started");
}

#[test]
fn a_large_output_keeps_its_ends_in_the_context_and_all_of_it_on_disk() {
    let project = Project::of_commands(
        r#"a [script="if [ ! -e again ]; then touch again; echo first; yes żółć | head -n 3000000; echo PASS; fi", set.first="{{ first | default(tool.output) }}"]
           start -> a; a -> a [condition="tool.last_line=PASS"]; a -> exit"#,
    );
    let ran = project.run();
    let kept = ran.succeeds().walks("start a a exit").json["context"]["first"].as_str().unwrap();
    assert!(
        kept.starts_with("first\nżółć")
            && kept.ends_with("żółć\nPASS")
            && !kept.contains('\u{FFFD}')
    );
    assert!(
        kept.len() < (1 << 20) + 200
            && kept.contains("bytes cut; all of it is in a/1.1.stdout.log")
    );
    assert_eq!(ran.file("a/1.1.stdout.log").len(), 27_000_011);
}

#[test]
#[cfg(target_os = "linux")]
fn output_is_streamed_rather_than_held() {
    let project = Project::of_commands(
        r#"a [script="head -c 300000000 /dev/zero"]; b [script="grep VmHWM /proc/$PPID/status"]; start -> a -> b -> exit"#,
    );
    let peak = project
        .orchestra("run p.dot")
        .exits(0)
        .stdout
        .split_whitespace()
        .nth(1)
        .unwrap()
        .parse::<u64>()
        .unwrap();
    assert!(peak < 100_000, "{peak} kB");
}

#[test]
fn a_command_has_no_input_and_its_odd_endings_are_reported() {
    let project = Project::of_commands(
        r#"a [script="cat; printf ' a\\377b \\n'; kill -9 $$"]; start -> a -> exit"#,
    );
    project
        .run()
        .fails_at("a", "exit_code")
        .holds("tool.exit_code", 137)
        .holds("tool.output", "a\u{FFFD}b");
}

#[test]
fn provider_keys_are_withheld_unless_they_are_passed_on() {
    let project = Project::of_commands(r#"a [script="env > seen"]; start -> a -> exit"#)
        .file(
            "orchestra.yaml",
            "providers: {openai: {settings: {api_key_env: MINE}}}\npass_env: [GEMINI_API_KEY]",
        )
        .file(".env", "GEMINI_API_KEY=passed-on\nOPENROUTER_API_KEY=from-a-file")
        .env("ANTHROPIC_API_KEY", KEY)
        .env("A_COPY", KEY)
        .env("OPENAI_API_KEY", "one")
        .env("MINE", "two")
        .env("ORDINARY", "three");
    project.run().succeeds();
    let seen = project.read("seen");
    let has = |name: &str| seen.lines().any(|line| line.starts_with(&format!("{name}=")));
    assert!(has("ORDINARY") && seen.contains("GEMINI_API_KEY=passed-on"));
    for name in ["ANTHROPIC_API_KEY", "A_COPY", "OPENAI_API_KEY", "MINE", "OPENROUTER_API_KEY"] {
        assert!(!has(name), "{name}");
    }
}

#[test]
fn a_command_ends_as_it_would_in_a_script() {
    let ends = |command: &str| {
        let project =
            Project::of_commands(&format!("a [script=\"{command}\"]; start -> a -> exit"));
        project.run().json["context"]["tool.exit_code"].clone()
    };
    assert_eq!([ends("exit 3"), ends("no-such-program"), ends("A=1 printenv A")], [3, 127, 0]);
    let over_ssh = Project::of_commands("a [script=\"echo hi\"]; start -> a -> exit");
    let over_ssh = over_ssh.file("../.bashrc", "echo rc").env("SSH_CLIENT", "x 1 22");
    over_ssh.run().holds("tool.output", "hi");
    // A pipe's writer dies of SIGPIPE, as it does under any shell.
    assert_eq!(ends("set -o pipefail; yes | head -n 1"), 141);
    if cfg!(target_os = "linux") {
        // As the leader of a group, `setsid` would not wait, and the failure would pass.
        let project = Project::of_commands(r#"a [script="sh check"]; start -> a -> exit"#);
        project.file("check", "exec setsid false").run().fails_at("a", "exit_code");
    }
}

#[test]
fn more_branches_than_there_are_open_files_for_wait_their_turn() {
    let names: Vec<_> = (0..150).map(|at| format!("b{at}")).collect();
    let names = names.join(" ");
    let project = Project::with(&format!(
        "fan [shape=component, max_parallel=0]; join [shape=tripleoctagon]
        node [shape=parallelogram, script=\"sleep 0.2\"]; start -> fan -> {{{names}}} -> join -> exit"
    ));
    project
        .bash("ulimit -n 200; orchestra run p.dot --json")
        .succeeds()
        .holds("parallel.fail_count", 0);
}
