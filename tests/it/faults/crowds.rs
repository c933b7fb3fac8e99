//! Many processes on one store, and on one run.

use rustix::process::Signal;

use super::{ids_in, turns_in};
use crate::support::{Project, wait_until};

/// Says that it has come, and waits for the test to let it go on. The deadline only ends a hang.
const MEET: &str =
    "echo $1 >> ~/met; until [ -e ~/go ]; do [ $SECONDS -lt 120 ] || exit 9; sleep 0.2; done";

#[test]
fn thirty_two_runs_at_once_share_a_new_store_and_a_repository() {
    let project = Project::of_commands(
        r#"inputs=name
           meet [script="bash meet {{ name }}"]
           work [script="seq 1000; echo {{ name }} | tee -a {{ name }}.txt"]
           start -> meet -> work; work -> work [weight=1, max_visits=5]; work -> exit"#,
    );
    let project = project.file("meet", MEET).in_git();
    let has_a_worktree = |number: usize| number.is_multiple_of(8);
    let start = |number| {
        let place = if has_a_worktree(number) { "worktree" } else { "here" };
        project.spawn(&format!("run p.dot --json name=run{number} --workspace {place}"))
    };
    let runs: Vec<_> = (0..32).map(start).collect();
    for count in 1..=32 {
        wait_until("another run to begin", || project.read("../met").lines().count() >= count);
    }
    let status = project.orchestra("status --json").json;
    let running = status.as_array().unwrap().iter().filter(|run| run["status"] == "running");
    assert_eq!(running.count(), 32);

    project.write("../go", "");
    for (number, running) in runs.into_iter().enumerate() {
        let (ran, name) = (running.finish(), format!("run{number}"));
        ran.succeeds().walks("start meet work work work work work exit");
        assert!(ran.json["result"].as_str().unwrap().ends_with(&format!("1000\n{name}")));
        assert_eq!(project.orchestra(&format!("show {} --json", ran.id())).json, ran.json);
        let file = format!("{name}.txt");
        let lines = if has_a_worktree(number) {
            project.committed(&ran, &file)
        } else {
            project.read(&file)
        };
        assert_eq!(Vec::from_iter(lines.lines()), [&name; 5]);
    }
}

#[test]
fn of_two_resumes_at_once_one_takes_the_run_and_the_other_is_refused() {
    let project = Project::of_commands(r#"meet [script="bash meet x"]; start -> meet -> exit"#)
        .file("meet", MEET);
    let crashing = project.spawn("run p.dot");
    wait_until("the step", || project.read("../met") == "x\n");
    crashing.end_with(Signal::KILL);

    let mut both = [(); 2].map(|()| project.spawn("resume last --json"));
    wait_until("one to end", || both.iter().any(|it| !it.process().is_alive()));
    both.sort_by_key(|it| it.process().is_alive());
    let [refused, owner] = both;
    refused.finish().exits(2).says("another process owns");
    project.write("../go", "");
    owner.finish().succeeds().walks("start meet exit");

    assert_eq!(project.read("../met"), "x\nx\n");
    let log = turns_in(&project.orchestra("log last --json").stdout);
    assert_eq!(log.iter().filter(|turn| turn["type"] == "run_resumed").count(), 1);
    assert_eq!(ids_in(&project.orchestra("status --json").json).len(), 1);
}
