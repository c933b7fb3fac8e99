//! How much of a command's output reaches the disk. The limit is lowered, so that little is written.

use crate::support::fake_cli::Cli;
use crate::support::{Project, files_under};

const LIMIT: usize = 3_000_000;
const END_BYTES: usize = 512 * 1024;

fn limited(project: Project) -> Project {
    project.env("ORCHESTRA_MAX_OUTPUT_BYTES", &LIMIT.to_string())
}

/// A command that prints `first`, this many zeros, and `last`.
fn printing(bytes: usize) -> String {
    format!(r"echo first; head -c {bytes} /dev/zero | tr '\\0' 0; echo last")
}

fn one_command(script: &str) -> Project {
    limited(Project::of_commands(&format!(r#"a [script="{script}"]; start -> a -> exit"#)))
}

#[test]
fn a_long_output_keeps_its_start_and_its_end_and_says_how_much_was_cut() {
    let ran = one_command(&printing(9_000_000)).run();
    let log = ran.succeeds().file("a/stdout.log");
    assert!(log.starts_with("first\n000") && log.ends_with("000last\n"));
    assert!((LIMIT..LIMIT + END_BYTES + 200).contains(&log.len()), "{}", log.len());
    let (start, rest) =
        log.split_once("\n[... the output is too long, and is cut here ...]\n[... ").unwrap();
    let (cut, end) = rest.split_once(" bytes cut ...]\n").unwrap();
    assert_eq!(start.len() + cut.parse::<usize>().unwrap() + end.len(), 9_000_011);
    let kept = ran.json["context"]["tool.output"].as_str().unwrap();
    assert!(kept.ends_with("last") && kept.contains("a/1.1.stdout.log has more, but is cut too"));
}

#[test]
fn an_output_that_barely_passes_the_limit_is_whole() {
    let ran = one_command(&printing(LIMIT + 1000)).run();
    assert_eq!(ran.succeeds().file("a/stdout.log").len(), LIMIT + 1011);
    assert!(ran.json["context"]["tool.output"].as_str().unwrap().contains("all of it is in"));
}

#[test]
fn stderr_has_the_same_limit() {
    let ran = one_command(&format!("({}) >&2", printing(9_000_000))).run();
    let log = ran.succeeds().file("a/stderr.log");
    assert!(log.len() < LIMIT + END_BYTES + 200 && log.ends_with("000last\n"));
}

#[test]
fn repeated_visits_share_one_limit_even_after_a_resume() {
    let project = limited(Project::of_commands(&format!(
        r#"a [script="{}", max_visits=20]; gate [script="test -e open"]; start -> a
        a -> a [condition="nodes.a.visits != 8 && nodes.a.visits != 9"]
        a -> gate [condition="nodes.a.visits = 8"]; a -> exit [condition="nodes.a.visits = 9"]
        gate -> a"#,
        printing(4_000_000)
    )));
    project.run().fails_at("gate", "exit_code");
    project.write("open", "");
    let ran = project.resume();
    let size_of = |visit| ran.succeeds().file(&format!("a/{visit}.1.stdout.log")).len();
    assert!(size_of(1) > LIMIT);
    for visit in [8, 9] {
        assert!(size_of(visit) < 1024 * 1024 + END_BYTES + 200, "{}", size_of(visit));
    }
    assert!(ran.file("a/9.1.stdout.log").ends_with("last\n"));
}

#[test]
fn a_cli_agent_that_never_stops_printing_is_stopped() {
    // The sleep keeps the test small: the agent is stopped long before it could end.
    let endless = "while :; do head -c 500000 /dev/zero | tr '\\0' x; echo; sleep 0.01; done";
    let project = limited(Project::agent("").faking(Cli::Claude, &[endless.to_owned()]));
    let ran = project.run();
    ran.fails_at("a", "output_limit").says("printed more than 3000000 bytes");
    let sizes = files_under(&ran.folder()).into_iter().map(|it| it.metadata().unwrap().len());
    assert!(sizes.max().unwrap() < (LIMIT + END_BYTES + 200) as u64);
}

#[test]
#[cfg(target_os = "linux")]
fn what_a_cli_agent_leaves_running_cannot_fill_its_spool() {
    // It prints once the agent has ended, and then waits for its output file to be emptied.
    let background = "(until [ -e go ]; do sleep 0.02; done; echo late; exec 3>&1
        until [ \"$(stat -Lc %s /dev/fd/3)\" = 0 ]; do sleep 0.02; done; touch emptied) 2> /dev/null &\n";
    let project = Project::with(
        r#"a [prompt=Go]; start -> a -> b -> exit
        b [shape=parallelogram, timeout=30s, script="touch go; until [ -e emptied ]; do sleep 0.02; done"]"#,
    );
    let agent = format!("{background}{}", Cli::Claude.answers("Done.", 1));
    project.faking(Cli::Claude, &[agent]).run().succeeds();
}
