//! Answering gates and chats on a terminal.
#![cfg(target_os = "linux")]

use std::time::Duration;

use serde_json::json;

use crate::support::pty::Pty;
use crate::support::together::commands;
use crate::support::{Project, wait_until};

const DEPLOY: &str = r#"ask [shape=hexagon, question="Really deploy?"]; deploy; hold
    ask -> deploy [label="[D] Deploy"]; ask -> hold [label="[H] Hold"]; {deploy hold} -> exit"#;
const BUILD: &str = r#"build [script="touch began; bash await typed"]; start -> build"#;
const NOTES: &str = r#"notes [shape=hexagon, mode=freeform, question="Any notes?"]"#;
const CHAT: &str = "chat [shape=box, prompt=Plan, agent.mode=interactive]";
const CHAT_PROMPT: &str = "/approve, /done or /reject";

fn start(project: &Project, term: &str) -> Pty {
    Pty::start(project, term, "run p.dot --json")
}

fn start_chat(project: &Project, term: &str) -> Pty {
    let script = json!({"nodes": {"chat": {"turns": [{"reply": "Which?"}], "reply": "Noted."}}});
    project.write("script.yaml", script.to_string());
    Pty::start(project, term, "run p.dot --json --script script.yaml")
}

/// Types these keys while `build` runs.
fn type_ahead(project: &Project, pty: &Pty, keys: &str) {
    wait_until("the build", || project.path("began").exists());
    pty.types(&format!("{keys}~"));
    pty.wait_for("~");
    project.write("typed", "");
}

fn answers(project: &Project) -> Vec<String> {
    let turns = project.turns("answered");
    turns.iter().map(|it| it["answer"]["choice"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn whole_and_half_lines_typed_before_a_gate_are_discarded() {
    let project = commands(&format!("{BUILD} -> ask; {DEPLOY}"));
    let pty = start(&project, "xterm");
    type_ahead(&project, &pty, "d\rd\rd: ");
    pty.wait_for_prompt("Really deploy?");
    pty.types("h\r");
    pty.finish().succeeds().walks("start build ask hold exit");
}

#[test]
fn lines_typed_before_a_chats_prompt_are_discarded() {
    for term in ["xterm", "dumb"] {
        let project = commands(&format!("{BUILD} -> chat -> exit; {CHAT}"));
        let pty = start_chat(&project, term);
        type_ahead(&project, &pty, "/approve\r");
        pty.wait_for_prompt(CHAT_PROMPT);
        pty.types("/reject\r");
        pty.finish().fails_at("chat", "rejected");
    }
}

#[test]
fn a_paste_of_several_lines_is_one_answer_and_waits_for_enter() {
    let project = commands(&format!("{NOTES}; start -> notes -> ask; {DEPLOY}"));
    let pty = start(&project, "xterm");
    pty.wait_for_prompt("Any notes?");
    // Longer than a terminal's own line buffer.
    let text = format!("Smaller.\nd\n{}\nThanks.\n", "x".repeat(6000));
    pty.pastes(&text);
    pty.wait_for("Thanks.");
    std::thread::sleep(Duration::from_millis(300));
    pty.types("Bye.\r");
    pty.wait_for_prompt("Really deploy?");
    pty.types("h\r");
    pty.finish().succeeds();
    assert_eq!(answers(&project), [format!("{text}Bye."), "h".to_owned()]);
}

#[test]
fn a_paste_is_one_answer_on_a_terminal_that_does_not_mark_it() {
    let project = commands(&format!("{NOTES}; start -> notes -> exit"));
    let pty = start(&project, "dumb");
    pty.wait_for_prompt("Any notes?");
    pty.pastes("One.\nTwo.");
    pty.wait_for("Two.");
    pty.types("\r");
    pty.finish().succeeds().holds("human.gate.text", "One.\nTwo.");
}

#[test]
fn a_paste_is_one_message_of_a_chat() {
    for term in ["xterm", "dumb"] {
        let project = commands(&format!("{CHAT}; start -> chat -> exit"));
        let pty = start_chat(&project, term);
        pty.wait_for_prompt(CHAT_PROMPT);
        pty.pastes("Blue.\n/reject\nOr red.");
        pty.types("\r");
        pty.wait_for_prompt("Noted.");
        pty.types("/done\r");
        pty.finish().succeeds();
        assert_eq!(answers(&project), ["Blue.\n/reject\nOr red.", "/done"]);
    }
}

#[test]
fn text_left_in_a_closed_chats_editor_does_not_answer_the_next_gate() {
    let project = commands(&format!("{CHAT}; start -> chat -> ask; {DEPLOY}"));
    let pty = start_chat(&project, "xterm");
    pty.wait_for_prompt(CHAT_PROMPT);
    pty.types("d: ~");
    pty.wait_for("~");
    project.orchestra("answer last /done").exits(0);
    pty.wait_for("Press Enter");
    pty.types("\r");
    pty.wait_for_prompt("Really deploy?");
    pty.types("h\r");
    pty.finish().succeeds().walks("start chat ask hold exit");
}

#[test]
fn an_answer_can_be_corrected_as_it_is_typed() {
    let project = commands(&format!("{NOTES}; start -> notes -> exit"));
    let pty = start(&project, "xterm");
    pty.wait_for_prompt("Any notes?");
    pty.types("all wrong\x15one twö\x7fo\x1b[D thre\x17three\r");
    pty.finish().succeeds().holds("human.gate.text", "one two three");
}

#[test]
fn ctrl_d_pauses_and_ctrl_c_cancels() {
    for (key, status) in [("\x04", "paused"), ("\x03", "cancelled")] {
        let project = commands(&format!("start -> ask; {DEPLOY}"));
        let pty = start(&project, "xterm");
        pty.wait_for_prompt("Really deploy?");
        pty.types(key);
        pty.finish().has_status(status);
    }
}

#[test]
fn piped_input_is_neither_read_nor_discarded() {
    let project = commands(&format!("start -> ask; {DEPLOY}"));
    project
        .bash("echo h | { orchestra run p.dot > /dev/null; xargs orchestra answer last --json; }")
        .succeeds()
        .walks("start ask hold exit");
}
