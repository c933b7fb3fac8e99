//! `init`, `doctor` and `completions`.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use serde_json::{Value, json};

use crate::support::provider::KEY;
use crate::support::{Project, Ran};

/// Lists its models for `KEY`, and repeats any other key in its refusal.
fn endpoint() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("http://{}/v1", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let head = lines.take_while(|it| !it.is_empty()).collect::<Vec<_>>().join("\n");
            let is_welcome = head.starts_with("GET /v1/models ") && head.contains(KEY);
            let status = if is_welcome { 200 } else { 401 };
            let _ = write!(stream, "HTTP/1.1 {status} Status\r\nconnection: close\r\n\r\n{head}");
        }
    });
    address
}

fn using(api: &str, api_base: &str) -> Project {
    let settings = json!({"api_base": api_base, "api_key_env": "TEST_KEY"});
    let mine = json!({"api": api, "settings": settings, "models": {"worker": "mid"}});
    Project::of_commands("a; start -> a -> exit")
        .configured(json!({"providers": {"default": "mine", "mine": mine}}))
}

fn healthy() -> Project {
    using("openai-chat", &endpoint()).trusted()
}

#[track_caller]
fn check<'a>(ran: &'a Ran, name: &str) -> &'a Value {
    let mut checks = ran.json["checks"].as_array().expect(&ran.stderr).iter();
    checks.find(|it| it["name"] == name).expect(&ran.stdout)
}

#[track_caller]
fn has_one_problem(ran: &Ran, name: &str, message: &str, fix: &str) {
    let check = check(ran.exits(1), name);
    let holds = |field: &str, words| check[field].as_str().is_some_and(|it| it.contains(words));
    assert!(
        check["status"] == "problem" && holds("message", message) && holds("fix", fix),
        "{check}"
    );
    assert_eq!(ran.json["problems"], 1, "{}", ran.stdout);
}

#[test]
fn init_writes_a_project_that_is_valid_tested_and_bounded() {
    let project = Project::empty();
    project.orchestra("init").exits(0).prints("wrote pipeline.dot").says("orchestra test");
    project.orchestra("validate --strict pipeline.dot").exits(0);
    project.orchestra("test --all-edges").exits(0).prints("2 passed");
    assert!(project.orchestra("explain pipeline.dot --json").json["worst_case"]["steps"].is_u64());
    assert!(project.read("orchestra.yaml").contains("\nbudget:\n  cost: "));
    let write = json!({"tool": "write-file", "path": "hello.txt", "content": "Hello"});
    project.write("script.yaml", json!({"nodes": {"work": {"calls": [write]}}}).to_string());
    let ran = project.orchestra("run pipeline.dot --script script.yaml --json");
    ran.succeeds().walks("start work verify done");
}

#[test]
fn init_overwrites_nothing() {
    let project = Project::empty().file("orchestra.yaml", "# Mine");
    project.sh("ln -s elsewhere pipeline.test.yaml");
    let ran = project.orchestra("init --json");
    let kept = ["orchestra.yaml", "pipeline.test.yaml"];
    assert_eq!(ran.exits(0).json, json!({"written": ["pipeline.dot"], "kept": kept}));
    assert!(project.read("orchestra.yaml") == "# Mine" && !project.path("elsewhere").exists());
    project.orchestra("init").exits(0).prints("kept pipeline.dot");
}

#[test]
fn init_writes_no_test_for_a_pipeline_of_the_users_own() {
    let project = Project::empty().file("pipeline.dot", "// Mine");
    let ran = project.orchestra("init --json");
    assert_eq!(ran.json, json!({"written": ["orchestra.yaml"], "kept": ["pipeline.dot"]}));
    assert_eq!(project.read("pipeline.dot"), "// Mine");
}

#[test]
fn init_from_copies_a_built_in_pipeline_with_its_tests() {
    for name in ["hello", "fix-tests"] {
        let project = Project::empty();
        project.orchestra(&format!("init new/one --from {name}")).exits(0).says("in new/one");
        assert!(project.read("new/one/orchestra.yaml").contains("budget:"));
        let ran = project.bash("cd new/one && orchestra test --all-edges");
        ran.exits(0).prints(&format!("{name}.dot: every edge was taken"));
    }
    let project = Project::empty();
    project.orchestra("init --from helo").exits(2).says("hello");
    assert_eq!(project.sh("ls -A"), "");
}

#[test]
fn doctor_finds_nothing_wrong_with_a_good_key_and_changes_nothing() {
    for api in ["openai-chat", "openai-responses", "anthropic"] {
        let project = using(api, &endpoint());
        let plain = project.orchestra("doctor --config orchestra.yaml");
        plain.exits(0).prints("TEST_KEY is set").prints("no problems");
        let ran = project.orchestra("doctor --config orchestra.yaml --json");
        for name in ["configuration", "provider mine", "git", "store"] {
            assert_eq!(check(&ran, name)["status"], "ok");
        }
        assert!(!ran.stdout.contains(KEY) && project.has_no_home());
    }
}

