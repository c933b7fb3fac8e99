//! Nobody to print to.

use super::failed_run;

#[test]
fn a_run_with_its_streams_closed_ends_as_it_would_and_is_recorded() {
    for closed in [">&-", "<&- >&- 2>&-"] {
        let (project, _) = failed_run();
        project.bash(&format!("orchestra run p.dot --json {closed}")).exits(1);
        project.bash(&format!("touch open; orchestra resume last --json {closed}")).exits(0);
        // The store would be the first file to take a closed stream's number, and its output.
        project.orchestra("show last --json").succeeds().walks("start paid gate exit");
        assert_eq!(project.read("paid"), "xx");
    }
}

#[test]
fn a_pipe_whose_reader_has_left_changes_no_exit_code() {
    let (project, _) = failed_run();
    let exits = |code, arguments: &str| {
        let (_, writer) = std::io::pipe().unwrap();
        let mut command = project.program(env!("CARGO_BIN_EXE_orchestra"));
        let ran = project.keep(command.args(arguments.split(' ')).stdout(writer)).finish();
        assert_eq!(ran.code, Some(code), "{arguments}: {}", ran.stderr);
        assert!(!ran.stderr.contains("pipe"), "{arguments}: {}", ran.stderr);
    };
    exits(1, "run p.dot --json");
    project.write("open", "");
    let commands = [
        "resume last",
        "run p.dot",
        "status",
        "show last",
        "show last paid",
        "log last",
        "replay last",
        "graph last",
        "validate p.dot",
        "explain p.dot",
        "completions bash",
    ];
    for command in commands {
        exits(0, command);
        exits(0, &format!("{command} --json"));
    }
    project.orchestra("show last --json").succeeds();
}
