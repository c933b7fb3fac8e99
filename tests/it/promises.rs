//! `creates`, `must_write` and `wait`.

use std::time::Duration;

use rustix::process::Signal;

use crate::support::{Project, wait_until};

fn making(attributes: &str, script: &str) -> Project {
    Project::of_commands(&format!(
        r#"a [{attributes}, script="echo x >> ran; {script}"]; start -> a -> exit"#
    ))
}

#[test]
fn a_step_is_skipped_only_if_all_that_it_creates_exists() {
    for (attributes, runs) in
        [(r#"creates="f""#, ""), (r#"creates="f, g""#, "x\n"), ("must_write=f", "x\n")]
    {
        let project = making(attributes, "touch f g").file("f", "");
        project.run().succeeds().holds("nodes.a.outcome", "success");
        assert_eq!(project.read("ran"), runs, "{attributes}");
    }
}

#[test]
fn a_success_that_leaves_a_promised_file_missing_is_a_failure() {
    for attributes in [r#"creates="f, g""#, r#"must_write="f, g""#] {
        making(attributes, "touch f").run().fails_at("a", "missing_output").says("did not make g");
    }
}

#[test]
fn a_half_written_file_does_not_skip_its_step_after_a_crash() {
    let project = making("creates=f", "[ -e f ] || { echo $$ > f; sleep 600; }");
    let running = project.spawn("run p.dot");
    project.process_in("f");
    running.end_with(Signal::KILL);
    project.resume().succeeds();
    assert_eq!(project.read("ran"), "x\nx\n");
}

#[test]
fn a_wait_keeps_its_deadline_across_a_restart() {
    let project = Project::with("nap [shape=insulator, duration=4s]; start -> nap -> exit");
    let running = project.spawn("run p.dot");
    wait_until("the wait", || project.turns("step_started").iter().any(|it| it["node"] == "nap"));
    running.end_with(Signal::KILL);
    assert!(project.turns("step_ended").iter().all(|it| it["node"] != "nap"));
    std::thread::sleep(Duration::from_secs(4));
    // A wait that began again would need all its time, and so reach this budget.
    project.orchestra("resume last --json --max-time 3500ms").succeeds().walks("start nap exit");
}

#[test]
fn a_restart_does_not_end_a_wait_early() {
    let project = Project::with("nap [shape=insulator, duration=600s]; start -> nap -> exit");
    let running = project.spawn("run p.dot");
    wait_until("the wait", || project.turns("step_started").iter().any(|it| it["node"] == "nap"));
    running.end_with(Signal::KILL);
    project.orchestra("resume last --json --max-time 1s").has_status("paused");
    assert!(project.turns("step_ended").iter().all(|it| it["node"] != "nap"));
}
