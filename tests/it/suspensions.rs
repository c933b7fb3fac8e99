//! A result that arrives between SIGSTOP and SIGCONT is no timeout.
#![cfg(target_os = "linux")]

use std::time::Duration;

use rustix::process::Signal;
use serde_json::json;

use crate::support::fake_cli::Cli;
use crate::support::provider::{Api, Provider};
use crate::support::pty::Pty;
use crate::support::together::commands;
use crate::support::{Process, Project, Ran, gave, wait_until};

/// Every timeout here is this long.
const LIMIT: Duration = Duration::from_secs(3);
/// It can only end once the engine has been stopped.
const WORK: &str = "touch began; bash await stopped";
const DONE: &str = "Done.\noutcome: success";

fn suspend(engine: &Process, meanwhile: impl FnOnce()) {
    engine.signal(Signal::STOP);
    meanwhile();
    std::thread::sleep(LIMIT + Duration::from_millis(300));
    engine.signal(Signal::CONT);
}

fn run_suspended(project: &Project, options: &str) -> Ran {
    let running = project.spawn(&format!("run p.dot --json {options}"));
    wait_until("the work", || project.path("began").exists());
    // Lets the engine go idle, so that the stop interrupts its wait for I/O.
    std::thread::sleep(Duration::from_millis(150));
    suspend(&running.process(), || project.write("stopped", ""));
    running.finish()
}

fn agent(attributes: &str) -> Project {
    commands(&format!("a [shape=box, prompt=Go, {attributes}]; start -> a -> exit"))
}

/// The result of the agent's one call.
fn call_suspended(project: &Project, call: serde_json::Value) -> serde_json::Value {
    project.write("s.yaml", json!({"nodes": {"a": {"calls": [call], "reply": DONE}}}).to_string());
    run_suspended(project, "--script s.yaml").succeeds();
    project.turns("agent_turn")[0]["tool_calls"][0].clone()
}

#[test]
fn a_command_that_ended_or_was_blocked_on_its_output_has_not_timed_out() {
    for rest in ["true", "seq 200000; sleep 0.2"] {
        let dot = format!(r#"a [script="{WORK}; {rest}", timeout=3s]; start -> a -> exit"#);
        run_suspended(&commands(&dot), "").succeeds();
    }
}

#[test]
fn a_command_that_hangs_still_times_out() {
    let dot = format!(r#"a [script="{WORK}; sleep 600", timeout=3s]; start -> a -> exit"#);
    run_suspended(&commands(&dot), "").fails_at("a", "timeout");
}

#[test]
fn an_agents_shell_and_its_step_have_not_timed_out() {
    let call = json!({"tool": "shell", "command": format!("{WORK}; echo built"), "timeout": 3});
    gave(&call_suspended(&agent("timeout=3s"), call), false, "built");
}

#[test]
fn a_cli_agent_has_not_timed_out() {
    let script = format!("{WORK}\n{}", Cli::Claude.answers(DONE, 1));
    run_suspended(&agent("timeout=3s").faking(Cli::Claude, &[script]), "").succeeds();
}

#[test]
fn an_mcp_call_has_not_timed_out() {
    let server = r#"while IFS= read -r line; do
      [[ $line =~ \"id\":([0-9]+) ]] || continue
      case $line in
        *'"initialize"'*) result='{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},"serverInfo":{"name":"s","version":"1"}}' ;;
        *'"tools/list"'*) result='{"tools":[{"name":"work","inputSchema":{}}]}' ;;
        *) WORK; result='{"content":[{"type":"text","text":"built"}]}' ;;
      esac
      echo "{\"jsonrpc\":\"2.0\",\"id\":${BASH_REMATCH[1]},\"result\":$result}"
    done"#;
    let config = json!({"mcp": {"s": {"command": "bash", "args": ["server"], "timeout": "3s"}}});
    let project = agent("").configured(config).file("server", server.replace("WORK", WORK));
    gave(&call_suspended(&project, json!({"tool": "s__work"})), false, "built");
}

#[test]
fn a_reply_that_arrived_is_paid_for_once() {
    let project = agent("");
    let (began, stopped) = (project.path("began"), project.path("stopped"));
    let provider = Provider::responding(move |_, _| {
        std::fs::write(&began, "").unwrap();
        wait_until("the stop", || stopped.exists());
        Api::Chat.says(DONE)
    });
    let mut config = provider.config(Api::Chat);
    config["providers"]["test"]["settings"]["idle_timeout"] = "3s".into();
    run_suspended(&project.configured(config), "").succeeds();
    assert_eq!(provider.requests().len(), 1);
}

#[test]
fn a_child_has_not_timed_out_in_the_run_or_in_its_replay() {
    let child =
        format!(r#"digraph {{ w [shape=parallelogram, script="{WORK}"]; start -> w -> exit }}"#);
    let project = commands(r#"c [shape=house, pipeline="c.dot", timeout=3s]; start -> c -> exit"#)
        .file("c.dot", child);
    run_suspended(&project, "").succeeds();
    project.orchestra("replay last").exits(0);
}

#[test]
fn an_answer_typed_before_the_deadline_beats_the_default() {
    let project = commands(
        r#"ask [shape=hexagon, question="Deploy?", timeout=3s, default_choice=deploy]; deploy; hold
        start -> ask -> {deploy hold} -> exit"#,
    );
    let pty = Pty::start(&project, "xterm", "run p.dot --json");
    pty.wait_for_prompt("Deploy?");
    suspend(&pty.process(), || pty.types("hold\r"));
    pty.finish().succeeds().walks("start ask hold exit");
}
