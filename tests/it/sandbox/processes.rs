//! Signals and Unix sockets: the run's own are in reach, and others are not.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};
use std::process::Stdio;

use serde_json::json;

use super::{after_agent, confined, needs_landlock, reason, run, shell};
use crate::support::{Project, gave};

/// `socket listen|connect NAME`, where a leading `@` makes the name abstract. A listener stays in
/// the background.
const SOCKET_PROGRAM: &str = r#"
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>
int main(int count, char **words) {
    struct sockaddr_un address = {AF_UNIX};
    strncpy(address.sun_path, words[2], sizeof address.sun_path - 1);
    socklen_t size = offsetof(struct sockaddr_un, sun_path) + strlen(address.sun_path);
    if (words[2][0] == '@') address.sun_path[0] = 0;
    int own = socket(AF_UNIX, SOCK_STREAM, 0), listens = words[1][0] == 'l';
    if (listens ? bind(own, (void *)&address, size) || listen(own, 8) : connect(own, (void *)&address, size)) {
        perror(words[2]);
        return 1;
    }
    if (listens && !fork()) { close(1); close(2); pause(); }
    return 0;
}"#;

fn with_socket_program(project: Project) -> Project {
    project.write("../socket.c", SOCKET_PROGRAM);
    project.sh("cc -o ~/socket ~/socket.c");
    project
}

#[test]
#[ignore = "needs Landlock: run it with tests/live/run kernel"]
fn a_command_cannot_signal_a_process_outside_the_run() {
    needs_landlock(6);
    let project = after_agent("kill $EDITOR_PID", "");
    let editor = project.keep(project.program("cat").stdin(Stdio::piped()));
    let project = project.env("EDITOR_PID", &editor.process().0.to_string());
    let told = reason(&run(&project));
    assert!(editor.process().is_alive() && told.contains("refuses signals"), "{told}");
}

#[test]
#[ignore = "needs Landlock: run it with tests/live/run kernel"]
fn a_server_can_be_stopped_by_a_later_call_or_step_with_other_rights() {
    needs_landlock(6);
    let start = |name| format!("sleep 600 >/dev/null 2>&1 & echo $! > $ORCHESTRA_RUN_DIR/{name}");
    let stop = |name| format!("kill $(cat $ORCHESTRA_RUN_DIR/{name})");
    let project = Project::of_commands(&format!(
        "first [script={:?}]; a [shape=box, prompt=Go, cwd=sub]; last [script={:?}]
        start -> first -> a -> last -> exit",
        start("step"),
        stop("left"),
    ));
    let calls = [start("call"), stop("call"), stop("step"), start("left")];
    let (_, calls) = confined(&project.file("sub/a", ""), calls.map(|it| shell(&it)).into());
    calls.iter().for_each(|call| gave(call, false, ""));
}

/// `lsof` and `fuser` find the process that has a port through its open files.
#[test]
#[ignore = "needs Landlock: run it with tests/live/run kernel"]
fn a_later_call_sees_the_open_files_of_a_server_and_can_use_tmp() {
    // Outside `/tmp`, whose rules would change whenever another test starts.
    let project = Project::empty_in("/var/tmp".as_ref())
        .file("p.dot", Project::agent("").read("p.dot"))
        .in_git();
    let calls = [
        "sleep 600 >served 2>&1 & echo $! > pid; until [ -e served ]; do sleep 0.01; done",
        "readlink /proc/$(cat pid)/fd/1",
        "made=$(mktemp /tmp/sandbox.XXXXXX) && cat $made && rm $made",
    ];
    let (_, calls) = confined(&project, calls.map(shell).into());
    gave(&calls[1], false, "/served");
    gave(&calls[2], false, "");
}

#[test]
#[ignore = "needs Landlock: run it with tests/live/run kernel"]
fn an_outside_socket_is_out_of_reach_until_the_settings_name_it() {
    needs_landlock(9);
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().canonicalize().unwrap().join("db.sock");
    let service = UnixListener::bind(&path).unwrap();
    service.set_nonblocking(true).unwrap();
    let mut project =
        with_socket_program(after_agent(&format!("~/socket connect {}", path.display()), ""));
    let told = reason(&run(&project));
    let advice = format!("blocks the socket {}: add it to `sandbox.sockets`", path.display());
    assert!(service.accept().is_err() && told.contains(&advice), "{told}");
    for allowed in [path.as_path(), folder.path()] {
        project = project.with_user_config(json!({"sandbox": {"sockets": [allowed]}}));
        run(&project).succeeds();
        assert!(service.accept().is_ok());
    }
}

#[test]
#[ignore = "needs Landlock: run it with tests/live/run kernel"]
fn only_the_runs_own_sockets_are_in_reach_of_a_later_step() {
    needs_landlock(9);
    let name = format!("orchestra-test-{}", std::process::id());
    let outside = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap();
    outside.set_nonblocking(true).unwrap();
    let project = with_socket_program(after_agent(
        &format!(
            "~/socket connect own.sock && ~/socket connect @{name}-own && ! ~/socket connect @{name}"
        ),
        "",
    ));
    confined(
        &project,
        json!([shell(&format!("~/socket listen own.sock; ~/socket listen @{name}-own"))]),
    );
    assert!(outside.accept().is_err());
}