#[test]
fn doctor_tells_of_a_refused_key_without_printing_it() {
    let project = healthy().env("TEST_KEY", "sk-stale-0123456789abcdef");
    let (json, plain) = (project.orchestra("doctor --json"), project.orchestra("doctor"));
    has_one_problem(&json, "provider mine", "refuses the key (401)", "TEST_KEY");
    plain.exits(1).prints("fix: put a valid key in TEST_KEY").prints("1 problem");
    assert!(!format!("{json:?}{plain:?}").contains("sk-stale"));
    project.orchestra("doctor --offline").exits(0).prints("was not tried");
}

#[test]
fn doctor_tells_of_an_endpoint_that_hangs_up() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let project = using("openai-chat", &format!("http://{}/v1", listener.local_addr().unwrap()));
    std::thread::spawn(move || listener.incoming().for_each(drop));
    let ran = project.trust().orchestra("doctor --json");
    has_one_problem(&ran, "provider mine", "cannot be reached", "providers.mine.settings.api_base");
}

#[test]
fn doctor_says_which_key_to_set_and_reads_it_from_dot_env() {
    let ran = Project::empty().orchestra("doctor --offline --json");
    has_one_problem(&ran, "keys", "no provider's key", "ANTHROPIC_API_KEY");
    let project = healthy();
    let doctor = || project.bash("unset TEST_KEY; orchestra doctor --json");
    has_one_problem(&doctor(), "provider mine", "TEST_KEY", "TEST_KEY");
    project.write(".env", format!("TEST_KEY={KEY}\n"));
    doctor().exits(0);
}

#[test]
fn doctor_points_at_a_broken_configuration_and_checks_the_rest() {
    let project = Project::empty().file("orchestra.yaml", "backend: agent\nbugdet: {cost: 1}\n");
    let ran = project.orchestra("doctor --offline --json");
    has_one_problem(&ran, "configuration", "orchestra.yaml:2", "budget");
    assert_eq!(check(&ran, "git")["status"], "ok");
}

#[test]
fn doctor_tells_of_a_git_that_is_missing_or_old() {
    let project = healthy();
    project.sh("mkdir bin; ln -s \"$(command -v orchestra)\" \"$(command -v bash)\" bin");
    let doctor = || project.bash("PATH=$PWD/bin orchestra doctor --json");
    has_one_problem(&doctor(), "git", "git", "install git 2.");
    project.sh("printf '#!/bin/sh\\necho git version 2.9.5\\n' > bin/git; chmod +x bin/git");
    has_one_problem(&doctor(), "git", "2.9.5 is too old", "install git 2.");
}

#[test]
fn a_missing_cli_agent_is_a_problem_only_if_steps_run_on_it() {
    let agents = json!({"mine": {"command": "no-such-agent"}});
    let project = Project::empty();
    project.sh("mkdir bin; ln -s \"$(command -v orchestra)\" \"$(command -v git)\" bin");
    for (backend, status) in [("agent", "warning"), ("cli", "problem")] {
        project
            .write("orchestra.yaml", json!({"backend": backend, "cli_agents": agents}).to_string());
        let ran = project.trust().bash("PATH=$PWD/bin orchestra doctor --offline --json");
        assert_eq!(check(&ran, "CLI agent mine")["status"], "warning");
        assert_eq!(check(&ran, "CLI agent claude")["status"], status);
    }
}

#[test]
fn doctor_tells_of_a_damaged_store_and_its_fix_works() {
    for damage in ["echo not a database > store.db", "truncate -s 6000 store.db"] {
        let project = healthy();
        project.run().succeeds();
        project.orchestra("doctor").exits(0).prints("holds 1 run");
        project.sh(&format!("cd ../home; rm -f store.db-*; {damage}"));
        has_one_problem(&project.orchestra("doctor --json"), "store", "", "store.db aside");
        project.sh("mv ../home/store.db ../aside");
        project.run().succeeds();
        project.orchestra("doctor").exits(0);
    }
}

#[test]
fn the_bash_completions_load_and_complete() {
    let project = Project::empty();
    let complete = |words: &str| {
        project.sh(&format!(
            r#"source <(orchestra completions bash); COMP_WORDS=({words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
            function=$(complete -p orchestra); function=${{function#*-F }}
            ${{function%% *}} orchestra "${{COMP_WORDS[COMP_CWORD]}}" "${{COMP_WORDS[COMP_CWORD - 1]}}"; echo "${{COMPREPLY[@]}}""#
        ))
    };
    assert_eq!(complete("orchestra doc"), "doctor");
    assert_eq!(complete("orchestra test --ju"), "--junit");
    for shell in ["zsh", "fish"] {
        project.orchestra(&format!("completions {shell}")).exits(0).prints("doctor");
    }
    project.orchestra("completions nonsense").exits(2).says("bash");
}
