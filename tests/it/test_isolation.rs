//! `orchestra test` leaves the network, and all that is the user's, alone.

use std::net::TcpListener;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::provider::{Api, Provider};
use crate::support::{Project, files_under, wait_until};

fn with_case(project: Project, mut case: Value) -> Project {
    case["name"] = "it".into();
    project.file("p.test.yaml", json!({"pipeline": "p.dot", "cases": [case]}).to_string())
}

fn listener() -> (TcpListener, u16) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let port = listener.local_addr().unwrap().port();
    (listener, port)
}

/// Every file under the project, `.git` too, with its content.
fn snapshot(project: &Project, folder: &str) -> Vec<(String, Vec<u8>)> {
    let files = files_under(&project.path(folder)).into_iter();
    files.map(|it| (it.display().to_string(), std::fs::read(it).unwrap())).collect()
}

#[test]
fn the_configured_provider_gets_no_request() {
    let provider = Provider::answering([Api::Chat.says("From the provider.")]);
    for (nodes, code) in [(json!({"ask": "Fine."}), 0), (json!({}), 1)] {
        let project = Project::asking(provider.config(Api::Chat));
        with_case(project, json!({"nodes": nodes})).orchestra("test").exits(code);
    }
    assert!(provider.requests().is_empty());
}

#[test]
fn a_configured_mcp_server_gets_no_request() {
    let (listener, port) = listener();
    let config = json!({"mcp": {"docs": {"url": format!("http://127.0.0.1:{port}/mcp")}}});
    let nodes = json!({"a": {"calls": [{"tool": "docs__search"}], "reply": "Done."}});
    let project = Project::agent("tools=docs").configured(config);
    let case = json!({"nodes": nodes, "options": {"timeout": "2s"}});
    let ran = with_case(project, case).orchestra("test");
    assert!(listener.accept().is_err(), "{}", ran.stdout);
    assert_ne!(ran.code, Some(2), "{}", ran.stderr);
}

#[test]
fn a_pull_request_reaches_no_forge() {
    let (listener, port) = listener();
    let api_base = format!("http://127.0.0.1:{port}");
    let forge = json!({"kind": "gitea", "api_base": api_base, "token_env": "TEST_KEY"});
    let project = Project::with(
        r#"workspace=worktree; a [shape=parallelogram, script="touch new"]
        propose [type=pull_request, title=New, body=New]; start -> a -> propose -> exit"#,
    );
    let setup = format!("git remote add origin {api_base}/ada/app.git");
    let case = json!({"setup": setup, "options": {"timeout": "2s"}});
    let ran = with_case(project.configured(json!({"forge": forge})), case).orchestra("test");
    assert!(listener.accept().is_err(), "{}", ran.stdout);
    assert_ne!(ran.code, Some(2), "{}", ran.stderr);
}

#[test]
#[ignore = "needs Landlock: run it with tests/live/run kernel"]
fn commands_have_no_network_unless_the_case_asks_for_it() {
    let (listener, port) = listener();
    let connect = format!("echo hello > /dev/tcp/127.0.0.1/{port}");
    let doctor = Project::empty().configured(json!({"sandbox": {"network": false}}));
    let report = doctor.orchestra("doctor --offline").stdout;
    assert!(!report.contains("this system"), "this test needs Landlock for TCP:\n{report}");
    for network in [None, Some(true)] {
        let command = Project::of_commands(&format!("a [script={connect:?}]; start -> a -> exit"));
        let calls = json!({"a": {"calls": [{"tool": "shell", "command": connect}]}});
        for (project, nodes) in [(command, json!({})), (Project::agent(""), calls)] {
            let case = json!({"nodes": nodes, "options": {"network": network}});
            let ran = with_case(project, case).orchestra("test");
            assert_ne!(ran.code, Some(2), "{}", ran.stderr);
            assert_eq!(listener.accept().is_ok(), network.is_some(), "{}", ran.stdout);
        }
    }
}

#[test]
fn the_users_store_and_repository_are_untouched_even_from_a_git_hook() {
    let from_a_hook = "GIT_DIR=$PWD/.git GIT_WORK_TREE=$PWD GIT_INDEX_FILE=$PWD/.git/index";
    for (workspace, variables) in
        [("here", ""), ("worktree", ""), ("worktree", from_a_hook), ("here", from_a_hook)]
    {
        let project = Project::of_commands(&format!(
            r#"workspace={workspace}; start -> a -> exit
            a [script="echo x > new; git add -A; git -c user.name=A -c user.email=a@localhost commit --allow-empty -m Made"]"#
        ));
        let case = json!({"expect": {"commands": {"git log --format=%s": "Made"}}});
        let project = with_case(project, case).in_git().file("unsaved", "work");
        let before = snapshot(&project, "");
        let ran = project.bash(&format!("mkdir ~/tmp; TMPDIR=~/tmp {variables} orchestra test"));
        assert_eq!(project.sh("git log --format=%s"), "Start", "{workspace} {variables}");
        assert!(before == snapshot(&project, "") && project.has_no_home());
        assert_eq!(ran.code, Some(0), "{}", ran.stdout);
        assert_eq!(project.sh("ls -A ~/tmp"), "");
    }
}

#[test]
fn configured_repositories_have_stand_ins_and_are_neither_changed_nor_pushed() {
    for (names, file) in [(&["app"][..], "f"), (&["app", "lib"], "app/f")] {
        let project = Project::of_commands(&format!(
            r#"a [script="echo new >> {file}"]; start -> a -> exit"#
        ));
        let mut config = json!({"workspace": {"setup": "touch ~/real/was-set-up"}});
        for name in names {
            project.sh(&format!(
                "mkdir -p ~/real; cd ~/real; git init -q -b main {name}; git init -q --bare {name}.git
                git -C {name} -c user.name=A -c user.email=a@localhost commit -q --allow-empty -m Start"
            ));
            let remote = project.path(&format!("../real/{name}.git"));
            config["workspace"]["repos"][name] = json!({"path": format!("../real/{name}"), "remote": remote, "push": "on_checkpoint"});
        }
        let case = json!({"files": {file: "old\n"}, "expect": {"files": {file: "old\nnew"}}});
        let project = with_case(project.configured(config), case);
        let before = snapshot(&project, "../real");
        project.orchestra("test").prints("1 passed").exits(0);
        assert!(before == snapshot(&project, "../real"));
    }
}

#[test]
fn an_interrupted_test_leaves_no_process_or_folder_behind() {
    let project = Project::of_commands(
        r#"a [script="echo $$ > ~/.cache/pid; exec sleep 60"]; start -> a -> exit"#,
    );
    let temporary = project.path("../tmp");
    std::fs::create_dir(&temporary).unwrap();
    let project = with_case(project, json!({})).env("TMPDIR", temporary.to_str().unwrap());
    let running = project.spawn("test");
    let command = project.process_in("../.cache/pid");
    let ran = running.end_with(Signal::INT);
    wait_until("the command to end", || !command.is_alive());
    assert_eq!(project.sh("ls -A ~/tmp"), "");
    ran.exits(130);
}
