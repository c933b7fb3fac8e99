//! Gates and chats.

use rustix::process::Signal;
use serde_json::json;

use crate::support::provider::{Answer, Api, Provider};
use crate::support::{Project, wait_until};

const PAUSED: i32 = 3;

fn review(attributes: &str) -> Project {
    Project::of_commands(&format!(
        r#"work [script="echo x >> worked; echo the plan"]; ship; rework; reject
        ask [shape=hexagon, label="Ship it?", {attributes}]; start -> work -> ask
        ask -> ship [label="[A] Approve"]; ask -> rework [label=Rework]; ask -> reject [label=Refuse]
        {{ship rework reject}} -> exit"#
    ))
}

#[test]
fn with_no_terminal_a_gate_pauses_and_an_answer_continues_the_run() {
    let project = review("");
    let paused = project.run();
    paused.exits(PAUSED).has_status("paused").says("orchestra answer");
    let question = &paused.json["questions"][0];
    assert_eq!((&question["text"], &question["shown"]), (&json!("Ship it?"), &json!("the plan")));
    project.resume().exits(PAUSED);

    let ran = project.orchestra("answer last REWORK --text shorter --json");
    ran.succeeds().walks("start work ask rework exit");
    ran.holds("human.gate.label", "Rework").holds("human.gate.text", "shorter");
    assert_eq!(project.read("worked"), "x\n");
    project.orchestra("answer last a").exits(2);
}

#[test]
fn an_answer_names_a_choice_by_key_label_target_or_place() {
    for answer in ["a", "approve", "Ship", "#1"] {
        review("")
            .orchestra(&format!("run p.dot --json --answer ask={answer}"))
            .walks("start work ask ship exit");
    }
}

#[test]
fn an_answer_that_fits_no_choice_or_two_chooses_nothing() {
    let project = review("");
    project.run().exits(PAUSED);
    project.orchestra("answer last maybe").exits(2).says("none of the choices");
    project.orchestra("answer last r").exits(2).says("more than one");
    project.orchestra("run p.dot --json --answer ask=maybe").exits(2);
    project.bash("echo a | orchestra run p.dot --json").exits(PAUSED);
    assert!(project.turns("answered").is_empty());
}

#[test]
fn no_is_a_failure_even_where_failures_are_carried_on() {
    let project = Project::with("on_failure=continue; ask [shape=hexagon]; start -> ask -> exit");
    project.orchestra("run p.dot --json --answer ask=yes").succeeds();
    project.orchestra("run p.dot --json --answer ask=no").fails_at("ask", "rejected");
}

#[test]
fn free_text_reaches_a_command_as_text() {
    let project = Project::of_commands(
        r#"ask [shape=hexagon, mode=freeform]; say [script="echo {{ human.gate.text }}"]
        start -> ask -> say -> exit"#,
    );
    project.run().exits(PAUSED);
    let ran = project.bash("orchestra answer last 'a; $(touch hit)' --json");
    ran.succeeds().holds("tool.output", "a; $(touch hit)");
    assert!(!project.path("hit").exists());
}

#[test]
fn a_timeout_takes_the_default_and_without_one_is_an_error() {
    review("timeout=20ms, default_choice=reject")
        .run()
        .succeeds()
        .walks("start work ask reject exit");
    review("timeout=20ms").run().fails_at("ask", "timeout");
    review("timeout=1d, default_choice=ship").run().exits(PAUSED);
    review("timeout=1d, default_choice=nowhere").orchestra("validate p.dot").says("default_choice");
    review("timeout=20ms, default_choice=nowhere").run().fails_at("ask", "no_verdict");
}

#[test]
fn gates_in_branches_have_their_own_ids_and_the_other_branches_work_on() {
    let project = Project::of_commands(
        r#"fan [shape=component]; join [shape=tripleoctagon]; a [shape=hexagon]; b [shape=hexagon]
        c; d [script="echo x >> worked"]; start -> fan -> {a b c}; c -> d; {a b d} -> join -> exit"#,
    );
    let ids = |ran: crate::support::Ran| {
        let questions = ran.exits(PAUSED).json["questions"].as_array().unwrap().clone();
        questions.iter().map(|it| it["id"].as_str().unwrap().to_owned()).collect::<Vec<_>>()
    };
    let open = ids(project.run());
    assert!(open.len() == 2 && open[0] != open[1], "{open:?}");
    assert_eq!(project.read("worked"), "x\n");
    project.orchestra("answer last yes").exits(2).says("--question");
    assert_eq!(
        ids(project.orchestra(&format!("answer last yes --question {} --json", open[1]))),
        open[..1]
    );
    project.orchestra("answer last yes --json").succeeds();
    assert_eq!(project.read("worked"), "x\n");
}

#[test]
fn an_answer_reaches_a_run_whose_other_branch_is_still_at_work() {
    let project = Project::of_commands(
        r#"fan [shape=component]; join [shape=tripleoctagon]; ask [shape=hexagon]
        slow [script="touch begun; until [ -e go ]; do sleep 0.02; done"]; after [script="touch go"]
        start -> fan -> {ask slow}; ask -> after; {after slow} -> join -> exit"#,
    );
    let running = project.spawn("run p.dot --json");
    wait_until("the question", || {
        project.path("begun").exists() && !project.turns("asked").is_empty()
    });
    project.orchestra("answer last yes").exits(0);
    running.finish().succeeds();
}

#[test]
fn a_chat_goes_on_across_pauses_until_a_command_ends_it() {
    for (command, succeeds) in [("/done", true), ("/approve", true), ("/reject", false)] {
        let project = Project::agent("agent.mode=interactive");
        let paused = project.run_scripted(
            json!({"a": {"turns": [{"reply": "Which colour?"}], "reply": "Blue it is."}}),
        );
        assert_eq!(paused.exits(PAUSED).json["questions"][0]["shown"], "Which colour?");
        project.orchestra("answer last /dne").exits(2);
        let paused = project.orchestra("answer last blue --json");
        assert_eq!(paused.exits(PAUSED).json["questions"][0]["shown"], "Blue it is.");
        let ran = project.orchestra(&format!("answer last {command} --json"));
        if succeeds {
            ran.succeeds()
        } else {
            ran.fails_at("a", "rejected")
        };
        let turns = project.turns("agent_turn");
        assert_eq!(turns.len(), 2);
        assert!(turns[0]["messages"][0]["content"].as_str().unwrap().contains("with a person"));
        assert_eq!(turns[1]["messages"][0]["content"], "blue");
    }
}

#[test]
fn a_chat_continues_from_the_last_message_after_a_providers_error() {
    let provider = Provider::answering([
        Api::Chat.says("Which colour?"),
        Answer::error(401, "authentication_error", "Invalid API key"),
        Answer::error(401, "authentication_error", "Invalid API key"),
        Api::Chat.says("Teal it is."),
        Api::Chat.says("Dark teal it is."),
    ]);
    let project = Project::agent("agent.mode=interactive").configured(provider.config(Api::Chat));
    project.run().exits(PAUSED);
    project.orchestra("answer last teal --json").fails_at("a", "auth");
    project.resume().fails_at("a", "auth");
    assert_eq!(project.resume().exits(PAUSED).json["questions"][0]["shown"], "Teal it is.");
    project.orchestra("answer last darker").exits(PAUSED);
    let ran = project.orchestra("answer last /done --json");
    ran.succeeds().holds("last_response", "Dark teal it is.");

    let requests = provider.requests();
    let said = requests[4].body["messages"].as_array().unwrap().iter().skip(1);
    let said: Vec<_> = said.map(|message| message["content"].as_str().unwrap()).collect();
    assert_eq!(said, ["Go", "Which colour?", "teal", "Teal it is.", "darker"]);
    assert_eq!(requests.len(), 5);
    project.orchestra("replay last --check").exits(0);
}

#[test]
fn a_question_survives_a_kill_and_is_not_asked_twice() {
    let project = review("timeout=50s, default_choice=reject");
    let running = project.spawn("run p.dot");
    wait_until("the question", || !project.turns("asked").is_empty());
    running.end_with(Signal::KILL);
    project.orchestra("answer last a --json").succeeds().walks("start work ask ship exit");
    assert_eq!(project.turns("asked").len(), 1);
}

#[test]
fn yes_and_no_take_only_the_edges_that_say_so() {
    let gate = |first: &str, second: &str, answer: &str| {
        let project = Project::of_commands(&format!(
            r#"ask [shape=hexagon, mode=yes_no]; a; b; start -> ask; {{a b}} -> exit
            ask -> a [label="{first}"]; ask -> b [label="{second}"]"#
        ));
        project.orchestra(&format!("run p.dot --json --answer ask={answer}"))
    };
    gate("[N] Stop", "[Y] Go", "yes").walks("start ask b exit");
    gate("[N] Next", "Abort", "no").exits(2).says("none of the choices");
    gate("Next", "No, stop", "no").walks("start ask b exit");
    gate("Next", "Stop", "no").exits(2).says("none of the choices");
    gate("Reject", "Approve", "yes").exits(2).says("none of the choices");
    gate("Reject", "Approve", "approve").walks("start ask b exit");
    for attributes in
        [r#"condition="outcome=success""#, r#"label=Yes, condition="outcome=success""#]
    {
        let project = Project::of_commands(&format!(
            "ask [shape=hexagon, mode=yes_no]; abort; deploy; start -> ask; {{abort deploy}} -> exit
            ask -> abort [label=Abort]; ask -> deploy [{attributes}]"
        ));
        project.orchestra("run p.dot --json --answer ask=yes").walks("start ask deploy exit");
    }
    let lone =
        Project::with(r#"ask [shape=hexagon]; start -> ask; ask -> exit [label="[A] Approve"]"#);
    lone.orchestra("run p.dot --json --answer ask=a").succeeds();
}

#[test]
fn a_no_inside_a_branch_is_not_carried_on_with() {
    let project = Project::of_commands(
        "on_failure=continue; fan [shape=component]; join [shape=tripleoctagon]; ask [shape=hexagon]
        b; ship; start -> fan -> {ask b} -> join -> ship -> exit",
    );
    project.orchestra("run p.dot --json --answer ask=no").fails_at("join", "rejected");
}

#[test]
fn a_plain_yes_accepts_and_is_not_taken_for_feedback() {
    let project = Project::of_commands(
        r#"ask [shape=hexagon]; redo; start -> ask; ask -> exit [label="[A] Accept"]
           ask -> redo [label="[F] Feedback", freeform=true]; redo -> exit"#,
    );
    project.orchestra("run p.dot --json --answer ask=yes").walks("start ask exit");
    project.orchestra("run p.dot --json --answer ask=yesterday").walks("start ask redo exit");
}
